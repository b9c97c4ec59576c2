//! Batches back to OTLP, with every field as it was sent.

use std::sync::Arc;

use foldhash::HashMap;
use opentelemetry_proto::tonic::common::v1 as common;
use opentelemetry_proto::tonic::logs::v1 as logs;
use opentelemetry_proto::tonic::metrics::v1 as metrics;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as trace;
use prost::Message;

use super::{DecodeError, json};
use crate::model::details::{self, Hex, LogDetails, PointDetails, SpanDetails};
use crate::model::value::Pairs;
use crate::model::{
    Batch, BodyKind, Descriptor, MetricKind, NumberKind, Signal, Source, SpanId, Value,
};

/// Encodes rows as an export request in protobuf. The batch must have all its columns.
pub fn encode(signal: Signal, batch: &Batch) -> Vec<u8> {
    let by_source = group(0..batch.len(), |row| batch.stream_of(*row).source.identity);
    let source = |rows: &[usize]| -> &Arc<Source> { &batch.stream_of(rows[0]).source };
    let by_resource = group(by_source, |rows| {
        let source = source(rows);
        (&source.resource.0, details::to_stored(&source.scope.resource))
    });

    /// Builds a request's envelopes, which differ between the signals only in their names.
    macro_rules! envelopes {
        ($module:ident::{$Data:ident, $Resource:ident, $Scope:ident},
         $resources:ident.$scopes:ident.$records:ident = $encode:expr) => {{
            let scoped = |rows: &Vec<usize>| $module::$Scope {
                scope: Some(scope(source(rows))),
                schema_url: source(rows).scope.schema_url.clone(),
                $records: $encode(batch, rows),
            };
            let resources = by_resource.iter().map(|sources| $module::$Resource {
                resource: Some(resource(source(&sources[0]))),
                schema_url: source(&sources[0]).scope.resource.schema_url.clone(),
                $scopes: sources.iter().map(scoped).collect(),
            });
            $module::$Data { $resources: resources.collect() }.encode_to_vec()
        }};
    }
    match signal {
        Signal::Traces => envelopes!(
            trace::{TracesData, ResourceSpans, ScopeSpans},
            resource_spans.scope_spans.spans = spans
        ),
        Signal::Logs => envelopes!(
            logs::{LogsData, ResourceLogs, ScopeLogs},
            resource_logs.scope_logs.log_records = log_records
        ),
        Signal::Metrics => envelopes!(
            metrics::{MetricsData, ResourceMetrics, ScopeMetrics},
            resource_metrics.scope_metrics.metrics = metric_list
        ),
    }
}

/// Encodes rows as an export request, in one line of OTLP/JSON.
pub fn encode_json(signal: Signal, batch: &Batch) -> Result<Vec<u8>, DecodeError> {
    let mut line = Vec::new();
    json::from_protobuf(signal, &encode(signal, batch), &mut line)?;
    Ok(line)
}

/// Groups items by a key, in the order of first appearance.
fn group<T, K: std::hash::Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut indexes = HashMap::default();
    for item in items {
        let index = *indexes.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(item);
    }
    groups
}

fn resource(source: &Source) -> Resource {
    let details = source.scope.resource.clone();
    let entities = details.entities.into_iter().map(|entity| common::EntityRef {
        schema_url: entity.schema_url,
        r#type: entity.kind,
        id_keys: entity.id_keys,
        description_keys: entity.description_keys,
    });
    Resource {
        attributes: key_values(source.resource_pairs.clone()),
        dropped_attributes_count: details.dropped_attributes,
        entity_refs: entities.collect(),
    }
}

fn scope(source: &Source) -> common::InstrumentationScope {
    common::InstrumentationScope {
        name: source.scope.name.clone(),
        version: source.scope.version.clone(),
        attributes: key_values(source.scope.attributes.parse()),
        dropped_attributes_count: source.scope.dropped_attributes,
    }
}

fn key_values(pairs: Pairs) -> Vec<common::KeyValue> {
    let pair =
        |(key, value)| common::KeyValue { key, value: Some(any_value(value)), key_strindex: 0 };
    pairs.0.into_iter().map(pair).collect()
}

fn any_value(value: Value) -> common::AnyValue {
    use common::any_value::Value as Any;
    let value = match value {
        Value::Empty => return common::AnyValue::default(),
        Value::Text(text) => Any::StringValue(text),
        Value::Bool(bool) => Any::BoolValue(bool),
        Value::Int(int) => Any::IntValue(int),
        Value::Double(double) => Any::DoubleValue(double),
        Value::Bytes(bytes) => Any::BytesValue(bytes),
        Value::Array(values) => Any::ArrayValue(common::ArrayValue {
            values: values.into_iter().map(any_value).collect(),
        }),
        Value::Map(pairs) => Any::KvlistValue(common::KeyValueList { values: key_values(pairs) }),
    };
    common::AnyValue { value: Some(value) }
}

