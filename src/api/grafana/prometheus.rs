//! Prometheus's HTTP API, under `/prometheus`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use axum::{Json, Router};
use serde_json::json;

use super::{
    Bounds, get_or_post, grid, limit_or, listing, millis, ordered, rules, seconds, success,
};
use crate::api::error::{ApiError, ErrorMessage, Result, refuse};
use crate::api::extract::{Form, Plain, Segment, optional, parameters, repeated, required};
use crate::api::state::{Api, ApiState};
use crate::model::time::{self, DAY, MILLISECOND};
use crate::model::{Nanos, TimeRange};
use crate::query::Queries;
use crate::query::promql::{self, Grid, Millis, Request};

/// The Prometheus release whose PromQL is implemented. Grafana chooses its routes by this.
const PROMETHEUS_VERSION: &str = "3.14.0";

pub fn routes() -> Router<Arc<Api>> {
    let build = json!({
        "application": "Cliffless",
        "version": PROMETHEUS_VERSION,
        "revision": env!("CARGO_PKG_VERSION"),
    });
    let label_names = get_or_post(async |api, form| labels(api, None, form).await);
    let label_values = get_or_post(async |api, name, form| labels(api, Some(name), form).await);
    let routes = Router::new()
        .route("/query", get_or_post(instant_query))
        .route("/query_range", get_or_post(range_query))
        .route("/labels", label_names)
        .route("/label/{name}/values", label_values)
        .route("/series", get_or_post(series))
        .route("/metadata", get_or_post(metadata))
        .route("/query_exemplars", get_or_post(exemplars))
        .route(
            "/status/buildinfo",
            get_or_post(async |api: ApiState| {
                api.json(|queries| Ok(success(queries, build))).await
            }),
        )
        .route("/rules", get_or_post(rules::rules))
        .route("/alerts", get_or_post(rules::alerts));
    Router::new().nest("/prometheus/api/v1", routes)
}

/// Rewrites an error in Prometheus's format.
pub async fn reword_error(mut response: Response) -> Response {
    let Some(ErrorMessage(message)) = response.extensions_mut().remove() else { return response };
    let (status, kind) = match response.status() {
        status @ StatusCode::BAD_REQUEST => (status, "bad_data"),
        status @ StatusCode::NOT_FOUND => (status, "not_found"),
        status @ StatusCode::UNPROCESSABLE_ENTITY => (status, "execution"),
        status @ StatusCode::SERVICE_UNAVAILABLE => (status, "unavailable"),
        StatusCode::GATEWAY_TIMEOUT => (StatusCode::SERVICE_UNAVAILABLE, "timeout"),
        status => (status, "internal"),
    };
    refuse(status, Json(json!({"status": "error", "errorType": kind, "error": message})))
}

/// The range of `bounds`, extended to include the whole of its last millisecond.
fn range(bounds: Bounds, reach: Nanos) -> Result<TimeRange> {
    let TimeRange { from, to } = bounds.range(reach)?;
    Ok(TimeRange { from, to: time::floor(to, MILLISECOND).saturating_add(MILLISECOND) })
}

parameters! {
    struct Evaluation {
        query: String = required(Plain),
        limit: usize = limit_or(usize::MAX, Plain),
        lookback_delta: Option<Millis> = optional(millis),
        timeout: Option<Millis> = optional(millis),
    }
}

impl Evaluation {
    async fn run(self, api: &Api, grid: Grid, is_range: bool) -> Result<Response> {
        let request = Request { grid, is_range, lookback: self.lookback_delta };
        let timeout = self.timeout.map_or(Duration::MAX, |it| Duration::from_millis(it as u64));
        api.json(move |queries| {
            let queries = Queries { deadline: &queries.deadline.within(timeout), ..*queries };
            let answer = queries.evaluate(&promql::parse(&self.query)?, request)?;
            Ok(answer.cut(self.limit, queries.limits)?)
        })
        .await
    }
}

