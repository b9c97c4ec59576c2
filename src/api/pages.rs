//! The routes behind the dashboard's pages. Each turns its parameters into one call of `Queries`.

use std::sync::Arc;

use axum::response::Response;
use axum::routing::get;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::error::{ApiError, Result};
use super::extract::{Choice, Plain, Query, Segment, malformed, optional, parameters, repeated};
use super::params::DefaultRange::LastHour;
use super::params::{Filters, LogFilters, NoParams, Page, SpanFilters, Step, search};
use super::state::{Api, ApiState, JSON};
use super::syntax;
use crate::model::text::Needle;
use crate::model::{Batch, Direction, Filter, Fingerprint, Selection, Signal, TimeRange, TraceId};
use crate::otlp;
use crate::query::{
    Agg, AttributeKeys, AttributeValues, ChartRequest, EndpointChart, EndpointMetric,
    EndpointOrder, Endpoints, ExceptionSearch, Exceptions, LogVolume, Logs, MetricChart, Metrics,
    Overview, Paging, Services, Traces,
};

pub fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(services))
        .routes(routes!(overview))
        .routes(routes!(endpoints))
        .routes(routes!(endpoint_chart))
        .routes(routes!(exceptions))
        .routes(routes!(traces))
        .routes(routes!(trace))
        .routes(routes!(logs))
        .routes(routes!(log_volume))
        .routes(routes!(metrics))
        .routes(routes!(metric_chart))
        .routes(routes!(attribute_keys))
        .routes(routes!(attribute_values))
        // A wildcard does not match an empty id or key.
        .route("/api/v1/traces/", get(trace))
        .route("/api/v1/attributes/", get(attribute_values))
}

parameters! { struct ServicesParams { filters: Filters, page: Page } }

/// Every service, by name
#[utoipa::path(get, path = "/api/v1/services", params(ServicesParams),
    responses((status = OK, body = Services)))]
async fn services(api: ApiState, Query(params): Query<ServicesParams>) -> Result<Response> {
    let (subject, paging) = params.page.of(params.filters.subject(LastHour)?);
    api.json(move |queries| queries.services(&subject, &paging)).await
}

parameters! { struct OverviewParams { filters: Filters, step: Step } }

/// Requests, errors, latency, exceptions and logs
#[utoipa::path(get, path = "/api/v1/overview", params(OverviewParams),
    responses((status = OK, body = Overview)))]
async fn overview(api: ApiState, Query(params): Query<OverviewParams>) -> Result<Response> {
    let subject = params.filters.subject(LastHour)?;
    let step = params.step.over(subject.range)?;
    api.json(move |queries| queries.overview(&subject, step)).await
}

parameters! {
    struct EndpointsParams {
        filters: Filters,
        /// A part of the name, in any case
        q: Option<Needle> = search(),
        /// What to sort by. Default: count
        order: EndpointOrder = optional(Choice).or(EndpointOrder::default()),
        page: Page,
    }
}

/// Endpoints with their percentiles
#[utoipa::path(get, path = "/api/v1/endpoints", params(EndpointsParams),
    responses((status = OK, body = Endpoints)))]
async fn endpoints(api: ApiState, Query(params): Query<EndpointsParams>) -> Result<Response> {
    let (subject, paging) = params.page.of(params.filters.subject(LastHour)?);
    api.json(move |queries| queries.endpoints(&subject, params.q.as_ref(), params.order, &paging))
        .await
}

parameters! {
    struct EndpointChartParams {
        filters: Filters,
        /// A part of the name. With it, `Other` is left out
        q: Option<Needle> = search(),
        /// What to chart. Default: p95
        metric: EndpointMetric = optional(Choice).or(EndpointMetric::default()),
        /// How many endpoints get a line of their own. Default: 5
        top: usize = optional(1..=100).or(5),
        step: Step,
    }
}

/// The top endpoints over time, and the rest as `Other`
#[utoipa::path(get, path = "/api/v1/endpoints/chart", params(EndpointChartParams),
    responses((status = OK, body = EndpointChart)))]
async fn endpoint_chart(api: ApiState, params: Query<EndpointChartParams>) -> Result<Response> {
    let Query(EndpointChartParams { filters, q, metric, top, step }) = params;
    let subject = filters.subject(LastHour)?;
    let step = step.over(subject.range)?;
    api.json(move |queries| queries.endpoint_chart(&subject, q.as_ref(), metric, top, step)).await
}

