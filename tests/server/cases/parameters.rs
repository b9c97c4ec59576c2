//! How queries are spelled, and how they fail.

use serde_json::{Value, json};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    a_bad_parameter_is_named,
    unknown_routes_traces_and_methods_are_errors,
    times_have_four_spellings,
    lists_hold_fifty_items_by_default,
    a_deadline_cuts_lists_short_and_fails_aggregates,
);

#[track_caller]
fn assert_error((status, body): (u16, Value), expected: (u16, &str), mentions: &str) {
    assert_eq!((status, body["error"]["code"].as_str().unwrap_or_default()), expected, "{body}");
    assert!(body["error"]["message"].as_str().unwrap().contains(mentions), "{body}");
}

fn a_bad_parameter_is_named(engine: Engine) {
    let server = Server::start(engine);
    let summary = SummaryDataPoint { time_unix_nano: T0, ..Default::default() };
    let summary = metric("pauses", Data::Summary(Summary { data_points: vec![summary] }));
    server.store(&records([gauge("load", number(0, 1.0)), summary]));

    let assert_named = |query: &str, name| {
        let _context = Context(query.into());
        assert_error(server.try_get(query), (400, "bad_parameter"), name);
    };
    // In each, the last parameter is at fault.
    for query in [
        "logs?from=yesterday",
        "logs?to=now-soon",
        "logs?to=2024-01-01T00:00:00Z&from=2024-01-02T00:00:00Z",
        "logs?limit=-1",
        "logs?limit=10001",
        "logs?cursor=nonsense",
        "logs?attr=",
        "logs?attr=n%3Etwo",
        "logs?attr=%22unclosed",
        "logs?direction=sideways",
        "logs?min_severity=25",
        "logs?min_severity=loud",
        "logs?trace_id=abc",
        "logs/volume?step=0s",
        "logs/volume?step=999us",
        "logs/volume?from=0&to=11001&step=1s",
        "services?attr=",
        "overview?attr=n%3Etwo",
        "logs?search=/(/",
        "exceptions?fingerprint=xyz",
        "endpoints?order=size",
        "endpoints/chart?metric=p42",
        "endpoints/chart?top=101",
        "traces?status=fine",
        "traces?min_duration=long",
        "traces?max_duration=-1s",
        "metrics/query?name=load&agg=median",
        "metrics/query?name=load&from=0&agg=p50",
        "metrics/query?name=pauses&from=0&agg=p50",
        "attributes?signal=profiles",
        "export/logs?limit=1",
    ] {
        let last = query.rsplit(['?', '&']).next().unwrap();
        assert_named(query, last.split('=').next().unwrap());
    }
    assert_named("metrics/query", "name");
    assert_named("traces/xyz", "id");
    for route in RANGED_ROUTES.into_iter().chain(["status", "metrics/query", "export/traces"]) {
        let name = Some("load").filter(|_| route == "metrics/query");
        assert_named(
            &Query::new(route).with_each("name", name).with("colour", 1).to_string(),
            "colour",
        );
    }
    server.get("logs/volume?from=0&to=11000&step=1s");
}

fn unknown_routes_traces_and_methods_are_errors(engine: Engine) {
    let server = Server::start(engine);
    server.store(&records([span(1)]));
    let unknown_trace = format!("traces/{:032x}", 2);
    for route in ["spans", "export/profiles", &unknown_trace] {
        assert_error(server.try_get(route), (404, "not_found"), "");
    }
    let mut response =
        server.agent.post(format!("{}/api/v1/logs", server.http_url)).send("").unwrap();
    let body = serde_json::from_slice(&response.body_mut().read_to_vec().unwrap()).unwrap();
    assert_error((response.status().as_u16(), body), (405, "method_not_allowed"), "GET");
}

