//! Finding traces, and showing one.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_128;

use super::paging::{Cursor, Paging};

use super::trace_search::{self, Extent, Hit, Hits, Spans, TraceSearch, ran_during};
use super::{Queries, Result, Subject, chart};
use crate::model::time::Rfc3339;
use crate::model::{
    Batch, Columns, Descriptor, Direction, Filter, Position, Repeats, RowId, SHOWN_ROW_BYTES,
    Selection, Signal, TraceId, TraceOutline,
};
use crate::storage::ReadError;

#[derive(Serialize, ToSchema)]
pub struct Traces {
    traces: Vec<Trace>,
    next_cursor: Option<String>,
    partial: bool,
    /// The page has fewer than `limit` traces, to bound its bytes.
    cut: bool,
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

impl Queries<'_> {
    /// Lists the traces in which one span meets the filter. Its negations must hold for every span.
    pub fn traces(&self, subject: &Subject, paging: &Paging) -> Result<Traces> {
        let selection = subject.of(Signal::Traces);
        let mut search =
            TraceSearch::new(self, selection.clone(), selection.filter.columns(), paging.limit);
        (search.scan.after, search.scan.horizon) = paging.cursor.after.unzip();
        search.spare = paging.limit / 4;
        let is_complete =
            search.run(&mut |spans, horizon| self.examine(spans, &selection, horizon))?;
        let after = search.scan.after.zip(search.scan.horizon);
        Ok(Traces {
            next_cursor: (!search.is_exhausted).then(|| Cursor { after, ..paging.cursor }.encode()),
            partial: !is_complete,
            cut: self.is_cut(),
            traces: search.found,
        })
    }

    /// A trace's spans by time, without exact repeats: all, or the earliest that fit in an answer.
    pub fn trace(&self, id: TraceId) -> Result<Batch> {
        let spans = match Spans::of(self.engine, &[id], Columns::ALL, self.deadline)? {
            Spans::Held(spans) => *spans,
            Spans::Stored(..) => {
                // Ask for one more span than can fit, so that the answer is marked as cut.
                let limit =
                    self.engine.reserve_memory(self.deadline).answer_bytes() / SHOWN_ROW_BYTES + 1;
                let selection = trace_search::of_traces(&[id]);
                self.first_rows(selection, Columns::ALL, Direction::Forward, limit)?
            }
        };
        let mut seen = HashSet::default();
        let is_new = |row: &u32| seen.insert(identity(&spans, *row as usize));
        let (mut rows, mut budget) = (Vec::from_iter(0..spans.len() as u32), self.answer_budget());
        rows.sort_by_key(|row| spans.position(*row as usize));
        let fits = |row: &u32| {
            let fits = budget.admits_row(&spans, *row as usize, Repeats::Streams);
            self.mark_cut_if(!fits);
            fits
        };
        let rows = Vec::from_iter(rows.into_iter().filter(is_new).take_while(fits));
        Ok(spans.take(&rows))
    }

    /// Lists each trace at the earliest of its matching spans. That gives it one place in the list, so
    /// a cursor need not remember which traces it has shown.
    fn examine(
        &self,
        spans: &Spans,
        selection: &Selection,
        horizon: RowId,
    ) -> std::result::Result<Hits<Trace>, ReadError> {
        let conjuncts = selection.filter.conjuncts().into_iter();
        let negated = conjuncts
            .filter_map(|it| if let Filter::Not(it) = it { Some(Filter::clone(it)) } else { None });
        let excluding = Filter::Or(negated.collect());
        let (mut traces, mut timings) = (HashMap::<_, Candidate>::default(), HashSet::default());
        spans.visit(|spans| {
            let is_seen = |row: &usize| spans.id[*row] < horizon;
            for row in (0..spans.len()).filter(is_seen) {
                let trace = traces.entry(spans.trace_id[row]).or_default();
                trace.extent.add(spans, row, spans.id[row].into());
                let timing = (spans.trace_id[row], spans.time[row], spans.duration[row]);
                trace.may_have_repeats |= !timings.insert(timings.hasher().hash_one(timing));
            }
            let matching = selection.filter.rows_in(spans).filter(is_seen);
            for row in matching.filter(|row| ran_during(spans, *row, selection.range)) {
                let earliest = &mut traces.entry(spans.trace_id[row]).or_default().earliest;
                *earliest = earliest.iter().copied().chain([spans.position(row)]).min();
            }
            for row in excluding.rows_in(spans).filter(is_seen) {
                traces.entry(spans.trace_id[row]).or_default().is_excluded = true;
            }
        })?;
        traces.retain(|_, trace| trace.earliest.is_some() && !trace.is_excluded);
        self.discount_repeats(&mut traces, horizon)?;
        let hits = traces.into_iter().filter_map(|(id, Candidate { extent, earliest, .. })| {
            let trace = describe(id, &extent)?;
            let bytes = trace.service.len() + trace.name.len();
            Some((id, Hit { trace, listed_at: earliest, bytes }))
        });
        Ok(hits.collect())
    }

    /// Takes the spans that were stored twice out of the counts. That needs every column, so only
    /// the traces in which two spans have the same times are read again.
    fn discount_repeats(
        &self,
        traces: &mut HashMap<TraceId, Candidate>,
        horizon: RowId,
    ) -> std::result::Result<(), ReadError> {
        let ids = Vec::from_iter(traces.iter().filter(|it| it.1.may_have_repeats).map(|it| *it.0));
        if ids.is_empty() {
            return Ok(());
        }
        let (deadline, mut seen) = (self.deadline.with_grace(), HashSet::default());
        Spans::of(self.engine, &ids, Columns::ALL, &deadline)?.visit(|spans| {
            for row in (0..spans.len()).filter(|row| spans.id[*row] < horizon) {
                if !seen.insert(identity(spans, row))
                    && let Some(Candidate { extent, .. }) = traces.get_mut(&spans.trace_id[row])
                {
                    extent.spans = extent.spans.saturating_sub(1);
                    extent.errors = extent.errors.saturating_sub(spans.stream_of(row).error.into());
                }
            }
        })
    }
}

/// What a search has learnt of one trace.
#[derive(Default)]
struct Candidate {
    extent: Extent,
    /// The earliest span that matches.
    earliest: Option<Position>,
    is_excluded: bool,
    may_have_repeats: bool,
}

/// A hash of all that was sent of a span.
fn identity(spans: &Batch, row: usize) -> u128 {
    let stream = spans.stream_of(row);
    let numbers =
        [&spans.span_id, &spans.parent_id, &spans.time, &spans.duration].map(|it| it[row]);
    // Hash values, not the stream's identity: a repeat may split attributes differently.
    let Descriptor { name, flags, span, .. } = &*stream.descriptor;
    let rest = (name, flags, span, spans.attributes_of(row), spans.details.get(row));
    xxh3_128(
        format!("{:?}", (spans.trace_id[row], numbers, stream.source.identity, rest)).as_bytes(),
    )
}

fn describe(trace_id: TraceId, extent: &Extent) -> Option<Trace> {
    let (root, TraceOutline { start, duration, .. }) = (extent.leader()?, extent.outline());
    Some(Trace {
        trace_id,
        service: root.key.service.clone(),
        name: match root.key.endpoint {
            true => root.key.name.clone(),
            false => root.descriptor.name.as_str().into(),
        },
        time: Rfc3339(start),
        duration_ms: chart::milliseconds(duration as f64),
        spans: extent.spans,
        errors: extent.errors,
    })
}
