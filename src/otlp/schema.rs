//! OTLP's messages, generated from `proto/otlp.proto`.
//!
//! Each message is a module. It holds a [`Tag`] for each field, such as `span::TRACE_ID`, for code
//! that knows what it reads, and a `TABLE` for code that treats all messages alike. A list of
//! numbers may come packed or not, so it has a second tag that ends in `_UNPACKED`.

use super::wire::{self, Tag};
use crate::model::Signal;

include!(concat!(env!("OUT_DIR"), "/schema.rs"));

/// The message that carries a signal.
pub fn request(signal: Signal) -> &'static Message {
    match signal {
        Signal::Traces => &export_trace_service_request::TABLE,
        Signal::Logs => &export_logs_service_request::TABLE,
        Signal::Metrics => &export_metrics_service_request::TABLE,
    }
}

pub struct Message {
    pub fields: &'static [Field],
}

pub struct Field {
    /// In snake_case.
    pub name: &'static str,
    /// In lowerCamelCase.
    pub json_name: &'static str,
    /// The tag of one value that is not packed.
    pub tag: Tag,
    pub kind: Kind,
    pub repeated: bool,
}

/// The protobuf types that OTLP uses.
#[derive(Clone, Copy)]
pub enum Kind {
    Bool,
    Uint32,
    Sint32,
    Fixed32,
    Int64,
    Uint64,
    Fixed64,
    Sfixed64,
    Double,
    String,
    Bytes,
    /// A trace or span id: bytes that JSON spells in hex.
    Id {
        length: usize,
    },
    Enum(&'static Enum),
    Message(&'static Message),
}

pub struct Enum {
    /// What all of its names begin with, such as `SPAN_KIND_`.
    pub prefix: &'static str,
    /// Each name without the prefix, and its number.
    pub values: &'static [(&'static str, i32)],
}
