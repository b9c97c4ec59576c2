//! The catalog of one signal's partitions, and every change that can be made to it.

pub mod quarantine;
pub mod snapshot;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::sync::Arc;

use bytesize::ByteSize;
use parking_lot::Mutex;

use self::quarantine::Quarantined;
use self::snapshot::Snapshot;
use super::context::Context;
use super::disk::files::{self, At};
use super::disk::inventory::Depth;
use super::disk::listing;
use super::partition::Partition;
use super::partition::head_index::HeadIndex;
use crate::failpoint::failpoint;
use crate::model::time::Rfc3339;
use crate::model::{Nanos, Signal};
use crate::storage::{Erasure, StorageError};

pub struct Catalog {
    signal: Signal,
    snapshot: Mutex<Snapshot>,
    /// Serialises the removal of partitions, which is slow. Commits and queries do not take this
    /// lock.
    removing: Mutex<()>,
}

impl Catalog {
    pub fn new(signal: Signal, snapshot: Snapshot) -> Self {
        Self { signal, snapshot: Mutex::new(snapshot), removing: Mutex::new(()) }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.lock().clone()
    }

    fn change(&self, change: impl FnOnce(&mut Snapshot)) {
        // The old snapshot is dropped after the lock, as dropping a partition may delete its files.
        let mut snapshot = self.snapshot.lock();
        let old = snapshot.clone();
        change(&mut snapshot);
        drop((snapshot, old));
    }

    /// Shows queries a head's new state.
    pub fn publish(&self, head: &Partition) {
        self.change(|snapshot| snapshot.put(head.with_latest_segments()));
    }

    pub fn has_index_backlog(&self) -> bool {
        self.snapshot().heads().filter_map(Partition::head_index).any(|index| index.backlog() > 0)
    }

    /// Builds a segment of the newest head that has one waiting, and shows it to queries.
    pub fn build_segment(&self) {
        if self.snapshot().heads().filter_map(Partition::head_index).any(HeadIndex::build_segment) {
            self.change(|snapshot| {
                let heads = Vec::from_iter(snapshot.heads().map(Partition::with_latest_segments));
                heads.into_iter().for_each(|head| snapshot.put(head));
            });
        }
    }

    /// Has the partitions that a new erasure names wait for it.
    pub fn add_erasure(&self, erasure: &Arc<Erasure>) {
        self.change(|snapshot| {
            snapshot.update(|partition| {
                if erasure.rows[self.signal].overlaps(&partition.manifest.row_ids()) {
                    partition.erasures.push(erasure.clone());
                }
            });
        });
    }

    /// Notes that the erasures `made` have nothing to change in a partition.
    pub fn mark_erased(&self, done: &Partition, made: &[Arc<Erasure>]) {
        self.change(|snapshot| {
            snapshot.update(|partition| {
                if Arc::ptr_eq(&partition.dir, &done.dir) {
                    partition.erasures.retain(|it| made.iter().all(|made| made.id != it.id));
                }
            });
        });
    }

    /// Replaces `sources` with `sealed`, which then waits for their erasures, less those `made`.
    ///
    /// Sources that expired while it was written come back as part of it, until it expires in turn:
    /// on disk it has replaced them already.
    pub fn replace(&self, sources: &[Partition], sealed: Partition, made: &[Arc<Erasure>]) {
        let (_alone, ids) = (self.removing.lock(), sealed.manifest.row_ids());
        match ids.end > self.snapshot().start() {
            true => self.change(|snapshot| {
                let replaced = snapshot.since(ids.start);
                let replaced = replaced.take_while(|it| it.manifest.first_row < ids.end);
                let owed = replaced.flat_map(|it| &it.erasures).map(|it| (it.id, it.clone()));
                let mut owed = BTreeMap::from_iter(owed);
                made.iter().for_each(|made| drop(owed.remove(&made.id)));
                snapshot.put(Partition { erasures: owed.into_values().collect(), ..sealed });
            }),
            false => sealed.dir.expire(),
        }
        sources.iter().for_each(|source| source.dir.retire());
    }

    /// Removes the oldest partition, if it is sealed and `is_due` accepts its last arrival.
    /// `reason` is for the log.
    pub fn expire_oldest(
        &self,
        context: &Context,
        reason: &str,
        is_due: impl Fn(Nanos) -> bool,
    ) -> Result<bool, StorageError> {
        let _alone = self.removing.lock();
        let snapshot = self.snapshot();
        let Some(oldest) = snapshot.oldest().filter(|oldest| is_due(oldest.last_arrival)) else {
            return Ok(false);
        };
        let [old, new] = [snapshot.start(), oldest.end]
            .map(|id| listing::start_path(&context.dir, self.signal, id));
        // A rename works on a full disk.
        fs::rename(old, &new).or_else(|_| File::create(&new).map(drop)).at(&new)?;
        files::sync_parent(&new)?;
        failpoint("expired");
        tracing::info!(
            "expired {} {reason}: {} of {} that arrived by {}",
            listing::label(self.signal, &oldest.dir.path),
            ByteSize(oldest.dir.bytes()),
            self.signal.rows_name(),
            Rfc3339(oldest.last_arrival)
        );
        oldest.dir.expire();
        self.change(|snapshot| snapshot.drop_before(oldest.end));
        Ok(true)
    }

    /// Verifies the partitions of `seen` in which a read failed, and quarantines the damaged ones.
    /// Gives whether a new snapshot would lack any of them.
    pub fn quarantine_suspects(&self, seen: &Snapshot) -> bool {
        let mut any = false;
        for partition in seen.iter().filter(|partition| partition.dir.is_suspect()) {
            match self.verify(partition) {
                Ok(false) => any = true,
                _ => partition.dir.clear_suspicion(),
            }
        }
        any
    }

    /// Reads all of a partition's files, and quarantines it if one has changed. Gives whether it is
    /// sound.
    pub fn verify(&self, partition: &Partition) -> Result<bool, StorageError> {
        let corruptions = partition.corruptions(Depth::Contents)?;
        corruptions.first().into_iter().for_each(|corruption| {
            self.quarantine(partition, &StorageError::corruption(corruption))
        });
        Ok(corruptions.is_empty())
    }

    pub fn quarantine(&self, partition: &Partition, cause: &StorageError) {
        let _alone = self.removing.lock();
        // Another query may have quarantined it already.
        if self.snapshot().iter().any(|current| current.dir.path == partition.dir.path) {
            let damaged = Quarantined::found(partition, cause);
            self.change(|snapshot| snapshot.put_quarantined(damaged));
        }
    }
}
