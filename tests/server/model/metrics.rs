//! Metric series, their increases, and the charts made of them.

use std::collections::BTreeSet;

use serde_json::{Map, json};

use super::attributes::text;
use super::histogram::Counts;
use super::rules::values::values;
use super::{Model, Selection, bucket_ms, contains, group_by};
use crate::harness::{Expect, fields};
use crate::otlp::json::Json;
use crate::otlp::*;

/// What a point reports, or how much that grew.
#[derive(Clone)]
struct Amount {
    /// A number point's value, or else the count of observations.
    value: f64,
    /// A number point's value, or else the sum of observations.
    sum: f64,
    buckets: Option<Counts>,
}

impl Amount {
    fn minus(&self, other: &Self) -> Self {
        let buckets = self.buckets.as_ref().zip(other.buckets.as_ref());
        let buckets = buckets.map(|(own, other)| own.plus(-1.0, other));
        Self { value: self.value - other.value, sum: self.sum - other.sum, buckets }
    }

    fn continues(&self, earlier: &Self) -> bool {
        let buckets = self.buckets.as_ref().zip(earlier.buckets.as_ref());
        self.value >= earlier.value && buckets.is_none_or(|(own, earlier)| own.continues(earlier))
    }
}

struct Point<'a> {
    record: &'a Record,
    series: String,
    amount: Amount,
    min: Option<f64>,
    max: Option<f64>,
    /// `None` for a point that adds nothing.
    increase: Option<Amount>,
}

impl<'a> Point<'a> {
    fn new(record: &'a Record) -> Self {
        let (value, sum, buckets, min, max) = match record.data() {
            Data::Gauge(Gauge { data_points }) | Data::Sum(Sum { data_points, .. }) => {
                let value = match data_points[0].value.unwrap() {
                    Number::AsDouble(value) => value,
                    Number::AsInt(value) => value as f64,
                };
                (value, Some(value), None, Some(value), Some(value))
            }
            Data::Histogram(data) => {
                let point = &data.data_points[0];
                (point.count as f64, point.sum, Some(Counts::explicit(point)), point.min, point.max)
            }
            Data::ExponentialHistogram(data) => {
                let point = &data.data_points[0];
                let buckets = Some(Counts::exponential(point));
                (point.count as f64, point.sum, buckets, point.min, point.max)
            }
            Data::Summary(Summary { data_points }) => {
                (data_points[0].count as f64, Some(data_points[0].sum), None, None, None)
            }
        };
        let amount = Amount { value, sum: sum.unwrap_or(0.0), buckets };
        Self { record, series: series_identity(record), amount, min, max, increase: None }
    }

    fn is_finite(&self) -> bool {
        self.amount.value.is_finite()
    }

    fn increase_since(&self, previous: Option<&Self>) -> Option<Amount> {
        let Kind { name, temporality, is_monotonic } = kind(self.record);
        let time = self.record.time();
        let start = if name == "gauge" { 0 } else { self.record.point_start_time() };
        let whole = Some(self.amount.clone());
        if temporality == DELTA {
            return whole;
        }
        let Some(previous) = previous.filter(|point| time - point.record.time() <= HOUR) else {
            return whole.filter(|_| start != 0 && start < time && time - start <= HOUR);
        };
        if start != 0 && start != previous.record.point_start_time() {
            return whole.filter(|_| start < time);
        }
        let is_reset = is_monotonic && !self.amount.continues(&previous.amount);
        if is_reset { whole } else { Some(self.amount.minus(&previous.amount)) }
    }
}

struct Kind {
    name: &'static str,
    temporality: i32,
    is_monotonic: bool,
}

fn kind(record: &Record) -> Kind {
    let (name, temporality, is_monotonic) = match record.data() {
        Data::Gauge(_) => ("gauge", CUMULATIVE, false),
        Data::Sum(sum) => ("sum", sum.aggregation_temporality, sum.is_monotonic),
        Data::Histogram(data) => ("histogram", data.aggregation_temporality, true),
        Data::ExponentialHistogram(data) => {
            ("exponential_histogram", data.aggregation_temporality, true)
        }
        Data::Summary(_) => ("summary", CUMULATIVE, true),
    };
    Kind { name, temporality, is_monotonic }
}

/// Neither the order of attributes nor the description makes a new series.
fn series_identity(record: &Record) -> String {
    let canonical = |attributes: &[KeyValue]| -> Map<_, _> {
        attributes.iter().map(|one| (one.key.clone(), one.value.write())).collect()
    };
    let (metric, Kind { name, temporality, is_monotonic }) = (record.metric(), kind(record));
    let source = (canonical(record.resource_attributes()), record.origin.scope.write());
    let stream = (&metric.name, &metric.unit, name, temporality, is_monotonic);
    json!([source, stream, canonical(record.attributes())]).to_string()
}

