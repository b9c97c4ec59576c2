//! Periods, which partition every table, and the rules by which each one's data was derived.
//!
//! A period's key holds the revision of its writers' rules, so copies with different rules never
//! share one. A rebuild keeps the key, and records the new revision in a row of `sources`.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::connection::{Bindings, Connection};
use super::ids;
use crate::model::time::{HOUR, SECOND};
use crate::model::{Nanos, PerSignal, Signal, TimeRange};
use crate::storage::retention::Extent;
use crate::storage::versions::Versions;
use crate::storage::{Erasure, Policy, StorageError};

/// A key is the Unix second at which the period ends, plus this much for each revision.
const KEY_PER_REVISION: u64 = 1_000_000_000_000;
/// The id in `sources` of a rebuild's record. The retention policy has 0.
pub const RECORD_ID: u64 = 1;

#[derive(Clone, Copy)]
pub struct Period {
    pub signal: Signal,
    pub key: u64,
    pub rows: u64,
    pub arrivals: TimeRange,
    /// Whether it waits for an erasure.
    pub is_erasing: bool,
    /// The revision and the number of rows of its last rebuild.
    rebuilt: Option<(u64, u64)>,
}

/// The record of a period's last rebuild. It holds only while the period has that many rows.
#[derive(Serialize, Deserialize)]
pub struct Rebuilt {
    pub revision: u64,
    pub rows: u64,
    /// The ids of the erasures that it made.
    #[serde(default)]
    pub erased: Vec<Nanos>,
}

pub type Erasures = Arc<[Arc<Erasure>]>;

#[derive(Default)]
pub struct Periods(Mutex<Listed>);

#[derive(Default)]
struct Listed {
    periods: Vec<Period>,
    /// The times of the rows in the stale periods.
    stale: PerSignal<Option<TimeRange>>,
    erasures: Erasures,
    /// Whether an erasure has been added since the periods were listed.
    is_outdated: bool,
}

/// How often the versions of a signal's rules have been raised, up to this build.
pub fn current_revision(signal: Signal) -> u64 {
    Versions::current(signal).revision()
}

/// The period into which this build writes the rows that come at `arrival`.
pub fn key_at(signal: Signal, arrival: Nanos, length: Nanos) -> u64 {
    let seconds = (length / SECOND).max(1);
    current_revision(signal) * KEY_PER_REVISION
        + ((arrival / SECOND / seconds + 1) * seconds) as u64
}

/// The partition of `table` that holds a signal's period, as `ALTER TABLE` names it.
pub fn partition(table: &str, signal: Signal, key: u64) -> String {
    let rows = signal.rows_name();
    if table == rows { key.to_string() } else { format!("('{rows}', {key})") }
}

/// The last arrivals of each signal's periods, as the retention policy takes them.
pub fn extents(periods: &[Period]) -> PerSignal<Extent> {
    PerSignal::from_fn(|signal| {
        let own = periods.iter().filter(|period| period.signal == signal);
        let lasts = own.map(|period| TimeRange::at(period.arrivals.to));
        Extent { arrivals: lasts.reduce(TimeRange::hull), bytes: 0 }
    })
}

impl Period {
    pub fn end(&self) -> Nanos {
        ((self.key % KEY_PER_REVISION) as Nanos).saturating_mul(SECOND)
    }

    /// Whether retention will drop it within `margin` from now. Its arrivals count beside its end,
    /// which may lie beyond a jump of the clock.
    pub fn is_due(&self, policy: &Policy, margin: Nanos) -> bool {
        let age = policy.retention().age[self.signal];
        let times = [self.arrivals.from, self.arrivals.to, self.end()];
        times.into_iter().all(|time| policy.is_due(time - margin, age))
    }

    /// The newest rules that any of its derived data may follow.
    pub fn revision(&self) -> u64 {
        self.rebuilt.map_or(self.key / KEY_PER_REVISION, |(revision, _)| revision)
    }

    pub fn is_rebuilt(&self) -> bool {
        self.rebuilt.is_some()
    }

    pub fn is_stale(&self) -> bool {
        self.revision() != current_revision(self.signal)
            || self.rebuilt.is_some_and(|(_, rows)| rows != self.rows)
            || self.is_erasing
    }
}

impl Periods {
    pub fn last_listed(&self) -> Vec<Period> {
        self.0.lock().periods.clone()
    }

