//! One function per route: it makes up a query, and holds the answer against the model's.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rand::prelude::*;
use serde_json::Value;

use super::conditions::term;
use super::meters::Instrument::{Exponential, Histogram, Rebucketed};
use super::meters::METRICS;
use super::workload::{Choices, DURATIONS_NS};
use super::world::{World, concatenate};
use crate::harness::{Context, Expect, Query, fields, items};
use crate::model::rules::logs::ids;
use crate::model::rules::throws::exceptions_in;
use crate::model::{Endpoint, ExceptionRow, LogFilter, Requests, Selection, TraceFilter, text};
use crate::otlp::{Request, Signal, assert_same_records};

pub type Check = fn(&mut World);

pub const ALL: &[Check] = &[
    services,
    overview,
    endpoints,
    endpoint_chart,
    traces,
    trace,
    exceptions,
    logs,
    log_volume,
    super::groups::aggregate,
    super::groups::patterns,
    metrics,
    metric_chart,
    increase_chart,
    attribute_keys,
    attribute_values,
    export,
];

pub fn status(world: &mut World) {
    let [spans, logs, points] = Signal::ALL.map(|signal| world.model.all(signal).count());
    let expected = fields!(rows: fields!(spans: spans, logs: logs, points: points));
    expected.assert(&world.get(&Query::new("status")));
}

pub fn services(world: &mut World) {
    let selection = any_selection(world).1;
    world.model.services(&selection).assert(&world.get(&selection.query("services")));
}

pub fn overview(world: &mut World) {
    let selection = world.selection_of(Signal::Traces);
    let (query, step_ms) = world.stepped(selection.query("overview"), &selection);
    world.model.overview(&selection, step_ms).assert(&world.get(&query));
}

pub fn endpoints(world: &mut World) {
    const ORDERS: [&str; 9] =
        ["count", "errors", "mean", "p50", "p95", "p99", "total", "last_seen", "name"];
    let selection = world.selection_of(Signal::Traces);
    let q = world.rng.maybe(3, &["get /", "ITEMS", "%_", "éCR", "{id}", "unmatched"]);
    let order = (!world.rng.one_in(10)).then(|| world.rng.pick(&ORDERS));
    let endpoints = world.model.endpoints(&selection, q);
    let expected: Vec<_> = endpoints.iter().map(|(key, spans)| spans.endpoint_row(key)).collect();

    let query = selection.query("endpoints").with_each("q", q).with_each("order", order);
    let mut rows = world.ranking(query, "endpoints", expected.len());

    // Percentiles are inexact, so the order is judged by the server's own figures.
    let order = order.unwrap_or("count");
    let rank = |row: &Value| {
        let figure = row.get(order).unwrap_or(&row[format!("{order}_ms")]);
        let (ascending, descending) =
            (figure.as_str().filter(|_| order == "name"), figure.as_str());
        let descending = Reverse((figure.as_f64(), descending.map(String::from)));
        (ascending.map(String::from), descending, endpoint(row))
    };
    assert!(rows.is_sorted_by_key(rank), "out of order: {rows:?}");
    rows.sort_by_key(endpoint);
    Expect::List(expected).assert(&rows.into());
}

pub fn endpoint_chart(world: &mut World) {
    let selection = world.selection_of(Signal::Traces);
    let metric = world.rng.maybe(1, &["p50", "p95", "p99", "count", "errors"]);
    let (metric, top) = (metric.filter(|_| !world.rng.one_in(8)), world.rng.maybe(2, &[1, 3, 100]));
    let q = world.rng.maybe(3, &["get", "E", "none such"]);
    let query = selection.query("endpoints/chart").with_each("q", q);
    let query = query.with_each("metric", metric).with_each("top", top);
    let (query, step_ms) = world.stepped(query, &selection);
    let answer = world.get(&query);
    let (metric, top) = (metric.unwrap_or("p95"), top.unwrap_or(5));

    // Endpoints within the error of a percentile may rank either way, so the server's choice is
    // followed, and must be one that the exact figures allow.
    let mut rest = world.model.endpoints(&selection, q);
    let mut expected = Vec::new();
    assert!(items(&answer["series"]).len() >= top.min(rest.len()), "too few series");
    for chosen in items(&answer["series"]).iter().take(top).map(endpoint) {
        let spans = rest.remove(&chosen).unwrap_or_else(|| panic!("no endpoint {chosen:?}"));
        let (value, error) = spans.measure(metric);
        for (other, (rival, rival_error)) in rest.iter().map(|(k, v)| (k, v.measure(metric))) {
            assert!(value + error >= rival - rival_error, "{other:?} ranks above {chosen:?}");
        }
        expected.push(fields!(points: spans.chart(metric, step_ms)));
    }
    if !rest.is_empty() && q.is_none() {
        let pooled = Requests(rest.into_values().flat_map(|spans| spans.0).collect());
        expected.push(fields!(service: "", name: "Other", points: pooled.chart(metric, step_ms)));
    }
    fields!(step_ms: step_ms, series: Expect::List(expected)).assert(&answer);
}

