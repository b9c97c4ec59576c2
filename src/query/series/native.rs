//! Histograms as Prometheus's native ones, whose counts are floats so that they can be rates.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::statistics;
use crate::model::details::Double;
use crate::model::{self, Samples, Shape, is_absent};

/// The finest schema. A finer scale is coarsened to it.
const SCHEMA_MAX: i32 = 8;
/// The coarsest schema. Its one bucket holds every double, so any coarser scale means the same.
const SCHEMA_MIN: i32 = -12;
/// How far the buckets of one point may be from those of the next, to be added up in one array.
const DRIFT_MAX: u32 = 160;

#[derive(Clone, Copy)]
pub struct Bucket {
    pub lower: f64,
    pub upper: f64,
    pub count: f64,
    /// Whether the bucket is logarithmic. Observations are taken to be spread evenly on that scale.
    pub logarithmic: bool,
}

impl Bucket {
    /// The value below which `fraction` of the bucket's observations lie.
    pub fn at(&self, fraction: f64) -> f64 {
        if self.logarithmic {
            self.lower * (self.upper / self.lower).powf(fraction)
        } else {
            self.lower + (self.upper - self.lower) * fraction
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    /// Bucket `i` ends at 2^(i / 2^schema).
    Exponential { schema: i32, zero_threshold: f64 },
    /// Bucket `i` ends at bound `i`, and the last at infinity. All are "positive".
    Custom(Arc<[Double]>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Native {
    pub layout: Layout,
    pub count: f64,
    pub sum: f64,
    zero_count: f64,
    positive: Counts,
    negative: Counts,
}

/// The counts that are not zero, in order of their bucket's index.
#[derive(Clone, Debug, Default, PartialEq)]
struct Counts(Vec<(i64, f64)>);

impl Native {
    /// The sum of consecutive points of a histogram, unless they are none or cannot be added.
    pub fn of_rows(samples: &Samples, rows: Range<usize>) -> Option<Self> {
        let is_near = |a: &Shape, b: &Shape| {
            a.layout == b.layout
                && (0..2).all(|side| a.offsets[side].abs_diff(b.offsets[side]) <= DRIFT_MAX)
        };
        let (mut total, mut end) = (None::<Self>, rows.start);
        for run in samples.shapes[rows].chunk_by(is_near) {
            end += run.len();
            let near = end - run.len()..end;
            let part = Self::of_sides(samples, near.clone(), bucket_totals(samples, near));
            match &mut total {
                Some(total) => total.add(&part)?,
                None => total = Some(part),
            }
        }
        total
    }

    pub fn of_row(samples: &Samples, row: usize) -> Self {
        let counts = samples.counts_of(row).map(|count| count as f64);
        Self::of_counts(samples, row, counts)
    }

    /// The difference of two points, unless only one of them has custom buckets.
    pub fn between(samples: &Samples, earlier: usize, later: usize) -> Option<Self> {
        let [before, after] = [earlier, later].map(|row| &samples.shapes[row]);
        if !after.is_like(before) {
            let [earlier, later] =
                [earlier, later].map(|row| Self::of_row(samples, row).refined_if_empty());
            return later.plus(-1.0, &earlier);
        }
        let pairs = samples.counts_of(later).zip(samples.counts_of(earlier));
        let own = Self::of_counts(samples, later, pairs.map(|(a, b)| a as f64 - b as f64));
        let (count, sum) =
            (own.count - samples.value[earlier], own.sum - sum_of(samples, earlier..earlier + 1));
        Some(Self { count, sum, zero_count: own.zero_count - before.zero_count as f64, ..own })
    }

    /// A point, with `counts` in place of its own.
    #[inline]
    fn of_counts(samples: &Samples, row: usize, mut counts: impl Iterator<Item = f64>) -> Self {
        let shape = &samples.shapes[row];
        let mut side = |side: usize| {
            let indexes = (i64::from(shape.offsets[side])..).take(shape.lengths()[side]);
            Vec::from_iter(indexes.zip(&mut counts))
        };
        Self::of_sides(samples, row..row + 1, [side(0), side(1)])
    }

    /// Some points that have one layout, given their total in each bucket by its index in OTLP.
    #[inline]
    fn of_sides(
        samples: &Samples,
        rows: Range<usize>,
        [mut positive, mut negative]: [Vec<(i64, f64)>; 2],
    ) -> Self {
        let shapes = &samples.shapes[rows.clone()];
        let layout = match &samples.layouts[shapes[0].layout as usize] {
            model::Layout::Explicit(bounds) => Layout::Custom(bounds.clone()),
            model::Layout::Exponential { scale, zero_threshold } => {
                let schema = (*scale).clamp(SCHEMA_MIN, SCHEMA_MAX);
                // OTLP's exponential buckets start at their index, and these end there.
                let shift = scale.saturating_sub(schema).clamp(0, 63);
                positive
                    .iter_mut()
                    .chain(&mut negative)
                    .for_each(|(at, _)| *at = (*at >> shift) + 1);
                Layout::Exponential { schema, zero_threshold: zero_threshold.0.max(0.0) }
            }
        };
        Self {
            layout,
            count: samples.value[rows.clone()].iter().sum(),
            sum: sum_of(samples, rows),
            zero_count: shapes.iter().map(|shape| shape.zero_count as f64).sum(),
            positive: Counts::of_sorted(positive),
            negative: Counts::of_sorted(negative),
        }
    }

    /// Whether a count has fallen since the row before, if the two have the same buckets. `falls` are
    /// the samples' [`Samples::bucket_falls`].
    #[inline]
    pub fn has_fallen(samples: &Samples, falls: &[bool], row: usize) -> Option<bool> {
        let (before, now) = (&samples.shapes[row - 1], &samples.shapes[row]);
        let is_less =
            samples.value[row] < samples.value[row - 1] || now.zero_count < before.zero_count;
        now.is_like(before).then_some(falls[row] || is_less)
    }

    /// Whether a count is below zero, as in the difference across a reset.
    pub fn has_negative_count(&self) -> bool {
        self.zero_count < 0.0
            || self.positive.0.iter().chain(&self.negative.0).any(|(_, count)| *count < 0.0)
    }

    /// Gives an exponential histogram with only a zero bucket the finest schema, so that it coarsens
    /// no other.
    pub fn refined_if_empty(mut self) -> Self {
        if let (Layout::Exponential { schema, .. }, [], []) =
            (&mut self.layout, &self.positive.0[..], &self.negative.0[..])
        {
            *schema = SCHEMA_MAX;
        }
        self
    }

    pub fn bytes(&self) -> usize {
        let bounds = if let Layout::Custom(bounds) = &self.layout { bounds.len() } else { 0 };
        size_of::<Self>() + 16 * (self.positive.0.len() + self.negative.0.len()) + 8 * bounds
    }

    pub fn is_custom(&self) -> bool {
        matches!(self.layout, Layout::Custom(_))
    }

    /// Applies `change` to each count and to the sum.
    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        for side in [&mut self.positive, &mut self.negative] {
            side.0.iter_mut().for_each(|(_, count)| *count = change(*count));
            side.0.retain(|(_, count)| *count != 0.0);
        }
        let zero_count = if self.is_custom() { 0.0 } else { change(self.zero_count) };
        Self { count: change(self.count), sum: change(self.sum), zero_count, ..self }
    }

    /// Divides each count and the sum. Dividing by zero drops the buckets.
    pub fn divided(&self, divisor: f64) -> Self {
        let quotient = self.clone().map(|count| count / divisor);
        match divisor == 0.0 {
            true => Self { positive: Counts::default(), negative: Counts::default(), ..quotient },
            false => quotient,
        }
    }

    /// This histogram plus `sign` times `other`, unless only one of them has custom buckets.
    pub fn plus(&self, sign: f64, other: &Self) -> Option<Self> {
        let (own, other) = Self::aligned(self, other)?;
        let mut total = own.into_owned();
        total.add_aligned(sign, &other);
        Some(total)
    }

    /// Adds `other` in place. Gives `None` if only one of the two has custom buckets.
    #[inline]
    pub fn add(&mut self, other: &Self) -> Option<()> {
        match self.layout == other.layout {
            true => self.add_aligned(1.0, other),
            false => *self = self.plus(1.0, other)?,
        }
        Some(())
    }

    fn add_aligned(&mut self, sign: f64, other: &Self) {
        (self.count, self.sum) = (self.count + sign * other.count, self.sum + sign * other.sum);
        self.zero_count += sign * other.zero_count;
        self.positive.add(sign, &other.positive);
        self.negative.add(sign, &other.negative);
    }

    pub fn total<'a>(mut all: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let sum = statistics::sum(all.clone().map(|it| it.sum));
        let mut total = Self { sum, ..all.next()?.clone() };
        all.try_for_each(|next| total.add(next))?;
        Some(Self { sum, ..total })
    }

    /// Whether the histogram was reset, as it cannot have grown from `earlier`.
    pub fn is_reset_since(&self, earlier: &Self) -> bool {
        let Some((own, earlier)) = Self::aligned(self, earlier) else { return true };
        let fell =
            |own: &Counts, earlier: &Counts| earlier.0.iter().any(|(at, n)| own.at(*at) < *n);
        // Exponential buckets only ever get coarser.
        (own.layout != self.layout && !self.is_custom())
            || own.count < earlier.count
            || own.zero_count < earlier.zero_count
            || fell(&own.positive, &earlier.positive)
            || fell(&own.negative, &earlier.negative)
    }

    /// Converts both histograms to the finest layout that they can share.
    fn aligned<'a>(a: &'a Self, b: &'a Self) -> Option<(Cow<'a, Self>, Cow<'a, Self>)> {
        use Layout::{Custom, Exponential};
        let layout = match (&a.layout, &b.layout) {
            (same, other) if same == other => same.clone(),
            (Custom(own), Custom(other)) => Custom(
                own.iter()
                    .filter(|bound| other.iter().any(|it| it.0 == bound.0))
                    .copied()
                    .collect(),
            ),
            (
                &Exponential { schema: own_schema, zero_threshold: own },
                &Exponential { schema: other_schema, zero_threshold: other },
            ) => {
                // A threshold that is raised may not cut a bucket that has observations.
                let mut zero_threshold = own.max(other);
                let cut = |histogram: &Self, own: f64, threshold: f64| {
                    let buckets = histogram.buckets().into_iter().filter(|it| it.logarithmic);
                    let mut ends =
                        buckets.map(|it| (it.lower.max(-it.upper), it.upper.max(-it.lower)));
                    ends.find(|(near, far)| {
                        own < threshold && *near < threshold && threshold < *far
                    })
                };
                while let Some((_, far)) =
                    cut(a, own, zero_threshold).or(cut(b, other, zero_threshold))
                {
                    zero_threshold = far;
                }
                Exponential { schema: own_schema.min(other_schema), zero_threshold }
            }
            _ => return None,
        };
        Some((a.coarsened(&layout), b.coarsened(&layout)))
    }

    fn coarsened(&self, layout: &Layout) -> Cow<'_, Self> {
        if self.layout == *layout {
            return Cow::Borrowed(self);
        }
        let mut zero_count = self.zero_count;
        let mut side = |side: &Counts| {
            Counts::of(side.0.iter().filter_map(|&(index, count)| {
                let (lower, upper) = self.layout.bounds(index);
                let index = match (&self.layout, layout) {
                    (
                        Layout::Exponential { schema: own, zero_threshold: own_threshold },
                        Layout::Exponential { schema, zero_threshold },
                    ) => {
                        if own_threshold < zero_threshold && lower < *zero_threshold {
                            zero_count += count;
                            return None;
                        }
                        ((index - 1) >> (own - schema)) + 1
                    }
                    (_, Layout::Custom(bounds)) => bounds.partition_point(|it| it.0 < upper) as i64,
                    _ => index,
                };
                Some((index, count))
            }))
        };
        let (positive, negative) = (side(&self.positive), side(&self.negative));
        Cow::Owned(Self { layout: layout.clone(), zero_count, positive, negative, ..*self })
    }

