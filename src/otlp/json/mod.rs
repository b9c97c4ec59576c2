//! OTLP/JSON to protobuf and back, so that all else deals with protobuf alone.
//!
//! Both directions walk the tables in [`super::schema`] and build no tree.

mod describe;
mod error;
mod lexer;
mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod write;

pub use self::describe::{json_schemas, request_schema};
pub use self::error::{ParseError, Problem};
use super::{DecodeError, VALUE_DEPTH_MAX, schema};
use crate::model::{PerSignal, Signal};

/// Bounds the stack, and leaves the exact limit on values to the decoder. A level of maps takes
/// three messages, and fewer than ten lie above any value.
const MESSAGE_DEPTH_MAX: usize = 3 * VALUE_DEPTH_MAX + 10;

/// A request that came as JSON.
#[derive(Debug)]
pub struct Transcoded {
    pub protobuf: Vec<u8>,
    /// Strings in which U+FFFD now stands for invalid UTF-8 or half a surrogate pair.
    pub repaired_strings: u64,
    /// The first key that was skipped, which often explains a request without records.
    pub unknown_key: Option<String>,
}

/// A JSON document that may hold any signals.
#[derive(Debug, Default)]
pub struct Document {
    /// Each signal's request in protobuf, which is empty if the document lacks that signal.
    pub requests: PerSignal<Vec<u8>>,
    pub repaired_strings: u64,
    /// The first key that was skipped, which often explains a document without records.
    pub unknown_key: Option<String>,
}

/// Transcodes one request. No text at all is an empty request.
///
/// Beyond the specification, this takes what has only one sensible reading: snake_case keys, enums
/// by name, base64 ids, whole numbers such as `1e3`, a bare `NaN` and a byte order mark. An id that
/// cannot be read comes out with a wrong length, so that it costs its record at most.
pub fn to_protobuf(signal: Signal, json: &[u8]) -> Result<Transcoded, DecodeError> {
    let mut document = read::document(&[signal], json)?;
    Ok(Transcoded {
        protobuf: std::mem::take(&mut document.requests[signal]),
        repaired_strings: document.repaired_strings,
        unknown_key: document.unknown_key,
    })
}

/// Like [`to_protobuf`], where only the document's keys tell its signals.
pub fn read_document(json: &[u8]) -> Result<Document, ParseError> {
    read::document(&Signal::ALL, json)
}

/// Whether `text` begins as only a whole request does: with a brace and a signal's key.
pub fn begins_request(text: &[u8]) -> bool {
    let mut lexer = lexer::Lexer::new(text);
    lexer.eat(b'{')
        && lexer.string().is_ok_and(|key| {
            Signal::ALL.iter().any(|signal| schema::request(*signal).field_named(&key).is_some())
        })
}

/// Appends a request as canonical OTLP/JSON on one line, without a line end.
///
/// It writes the known fields that are on the wire, default or not, in the order of their numbers.
/// A single field that occurs twice keeps its last value. An error leaves `json` as it was.
pub fn from_protobuf(
    signal: Signal,
    protobuf: &[u8],
    json: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let length = json.len();
    write::message(schema::request(signal), protobuf, 0, json)
        .inspect_err(|_| json.truncate(length))
}
