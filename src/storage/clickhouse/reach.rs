//! Finds when the spans started that end or throw in some range.
//!
//! A selection of those has no bound on its spans' starts, by which the table is ordered. Finding
//! that bound first spares reading, and listing the streams of, all earlier hours.

use super::condition::within;
use super::schema::END;
use super::store::SqlReader;
use crate::model::{IndexHint, Nanos, Selection, Signal, TimeRange};
use crate::storage::ReadError;

type Result<T> = std::result::Result<T, ReadError>;

impl SqlReader<'_> {
    /// The part of a selection's range in which it can have rows. It may be empty.
    pub fn row_times(&self, Selection { signal, range, filter }: &Selection) -> Result<TimeRange> {
        let mut times = Some(*range);
        if *signal == Signal::Traces && !self.store.scan_only {
            for hint in filter.index_hints(*signal) {
                let own = match hint {
                    IndexHint::MinEnd(least) => self.starts_of_running(least, range.to)?,
                    IndexHint::Exception(exceptions) => {
                        self.starts_of_throwing(exceptions.range)?
                    }
                    _ => continue,
                };
                times = times.zip(own).and_then(|(times, own)| times.overlap(own));
            }
        }
        Ok(times.unwrap_or(TimeRange { from: 0, to: 0 }))
    }

    /// The starts of the spans that start before `to`, and end at `min_end` or later.
    fn starts_of_running(&self, min_end: Nanos, to: Nanos) -> Result<Option<TimeRange>> {
        self.hull("time", "spans", &format!("time < {to} AND {END} >= {min_end}"))
    }

    fn starts_of_throwing(&self, range: TimeRange) -> Result<Option<TimeRange>> {
        let known =
            self.hull("row_time", "throws", &format!("signal = 'spans' AND {}", within(range)))?;
        // A stale period may be missing from that table. Its spans are taken to throw while they run.
        let stale = self.store.periods.stale_times(Signal::Traces);
        let running = stale.map(|it| self.starts_of_running(range.from, range.to.min(it.to)));
        Ok(known.into_iter().chain(running.transpose()?.flatten()).reduce(TimeRange::hull))
    }

    fn hull(&self, column: &str, table: &str, condition: &str) -> Result<Option<TimeRange>> {
        let (connection, table) = (&self.store.connection, self.store.connection.table(table));
        let sql = format!(
            "SELECT min({column}), max({column}) FROM {table} WHERE {condition} HAVING count() > 0"
        );
        let found =
            connection.all::<(Nanos, Nanos)>(&sql, &Default::default(), &self.deadline)?.pop();
        Ok(found.map(|(first, last)| TimeRange::at(first).hull(TimeRange::at(last))))
    }
}