parameters! { struct InstantParams { time: Option<Nanos> = optional(seconds), query: Evaluation } }

async fn instant_query(api: ApiState, Form(params): Form<InstantParams>) -> Result<Response> {
    let time = params.time.unwrap_or_else(time::now);
    params.query.run(&api, Grid::at(time / MILLISECOND), false).await
}

parameters! {
    struct RangeParams {
        start: Millis = required(seconds).map(|nanos| nanos / MILLISECOND),
        end: Millis = required(seconds).map(|nanos| nanos / MILLISECOND),
        step: Millis = required(millis),
        query: Evaluation,
    }
}

async fn range_query(api: ApiState, Form(params): Form<RangeParams>) -> Result<Response> {
    ordered(params.start, params.end)?;
    params.query.run(&api, grid(params.start, params.end, params.step)?, true).await
}

parameters! {
    struct SeriesParams {
        selectors as "match[]": Vec<String> = repeated(Plain),
        bounds: Bounds,
        limit: usize = limit_or(usize::MAX, Plain),
    }
}

/// Lists the values of the label `name`, or without one the labels' names.
async fn labels(
    api: ApiState,
    name: Option<Segment>,
    form: Form<SeriesParams>,
) -> Result<Response> {
    let Form(SeriesParams { selectors, bounds, limit }) = form;
    let (name, range) = (name.map(|name| unescaped(&name.0)), range(bounds, Nanos::MAX)?);
    api.json(move |queries| {
        Ok(listing(queries, queries.metric_labels(name.as_deref(), &selectors, range)?, limit))
    })
    .await
}

async fn series(api: ApiState, Form(params): Form<SeriesParams>) -> Result<Response> {
    let SeriesParams { selectors, bounds, limit } = params;
    let range = range(bounds, Nanos::MAX)?;
    if selectors.is_empty() {
        return Err(ApiError::bad("match[]", "is required"));
    }
    api.json(move |queries| Ok(listing(queries, queries.metric_series(&selectors, range)?, limit)))
        .await
}

parameters! {
    struct MetadataParams {
        metric: Option<String> = optional(Plain),
        /// A negative limit is none
        limit: usize = optional::<i64>(Plain).or(-1).map(|it| it.try_into().unwrap_or(usize::MAX)),
        bounds: Bounds,
    }
}

/// Describes the last day's metrics by default, as Grafana gives no range.
async fn metadata(api: ApiState, Form(params): Form<MetadataParams>) -> Result<Response> {
    let (metric, range) = (params.metric, range(params.bounds, DAY)?);
    api.json(move |queries| {
        let all = queries.metric_metadata(range)?.into_iter();
        let wanted = all.filter(|(name, _)| metric.as_ref().is_none_or(|metric| metric == name));
        Ok(success(queries, BTreeMap::from_iter(wanted.take(params.limit))))
    })
    .await
}

parameters! { struct ExemplarsParams { query: String = required(Plain), bounds: Bounds } }

async fn exemplars(api: ApiState, Form(params): Form<ExemplarsParams>) -> Result<Response> {
    let (query, range) = (params.query, range(params.bounds, Nanos::MAX)?);
    api.json(move |queries| {
        Ok(success(queries, queries.exemplars(&promql::parse(&query)?, range)?))
    })
    .await
}

/// Undoes Prometheus's escaping of a label's name: `U__service_2e_name` is `service.name`.
fn unescaped(name: &str) -> String {
    let decoded = name.strip_prefix("U__").and_then(|escaped| {
        let pieces =
            escaped.split('_').enumerate().map(|(index, piece)| match (index % 2, piece) {
                (0, plain) => Some(plain.to_owned()),
                (_, "") => Some("_".into()),
                (_, hex) => char::from_u32(u32::from_str_radix(hex, 16).ok()?).map(String::from),
            });
        pieces.collect()
    });
    decoded.unwrap_or_else(|| name.into())
}
