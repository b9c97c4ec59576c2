//! `/tempo`: TraceQL, and each request that Grafana sends.

use prost::Message;
use serde_json::json;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    grafanas_requests_get_answers_of_their_shape,
    conditions_select_their_spans,
    a_search_goes_on_past_traces_that_fail_as_a_whole,
    what_is_not_supported_is_refused_by_name,
    metrics_count_and_measure_spans,
);

#[derive(Message)]
struct Wrapped {
    #[prost(message, tag = "1")]
    trace: Option<TracesData>,
}

fn route(route: &str) -> Query {
    Query::new(&format!("/tempo/api/{route}"))
        .with("start", T0 / SECOND)
        .with("end", T0 / SECOND + 3600)
}

/// Trace 1 has the spans 1 and 2, and trace 3 the span 3.
fn filled(engine: Engine) -> Server {
    let server = Server::start(engine);
    let attributes = vec![attr("http.route", "/pay"), attr("code", 503), attr("user id", "7")];
    let root = Span { name: "POST".into(), kind: SpanKind::Server as i32, attributes, ..span(1) };
    let child = Span {
        trace_id: root.trace_id.clone(),
        parent_span_id: root.span_id.clone(),
        end_time_unix_nano: T0 + 3 * SECOND,
        status: Some(Status { code: StatusCode::Error as i32, message: "no funds".into() }),
        attributes: vec![attr("code", 0.5), attr("cached", true)],
        events: vec![Event {
            name: "retry".into(),
            attributes: vec![attr("try", 2)],
            ..Default::default()
        }],
        ..span(2)
    };
    server.store(&records_from(
        &origin(vec![attr("service.name", "cart"), attr("zone", "a")]),
        [root],
    ));
    server.store(&records([child]));
    server.store(&records_from(&origin(Vec::new()), [span(3)]));
    server
}

fn grafanas_requests_get_answers_of_their_shape(engine: Engine) {
    let server = filled(engine);
    assert_eq!(server.fetch("/tempo/api/echo").0, 200);
    let trace = |path: &str| server.ask_with(route(path), ("Accept", "application/protobuf"));
    let wrapped = Wrapped::decode(&trace("v2/traces/3").1[..]).unwrap().trace.unwrap();
    assert_eq!(wrapped, TracesData::decode(&trace("traces/3").1[..]).unwrap());
    let [ResourceSpans { resource, scope_spans, .. }] = &wrapped.resource_spans[..] else {
        panic!()
    };
    assert_eq!(resource.as_ref().unwrap().attributes, [attr("service.name", "unknown_service")]);
    assert!(scope_spans[0].scope.is_some());
    assert_eq!(scope_spans[0].spans, [Span { status: Some(Status::default()), ..span(3) }]);
    assert_eq!(
        [trace("v2/traces/f").0, trace("traces/f").0, trace("v2/traces/x").0],
        [404, 404, 400]
    );
    assert_eq!(items(&server.ask(route("v2/traces/1"))["trace"]["resourceSpans"]).len(), 2);

    let found =
        server.ask(route("search").with("q", "{span.code > 0}").with("limit", 20).with("spss", 1));
    let attributes = json!([
        {"key": "code", "value": {"intValue": "503"}},
        {"key": "service.name", "value": {"stringValue": "cart"}},
    ]);
    let start = (T0 + SECOND).to_string();
    let span = json!({
        "spanID": format!("{:016x}", 1), "name": "POST", "startTimeUnixNano": start,
        "durationNanos": "10000000", "attributes": attributes,
    });
    let trace = json!({
        "traceID": format!("{:032x}", 1), "rootServiceName": "cart", "rootTraceName": "POST",
        "startTimeUnixNano": start, "durationMs": 2000, "spanSets": [{"matched": 2, "spans": [span]}],
    });
    assert_eq!(found, json!({"traces": [trace]}));

    let scopes = server.ask(route("v2/search/tags").with("limit", 5000))["scopes"].take();
    let expected = json!([
        {"name": "span", "tags": ["cached", "code", "http.route", "user id"]},
        {"name": "resource", "tags": ["service.name", "zone"]},
        {"name": "event", "tags": ["try"]},
    ]);
    assert_eq!((&items(&scopes)[..3], &scopes[3]["name"]), (items(&expected), &json!("intrinsic")));
    let values = |tag: &str, q: &str| {
        let answer = server.ask(route(&format!("v2/search/tag/{tag}/values")).with("q", q));
        let typed =
            items(&answer["tagValues"]).iter().map(|it| format!("{}:{}", it["type"], it["value"]));
        Vec::from_iter(typed).join(" ").replace('"', "")
    };
    assert_eq!(
        values("resource.service.name", "{name="),
        "string:cart string:shop string:unknown_service"
    );
    assert_eq!(values("name", "{resource.service.name=\"cart\"}"), "string:POST");
    assert_eq!(values(".code", "{}"), "float:0.5 int:503");
    assert_eq!(values("status", ""), "keyword:error keyword:ok keyword:unset");
}

