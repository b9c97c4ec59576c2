//! Reads that would outgrow the memory: each answers with what fits, and says that it is cut or has
//! a rest.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use opentelemetry_proto::tonic::trace::v1::span::Event;
use serde_json::{Value, json};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    pages_of_wide_logs_are_cut_and_miss_nothing,
    completion_over_wide_values_is_cut,
    a_huge_trace_is_cut_but_searches_count_all_its_spans,
    long_stack_traces_are_shortened,
    lists_of_wide_series_are_cut,
    a_flood_of_endpoints_has_an_exact_top_and_rest,
    a_flood_of_exceptions_has_an_exact_top_and_rest,
    a_flood_of_services_has_a_rest,
);

/// Queries share 32 MiB, and an answer is cut at 4 MiB. The budgets alone decide, and not what this
/// build happens to have resident.
const SMALL: &str = "--memory-limit 128MiB CLIFFLESS_TEST_FAILPOINT=memory-ample,0";
const ANSWER_BYTES_MAX: usize = 5 << 20;
const DAY: &str = "start=1709942400&end=1710028800";

/// The answer to a whole path, which must succeed and be small.
#[track_caller]
fn bounded(server: &Server, path: impl Display) -> Value {
    let (status, body) = server.fetch(&path.to_string());
    assert!(
        status == 200 && body.len() < ANSWER_BYTES_MAX,
        "{path}: {status}, {} bytes: {body:.300}",
        body.len()
    );
    serde_json::from_str(&body).unwrap()
}

#[track_caller]
fn page(server: &Server, query: Query) -> Value {
    bounded(server, format!("/api/v1/{query}"))
}

fn all_pages(server: &Server, query: &Query) -> Vec<Value> {
    let next = |last: &Value| {
        Some(page(server, query.clone().with("cursor", last["next_cursor"].as_str()?)))
    };
    std::iter::successors(Some(page(server, query.clone())), next).collect()
}

fn store_each(
    server: &Server,
    numbers: RangeInclusive<u64>,
    at_once: usize,
    make: impl Fn(u64) -> Vec<Record>,
) {
    for numbers in Vec::from_iter(numbers).chunks(at_once) {
        server.store(&Vec::from_iter(numbers.iter().copied().flat_map(&make)));
    }
}

/// A text of about `bytes` that starts with `number` and a space.
fn wide(number: u64, bytes: usize) -> String {
    format!("{number} {}", "w".repeat(bytes))
}

#[track_caller]
fn assert_warns(answer: &Value) {
    assert!(answer["warnings"][0].as_str().is_some_and(|warning| warning.contains("cut")));
}

#[track_caller]
fn assert_incomplete(answer: &Value) {
    assert!(answer["metrics"]["completedJobs"].as_u64() < answer["metrics"]["totalJobs"].as_u64());
}

/// The wide logs lie together among narrow ones, in one block.
fn pages_of_wide_logs_are_cut_and_miss_nothing(engine: Engine) {
    let mut server = Server::with_flags(engine, SMALL);
    let sized = |bytes| move |number| records([log(wide(number, bytes))]);
    store_each(&server, 1..=500, 500, sized(1));
    store_each(&server, 501..=540, 2, sized(1 << 20));
    store_each(&server, 541..=1000, 500, sized(1));
    for direction in ["forward", "backward"] {
        let query = Query::first_day("logs").with("limit", 1000).with("direction", direction);
        let pages = all_pages(&server, &query);
        let logs = pages.iter().flat_map(|page| items(&page["logs"]));
        let number = |log: &Value| log["body"].as_str()?.split_once(' ')?.0.parse::<u64>().ok();
        let mut numbers = Vec::from_iter(logs.filter_map(number));
        if direction == "backward" {
            numbers.reverse();
        }
        assert_eq!(numbers, Vec::from_iter(1..=1000));
        for (index, page) in (1..).zip(&pages) {
            fields!(cut: index < pages.len(), partial: false, total: 1000).assert(page);
        }
        server.restart();
    }
    let all = "query=%7Bservice_name%3D%22shop%22%7D";
    let lines = bounded(&server, format!("/loki/api/v1/query_range?{all}&limit=1000&{DAY}"));
    assert_warns(&lines);
    assert_eq!(items(&lines["data"]["result"][0]["values"]).len(), 463);
    assert_warns(&bounded(&server, format!("/loki/api/v1/detected_fields?{all}&{DAY}")));
    assert_eq!(server.export_all().len(), 1000);
}

