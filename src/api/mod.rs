//! The routes: their parameters, their errors, and the threads that they run on.

mod error;
mod export;
mod pages;
mod params;
mod syntax;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;

use self::error::ApiError;
use self::params::Params;
use crate::ingest::{self, ActivityReport, GateReport, Ingest};
use crate::model::{Deadline, PerSignal, Stopped};
use crate::query::Queries;
use crate::storage::{Durability, ReadError, StorageEngine};

const PREFIX: &str = "/api/v1/";
/// One for each signal, and a spare.
const EXPORTS_MAX: usize = 4;

pub struct Api {
    engine: Arc<dyn StorageEngine>,
    ingest: Arc<Ingest>,
    query_timeout: Duration,
    /// Queries beyond these wait their turn, within their timeout.
    turns: Arc<Semaphore>,
    /// Apart, as an export lasts as long as its client takes to read it.
    export_turns: Arc<Semaphore>,
}

/// Cancels a query when its request is dropped, which is how a client's leaving shows.
struct CancelOnDrop(Deadline);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Api {
    pub fn new(
        engine: Arc<dyn StorageEngine>,
        ingest: Arc<Ingest>,
        query_timeout: Duration,
        query_concurrency: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            engine,
            ingest,
            query_timeout,
            turns: Arc::new(Semaphore::new(query_concurrency)),
            export_turns: Arc::new(Semaphore::new(EXPORTS_MAX)),
        })
    }

    /// OTLP/HTTP, the queries and the health checks.
    pub fn http_router(self: &Arc<Self>) -> Router {
        let otlp = |State(api): State<Arc<Self>>, request| async move {
            ingest::http::handle(&api.ingest, request).await
        };
        let nosniff = HeaderValue::from_static("nosniff");
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/api/{*route}", any(query))
            .fallback(otlp)
            .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, nosniff))
            .layer(CatchPanicLayer::custom(|_| ApiError::Bug.into_response()))
            .with_state(self.clone())
    }

    pub fn grpc_router(self: &Arc<Self>) -> Router {
        let otlp = |State(api): State<Arc<Self>>, request| async move {
            ingest::grpc::handle(&api.ingest, request).await
        };
        Router::new().fallback(otlp).with_state(self.clone())
    }

    async fn wait_for(&self, turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, ApiError> {
        let turn = tokio::time::timeout(self.query_timeout, turns.clone().acquire_owned()).await;
        Ok(turn.ok().and_then(Result::ok).ok_or(ReadError::from(Stopped::TimedOut))?)
    }

    /// Runs a page off the async threads.
    async fn run(&self, page: pages::Page) -> Result<Response, ApiError> {
        let deadline = Deadline::after(self.query_timeout);
        let _cancel = CancelOnDrop(deadline.clone());
        let turn = self.wait_for(&self.turns).await?;
        let engine = self.engine.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            page(&Queries { engine: &*engine, deadline: &deadline })
        });
        let json = work.await.map_err(|_| ApiError::Bug)??;
        Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
    }
}

async fn query(State(api): State<Arc<Api>>, request: Request) -> Result<Response, ApiError> {
    let (path, method) = (request.uri().path(), request.method());
    let route = path.strip_prefix(PREFIX).ok_or_else(|| ApiError::no_route(path))?;
    if method != Method::GET && method != Method::HEAD {
        return Err(ApiError::WrongMethod);
    }
    let mut params = Params::parse(request.uri().query().unwrap_or_default());
    if route == "status" {
        params.finish()?;
        return status(api).await;
    }
    if let Some(Ok(signal)) = route.strip_prefix("export/").map(str::parse) {
        return export::export(&api, signal, params).await;
    }
    let page = pages::prepare(route, &mut params)?.ok_or_else(|| ApiError::no_route(path))?;
    params.finish()?;
    api.run(page).await
}

async fn ready(State(api): State<Arc<Api>>) -> (StatusCode, &'static str) {
    match api.ingest.is_open() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    }
}

#[derive(Serialize)]
struct Status {
    version: &'static str,
    engine: &'static str,
    engine_version: String,
    durability: Durability,
    rows: PerSignal<u64>,
    disk_bytes: u64,
    disk_bytes_by_signal: PerSignal<u64>,
    settled: bool,
    gate: GateReport,
    #[serde(flatten)]
    activity: ActivityReport,
}

/// Takes no turn among the queries: it matters most when they are stuck.
async fn status(api: Arc<Api>) -> Result<Response, ApiError> {
    let engine = api.engine.clone();
    let storage = tokio::task::spawn_blocking(move || engine.status()).await;
    let storage = storage.map_err(|_| ApiError::Bug)?;
    let status = Status {
        version: env!("CARGO_PKG_VERSION"),
        engine: storage.engine,
        engine_version: storage.engine_version,
        durability: storage.durability,
        rows: storage.rows,
        disk_bytes: storage.disk_bytes.iter().sum(),
        disk_bytes_by_signal: storage.disk_bytes,
        settled: storage.settled,
        gate: api.ingest.gate(),
        activity: api.ingest.activity(),
    };
    Ok(Json(status).into_response())
}
