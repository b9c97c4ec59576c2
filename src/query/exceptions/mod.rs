//! Groups of exceptions, from spans and logs together.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::chart;
use super::paging::{Listing, Paging};
use super::top::{BY_COUNT, Top};
use super::{Queries, Result, Subject};
use crate::model::text::Needle;
use crate::model::time::{MILLISECOND, Rfc3339};
use crate::model::{
    Accumulator, Aggregation, Batch, Column, Columns, Exception, Field, Filter, Group, Measure,
    Nanos, Points, Predicate, Signal, Stream, TraceId,
};

const SIGNALS: [Signal; 2] = [Signal::Traces, Signal::Logs];

#[derive(Serialize, ToSchema)]
pub struct Exceptions {
    step_ms: i64,
    exceptions: Vec<ExceptionGroup>,
    /// The total of the groups that are not listed, if they are too many.
    rest: Option<OtherExceptions>,
    #[serde(flatten)]
    listing: Listing,
}

#[derive(Serialize, ToSchema)]
struct ExceptionGroup {
    fingerprint: String,
    service: Arc<str>,
    r#type: String,
    message: String,
    stacktrace: String,
    count: u64,
    first_seen: Rfc3339,
    last_seen: Rfc3339,
    #[schema(value_type = Option<String>)]
    trace_id: TraceId,
    points: Points,
}

#[derive(Serialize, ToSchema)]
struct OtherExceptions {
    count: u64,
}

/// A predicate for the rows with an exception that mentions the text.
#[derive(Debug)]
struct Mentions(Signal, Needle);

impl Predicate for Mentions {
    fn on_stream(&self, stream: &Stream) -> Option<bool> {
        (!stream.descriptor.has_exception).then_some(false)
    }

    fn columns(&self) -> Columns {
        Columns::of(&[Column::TraceId, Column::Attributes, Column::Details])
    }

    fn on_row(&self, batch: &Batch, row: usize) -> bool {
        Exception::in_row(self.0, batch, row).iter().any(|one| one.mentions(&self.1))
    }
}

fn by_group(subject: &Subject, signal: Signal) -> Aggregation {
    Aggregation::new(subject.of(signal), Measure::Exceptions)
        .by([Field::Service, Field::Fingerprint])
}

fn ranking(subject: &Subject, signal: Signal) -> Aggregation {
    Aggregation { top: Some(BY_COUNT), ..by_group(subject, signal) }
}

/// Adds the groups of logs to those of spans.
fn joined([mut all, logs]: [Top; 2]) -> Top {
    for (group, cell) in logs.groups {
        all.groups.entry(group).or_default().merge(&cell);
    }
    logs.rest.iter().for_each(|rest| all.rest.get_or_insert_default().merge(rest));
    all
}

impl Queries<'_> {
    /// Lists groups of exceptions. It ranks first, so only the page's need a trend and an example.
    pub fn exceptions(
        &self,
        subject: &Subject,
        search: Option<&Needle>,
        step: Nanos,
        paging: &Paging,
    ) -> Result<Exceptions> {
        let Top { groups, rest } = match search {
            Some(text) => self.exceptions_mentioning(subject, text)?,
            None => joined(self.top(SIGNALS.map(|signal| ranking(subject, signal)))?),
        };
        let mut totals = Vec::from_iter(groups);
        totals.sort_by_key(|(group, cell)| (std::cmp::Reverse(cell.count), group.id));
        let total = paging.select(&mut totals);

        let mut trends = BTreeMap::new();
        for signal in SIGNALS.into_iter().filter(|_| !totals.is_empty()) {
            let apart = Some(totals.iter().map(|(group, _)| group.clone()).collect());
            let of_page =
                Aggregation { apart, examples: true, ..by_group(subject, signal).every(step) };
            for (group, buckets) in self.aggregate(&of_page)? {
                let known = trends.entry(group).or_default();
                *known = chart::pool([&*known, &buckets]);
            }
        }
        let exceptions = totals.into_iter().map(|(group, cell)| {
            let mut trend = trends.remove(&group).unwrap_or_default();
            let newest =
                trend.values_mut().next_back().and_then(|cell| cell.exception_mut().example.take());
            let newest = newest.unwrap_or_default();
            self.mark_cut_if(newest.cut);
            ExceptionGroup {
                points: chart::counts(&trend),
                fingerprint: format!("{:016x}", group.id),
                service: group.key.service,
                r#type: newest.kind,
                message: newest.message,
                stacktrace: newest.stacktrace,
                count: cell.count,
                first_seen: Rfc3339(cell.first_time),
                last_seen: Rfc3339(cell.last_time),
                trace_id: newest.trace_id,
            }
        });
        let mut exceptions = Vec::from_iter(exceptions);
        self.limits.check(exceptions.iter().map(|group| &group.points))?;
        let listing = self.listing(paging, total, &mut exceptions);
        let rest = rest.map(|Accumulator { count, .. }| OtherExceptions { count });
        Ok(Exceptions { step_ms: step / MILLISECOND, exceptions, rest, listing })
    }

    /// The groups whose newest exception mentions `text`.
    fn exceptions_mentioning(&self, subject: &Subject, text: &Needle) -> Result<Top> {
        let searching = |signal| Aggregation {
            search: Some(text.clone()),
            examples: true,
            ..ranking(subject, signal)
        };
        let mut top = joined(self.totals(SIGNALS.map(searching))?);
        if top.rest.is_some() {
            // The groups are too many to look at each, so the rows tell which of them may match.
            let mentioning = |signal| {
                let filter = Filter::opaque(Mentions(signal, text.clone()));
                ranking(&subject.clone().and(filter), signal)
            };
            let Top { groups, rest } = joined(self.top(SIGNALS.map(mentioning))?);
            let apart = Some(groups.into_keys().collect::<foldhash::HashSet<Group>>());
            let of_those = |signal| Aggregation { apart: apart.clone(), ..searching(signal) };
            top = Top { rest, ..joined(self.totals(SIGNALS.map(of_those))?) };
        }
        top.groups.retain(|_, cell| cell.exception_mut().example.take().is_some());
        Ok(top)
    }
}
