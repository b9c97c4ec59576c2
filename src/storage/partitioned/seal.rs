//! Turns a head into a partition that never changes.

use std::path::Path;
use std::sync::Arc;

use super::dictionary::Dictionary;
use super::head::Head;
use super::partition::{Manifest, Partition};
use super::sidecar::SidecarWriter;
use super::tables::{self, Entries};
use super::zones::{self, Zone};
use super::{Context, catalog, files};
use crate::model::{Batch, Signal};
use crate::storage::Fault;

pub fn seal(context: &Context, head: &mut Head) -> Result<Partition, Fault> {
    head.refresh()?;
    let Head { writer, partition, .. } = head;
    publish(context, partition.signal, &partition.manifest, |dir| {
        if partition.signal == Signal::Metrics {
            return rewrite_by_series(context, partition, dir);
        }
        writer.seal(dir)?;
        Ok(partition.zones()?.to_vec())
    })
}

/// Has `fill` write the tables under a temporary name, and renames them once all is synced.
fn publish(
    context: &Context,
    signal: Signal,
    manifest: &Manifest,
    fill: impl FnOnce(&Path) -> Result<Vec<Zone>, Fault>,
) -> Result<Partition, Fault> {
    let path = catalog::sealed_path(context, signal, &manifest.row_ids());
    let temporary = context.dir.scratch().join("sealing");
    let written = files::create_empty(&temporary).and_then(|()| {
        let mut sidecar = SidecarWriter::default();
        sidecar.add(zones::SECTION, &fill(&temporary)?)?;
        sidecar.write(&temporary)?;
        manifest.write(&temporary)?;
        files::sync_all_in(&temporary)?;
        // An earlier try may have got as far as the rename.
        files::remove(&path)?;
        files::commit_rename(&temporary, &path)
    });
    files::remove(&temporary)?;
    written.and_then(|()| Partition::open_sealed(context, signal, path))
}

/// Points compress, and are read, by series. They keep their order within a series and a time, but
/// not their ids: storing those would add a fifth to a point's size, and nothing reads them.
fn rewrite_by_series(context: &Context, from: &Partition, dir: &Path) -> Result<Vec<Zone>, Fault> {
    let mut points = Batch { streams: from.streams()?, ..Batch::default() };
    from.read_all(|batch| points.append(&Batch { id: Vec::new(), ..batch }, |stream| stream))?;
    let points = sort_by_series(points);

    let mut entries = Entries::default();
    Dictionary::of(&points.streams, &mut entries);
    tables::read_commits(&*from.reader)?.into_iter().for_each(|commit| entries.push_commit(commit));
    let mut writer = context.database.open_scratch(dir, tables::all(Signal::Metrics))?;
    writer.commit(&entries.with_rows(Signal::Metrics, &points))?;
    writer.seal(dir)?;

    let mut zones = Vec::new();
    zones::extend(&mut zones, from.manifest.block_rows, 0, &points);
    Ok(zones)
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