    /// The buckets that have observations, in order.
    pub fn buckets(&self) -> Vec<Bucket> {
        let (zero, logarithmic) = match self.layout {
            Layout::Exponential { zero_threshold, .. } => (zero_threshold, true),
            Layout::Custom(_) => (f64::NEG_INFINITY, false),
        };
        let positive = |&(index, count): &(i64, f64)| {
            let (lower, upper) = self.layout.bounds(index);
            let lower = if upper > zero { lower.max(zero) } else { lower };
            Bucket { lower, upper, count, logarithmic }
        };
        let mirrored = |it: Bucket| Bucket { lower: -it.upper, upper: -it.lower, ..it };
        let middle =
            Bucket { lower: -zero, upper: zero, count: self.zero_count, logarithmic: false };
        let negative = self.negative.0.iter().rev().map(positive).map(mirrored);
        let middle = Some(middle).filter(|middle| middle.count != 0.0);
        negative.chain(middle).chain(self.positive.0.iter().map(positive)).collect()
    }

    /// Like `buckets`, but the zero bucket ends at zero on a side that has no other bucket.
    pub fn buckets_to_estimate(&self) -> Vec<Bucket> {
        let mut buckets = self.buckets();
        for bucket in buckets.iter_mut().filter(|it| !self.is_custom() && !it.logarithmic) {
            match (self.negative.0.is_empty(), self.positive.0.is_empty()) {
                (true, false) => bucket.lower = 0.0,
                (false, true) => bucket.upper = 0.0,
                _ => {}
            }
        }
        buckets
    }
}

