//! A log's time, fields and ids.

use std::time::UNIX_EPOCH;

use serde_json::Value;

use super::pattern;
use super::values::paths;
use crate::model::text;
use crate::otlp::build::{any, attr};
use crate::otlp::*;

const YEAR_2015: u64 = 1_420_070_400 * SECOND;

/// 0 for a log that is found at its arrival.
pub fn time(log: &LogRecord) -> u64 {
    let plausible = YEAR_2015..UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64 + DAY;
    let is_in = |time: u64, unit| plausible.contains(&time.saturating_mul(unit));
    let is_usable = |&time: &u64| {
        time != 0 && ![SECOND, MILLISECOND, 1_000].into_iter().any(|unit| is_in(time, unit))
    };
    [log.time_unix_nano, log.observed_time_unix_nano].into_iter().find(is_usable).unwrap_or(0)
}

/// The body as a map or an array, if it is one or is the JSON text of an object.
pub fn structured_body(log: &LogRecord) -> Option<AnyValue> {
    match log.body.as_ref()?.value.as_ref()? {
        Any::KvlistValue(_) | Any::ArrayValue(_) => log.body.clone(),
        Any::StringValue(text) if text.starts_with('{') => {
            serde_json::from_str(text).ok().map(from_json)
        }
        _ => None,
    }
}

pub fn body_members(log: &LogRecord) -> Vec<KeyValue> {
    match structured_body(log).and_then(|body| body.value) {
        Some(Any::KvlistValue(map)) => map.values,
        _ => Vec::new(),
    }
}

fn from_json(json: Value) -> AnyValue {
    match json {
        Value::Null => AnyValue::default(),
        Value::Bool(flag) => any(flag),
        Value::Number(number) => number.as_i64().map_or(any(number.as_f64().unwrap()), any),
        Value::String(text) => any(text),
        Value::Array(all) => any(Vec::from_iter(all.into_iter().map(from_json))),
        Value::Object(all) => {
            any(Vec::from_iter(all.into_iter().map(|(key, it)| attr(&key, from_json(it)))))
        }
    }
}

/// The body without its colour codes, or nothing if it is structured.
pub fn plain_text(log: &LogRecord) -> String {
    let body = log.body.as_ref().filter(|_| structured_body(log).is_none());
    uncoloured(&body.map(text).unwrap_or_default())
}

pub fn uncoloured(text: &str) -> String {
    pattern!("\x1b\\[[0-9;]*m").replace_all(text, "").into()
}

/// The `key=value` pairs in a body of plain text.
pub fn logfmt(log: &LogRecord) -> Vec<(String, AnyValue)> {
    let text = plain_text(log);
    let pairs = pattern!(r#"(?:^| )([\w.@-]+)=("[^"]*"|[^ ]*)"#).captures_iter(&text);
    pairs.map(|pair| (pair[1].into(), any(pair[2].trim_matches('"')))).collect()
}

/// The texts of the fields with one of these names, which are in lower case and have no signs.
pub fn fields_named(log: &LogRecord, names: &[&str]) -> Vec<String> {
    let plain = |key: &str| key.to_lowercase().replace(['.', '_', '-', '@'], "");
    let mut texts = Vec::new();
    for place in [paths(&log.attributes), paths(&body_members(log)), logfmt(log)] {
        for name in names {
            texts.extend(place.iter().filter(|(key, _)| plain(key) == *name).map(|it| text(&it.1)));
        }
    }
    texts
}

/// The ids of a log's trace and span, each empty if there is none.
pub fn ids(log: &LogRecord) -> (Vec<u8>, Vec<u8>) {
    let field = |names: &[&str], lengths: &[usize]| {
        let texts = fields_named(log, names).into_iter();
        texts.filter_map(|it| hex::decode(it).ok()).find(|id| lengths.contains(&id.len()))
    };
    match field(&["traceid", "oteltraceid"], &[8, 16]) {
        Some(id) if log.trace_id.is_empty() => {
            let padded = [vec![0; 16 - id.len()], id].concat();
            (padded, field(&["spanid", "otelspanid"], &[8]).unwrap_or_default())
        }
        _ => (log.trace_id.clone(), log.span_id.clone()),
    }
}
