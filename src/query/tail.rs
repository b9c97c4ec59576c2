//! The logs that were stored since a reader last asked.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::logs::{self, Log};
use super::{Queries, Result, Subject};
use crate::model::{Batch, Columns, Direction, RowId, Scan, Signal};

/// The first row that a reader has not been offered. It goes by arrival, so a late log is new too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TailCursor(pub(super) RowId);

impl TailCursor {
    /// Beyond every row, so that asking only finds where the logs end.
    pub const END: Self = Self(RowId::MAX);
}

impl Display for TailCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:x}", self.0)
    }
}

impl FromStr for TailCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let id = RowId::from_str_radix(text, 16);
        id.map(Self).map_err(|_| "pass a tail_cursor or an event's id as it was given")
    }
}

pub struct Arrivals {
    /// Newest first.
    rows: Batch,
    /// Older ones may have matched too.
    pub skipped: bool,
    pub next: TailCursor,
}

impl Arrivals {
    /// Oldest first.
    pub fn logs(&self) -> impl Iterator<Item = Log> {
        (0..self.rows.len()).rev().map(|row| logs::log(&self.rows, row))
    }
}

impl Queries<'_> {
    /// The newest `limit` of them.
    pub fn arrivals(&self, subject: &Subject, since: TailCursor, limit: usize) -> Result<Arrivals> {
        let all = Scan::new(subject.of(Signal::Logs), Columns::ALL, Direction::Backward, limit);
        let scan = Scan { floor: since.0, ..all };
        let page = self.engine.scan(&scan, self.deadline)?;
        Ok(Arrivals {
            skipped: page.next.is_some(),
            next: TailCursor(page.horizon),
            rows: page.rows,
        })
    }
}
