//! Attribute values, and the JSON in which they are stored.
//!
//! The stored form is plain JSON wherever JSON can tell the type: a double always has a point or an
//! exponent, and `null` is the empty value. The rest is tagged: `{"$bytes":"<base64>"}` and
//! `{"$double":"NaN"}`. A nested map's key that starts with `$` gets another, so that it is no tag.
//! Order and repeated keys are kept.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

/// OTLP's `AnyValue`. It serializes as the plain JSON that answers show.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Empty,
    Text(String),
    Bool(bool),
    Int(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Array(Vec<Value>),
    Map(Pairs),
}

/// Keys and values in the order sent, with any repeats.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pairs(pub Vec<(String, Value)>);

/// A list of attributes in its stored form. The empty list is the empty string.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(pub String);

impl Value {
    /// Reads the stored form.
    pub fn parse(stored: &str) -> Self {
        serde_json::from_str(stored).unwrap_or_default()
    }

    /// The value as a label shows it, and as a filter spells it.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Empty => "".into(),
            Self::Text(text) => text.into(),
            Self::Double(double) => match non_finite_name(*double) {
                Some(name) => name.into(),
                None => double.to_string().into(),
            },
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
            _ => self.to_plain_json().into(),
        }
    }

    pub fn to_plain_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Pairs {
    /// Reads the stored form.
    pub fn parse(stored: &str) -> Self {
        if stored.is_empty() {
            return Self::default();
        }
        serde_json::from_str(stored).unwrap_or_default()
    }

    /// The last value of `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.iter().rev().find(|(other, _)| other == key).map(|(_, value)| value)
    }

    /// The pairs sorted by key, with the last value of each key.
    pub fn canonical(&self) -> BTreeMap<&str, &Value> {
        self.0.iter().map(|(key, value)| (key.as_str(), value)).collect()
    }
}

impl Attributes {
    pub fn parse(&self) -> Pairs {
        Pairs::parse(&self.0)
    }
}

/// The name of NaN or an infinity. JSON has no literal for them, so OTLP and storage use names.
pub fn non_finite_name(double: f64) -> Option<&'static str> {
    match double {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => double.is_nan().then_some("NaN"),
    }
}

/// Appends `text` as a JSON string.
pub fn write_text(text: &str, stored: &mut String) {
    // No early exit, so that the check vectorizes.
    let escapes = |byte| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |any, byte| any | escapes(byte)) {
        stored.push_str(&serde_json::to_string(text).unwrap_or_default());
    } else {
        stored.push('"');
        stored.push_str(text);
        stored.push('"');
    }
}

pub fn write_nested_key(key: &str, stored: &mut String) {
    if key.starts_with('$') {
        write_text(&format!("${key}"), stored);
    } else {
        write_text(key, stored);
    }
}

/// A nested map's key as it was sent, given its stored form.
pub fn nested_key(stored: &str) -> &str {
    stored.strip_prefix('$').filter(|key| key.starts_with('$')).unwrap_or(stored)
}

/// Appends a value that is no array or map.
pub fn write_scalar(value: &Value, stored: &mut String) {
    match value {
        Value::Text(text) => write_text(text, stored),
        Value::Double(double) => write_double(*double, stored),
        Value::Bytes(bytes) => write_bytes(bytes, stored),
        _ => stored.push_str(&value.to_plain_json()),
    }
}

pub fn write_double(double: f64, stored: &mut String) {
    // Writing to a string cannot fail.
    let _ = match non_finite_name(double) {
        Some(name) => write!(stored, r#"{{"$double":"{name}"}}"#),
        None => write!(stored, "{}", serde_json::Value::from(double)),
    };
}

pub fn write_bytes(bytes: &[u8], stored: &mut String) {
    stored.push_str(r#"{"$bytes":""#);
    BASE64_STANDARD.encode_string(bytes, stored);
    stored.push_str(r#""}"#);
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Empty => serializer.serialize_none(),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bool(bool) => serializer.serialize_bool(*bool),
            Self::Int(int) => serializer.serialize_i64(*int),
            Self::Double(double) => serializer.serialize_f64(*double),
            Self::Bytes(bytes) => serializer.serialize_str(&BASE64_STANDARD.encode(bytes)),
            Self::Array(values) => serializer.collect_seq(values),
            Self::Map(pairs) => pairs.serialize(serializer),
        }
    }
}

impl Serialize for Pairs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = if self.0.is_empty() { "{}" } else { &self.0 };
        serde_json::from_str::<&RawValue>(json).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Attributes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(<&RawValue>::deserialize(deserializer)?.get().to_owned()))
    }
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_map(StoredForm)? {
            Value::Map(pairs) => Ok(pairs),
            _ => Err(de::Error::custom("expected attributes")),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut value = deserializer.deserialize_any(StoredForm)?;
        let Self::Map(Pairs(pairs)) = &mut value else { return Ok(value) };
        match pairs.as_slice() {
            [(tag, Self::Text(text))] if tag == "$bytes" => {
                return BASE64_STANDARD.decode(text).map(Self::Bytes).map_err(de::Error::custom);
            }
            [(tag, Self::Text(text))] if tag == "$double" => {
                return text.parse().map(Self::Double).map_err(de::Error::custom);
            }
            _ => {}
        }
        for (key, _) in pairs.iter_mut().filter(|(key, _)| key.starts_with('$')) {
            key.remove(0);
        }
        Ok(value)
    }
}

/// Reads one level of the stored form, leaving that level's tags and escapes as they are.
struct StoredForm;

impl<'de> Visitor<'de> for StoredForm {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a stored value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Empty)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, bool: bool) -> Result<Value, E> {
        Ok(Value::Bool(bool))
    }

    fn visit_i64<E>(self, int: i64) -> Result<Value, E> {
        Ok(Value::Int(int))
    }

    fn visit_u64<E>(self, int: u64) -> Result<Value, E> {
        Ok(int.try_into().map_or(Value::Double(int as f64), Value::Int))
    }

    fn visit_f64<E>(self, double: f64) -> Result<Value, E> {
        Ok(Value::Double(double))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut values: A) -> Result<Value, A::Error> {
        let values = std::iter::from_fn(|| values.next_element().transpose());
        values.collect::<Result<_, _>>().map(Value::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Value, A::Error> {
        let pairs = std::iter::from_fn(|| pairs.next_entry().transpose());
        pairs.collect::<Result<_, _>>().map(|pairs| Value::Map(Pairs(pairs)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index holds hashes of these spellings, which are a library's.
    #[test]
    fn the_stored_spelling_of_values_is_pinned() {
        let mut stored = String::new();
        for double in [1e21, 1e16, 1e15, 1e-7, 1e-5, -0.0, 0.1, 5e-324] {
            write_double(double, &mut stored);
            stored.push(' ');
        }
        write_text("\"\\/\n\t\u{8}\u{1f}é", &mut stored);
        let doubles = "1e+21 1e+16 1000000000000000.0 1e-7 0.00001 -0.0 0.1 5e-324";
        assert_eq!(stored, format!(r#"{doubles} "\"\\/\n\t\b\u001fé""#));
    }
}
