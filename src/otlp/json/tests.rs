//! Tests of the transcoding between OTLP/JSON and protobuf.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::otlp::schema::tests::{field, random_request, reencode};

fn written(signal: Signal, protobuf: &[u8]) -> String {
    let mut json = Vec::new();
    from_protobuf(signal, protobuf, &mut json).unwrap();
    String::from_utf8(json).unwrap()
}

/// A request of a signal, as the text before and after the part under test.
struct Template(Signal, &'static str, &'static str);

const SPAN: Template =
    Template(Signal::Traces, r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"#, END);
const LOG: Template =
    Template(Signal::Logs, r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"#, END);
const METRIC: Template =
    Template(Signal::Metrics, r#"{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"#, END);
const BODY: Template = Template(
    Signal::Logs,
    r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":{"#,
    "}}]}]}]}",
);
const END: &str = "}]}]}]}";

impl Template {
    fn read(&self, text: impl AsRef<[u8]>) -> Result<Transcoded, DecodeError> {
        to_protobuf(self.0, &[self.1.as_bytes(), text.as_ref(), self.2.as_bytes()].concat())
    }

    #[track_caller]
    fn reads(&self, text: impl AsRef<[u8]>, canonical: &str) {
        let protobuf = self.read(text).unwrap().protobuf;
        reencode(self.0, &protobuf).unwrap();
        assert_eq!(written(self.0, &protobuf), [self.1, canonical, self.2].concat());
    }

    #[track_caller]
    fn keeps(&self, canonical: &str) {
        self.reads(canonical, canonical);
    }

    #[track_caller]
    fn refuses(&self, text: &str, reason: &str) {
        let message = self.read(text).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn random_requests_survive_the_round_trip() {
    for seed in 0..200 {
        for signal in Signal::ALL {
            let protobuf = random_request(signal, seed);
            let json = written(signal, &protobuf);
            assert!(!json.contains('\n'), "seed {seed}");
            // Another writer's spacing, key order and numbers must mean the same.
            let tree: serde_json::Value = serde_json::from_str(&json).unwrap();
            for json in [json, format!("{tree:#}")] {
                let read = to_protobuf(signal, json.as_bytes()).unwrap().protobuf;
                assert!(reencode(signal, &read).unwrap() == protobuf, "seed {seed}: {json}");
            }
        }
    }
}

#[test]
fn damaged_input_never_panics_and_never_yields_damaged_output() {
    for seed in 0..600 {
        let mut random = SmallRng::seed_from_u64(seed);
        let signal = Signal::ALL[seed as usize % 3];
        let mut protobuf = random_request(signal, seed);
        let mut json = written(signal, &protobuf).into_bytes();
        for bytes in [&mut protobuf, &mut json] {
            let at = random.random_range(0..=bytes.len());
            match random.random_range(0..3) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, br#"\"{}[],:e.-"#[random.random_range(0..11)]),
                _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = random.random()),
            }
        }
        if let Ok(transcoded) = to_protobuf(signal, &json) {
            assert!(reencode(signal, &transcoded.protobuf).is_some(), "seed {seed}");
        }
        let mut json = Vec::new();
        match from_protobuf(signal, &protobuf, &mut json) {
            Ok(()) => drop(serde_json::from_slice::<serde_json::Value>(&json).unwrap()),
            Err(_) => assert!(json.is_empty(), "seed {seed}"),
        }
    }
}

#[test]
fn ids_are_hex_or_base64() {
    let ids = r#""traceId":"5b8efff798038103d269b633813fc60c","spanId":"eee19b7ec3c1b174""#;
    SPAN.keeps(ids);
    SPAN.reads(r#""traceId":"5B8EFFF798038103D269B633813FC60C","spanId":"EEE19B7EC3C1B174""#, ids);
    SPAN.reads(r#""traceId":"W47/95gDgQPSabYzgT/GDA==","spanId":"7uGbfsPBsXQ=""#, ids);
    SPAN.reads(r#""traceId":"W47_95gDgQPSabYzgT_GDA","spanId":"7uGbfsPBsXQ""#, ids);
    SPAN.reads(
        r#""links":[{"spanId":"7uGbfsPBsXQ="}]"#,
        r#""links":[{"spanId":"eee19b7ec3c1b174"}]"#,
    );
    SPAN.keeps(r#""parentSpanId":"""#);
}

#[test]
fn a_bad_id_never_passes_for_a_good_one() {
    LOG.keeps(r#""traceId":"eee19b7ec3c1b174""#);
    LOG.reads(r#""spanId":"no id!!!""#, r#""spanId":"6e6f2069642121213f""#);
    LOG.reads(r#""spanId":12345678"#, r#""spanId":"31323334353637383f""#);
    // Eleven hex digits are also eight bytes of base64.
    LOG.reads(r#""spanId":"00000000000""#, r#""spanId":"3030303030303030303030""#);
}

#[test]
fn integers_are_exact() {
    for (text, value) in [
        ("9007199254740993", "9007199254740993"),
        (r#""-9223372036854775808""#, "-9223372036854775808"),
        ("9223372036854775807", "9223372036854775807"),
        ("1e3", "1000"),
        (r#""5.0""#, "5"),
        ("-1200E-2", "-12"),
        ("-0", "0"),
        ("1.700000000000000001e+18", "1700000000000000001"),
    ] {
        BODY.reads(format!(r#""intValue":{text}"#), &format!(r#""intValue":"{value}""#));
    }
    BODY.reads(r#""intValue":1e21"#, r#""doubleValue":1e+21"#);
    METRIC.reads(
        r#""gauge":{"dataPoints":[{"asInt":-1e21}]}"#,
        r#""gauge":{"dataPoints":[{"asDouble":-1e+21}]}"#,
    );
    for text in ["1.5", "1e-1", "1e999", "1e-2147483648", r#""""#, ".-5e9"] {
        BODY.refuses(&format!(r#""intValue":{text}"#), "in intValue: expected a whole number");
    }
    LOG.reads(r#""timeUnixNano":18446744073709551615"#, r#""timeUnixNano":"18446744073709551615""#);
    LOG.refuses(r#""timeUnixNano":-1"#, "from 0 to 2^64 - 1, found `-1`");
    METRIC.reads(
        r#""histogram":{"dataPoints":[{"bucketCounts":[1,"2"],"flags":"1"}]}"#,
        r#""histogram":{"dataPoints":[{"bucketCounts":["1","2"],"flags":1}]}"#,
    );
}

#[test]
fn doubles_keep_their_special_values() {
    for text in [r#""NaN""#, r#""Infinity""#, r#""-Infinity""#, "-0.0", "5e-324", "0.1"] {
        BODY.keeps(&format!(r#""doubleValue":{text}"#));
    }
    BODY.reads(r#""doubleValue":"2.5""#, r#""doubleValue":2.5"#);
    BODY.reads(r#""doubleValue":-0"#, r#""doubleValue":-0.0"#);
    BODY.reads(r#""doubleValue":-Infinity"#, r#""doubleValue":"-Infinity""#);
    BODY.refuses(r#""doubleValue":"n/a""#, r#"expected a number, found `"n/a"`"#);
}

#[test]
fn loose_forms_read_as_plain_ones() {
    SPAN.reads(r#""kind":"SPAN_KIND_SERVER""#, r#""kind":2"#);
    SPAN.reads(r#""kind":"3","status":{"code":"Error"}"#, r#""kind":3,"status":{"code":2}"#);
    SPAN.keeps(r#""kind":-7"#);
    SPAN.refuses(r#""kind":"SIDEWAYS""#, "one of UNSPECIFIED, INTERNAL, SERVER");
    SPAN.reads(r#""start_time_unix_nano":1"#, r#""startTimeUnixNano":"1""#);
    SPAN.reads(r#""name":null,"status":null,"links":null,"events":[null],"attributes":[]"#, "");
    SPAN.reads(r#""x":{"name":[1e9,true,null,"}"]},"n\u0061me":"a""#, r#""name":"a""#);
    BODY.keeps("");
    BODY.keeps(r#""stringValue":"""#);
    BODY.reads(r#""arrayValue":{"values":[null,{}]}"#, r#""arrayValue":{"values":[{},{}]}"#);
    BODY.reads(r#""bytesValue":"-_8""#, r#""bytesValue":"+/8=""#);
    BODY.reads(r#""intValue":1,"boolValue":"true""#, r#""boolValue":true"#);
}

#[test]
fn damaged_strings_are_repaired_and_counted() {
    let cases: [(&[u8], &str, u64); 7] = [
        (br"\ud83d\ude00 \u00E9\u00e9 \/\b\f\n\r\t\\", r"😀 éé /\b\f\n\r\t\\", 0),
        (b"a\0b\\u0000", r"a\u0000b\u0000", 0),
        ("\u{fffd}".as_bytes(), "\u{fffd}", 0),
        (b"a\xff\xc3", "a\u{fffd}\u{fffd}", 1),
        (br"\ud83d", "\u{fffd}", 1),
        (br"\ude00\ud83d\u0041", "\u{fffd}\u{fffd}A", 1),
        (br"\ud83d\ud83d\ude00", "\u{fffd}😀", 1),
    ];
    for (text, repaired, count) in cases {
        let text = [br#""stringValue":""#, text, b"\""].concat();
        BODY.reads(&text, &format!(r#""stringValue":"{repaired}""#));
        assert_eq!(BODY.read(&text).unwrap().repaired_strings, count);
    }
}

#[test]
fn nothing_is_an_empty_request() {
    for json in ["", " \r\n", "{}", "\u{feff}{}", r#"{"resourceLogs":[{}]}"#] {
        let transcoded = to_protobuf(Signal::Traces, json.as_bytes()).unwrap();
        assert_eq!(transcoded.protobuf, b"");
        assert_eq!(transcoded.unknown_key.is_some(), json.contains("resourceLogs"));
    }
    assert_eq!(written(Signal::Traces, b""), "{}");
}

#[test]
fn nesting_is_bounded() {
    // An exemplar's attributes lie deepest.
    let nested = |depth: usize| {
        let open = r#"{"kvlistValue":{"values":[{"value":"#.repeat(depth - 1);
        let value = format!(r#"{open}{{"kvlistValue":{{}}}}{}"#, "}]}}".repeat(depth - 1));
        let exemplar = format!(r#"{{"filteredAttributes":[{{"value":{value}}}]}}"#);
        format!(r#""sum":{{"dataPoints":[{{"exemplars":[{exemplar}]}}]}}"#)
    };
    let protobuf = METRIC.read(nested(VALUE_DEPTH_MAX)).unwrap().protobuf;
    assert!(written(Signal::Metrics, &protobuf).contains(&nested(VALUE_DEPTH_MAX)));
    assert!(matches!(METRIC.read(nested(100_000)), Err(DecodeError::TooDeep)));
    let unknown = format!(r#""x":{}"#, "[".repeat(100_000));
    assert!(matches!(METRIC.read(unknown), Err(DecodeError::TooDeep)));

    let body = (0..1000).fold(Vec::new(), |value, _| field(5, &field(1, &value)));
    let protobuf = field(1, &field(2, &field(2, &field(5, &body))));
    let result = from_protobuf(Signal::Logs, &protobuf, &mut Vec::new());
    assert!(matches!(result, Err(DecodeError::TooDeep)));
}

#[test]
fn faults_name_their_place() {
    let fault = |json: &str| read_document(json.as_bytes()).unwrap_err().to_string();
    assert_eq!(
        fault("{\"resourceLogs\": [\n  {\"é\": 1, \"schemaUrl\": 5}]}"),
        "line 2, column 25, in schemaUrl: expected a string in double quotes, found `5`"
    );
    assert_eq!(
        fault(r#"{"resourceLogs":[{}"#),
        "line 1, column 20, in resourceLogs: expected `,` or `]`, found the end of the text"
    );
    assert_eq!(fault("[]"), "line 1, column 1: expected a JSON object, found `[`");
    assert!(fault("{}\n{}").starts_with("line 2, column 1: expected one document only"));
    assert!(fault("{\"a\n\"}").ends_with("expected a closing quote, found the end of the line"));
    assert!(fault(r#"{"a":"C:\dir"}"#).starts_with("line 1, column 9: expected an escape"));
    assert!(fault(r#"{"a":nope}"#).ends_with("expected a value, found `nope`"));
}

#[test]
fn a_document_tells_its_signals() {
    let json = br#"{"resource_logs":[{}],"note":1,"resourceSpans":[{}],"resourceLogs":[{}]}"#;
    let document = read_document(json).unwrap();
    assert_eq!(document.requests.spans, field(1, b""));
    assert_eq!(document.requests.logs, field(1, b"").repeat(2));
    assert_eq!(document.requests.points, b"");
    assert_eq!(document.unknown_key.as_deref(), Some("note"));
}

#[test]
fn scattered_fields_are_written_once() {
    let buckets =
        [&[0x10, 1][..], &[0x08, 1], &field(2, &[2, 3]), &[0x08, 4], &[0x78, 9], &[0x10, 4]];
    let histogram = field(10, &field(1, &field(8, &buckets.concat())));
    let metric = [field(5, b""), histogram, field(1, b"\xff")].concat();
    let expected = concat!(
        "\"name\":\"\u{fffd}\",",
        r#""exponentialHistogram":{"dataPoints":[{"#,
        r#""positive":{"offset":2,"bucketCounts":["1","2","3","4"]}}]}"#,
    );
    let json = written(Signal::Metrics, &field(1, &field(2, &field(2, &metric))));
    assert_eq!(json, [METRIC.1, expected, METRIC.2].concat());
}
