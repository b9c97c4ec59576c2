//! Why a request to the API failed, and the status, code and body that say so.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use crate::net::{CHALLENGE, Denial};
use crate::query::{Excess, QueryError};
use crate::storage::{ChangeError, ReadError, StorageError};

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the parameter `{name}` {problem}")]
    BadParameter { name: String, problem: String },
    #[error("{0}")]
    BadQuery(String),
    /// The query is well formed, but has no meaning on the stored rows.
    #[error("{0}")]
    Unanswerable(String),
    #[error("{0}")]
    BadSetting(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotFound(String),
    /// Another service, which the server has called, has failed.
    #[error("{0}")]
    Upstream(String),
    #[error("cannot use the settings: {0}")]
    Settings(#[from] StorageError),
    #[error("this route takes another method; queries must be sent with GET")]
    WrongMethod,
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("{0}; retry shortly")]
    Busy(String),
    #[error(transparent)]
    Excess(Excess),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the server failed on this request; its log has the details")]
    Bug,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ErrorBody {
    #[schema(inline)]
    error: Detail,
}

#[derive(Serialize, ToSchema)]
struct Detail {
    code: &'static str,
    /// The cause and the remedy, in words.
    message: String,
}

impl ApiError {
    pub fn bad(name: &str, problem: impl ToString) -> Self {
        Self::BadParameter { name: name.to_owned(), problem: problem.to_string() }
    }

    pub fn no_route(uri: &Uri) -> Self {
        let path = uri.path();
        Self::NotFound(format!("there is no route {path}; docs/api.md lists those under /api/v1/"))
    }

    fn classify(&self) -> (StatusCode, &'static str) {
        match self {
            Self::BadParameter { .. } => (StatusCode::BAD_REQUEST, "bad_parameter"),
            Self::BadQuery(_) => (StatusCode::BAD_REQUEST, "bad_query"),
            Self::Unanswerable(_) => (StatusCode::UNPROCESSABLE_ENTITY, "bad_query"),
            Self::BadSetting(_) => (StatusCode::BAD_REQUEST, "bad_setting"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::Upstream(_) => (StatusCode::BAD_GATEWAY, "upstream_failure"),
            Self::Denied(Denial::Unknown(_)) => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Denied(Denial::Forbidden(_)) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::Excess(_) | Self::Read(ReadError::TooLarge { .. }) => {
                (StatusCode::UNPROCESSABLE_ENTITY, "query_too_large")
            }
            Self::Busy(_)
            | Self::Read(
                ReadError::MemoryShort | ReadError::Quarantined | ReadError::Unavailable(_),
            ) => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::Read(ReadError::Stopped(_)) => (StatusCode::GATEWAY_TIMEOUT, "query_timeout"),
            Self::Read(ReadError::Storage(_)) | Self::Settings(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "storage_failure")
            }
            Self::Bug => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        }
    }

    pub fn status(&self) -> StatusCode {
        self.classify().0
    }

    pub fn is_busy(&self) -> bool {
        self.status() == StatusCode::SERVICE_UNAVAILABLE
    }

    pub fn code(&self) -> &'static str {
        self.classify().1
    }

    pub fn body(&self) -> ErrorBody {
        ErrorBody { error: Detail { code: self.code(), message: self.to_string() } }
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Read(error) => error.into(),
            QueryError::Excess(excess) => Self::Excess(excess),
            QueryError::Syntax(cause) => Self::BadQuery(cause),
            QueryError::Evaluation(cause) => Self::Unanswerable(cause),
            QueryError::NotAHistogram(_) => Self::bad("agg", format!("does not apply: {error}")),
        }
    }
}

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Invalid(problem) => Self::BadSetting(problem),
            ChangeError::Missing(problem) => Self::NotFound(problem),
            ChangeError::Conflict(problem) => Self::Conflict(problem),
            ChangeError::Storage(error) => error.into(),
        }
    }
}

/// An error's message. It travels with the response, so that a layer can put it in another format.
#[derive(Clone)]
pub struct ErrorMessage(pub String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.code() == "storage_failure" {
            tracing::error!("{self}");
        }
        refuse(self.status(), (Extension(ErrorMessage(self.to_string())), Json(self.body())))
    }
}

/// Builds an error response, with the header that its status calls for.
pub fn refuse(status: StatusCode, body: impl IntoResponse) -> Response {
    let advice = match status {
        StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, CHALLENGE)]),
        StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
        _ => None,
    };
    (status, advice, body).into_response()
}
