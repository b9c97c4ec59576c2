//! Why a request was not stored, and what that tells the sender to do.

use std::time::Duration;

use axum::http::StatusCode;
use bytesize::ByteSize;
use tonic::Code;

use crate::otlp::DecodeError;
use crate::storage::WriteError;

pub const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the server is overloaded ({0}); retry shortly")]
    Overloaded(&'static str),
    #[error("the server is stopping; retry shortly")]
    Stopping,
    #[error("{0}; retry shortly")]
    Storage(WriteError),
    #[error("the body did not arrive in full; send it again")]
    Interrupted,
    #[error(
        "the request is over the limit of {0}; send smaller batches, or raise --max-request-size"
    )]
    TooLarge(ByteSize),
    #[error(
        "the request needs more than the {0} that ingest may use; send smaller batches, or raise \
         --memory-limit"
    )]
    TooLargeForMemory(ByteSize),
    #[error(transparent)]
    Undecodable(#[from] DecodeError),
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    UnsupportedMedia(String),
    #[error("{0}")]
    WrongPath(String),
    #[error("telemetry must be sent with POST")]
    WrongMethod,
    #[error("the server failed on this request; its log has the details")]
    Bug,
}

impl Refusal {
    /// Its name in `status`, and its code on each transport.
    ///
    /// Senders drop data on every code but 503 and UNAVAILABLE, so all that may pass gets those.
    fn classify(&self) -> (&'static str, StatusCode, Code) {
        let retry = |reason| (reason, StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable);
        match self {
            Self::Overloaded(_) => retry("overloaded"),
            Self::Stopping => retry("stopping"),
            Self::Storage(_) => retry("storage"),
            Self::Interrupted => retry("interrupted"),
            Self::TooLarge(_) | Self::TooLargeForMemory(_) => {
                ("too_large", StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted)
            }
            Self::Undecodable(_) | Self::Malformed(_) => {
                ("undecodable", StatusCode::BAD_REQUEST, Code::InvalidArgument)
            }
            Self::UnsupportedMedia(_) => {
                ("unsupported_media", StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::Unimplemented)
            }
            Self::WrongPath(_) => ("wrong_path", StatusCode::NOT_FOUND, Code::Unimplemented),
            Self::WrongMethod => {
                ("wrong_method", StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented)
            }
            Self::Bug => ("internal", StatusCode::INTERNAL_SERVER_ERROR, Code::Internal),
        }
    }

    pub fn reason(&self) -> &'static str {
        self.classify().0
    }

    pub fn http_status(&self) -> StatusCode {
        self.classify().1
    }

    pub fn grpc_code(&self) -> Code {
        self.classify().2
    }

    pub fn is_retryable(&self) -> bool {
        self.grpc_code() == Code::Unavailable
    }
}

/// A sender's text, short and quoted, so that it is safe in a message or a log.
pub fn excerpt(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(100)]))
}
