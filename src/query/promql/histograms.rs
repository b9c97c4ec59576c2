//! Estimates from histograms: native ones, and classic ones that are a series for each `le`.

use super::evaluator::Evaluator;
use super::mapping::BOUND;
use super::series::{Grid, Sample, Series, grouped};
use crate::query::Result;
use crate::query::languages::METRIC_NAME;
use crate::query::series::native::Bucket;
use crate::query::series::native::Native;
use crate::query::series::statistics::{out_of_range, sum};

/// The greatest difference between running totals that is put down to rounding.
const TOLERANCE: f64 = 1e-12;

#[derive(Clone, Copy)]
pub enum Estimate {
    Quantile(f64),
    /// The share of the observations between two values.
    Fraction(f64, f64),
}

impl Evaluator<'_> {
    pub fn estimate(
        &self,
        vector: &[Series],
        grid: Grid,
        estimate_at: impl Fn(usize) -> Estimate,
    ) -> Result<Vec<Series>> {
        let mut all = Vec::new();
        for (labels, members) in grouped(vector, |series| series.labels.clone().with(BOUND, "")) {
            let mut classic =
                Vec::from_iter(members.iter().filter_map(|it| Some((self.bound(it)?, *it))));
            classic.sort_by(|a, b| a.0.total_cmp(&b.0));
            let native = members.iter().find(|series| !series.labels.has(BOUND));
            let mut totals = Vec::new();
            all.push(self.series_over(
                members.len(),
                labels.clone().without_name(),
                grid,
                |step| {
                    totals.clear();
                    totals.extend(
                        classic.iter().filter_map(|(bound, it)| Some((*bound, it.float(step)?))),
                    );
                    let native = native.and_then(|it| it.samples[step].as_ref()?.histogram());
                    Some(Sample::Float(match (native, totals.is_empty()) {
                        (None, true) => return None,
                        (None, false) => self.of_classic(&mut totals, estimate_at(step)),
                        (Some(native), true) => self.of_native(native, estimate_at(step)),
                        (Some(_), false) => {
                            let name = labels.get(METRIC_NAME);
                            self.warn(format_args!(
                                "{name:?} has classic and native histograms at once"
                            ));
                            return None;
                        }
                    }))
                },
            )?);
        }
        Ok(all)
    }

    fn bound(&self, series: &Series) -> Option<f64> {
        let bound = series.labels.get(BOUND).parse().ok();
        if bound.is_none() && series.samples.iter().flatten().any(|it| it.float().is_some()) {
            self.warn("series with no number in the label `le` were left out; group by that too");
        }
        bound
    }

    /// Estimates from a classic histogram. `totals` has the running total at each bound, in order.
    fn of_classic(&self, totals: &mut Vec<(f64, f64)>, estimate: Estimate) -> f64 {
        totals.dedup_by(|(bound, total), (kept_bound, kept)| {
            *kept += if bound == kept_bound { *total } else { 0.0 };
            bound == kept_bound
        });
        let is_whole = totals.last().is_some_and(|(bound, _)| *bound == f64::INFINITY);
        match estimate {
            Estimate::Quantile(quantile) => out_of_range(quantile).unwrap_or_else(|| {
                if is_whole { self.classic_quantile(totals, quantile) } else { f64::NAN }
            }),
            Estimate::Fraction(..) if !is_whole => f64::NAN,
            Estimate::Fraction(lower, upper) => {
                let mut before = (f64::NEG_INFINITY, 0.0);
                let buckets = totals.iter().map(|&(upper, total)| {
                    let (lower, earlier) = std::mem::replace(&mut before, (upper, total));
                    Bucket { lower, upper, count: total - earlier, logarithmic: false }
                });
                fraction(&Vec::from_iter(buckets), before.1, lower, upper)
            }
        }
    }

    fn classic_quantile(&self, totals: &mut [(f64, f64)], quantile: f64) -> f64 {
        let mut highest = totals[0].1;
        for (_, total) in totals.iter_mut() {
            if (*total - highest).abs() < TOLERANCE * (total.abs() + highest.abs()) {
                *total = highest;
            } else if *total < highest {
                self.inform(
                    "a histogram's totals fell from one bucket to the next, and were raised",
                );
                *total = highest;
            }
            highest = *total;
        }
        if totals.len() < 2 || highest == 0.0 {
            return f64::NAN;
        }
        let (rank, finite) = (quantile * highest, &totals[..totals.len() - 1]);
        let index = finite.partition_point(|(_, total)| *total < rank || rank.is_nan());
        let ((lower, earlier), (upper, total)) =
            (index.checked_sub(1).map_or((0.0, 0.0), |before| totals[before]), totals[index]);
        match index {
            _ if index == finite.len() => lower,
            0 if upper <= 0.0 => upper,
            _ => lower + (upper - lower) * ((rank - earlier) / (total - earlier)),
        }
    }

    fn of_native(&self, histogram: &Native, estimate: Estimate) -> f64 {
        let buckets = histogram.buckets_to_estimate();
        if histogram.sum.is_nan() && sum(buckets.iter().map(|it| it.count)) < histogram.count {
            self.inform("a histogram has observations of NaN, which count as above all others");
        }
        match estimate {
            Estimate::Quantile(quantile) => out_of_range(quantile)
                .unwrap_or_else(|| native_quantile(buckets, histogram, quantile)),
            Estimate::Fraction(lower, upper) => fraction(&buckets, histogram.count, lower, upper),
        }
    }
}

