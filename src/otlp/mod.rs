//! OTLP's protobuf and JSON, to batches and back.

mod decode;
pub mod detect;
mod encode;
pub mod json;
pub(crate) mod output;
pub mod records;
pub(crate) mod schema;
pub(crate) mod wire;

pub use decode::{Decoded, Decoder};
pub use encode::{encode, encode_json};

/// How deep arrays and maps may nest in one value. Readers recurse, so this bounds their stacks.
pub const VALUE_DEPTH_MAX: usize = 64;

/// Why a request as a whole cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the body is not OTLP protobuf ({0}); check the sender's protocol and Content-Type")]
    Protobuf(&'static str),
    #[error("the body is not OTLP JSON: {0}")]
    Json(String),
    #[error("a value is nested more than {VALUE_DEPTH_MAX} deep; flatten it")]
    TooDeep,
    #[error("there is no memory for the decoded request")]
    NoRoom,
}
