//! Writes sealed partitions: from a head, by merging neighbours, or by rebuilding derived data.

use std::path::Path;
use std::slice;
use std::sync::Arc;

use foldhash::HashSet;

use super::bloom;
use super::by_series::{self, SeriesMerge};
use super::head::Head;
use super::reinfer::{self, Survey};
use super::rows::RowsWriter;
use crate::failpoint::failpoint;
use crate::model::{Batch, Signal, Stream, TimeRange, time};
use crate::storage::StorageError;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::files::{self, At};
use crate::storage::embedded::disk::inventory::{CHECKSUMS_FILE, Depth, Inventory};
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::disk::reach::Reach;
use crate::storage::embedded::disk::sidecar::{SIDECAR_FILE, SidecarWriter};
use crate::storage::embedded::index::bloom::FILE_NAME as BLOOM_FILE;
use crate::storage::embedded::index::zones::{self, Zone};
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::head_index::HeadIndex;
use crate::storage::embedded::partition::points::write::PointsWriter;
use crate::storage::embedded::partition::tables::{self, MetadataRows};
use crate::storage::embedded::partition::{Partition, State, segments};
use crate::storage::versions::Versions;

/// A sealed partition's files that can be computed again from its rows, beside the manifest.
pub const DERIVED_FILES: [&str; 3] = [SIDECAR_FILE, BLOOM_FILE, CHECKSUMS_FILE];

/// All that is derived from a partition's rows.
pub struct Derived {
    sidecar: SidecarWriter,
    zones: Arc<Vec<Zone>>,
}

impl Derived {
    /// Writes the sidecar into `dir`, and gives the reach for the manifest.
    pub fn write(mut self, dir: &Path) -> Result<Option<Reach>, StorageError> {
        zones::write(&self.zones, &mut self.sidecar);
        self.sidecar.write(dir).map(|()| zones::reach(&self.zones))
    }
}

/// Seals a head. The new partition also holds the Bloom filter of `members`, if there are any.
pub fn seal(
    context: &Context,
    head: &mut Head,
    members: &[Partition],
) -> Result<Partition, StorageError> {
    head.refresh()?;
    let Head { writer, partition, .. } = head;
    let index = partition.head_index().ok_or_else(|| StorageError::new("it is sealed already"))?;
    if partition.signal == Signal::Metrics {
        let streams = partition.streams()?;
        let mut points = Batch { streams: streams.clone(), ..Batch::default() };
        index.points().iter().for_each(|batch| points.append(batch, |id| id));
        let groups = HashSet::from_iter(streams.iter().map(|stream| &stream.key)).len();
        let sorted = by_series::sort(&points, &by_series::ranks(&streams)).map(Ok);
        let parts = slice::from_ref(&*partition);
        return write_points(context, parts, joined(context, parts), members, (groups, sorted));
    }
    publish(context, partition.signal, &partition.manifest, members, |dir, written| {
        if !writer.link(dir)? {
            let (streams, commits) =
                (partition.streams()?, commits_of(slice::from_ref(partition))?);
            let mut rows =
                RowsWriter::create(context, (partition.signal, dir), written, (&streams, commits))?;
            partition.pieces(streams).try_for_each(|piece| rows.add(&piece?))?;
            rows.finish()?;
        }
        Ok(Derived { sidecar: index.finish(&partition.manifest)?, zones: partition.zones()? })
    })
}

/// Merges `parts`, which are sealed neighbours, into one partition.
pub fn merge(
    context: &Context,
    parts: &[Partition],
    members: &[Partition],
) -> Result<Partition, StorageError> {
    parts.iter().try_for_each(verify)?;
    let (signal, mut manifest) = (parts[0].signal, joined(context, parts));
    if signal == Signal::Metrics {
        return write_points(context, parts, manifest, members, merged_points(parts)?);
    }
    let (mut entries, mut dictionary) = (MetadataRows::default(), Dictionary::default());
    let mut inputs = Vec::new();
    for part in parts {
        let streams = part.streams()?;
        let ids = Vec::from_iter(streams.iter().map(|it| dictionary.id_of(it, &mut entries)));
        inputs.push(part.pieces(streams).map(move |piece| Ok(renumber(piece?, &ids))));
    }
    manifest.set_stream_bytes(dictionary.bytes);
    let rewrite =
        Rewrite { signal, manifest, streams: dictionary.streams, commits: commits_of(parts)? };
    rewrite.write(context, members, inputs.into_iter().flatten())
}

