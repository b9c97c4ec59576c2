//! The APIs of Prometheus, Loki and Tempo, as far as Grafana's data sources use them.
//!
//! Unlike the others, these routes ignore a parameter that they do not know, as the originals do.

mod loki;
mod prometheus;
mod rules;
mod tempo;

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::Uri;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, on};
use serde::Serialize;
use serde_json::Value;

use super::error::{ApiError, ErrorMessage, Result, refuse};
use super::extract::{Rule, Syntax, optional, parameters};
use super::params::BUCKETS_MAX;
use super::state::Api;
use super::syntax;
use crate::model::time::{self, MILLISECOND};
use crate::model::{Nanos, TimeRange};
use crate::query::promql::{Grid, Millis};
use crate::query::{self, Queries};

const CUT: &str = "the answer is too large, and was cut; narrow the range or the query";

#[derive(Serialize)]
#[serde(tag = "status", rename = "success")]
struct Success<T> {
    data: T,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

pub fn routes() -> Router<Arc<Api>> {
    let others = || get_or_post(async |uri: Uri| unsupported(&uri));
    let prometheus = prometheus::routes().route("/prometheus/{*unknown}", others());
    let loki = loki::routes().route("/loki/{*unknown}", others());
    let tempo = tempo::routes().route("/tempo/{*unknown}", others());
    (prometheus.route_layer(map_response(prometheus::reword_error)))
        .merge(loki.merge(tempo).route_layer(map_response(error_as_text)))
}

fn get_or_post<T: 'static>(handler: impl Handler<T, Arc<Api>>) -> MethodRouter<Arc<Api>> {
    on(MethodFilter::GET.or(MethodFilter::POST), handler)
}

fn unsupported(uri: &Uri) -> ApiError {
    ApiError::NotFound(format!("{} is not supported; docs/grafana.md lists what is", uri.path()))
}

/// Rewrites an error as plain text, which is how Loki and Tempo report one.
async fn error_as_text(mut response: Response) -> Response {
    let Some(ErrorMessage(message)) = response.extensions_mut().remove() else { return response };
    refuse(response.status(), message)
}

/// An answer of Prometheus or Loki, with a warning if it is cut.
fn success<T>(queries: &Queries, data: T) -> Success<T> {
    Success { data, warnings: Vec::from_iter(queries.is_cut().then(|| CUT.into())) }
}

/// An answer with the first `limit` of `all`, and a warning if there are more.
fn listing<T>(
    queries: &Queries,
    all: impl IntoIterator<Item = T>,
    limit: usize,
) -> Success<Vec<T>> {
    let mut all = all.into_iter();
    let mut answer = success(queries, all.by_ref().take(limit).collect());
    answer.warnings.extend(all.next().map(|_| format!("only the first {limit} are listed")));
    answer
}

/// Adds the field `name` to `answer` if that is cut.
fn marked(queries: &Queries, mut answer: Value, name: &str, mark: Value) -> Value {
    if queries.is_cut() {
        answer[name] = mark;
    }
    answer
}

/// The rule for a limit, where zero or none means `default`.
fn limit_or(default: usize, syntax: impl Syntax<usize>) -> Rule<usize> {
    optional(syntax).map(move |limit| limit.filter(|limit| *limit > 0).unwrap_or(default))
}

/// Parses Unix seconds or RFC 3339.
fn seconds(text: &str) -> Result<Nanos, &'static str> {
    // Prometheus's own clients spell "no bound" as times far beyond any year.
    match text.as_bytes() {
        [b'-', b'0'..=b'9', ..] => Ok(0),
        _ if text.starts_with("292277025-") => Ok(Nanos::MAX),
        _ => Ok(syntax::time(text)?.resolve(time::now())),
    }
}

/// Parses a duration: seconds, or the like of `30s`.
fn millis(text: &str) -> Result<Millis, &'static str> {
    let seconds = text.parse::<f64>().ok().map(|seconds| (seconds * 1e9).round() as Nanos);
    let millis = seconds.or_else(|| query::duration(text)).map(|nanos| nanos / MILLISECOND);
    millis
        .filter(|millis| *millis > 0)
        .ok_or("expected seconds, or a duration such as 30s, of at least 1ms")
}

parameters! {
    struct Bounds {
        start: Option<Nanos> = optional(seconds),
        end: Option<Nanos> = optional(seconds),
    }
}

impl Bounds {
    /// The range, which by default has no end, and starts `reach` before its end or the present.
    fn range(self, reach: Nanos) -> Result<TimeRange> {
        let start = self.start.unwrap_or((self.end.unwrap_or_else(time::now) - reach).max(0));
        ordered(start, self.end.unwrap_or(Nanos::MAX))
    }
}

fn ordered(from: Nanos, to: Nanos) -> Result<TimeRange> {
    if from > to {
        Err(ApiError::bad("end", "is before `start`"))
    } else {
        Ok(TimeRange { from, to })
    }
}

fn grid(start: Millis, end: Millis, step: Millis) -> Result<Grid> {
    if (end - start) / step > BUCKETS_MAX {
        let problem = format!("gives over {BUCKETS_MAX} steps; lengthen it, or narrow the range");
        return Err(ApiError::bad("step", problem));
    }
    Ok(Grid::between(start, end, step))
}
