//! Groups of exceptions, from spans and logs together.

mod counts;
mod messages;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

pub use self::counts::throws_by_bucket;
use self::counts::{Counted, count_groups};
use self::messages::MessageCount;
use super::chart::{self, Buckets};
use super::paging::{Listing, Paging};
use super::top::{BY_COUNT, Top};
use super::{Queries, Result, Subject};
use crate::model::text::Needle;
use crate::model::time::{MILLISECOND, Rfc3339};
use crate::model::{
    Accumulator, Aggregation, ExceptionFilter, Field, Filter, Fingerprint, Group, Measure, Nanos,
    Points, Signal, ThrowCounter, TraceId,
};

const SIGNALS: [Signal; 2] = [Signal::Traces, Signal::Logs];

/// Which groups to list.
pub struct ExceptionSearch {
    /// A part of the type or the message of any of the group's exceptions.
    pub text: Option<Needle>,
    pub group: Option<Fingerprint>,
}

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
    /// The commonest of the newest messages, if the request has `q` or `fingerprint`.
    messages: Option<Vec<MessageCount>>,
}

#[derive(Serialize, ToSchema)]
struct OtherExceptions {
    count: u64,
}

/// The groups that a search has found, each with a message that matches.
type Found = BTreeMap<Group, Option<String>>;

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

/// Passes a match in a group that is not listed on to the `deeper` ones that have its throws.
fn pass_on(found: &mut Found, dropped: &Group, cell: &Accumulator, deeper: &[Counted]) {
    let Some(Some(message)) = found.get(dropped).cloned() else { return };
    let mut own = ThrowCounter::default();
    own.count_new(&cell.exceptions().throws);
    for it in deeper.iter().filter(|it| own.common_with(&it.cell.exceptions().throws).is_some()) {
        found.entry(it.group.clone()).or_insert_with(|| Some(message.clone()));
    }
}

