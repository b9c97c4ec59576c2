//! Attribute values as text and JSON, conditions on them, and the routes that list them.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;
use std::fmt;

use base64::prelude::*;
use serde_json::{Value, json};

use super::rules::values::{elements, fields, values};
use super::{Model, Selection, group_by};
use crate::harness::{Expect, fields};
use crate::otlp::{Any, AnyValue, KeyValue, Record, Signal};

/// One `attr` parameter.
#[derive(Clone)]
pub struct Condition {
    pub key: String,
    /// Empty if the key need only exist. It may have spaces around it.
    pub operator: &'static str,
    /// It may be in quotes.
    pub operand: String,
}

impl Condition {
    pub(super) fn holds(&self, record: &Record) -> bool {
        self.holds_for(&values(record, &self.key))
    }

    pub(super) fn holds_for(&self, values: &[AnyValue]) -> bool {
        let trimmed = self.operand.trim();
        let bare = trimmed.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(trimmed);
        let is_equal = |value| equals(value, &self.operand) || equals(value, bare);
        let mut orders = values.iter().filter_map(|value| compare_number(value, bare));
        match self.operator.trim() {
            "" => !values.is_empty(),
            "=" | "==" => values.iter().any(is_equal),
            "!=" => !values.iter().any(is_equal),
            "<" => orders.any(Ordering::is_lt),
            "<=" => orders.any(Ordering::is_le),
            ">" => orders.any(Ordering::is_gt),
            ">=" => orders.any(Ordering::is_ge),
            operator => panic!("no operator {operator}"),
        }
    }

    pub(super) fn is_negation(&self) -> bool {
        self.operator.trim() == "!="
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { key, operator, operand } = self;
        let quote = if key.contains(['=', '!', '<', '>']) { "\"" } else { "" };
        write!(formatter, "{quote}{key}{quote}{operator}{operand}")
    }
}

fn equals(value: &AnyValue, operand: &str) -> bool {
    match value.value {
        Some(Any::IntValue(_) | Any::DoubleValue(_)) => {
            compare_number(value, operand) == Some(Ordering::Equal)
        }
        _ => text(value) == operand,
    }
}

fn compare_number(value: &AnyValue, operand: &str) -> Option<Ordering> {
    match (value.value.as_ref()?, operand.parse::<i64>()) {
        (Any::IntValue(value), Ok(operand)) => Some(value.cmp(&operand)),
        (Any::IntValue(value), Err(_)) => (*value as f64).partial_cmp(&operand.parse().ok()?),
        (Any::DoubleValue(value), _) => value.partial_cmp(&operand.parse().ok()?),
        (Any::StringValue(text), _) => {
            text.parse::<f64>().ok()?.partial_cmp(&operand.parse().ok()?)
        }
        _ => None,
    }
}

/// The text that `attr=KEY=VALUE` matches.
pub fn text(value: &AnyValue) -> String {
    match plain(value) {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub(super) fn plain(value: &AnyValue) -> Value {
    match &value.value {
        Some(Any::StringValue(text)) => json!(text),
        Some(Any::BoolValue(flag)) => json!(flag),
        Some(Any::IntValue(number)) => json!(number),
        Some(Any::DoubleValue(number)) => json!(number),
        Some(Any::BytesValue(bytes)) => json!(BASE64_STANDARD.encode(bytes)),
        Some(Any::ArrayValue(array)) => array.values.iter().map(plain).collect(),
        Some(Any::KvlistValue(map)) => plain_map(&map.values),
        Some(Any::StringValueStrindex(_)) | None => Value::Null,
    }
}

pub(super) fn plain_map(attributes: &[KeyValue]) -> Value {
    let value = |attribute: &KeyValue| attribute.value.as_ref().map_or(Value::Null, plain);
    attributes.iter().map(|attribute| (attribute.key.clone(), value(attribute))).collect()
}

impl Model {
    pub fn attribute_keys(&self, signal: Signal, selection: &Selection) -> Vec<Expect> {
        let keys = |record: &Record| fields(record).into_iter().map(|(key, _)| key).collect();
        let counts = self.commonest(signal, selection, keys);
        counts.into_iter().map(|(key, count)| fields!(key: key, count: count)).collect()
    }

    pub fn attribute_values(&self, signal: Signal, within: &Selection, key: &str) -> Vec<Expect> {
        let counts = self.commonest(signal, within, |record| {
            let values =
                fields(record).into_iter().filter(|it| it.0 == key).flat_map(|it| elements(it.1));
            values.map(|value| text(&value)).collect()
        });
        counts.into_iter().map(|(value, count)| fields!(value: value, count: count)).collect()
    }

    /// Counts the records that have each word.
    fn commonest(
        &self,
        signal: Signal,
        selection: &Selection,
        words: impl Fn(&Record) -> BTreeSet<String>,
    ) -> Vec<(String, usize)> {
        let words = self.select(signal, selection).into_iter().flat_map(words);
        let groups = group_by(words, String::clone).into_iter();
        let mut counts: Vec<_> = groups.map(|(word, repeats)| (word, repeats.len())).collect();
        counts.sort_by_key(|&(_, count)| Reverse(count));
        counts
    }
}
