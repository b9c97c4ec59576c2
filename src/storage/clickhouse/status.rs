//! What the engine reports of its store.

use parking_lot::Mutex;

use super::periods::{self, Period};
use super::store::Store;
use crate::model::time::{self, HOUR};
use crate::model::{PerSignal, Signal, TimeRange};
use crate::storage::usage::{Amount, Usage};
use crate::storage::{Durability, EngineKind, History, Status, StorageError};

/// What ClickHouse's system tables last said, which is shown during an outage too.
#[derive(Clone, Default)]
pub struct DiskUsage {
    /// Bytes for each signal, on the node that was asked.
    bytes: Vec<(String, u64)>,
    is_merging: bool,
}

pub fn status(store: &Store, usage: &Mutex<DiskUsage>) -> Status {
    let connection = &store.connection;
    if !store.health.is_away() && store.periods.refresh(connection).is_ok() {
        // The period 0 holds only the retention policy.
        let parts = "SELECT extract(table || partition, 'spans|logs|points') AS signal, sum(bytes_on_disk) \
             FROM system.parts WHERE database = DATABASE AND active \
             AND NOT match(partition, '[, ]0[)]$') GROUP BY signal";
        let merges = "SELECT count() FROM system.merges WHERE database = DATABASE";
        // The user need not have the right to see these.
        let bytes = connection.ask_system(parts).unwrap_or_default();
        let is_merging = connection.ask_system::<u64>(merges).is_ok_and(|count| count != [0]);
        *usage.lock() = DiskUsage { bytes, is_merging };
    }
    let (periods, DiskUsage { bytes, is_merging }) =
        (store.periods.last_listed(), usage.lock().clone());
    let periods_of = |signal: Signal| periods.iter().filter(move |period| period.signal == signal);
    let rows_in = |counts: fn(&&Period) -> bool| {
        PerSignal::from_fn(|signal| periods_of(signal).filter(counts).map(|it| it.rows).sum())
    };
    let (policy, extents) = (store.policy.at(time::now()), periods::extents(&periods));
    let history = PerSignal::from_fn(|signal| {
        let oldest = periods_of(signal).map(|period| period.arrivals.from).min();
        let own = bytes.iter().find(|(own, _)| own == signal.rows_name());
        History {
            bytes: own.map_or(0, |(_, bytes)| *bytes),
            partitions: periods_of(signal).count(),
            ..History::new(signal, oldest, extents[signal], &policy)
        }
    });
    Status {
        engine: EngineKind::Clickhouse.name(),
        engine_version: connection.version.clone(),
        durability: Durability::Full,
        rows: rows_in(|_| true),
        disk_bytes: history.iter().map(|history| history.bytes).sum(),
        max_disk_bytes: None,
        free_disk_bytes: None,
        disk_reserve_bytes: None,
        disk_days_left: None,
        history,
        notices: policy.notices(&extents),
        damaged: Vec::new(),
        scrubbed_at: None,
        rows_to_rebuild: rows_in(|period| period.is_stale()),
        settled: !is_merging
            && store.periods.erasures().is_empty()
            && !periods.iter().any(Period::is_stale),
    }
}

/// Shares each signal's size on disk among its services, by their numbers of rows.
pub fn usage(store: &Store, status: &Status, range: TimeRange) -> Result<Usage, StorageError> {
    let (periods, mut usage) = (store.periods.last_listed(), Usage::default());
    let sql = format!(
        "SELECT toUInt8(signal), period, toString(service), toUInt64(sum(rows)) FROM {} \
         WHERE level = {HOUR} GROUP BY signal, period, service",
        store.connection.table("summaries")
    );
    let counts: Vec<(u8, u64, String, u64)> = store.connection.ask(&sql, &Default::default())?;
    for (signal, key, service, rows) in counts {
        let (signal, rows) = (Signal::ALL[usize::from(signal) - 1], rows as f64);
        let row_bytes = status.history[signal].bytes as f64 / status.rows[signal].max(1) as f64;
        if let Some(period) = periods.iter().find(|it| (it.signal, it.key) == (signal, key)) {
            let amount = Amount { rows, bytes: rows * row_bytes };
            usage.add((service.into(), signal), amount, period.arrivals, range);
        }
    }
    Ok(usage)
}
