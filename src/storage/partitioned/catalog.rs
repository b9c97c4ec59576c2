//! Which partitions hold a signal's rows.
//!
//! On disk the catalog is the signal's directory: a partition exists once it has its final name, and
//! replaces any whose rows it covers. So one rename commits a change, and nothing can disagree.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::head::Head;
use super::partition::Partition;
use super::{Context, files};
use crate::model::{RowId, Signal};
use crate::storage::Fault;

/// A signal's partitions at one moment, in order of arrival.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Apart from the newest, so that a commit does not copy the list.
    older: Arc<Vec<Arc<Partition>>>,
    newest: Option<Arc<Partition>>,
}

impl Snapshot {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Partition> {
        self.older.iter().chain(&self.newest).map(|partition| &**partition)
    }

    /// The partitions that start at `row` or later.
    pub fn since(&self, row: RowId) -> impl Iterator<Item = &Partition> {
        let earlier = move |partition: &Arc<Partition>| partition.manifest.first_row < row;
        let later = self.older[self.older.partition_point(earlier)..].iter();
        later.chain(self.newest.iter().filter(move |p| !earlier(p))).map(|partition| &**partition)
    }

    /// The id that the next row will get.
    pub fn end(&self) -> RowId {
        self.iter().next_back().map_or(0, |partition| partition.manifest.row_ids().end)
    }

    /// Adds `partition` in place of those whose rows it covers.
    pub fn put(&mut self, partition: Partition) {
        let ids = partition.manifest.row_ids();
        let partition = Arc::new(partition);
        let first_row = |partition: &Arc<Partition>| partition.manifest.first_row;
        if self.newest.as_ref().map(first_row) == Some(ids.start) {
            self.newest = Some(partition);
            return;
        }
        let all = Arc::make_mut(&mut self.older);
        all.extend(self.newest.take());
        let [start, end] =
            [ids.start, ids.end].map(|id| all.partition_point(|p| first_row(p) < id));
        all.splice(start..end, [partition]);
        self.newest = all.pop();
    }
}

/// Where the sealed partition of these rows belongs.
pub fn sealed_path(context: &Context, signal: Signal, ids: &Range<RowId>) -> PathBuf {
    context.dir.of(signal).join(format!("{:020}-{:020}", ids.start, ids.end))
}

fn sealed_ids(dir: &Path) -> Option<Range<RowId>> {
    let (start, end) = dir.file_name()?.to_str()?.split_once('-')?;
    Some(start.parse().ok()?..end.parse().ok()?)
}

/// Reads the catalog, deletes what a crash left of replaced partitions, and opens the heads.
pub fn recover(context: &Context, signal: Signal) -> Result<(Snapshot, Vec<Head>), Fault> {
    // A head's end is unknown until it is opened, but it starts where what replaces it does.
    let mut found: Vec<_> = (files::list(&context.dir.of(signal))?.into_iter())
        .filter_map(|dir| {
            let head = || Head::first_row_of(&dir).map(|first_row| first_row..first_row);
            Some((sealed_ids(&dir).or_else(head)?, dir))
        })
        .collect();
    found.sort_by_key(|(ids, _)| (ids.start, std::cmp::Reverse(ids.end)));

    let (mut snapshot, mut heads) = (Snapshot::default(), Vec::new());
    for (ids, dir) in found {
        if ids.start < snapshot.end() || ids.is_empty() && !Head::is_ready(&dir) {
            files::remove(&dir)?;
        } else if !ids.is_empty() {
            snapshot.put(Partition::open_sealed(context, signal, dir)?);
        } else {
            let head = Head::open(context, signal, dir, ids.start)?;
            if head.partition.manifest.rows == 0 {
                head.partition.dir.retire();
            } else {
                snapshot.put(head.partition.clone());
                heads.push(head);
            }
        }
    }
    Ok((snapshot, heads))
}
