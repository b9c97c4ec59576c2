//! The series that have had a point lately: their limit, which metrics have the most, and which are
//! written by several processes at once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::census::{Census, LabelValues, MetricSeries};
use crate::model::rules::series_labels::SHARED_SERIES_REMEDY;
use crate::model::time::{self, MILLISECOND, MINUTE, Rfc3339};
use crate::model::{Accumulation, Batch, Nanos, RecurringMap, Stream};

/// A series is active until a whole period of this length has passed without a point of it.
const PERIOD: Nanos = 30 * MINUTE;
const SHARED_MAX: usize = 20;

pub struct ActiveSeries {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    series: RecurringMap<u64, Newest>,
    period_start: Nanos,
    /// The series of this period, and those of the previous one that have not come again.
    current: Census,
    previous: Census,
    /// The metrics with a shared series, the latest first.
    shared: VecDeque<SharedMetric>,
}

/// A series' newest point, in few bytes. Rounding keeps the values' order.
#[derive(Default)]
struct Newest {
    millis: u32,
    start: u32,
    value: f32,
    is_current: bool,
}

#[derive(Serialize, ToSchema)]
pub struct SeriesStatus {
    /// How many series this process has had a point of in the last 30 to 60 minutes.
    pub active: usize,
    /// The most that may be active. Points of further series are rejected.
    pub limit: usize,
    /// The metrics with the most active series.
    metrics: Vec<MetricSeries>,
    /// The attributes with the most values within one metric.
    labels: Vec<LabelValues>,
    /// The counters that have fallen without a new start time, as when forked processes share them.
    shared: Vec<SharedMetric>,
}

#[derive(Clone, Serialize, ToSchema)]
struct SharedMetric {
    service: Arc<str>,
    metric: Arc<str>,
    last_seen: Rfc3339,
    remedy: &'static str,
}

impl ActiveSeries {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }

    /// Drops the points of the new series that are past the limit, and counts them by metric.
    pub fn admit(&self, batch: &mut Batch) -> BTreeMap<Arc<str>, u64> {
        let (now, mut state) = (time::now(), self.state.lock());
        state.start_period_if_due(now);
        let mut rejected = BTreeMap::new();
        let dropped = batch.retain(|batch, row| {
            let is_admitted = state.add(batch, row, self.limit, now);
            if !is_admitted {
                *rejected.entry(batch.stream_of(row).key.name.clone()).or_default() += 1;
            }
            is_admitted
        });
        drop(state);
        if dropped > 0 {
            batch.drop_unused_streams();
        }
        rejected
    }

    pub fn forget(&self) {
        *self.state.lock() = State::default();
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn report(&self) -> SeriesStatus {
        let mut state = self.state.lock();
        state.start_period_if_due(time::now());
        let (metrics, labels) = state.current.largest_with(&state.previous);
        let shared = state.shared.iter().cloned().collect();
        SeriesStatus { active: state.series.len(), limit: self.limit, metrics, labels, shared }
    }
}

impl State {
    fn start_period_if_due(&mut self, now: Nanos) {
        let periods = now.abs_diff(self.period_start) / PERIOD as u64;
        for _ in 0..periods.min(2) {
            self.series.retain(|_, newest| std::mem::take(&mut newest.is_current));
            self.series.shrink_to_fit();
            self.previous = std::mem::take(&mut self.current);
            self.shared.retain(|it| now - it.last_seen.0 < 2 * PERIOD);
            self.period_start = now;
        }
    }

    /// Notes a point, unless its series is new and `limit` are active.
    #[inline]
    fn add(&mut self, batch: &Batch, row: usize, limit: usize, now: Nanos) -> bool {
        let (stream, start) = (batch.stream_of(row), batch.start_time[row]);
        let (millis, value) = ((batch.time[row] / MILLISECOND) as u32, batch.value[row] as f32);
        let point = Newest { millis, start: (start ^ start >> 32) as u32, value, is_current: true };
        let Some((_, newest)) = self.series.find(&stream.series) else {
            let has_room = self.series.len() < limit;
            if has_room {
                self.current.add(stream, limit);
                self.series.insert(stream.series, point);
            }
            return has_room;
        };
        if !std::mem::replace(&mut newest.is_current, true) {
            self.previous.remove(stream);
            self.current.add(stream, limit);
        }
        if millis.wrapping_sub(newest.millis).cast_signed() >= 0 && stream.descriptor.is_recorded()
        {
            let earlier = std::mem::replace(newest, point);
            let has_fallen = value < earlier.value && start != 0 && newest.start == earlier.start;
            if has_fallen && stream.descriptor.accumulation() == Accumulation::Monotonic {
                self.note_shared(stream, now);
            }
        }
        true
    }

    fn note_shared(&mut self, Stream { key, .. }: &Stream, now: Nanos) {
        let (service, metric) = (key.service.clone(), key.name.clone());
        self.shared.retain(|it| (&it.service, &it.metric) != (&service, &metric));
        self.shared.truncate(SHARED_MAX - 1);
        self.shared.push_front(SharedMetric {
            service,
            metric,
            last_seen: Rfc3339(now),
            remedy: SHARED_SERIES_REMEDY,
        });
    }
}