    pub fn stale_times(&self, signal: Signal) -> Option<TimeRange> {
        let listed = self.0.lock();
        if listed.is_outdated { Some(TimeRange::ALL) } else { listed.stale[signal] }
    }

    pub fn erasures(&self) -> Erasures {
        self.0.lock().erasures.clone()
    }

    /// Replaces the erasures. If one is new, every period is stale until the next listing.
    pub fn set_erasures(&self, erasures: &[Arc<Erasure>]) {
        let listed = &mut *self.0.lock();
        let is_known = |new: &Arc<Erasure>| listed.erasures.iter().any(|old| old.id == new.id);
        let has_new = !erasures.iter().all(is_known);
        if has_new || erasures.len() != listed.erasures.len() {
            (listed.erasures, listed.is_outdated) =
                (erasures.into(), listed.is_outdated || has_new);
        }
    }

    pub fn has_erased(&self, erasure: &Erasure) -> bool {
        let listed = self.0.lock();
        let waits = |period: &Period| period.is_erasing && !erasure.rows[period.signal].is_empty();
        !listed.is_outdated && !listed.periods.iter().any(waits)
    }

    /// Lists the periods anew.
    pub fn refresh(&self, connection: &Connection) -> Result<Vec<Period>, StorageError> {
        let erasures = self.erasures();
        let (periods, mut stale) = (list(connection, &erasures)?, PerSignal::default());
        for signal in Signal::ALL {
            let own = periods.iter().filter(|it| it.signal == signal && it.is_stale());
            stale[signal] = times(connection, signal, &Vec::from_iter(own.map(|it| it.key)))?;
        }
        let listed = &mut *self.0.lock();
        if Arc::ptr_eq(&listed.erasures, &erasures) {
            *listed = Listed { periods: periods.clone(), stale, erasures, is_outdated: false };
        }
        Ok(periods)
    }
}

fn list(connection: &Connection, erasures: &[Arc<Erasure>]) -> Result<Vec<Period>, StorageError> {
    let sql = format!(
        "SELECT toUInt8(signal), period, toUInt64(sum(rows)), toUInt64(min(first_id)), \
         toUInt64(max(last_id)), any(resource) FROM {} AS counts \
         GLOBAL LEFT JOIN (SELECT signal, period, resource FROM {} FINAL WHERE id = {RECORD_ID}) \
         AS records USING (signal, period) GROUP BY signal, period \
         SETTINGS join_use_nulls = 0, do_not_merge_across_partitions_select_final = 1",
        connection.table("periods"),
        connection.table("sources"),
    );
    let listed: Vec<(u8, u64, u64, u64, u64, String)> =
        connection.ask(&sql, &Bindings::default())?;
    let periods = listed.into_iter().map(|(signal, key, rows, first_id, last_id, record)| {
        let (signal, rebuilt) =
            (Signal::ALL[usize::from(signal) - 1], serde_json::from_str::<Rebuilt>(&record).ok());
        let is_owed = |erasure: &Arc<Erasure>| {
            erasure.rows[signal].overlaps(&(first_id..last_id + 1))
                && rebuilt.as_ref().is_none_or(|it| !it.erased.contains(&erasure.id))
        };
        let [from, last] = [first_id, last_id].map(ids::arrival_of);
        Period {
            signal,
            key,
            rows,
            arrivals: TimeRange { from, to: last + 1 },
            is_erasing: erasures.iter().any(is_owed),
            rebuilt: rebuilt.as_ref().map(|it| (it.revision, it.rows)),
        }
    });
    Ok(periods.collect())
}

/// The whole hours that span these periods' rows. No rule has a say in a rollup's times.
fn times(
    connection: &Connection,
    signal: Signal,
    keys: &[u64],
) -> Result<Option<TimeRange>, StorageError> {
    if keys.is_empty() {
        return Ok(None);
    }
    let sql = format!(
        "SELECT min(start), max(start) FROM {} WHERE signal = '{}' AND period IN {keys:?} \
         AND level = {HOUR} HAVING uniqExact(period) = {}",
        connection.table("summaries"),
        signal.rows_name(),
        keys.len(),
    );
    let hours = connection.ask::<(Nanos, Nanos)>(&sql, &Bindings::default())?.pop();
    Ok(Some(
        hours.map_or(TimeRange::ALL, |(from, last)| TimeRange {
            from,
            to: last.saturating_add(HOUR),
        }),
    ))
}
