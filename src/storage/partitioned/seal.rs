//! Writes partitions that never change: from a head, or from neighbours.

use std::path::Path;

use super::by_series::{self, BySeries};
use super::derived::{self, SidecarWriter};
use super::dictionary::Dictionary;
use super::head::Head;
use super::partition::{Manifest, Partition, State};
use super::tables::{self, Entries};
use super::{Context, catalog, files, zones};
use crate::model::{Batch, Signal, TimeRange};
use crate::storage::Fault;

pub fn seal(context: &Context, head: &mut Head) -> Result<Partition, Fault> {
    head.refresh()?;
    let Head { writer, partition, digester, .. } = head;
    if partition.signal == Signal::Metrics {
        return rewrite(context, std::slice::from_ref(partition));
    }
    publish(context, partition.signal, &partition.manifest, |dir| {
        writer.seal(dir)?;
        let mut sidecar = digester.finish(&partition.manifest)?;
        sidecar.add(zones::SECTION.to_owned(), &partition.zones()?);
        Ok(sidecar)
    })
}

/// Writes the rows of `parts`, which adjoin, as one partition.
///
/// Points compress, and are read, by series. They keep their order within a series and a time, but
/// not their ids: storing those would add to each point's size, and nothing reads them.
pub fn rewrite(context: &Context, parts: &[Partition]) -> Result<Partition, Fault> {
    let signal = parts[0].signal;
    let of_parts = parts.iter().map(Partition::streams).collect::<Result<Vec<_>, _>>()?;
    let mut streams = Vec::from_iter(of_parts.iter().flat_map(|streams| streams.iter().cloned()));
    if signal == Signal::Metrics {
        streams.sort_by(by_series::compare);
    }
    let mut entries = Entries::default();
    let mut dictionary = Dictionary::of(&streams, &mut entries);
    for part in parts {
        tables::read_commits(&*part.reader)?.into_iter().for_each(|one| entries.push_commit(one));
    }
    let (streams, manifest) =
        (dictionary.streams.clone(), joined(context, parts, dictionary.bytes));

    let inputs = parts.iter().zip(&of_parts).map(|(part, own)| {
        let ids = Vec::from_iter(own.iter().map(|stream| dictionary.id_of(stream, &mut entries)));
        let streams = streams.clone();
        part.pieces(own).map(move |piece| {
            let mut piece = Batch { streams: streams.clone(), id: Vec::new(), ..piece? };
            piece.stream.iter_mut().for_each(|id| *id = ids[*id as usize]);
            Ok(piece)
        })
    });
    let inputs: Vec<_> = inputs.collect();
    let chunks: Box<dyn Iterator<Item = Result<Batch, Fault>>> = match parts[0].state {
        _ if signal != Signal::Metrics => Box::new(inputs.into_iter().flatten()),
        State::Open { .. } => Box::new(BySeries::new(streams.clone(), inputs, false)),
        State::Sealed { .. } => Box::new(BySeries::new(streams.clone(), inputs, true)),
    };

    publish(context, signal, &manifest, |dir| {
        let mut writer = context.database.open_scratch(dir, tables::all(signal))?;
        let (mut zones, mut position) = (Vec::new(), 0);
        let stored = chunks.map(|rows| {
            let mut rows = rows?;
            rows.id.extend(manifest.row_ids().skip(position as usize).take(rows.len()));
            writer.commit(&std::mem::take(&mut entries).with_rows(signal, &rows))?;
            zones::extend(&mut zones, manifest.block_rows, position, &rows);
            position += rows.len() as u32;
            Ok(rows)
        });
        let mut sidecar = derived::of_rows(signal, &manifest, &streams, stored)?;
        sidecar.add(zones::SECTION.to_owned(), &zones);
        writer.seal(dir).map(|()| sidecar)
    })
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
        manifest.write(&temporary)?;
        files::sync_all_in(&temporary)?;
        files::commit_rename(&temporary, &path)
    });
    files::remove(&temporary)?;
    written.and_then(|()| Partition::open_sealed(context, signal, path))
}
