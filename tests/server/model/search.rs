//! The terms of a log `search`, each of which prints as its text and tests a log.

use std::fmt::{self, Display};

use regex::Regex;

use super::rules::logs::{logfmt, structured_body, uncoloured};
use super::rules::values::{paths, values};
use super::{Condition, contains, text};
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
                let pairs = logfmt(record.log()).into_iter().filter(|it| it.0 == condition.key);
                let in_text = Vec::from_iter(pairs.map(|(_, value)| value));
                condition.holds_for(&[values(record, &condition.key), in_text].concat())
            }
            Self::Not(inner) => !inner.holds(record),
        }
    }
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
