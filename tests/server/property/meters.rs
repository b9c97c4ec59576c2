//! Metric series of every type, which restart, fall silent, repeat times and report late.

use std::rc::Rc;

use rand::prelude::*;

use super::workload::Choices;
use crate::otlp::build::*;
use crate::otlp::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Instrument {
    Gauge,
    /// A gauge with a new series for every point.
    Tagged,
    Counter,
    UpDownCounter,
    Histogram,
    /// A histogram whose bounds change.
    Rebucketed,
    Exponential,
    Summary,
}

pub const METRICS: [(&str, Instrument); 8] = [
    ("cpu.load", Instrument::Gauge),
    ("job.size", Instrument::Tagged),
    ("requests", Instrument::Counter),
    ("queue.Länge", Instrument::UpDownCounter),
    ("latency", Instrument::Histogram),
    ("latency.tuned", Instrument::Rebucketed),
    ("drift", Instrument::Exponential),
    ("gc.pause", Instrument::Summary),
];

const SERIES_PER_METRIC: usize = 3;
const ZERO_THRESHOLD: f64 = 0.125;

/// Time from one collection to the next. An hour is the furthest that an increase looks back.
const INTERVALS: [u64; 12] = [
    0,
    1,
    SECOND,
    SECOND,
    15 * SECOND,
    15 * SECOND,
    MINUTE,
    MINUTE,
    9 * MINUTE,
    HOUR,
    HOUR + 1,
    DAY,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// At any of the [`INTERVALS`], and often missing or late.
    Erratic,
    /// About every 20 seconds, in long requests, and seldom missing or late.
    Steady,
}

const STEADY_REQUEST_POINTS: usize = 600;

pub struct Meters {
    rng: SmallRng,
    pace: Pace,
    now: u64,
    series: Vec<Series>,
    held_back: Vec<Record>,
}

impl Meters {
    pub fn new(mut rng: SmallRng, origins: &[Rc<Origin>], pace: Pace) -> Self {
        let mut series = Vec::new();
        for (name, instrument) in METRICS {
            for index in 0..SERIES_PER_METRIC {
                series.push(Series {
                    origin: rng.pick(origins),
                    name,
                    instrument,
                    attributes: vec![
                        attr("shard", index as i64 % 2),
                        attr("region", rng.pick(&["eu", "us"])),
                    ],
                    temporality: if index == 0 { DELTA } else { CUMULATIVE },
                    start: rng.pick(&[0, T0 - MINUTE, T0 - DAY]),
                    observations: Vec::new(),
                    scale: 2,
                });
            }
        }
        series.retain(|series| pace == Pace::Erratic || series.instrument != Instrument::Tagged);
        Self { rng, pace, now: T0, series, held_back: Vec::new() }
    }

    /// At least `count` points.
    pub fn collect(&mut self, count: usize) -> Vec<Record> {
        let rng = &mut self.rng;
        let mut points: Vec<_> = self.held_back.extract_if(.., |_| rng.one_in(4)).collect();
        let (count, calm) = match self.pace {
            Pace::Erratic => (count, 1),
            Pace::Steady => (STEADY_REQUEST_POINTS, 8),
        };
        while points.len() < count {
            if self.pace == Pace::Steady {
                self.now += 20 * SECOND + rng.pick(&[0, 0, 1, SECOND]);
            } else {
                self.now += rng.pick(&INTERVALS);
                if rng.one_in(3) {
                    self.now = self.now.next_multiple_of(rng.pick(&[SECOND, MINUTE]));
                }
            }
            for series in &mut self.series {
                let skew = rng.maybe(150 * calm, &[HOUR, self.now + 30_000 * DAY]);
                let point = series.collect(rng, skew.unwrap_or(self.now), calm);
                match rng.random_range(0..20 * calm) {
                    0..2 => {}
                    2..4 => self.held_back.push(point),
                    4 => points.extend([point.clone(), point]),
                    _ => points.push(point),
                }
            }
        }
        points
    }
}

struct Series {
    origin: Rc<Origin>,
    name: &'static str,
    instrument: Instrument,
    attributes: Vec<KeyValue>,
    temporality: i32,
    start: u64,
    /// Since `start`. They are quarters, so that sums are exact in any order.
    observations: Vec<f64>,
    scale: i32,
}

