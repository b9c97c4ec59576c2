//! Counts series by metric, and the values of each metric's attributes.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use serde::Serialize;
use utoipa::ToSchema;

use crate::model::Stream;

/// How many metrics and how many attributes are reported.
const REPORTED: usize = 10;
/// The memory that a census may take for each series of the limit. Past that, it only goes on
/// counting the series of the metrics that it knows.
const BYTES_PER_SERIES: usize = 16;
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub struct Census {
    metrics: HashMap<Arc<str>, Counts>,
    bytes: usize,
}

#[derive(Default)]
struct Counts {
    series: u64,
    /// The hashes of each attribute's values.
    values: HashMap<Box<str>, HashSet<u32>>,
    /// The source that was counted last. A sender's series come together.
    last_source: u128,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ActiveMetric)]
pub struct MetricSeries {
    name: Arc<str>,
    series: u64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ActiveLabel)]
pub struct LabelValues {
    metric: Arc<str>,
    key: String,
    values: usize,
}

impl Census {
    /// Counts a series that has not been counted, given the `limit` on series.
    pub fn add(&mut self, stream: &Stream, limit: usize) {
        let (name, has_room) =
            (&stream.key.name, self.bytes < (BYTES_PER_SERIES * limit).max(1 << 20));
        if has_room && !self.metrics.contains_key(name) {
            self.bytes += ENTRY_BYTES + name.len();
            self.metrics.insert(name.clone(), Counts::default());
        }
        let Some(counts) = self.metrics.get_mut(name) else { return };
        counts.series += 1;
        if !has_room {
            return;
        }
        let is_new_source = std::mem::replace(&mut counts.last_source, stream.source.identity)
            != stream.source.identity;
        let resource = stream.source.resource_pairs.0.iter().filter(|_| is_new_source);
        for (key, value) in stream.attributes.parse().0.iter().chain(resource) {
            let values = match counts.values.get_mut(key.as_str()) {
                Some(known) => known,
                None => {
                    self.bytes += ENTRY_BYTES + key.len();
                    counts.values.entry(key.as_str().into()).or_default()
                }
            };
            self.bytes += 8 * usize::from(
                values.insert(FixedState::default().hash_one(value.to_text()) as u32),
            );
        }
    }

    pub fn remove(&mut self, stream: &Stream) {
        let counts = self.metrics.get_mut(&stream.key.name);
        counts.into_iter().for_each(|counts| counts.series = counts.series.saturating_sub(1));
    }

    /// The metrics with the most series in two censuses together, and the attributes with the most
    /// values in either.
    pub fn largest_with(&self, other: &Self) -> (Vec<MetricSeries>, Vec<LabelValues>) {
        let (mut series, mut values) =
            (HashMap::<_, u64>::default(), HashMap::<_, usize>::default());
        for (name, counts) in
            self.metrics.iter().chain(&other.metrics).filter(|(_, it)| it.series > 0)
        {
            *series.entry(name).or_default() += counts.series;
            for (key, own) in counts.values.iter().filter(|(_, own)| own.len() > 1) {
                let most = values.entry((name, key)).or_default();
                *most = own.len().max(*most);
            }
        }
        let metrics =
            largest(series).map(|(name, series)| MetricSeries { name: name.clone(), series });
        let labels = largest(values).map(|((metric, key), values)| LabelValues {
            metric: metric.clone(),
            key: key.to_string(),
            values,
        });
        (metrics.collect(), labels.collect())
    }
}

fn largest<K: Ord + Copy, N: Ord + Copy>(counts: HashMap<K, N>) -> impl Iterator<Item = (K, N)> {
    let mut all = Vec::from_iter(counts);
    all.sort_unstable_by_key(|(key, count)| (Reverse(*count), *key));
    all.into_iter().take(REPORTED)
}
