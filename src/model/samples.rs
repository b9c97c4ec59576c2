//! One series' points as columns of numbers.

use std::ops::{BitOr, Range};

use super::details::{self, Buckets, Double, PointDetails};
use super::{Batch, Column, Columns, Descriptor, Layout, MetricKind, Nanos, Place, Shape, Texts};

/// Stands for a sum, minimum or maximum that was not sent. It is a NaN that no language makes.
pub const ABSENT: f64 = f64::from_bits(0x7ffa_b5e7_0000_0001);

pub fn is_absent(value: f64) -> bool {
    value.to_bits() == ABSENT.to_bits()
}

/// A set of [`Samples`]' columns beside `time`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts(u8);

impl Parts {
    pub const NONE: Self = Self(0);
    pub const START: Self = Self(1);
    pub const VALUE: Self = Self(2);
    pub const EXCESS: Self = Self(4);
    pub const SUM: Self = Self(8);
    pub const EXTREMES: Self = Self(16);
    pub const BUCKETS: Self = Self(32);
    pub const REST: Self = Self(64);
    pub const ALL: Self = Self(127);

    /// Whether the two sets have a part in common.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// These parts, without those that a kind of metric lacks.
    pub fn of_kind(self, kind: MetricKind) -> Self {
        let lacking = match kind {
            MetricKind::Gauge | MetricKind::Sum => Self::SUM | Self::EXTREMES | Self::BUCKETS,
            MetricKind::Summary => Self::EXTREMES | Self::BUCKETS,
            MetricKind::Histogram | MetricKind::ExponentialHistogram => Self::NONE,
        };
        Self(self.0 & !lacking.0)
    }

    /// Whether a row keeps one of these parts in its details.
    fn has_details(self) -> bool {
        self.0 & !(Self::START | Self::VALUE).0 != 0
    }

    /// The columns of a row that hold these parts.
    pub fn columns(self) -> Columns {
        let details = self.has_details().then_some(Column::Details);
        Columns::of(&[Column::Value, Column::StartTime]) | Columns::of(details.as_slice())
    }
}

impl BitOr for Parts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Points of one series. A column is empty if it was not asked for, or if the metric lacks it.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    pub time: Vec<Nanos>,
    pub start: Vec<Nanos>,
    /// A number's value, or a distribution's count of observations.
    pub value: Vec<f64>,
    /// By how much a huge integer exceeds its rounded `value`.
    pub excess: Vec<i64>,
    /// The sum of the observations, or [`ABSENT`]. So too for the minimum and the maximum.
    pub sum: Vec<f64>,
    pub min: Vec<f64>,
    pub max: Vec<f64>,
    pub shapes: Vec<Shape>,
    /// The layouts that `shapes` name.
    pub layouts: Vec<Layout>,
    /// The bucket counts, in tables that `shapes` point into.
    pub counts: Vec<u64>,
    /// The details that have no column, which are exemplars and quantiles, in their stored form.
    pub rest: Texts,
    /// The times of the points that mark the end of the series. They are in no other column.
    pub ends: Vec<Nanos>,
}

impl Samples {
    pub fn len(&self) -> usize {
        self.time.len()
    }

    pub fn is_empty(&self) -> bool {
        self.time.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let Self { time, start, value, excess, sum, min, max, counts, ends, .. } = self;
        let numbers = [
            time.len(),
            start.len(),
            value.len(),
            excess.len(),
            sum.len(),
            min.len(),
            max.len(),
            counts.len(),
            ends.len(),
        ];
        8 * numbers.iter().sum::<usize>() + size_of_val(&self.shapes[..]) + self.rest.bytes()
    }

    /// Drops the points, and keeps their memory for the next ones.
    pub fn clear(&mut self) {
        [&mut self.time, &mut self.start, &mut self.excess, &mut self.ends]
            .into_iter()
            .for_each(Vec::clear);
        [&mut self.value, &mut self.sum, &mut self.min, &mut self.max]
            .into_iter()
            .for_each(Vec::clear);
        self.shapes.clear();
        self.layouts.clear();
        self.counts.clear();
        self.rest.clear();
    }

    /// The index of the layout of a metric's next point. Only an exponential one has the last two.
    #[inline]
    pub fn layout_for(
        &mut self,
        descriptor: &Descriptor,
        scale: i32,
        zero_threshold: Double,
    ) -> u32 {
        let metric = &descriptor.metric;
        let new = match (metric.kind, self.layouts.last()) {
            (MetricKind::Histogram, Some(Layout::Explicit(last))) if **last == *metric.bounds => {
                None
            }
            (MetricKind::Histogram, _) => Some(Layout::Explicit(metric.bounds[..].into())),
            (_, last) => {
                Some(Layout::Exponential { scale, zero_threshold }).filter(|it| Some(it) != last)
            }
        };
        self.layouts.extend(new);
        self.layouts.len() as u32 - 1
    }

