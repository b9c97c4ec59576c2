//! Reads rows: all of them, a page of them, or their streams.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use foldhash::HashMap;

use super::condition::{SqlPlan, within};
use super::connection::Bindings;
use super::rows::{Fetched, columns_of};
use super::store::SqlReader;
use super::{erasing, ids};
use crate::model::rules::inference;
use crate::model::time::{self, HOUR, SECOND};
use crate::model::{
    Batch, ByteBudget, Columns, Deadline, Direction, Field, Filter, Nanos, Page, Position, RowId,
    Scan, Selection, Stopped, Stream, TimeRange,
};
use crate::storage::ReadError;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
/// The most streams in a statement's first batch. Their size is unknown until they are fetched, so
/// each later batch goes by the one before, and has at most this many times more.
const FIRST_BATCH_STREAMS: usize = 128;
const BATCH_STREAMS_GROWTH: usize = 16;
/// How far a tail stays behind the present, so that other processes' writes can land.
const SETTLING: Nanos = 2 * SECOND;
/// The growth of a search's time slices. It reads an hour first, and then this many times more each
/// time, so that a search that times out has made progress.
const SLICE_GROWTH: Nanos = 16;
/// The most rows that one statement asks for, when some turn out not to match.
const ASKED_MAX: usize = 1 << 18;

type Result<T> = std::result::Result<T, ReadError>;

/// A page that is being filled.
struct PageBuilder {
    found: Vec<Batch>,
    rows: usize,
    budget: ByteBudget,
    /// Whether a further row was found, which does not fit in the page.
    is_full: bool,
    /// The position up to which all rows have been examined.
    reached: Option<Position>,
}