/// Sealed neighbours' points in the order that they would have in one partition, and about how many
/// groups of a metric and a service they have.
fn merged_points(parts: &[Partition]) -> Result<(usize, impl Iterator<Item = Rows>), StorageError> {
    let mut groups = HashSet::default();
    for (part, points) in parts.iter().filter_map(|part| Some((part, part.points()?))) {
        part.suspect_on_error(points.streams.add_groups(&mut groups))?;
    }
    Ok((groups.len(), SeriesMerge::new(parts.iter().map(Partition::pieces_with_streams))))
}

/// Writes the points of `parts`, which `sorted` gives in their sealed order.
///
/// They keep their order within a series and a time, but get new ids, as storing the old ones would
/// add to each point's size.
fn write_points(
    context: &Context,
    parts: &[Partition],
    manifest: Manifest,
    members: &[Partition],
    (groups, sorted): (usize, impl Iterator<Item = Rows>),
) -> Result<Partition, StorageError> {
    publish(context, Signal::Metrics, &manifest, members, |dir, written| {
        let mut writer = PointsWriter::create(&*context.database, dir, commits_of(parts)?)?;
        let derived = derive(Signal::Metrics, &manifest, groups, sorted, |rows| writer.add(rows))?;
        written.set_stream_bytes(writer.finish()?);
        written.packed = true;
        Ok(derived)
    })
}

/// Writes the next generation of a sealed partition, by the current rules. It has the same files of
/// rows, unless inference now finds something else in them, or they are yet to be packed.
pub fn rebuild(
    context: &Context,
    old: &Partition,
    members: &[Partition],
) -> Result<Partition, StorageError> {
    let State::Sealed { files } = &old.state else {
        return Err(StorageError::new("it is not sealed"));
    };
    verify(old)?;
    let (generation, derived) = (old.manifest.generation + 1, Versions::current(old.signal));
    let manifest = Manifest { generation, derived, ..old.manifest.clone() };
    if old.points().is_some() && !old.manifest.packed {
        let (parts, block_rows) = (slice::from_ref(old), context.block_rows);
        return write_points(
            context,
            parts,
            Manifest { block_rows, ..manifest },
            members,
            merged_points(parts)?,
        );
    }
    let is_to_pack = !old.manifest.packed && context.database.blob_files().is_some();
    let survey = (is_to_pack || !old.is_inferred()).then(|| Survey::of(old)).transpose()?;
    if let Some(survey) = survey.filter(|survey| is_to_pack || survey.is_changed) {
        return rewrite_inferred(context, old, manifest, survey, members);
    }
    publish(context, old.signal, &manifest, members, |dir, _| {
        for name in files.inventory.0.keys().filter(|name| !DERIVED_FILES.contains(&name.as_str()))
        {
            files::link_or_copy(&old.dir.path.join(name), &dir.join(name))?;
        }
        derive_again(old)
    })
}

fn rewrite_inferred(
    context: &Context,
    old: &Partition,
    manifest: Manifest,
    Survey { mut dictionary, times, .. }: Survey,
    members: &[Partition],
) -> Result<Partition, StorageError> {
    let commits = commits_of(slice::from_ref(old))?;
    let mut manifest = Manifest { times, block_rows: context.block_rows, ..manifest };
    manifest.set_stream_bytes(dictionary.bytes);
    let rewrite =
        Rewrite { signal: old.signal, manifest, streams: dictionary.streams.clone(), commits };
    let batches = reinfer::pieces(old)?
        .map(|piece| Ok(dictionary.number(piece?.rows, &mut MetadataRows::default())));
    rewrite.write(context, members, batches)
}

fn commits_of(parts: &[Partition]) -> Result<MetadataRows, StorageError> {
    let mut entries = MetadataRows::default();
    for part in parts {
        let commits = tables::read_commits_with_requests(&*part.reader, time::now())?;
        commits.iter().for_each(|(commit, requests)| entries.push_commit(*commit, requests));
    }
    Ok(entries)
}

/// Fails if a file has changed, so that damage never comes out under a new checksum.
fn verify(partition: &Partition) -> Result<(), StorageError> {
    let first = partition.corruptions(Depth::Contents)?.into_iter().next();
    partition.suspect_on_error(first.map_or(Ok(()), |corruption| Err(corruption.into())))
}

