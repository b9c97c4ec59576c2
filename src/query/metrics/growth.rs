//! How much a writer's points add to their series.

use std::ops::Range;

use super::cell::Steps;
use crate::model::time::HOUR;
use crate::model::{Accumulation, Nanos, Samples, is_absent};
use crate::query::series::native::Native;
use crate::query::series::writers::{Life, Origin, Writer, beginning};

/// How far back a point looks for the one before it.
pub const LOOKBACK: Nanos = HOUR;

/// What some consecutive points in one bucket add.
pub struct Growth {
    pub rows: Range<usize>,
    pub base: Base,
    /// When the time that the points cover begins.
    pub since: Nanos,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    /// Each point adds all that it reports.
    Zero,
    /// The points add the difference between the last of them and the one before the first.
    Previous,
    /// The point adds nothing, as there is none to compare it with.
    Unknown,
}

/// Calls `take` for all of a writer's points in the range, in order. Cumulative ones come together
/// where they can. If each will be spread over its time, the first of a bucket stands alone, as it also
/// covers time before the bucket, and so do the first two and the last of a life, which give its pace.
pub fn growths(
    writer: &Writer,
    accumulation: Accumulation,
    (steps, is_spread): (Steps, bool),
    mut take: impl FnMut(Growth),
) {
    let (samples, time) = (&*writer.samples, &writer.samples.time);
    let first_in_range = time.partition_point(|time| *time < steps.range.from);
    let is_near = |row: usize| row > 0 && time[row] - time[row - 1] <= LOOKBACK;
    let falls = (accumulation == Accumulation::Monotonic).then(|| samples.bucket_falls());
    let is_reset = |row: usize| falls.as_ref().is_some_and(|falls| has_fallen(samples, falls, row));
    for Life { rows, origin } in &writer.lives {
        let mut row = rows.start.max(first_in_range);
        while row < rows.end {
            let (base, since) = match origin {
                _ if accumulation == Accumulation::Delta => {
                    let since = Some(beginning(samples, row)).filter(|start| *start < time[row]);
                    let previous = (row > 0).then(|| time[row - 1]).filter(|_| is_near(row));
                    (Base::Zero, since.or(previous).unwrap_or(time[row] - steps.step))
                }
                Origin::Zero(zero) if row == rows.start && time[row] - zero <= LOOKBACK => {
                    (Base::Zero, *zero)
                }
                Origin::Zero(_) | Origin::Unknown if row == rows.start => {
                    (Base::Unknown, time[row])
                }
                _ if !is_near(row) => (Base::Unknown, time[row]),
                _ => (if is_reset(row) { Base::Zero } else { Base::Previous }, time[row - 1]),
            };
            let mut end = row + 1;
            let bucket = steps.bucket_of(time[row]);
            let is_inner = since > bucket.from.max(steps.range.from) && row > rows.start + 1;
            if base == Base::Previous && (is_inner || !is_spread) && is_like_previous(samples, row)
            {
                let joins = |row: &usize| {
                    time[*row] < bucket.to
                        && is_near(*row)
                        && is_like_previous(samples, *row)
                        && !is_reset(*row)
                };
                end += (end..rows.end - usize::from(is_spread)).take_while(joins).count();
            }
            take(Growth { rows: std::mem::replace(&mut row, end)..end, base, since });
        }
    }
}

/// Like [`growths`] for deltas, where the time that they cover does not matter. Those of one bucket come
/// together as long as they are alike in their layout, and in having observations and extremes.
pub fn deltas(samples: &Samples, steps: Steps, mut take: impl FnMut(Growth)) {
    let time = &samples.time;
    let kind = |row: usize| {
        let is_sent = |column: &[f64]| column.get(row).map(|it| !it.is_nan());
        let layout = samples.shapes.get(row).map(|shape| shape.layout);
        layout
            .map(|it| (it, samples.value[row] > 0.0, is_sent(&samples.min), is_sent(&samples.max)))
    };
    let mut row = time.partition_point(|time| *time < steps.range.from);
    while let Some(bucket) = time.get(row).map(|time| steps.bucket_of(*time)) {
        let first = kind(row);
        let end = row
            + (row..time.len())
                .take_while(|it| time[*it] < bucket.to && kind(*it) == first)
                .count()
                .max(1);
        take(Growth {
            rows: std::mem::replace(&mut row, end)..end,
            base: Base::Zero,
            since: bucket.from,
        });
    }
}

