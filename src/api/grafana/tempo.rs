//! Tempo's HTTP API, under `/tempo`.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, Uri, header};
use axum::response::Response;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use serde_json::{Value, json};

use super::{Bounds, CUT, get_or_post, grid, limit_or, marked, millis, unsupported};
use crate::api::error::{ApiError, Result};
use crate::api::extract::{Form, Plain, Segment, optional, parameters, refused};
use crate::api::pages::{answer_trace, trace_json};
use crate::api::params::LIMIT_MAX;
use crate::api::state::{Api, ApiState, JSON};
use crate::model::time::{self, DAY, HOUR, MILLISECOND, SECOND};
use crate::model::{Batch, Filter, Nanos, Signal, TimeRange, UNKNOWN_SERVICE};
use crate::otlp;
use crate::query::promql::Millis;
use crate::query::{Queries, default_step, traceql};

const PROTOBUF: &str = "application/protobuf";
const USE_TRACEQL: &str = "is not supported; write it as TraceQL, in `q`";

/// The answer of `v2/traces`.
#[derive(Message)]
struct Wrapped {
    #[prost(bytes, required, tag = "1")]
    trace: Vec<u8>,
}

/// The fields that follow a trace which is cut. A reader of `traces` passes over them.
#[derive(Message)]
struct Partial {
    #[prost(int32, tag = "3")]
    status: i32,
    #[prost(string, tag = "4")]
    message: String,
}

pub fn routes() -> Router<Arc<Api>> {
    let echo = async |api: ApiState| api.bytes("text/plain", |_| Ok(b"echo".to_vec())).await;
    let trace = |is_v2| get_or_post(async move |api, id, head| trace(api, id, head, is_v2).await);
    let problem =
        "of TraceQL metrics, only `query_range` is supported; docs/grafana.md lists what is";
    let other_metrics = get_or_post(async || ApiError::BadQuery(problem.into()));
    Router::new()
        .route("/tempo/api/echo", get_or_post(echo))
        .route("/tempo/api/traces/{id}", trace(false))
        .route("/tempo/api/v2/traces/{id}", trace(true))
        .route("/tempo/api/traces/", trace(false))
        .route("/tempo/api/v2/traces/", trace(true))
        .route("/tempo/api/search", get_or_post(search))
        .route("/tempo/api/v2/search/tags", get_or_post(tags))
        .route("/tempo/api/v2/search/tag/{*name_and_values}", get_or_post(tag_values))
        .route("/tempo/api/metrics/query_range", get_or_post(metrics))
        .route("/tempo/api/metrics", other_metrics.clone())
        .route("/tempo/api/metrics/", other_metrics.clone())
        .route("/tempo/api/metrics/{*any}", other_metrics)
}

/// The range of `bounds`, by default the last day, extended to include its whole last second.
fn range(bounds: Bounds) -> Result<TimeRange> {
    let TimeRange { from, to } = bounds.range(DAY)?;
    Ok(TimeRange { from, to: to.saturating_add(SECOND) })
}