impl Model {
    pub fn metrics(&self, selection: &Selection, q: Option<&str>) -> Vec<Expect> {
        let mut points = self.select(Signal::Metrics, selection);
        points.retain(|record| contains(&record.metric().name, q));
        let metrics = group_by(points, |record| {
            (record.metric().name.clone(), kind(record).name, record.metric().unit.clone())
        });
        let row = |((name, kind, unit), points): ((String, &str, String), Vec<&Record>)| {
            let series: BTreeSet<_> = points.iter().copied().map(series_identity).collect();
            let descriptions = points.iter().map(|record| record.metric().description.clone());
            let descriptions = BTreeSet::from_iter(descriptions).into_iter().map(Expect::from);
            let counts =
                |Kind { temporality, is_monotonic, .. }| is_monotonic || temporality == DELTA;
            fields!(
                counter: kind == "sum" && points.iter().copied().map(self::kind).any(counts),
                name: name,
                type: kind,
                unit: unit,
                description: Expect::OneOf(descriptions.collect()),
                series: series.len(),
            )
        };
        metrics.into_iter().map(row).collect()
    }

    /// The series of one metric, by labels.
    pub fn metric_chart(
        &self,
        selection: &Selection,
        name: &str,
        agg: &str,
        by: &[&str],
        step_ms: u64,
    ) -> Vec<Expect> {
        let label = |record: &Record, key: &str| match key {
            "service" => record.service().into(),
            _ => values(record, key).first().map(text).unwrap_or_default(),
        };
        let mut points = self.points(name);
        points.retain(|point| selection.holds(point.record));
        points.retain(|point| point.is_finite() || !matches!(agg, "increase" | "rate"));
        let groups = group_by(points, |point| -> Vec<String> {
            by.iter().map(|key| label(point.record, key)).collect()
        });
        let series = |(labels, points): (Vec<String>, Vec<Point>)| {
            let labels =
                Map::from_iter(by.iter().zip(labels).map(|(k, v)| (k.to_string(), json!(v))));
            let buckets = group_by(points, |point| bucket_ms(point.record, step_ms)).into_iter();
            let points = buckets.map(|(time, points)| (time, aggregate(&points, agg, step_ms)));
            fields!(name: name, labels: labels, points: Expect::Points(points.collect()))
        };
        groups.into_iter().map(series).collect()
    }

    /// All of a metric's points that have a value, by time and then arrival.
    fn points(&self, name: &str) -> Vec<Point<'_>> {
        let records = self.all(Signal::Metrics).filter(|record| record.metric().name == name);
        let mut points: Vec<_> =
            records.filter(|record| record.has_recorded_value()).map(Point::new).collect();
        points.sort_by_key(|point| point.record.time());
        for index in 0..points.len() {
            let (earlier, [point, ..]) = points.split_at_mut(index) else { unreachable!() };
            let previous =
                earlier.iter().rfind(|one| one.series == point.series && one.is_finite());
            point.increase = point.increase_since(previous).filter(|_| point.is_finite());
        }
        points
    }
}

fn aggregate(points: &[Point], agg: &str, step_ms: u64) -> Expect {
    let increases = || points.iter().filter_map(|point| point.increase.as_ref());
    let increase: f64 = increases().map(|amount| amount.value).sum();
    let (sum, count): (f64, f64) = match kind(points[0].record).name {
        "gauge" | "sum" => (points.iter().map(|point| point.amount.sum).sum(), points.len() as f64),
        _ => (increases().map(|amount| amount.sum).sum(), increase),
    };
    let value = match agg {
        "count" => points.len() as f64,
        "sum" => sum,
        "avg" if count == 0.0 => return Expect::Gap,
        "avg" => sum / count,
        // These two skip NaN.
        "min" => points.iter().filter_map(|point| point.min).fold(f64::NAN, f64::min),
        "max" => points.iter().filter_map(|point| point.max).fold(f64::NAN, f64::max),
        "last" => {
            let series = group_by(points, |point| &point.series).into_values();
            series.map(|points| points.last().unwrap().amount.value).sum()
        }
        "increase" => increase,
        "rate" => increase / (step_ms as f64 / 1e3),
        _ => {
            let buckets = increases().filter_map(|amount| amount.buckets.clone());
            let merged = buckets.reduce(|a, b| a.plus(1.0, &b));
            let quantile = agg[1..].parse::<f64>().unwrap() / 100.0;
            merged.map_or(f64::NAN, |merged| merged.quantile(quantile))
        }
    };
    let may_be_undefined = !matches!(agg, "sum" | "avg" | "last");
    if value.is_nan() && may_be_undefined { Expect::Gap } else { Expect::float(value) }
}
