//! What one line of a chart has in one bucket of time.

use std::collections::BTreeMap;

use crate::model::{Nanos, TimeRange, time};
use crate::query::series::native::{Bucket, Layout, Native};

/// The buckets of a chart.
#[derive(Clone, Copy)]
pub struct Steps {
    pub range: TimeRange,
    pub step: Nanos,
}

impl Steps {
    /// The bucket that holds `time`.
    #[inline]
    pub fn bucket_of(self, time: Nanos) -> TimeRange {
        let from = time::floor(time, self.step);
        TimeRange { from, to: from.saturating_add(self.step) }
    }

    /// The parts that the buckets have of `times`, within the range, each with its bucket's start.
    pub fn cut(self, times: TimeRange) -> impl Iterator<Item = (Nanos, TimeRange)> {
        let mut rest = times.overlap(self.range);
        std::iter::from_fn(move || {
            let (all, bucket) = (rest?, self.bucket_of(rest?.from));
            rest = (bucket.to < all.to).then_some(TimeRange { from: bucket.to, ..all });
            Some((bucket.from, TimeRange { to: all.to.min(bucket.to), ..all }))
        })
    }
}

/// A line's cells, by the starts of their buckets.
pub type Cells = BTreeMap<Nanos, Cell>;

#[derive(Default)]
pub struct Cell {
    pub sum: f64,
    /// How many points or observations `sum` is over.
    pub count: f64,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Whether some observations came without a minimum or a maximum.
    pub is_unbounded: bool,
    /// The time of the newest point.
    pub latest: Option<Nanos>,
    /// The observations: one histogram for each set of explicit bounds, and one that is exponential.
    histograms: Vec<Native>,
}

impl Cell {
    /// Widens the extremes, but not to NaN.
    pub fn extend_to(&mut self, min: f64, max: f64) {
        self.min = self.min.into_iter().chain([min]).filter(|it| !it.is_nan()).reduce(f64::min);
        self.max = self.max.into_iter().chain([max]).filter(|it| !it.is_nan()).reduce(f64::max);
    }

    /// Adds observations, and gives the growth in bytes.
    pub fn observe(&mut self, histogram: Native) -> usize {
        let is_alike = |own: &&mut Native| {
            own.layout == histogram.layout || !own.is_custom() && !histogram.is_custom()
        };
        let Some(own) = self.histograms.iter_mut().find(is_alike) else {
            self.histograms.push(histogram.refined_if_empty());
            return self.histograms.last().map_or(0, Native::bytes);
        };
        let before = own.bytes();
        own.add(&histogram.refined_if_empty());
        own.bytes().saturating_sub(before)
    }

    pub fn merge(&mut self, other: Self) {
        (self.sum, self.count) = (self.sum + other.sum, self.count + other.count);
        self.extend_to(other.min.unwrap_or(f64::NAN), other.max.unwrap_or(f64::NAN));
        (self.is_unbounded, self.latest) =
            (self.is_unbounded | other.is_unbounded, self.latest.max(other.latest));
        other.histograms.into_iter().for_each(|histogram| _ = self.observe(histogram));
    }

    /// The quantile as Prometheus interpolates it, but within the extremes. NaN if nothing was observed.
    pub fn quantile(&self, quantile: f64) -> f64 {
        let extremes = self.min.zip(self.max).filter(|(min, max)| !self.is_unbounded && min <= max);
        let buckets = self.buckets();
        let mut rank = quantile * buckets.iter().map(|bucket| bucket.count).sum::<f64>();
        for (index, bucket) in buckets.iter().enumerate() {
            if rank > bucket.count && index + 1 < buckets.len() {
                rank -= bucket.count;
                continue;
            }
            // Nothing else is known above the last bound, nor below a first one that is negative.
            let (lower, upper) = match (bucket.lower, bucket.upper, extremes) {
                (lower, f64::INFINITY, Some((min, max))) if !bucket.logarithmic => {
                    (lower.max(min), max)
                }
                (f64::NEG_INFINITY, upper, _) => (upper.min(0.0), upper),
                (lower, f64::INFINITY, None) if !bucket.logarithmic => (lower, lower),
                (lower, upper, _) => (lower, upper),
            };
            let value = Bucket { lower, upper, ..*bucket }.at(rank / bucket.count);
            return extremes.map_or(value, |(min, max)| value.clamp(min, max));
        }
        f64::NAN
    }

    /// The buckets that have observations, in order. An explicit one starts at the next lower bound of
    /// any of the histograms.
    fn buckets(&self) -> Vec<Bucket> {
        let layouts = self.histograms.iter().map(|histogram| &histogram.layout);
        let bounds =
            layouts.flat_map(|it| if let Layout::Custom(bounds) = it { &bounds[..] } else { &[] });
        let mut bounds = Vec::from_iter(bounds.map(|bound| bound.0));
        bounds.sort_unstable_by(f64::total_cmp);
        let mut all = Vec::new();
        for histogram in &self.histograms {
            all.extend(histogram.buckets_to_estimate().into_iter().map(|bucket| {
                let below = bounds[..bounds.partition_point(|it| *it < bucket.upper)].last();
                Bucket {
                    lower: below.filter(|_| histogram.is_custom()).copied().unwrap_or(bucket.lower),
                    ..bucket
                }
            }));
        }
        all.sort_by(|a, b| a.upper.total_cmp(&b.upper));
        all.dedup_by(|next, kept| {
            let is_same = (next.lower, next.upper, next.logarithmic)
                == (kept.lower, kept.upper, kept.logarithmic);
            kept.count += if is_same { next.count } else { 0.0 };
            is_same
        });
        all
    }
}
