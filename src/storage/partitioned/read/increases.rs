//! Works out increases, which need each series' points in time order.
//!
//! Partitions are in order of arrival, and their times overlap. So they are taken in order of their
//! times' start, and what they hold waits until nothing that is left could come before it.
//!
//! A summarised partition gives whole runs of points. That is right unless another point turns out
//! to lie within one; the work is then done again, with that run's partition read row by row.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::aggregate::Part;
use super::reading::Reading;
use super::{Query, Result};
use crate::model::{
    Accumulation, Aggregation, Batch, LOOKBACK, Measure, Nanos, RowId, Sample, TimeRange,
};
use crate::storage::partitioned::derived::runs::{self, Runs};
use crate::storage::partitioned::derived::summary::{INCREASES, Resolved};
use crate::storage::partitioned::partition::{Partition, State};
use crate::storage::partitioned::tally::Tally;

struct Series {
    accumulation: Accumulation,
    /// The last run that was credited.
    previous: Option<Run>,
    waiting: Vec<Run>,
}

/// One point, or several that follow each other.
struct Run {
    first: Sample,
    last: Option<Box<Sample>>,
    /// A row's id, or its partition's first.
    id: RowId,
    group: u32,
}

struct Increases<'a> {
    /// With the time before the query's range, whose points only serve as the previous one.
    range: TimeRange,
    tally: Tally<'a>,
    series: HashMap<u64, Series>,
    waiting_bytes: usize,
    /// The partitions, by first row, with a run that was interleaved.
    spoilt: BTreeSet<RowId>,
}

impl Query<'_> {
    pub(super) fn increases<'a>(
        &self,
        aggregation: &'a Aggregation,
        part: &Part,
        use_summaries: bool,
    ) -> Result<Tally<'a>> {
        let TimeRange { from, to } = aggregation.selection.range;
        let range = TimeRange { from: (from - LOOKBACK).max(0), to };
        let mut intervals = Vec::new();
        for partition in self.partitions_in(range) {
            intervals
                .extend(partition.manifest.times.within(range).map(|times| (times, partition)));
        }
        intervals.sort_by_key(|(times, _)| times.from);

        let mut spoilt = BTreeSet::new();
        loop {
            let (tally, series) = (Tally::new(aggregation), HashMap::default());
            let mut increases =
                Increases { range, tally, series, waiting_bytes: 0, spoilt: BTreeSet::new() };
            let mut summarised = HashMap::<RowId, bool>::default();
            for &(times, partition) in &intervals {
                increases.credit_before(times.from, self)?;
                let id = partition.manifest.first_row;
                if use_summaries && !spoilt.contains(&id) && !summarised.contains_key(&id) {
                    summarised.insert(id, increases.add_summary(partition, &part.metric)?);
                }
                let blocks = if summarised.get(&id) == Some(&true) {
                    0
                } else {
                    partition.manifest.blocks()
                };
                let reading = Reading::of_part(partition, &part.plan, times, 0..blocks)?;
                for batch in reading
                    .iter()
                    .flat_map(|r| r.batches(Tally::columns(Measure::Increase), self.deadline))
                {
                    increases.add_rows(&batch?);
                    self.hold(increases.bytes())?;
                }
            }
            increases.credit_before(Nanos::MAX, self)?;
            if increases.spoilt.is_empty() {
                return Ok(increases.tally);
            }
            spoilt.extend(increases.spoilt);
        }
    }
}

impl Run {
    fn end(&self) -> &Sample {
        self.last.as_deref().unwrap_or(&self.first)
    }

    fn bytes(&self) -> usize {
        (size_of::<Self>() + self.first.total.heap_bytes()) * (1 + usize::from(self.last.is_some()))
    }
}

impl Increases<'_> {
    fn add(&mut self, series: u64, accumulation: Accumulation, run: Run) {
        self.waiting_bytes += run.bytes();
        let new = || Series { accumulation, previous: None, waiting: Vec::new() };
        self.series.entry(series).or_insert_with(new).waiting.push(run);
    }

    fn add_rows(&mut self, batch: &Batch) {
        for row in 0..batch.len() {
            let Some(first) = Sample::of_row(batch, row) else { continue };
            let (stream, group) = (batch.stream_of(row), self.tally.group_of_row(batch, row));
            self.add(
                stream.series,
                stream.accumulation(),
                Run { first, last: None, id: batch.id[row], group },
            );
        }
    }

    /// Adds the whole partition and gives `true`, or adds nothing.
    fn add_summary(&mut self, partition: &Partition, metric: &str) -> Result<bool> {
        let State::Sealed { .. } = partition.state else { return Ok(false) };
        let sidecar = partition.sidecar()?;
        let resolved =
            INCREASES.resolve(&sidecar, &INCREASES.section(metric), self.tally.aggregation);
        let whole = |resolved: &Resolved| resolved.leftovers.is_empty();
        let Some(resolved) = partition.blame(resolved)?.filter(whole) else { return Ok(false) };
        partition.blame(resolved.add_to(&mut self.tally))?;

        let Runs { facets, series } =
            partition.blame(sidecar.section(&runs::section(metric)))?.unwrap_or_default();
        let groups: Vec<_> =
            facets.iter().map(|facets| self.tally.group_of_facets(facets, 0)).collect();
        for series in series {
            let Some(&Some(group)) = groups.get(series.facets as usize) else { continue };
            for (first, last) in series.runs {
                let run = Run {
                    first,
                    last: last.map(Box::new),
                    id: partition.manifest.first_row,
                    group,
                };
                if run.first.time < self.range.to && run.end().time >= self.range.from {
                    self.add(series.id, series.accumulation, run);
                }
            }
        }
        Ok(true)
    }

    fn credit_before(&mut self, time: Nanos, query: &Query) -> Result<()> {
        let (from, mut credited) = (self.tally.aggregation.selection.range.from, 0_usize);
        for Series { accumulation, previous, waiting } in self.series.values_mut() {
            waiting.sort_by_key(|run| (run.first.time, run.id));
            let ready = waiting.partition_point(|run| run.first.time < time);
            for run in waiting.drain(..ready) {
                self.waiting_bytes -= run.bytes();
                if let Some(before) =
                    previous.as_ref().filter(|p| (run.first.time, run.id) < (p.end().time, p.id))
                {
                    let both = [before, &run].into_iter();
                    self.spoilt.extend(both.filter(|run| run.last.is_some()).map(|run| run.id));
                }
                if run.first.time >= from {
                    let cell = self.tally.cell(run.group, run.first.time);
                    cell.count_at(run.first.time);
                    cell.increase
                        .merge(&run.first.increase(*accumulation, previous.as_ref().map(Run::end)));
                }
                *previous = Some(run);
                credited += 1;
                if credited.is_multiple_of(256) {
                    query.deadline.check()?;
                    query.hold(self.tally.bytes() + self.waiting_bytes)?;
                }
            }
        }
        Ok(query.deadline.check()?)
    }

    fn bytes(&mut self) -> usize {
        self.waiting_bytes + self.series.len() * size_of::<Series>() + self.tally.bytes()
    }
}
