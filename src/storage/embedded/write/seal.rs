//! Writes sealed partitions: from a head, by merging neighbours, or by rebuilding derived data.

use std::slice;

use foldhash::HashSet;

use super::by_series;
use super::derive::{DERIVED_FILES, Derived, derive_again, merged_points};
use super::edit::{self, Cause};
use super::head::Head;
use super::publish::{Draft, copy_commits, verify};
use super::rows::RowsWriter;
use crate::model::{Batch, Signal, TimeRange};
use crate::storage::StorageError;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::files;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::tables::MetadataRows;
use crate::storage::embedded::partition::{Partition, State};
use crate::storage::versions::Versions;

/// Seals a head. The new partition also holds the Bloom filter of `members`, if there are any.
pub fn seal(
    context: &Context,
    head: &mut Head,
    members: &[Partition],
) -> Result<Partition, StorageError> {
    head.refresh()?;
    let Head { writer, partition, .. } = head;
    let index = partition.head_index().ok_or_else(|| StorageError::new("it is sealed already"))?;
    let (signal, parts) = (partition.signal, slice::from_ref(&*partition));
    let (parent, manifest) = (&context.dir.of(signal), partition.manifest.clone());
    let draft = Draft { context, signal, parent, manifest, members };
    if signal == Signal::Metrics {
        let streams = partition.streams()?;
        let mut points = Batch { streams: streams.clone(), ..Batch::default() };
        index.points().iter().for_each(|batch| points.append(batch, |id| id));
        let groups = HashSet::from_iter(streams.iter().map(|stream| &stream.key)).len();
        let sorted = by_series::sort(&points, &by_series::ranks(&streams)).map(Ok);
        let draft = Draft { manifest: joined(context, parts), ..draft };
        return draft.write_points(commits_of(parts)?, (groups, sorted));
    }
    draft.publish(|dir, written| {
        if !writer.link(dir)? {
            let (streams, commits) = (partition.streams()?, commits_of(parts)?);
            let mut rows =
                RowsWriter::create(context, (signal, dir), written, (&streams, commits))?;
            partition.pieces(streams).try_for_each(|piece| rows.add(&piece?))?;
            rows.finish()?;
        }
        let (zones, services) = (partition.zones()?, partition.manifest.services.clone());
        Ok(Derived { sidecar: index.finish(&partition.manifest)?, zones, services })
    })
}

/// Merges `parts`, which are sealed neighbours, into one partition.
pub fn merge(
    context: &Context,
    parts: &[Partition],
    members: &[Partition],
) -> Result<Partition, StorageError> {
    parts.iter().try_for_each(verify)?;
    let (signal, manifest) = (parts[0].signal, joined(context, parts));
    let mut draft = Draft { context, signal, parent: &context.dir.of(signal), manifest, members };
    if signal == Signal::Metrics {
        return draft.write_points(commits_of(parts)?, merged_points(parts)?);
    }
    let (mut entries, mut dictionary) = (MetadataRows::default(), Dictionary::default());
    let mut inputs = Vec::new();
    for part in parts {
        let streams = part.streams()?;
        let ids = Vec::from_iter(streams.iter().map(|it| dictionary.id_of(it, &mut entries)));
        inputs.push(part.pieces(streams).map(move |piece| Ok(renumber(piece?, &ids))));
    }
    draft.manifest.set_stream_bytes(dictionary.bytes);
    draft.write_rows((dictionary.streams, commits_of(parts)?), inputs.into_iter().flatten())
}

/// Writes the next generation of a sealed partition, by the current rules. It has the same files of
/// rows, unless inference now finds something else in them, or they are yet to be packed.
pub fn rebuild(
    context: &Context,
    old: &Partition,
    members: &[Partition],
) -> Result<Partition, StorageError> {
    let (State::Sealed { files }, signal) = (&old.state, old.signal) else {
        return Err(StorageError::new("it is not sealed"));
    };
    verify(old)?;
    let (generation, derived) = (old.manifest.generation + 1, Versions::current(signal));
    let manifest = Manifest { generation, derived, ..old.manifest.clone() };
    let mut draft = Draft { context, signal, parent: &context.dir.of(signal), manifest, members };
    if old.points().is_some() && !old.manifest.packed {
        let parts = slice::from_ref(old);
        draft.manifest.block_rows = context.block_rows;
        return draft.write_points(commits_of(parts)?, merged_points(parts)?);
    }
    let is_to_pack = !old.manifest.packed && context.database.blob_files().is_some();
    let cause = if is_to_pack { Cause::Packing } else { Cause::Inference };
    if (is_to_pack || !old.is_inferred())
        && let Some(new) = edit::rewrite(context, old, (&[], cause), members)?
    {
        return Ok(new);
    }
    draft.publish(|dir, _| {
        for name in files.inventory.0.keys().filter(|name| !DERIVED_FILES.contains(&name.as_str()))
        {
            files::link_or_copy(&old.dir.path.join(name), &dir.join(name))?;
        }
        derive_again(old)
    })
}

/// The commits of neighbours, whose rows close up where an earlier one has unused ids.
fn commits_of(parts: &[Partition]) -> Result<MetadataRows, StorageError> {
    let (mut entries, mut unused) = (MetadataRows::default(), 0);
    for part in parts {
        copy_commits(part, |first_row| first_row.saturating_sub(unused), &mut entries)?;
        unused += part.manifest.deleted;
    }
    Ok(entries)
}

fn renumber(mut rows: Batch, ids: &[u32]) -> Batch {
    rows.id.clear();
    rows.stream.iter_mut().for_each(|id| *id = ids[*id as usize]);
    rows
}

/// The manifest of `parts` together, whose streams are yet to be counted.
fn joined(context: &Context, parts: &[Partition]) -> Manifest {
    let (block_rows, first) = (context.block_rows, parts[0].manifest.clone());
    let mut joined =
        Manifest { rows: 0, deleted: 0, bytes: 0, stream_bytes: 0, block_rows, ..first };
    for Partition { manifest, .. } in parts {
        joined.rows += manifest.rows;
        joined.deleted += manifest.deleted;
        joined.thinned |= manifest.thinned;
        joined.bytes += manifest.bytes - manifest.stream_bytes;
        joined.generation = joined.generation.max(manifest.generation);
        joined.last_arrival = joined.last_arrival.max(manifest.last_arrival);
        manifest.times.within(TimeRange::ALL).for_each(|times| joined.times.add(times));
    }
    joined
}
