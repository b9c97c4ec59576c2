//! Streams new logs as server-sent events.
//!
//! A tail asks storage for what is new, and only when its client has taken the last answer. Ingest
//! knows nothing of it, so a slow reader holds one answer and delays no one.

use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;

use super::error::ApiError;
use super::extract::{Query, optional, parameters};
use super::params::{DefaultRange, LIMIT_MAX, LogFilters};
use super::state::Api;
use crate::auth::Role;
use crate::query::{Queries, Subject, TailCursor};

const CONTENT_TYPE: &str = "text/event-stream";
const PAUSE: Duration = Duration::from_millis(250);
/// Proxies close a connection that is silent for a minute or so.
const SILENCE_MAX: Duration = Duration::from_secs(15);

struct Tail {
    api: Arc<Api>,
    /// The request, whose access is checked again at each poll, as a token may be revoked.
    request: Parts,
    subject: Subject,
    limit: usize,
    cursor: TailCursor,
    _slot: OwnedSemaphorePermit,
}

parameters! {
    pub struct TailParams {
        filters: LogFilters,
        /// The most logs at a time. Default: 1000
        limit: usize = optional(1..=LIMIT_MAX).or(1000),
        /// Where to resume: a `tail_cursor`, or an event's id
        cursor: TailCursor = optional(str::parse).or(TailCursor::END),
    }
}

/// Logs as they arrive
#[utoipa::path(get, path = "/api/v1/logs/tail", params(TailParams),
    responses((status = OK, description = "An event for each `Log`", content_type = CONTENT_TYPE)))]
pub async fn log_tail(
    State(api): State<Arc<Api>>,
    Query(TailParams { filters, limit, cursor }): Query<TailParams>,
    request: Parts,
) -> Result<Response, ApiError> {
    let subject = filters.subject(DefaultRange::AllTime)?;
    let resumed =
        request.headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let cursor = resumed.unwrap_or(cursor);
    let mut tail = Tail { _slot: api.runner.tail_slot()?, api, request, subject, limit, cursor };

    // The first poll comes before the reply, so that no log stored after the reply is missed.
    let first = tail.poll().await?.unwrap_or_else(|| tail.bookmark());
    let rest = stream::unfold(Some(tail), async |tail| {
        let mut tail = tail?;
        match tail.next().await? {
            Ok(events) => Some((events, Some(tail))),
            Err(error) => Some((event(Some("error"), &error.body()).into(), None)),
        }
    });
    let events = stream::iter([first]).chain(rest).map(Ok::<_, Infallible>);
    let terms = [(header::CONTENT_TYPE, CONTENT_TYPE), (header::CACHE_CONTROL, "no-store")];
    // Without this header, nginx would hold the events back.
    Ok((terms, [("x-accel-buffering", "no")], Body::from_stream(events)).into_response())
}

impl Tail {
    /// Waits for something to send. Gives `None` once the server is stopping.
    async fn next(&mut self) -> Option<Result<Bytes, ApiError>> {
        let since = Instant::now();
        while since.elapsed() < SILENCE_MAX {
            tokio::time::sleep(PAUSE).await;
            if !self.api.ingest.is_open() {
                return None;
            }
            match self.poll().await {
                Ok(None) => {}
                Err(error) if error.is_busy() => {}
                outcome => return outcome.transpose(),
            }
        }
        Some(Ok(self.bookmark()))
    }

    /// Fetches the new logs as events, if there are any. On an error the cursor does not move.
    async fn poll(&mut self) -> Result<Option<Bytes>, ApiError> {
        self.api.access.check(Role::Read, &self.request)?;
        let (subject, since, limit) = (self.subject.clone(), self.cursor, self.limit);
        let query = move |queries: &Queries| {
            let arrivals = queries.arrivals(&subject, since, limit)?;
            let mut events = Vec::new();
            if arrivals.skipped {
                events = event(Some("skipped"), &json!({"limit": limit}));
            }
            arrivals.logs().for_each(|log| events.extend(event(None, &log)));
            // Only the last event has an id, so a resumed tail may repeat logs but misses none.
            if events.pop().is_some() {
                writeln!(events, "id: {}\n", arrivals.next).map_err(|_| ApiError::Bug)?;
            }
            Ok((events, arrivals.next))
        };
        let (events, next) = self.api.runner.answer(self.api.engine.clone(), query).await?;
        let events = self.api.runner.reserve_unsent(events)?;
        self.cursor = next;
        Ok(Some(events).filter(|events| !events.is_empty()))
    }

    /// A message with no data, which only tells the client the id from which to resume.
    fn bookmark(&self) -> Bytes {
        format!("id: {}\n\n", self.cursor).into()
    }
}

/// Formats one event. JSON has no raw line break, so no log can forge a field.
fn event(name: Option<&str>, data: &impl Serialize) -> Vec<u8> {
    let name = name.map_or(String::new(), |name| format!("event: {name}\n"));
    format!("{name}data: {}\n\n", serde_json::to_string(data).unwrap_or_default()).into()
}
