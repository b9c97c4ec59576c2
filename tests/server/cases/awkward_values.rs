//! Spans and logs with values that are easy to lose, to round or to confuse.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    a_log_with_a_malformed_id_is_kept_unlinked,
    a_log_without_a_time_is_found_at_its_observation_or_arrival,
    skewed_clocks_are_stored_and_flagged,
    severity_may_be_a_number_or_a_text,
    structured_values_are_shown_and_searched_as_json,
    similar_attributes_are_kept_apart,
    searches_are_plain_text_in_any_case,
    a_span_that_ends_before_it_starts_lasts_nothing,
    old_and_new_http_attributes_make_one_endpoint,
);

/// Runs `check` on the open partition, and again once its rows are sealed.
pub fn stored_then_sealed(engine: Engine, batches: &[&[Record]], check: impl Fn(&Server)) {
    let mut server = Server::start(engine);
    batches.iter().for_each(|batch| server.store(batch));
    for is_sealed in [false, true] {
        let _context = Context(format!("sealed: {is_sealed}"));
        if is_sealed {
            server.restart();
        }
        assert_same_records(&server.export_all(), &batches.concat());
        check(&server);
    }
}

/// The bodies of the logs that one parameter selects, in the order they were sent.
fn bodies(server: &Server, name: &str, value: &str) -> Value {
    let query = Query::first_day("logs").with("direction", "forward").with(name, value);
    server.column(query, "logs", "body")
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

fn a_log_with_a_malformed_id_is_kept_unlinked(engine: Engine) {
    let with_ids = |trace_id, span_id| LogRecord { trace_id, span_id, ..log("") };
    let logs = records([
        with_ids(vec![1; 15], vec![1; 7]),
        with_ids(vec![1; 17], vec![1; 9]),
        with_ids(vec![0; 16], vec![0; 8]),
    ]);
    stored_then_sealed(engine, &[&logs], |server| {
        for id in ["trace_id", "span_id"] {
            assert_eq!(
                server.column(Query::first_day("logs"), "logs", id),
                json!([null, null, null])
            );
        }
        assert_eq!(server.get(format!("logs?trace_id={}", "01".repeat(16)))["total"], 0);
    });
}

fn a_log_without_a_time_is_found_at_its_observation_or_arrival(engine: Engine) {
    let logs = records([
        LogRecord { time_unix_nano: 0, observed_time_unix_nano: T0 + 7, ..log("observed") },
        LogRecord { time_unix_nano: 0, ..log("arrived") },
    ]);
    let before = now();
    stored_then_sealed(engine, &[&logs], |server| {
        let times = server.column(Query::first_day("logs"), "logs", "time");
        assert_eq!(times, json!(["2024-03-09T00:00:00.000000007Z"]));
        let since = Query::new("logs").with("from", rfc3339(before - SECOND));
        assert_eq!(server.column(since, "logs", "body"), json!(["arrived"]));
    });
}

fn skewed_clocks_are_stored_and_flagged(engine: Engine) {
    let server = Server::start(engine);
    let clocks =
        [("1970", 1), ("punctual", now()), ("tomorrow", now() + DAY), ("2262", TIME_LIMIT - 1)];
    for (service, time_unix_nano) in clocks {
        let origin = origin(vec![attr("service.name", service)]);
        server.store(&records_from(&origin, [LogRecord { time_unix_nano, ..log("") }]));
        let [from, to] = [time_unix_nano, time_unix_nano + 1].map(rfc3339);
        let instant = Query::new("logs").with("from", from).with("to", to);
        assert_eq!(server.column(instant, "logs", "service"), json!([service]));
    }
    let status = server.get("status");
    let mut flagged: Vec<_> = (items(&status["skewed_services"]).iter())
        .map(|row| (row["service"].as_str().unwrap(), row["skew_seconds"].as_f64().unwrap() > 0.0))
        .collect();
    flagged.sort();
    assert_eq!(flagged, [("1970", false), ("2262", true), ("tomorrow", true)]);
}

fn severity_may_be_a_number_or_a_text(engine: Engine) {
    let at = |body, severity_number, text: &str| LogRecord {
        severity_number,
        severity_text: text.into(),
        ..log(body)
    };
    let logs = records([
        at("neither", 0, ""),
        at("number", 17, ""),
        at("text", 0, "error"),
        at("step", 0, "WARN2"),
        at("the number wins", 9, "FATAL"),
    ]);
    stored_then_sealed(engine, &[&logs], |server| {
        assert_eq!(bodies(server, "min_severity", "error"), json!(["number", "text"]));
        assert_eq!(bodies(server, "min_severity", "14"), json!(["number", "text", "step"]));
        let classes = server.column(Query::first_day("logs/volume"), "series", "severity");
        assert_eq!(classes, json!(["UNSPECIFIED", "INFO", "WARN", "ERROR"]));
    });
}

fn structured_values_are_shown_and_searched_as_json(engine: Engine) {
    let cart = vec![attr("items", vec![any(1), any("Two")]), attr("paid", true)];
    let attributes = vec![
        attr("bytes", vec![0xfb_u8, 0xff]),
        attr("cart", cart.clone()),
        attr("doubles", vec![any(f64::NAN), any(f64::NEG_INFINITY), any(0.5)]),
        attr("min", i64::MIN),
        attr("zero", -0.0),
    ];
    let logs = records([LogRecord { attributes, ..log(cart) }, log("items")]);
    stored_then_sealed(engine, &[&logs], |server| {
        let cart = json!({"items": [1, "Two"], "paid": true});
        assert_eq!(bodies(server, "q", r#""items":[1,"two"]"#), json!([cart]));
        for condition in
            ["bytes=+/8=", &format!("cart={cart}"), "min<-9223372036854775807", "zero=0"]
        {
            assert_eq!(bodies(server, "attr", condition), json!([cart]), "{condition}");
        }
        let doubles = json!([null, null, 0.5]);
        fields!(bytes: "+/8=", cart: cart, doubles: doubles, min: i64::MIN, zero: 0.0)
            .assert(&server.get(Query::first_day("logs"))["logs"][1]["attributes"]);
    });
}

fn similar_attributes_are_kept_apart(engine: Engine) {
    let with = |body, attributes| LogRecord { attributes, ..log(body) };
    let logs = records_from(
        &origin(vec![attr("zone", "outer")]),
        [
            with("int", vec![attr("n", 2)]),
            with("double", vec![attr("n", 2.0)]),
            with("string", vec![attr("n", "2")]),
            with("repeated", vec![attr("n", 2), attr("n", 3)]),
            with(
                "names",
                vec![attr("a.b", 1), attr("a_b", 2), attr("a<b", 3), attr("zone", "inner")],
            ),
        ],
    );
    let answers = [
        ("n", json!(["int", "double", "string", "repeated"])),
        ("n=2", json!(["int", "double", "string"])),
        ("n=2.0", json!(["int", "double"])),
        ("n>1.5", json!(["int", "double", "string", "repeated"])),
        ("n!=2", json!(["repeated", "names"])),
        ("a.b=1", json!(["names"])),
        ("a_b=1", json!([])),
        ("A.B", json!([])),
        ("\"a<b\"<=3", json!(["names"])),
        ("zone=inner", json!(["names"])),
        ("zone!=outer", json!([])),
    ];
    stored_then_sealed(engine, &[&logs], |server| {
        for (condition, expected) in &answers {
            assert_eq!(bodies(server, "attr", condition), *expected, "{condition}");
        }
    });
}

fn searches_are_plain_text_in_any_case(engine: Engine) {
    let searches = [
        ("%", "100% done"),
        ("A_B", "a_b"),
        ("A.B", "a.b"),
        ("'; --", "it'; --"),
        ("\"", "say \"so\""),
        ("\\T", "C:\\tmp"),
        ("\x1b[31mRED", "\x1b[31mred\x1b[0m"),
        ("été", "L'ÉTÉ"),
        ("ЖУК", "майский жук"),
        ("οδος", "ΟΔΟΣΤΡΩΜΑ"),
    ];
    let logs = records(searches.map(|(_, body)| log(body)).into_iter().chain([log("axb ete")]));
    stored_then_sealed(engine, &[&logs], |server| {
        for (q, body) in searches {
            assert_eq!(bodies(server, "q", q), json!([body]), "{q:?}");
        }
    });
}

fn a_span_that_ends_before_it_starts_lasts_nothing(engine: Engine) {
    let spans = records([
        Span { end_time_unix_nano: T0, ..span(1) },
        Span { end_time_unix_nano: 0, ..span(2) },
    ]);
    stored_then_sealed(engine, &[&spans], |server| {
        fields!(count: 2, total_ms: 0, p99_ms: 0)
            .assert(&server.get(Query::first_day("endpoints"))["endpoints"][0]);
        let durations = server.column(Query::first_day("traces"), "traces", "duration_ms");
        Expect::from_iter([0.into(), 0.into()]).assert(&durations);
    });
}

fn old_and_new_http_attributes_make_one_endpoint(engine: Engine) {
    let request = |number, name: &str, method, status| Span {
        name: name.into(),
        attributes: vec![attr("http.route", "/cart"), attr(method, "GET"), attr(status, 503)],
        ..span(number)
    };
    let spans = records([
        request(1, "HTTP GET", "http.method", "http.status_code"),
        request(2, "GET /cart", "http.request.method", "http.response.status_code"),
    ]);
    stored_then_sealed(engine, &[&spans], |server| {
        let endpoint = fields!(service: "shop", name: "GET /cart", count: 2, errors: 2);
        fields!(total: 1, endpoints: Expect::List(vec![endpoint]))
            .assert(&server.get(Query::first_day("endpoints")));
    });
}
