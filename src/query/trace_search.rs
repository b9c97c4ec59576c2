//! The search for traces, which the route `traces` and TraceQL share.
//!
//! It walks the matching spans, newest first, and reads the whole of each trace that it meets. The
//! walk goes on before the range, with the spans that ran into it. The caller describes those traces,
//! and says which of them to list and where.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Queries;
use crate::model::{
    Batch, ByteBudget, Column, Columns, Deadline, Direction, Filter, Nanos, Position, RowId, Scan,
    Selection, Signal, Stopped, Stream, TimeRange, TraceId, TraceOutline,
};
use crate::storage::{ReadError, StorageEngine};

/// The most that a scan may grow over the last. The first is short, as rare matches are costly to
/// find, and each later one is sized by the spans per trace so far.
const SCAN_GROWTH_MAX: usize = 16;
const SCAN_SPANS_MAX: usize = 1 << 16;
/// The most traces that are read at once.
const FETCH_TRACES_MAX: usize = 256;

type Result<T> = std::result::Result<T, ReadError>;

/// A trace that belongs in the list.
pub struct Hit<T> {
    pub trace: T,
    /// The span at which the walk lists the trace. Without one, it is listed at the first span met.
    pub listed_at: Option<Position>,
    /// The hit's size in the answer.
    pub bytes: usize,
}

pub type Hits<T> = HashMap<TraceId, Hit<T>>;

/// Picks and describes the hits among some traces, given the end of the rows that the scan sees.
pub type Examine<'a, T> = &'a mut dyn FnMut(&Spans, RowId) -> Result<Hits<T>>;

pub struct TraceSearch<'a, T> {
    queries: &'a Queries<'a>,
    /// The scan of matching spans. Its `after` and `horizon` are where the search resumes.
    pub scan: Scan,
    /// How many more traces to read at once than the list still needs.
    pub spare: usize,
    pub found: Vec<T>,
    pub is_exhausted: bool,
    range: TimeRange,
    limit: usize,
    columns: Columns,
    /// Every trace that has been read, with its hit until that is listed.
    met: HashMap<TraceId, Option<Hit<T>>>,
    budget: ByteBudget,
    is_full: bool,
    scanned: usize,
}

impl<'a, T> TraceSearch<'a, T> {
    /// A search for `limit` traces with selected spans, of which it reads `columns`.
    pub fn new(queries: &'a Queries, selection: Selection, columns: Columns, limit: usize) -> Self {
        let ids = Columns::of(&[Column::TraceId]);
        let range = selection.range;
        let scan = Scan::new(selection, ids, Direction::Backward, limit + limit / 8);
        let (columns, budget) =
            (columns | ids | Columns::of(&[Column::Duration]), queries.answer_budget());
        let (spare, found, is_exhausted, met, is_full, scanned) = Default::default();
        Self {
            queries,
            scan,
            spare,
            found,
            is_exhausted,
            range,
            limit,
            columns,
            met,
            budget,
            is_full,
            scanned,
        }
    }

    /// Fills the list. Gives `false` if the deadline passed first, but after some progress.
    pub fn run(&mut self, examine: Examine<T>) -> Result<bool> {
        let start = self.scan.after;
        while !self.is_exhausted && !self.is_full && self.found.len() < self.limit {
            if self.scan.after != start && self.queries.deadline.check().is_err() {
                return Ok(false);
            }
            match self.advance(examine) {
                Err(ReadError::Stopped(Stopped::TimedOut)) if self.scan.after != start => {
                    return Ok(false);
                }
                outcome => outcome?,
            }
        }
        if !self.is_exhausted && self.scan.after == Some(self.start_of_range()) {
            // The list ends with the range. It has a next page only if a span ran into that.
            let selection = self.scan.selection.running_at_start();
            let probe = Scan { selection, limit: 1, ..self.scan.clone() };
            let page = self.queries.engine.scan(&probe, &self.queries.deadline.with_grace())?;
            self.is_exhausted = page.rows.is_empty() && page.next.is_none();
        }
        Ok(true)
    }

    fn start_of_range(&self) -> Position {
        Position { time: self.range.from, id: 0 }
    }

    /// Works through one page of spans, or until the list is full.
    fn advance(&mut self, examine: Examine<T>) -> Result<()> {
        let start = self.start_of_range();
        let is_before_range = self.scan.after.is_some_and(|after| after <= start);
        if is_before_range && self.scan.selection.range == self.range {
            self.scan.selection = self.scan.selection.running_at_start();
        }
        let page = self.queries.engine.scan(&self.scan, self.queries.deadline)?;
        self.scan.horizon = Some(page.horizon);
        self.scanned += page.rows.len();
        for (row, id) in page.rows.trace_id.iter().enumerate() {
            if self.found.len() == self.limit {
                return Ok(());
            }
            if !self.met.contains_key(id) {
                self.fetch(&page.rows.trace_id[row..], page.horizon, examine)?;
            }
            let position = page.rows.position(row);
            let is_due = |hit: &mut Hit<T>| hit.listed_at.is_none_or(|at| at == position);
            if let Some(hit) = self.met.get_mut(id).and_then(|hit| hit.take_if(is_due)) {
                self.is_full = !self.queries.fits(&mut self.budget, hit.bytes);
                if self.is_full {
                    return Ok(());
                }
                self.found.push(hit.trace);
            }
            self.scan.after = Some(position);
        }
        self.is_exhausted = page.next.is_none() && (is_before_range || self.range.length() == 0);
        self.scan.after = page.next.or(Some(start));
        let wanted = self.limit - self.found.len() + self.limit / 8;
        let likely = (wanted * self.scanned).checked_div(self.found.len()).unwrap_or(usize::MAX);
        let most = SCAN_SPANS_MAX.min(SCAN_GROWTH_MAX * self.scan.limit);
        self.scan.limit = likely.max(self.scan.limit).min(most);
        Ok(())
    }

