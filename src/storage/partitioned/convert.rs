//! Rewrites a store for another engine, a partition at a time, and reads each back to compare.

use xxhash_rust::xxh3::Xxh3;

use super::database::Slice;
use super::partition::Partition;
use super::snapshot::Snapshot;
use super::{Context, NewStore, Store, hold, seal, sieves, tables};
use crate::model::{Batch, Nanos, PerSignal, Signal};
use crate::storage::{Damage, EngineKind, Fault};

/// A store that no server has open, with all of its rows sealed.
pub struct Conversion(Store);

impl Conversion {
    /// Seals what a kill left open, as the next server would. Nothing else changes.
    pub fn open(context: Context) -> Result<Self, Fault> {
        let store = Store::recover(context)?;
        store.seal_all().map(|()| Self(store))
    }

    pub fn engine(&self) -> EngineKind {
        self.0.context.identity.engine
    }

    pub fn rows(&self) -> PerSignal<u64> {
        self.0.status().rows
    }

    /// What it will leave out.
    pub fn damaged(&self) -> Vec<Damage> {
        self.0.status().damaged
    }

    /// Holds every partition against its checksums, and counts those that differ as damaged.
    #[cfg_attr(not(feature = "clickhouse"), expect(dead_code))]
    pub fn verify(&self) {
        for catalog in self.0.lanes.iter().map(|lane| &lane.catalog) {
            catalog.snapshot().iter().for_each(|partition| partition.dir.suspect());
            catalog.set_aside_suspects(&catalog.snapshot());
        }
    }

    /// Shows `take` all of a signal's sound rows, oldest first, with their partition's last arrival.
    #[cfg_attr(not(feature = "clickhouse"), expect(dead_code))]
    pub fn for_each_batch(
        &self,
        signal: Signal,
        mut take: impl FnMut(Batch, Nanos) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.0.lanes[signal].catalog.snapshot().iter().try_for_each(|partition| {
            let streams = partition.streams()?;
            partition
                .pieces(&streams)
                .try_for_each(|piece| take(piece?, partition.manifest.last_arrival))
        })
    }

    /// Tells `advance` the rows of each partition that is done. A partition that turns out to be
    /// damaged is left out only if `skip_damaged` says so.
    pub fn write(
        &self,
        target: NewStore,
        skip_damaged: bool,
        advance: &mut dyn FnMut(u64),
    ) -> Result<(), Fault> {
        for signal in Signal::ALL {
            let catalog = &self.0.lanes[signal].catalog;
            let source = catalog.snapshot();
            target.start_at(signal, source.start())?;
            let mut written = Snapshot::starting_at(source.start());
            for partition in source.iter() {
                match rewrite(&target.context, partition, &written) {
                    Ok(rewritten) => written.put(rewritten),
                    Err(_) if catalog.set_aside_suspects(&catalog.snapshot()) && skip_damaged => {}
                    Err(fault) => return Err(fault),
                }
                advance(partition.manifest.rows.into());
            }
        }
        if hold::marker(&self.0.context).exists() {
            target.hold()?;
        }
        target.finish()
    }
}

fn rewrite(target: &Context, source: &Partition, earlier: &Snapshot) -> Result<Partition, Fault> {
    let sieved = sieves::due(earlier, source.manifest.first_row);
    let rewritten = seal::merge(target, std::slice::from_ref(source), &sieved)?;
    rewritten.count_rows()?;
    match digest(source)? == digest(&rewritten)? {
        true => Ok(rewritten),
        false => Err(Fault(format!("{} reads back changed", source.dir.path.display()))),
    }
}

/// Of its commits, and of each column in order. Neither engine nor blocks make a difference to it.
fn digest(partition: &Partition) -> Result<Vec<u128>, Fault> {
    let (streams, columns) = (partition.streams()?, partition.signal.columns());
    let mut hashers = vec![Xxh3::new(); columns.len()];
    let mut bytes = Vec::new();
    for piece in partition.pieces(&streams) {
        let piece = piece?;
        for (column, hasher) in columns.iter().zip(&mut hashers) {
            bytes.clear();
            write_column(&mut bytes, tables::slice(&piece, *column), |stream| {
                streams[stream as usize].identity
            });
            hasher.update(&bytes);
        }
    }
    let commits = tables::read_commits(&*partition.reader)?.into_iter();
    let commits = commits.map(|it| u128::from(it.first_row) << 64 | u128::from(it.arrival as u64));
    Ok(hashers.iter().map(Xxh3::digest128).chain(commits).collect())
}

fn write_column(bytes: &mut Vec<u8>, column: Slice, identity_of: impl Fn(u32) -> u128) {
    // SQLite keeps one NaN for all.
    let canonical = |value: &f64| if value.is_nan() { f64::NAN } else { *value };
    match column {
        Slice::Indexes(all) => {
            bytes.extend(all.iter().flat_map(|it| identity_of(*it).to_le_bytes()))
        }
        Slice::Integers(all) => bytes.extend(all.iter().flat_map(|it| it.to_le_bytes())),
        Slice::Doubles(all) => bytes.extend(all.iter().flat_map(|it| canonical(it).to_le_bytes())),
        Slice::TraceIds(all) => bytes.extend(all.iter().flat_map(|it| it.0)),
        Slice::Texts(all) => {
            for text in all.iter() {
                bytes.extend_from_slice(text.as_bytes());
                // No text has this byte.
                bytes.push(0xff);
            }
        }
    }
}