impl Queries<'_> {
    /// Lists groups of exceptions. It ranks first, so only the page's need a trend and an example.
    pub fn exceptions(
        &self,
        subject: &Subject,
        search: &ExceptionSearch,
        step: Nanos,
        paging: &Paging,
    ) -> Result<Exceptions> {
        let (Top { groups, rest }, mut found) = match search {
            ExceptionSearch { text: None, group: None } => {
                (joined(self.top(SIGNALS.map(|signal| ranking(subject, signal)))?), None)
            }
            _ => self.search_groups(subject, search).map(|(top, found)| (top, Some(found)))?,
        };
        let mut listed = count_groups(groups, |dropped, cell, deeper| {
            found.iter_mut().for_each(|found| pass_on(found, dropped, cell, deeper));
        });
        listed.retain(|it| found.as_ref().is_none_or(|found| found.contains_key(&it.group)));
        listed.sort_by_key(|it| (Reverse(it.count), it.group.id));
        let total = paging.select(&mut listed);

        let groups = Vec::from_iter(listed.iter().map(|it| it.group.clone()));
        let mut trends = self.trends(subject, &groups, step)?;
        let mut messages = found.map(|found| self.messages(subject, &groups, found)).transpose()?;
        let exceptions = listed.into_iter().map(|Counted { group, cell, count, deeper }| {
            let mut trend = trends.remove(&group).unwrap_or_default();
            let newest =
                trend.values_mut().next_back().and_then(|it| it.exceptions_mut().example.take());
            let newest = newest.unwrap_or_default();
            self.mark_cut_if(newest.cut);
            ExceptionGroup {
                points: chart::points(&throws_by_bucket(&trend, deeper), |count| *count as f64),
                messages: messages.as_mut().map(|all| all.remove(&group.id).unwrap_or_default()),
                fingerprint: format!("{:016x}", group.id),
                service: group.key.service,
                r#type: newest.kind,
                message: newest.message,
                stacktrace: newest.stacktrace,
                count,
                first_seen: Rfc3339(cell.first_time),
                last_seen: Rfc3339(cell.last_time),
                trace_id: cell.exceptions().traced.unwrap_or_default().1,
            }
        });
        let mut exceptions = Vec::from_iter(exceptions);
        self.limits.check(exceptions.iter().map(|group| &group.points))?;
        let listing = self.listing(paging, total, &mut exceptions);
        let rest = rest.map(|cell: Accumulator| OtherExceptions {
            count: ThrowCounter::default().count_new(&cell.exceptions().throws),
        });
        Ok(Exceptions { step_ms: step / MILLISECOND, exceptions, rest, listing })
    }

    /// The totals of each group, or of the commonest if they are too many.
    pub fn exception_totals(
        &self,
        subject: &Subject,
        examples: bool,
    ) -> Result<BTreeMap<Group, Accumulator>> {
        let of_signal = |signal| Aggregation { examples, ..ranking(subject, signal) };
        Ok(joined(self.top(SIGNALS.map(of_signal))?).groups)
    }

    /// The buckets of each of `groups`. A group's newest has an example.
    fn trends(
        &self,
        subject: &Subject,
        groups: &[Group],
        step: Nanos,
    ) -> Result<BTreeMap<Group, Buckets>> {
        let mut trends = BTreeMap::<_, Buckets>::new();
        for signal in SIGNALS.into_iter().filter(|_| !groups.is_empty()) {
            let apart = Some(groups.iter().cloned().collect());
            let of_page =
                Aggregation { apart, examples: true, ..by_group(subject, signal).every(step) };
            for (group, buckets) in self.aggregate(&of_page)? {
                chart::absorb(trends.entry(group).or_default(), buckets);
            }
        }
        Ok(trends)
    }

    /// Finds the groups that a search asks for. The totals that it gives have those, and may have more.
    fn search_groups(&self, subject: &Subject, search: &ExceptionSearch) -> Result<(Top, Found)> {
        let ExceptionSearch { text, group: wanted } = search;
        let with_examples =
            |signal| Aggregation { examples: text.is_some(), ..ranking(subject, signal) };
        let all = joined(self.totals(SIGNALS.map(with_examples))?);
        let (mut found, mut open) = (Found::new(), Vec::new());
        // A group's newest exception often settles it, and spares reading its others.
        for (group, cell) in all.groups.iter().filter(|it| wanted.is_none_or(|id| id.0 == it.0.id))
        {
            match (text, &cell.exceptions().example) {
                (None, _) => _ = found.insert(group.clone(), None),
                (Some(text), Some(newest)) if newest.mentions(text) => {
                    found.insert(group.clone(), Some(newest.message.clone()));
                }
                _ => open.push(Fingerprint(group.id)),
            }
        }
        let open = if all.rest.is_some() { wanted.map(|id| vec![id]) } else { Some(open) };
        if open.as_ref().is_some_and(Vec::is_empty) {
            return Ok((all, found));
        }
        let groups = open.map(|open| Arc::new(open.into_iter().collect()));
        let matching = |signal| {
            let (text, groups) = (text.clone(), groups.clone());
            let filter = ExceptionFilter {
                text: text.clone(),
                groups,
                ..ExceptionFilter::within(signal, subject.range)
            };
            let of_rows = ranking(&subject.clone().and(Filter::opaque(filter)), signal);
            Aggregation { examples: text.is_some(), search: text, ..of_rows }
        };
        let Top { groups, rest } = joined(self.top(SIGNALS.map(matching))?);
        for (group, mut cell) in
            groups.into_iter().filter(|it| wanted.is_none_or(|id| id.0 == it.0.id))
        {
            found.insert(group, cell.exceptions_mut().example.take().map(|it| it.message));
        }
        if all.rest.is_none() {
            return Ok((all, found));
        }
        // The totals may have lacked these groups, or some of their rows.
        let apart = Some(found.keys().cloned().collect::<foldhash::HashSet<_>>());
        let of_found = |signal| Aggregation { apart: apart.clone(), ..ranking(subject, signal) };
        Ok((Top { rest, ..joined(self.totals(SIGNALS.map(of_found))?) }, found))
    }
}
