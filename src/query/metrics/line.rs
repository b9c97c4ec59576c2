//! One line of a chart, and what each series adds to it.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use serde::Deserialize;
use utoipa::ToSchema;

use super::cell::{Cell, Cells, Steps};
use super::growth::{Growth, deltas, growths};
use super::level::Turnover;
use super::rate::Coverage;
use crate::model::{Accumulation, Descriptor, Metric, MetricKind, Nanos, Parts, Samples, Selected};
use crate::query::series::writers::{Writer, writers};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Agg {
    #[default]
    Avg,
    Min,
    Max,
    Sum,
    Count,
    Last,
    Increase,
    Rate,
    P50,
    P90,
    P95,
    P99,
}

pub struct ChartRequest {
    pub names: Vec<String>,
    /// The only unit to chart, if one is given.
    pub unit: Option<String>,
    pub agg: Agg,
    pub by: Vec<String>,
    pub step: Nanos,
}

/// What an aggregation takes of a metric's points.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// Each point's value, as it was sent.
    Values,
    /// The running totals of deltas that may be negative.
    RunningTotals,
    Level,
    Growth,
}

impl Agg {
    pub fn quantile(self) -> Option<f64> {
        [(Self::P50, 0.5), (Self::P90, 0.9), (Self::P95, 0.95), (Self::P99, 0.99)]
            .into_iter()
            .find(|it| it.0 == self)
            .map(|it| it.1)
    }

    pub fn source(self, metric: &Metric) -> Source {
        let is_delta = Descriptor::from(metric.clone()).accumulation() == Accumulation::Delta;
        let is_change = is_delta && metric.kind == MetricKind::Sum && !metric.monotonic;
        match self {
            Self::Avg | Self::Min | Self::Max | Self::Last if is_change => Source::RunningTotals,
            Self::Last => Source::Level,
            Self::Count => Source::Values,
            Self::Avg | Self::Min | Self::Max | Self::Sum if !metric.kind.is_distribution() => {
                Source::Values
            }
            _ => Source::Growth,
        }
    }

    pub fn parts(self, metric: &Metric) -> Parts {
        let growth = Parts::VALUE | Parts::START;
        match (self.source(metric), self) {
            (Source::Values | Source::RunningTotals, _) => Parts::VALUE,
            (Source::Level, _) => growth,
            (_, Self::Increase | Self::Rate) => growth | Parts::EXCESS,
            (_, Self::Avg | Self::Sum) => growth | Parts::SUM,
            _ => growth | Parts::EXTREMES | Parts::BUCKETS,
        }
    }
}

#[derive(Default)]
pub struct Line {
    pub cells: Cells,
    coverage: Coverage,
    turnover: Turnover,
    histogram_bytes: usize,
    /// Whether one of its series has a point in the range, and not only in the time before it.
    pub has_point: bool,
    /// Whether processes that cannot be told apart write one of its series.
    pub is_contested: bool,
}

impl Line {
    pub fn bytes(&self) -> usize {
        2 * size_of::<Cell>() * self.cells.len().max(6)
            + self.coverage.bytes()
            + self.turnover.bytes()
            + self.histogram_bytes
    }

    pub fn add(&mut self, selected: Selected, agg: Agg, steps: Steps) {
        let (series, descriptor) = (selected.series, selected.series.descriptor());
        let source = agg.source(&Metric::from(&**descriptor));
        let samples = match source {
            Source::RunningTotals => Cow::Owned(running_totals(selected.samples, steps.range.from)),
            Source::Growth => finite(selected.samples),
            Source::Values | Source::Level => Cow::Borrowed(selected.samples),
        };
        self.has_point |= samples.time.last().is_some_and(|time| *time >= steps.range.from);
        for writer in &writers(Selected { samples: &samples, ..selected }) {
            self.is_contested |=
                descriptor.accumulation() == Accumulation::Monotonic && writer.is_contested();
            match (source, agg) {
                (Source::RunningTotals, Agg::Last) => {
                    self.turnover.add(writer, None, steps, &mut self.cells)
                }
                (Source::Values | Source::RunningTotals, _) => self.add_values(&samples, steps),
                (Source::Level, _) => {
                    let role = FixedState::default()
                        .hash_one((&series.source().service, series.attributes_hash()));
                    self.turnover.add(writer, Some(role), steps, &mut self.cells);
                }
                (_, Agg::Rate) => {
                    self.coverage.add(writer, descriptor.accumulation(), steps, &mut self.cells)
                }
                _ => self.add_growths(writer, descriptor, agg, steps),
            }
        }
    }

