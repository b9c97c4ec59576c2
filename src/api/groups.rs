//! The routes that group spans or logs by anything.

use std::sync::Arc;

use axum::response::Response;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::error::{ApiError, Result};
use super::extract::{Choice, Plain, Query, optional, parameters, parse_query, repeated};
use super::params::DefaultRange::LastHour;
use super::params::{LogFilters, SpanFilters, Step};
use super::state::{Api, ApiState};
use crate::model::{Nanos, Selection, Signal, TimeRange};
use crate::query::{GroupMeasure, GroupRequest, Groups, Patterns};

const TOP_MAX: usize = 1000;
const KEYS_MAX: usize = 16;

pub fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default().routes(routes!(aggregate)).routes(routes!(log_patterns))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum GroupedSignal {
    Traces,
    Logs,
}

parameters! {
    struct Charting {
        step: Step,
        /// With `false`, no points are worked out, which is faster. Default: true
        points: bool = optional(Plain).or(true),
    }
}

impl Charting {
    fn step_over(self, range: TimeRange) -> Result<Option<Nanos>> {
        self.points.then(|| self.step.over(range)).transpose()
    }
}

parameters! {
    struct AggregateParams {
        /// What to group. Default: traces
        signal: Option<GroupedSignal> = optional(Choice),
        logs: LogFilters,
        spans: SpanFilters,
        /// What to group by: `service`, a span's `name` or `endpoint`, a log's `severity`, or an
        /// attribute's key
        by: Vec<String> = repeated(Plain),
        /// What to work out for each group. Default: count
        measure: GroupMeasure = optional(Choice).or(GroupMeasure::default()),
        /// The key of a numeric attribute, which is measured in place of the duration
        of: Option<String> = optional(Plain),
        /// How many groups to list. Default: 10
        top: usize = optional(1..=TOP_MAX).or(10),
        charting: Charting,
    }
}

/// Spans or logs by any labels, greatest first
#[utoipa::path(get, path = "/api/v1/aggregate", params(AggregateParams),
    responses((status = OK, body = Groups)))]
async fn aggregate(api: ApiState, Query(params): Query<AggregateParams>) -> Result<Response> {
    let (selection, request) = grouping(params)?;
    api.json(move |queries| queries.groups(selection, &request)).await
}

/// Parses the query string of `aggregate`, for an alert rule that sets a threshold on it.
pub fn parse_grouping(query: &str) -> Result<(Selection, GroupRequest), String> {
    parse_query(query).and_then(grouping).map_err(|error| error.to_string())
}

fn grouping(params: AggregateParams) -> Result<(Selection, GroupRequest)> {
    let AggregateParams { signal, logs, spans, by, measure, of, top, charting } = params;
    let (signal, stray) = match signal {
        Some(GroupedSignal::Logs) => {
            (Signal::Logs, spans.any_given().map(|it| (it, "needs signal=traces")))
        }
        _ => (Signal::Traces, logs.any_given().map(|it| (it, "needs signal=logs"))),
    };
    let problem = match (&of, measure.counts()) {
        _ if by.len() > KEYS_MAX => Some(("by", "may be given up to 16 times")),
        (Some(_), true) => Some(("of", "needs a measure of numbers: p50, p95, p99, sum or avg")),
        (None, false) if signal == Signal::Logs => {
            Some(("of", "is required, as logs have no duration"))
        }
        _ => stray,
    };
    if let Some((name, problem)) = problem {
        return Err(ApiError::bad(name, problem));
    }
    let subject = spans.narrow(logs.subject(LastHour)?);
    let request = GroupRequest { by, measure, of, top, step: charting.step_over(subject.range)? };
    Ok((subject.of(signal), request))
}

parameters! {
    struct PatternsParams {
        filters: LogFilters,
        /// How many patterns to list. Default: 50
        top: usize = optional(1..=TOP_MAX).or(50),
        charting: Charting,
    }
}

/// The patterns of logs' bodies, commonest first
#[utoipa::path(get, path = "/api/v1/logs/patterns", params(PatternsParams),
    responses((status = OK, body = Patterns)))]
async fn log_patterns(api: ApiState, Query(params): Query<PatternsParams>) -> Result<Response> {
    let subject = params.filters.subject(LastHour)?;
    let step = params.charting.step_over(subject.range)?;
    api.json(move |queries| queries.patterns(&subject, params.top, step)).await
}
