//! Why a request was not stored, and what that tells the sender to do.

use std::time::Duration;

use bytesize::ByteSize;
use tonic::Code;

use super::Reason;
use crate::net::Denial;
use crate::otlp::DecodeError;
use crate::storage::WriteError;

pub const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("the server is overloaded ({0}); retry shortly")]
    Overloaded(&'static str),
    #[error("the server is stopping; retry shortly")]
    Stopping,
    #[error("{0}; {advice}", advice = match .0 {
        WriteError::TooLarge(_) => "send smaller batches",
        _ => "retry shortly",
    })]
    Storage(WriteError),
    #[error("the body did not arrive in full, or not within --client-timeout; send it again")]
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
    pub fn reason(&self) -> Reason {
        match self {
            Self::Denied(Denial::Unknown(_)) => Reason::Unauthorized,
            Self::Denied(Denial::Forbidden(_)) => Reason::Forbidden,
            Self::Overloaded(_) => Reason::Overloaded,
            Self::Stopping => Reason::Stopping,
            Self::Storage(WriteError::Refused(_) | WriteError::Unavailable(_)) => Reason::Storage,
            Self::Storage(WriteError::AtReserve(_)) => Reason::DiskFull,
            Self::Storage(WriteError::AtCap) => Reason::DiskCap,
            Self::Interrupted => Reason::Interrupted,
            Self::Storage(WriteError::TooLarge(_))
            | Self::TooLarge(_)
            | Self::TooLargeForMemory(_) => Reason::TooLarge,
            Self::Undecodable(_) | Self::Malformed(_) => Reason::Undecodable,
            Self::UnsupportedMedia(_) => Reason::UnsupportedMedia,
            Self::WrongPath(_) => Reason::WrongPath,
            Self::WrongMethod => Reason::WrongMethod,
            Self::Bug => Reason::Internal,
        }
    }

    pub fn grpc_code(&self) -> Code {
        self.reason().codes().1
    }

    pub fn is_retryable(&self) -> bool {
        self.grpc_code() == Code::Unavailable
    }
}

/// A sender's text, short and quoted, so that it is safe in a message or a log.
pub fn excerpt(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(100)]))
}
