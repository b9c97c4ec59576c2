//! Finds the traces with the newest matching spans.
//!
//! Unlike the route `traces` it has no cursor to keep stable, and a trace may fail as a whole.

use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;
use serde_json::json;

use super::condition::Condition;
use super::field::{Field, SERVICE_KEY, Span};
use crate::model::time::MILLISECOND;
use crate::model::{
    Batch, Column, Columns, Direction, Predicate, Scan, SpanId, Stopped, TimeRange, TraceId, Value,
};
use crate::query::traces::{FETCH_TRACES_MAX, Outline, SCAN_SPANS_MAX};
use crate::query::{Queries, Result};

/// Grafana fails on any key that Tempo does not have.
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

impl Queries<'_> {
    /// Up to `limit` traces, each with up to `spans_max` of its matching spans.
    pub fn search(
        &self,
        condition: &Condition,
        range: TimeRange,
        limit: usize,
        spans_max: usize,
    ) -> Result<Vec<Found>> {
        let (selection, ids) = (condition.selection(range), Columns::of(&[Column::TraceId]));
        let mut scan = Scan::new(selection, ids, Direction::Backward, 2 * limit);
        let columns =
            condition.columns() | Columns::of(&[Column::TraceId, Column::SpanId, Column::Duration]);
        let (mut found, mut seen, share) = (Vec::new(), HashSet::default(), self.engine.share());
        loop {
            let page = self.engine.scan(&scan, self.deadline)?;
            let new =
                Vec::from_iter(page.rows.trace_id.iter().copied().filter(|id| seen.insert(*id)));
            // Where a trace may yet fail as a whole, more are fetched the more have failed.
            let at_once = FETCH_TRACES_MAX.min(limit.max(seen.len() - new.len()));
            for ids in new.chunks(at_once) {
                let spans = self.engine.traces(ids, columns, self.deadline)?;
                let mut rows = Vec::from_iter(0..spans.len());
                rows.sort_by_key(|row| {
                    (spans.trace_id[*row], spans.time[*row], spans.span_id[*row])
                });
                rows.dedup_by_key(|row| {
                    (spans.trace_id[*row], spans.time[*row], spans.span_id[*row])
                });
                let traces =
                    Vec::from_iter(rows.chunk_by(|a, b| spans.trace_id[*a] == spans.trace_id[*b]));
                let trace = |id| traces.iter().find(|rows| spans.trace_id[rows[0]] == id);
                let described = ids
                    .iter()
                    .filter_map(|id| describe(&spans, trace(*id)?, condition, range, spans_max));
                found.extend(described.take(limit - found.len()));
                let shown: usize = found.iter().map(|it: &Found| it.span_sets[0].spans.len()).sum();
                share.hold(32 * seen.len() + 1024 * shown)?;
                if found.len() == limit {
                    return Ok(found);
                }
            }
            match (page.partial, page.next) {
                (true, _) => return Err(Stopped::TimedOut.into()),
                (_, None) => return Ok(found),
                (_, next) => (scan.after, scan.horizon) = (next, Some(page.horizon)),
            }
            scan.limit = SCAN_SPANS_MAX.min(4 * scan.limit);
        }
    }
}

/// `rows` are one trace's spans, in order. Gives `None` if none of them matches.
fn describe(
    spans: &Batch,
    rows: &[usize],
    condition: &Condition,
    range: TimeRange,
    spans_max: usize,
) -> Option<Found> {
    let outline = Outline::of(spans, rows);
    let span = |row: usize| Span { trace: Some(&outline), ..Span::of_row(spans, row) };
    let matches = |row: &&usize| {
        range.contains(spans.time[**row]) && condition.holds(span(**row)) == Some(true)
    };
    let matching =
        Some(Vec::from_iter(rows.iter().filter(matches))).filter(|all| !all.is_empty())?;
    let shown = matching.iter().take(spans_max).map(|&&row| Matched {
        span_id: SpanId(spans.span_id[row]).to_hex().unwrap_or_default(),
        name: spans.stream_of(row).descriptor.name.clone(),
        start_time_unix_nano: spans.time[row].to_string(),
        duration_nanos: spans.elapsed(row).to_string(),
        attributes: attributes(condition, span(row)),
    });
    Some(Found {
        trace_id: spans.trace_id[rows[0]],
        root_service_name: outline
            .root
            .map_or("<root span not yet received>".into(), |it| it.facets.service.clone()),
        root_trace_name: outline.root.map(|it| it.descriptor.name.clone()).unwrap_or_default(),
        start_time_unix_nano: outline.start.to_string(),
        duration_ms: (outline.duration / MILLISECOND).try_into().unwrap_or(u32::MAX),
        span_sets: [SpanSet { matched: matching.len(), spans: shown.collect() }],
    })
}

/// The service, and the scalar attributes that the condition names, as OTLP/JSON has them.
fn attributes(condition: &Condition, span: Span) -> Vec<serde_json::Value> {
    let mut all = std::collections::BTreeMap::new();
    all.insert(SERVICE_KEY, json!({"stringValue": span.stream.facets.service}));
    for field in condition.fields() {
        let Field::Attribute { key, .. } = field else { continue };
        let value = match field.values(span).unwrap_or_default().first() {
            Some(Value::Text(text)) => json!({"stringValue": text}),
            Some(Value::Bool(bool)) => json!({"boolValue": bool}),
            Some(Value::Int(int)) => json!({"intValue": int.to_string()}),
            Some(Value::Double(double)) if double.is_finite() => json!({"doubleValue": double}),
            _ => continue,
        };
        all.insert(key, value);
    }
    all.into_iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}
