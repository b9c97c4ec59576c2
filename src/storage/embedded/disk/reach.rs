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
    /// The most that a span's end, or the time of one of its exceptions, differs from its start.
    pub delay: Nanos,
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
        let of_row = |row| {
            Exception::times(Signal::Traces, spans, row).map(move |time| Self {
                last_end: 0,
                thrown: Some(TimeRange::at(time)),
                delay: (time - spans.time[row]).abs(),
            })
        };
        let last_end = rows.clone().map(|row| spans.end(row)).max().unwrap_or(0);
        let delay = rows.map(|row| spans.elapsed(row)).max().unwrap_or(0);
        throwing.flat_map(of_row).fold(Self { last_end, thrown: None, delay }, Self::join)
    }

    pub fn join(self, other: Self) -> Self {
        let thrown = self.thrown.into_iter().chain(other.thrown).reduce(TimeRange::hull);
        Self {
            last_end: self.last_end.max(other.last_end),
            thrown,
            delay: self.delay.max(other.delay),
        }
    }

    /// The part of `starts` in which the wanted spans may have started, if there may be any.
    pub fn narrow(self, starts: TimeRange, wanted: WantedReach) -> Option<TimeRange> {
        let near = |TimeRange { from, to }| TimeRange {
            from: from.saturating_sub(self.delay),
            to: to.saturating_add(self.delay),
        };
        let starts = starts.overlap(near(TimeRange { from: wanted.min_end, to: Nanos::MAX }))?;
        starts.overlap(wanted.thrown.map_or(starts, near)).filter(|_| self.meets(wanted))
    }

    pub fn meets(self, wanted: WantedReach) -> bool {
        let has_thrown = |range| self.thrown.and_then(|own| own.overlap(range)).is_some();
        self.last_end >= wanted.min_end && wanted.thrown.is_none_or(has_thrown)
    }
}
