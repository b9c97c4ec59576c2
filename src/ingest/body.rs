//! Reads and inflates a request's body, within its permit.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::HeaderValue;
use bytesize::ByteSize;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::gate::{Gate, Permit};
use super::refusal::excerpt;
use super::{Format, Limits, Packaging, Refusal};

/// How long a body may take before its request stops counting against the gate's slots.
const PROMPT: Duration = Duration::from_secs(1);
/// The size assumed for a body that declares no length, such as a gRPC call's.
const UNDECLARED_BYTES: usize = 128 << 10;
const INFLATE_STEP: usize = 256 << 10;
/// The largest window that `zstd` uses by default.
const ZSTD_WINDOW_BYTES: usize = 128 << 20;
const SNAPPY_STREAM_HEADER: &[u8] = b"\xff\x06\0\0sNaPpY";
const GRPC_PREFIX: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    /// RFC 1950, which is also what HTTP and gRPC mean by `deflate`.
    Zlib,
    /// One block, or a stream of frames. Senders use the one name for both.
    Snappy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Bare,
    /// The message follows a compression flag and a length.
    Grpc,
}

impl Compression {
    pub fn from_header(value: Option<&HeaderValue>) -> Result<Self, Refusal> {
        let name = value.map_or(&[][..], HeaderValue::as_bytes);
        match &name.trim_ascii().to_ascii_lowercase()[..] {
            b"" | b"identity" | b"none" => Ok(Self::None),
            b"gzip" | b"x-gzip" => Ok(Self::Gzip),
            b"zstd" => Ok(Self::Zstd),
            b"deflate" | b"zlib" => Ok(Self::Zlib),
            b"snappy" | b"x-snappy-framed" => Ok(Self::Snappy),
            _ => Err(Refusal::UnsupportedMedia(format!(
                "the compression {} is not supported; use gzip, zstd, deflate, snappy or none",
                excerpt(name)
            ))),
        }
    }
}

fn too_large(limits: &Limits) -> Refusal {
    Refusal::TooLarge(ByteSize(limits.request_bytes as u64))
}

/// Enters the gate, and only then reads the body.
pub async fn admit(
    gate: &Arc<Gate>,
    limits: &Limits,
    packaging: &Packaging,
    body: &mut Body,
) -> Result<(Vec<u8>, Permit), Refusal> {
    let prefix = if packaging.framing == Framing::Grpc { GRPC_PREFIX } else { 0 };
    let bytes_max = limits.request_bytes.saturating_add(prefix);
    let declared = body.size_hint().exact().map(|size| size.try_into().unwrap_or(usize::MAX));
    if declared.is_some_and(|size| size > bytes_max) {
        return Err(too_large(limits));
    }
    // Memory is needed for the body, its columns, and what telemetry typically inflates to.
    let copies = if packaging.compression == Compression::None && !packaging.format.is_snappy() {
        2
    } else {
        10
    };
    let mut permit =
        gate.enter(declared.unwrap_or(UNDECLARED_BYTES).saturating_mul(copies)).await?;

    let mut bytes = Vec::with_capacity(declared.unwrap_or(0).min(limits.gate_bytes));
    let start = Instant::now();
    let mut patience = PROMPT.min(limits.body_timeout);
    loop {
        match timeout_at(start + patience, body.frame()).await {
            Ok(None) => break,
            Ok(Some(Ok(frame))) => {
                let data = frame.data_ref().map_or(&[][..], |data| data);
                if bytes.len() + data.len() > bytes_max {
                    return Err(too_large(limits));
                }
                permit.grow_to(bytes.len() + data.len())?;
                bytes.extend_from_slice(data);
            }
            Err(_) if patience < limits.body_timeout => {
                permit.yield_slot(bytes.len())?;
                patience = limits.body_timeout;
            }
            Err(_) | Ok(Some(Err(_))) => return Err(Refusal::Interrupted),
        }
    }
    permit.step_back_in().await?;
    Ok((bytes, permit))
}

/// Reads what is left of a refused body. A sender that is still writing would otherwise see a reset
/// connection, and never the reply.
pub async fn discard(mut body: Body, patience: Duration) {
    let drain = async { while let Some(Ok(_)) = body.frame().await {} };
    // Running out of time only closes the connection.
    let _ = timeout(patience, drain).await;
}

