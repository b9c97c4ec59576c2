//! Finding traces, and showing one.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use utoipa::ToSchema;

use super::paging::{Cursor, Paging};
use super::{Queries, Result, Subject, chart};
use crate::model::time::Rfc3339;
use crate::model::{
    Batch, Column, Columns, Direction, Nanos, Position, RowId, Scan, Selection, Signal, Stopped,
    Stream, TraceId,
};
use crate::storage::ReadError;

/// The first scan bets on one matching span in each trace, as rare matches are dear to find. Each
/// later one goes by the spans that a trace has taken so far, but grows by at most this factor.
const SCAN_GROWTH_MAX: usize = 16;
pub const SCAN_SPANS_MAX: usize = 1 << 16;
/// Bounds the spans in memory at once.
pub const FETCH_TRACES_MAX: usize = 256;

#[derive(Serialize, ToSchema)]
pub struct Traces {
    traces: Vec<Trace>,
    next_cursor: Option<String>,
    partial: bool,
}

#[derive(Clone, Serialize, ToSchema)]
struct Trace {
    #[schema(value_type = String)]
    trace_id: TraceId,
    service: Arc<str>,
    name: Arc<str>,
    time: Rfc3339,
    duration_ms: f64,
    spans: usize,
    errors: usize,
}

/// Walks the matching spans, newest first, and lists a trace on reaching the earliest of its own.
/// That gives each trace one place in the list, so a cursor need not remember which it has shown.
struct Search {
    scan: Scan,
    limit: usize,
    /// Traces that have been met but not listed, each with its place.
    pending: HashMap<TraceId, (Option<Position>, Trace)>,
    found: Vec<Trace>,
    scanned: usize,
    exhausted: bool,
}

impl Queries<'_> {
    pub fn traces(&self, subject: &Subject, paging: &Paging) -> Result<Traces> {
        let (after, horizon) = paging.cursor.after.unzip();
        let (columns, limit) = (Columns::of(&[Column::TraceId]), paging.limit + paging.limit / 8);
        let first = Scan::new(subject.of(Signal::Traces), columns, Direction::Backward, limit);
        let scan = Scan { after, horizon, ..first };
        let (pending, found, scanned, exhausted) = Default::default();
        let mut search = Search { scan, limit: paging.limit, pending, found, scanned, exhausted };
        while !search.exhausted && search.found.len() < paging.limit {
            let moved = |search: &Search| search.scan.after != after;
            if moved(&search) && self.deadline.check().is_err() {
                break;
            }
            match search.advance(self) {
                Err(ReadError::Stopped(Stopped::TimedOut)) if moved(&search) => break,
                outcome => outcome?,
            }
        }
        let after = search.scan.after.zip(search.scan.horizon);
        Ok(Traces {
            next_cursor: (!search.exhausted).then(|| Cursor { after, ..paging.cursor }.encode()),
            partial: !search.exhausted && search.found.len() < paging.limit,
            traces: search.found,
        })
    }

    /// A trace's spans by time, without exact repeats.
    pub fn trace(&self, id: TraceId) -> Result<Batch> {
        let spans = self.engine.traces(&[id], Columns::ALL, self.deadline)?;
        let mut seen = HashSet::default();
        let is_new = |row: &u32| {
            let (row, stream) = (*row as usize, spans.stream_of(*row as usize));
            let numbers = [&spans.span_id, &spans.parent_id, &spans.time, &spans.duration];
            // Not the stream's identity: a repeat's attributes may be split differently.
            let rest = format!("{:?}", (&stream.descriptor, spans.attributes_of(row)));
            seen.insert((
                numbers.map(|c| c[row]),
                stream.source.identity,
                spans.details.get(row),
                rest,
            ))
        };
        let mut rows: Vec<u32> = (0..spans.len() as u32).filter(is_new).collect();
        rows.sort_by_key(|row| spans.position(*row as usize));
        Ok(spans.take(&rows))
    }
}

