//! What all handlers share, and how they run a query.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use url::Url;

use super::access::Access;
use super::error::{ApiError, Result};
use super::runner::{QueryLimits, Runner};
use crate::alerts::Alerts;
use crate::archive::Replica;
use crate::control::Control;
use crate::ingest::Ingest;
use crate::query::{Queries, QueryError};
use crate::storage::StorageEngine;

pub const JSON: &str = "application/json";

/// The extractor by which a handler reaches the server.
pub type ApiState = State<Arc<Api>>;

pub struct Api {
    pub(super) engine: Arc<dyn StorageEngine>,
    pub(super) ingest: Arc<Ingest>,
    pub(super) replica: Option<Arc<Replica>>,
    pub(super) alerts: Alerts,
    pub(super) control: Arc<Control>,
    pub(super) access: Access,
    /// Where people reach the dashboard. Its path ends with a slash.
    pub(super) public_url: Url,
    pub(super) runner: Runner,
}

/// The parts of the server that the API serves.
pub struct Served {
    pub engine: Arc<dyn StorageEngine>,
    pub ingest: Arc<Ingest>,
    pub replica: Option<Arc<Replica>>,
    pub alerts: Alerts,
    pub control: Arc<Control>,
}

impl Api {
    pub fn new(served: Served, access: Access, public_url: Url, limits: QueryLimits) -> Arc<Self> {
        let (Served { engine, ingest, replica, alerts, control }, runner) =
            (served, Runner::new(limits));
        Arc::new(Self { engine, ingest, replica, alerts, control, access, public_url, runner })
    }

    /// Counts the ingest requests and queries served so far. Gives `None` while one is running.
    pub fn served(&self) -> Option<u64> {
        let (gate, queries) = (self.ingest.gate(), self.runner.report());
        let served = gate.admitted + queries.ended.outcomes.values().sum::<u64>();
        (gate.running + queries.running == 0).then_some(served)
    }

    /// Runs work that blocks but is no query, such as a change of settings. It takes no turn, so it
    /// can be done under overload.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(|_| ApiError::Bug)?
    }

    /// Runs a query, and answers with its result as JSON.
    pub(super) async fn json<T: Serialize>(
        &self,
        query: impl FnOnce(&Queries) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<Response> {
        self.bytes(JSON, |queries| to_json(query(queries)?)).await
    }

    /// Runs a query that encodes its own answer.
    pub(super) async fn bytes(
        &self,
        content_type: &'static str,
        query: impl FnOnce(&Queries) -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<Response> {
        let body = self.runner.run(self.engine.clone(), query).await?;
        Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
    }
}

pub fn to_json(answer: impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&answer).map_err(|_| ApiError::Bug)
}
