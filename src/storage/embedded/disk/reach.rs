//! The times that spans reach beyond their starts, by which they are stored and ordered.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{Batch, Exception, Nanos, Signal, TimeRange};

/// The reach of a partition's or a block's spans.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reach {
    pub last_end: Nanos,
    /// A range that holds the time of each exception, if there are any.
    pub thrown: Option<TimeRange>,
}

/// What a query asks of the reach. The default asks nothing.
#[derive(Clone, Copy, Default)]
pub struct WantedReach {
    pub min_end: Nanos,
    pub thrown: Option<TimeRange>,
}

impl Reach {
    pub fn of(spans: &Batch, rows: Range<usize>) -> Self {
        let throwing = rows.clone().filter(|row| !spans.details.get(*row).is_empty());
        let times = throwing.flat_map(|row| Exception::times(Signal::Traces, spans, row));
        let thrown = times.map(TimeRange::at).reduce(TimeRange::hull);
        Self { last_end: rows.map(|row| spans.end(row)).max().unwrap_or(0), thrown }
    }

    pub fn join(self, other: Self) -> Self {
        let thrown = self.thrown.into_iter().chain(other.thrown).reduce(TimeRange::hull);
        Self { last_end: self.last_end.max(other.last_end), thrown }
    }

    pub fn meets(self, wanted: WantedReach) -> bool {
        let has_thrown = |range| self.thrown.and_then(|own| own.overlap(range)).is_some();
        self.last_end >= wanted.min_end && wanted.thrown.is_none_or(has_thrown)
    }
}
