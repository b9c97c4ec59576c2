//! The terms of a log `search`, each of which prints as its text and tests a log.

use std::fmt::{self, Display};

use regex::Regex;

use super::rules::logs::{structured_body, uncoloured};
use super::rules::pattern;
use super::rules::values::{paths, values};
use super::{Condition, contains, text};
use crate::otlp::build::any;
use crate::otlp::{Any, AnyValue, Record};

pub enum Term {
    /// A word or a phrase.
    Text(String),
    /// It starts with `(?i)`, which is not printed.
    Pattern(Regex),
    Condition(Condition),
    Not(Box<Self>),
}

impl Term {
    pub(super) fn holds(&self, record: &Record) -> bool {
        match self {
            Self::Text(needle) => searched(record).iter().any(|it| contains(it, Some(needle))),
            Self::Pattern(pattern) => searched(record).iter().any(|it| pattern.is_match(it)),
            Self::Condition(condition) => {
                let in_text = after_key(record, &condition.key);
                condition.holds_for(&[values(record, &condition.key), in_text].concat())
            }
            Self::Not(inner) => !inner.holds(record),
        }
    }
}

/// What follows each `key=` in the body: a quoted text, a word, or the word up to a closing sign.
fn after_key(record: &Record, key: &str) -> Vec<AnyValue> {
    let body = uncoloured(&record.log().body.as_ref().map(text).unwrap_or_default());
    let keys = pattern!(r"([\w.@-]+)=").captures_iter(&body).filter(|it| it[1] == *key);
    let forms =
        [pattern!(r#"^"([^"]*)""#), pattern!(r#"^([^"\s]\S*)"#), pattern!(r#"^([^\s,;&)\]}"']+)"#)];
    let rests = keys.map(|it| &body[it.get(0).unwrap().end()..]);
    rests.flat_map(|rest| forms.iter().filter_map(|it| Some(any(&it.captures(rest)?[1])))).collect()
}

/// The body as it is written, and each value within it and within the log's own attributes.
fn searched(record: &Record) -> Vec<String> {
    let log = record.log();
    let attributes = paths(&log.attributes).into_iter().map(|it| it.1);
    let within = attributes.chain(structured_body(log)).flat_map(|value| leaves(&value));
    log.body.iter().map(text).chain(within).map(|it| uncoloured(&it)).collect()
}

fn leaves(value: &AnyValue) -> Vec<String> {
    match &value.value {
        Some(Any::ArrayValue(array)) => array.values.iter().flat_map(leaves).collect(),
        Some(Any::KvlistValue(map)) => {
            map.values.iter().flat_map(|it| &it.value).flat_map(leaves).collect()
        }
        // A whole double is searched without its fraction.
        Some(Any::DoubleValue(double)) => vec![double.to_string()],
        _ => vec![text(value)],
    }
}

impl Display for Term {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(phrase) if phrase.contains(' ') => write!(out, "\"{phrase}\""),
            Self::Text(word) => write!(out, "{word}"),
            Self::Pattern(pattern) => write!(out, "/{}/", &pattern.as_str()["(?i)".len()..]),
            Self::Condition(condition) => write!(out, "{condition}"),
            Self::Not(inner) => write!(out, "-{inner}"),
        }
    }
}
