//! The list of traces, and one trace.

use std::collections::BTreeMap;

use super::rules::endpoints::endpoint_name;
use super::rules::requests::{duration, has_failed, ran_during};
use super::{Model, Selection, group_by, milliseconds};
use crate::harness::{Expect, fields};
use crate::otlp::*;

/// The own parameters of `traces`.
pub struct TraceFilter {
    pub name: Option<&'static str>,
    pub endpoint: Option<&'static str>,
    pub status: Option<&'static str>,
    pub min_duration_ns: Option<u64>,
    pub max_duration_ns: Option<u64>,
}

impl TraceFilter {
    fn holds(&self, span: &Span) -> bool {
        let is_named = |name| span.name == name || endpoint_name(span).as_deref() == Some(name);
        self.name.is_none_or(is_named)
            && self.endpoint.is_none_or(|name| endpoint_name(span).as_deref() == Some(name))
            && (self.status != Some("error") || has_failed(span))
            && self.min_duration_ns.is_none_or(|min| duration(span) >= min)
            && self.max_duration_ns.is_none_or(|max| duration(span) <= max)
    }
}

impl Model {
    /// For each trace id, the time that places the trace in the list, and its row.
    pub fn traces(
        &self,
        within: &Selection,
        filter: &TraceFilter,
    ) -> BTreeMap<String, (u64, Expect)> {
        let is_match = |record: &&&Record| {
            ran_during(record.span(), within.range.as_ref().unwrap())
                && within.holds_at_any_time(record)
                && filter.holds(record.span())
        };
        let excludes_its_trace = |record: &&Record| {
            (filter.status == Some("ok") && has_failed(record.span()))
                || within.conditions.iter().any(|it| it.is_negation() && !it.holds(record))
        };
        let entry = |(id, spans): (String, Vec<&Record>)| {
            let time = spans.iter().filter(is_match).map(|record| record.time()).min()?;
            let is_listed = !spans.iter().any(excludes_its_trace);
            is_listed.then(|| (id, (time, trace_row(&without_repeats(spans)))))
        };
        let traces = group_by(self.all(Signal::Traces), |it| hex::encode(&it.span().trace_id));
        traces.into_iter().filter_map(entry).collect()
    }

    pub fn trace(&self, id: &[u8]) -> Vec<&Record> {
        without_repeats(self.all(Signal::Traces).filter(|record| record.span().trace_id == id))
    }
}

fn without_repeats<'a>(spans: impl IntoIterator<Item = &'a Record>) -> Vec<&'a Record> {
    group_by(spans, |record| record.canonical()).into_values().map(|same| same[0]).collect()
}

fn trace_row(trace: &[&Record]) -> Expect {
    let spans = || trace.iter().copied();
    let start = spans().map(Record::time).min().unwrap();
    let end = spans().map(|record| record.time() + duration(record.span())).max().unwrap();
    let rank = |record: &&Record| (!record.span().parent_span_id.is_empty(), record.time());
    let (_, earliest) = group_by(spans(), rank).pop_first().unwrap();
    let row = |first: &Record| {
        fields!(
            service: first.service(),
            name: endpoint_name(first.span()).unwrap_or(first.span().name.clone()),
            time: rfc3339(start),
            duration_ms: Expect::float(milliseconds(end - start)),
            spans: trace.len(),
            errors: spans().filter(|record| has_failed(record.span())).count(),
        )
    };
    Expect::OneOf(earliest.into_iter().map(row).collect())
}
