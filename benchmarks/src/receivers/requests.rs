//! Turns `fleet`'s OTLP into the requests of Prometheus and of Loki's clients.

use std::collections::BTreeMap;

use anyhow::Result;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::logs::v1::LogsData;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as Number;
use opentelemetry_proto::tonic::metrics::v1::{Metric, MetricsData};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::profile::{Plan, Profile, Signal};
use crate::time::SECOND;
use crate::wire::Wire;
use crate::{interrupt, show};

/// Prometheus's default `max_samples_per_send`. Lines are sent in the same numbers.
const REQUEST_ROWS: usize = 2000;

type Labels = BTreeMap<String, String>;
/// A time, a line and its structured metadata.
type Line = (u64, String, Labels);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    RemoteWrite,
    LokiProtobuf,
    LokiJson,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        ["Remote write 1.0", "Loki, protobuf", "Loki, JSON"][self as usize]
    }

    pub fn signal(self) -> Signal {
        if self == Self::RemoteWrite { Signal::Points } else { Signal::Logs }
    }

    pub fn route(self) -> &'static str {
        if self == Self::RemoteWrite { "/api/v1/write" } else { "/loki/api/v1/push" }
    }

    pub fn headers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::LokiJson => &[("content-type", "application/json")],
            _ => &[("content-type", "application/x-protobuf"), ("content-encoding", "snappy")],
        }
    }
}

pub struct Requests {
    pub protocol: Protocol,
    pub bodies: Vec<Vec<u8>>,
    pub rows: u64,
}

impl Requests {
    /// Makes the requests of at least `rows` samples or lines.
    pub fn of(protocol: Protocol, rows: u64) -> Result<Self> {
        let (signal, clock) = (protocol.signal(), Profile::Fleet.history(rows));
        let plan = Plan { signal, seed: 1, clock, levels: Vec::new(), repeats: 0 };
        let (mut generator, bar) =
            (Profile::Fleet.generator(&plan), show::progress("requests", rows));
        let (mut all, mut series) = (Self { protocol, bodies: Vec::new(), rows: 0 }, Vec::new());
        let snappy = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes);
        while all.rows < rows {
            interrupt::check()?;
            let otlp = &generator.request(REQUEST_ROWS as u64).protobuf[..];
            if protocol == Protocol::RemoteWrite {
                add_series(MetricsData::decode(otlp)?, &mut series);
                while series.len() >= REQUEST_ROWS {
                    all.bodies
                        .push(snappy(&Vec::from_iter(series.drain(..REQUEST_ROWS)).concat())?);
                    all.rows += REQUEST_ROWS as u64;
                }
            } else {
                let streams = streams(LogsData::decode(otlp)?);
                all.rows += streams.values().map(Vec::len).sum::<usize>() as u64;
                let is_json = protocol == Protocol::LokiJson;
                all.bodies.push(if is_json {
                    loki_json(&streams)
                } else {
                    snappy(&loki_protobuf(&streams))?
                });
            }
            bar.set_position(all.rows);
        }
        Ok(all)
    }
}

fn text(value: Option<&AnyValue>) -> String {
    match value.and_then(|it| it.value.as_ref()) {
        Some(Value::StringValue(text)) => text.clone(),
        Some(Value::IntValue(int)) => int.to_string(),
        Some(Value::DoubleValue(double)) => double.to_string(),
        Some(Value::BoolValue(bool)) => bool.to_string(),
        _ => String::new(),
    }
}

fn labels(attributes: &[KeyValue]) -> Labels {
    attributes.iter().map(|it| (it.key.replace('.', "_"), text(it.value.as_ref()))).collect()
}

/// The labels `job` and `instance` of a resource.
fn target(resource: Option<Resource>) -> Labels {
    let all = labels(&resource.unwrap_or_default().attributes);
    let first =
        |names: &[&str]| names.iter().find_map(|name| all.get(*name)).cloned().unwrap_or_default();
    let instance = first(&["service_instance_id", "k8s_pod_name", "host_name"]);
    [("job".into(), first(&["service_name"])), ("instance".into(), instance)].into()
}

