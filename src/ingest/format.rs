//! The formats that requests come in, and their way to OTLP protobuf.

use super::Refusal;
use super::gate::Permit;
use crate::formats::lines::{self, Origin};
use crate::formats::{FormatError, Transcoded, loki, remote_write, syslog};
use crate::model::{Signal, time};
use crate::otlp::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

#[derive(Clone, Debug)]
pub enum Format {
    Otlp(Signal, Encoding),
    RemoteWrite1,
    RemoteWrite2,
    Loki(Encoding),
    Lines(Origin),
    Syslog(Origin),
}

/// A body that has been transcoded.
#[derive(Default)]
pub struct Converted {
    pub transcoded: Transcoded,
    pub repaired_strings: u64,
    /// Names any content that OTLP does not define, for a warning.
    pub unknown: Option<String>,
}

impl Format {
    pub fn signal(&self) -> Signal {
        match self {
            Self::Otlp(signal, _) => *signal,
            Self::RemoteWrite1 | Self::RemoteWrite2 => Signal::Metrics,
            Self::Loki(_) | Self::Lines(_) | Self::Syslog(_) => Signal::Logs,
        }
    }

    /// Whether the format itself is compressed with Snappy, even if no header says so.
    pub(super) fn is_snappy(&self) -> bool {
        matches!(self, Self::RemoteWrite1 | Self::RemoteWrite2 | Self::Loki(Encoding::Protobuf))
    }

    /// Transcodes a body within its permit. Gives `None` if it is OTLP protobuf already.
    pub(super) fn convert(
        &self,
        body: &[u8],
        permit: &mut Permit,
    ) -> Result<Option<Converted>, Refusal> {
        let mut room = Ok(());
        let reserve = &mut |bytes| {
            room = permit.grow_to(body.len() + bytes);
            room.is_ok()
        };
        let (name, outcome) = match self {
            Self::Otlp(_, Encoding::Protobuf) => return Ok(None),
            Self::Otlp(signal, Encoding::Json) => return of_json(*signal, body, permit).map(Some),
            Self::RemoteWrite1 => ("remote write 1.0", remote_write::version_1(body, reserve)),
            Self::RemoteWrite2 => ("remote write 2.0", remote_write::version_2(body, reserve)),
            Self::Loki(Encoding::Protobuf) => ("Loki's protobuf", loki::protobuf(body, reserve)),
            Self::Loki(Encoding::Json) => ("Loki's JSON", loki::json(body, reserve)),
            Self::Syslog(origin) => {
                ("syslog", syslog::transcode(body, origin, time::now(), reserve))
            }
            Self::Lines(origin) => {
                let read = |()| lines::transcode((body, true), origin, time::now(), reserve);
                ("text", lines::check_start(body).and_then(read).map(|(transcoded, _)| transcoded))
            }
        };
        match (outcome, room) {
            (Ok(transcoded), _) => Ok(Some(Converted { transcoded, ..Converted::default() })),
            (Err(FormatError::NoRoom), Err(refusal)) => Err(refusal),
            (Err(cause), _) => Err(Refusal::Malformed(format!("the body is not {name}: {cause}"))),
        }
    }
}

fn of_json(signal: Signal, body: &[u8], permit: &mut Permit) -> Result<Converted, Refusal> {
    permit.resize(2 * body.len())?;
    let json::Transcoded { protobuf, repaired_strings, unknown_key } =
        json::to_protobuf(signal, body)?;
    let unknown = unknown_key.map(|key| format!("the key {key:?}"));
    Ok(Converted {
        transcoded: Transcoded { protobuf, ..<_>::default() },
        repaired_strings,
        unknown,
    })
}
