//! A log's level, as a severity number.

use super::logs::{fields_named, plain_text, structured_body};
use super::pattern;
use crate::otlp::LogRecord;

const FIELDS: [&str; 6] = ["levelname", "severitytext", "level", "lvl", "loglevel", "severity"];

/// The names of each class, from trace to fatal. A class covers four numbers.
const NAMES: [&[&str]; 6] =
    [&["trace"], &["debug"], &["info"], &["warn", "warning"], &["error", "err"], &["fatal"]];

/// 0 for a log with no level.
pub fn severity(log: &LogRecord) -> i32 {
    let in_field = |value: &String| named(value).or(of_pino(value));
    let in_fields = |log: &LogRecord| fields_named(log, &FIELDS).iter().find_map(in_field);
    let without_text = LogRecord { body: structured_body(log), ..log.clone() };
    (Some(log.severity_number).filter(|&number| number != 0))
        .or_else(|| named(&log.severity_text))
        .or_else(|| in_fields(&without_text))
        .or_else(|| leading_word(&plain_text(log)))
        .or_else(|| in_fields(log))
        .unwrap_or(0)
}

pub fn named(name: &str) -> Option<i32> {
    let class = NAMES.iter().position(|names| names.contains(&&*name.to_lowercase()))?;
    Some(4 * class as i32 + 1)
}

fn of_pino(number: &str) -> Option<i32> {
    let class = ["10", "20", "30", "40", "50", "60"].iter().position(|it| *it == number)?;
    Some(4 * class as i32 + 1)
}

fn leading_word(text: &str) -> Option<i32> {
    let forms = [
        pattern!(r"^([A-Z]+)\b"),
        pattern!(r"^\[(\w+)\]"),
        pattern!(r"^(\w+):"),
        pattern!(r"^\d{4}-\d\d-\d\d [\d:,]+ (?:\[\w+\] )?(\w+)"),
    ];
    forms.into_iter().find_map(|form| named(&form.captures(text)?[1]))
}