#[inline]
fn is_like_previous(samples: &Samples, row: usize) -> bool {
    samples.shapes.is_empty() || samples.shapes[row].is_like(&samples.shapes[row - 1])
}

/// Whether a monotonic point cannot have grown from the one before it.
#[inline]
fn has_fallen(samples: &Samples, falls: &[bool], row: usize) -> bool {
    if samples.shapes.is_empty() {
        return samples.value[row] <= samples.value[row - 1]
            && difference(samples, row - 1, row) < 0.0;
    }
    Native::has_fallen(samples, falls, row).unwrap_or_else(|| {
        let [before, now] =
            [row - 1, row].map(|row| Native::of_row(samples, row).refined_if_empty());
        let has_new_bounds = now.is_custom() && now.layout != before.layout;
        has_new_bounds
            || now.count < before.count
            || now.plus(-1.0, &before).is_none_or(|it| it.has_negative_count())
    })
}

/// The difference of two values, which is exact even for integers too large for a double.
fn difference(Samples { value, excess, .. }: &Samples, from: usize, to: usize) -> f64 {
    value[to] - value[from]
        + excess.get(to).zip(excess.get(from)).map_or(0, |(to, from)| to.wrapping_sub(*from)) as f64
}

impl Growth {
    pub fn last(&self) -> usize {
        self.rows.end - 1
    }

    /// The growth of a number, or of a count of observations.
    pub fn amount(&self, samples: &Samples) -> f64 {
        match self.base {
            Base::Zero => samples.value[self.rows.clone()].iter().sum(),
            Base::Previous => difference(samples, self.rows.start - 1, self.last()),
            Base::Unknown => 0.0,
        }
    }

    /// The sum of the new observations. One that was not sent counts as `absent`.
    pub fn observed_sum(&self, samples: &Samples, absent: f64) -> f64 {
        let sum = |row: usize| if is_absent(samples.sum[row]) { absent } else { samples.sum[row] };
        match self.base {
            Base::Zero => self.rows.clone().map(sum).sum(),
            Base::Previous => sum(self.last()) - sum(self.rows.start - 1),
            Base::Unknown => 0.0,
        }
    }

    /// The new observations of a histogram.
    pub fn observations(&self, samples: &Samples) -> Option<Native> {
        match self.base {
            Base::Zero => Native::of_rows(samples, self.rows.clone()).map(Native::refined_if_empty),
            Base::Previous => Native::between(samples, self.rows.start - 1, self.last()),
            Base::Unknown => None,
        }
    }

    /// The least and the greatest that the new `observations` can be, or NaN if the points do not say.
    /// A cumulative point's own extremes may be those of old observations.
    pub fn extremes(
        &self,
        Samples { min, max, .. }: &Samples,
        observations: &Native,
    ) -> (f64, f64) {
        let (least, most) = (min[self.last()], max[self.last()]);
        if self.base == Base::Zero {
            let of = |column: &[f64], choose| {
                column[self.rows.clone()].iter().copied().fold(f64::NAN, choose)
            };
            return (of(min, f64::min as fn(_, _) -> _), of(max, f64::max));
        } else if least.is_nan() && most.is_nan() {
            return (least, most);
        }
        let (buckets, before) = (observations.buckets(), self.rows.start - 1);
        let lower = buckets
            .first()
            .map(|it| it.lower)
            .filter(|lower| least >= min[before] && *lower > least);
        let upper =
            buckets.last().map(|it| it.upper).filter(|upper| most <= max[before] && *upper < most);
        (lower.unwrap_or(least), upper.unwrap_or(most))
    }
}