impl Series {
    /// Points without a value are `calm` times rarer than at an erratic pace.
    fn collect(&mut self, rng: &mut SmallRng, time: u64, calm: u32) -> Record {
        let restarts = rng.one_in(12);
        if restarts {
            // The last two leave a fall in the value as the only sign.
            self.start = rng.pick(&[time - SECOND, time - HOUR, time, time + 1, self.start, 0]);
        }
        if restarts || self.temporality == DELTA {
            self.observations.clear();
        }
        if restarts || rng.one_in(10) {
            self.scale = rng.random_range(-1..=3);
        }
        let lowest = if self.instrument == Instrument::Counter { 0 } else { -40 };
        for _ in 0..rng.random_range(0..4) {
            let quarters = if rng.one_in(8) { 0 } else { rng.random_range(lowest..200) };
            self.observations.push(f64::from(quarters) / 4.0);
        }

        let mut metric = self.metric(rng);
        metric.unit = "ms".into();
        metric.description = format!("About {}", self.name);
        let mut attributes = self.attributes.clone();
        attributes.shuffle(rng);
        if self.instrument == Instrument::Tagged {
            attributes.push(attr("request.id", format!("r{:x}", rng.random::<u64>())));
        }
        let flags = rng.maybe(10 * calm, &[NO_RECORDED_VALUE, NO_RECORDED_VALUE | 4, 4]);
        let flags = flags.unwrap_or(0);
        with_data!(metric.data.as_mut().unwrap(), data => {
            let point = &mut data.data_points[0];
            if flags & NO_RECORDED_VALUE != 0 {
                *point = Default::default();
            }
            (point.start_time_unix_nano, point.time_unix_nano) = (self.start, time);
            (point.attributes, point.flags) = (attributes, flags);
        });
        Record { origin: self.origin.clone(), item: metric.into() }
    }

    fn metric(&self, rng: &mut SmallRng) -> Metric {
        let (name, aggregation_temporality) = (self.name, self.temporality);
        let (count, sum) = (self.observations.len() as u64, self.observations.iter().sum::<f64>());
        let point = |rng: &mut SmallRng, value: f64| {
            let value = match rng.maybe(40, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]) {
                Some(awkward) => Number::AsDouble(awkward),
                None if value.fract() == 0.0 => Number::AsInt(value as i64),
                None => Number::AsDouble(value),
            };
            NumberDataPoint { value: Some(value), ..Default::default() }
        };
        match self.instrument {
            Instrument::Gauge | Instrument::Tagged => {
                let value = rng.random_range(-1.0..100.0);
                gauge(name, point(rng, value))
            }
            Instrument::Counter | Instrument::UpDownCounter => {
                let is_monotonic = self.instrument == Instrument::Counter;
                let data_points = vec![point(rng, sum)];
                metric(name, Data::Sum(Sum { data_points, aggregation_temporality, is_monotonic }))
            }
            Instrument::Histogram => {
                histogram(name, aggregation_temporality, self.explicit(&[-2.0, 5.0, 10.0, 45.0]))
            }
            Instrument::Rebucketed => {
                let bounds = [5.0, 20.0 + f64::from(self.scale)];
                histogram(name, aggregation_temporality, self.explicit(&bounds))
            }
            Instrument::Exponential => {
                exponential(name, aggregation_temporality, self.exponential())
            }
            Instrument::Summary => {
                let data_points = vec![SummaryDataPoint { count, sum, ..Default::default() }];
                metric(name, Data::Summary(Summary { data_points }))
            }
        }
    }

    fn explicit(&self, bounds: &[f64]) -> HistogramDataPoint {
        let values = || self.observations.iter().copied();
        let mut bucket_counts = vec![0; bounds.len() + 1];
        values().for_each(|value| bucket_counts[bounds.partition_point(|&b| b < value)] += 1);
        HistogramDataPoint {
            count: values().len() as u64,
            sum: Some(values().sum()),
            min: values().reduce(f64::min),
            max: values().reduce(f64::max),
            bucket_counts,
            explicit_bounds: bounds.into(),
            ..Default::default()
        }
    }

    fn exponential(&self) -> ExponentialHistogramDataPoint {
        let buckets = |sign: f64| {
            let magnitudes =
                self.observations.iter().map(|value| value * sign).filter(|m| *m > 0.0);
            let index = |m: f64| (m.log2() * f64::from(self.scale).exp2()).ceil() as i32 - 1;
            let indexes: Vec<_> = magnitudes.map(index).collect();
            let (&offset, &last) = (indexes.iter().min()?, indexes.iter().max()?);
            let count = |bucket| indexes.iter().filter(|&&index| index == bucket).count() as u64;
            Some(Buckets { offset, bucket_counts: (offset..=last).map(count).collect() })
        };
        let HistogramDataPoint { count, sum, min, max, .. } = self.explicit(&[]);
        ExponentialHistogramDataPoint {
            count,
            sum,
            min,
            max,
            scale: self.scale,
            zero_count: self.observations.iter().filter(|&&value| value == 0.0).count() as u64,
            zero_threshold: ZERO_THRESHOLD,
            positive: buckets(1.0),
            negative: buckets(-1.0),
            ..Default::default()
        }
    }
}