/// The id's bytes, or what was sent in its place.
fn span_id_or(id: i64, invalid: Hex) -> Vec<u8> {
    if SpanId(id).is_none() { invalid.0 } else { id.to_be_bytes().to_vec() }
}

fn spans(batch: &Batch, rows: &[usize]) -> Vec<trace::Span> {
    let span = |&row: &usize| {
        let descriptor = &batch.stream_of(row).descriptor;
        let details: SpanDetails = details::parse(batch.details.get(row));
        let events = details.events.into_iter().map(|event| trace::span::Event {
            time_unix_nano: event.time,
            name: event.name,
            attributes: key_values(event.attributes.parse()),
            dropped_attributes_count: event.dropped_attributes,
        });
        let links = details.links.into_iter().map(|link| trace::span::Link {
            trace_id: link.trace_id.0,
            span_id: link.span_id.0,
            trace_state: link.trace_state,
            attributes: key_values(link.attributes.parse()),
            dropped_attributes_count: link.dropped_attributes,
            flags: link.flags,
        });
        trace::Span {
            trace_id: batch.trace_id[row].0.to_vec(),
            span_id: batch.span_id[row].to_be_bytes().to_vec(),
            trace_state: details.trace_state,
            parent_span_id: span_id_or(batch.parent_id[row], details.invalid_parent_id),
            flags: descriptor.flags,
            name: descriptor.name.clone(),
            kind: descriptor.span.kind,
            start_time_unix_nano: batch.time[row] as u64,
            end_time_unix_nano: batch.time[row].wrapping_add(batch.duration[row]) as u64,
            attributes: key_values(batch.attributes_of(row)),
            dropped_attributes_count: details.dropped_attributes,
            events: events.collect(),
            dropped_events_count: details.dropped_events,
            links: links.collect(),
            dropped_links_count: details.dropped_links,
            status: Some(trace::Status {
                message: details.status_message,
                code: descriptor.span.status,
            }),
        }
    };
    rows.iter().map(span).collect()
}

fn log_records(batch: &Batch, rows: &[usize]) -> Vec<logs::LogRecord> {
    let log = |&row: &usize| {
        let Descriptor { name, flags, log, inferred, .. } = &*batch.stream_of(row).descriptor;
        let details: LogDetails = details::parse(batch.details.get(row));
        let (time, trace_id) = (batch.time[row], batch.trace_id[row]);
        let observed = time.wrapping_add(batch.observed_after[row]);
        let sent_time = if details.sent_time == 0 { time as u64 } else { details.sent_time };
        let span_id = if inferred.span_id { 0 } else { batch.span_id[row] };
        logs::LogRecord {
            time_unix_nano: if log.has_time { sent_time } else { 0 },
            observed_time_unix_nano: if log.has_observed_time { observed as u64 } else { 0 },
            severity_number: log.severity_number,
            severity_text: log.severity_text.clone(),
            body: (log.body != BodyKind::Absent).then(|| any_value(batch.body_of(row))),
            attributes: key_values(batch.attributes_of(row)),
            dropped_attributes_count: details.dropped_attributes,
            flags: *flags,
            trace_id: if trace_id.is_none() || inferred.trace_id {
                details.invalid_trace_id.0
            } else {
                trace_id.0.into()
            },
            span_id: span_id_or(span_id, details.invalid_span_id),
            event_name: name.clone(),
        }
    };
    rows.iter().map(log).collect()
}

fn metric_list(batch: &Batch, rows: &[usize]) -> Vec<metrics::Metric> {
    let by_metric = group(rows.iter().copied(), |row| {
        let Descriptor { name, metric, .. } = &*batch.stream_of(*row).descriptor;
        let texts = [name, &metric.unit, &metric.description, &metric.metadata.0];
        (texts, metric.kind, metric.temporality, metric.monotonic)
    });
    by_metric.iter().map(|rows| metric(batch, rows)).collect()
}

