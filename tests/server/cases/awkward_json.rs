//! JSON that is valid but rare, or invalid but common, reads as its plain form.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    ids_may_be_hex_of_either_case_or_base64,
    sixty_four_bit_fields_are_exact_as_strings_and_numbers,
    whole_numbers_beyond_sixty_four_bits_are_kept_as_doubles,
    hand_written_spellings_read_as_plain_ones,
    bad_strings_are_repaired_and_counted,
);

fn post(server: &Server, signal: Signal, json: impl ToString) {
    let body = json.to_string();
    let reply = server.send_bytes(Transport::Json, signal, Compression::Plain, body.as_bytes());
    assert_eq!(reply, Reply::STORED, "{body}");
}

/// A request of one record with no resource or scope.
fn bare(signal: Signal, record: Value) -> Value {
    match signal {
        Signal::Traces => json!({"resourceSpans": [{"scopeSpans": [{"spans": [record]}]}]}),
        Signal::Logs => json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}),
        Signal::Metrics => json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [record]}]}]}),
    }
}

fn plain(signal: Signal, record: Value) -> Vec<Record> {
    Request::from_json(&bare(signal, record)).records()
}

fn ids_may_be_hex_of_either_case_or_base64(engine: Engine) {
    type Spelling = fn(&[u8]) -> String;
    let wherever_ids_occur = |spell: Spelling| {
        let (trace, span) = (spell(&[0xfb; 16]), spell(&[0xab; 8]));
        let ids = json!({"traceId": trace, "spanId": span, "timeUnixNano": T0});
        let point = json!({"timeUnixNano": T0, "asInt": 1, "exemplars": [ids]});
        let span = json!({
            "traceId": trace, "spanId": span, "parentSpanId": spell(&[0xff; 8]),
            "startTimeUnixNano": T0, "links": [ids],
        });
        Signal::ALL.into_iter().zip([
            span,
            ids,
            json!({"name": "m", "gauge": {"dataPoints": [point]}}),
        ])
    };
    let spellings: [Spelling; 3] =
        [|id| hex::encode(id), |id| hex::encode_upper(id), |id| BASE64_STANDARD.encode(id)];

    let server = Server::start(engine);
    for spelling in spellings {
        wherever_ids_occur(spelling)
            .for_each(|(signal, json)| post(&server, signal, bare(signal, json)));
    }
    // They are stored once only if they all read as the same request.
    let expected = wherever_ids_occur(spellings[0]).flat_map(|(signal, json)| plain(signal, json));
    assert_same_records(&server.export_all(), &Vec::from_iter(expected));
    for id in ["fb".repeat(16), "FB".repeat(16)] {
        assert_eq!(Request::from_json(&server.get(format!("traces/{id}"))).records().len(), 1);
        assert_eq!(server.get(format!("logs?trace_id={id}"))["total"], 1);
    }
}

fn sixty_four_bit_fields_are_exact_as_strings_and_numbers(engine: Engine) {
    // A double holds none of these.
    let (time, odd, count) = (T0 + 1, (1_i64 << 53) + 1, u64::MAX - 1);
    let metrics = |spell: fn(Value) -> Value| {
        let (time, odd, count) = (spell(json!(time)), spell(json!(odd)), spell(json!(count)));
        let attributes = json!([{"key": "id", "value": {"intValue": odd}}]);
        let number = json!({"timeUnixNano": time, "asInt": odd, "attributes": attributes});
        let buckets = json!({"timeUnixNano": time, "count": count, "bucketCounts": [count]});
        [
            json!({"name": "g", "gauge": {"dataPoints": [number]}}),
            json!({"name": "h", "histogram": {"dataPoints": [buckets]}}),
        ]
    };
    let server = Server::start(engine);
    for metric in [metrics(|number| number), metrics(|number| json!(number.to_string()))].concat() {
        post(&server, Signal::Metrics, bare(Signal::Metrics, metric));
    }
    // They are stored once only if both spellings read as the same request.
    let expected = metrics(|number| number).map(|metric| plain(Signal::Metrics, metric)).concat();
    assert_same_records(&server.export_all(), &expected);
    let matches = |id| server.export(format!("export/metrics?attr=id={id}")).len();
    assert_eq!([matches(odd - 1), matches(odd)], [0, 1]);
}

