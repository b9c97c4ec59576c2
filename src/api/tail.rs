//! Streams new logs as server-sent events.
//!
//! A tail asks storage for what is new, and only when its client has taken the last answer. Ingest
//! knows nothing of it, so a slow reader holds one answer and delays no one.

use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;

use super::openapi::{Attr, LogFilters, Range};
use super::params::Fallback::AllTime;
use super::{Api, ApiError, Params};
use crate::query::{Queries, Subject, TailCursor};

const CONTENT_TYPE: &str = "text/event-stream";
const LIMIT_DEFAULT: usize = 1000;
const PAUSE: Duration = Duration::from_millis(250);
/// Proxies close a connection that is silent for a minute or so.
const SILENCE_MAX: Duration = Duration::from_secs(15);

struct Tail {
    api: Arc<Api>,
    subject: Subject,
    limit: usize,
    cursor: TailCursor,
    _place: OwnedSemaphorePermit,
}

/// Logs as they arrive
#[utoipa::path(
    get,
    path = "/logs/tail",
    params(
        Range,
        Attr,
        LogFilters,
        ("limit" = Option<u32>, Query, description = "The most logs at a time. Default: 1000"),
        ("cursor" = Option<String>, Query, description = "A `tail_cursor`, or an event's id"),
    ),
    responses((status = OK, description = "An event for each `Log`", content_type = CONTENT_TYPE))
)]
pub async fn log_tail(
    api: Arc<Api>,
    mut params: Params,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let subject = params.log_subject(AllTime)?;
    let (limit, cursor) = (params.limit()?.unwrap_or(LIMIT_DEFAULT), params.parsed("cursor")?);
    params.finish()?;
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let cursor = resumed.or(cursor).unwrap_or(TailCursor::END);
    let mut tail = Tail { _place: api.runner.tail_place()?, api, subject, limit, cursor };

    // Before the reply, so that whatever is stored after it is sent.
    let first = tail.round().await?.unwrap_or_else(|| tail.bookmark());
    let rest = stream::unfold(Some(tail), async |tail| {
        let mut tail = tail?;
        match tail.next().await? {
            Ok(events) => Some((events, Some(tail))),
            Err(error) => Some((event(Some("error"), &error.body()).into(), None)),
        }
    });
    let events = stream::iter([first]).chain(rest).map(Ok::<_, Infallible>);
    let terms = [(header::CONTENT_TYPE, CONTENT_TYPE), (header::CACHE_CONTROL, "no-store")];
    // Or nginx would hold the events back.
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
            match self.round().await {
                Ok(None) => {}
                Err(error) if error.is_busy() => {}
                outcome => return outcome.transpose(),
            }
        }
        Some(Ok(self.bookmark()))
    }

    /// The events of what is new, if anything is. On an error the cursor stays.
    async fn round(&mut self) -> Result<Option<Bytes>, ApiError> {
        let (subject, since, limit) = (self.subject.clone(), self.cursor, self.limit);
        let query = move |queries: &Queries| {
            let arrivals = queries.arrivals(&subject, since, limit)?;
            let mut events = Vec::new();
            if arrivals.skipped {
                events = event(Some("skipped"), &json!({"limit": limit}));
            }
            arrivals.logs().for_each(|log| events.extend(event(None, &log)));
            // Only the last has an id, so one who resumes may get a log again but misses none.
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

    /// No event, but the id from which to resume.
    fn bookmark(&self) -> Bytes {
        format!("id: {}\n\n", self.cursor).into()
    }
}

/// JSON has no raw line break, so no log can forge a field.
fn event(name: Option<&str>, data: &impl Serialize) -> Vec<u8> {
    let name = name.map_or(String::new(), |name| format!("event: {name}\n"));
    format!("{name}data: {}\n\n", serde_json::to_string(data).unwrap_or_default()).into()
}
