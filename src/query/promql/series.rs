//! Series and samples: the values that expressions evaluate to.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::TimeRange;
use crate::model::time::MILLISECOND;
use crate::query::languages::Labels;
use crate::query::series::native::Native;
use crate::query::{QueryError, Result};

/// Milliseconds. Values keep to about the range of nanoseconds, so no sum of a few can overflow.
pub type Millis = i64;

/// Evenly spaced times.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub start: Millis,
    /// The time between two steps. Above zero.
    pub step: Millis,
    pub count: usize,
}

#[derive(Clone, Debug)]
pub enum Sample {
    Float(f64),
    Histogram(Arc<Native>),
}

/// Values at the times of a grid. A scalar is one series that has no labels and no gaps.
#[derive(Clone, Debug)]
pub struct Series {
    pub labels: Labels,
    pub samples: Vec<Option<Sample>>,
}

/// A series' samples at their own times, in order.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub labels: Labels,
    pub floats: Timed<f64>,
    pub histograms: Timed<Arc<Native>>,
    /// The times of the samples that were not sent, but stand for a start time.
    pub zeros: Vec<Millis>,
    /// The times at which the series was marked as ended.
    pub ends: Vec<Millis>,
    /// Whether each value is the amount added since the one before.
    pub is_delta: bool,
}

/// Values, and the time of each.
#[derive(Clone, Debug)]
pub struct Timed<T> {
    pub times: Vec<Millis>,
    pub values: Vec<T>,
}

impl<T> Default for Timed<T> {
    fn default() -> Self {
        Self { times: Vec::new(), values: Vec::new() }
    }
}

impl<T> Extend<(Millis, T)> for Timed<T> {
    fn extend<I: IntoIterator<Item = (Millis, T)>>(&mut self, samples: I) {
        for (time, value) in samples {
            self.times.push(time);
            self.values.push(value);
        }
    }
}

impl<T> FromIterator<(Millis, T)> for Timed<T> {
    fn from_iter<I: IntoIterator<Item = (Millis, T)>>(samples: I) -> Self {
        let (times, values) = samples.into_iter().unzip();
        Self { times, values }
    }
}

impl<T> Timed<T> {
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Millis, &T)> {
        self.times.iter().copied().zip(&self.values)
    }

    fn drain(&mut self) -> impl Iterator<Item = (Millis, T)> {
        self.times.drain(..).zip(self.values.drain(..))
    }

    /// Sorts the values by time. `join` folds each into the one before it in the same millisecond.
    fn sort(&mut self, join: impl Fn(&mut T, &mut T)) {
        if !self.times.is_sorted_by(|a, b| a < b) {
            let mut all = Vec::from_iter(self.drain());
            all.sort_by_key(|(time, _)| *time);
            all.dedup_by(|next, kept| {
                (next.0 == kept.0).then(|| join(&mut kept.1, &mut next.1)).is_some()
            });
            self.extend(all);
        }
    }
}

impl Grid {
    pub fn at(time: Millis) -> Self {
        Self { start: time, step: 1, count: 1 }
    }

    pub fn between(start: Millis, end: Millis, step: Millis) -> Self {
        Self {
            start,
            step,
            count: usize::try_from((end - start).div_euclid(step) + 1).unwrap_or(0),
        }
    }

    pub fn time(self, index: usize) -> Millis {
        self.start + index as Millis * self.step
    }

    pub fn end(self) -> Millis {
        self.time(self.count.saturating_sub(1))
    }

    pub fn times(self) -> impl Iterator<Item = Millis> {
        (0..self.count).map(move |index| self.time(index))
    }
}

/// The times that, cut to milliseconds, are after `after` and no later than `until`.
pub fn nanos_within(after: Millis, until: Millis) -> TimeRange {
    let [from, to] = [after, until].map(|time| (time + 1).saturating_mul(MILLISECOND).max(0));
    TimeRange { from, to }
}

