//! Buckets, and the points that charts show for them.

use std::collections::BTreeMap;

use crate::model::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use crate::model::{Accumulator, Nanos, Points, TimeRange};

const DEFAULT_BUCKETS_MAX: Nanos = 300;

pub type Buckets<T = Accumulator> = BTreeMap<Nanos, T>;

pub fn default_step(range: TimeRange) -> Nanos {
    const STEPS: [Nanos; 13] = [
        SECOND,
        5 * SECOND,
        10 * SECOND,
        MINUTE,
        5 * MINUTE,
        15 * MINUTE,
        HOUR,
        3 * HOUR,
        6 * HOUR,
        12 * HOUR,
        DAY,
        7 * DAY,
        30 * DAY,
    ];
    STEPS.into_iter().find(|step| range.length() / step <= DEFAULT_BUCKETS_MAX).unwrap_or(365 * DAY)
}

pub fn points<T>(buckets: &Buckets<T>, value: impl Fn(&T) -> f64) -> Points {
    buckets.iter().map(|(start, bucket)| (*start, value(bucket))).collect()
}

pub fn counts(buckets: &Buckets) -> Points {
    points(buckets, |cell| cell.count as f64)
}

/// Merges several groups' buckets into one group's.
pub fn pool<'a>(groups: impl IntoIterator<Item = &'a Buckets>) -> Buckets {
    let mut pooled = Buckets::new();
    for (start, cell) in groups.into_iter().flatten() {
        pooled.entry(*start).or_insert_with(Accumulator::default).merge(cell);
    }
    pooled
}

/// Moves `buckets` into `all`, merging those that it has already.
pub fn absorb(all: &mut Buckets, buckets: Buckets) {
    if all.is_empty() {
        *all = buckets;
        return;
    }
    buckets.iter().for_each(|(start, cell)| all.entry(*start).or_default().merge(cell));
}

pub fn milliseconds(nanoseconds: f64) -> f64 {
    nanoseconds / MILLISECOND as f64
}

pub fn percentile_ms(cell: &Accumulator, percent: u8) -> f64 {
    milliseconds(cell.durations().sketch.percentile(percent))
}

/// Rounds a count that sampling has made an estimate.
pub fn rounded(count: f64) -> u64 {
    count.round() as u64
}

pub fn per_second(amount: f64, over: Nanos) -> f64 {
    amount / (over as f64 / SECOND as f64)
}
