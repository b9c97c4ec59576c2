//! Rewrites a store for another engine, a partition at a time, and reads each back to compare.

use crate::model::{Batch, Column, Nanos, PerSignal, Signal};
use crate::storage::embedded::backend::database::Slice;
use crate::storage::embedded::backup::new_store::NewStore;
use crate::storage::embedded::catalog::snapshot::Snapshot;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::partition::checksum::ColumnHasher;
use crate::storage::embedded::partition::{Partition, tables};
use crate::storage::embedded::retention::expiry;
use crate::storage::embedded::store::Store;
use crate::storage::embedded::write::{bloom, reinfer, seal};
use crate::storage::{Damage, Document, EngineKind, SettingsStore, StorageError};

/// A store that no server has open, with all of its rows sealed.
pub struct Conversion(Store);

impl Conversion {
    /// Seals what a kill left open, as the next server would, and so in the current format.
    pub fn open(context: Context) -> Result<Self, StorageError> {
        let store = Store::recover(context)?;
        if !store.context.erasures.is_empty() {
            return Err(StorageError::new(
                "a deletion or a redaction is unfinished; serve it until `status` lists none",
            ));
        }
        if store.signals.iter().any(|signal_store| signal_store.has_full_heads()) {
            store.context.dir.write_identity(&store.context.identity)?;
        }
        store.seal_all().map(|()| Self(store))
    }

    pub fn engine(&self) -> EngineKind {
        self.0.context.identity.engine
    }

    pub fn rows(&self) -> PerSignal<u64> {
        self.0.status().rows
    }

    /// All the settings, with the state of alerts, so that the copy repeats no notification.
    pub fn settings(&self) -> Result<Vec<Document>, StorageError> {
        let settings = self.0.context.dir.settings();
        settings.verify().and_then(|()| settings.list(""))
    }

    /// The damaged partitions, which the conversion leaves out.
    pub fn damaged(&self) -> Vec<Damage> {
        self.0.status().damaged
    }

    /// Verifies every partition's checksums, and quarantines those that differ.
    #[cfg_attr(not(feature = "clickhouse"), expect(dead_code))]
    pub fn verify(&self) {
        for catalog in self.0.signals.iter().map(|signal_store| &signal_store.catalog) {
            catalog.snapshot().iter().for_each(|partition| partition.dir.suspect());
            catalog.quarantine_suspects(&catalog.snapshot());
        }
    }

    /// Passes all of a signal's sound rows to `take`, oldest first, with their partition's last
    /// arrival.
    #[cfg_attr(not(feature = "clickhouse"), expect(dead_code))]
    pub fn for_each_batch(
        &self,
        signal: Signal,
        mut take: impl FnMut(Batch, Nanos) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        self.0.signals[signal].catalog.snapshot().iter().try_for_each(|partition| {
            let arrival = partition.manifest.last_arrival;
            reinfer::pieces(partition)?.try_for_each(|piece| take(piece?.rows, arrival))
        })
    }

    /// Writes the converted store, and calls `advance` with each finished partition's row count. A
    /// partition that turns out to be damaged is left out only with `skip_damaged`.
    pub fn write(
        &self,
        mut target: NewStore,
        skip_damaged: bool,
        advance: &mut dyn FnMut(u64),
    ) -> Result<(), StorageError> {
        target.add_settings(&self.settings()?)?;
        for signal in Signal::ALL {
            let catalog = &self.0.signals[signal].catalog;
            let source = catalog.snapshot();
            target.start_at(signal, source.start())?;
            let mut written = Snapshot::starting_at(source.start());
            for partition in source.iter() {
                match rewrite(&target.context, partition, &written) {
                    Ok(rewritten) => written.put(rewritten),
                    Err(_) if catalog.quarantine_suspects(&catalog.snapshot()) && skip_damaged => {}
                    Err(error) => return Err(error),
                }
                advance(partition.manifest.rows.into());
            }
        }
        expiry::copy_policy(&self.0.context, &target.context)?;
        target.finish()
    }
}

fn rewrite(
    target: &Context,
    source: &Partition,
    earlier: &Snapshot,
) -> Result<Partition, StorageError> {
    let members = bloom::due(earlier, source.manifest.first_row);
    let rewritten = seal::merge(target, std::slice::from_ref(source), &members)?;
    rewritten.count_rows()?;
    match digest(source)? == digest(&rewritten)? {
        true => Ok(rewritten),
        false => {
            Err(StorageError::new(format!("{} reads back changed", source.dir.path.display())))
        }
    }
}

/// Hashes a partition's commits and each of its columns, regardless of its engine and block size.
fn digest(partition: &Partition) -> Result<Vec<[u64; 2]>, StorageError> {
    let (streams, columns) = (partition.streams()?, partition.signal.columns());
    let mut hashers = vec![ColumnHasher::default(); columns.len()];
    for piece in partition.pieces(streams.clone()) {
        let piece = piece?;
        // A rewrite may number the streams differently.
        let identities = piece.stream.iter().map(|stream| streams[*stream as usize].identity);
        let identities = Vec::from_iter(identities);
        for (column, hasher) in columns.iter().zip(&mut hashers) {
            hasher.add(match column {
                Column::Stream => Slice::Integers(bytemuck::cast_slice(&identities)),
                _ => tables::slice(&piece, *column),
            });
        }
    }
    let commits = tables::read_commits(&*partition.reader)?.into_iter();
    let commits = commits.map(|commit| [commit.first_row, commit.arrival as u64]);
    Ok(hashers.iter().map(ColumnHasher::digest).chain(commits).collect())
}
