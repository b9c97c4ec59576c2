//! OTLP/JSON to the reference structs and back.
//!
//! Writing is canonical: defaults and empty messages are left out, and NaN and -0.0 keep their
//! identity. Two messages are therefore equal in every field exactly when their JSON text is.

use base64::prelude::*;
use serde_json::{Map, Value, json};

use super::*;

pub trait Json: Sized {
    /// Panics on what it cannot read. `null` reads as the default.
    fn read(json: &Value) -> Self;
    fn write(&self) -> Value;
    fn is_default(&self) -> bool;
}

macro_rules! message {
    (
        $message:ident { $($field:ident),+ }
        $(ignoring $ignored:ident)?
        $(oneof $oneof:ident { $($key:ident: $variant:path),+ })?
    ) => {
        impl Json for $message {
            fn read(json: &Value) -> Self {
                Self {
                    $($field: Json::read(member(json, stringify!($field))),)+
                    $($ignored: 0,)?
                    $($oneof: None$(.or(present(member(json, stringify!($key))).map($variant)))+,)?
                }
            }

            fn write(&self) -> Value {
                let mut object = Map::new();
                $(if !self.$field.is_default() {
                    object.insert(camel_case(stringify!($field)), self.$field.write());
                })+
                $($(if let Some($variant(value)) = &self.$oneof {
                    object.insert(camel_case(stringify!($key)), value.write());
                })+)?
                object.into()
            }

            fn is_default(&self) -> bool {
                $(self.$field.is_default())&&+ $(&& self.$oneof.is_none())?
            }
        }

        optional!($message);
    };
}

/// An absent message equals an empty one.
macro_rules! optional {
    ($message:ident) => {
        impl Json for Option<$message> {
            fn read(json: &Value) -> Self {
                present(json)
            }

            fn write(&self) -> Value {
                self.as_ref().map_or(json!({}), Json::write)
            }

            fn is_default(&self) -> bool {
                self.as_ref().is_none_or(Json::is_default)
            }
        }
    };
}

macro_rules! scalar {
    ($scalar:ty, read: $read:expr, write: $write:expr) => {
        impl Json for $scalar {
            fn read(json: &Value) -> Self {
                let read: fn(&str) -> Option<Self> = $read;
                let value = match json {
                    Value::Null => Some(Self::default()),
                    Value::String(text) => read(text),
                    other => read(&other.to_string()),
                };
                value.unwrap_or_else(|| panic!("{json} is no {}", stringify!($scalar)))
            }

            fn write(&self) -> Value {
                let write: fn(&Self) -> Value = $write;
                write(self)
            }

            fn is_default(&self) -> bool {
                *self == Self::default()
            }
        }
    };
}

for_each_message!(message);
optional!(AnyValue);

scalar!(String, read: |text| Some(text.into()), write: |text| json!(text));
scalar!(bool, read: |text| text.parse().ok(), write: |flag| json!(flag));
scalar!(u32, read: |text| text.parse().ok(), write: |number| json!(number));
scalar!(i32, read: |text| text.parse().ok().or(enum_number(text)), write: |number| json!(number));
scalar!(u64, read: |text| text.parse().ok(), write: |number| json!(number.to_string()));
scalar!(i64, read: |text| text.parse().ok(), write: |number| json!(number.to_string()));
scalar!(f64, read: |text| text.parse().ok(), write: |number| double(*number));
// Outside `AnyValue`, all bytes are ids.
scalar!(Vec<u8>, read: |text| hex::decode(text).ok(), write: |id| json!(hex::encode(id)));

impl Json for Option<f64> {
    fn read(json: &Value) -> Self {
        present(json)
    }

    fn write(&self) -> Value {
        self.map_or(Value::Null, double)
    }

    fn is_default(&self) -> bool {
        self.is_none()
    }
}

impl<T: Json> Json for Vec<T> {
    fn read(json: &Value) -> Self {
        json.as_array().into_iter().flatten().map(T::read).collect()
    }

    fn write(&self) -> Value {
        self.iter().map(T::write).collect()
    }

    fn is_default(&self) -> bool {
        self.is_empty()
    }
}

impl Json for AnyValue {
    fn read(json: &Value) -> Self {
        let bytes = |text: String| Any::BytesValue(BASE64_STANDARD.decode(text).expect("base64"));
        let value = present(member(json, "string_value"))
            .map(Any::StringValue)
            .or_else(|| present(member(json, "bool_value")).map(Any::BoolValue))
            .or_else(|| present(member(json, "int_value")).map(Any::IntValue))
            .or_else(|| present(member(json, "double_value")).map(Any::DoubleValue))
            .or_else(|| present(member(json, "array_value")).map(Any::ArrayValue))
            .or_else(|| present(member(json, "kvlist_value")).map(Any::KvlistValue))
            .or_else(|| present(member(json, "bytes_value")).map(bytes));
        Self { value }
    }

    fn write(&self) -> Value {
        match &self.value {
            Some(Any::StringValue(text)) => json!({"stringValue": text}),
            Some(Any::BoolValue(flag)) => json!({"boolValue": flag}),
            Some(Any::IntValue(number)) => json!({"intValue": number.write()}),
            Some(Any::DoubleValue(number)) => json!({"doubleValue": number.write()}),
            Some(Any::ArrayValue(array)) => json!({"arrayValue": array.write()}),
            Some(Any::KvlistValue(map)) => json!({"kvlistValue": map.write()}),
            Some(Any::BytesValue(bytes)) => json!({"bytesValue": BASE64_STANDARD.encode(bytes)}),
            Some(Any::StringValueStrindex(_)) | None => json!({}),
        }
    }

    fn is_default(&self) -> bool {
        self.value.is_none()
    }
}

fn member<'a>(object: &'a Value, field: &str) -> &'a Value {
    object.get(camel_case(field)).unwrap_or(&object[field])
}

fn present<T: Json>(json: &Value) -> Option<T> {
    (!json.is_null()).then(|| T::read(json))
}

fn camel_case(field: &str) -> String {
    let mut words = field.trim_start_matches("r#").split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_ascii_uppercase() + &word[1..])
}

fn double(number: f64) -> Value {
    match number {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if number.is_nan() => json!("NaN"),
        _ => json!(number),
    }
}

fn enum_number(name: &str) -> Option<i32> {
    (SpanKind::from_str_name(name).map(i32::from))
        .or(StatusCode::from_str_name(name).map(i32::from))
        .or(SeverityNumber::from_str_name(name).map(i32::from))
        .or(AggregationTemporality::from_str_name(name).map(i32::from))
}
