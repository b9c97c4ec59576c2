//! What the built-in alert rules ask of each service. Rollups answer all of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::chart::Buckets;
use super::top::by_service;
use super::{Queries, Result, Subject};
use crate::model::{
    Accumulator, Aggregation, Field, Filter, Group, GroupKey, Measure, Nanos, Outputs, Signal,
    TimeRange,
};

pub type ByService<T> = BTreeMap<Arc<str>, T>;

fn of_all(range: TimeRange) -> Subject {
    Subject { range, filter: Filter::ANYTHING }
}

fn of_one(service: &str, range: TimeRange) -> Subject {
    Subject { range, filter: Filter::service(service.into()) }
}

impl Queries<'_> {
    /// The durations of each service's requests. Of too many services, the busiest are given.
    pub fn requests_by_service(&self, range: TimeRange) -> Result<ByService<Accumulator>> {
        let requests = of_all(range).and(Filter::is(Field::IsEndpoint)).of(Signal::Traces);
        let [top] = self.top([by_service(requests)])?;
        Ok(top.groups.into_iter().map(|(group, cell)| (group.key.service, cell)).collect())
    }

    /// The durations of some services' requests, in buckets of `step`.
    pub fn request_history(
        &self,
        services: impl Iterator<Item = Arc<str>>,
        range: TimeRange,
        step: Nanos,
    ) -> Result<ByService<Buckets>> {
        let group = |service| Group {
            key: GroupKey { service, ..GroupKey::default() },
            ..Group::default()
        };
        let requests = of_all(range).and(Filter::is(Field::IsEndpoint)).of(Signal::Traces);
        let aggregation = Aggregation {
            apart: Some(services.map(group).collect()),
            ..Aggregation::new(requests, Measure::Durations).by([Field::Service]).every(step)
        };
        Ok(self
            .aggregate(&aggregation)?
            .into_iter()
            .map(|(group, all)| (group.key.service, all))
            .collect())
    }

    /// The time of each service's last record, of any signal.
    pub fn last_reports(&self, range: TimeRange) -> Result<ByService<Nanos>> {
        let (mut last, times) = (ByService::new(), Outputs { times: true, ..Outputs::COUNTS });
        let tops =
            self.top(Signal::ALL.map(|it| by_service(of_all(range).of(it)).for_outputs(times)))?;
        for (group, cell) in tops.into_iter().flat_map(|top| top.groups) {
            let time = last.entry(group.key.service).or_default();
            *time = cell.last_time.max(*time);
        }
        Ok(last)
    }

    /// The time of a service's last record in each bucket of `step` that has one, in order.
    pub fn reports(&self, service: &str, range: TimeRange, step: Nanos) -> Result<Vec<Nanos>> {
        let (mut last, times) =
            (Buckets::<Nanos>::new(), Outputs { times: true, ..Outputs::COUNTS });
        for signal in Signal::ALL {
            let all = Aggregation { top: None, ..by_service(of_one(service, range).of(signal)) };
            for (start, cell) in
                self.aggregate(&all.every(step).for_outputs(times))?.into_values().flatten()
            {
                let time = last.entry(start).or_default();
                *time = cell.last_time.max(*time);
            }
        }
        Ok(last.into_values().collect())
    }

    /// Whether a service has a span of the kind server, which a batch job has not.
    pub fn has_served(&self, service: &str, range: TimeRange) -> Result<bool> {
        let spans = of_one(service, range).and(Filter::equals(Field::SpanKind, "server"));
        let all = Aggregation::new(spans.of(Signal::Traces), Measure::Durations);
        Ok(!self.aggregate(&all.for_outputs(Outputs::COUNTS))?.is_empty())
    }
}
