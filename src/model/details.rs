//! The fields that most records lack or that few queries read. A row stores them as one JSON text,
//! which is empty if they all have their defaults. Their names are part of the format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::value::non_finite_name;
use super::{Attributes, Value, is_default};

/// Declares structs whose JSON leaves out each field that has its default.
macro_rules! sparse {
    ($($(#[$doc:meta])* pub struct $name:ident {
        $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$field_doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    )*};
}
pub(super) use sparse;

sparse! {
    pub struct SpanDetails {
        pub status_message: String,
        pub trace_state: String,
        pub events: Vec<Event>,
        pub links: Vec<Link>,
        pub dropped_attributes: u32,
        pub dropped_events: u32,
        pub dropped_links: u32,
        /// The parent id as it was sent, if it is not valid.
        pub invalid_parent_id: Hex,
    }

    pub struct Event {
        pub time: u64,
        pub name: String,
        pub attributes: Attributes,
        pub dropped_attributes: u32,
    }

    pub struct Link {
        pub trace_id: Hex,
        pub span_id: Hex,
        pub trace_state: String,
        pub attributes: Attributes,
        pub dropped_attributes: u32,
        pub flags: u32,
    }

    pub struct LogDetails {
        pub dropped_attributes: u32,
        /// The trace id as it was sent, if it is not valid.
        pub invalid_trace_id: Hex,
        /// The span id as it was sent, if it is not valid.
        pub invalid_span_id: Hex,
        /// The time that the row first had, if that was not in nanoseconds.
        pub sent_time: u64,
    }

    /// A point's details. The lists must come after `sum`, `min` and `max`, for [`totals`].
    pub struct PointDetails {
        /// An integer value that the `value` column had to round.
        pub exact_int: Option<i64>,
        /// A count of observations that the `value` column had to round.
        pub exact_count: Option<u64>,
        pub sum: Option<Double>,
        pub min: Option<Double>,
        pub max: Option<Double>,
        /// The count in each bucket of an explicit histogram. The bounds are in its stream.
        pub counts: Vec<u64>,
        pub scale: i32,
        pub zero_count: u64,
        pub zero_threshold: Double,
        pub positive: Option<Buckets>,
        pub negative: Option<Buckets>,
        /// A summary's quantiles, each with its value.
        pub quantiles: Vec<(Double, Double)>,
        pub exemplars: Vec<Exemplar>,
    }

    pub struct Buckets {
        pub offset: i32,
        pub counts: Vec<u64>,
    }

    pub struct Exemplar {
        pub time: u64,
        pub int: Option<i64>,
        pub double: Option<Double>,
        pub trace_id: Hex,
        pub span_id: Hex,
        pub attributes: Attributes,
    }
}

pub fn try_parse<T: DeserializeOwned + Default>(stored: &str) -> Option<T> {
    if stored.is_empty() { Some(T::default()) } else { serde_json::from_str(stored).ok() }
}

/// Parses details for display. A text that cannot be parsed gives the defaults.
pub fn parse<T: DeserializeOwned + Default>(stored: &str) -> T {
    try_parse(stored).unwrap_or_default()
}

/// Parses a point's `sum`, `min` and `max`, and stops before its lists, which are slow to parse.
pub fn totals(stored: &str) -> PointDetails {
    let Some(list) = stored.get(1..).and_then(|fields| fields.find(['[', '{'])) else {
        return parse(stored);
    };
    stored[..list].rfind(',').map(|end| parse(&[&stored[..end], "}"].concat())).unwrap_or_default()
}

#[inline]
pub fn to_stored<T: Serialize + Default + PartialEq>(details: &T) -> String {
    if is_default(details) {
        return String::new();
    }
    serde_json::to_string(details).unwrap_or_default()
}

/// A double that survives JSON, and equals only its own bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Double(pub f64);

impl PartialEq for Double {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Serialize for Double {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match non_finite_name(self.0) {
            Some(name) => serializer.serialize_str(name),
            None => serializer.serialize_f64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Double {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Double(double) => Ok(Self(double)),
            Value::Text(name) => name.parse().map(Self).map_err(de::Error::custom),
            _ => Err(de::Error::custom("expected a double")),
        }
    }
}

/// Bytes that are stored as hexadecimal digits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hex(pub Vec<u8>);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        hex::decode(<&str>::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