impl Sample {
    pub fn float(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            Self::Histogram(_) => None,
        }
    }

    pub fn histogram(&self) -> Option<&Native> {
        match self {
            Self::Float(_) => None,
            Self::Histogram(histogram) => Some(histogram),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.histogram().map_or(0, Native::bytes)
    }
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl From<Native> for Sample {
    fn from(histogram: Native) -> Self {
        Self::Histogram(Arc::new(histogram))
    }
}

impl Series {
    pub fn scalar(values: impl IntoIterator<Item = f64>) -> Self {
        let samples = values.into_iter().map(|value| Some(value.into())).collect();
        Self { labels: Labels::default(), samples }
    }

    pub fn float(&self, step: usize) -> Option<f64> {
        self.samples[step].as_ref()?.float()
    }

    pub fn is_empty(&self) -> bool {
        self.samples.iter().all(Option::is_none)
    }

    pub fn bytes(&self) -> usize {
        let histograms = self.samples.iter().flatten().map(Sample::heap_bytes);
        self.labels.bytes() + size_of_val(&self.samples[..]) + histograms.sum::<usize>()
    }
}

impl History {
    pub fn push(&mut self, time: Millis, sample: Sample) {
        match sample {
            Sample::Float(value) => self.floats.extend([(time, value)]),
            Sample::Histogram(histogram) => self.histograms.extend([(time, histogram)]),
        }
    }

    /// Moves `other`'s samples into this history, and leaves them unsorted.
    pub fn append(&mut self, other: &mut Self) {
        self.floats.extend(other.floats.drain());
        self.histograms.extend(other.histograms.drain());
        self.zeros.append(&mut other.zeros);
        self.ends.append(&mut other.ends);
        self.is_delta &= other.is_delta;
    }

    /// Sorts the samples by time. In one millisecond the last stands, or the sum if they are deltas.
    pub fn sort(&mut self) {
        let is_delta = self.is_delta;
        self.floats.sort(|kept, next| *kept = if is_delta { *kept + *next } else { *next });
        self.histograms.sort(|kept, next| {
            *kept =
                kept.plus(1.0, next).filter(|_| is_delta).map_or_else(|| next.clone(), Arc::new);
        });
        self.zeros.sort_unstable();
        self.ends.sort_unstable();
    }

    /// The first and the last time of a sorted history.
    pub fn span(&self) -> Option<(Millis, Millis)> {
        let all = [&self.floats.times, &self.histograms.times];
        let (firsts, lasts) =
            (all.iter().filter_map(|it| it.first()), all.iter().filter_map(|it| it.last()));
        firsts.min().copied().zip(lasts.max().copied())
    }

    pub fn add_series(&mut self, series: Series, grid: Grid) {
        for (time, sample) in grid.times().zip(series.samples) {
            sample.into_iter().for_each(|sample| self.push(time, sample));
        }
    }

    pub fn len(&self) -> usize {
        self.floats.times.len() + self.histograms.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> usize {
        let histograms = self.histograms.values.iter().map(|histogram| histogram.bytes());
        self.labels.bytes() + 16 * self.len() + histograms.sum::<usize>()
    }
}

/// Drops the empty series, and joins those that have come to have the same labels.
pub fn distinct(all: Vec<Series>) -> Result<Vec<Series>> {
    let (mut places, mut joined) = (HashMap::default(), Vec::<Series>::new());
    for series in all.into_iter().filter(|series| !series.is_empty()) {
        match places.entry(series.labels.clone()) {
            Entry::Vacant(place) => {
                place.insert(joined.len());
                joined.push(series);
            }
            Entry::Occupied(place) => {
                for (own, other) in joined[*place.get()].samples.iter_mut().zip(series.samples) {
                    if other.and_then(|other| own.replace(other)).is_some() {
                        return Err(repeated(&series.labels));
                    }
                }
            }
        }
    }
    Ok(joined)
}

pub fn repeated(labels: &Labels) -> QueryError {
    QueryError::Evaluation(format!(
        "the result would have two series with the labels {labels}; select fewer, or keep a label \
         that tells them apart"
    ))
}

/// Groups `items` by key, in the order in which the keys first appear.
pub fn grouped<T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Labels,
) -> Vec<(Labels, Vec<T>)> {
    let (mut places, mut groups) = (HashMap::default(), Vec::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}
