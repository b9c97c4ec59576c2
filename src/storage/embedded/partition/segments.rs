//! Computes the index and the rollups of a partition's rows.
//!
//! A head does that every few blocks, into a segment in memory; the rows after the last segment
//! are simply read. Sealing joins the segments into one, on disk. Queries treat both alike.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use crate::model::{Accumulation, Batch, Exception, Measure, Nanos, Signal, Stream};
use crate::storage::StorageError;
use crate::storage::aggregate::Aggregator;
use crate::storage::embedded::disk::intervals::Intervals;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::disk::sidecar::{Sidecar, SidecarWriter};
use crate::storage::embedded::index::indexer::Indexer;
use crate::storage::embedded::index::postings::{self, Precision, Term};
use crate::storage::embedded::index::widths::{self, Widths};
use crate::storage::embedded::index::{terms, zones};
use crate::storage::embedded::rollup::by_stream;
use crate::storage::embedded::rollup::levels::{self, Rollup};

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
    by_stream: by_stream::Builder,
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
            by_stream: by_stream::Builder::default(),
            segments: Arc::default(),
        }
    }

    /// Builds the next segment of `rows`, which have their ids and the partition's streams.
    pub fn add(&mut self, rows: &Batch) {
        let first = self.segments.last().map_or(0, |segment| segment.blocks.end);
        let blocks = first..first + rows.len().div_ceil(self.block_rows) as u32;
        let mut sidecar = SidecarWriter::new();
        let exceptions = Exception::in_batch(self.signal, rows);
        postings::write(
            &self.indexer.entries(rows, &exceptions),
            blocks.end,
            Precision::Full,
            &mut sidecar,
        );
        if self.signal != Signal::Metrics {
            self.by_stream.add(rows);
        }
        let step = levels::finest_step(&Intervals::of(&rows.time), rows.len(), 1, self.block_rows);
        for (rollup, aggregator) in &mut self.aggregators {
            let cells = aggregator.roll_up(rows, &exceptions, step);
            rollup.write((&cells, step), usize::MAX, &mut sidecar);
        }
        Arc::make_mut(&mut self.segments)
            .push(Segment { blocks, sidecar: Arc::new(sidecar.into_memory()) });
    }

    /// Joins the segments into the index and the rollups of a sealed partition.
    pub fn join(&self, manifest: &Manifest) -> Result<SidecarWriter, StorageError> {
        let (mut sidecar, mut entries) = (SidecarWriter::new(), Vec::new());
        for segment in self.segments.iter() {
            let add = |term, block| entries.push(postings::entry(term, block));
            postings::visit(&segment.sidecar.open()?, &(0..=Term::MAX), add)?;
        }
        // The stable sort merges the runs that are in order already.
        entries.sort();
        postings::write(&entries, manifest.blocks(), Precision::Sealed, &mut sidecar);
        drop(entries);
        for rollup in Rollup::all_of(self.signal) {
            self.join_rollups(rollup, manifest, &mut sidecar)?;
        }
        self.by_stream.write(manifest, &mut sidecar);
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
        rollup.write((&aggregator.into_aggregate(), step), level_bytes_max(manifest), into);
        Ok(())
    }
}

/// Derives the data of a partition of points from its rows, which are in their sealed order and have
/// about so many `groups` of a metric and a service.
pub fn of_sorted_points(
    manifest: &Manifest,
    groups: usize,
    batches: impl Iterator<Item = Result<Batch, StorageError>>,
) -> Result<SidecarWriter, StorageError> {
    let step = finest_step(manifest, groups);
    let rollups = Vec::from_iter(Rollup::all_of(Signal::Metrics));
    let mut aggregators =
        Vec::from_iter(rollups.iter().map(|it| Aggregator::owning(it.aggregation(step))));
    let (mut widths, mut entries, mut position) = (Widths::default(), Vec::new(), 0);
    // Only a level's values are worth a rollup. What counters and histograms show is their increase.
    let mut levels = HashSet::default();
    for points in batches {
        let points = points?;
        widths.add(&points, 0..points.len());
        aggregators.iter_mut().for_each(|aggregator| aggregator.add(&points));
        for run in points.stream.chunk_by(u32::eq) {
            let Stream { key, descriptor, .. } = &*points.streams[run[0] as usize];
            if matches!(descriptor.accumulation(), Accumulation::Gauge | Accumulation::UpAndDown) {
                levels.insert(key.name.clone());
            }
            for (block, _) in zones::blocks(manifest.block_rows as usize, position, run.len()) {
                let own = [terms::service(&key.service), terms::metric(&key.name)];
                let own = own.map(|term| postings::entry(term, block as u32));
                if !entries.ends_with(&own) {
                    entries.extend(own);
                }
            }
            position += run.len();
        }
    }

    let mut sidecar = SidecarWriter::new();
    entries.sort_unstable();
    entries.dedup();
    postings::write(&entries, manifest.blocks(), Precision::Sealed, &mut sidecar);
    for (rollup, aggregator) in rollups.iter().zip(aggregators) {
        let mut cells = aggregator.into_aggregate();
        cells.retain(|group, _| {
            rollup.measure != Measure::Values || levels.contains(&group.key.name)
        });
        rollup.write((&cells, step), level_bytes_max(manifest), &mut sidecar);
    }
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
