//! The OTLP/gRPC receiver.
//!
//! It reads the one frame of a unary call itself. A generated service would buffer, inflate and
//! decode the message before the gate could count its bytes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, header};
use axum::response::Response;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use super::body::{Compression, Framing};
use super::refusal::{RETRY_AFTER, excerpt};
use super::{Encoding, Format, Ingest, Packaging, Receipt, Refusal, Sender};
use crate::model::Signal;
use crate::net::Denial;

const CONTENT_TYPE: &str = "application/grpc";

pub fn is_grpc(headers: &HeaderMap) -> bool {
    let value = headers.get(header::CONTENT_TYPE);
    value.is_some_and(|value| value.as_bytes().starts_with(CONTENT_TYPE.as_bytes()))
}

/// Answers a gRPC call.
pub async fn handle(
    ingest: &Arc<Ingest>,
    allowed: Result<(), Denial>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let signal = match head.uri.path().strip_prefix("/opentelemetry.proto.collector.") {
        Some("trace.v1.TraceService/Export") => Ok(Signal::Traces),
        Some("logs.v1.LogsService/Export") => Ok(Signal::Logs),
        Some("metrics.v1.MetricsService/Export") => Ok(Signal::Metrics),
        _ => Err(Refusal::WrongPath(format!(
            "there is no method {}; only OTLP's trace, logs and metrics services are served",
            excerpt(head.uri.path().as_bytes())
        ))),
    };
    let known_signal = signal.as_ref().ok().copied();
    let packaging = signal.and_then(|signal| {
        allowed?;
        if head.method != Method::POST {
            return Err(Refusal::WrongMethod);
        }
        let compression = Compression::from_header(head.headers.get("grpc-encoding"))?;
        let format = Format::Otlp(signal, Encoding::Protobuf);
        Ok(Packaging { format, compression, framing: Framing::Grpc })
    });
    respond(ingest.receive(&Sender::of(&head), known_signal, packaging, body).await)
}

/// Refuses a gRPC call that came to the HTTP port.
pub async fn wrong_port(ingest: &Arc<Ingest>, request: Request) -> Response {
    let message = "this port is for OTLP/HTTP; send gRPC to --grpc-addr";
    let (head, body) = request.into_parts();
    respond(
        ingest
            .receive(&Sender::of(&head), None, Err(Refusal::WrongPath(message.into())), body)
            .await,
    )
}

fn respond(outcome: Result<Receipt, Refusal>) -> Response {
    let mut response = outcome.map_or_else(|refusal| status(&refusal).into_http(), stored);
    let accepted = HeaderValue::from_static("gzip,zstd,deflate,snappy,identity");
    response.headers_mut().insert("grpc-accept-encoding", accepted);
    response
}

fn stored(receipt: Receipt) -> Response {
    let partial_success = receipt.partial_success();
    let message = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let mut trailers = HeaderMap::new();
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from(0));
    let body = Full::new(Bytes::from(frame)).with_trailers(async { Some(Ok(trailers)) });
    // A gRPC reply has no Content-Length, so the body is wrapped in a stream to hide its size.
    let mut response = Response::new(Body::new(http_body_util::BodyStream::new(body)));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
    response
}

fn status(refusal: &Refusal) -> Status {
    let (code, message) = (refusal.grpc_code(), refusal.to_string());
    if refusal.is_retryable() {
        Status::with_error_details(code, message, ErrorDetails::with_retry_info(Some(RETRY_AFTER)))
    } else {
        Status::new(code, message)
    }
}