    /// Reads as many of the `upcoming` traces as the list is likely to need.
    fn fetch(&mut self, upcoming: &[TraceId], horizon: RowId, examine: Examine<T>) -> Result<()> {
        let wanted = FETCH_TRACES_MAX.min(self.limit - self.found.len() + self.spare);
        let mut distinct = HashSet::default();
        let is_new = |id: &&TraceId| !self.met.contains_key(id) && distinct.insert(**id);
        let ids: Vec<_> = upcoming.iter().filter(is_new).take(wanted).copied().collect();
        let deadline = self.queries.deadline.with_grace();
        let mut hits =
            examine(&Spans::of(self.queries.engine, &ids, self.columns, &deadline)?, horizon)?;
        // The more traces have turned out not to match, the more are read at once.
        self.spare += ids.len() - hits.len();
        self.met.extend(ids.into_iter().map(|id| (id, hits.remove(&id))));
        Ok(())
    }
}

/// Whether a span started in `range`, or before it and ran into it.
pub fn ran_during(spans: &Batch, row: usize, range: TimeRange) -> bool {
    spans.time[row] < range.to && spans.end(row) >= range.from
}

/// Every span of some traces.
pub enum Spans<'a> {
    Held(Box<Batch>),
    /// Spans that are too large to hold, so each visit reads them again.
    Stored(&'a dyn StorageEngine, Selection, Columns, &'a Deadline),
}

pub fn of_traces(ids: &[TraceId]) -> Selection {
    Selection { signal: Signal::Traces, range: TimeRange::ALL, filter: Filter::trace_ids(ids) }
}

impl<'a> Spans<'a> {
    pub fn of(
        engine: &'a dyn StorageEngine,
        ids: &[TraceId],
        columns: Columns,
        deadline: &'a Deadline,
    ) -> Result<Self> {
        match engine.traces(ids, columns, deadline) {
            Err(ReadError::TooLarge { .. }) => {
                Ok(Self::Stored(engine, of_traces(ids), columns, deadline))
            }
            spans => spans.map(Box::new).map(Self::Held),
        }
    }

    /// Calls `see` on all the spans, in batches and in no order.
    pub fn visit(&self, mut see: impl FnMut(&Batch)) -> Result<()> {
        match self {
            Self::Held(spans) => see(spans),
            Self::Stored(engine, selection, columns, deadline) => {
                engine.scan_all(selection, *columns, deadline, &mut |spans| {
                    see(&spans);
                    std::ops::ControlFlow::Continue(())
                })?;
            }
        }
        Ok(())
    }
}

/// What the spans of one trace add up to.
#[derive(Default)]
pub struct Extent {
    first: Option<Earliest>,
    root: Option<Earliest>,
    end: i128,
    pub spans: usize,
    pub errors: usize,
}

/// A span's start, its tie-breaker among spans with that start, and its stream.
type Earliest = ((Nanos, i128), Arc<Stream>);

impl Extent {
    /// Adds a span. Among spans that start together, the one with the least `tie` is the earliest.
    pub fn add(&mut self, spans: &Batch, row: usize, tie: i128) {
        let (stream, order) = (spans.stream_of(row), (spans.time[row], tie));
        let root = stream.descriptor.span.root.then_some(&mut self.root);
        for earliest in root.into_iter().chain([&mut self.first]) {
            if earliest.as_ref().is_none_or(|(known, _)| order < *known) {
                *earliest = Some((order, stream.clone()));
            }
        }
        self.end = self.end.max(i128::from(spans.time[row]) + i128::from(spans.elapsed(row)));
        self.spans += 1;
        self.errors += usize::from(stream.error);
    }

    /// The stream of the trace's earliest root, or without one of its earliest span.
    pub fn leader(&self) -> Option<&Stream> {
        self.root.as_ref().or(self.first.as_ref()).map(|(_, stream)| &**stream)
    }

    pub fn outline(&self) -> TraceOutline<'_> {
        let start = self.first.as_ref().map_or(0, |((start, _), _)| *start);
        let duration = (self.end - i128::from(start)).try_into().unwrap_or(Nanos::MAX);
        TraceOutline { root: self.root.as_ref().map(|(_, stream)| &**stream), start, duration }
    }
}
