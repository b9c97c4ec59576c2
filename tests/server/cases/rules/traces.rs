//! Which traces a list finds, and what its rows count.

use serde_json::json;

use super::*;

conformance!(
    a_long_job_is_found_while_it_runs_and_where_it_throws,
    a_short_trace_id_is_padded,
    negations_are_about_the_whole_trace,
    a_row_counts_the_spans_that_its_trace_shows,
);

fn a_long_job_is_found_while_it_runs_and_where_it_throws(engine: Engine) {
    let lasting = |number, length| {
        let end_time_unix_nano = T0 + length;
        let mut job = throwing(thrown("Full", "", ""), Span { end_time_unix_nano, ..span(number) });
        job.events[0].time_unix_nano = end_time_unix_nano - SECOND;
        with_status(StatusCode::Error, job)
    };
    let jobs = records([lasting(1, 150 * MINUTE), lasting(2, 40 * DAY + 30 * MINUTE)]);
    stored_then_sealed(engine, &[&jobs, &records((3..300).map(span))], |server| {
        // The hour after the start, the traces that ran in it, and its exceptions.
        for (hour, traces, exceptions) in [
            (0, &[2, 1][..], 0),
            (1, &[2, 1], 0),
            (2, &[2, 1], 1),
            (3, &[2], 0),
            (40 * 24, &[2], 1),
            (40 * 24 + 1, &[], 0),
        ] {
            let _context = Context(format!("hour {hour}"));
            let [from, to] = [hour, hour + 1].map(|hour| rfc3339(T0 + hour * HOUR));
            let during = |route| Query::new(route).with("from", &from).with("to", &to);
            assert_eq!(traces_found(server, during("traces").with("status", "error")), traces);
            let requests = if hour == 0 { 299 } else { 0 };
            fields!(requests: requests, exceptions: exceptions)
                .assert(&server.get(during("overview"))["totals"]);
            let thrown_at = rfc3339(T0 + hour * HOUR + 30 * MINUTE - SECOND);
            let times = server.column(during("exceptions"), "exceptions", "last_seen");
            assert_eq!(times, json!(vec![thrown_at; exceptions]));
        }
    });
}

fn a_short_trace_id_is_padded(engine: Engine) {
    let trace_id = Vec::from(0x0abc_def0_1234_5678_u128.to_be_bytes());
    let spans = records([Span { trace_id: trace_id.clone(), ..span(1) }]);
    let logs = numbered([LogRecord { trace_id, ..log("") }]);
    stored_then_sealed(engine, &[&spans, &logs], |server| {
        for id in ["0abcdef012345678", "ABCDEF012345678", "00000abcdef012345678"] {
            let trace = server.get(format!("traces/{id}"));
            assert_same_records(&Request::from_json(&trace).records(), &spans);
            assert_eq!(server.get(format!("logs?trace_id={id}"))["total"], 1);
            assert_eq!(server.fetch(&format!("/tempo/api/v2/traces/{id}")).0, 200);
        }
        assert_eq!(super::grafana::lines_found(server, r#"| trace_id="0abcdef012345678""#), [1]);
        assert_eq!(
            server.get(Query::first_day("traces").with("limit", 1))["next_cursor"],
            Value::Null
        );
        for (digits, status) in [(11, 400), (12, 404), (32, 404), (33, 400)] {
            assert_eq!(server.try_get(format!("traces/{}", "1".repeat(digits))).0, status);
        }
    });
}

/// The child that decides is of another service, arrives later, and may lie outside the range.
fn negations_are_about_the_whole_trace(engine: Engine) {
    let tenant = |name: &str, number| request(number, "call", vec![attr("tenant", name)]);
    let failed = |span| with_status(StatusCode::Error, span);
    let roots = records([span(1), span(2), span(3), span(4), tenant("zeta", 5), tenant("acme", 6)]);
    let children = of_service(
        "backend",
        [
            child_of(&span(1), failed(span(11))),
            child_of(&span(2), tenant("acme", 12)),
            child_of(&span(3), failed(tenant("acme", 2 * 86_400))),
            child_of(&span(4), span(14)),
            child_of(&span(6), span(16)),
        ],
    );
    stored_then_sealed(engine, &[&roots, &children], |server| {
        for (filters, expected) in [
            ("status=ok", &[6, 5, 4, 2][..]),
            ("status=ok&service=shop", &[6, 5, 4, 2]),
            ("status=error", &[1]),
            ("attr=tenant!=acme", &[5, 4, 1]),
            ("attr=tenant!=acme&attr=tenant", &[5]),
            ("attr=tenant!=acme&status=ok&service=backend", &[4]),
            ("attr=service.name!=backend", &[5]),
        ] {
            let query = Query::first_day(&format!("traces?{filters}"));
            assert_eq!(traces_found(server, query.clone()), expected, "{filters}");
            assert_eq!(traces_found(server, query.with("limit", 1)), expected[..1], "{filters}");
        }
    });
}

fn a_row_counts_the_spans_that_its_trace_shows(engine: Engine) {
    let failed = with_status(StatusCode::Error, child_of(&span(1), span(2)));
    // Zipkin's clients and servers share an id.
    let namesake = Span { kind: SpanKind::Server.into(), ..child_of(&span(1), span(2)) };
    let (first, again) = (records([span(1), failed.clone()]), records([failed, namesake]));
    stored_then_sealed(engine, &[&first, &again], |server| {
        fields!(spans: 3, errors: 1).assert(&server.get(Query::first_day("traces"))["traces"][0]);
        assert_eq!(
            Request::from_json(&server.get(format!("traces/{:032x}", 1))).records().len(),
            3
        );
    });
}
