//! Which spans are requests, which have failed, and how many each stands for.

use serde_json::json;

use super::*;

conformance!(
    a_request_is_where_work_enters_a_process,
    codes_decide_a_failure_only_where_no_status_is_set,
    the_services_table_agrees_with_the_overview,
    sampled_requests_stand_for_those_that_were_dropped,
    a_threshold_gives_the_weight,
    health_checks_can_be_left_out,
);

fn totals(server: &Server, service: &str) -> Value {
    server.get(Query::first_day("overview").with("service", service))["totals"].take()
}

fn a_request_is_where_work_enters_a_process(engine: Engine) {
    use SpanKind::*;
    let (unknown, local, remote) = (0x001, 0x101, 0x301);
    // A kind, whether it has a parent, its flags, and the requests that it makes.
    let rows = [
        (Server, false, local, 1),
        (Server, true, unknown, 1),
        (Server, true, remote, 1),
        (Server, true, 0x200, 1),
        (Server, true, local, 0),
        (Consumer, true, local, 1),
        (Consumer, false, unknown, 1),
        (Internal, false, local, 1),
        (Internal, true, remote, 0),
        (Unspecified, false, unknown, 1),
        (Unspecified, true, unknown, 0),
        (Client, false, unknown, 0),
        (Client, true, remote, 0),
        (Producer, false, unknown, 0),
    ];
    let spans = Vec::from_iter((1..).zip(rows).flat_map(|(number, row)| {
        let parent_span_id = if row.1 { vec![9; 8] } else { vec![] };
        let span = Span { kind: row.0.into(), parent_span_id, flags: row.2, ..span(number) };
        of_service(&format!("{row:?}"), [span])
    }));
    stored_then_sealed(engine, &[&spans], |server| {
        assert_rows(rows.map(|row| {
            let service = format!("{row:?}");
            let endpoints = server.get(Query::first_day("endpoints").with("service", &service));
            let counts =
                [&totals(server, &service)["requests"], &endpoints["total"]].map(Value::as_f64);
            (service, counts, [Some(f64::from(row.3)); 2])
        }));
    });
}

fn codes_decide_a_failure_only_where_no_status_is_set(engine: Engine) {
    use StatusCode::*;
    let (http, grpc) = ("http.response.status_code", "rpc.grpc.status_code");
    let mut rows = vec![
        (Unset, http, any(499), false),
        (Unset, http, any(500), true),
        (Unset, http, any("503"), true),
        (Unset, http, any("teapot"), false),
        (Unset, "http.status_code", any("502"), true),
        (Ok, http, any(503), false),
        (Error, http, any(200), true),
        (Ok, grpc, any(13), false),
        (Error, grpc, any(5), true),
        (Unset, grpc, any("14"), true),
        (Unset, grpc, any("Data_Loss"), true),
        (Unset, "rpc.response.status_code", any("DEADLINE_EXCEEDED"), true),
        (Unset, "rpc.response.status_code", any("NOT_FOUND"), false),
    ];
    let is_servers_fault = |code| [2, 4, 12, 13, 14, 15].contains(&code);
    rows.extend((0..=16_i64).map(|code| (Unset, grpc, any(code), is_servers_fault(code))));
    let spans = records((1..).zip(&rows).map(|(number, (status, key, code, _))| {
        with_status(*status, request(number, "call", vec![attr(key, code.clone())]))
    }));
    stored_then_sealed(engine, &[&spans], |server| {
        let found =
            |status| traces_found(server, Query::first_day("traces").with("status", status));
        let (failed, healthy) = (found("error"), found("ok"));
        assert_rows((1..).zip(&rows).map(|(number, row)| {
            let listed = [failed.contains(&number), healthy.contains(&number)];
            (format!("{row:?}"), listed, [row.3, !row.3])
        }));
        fields!(requests: rows.len(), errors: failed.len()).assert(&totals(server, "shop"));
    });
}

fn the_services_table_agrees_with_the_overview(engine: Engine) {
    let query = |number| Span { kind: SpanKind::Client.into(), ..span(number) };
    let mut spans = Vec::new();
    for (number, status) in [(100, StatusCode::Error), (200, StatusCode::Unset)] {
        let end_time_unix_nano = span(number).start_time_unix_nano + 2 * SECOND;
        let root = Span { end_time_unix_nano, ..request(number, "checkout", vec![]) };
        spans.extend(records((1..=60).map(|index| child_of(&root, query(number + index)))));
        spans.extend(records([with_status(status, root)]));
    }
    spans.extend(of_service("worker", [with_status(StatusCode::Error, query(1)), query(2)]));
    stored_then_sealed(engine, &[&spans], |server| {
        let (slow, quick) = (|| Expect::near(2000.0, 20.0), || Expect::near(10.0, 0.1));
        Expect::List(vec![
            fields!(requests: 2, failed_requests: 1, request_p95_ms: slow(), spans: 122, errors: 1, p95_ms: quick(), estimated: false),
            fields!(requests: 0, failed_requests: 0, request_p95_ms: Value::Null, spans: 2, errors: 1, p95_ms: quick()),
        ])
        .assert(&server.get(Query::first_day("services"))["services"]);
        fields!(requests: 2, errors: 1, error_rate: 0.5, p95_ms: slow())
            .assert(&totals(server, "shop"));
    });
}

