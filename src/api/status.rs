//! What the server says of itself: its status, and whether it is alive and ready.

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::{Query, parameters};
use super::params::{DefaultRange, NoParams, Step, Times};
use super::runner::QueryStatus;
use super::state::{Api, ApiState};
use crate::archive::ReplicaStatus;
use crate::control::erasures::ErasureStatus;
use crate::ingest::{GateStatus, IngestActivity, IngestRates, Refusal, SeriesStatus};
use crate::storage;

#[derive(Serialize, ToSchema)]
pub struct Status {
    pub version: &'static str,
    /// Why telemetry would be refused now, other than for overload.
    pub not_ready: Option<NotReady>,
    #[serde(flatten)]
    pub storage: storage::Status,
    /// The replica's progress, if the server runs with `--replicate-to`.
    pub replica: Option<ReplicaStatus>,
    /// The deletions and redactions whose bytes are still on a disk.
    pub erasures: Vec<ErasureStatus>,
    pub gate: GateStatus,
    pub queries: QueryStatus,
    pub series: SeriesStatus,
    #[serde(flatten)]
    pub activity: IngestActivity,
}

#[derive(Serialize, ToSchema)]
pub struct NotReady {
    reason: &'static str,
    message: String,
    remedy: &'static str,
}

impl NotReady {
    fn of(api: &Api) -> Option<Self> {
        let stopping = (!api.ingest.is_open()).then_some(Refusal::Stopping);
        let refusal = stopping.or_else(|| api.engine.write_health().map(Refusal::Storage))?;
        let reason = refusal.reason();
        Some(Self { reason: reason.name(), message: refusal.to_string(), remedy: reason.remedy() })
    }
}

impl Status {
    /// Collects the status. It takes no query turn, as it matters most when queries are stuck.
    pub async fn of(api: &Api) -> Result<Self, ApiError> {
        let (engine, replica) = (api.engine.clone(), api.replica.clone());
        let ask = move || (engine.status(), replica.map(|replica| replica.status()));
        let (storage, replica) =
            tokio::task::spawn_blocking(ask).await.map_err(|_| ApiError::Bug)?;
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            not_ready: NotReady::of(api),
            storage,
            replica,
            erasures: api.control.erasures.status(),
            gate: api.ingest.gate(),
            queries: api.runner.report(),
            series: api.ingest.series(),
            activity: api.ingest.activity(),
        })
    }
}

/// What is stored, and why anything was refused
#[utoipa::path(get, path = "/api/v1/status", responses((status = OK, body = Status)))]
pub async fn status(api: ApiState, _: Query<NoParams>) -> Result<Json<Status>> {
    Status::of(&api).await.map(Json)
}

parameters! { pub struct RatesParams { times: Times, step: Step } }

/// The rows that this server stored each second, by arrival, for up to a day since it started
#[utoipa::path(get, path = "/api/v1/status/ingest", params(RatesParams),
    responses((status = OK, body = IngestRates)))]
pub async fn ingest_rates(api: ApiState, params: Query<RatesParams>) -> Result<Json<IngestRates>> {
    let Query(RatesParams { times, step }) = params;
    let range = times.range(DefaultRange::LastHour)?;
    Ok(Json(api.ingest.rates(range, step.over(range)?)))
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = String)))]
pub async fn healthy() -> &'static str {
    "ok\n"
}

/// Whether telemetry can be stored now
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = OK, body = String),
    (status = 503, body = String, description = "Only the reason's name, as anyone may ask")))]
pub async fn ready(api: ApiState) -> (StatusCode, String) {
    match NotReady::of(&api) {
        None => (StatusCode::OK, "ready\n".into()),
        Some(NotReady { reason, .. }) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}
