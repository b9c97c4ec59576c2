//! A point's numbers, and the series that it belongs to.

use serde_json::{Map, json};

use super::histogram::Counts;
use crate::otlp::json::Json;
use crate::otlp::*;

#[derive(Clone)]
pub struct Point<'a> {
    pub record: &'a Record,
    pub time: i64,
    /// The start time, or 0 for a gauge.
    pub start: i64,
    /// A number point's value, or else the count of observations.
    pub value: f64,
    /// A number point's value, or else the sum of observations.
    pub sum: f64,
    pub buckets: Option<Counts>,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

impl<'a> Point<'a> {
    pub fn new(record: &'a Record) -> Self {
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
        let start = if kind(record).name == "gauge" { 0 } else { record.point_start_time() as i64 };
        Self {
            record,
            time: record.time() as i64,
            start,
            value,
            sum: sum.unwrap_or(0.0),
            buckets,
            min,
            max,
        }
    }

    /// Its start time if that is one before its own time, and else its own time.
    pub fn beginning(&self) -> i64 {
        if self.start > 0 { self.start.min(self.time) } else { self.time }
    }
}

pub struct Kind {
    pub name: &'static str,
    pub temporality: i32,
    pub is_monotonic: bool,
}

pub fn kind(record: &Record) -> Kind {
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

/// Attributes, whatever their order.
pub fn canonical(attributes: &[KeyValue]) -> String {
    let mut all = Map::from_iter(attributes.iter().map(|one| (one.key.clone(), one.value.write())));
    all.sort_keys();
    json!(all).to_string()
}

/// Neither the order of attributes nor the description makes a new series.
pub fn series_identity(record: &Record) -> String {
    let (metric, Kind { name, temporality, is_monotonic }) = (record.metric(), kind(record));
    let source = (canonical(record.resource_attributes()), record.origin.scope.write());
    let stream = (&metric.name, &metric.unit, name, temporality, is_monotonic);
    json!([source, stream, canonical(record.attributes())]).to_string()
}