/// Unframes and inflates a body. Gives a buffer, and the offset at which the message starts.
pub fn unpack(
    bytes: Vec<u8>,
    Packaging { format, compression, framing }: &Packaging,
    limits: &Limits,
    permit: &mut Permit,
) -> Result<(Vec<u8>, usize), Refusal> {
    let (bytes, start) = undo(bytes, (*compression, *framing), limits, permit)?;
    // Loki's clients may put gzip around the Snappy. Remote write's use another in its place.
    let is_wrapped = matches!((format, compression), (Format::Loki(_), Compression::Gzip));
    match format.is_snappy() && (*compression == Compression::None || is_wrapped) {
        true => undo(bytes, (Compression::Snappy, Framing::Bare), limits, permit),
        false => Ok((bytes, start)),
    }
}

fn undo(
    bytes: Vec<u8>,
    (mut compression, framing): (Compression, Framing),
    limits: &Limits,
    permit: &mut Permit,
) -> Result<(Vec<u8>, usize), Refusal> {
    let mut start = 0;
    if framing == Framing::Grpc {
        start = GRPC_PREFIX;
        let whole = |length: [u8; 4]| u32::from_be_bytes(length) as usize == bytes.len() - start;
        match bytes.first_chunk::<GRPC_PREFIX>() {
            Some([0, length @ ..]) if whole(*length) => compression = Compression::None,
            Some([1, length @ ..]) if whole(*length) && compression != Compression::None => {}
            _ => {
                let message = "the body is not one gRPC message in the stated grpc-encoding";
                return Err(Refusal::Malformed(message.into()));
            }
        }
    }
    let packed = &bytes[start..];
    let inflated = match compression {
        _ if packed.is_empty() => return Ok((bytes, start)),
        Compression::None => return Ok((bytes, start)),
        Compression::Gzip => {
            inflate(flate2::bufread::MultiGzDecoder::new(packed), packed.len(), 0, limits, permit)
        }
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(packed).map_err(corrupt)?;
            decoder.window_log_max(ZSTD_WINDOW_BYTES.ilog2()).map_err(corrupt)?;
            inflate(decoder, packed.len(), ZSTD_WINDOW_BYTES, limits, permit)
        }
        Compression::Zlib => {
            inflate(flate2::bufread::ZlibDecoder::new(packed), packed.len(), 0, limits, permit)
        }
        Compression::Snappy if packed.starts_with(SNAPPY_STREAM_HEADER) => {
            inflate(snap::read::FrameDecoder::new(packed), packed.len(), 0, limits, permit)
        }
        Compression::Snappy => inflate_snappy_block(packed, limits, permit),
    };
    Ok((inflated?, 0))
}

/// Inflates a block of Snappy, which states its length first.
fn inflate_snappy_block(
    packed: &[u8],
    limits: &Limits,
    permit: &mut Permit,
) -> Result<Vec<u8>, Refusal> {
    let length = snap::raw::decompress_len(packed).map_err(corrupt)?;
    if length > limits.request_bytes {
        return Err(too_large(limits));
    }
    permit.grow_to(packed.len() + length)?;
    snap::raw::Decoder::new().decompress_vec(packed).map_err(corrupt)
}

/// Inflates within the permit, which also covers the `window_bytes` that `decoder` keeps.
fn inflate(
    mut decoder: impl Read,
    packed_bytes: usize,
    window_bytes: usize,
    limits: &Limits,
    permit: &mut Permit,
) -> Result<Vec<u8>, Refusal> {
    let mut plain = Vec::with_capacity((8 * packed_bytes).min(limits.request_bytes + INFLATE_STEP));
    loop {
        let step = decoder.by_ref().take(INFLATE_STEP as u64).read_to_end(&mut plain);
        if plain.len() > limits.request_bytes {
            return Err(too_large(limits));
        }
        permit.grow_to(packed_bytes + plain.len() + plain.len().min(window_bytes))?;
        if step.map_err(corrupt)? < INFLATE_STEP {
            return Ok(plain);
        }
    }
}

fn corrupt(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Malformed(format!(
        "the body cannot be decompressed ({cause}); check that the stated encoding is the real one"
    ))
}