impl SqlReader<'_> {
    /// Hands over the rows that match. `rest` follows the statement's condition.
    pub fn each_batch(
        &self,
        plan: &SqlPlan,
        columns: Columns,
        rest: &str,
        take: &mut dyn FnMut(Batch) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.each_unchecked(plan, columns, rest, &mut |batch| match checked(plan, batch) {
            batch if batch.is_empty() => Ok(Continue(())),
            batch => take(batch),
        })
    }

    fn each_unchecked(
        &self,
        plan: &SqlPlan,
        columns: Columns,
        rest: &str,
        take: &mut dyn FnMut(Batch) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (connection, Selection { signal, filter, .. }) =
            (&self.store.connection, &plan.selection);
        let checked = if plan.is_stale { Columns::ALL } else { filter.columns() };
        let columns = columns_of(*signal, if plan.is_exact { columns } else { columns | checked });
        let (list, table) = (Fetched::select_list(columns), connection.table(signal.rows_name()));
        let sql = format!("SELECT {list} FROM {table} WHERE {} {rest}", plan.sql());
        let mut cursor = connection.select::<Fetched>(&sql, &plan.bindings, &self.deadline)?;
        let mut streams_max = FIRST_BATCH_STREAMS;
        loop {
            let (mut batch, mut ids, mut indexes) =
                (Batch::default(), Vec::new(), HashMap::default());
            let has_more = cursor.read(&self.deadline, |row| {
                batch.stream.push(*indexes.entry(row.stream).or_insert_with(|| {
                    ids.push(row.stream);
                    ids.len() as u32 - 1
                }));
                row.add_to(&mut batch, columns);
                if batch.len() < BATCH_ROWS
                    && batch.bytes() < BATCH_BYTES
                    && ids.len() < streams_max
                {
                    Continue(())
                } else {
                    Break(())
                }
            })?;
            batch.streams = Arc::new(self.streams(*signal, &ids)?);
            let mut size = ByteBudget::new(usize::MAX);
            batch.streams.iter().for_each(|stream| _ = size.admits_stream(stream));
            let fitting = BATCH_BYTES * ids.len() / size.offered().max(1);
            streams_max = fitting.min(BATCH_STREAMS_GROWTH * streams_max).max(2);
            if plan.is_stale {
                inference::apply_but_for_times(*signal, &mut batch);
            }
            if !batch.is_empty() && take(batch)?.is_break() || !has_more {
                return Ok(());
            }
        }
    }

    /// Runs a statement that lists stream ids.
    pub fn ids(&self, sql: &str, bindings: &Bindings) -> Result<Vec<u64>> {
        let (mut cursor, mut ids) =
            (self.store.connection.select::<u64>(sql, bindings, &self.deadline)?, Vec::new());
        while cursor.read(&self.deadline, |id| {
            ids.push(id);
            if ids.len() % BATCH_ROWS == 0 { Break(()) } else { Continue(()) }
        })? {
            self.memory.hold(ids.len() * size_of::<Stream>())?;
        }
        Ok(ids)
    }

    /// Lists the selected series: from the stream lists of whole hours, and from rows at the edges.
    pub fn series(&self, selection: &Selection) -> Result<Vec<Arc<Stream>>> {
        let Selection { signal, range, filter } = selection;
        let hours =
            TimeRange { from: range.from.saturating_add(HOUR - 1) / HOUR, to: range.to / HOUR };
        let (mut found, mut edges) = (HashMap::default(), vec![*range]);
        let mut size = ByteBudget::new(usize::MAX);
        if hours.from < hours.to && !self.store.scan_only && !self.store.is_stale(*signal, *range) {
            let streams = self.streams(*signal, &self.present(*signal, hours, filter)?)?;
            let left =
                Vec::from_iter(streams.iter().filter_map(|it| Some((it, filter.for_stream(it)?))));
            if left.iter().all(|(_, rest)| rest.is_trivial()) {
                found
                    .extend(left.into_iter().map(|(stream, _)| (stream.lineage(), stream.clone())));
                edges = vec![
                    TimeRange { to: hours.from * HOUR, ..*range },
                    TimeRange { from: hours.to * HOUR, ..*range },
                ];
            }
        }
        for range in edges.into_iter().filter(|edge| edge.from < edge.to) {
            let plan = self.plan(&Selection { range, ..selection.clone() })?;
            let one_each = if plan.is_exact { "LIMIT 1 BY stream" } else { "" };
            self.each_batch(&plan, Columns::NONE, one_each, &mut |batch| {
                for stream in (0..batch.len()).map(|row| batch.stream_of(row)) {
                    if found.insert(stream.lineage(), stream.clone()).is_none() {
                        size.admits_stream(stream);
                    }
                }
                self.memory.hold(size.offered()).map(Continue)
            })?;
        }
        Ok(found.into_values().collect())
    }

    /// Reads one page. The reader's own deadline is later, so that the first step is always taken.
    pub fn scan(&self, scan: &Scan, deadline: &Deadline) -> Result<Page> {
        let horizon = scan.horizon.map_or_else(|| self.horizon(scan), Ok)?;
        let (found, budget) = (Vec::new(), ByteBudget::new(self.memory.answer_bytes()));
        let mut page = PageBuilder { found, rows: 0, budget, is_full: false, reached: scan.after };
        let outcome = if scan.floor < horizon {
            self.fill(scan, horizon, deadline, &mut page)
        } else {
            Ok(())
        };
        let partial = match outcome {
            Err(ReadError::Stopped(Stopped::TimedOut)) if page.reached != scan.after => {
                !page.is_full
            }
            outcome => outcome.map(|()| false)?,
        };
        let rows = Batch::concat(&page.found);
        let last = page.rows.checked_sub(1).filter(|_| page.is_full).map(|row| rows.position(row));
        let cut = page.is_full && page.rows < scan.limit;
        Ok(Page { next: if partial { page.reached } else { last }, rows, horizon, partial, cut })
    }

    fn horizon(&self, scan: &Scan) -> Result<RowId> {
        let (connection, rows) = (&self.store.connection, scan.selection.signal.rows_name());
        let sql = format!(
            "SELECT toUInt64(max(last_id) + 1) FROM {} WHERE signal = '{rows}'",
            connection.table("periods")
        );
        let end = connection.all(&sql, &Bindings::default(), &self.deadline)?.pop().unwrap_or(0);
        Ok(match scan.floor {
            0 | RowId::MAX => end,
            floor => ids::at(time::now() - SETTLING).max(floor).min(end),
        })
    }

    /// Reads until it has found one row more than the page holds.
    fn fill(
        &self,
        scan: &Scan,
        horizon: RowId,
        deadline: &Deadline,
        page: &mut PageBuilder,
    ) -> Result<()> {
        let mut plan = self.plan(&scan.selection)?;
        plan.conditions.push(format!("id >= {} AND id < {horizon}", scan.floor));
        let scan = &Scan { selection: plan.selection.clone(), ..scan.clone() };
        let is_search = |filter: &&Filter| {
            matches!(
                filter,
                Filter::Compare(Field::Body | Field::Searched | Field::Attribute(..), _)
            )
        };
        let is_search = scan.floor == 0 && scan.selection.filter.leaves().iter().any(is_search);
        let (mut width, mut asked) = (if is_search { HOUR } else { Nanos::MAX }, scan.limit + 1);
        let (order, sign) =
            if scan.direction == Direction::Forward { ("ASC", '>') } else { ("DESC", '<') };
        while let Some((slice, end)) = next_slice(scan, page.reached, width) {
            if page.reached != scan.after {
                deadline.check()?;
            }
            let beyond = page.reached.map_or("true".into(), |Position { time, id }| {
                format!("(time {sign} {time} OR id {sign} {id})")
            });
            let rest = format!(
                "AND {} AND {beyond} ORDER BY time {order}, id {order} LIMIT {asked}",
                within(slice)
            );
            let mut seen = 0;
            self.each_unchecked(&plan, scan.columns, &rest, &mut |batch| {
                (seen, page.reached) = (seen + batch.len(), Some(batch.position(batch.len() - 1)));
                let batch = checked(&plan, batch);
                let fits = |row: &usize| page.budget.admits_row(&batch, *row, scan.repeats());
                let rows = (0..batch.len()).take(scan.limit - page.rows).take_while(fits);
                let rows = Vec::from_iter(rows.map(|row| row as u32));
                page.is_full |= rows.len() < batch.len();
                page.rows += rows.len();
                // `concat` drops the streams of the rows that are left out.
                page.found.push(Batch::concat([&batch.take(&rows)]));
                self.memory.hold_page(page.budget.offered())?;
                Ok(if page.is_full && seen < asked { Break(()) } else { Continue(()) })
            })?;
            if page.is_full || seen < asked && is_last(scan, slice) {
                break;
            } else if seen < asked {
                (page.reached, width) = (Some(end), width.saturating_mul(SLICE_GROWTH));
            } else {
                asked = ASKED_MAX.min(8 * asked);
            }
        }
        Ok(())
    }
}

