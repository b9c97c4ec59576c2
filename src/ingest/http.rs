//! The OTLP/HTTP receiver.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use serde_json::json;

use super::body::{Compression, Framing};
use super::refusal::{RETRY_AFTER, excerpt};
use super::{Encoding, Format, Ingest, Packaging, Reason, Receipt, Refusal, Sender};
use crate::model::Signal;
use crate::net::{CHALLENGE, Denial};

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

/// Answers a request that no other route took, so that a misdirected sender too gets an OTLP error.
pub async fn handle(
    ingest: &Arc<Ingest>,
    allowed: Result<(), Denial>,
    request: Request,
) -> Response {
    let path = request.uri().path();
    let signal = path.strip_prefix("/v1/").and_then(|name| name.parse().ok()).ok_or_else(|| {
        Refusal::WrongPath(format!(
            "nothing is served at {}; send to /v1/traces, /v1/logs or /v1/metrics. An SDK adds \
             that to OTEL_EXPORTER_OTLP_ENDPOINT, but not to a signal's own endpoint. Queries \
             are under /api/v1/",
            excerpt(path.as_bytes())
        ))
    });
    serve_signal(ingest, signal, allowed, request).await
}

/// Refuses an HTTP request that came to the gRPC port.
pub async fn wrong_port(ingest: &Arc<Ingest>, request: Request) -> Response {
    let message = "this port is for OTLP/gRPC; send OTLP/HTTP and queries to --http-addr";
    serve_signal(ingest, Err(Refusal::WrongPath(message.into())), Ok(()), request).await
}

async fn serve_signal(
    ingest: &Arc<Ingest>,
    signal: Result<Signal, Refusal>,
    allowed: Result<(), Denial>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let encoding = encoding(&head.headers);
    let reply_in = *encoding.as_ref().unwrap_or(&Encoding::Json);
    let known_signal = signal.as_ref().ok().copied();
    let packaging = signal.and_then(|signal| {
        allowed?;
        if head.method != Method::POST {
            return Err(Refusal::WrongMethod);
        }
        let compression = Compression::from_header(head.headers.get(header::CONTENT_ENCODING))?;
        Ok(Packaging {
            format: Format::Otlp(signal, encoding?),
            compression,
            framing: Framing::Bare,
        })
    });
    // A refused GET is not counted as failed ingest: it is usually a browser asking for an icon.
    let outcome = match packaging {
        Err(refusal) if [Method::GET, Method::HEAD].contains(&head.method) => Err(refusal),
        packaging => ingest.receive(&Sender::of(&head), known_signal, packaging, body).await,
    };
    match outcome {
        Ok(receipt) => stored(reply_in, known_signal, receipt),
        Err(refusal) => refused(reply_in, &refusal),
    }
}

pub(super) fn encoding(headers: &HeaderMap) -> Result<Encoding, Refusal> {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let media_type = value.split(|byte| *byte == b';').next().unwrap_or_default();
    match str::from_utf8(&media_type.trim_ascii().to_ascii_lowercase()) {
        Ok(PROTOBUF | "application/protobuf") => Ok(Encoding::Protobuf),
        Ok(JSON) => Ok(Encoding::Json),
        _ => Err(Refusal::UnsupportedMedia(format!(
            "the Content-Type {} is not supported; use {PROTOBUF} or {JSON}",
            excerpt(value)
        ))),
    }
}

fn stored(encoding: Encoding, signal: Option<Signal>, receipt: Receipt) -> Response {
    let receipt = receipt.partial_success();
    let json = receipt.as_ref().map_or(json!({}), |partial| {
        let counter = match signal {
            Some(Signal::Logs) => "rejectedLogRecords",
            Some(Signal::Metrics) => "rejectedDataPoints",
            _ => "rejectedSpans",
        };
        let rejected = partial.rejected_spans.to_string();
        json!({"partialSuccess": {counter: rejected, "errorMessage": partial.error_message}})
    });
    reply(StatusCode::OK, encoding, &ExportTraceServiceResponse { partial_success: receipt }, &json)
}

fn refused(encoding: Encoding, refusal: &Refusal) -> Response {
    let (code, message) = (refusal.grpc_code() as i32, refusal.to_string());
    let json = json!({"code": code, "message": message});
    let status = tonic_types::Status { code, message, details: Vec::new() };
    (advice(refusal), reply(refusal.reason().codes().0, encoding, &status, &json)).into_response()
}

/// The header that tells a refused sender what to do, if there is one.
pub(super) fn advice(refusal: &Refusal) -> HeaderMap {
    HeaderMap::from_iter(match refusal.reason() {
        _ if refusal.is_retryable() => Some((header::RETRY_AFTER, RETRY_AFTER.as_secs().into())),
        Reason::WrongMethod => Some((header::ALLOW, HeaderValue::from_static("POST"))),
        Reason::Unauthorized => {
            Some((header::WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE)))
        }
        _ => None,
    })
}

fn reply(
    status: StatusCode,
    encoding: Encoding,
    protobuf: &impl Message,
    json: &serde_json::Value,
) -> Response {
    let (content_type, body) = match encoding {
        Encoding::Protobuf => (PROTOBUF, protobuf.encode_to_vec()),
        Encoding::Json => (JSON, json.to_string().into_bytes()),
    };
    (status, [(header::CONTENT_TYPE, content_type)], body).into_response()
}