pub fn traces(world: &mut World) {
    const NAMES: [&str; 10] = [
        "SELECT",
        "select",
        "Écrire",
        "GET",
        "/items/{id}",
        "GET /items/{id}",
        "GET /cart",
        "/cart",
        "job {id}",
        "(unmatched)",
    ];
    let selection = world.selection_of(Signal::Traces);
    let rng = &mut world.rng;
    let filter = TraceFilter {
        name: rng.maybe(3, &NAMES),
        endpoint: rng.maybe(5, &NAMES),
        status: rng.maybe(3, &["error", "ok"]),
        min_duration_ns: rng.maybe(4, &DURATIONS_NS[..4]),
        max_duration_ns: rng.maybe(4, &DURATIONS_NS[2..]),
    };
    let query = (selection.query("traces"))
        .with_each("name", filter.name)
        .with_each("endpoint", filter.endpoint)
        .with_each("status", filter.status)
        .with_each("min_duration", filter.min_duration_ns.map(|ns| format!("{ns}ns")))
        .with_each("max_duration", filter.max_duration_ns.map(|ns| format!("{ns}ns")));
    let mut expected = world.model.traces(&selection, &filter);
    let (limit, pages) = world.pages(query, expected.len(), sometimes_write);

    let mut previous = u64::MAX;
    for row in concatenate(&pages, "traces", limit) {
        let known = expected.remove(row["trace_id"].as_str().unwrap());
        let (time, expected_row) = known.unwrap_or_else(|| panic!("repeated or extra: {row}"));
        assert!(time <= previous, "out of order: {row}");
        expected_row.assert(&row);
        previous = time;
    }
    assert!(expected.is_empty(), "missing traces: {expected:?}");
}

pub fn trace(world: &mut World) {
    let id = world.record(Signal::Traces).span().trace_id.clone();
    let answer = world.get(&Query::new(&format!("traces/{}", hex::encode(&id))));
    assert_same_records(&Request::from_json(&answer).records(), world.model.trace(&id));
}

pub fn exceptions(world: &mut World) {
    let thrown = world.model.records.iter().filter(|record| !exceptions_in(record).is_empty());
    let anchor = thrown.choose(&mut world.rng).cloned();
    let anchor = anchor.unwrap_or_else(|| world.record(Signal::Traces));
    let selection = world.selection(&anchor);
    let q = world.rng.maybe(2, &["timeout", "échec", "PAY FAILED", "after 1", "'gold'", "shop.py"]);
    let (all, step_ms) = world.stepped(selection.query("exceptions"), &selection);
    let mut expected = world.model.exceptions(&selection, q, step_ms);
    let mut rows = world.ranking(all.clone().with_each("q", q), "exceptions", expected.len());

    let word = |row: &Value, field| row[field].as_str().unwrap_or_default().to_owned();
    assert!(
        rows.is_sorted_by_key(|row| (Reverse(row["count"].as_u64()), word(row, "fingerprint")))
    );
    let fingerprints: BTreeSet<_> = rows.iter().map(|row| word(row, "fingerprint")).collect();
    assert_eq!(fingerprints.len(), rows.len(), "groups share a fingerprint");

    let texts = |row: &Value| ["service", "type", "message", "stacktrace"].map(|f| word(row, f));
    rows.sort_by_key(texts);
    expected.sort_by(|a, b| a.texts.cmp(&b.texts));
    for (row, expected) in rows.iter().zip(&expected) {
        let _context = Context(format!("row: {row}"));
        assert_eq!(texts(row), expected.texts);
        expected.figures.assert(row);
        match q {
            Some(_) => assert_messages(row, expected, q),
            None => assert_eq!(row.get("messages"), Some(&Value::Null)),
        }
    }

    if let Some((row, expected)) = rows.iter().zip(&expected).choose(&mut world.rng) {
        let alone = world.get(&all.with("fingerprint", word(row, "fingerprint")));
        fields!(total: 1, exceptions: Expect::List(vec![expected.figures.clone()])).assert(&alone);
        assert_messages(&alone["exceptions"][0], expected, None);
    }
}

