//! Attribute values as text and JSON, conditions on them, and the routes that list them.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;
use std::fmt;

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Model, Selection, group_by};
use crate::harness::{Expect, fields};
use crate::otlp::{Any, AnyValue, KeyValue, Record, Signal, lookup};

/// One `attr` parameter.
#[derive(Clone)]
pub struct Condition {
    pub key: String,
    /// Empty if the key need only exist.
    pub operator: &'static str,
    pub operand: String,
}

impl Condition {
    pub(super) fn holds(&self, record: &Record) -> bool {
        let mut values = values(record, &self.key);
        let order = |value| compare_number(value, &self.operand);
        match self.operator {
            "" => values.next().is_some(),
            "=" => values.any(|value| equals(value, &self.operand)),
            "!=" => !values.any(|value| equals(value, &self.operand)),
            "<" => values.filter_map(order).any(Ordering::is_lt),
            "<=" => values.filter_map(order).any(Ordering::is_le),
            ">" => values.filter_map(order).any(Ordering::is_gt),
            ">=" => values.filter_map(order).any(Ordering::is_ge),
            operator => panic!("no operator {operator}"),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { key, operator, operand } = self;
        let quote = if key.contains(['=', '!', '<', '>']) { "\"" } else { "" };
        write!(formatter, "{quote}{key}{quote}{operator}{operand}")
    }
}

/// The record's value of a key, then its resource's.
pub(super) fn values<'a>(record: &'a Record, key: &str) -> impl Iterator<Item = &'a AnyValue> {
    [record.attributes(), record.resource_attributes()]
        .into_iter()
        .filter_map(move |attributes| lookup(attributes, key))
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
        let counts = self.commonest(signal, selection, |record| {
            let attributes = record.attributes().iter().chain(record.resource_attributes());
            attributes.map(|attribute| attribute.key.clone()).collect()
        });
        counts.into_iter().map(|(key, count)| fields!(key: key, count: count)).collect()
    }

    pub fn attribute_values(&self, signal: Signal, within: &Selection, key: &str) -> Vec<Expect> {
        let counts =
            self.commonest(signal, within, |record| values(record, key).map(text).collect());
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