    /// Adds a row for a query, to which a point with no value only marks an end.
    #[inline]
    pub fn push_or_end(
        &mut self,
        batch: &Batch,
        row: usize,
        descriptor: &Descriptor,
        parts: Parts,
    ) {
        match descriptor.is_recorded() {
            true => self.push(batch, row, descriptor, parts),
            false => self.ends.push(batch.time[row]),
        }
    }

    /// Adds a row, which has the columns that `parts` need.
    #[inline]
    pub fn push(&mut self, batch: &Batch, row: usize, descriptor: &Descriptor, parts: Parts) {
        let parts = parts.of_kind(descriptor.metric.kind);
        self.time.push(batch.time[row]);
        self.start.extend(parts.has(Parts::START).then(|| batch.start_time[row]));
        self.value.extend(parts.has(Parts::VALUE).then(|| batch.value[row]));
        match parts.has_details().then(|| batch.details.get(row)) {
            None => {}
            // Most points are plain numbers.
            Some("") if !descriptor.metric.kind.is_distribution() => {
                self.excess.extend(parts.has(Parts::EXCESS).then_some(0));
                if parts.has(Parts::REST) {
                    self.rest.push("");
                }
            }
            Some(stored) => self.push_details(stored, batch.value[row], descriptor, parts),
        }
    }

    fn push_details(&mut self, stored: &str, value: f64, descriptor: &Descriptor, parts: Parts) {
        let has_lists = parts.has(Parts::BUCKETS | Parts::REST);
        let point = if has_lists { details::parse(stored) } else { details::totals(stored) };
        let exact = point.exact_int.map(i128::from).or(point.exact_count.map(i128::from));
        let excess = exact.map_or(0, |exact| exact.wrapping_sub(value as i128) as i64);
        self.excess.extend(parts.has(Parts::EXCESS).then_some(excess));
        let sent = |part, it: Option<Double>| parts.has(part).then(|| it.map_or(ABSENT, |it| it.0));
        self.sum.extend(sent(Parts::SUM, point.sum));
        self.min.extend(sent(Parts::EXTREMES, point.min));
        self.max.extend(sent(Parts::EXTREMES, point.max));
        if parts.has(Parts::BUCKETS) {
            self.push_buckets(&point, descriptor);
        }
        if parts.has(Parts::REST) {
            let PointDetails { quantiles, exemplars, .. } = point;
            self.rest.push(&details::to_stored(&PointDetails {
                quantiles,
                exemplars,
                ..<_>::default()
            }));
        }
    }

    fn push_buckets(&mut self, point: &PointDetails, descriptor: &Descriptor) {
        let sides = match descriptor.metric.kind {
            MetricKind::Histogram => [Some((0, &point.counts)), None],
            _ => [&point.positive, &point.negative]
                .map(|it| it.as_ref().map(|it| (it.offset, &it.counts))),
        };
        let layout = self.layout_for(descriptor, point.scale, point.zero_threshold);
        self.shapes.push(Shape {
            layout,
            place: Place::alone(self.counts.len()),
            offsets: sides.map(|side| side.map_or(0, |(offset, _)| offset)),
            sizes: sides.map(|side| side.map_or(0, |(_, counts)| counts.len() as u32 + 1)),
            zero_count: point.zero_count,
        });
        sides.iter().flatten().for_each(|(_, counts)| self.counts.extend(*counts));
    }

    /// The details that [`Self::push`] took apart, given all [`Parts`].
    pub fn details(&self, row: usize, kind: MetricKind) -> PointDetails {
        let sent =
            |column: &[f64]| column.get(row).copied().filter(|it| !is_absent(*it)).map(Double);
        let (sum, min, max) = (sent(&self.sum), sent(&self.min), sent(&self.max));
        let mut point = PointDetails { sum, min, max, ..details::parse(self.rest.get(row)) };
        let exact = (self.value[row] as i128).wrapping_add(self.excess[row].into());
        match self.excess[row] {
            0 => {}
            _ if kind.is_distribution() => point.exact_count = Some(exact as u64),
            _ => point.exact_int = Some(exact as i64),
        }
        let Some(shape) = self.shapes.get(row) else { return point };
        let counts = Vec::from_iter(self.counts_of(row));
        let (positive, negative) = counts.split_at(shape.lengths()[0]);
        let Layout::Exponential { scale, zero_threshold } = self.layouts[shape.layout as usize]
        else {
            return PointDetails { counts: positive.into(), ..point };
        };
        let [positive, negative] = [(0, positive), (1, negative)].map(|(side, counts)| {
            (shape.sizes[side] > 0)
                .then(|| Buckets { offset: shape.offsets[side], counts: counts.into() })
        });
        PointDetails {
            scale,
            zero_threshold,
            zero_count: shape.zero_count,
            positive,
            negative,
            ..point
        }
    }