/// Messages that are equally common may be listed either way.
fn assert_messages(row: &Value, expected: &ExceptionRow, q: Option<&str>) {
    let is_match = |it: &str| q.is_some_and(|q| it.to_lowercase().contains(&q.to_lowercase()));
    let mut unlisted = expected.messages.clone();
    let _context = Context(format!("{} against {unlisted:?}", row["messages"]));
    let mut counts = Vec::new();
    for listed in items(&row["messages"]) {
        let allowed =
            unlisted.remove(listed["message"].as_str().unwrap()).expect("a known message");
        let count = listed["count"].as_u64().unwrap() as usize;
        assert!(count > 0 && allowed.contains(&count), "{listed}");
        counts.push(count);
    }
    assert!((1..=5 + usize::from(q.is_some())).contains(&counts.len()));
    assert!(counts.is_sorted_by_key(Reverse));
    let fifth = counts.get(4).unwrap_or(&0);
    assert!(unlisted.values().all(|it| it.start() <= fifth), "a common message is missing");
    let shows_a_match =
        items(&row["messages"]).iter().any(|it| is_match(it["message"].as_str().unwrap()));
    assert!(shows_a_match || !unlisted.keys().any(|it| is_match(it)), "no message matches");
}

pub fn logs(world: &mut World) {
    let mut filter = log_filter(world);
    if filter.trace_id.is_some() && world.rng.random() {
        filter.selection.range = None;
    }
    let direction = world.rng.pick(&[None, Some("backward"), Some("forward"), Some("forward")]);
    let mut expected = world.model.logs(&filter);
    if direction != Some("forward") {
        expected.reverse();
    }
    let total = expected.len();
    let query = filter.query("logs").with_each("direction", direction);
    let (limit, pages) = world.pages(query, total, sometimes_write);
    Expect::List(expected).assert(&concatenate(&pages, "logs", limit).into());

    pages.iter().for_each(|page| fields!(total: total, total_exact: true).assert(page));
}

pub fn log_volume(world: &mut World) {
    let filter = log_filter(world);
    let mut by = vec!["absent", "code", "host", "http.status_code", "order.id", "scope.name"];
    by.retain(|_| world.rng.one_in(10));
    by.extend(["service", "severity"].into_iter().filter(|_| world.rng.one_in(3)));
    let query = filter.query("logs/volume").with_each("by", &by);
    let (query, step_ms) = world.stepped(query, &filter.selection);
    world.model.log_volume(&filter, &by, step_ms).assert(&world.get(&query));
}

pub fn metrics(world: &mut World) {
    let selection = world.selection_of(Signal::Metrics);
    let q = world.rng.maybe(3, &["LATENCY", ".", "lÄnge", "_"]);
    let expected = world.model.metrics(&selection, q);
    let rows =
        world.ranking(selection.query("metrics").with_each("q", q), "metrics", expected.len());
    Expect::List(expected).assert(&rows.into());
}

pub fn metric_chart(world: &mut World) {
    const AGGS: [&str; 10] =
        ["avg", "min", "max", "sum", "count", "last", "increase", "increase", "increase", "rate"];
    let selection = world.selection_of(Signal::Metrics);
    let mut by = vec!["absent", "host", "region", "request.id", "service", "shard"];
    by.retain(|_| world.rng.one_in(5));
    chart_of(world, selection, &AGGS, &by);
}

/// The charts of counters that the dashboard opens with.
pub fn increase_chart(world: &mut World) {
    let selection = Selection { conditions: Vec::new(), ..world.selection_of(Signal::Metrics) };
    let by = world.rng.pick(&[&[][..], &["service"]]);
    chart_of(world, selection, &["increase", "rate"], by);
}

