//! A log's trace, time and logger, and the counts of logs.

use std::rc::Rc;
use std::time::UNIX_EPOCH;

use serde_json::json;

use super::grafana::lines_found;
use super::*;

conformance!(
    a_field_links_a_log_to_its_trace,
    a_time_in_the_wrong_unit_is_passed_over,
    the_scope_is_shown_and_filtered_by,
    a_filters_matches_are_counted_past_the_page,
    the_volume_is_grouped_by_any_key,
);

fn a_field_links_a_log_to_its_trace(engine: Engine) {
    let (trace, span) = ("00000000000000001f2e3d4c5b6a7988", "a1b2c3d4e5f60718");
    let text = |body: &str| log(body.replace("$T", trace).replace("$S", span));
    let (both, none) = (json!([trace, span]), json!([null, null]));
    let own =
        LogRecord { trace_id: vec![7; 16], span_id: vec![8; 8], ..text(r#"{"trace_id":"$T"}"#) };
    let rows = [
        (text(r#"{"trace_id":"$T","span_id":"$S"}"#), both.clone()),
        (text(r#"{"trace":{"id":"$T"},"span":{"id":"$S"}}"#), both.clone()),
        (text("msg=paid traceId=$T spanId=$S"), both.clone()),
        (log_with("", vec![attr("otelTraceID", trace), attr("otelSpanID", span)]), both.clone()),
        (log(vec![attr("TraceId", trace.to_uppercase()), attr("span.id", span)]), both),
        (log_with("", vec![attr("trace-id", &trace[16..])]), json!([trace, null])),
        (text(r#"{"trace_id":"$T","span_id":"a1"}"#), json!([trace, null])),
        (own, json!(["07".repeat(16), "08".repeat(8)])),
        (text(r#"{"span_id":"$S"}"#), none.clone()),
        (text(r#"{"trace_id":"$T0"}"#), none.clone()),
        (text(r#"{"parent_trace_id":"$T"}"#), none.clone()),
        (log_with("", vec![attr("otelTraceID", "0".repeat(32))]), none.clone()),
        (text("see $T"), none),
    ];
    stored_then_sealed(engine, &[&numbered(rows.iter().map(|row| row.0.clone()))], |server| {
        let logs = server.get(Query::first_day("logs").with("direction", "forward"))["logs"].take();
        assert_rows(rows.iter().enumerate().map(|(index, (log, ids))| {
            (
                format!("{log:?}"),
                json!([logs[index]["trace_id"], logs[index]["span_id"]]),
                ids.clone(),
            )
        }));
        assert_eq!(logs_found(server, "trace_id", trace), [1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(server.get(format!("logs?trace_id={trace}"))["total"], 7);
        assert_eq!(lines_found(server, &format!("| trace_id=\"{trace}\"")), [1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(lines_found(server, &format!("| span_id=\"{span}\"")), [1, 2, 3, 4, 5]);
    });
}

fn a_time_in_the_wrong_unit_is_passed_over(engine: Engine) {
    let before = UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let at = |body: &str, time_unix_nano, observed_time_unix_nano| LogRecord {
        time_unix_nano,
        observed_time_unix_nano,
        ..log(body)
    };
    let mut logs = of_service(
        "hasty",
        [
            at("s", T0 / SECOND, T0 + 1),
            at("ms", T0 / MILLISECOND, T0 + 2),
            at("µs", T0 / 1000, T0 + 3),
            at("unobserved", T0 / MILLISECOND, 0),
            at("both", T0 / MILLISECOND, T0 / MILLISECOND),
        ],
    );
    // As milliseconds these are in 2001, and ten days ahead.
    logs.extend(records([
        at("early", 1_000_000_000_000, T0),
        at("late", (before + 10 * DAY) / MILLISECOND, T0),
    ]));
    let mut server = Server::start(engine);
    server.store(&logs);
    let status = server.get("status");
    let senders = items(&status["skewed_services"]).iter();
    let mut flagged =
        Vec::from_iter(senders.map(|it| (it["service"].as_str(), it["wrong_unit"].as_bool())));
    flagged.sort();
    assert_eq!(flagged, [(Some("hasty"), Some(true)), (Some("shop"), Some(false))]);
    for _ in ["open", "sealed"] {
        let bodies =
            |query: Query| server.column(query.with("direction", "forward"), "logs", "body");
        assert_eq!(bodies(Query::first_day("logs")), json!(["s", "ms", "µs"]));
        assert_eq!(
            bodies(Query::new("logs").with("from", rfc3339(before - SECOND))),
            json!(["unobserved", "both"])
        );
        assert_eq!(bodies(Query::new("logs?from=0&to=1971-01-01")), json!(["early", "late"]));
        assert_same_records(&server.export_all(), &logs);
        server.restart();
    }
}

fn the_scope_is_shown_and_filtered_by(engine: Engine) {
    let mut logs = numbered(["asked", "paid", "sent"].map(log));
    for (record, name) in logs.iter_mut().zip(["shop.Till", "shop.Bank"]) {
        let scope = InstrumentationScope { name: name.into(), ..Default::default() };
        Rc::make_mut(&mut record.origin).scope = Some(scope);
    }
    let spans = [records_from(&logs[0].origin, [span(1)]), records([span(2)])].concat();
    stored_then_sealed(engine, &[&logs, &spans], |server| {
        let scopes = server.column(Query::first_day("logs"), "logs", "scope");
        assert_eq!(scopes, json!(["", "shop.Bank", "shop.Till"]));
        assert_eq!(logs_found(server, "attr", "otel.scope.name=shop.Till"), [1]);
        assert_eq!(logs_found(server, "attr", "scope.name!=shop.Till"), [2, 3]);
        assert_eq!(logs_found(server, "search", "scope.name=shop.Bank"), [2]);
        let of_till = Query::first_day("traces").with("attr", "otel.scope.name=shop.Till");
        assert_eq!(traces_found(server, of_till), [1]);
    });
}

fn a_filters_matches_are_counted_past_the_page(engine: Engine) {
    let kind = |number: u64| if number.is_multiple_of(3) { "refund" } else { "sale" };
    let logs = records(
        (1..=3300).map(|n| log_with(format!("{} {n}", kind(n)), vec![attr("kind", kind(n))])),
    );
    stored_then_sealed(engine, &[&logs], |server| {
        for (name, value) in [("q", "refund"), ("search", "-sale"), ("attr", "kind=refund")] {
            let query = |route| Query::first_day(route).with(name, value);
            fields!(total: 1100, total_exact: true).assert(&server.get(query("logs")));
            assert_eq!(sum(&server.get(query("logs/volume"))["series"][0]["points"]), 1100.0);
        }
    });
}

fn the_volume_is_grouped_by_any_key(engine: Engine) {
    let mut logs = records([
        log(r#"{"level":"error","user":{"plan":"pro"}}"#),
        log_with("ERROR no", vec![attr("user.plan", "pro")]),
        log_with("INFO yes", vec![attr("user", vec![attr("plan", 2)])]),
    ]);
    logs.extend(of_service("bank", [log("ERROR no")]));
    stored_then_sealed(engine, &[&logs], |server| {
        let grouped = |by: &[&str]| {
            let series =
                server.get(Query::first_day("logs/volume").with_each("by", by))["series"].take();
            Value::from_iter(
                items(&series)
                    .iter()
                    .map(|it| json!([it["severity"], it["labels"], sum(&it["points"])])),
            )
        };
        let plans = [("", 1.0), ("2", 1.0), ("pro", 2.0)];
        assert_eq!(
            grouped(&["user.plan"]),
            json!(plans.map(|(plan, count)| json!([null, {"user.plan": plan}, count])))
        );
        let both = [("INFO", "shop", 1.0), ("ERROR", "bank", 1.0), ("ERROR", "shop", 2.0)];
        let both = both.map(
            |(level, name, count)| json!([level, {"service": name, "severity": level}, count]),
        );
        assert_eq!(grouped(&["service", "severity"]), json!(both));
    });
}