fn sum_of(samples: &Samples, rows: Range<usize>) -> f64 {
    let sums = samples.sum.get(rows).unwrap_or_default().iter().copied();
    statistics::sum(sums.filter(|sum| !is_absent(*sum)))
}

/// Each side's buckets, with their totals over some points whose buckets lie near each other.
fn bucket_totals(samples: &Samples, rows: Range<usize>) -> [Vec<(i64, f64)>; 2] {
    let (shapes, mut sides) = (&samples.shapes[rows.clone()], [Vec::new(), Vec::new()]);
    let least = shapes
        .iter()
        .fold([i32::MAX; 2], |all, it| [all[0].min(it.offsets[0]), all[1].min(it.offsets[1])]);
    for run in samples.bucket_runs(rows) {
        let mut buckets = 0..;
        for (side, totals) in sides.iter_mut().enumerate() {
            let (start, length) =
                (run.shape.offsets[side].abs_diff(least[side]) as usize, run.shape.lengths()[side]);
            totals.extend(
                (totals.len()..start + length).map(|at| (i64::from(least[side]) + at as i64, 0.0)),
            );
            for ((_, total), bucket) in totals[start..][..length].iter_mut().zip(&mut buckets) {
                // The halves of the counts are added apart, so that no sum overflows.
                let halves =
                    samples.bucket(&run, bucket).iter().map(|it| (it >> 32, it & 0xffff_ffff));
                let (high, low) = halves.fold((0, 0), |all, it| (all.0 + it.0, all.1 + it.1));
                *total += high as i64 as f64 * (1_u64 << 32) as f64 + low as i64 as f64;
            }
        }
    }
    sides
}

