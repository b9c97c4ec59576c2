//! Computes the index and the rollups of a partition's rows.
//!
//! A head does that every few blocks, into a segment in memory; the rows after the last segment
//! are simply read. Sealing joins the segments into one, on disk. Queries treat both alike.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::model::{Batch, Exception, Nanos, Signal, Stream};
use crate::storage::StorageError;
use crate::storage::aggregate::Aggregator;
use crate::storage::embedded::disk::intervals::Intervals;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::disk::sidecar::{Postings, Sidecar, SidecarWriter};
use crate::storage::embedded::index::indexer::Indexer;
use crate::storage::embedded::index::postings::{self, Term};
use crate::storage::embedded::index::widths::{self, Widths};
use crate::storage::embedded::rollup::levels::{self, Rollup};
use crate::storage::embedded::rollup::runs;

/// The ids of a sealed partition's series.
pub const SERIES_SECTION: &str = "series";

/// What is derived from some of a partition's blocks.
#[derive(Clone)]
pub struct Segment {
    pub blocks: Range<u32>,
    pub sidecar: Arc<Sidecar>,
}

/// Turns one partition's rows into segments, as they come.
pub struct SegmentBuilder {
    signal: Signal,
    block_rows: usize,
    indexer: Indexer,
    aggregators: Vec<(&'static Rollup, Aggregator<'static>)>,
    pub segments: Arc<Vec<Segment>>,
}

impl SegmentBuilder {
    pub fn new(signal: Signal, block_rows: u32) -> Self {
        let aggregator =
            |rollup: &'static Rollup| (rollup, Aggregator::owning(rollup.aggregation(Nanos::MAX)));
        Self {
            signal,
            block_rows: block_rows as usize,
            indexer: Indexer::new(signal, block_rows),
            aggregators: Rollup::all_of(signal).map(aggregator).collect(),
            segments: Arc::default(),
        }
    }

    /// Builds the next segment of `rows`, which have their ids and the partition's streams.
    pub fn add(&mut self, rows: &Batch) {
        let first = self.segments.last().map_or(0, |segment| segment.blocks.end);
        let blocks = first..first + rows.len().div_ceil(self.block_rows) as u32;
        let mut sidecar = SidecarWriter::new();
        let exceptions = Exception::in_batch(self.signal, rows);
        Postings::write(&self.indexer.entries(rows, &exceptions), blocks.end, &mut sidecar);
        let step = levels::finest_step(&Intervals::of(&rows.time), rows.len(), 1, self.block_rows);
        for (rollup, aggregator) in &mut self.aggregators {
            let cells = aggregator.roll_up(rows, &exceptions, step);
            rollup.write((&cells, step), std::iter::empty(), usize::MAX, &mut sidecar);
        }
        Arc::make_mut(&mut self.segments)
            .push(Segment { blocks, sidecar: Arc::new(sidecar.into_memory()) });
    }

    /// Joins the segments into the index and the rollups of a sealed partition.
    pub fn join(&self, manifest: &Manifest) -> Result<SidecarWriter, StorageError> {
        let (mut sidecar, mut entries) = (SidecarWriter::new(), Vec::new());
        for segment in self.segments.iter() {
            let add = |term, block| entries.push(postings::entry(term, block));
            Postings::visit(&segment.sidecar.open()?, &(0..=Term::MAX), add)?;
        }
        // The stable sort merges the runs that are in order already.
        entries.sort();
        Postings::write(&entries, manifest.blocks(), &mut sidecar);
        drop(entries);
        for rollup in Rollup::all_of(self.signal) {
            self.join_rollups(rollup, manifest, &mut sidecar)?;
        }
        Ok(sidecar)
    }

    fn join_rollups(
        &self,
        rollup: &Rollup,
        manifest: &Manifest,
        into: &mut SidecarWriter,
    ) -> Result<(), StorageError> {
        let sections = || {
            let sidecars = self.segments.iter().map(|segment| &*segment.sidecar);
            sidecars
                .flat_map(|sidecar| rollup.sections_in(sidecar).map(move |name| (sidecar, name)))
        };
        // The finest step that every segment has, which may be less than the partition could use.
        let mut step = finest_step(manifest, 1);
        for (sidecar, name) in sections() {
            let resolved = rollup.resolve(sidecar, name, &rollup.aggregation(Nanos::MAX))?;
            step = resolved.map_or(step, |resolved| step.max(resolved.finest_step));
        }
        let aggregation = rollup.aggregation(step);
        let mut aggregator = Aggregator::new(&aggregation);
        for (sidecar, name) in sections() {
            rollup
                .resolve(sidecar, name, &aggregation)?
                .iter()
                .try_for_each(|r| r.add_to(&mut aggregator))?;
        }
        rollup.write(
            (&aggregator.into_aggregate(), step),
            std::iter::empty(),
            level_bytes_max(manifest),
            into,
        );
        Ok(())
    }
}

/// Derives the data of a partition of points from its rows, in chunks that each hold whole series.
pub fn of_sorted_points(
    manifest: &Manifest,
    streams: &[Arc<Stream>],
    chunks: impl Iterator<Item = Result<Batch, StorageError>>,
) -> Result<SidecarWriter, StorageError> {
    let groups = streams.chunk_by(|a, b| a.key == b.key).count();
    let (step, bytes_max) = (finest_step(manifest, groups), level_bytes_max(manifest));
    let rollups = Vec::from_iter(Rollup::all_of(Signal::Metrics).map(|k| (k, k.aggregation(step))));
    let mut aggregators =
        Vec::from_iter(rollups.iter().map(|(_, aggregation)| Aggregator::new(aggregation)));
    let increases = levels::INCREASES.aggregation(step);
    let mut cutter = runs::RunBuilder::new(&increases, streams, manifest.rows as usize);
    let (mut indexer, mut entries) =
        (Indexer::new(Signal::Metrics, manifest.block_rows), Vec::new());
    let mut widths = Widths::default();
    for points in chunks {
        let points = points?;
        widths.add(&points, 0..points.len());
        aggregators.iter_mut().for_each(|aggregator| aggregator.add(&points));
        cutter.add(&points);
        entries.extend(indexer.entries(&points, &[]));
    }

    let mut sidecar = SidecarWriter::new();
    entries.sort_unstable();
    entries.dedup();
    Postings::write(&entries, manifest.blocks(), &mut sidecar);
    for ((rollup, _), aggregator) in rollups.iter().zip(aggregators) {
        rollup.write(
            (&aggregator.into_aggregate(), step),
            std::iter::empty(),
            bytes_max,
            &mut sidecar,
        );
    }
    cutter.write(step, bytes_max, &mut sidecar);
    let series = BTreeSet::from_iter(streams.iter().map(|stream| stream.series));
    sidecar.add(SERIES_SECTION.to_owned(), &series);
    sidecar.add(widths::SECTION.to_owned(), &widths);
    Ok(sidecar)
}

fn finest_step(manifest: &Manifest, groups: usize) -> Nanos {
    levels::finest_step(
        &manifest.times,
        manifest.rows as usize,
        groups,
        manifest.block_rows as usize,
    )
}

/// A level is kept only if it replaces many rows: at full size, if it is under 1/64 of their bytes.
fn level_bytes_max(manifest: &Manifest) -> usize {
    manifest.bytes * 128 / manifest.block_rows as usize
}
