//! Writes partitions that never change: from a head, or from neighbours.

use std::path::Path;
use std::sync::Arc;

use super::by_series::{self, Merged};
use super::derived::{self, SidecarWriter};
use super::dictionary::Dictionary;
use super::head::Head;
use super::partition::{Manifest, Partition};
use super::tables::{self, Entries};
use super::{Context, catalog, files, sieves, zones};
use crate::model::{Batch, Signal, Stream, TimeRange};
use crate::storage::Fault;

/// The new partition holds the sieve of `sieved`, unless there are none.
pub fn seal(context: &Context, head: &mut Head, sieved: &[Partition]) -> Result<Partition, Fault> {
    head.refresh()?;
    let Head { writer, partition, digester, points, .. } = head;
    if let Some(points) = points {
        let (rewrite, ids) = Rewrite::of(context, std::slice::from_ref(partition))?;
        let ranks = by_series::ranks(&rewrite.streams);
        let ranks = Vec::from_iter(ids[0].iter().map(|id| ranks[*id as usize]));
        let chunks = by_series::sort(points, &ranks).map(|chunk| Ok(renumber(chunk, &ids[0])));
        return rewrite.write(context, sieved, chunks);
    }
    publish(context, partition.signal, &partition.manifest, sieved, |dir| {
        writer.seal(dir)?;
        let mut sidecar = digester.finish(&partition.manifest)?;
        sidecar.add(zones::SECTION.to_owned(), &partition.zones()?);
        Ok(sidecar)
    })
}

/// Writes the rows of `parts`, which are sealed and adjoin, as one partition.
pub fn merge(
    context: &Context,
    parts: &[Partition],
    sieved: &[Partition],
) -> Result<Partition, Fault> {
    let (rewrite, ids) = Rewrite::of(context, parts)?;
    let streams = parts.iter().map(Partition::streams).collect::<Result<Vec<_>, _>>()?;
    let inputs =
        parts.iter().zip(&streams).zip(&ids).map(|((part, streams), ids)| {
            part.pieces(streams).map(|piece| Ok(renumber(piece?, ids)))
        });
    if rewrite.signal == Signal::Metrics {
        let chunks = Merged::new(inputs, by_series::ranks(&rewrite.streams));
        rewrite.write(context, sieved, chunks)
    } else {
        rewrite.write(context, sieved, inputs.flatten())
    }
}

fn renumber(mut rows: Batch, ids: &[u32]) -> Batch {
    rows.id.clear();
    rows.stream.iter_mut().for_each(|id| *id = ids[*id as usize]);
    rows
}

/// A partition that is written anew, but for its rows.
///
/// Points compress, and are read, by series. They keep their order within a series and a time, but
/// not their ids: storing those would add to each point's size, and nothing reads them.
struct Rewrite {
    signal: Signal,
    manifest: Manifest,
    streams: Arc<Vec<Arc<Stream>>>,
    entries: Entries,
}

impl Rewrite {
    /// Also gives, for each of `parts`, its streams' new ids.
    fn of(context: &Context, parts: &[Partition]) -> Result<(Self, Vec<Vec<u32>>), Fault> {
        let signal = parts[0].signal;
        let of_parts = parts.iter().map(Partition::streams).collect::<Result<Vec<_>, _>>()?;
        let mut streams = Vec::from_iter(of_parts.iter().flat_map(|own| own.iter().cloned()));
        if signal == Signal::Metrics {
            streams.sort_by(by_series::compare);
        }
        let mut entries = Entries::default();
        let mut dictionary = Dictionary::of(&streams, &mut entries);
        let mut ids = Vec::new();
        for (part, own) in parts.iter().zip(of_parts) {
            ids.push(own.iter().map(|stream| dictionary.id_of(stream, &mut entries)).collect());
            let commits = tables::read_commits(&*part.reader)?;
            commits.into_iter().for_each(|commit| entries.push_commit(commit));
        }
        let manifest = joined(context, parts, dictionary.bytes);
        Ok((Self { signal, manifest, streams: dictionary.streams, entries }, ids))
    }

    fn write(
        self,
        context: &Context,
        sieved: &[Partition],
        chunks: impl Iterator<Item = Result<Batch, Fault>>,
    ) -> Result<Partition, Fault> {
        let Self { signal, manifest, streams, mut entries } = self;
        publish(context, signal, &manifest, sieved, |dir| {
            let mut loader = context.database.create_sealed(dir, tables::all(signal))?;
            let (mut zones, mut position) = (Vec::new(), 0);
            let stored = chunks.map(|rows| {
                let mut rows = Batch { streams: streams.clone(), ..rows? };
                rows.id.extend(manifest.row_ids().skip(position as usize).take(rows.len()));
                let entries = std::mem::take(&mut entries);
                entries.with_rows(signal, &rows).iter().try_for_each(|one| loader.append(one))?;
                zones::extend(&mut zones, manifest.block_rows, position, &rows);
                position += rows.len() as u32;
                Ok(rows)
            });
            let mut sidecar = derived::of_rows(signal, &manifest, &streams, stored)?;
            sidecar.add(zones::SECTION.to_owned(), &zones);
            loader.finish().map(|()| sidecar)
        })
    }
}

fn joined(context: &Context, parts: &[Partition], stream_bytes: usize) -> Manifest {
    let (block_rows, first) = (context.block_rows, parts[0].manifest.clone());
    let mut joined = Manifest { rows: 0, bytes: stream_bytes, stream_bytes, block_rows, ..first };
    for Partition { manifest, .. } in parts {
        joined.rows += manifest.rows;
        joined.bytes += manifest.bytes - manifest.stream_bytes;
        joined.last_arrival = manifest.last_arrival;
        manifest.times.within(TimeRange::ALL).for_each(|times| joined.times.add(times));
    }
    joined
}

/// Has `fill` write the tables under a temporary name, and renames them once all is synced.
fn publish(
    context: &Context,
    signal: Signal,
    manifest: &Manifest,
    sieved: &[Partition],
    fill: impl FnOnce(&Path) -> Result<SidecarWriter, Fault>,
) -> Result<Partition, Fault> {
    let path = catalog::sealed_path(context, signal, &manifest.row_ids());
    if path.exists() {
        // An earlier try got as far as the rename, so it is whole. Deleting it would not be atomic.
        files::sync_parent(&path)?;
        return Partition::open_sealed(context, signal, path);
    }
    let temporary = context.dir.scratch().join("sealing");
    let written = files::create_empty(&temporary).and_then(|()| {
        fill(&temporary)?.write(&temporary)?;
        Manifest { sieve: sieves::write(&temporary, sieved), ..manifest.clone() }
            .write(&temporary)?;
        files::sync_all_in(&temporary)?;
        files::commit_rename(&temporary, &path)
    });
    files::remove(&temporary)?;
    written.and_then(|()| Partition::open_sealed(context, signal, path))
}