impl Search {
    /// Works through one page of spans, or until the list is full.
    fn advance(&mut self, queries: &Queries) -> std::result::Result<(), ReadError> {
        let page = queries.engine.scan(&self.scan, queries.deadline)?;
        self.scan.horizon = Some(page.horizon);
        self.scanned += page.rows.len();
        for (row, id) in page.rows.trace_id.iter().enumerate() {
            if self.found.len() == self.limit {
                return Ok(());
            }
            if !self.pending.contains_key(id) {
                self.fetch(queries, &page.rows.trace_id[row..], page.horizon)?;
            }
            let position = page.rows.position(row);
            if self.pending.get(id).is_some_and(|(place, _)| *place == Some(position)) {
                self.found.extend(self.pending.remove(id).map(|(_, trace)| trace));
            }
            self.scan.after = Some(position);
        }
        self.exhausted = page.next.is_none();
        self.scan.after = page.next.or(self.scan.after);
        let wanted = self.limit - self.found.len() + self.limit / 8;
        let likely = (wanted * self.scanned).checked_div(self.found.len()).unwrap_or(usize::MAX);
        let most = SCAN_SPANS_MAX.min(SCAN_GROWTH_MAX * self.scan.limit);
        self.scan.limit = likely.max(self.scan.limit).min(most);
        Ok(())
    }

    /// Describes as many of the `upcoming` traces as the list is likely to need.
    fn fetch(
        &mut self,
        queries: &Queries,
        upcoming: &[TraceId],
        horizon: RowId,
    ) -> std::result::Result<(), ReadError> {
        let wanted = FETCH_TRACES_MAX.min(self.limit - self.found.len() + self.limit / 4);
        let mut distinct = HashSet::default();
        let unknown = |id: &&TraceId| !self.pending.contains_key(id) && distinct.insert(**id);
        let ids: Vec<_> = upcoming.iter().filter(unknown).take(wanted).copied().collect();

        let columns = Columns::of(&[Column::TraceId, Column::Duration])
            | self.scan.selection.filter.columns();
        let spans = queries.engine.traces(&ids, columns, &queries.deadline.with_grace())?;
        let mut rows = Vec::from_iter((0..spans.len()).filter(|row| spans.id[*row] < horizon));
        rows.sort_by_key(|row| (spans.trace_id[*row], spans.position(*row)));
        for rows in rows.chunk_by(|a, b| spans.trace_id[*a] == spans.trace_id[*b]) {
            let place = place(&spans, rows, &self.scan.selection);
            self.pending.insert(spans.trace_id[rows[0]], (place, describe(&spans, rows)));
        }
        Ok(())
    }
}

/// The first of `rows` that the search can meet.
fn place(spans: &Batch, rows: &[usize], selection: &Selection) -> Option<Position> {
    rows.iter().find(|row| selection.matches(spans, **row)).map(|row| spans.position(*row))
}

/// What is said of a trace as a whole.
pub struct Outline<'a> {
    pub root: Option<&'a Arc<Stream>>,
    pub start: Nanos,
    pub duration: Nanos,
}

impl<'a> Outline<'a> {
    /// `rows` are one trace's spans, in order.
    pub fn of(spans: &'a Batch, rows: &[usize]) -> Self {
        let (mut streams, start) =
            (rows.iter().map(|row| spans.stream_of(*row)), spans.time[rows[0]]);
        let until_end =
            |row: &usize| (spans.time[*row] - start).saturating_add(spans.elapsed(*row));
        let duration = rows.iter().map(until_end).max().unwrap_or(0);
        Self { root: streams.find(|stream| stream.descriptor.span.root), start, duration }
    }
}

fn describe(spans: &Batch, rows: &[usize]) -> Trace {
    let streams = rows.iter().map(|row| spans.stream_of(*row));
    let Outline { root, start, duration } = Outline::of(spans, rows);
    let root = root.unwrap_or(spans.stream_of(rows[0]));
    Trace {
        trace_id: spans.trace_id[rows[0]],
        service: root.facets.service.clone(),
        name: match root.facets.endpoint {
            true => root.facets.name.clone(),
            false => root.descriptor.name.as_str().into(),
        },
        time: Rfc3339(start),
        duration_ms: chart::milliseconds(duration as f64),
        spans: rows.len(),
        errors: streams.filter(|stream| stream.error).count(),
    }
}
