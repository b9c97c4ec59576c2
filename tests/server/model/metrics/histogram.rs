//! Bucket counts of both kinds of histogram, and Prometheus's quantiles of them.

use std::collections::BTreeMap;

use crate::otlp::{Buckets, ExponentialHistogramDataPoint, HistogramDataPoint};

const FINEST_SCALE: i32 = 20;

#[derive(Clone)]
pub enum Counts {
    /// The buckets by rising upper bound, of which the last is infinite.
    Explicit(Vec<(f64, f64)>),
    /// The counts by sign and index. The zero bucket has the sign 0.
    Exponential { scale: i32, zero_threshold: f64, counts: BTreeMap<(i32, i32), f64> },
}

impl Counts {
    pub fn explicit(point: &HistogramDataPoint) -> Self {
        let bounds = point.explicit_bounds.iter().copied().chain([f64::INFINITY]);
        Self::Explicit(bounds.zip(point.bucket_counts.iter().map(|&n| n as f64)).collect())
    }

    pub fn exponential(point: &ExponentialHistogramDataPoint) -> Self {
        let mut counts = BTreeMap::from([((0, 0), point.zero_count as f64)]);
        for (sign, buckets) in [(-1, &point.negative), (1, &point.positive)] {
            let Buckets { offset, bucket_counts } = buckets.clone().unwrap_or_default();
            counts.extend((offset..).zip(bucket_counts).map(|(i, n)| ((sign, i), n as f64)));
        }
        Self::Exponential { scale: point.scale, zero_threshold: point.zero_threshold, counts }
            .refined_if_empty()
    }

    /// `self + factor * other`.
    pub fn plus(&self, factor: f64, other: &Self) -> Self {
        match (self, other) {
            (Self::Explicit(own), Self::Explicit(other)) => {
                let mut all = own.clone();
                all.extend(other.iter().map(|(bound, count)| (*bound, factor * count)));
                all.sort_by(|a, b| a.0.total_cmp(&b.0));
                let total = |same: &[(f64, f64)]| (same[0].0, same.iter().map(|one| one.1).sum());
                Self::Explicit(all.chunk_by(|a, b| a.0 == b.0).map(total).collect())
            }
            (
                Self::Exponential { scale: own_scale, counts: own, zero_threshold },
                Self::Exponential { scale: other_scale, counts: other, .. },
            ) => {
                let (scale, mut counts) = (*own_scale.min(other_scale), BTreeMap::new());
                for (factor, from, addends) in [(1.0, own_scale, own), (factor, other_scale, other)]
                {
                    for (&(sign, index), count) in addends {
                        let bucket = (sign, index >> (from - scale));
                        *counts.entry(bucket).or_default() += factor * count;
                    }
                }
                Self::Exponential { scale, zero_threshold: *zero_threshold, counts }
            }
            _ => panic!("the workload gives each metric one kind of histogram"),
        }
    }

    /// Whether these are the counts of `earlier` and perhaps more, in the same buckets.
    pub fn continues(&self, earlier: &Self) -> bool {
        let bounds = |counts: &Self| match counts {
            Self::Explicit(buckets) => buckets.iter().map(|(bound, _)| *bound).collect(),
            Self::Exponential { .. } => Vec::new(),
        };
        bounds(self) == bounds(earlier)
            && self.plus(-1.0, earlier).ascending().iter().all(|(count, _)| *count >= 0.0)
    }

    /// The lower bound of the lowest bucket that has observations, and the upper one of the highest.
    pub fn span(&self) -> (f64, f64) {
        let filled = self.ascending().into_iter().filter(|(count, _)| *count > 0.0);
        let bounds = filled.map(|(_, bucket)| match bucket {
            Bucket::Linear(lower, upper) | Bucket::Logarithmic(lower, upper) => (lower, upper),
            Bucket::Zero(_, threshold) => (-threshold, threshold),
        });
        bounds.reduce(|a, b| (a.0, b.1)).unwrap()
    }

    /// Without a count outside the zero bucket, a histogram coarsens nothing.
    pub fn refined_if_empty(self) -> Self {
        match self {
            Self::Exponential { zero_threshold, mut counts, .. }
                if counts.iter().all(|(key, n)| key.0 == 0 || *n == 0.0) =>
            {
                counts.retain(|key, _| key.0 == 0);
                Self::Exponential { scale: FINEST_SCALE, zero_threshold, counts }
            }
            other => other,
        }
    }

    /// NaN if there are no observations.
    pub fn quantile(&self, quantile: f64, extremes: Option<(f64, f64)>) -> f64 {
        let buckets = self.ascending();
        let rank = quantile * buckets.iter().map(|(count, _)| count).sum::<f64>();
        let mut below = 0.0;
        for (count, bucket) in buckets {
            if count > 0.0 && below + count >= rank {
                let fraction = (rank - below) / count;
                let between = |(lower, upper): (f64, f64)| lower + (upper - lower) * fraction;
                let value = match bucket {
                    Bucket::Linear(lower, f64::INFINITY) => {
                        between(extremes.map_or((lower, lower), |(min, max)| (lower.max(min), max)))
                    }
                    Bucket::Linear(f64::NEG_INFINITY, upper) => between((upper.min(0.0), upper)),
                    Bucket::Linear(lower, upper) | Bucket::Zero((lower, upper), _) => {
                        between((lower, upper))
                    }
                    Bucket::Logarithmic(lower, upper) => lower * (upper / lower).powf(fraction),
                };
                return extremes.map_or(value, |(min, max)| value.clamp(min, max));
            }
            below += count;
        }
        f64::NAN
    }

    fn ascending(&self) -> Vec<(f64, Bucket)> {
        match self {
            Self::Explicit(buckets) => {
                let lowers =
                    [f64::NEG_INFINITY].into_iter().chain(buckets.iter().map(|(bound, _)| *bound));
                lowers
                    .zip(buckets)
                    .map(|(lower, &(upper, count))| (count, Bucket::Linear(lower, upper)))
                    .collect()
            }
            Self::Exponential { scale, zero_threshold, counts } => {
                let bound = |index: i32| (f64::from(index) * f64::from(-scale).exp2()).exp2();
                // The zero bucket reaches only towards a side that has observations.
                let has = |side: i32| counts.iter().any(|(key, n)| key.0 == side && *n > 0.0);
                let edge = |side: i32| if has(-side) && !has(side) { 0.0 } else { *zero_threshold };
                let mut keys = Vec::from_iter(counts.keys().copied());
                keys.sort_by_key(|&(sign, index)| (sign, sign * index));
                // A coarse bucket that overlaps the zero bucket starts where that ends.
                let inner = |index| match bound(index + 1) > *zero_threshold {
                    true => bound(index).max(*zero_threshold),
                    false => bound(index),
                };
                let bucket = |(sign, index)| match sign {
                    -1 => Bucket::Logarithmic(-bound(index + 1), -inner(index)),
                    0 => Bucket::Zero((-edge(-1), edge(1)), *zero_threshold),
                    _ => Bucket::Logarithmic(inner(index), bound(index + 1)),
                };
                keys.into_iter().map(|key| (counts[&key], bucket(key))).collect()
            }
        }
    }
}

/// A bucket's lower and upper bound, and how observations are taken to spread between them.
enum Bucket {
    Linear(f64, f64),
    Logarithmic(f64, f64),
    /// The part that observations are taken to lie in, and the threshold.
    Zero((f64, f64), f64),
}