    /// The given points, in the given order, with all the `ends`.
    pub fn take(&self, rows: &[u32]) -> Self {
        fn take<T: Copy>(column: &[T], rows: &[u32]) -> Vec<T> {
            let rows = if column.is_empty() { &[] } else { rows };
            rows.iter().map(|row| column[*row as usize]).collect()
        }
        let (mut shapes, mut counts) = (take(&self.shapes, rows), Vec::new());
        for (shape, row) in shapes.iter_mut().zip(rows) {
            shape.place = Place::alone(counts.len());
            counts.extend(self.counts_of(*row as usize));
        }
        let [time, start, excess] =
            [&self.time, &self.start, &self.excess].map(|it| take(it, rows));
        let [value, sum, min, max] =
            [&self.value, &self.sum, &self.min, &self.max].map(|it| take(it, rows));
        let (layouts, rest, ends) = (self.layouts.clone(), self.rest.take(rows), self.ends.clone());
        Self { time, start, value, excess, sum, min, max, shapes, layouts, counts, rest, ends }
    }

    /// Sorts the points by time, and keeps their order within a time.
    ///
    /// They mostly come in sorted runs that overlap a little, so only the overlaps are moved.
    pub fn sort(&mut self) {
        self.ends.sort_unstable();
        let (mut sorted, mut moved) = (0, 0);
        while let Some(fall) = first_pair(&self.time[sorted..], |a, b| b.wrapping_sub(a) & i64::MIN)
        {
            let (before, after) = self.time.split_at(sorted + fall);
            let early = after.iter().take_while(|time| **time < before[before.len() - 1]);
            let (early, least) = (early.clone().count(), early.min());
            let start = before.partition_point(|time| Some(time) <= least);
            let is_local = moved < self.len() && self.rest.is_empty();
            let rows = if is_local { start..before.len() + early } else { 0..self.len() };
            (sorted, moved) = (rows.end - 1, moved + rows.len());
            self.sort_rows(rows);
        }
    }

    fn sort_rows(&mut self, rows: Range<usize>) {
        fn arrange<T: Copy>(column: &mut [T], start: usize, order: &[u32]) {
            if !column.is_empty() {
                let arranged = Vec::from_iter(order.iter().map(|row| column[*row as usize]));
                column[start..][..order.len()].copy_from_slice(&arranged);
            }
        }
        let mut order = Vec::from_iter(rows.start as u32..rows.end as u32);
        order.sort_by_key(|row| self.time[*row as usize]);
        for column in [&mut self.time, &mut self.start, &mut self.excess] {
            arrange(column, rows.start, &order);
        }
        for column in [&mut self.value, &mut self.sum, &mut self.min, &mut self.max] {
            arrange(column, rows.start, &order);
        }
        arrange(&mut self.shapes, rows.start, &order);
        self.rest = self.rest.take(&order);
    }

    /// The rows, in runs that share their start time.
    pub fn runs_by_start(&self) -> Vec<Range<usize>> {
        let (mut runs, mut first) = (Vec::new(), 0);
        while let Some(rest) = self.start.get(first..).filter(|rest| !rest.is_empty()) {
            let end = first + first_pair(rest, |a, b| a ^ b).unwrap_or(rest.len());
            runs.push(std::mem::replace(&mut first, end)..end);
        }
        runs
    }
}

/// The first index at which `test` of the value before it and its own is not zero. Blocks are tested
/// without a branch, so that the processor takes several pairs at once.
#[inline]
fn first_pair(values: &[i64], test: impl Fn(i64, i64) -> i64) -> Option<usize> {
    const BLOCK: usize = 32;
    let blocks = values.chunks(BLOCK).zip(values.get(1..)?.chunks(BLOCK));
    blocks.enumerate().find_map(|(block, (earlier, later))| {
        let tests = || earlier.iter().zip(later).map(|(a, b)| test(*a, *b));
        let any = tests().fold(0, |any, it| any | it) != 0;
        Some(block * BLOCK + 1 + any.then(tests)?.position(|it| it != 0)?)
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn sorting_the_overlaps_is_a_stable_sort() {
        let mut random = SmallRng::seed_from_u64(1);
        for length in 0..300 {
            let lateness = random.random_range(1..200);
            let late = |time: i64| {
                200 + time / 2
                    - if random.random_bool(0.05) { random.random_range(0..lateness) } else { 0 }
            };
            let (time, excess) = (Vec::from_iter((0..length).map(late)), Vec::from_iter(0..length));
            let mut expected = Vec::from_iter(time.iter().copied().zip(excess.clone()));
            expected.sort_unstable();
            let mut samples = Samples { time, excess, ..Samples::default() };
            samples.sort();
            assert_eq!(Vec::from_iter(samples.time.into_iter().zip(samples.excess)), expected);
        }
    }
}
