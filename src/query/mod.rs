//! Turns the storage engine's answers into pages. Each answer serializes as its route's body.

mod chart;
mod completion;
pub mod conditions;
mod endpoints;
mod exceptions;
mod groups;
mod languages;
mod limits;
pub mod logql;
mod logs;
mod metrics;
mod paging;
pub mod promql;
mod readings;
pub mod search;
mod series;
mod services;
mod tail;
mod top;
mod trace_search;
pub mod traceql;
mod traces;
mod vitals;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashSet;

pub use self::chart::default_step;
pub use self::completion::{AttributeKeys, AttributeValues};
pub use self::endpoints::{EndpointChart, EndpointMetric, EndpointOrder, Endpoints};
pub use self::exceptions::{ExceptionSearch, Exceptions};
pub use self::groups::{GroupMeasure, GroupRequest, Groups, Patterns};
pub use self::languages::duration;
pub use self::limits::{AnswerLimits, Excess};
pub use self::logs::{LogVolume, Logs};
pub use self::metrics::{Agg, ChartRequest, MetricChart, Metrics};
pub use self::paging::{Cursor, Paging, TailCursor};
pub use self::readings::{MetricQuery, Readings};
pub use self::services::{Overview, Services};
pub use self::tail::Arrivals;
pub use self::traces::Traces;
use crate::model::{
    Aggregate, Aggregation, Batch, ByteBudget, Columns, Deadline, Direction, Filter, Scan,
    Selection, Signal, Stopped, Stream, TimeRange,
};
use crate::storage::{ReadError, StorageEngine};

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Excess(#[from] Excess),
    #[error("{0:?} is not a histogram, so it has no percentiles")]
    NotAHistogram(String),
    /// A query language's text is malformed, or asks for what is not supported.
    #[error("{0}")]
    Syntax(String),
    /// The query is valid, but cannot be evaluated on these rows.
    #[error("{0}")]
    Evaluation(String),
}

impl From<Stopped> for QueryError {
    fn from(stopped: Stopped) -> Self {
        Self::Read(stopped.into())
    }
}

type Result<T> = std::result::Result<T, QueryError>;

/// The queries of one request.
pub struct Queries<'a> {
    pub engine: &'a dyn StorageEngine,
    pub deadline: &'a Deadline,
    pub limits: AnswerLimits,
    /// Set once anything is left out of the answer for its size.
    pub cut: &'a AtomicBool,
}

/// The rows that a request asks about, before a signal is chosen.
#[derive(Clone, Debug)]
pub struct Subject {
    pub range: TimeRange,
    pub filter: Filter,
}

impl Subject {
    pub fn and(self, filter: impl Into<Option<Filter>>) -> Self {
        Self { filter: self.filter.and(filter), ..self }
    }

    pub fn of(&self, signal: Signal) -> Selection {
        Selection { signal, range: self.range, filter: self.filter.clone() }
    }
}

impl Queries<'_> {
    pub fn is_cut(&self) -> bool {
        self.cut.load(Ordering::Relaxed)
    }

    fn mark_cut_if(&self, is_cut: bool) {
        self.cut.fetch_or(is_cut, Ordering::Relaxed);
    }

    /// The bytes that one answer may take.
    pub fn answer_budget(&self) -> ByteBudget {
        ByteBudget::new(self.engine.reserve_memory(self.deadline).answer_bytes())
    }

    /// Whether `budget` admits `bytes` more. If it does not, the answer is marked as cut.
    pub fn fits(&self, budget: &mut ByteBudget, bytes: usize) -> bool {
        let fits = budget.admits(bytes);
        self.mark_cut_if(!fits);
        fits
    }

    fn aggregate(&self, aggregation: &Aggregation) -> Result<Aggregate> {
        Ok(self.engine.aggregate(aggregation, self.deadline)?)
    }

    /// Calls `take` on every selected row, in batches, up to its first error.
    fn for_each_batch(
        &self,
        selection: &Selection,
        columns: Columns,
        mut take: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        self.engine.try_scan_all(selection, columns, self.deadline, |batch| take(&batch))
    }

    /// Calls `see` on a stream of each selected source, until it gives `false`.
    ///
    /// If they are too many to hold at once, they are taken from the rows.
    fn for_each_source(
        &self,
        selection: &Selection,
        mut see: impl FnMut(&Stream) -> Result<bool>,
    ) -> Result<()> {
        match self.engine.series(selection, self.deadline) {
            Err(ReadError::TooLarge { .. }) => {}
            all => {
                let mut all = all?;
                // Sort, so that an answer which is cut is the same each time, and can be paged.
                all.sort_unstable_by_key(|stream| stream.lineage());
                let ended = all.iter().map(|it| see(it)).find(|more| !matches!(more, Ok(true)));
                return ended.transpose().map(drop);
            }
        }
        const SEEN_BYTES: usize = 16;
        let (mut seen, mut outcome) = (HashSet::default(), Ok(true));
        let mut budget = ByteBudget::new(self.engine.reserve_memory(self.deadline).limit() / 8);
        self.engine.scan_all(selection, Columns::NONE, self.deadline, &mut |batch| {
            for stream in (0..batch.len()).map(|row| batch.stream_of(row)) {
                if seen.insert(stream.lineage()) {
                    outcome = see(stream).map(|more| more && self.fits(&mut budget, SEEN_BYTES));
                    if !matches!(outcome, Ok(true)) {
                        return ControlFlow::Break(());
                    }
                }
            }
            ControlFlow::Continue(())
        })?;
        outcome.map(drop)
    }

    /// The first `limit` rows, or as many as fit. For answers that have no cursor to go on with.
    fn first_rows(
        &self,
        selection: Selection,
        columns: Columns,
        direction: Direction,
        limit: usize,
    ) -> Result<Batch> {
        let scan = Scan::new(selection, columns, direction, limit);
        let page = self.engine.scan(&scan, self.deadline)?;
        self.mark_cut_if(page.cut);
        if page.partial { Err(Stopped::TimedOut.into()) } else { Ok(page.rows) }
    }
}
