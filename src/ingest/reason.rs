//! The kinds of refusal: what each is on either transport, and what an operator can do about it.

use axum::http::StatusCode;
use tonic::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Overloaded,
    Stopping,
    Storage,
    DiskFull,
    DiskCap,
    Interrupted,
    TooLarge,
    Undecodable,
    UnsupportedMedia,
    WrongPath,
    WrongMethod,
    Unauthorized,
    Forbidden,
    Internal,
    /// This and those after it are no refusal of a whole request.
    InvalidRecord,
    TooManySeries,
    NoRecords,
    RateLimited,
    ScrapeFailed,
}

impl Reason {
    /// The reasons for which a whole request is refused.
    pub const OF_REQUESTS: [Self; 14] = [
        Self::Overloaded,
        Self::Stopping,
        Self::Storage,
        Self::DiskFull,
        Self::DiskCap,
        Self::Interrupted,
        Self::TooLarge,
        Self::Undecodable,
        Self::UnsupportedMedia,
        Self::WrongPath,
        Self::WrongMethod,
        Self::Unauthorized,
        Self::Forbidden,
        Self::Internal,
    ];

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Overloaded => {
                ("overloaded", "send less, or give the server more cores or memory")
            }
            Self::Stopping => ("stopping", "none: senders retry once the server is back"),
            Self::Storage => ("storage", "see the server's log, and check the disk"),
            Self::DiskFull => (
                "disk_full",
                "free some space, or restart with --expire-now and a lower --retention or --max-disk; \
                 ingest then resumes",
            ),
            Self::DiskCap => ("disk_cap", "if this lasts, end long exports or raise --max-disk"),
            Self::Interrupted => ("interrupted", "check the sender's network and its timeout"),
            Self::TooLarge => ("too_large", "lower the sender's batch size, or raise the limit"),
            Self::Undecodable => ("undecodable", "check the sender's protocol and compression"),
            Self::UnsupportedMedia => {
                ("unsupported_media", "send protobuf or JSON, plain or in gzip or zstd")
            }
            Self::WrongPath => ("wrong_path", "check the sender's endpoint and protocol"),
            Self::WrongMethod => ("wrong_method", "send with POST"),
            Self::Unauthorized => (
                "unauthorized",
                "set OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20<ingest token> on the sender",
            ),
            Self::Forbidden => {
                ("forbidden", "give the sender the ingest token, or list its page in --cors-origin")
            }
            Self::Internal => ("internal", "report this, with the server's log"),
            Self::InvalidRecord => ("invalid_record", "mend the code that makes these records"),
            Self::TooManySeries => (
                "too_many_series",
                "drop the attribute with the most values, which `status` names, or raise --max-series",
            ),
            Self::NoRecords => ("no_records", "check the sender's path and its OTLP version"),
            Self::RateLimited => ("rate_limited", "have the service send less, or change the rule"),
            Self::ScrapeFailed => {
                ("scrape_failed", "check that the target runs, and its --scrape URL")
            }
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn remedy(self) -> &'static str {
        self.words().1
    }

    /// The HTTP and gRPC codes. Senders retry only 503 and UNAVAILABLE, so transient causes get
    /// those.
    pub fn codes(self) -> (StatusCode, Code) {
        match self {
            Self::Overloaded
            | Self::Stopping
            | Self::Storage
            | Self::DiskFull
            | Self::DiskCap
            | Self::Interrupted => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
            Self::Undecodable => (StatusCode::BAD_REQUEST, Code::InvalidArgument),
            Self::UnsupportedMedia => (StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::Unimplemented),
            Self::WrongPath => (StatusCode::NOT_FOUND, Code::Unimplemented),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, Code::Unauthenticated),
            Self::Forbidden => (StatusCode::FORBIDDEN, Code::PermissionDenied),
            Self::Internal => (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal),
            Self::InvalidRecord
            | Self::TooManySeries
            | Self::NoRecords
            | Self::RateLimited
            | Self::ScrapeFailed => (StatusCode::OK, Code::Ok),
        }
    }
}
