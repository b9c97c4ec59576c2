//! Answers a TraceQL search with the traces that have the newest matching spans.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;
use serde_json::json;

use crate::model::time::MILLISECOND;
use crate::model::{
    Batch, Column, Columns, Field, Filter, Level, Nanos, Record, SERVICE_KEY, Selection, Signal,
    SpanId, Stopped, TimeRange, TraceId, Value,
};
use crate::query::paging::json_bytes;
use crate::query::trace_search::{Extent, Hit, Hits, Spans, TraceSearch, ran_during};
use crate::query::{Queries, Result};
use crate::storage::ReadError;

/// A trace in a search's answer. Grafana fails on any key that Tempo does not have.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Found {
    #[serde(rename = "traceID")]
    trace_id: TraceId,
    root_service_name: Arc<str>,
    root_trace_name: String,
    start_time_unix_nano: String,
    duration_ms: u32,
    span_sets: [SpanSet; 1],
}

#[derive(Serialize)]
struct SpanSet {
    matched: usize,
    spans: Vec<Matched>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Matched {
    #[serde(rename = "spanID")]
    span_id: String,
    name: String,
    start_time_unix_nano: String,
    duration_nanos: String,
    attributes: Vec<serde_json::Value>,
}

/// What a search has learnt of one trace.
#[derive(Default)]
struct Candidate {
    extent: Extent,
    matched: usize,
    /// The earliest matches, by start and span id, each with its bytes.
    shown: BTreeMap<(Nanos, i64), (Matched, usize)>,
}

impl Queries<'_> {
    /// Up to `limit` traces, each with up to `spans_max` of its matching spans.
    pub fn search(
        &self,
        filter: &Filter,
        range: TimeRange,
        limit: usize,
        spans_max: usize,
    ) -> Result<Vec<Found>> {
        let columns = filter.columns() | Columns::of(&[Column::SpanId]);
        let mut search = TraceSearch::new(self, selection(filter, range), columns, limit);
        let (memory, mut held) = (self.engine.reserve_memory(self.deadline), 0);
        let is_complete = search.run(&mut |spans, _| {
            memory.hold(held)?;
            let mut hits = Hits::default();
            for (id, candidate) in
                examine(spans, filter, range, (spans_max, memory.answer_bytes()))?
            {
                held += 32;
                let Some(trace) = describe(id, candidate) else { continue };
                let bytes = json_bytes(&trace);
                held += 3 * bytes;
                hits.insert(id, Hit { trace, listed_at: None, bytes });
            }
            Ok(hits)
        })?;
        let mut span_sets = search.found.iter().flat_map(|trace| &trace.span_sets);
        self.mark_cut_if(span_sets.any(|set| set.spans.len() < spans_max.min(set.matched)));
        if is_complete { Ok(search.found) } else { Err(Stopped::TimedOut.into()) }
    }
}

/// The spans that match `filter`, or may once their whole traces are known.
pub(super) fn selection(filter: &Filter, range: TimeRange) -> Selection {
    Selection {
        signal: Signal::Traces,
        range,
        filter: filter.relaxed_to(Level::Row, Signal::Traces),
    }
}

/// The rows of `spans` in order, without those that repeat a span's trace, start and id.
fn distinct(spans: &Batch) -> Vec<usize> {
    let key = |row: usize| (spans.trace_id[row], spans.time[row], spans.span_id[row]);
    let mut rows = Vec::from_iter(0..spans.len());
    rows.sort_by_key(|row| key(*row));
    rows.dedup_by_key(|row| key(*row));
    rows
}

/// Finds each trace's matches, and shows up to `spans_max` of each within `bytes_max` for all.
///
/// It visits the spans twice, as a filter may ask about the trace as a whole.
fn examine(
    spans: &Spans,
    filter: &Filter,
    range: TimeRange,
    (spans_max, bytes_max): (usize, usize),
) -> std::result::Result<HashMap<TraceId, Candidate>, ReadError> {
    let (mut traces, mut bytes) = (HashMap::<_, Candidate>::default(), 0);
    spans.visit(|spans| {
        for row in distinct(spans) {
            let trace = traces.entry(spans.trace_id[row]).or_default();
            trace.extent.add(spans, row, spans.span_id[row].into());
        }
    })?;
    spans.visit(|spans| {
        for row in distinct(spans).into_iter().filter(|row| ran_during(spans, *row, range)) {
            let Some(Candidate { extent, matched, shown }) = traces.get_mut(&spans.trace_id[row])
            else {
                continue;
            };
            let (outline, key) = (extent.outline(), (spans.time[row], spans.span_id[row]));
            let span = Record { trace: Some(&outline), ..Record::of_row(spans, row) };
            if filter.evaluate(span) != Some(true) || shown.contains_key(&key) {
                continue;
            }
            *matched += 1;
            if shown.len() == spans_max
                && let Some(last) = shown.last_entry().filter(|last| key < *last.key())
            {
                bytes -= last.remove().1;
            }
            if shown.len() < spans_max && bytes < bytes_max {
                let one = Matched {
                    span_id: SpanId(spans.span_id[row]).to_hex().unwrap_or_default(),
                    name: spans.stream_of(row).descriptor.name.clone(),
                    start_time_unix_nano: spans.time[row].to_string(),
                    duration_nanos: spans.elapsed(row).to_string(),
                    attributes: attributes(filter, span),
                };
                let own = json_bytes(&one);
                bytes += own;
                shown.insert(key, (one, own));
            }
        }
    })?;
    Ok(traces)
}

/// Builds a trace's hit. Gives `None` if none of its spans matches.
fn describe(trace_id: TraceId, Candidate { extent, matched, shown }: Candidate) -> Option<Found> {
    let outline = extent.outline();
    (matched > 0).then(|| Found {
        trace_id,
        root_service_name: outline
            .root
            .map_or("<root span not yet received>".into(), |it| it.key.service.clone()),
        root_trace_name: outline.root.map(|it| it.descriptor.name.clone()).unwrap_or_default(),
        start_time_unix_nano: outline.start.to_string(),
        duration_ms: (outline.duration / MILLISECOND).try_into().unwrap_or(u32::MAX),
        span_sets: [SpanSet { matched, spans: shown.into_values().map(|(one, _)| one).collect() }],
    })
}

/// The service, and the scalar attributes that the filter names, as OTLP/JSON has them.
fn attributes(filter: &Filter, span: Record) -> Vec<serde_json::Value> {
    let mut all = BTreeMap::new();
    all.insert(SERVICE_KEY, json!({"stringValue": span.key.service}));
    for leaf in filter.leaves() {
        let Filter::Compare(field @ Field::Attribute(_, key), _) = leaf else { continue };
        let value = match field.values(span).iter().find(|it| !matches!(it, Value::Array(_))) {
            Some(Value::Text(text)) => json!({"stringValue": text}),
            Some(Value::Bool(bool)) => json!({"boolValue": bool}),
            Some(Value::Int(int)) => json!({"intValue": int.to_string()}),
            Some(Value::Double(double)) if double.is_finite() => json!({"doubleValue": double}),
            _ => continue,
        };
        all.insert(key.name(), value);
    }
    all.into_iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}
