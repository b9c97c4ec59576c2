//! The bodies of logs, and the fields in which they may have their level and their ids.

use rand::prelude::*;
use serde_json::Value;

use super::Choices;
use crate::model::text;
use crate::otlp::build::*;
use crate::otlp::*;

const WORDS: [&str; 12] = [
    "payment",
    "Payment",
    "declined",
    "100%",
    "a_b",
    "axb",
    "it's",
    "\"quoted\"",
    "C:\\tmp",
    "\x1b[31mred\x1b[0m",
    "ÉTÉ",
    "Жук",
];
const LEADS: [&str; 7] = [
    "ERROR ",
    "[warn] ",
    "debug: ",
    "\x1b[32mINFO\x1b[0m ",
    "2024-03-09 12:00:01,250 [main] Warning ",
    "LOUD ",
    "Error ",
];

/// A field that holds a level, or fails to.
pub fn level_field(rng: &mut SmallRng) -> KeyValue {
    let level = rng.pick(&[any("err"), any("WARNING"), any("info"), any("loud"), any(20), any(60)]);
    match rng.random_range(0..5) {
        0 => attr("log", vec![attr("level", level)]),
        _ => attr(rng.pick(&["level", "level", "log.level", "levelName"]), level),
    }
}

/// The fields that name a trace, and perhaps a span.
pub fn id_fields(rng: &mut SmallRng, trace_id: &[u8], serial: u64) -> Vec<KeyValue> {
    let [trace, span] =
        rng.pick(&[["trace_id", "span_id"], ["traceId", "spanId"], ["otelTraceID", "otelSpanID"]]);
    let all = [attr(trace, hex::encode(trace_id)), attr(span, format!("{serial:016x}"))];
    all[..rng.random_range(1..=2)].into()
}

/// A body that holds `fields`, if it is of a kind that can.
pub fn body(rng: &mut SmallRng, mut fields: Vec<KeyValue>) -> Option<AnyValue> {
    let words: Vec<_> = (0..rng.random_range(0..4)).map(|_| rng.pick(&WORDS)).collect();
    let line = format!("{} {:012x}", words.join(" "), rng.random::<u64>() >> 16);
    fields.push(attr("code", rng.random_range(0..9_i64)));
    let map = |mut fields: Vec<KeyValue>| {
        fields.push(attr("order", vec![attr("id", line.len() as i64 % 3)]));
        fields.push(attr("text", line.trim()));
        // The order in which the model writes a map as JSON.
        fields.sort_by_key(|field| field.key.clone());
        any(fields)
    };
    Some(match rng.random_range(0..24) {
        0 => return None,
        1 => any(rng.random_range(0..1000_i64)),
        2 => any(vec![any(line), any(false)]),
        3..6 => map(fields),
        6..9 => any(text(&map(fields))),
        9..12 => any(logfmt(&fields) + &format!("msg={}", Value::from("no payment"))),
        12..15 => any(format!("{}{line}", rng.pick(&LEADS))),
        15 | 16 => any(arbitrary(rng)),
        17 | 18 => any(format!("took {} ms for 10.0.{}.7", rng.random_range(0..999), line.len())),
        _ => any(line),
    })
}

/// Any signs but logfmt's, with many of those at which a template is cut.
fn arbitrary(rng: &mut SmallRng) -> String {
    let length = rng.random_range(0..30);
    let sign = |_| match rng.random_range(0..8) {
        0 => rng.random_range('\u{4e00}'..'\u{4e10}'),
        1..4 => rng.random_range('\0'..'\u{7f}'),
        _ => rng.pick(&['0', '0', '7', 'a', 'F', ' ', '.', '_']),
    };
    format!("> {}", String::from_iter((0..length).map(sign)).replace('=', "-"))
}

/// The fields that are no maps, each with a space after it.
fn logfmt(fields: &[KeyValue]) -> String {
    let pairs = fields.iter().map(|it| (&it.key, text(it.value.as_ref().unwrap())));
    pairs.filter(|it| !it.1.starts_with('{')).map(|(key, it)| format!("{key}={it} ")).collect()
}
