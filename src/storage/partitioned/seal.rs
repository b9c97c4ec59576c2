//! Writes partitions that never change: from a head, or from small neighbours.

use std::path::Path;
use std::sync::Arc;

use super::derived::{self, Digester, SidecarWriter};
use super::dictionary::Dictionary;
use super::head::Head;
use super::partition::{Manifest, Partition};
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
    let (mut manifest, mut rows, commits) = join(parts)?;
    if signal == Signal::Metrics {
        rows = sort_by_series(rows);
    }
    let mut entries = Entries::default();
    commits.into_iter().for_each(|commit| entries.push_commit(commit));
    manifest.bytes = rows.bytes() + Dictionary::of(&rows.streams, &mut entries).bytes;
    manifest.block_rows = context.block_rows;
    rows.id = manifest.row_ids().collect();

    publish(context, signal, &manifest, |dir| {
        let mut writer = context.database.open_scratch(dir, tables::all(signal))?;
        writer.commit(&entries.with_rows(signal, &rows))?;
        writer.seal(dir)?;
        drop(writer);
        let mut sidecar = if signal == Signal::Metrics {
            derived::of_sorted_points(&rows, &manifest)
        } else {
            let mut digester = Digester::new(signal, manifest.block_rows);
            digester.add(&rows);
            digester.finish(&manifest)?
        };
        let mut zones = Vec::new();
        zones::extend(&mut zones, manifest.block_rows, 0, &rows);
        sidecar.add(zones::SECTION.to_owned(), &zones);
        Ok(sidecar)
    })
}

/// The parts' manifests, rows and commits as one's. The rows have no ids.
fn join(parts: &[Partition]) -> Result<(Manifest, Batch, Vec<tables::Commit>), Fault> {
    let mut manifest = Manifest { rows: 0, ..parts[0].manifest.clone() };
    let (mut rows, mut commits, mut dictionary) =
        (Batch::default(), Vec::new(), Dictionary::default());
    for part in parts {
        manifest.rows += part.manifest.rows;
        manifest.last_arrival = part.manifest.last_arrival;
        part.manifest.times.within(TimeRange::ALL).for_each(|times| manifest.times.add(times));
        commits.extend(tables::read_commits(&*part.reader)?);
        let mut unused = Entries::default();
        let ids = Vec::from_iter(part.streams()?.iter().map(|s| dictionary.id_of(s, &mut unused)));
        part.read_all(|batch| {
            rows.append(&Batch { id: Vec::new(), ..batch }, |id| ids[id as usize])
        })?;
    }
    Ok((manifest, Batch { streams: dictionary.streams, ..rows }, commits))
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

/// Sorts rows by metric, series, time and arrival, and streams likewise.
fn sort_by_series(mut points: Batch) -> Batch {
    let streams = points.streams.clone();
    let series_of = |id: &u32| {
        let stream = &streams[*id as usize];
        (&stream.facets.name, &stream.facets.service, stream.series)
    };
    let mut order = Vec::from_iter(0..streams.len() as u32);
    order.sort_by_key(series_of);

    let (mut new_ids, mut ranks) = (vec![0; streams.len()], vec![0; streams.len()]);
    (0..).zip(&order).for_each(|(new_id, id)| new_ids[*id as usize] = new_id);
    let mut series = Vec::new();
    for ids in order.chunk_by(|a, b| series_of(a) == series_of(b)) {
        ids.iter().for_each(|id| ranks[*id as usize] = series.len());
        series.push(Vec::new());
    }
    (0..).zip(&points.stream).for_each(|(row, id): (u32, _)| series[ranks[*id as usize]].push(row));
    series.iter_mut().for_each(|rows| rows.sort_by_key(|row| points.time[*row as usize]));

    points.stream.iter_mut().for_each(|id| *id = new_ids[*id as usize]);
    points.streams = Arc::new(order.iter().map(|id| streams[*id as usize].clone()).collect());
    points.take(&series.concat())
}