fn conditions_select_their_spans(engine: Engine) {
    let mut server = filled(engine);
    let cases: [(&str, &[u64]); 24] = [
        ("", &[3, 1, 2]),
        (
            "resource.service.name=\"shop\" && (name=\"a\" || name=\"work\") && status=error && duration>100ms",
            &[2],
        ),
        ("resource.service.name=\"cart\" && status=error", &[]),
        ("span:name =~ \"P.S\"", &[]),
        ("name !~ \"P.*\"", &[3, 2]),
        ("name = \"/pay\"", &[]),
        ("kind = server || kind = client", &[1]),
        ("status != error", &[3, 1]),
        ("statusMessage = \"no funds\"", &[2]),
        ("duration <= 10ms && duration >= 0.01s && duration > -1s", &[3, 1]),
        ("span.code = 503.0", &[1]),
        ("span.code = \"503\"", &[]),
        ("span.code != 503", &[2]),
        ("!(span.code >= 1)", &[3, 2]),
        ("span.\"user id\" = \"7\"", &[1]),
        (".zone = \"a\" && .http.route != nil", &[1]),
        ("span.zone = \"a\"", &[]),
        ("span.cached", &[2]),
        ("span.code = nil", &[3]),
        ("event:name = \"retry\" && event.try > -1", &[2]),
        ("rootServiceName = \"cart\" && rootName != \"work\"", &[1, 2]),
        ("traceDuration < 1s || span:id = \"2\"", &[3, 2]),
        ("trace:id = \"1\" && span:parentID = nil", &[1]),
        ("resource.service.name = \"unknown_service\"", &[3]),
    ];
    for _ in ["open", "sealed"] {
        for (condition, expected) in cases {
            let answer = server.ask(route("search").with("q", format!("{{{condition}}}")));
            let spans =
                items(&answer["traces"]).iter().flat_map(|it| items(&it["spanSets"][0]["spans"]));
            let ids = spans.map(|span| span["spanID"].as_str().unwrap().parse::<u64>().unwrap());
            assert_eq!(Vec::from_iter(ids), expected, "{condition}");
        }
        server.restart();
    }
}

fn a_search_goes_on_past_traces_that_fail_as_a_whole(engine: Engine) {
    let server = Server::start(engine);
    server.store(&records(
        (1..=600).map(|number| Span { name: format!("s{}", number % 250), ..span(number) }),
    ));
    let found = server.ask(
        route("search").with("q", "{rootName=\"s1\"} with (most_recent=true)").with("limit", 2),
    );
    let ids = Vec::from_iter(
        items(&found["traces"]).iter().map(|trace| trace["traceID"].as_str().unwrap()),
    );
    assert_eq!(ids, [501, 251].map(|number| format!("{number:032x}")));
}

fn what_is_not_supported_is_refused_by_name(engine: Engine) {
    let server = Server::start(engine);
    let deep = format!("{{{}true}}", "!".repeat(999));
    for (query, naming) in [
        ("{} >> {}", "`>>`"),
        ("{} && {}", "`&&` between"),
        ("{} | count() > 1", "`count`"),
        ("{} | select(span.a)", "`select`"),
        ("{span.a + 1 > 2}", "arithmetic"),
        ("{span.a = span.b}", "two fields"),
        ("{nestedSetParent < 0}", "nestedSetParent"),
        ("{route = \"a\"}", "`route` is no field"),
        ("{status = \"error\"}", "unquoted"),
        ("{name = 1}", "the field's type"),
        (&deep, "operators"),
    ] {
        server.assert_refuses(route("search").with("q", query), 400, naming);
    }
    server.assert_refuses(route("search").with("tags", "a=b"), 400, "`tags`");
    server.assert_refuses(route("metrics/query"), 400, "TraceQL metrics");
    for (query, naming) in [
        ("{} | compare({})", "`compare`"),
        ("{} | quantile_over_time(span.a, .5)", "the duration"),
        ("{} | quantile_over_time(duration, 2)", "from 0 to 1"),
        ("{} | rate() by (rootName)", "whole trace"),
    ] {
        server.assert_refuses(route("metrics/query_range").with("q", query), 400, naming);
    }
}

fn metrics_count_and_measure_spans(engine: Engine) {
    let server = Server::start(engine);
    let with_code =
        |number, code: i64| Span { attributes: vec![attr("code", code)], ..span(number) };
    server.store(&records([
        with_code(1, 200),
        with_code(2, 200),
        with_code(61, 200),
        with_code(3, 503),
        span(4),
    ]));
    let series = |query: &str| {
        let query = route("metrics/query_range").with("step", "1m").with("q", query);
        let answer: serde_json::Value =
            serde_json::from_str(&server.fetch(&query.to_string()).1).unwrap();
        answer["series"].clone()
    };
    let sample = |minute: u64, value: f64| json!({"timestampMs": ((T0 + minute * MINUTE) / MILLISECOND).to_string(), "value": value});
    let code = |text| json!([{"key": "span.code", "value": {"stringValue": text}}]);
    let by_code = json!([
        {"labels": code("nil"), "samples": [sample(0, 1.0)]},
        {"labels": code("200"), "samples": [sample(0, 2.0), sample(1, 1.0)]},
        {"labels": code("503"), "samples": [sample(0, 1.0)]},
    ]);
    assert_eq!(series("{} | count_over_time() by (span.code)"), by_code);
    assert_eq!(series("{span.code >= 500} | rate()")[0]["samples"], json!([sample(0, 1.0 / 60.0)]));
    let median = series("{} | quantile_over_time(duration, .5)");
    assert_eq!(median[0]["labels"], json!([{"key": "p", "value": {"doubleValue": 0.5}}]));
    Expect::near(0.01, 1e-4).assert(&median[0]["samples"][0]["value"]);
}
