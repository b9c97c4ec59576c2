//! Selections of series: requests for points, a whole series at a time.

use std::fmt::Debug;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::rules::verbatim;
use super::{
    Descriptor, MetricDescriptor, MetricKind, Nanos, Parts, Samples, Series, SeriesTable, TimeRange,
};

/// What identifies a metric: the part of a descriptor that all of a series' points share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Metric {
    pub name: String,
    pub unit: String,
    pub kind: MetricKind,
    pub temporality: i32,
    pub monotonic: bool,
    /// Whether PromQL shows its name as it is.
    pub is_verbatim: bool,
}

impl From<&Descriptor> for Metric {
    fn from(Descriptor { name, metric, .. }: &Descriptor) -> Self {
        let &MetricDescriptor { kind, temporality, monotonic, .. } = metric;
        let (name, unit, is_verbatim) =
            (name.clone(), metric.unit.clone(), verbatim::is_mark(&metric.metadata));
        Self { name, unit, kind, temporality, monotonic, is_verbatim }
    }
}

impl From<Metric> for Descriptor {
    fn from(Metric { name, unit, kind, temporality, monotonic, is_verbatim }: Metric) -> Self {
        let metadata = is_verbatim.then(verbatim::mark).unwrap_or_default();
        let metric =
            MetricDescriptor { unit, metadata, kind, temporality, monotonic, ..<_>::default() };
        Self { name, metric, ..Self::default() }
    }
}

/// Says which series a query wants. It must answer alike for all the streams of a series.
pub trait SeriesFilter: Debug + Send + Sync {
    /// What to read of a metric's points, or `None` if none of its series is wanted.
    fn parts(&self, metric: &Metric) -> Option<Parts>;

    /// The wanted rows of a table, in order. They must be of wanted metrics.
    fn rows(&self, table: &SeriesTable) -> Vec<u32>;

    /// A key that is equal for the series that must be visited together.
    fn group(&self, series: Series) -> u64 {
        series.id()
    }
}

#[derive(Clone, Debug)]
pub struct SeriesSelection {
    pub range: TimeRange,
    pub filter: Arc<dyn SeriesFilter>,
    pub depth: Depth,
}

/// How much a selection finds out about each series that has a point in its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Nothing more. Series then come one by one, without samples, and in a repeatable order.
    Presence,
    Samples,
    /// The samples, and [`Selected::sender_since`].
    SamplesAndPast,
}

/// A series with its points in a range, by time and then arrival.
#[derive(Clone, Copy)]
pub struct Selected<'a> {
    pub series: Series<'a>,
    pub samples: &'a Samples,
    /// When its resource first sent any point, for a cumulative series that began in the range, and
    /// later than that. Any time over an hour before the series' first point may stand for an earlier one.
    pub sender_since: Option<Nanos>,
}

/// Takes each group of series, on several threads at once.
pub type SeriesVisitor<'a> = &'a (dyn Fn(&[Selected]) -> ControlFlow<()> + Sync);