fn completion_over_wide_values_is_cut(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    store_each(&server, 1..=400, 20, |number| {
        records([Span { attributes: vec![attr("prompt", wide(number, 100_000))], ..span(number) }])
    });
    let keys = page(&server, Query::first_day("attributes"));
    assert_eq!((&keys["cut"], &keys["attributes"][0]["key"]), (&true.into(), &"prompt".into()));
    let values = page(&server, Query::first_day("attributes/prompt").with("limit", 1000));
    assert!(values["cut"] == true && items(&values["values"]).len() > 30);
    let tags = bounded(&server, format!("/tempo/api/v2/search/tag/span.prompt/values?{DAY}"));
    assert_incomplete(&tags);
    assert!(items(&tags["tagValues"]).len() > 30);

    let traces =
        page(&server, Query::first_day("traces").with("attr", "prompt!=x").with("limit", 400));
    assert!(traces["cut"] == false && items(&traces["traces"]).len() == 400);
    let any_prompt = "q=%7Bspan.prompt!%3D%22x%22%7D";
    assert_incomplete(&bounded(&server, format!("/tempo/api/search?{any_prompt}&limit=400&{DAY}")));
}

fn a_huge_trace_is_cut_but_searches_count_all_its_spans(engine: Engine) {
    const SPANS: u64 = 70_000;
    let server = Server::with_flags(engine, SMALL);
    // The root comes last, as it ends last.
    store_each(&server, 1..=SPANS, 5000, |sent| {
        let number = SPANS + 1 - sent;
        let parent_span_id = if number == 1 { Vec::new() } else { span(1).span_id };
        let name = if number == 1 { "root" } else { "work" }.into();
        records([Span { trace_id: span(1).trace_id, parent_span_id, name, ..span(number) }])
    });
    let trace = page(&server, Query::new(&format!("traces/{:032x}", 1)));
    let spans = items(&trace["resourceSpans"][0]["scopeSpans"][0]["spans"]);
    assert!(trace["cut"] == true && spans.len() > 10_000);
    assert!((1..).zip(spans).all(|(number, span)| span["spanId"] == format!("{number:016x}")));
    assert_eq!(bounded(&server, "/tempo/api/v2/traces/1")["status"], "PARTIAL");

    let duration_ms = (SPANS - 1) * 1000 + 10;
    fields!(name: "root", spans: SPANS, duration_ms: duration_ms)
        .assert(&page(&server, Query::first_day("traces"))["traces"][0]);
    let found = &bounded(&server, format!("/tempo/api/search?{DAY}"))["traces"][0];
    fields!(rootTraceName: "root", durationMs: duration_ms).assert(found);
    assert_eq!(found["spanSets"][0]["matched"], SPANS);
    assert_eq!(found["spanSets"][0]["spans"][2]["spanID"], format!("{:016x}", 3));
}

/// A word for each number, as numbers are masked in endpoints and in exceptions.
fn word(number: u64) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'g')).collect()
}

fn long_stack_traces_are_shortened(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    store_each(&server, 1..=40, 2, |number| {
        let stack = attr("exception.stacktrace", wide(number, 1 << 20));
        records([LogRecord {
            attributes: vec![attr("exception.type", word(number)), stack],
            ..log("")
        }])
    });
    let all = page(&server, Query::first_day("exceptions"));
    assert!(all["cut"] == true && items(&all["exceptions"]).len() == 40);
    let one = page(&server, Query::first_day("exceptions").with("q", word(37)));
    fields!(cut: false, total: 1).assert(&one);
    assert!(one["exceptions"][0]["stacktrace"] == wide(37, 1 << 20));
}

/// The metrics' series are more than all queries may hold together.
fn lists_of_wide_series_are_cut(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    let pod = |number| origin(vec![attr("k8s.pod.name", wide(number, 50_000))]);
    store_each(&server, 1..=120, 20, |number| records_from(&pod(number), [log("")]));
    store_each(&server, 1..=400, 20, |id| {
        let point =
            NumberDataPoint { attributes: vec![attr("id", wide(id, 50_000))], ..number(0, 1.0) };
        records([Metric { description: wide(id, 50_000), ..gauge(&word(id), point) }])
    });
    for route in [
        "loki/api/v1/series?",
        "loki/api/v1/label/k8s_pod_name/values?",
        "prometheus/api/v1/series?match[]=%7Bjob%3D%22shop%22%7D&",
        "prometheus/api/v1/label/id/values?",
        "prometheus/api/v1/metadata?",
    ] {
        assert_warns(&bounded(&server, format!("/{route}{DAY}")));
    }
    assert_eq!(page(&server, Query::first_day("metrics").with("limit", 1000))["cut"], true);
    fields!(cut: false, total: 1)
        .assert(&page(&server, Query::first_day("metrics").with("q", word(317))));
}

