//! A query's result, in the JSON of the Prometheus API.

use std::collections::BTreeSet;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::series::{History, Millis, Sample, Series};
use crate::query::series::native::Bucket;
use crate::query::series::native::Native;
use crate::query::{AnswerLimits, Excess};

/// The most warnings in one answer, and the most infos.
const NOTES_MAX: usize = 10;

#[derive(Serialize)]
#[serde(tag = "status", rename = "success")]
pub struct Answer {
    pub(super) data: Data,
    #[serde(flatten)]
    pub(super) notes: Notes,
}

pub enum Data {
    Scalar(Millis, f64),
    Text(Millis, String),
    /// An instant vector: its series have one sample each.
    Vector(Millis, Vec<Series>),
    Matrix(Vec<History>),
}

#[derive(Default, Serialize)]
pub struct Notes {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    warnings: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    infos: BTreeSet<String>,
}

pub struct Seconds(pub Millis);

struct Number(f64);

/// Serializes the result of its function, so that no list is built first.
struct Lazy<F>(F);

impl Answer {
    /// The series of a range query.
    pub fn into_histories(self) -> Vec<History> {
        if let Data::Matrix(all) = self.data { all } else { Vec::new() }
    }

    /// Keeps the first `limit` series, and fails if the answer is still too large.
    pub fn cut(mut self, limit: usize, limits: AnswerLimits) -> Result<Self, Excess> {
        let count = match &mut self.data {
            Data::Scalar(..) | Data::Text(..) => 1,
            Data::Vector(_, all) => {
                limits.check_lengths(all.iter().take(limit).map(|_| 1))?;
                (all.len(), all.truncate(limit)).0
            }
            Data::Matrix(all) => {
                limits.check_lengths(all.iter().take(limit).map(History::len))?;
                (all.len(), all.truncate(limit)).0
            }
        };
        if count > limit {
            self.notes.warn(format!("only {limit} of {count} series are shown, as `limit` asks"));
        }
        Ok(self)
    }
}

impl Notes {
    pub fn warn(&mut self, warning: String) {
        self.warnings.extend((self.warnings.len() < NOTES_MAX).then_some(warning));
    }

    pub fn inform(&mut self, info: String) {
        self.infos.extend((self.infos.len() < NOTES_MAX).then_some(info));
    }
}

pub fn number(value: f64) -> String {
    Number(value).to_string()
}

impl std::fmt::Display for Number {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0 {
            f64::INFINITY => out.write_str("+Inf"),
            f64::NEG_INFINITY => out.write_str("-Inf"),
            value if value != 0.0 && (value.abs() < 1e-6 || value.abs() >= 1e21) => {
                write!(out, "{value:e}")
            }
            value => write!(out, "{value}"),
        }
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // In this range the two spell a number alike, and `ryu` is several times faster.
        if !(1e-5..1e15).contains(&self.0.abs()) {
            return serializer.collect_str(self);
        }
        serializer.serialize_str(ryu::Buffer::new().format_finite(self.0).trim_end_matches(".0"))
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.serialize_i64(self.0 / 1000),
            _ => serializer.serialize_f64(self.0 as f64 / 1e3),
        }
    }
}

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Lazy<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn result<S: Serializer>(
            to: S,
            kind: &str,
            result: impl Serialize,
        ) -> Result<S::Ok, S::Error> {
            let mut map = to.serialize_map(None)?;
            map.serialize_entry("resultType", kind)?;
            map.serialize_entry("result", &result)?;
            map.end()
        }
        match self {
            Self::Scalar(time, value) => {
                result(serializer, "scalar", (Seconds(*time), Number(*value)))
            }
            Self::Text(time, text) => result(serializer, "string", (Seconds(*time), text)),
            Self::Vector(time, all) => {
                result(serializer, "vector", Lazy(|| all.iter().map(|it| Instant(*time, it))))
            }
            Self::Matrix(all) => result(serializer, "matrix", all),
        }
    }
}

struct Instant<'a>(Millis, &'a Series);

impl Serialize for Instant<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut map, time) = (serializer.serialize_map(None)?, Seconds(self.0));
        map.serialize_entry("metric", &self.1.labels)?;
        match self.1.samples.first().and_then(Option::as_ref) {
            Some(Sample::Float(value)) => map.serialize_entry("value", &(time, Number(*value)))?,
            Some(Sample::Histogram(histogram)) => {
                map.serialize_entry("histogram", &(time, histogram))?
            }
            None => {}
        }
        map.end()
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("metric", &self.labels)?;
        if !self.floats.is_empty() {
            let all = || self.floats.iter().map(|(time, value)| (Seconds(time), Number(*value)));
            map.serialize_entry("values", &Lazy(all))?;
        }
        if !self.histograms.is_empty() {
            let all = || self.histograms.iter().map(|(time, histogram)| (Seconds(time), histogram));
            map.serialize_entry("histograms", &Lazy(all))?;
        }
        map.end()
    }
}

impl Serialize for Native {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Which edges a bucket includes: the upper, the lower, or both.
        let edges = |bucket: &Bucket| match bucket.logarithmic {
            true => u8::from(bucket.upper < 0.0),
            false if self.is_custom() && bucket.lower > f64::NEG_INFINITY => 0,
            false => 3,
        };
        let row = |it: Bucket| (edges(&it), Number(it.lower), Number(it.upper), Number(it.count));
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &Number(self.count))?;
        map.serialize_entry("sum", &Number(self.sum))?;
        map.serialize_entry("buckets", &Lazy(|| self.buckets().into_iter().map(row)))?;
        map.end()
    }
}
