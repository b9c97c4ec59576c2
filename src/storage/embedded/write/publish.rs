//! Writes a sealed partition's files, and gives them their final name.

use std::path::Path;
use std::sync::Arc;

use super::bloom;
use super::derive::{Derived, Rows, derive};
use super::rows::RowsWriter;
use crate::failpoint::failpoint;
use crate::model::{Batch, RowId, Signal, Stream, time};
use crate::storage::StorageError;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::files::{self, At};
use crate::storage::embedded::disk::inventory::{Depth, Inventory};
use crate::storage::embedded::disk::manifest::{Commit, Manifest};
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::points::write::PointsWriter;
use crate::storage::embedded::partition::tables::{self, MetadataRows};
use crate::storage::versions::Versions;

/// A sealed partition that is about to be written.
pub struct Draft<'a> {
    pub context: &'a Context,
    pub signal: Signal,
    /// The directory that will list it.
    pub parent: &'a Path,
    pub manifest: Manifest,
    /// The partitions whose Bloom filter it will hold, if any.
    pub members: &'a [Partition],
}

impl Draft<'_> {
    /// Writes spans or logs, which have the ids of `streams`.
    pub fn write_rows(
        &self,
        (streams, commits): (Arc<Vec<Arc<Stream>>>, MetadataRows),
        batches: impl Iterator<Item = Rows>,
    ) -> Result<Partition, StorageError> {
        let Self { context, signal, manifest, .. } = self;
        self.publish(|dir, written| {
            let mut writer =
                RowsWriter::create(context, (*signal, dir), written, (&streams, commits))?;
            let batches = batches.map(|rows| Ok(Batch { streams: streams.clone(), ..rows? }));
            let derived = derive(*signal, manifest, 1, batches, |rows| writer.add(rows))?;
            writer.finish().map(|()| derived)
        })
    }

    /// Writes points, which `sorted` gives in their sealed order.
    ///
    /// They keep their order within a series and a time, but get new ids, as storing the old ones
    /// would add to each point's size.
    pub fn write_points(
        &self,
        commits: MetadataRows,
        (groups, sorted): (usize, impl Iterator<Item = Rows>),
    ) -> Result<Partition, StorageError> {
        self.publish(|dir, written| {
            let mut writer = PointsWriter::create(&*self.context.database, dir, commits)?;
            let derived =
                derive(Signal::Metrics, &self.manifest, groups, sorted, |rows| writer.add(rows))?;
            written.set_stream_bytes(writer.finish()?);
            written.packed = true;
            Ok(derived)
        })
    }

    /// Writes the partition under a temporary name, with `fill` for its tables, and renames it once
    /// all is synced.
    pub fn publish(
        &self,
        fill: impl FnOnce(&Path, &mut Manifest) -> Result<Derived, StorageError>,
    ) -> Result<Partition, StorageError> {
        let Self { context, signal, parent, ref manifest, members } = *self;
        let path = parent.join(manifest.name());
        let listing = parent.file_name().unwrap_or_default().display();
        let temporary =
            context.dir.scratch().join(format!("sealing-{listing}-{}", manifest.name()));
        // Keep what an earlier try published, as deleting it would not be atomic.
        if !path.exists() {
            let written = files::create_empty(&temporary).and_then(|()| {
                let mut manifest = manifest.clone();
                fill(&temporary, &mut manifest)?.write(&temporary, &mut manifest)?;
                let derived = Versions::current(signal).with_inference_of(&manifest.derived);
                let bloom_filter = bloom::write(context, &temporary, members);
                let inventory = Inventory::record(files::list(&temporary)?, &temporary)?;
                Manifest { bloom_filter, derived, ..manifest }.write(inventory, &temporary)?;
                files::sync_all_in(&temporary)?;
                failpoint("sealing");
                std::fs::rename(&temporary, &path).at(&path)
            });
            written.and(files::remove(&temporary))?;
        }
        let synced = files::sync_parent(&path);
        let opened = synced.and_then(|()| Partition::open_sealed(context, signal, path.clone()));
        // A directory that the catalog does not know could come to overlap a later merge.
        opened.inspect_err(|_| {
            if std::fs::rename(&path, &temporary).is_ok() && files::sync_parent(&path).is_ok() {
                let _ = files::remove(&temporary);
            }
        })
    }
}

/// Adds a partition's commits to `entries`, with each first row where `moved` puts it.
pub fn copy_commits(
    partition: &Partition,
    moved: impl Fn(RowId) -> RowId,
    entries: &mut MetadataRows,
) -> Result<(), StorageError> {
    for (commit, requests) in tables::read_commits_with_requests(&*partition.reader, time::now())? {
        entries.push_commit(Commit { first_row: moved(commit.first_row), ..commit }, &requests);
    }
    Ok(())
}

/// Fails if a file has changed, so that damage never comes out under a new checksum.
pub fn verify(partition: &Partition) -> Result<(), StorageError> {
    let first = partition.corruptions(Depth::Contents)?.into_iter().next();
    partition.suspect_on_error(first.map_or(Ok(()), |corruption| Err(corruption.into())))
}