    fn add_values(&mut self, Samples { time, value, .. }: &Samples, steps: Steps) {
        let mut first = time.partition_point(|time| *time < steps.range.from);
        while let Some(bucket) = time.get(first).map(|time| steps.bucket_of(*time)) {
            let values = &value[first..]
                [..time[first..].iter().take_while(|time| **time < bucket.to).count()];
            let cell = self.cells.entry(bucket.from).or_default();
            (cell.sum, cell.count) =
                (cell.sum + values.iter().sum::<f64>(), cell.count + values.len() as f64);
            let extreme = |choose| values.iter().copied().fold(f64::NAN, choose);
            cell.extend_to(extreme(f64::min as fn(_, _) -> _), extreme(f64::max));
            first += values.len();
        }
    }

    fn add_growths(&mut self, writer: &Writer, descriptor: &Descriptor, agg: Agg, steps: Steps) {
        let samples = &*writer.samples;
        // A summary's sum is not optional, so one that is left out is zero.
        let absent_sum = if descriptor.metric.kind == MetricKind::Summary { 0.0 } else { f64::NAN };
        let add = |growth: Growth| {
            let cell =
                self.cells.entry(steps.bucket_of(samples.time[growth.last()]).from).or_default();
            let amount = growth.amount(samples);
            cell.count += amount;
            if !samples.sum.is_empty() {
                cell.sum += growth.observed_sum(samples, absent_sum);
            }
            let has_buckets = amount > 0.0 && !samples.shapes.is_empty();
            if let Some(observations) = has_buckets.then(|| growth.observations(samples)).flatten()
            {
                let (min, max) = growth.extremes(samples, &observations);
                cell.extend_to(min, max);
                cell.is_unbounded |= min.is_nan() || max.is_nan();
                self.histogram_bytes += agg.quantile().map_or(0, |_| cell.observe(observations));
            }
        };
        match descriptor.accumulation() {
            Accumulation::Delta => deltas(samples, steps, add),
            accumulation => growths(writer, accumulation, (steps, false), add),
        }
    }

    pub fn merge(&mut self, other: Self) {
        other
            .cells
            .into_iter()
            .for_each(|(bucket, cell)| self.cells.entry(bucket).or_default().merge(cell));
        self.coverage.merge(other.coverage);
        self.turnover.merge(other.turnover);
        self.has_point |= other.has_point;
        self.is_contested |= other.is_contested;
    }

    pub fn into_points(mut self, agg: Agg, steps: Steps) -> Vec<(Nanos, f64)> {
        let value: fn(&Cell, f64) -> f64 = match agg {
            Agg::Rate => return self.coverage.finish(self.cells, steps),
            Agg::Last => return self.turnover.finish(self.cells, steps),
            Agg::Count | Agg::Increase => |cell, _| cell.count,
            Agg::Sum => |cell, _| cell.sum,
            Agg::Avg => |cell, _| cell.sum / cell.count,
            Agg::Min => |cell, _| cell.min.unwrap_or(f64::NAN),
            Agg::Max => |cell, _| cell.max.unwrap_or(f64::NAN),
            Agg::P50 | Agg::P90 | Agg::P95 | Agg::P99 => {
                self.cells.retain(|_, cell| cell.count > 0.0);
                Cell::quantile
            }
        };
        let quantile = agg.quantile().unwrap_or(f64::NAN);
        self.cells.iter().map(|(bucket, cell)| (*bucket, value(cell, quantile))).collect()
    }
}

fn finite(samples: &Samples) -> Cow<'_, Samples> {
    match samples.value.iter().fold(true, |all, value| all & value.is_finite()) {
        true => Cow::Borrowed(samples),
        false => Cow::Owned(samples.take(&Vec::from_iter(
            (0..samples.len() as u32).filter(|row| samples.value[*row as usize].is_finite()),
        ))),
    }
}

/// The totals of the finite deltas from `start` on.
fn running_totals(samples: &Samples, start: Nanos) -> Samples {
    let deltas = samples
        .time
        .iter()
        .zip(&samples.value)
        .filter(|(time, value)| **time >= start && value.is_finite());
    let totals = deltas.scan(0.0, |total, (time, value)| {
        *total += value;
        Some((*time, *total))
    });
    let (time, value) = totals.unzip();
    Samples { time, value, ..Samples::default() }
}