const FLOOD: u64 = 12_000;

/// Adds up a field over every page of a list, and its rest. No item may come twice.
fn sum_with_rest(server: &Server, query: Query, [list, key, field]: [&str; 3]) -> u64 {
    let pages = all_pages(server, &query.with("limit", 1000));
    let all = Vec::from_iter(pages.iter().flat_map(|page| items(&page[list])));
    assert_eq!(BTreeSet::from_iter(all.iter().map(|item| item[key].as_str())).len(), all.len());
    all.into_iter().chain([&pages[0]["rest"]]).map(|item| item[field].as_u64().unwrap()).sum()
}

/// `late` is at first too rare for the top, so its first span is pooled.
fn a_flood_of_endpoints_has_an_exact_top_and_rest(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    store_each(&server, 1..=FLOOD + 100, 2000, |number| {
        let name = if number == 1 || number > FLOOD {
            "late".into()
        } else {
            format!("job {}", word(number))
        };
        let slow = if number == 9876 { SECOND } else { 0 };
        let end_time_unix_nano = span(number).end_time_unix_nano + slow;
        records([Span { name, end_time_unix_nano, ..span(number) }])
    });
    let all = || Query::first_day("endpoints");
    let first = |query| page(&server, query)["endpoints"][0].clone();
    fields!(name: "late", count: 101).assert(&first(all()));
    fields!(name: format!("job {}", word(9876))).assert(&first(all().with("order", "p95")));
    fields!(name: format!("job {}", word(10))).assert(&first(all().with("order", "name")));
    let counted = |query| sum_with_rest(&server, query, ["endpoints", "name", "count"]);
    assert_eq!([counted(all()), counted(all().with("q", "JOB"))], [FLOOD + 100, FLOOD - 1]);
    fields!(total: 1, rest: Value::Null)
        .assert(&page(&server, all().with("q", format!("job {}", word(9999)))));

    let chart = page(
        &server,
        Query::first_day("endpoints/chart")
            .with("metric", "count")
            .with("top", 1)
            .with("step", "1d"),
    );
    let lines = items(&chart["series"])
        .iter()
        .map(|line| json!([line["name"], line["points"][0][1].as_f64()]));
    assert_eq!(Value::from_iter(lines), json!([["late", 101.0], ["Other", (FLOOD - 1) as f64]]));
}

fn a_flood_of_exceptions_has_an_exact_top_and_rest(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    let thrown = |message: &str| vec![attr("exception.message", message)];
    store_each(&server, 1..=FLOOD + 100, 2000, |number| {
        let message = if number == 1 || number > FLOOD {
            "late".into()
        } else {
            format!("no <{}>", word(number))
        };
        records([LogRecord { attributes: thrown(&message), ..log("") }])
    });
    let event = Event { name: "exception".into(), attributes: thrown("late"), ..Event::default() };
    server.store(&records([Span { events: vec![event], ..span(1) }]));

    assert_eq!(page(&server, Query::first_day("overview"))["totals"]["exceptions"], FLOOD + 101);
    let all = || Query::first_day("exceptions");
    fields!(message: "late", count: 102).assert(&page(&server, all())["exceptions"][0]);
    let counted = |query| sum_with_rest(&server, query, ["exceptions", "fingerprint", "count"]);
    assert_eq!([counted(all()), counted(all().with("q", "no <"))], [FLOOD + 101, FLOOD - 1]);
    for message in [2, 5000, FLOOD].map(|number| format!("no <{}>", word(number))) {
        let found = page(&server, all().with("q", &message));
        fields!(total: 1, rest: Value::Null).assert(&found);
        fields!(message: message, count: 1).assert(&found["exceptions"][0]);
    }
}

fn a_flood_of_services_has_a_rest(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    store_each(&server, 1..=FLOOD, 1000, |number| {
        records_from(&origin(vec![attr("service.name", word(number))]), [log("")])
    });
    assert_eq!(
        sum_with_rest(&server, Query::first_day("services"), ["services", "name", "logs"]),
        FLOOD
    );
    assert_warns(&bounded(&server, format!("/loki/api/v1/label/service_name/values?{DAY}")));
}
