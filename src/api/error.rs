use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::query::QueryError;
use crate::storage::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the parameter `{name}` {problem}")]
    BadParameter { name: String, problem: String },
    #[error("{0}")]
    NotFound(String),
    #[error("queries must be sent with GET")]
    WrongMethod,
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the server failed on this request; its log has the details")]
    Bug,
}

impl ApiError {
    pub fn bad(name: &str, problem: impl ToString) -> Self {
        Self::BadParameter { name: name.to_owned(), problem: problem.to_string() }
    }

    pub fn no_route(path: &str) -> Self {
        Self::NotFound(format!("there is no route {path}; docs/api.md lists those under /api/v1/"))
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Read(error) => error.into(),
            QueryError::NotAHistogram(_) => Self::bad("agg", format!("does not apply: {error}")),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, code) = match &self {
            Self::BadParameter { .. } => (StatusCode::BAD_REQUEST, "bad_parameter"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::Read(ReadError::TooLarge { .. }) => {
                (StatusCode::UNPROCESSABLE_ENTITY, "query_too_large")
            }
            Self::Read(ReadError::Stopped(_)) => (StatusCode::GATEWAY_TIMEOUT, "query_timeout"),
            Self::Read(ReadError::Fault(_)) => {
                tracing::error!("{self}");
                (StatusCode::INTERNAL_SERVER_ERROR, "storage_failure")
            }
            Self::Bug => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        };
        let body = Json(json!({"error": {"code": code, "message": self.to_string()}}));
        let mut response = (status, body).into_response();
        if status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        }
        response
    }
}