fn sampled_requests_stand_for_those_that_were_dropped(engine: Engine) {
    let kept = |number| Span { trace_state: "ot=th:e".into(), ..request(number, "pay", vec![]) };
    let slow = Span { end_time_unix_nano: T0 + 5 * SECOND, ..request(4, "pay", vec![]) };
    let failure = with_status(StatusCode::Error, throwing(thrown("Boom", "", ""), slow));
    let mut spans = records([throwing(thrown("Boom", "", ""), kept(1)), kept(2), kept(3), failure]);
    spans.extend(of_service("whole", [request(5, "pay", vec![])]));
    stored_then_sealed(engine, &[&spans], |server| {
        let get = |route, service| server.get(Query::first_day(route).with("service", service));
        let overview = get("overview", "shop");
        let p95 = || Expect::near(10.0, 0.1);
        let totals = fields!(requests: 25, errors: 1, error_rate: Expect::float(0.04), p95_ms: p95(), exceptions: 2);
        fields!(estimated: true, totals: totals).assert(&overview);
        assert_eq!(sum(&overview["series"]["requests"]), 25.0);
        fields!(estimated: true, count: 25, errors: 1, total_ms: Expect::float(1240.0), mean_ms: Expect::float(49.6))
            .assert(&get("endpoints", "shop")["endpoints"][0]);
        fields!(estimated: true, requests: 25, failed_requests: 1, request_p95_ms: p95(), spans: 4)
            .assert(&get("services", "shop")["services"][0]);
        assert_eq!(get("overview", "whole")["estimated"], false);
    });
}

fn a_threshold_gives_the_weight(engine: Engine) {
    // A trace state, the spans that have it, and the requests that they stand for.
    let rows = [
        ("ot=th:0", 3, 3_u64),
        ("ot=th:4", 300, 400),
        ("ot=th:40", 2, 3),
        ("vendor=x,ot=rv:fedcba98765432;th:8;p:1", 3, 6),
        ("ot=th:e6666666666666", 3, 30),
        ("ot=th:ffff", 3, 3 << 16),
        ("ot=th:ffffffffffffff", 4500, 4_500_000_000),
    ];
    let malformed =
        ["ot=th:", "ot=th:xyz", "ot=th:fffffffffffffff", "not=th:c", "ot=path:c", "th:c"];
    let with_state = |state: &str, number| Span { trace_state: state.into(), ..span(number) };
    let mut server = Server::start(engine);
    for (state, spans, _) in rows {
        server.store(&of_service(state, (1..=spans).map(|number| with_state(state, number))));
    }
    server.store(&records(malformed.map(|state| with_state(state, 1))));
    for _ in ["open", "sealed"] {
        for (state, _, count) in rows {
            let _context = Context(state.into());
            fields!(requests: count, p99_ms: Expect::near(10.0, 0.1))
                .assert(&totals(&server, state));
        }
        let overview = server.get(Query::first_day("overview").with("service", "shop"));
        fields!(estimated: false, totals: fields!(requests: malformed.len())).assert(&overview);
        server.restart();
    }
}

fn health_checks_can_be_left_out(engine: Engine) {
    let to = |route: &str, number| request(number, "GET", vec![attr("http.route", route)]);
    let mut spans = records((1..50).map(|number| to("/ready", number)));
    spans.extend(records([with_status(StatusCode::Error, to("/pay", 50))]));
    spans.extend(of_service("idle", [to("/ready", 51)]));
    let logs = records([log_with("probed", vec![attr("http.route", "/ready")]), log("failed")]);
    stored_then_sealed(engine, &[&spans, &logs], |server| {
        let unprobed = |route| Query::first_day(route).with("attr", "http.route!=/ready");
        fields!(requests: 1, error_rate: 1, logs: 1)
            .assert(&server.get(unprobed("overview"))["totals"]);
        assert_eq!(server.column(unprobed("services"), "services", "name"), json!(["shop"]));
        fields!(requests: 1, failed_requests: 1, spans: 1, logs: 1)
            .assert(&server.get(unprobed("services"))["services"][0]);
    });
}
