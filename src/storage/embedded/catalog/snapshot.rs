//! A signal's partitions at one moment, in order of arrival.

use std::sync::Arc;

use super::quarantine::Quarantined;
use crate::model::{Nanos, RowId, time};
use crate::storage::embedded::disk::directory::Directory;
use crate::storage::embedded::partition::Partition;

#[derive(Clone, Default)]
pub struct Snapshot {
    /// The first row id that has not expired.
    start: RowId,
    /// All partitions but the newest. They are kept apart so that a commit does not copy the list.
    older: Arc<Vec<Arc<Partition>>>,
    newest: Option<Arc<Partition>>,
    damaged: Arc<Vec<Quarantined>>,
}

/// The partition that expires next.
pub struct Oldest {
    pub end: RowId,
    pub last_arrival: Nanos,
    pub dir: Arc<Directory>,
}

impl Snapshot {
    pub fn starting_at(start: RowId) -> Self {
        Self { start, ..Self::default() }
    }

    /// The readable partitions, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Partition> {
        self.older.iter().chain(&self.newest).map(|partition| &**partition)
    }

    /// The partitions at the end that are not yet sealed, newest first.
    pub fn heads(&self) -> impl Iterator<Item = &Partition> {
        self.iter().rev().take_while(|partition| !partition.is_sealed())
    }

    /// The readable partitions that start at `row` or later.
    pub fn since(&self, row: RowId) -> impl Iterator<Item = &Partition> {
        let earlier = move |partition: &Arc<Partition>| partition.manifest.first_row < row;
        let later = self.older[self.older.partition_point(earlier)..].iter();
        later.chain(self.newest.iter().filter(move |p| !earlier(p))).map(|partition| &**partition)
    }

    pub fn damaged(&self) -> &[Quarantined] {
        &self.damaged
    }

    pub fn start(&self) -> RowId {
        self.start
    }

    /// The id that the next row will get.
    pub fn end(&self) -> RowId {
        let sound = self.iter().next_back().map(|partition| partition.manifest.row_ids().end);
        let damaged = self.damaged.last().map(|damaged| damaged.ids.end);
        sound.max(damaged).unwrap_or(self.start)
    }

    pub fn disk_bytes(&self) -> u64 {
        let dirs = self.iter().map(|one| &one.dir).chain(self.damaged.iter().map(|one| &one.dir));
        dirs.map(|dir| dir.bytes()).sum()
    }

    /// The partition that expires next, if there is one and it is sealed.
    pub fn oldest(&self) -> Option<Oldest> {
        let first = self.iter().next();
        let is_before = |damaged: &&Quarantined| {
            first.is_none_or(|partition| damaged.ids.start < partition.manifest.first_row)
        };
        let (end, last_arrival, dir) = match self.damaged.first().filter(is_before) {
            Some(Quarantined { ids, last_arrival, dir, .. }) => (ids.end, *last_arrival, dir),
            None => {
                let Partition { manifest, dir, .. } = first.filter(|first| first.is_sealed())?;
                (manifest.row_ids().end, manifest.last_arrival, dir)
            }
        };
        // A partition that was written while the clock was far ahead must not block all later
        // expiry.
        let later = self.iter().map(|it| &it.manifest).filter(|later| later.first_row >= end);
        let last_arrival = match last_arrival > time::now() {
            true => later.map(|later| later.last_arrival).find(|it| *it < last_arrival),
            false => None,
        }
        .unwrap_or(last_arrival);
        Some(Oldest { end, last_arrival, dir: dir.clone() })
    }

    /// Adds `partition` in place of those whose rows it covers.
    pub fn put(&mut self, partition: Partition) {
        let ids = partition.manifest.row_ids();
        let partition = Arc::new(partition);
        let first_row = |partition: &Arc<Partition>| partition.manifest.first_row;
        let is_covered = |damaged: &Quarantined| ids.contains(&damaged.ids.start);
        if self.damaged.iter().any(is_covered) {
            Arc::make_mut(&mut self.damaged).retain(|damaged| !is_covered(damaged));
        }
        if self.newest.as_ref().map(first_row) == Some(ids.start) {
            self.newest = Some(partition);
            return;
        }
        self.edit(|all| {
            let [start, end] =
                [ids.start, ids.end].map(|id| all.partition_point(|p| first_row(p) < id));
            all.splice(start..end, [partition]);
        });
    }

    /// Adds `damaged`, in place of any readable partition with the same rows.
    pub fn put_quarantined(&mut self, damaged: Quarantined) {
        self.edit(|all| all.retain(|partition| !Arc::ptr_eq(&partition.dir, &damaged.dir)));
        let all = Arc::make_mut(&mut self.damaged);
        all.insert(all.partition_point(|other| other.ids.start < damaged.ids.start), damaged);
    }

    /// Changes each readable partition, but for its rows.
    pub fn update(&mut self, change: impl FnMut(&mut Partition)) {
        self.edit(|all| all.iter_mut().map(Arc::make_mut).for_each(change));
    }

    pub fn drop_before(&mut self, start: RowId) {
        self.start = start;
        self.edit(|all| all.retain(|partition| partition.manifest.row_ids().end > start));
        Arc::make_mut(&mut self.damaged).retain(|damaged| damaged.ids.end > start);
    }

    fn edit(&mut self, change: impl FnOnce(&mut Vec<Arc<Partition>>)) {
        let all = Arc::make_mut(&mut self.older);
        all.extend(self.newest.take());
        change(all);
        self.newest = all.pop();
    }
}
