//! Sends telemetry, and holds every reply to the rules that OTLP sets for all of them.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use prost::Message;
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, AsSendBody, Body, RequestBuilder};

use super::PATIENCE;
use crate::otlp::{Record, Request, Signal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Protobuf,
    Json,
    Grpc,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Protobuf, Self::Json, Self::Grpc];

    pub fn encode(self, request: &Request) -> Vec<u8> {
        match self {
            Self::Json => request.to_json().to_string().into(),
            Self::Protobuf | Self::Grpc => request.to_protobuf(),
        }
    }

    /// The compressions that stock senders use on this transport.
    pub fn compressions(self) -> impl Iterator<Item = Compression> {
        use Compression::*;
        let of_http =
            [Zlib, SnappyBlock, SnappyFramed].into_iter().filter(move |_| self != Self::Grpc);
        [Plain, Gzip, Zstd, Deflate, Snappy].into_iter().chain(of_http)
    }

    pub fn content_type(self) -> &'static str {
        ["application/x-protobuf", "application/json", "application/grpc"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Plain,
    Gzip,
    Zstd,
    /// The zlib format, as senders mean it by this name.
    Deflate,
    Zlib,
    /// Framed, under the name `snappy`.
    Snappy,
    /// Raw, under the same name.
    SnappyBlock,
    SnappyFramed,
}

impl Compression {
    pub fn name(self) -> Option<&'static str> {
        Some(match self {
            Self::Plain => return None,
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Deflate => "deflate",
            Self::Zlib => "zlib",
            Self::Snappy | Self::SnappyBlock => "snappy",
            Self::SnappyFramed => "x-snappy-framed",
        })
    }

    pub fn apply(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Plain => bytes.into(),
            Self::Gzip => {
                let mut gzip = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
                gzip.write_all(bytes).unwrap();
                gzip.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(bytes, 1).unwrap(),
            Self::Deflate | Self::Zlib => {
                let mut zlib = flate2::write::ZlibEncoder::new(vec![], Default::default());
                zlib.write_all(bytes).unwrap();
                zlib.finish().unwrap()
            }
            Self::Snappy | Self::SnappyFramed => {
                let mut frames = snap::write::FrameEncoder::new(vec![]);
                frames.write_all(bytes).unwrap();
                frames.into_inner().unwrap()
            }
            Self::SnappyBlock => snap::raw::Encoder::new().compress_vec(bytes).unwrap(),
        }
    }
}

/// A reply from either transport.
#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    /// The HTTP status, or the one that stands beside the gRPC code in the documentation.
    pub status: u16,
    pub rejected: usize,
    /// From `partialSuccess`, or from the `Status` of a failure.
    pub message: String,
}

impl Reply {
    pub const STORED: Self = Self { status: 200, rejected: 0, message: String::new() };

    /// `message` must be there whenever something went wrong, and advice to retry exactly when a
    /// retry can help.
    pub(super) fn failure(status: u16, message: String, advises_retry: bool) -> Self {
        assert!(!message.is_empty(), "a {status} without a message");
        assert_eq!(advises_retry, status == 503, "advice to retry a {status}: {message}");
        Self { status, rejected: 0, message }
    }

    pub(super) fn from_protobuf(body: &[u8]) -> Self {
        // The three signals' replies differ only in the names of their fields.
        let reply = ExportLogsServiceResponse::decode(body).expect("an export response");
        reply.partial_success.map_or(Self::STORED, |partial| {
            Self::partial(partial.rejected_log_records as usize, partial.error_message)
        })
    }

    fn from_json(path: &str, body: &Value) -> Self {
        let Some(partial) = body.get("partialSuccess") else {
            assert_eq!(body.to_string(), "{}");
            return Self::STORED;
        };
        let counter = match path {
            "/v1/traces" => "rejectedSpans",
            "/v1/logs" => "rejectedLogRecords",
            _ => "rejectedDataPoints",
        };
        let rejected = partial.get(counter).map_or("0", |count| count.as_str().expect("a string"));
        let message = partial["errorMessage"].as_str().unwrap_or_default();
        Self::partial(rejected.parse().unwrap(), message.into())
    }

