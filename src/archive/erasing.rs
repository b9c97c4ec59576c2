//! Carries a store's erasures into its replica.
//!
//! Most partitions follow by themselves, as newer generations. But a replica may hold rows that its
//! store has let go, and those are fetched, edited and put back.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Error;
use super::index::{ArchivedPartition, Index};
use super::uploader::Uploader;
use crate::model::{Nanos, RowId, Signal};
use crate::storage::ids::Ids;
use crate::storage::{Contents, Erasure, PartitionFiles, ReplicaSource, StorageError};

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
        for signal in Signal::ALL.into_iter().filter(|_| !erasures.is_empty()) {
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
                erase((uploader, source), (signal, &entry), &owed)?;
                self.0.extend(owed.iter().map(|erasure| (erasure.id, signal, entry.run.ids.start)));
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn erase(
    (uploader, source): (&mut Uploader, &dyn ReplicaSource),
    (signal, entry): (Signal, &ArchivedPartition),
    erasures: &[Arc<Erasure>],
) -> Result<(), Error> {
    let (location, ids) = (uploader.location, &entry.run.ids);
    let key = |name: &str| format!("{}{name}", entry.prefix(signal));
    let manifest = location.get(&key(PartitionFiles::FILE_NAME))?;
    let manifest = manifest.ok_or_else(|| Error::missing(&key(PartitionFiles::FILE_NAME)))?;
    let fetch =
        |name: &str, bytes| location.get_range(&key(name), bytes).map_err(StorageError::new);
    let mut sent = Ok(());
    source.erase_in_copy((signal, ids), (manifest, &fetch), erasures, &mut |manifest, fetch| {
        sent = PartitionFiles::new(manifest, ids).map_err(Error::from).and_then(|files| {
            let fetch = |name: &str, bytes| fetch(name, bytes).map_err(Error::from);
            uploader.put_partition((signal, entry.run.clone()), &files, fetch)?;
            uploader.save()
        });
    })?;
    sent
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
