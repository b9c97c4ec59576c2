//! The table of endpoints, and its chart.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::chart;
use super::paging::{Listing, Paging};
use super::top::Top;
use super::{Queries, Result, Subject};
use crate::model::text::Needle;
use crate::model::time::{MILLISECOND, Rfc3339};
use crate::model::{
    Accumulator, Aggregation, Field, Filter, Group, Measure, Nanos, Outputs, Points, Rank, Signal,
};

#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EndpointOrder {
    #[default]
    Count,
    Errors,
    Mean,
    P50,
    P95,
    P99,
    Total,
    LastSeen,
    Name,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EndpointMetric {
    P50,
    #[default]
    P95,
    P99,
    Count,
    Errors,
}

#[derive(Serialize, ToSchema)]
pub struct Endpoints {
    endpoints: Vec<Endpoint>,
    /// The total of the endpoints that are not listed, if they are too many. Its names are empty.
    rest: Option<Endpoint>,
    #[serde(flatten)]
    listing: Listing,
}

#[derive(Serialize, ToSchema)]
struct Endpoint {
    service: Arc<str>,
    name: Arc<str>,
    count: u64,
    errors: u64,
    mean_ms: f64,
    p50_ms: f64,
    p95_ms: f64,
    p99_ms: f64,
    total_ms: f64,
    last_seen: Rfc3339,
    /// The requests are scaled up from a sample.
    estimated: bool,
}

#[derive(Serialize, ToSchema)]
pub struct EndpointChart {
    step_ms: i64,
    series: Vec<EndpointSeries>,
    /// Fewer than `top` endpoints are drawn, as their names are too long.
    cut: bool,
}

#[derive(Serialize, ToSchema)]
struct EndpointSeries {
    service: Arc<str>,
    name: Arc<str>,
    points: Points,
}

impl EndpointOrder {
    fn rank(self) -> Rank {
        // Durations are not negative, so their bits have their order.
        match self {
            Self::Count => |cell| chart::rounded(cell.weighted_count()),
            Self::Errors => |cell| chart::rounded(cell.weighted_errors()),
            Self::Mean => |cell| mean_ms(cell).to_bits(),
            Self::P50 => |cell| chart::percentile_ms(cell, 50).to_bits(),
            Self::P95 => |cell| chart::percentile_ms(cell, 95).to_bits(),
            Self::P99 => |cell| chart::percentile_ms(cell, 99).to_bits(),
            Self::Total => |cell| chart::milliseconds(cell.durations().sum).to_bits(),
            Self::LastSeen => |cell| cell.last_time as u64,
            Self::Name => |_| 0,
        }
    }
}

fn mean_ms(cell: &Accumulator) -> f64 {
    chart::milliseconds(cell.durations().sum / cell.weighted_count())
}

impl EndpointMetric {
    fn order(self) -> EndpointOrder {
        match self {
            Self::P50 => EndpointOrder::P50,
            Self::P95 => EndpointOrder::P95,
            Self::P99 => EndpointOrder::P99,
            Self::Count => EndpointOrder::Count,
            Self::Errors => EndpointOrder::Errors,
        }
    }

    fn of(self, cell: &Accumulator) -> f64 {
        match self {
            Self::P50 => chart::percentile_ms(cell, 50),
            Self::P95 => chart::percentile_ms(cell, 95),
            Self::P99 => chart::percentile_ms(cell, 99),
            Self::Count => cell.weighted_count().round(),
            Self::Errors => cell.weighted_errors().round(),
        }
    }
}

type Ranked = Vec<(Group, Accumulator)>;

fn by_endpoint(subject: &Subject) -> Aggregation {
    let selection = subject.clone().and(Filter::is(Field::IsEndpoint)).of(Signal::Traces);
    Aggregation::new(selection, Measure::Durations).by([Field::Service, Field::Name])
}

impl Queries<'_> {
    /// The top endpoints in `order`, with ties by service and name, and the rest.
    fn ranked_endpoints(
        &self,
        subject: &Subject,
        search: Option<&Needle>,
        order: EndpointOrder,
    ) -> Result<(Ranked, Option<Accumulator>)> {
        let (rank, search) = (order.rank(), search.cloned());
        let [Top { groups, rest }] =
            self.top([Aggregation { top: Some(rank), search, ..by_endpoint(subject) }])?;
        let mut ranked = Vec::from_iter(groups);
        match order {
            EndpointOrder::Name => ranked.sort_by(|a, b| a.0.key.name.cmp(&b.0.key.name)),
            _ => ranked.sort_by_cached_key(|(_, cell)| Reverse(rank(cell))),
        }
        Ok((ranked, rest))
    }

    pub fn endpoints(
        &self,
        subject: &Subject,
        search: Option<&Needle>,
        order: EndpointOrder,
        paging: &Paging,
    ) -> Result<Endpoints> {
        let endpoint = |(group, cell): (Group, Accumulator)| Endpoint {
            service: group.key.service,
            name: group.key.name,
            count: chart::rounded(cell.weighted_count()),
            errors: chart::rounded(cell.weighted_errors()),
            mean_ms: mean_ms(&cell),
            p50_ms: chart::percentile_ms(&cell, 50),
            p95_ms: chart::percentile_ms(&cell, 95),
            p99_ms: chart::percentile_ms(&cell, 99),
            total_ms: chart::milliseconds(cell.durations().sum),
            last_seen: Rfc3339(cell.last_time),
            estimated: cell.is_estimate(),
        };
        let (ranked, rest) = self.ranked_endpoints(subject, search, order)?;
        let mut endpoints: Vec<_> = ranked.into_iter().map(endpoint).collect();
        let rest = rest.map(|cell| endpoint((Group::default(), cell)));
        Ok(Endpoints { listing: self.page(paging, &mut endpoints), endpoints, rest })
    }

    /// Charts the top endpoints. It ranks them first, so that only they need a sketch per bucket.
    pub fn endpoint_chart(
        &self,
        subject: &Subject,
        search: Option<&Needle>,
        metric: EndpointMetric,
        top: usize,
        step: Nanos,
    ) -> Result<EndpointChart> {
        let (ranked, _) = self.ranked_endpoints(subject, search, metric.order())?;
        let (groups, mut budget) =
            (ranked.into_iter().take(top).map(|(group, _)| group), self.answer_budget());
        let fits =
            |Group { key, .. }: &Group| self.fits(&mut budget, key.service.len() + key.name.len());
        let top: Vec<_> = groups.take_while(fits).collect();

        let apart = Some(top.iter().cloned().collect());
        let percentiles = !matches!(metric, EndpointMetric::Count | EndpointMetric::Errors);
        let charted = by_endpoint(subject)
            .every(step)
            .for_outputs(Outputs { percentiles, ..Outputs::COUNTS });
        let groups = self.aggregate(&Aggregation { apart, ..charted })?;
        let rest = search.is_none().then(Group::default);
        let series = top.into_iter().chain(rest).filter_map(|group| {
            let points = chart::points(groups.get(&group)?, |cell| metric.of(cell));
            let name = if group.key.endpoint { group.key.name } else { "Other".into() };
            Some(EndpointSeries { service: group.key.service, name, points })
        });
        let series = Vec::from_iter(series);
        self.limits.check(series.iter().map(|series| &series.points))?;
        Ok(EndpointChart { step_ms: step / MILLISECOND, series, cut: self.is_cut() })
    }
}
