//! A question for the API, with the check of its answer.

use std::fmt::{Debug, Display};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, SecondsFormat};
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use serde::Serialize;
use serde_json::{Value, json};

use crate::time::Nanos;

#[derive(Clone, Debug, Serialize)]
pub struct Question {
    /// The route, which is under `/api/v1/` unless it starts with a slash.
    pub route: String,
    pub params: Vec<(String, String)>,
}

type Check = Box<dyn Fn(&Value) -> Result<()> + Send + Sync>;

pub struct Probe {
    pub name: String,
    pub question: Question,
    check: Check,
    /// The probe's form for a peer, in that peer's language.
    peers: Option<Box<Self>>,
}

impl Question {
    pub fn new(route: impl Into<String>) -> Self {
        Self { route: route.into(), params: Vec::new() }
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.params.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn during(self, from: Nanos, to: Nanos) -> Self {
        self.with("from", rfc3339(from)).with("to", rfc3339(to))
    }

    /// Whether the question is for one of the APIs that Grafana reads.
    pub fn is_grafanas(&self) -> bool {
        self.route.starts_with('/')
    }

    /// Parses an answer. Of a trace in protobuf, the checked fields are put where OTLP/JSON has
    /// them. A peer's JSON lines become the list `lines`.
    pub fn read(&self, body: &[u8]) -> Result<Value> {
        #[derive(Message)]
        struct Wrapped {
            #[prost(message, required, tag = "1")]
            trace: TracesData,
        }
        if self.route.starts_with("/select/") {
            let lines = serde_json::Deserializer::from_slice(body).into_iter();
            return Ok(json!({"lines": lines.collect::<Result<Vec<Value>, _>>()?}));
        } else if !self.route.contains("/traces/") || !self.is_grafanas() || body == b"null" {
            return Ok(serde_json::from_slice(body)?);
        }
        let resources = Wrapped::decode(body)?.trace.resource_spans.into_iter();
        let spans = resources.flat_map(|it| it.scope_spans).flat_map(|it| it.spans).map(|span| {
            json!({
                "spanId": hex::encode(span.span_id),
                "name": span.name,
                "startTimeUnixNano": span.start_time_unix_nano.to_string(),
                "endTimeUnixNano": span.end_time_unix_nano.to_string(),
            })
        });
        Ok(json!({"resourceSpans": [{"scopeSpans": [{"spans": Value::from_iter(spans)}]}]}))
    }

    /// Pairs the question with a check, which gets the answer's JSON, or `null` for a 404.
    pub fn probe(
        self,
        name: impl Into<String>,
        check: impl Fn(&Value) -> Result<()> + Send + Sync + 'static,
    ) -> Probe {
        Probe { name: name.into(), question: self, check: Box::new(check), peers: None }
    }
}

impl Probe {
    pub fn with_peer(self, peers: Self) -> Self {
        Self { peers: Some(Box::new(peers)), ..self }
    }

    pub fn into_peers(self) -> Option<Self> {
        self.peers.map(|probe| *probe)
    }

    pub fn check(&self, answer: &Value) -> Result<()> {
        ensure!(answer["partial"] != true, "the answer is partial");
        (self.check)(answer)
    }
}

pub fn rfc3339(time: Nanos) -> String {
    DateTime::from_timestamp_nanos(time as i64).to_rfc3339_opts(SecondsFormat::Nanos, true)
}

pub fn list<'a>(object: &'a Value, field: &str) -> Result<&'a [Value]> {
    Ok(object[field].as_array().with_context(|| format!("`{field}` is not a list"))?)
}

pub fn same<T: PartialEq<U> + Debug, U: Debug>(
    what: impl Display,
    got: T,
    expected: U,
) -> Result<()> {
    ensure!(got == expected, "{what} is {got:?}, not {expected:?}");
    Ok(())
}

/// The relative error that the API allows a percentile.
pub const PERCENTILE_ERROR: f64 = 0.01;
/// The relative error that the API allows a sum of floats.
pub const SUM_ERROR: f64 = 1e-9;

/// Checks that `got` is within `error` of `expected`, as a fraction of it.
pub fn near(what: impl Display, got: &Value, expected: f64, error: f64) -> Result<()> {
    let close = got.as_f64().is_some_and(|got| (got - expected).abs() <= error * expected.abs());
    ensure!(close, "{what} is {got}, not {expected}");
    Ok(())
}

/// Checks a chart's `points` against Unix milliseconds and values, in order.
pub fn same_points(
    what: impl Display,
    got: &Value,
    expected: &[(u64, f64)],
    error: f64,
) -> Result<()> {
    let points = got.as_array().with_context(|| format!("{what} has no points"))?;
    same(format_args!("the number of points of {what}"), points.len(), expected.len())?;
    points.iter().zip(expected).try_for_each(|(point, (time, value))| {
        same(format_args!("a time of {what}"), &point[0], time)?;
        near(format_args!("{what} at {time}"), &point[1], *value, error)
    })
}
