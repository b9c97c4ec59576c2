//! Export requests, and their nesting and flattening.

use std::rc::Rc;

use prost::Message;
use serde_json::Value;

use super::json::Json;
use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Traces,
    Logs,
    Metrics,
}

impl Signal {
    pub const ALL: [Self; 3] = [Self::Traces, Self::Logs, Self::Metrics];

    pub fn name(self) -> &'static str {
        ["traces", "logs", "metrics"][self as usize]
    }

    /// What `status` calls its records.
    pub fn records(self) -> &'static str {
        ["spans", "logs", "points"][self as usize]
    }

    pub fn grpc_path(self) -> &'static str {
        match self {
            Self::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Self::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        }
    }
}

/// OTLP defines these messages to have the fields of the three `Export…ServiceRequest`s.
#[derive(Clone, Debug)]
pub enum Request {
    Traces(TracesData),
    Logs(LogsData),
    Metrics(MetricsData),
}

/// Nests `$records` under one resource and scope for each run that shares an origin.
macro_rules! nest {
    ($records:expr, $resources:ident.$scopes:ident: $scope:ident.$items:ident = $collect:expr) => {
        $records
            .chunk_by(|a, b| a.origin == b.origin)
            .map(|run| $resources {
                resource: run[0].origin.resource.clone(),
                schema_url: run[0].origin.resource_schema_url.clone(),
                $scopes: vec![$scope {
                    scope: run[0].origin.scope.clone(),
                    schema_url: run[0].origin.scope_schema_url.clone(),
                    $items: $collect(run),
                }],
            })
            .collect()
    };
}

macro_rules! flatten {
    ($resources:expr, $scopes:ident.$items:ident, $split:expr) => {{
        let mut records = Vec::new();
        for resource in $resources {
            for scope in &resource.$scopes {
                let origin = Rc::new(Origin {
                    resource: resource.resource.clone(),
                    resource_schema_url: resource.schema_url.clone(),
                    scope: scope.scope.clone(),
                    scope_schema_url: scope.schema_url.clone(),
                });
                let items = scope.$items.iter().cloned().flat_map($split);
                records.extend(items.map(|item| Record { origin: origin.clone(), item }));
            }
        }
        records
    }};
}

impl Request {
    /// A request that holds these records, all of one signal, in this order.
    pub fn of(records: &[Record]) -> Self {
        let spans = |run: &[Record]| run.iter().map(|record| record.span().clone()).collect();
        let logs = |run: &[Record]| run.iter().map(|record| record.log().clone()).collect();
        let points = |run: &[Record]| run.iter().map(|record| record.metric().clone()).collect();
        match records[0].signal() {
            Signal::Traces => Self::Traces(TracesData {
                resource_spans: nest!(records, ResourceSpans.scope_spans: ScopeSpans.spans = spans),
            }),
            Signal::Logs => Self::Logs(LogsData {
                resource_logs: nest!(
                    records, ResourceLogs.scope_logs: ScopeLogs.log_records = logs
                ),
            }),
            Signal::Metrics => Self::Metrics(MetricsData {
                resource_metrics: nest!(
                    records, ResourceMetrics.scope_metrics: ScopeMetrics.metrics = points
                ),
            }),
        }
    }

    pub fn records(&self) -> Vec<Record> {
        match self {
            Self::Traces(data) => {
                flatten!(&data.resource_spans, scope_spans.spans, |span| [Item::Span(span)])
            }
            Self::Logs(data) => {
                flatten!(&data.resource_logs, scope_logs.log_records, |log| [Item::Log(log)])
            }
            Self::Metrics(data) => flatten!(&data.resource_metrics, scope_metrics.metrics, points),
        }
    }

    pub fn signal(&self) -> Signal {
        match self {
            Self::Traces(_) => Signal::Traces,
            Self::Logs(_) => Signal::Logs,
            Self::Metrics(_) => Signal::Metrics,
        }
    }

    pub fn to_protobuf(&self) -> Vec<u8> {
        match self {
            Self::Traces(data) => data.encode_to_vec(),
            Self::Logs(data) => data.encode_to_vec(),
            Self::Metrics(data) => data.encode_to_vec(),
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Traces(data) => data.write(),
            Self::Logs(data) => data.write(),
            Self::Metrics(data) => data.write(),
        }
    }

    /// The document's top-level key tells its signal.
    pub fn from_json(json: &Value) -> Self {
        match (TracesData::read(json), LogsData::read(json)) {
            (traces, _) if !traces.is_default() => Self::Traces(traces),
            (_, logs) if !logs.is_default() => Self::Logs(logs),
            _ => Self::Metrics(MetricsData::read(json)),
        }
    }
}

fn points(mut metric: Metric) -> Vec<Item> {
    let Some(mut data) = metric.data.take() else { return Vec::new() };
    let mut points = Vec::new();
    while with_data!(&data, data => !data.data_points.is_empty()) {
        let mut first = data.clone();
        with_data!(&mut first, first => first.data_points.truncate(1));
        with_data!(&mut data, rest => drop(rest.data_points.remove(0)));
        points.push(Item::Point(Metric { data: Some(first), ..metric.clone() }));
    }
    points
}