/// The JavaScript SDK sends any whole number as an `intValue`.
fn whole_numbers_beyond_sixty_four_bits_are_kept_as_doubles(engine: Engine) {
    let numbers = [
        ("1e21", any(1e21)),
        ("1e+21", any(1e21)),
        ("-1.5e+300", any(-1.5e300)),
        ("100000000000000000000", any(1e20)),
        ("9223372036854775808", any(2_f64.powi(63))),
        ("9223372036854775807", any(i64::MAX)),
    ];
    let server = Server::start(engine);
    for (written, _) in &numbers {
        let attributes = json!([{"key": "n", "value": {"intValue": "?"}}]);
        let log =
            json!({"timeUnixNano": T0, "body": {"stringValue": written}, "attributes": attributes});
        let body = bare(Signal::Logs, log).to_string().replace("\"?\"", written);
        let reply =
            server.send_bytes(Transport::Json, Signal::Logs, Compression::Plain, body.as_bytes());
        assert_eq!(reply, Reply::STORED, "{written}");
    }
    let logs = numbers.map(|(it, n)| LogRecord { attributes: vec![attr("n", n)], ..log(it) });
    assert_same_records(&server.export_all(), &records_from(&Default::default(), logs));
    assert_eq!(server.get(Query::first_day("logs").with("attr", "n>=1e21"))["total"], 2);
}

fn hand_written_spellings_read_as_plain_ones(engine: Engine) {
    let server = Server::start(engine);
    let snake_case_span = json!({
        "trace_id": format!("{:032x}", 1), "span_id": format!("{:016x}", 1), "parent_span_id": "",
        "name": "work", "kind": "SPAN_KIND_SERVER", "status": {"code": "STATUS_CODE_ERROR"},
        "start_time_unix_nano": T0 + SECOND, "end_time_unix_nano": T0 + SECOND + 10 * MILLISECOND,
        "trace_state": null, "events": null, "flags": null,
        "attributes": [
            {"key": "empty", "value": {}},
            {"key": "null", "value": null},
            {"key": "quoted", "value": {"double_value": "2.5"}},
        ],
        "fromTheFuture": {"spans": [{"name": "no span"}], "more": [1, null, "]}"]},
    });
    let scope_spans = json!([{"scope": null, "spans": [snake_case_span]}]);
    post(
        &server,
        Signal::Traces,
        json!({"resource_spans": [{"scope_spans": scope_spans}], "v": 2}),
    );
    let warning =
        json!({"timeUnixNano": T0, "severityNumber": "SEVERITY_NUMBER_WARN2", "body": {}});
    post(&server, Signal::Logs, bare(Signal::Logs, warning));
    let sum = json!({
        "aggregationTemporality": "AGGREGATION_TEMPORALITY_DELTA", "is_monotonic": true,
        "data_points": [{"time_unix_nano": T0, "as_double": 0}],
    });
    post(&server, Signal::Metrics, bare(Signal::Metrics, json!({"name": "m", "sum": sum})));

    let empty = AnyValue::default;
    let span = Span {
        kind: SpanKind::Server.into(),
        status: Some(Status { code: StatusCode::Error.into(), message: String::new() }),
        attributes: vec![attr("empty", empty()), attr("null", empty()), attr("quoted", 2.5)],
        ..span(1)
    };
    let log = LogRecord { severity_number: 14, ..log(empty()) };
    let items: [Item; 3] = [span.into(), log.into(), counter("m", DELTA, number(0, 0.0)).into()];
    assert_same_records(&server.export_all(), &records_from(&Default::default(), items));
}

fn bad_strings_are_repaired_and_counted(engine: Engine) {
    let with_text = |text: &str| {
        let log = LogRecord { attributes: vec![attr(text, text)], ..log(text) };
        records_from(&origin(vec![attr("service.name", text)]), [log])
    };
    let server = Server::start(engine);
    for transport in Transport::ALL {
        // No Rust string can hold the bad byte, so it is put in after encoding.
        let mut body = transport.encode(&Request::of(&with_text("nul\0bad~end")));
        body.iter_mut().filter(|byte| **byte == b'~').for_each(|byte| *byte = 0xff);
        let body = if transport == Transport::Json { body } else { unique(&body) };
        let reply = server.send_bytes(transport, Signal::Logs, Compression::Plain, &body);
        assert_eq!((reply.status, reply.rejected), (200, 0), "{transport:?}");
    }
    let repaired = with_text("nul\0bad\u{fffd}end");
    assert_same_records(&server.export_all(), [&repaired[0]; 3]);
    assert_eq!(server.get("status")["ingest"]["repaired_strings"], 12);

    // A database that stops at the NUL would find nothing after it.
    assert_eq!(server.get(Query::first_day("logs").with("q", "\0BAD\u{fffd}end"))["total"], 3);
}
