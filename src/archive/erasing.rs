//! Carries a store's erasures into its replica.
//!
//! Most partitions follow by themselves, as newer generations. But a replica may hold rows that its
//! store has let go, and those are fetched, edited and put back.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Error;
use super::bundle::{Bundle, RowSpan};
use super::index::{ArchivedPartition, Index};
use super::uploader::Uploader;
use crate::model::{Nanos, RowId, Signal};
use crate::storage::ids::Ids;
use crate::storage::{Contents, CopySink, Erasure, PartitionFiles, ReplicaSource, StorageError};

/// The partitions in which each erasure has been made, by its id, their signal and their first row.
#[derive(Default)]
pub struct Erased(BTreeSet<(Nanos, Signal, RowId)>);

impl Erased {
    /// Makes `erasures` in one partition that the store has no whole copy of. Gives whether none
    /// was left. One at a time keeps new rows from waiting.
    pub fn step(
        &mut self,
        (uploader, source): (&mut Uploader, &dyn ReplicaSource),
        contents: &Contents,
        erasures: &[Arc<Erasure>],
    ) -> Result<bool, Error> {
        self.0.retain(|(id, ..)| erasures.iter().any(|erasure| erasure.id == *id));
        if erasures.is_empty() {
            return Ok(true);
        } else if let Some((bundle, signal)) = stranded(&uploader.index, contents) {
            return seal((uploader, source), (&bundle, signal)).map(|()| false);
        }
        for signal in Signal::ALL {
            let whole = contents.signals[signal].parts.iter().filter(|part| !part.thinned);
            let whole = Ids::from_iter(whole.map(|part| part.ids.clone()));
            let owed = |entry: &ArchivedPartition| {
                let ids = &entry.run.ids;
                let is_owed = |it: &&Arc<Erasure>| {
                    it.rows[signal].overlaps(ids) && !self.0.contains(&(it.id, signal, ids.start))
                };
                let owed = Vec::from_iter(erasures.iter().filter(is_owed).cloned());
                (!owed.is_empty() && !whole.covers(ids)).then(|| (entry.clone(), owed))
            };
            if let Some((entry, owed)) =
                uploader.index.signals[signal].partitions.iter().find_map(owed)
            {
                if uploader.has_files_of(signal, &entry) {
                    let outcome = erase((uploader, source), (signal, &entry), &owed);
                    outcome.map_err(|error| with_remedy(error, &entry.prefix(signal)))?;
                }
                self.0.extend(owed.iter().map(|erasure| (erasure.id, signal, entry.run.ids.start)));
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A bundle with rows of a signal that expired in the store before their partition was sent.
fn stranded(index: &Index, contents: &Contents) -> Option<(Bundle, Signal)> {
    Signal::ALL.into_iter().find_map(|signal| {
        let (sealed, start) = (index.signals[signal].sealed(), contents.signals[signal].start);
        let is_stranded = |run: &RowSpan| run.ids.end <= start && !sealed.covers(&run.ids);
        let bundle = index.bundles.iter().find(|it| it.runs[signal].iter().any(is_stranded))?;
        Some((bundle.clone(), signal))
    })
}

/// Puts a bundle's rows of a signal in partitions, which can be edited and let the bundle go.
fn seal(
    (uploader, source): (&mut Uploader, &dyn ReplicaSource),
    (bundle, signal): (&Bundle, Signal),
) -> Result<(), Error> {
    let bytes =
        uploader.location.get(&bundle.key())?.ok_or_else(|| Error::missing(&bundle.key()))?;
    for (_, frame) in bundle.frames(bytes)?.into_iter().filter(|(own, _)| *own == signal) {
        for ids in Vec::from_iter(uploader.index.signals[signal].sealed().lacks(&frame.ids)) {
            let run = RowSpan { ids: ids.clone(), last_arrival: frame.last_arrival };
            put(uploader, (signal, &run), |sink| source.seal_frame(signal, &frame, &ids, sink))?;
        }
    }
    Ok(())
}

fn erase(
    (uploader, source): (&mut Uploader, &dyn ReplicaSource),
    (signal, entry): (Signal, &ArchivedPartition),
    erasures: &[Arc<Erasure>],
) -> Result<(), Error> {
    let (location, ids) = (uploader.location, &entry.run.ids);
    let key = |name: &str| format!("{}{name}", entry.prefix(signal));
    let manifest = location.get(&key(PartitionFiles::FILE_NAME))?;
    let manifest = manifest.ok_or_else(|| Error::missing(PartitionFiles::FILE_NAME))?;
    let fetch =
        |name: &str, bytes| location.get_range(&key(name), bytes).map_err(StorageError::new);
    put(uploader, (signal, &entry.run), |sink| {
        source.erase_in_copy((signal, ids), (manifest, &fetch), erasures, sink)
    })
}

/// Sends the partition that `make` gives to its sink, if any.
fn put(
    uploader: &mut Uploader,
    (signal, run): (Signal, &RowSpan),
    make: impl FnOnce(CopySink) -> Result<(), StorageError>,
) -> Result<(), Error> {
    let mut sent = Ok(());
    make(&mut |manifest, fetch| {
        sent = PartitionFiles::new(manifest, &run.ids).map_err(Error::from).and_then(|files| {
            let fetch = |name: &str, bytes| fetch(name, bytes).map_err(Error::from);
            uploader.put_partition((signal, run.clone()), &files, fetch)?;
            uploader.save()
        });
    })?;
    sent
}

fn with_remedy(error: Error, prefix: &str) -> Error {
    let cause = match error {
        Error::Damaged(cause) => cause,
        Error::Store(cause) => cause.to_string(),
        other => return other,
    };
    Error::Unusable(format!(
        "cannot erase in {prefix}: {cause}; if that is damaged, delete its files"
    ))
}

/// Whether an archive has no bundle with an erasure's rows, and no partition that the store has
/// written again.
pub fn has_followed(index: &Index, contents: &Contents, erasure: &Erasure) -> bool {
    Signal::ALL.into_iter().all(|signal| {
        let mut bundled = index.bundles.iter().filter_map(|bundle| bundle.runs[signal].as_ref());
        !bundled.any(|run| erasure.rows[signal].overlaps(&run.ids))
            && !contents.signals[signal].parts.iter().any(|part| {
                index.is_outdated(signal, part) && erasure.rows[signal].overlaps(&part.ids)
            })
    })
}
