//! Works out increases, which need each series' points in time order.
//!
//! Partitions are in order of arrival, and their times overlap. So their intervals are read in
//! order of start, and a point waits until no interval that is left could hold an earlier one.

use foldhash::HashMap;

use super::reading::Reading;
use super::tally::Tally;
use super::{Query, Result};
use crate::model::{
    Accumulation, Aggregation, Batch, LOOKBACK, Measure, Nanos, RowId, Sample, Selection, TimeRange,
};

struct Series {
    accumulation: Accumulation,
    /// The last point that was credited.
    previous: Option<Sample>,
    waiting: Vec<Waiting>,
}

struct Waiting {
    sample: Sample,
    id: RowId,
    group: u32,
}

struct Increases<'a> {
    /// Points before it only serve as the previous one.
    from: Nanos,
    tally: Tally<'a>,
    series: HashMap<u64, Series>,
    waiting_bytes: usize,
}

impl Query<'_> {
    pub(super) fn increases<'a>(
        &self,
        aggregation: &'a Aggregation,
        selection: &Selection,
    ) -> Result<Tally<'a>> {
        let TimeRange { from, to } = selection.range;
        let range = TimeRange { from: from.saturating_sub(LOOKBACK), to };
        let partitions = self.snapshot.iter();
        let mut intervals: Vec<_> = partitions
            .flat_map(|partition| {
                partition.manifest.times.within(range).map(move |r| (r, partition))
            })
            .collect();
        intervals.sort_by_key(|(range, _)| range.from);

        let (tally, series) = (Tally::new(aggregation), HashMap::default());
        let mut increases = Increases { from, tally, series, waiting_bytes: 0 };
        for (range, partition) in intervals {
            increases.credit_before(range.from, self)?;
            let selection = Selection { range, ..selection.clone() };
            let Some(reading) = Reading::plan(partition, &selection)? else { continue };
            for batch in reading.batches(Tally::columns(Measure::Increase), self.deadline) {
                increases.add(&batch?);
                self.check_size(increases.bytes())?;
            }
        }
        increases.credit_before(Nanos::MAX, self)?;
        Ok(increases.tally)
    }
}

impl Waiting {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.sample.total.heap_bytes()
    }
}

impl Increases<'_> {
    fn add(&mut self, batch: &Batch) {
        for row in 0..batch.len() {
            let Some(sample) = Sample::of_row(batch, row) else { continue };
            let (stream, group) = (batch.stream_of(row), self.tally.group_of_row(batch, row));
            let series = self.series.entry(stream.series).or_insert_with(|| Series {
                accumulation: stream.accumulation(),
                previous: None,
                waiting: Vec::new(),
            });
            let point = Waiting { sample, id: batch.id[row], group };
            self.waiting_bytes += point.bytes();
            series.waiting.push(point);
        }
    }

    fn credit_before(&mut self, time: Nanos, query: &Query) -> Result<()> {
        let mut points = 0_usize;
        for Series { accumulation, previous, waiting } in self.series.values_mut() {
            waiting.sort_by_key(|point| (point.sample.time, point.id));
            let ready = waiting.partition_point(|point| point.sample.time < time);
            for point in waiting.drain(..ready) {
                self.waiting_bytes -= point.bytes();
                if point.sample.time >= self.from {
                    let cell = self.tally.cell(point.group, point.sample.time);
                    cell.count_at(point.sample.time);
                    cell.increase.merge(&point.sample.increase(*accumulation, previous.as_ref()));
                }
                *previous = Some(point.sample);
                points += 1;
                if points.is_multiple_of(256) {
                    query.deadline.check()?;
                    query.check_size(self.tally.bytes())?;
                }
            }
        }
        Ok(query.deadline.check()?)
    }

    fn bytes(&mut self) -> usize {
        self.waiting_bytes + self.series.len() * size_of::<Series>() + self.tally.bytes()
    }
}
