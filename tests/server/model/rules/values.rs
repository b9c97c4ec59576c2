//! The values that a record has under a key.

use super::logs::body_members;
use crate::model::text;
use crate::otlp::build::any;
use crate::otlp::*;

/// New and old names.
pub const RENAMED: [(&str, &str); 5] = [
    ("http.request.method", "http.method"),
    ("http.response.status_code", "http.status_code"),
    ("url.full", "http.url"),
    ("url.path", "http.target"),
    ("db.system.name", "db.system"),
];
pub const SCOPE_KEYS: [&str; 2] = ["otel.scope.name", "scope.name"];

pub fn other_name(key: &str) -> Option<&'static str> {
    let both_ways = RENAMED.into_iter().flat_map(|(new, old)| [(new, old), (old, new)]);
    both_ways.into_iter().find(|(one, _)| *one == key).map(|(_, other)| other)
}

/// A record's attributes, the members of its body, and its resource's attributes, by dotted path.
pub fn fields(record: &Record) -> Vec<(String, AnyValue)> {
    let members = if let Item::Log(log) = &record.item { body_members(log) } else { Vec::new() };
    [record.attributes(), &members, record.resource_attributes()].map(paths).concat()
}

/// Each attribute that counts, followed by any members that it has.
pub fn paths(attributes: &[KeyValue]) -> Vec<(String, AnyValue)> {
    let mut all = Vec::new();
    for (index, KeyValue { key, value, .. }) in attributes.iter().enumerate() {
        if lookup(&attributes[index + 1..], key).is_none() {
            all.push((key.clone(), value.clone().unwrap_or_default()));
            if let Some(AnyValue { value: Some(Any::KvlistValue(map)) }) = value {
                let members = paths(&map.values).into_iter();
                all.extend(members.map(|(path, value)| (format!("{key}.{path}"), value)));
            }
        }
    }
    all
}

/// What lies under a key, or else under its other name.
pub fn under(fields: &[(String, AnyValue)], key: &str) -> Vec<AnyValue> {
    let named = |key| Vec::from_iter(fields.iter().filter(|it| it.0 == key).map(|it| it.1.clone()));
    match (named(key), other_name(key)) {
        (own, Some(other)) if own.is_empty() => named(other),
        (own, _) => own,
    }
}

/// An array's elements, or any other value alone.
pub fn elements(value: AnyValue) -> Vec<AnyValue> {
    match value.value {
        Some(Any::ArrayValue(array)) => array.values,
        _ => vec![value],
    }
}

/// All that a condition on a key is tried on.
pub fn values(record: &Record, key: &str) -> Vec<AnyValue> {
    let whole = under(&fields(record), key);
    let scope = Some(scope_name(record)).filter(|it| SCOPE_KEYS.contains(&key) && !it.is_empty());
    whole.iter().cloned().flat_map(elements).chain(whole.clone()).chain(scope.map(any)).collect()
}

pub fn first_text(attributes: &[KeyValue], key: &str) -> Option<String> {
    lookup(attributes, key).or_else(|| lookup(attributes, other_name(key)?)).map(text)
}

pub fn scope_name(record: &Record) -> &str {
    record.origin.scope.as_ref().map_or("", |scope| &scope.name)
}