fn metric(batch: &Batch, rows: &[usize]) -> metrics::Metric {
    use metrics::metric::Data;
    let Descriptor { name, metric, .. } = &*batch.stream_of(rows[0]).descriptor;
    let aggregation_temporality = metric.temporality;
    let points = rows.iter().map(|row| Point::new(batch, *row));
    let data = match metric.kind {
        MetricKind::Gauge => {
            Data::Gauge(metrics::Gauge { data_points: points.map(Point::number).collect() })
        }
        MetricKind::Sum => Data::Sum(metrics::Sum {
            data_points: points.map(Point::number).collect(),
            aggregation_temporality,
            is_monotonic: metric.monotonic,
        }),
        MetricKind::Histogram => Data::Histogram(metrics::Histogram {
            data_points: points.map(Point::explicit).collect(),
            aggregation_temporality,
        }),
        MetricKind::ExponentialHistogram => {
            let data_points = points.map(Point::exponential).collect();
            Data::ExponentialHistogram(metrics::ExponentialHistogram {
                data_points,
                aggregation_temporality,
            })
        }
        MetricKind::Summary => {
            Data::Summary(metrics::Summary { data_points: points.map(Point::summary).collect() })
        }
    };
    metrics::Metric {
        name: name.clone(),
        description: metric.description.clone(),
        unit: metric.unit.clone(),
        metadata: key_values(metric.metadata.parse()),
        data: Some(data),
    }
}

struct Point<'a> {
    descriptor: &'a Descriptor,
    attributes: Vec<common::KeyValue>,
    start_time: u64,
    time: u64,
    value: f64,
    count: u64,
    exemplars: Vec<metrics::Exemplar>,
    details: PointDetails,
}

impl<'a> Point<'a> {
    fn new(batch: &'a Batch, row: usize) -> Self {
        use metrics::exemplar::Value::{AsDouble, AsInt};
        let mut details: PointDetails = details::parse(batch.details.get(row));
        let exemplars = details.exemplars.drain(..).map(|exemplar| metrics::Exemplar {
            filtered_attributes: key_values(exemplar.attributes.parse()),
            time_unix_nano: exemplar.time,
            span_id: exemplar.span_id.0,
            trace_id: exemplar.trace_id.0,
            value: exemplar.int.map(AsInt).or(exemplar.double.map(|double| AsDouble(double.0))),
        });
        Self {
            descriptor: &batch.stream_of(row).descriptor,
            attributes: key_values(batch.attributes_of(row)),
            start_time: batch.start_time[row] as u64,
            time: batch.time[row] as u64,
            value: batch.value[row],
            exemplars: exemplars.collect(),
            count: details.exact_count.unwrap_or(batch.value[row] as u64),
            details,
        }
    }

    fn number(self) -> metrics::NumberDataPoint {
        use metrics::number_data_point::Value::{AsDouble, AsInt};
        metrics::NumberDataPoint {
            attributes: self.attributes,
            start_time_unix_nano: self.start_time,
            time_unix_nano: self.time,
            exemplars: self.exemplars,
            flags: self.descriptor.flags,
            value: match self.descriptor.metric.number {
                NumberKind::Double => Some(AsDouble(self.value)),
                NumberKind::Int => Some(AsInt(self.details.exact_int.unwrap_or(self.value as i64))),
                NumberKind::Absent => None,
            },
        }
    }

    fn explicit(self) -> metrics::HistogramDataPoint {
        metrics::HistogramDataPoint {
            attributes: self.attributes,
            start_time_unix_nano: self.start_time,
            time_unix_nano: self.time,
            count: self.count,
            sum: self.details.sum.map(|sum| sum.0),
            bucket_counts: self.details.counts,
            explicit_bounds: self.descriptor.metric.bounds.iter().map(|bound| bound.0).collect(),
            exemplars: self.exemplars,
            flags: self.descriptor.flags,
            min: self.details.min.map(|min| min.0),
            max: self.details.max.map(|max| max.0),
        }
    }

    fn exponential(self) -> metrics::ExponentialHistogramDataPoint {
        let side = |side: details::Buckets| metrics::exponential_histogram_data_point::Buckets {
            offset: side.offset,
            bucket_counts: side.counts,
        };
        metrics::ExponentialHistogramDataPoint {
            attributes: self.attributes,
            start_time_unix_nano: self.start_time,
            time_unix_nano: self.time,
            count: self.count,
            sum: self.details.sum.map(|sum| sum.0),
            scale: self.details.scale,
            zero_count: self.details.zero_count,
            positive: self.details.positive.map(side),
            negative: self.details.negative.map(side),
            flags: self.descriptor.flags,
            exemplars: self.exemplars,
            min: self.details.min.map(|min| min.0),
            max: self.details.max.map(|max| max.0),
            zero_threshold: self.details.zero_threshold.0,
        }
    }

    fn summary(self) -> metrics::SummaryDataPoint {
        let quantiles = self.details.quantiles.iter().map(|(quantile, value)| {
            metrics::summary_data_point::ValueAtQuantile { quantile: quantile.0, value: value.0 }
        });
        metrics::SummaryDataPoint {
            attributes: self.attributes,
            start_time_unix_nano: self.start_time,
            time_unix_nano: self.time,
            count: self.count,
            sum: self.details.sum.unwrap_or_default().0,
            quantile_values: quantiles.collect(),
            flags: self.descriptor.flags,
        }
    }
}