/// Adds each sample as a `TimeSeries` of its own, as Prometheus sends it.
fn add_series(data: MetricsData, all: &mut Vec<Vec<u8>>) {
    for resource in data.resource_metrics {
        let target = target(resource.resource);
        for metric in resource.scope_metrics.iter().flat_map(|scope| &scope.metrics) {
            for_each_sample(metric, |suffix, mut own, time, value| {
                own.insert("__name__".into(), metric.name.replace('.', "_") + suffix);
                own.extend(target.clone());
                all.push(Wire::encode(|request| {
                    request.message(1, |series| {
                        own.iter().for_each(|pair| write_pair(series, 1, pair));
                        series.message(2, |sample| {
                            sample.double(1, value);
                            sample.varint(2, time / 1_000_000);
                        });
                    })
                }));
            });
        }
    }
}

/// Gives each sample's suffix, labels, time and value. A histogram becomes a classic one.
fn for_each_sample(metric: &Metric, mut take: impl FnMut(&str, Labels, u64, f64)) {
    let (suffix, numbers) = match &metric.data {
        Some(Data::Gauge(gauge)) => ("", &gauge.data_points[..]),
        Some(Data::Sum(sum)) => {
            (if sum.is_monotonic { "_total" } else { "" }, &sum.data_points[..])
        }
        _ => ("", &[][..]),
    };
    for point in numbers {
        let value = point.value.map_or(0.0, |it| match it {
            Number::AsDouble(double) => double,
            Number::AsInt(int) => int as f64,
        });
        take(suffix, labels(&point.attributes), point.time_unix_nano, value);
    }
    let Some(Data::Histogram(histogram)) = &metric.data else { return };
    for point in &histogram.data_points {
        let (own, time, mut total) = (labels(&point.attributes), point.time_unix_nano, 0);
        let bounds = point.explicit_bounds.iter().map(f64::to_string).chain(["+Inf".into()]);
        for (bound, count) in bounds.zip(&point.bucket_counts) {
            total += count;
            take(
                "_bucket",
                own.clone().into_iter().chain([("le".into(), bound)]).collect(),
                time,
                total as f64,
            );
        }
        take("_sum", own.clone(), time, point.sum());
        take("_count", own, time, point.count as f64);
    }
}

/// Sorts logs into streams by their source and level. Their attributes become structured metadata.
fn streams(data: LogsData) -> BTreeMap<Labels, Vec<Line>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for resource in data.resource_logs {
        let target = target(resource.resource);
        for log in resource.scope_logs.iter().flat_map(|scope| &scope.log_records) {
            let (mut stream, mut metadata) = (target.clone(), labels(&log.attributes));
            stream.insert("level".into(), log.severity_text.to_lowercase());
            metadata.extend(
                (!log.trace_id.is_empty()).then(|| ("trace_id".into(), hex::encode(&log.trace_id))),
            );
            all.entry(stream).or_default().push((
                log.time_unix_nano,
                text(log.body.as_ref()),
                metadata,
            ));
        }
    }
    all
}

fn write_pair(wire: &mut Wire, field: u32, (name, value): (&String, &String)) {
    wire.message(field, |pair| {
        pair.bytes(1, name);
        pair.bytes(2, value);
    });
}

fn loki_protobuf(streams: &BTreeMap<Labels, Vec<Line>>) -> Vec<u8> {
    let mut request = Wire::default();
    for (labels, lines) in streams {
        request.message(1, |stream| {
            let labels =
                Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value:?}")));
            stream.bytes(1, format!("{{{}}}", labels.join(", ")));
            for (time, line, metadata) in lines {
                stream.message(2, |entry| {
                    entry.message(1, |timestamp| {
                        timestamp.varint(1, time / SECOND);
                        timestamp.varint(2, time % SECOND);
                    });
                    entry.bytes(2, line);
                    metadata.iter().for_each(|pair| write_pair(entry, 3, pair));
                });
            }
        });
    }
    request.0
}

fn loki_json(streams: &BTreeMap<Labels, Vec<Line>>) -> Vec<u8> {
    let value = |(time, line, metadata): &Line| json!([time.to_string(), line, metadata]);
    let stream = |(labels, lines): (_, &Vec<Line>)| json!({"stream": labels, "values": Vec::from_iter(lines.iter().map(value))});
    json!({"streams": Vec::from_iter(streams.iter().map(stream))}).to_string().into_bytes()
}
