//! Turns the storage engine's answers into pages. Each answer serializes as its route's body.

mod attributes;
mod chart;
mod endpoints;
mod exceptions;
mod languages;
mod limits;
pub mod logql;
mod logs;
mod metrics;
mod paging;
pub mod promql;
mod services;
mod tail;
pub mod traceql;
mod traces;

pub use self::attributes::{AttributeKeys, AttributeValues};
pub use self::chart::default_step;
pub use self::endpoints::{EndpointChart, EndpointMetric, EndpointOrder, Endpoints};
pub use self::exceptions::Exceptions;
pub use self::languages::duration;
pub use self::limits::{AnswerLimits, Excess};
pub use self::logs::{LogVolume, Logs};
pub use self::metrics::{Agg, MetricChart, Metrics};
pub use self::paging::{Cursor, Paging};
pub use self::services::{Overview, Services};
pub use self::tail::{Arrivals, TailCursor};
pub use self::traces::Traces;
use crate::model::{
    Aggregate, Aggregation, Batch, Columns, Deadline, Dimension, Direction, Filter, Measure, Scan,
    Selection, Signal, Stopped, TimeRange,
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
    /// It has no meaning on these rows.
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
    fn aggregate(&self, aggregation: &Aggregation) -> Result<Aggregate> {
        Ok(self.engine.aggregate(aggregation, self.deadline)?)
    }

    /// Shows `take` every selected row, up to its first error.
    fn for_each_batch(
        &self,
        selection: &Selection,
        columns: Columns,
        mut take: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        self.engine.try_dump(selection, columns, self.deadline, |batch| take(&batch))
    }

    /// For answers that have no way to say that they are partial.
    fn first_rows(
        &self,
        selection: Selection,
        columns: Columns,
        direction: Direction,
        limit: usize,
    ) -> Result<Batch> {
        let scan = Scan::new(selection, columns, direction, limit);
        let page = self.engine.scan(&scan, self.deadline)?;
        if page.partial { Err(Stopped::TimedOut.into()) } else { Ok(page.rows) }
    }

    /// Those that have selected spans or logs, from the summaries where they serve.
    fn service_names(&self, selection: Selection) -> Result<Vec<String>> {
        let groups = self.aggregate(&by_service(selection))?;
        Ok(groups.keys().map(|group| group.facets.service.to_string()).collect())
    }
}

/// Counts by service, in the form that the summaries have.
fn by_service(selection: Selection) -> Aggregation {
    let measure =
        if selection.signal == Signal::Traces { Measure::Durations } else { Measure::Count };
    Aggregation::new(selection, measure).by([Dimension::Service])
}
