//! Examples of each rule in `docs/rules.md`, asked of open partitions and of sealed ones.

mod attributes;
mod counters;
mod endpoints;
mod grafana;
mod levels;
mod logs;
mod metrics;
mod requests;
mod search;
mod stacks;
mod throws;
mod traces;

use serde_json::Value;

use super::awkward_values::stored_then_sealed;
use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

/// The records of a service. A table gives each of its rows a service, named for what it shows.
fn of_service(name: &str, items: impl IntoIterator<Item = impl Into<Item>>) -> Vec<Record> {
    records_from(&origin(vec![attr("service.name", name)]), items)
}

/// A server span that is the root of trace `number`.
fn request(number: u64, name: &str, attributes: Vec<KeyValue>) -> Span {
    Span { name: name.into(), kind: SpanKind::Server.into(), attributes, ..span(number) }
}

fn child_of(parent: &Span, span: Span) -> Span {
    Span { trace_id: parent.trace_id.clone(), parent_span_id: parent.span_id.clone(), ..span }
}

fn with_status(code: StatusCode, span: Span) -> Span {
    Span { status: Some(Status { code: code.into(), message: String::new() }), ..span }
}

fn log_with(body: impl IntoAny, attributes: Vec<KeyValue>) -> LogRecord {
    LogRecord { attributes, ..log(body) }
}

/// The logs, each as many seconds after [`T0`] as its place in the list, which starts at 1.
fn numbered(logs: impl IntoIterator<Item = LogRecord>) -> Vec<Record> {
    records((1..).zip(logs).map(|(at, log)| LogRecord { time_unix_nano: T0 + at * SECOND, ..log }))
}

/// The attributes of an exception, but for those that are empty.
fn thrown(kind: &str, message: &str, stack: &str) -> Vec<KeyValue> {
    let all = [("type", kind), ("message", message), ("stacktrace", stack)].into_iter();
    let given = all.filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| attr(&format!("exception.{name}"), value)).collect()
}

/// The span with one more exception, which has no time of its own.
fn throwing(attributes: Vec<KeyValue>, mut span: Span) -> Span {
    span.events.push(Event { name: "exception".into(), attributes, ..Default::default() });
    span
}

/// The places of the [`numbered`] logs that one parameter finds. The volume must count as many.
#[track_caller]
fn logs_found(server: &Server, name: &str, value: &str) -> Vec<u64> {
    let query = |route| Query::first_day(route).with(name, value);
    let times = server.column(query("logs").with("direction", "forward"), "logs", "time");
    let place = |time: &Value| (1..=50).find(|at| *time == rfc3339(T0 + at * SECOND)).unwrap();
    let found = Vec::from_iter(items(&times).iter().map(place));
    let volume = server.column(query("logs/volume"), "series", "points");
    assert_eq!(items(&volume).iter().map(sum).sum::<f64>(), found.len() as f64, "{value}");
    found
}

/// The numbers of the traces that a query lists, in its order.
#[track_caller]
fn traces_found(server: &Server, query: Query) -> Vec<u64> {
    let ids = server.column(query, "traces", "trace_id");
    items(&ids).iter().map(|id| u64::from_str_radix(id.as_str().unwrap(), 16).unwrap()).collect()
}

/// The total of a chart's points.
fn sum(points: &Value) -> f64 {
    items(points).iter().map(|point| point[1].as_f64().unwrap()).sum()
}

/// Fails with every row of a table whose answer is not the expected one.
#[track_caller]
fn assert_rows<T: PartialEq + std::fmt::Debug>(rows: impl IntoIterator<Item = (String, T, T)>) {
    let wrong = rows.into_iter().filter(|(_, actual, expected)| actual != expected);
    let wrong = String::from_iter(
        wrong.map(|(row, actual, expected)| format!("{row:?}: {actual:?}, not {expected:?}\n")),
    );
    assert!(wrong.is_empty(), "\n{wrong}");
}