parameters! {
    struct ExceptionsParams {
        filters: Filters,
        /// A part of the type or message of any of a group's exceptions
        q: Option<Needle> = search(),
        /// Only this group
        fingerprint: Option<Fingerprint> = optional(syntax::fingerprint),
        page: Page,
        step: Step,
    }
}

/// Groups of exceptions, commonest first
#[utoipa::path(get, path = "/api/v1/exceptions", params(ExceptionsParams),
    responses((status = OK, body = Exceptions)))]
async fn exceptions(api: ApiState, Query(params): Query<ExceptionsParams>) -> Result<Response> {
    let (subject, paging) = params.page.of(params.filters.subject(LastHour)?);
    let step = params.step.over(subject.range)?;
    let search = ExceptionSearch { text: params.q, group: params.fingerprint };
    api.json(move |queries| queries.exceptions(&subject, &search, step, &paging)).await
}

parameters! {
    struct TracesParams {
        spans: SpanFilters,
        filters: Filters,
        page: Page,
    }
}

/// Traces in which one span meets every filter, newest first
#[utoipa::path(get, path = "/api/v1/traces", params(TracesParams),
    responses((status = OK, body = Traces)))]
async fn traces(api: ApiState, Query(params): Query<TracesParams>) -> Result<Response> {
    let subject = params.spans.narrow(params.filters.subject(LastHour)?);
    let (subject, paging) = params.page.of(subject);
    api.json(move |queries| queries.traces(&subject, &paging)).await
}

/// One trace, as OTLP/JSON. One that is too large has its earliest spans, and `"cut": true`
#[utoipa::path(get, path = "/api/v1/traces/{*id}",
    params(("id" = String, Path, description = "32 hex digits, or 12 or more, which are padded")),
    responses((status = OK, body = ref("#/components/schemas/TraceSpans"))))]
async fn trace(api: ApiState, Segment(id): Segment, _: Query<NoParams>) -> Result<Response> {
    answer_trace(&api, &id, JSON, trace_json).await
}

/// Encodes a trace as OTLP/JSON. Only a cut trace gets the field `cut`, because some readers refuse
/// a field that OTLP lacks.
pub fn trace_json(spans: &Batch, is_cut: bool) -> Result<Vec<u8>> {
    let mut json = otlp::encode_json(Signal::Traces, spans).map_err(|_| ApiError::Bug)?;
    if is_cut {
        json.pop();
        json.extend(br#","cut":true}"#);
    }
    Ok(json)
}

/// Looks up a trace, and answers with what `encode` makes of its spans and of whether it is cut.
pub async fn answer_trace(
    api: &Api,
    id: &str,
    content_type: &'static str,
    encode: impl FnOnce(&Batch, bool) -> Result<Vec<u8>> + Send + 'static,
) -> Result<Response> {
    let unknown = ApiError::NotFound(format!("no span of the trace {id} is stored"));
    let id: TraceId = id.parse().map_err(|cause| ApiError::bad("id", malformed(cause)))?;
    api.bytes(content_type, move |queries| {
        let spans = Some(queries.trace(id)?).filter(|spans| !spans.is_empty()).ok_or(unknown)?;
        encode(&spans, queries.is_cut())
    })
    .await
}

parameters! {
    struct LogsParams {
        filters: LogFilters,
        /// `forward` lists the oldest first. Default: backward
        direction: Direction = optional(Choice).or(Direction::default()),
        page: Page,
    }
}

/// Logs, newest first
#[utoipa::path(get, path = "/api/v1/logs", params(LogsParams),
    responses((status = OK, body = Logs)))]
async fn logs(api: ApiState, Query(params): Query<LogsParams>) -> Result<Response> {
    let (subject, paging) = params.page.of(params.filters.subject(LastHour)?);
    api.json(move |queries| queries.logs(&subject, params.direction, &paging)).await
}

parameters! {
    struct LogVolumeParams {
        filters: LogFilters,
        /// What to group by: `severity`, `service`, or an attribute's key. Default: severity
        by: Vec<String> = repeated(Plain),
        step: Step,
    }
}

