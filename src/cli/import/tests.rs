//! Tests of how `import` reads each format and compression.

use std::io::{self, Cursor, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::DOCUMENT_BYTES_MAX;
use super::documents::{DocumentStart, Documents};
use super::input::Input;
use super::report::Report;
use super::sender::{Sender, locate};
use crate::cli::post::Answer;
use crate::model::{PerSignal, Signal};
use crate::otlp::{json, records};

const SPAN: &str = concat!(
    r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"5b8efff798038103d269b633813fc60c","#,
    r#""spanId":"eee19b7ec3c1b174","name":"} \"{ é😀 \\","startTimeUnixNano":"1"}]}]}]}"#,
);
const POINT: &str = concat!(
    r#"{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"name":"m","#,
    r#""gauge":{"dataPoints":[{"timeUnixNano":"1","asInt":"2"}]}}]}]}]}"#,
);

fn logs(bodies: &[&str]) -> String {
    let record = |body| format!(r#"{{"body":{{"stringValue":"{body}"}}}}"#);
    let records = Vec::from_iter(bodies.iter().map(record)).join(",");
    format!(r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{records}]}}]}}]}}"#)
}

fn protobuf(json: &str) -> Vec<u8> {
    json::read_document(json.as_bytes()).unwrap().requests.iter().flatten().copied().collect()
}

fn pretty(json: &str) -> String {
    format!("{:#}", serde_json::from_str::<serde_json::Value>(json).unwrap())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}

/// Gives a few bytes at a time, as a pipe may.
struct Trickle(Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(3).read(into)
    }
}

fn documents(file: impl AsRef<[u8]>) -> Documents {
    Documents::new(Input::decoding(Cursor::new(file.as_ref().to_vec())))
}

/// Each request's place and canonical JSON, or a fault and nothing.
fn entries(documents: Documents) -> Vec<(String, String)> {
    let mut entries = Vec::new();
    for document in documents {
        match document {
            Ok(document) => entries.extend(document.requests.iter().map(|request| {
                let mut json = Vec::new();
                json::from_protobuf(request.signal, &request.protobuf, &mut json).unwrap();
                (request.place.to_string(), String::from_utf8(json).unwrap())
            })),
            Err(fault) => entries.push((fault, String::new())),
        }
    }
    entries
}

/// A `*` stands for any text.
#[track_caller]
fn assert_places(file: impl AsRef<[u8]>, expected: &[&str]) {
    let places = Vec::from_iter(entries(documents(file)).into_iter().map(|(place, _)| place));
    let fits = |(place, pattern): (&String, &&str)| match pattern.split_once('*') {
        Some((start, end)) => place.starts_with(start) && place.ends_with(end),
        None => place == pattern,
    };
    assert!(places.len() == expected.len() && places.iter().zip(expected).all(fits), "{places:#?}");
}