async fn trace(api: ApiState, id: Segment, headers: HeaderMap, is_v2: bool) -> Result<Response> {
    let accepted = headers.get(header::ACCEPT).and_then(|accepted| accepted.to_str().ok());
    let kind = if accepted.is_some_and(|it| it.contains(PROTOBUF)) { PROTOBUF } else { JSON };
    answer_trace(&api, &format!("{:0>32}", id.0), kind, move |spans, is_cut| {
        let partial = is_cut.then(|| Partial { status: 1, message: CUT.into() }.encode_to_vec());
        let partial = partial.unwrap_or_default();
        Ok(match (kind, is_v2) {
            (PROTOBUF, true) => {
                [Wrapped { trace: for_grafana(spans)? }.encode_to_vec(), partial].concat()
            }
            (PROTOBUF, false) => [for_grafana(spans)?, partial].concat(),
            (_, true) => {
                let status = is_cut.then(|| format!(r#","status":"PARTIAL","message":"{CUT}""#));
                let status = status.unwrap_or_default();
                [&b"{\"trace\":"[..], &trace_json(spans, false)?, status.as_bytes(), b"}"].concat()
            }
            (_, false) => trace_json(spans, is_cut)?,
        })
    })
    .await
}

/// Marks a cut answer as Tempo marks an incomplete search: some of its jobs are not done.
fn with_progress(queries: &Queries, answer: Value) -> Value {
    marked(queries, answer, "metrics", json!({"completedJobs": 1, "totalJobs": 2}))
}

/// Encodes a trace with a `service.name` on each resource. Grafana drops spans of an empty one.
fn for_grafana(spans: &Batch) -> Result<Vec<u8>> {
    let mut trace =
        TracesData::decode(&otlp::encode(Signal::Traces, spans)[..]).map_err(|_| ApiError::Bug)?;
    for of_resource in &mut trace.resource_spans {
        let attributes = &mut of_resource.resource.get_or_insert_default().attributes;
        if attributes.iter().all(|pair| pair.key != "service.name") {
            let value =
                AnyValue { value: Some(any_value::Value::StringValue(UNKNOWN_SERVICE.into())) };
            attributes.push(KeyValue {
                key: "service.name".into(),
                value: Some(value),
                ..<_>::default()
            });
        }
    }
    Ok(trace.encode_to_vec())
}

parameters! {
    struct SearchParams {
        _tags as "tags": () = refused(USE_TRACEQL),
        _min_duration as "minDuration": () = refused(USE_TRACEQL),
        _max_duration as "maxDuration": () = refused(USE_TRACEQL),
        q: String = optional(Plain).or("{}".into()),
        bounds: Bounds,
        limit: usize = limit_or(20, 0..=LIMIT_MAX),
        spans_max as "spss": usize = limit_or(3, 0..=LIMIT_MAX),
    }
}

async fn search(api: ApiState, Form(params): Form<SearchParams>) -> Result<Response> {
    let range = range(params.bounds)?;
    api.json(move |queries| {
        let condition = traceql::parse(&params.q)?;
        let traces = queries.search(&condition, range, params.limit, params.spans_max)?;
        Ok(with_progress(queries, json!({"traces": traces})))
    })
    .await
}

parameters! {
    struct MetricsParams {
        q: String = optional(Plain).or(String::new()),
        bounds: Bounds,
        step: Option<Millis> = optional(millis),
    }
}

async fn metrics(api: ApiState, Form(params): Form<MetricsParams>) -> Result<Response> {
    let TimeRange { from, to } = params.bounds.range(HOUR)?;
    let range = TimeRange { from, to: if to == Nanos::MAX { time::now().max(from) } else { to } };
    let step = params.step.unwrap_or(default_step(range) / MILLISECOND);
    grid(range.from / MILLISECOND, range.to / MILLISECOND, step)?;
    api.json(move |queries| {
        let series =
            queries.span_metrics(traceql::parse_metrics(&params.q)?, range, step * MILLISECOND)?;
        Ok(json!({"series": series}))
    })
    .await
}

/// Parses the query that narrows a completion. It may be half typed, and then narrows nothing.
fn narrowing(query: Option<String>) -> Filter {
    query.and_then(|query| traceql::parse(&query).ok()).unwrap_or(Filter::ANYTHING)
}

parameters! {
    struct Completion {
        q: Option<String> = optional(Plain),
        bounds: Bounds,
        limit: usize = limit_or(usize::MAX, Plain),
    }
}

parameters! {
    struct TagsParams {
        scope: Option<String> = optional(Plain),
        completion: Completion,
    }
}

async fn tags(api: ApiState, Form(params): Form<TagsParams>) -> Result<Response> {
    let scope = params.scope.filter(|scope| !["all", "none"].contains(&&**scope));
    let Completion { q, bounds, limit } = params.completion;
    let range = range(bounds)?;
    api.json(move |queries| {
        let mut scopes = queries.tags(&narrowing(q), range)?;
        scopes.retain(|it| {
            !it.tags.is_empty() && scope.as_ref().is_none_or(|scope| scope == it.name)
        });
        scopes.iter_mut().for_each(|scope| scope.tags.truncate(limit));
        Ok(with_progress(queries, json!({"scopes": scopes})))
    })
    .await
}

async fn tag_values(
    api: ApiState,
    uri: Uri,
    Segment(rest): Segment,
    Form(Completion { q, bounds, limit }): Form<Completion>,
) -> Result<Response> {
    // A tag's name may have slashes, and the router takes a wildcard only at the end of a path.
    let (name, "values") = rest.rsplit_once('/').unwrap_or(("", &rest)) else {
        return Err(unsupported(&uri));
    };
    let problem = "is no field; an attribute starts with `span.`, `resource.` or `.`";
    let field = traceql::field_named(name).ok_or_else(|| ApiError::bad("tag", problem))?;
    let range = range(bounds)?;
    api.json(move |queries| {
        let values = queries.tag_values(&field, &narrowing(q), range)?;
        let values = Vec::from_iter(values.iter().take(limit));
        Ok(with_progress(queries, json!({"tagValues": values})))
    })
    .await
}
