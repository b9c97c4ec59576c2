//! Turns a request's body into a batch, with decoders that remember streams between requests.

use parking_lot::Mutex;

use super::format::Converted;
use super::gate::Permit;
use super::{Limits, Packaging, Refusal, body};
use crate::model::{PerSignal, time};
use crate::otlp::{DecodeError, Decoded, Decoder};

#[derive(Default)]
pub struct Decoders(PerSignal<Mutex<Vec<Decoder>>>);

pub struct Request {
    pub decoded: Decoded,
    /// How many of its points are Prometheus's native histograms.
    pub histograms: u64,
    /// Names what it has that OTLP does not define, if it has no records.
    pub unknown: Option<String>,
}

impl Decoders {
    /// Empties the idle decoders' caches of streams.
    pub fn trim_caches(&self) {
        self.0.iter().for_each(|idle| idle.lock().iter_mut().for_each(Decoder::forget_streams));
    }

    pub fn decode(
        &self,
        packaging: &Packaging,
        bytes: Vec<u8>,
        limits: &Limits,
        permit: &mut Permit,
    ) -> Result<Request, Refusal> {
        let (mut bytes, mut start) = body::unpack(bytes, packaging, limits, permit)?;
        let mut converted = packaging.format.convert(&bytes[start..], permit)?;
        if let Some(Converted { transcoded, .. }) = &mut converted {
            (bytes, start) = (std::mem::take(&mut transcoded.protobuf), 0);
        }
        let Converted { transcoded, repaired_strings, unknown } = converted.unwrap_or_default();

        let (signal, idle) = (packaging.format.signal(), &self.0[packaging.format.signal()]);
        let new = || Decoder::new(signal, limits.decoder_cache_bytes, limits.record_bytes);
        let mut decoder = { idle.lock().pop() }.unwrap_or_else(new);
        let (mut room, mut decoded_bytes) = (Ok(()), 0);
        let decoded = decoder.decode(&bytes[start..], time::now(), &mut |size| {
            (room, decoded_bytes) = (permit.grow_to(bytes.len() + size), size);
            room.is_ok()
        });
        idle.lock().push(decoder);
        let mut decoded = decoded.map_err(|error| match (error, room) {
            (DecodeError::NoRoom, Err(refusal)) => refusal,
            (error, _) => error.into(),
        })?;
        permit.resize(decoded_bytes)?;
        decoded.repaired_strings += repaired_strings;
        decoded.rejected.extend(transcoded.rejected);
        let unknown = unknown.or(decoded.unknown_fields.then(|| "unknown fields".to_owned()));
        let unknown = unknown.filter(|_| decoded.batch.is_empty() && decoded.rejected.is_empty());
        Ok(Request { decoded, histograms: transcoded.histograms, unknown })
    }
}
