//! Transcodes what Prometheus, Loki's clients and plain loggers send to OTLP protobuf.
//!
//! All of it then meets the one decoder, and so the same limits and rules as OTLP.

pub mod exposition;
mod labels;
pub mod lines;
pub mod loki;
mod native;
pub mod remote_write;
mod series;
pub mod syslog;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::model::rules::verbatim;
use crate::otlp::DecodeError;
use crate::otlp::output::Output;
use crate::otlp::schema::{instrumentation_scope, scope_spans};

/// How much output may be written between two requests for memory.
const ACCOUNTING_BYTES: usize = 256 << 10;

/// Is told the output's size as it grows, and stops the work by answering `false`.
pub type Reserve<'a> = &'a mut dyn FnMut(usize) -> bool;

type Result<T> = std::result::Result<T, FormatError>;

/// An OTLP request that was made from another format.
#[derive(Debug, Default)]
pub struct Transcoded {
    pub protobuf: Vec<u8>,
    /// How many records were left out, by reason.
    pub rejected: BTreeMap<&'static str, u64>,
    /// How many logs it holds, if it was made from lines or syslog.
    pub records: u64,
    /// How many of its points are native histograms.
    pub histograms: u64,
}

/// Why a body as a whole cannot be transcoded.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("{0}")]
    Malformed(String),
    #[error("there is no memory for the transcoded request")]
    NoRoom,
}

impl From<DecodeError> for FormatError {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(match error {
            DecodeError::Protobuf(cause) => cause.into(),
            error => error.to_string(),
        })
    }
}

/// An output whose memory is reserved as it grows. A short input can repeat a long text many times.
struct Metered<'a> {
    out: Output,
    reserve: Reserve<'a>,
    reserved: usize,
}

impl<'a> Metered<'a> {
    fn new(reserve: Reserve<'a>) -> Self {
        Self { out: Output::default(), reserve, reserved: 0 }
    }

    /// Reserves what has been written, and the `coming` bytes.
    #[inline]
    fn account(&mut self, coming: usize) -> Result<()> {
        let size = self.out.size().saturating_add(coming);
        if size > self.reserved + ACCOUNTING_BYTES {
            self.reserved = (self.reserve)(size).then_some(size).ok_or(FormatError::NoRoom)?;
        }
        Ok(())
    }
}

/// Writes the scope that marks names as verbatim. All signals number these fields alike.
fn write_verbatim_scope(out: &mut Output) {
    out.message(scope_spans::SCOPE, |scope| {
        let (key, value) = (verbatim::KEY.as_bytes(), verbatim::VALUE.as_bytes());
        scope.text_pair(instrumentation_scope::ATTRIBUTES, key, value);
    });
}
