//! OTLP as a sender sees it, on the reference structs of `opentelemetry-proto`.

#[macro_use]
mod schema;

pub mod arbitrary;
pub mod build;
pub mod json;
mod record;
mod request;

pub use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
pub use opentelemetry_proto::tonic::common::v1::*;
pub use opentelemetry_proto::tonic::logs::v1::*;
pub use opentelemetry_proto::tonic::metrics::v1::exponential_histogram_data_point::Buckets;
pub use opentelemetry_proto::tonic::metrics::v1::metric::Data;
pub use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as Number;
pub use opentelemetry_proto::tonic::metrics::v1::summary_data_point::ValueAtQuantile;
pub use opentelemetry_proto::tonic::metrics::v1::*;
pub use opentelemetry_proto::tonic::resource::v1::Resource;
pub use opentelemetry_proto::tonic::trace::v1::span::{Event, Link, SpanKind};
pub use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
pub use opentelemetry_proto::tonic::trace::v1::*;
pub use record::{Item, Origin, Record, assert_same_records, lookup};
pub use request::{Request, Signal};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;

/// The first time that the server refuses.
pub const TIME_LIMIT: u64 = i64::MAX as u64;

pub const DELTA: i32 = AggregationTemporality::Delta as i32;
pub const CUMULATIVE: i32 = AggregationTemporality::Cumulative as i32;
pub const NO_RECORDED_VALUE: u32 = DataPointFlags::NoRecordedValueMask as u32;

/// A time as the API writes it.
pub fn rfc3339(unix_ns: u64) -> String {
    chrono::DateTime::from_timestamp_nanos(unix_ns as i64)
        .to_rfc3339_opts(chrono::SecondsFormat::Nanos, true)
}