/// Computes a sealed partition's derived data again from its rows.
pub fn derive_again(partition: &Partition) -> Result<Derived, StorageError> {
    let Partition { signal, manifest, .. } = partition;
    if partition.points().is_some() {
        let (groups, sorted) = merged_points(slice::from_ref(partition))?;
        return derive(*signal, manifest, groups, sorted, |_| Ok(()));
    }
    derive(*signal, manifest, 1, partition.pieces(partition.streams()?), |_| Ok(()))
}

type Rows = Result<Batch, StorageError>;

/// Numbers a partition's rows, passes them to `store`, and computes their index and rollups.
fn derive(
    signal: Signal,
    manifest: &Manifest,
    groups: usize,
    batches: impl Iterator<Item = Rows>,
    mut store: impl FnMut(&Batch) -> Result<(), StorageError>,
) -> Result<Derived, StorageError> {
    let (mut zones, mut position) = (Vec::new(), 0);
    let mut stored = batches.map(|rows| {
        let mut rows = rows?;
        rows.id = manifest.row_ids().skip(position as usize).take(rows.len()).collect();
        store(&rows)?;
        zones::extend(&mut zones, signal, manifest.block_rows, position, &rows);
        position += rows.len() as u32;
        Ok(rows)
    });
    let sidecar = if signal == Signal::Metrics {
        segments::of_sorted_points(manifest, groups, stored)?
    } else {
        let index = HeadIndex::new(signal, manifest.block_rows);
        stored.try_for_each(|rows: Rows| rows.map(|rows| index.add(&rows)))?;
        index.finish(manifest)?
    };
    Ok(Derived { sidecar, zones: zones.into() })
}

fn renumber(mut rows: Batch, ids: &[u32]) -> Batch {
    rows.id.clear();
    rows.stream.iter_mut().for_each(|id| *id = ids[*id as usize]);
    rows
}

/// The manifest and the small tables of a partition of spans or logs that is being rewritten.
struct Rewrite {
    signal: Signal,
    manifest: Manifest,
    streams: Arc<Vec<Arc<Stream>>>,
    commits: MetadataRows,
}

impl Rewrite {
    fn write(
        self,
        context: &Context,
        members: &[Partition],
        batches: impl Iterator<Item = Rows>,
    ) -> Result<Partition, StorageError> {
        let Self { signal, manifest, streams, commits } = self;
        publish(context, signal, &manifest, members, |dir, written| {
            let mut writer =
                RowsWriter::create(context, (signal, dir), written, (&streams, commits))?;
            let batches = batches.map(|rows| Ok(Batch { streams: streams.clone(), ..rows? }));
            let derived = derive(signal, &manifest, 1, batches, |rows| writer.add(rows))?;
            writer.finish().map(|()| derived)
        })
    }
}

/// The manifest of `parts` together, whose streams are yet to be counted.
fn joined(context: &Context, parts: &[Partition]) -> Manifest {
    let (block_rows, first) = (context.block_rows, parts[0].manifest.clone());
    let mut joined = Manifest { rows: 0, bytes: 0, stream_bytes: 0, block_rows, ..first };
    for Partition { manifest, .. } in parts {
        joined.rows += manifest.rows;
        joined.bytes += manifest.bytes - manifest.stream_bytes;
        joined.generation = joined.generation.max(manifest.generation);
        joined.last_arrival = joined.last_arrival.max(manifest.last_arrival);
        manifest.times.within(TimeRange::ALL).for_each(|times| joined.times.add(times));
    }
    joined
}

/// Writes the partition under a temporary name, with `fill` for its tables, and renames it once all
/// is synced.
fn publish(
    context: &Context,
    signal: Signal,
    manifest: &Manifest,
    members: &[Partition],
    fill: impl FnOnce(&Path, &mut Manifest) -> Result<Derived, StorageError>,
) -> Result<Partition, StorageError> {
    let path = context.dir.of(signal).join(manifest.name());
    let temporary = context.dir.scratch().join(format!("sealing-{}", signal.name()));
    // Keep what an earlier try published, as deleting it would not be atomic.
    if !path.exists() {
        let written = files::create_empty(&temporary).and_then(|()| {
            let mut manifest = manifest.clone();
            let reach = fill(&temporary, &mut manifest)?.write(&temporary)?;
            let derived = Versions::current(signal).with_inference_of(&manifest.derived);
            let bloom_filter = bloom::write(context, &temporary, members);
            let inventory = Inventory::record(files::list(&temporary)?, &temporary)?;
            Manifest { bloom_filter, reach, derived, ..manifest }.write(inventory, &temporary)?;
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