/// With one of `aggs`, or a percentile.
fn chart_of(world: &mut World, selection: Selection, aggs: &[&str], by: &[&str]) {
    let rng = &mut world.rng;
    let (agg, candidates) = match rng.maybe(4, &["p50", "p90", "p95", "p99"]) {
        None => (rng.pick(aggs), METRICS.to_vec()),
        Some(percentile) => {
            let has_buckets = |kind| matches!(kind, Histogram | Rebucketed | Exponential);
            (percentile, METRICS.into_iter().filter(|metric| has_buckets(metric.1)).collect())
        }
    };
    let count = rng.random_range(1..=4);
    let names: BTreeSet<_> = candidates.choose_multiple(rng, count).map(|one| one.0).collect();

    let query = (selection.query("metrics/query"))
        .with_each("name", names.iter().rev())
        .with_each("agg", Some(agg).filter(|&agg| agg != "avg"))
        .with_each("by", by);
    let (query, step_ms) = world.stepped(query, &selection);
    let chart = |name| world.model.metric_chart(&selection, name, agg, by, step_ms);
    let series = Expect::from_iter(names.into_iter().flat_map(chart));
    fields!(step_ms: step_ms, series: series).assert(&world.get(&query));
}

pub fn attribute_keys(world: &mut World) {
    let (signal, selection) = any_selection(world);
    let expected = world.model.attribute_keys(signal, &selection);
    let query = selection.query("attributes").with("signal", signal.name());
    assert_commonest(world, query, "attributes", expected);
}

pub fn attribute_values(world: &mut World) {
    const KEYS: [&str; 12] = [
        "region",
        "host",
        "retries",
        "ratio",
        "cached",
        "big",
        "blob",
        "tags",
        "user.id",
        "order.id",
        "code",
        "request.id",
    ];
    let (signal, selection) = any_selection(world);
    let key = world.rng.pick(&KEYS);
    let expected = world.model.attribute_values(signal, &selection, key);
    let query = selection.query(&format!("attributes/{key}")).with("signal", signal.name());
    assert_commonest(world, query, "values", expected);
}

pub fn export(world: &mut World) {
    let (signal, mut selection) = any_selection(world);
    selection.range.take_if(|_| world.rng.one_in(4));
    let query = selection.query(&format!("export/{}", signal.name()));
    world.announce(&query);
    assert_same_records(&world.server.export(query), world.model.select(signal, &selection));
}

fn assert_commonest(world: &mut World, query: Query, list: &str, mut expected: Vec<Expect>) {
    let limit = world.rng.maybe(2, &[3, 10_000]);
    expected.truncate(limit.unwrap_or(50));
    Expect::List(expected).assert(&world.get(&query.with_each("limit", limit))[list]);
}

fn any_selection(world: &mut World) -> (Signal, Selection) {
    let signal = world.rng.pick(world.signals);
    (signal, world.selection_of(signal))
}

pub fn log_filter(world: &mut World) -> LogFilter {
    let anchor = world.record(Signal::Logs);
    let selection = world.selection(&anchor);
    let (log, rng) = (anchor.log(), &mut world.rng);
    // Any stretch of a body, in either case: word boundaries mean nothing to a search.
    let body: Vec<_> = log.body.as_ref().map(text).unwrap_or_default().chars().collect();
    let skipped = rng.random_range(0..=body.len());
    let part: String = body.iter().skip(skipped).take(rng.random_range(1..14)).collect();
    let searches = [part.to_uppercase(), part, rng.pick(&["payment", "%", "a_b", "жук"]).into()];
    let terms = rng.pick(&[0, 0, 0, 1, 1, 1, 2, 3]);
    LogFilter {
        selection,
        search: (0..terms).map(|_| term(rng, &anchor)).collect(),
        q: rng.maybe(3, &searches).filter(|q| !q.is_empty()),
        min_severity: rng.maybe(3, &["0", "1", "10", "24", "info", "WARN", "error"]),
        trace_id: Some(ids(log).0).filter(|id| !id.is_empty() && rng.one_in(4)),
    }
}

/// What arrives after the first page, late data included, must not show on the others.
fn sometimes_write(world: &mut World) {
    if world.rng.one_in(3) {
        world.write();
    }
}

fn endpoint(row: &Value) -> Endpoint {
    (row["service"].as_str().unwrap().into(), row["name"].as_str().unwrap().into())
}
