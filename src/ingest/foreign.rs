//! The HTTP receivers other than OTLP's: remote write, Loki's push, and lines.
//!
//! They answer in plain text. Their protocols have no partial success, so a request with rejected
//! records gets a 400, which no sender repeats, though its other records are stored.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::body::{Compression, Framing};
use super::http::{advice, encoding};
use super::{Encoding, Format, Ingest, Packaging, Receipt, Refusal, Sender, excerpt};
use crate::formats::lines::Origin;
use crate::model::Signal;
use crate::net::Denial;

#[derive(Clone, Copy, PartialEq)]
pub enum Receiver {
    RemoteWrite,
    Loki,
    Lines,
}

pub const ROUTES: [(&str, Receiver); 4] = [
    ("/api/v1/write", Receiver::RemoteWrite),
    ("/prometheus/api/v1/write", Receiver::RemoteWrite),
    ("/loki/api/v1/push", Receiver::Loki),
    ("/v1/lines", Receiver::Lines),
];

pub async fn handle(
    ingest: &Arc<Ingest>,
    receiver: Receiver,
    allowed: Result<(), Denial>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let packaging = allowed.map_err(Refusal::from).and_then(|()| receiver.packaging(&head));
    let signal = if receiver == Receiver::RemoteWrite { Signal::Metrics } else { Signal::Logs };
    match ingest.receive(&Sender::of(&head), Some(signal), packaging, body).await {
        Ok(receipt) => {
            let counts = (receiver == Receiver::RemoteWrite).then(|| written(&receipt));
            match receipt.rejected {
                0 => (StatusCode::NO_CONTENT, counts, ()).into_response(),
                _ => (StatusCode::BAD_REQUEST, counts, receipt.message + "\n").into_response(),
            }
        }
        Err(refusal) => {
            (refusal.reason().codes().0, advice(&refusal), format!("{refusal}\n")).into_response()
        }
    }
}

/// The headers by which a sender of remote write 2.0 knows what was stored.
fn written(Receipt { rows, histograms, .. }: &Receipt) -> HeaderMap {
    let counts = [
        ("x-prometheus-remote-write-samples-written", rows.saturating_sub(*histograms)),
        ("x-prometheus-remote-write-histograms-written", *histograms.min(rows)),
        ("x-prometheus-remote-write-exemplars-written", 0),
    ];
    HeaderMap::from_iter(counts.map(|(name, count)| (HeaderName::from_static(name), count.into())))
}

impl Receiver {
    fn packaging(self, Parts { method, headers, uri, .. }: &Parts) -> Result<Packaging, Refusal> {
        if method != Method::POST {
            return Err(Refusal::WrongMethod);
        }
        let format = match (self, headers.get(header::CONTENT_TYPE)) {
            (Self::Lines, _) => Format::Lines(origin(uri.query().unwrap_or_default())?),
            (Self::Loki, None) => Format::Loki(Encoding::Protobuf),
            (Self::Loki, _) => Format::Loki(encoding(headers)?),
            (Self::RemoteWrite, None) => Format::RemoteWrite1,
            (Self::RemoteWrite, Some(kind)) => remote_write(kind.as_bytes())?,
        };
        let compression = Compression::from_header(headers.get(header::CONTENT_ENCODING))?;
        Ok(Packaging { format, compression, framing: Framing::Bare })
    }
}

fn remote_write(content_type: &[u8]) -> Result<Format, Refusal> {
    let kind = String::from_utf8_lossy(content_type).replace([' ', '"'], "").to_ascii_lowercase();
    let message = kind.split(';').find_map(|parameter| parameter.strip_prefix("proto="));
    match message.filter(|_| kind.starts_with("application/x-protobuf;")) {
        Some("io.prometheus.write.v2.request") => Ok(Format::RemoteWrite2),
        Some("prometheus.writerequest") => Ok(Format::RemoteWrite1),
        None if kind.starts_with("application/x-protobuf") => Ok(Format::RemoteWrite1),
        _ => Err(Refusal::UnsupportedMedia(format!(
            "the Content-Type {} is not that of remote write 1.0 or 2.0",
            excerpt(content_type)
        ))),
    }
}

fn origin(query: &str) -> Result<Origin, Refusal> {
    let mut origin = Origin::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "service" => origin.service = value.into(),
            "host" => origin.host = value.into(),
            _ => {
                return Err(Refusal::Malformed(format!(
                    "the parameter {} is unknown; this route takes service and host",
                    excerpt(name.as_bytes())
                )));
            }
        }
    }
    Ok(origin)
}