#[test]
fn every_shape_of_file_gives_the_same_requests() {
    let log = logs(&["a", "b"]);
    let clean = [SPAN, &log, POINT];
    let lines = clean.join("\n") + "\n";
    let utf16 = || format!("\u{feff}{lines}").encode_utf16().collect::<Vec<_>>().into_iter();
    let each = |shape: &dyn Fn(&str) -> Vec<u8>| clean.map(shape).concat();
    let inner = clean.map(|json| &json[1..json.len() - 1]);
    let shapes: [(&str, Vec<u8>); 19] = [
        ("lines", lines.clone().into()),
        ("no separators", clean.concat().into()),
        ("blank lines and CRLF", format!("\n \r\n{}", clean.join("\r\n\r\n")).into()),
        ("byte order marks", each(&|json| format!("\u{feff}{json}\n").into())),
        ("pretty", each(&|json| format!("\n{}", pretty(json)).into())),
        ("pretty without indents", clean.map(pretty).join("\n").replace("  ", "").into()),
        ("array", pretty(&format!("[{}]", clean.join(","))).into()),
        ("one document", format!("{{{}}}", inner.join(",")).into()),
        ("UTF-16LE", utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", utf16().flat_map(u16::to_be_bytes).collect()),
        ("gzip members", each(&|json| gzip(json.as_bytes()))),
        ("zstd frames", each(&|json| zstd(json.as_bytes()))),
        ("compressed twice", gzip(&zstd(lines.as_bytes()))),
        ("protobuf", each(&protobuf)),
        ("gzip of protobuf", gzip(&each(&protobuf))),
        ("framed protobuf", each(&|json| framed(&protobuf(json)))),
        ("empty frames", each(&|json| [framed(b""), framed(&protobuf(json))].concat())),
        ("framed zstd of protobuf", each(&|json| framed(&zstd(&protobuf(json))))),
        ("framed zstd of JSON", each(&|json| framed(&zstd(json.as_bytes())))),
    ];
    for (shape, file) in shapes {
        let trickled = Documents::new(Input::decoding(Trickle(Cursor::new(file.clone()))));
        let entries_at_once = entries(documents(file));
        assert_eq!(entries(trickled), entries_at_once, "{shape}");
        assert_eq!(Vec::from_iter(entries_at_once.iter().map(|(_, json)| json)), clean, "{shape}");
    }
}

#[test]
fn protobuf_that_begins_like_json_is_still_protobuf() {
    let file = protobuf(&logs(&[&"x".repeat(115)]));
    assert!(file.starts_with(b"\n{"));
    assert_places(file, &["byte 0"]);
}

#[test]
fn a_line_cut_anywhere_costs_only_itself() {
    for length in 1..SPAN.len() {
        let file = [POINT.as_bytes(), &SPAN.as_bytes()[..length], POINT.as_bytes()].join(&b'\n');
        assert_places(file, &["line 1", "line 2, column *", "line 3"]);
    }
}

#[test]
fn faults_are_named_by_their_place_in_the_file() {
    assert_places(
        format!(
            "junk {{}}\n\nmore\n{POINT} x\n{{\"level\":1}}\n{{}}\n{{\"resourceLogs\":[]}}\n{SPAN}"
        ),
        &[
            "line 1, column 1: expected a JSON object*(skipped lines 1 to 3)",
            "line 4",
            &format!("line 4, column {}: expected a JSON object, found `x`", POINT.len() + 2),
            "line 5: no records, and the key \"level\" is unknown*",
            "line 8",
        ],
    );
    let broken = pretty(POINT).replace(r#""name": "m""#, r#""name": "m"#);
    assert_places(
        [SPAN, &broken, &pretty(SPAN)].join("\n"),
        &["line 1", "line 17, column 25, in name: *(skipped lines 2 to 24)", "line 25"],
    );
}

#[test]
fn a_file_that_ends_early_keeps_what_came_before() {
    let compressed = [gzip(SPAN.as_bytes()), gzip(POINT.as_bytes())[..10].into()].concat();
    assert_places(compressed, &["line 1", "cannot be read to its end: *"]);

    let (span, point) = (protobuf(SPAN), protobuf(POINT));
    let cut = "*: the file ends in the middle of a message";
    assert_places([&span, &point[..9]].concat(), &["byte 0", cut]);
    assert_places([&span[..], b"junk"].concat(), &["byte 0", "*is not OTLP protobuf"]);
    assert_places([framed(&span), vec![0, 0]].concat(), &["message 1", cut]);
    assert_places(
        [framed(&span[..9]), framed(&zstd(&span)[..9]), framed(&point)].concat(),
        &["message 1: not OTLP protobuf*", "message 2: cannot be decompressed*", "message 3"],
    );
}

#[test]
fn a_document_too_large_to_hold_is_passed_over() {
    let large = logs(&[&"x".repeat(3 * DOCUMENT_BYTES_MAX)]);
    assert_places(format!("{large}\n{SPAN}"), &["line 1: the document is over*", "line 2"]);
    assert_places(
        [framed(&zstd(large.as_bytes())), framed(&protobuf(SPAN)), vec![0xff; 9]].concat(),
        &["message 1: the document is over*", "message 2", "message 3: *was skipped"],
    );
}

#[test]
fn a_form_feed_between_documents_is_space() {
    assert_eq!(documents(format!("{SPAN}\n\x0c\n{POINT}\n")).take(3).count(), 2);
}

#[test]
fn an_empty_file_has_no_documents() {
    for file in ["", "\n", "\u{feff}", "[]"] {
        assert_places(file, &[]);
    }
}

/// Imports to a server that takes up to `bytes_max` and refuses the word "bad". Returns the report
/// and the number of records in each request that was stored.
fn import(file: &str, bytes_max: usize) -> (Report, Vec<u64>) {
    let mut stored = Vec::new();
    let mut sender = Sender::new(|signal: Signal, body: &[u8], _: &Report| {
        Ok(if body.len() > bytes_max {
            Answer::TooLarge("too large".into())
        } else if memchr::memmem::find(body, b"bad").is_some() {
            Answer::Invalid("bad".into())
        } else {
            stored.push(records::count(signal, body).unwrap());
            Answer::Stored { rejected: 0, message: String::new() }
        })
    });
    let mut report = Report::new(None);
    sender.send_file(documents(file), &mut report).unwrap();
    (report, stored)
}

#[test]
fn short_lines_travel_together() {
    let (report, stored) = import(&[SPAN, POINT, POINT].concat().repeat(500), usize::MAX);
    assert_eq!(stored, [500, 1000]);
    assert_eq!(report.stored, PerSignal { spans: 500, logs: 0, points: 1000 });
}

#[test]
fn a_refused_document_does_not_take_its_batch_with_it() {
    let good = logs(&["good"]).repeat(50);
    let (report, stored) = import(&format!("{good}{}{good}", logs(&["bad", "good"])), usize::MAX);
    assert_eq!((stored.iter().sum(), report.stored.logs, report.rejected), (100, 100, 2));
}

#[test]
fn a_document_too_large_for_the_server_is_divided() {
    let long = "x".repeat(300);
    let mut bodies = ["good"; 100];
    bodies[40] = &long;
    let (report, stored) = import(&logs(&bodies), 200);
    assert_eq!((stored.iter().sum(), report.stored.logs, report.rejected), (99, 99, 1));
}

#[test]
fn rejected_records_are_traced_to_their_line() {
    let timeless = SPAN.replace(r#""startTimeUnixNano":"1""#, r#""kind":1"#);
    let documents = documents([SPAN, &timeless, SPAN].join("\n"));
    let requests = Vec::from_iter(documents.flat_map(|document| document.unwrap().requests));
    assert!(matches!(
        locate(Signal::Traces, &requests, 1).as_deref(),
        Some([(DocumentStart::Line(2), _, 1)])
    ));
    assert_eq!(locate(Signal::Traces, &requests, 2), None);
}