impl Layout {
    /// The lower and upper bound of a positive bucket.
    fn bounds(&self, index: i64) -> (f64, f64) {
        let upper = |index: i64| match self {
            Self::Exponential { schema, .. } => (index as f64 * f64::from(-schema).exp2()).exp2(),
            Self::Custom(bounds) => match usize::try_from(index) {
                Ok(index) => bounds.get(index).map_or(f64::INFINITY, |bound| bound.0),
                Err(_) => f64::NEG_INFINITY,
            },
        };
        (upper(index - 1), upper(index))
    }
}

impl Counts {
    /// Collects counts, adding up those with the same index.
    fn of(counts: impl Iterator<Item = (i64, f64)>) -> Self {
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(index, _)| *index);
        Self::of_sorted(counts)
    }

    fn of_sorted(mut counts: Vec<(i64, f64)>) -> Self {
        counts.dedup_by(|(index, count), (kept_index, kept)| {
            *kept += if index == kept_index { *count } else { 0.0 };
            index == kept_index
        });
        counts.retain(|(_, count)| *count != 0.0);
        Self(counts)
    }

    /// Adds `sign` times `other`.
    fn add(&mut self, sign: f64, other: &Self) {
        let (known, mut at, mut is_tidy) = (self.0.len(), 0, true);
        for &(index, count) in &other.0 {
            at += self.0[at..known].iter().take_while(|(own, _)| *own < index).count();
            match self.0[..known].get_mut(at) {
                Some((own, total)) if *own == index => {
                    *total += sign * count;
                    is_tidy &= *total != 0.0;
                }
                _ => self.0.push((index, sign * count)),
            }
        }
        if !is_tidy || self.0.len() > known {
            *self = Self::of(std::mem::take(&mut self.0).into_iter());
        }
    }

    fn at(&self, index: i64) -> f64 {
        self.0.binary_search_by_key(&index, |(own, _)| *own).map_or(0.0, |at| self.0[at].1)
    }
}

/// The variance, with each observation taken to be in the middle of its bucket.
pub fn variance(histogram: &Native) -> f64 {
    let mean = histogram.sum / histogram.count;
    let squares =
        histogram.buckets().into_iter().map(|Bucket { lower, upper, count, logarithmic }| {
            let middle = match logarithmic {
                true => (lower * upper).sqrt().copysign(upper),
                false => (lower + upper) / 2.0,
            };
            count * (middle - mean).powi(2)
        });
    statistics::sum(squares) / histogram.count
}