fn native_quantile(mut buckets: Vec<Bucket>, histogram: &Native, quantile: f64) -> f64 {
    // Start from the nearer end, which decides which of two buckets gets a rank between them.
    let is_upward = quantile < 0.5 || histogram.sum.is_nan();
    if !is_upward {
        buckets.reverse();
    }
    let rank = histogram.count * if is_upward { quantile } else { 1.0 - quantile };
    let (mut total, mut reached) = (0.0, None);
    for bucket in buckets {
        total += bucket.count;
        reached = Some(bucket);
        if total >= rank {
            break;
        }
    }
    let Some(bucket) = reached.filter(|_| histogram.count != 0.0) else { return f64::NAN };
    let (bucket, total) = (from_zero(bucket), total.min(histogram.count));
    match (bucket.lower, bucket.upper) {
        (f64::NEG_INFINITY, upper) => upper,
        (lower, f64::INFINITY) if !bucket.logarithmic => lower,
        (_, upper) if total < rank => {
            if histogram.sum.is_nan() {
                f64::NAN
            } else {
                upper
            }
        }
        _ if is_upward => bucket.at((rank - (total - bucket.count)) / bucket.count),
        _ => bucket.at((total - rank) / bucket.count),
    }
}

/// Makes a first bucket that reaches above zero start at zero.
fn from_zero(bucket: Bucket) -> Bucket {
    let is_open = bucket.lower == f64::NEG_INFINITY && bucket.upper > 0.0;
    Bucket { lower: if is_open { 0.0 } else { bucket.lower }, ..bucket }
}

fn fraction(buckets: &[Bucket], count: f64, lower: f64, upper: f64) -> f64 {
    let rank_of = |value: f64| {
        let below = buckets.iter().map(|bucket| {
            let Bucket { lower, upper, count, logarithmic } = from_zero(*bucket);
            count
                * match logarithmic {
                    _ if value <= lower => 0.0,
                    _ if value >= upper || lower == f64::NEG_INFINITY => 1.0,
                    true => (value / lower).ln() / (upper / lower).ln(),
                    false => (value - lower) / (upper - lower),
                }
        });
        sum(below).min(count)
    };
    match count == 0.0 || lower.is_nan() || upper.is_nan() {
        true => f64::NAN,
        false if lower >= upper => 0.0,
        false => (rank_of(upper) - rank_of(lower)) / count,
    }
}
