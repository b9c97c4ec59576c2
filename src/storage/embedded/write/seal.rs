//! Writes sealed partitions: from a head, by merging neighbours, or by rebuilding derived data.

use std::path::Path;
use std::sync::Arc;

use super::bloom;
use super::by_series::{self, SeriesMerge};
use super::head::Head;
use super::reinfer::{self, Survey};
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
    let Head { writer, partition, points, .. } = head;
    if let Some(points) = points {
        let (rewrite, ids) = Rewrite::of(context, std::slice::from_ref(partition))?;
        let ranks = by_series::ranks(&rewrite.streams);
        let ranks = Vec::from_iter(ids[0].iter().map(|id| ranks[*id as usize]));
        let chunks = by_series::sort(points, &ranks).map(|chunk| Ok(renumber(chunk, &ids[0])));
        return rewrite.write(context, members, chunks);
    }
    publish(context, partition.signal, &partition.manifest, members, |dir| {
        writer.seal(dir)?;
        let index =
            partition.head_index().ok_or_else(|| StorageError::new("it is sealed already"))?;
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
    let (rewrite, ids) = Rewrite::of(context, parts)?;
    let streams = parts.iter().map(Partition::streams).collect::<Result<Vec<_>, _>>()?;
    let inputs =
        parts.iter().zip(streams).zip(&ids).map(|((part, streams), ids)| {
            part.pieces(streams).map(|piece| Ok(renumber(piece?, ids)))
        });
    let chunks = in_order(rewrite.signal, &rewrite.streams, inputs);
    rewrite.write(context, members, chunks)
}

/// Writes the next generation of a sealed partition, by the current rules. It has the same files of
/// rows, unless inference now finds something else in them.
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
    let survey = (!old.is_inferred()).then(|| Survey::of(old)).transpose()?;
    if let Some(survey) = survey.filter(|survey| survey.is_changed) {
        return rewrite_inferred(context, old, manifest, survey, members);
    }
    publish(context, old.signal, &manifest, members, |dir| {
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
    Survey { mut dictionary, mut entries, times, .. }: Survey,
    members: &[Partition],
) -> Result<Partition, StorageError> {
    copy_commits(old, &mut entries)?;
    let (stream_bytes, block_rows) = (dictionary.bytes, context.block_rows);
    let bytes = manifest.bytes - manifest.stream_bytes + stream_bytes;
    let manifest = Manifest { times, bytes, stream_bytes, block_rows, ..manifest };
    let rewrite =
        Rewrite { signal: old.signal, manifest, streams: dictionary.streams.clone(), entries };
    let chunks = reinfer::pieces(old)?
        .map(|piece| Ok(dictionary.number(piece?.rows, &mut MetadataRows::default())));
    rewrite.write(context, members, chunks)
}

fn copy_commits(partition: &Partition, entries: &mut MetadataRows) -> Result<(), StorageError> {
    let commits = tables::read_commits_with_requests(&*partition.reader, time::now())?;
    commits.iter().for_each(|(commit, requests)| entries.push_commit(*commit, requests));
    Ok(())
}

/// Fails if a file has changed, so that damage never comes out under a new checksum.
fn verify(partition: &Partition) -> Result<(), StorageError> {
    let first = partition.corruptions(Depth::Contents)?.into_iter().next();
    partition.suspect_on_error(first.map_or(Ok(()), |corruption| Err(corruption.into())))
}

/// Computes a sealed partition's derived data again from its rows.
pub fn derive_again(partition: &Partition) -> Result<Derived, StorageError> {
    let Partition { signal, manifest, .. } = partition;
    let streams = partition.streams()?;
    let chunks = in_order(*signal, &streams, std::iter::once(partition.pieces(streams.clone())));
    derive(*signal, manifest, &streams, chunks, |_| Ok(()))
}

type Chunk = Result<Batch, StorageError>;

/// Reads sealed neighbours' rows, in the order that they would have in one partition.
fn in_order<'a, Pieces: Iterator<Item = Chunk> + 'a>(
    signal: Signal,
    streams: &[Arc<Stream>],
    inputs: impl Iterator<Item = Pieces> + 'a,
) -> Box<dyn Iterator<Item = Chunk> + 'a> {
    match signal {
        Signal::Metrics => Box::new(SeriesMerge::new(inputs, by_series::ranks(streams))),
        Signal::Traces | Signal::Logs => Box::new(inputs.flatten()),
    }
}

/// Numbers a partition's rows, passes them to `store`, and computes their index and rollups.
fn derive(
    signal: Signal,
    manifest: &Manifest,
    streams: &Arc<Vec<Arc<Stream>>>,
    chunks: impl Iterator<Item = Chunk>,
    mut store: impl FnMut(&Batch) -> Result<(), StorageError>,
) -> Result<Derived, StorageError> {
    let (mut zones, mut position) = (Vec::new(), 0);
    let mut stored = chunks.map(|rows| {
        let mut rows = Batch { streams: streams.clone(), ..rows? };
        rows.id = manifest.row_ids().skip(position as usize).take(rows.len()).collect();
        store(&rows)?;
        zones::extend(&mut zones, signal, manifest.block_rows, position, &rows);
        position += rows.len() as u32;
        Ok(rows)
    });
    let sidecar = if signal == Signal::Metrics {
        segments::of_sorted_points(manifest, streams, stored)?
    } else {
        let index = HeadIndex::new(signal, manifest.block_rows);
        stored.try_for_each(|rows: Chunk| rows.map(|rows| index.add(&rows)))?;
        index.finish(manifest)?
    };
    Ok(Derived { sidecar, zones: zones.into() })
}

fn renumber(mut rows: Batch, ids: &[u32]) -> Batch {
    rows.id.clear();
    rows.stream.iter_mut().for_each(|id| *id = ids[*id as usize]);
    rows
}

/// The manifest and the small tables of a partition that is being rewritten.
///
/// Points are compressed and read by series. They keep their order within a series and a time, but
/// get new ids, as storing the old ones would add to each point's size.
struct Rewrite {
    signal: Signal,
    manifest: Manifest,
    streams: Arc<Vec<Arc<Stream>>>,
    entries: MetadataRows,
}

impl Rewrite {
    /// Joins the manifests and dictionaries of `parts`. Also gives each part's new stream ids.
    fn of(context: &Context, parts: &[Partition]) -> Result<(Self, Vec<Vec<u32>>), StorageError> {
        let signal = parts[0].signal;
        let of_parts = parts.iter().map(Partition::streams).collect::<Result<Vec<_>, _>>()?;
        let mut streams = Vec::from_iter(of_parts.iter().flat_map(|own| own.iter().cloned()));
        if signal == Signal::Metrics {
            streams.sort_by(by_series::compare);
        }
        let mut entries = MetadataRows::default();
        let mut dictionary = Dictionary::of(&streams, &mut entries);
        let mut ids = Vec::new();
        for (part, own) in parts.iter().zip(of_parts) {
            ids.push(own.iter().map(|stream| dictionary.id_of(stream, &mut entries)).collect());
            copy_commits(part, &mut entries)?;
        }
        let manifest = joined(context, parts, dictionary.bytes);
        Ok((Self { signal, manifest, streams: dictionary.streams, entries }, ids))
    }

    fn write(
        self,
        context: &Context,
        members: &[Partition],
        chunks: impl Iterator<Item = Chunk>,
    ) -> Result<Partition, StorageError> {
        let Self { signal, manifest, streams, mut entries } = self;
        publish(context, signal, &manifest, members, |dir| {
            let mut loader = context.database.create_sealed(dir, tables::all(signal))?;
            let derived = derive(signal, &manifest, &streams, chunks, |rows| {
                let entries = std::mem::take(&mut entries);
                entries.with_rows(signal, rows).iter().try_for_each(|one| loader.append(one))
            })?;
            loader.finish().map(|()| derived)
        })
    }
}

fn joined(context: &Context, parts: &[Partition], stream_bytes: usize) -> Manifest {
    let (block_rows, first) = (context.block_rows, parts[0].manifest.clone());
    let mut joined = Manifest { rows: 0, bytes: stream_bytes, stream_bytes, block_rows, ..first };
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
    fill: impl FnOnce(&Path) -> Result<Derived, StorageError>,
) -> Result<Partition, StorageError> {
    let path = context.dir.of(signal).join(manifest.name());
    let temporary = context.dir.scratch().join(format!("sealing-{}", signal.name()));
    // Keep what an earlier try published, as deleting it would not be atomic.
    if !path.exists() {
        let written = files::create_empty(&temporary).and_then(|()| {
            let reach = fill(&temporary)?.write(&temporary)?;
            let derived = Versions::current(signal).with_inference_of(&manifest.derived);
            let bloom_filter = bloom::write(context, &temporary, members);
            let inventory = Inventory::record(files::list(&temporary)?, &temporary)?;
            Manifest { bloom_filter, reach, derived, ..manifest.clone() }
                .write(inventory, &temporary)?;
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
