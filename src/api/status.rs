//! What the server says of itself: `status` and `/readyz`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;

use super::runner::QueryReport;
use super::{Api, ApiError};
use crate::ingest::{ActivityReport, GateReport, Refusal};
use crate::storage;

#[derive(Serialize)]
pub struct Status {
    pub version: &'static str,
    /// Why telemetry would be refused now, other than for overload.
    pub not_ready: Option<NotReady>,
    #[serde(flatten)]
    pub storage: storage::Status,
    pub gate: GateReport,
    pub queries: QueryReport,
    #[serde(flatten)]
    pub activity: ActivityReport,
}

#[derive(Serialize)]
pub struct NotReady {
    reason: &'static str,
    message: String,
    remedy: &'static str,
}

impl NotReady {
    fn of(api: &Api) -> Option<Self> {
        let stopping = (!api.ingest.is_open()).then_some(Refusal::Stopping);
        let refusal = stopping.or_else(|| api.engine.trouble().map(Refusal::Storage))?;
        let reason = refusal.reason();
        Some(Self { reason: reason.name(), message: refusal.to_string(), remedy: reason.remedy() })
    }
}

impl Status {
    /// Takes no turn among the queries: it matters most when they are stuck.
    pub async fn of(api: &Api) -> Result<Self, ApiError> {
        let engine = api.engine.clone();
        let storage = tokio::task::spawn_blocking(move || engine.status()).await;
        let storage = storage.map_err(|_| ApiError::Bug)?;
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            not_ready: NotReady::of(api),
            storage,
            gate: api.ingest.gate(),
            queries: api.runner.report(),
            activity: api.ingest.activity(),
        })
    }
}

/// Anyone may ask, so it gives no more than the reason's name.
pub async fn ready(State(api): State<Arc<Api>>) -> (StatusCode, String) {
    match NotReady::of(&api) {
        None => (StatusCode::OK, "ready\n".into()),
        Some(NotReady { reason, .. }) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}