    fn partial(rejected: usize, message: String) -> Self {
        assert!(!message.is_empty(), "a partial success without a message");
        Self { status: 200, rejected, message }
    }

    /// Reads the reply to a request that was sent to `path`, in JSON or else in protobuf.
    pub fn from_http(path: &str, is_json: bool, mut response: Response<Body>) -> Self {
        let status = response.status().as_u16();
        let body = response.body_mut().read_to_vec().unwrap();
        let transport = if is_json { Transport::Json } else { Transport::Protobuf };
        assert_eq!(response.body().mime_type(), Some(transport.content_type()), "{status}");
        let json = || serde_json::from_slice::<Value>(&body).expect("a JSON reply");
        let message = match (status, is_json) {
            (200, true) => return Self::from_json(path, &json()),
            (200, false) => return Self::from_protobuf(&body),
            (_, true) => json()["message"].as_str().unwrap_or_default().into(),
            (_, false) => tonic_types::Status::decode(&*body).expect("a Status").message,
        };
        let retry_after = response.headers().get("retry-after");
        let seconds = retry_after.and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
        Self::failure(status, message, seconds.is_some())
    }
}

#[derive(Clone)]
pub struct Client {
    pub http_url: String,
    pub grpc_url: String,
    pub agent: Agent,
    /// For the header of that name.
    pub authorization: Option<String>,
}

impl Client {
    pub(super) fn new(http_url: String, grpc_url: String) -> Self {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(PATIENCE)).build().into();
        Self { http_url, grpc_url, agent, authorization: None }
    }

    pub fn authorized(&self, authorization: &str) -> Self {
        Self { authorization: Some(authorization.into()), ..self.clone() }
    }

    pub fn authorize<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        self.authorization.iter().fold(request, |request, it| request.header("authorization", it))
    }

    /// Sends records that must all be stored.
    #[track_caller]
    pub fn store(&self, records: &[Record]) {
        assert_eq!(self.send(Transport::Protobuf, &Request::of(records)), Reply::STORED);
    }

    /// Stores records that may have been stored already, as a new request.
    #[track_caller]
    pub fn store_again(&self, records: &[Record]) {
        let request = Request::of(records);
        let (signal, body) = (request.signal(), unique(&request.to_protobuf()));
        let reply = self.send_bytes(Transport::Protobuf, signal, Compression::Plain, &body);
        assert_eq!(reply, Reply::STORED);
    }

    pub fn send(&self, transport: Transport, request: &Request) -> Reply {
        self.send_bytes(transport, request.signal(), Compression::Plain, &transport.encode(request))
    }

    /// `body` goes as it is, and `compression` only labels it.
    pub fn send_bytes(
        &self,
        transport: Transport,
        signal: Signal,
        compression: Compression,
        body: &[u8],
    ) -> Reply {
        if transport == Transport::Grpc {
            return self.call(signal.grpc_path(), compression.name(), body);
        }
        let mut headers = vec![("content-type", transport.content_type())];
        headers.extend(compression.name().map(|name| ("content-encoding", name)));
        self.post(&format!("/v1/{}", signal.name()), &headers, body).expect("a reply")
    }

    /// Fails only if the connection does.
    pub fn post(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsSendBody,
    ) -> Result<Reply, ureq::Error> {
        let mut request = self.authorize(self.agent.post(format!("{}{path}", self.http_url)));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let is_json = headers.iter().any(|(_, value)| value.to_lowercase().contains("json"));
        Ok(Reply::from_http(path, is_json, request.send(body)?))
    }
}

/// A protobuf request with the same records as `body`, which the server cannot take for a retry.
pub fn unique(body: &[u8]) -> Vec<u8> {
    const UNKNOWN_FIXED64_FIELD: u8 = 15 << 3 | 1;
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    [body, &[UNKNOWN_FIXED64_FIELD], &SERIAL.fetch_add(1, Ordering::Relaxed).to_le_bytes()].concat()
}