/// Logs over time, by severity or by other labels
#[utoipa::path(get, path = "/api/v1/logs/volume", params(LogVolumeParams),
    responses((status = OK, body = LogVolume)))]
async fn log_volume(api: ApiState, Query(params): Query<LogVolumeParams>) -> Result<Response> {
    let is_one_trace = params.filters.trace_id.is_some();
    let subject = params.filters.subject(LastHour)?;
    // One trace's logs fill few buckets, however many there are.
    let is_sparse = is_one_trace && subject.range == TimeRange::ALL;
    let step = params.step.over(if is_sparse { TimeRange::at(0) } else { subject.range })?;
    api.json(move |queries| queries.log_volume(&subject, &params.by, step)).await
}

parameters! {
    struct MetricsParams {
        filters: Filters,
        /// A part of the name, in any case
        q: Option<Needle> = search(),
        page: Page,
    }
}

/// The metrics that have a point in the range
#[utoipa::path(get, path = "/api/v1/metrics", params(MetricsParams),
    responses((status = OK, body = Metrics)))]
async fn metrics(api: ApiState, Query(params): Query<MetricsParams>) -> Result<Response> {
    let (subject, paging) = params.page.of(params.filters.subject(LastHour)?);
    api.json(move |queries| queries.metrics(&subject, params.q.as_ref(), &paging)).await
}

parameters! {
    struct MetricChartParams {
        filters: Filters,
        /// A metric's whole name
        name: Vec<String> =
            repeated(Plain).at_least_once("is required; the route `metrics` lists the names"),
        /// Only the points in this unit. Default: each unit gets lines of its own
        unit: Option<String> = optional(Plain),
        /// What to group by: `service`, or an attribute's key
        by: Vec<String> = repeated(Plain),
        /// How to combine the points of a bucket. Default: avg
        agg: Agg = optional(Choice).or(Agg::default()),
        step: Step,
    }
}

/// Metrics over time
#[utoipa::path(get, path = "/api/v1/metrics/query", params(MetricChartParams),
    responses((status = OK, body = MetricChart)))]
async fn metric_chart(api: ApiState, params: Query<MetricChartParams>) -> Result<Response> {
    let Query(MetricChartParams { filters, name, unit, by, agg, step }) = params;
    let subject = filters.subject(LastHour)?;
    let request = ChartRequest { names: name, unit, agg, by, step: step.over(subject.range)? };
    api.json(move |queries| queries.metric_chart(&subject, &request)).await
}

parameters! {
    struct AttributesParams {
        /// Only this metric's points
        metric: Option<String> = optional(Plain),
        /// Whose attributes to list. Default: traces
        signal: Option<Signal> = optional(Plain),
        filters: Filters,
        page: Page,
    }
}

impl AttributesParams {
    fn rows(self) -> Result<(Selection, Paging)> {
        let metric = self.metric.map(|name| Filter::metrics([name]));
        let signal = match (self.signal, &metric) {
            (None | Some(Signal::Metrics), Some(_)) => Signal::Metrics,
            (_, Some(_)) => return Err(ApiError::bad("metric", "needs signal=metrics")),
            (signal, None) => signal.unwrap_or(Signal::Traces),
        };
        let (subject, paging) = self.page.of(self.filters.subject(LastHour)?.and(metric));
        Ok((subject.of(signal), paging))
    }
}

/// The commonest attribute keys
#[utoipa::path(get, path = "/api/v1/attributes", params(AttributesParams),
    responses((status = OK, body = AttributeKeys)))]
async fn attribute_keys(api: ApiState, Query(params): Query<AttributesParams>) -> Result<Response> {
    let (selection, paging) = params.rows()?;
    api.json(move |queries| queries.attribute_keys(&selection, &paging)).await
}

/// An attribute's commonest values
#[utoipa::path(get, path = "/api/v1/attributes/{*key}",
    params(("key" = String, Path), AttributesParams),
    responses((status = OK, body = AttributeValues)))]
async fn attribute_values(
    api: ApiState,
    Segment(key): Segment,
    Query(params): Query<AttributesParams>,
) -> Result<Response> {
    let (selection, paging) = params.rows()?;
    api.json(move |queries| queries.attribute_values(&selection, &key, &paging)).await
}
