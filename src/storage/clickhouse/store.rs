//! The state that reads, writes and background jobs share.

use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};

use super::connection::Connection;
use super::health::Health;
use super::periods::Periods;
use super::write::Writer;
use crate::model::{Batch, Deadline, Nanos, PerSignal, Signal, Stream, TimeRange};
use crate::storage::memory::{MemoryPool, MemoryReservation};
use crate::storage::retention::PolicyRecord;
use crate::storage::{Options, StorageError};

pub struct Store {
    pub connection: Connection,
    pub policy: PolicyRecord,
    pub periods: Periods,
    pub health: Health,
    pub scan_only: bool,
    pub queries: Arc<MemoryPool>,
    /// Streams by id, each with its size in memory. An id is a hash, so no entry goes out of date.
    pub streams: PerSignal<Cache<u64, (Arc<Stream>, u64), ByBytes>>,
    writers: PerSignal<Mutex<Writer>>,
}

/// One call's access to the store, with its limits on time and memory.
pub struct SqlReader<'a> {
    pub store: &'a Store,
    pub deadline: Deadline,
    pub memory: MemoryReservation,
}

#[derive(Clone)]
pub struct ByBytes;

impl Weighter<u64, (Arc<Stream>, u64)> for ByBytes {
    fn weight(&self, _: &u64, (_, bytes): &(Arc<Stream>, u64)) -> u64 {
        *bytes
    }
}

impl Store {
    pub fn new(connection: Connection, options: &Options) -> Self {
        let bytes = options.cache_bytes / Signal::ALL.len();
        Self {
            connection,
            policy: PolicyRecord::new(&options.retention),
            periods: Periods::default(),
            health: Health::default(),
            scan_only: options.scan_only,
            queries: MemoryPool::new(options.query_bytes),
            streams: PerSignal::from_fn(|_| {
                Cache::with_weighter(bytes >> 10, bytes as u64, ByBytes)
            }),
            writers: PerSignal::from_fn(|_| Mutex::new(Writer::new(options.cache_bytes))),
        }
    }

    pub fn reader(&self, deadline: &Deadline) -> SqlReader<'_> {
        SqlReader {
            store: self,
            deadline: deadline.clone(),
            memory: self.queries.reserve_memory(deadline),
        }
    }

    /// Stores batches as having come at `arrival`, and counts the new rows.
    pub fn write(
        &self,
        signal: Signal,
        batches: &[Batch],
        arrival: Nanos,
    ) -> Result<usize, StorageError> {
        let period_length = self.policy.retention().span_max(signal);
        let outcome = self.writers[signal].lock().write(
            &self.connection,
            signal,
            batches,
            arrival,
            period_length,
        );
        self.health.note_write(outcome.clone().err());
        outcome
    }

    /// Whether a row in `range` may have derived data that follows other rules than this build's.
    pub fn is_stale(&self, signal: Signal, range: TimeRange) -> bool {
        self.periods.stale_times(signal).is_some_and(|stale| stale.overlap(range).is_some())
    }
}