/// The scan's next unfinished slice of time, and the position that marks it as finished.
fn next_slice(
    scan: &Scan,
    reached: Option<Position>,
    width: Nanos,
) -> Option<(TimeRange, Position)> {
    let range = scan.selection.range;
    Some(match scan.direction {
        Direction::Forward => {
            let from = reached.map_or(range.from, |it| it.time.max(range.from));
            let slice = range.overlap(TimeRange { from, to: from.saturating_add(width) })?;
            (slice, Position { time: slice.to - 1, id: RowId::MAX })
        }
        Direction::Backward => {
            let to = reached.map_or(range.to, |it| it.time.saturating_add(1).min(range.to));
            let slice = range.overlap(TimeRange { from: to.saturating_sub(width), to })?;
            (slice, Position { time: slice.from, id: 0 })
        }
    })
}

fn is_last(scan: &Scan, slice: TimeRange) -> bool {
    match scan.direction {
        Direction::Forward => slice.to == scan.selection.range.to,
        Direction::Backward => slice.from == scan.selection.range.from,
    }
}

/// Drops the rows that a plan's SQL let through although they do not match, or are erased.
fn checked(plan: &SqlPlan, mut batch: Batch) -> Batch {
    if plan.is_exact {
        return batch;
    }
    erasing::apply(&plan.erasures, plan.selection.signal, &mut batch);
    batch.take(&Vec::from_iter(plan.selection.filter.rows_in(&batch).map(|row| row as u32)))
}
