//! One span, log or point, flattened with all that its request said of it.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::json::Json;
use super::*;

#[derive(Clone, Debug)]
pub struct Record {
    pub origin: Rc<Origin>,
    pub item: Item,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub resource: Option<Resource>,
    pub resource_schema_url: String,
    pub scope: Option<InstrumentationScope>,
    pub scope_schema_url: String,
}

#[derive(Clone, Debug)]
pub enum Item {
    Span(Span),
    Log(LogRecord),
    /// A metric with exactly one data point.
    Point(Metric),
}

impl Record {
    pub fn signal(&self) -> Signal {
        match self.item {
            Item::Span(_) => Signal::Traces,
            Item::Log(_) => Signal::Logs,
            Item::Point(_) => Signal::Metrics,
        }
    }

    /// The time by which ranges find it; 0 for a log that is found at its arrival.
    pub fn time(&self) -> u64 {
        match &self.item {
            Item::Span(span) => span.start_time_unix_nano,
            Item::Log(log) => crate::model::rules::logs::time(log),
            Item::Point(_) => with_data!(self.data(), data => data.data_points[0].time_unix_nano),
        }
    }

    pub fn attributes(&self) -> &[KeyValue] {
        match &self.item {
            Item::Span(span) => &span.attributes,
            Item::Log(log) => &log.attributes,
            Item::Point(_) => with_data!(self.data(), data => &data.data_points[0].attributes),
        }
    }

    pub fn resource_attributes(&self) -> &[KeyValue] {
        self.origin.resource.as_ref().map_or(&[], |resource| &resource.attributes)
    }

    pub fn service(&self) -> &str {
        match lookup(self.resource_attributes(), "service.name") {
            Some(AnyValue { value: Some(Any::StringValue(name)) }) => name,
            _ => "unknown_service",
        }
    }

    pub fn span(&self) -> &Span {
        let Item::Span(span) = &self.item else { panic!("not a span: {self:?}") };
        span
    }

    pub fn log(&self) -> &LogRecord {
        let Item::Log(log) = &self.item else { panic!("not a log: {self:?}") };
        log
    }

    pub fn metric(&self) -> &Metric {
        let Item::Point(metric) = &self.item else { panic!("not a point: {self:?}") };
        metric
    }

    pub fn data(&self) -> &Data {
        self.metric().data.as_ref().expect("a point has data")
    }

    pub fn point_start_time(&self) -> u64 {
        with_data!(self.data(), data => data.data_points[0].start_time_unix_nano)
    }

    pub fn has_recorded_value(&self) -> bool {
        with_data!(self.data(), data => data.data_points[0].flags) & NO_RECORDED_VALUE == 0
    }

    /// Whether the server must store it, and not reject it.
    pub fn is_valid(&self) -> bool {
        let is_id = |id: &[u8], length| id.len() == length && id.iter().any(|&byte| byte != 0);
        let is_well_formed = match &self.item {
            Item::Span(span) => is_id(&span.trace_id, 16) && is_id(&span.span_id, 8),
            Item::Log(_) => return self.time() < TIME_LIMIT,
            Item::Point(_) if !self.has_recorded_value() => true,
            Item::Point(_) => match self.data() {
                Data::Gauge(Gauge { data_points }) | Data::Sum(Sum { data_points, .. }) => {
                    data_points[0].value.is_some()
                }
                Data::Histogram(Histogram { data_points, .. }) => {
                    let bounds = &data_points[0].explicit_bounds;
                    let buckets = data_points[0].bucket_counts.len();
                    bounds.is_sorted_by(|a, b| a < b)
                        && (buckets == bounds.len() + 1 || buckets + bounds.len() == 0)
                }
                Data::ExponentialHistogram(_) | Data::Summary(_) => true,
            },
        };
        is_well_formed && (1..TIME_LIMIT).contains(&self.time())
    }

    /// Every field, in the form that is equal for equal records.
    pub fn canonical(&self) -> String {
        let Origin { resource, resource_schema_url, scope, scope_schema_url } = &*self.origin;
        let item: Value = match &self.item {
            Item::Span(span) => span.write(),
            Item::Log(log) => log.write(),
            Item::Point(metric) => metric.write(),
        };
        let (resource, scope) = (resource.write(), scope.write());
        format!("{item} {resource} {scope} {}", json!([resource_schema_url, scope_schema_url]))
    }
}

/// The value of a key; of a repeated key, the last.
pub fn lookup<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a AnyValue> {
    const EMPTY: &AnyValue = &AnyValue { value: None };
    let attribute = attributes.iter().rfind(|attribute| attribute.key == key)?;
    Some(attribute.value.as_ref().unwrap_or(EMPTY))
}

/// Compares as multisets, and shows one record from each side of the difference.
#[track_caller]
pub fn assert_same_records<'a>(actual: &[Record], expected: impl IntoIterator<Item = &'a Record>) {
    let mut surplus = BTreeMap::<String, i64>::new();
    for record in actual {
        *surplus.entry(record.canonical()).or_default() += 1;
    }
    for record in expected {
        *surplus.entry(record.canonical()).or_default() -= 1;
    }
    let side = |sign| surplus.iter().filter(move |(_, count)| count.signum() == sign);
    let example = |sign| side(sign).next().map_or("", |(record, _)| record);
    let (missing, unexpected) = (side(-1).count(), side(1).count());
    assert!(
        missing + unexpected == 0,
        "records differ\n{missing} missing: {:.3000}\n{unexpected} unexpected: {:.3000}",
        example(-1),
        example(1),
    );
}
