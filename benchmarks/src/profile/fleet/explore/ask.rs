//! The grammar of questions about spans and logs, and what each means for a row.

use std::fmt::{self, Display};

use regex::bytes::Regex;

use crate::profile::fleet::draw::push_address;
use crate::time::Nanos;

/// A span or a log, as questions see it.
pub trait Row: Copy + Send + 'static {
    const IS_SPAN: bool;

    fn time(&self) -> Nanos;

    /// What a list shows of the row: a span's trace id, or a log's time.
    fn listed(&self) -> u128;

    fn is_failure(&self) -> bool;

    fn duration(&self) -> Nanos {
        0
    }

    fn push_body(&self, _text: &mut Vec<u8>) {}
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value {
    Text(&'static str),
    /// A number after a prefix, which may be empty.
    Number(&'static str, u64),
    Address(u16),
}

impl Value {
    pub fn number(self) -> Option<u64> {
        if let Self::Number("", number) = self { Some(number) } else { None }
    }
}

impl Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Text(text) => formatter.write_str(text),
            Self::Number(prefix, number) => write!(formatter, "{prefix}{number}"),
            Self::Address(bits) => {
                let mut text = Vec::new();
                push_address(&mut text, bits.into());
                formatter.write_str(&String::from_utf8_lossy(&text))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Resource,
    Record,
    /// A span's name, or a log's severity.
    Intrinsic,
    /// A field of a body that is a map.
    Map,
    /// A field of a body that is JSON text.
    Json,
}

#[derive(Clone, Copy)]
pub struct Key<R> {
    pub name: &'static str,
    pub place: Place,
    pub value: fn(&R) -> Option<Value>,
}

#[derive(Clone)]
pub enum Test<R> {
    Has(Key<R>),
    Equal(Key<R>, Value),
    /// Only for keys that every row has, as the languages differ on the others.
    NotEqual(Key<R>, Value),
    Either(Key<R>, [Value; 2]),
    AtLeast(Key<R>, u64),
    Failed,
    Slow(Nanos),
    /// A text in the body, and the pattern that finds it.
    Body(Match, String, Regex),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Match {
    /// Whole words.
    Words,
    Substring,
    Pattern,
}

impl<R: Row> Test<R> {
    pub fn body(kind: Match, text: &str) -> Self {
        let pattern = match kind {
            Match::Words => format!(r"\b{}\b", regex::escape(text)),
            Match::Substring => regex::escape(text),
            Match::Pattern => text.into(),
        };
        let regex = Regex::new(&format!("(?-u){pattern}")).expect("questions have valid patterns");
        Self::Body(kind, text.into(), regex)
    }

    /// Whether the row passes. `body` is empty until a test has needed it.
    pub fn passes(&self, row: &R, body: &mut Vec<u8>) -> bool {
        match self {
            Self::Has(key) => (key.value)(row).is_some(),
            Self::Equal(key, value) => (key.value)(row) == Some(*value),
            Self::NotEqual(key, value) => (key.value)(row) != Some(*value),
            Self::Either(key, values) => (key.value)(row).is_some_and(|it| values.contains(&it)),
            Self::AtLeast(key, least) => (key.value)(row).and_then(Value::number) >= Some(*least),
            Self::Failed => row.is_failure(),
            Self::Slow(least) => row.duration() >= *least,
            Self::Body(.., regex) => {
                if body.is_empty() {
                    row.push_body(body);
                }
                regex.is_match(body)
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// The newest logs or traces.
    List,
    /// The greatest groups.
    Table,
    /// Every group, by step.
    Chart,
    /// The commonest pattern of bodies, which the one key stands for.
    Patterns,
}

#[derive(Clone, Copy)]
pub enum Measure<R> {
    Count,
    P95,
    /// The mean of a key, which a test must require.
    Mean(Key<R>),
}

#[derive(Clone)]
pub struct Ask<R> {
    pub output: Output,
    pub tests: Vec<Test<R>>,
    /// Up to two keys.
    pub by: Vec<Key<R>>,
    pub measure: Measure<R>,
}

impl Output {
    pub fn of<R>(self, tests: impl Into<Vec<Test<R>>>) -> Ask<R> {
        Ask { output: self, tests: tests.into(), by: Vec::new(), measure: Measure::Count }
    }
}

impl<R> Ask<R> {
    pub fn by(self, by: impl Into<Vec<Key<R>>>) -> Self {
        Self { by: by.into(), ..self }
    }

    pub fn measuring(self, measure: Measure<R>) -> Self {
        Self { measure, ..self }
    }
}
