//! The pages that span all signals: the list of services, and the overview.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::chart::{self, Buckets};
use super::exceptions::throws_by_bucket;
use super::paging::{Listing, Paging};
use super::top::by_service;
use super::{Queries, Result, Subject};
use crate::model::time::{MILLISECOND, Rfc3339};
use crate::model::{
    Accumulator, Aggregation, Field, Filter, Group, GroupKey, Measure, Nanos, PerSignal, Points,
    Signal,
};

#[derive(Serialize, ToSchema)]
pub struct Services {
    services: Vec<Service>,
    /// The total of the services that are not listed, if they are too many. Its name is empty.
    rest: Option<Service>,
    #[serde(flatten)]
    listing: Listing,
}

#[derive(Serialize, ToSchema)]
struct Service {
    name: Arc<str>,
    requests: u64,
    failed_requests: u64,
    #[schema(value_type = Option<f64>)]
    request_p95_ms: f64,
    /// The requests are scaled up from a sample.
    estimated: bool,
    spans: u64,
    errors: u64,
    #[schema(value_type = Option<f64>)]
    p95_ms: f64,
    logs: u64,
    points: u64,
    last_seen: Rfc3339,
}

#[derive(Serialize, ToSchema)]
pub struct Overview {
    step_ms: i64,
    /// The requests are scaled up from a sample.
    estimated: bool,
    #[schema(inline, value_type = Figures<u64, Option<f64>>)]
    totals: Figures<u64, f64>,
    #[schema(inline)]
    series: Figures<Points, Points>,
}

#[derive(Serialize, ToSchema)]
struct Figures<Count, Ratio> {
    requests: Count,
    request_rate: Ratio,
    errors: Count,
    error_rate: Ratio,
    p50_ms: Ratio,
    p95_ms: Ratio,
    p99_ms: Ratio,
    exceptions: Count,
    logs: Count,
}

/// A service's totals.
#[derive(Default)]
struct ServiceCells {
    rows: PerSignal<Accumulator>,
    requests: Accumulator,
}

impl Service {
    fn new((name, ServiceCells { rows, requests }): (Arc<str>, ServiceCells)) -> Self {
        Self {
            name,
            requests: chart::rounded(requests.weighted_count()),
            failed_requests: chart::rounded(requests.weighted_errors()),
            request_p95_ms: chart::percentile_ms(&requests, 95),
            estimated: requests.is_estimate(),
            spans: rows.spans.count,
            errors: rows.spans.durations().errors,
            p95_ms: chart::percentile_ms(&rows.spans, 95),
            logs: rows.logs.count,
            points: rows.points.count,
            last_seen: Rfc3339(rows.iter().fold(0, |last, cell| cell.last_time.max(last))),
        }
    }
}

impl Queries<'_> {
    pub fn services(&self, subject: &Subject, paging: &Paging) -> Result<Services> {
        let [spans, logs, points] = Signal::ALL.map(|signal| by_service(subject.of(signal)));
        let spans = spans.by([Field::Service, Field::IsEndpoint]);
        let (mut all, mut rest) = (BTreeMap::<_, ServiceCells>::new(), None::<ServiceCells>);
        for (signal, top) in Signal::ALL.into_iter().zip(self.top([spans, logs, points])?) {
            for (Group { key, .. }, cell) in top.groups {
                let cells = all.entry(key.service).or_default();
                cells.rows[signal].merge(&cell);
                if key.endpoint {
                    cells.requests = cell;
                }
            }
            if let Some(cell) = top.rest {
                rest.get_or_insert_default().rows[signal] = cell;
            }
        }
        if let Some(rest) = &mut rest {
            let group = |name: &Arc<str>| Group {
                key: GroupKey { service: name.clone(), ..GroupKey::default() },
                ..Group::default()
            };
            let requests =
                by_service(subject.clone().and(Filter::is(Field::IsEndpoint)).of(Signal::Traces));
            let apart = Some(all.keys().map(group).collect());
            let [top] = self.totals([Aggregation { apart, ..requests }])?;
            rest.requests = top.rest.unwrap_or_default();
        }
        let mut services: Vec<_> = all.into_iter().map(Service::new).collect();
        let rest = rest.map(|cells| Service::new((Arc::default(), cells)));
        Ok(Services { listing: self.page(paging, &mut services), services, rest })
    }

    pub fn overview(&self, subject: &Subject, step: Nanos) -> Result<Overview> {
        let buckets = |subject: &Subject, signal, measure| -> Result<Buckets> {
            let aggregation = Aggregation::new(subject.of(signal), measure).every(step);
            Ok(chart::pool(self.aggregate(&aggregation)?.values()))
        };
        let endpoints = subject.clone().and(Filter::is(Field::IsEndpoint));
        let requests = buckets(&endpoints, Signal::Traces, Measure::Durations)?;
        let logs = buckets(subject, Signal::Logs, Measure::Count)?;
        let exceptions = chart::pool(&[
            buckets(subject, Signal::Traces, Measure::Exceptions)?,
            buckets(subject, Signal::Logs, Measure::Exceptions)?,
        ]);
        let exceptions = throws_by_bucket(&exceptions, None);

        let error_rate = |cell: &Accumulator| cell.weighted_errors() / cell.weighted_count();
        let all: Accumulator = requests.values().sum();
        let totals = Figures {
            requests: chart::rounded(all.weighted_count()),
            request_rate: chart::per_second(all.weighted_count(), subject.range.length()),
            errors: chart::rounded(all.weighted_errors()),
            error_rate: error_rate(&all),
            p50_ms: chart::percentile_ms(&all, 50),
            p95_ms: chart::percentile_ms(&all, 95),
            p99_ms: chart::percentile_ms(&all, 99),
            exceptions: exceptions.values().sum(),
            logs: logs.values().map(|cell| cell.count).sum(),
        };
        let percentile =
            |percent| chart::points(&requests, |cell| chart::percentile_ms(cell, percent));
        let series = Figures {
            requests: chart::points(&requests, |cell| cell.weighted_count().round()),
            request_rate: chart::points(&requests, |cell| {
                chart::per_second(cell.weighted_count(), step)
            }),
            errors: chart::points(&requests, |cell| cell.weighted_errors().round()),
            error_rate: chart::points(&requests, error_rate),
            p50_ms: percentile(50),
            p95_ms: percentile(95),
            p99_ms: percentile(99),
            exceptions: chart::points(&exceptions, |count| *count as f64),
            logs: chart::counts(&logs),
        };
        let Figures { requests, request_rate, errors, error_rate, .. } = &series;
        let Figures { p50_ms, p95_ms, p99_ms, exceptions, logs, .. } = &series;
        let (estimated, all) = (
            all.is_estimate(),
            [requests, request_rate, errors, error_rate, p50_ms, p95_ms, p99_ms],
        );
        self.limits.check(all.into_iter().chain([exceptions, logs]))?;
        Ok(Overview { step_ms: step / MILLISECOND, estimated, totals, series })
    }
}