fn times_have_four_spellings(engine: Engine) {
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let at = |time_unix_nano, body| LogRecord { time_unix_nano, ..log(body) };
    let server = Server::start(engine);
    server.store(&records([
        at(T0, "whole"),
        at(T0 + 500 * MILLISECOND + 1, "fraction"),
        at(now - 90 * MINUTE, "old"),
        at(now - 30 * MINUTE, "recent"),
        at(now + HOUR, "future"),
    ]));
    for (range, expected) in [
        ("", json!(["recent"])),
        ("to=now-1h", json!(["old"])),
        ("from=now-2h&to=now", json!(["recent", "old"])),
        ("to=1709942400", json!([])),
        ("to=1709942400.500000001", json!(["whole"])),
        ("from=1709942400.500000001&to=1709942401", json!(["fraction"])),
        ("from=2024-03-09T01:00:00%2B01:00&to=2024-03-09T00:00:00.5Z", json!(["whole"])),
    ] {
        assert_eq!(server.column(format!("logs?{range}"), "logs", "body"), expected, "{range}");
    }
}

fn lists_hold_fifty_items_by_default(engine: Engine) {
    let server = Server::start(engine);
    server.store(&records((1..=51).map(|n| Span { name: format!("job {n}"), ..span(n) })));
    server.store(&records((1..=51).map(log)));
    server.store(&records((1..=51).map(|n| gauge(&format!("m{n}"), number(0, 0.0)))));
    for list in ["traces", "endpoints", "logs", "metrics"] {
        let first = server.get(Query::first_day(list));
        // The cursor carries the range, so the default one does not apply.
        let last =
            server.get(Query::new(list).with("cursor", first["next_cursor"].as_str().unwrap()));
        assert_eq!([items(&first[list]).len(), items(&last[list]).len()], [50, 1], "{list}");
        assert_eq!(last.get("next_cursor"), Some(&Value::Null));
    }
}

/// Where the deadline falls is up to the machine, so this asserts what must hold wherever it does.
fn a_deadline_cuts_lists_short_and_fails_aggregates(engine: Engine) {
    let server = Server::with_flags(engine, "--query-timeout 1us --partition-size 16KiB");
    let is_needle = |number: &u64| number.is_multiple_of(40);
    let word = |number| if is_needle(&number) { "needle" } else { "hay" };
    for batch in 0..4 {
        let numbers = 100 * batch + 1..=100 * batch + 100;
        server.store(&records(numbers.clone().map(|n| Span { name: word(n).into(), ..span(n) })));
        server.store(&records(numbers.map(|n| log(format!("{} {n:0100}", word(n))))));
    }
    let needles = || (1..=400).rev().filter(is_needle);
    let searches = [
        ("logs", "q", "body", Vec::from_iter(needles().map(|n| format!("needle {n:0100}")))),
        ("traces", "name", "trace_id", Vec::from_iter(needles().map(|n| format!("{n:032x}")))),
    ];
    for (list, parameter, field, expected) in searches {
        let query = Query::first_day(list).with(parameter, "needle");
        let (mut found, mut cursor) = (Vec::new(), None::<String>);
        for page_number in 0.. {
            assert!(page_number <= 400, "the cursor of {list} makes no progress");
            let page = server.get(query.clone().with_each("cursor", &cursor));
            found.extend(items(&page[list]).iter().map(|item| item[field].clone()));
            cursor = page["next_cursor"].as_str().map(String::from);
            assert_eq!(page["partial"] == true, cursor.is_some(), "{page}");
            if cursor.is_none() {
                break;
            }
        }
        assert_eq!(found, expected);
    }

    match server.try_get(Query::first_day("endpoints").with("attr", "region!=eu")) {
        (200, answer) => assert_eq!(answer["endpoints"][0]["count"], 390),
        failure => assert_error(failure, (504, "query_timeout"), "--query-timeout"),
    }
    assert_eq!(server.export_all().len(), 800, "an export has no deadline");
}

#[test]
fn completion_can_keep_to_one_metric() {
    let server = Server::start(Engine("sqlite"));
    let point = |key| NumberDataPoint { attributes: vec![attr(key, "x")], ..number(0, 1.0) };
    server.store(&records([gauge("load", point("core")), gauge("heat", point("room"))]));
    let query = Query::first_day("attributes").with("metric", "heat");
    assert_eq!(server.column(&query, "attributes", "key"), json!(["room", "service.name"]));
    assert_eq!(server.try_get(query.with("signal", "logs")).0, 400);
}
