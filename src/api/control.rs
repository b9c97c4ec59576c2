//! The admin's routes for ingest rules, deletions and redactions.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::error::{ApiError, Result};
use super::extract::{Payload, Query, Segment, parameters, parse_query};
use super::params::{DefaultRange, LogFilters, NoParams, SpanFilters};
use super::runner::CancelOnDrop;
use super::state::{Api, ApiState};
use crate::control::erasures::{ErasureError, Order, Preview};
use crate::control::rules::{CountedRule, IngestRule};
use crate::model::{Deadline, Filter, Selection, Signal};

pub fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(list_ingest_rules))
        .routes(routes!(put_ingest_rule, delete_ingest_rule))
        .routes(routes!(delete_records))
        .routes(routes!(redact_text))
}

parameters! { struct AnyFilters { logs: LogFilters, spans: SpanFilters } }

/// Parses the filter of an ingest rule or a deletion, which is a query string of the API.
pub fn parse_filter(signal: Signal, query: &str) -> Result<Selection, String> {
    let select = |AnyFilters { logs, mut spans }| {
        let metric =
            spans.name.take_if(|_| signal == Signal::Metrics).map(|name| Filter::metrics([name]));
        // An empty value is most likely a variable that was meant to be set, and would select all.
        let mut pairs = form_urlencoded::parse(query.as_bytes());
        let empty = pairs.find(|(_, value)| value.trim().is_empty());
        let of_trace = logs.trace_id.filter(|_| signal == Signal::Metrics).map(|_| "trace_id");
        let of_logs = logs.any_given().filter(|_| signal != Signal::Logs).or(of_trace);
        let of_spans = spans.any_given().filter(|_| signal != Signal::Traces);
        match (empty, of_logs, of_spans) {
            (Some((name, _)), ..) => Err(ApiError::bad(&name, "is empty")),
            (_, Some(name), _) => Err(ApiError::bad(name, "needs the signal logs")),
            (.., Some(name)) => Err(ApiError::bad(name, "needs the signal traces")),
            _ => Ok(spans.narrow(logs.subject(DefaultRange::AllTime)?).and(metric).of(signal)),
        }
    };
    parse_query(query).and_then(select).map_err(|error| error.to_string())
}

#[derive(Serialize, ToSchema)]
struct IngestRuleList {
    rules: Vec<CountedRule>,
}

/// The ingest rules, each with a count of what it has done
#[utoipa::path(get, path = "/admin/v1/ingest-rules", responses((status = OK, body = IngestRuleList)))]
async fn list_ingest_rules(api: ApiState, _: Query<NoParams>) -> Result<Json<IngestRuleList>> {
    api.blocking(|api| Ok(Json(IngestRuleList { rules: api.control.rules.list()? }))).await
}

/// Adds or replaces an ingest rule
#[utoipa::path(put, path = "/admin/v1/ingest-rules/{name}", params(("name" = String, Path)),
    request_body = IngestRule, responses((status = NO_CONTENT)))]
async fn put_ingest_rule(
    api: ApiState,
    Segment(name): Segment,
    Payload(rule): Payload<IngestRule>,
) -> Result<StatusCode> {
    api.blocking(move |api| {
        Ok(api.control.rules.put(&name, &rule).map(|()| StatusCode::NO_CONTENT)?)
    })
    .await
}

/// Deletes an ingest rule
#[utoipa::path(delete, path = "/admin/v1/ingest-rules/{name}", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_ingest_rule(api: ApiState, Segment(name): Segment) -> Result<StatusCode> {
    api.blocking(move |api| Ok(api.control.rules.delete(&name).map(|()| StatusCode::NO_CONTENT)?))
        .await
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    pub signal: Signal,
    /// The records to delete, as a query string such as `service=shop&to=now-1h`. An empty one
    /// selects all.
    pub filter: String,
    /// Without this, nothing is deleted.
    #[serde(default)]
    pub confirm: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Redaction {
    /// The exact text to replace with `[redacted]`.
    pub text: String,
    /// Without this, nothing is changed.
    #[serde(default)]
    pub confirm: bool,
}

/// Deletes the records that a filter selects, or shows which they are
#[utoipa::path(post, path = "/admin/v1/delete", request_body = Deletion,
    responses((status = OK, body = Preview)))]
async fn delete_records(
    api: ApiState,
    Payload(deletion): Payload<Deletion>,
) -> Result<Json<Preview>> {
    let Deletion { signal, filter, confirm } = deletion;
    erase(&api, Order::Delete { signal, filter }, confirm).await
}

/// Replaces a text in every stored record, or shows which have it
#[utoipa::path(post, path = "/admin/v1/redact", request_body = Redaction,
    responses((status = OK, body = Preview)))]
async fn redact_text(
    api: ApiState,
    Payload(redaction): Payload<Redaction>,
) -> Result<Json<Preview>> {
    erase(&api, Order::Redact { text: redaction.text }, redaction.confirm).await
}

/// Runs an order. Like an export it may read every row, so it has no deadline but its client's.
async fn erase(api: &Arc<Api>, order: Order, is_confirmed: bool) -> Result<Json<Preview>> {
    let (turn, cancel) = (api.runner.export_turn().await?, CancelOnDrop(Deadline::never()));
    let deadline = cancel.0.clone();
    api.blocking(move |api| {
        let _turn = turn;
        api.control.erasures.run(order, is_confirmed, &deadline).map(Json).map_err(|error| {
            match error {
                ErasureError::Read(error) => error.into(),
                ErasureError::Change(error) => error.into(),
            }
        })
    })
    .await
}
