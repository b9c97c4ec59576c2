//! A store in a ClickHouse server or cluster, which any number of processes may share.
//!
//! Rows are kept as the embedded engines keep them, beside columns that are derived from them in
//! Rust, such as a duration's bucket. ClickHouse filters and aggregates whatever those columns
//! decide exactly. The rest is decided here, by the code that the other engines use.

mod aggregate;
mod condition;
mod connection;
mod convert;
mod dictionary;
mod erasing;
mod exceptions;
mod expiry;
mod health;
mod ids;
mod migration;
mod periods;
mod reach;
mod read;
mod rebuild;
mod rows;
mod schema;
mod settings;
mod status;
mod store;
mod upkeep;
mod views;
mod write;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use parking_lot::Mutex;

use self::connection::Connection;
pub use self::connection::{Address, Name};
pub use self::migration::statements;
use self::settings::SettingsTable;
use self::status::DiskUsage;
use self::store::Store;
use self::upkeep::Upkeep;
use super::memory::MemoryReservation;
use super::select::{RowSink, SelectFromRows};
use super::{
    Eraser, Erasure, Maintenance, Options, ReadError, ReplicaSource, SettingsStore, Status,
    StorageEngine, StorageError, Usage, WriteError, traces,
};
use crate::model::{
    Aggregate, Aggregation, Batch, Columns, Deadline, Page, RowId, Scan, Selection,
    SeriesSelection, SeriesVisitor, Signal, Stream, TimeRange, TraceId, time,
};

pub struct ClickHouse {
    store: Arc<Store>,
    upkeep: Mutex<Option<Upkeep>>,
    usage: Mutex<DiskUsage>,
}

impl ClickHouse {
    /// Makes the database and its tables if they are not there.
    pub fn open(address: &Address, options: &Options) -> Result<Self, StorageError> {
        let connection = Connection::open(address)?;
        migration::ensure(&connection)?;
        let store = Arc::new(Store::new(connection, options));
        Ok(Self { store, upkeep: Mutex::default(), usage: Mutex::default() })
    }

    pub fn settings(&self) -> Arc<dyn SettingsStore> {
        Arc::new(SettingsTable(self.store.clone()))
    }

    /// Starts to apply retention, to rebuild stale periods, and to watch whether ClickHouse
    /// answers.
    pub fn start_upkeep(&self, options: &Options) -> Result<(), StorageError> {
        self.store.resume_policy(options)?;
        *self.upkeep.lock() = Some(Upkeep::start(self.store.clone())?);
        Ok(())
    }
}

impl StorageEngine for ClickHouse {
    fn write(&self, signal: Signal, batches: &[Batch]) -> Result<usize, WriteError> {
        Ok(self.store.write(signal, batches, time::now())?)
    }

    fn scan(&self, scan: &Scan, deadline: &Deadline) -> Result<Page, ReadError> {
        self.store.reader(&deadline.with_grace()).scan(scan, deadline)
    }

    fn scan_all(
        &self,
        selection: &Selection,
        columns: Columns,
        deadline: &Deadline,
        sink: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        let reader = self.store.reader(deadline);
        let plan = reader.plan(selection)?;
        reader.each_batch(&plan, columns, "", &mut |batch| Ok(sink(batch)))
    }

    fn scan_parallel(
        &self,
        selection: &Selection,
        columns: Columns,
        deadline: &Deadline,
        sink: &(dyn Fn(Batch) -> Result<(), ReadError> + Sync),
    ) -> Result<(), ReadError> {
        <dyn StorageEngine>::try_scan_all(self, selection, columns, deadline, sink)
    }

    fn aggregate(
        &self,
        aggregation: &Aggregation,
        deadline: &Deadline,
    ) -> Result<Aggregate, ReadError> {
        self.store.reader(deadline).aggregate(aggregation)
    }

    fn traces(
        &self,
        ids: &[TraceId],
        columns: Columns,
        deadline: &Deadline,
    ) -> Result<Batch, ReadError> {
        traces::collect(ids, &self.reserve_memory(deadline), |spans, sink| {
            self.scan_parallel(spans, columns, deadline, sink)
        })
    }

    fn select(
        &self,
        selection: &SeriesSelection,
        deadline: &Deadline,
        visit: SeriesVisitor,
    ) -> Result<(), ReadError> {
        let read = |rows: &Selection, columns, sink: RowSink| {
            let reader = self.store.reader(deadline);
            reader.each_batch(
                &reader.plan(rows)?,
                columns,
                "ORDER BY series, time, id",
                &mut |batch| Ok(sink(batch)),
            )
        };
        SelectFromRows { engine: self, selection, deadline, visit }.run(read, true)
    }

    fn series(
        &self,
        selection: &Selection,
        deadline: &Deadline,
    ) -> Result<Vec<Arc<Stream>>, ReadError> {
        self.store.reader(deadline).series(selection)
    }

    fn reserve_memory(&self, deadline: &Deadline) -> MemoryReservation {
        self.store.queries.reserve_memory(deadline)
    }

    fn status(&self) -> Status {
        status::status(&self.store, &self.usage)
    }
}

impl Maintenance for ClickHouse {
    fn write_health(&self) -> Option<WriteError> {
        self.store.health.write_health().map(WriteError::Unavailable)
    }

    fn backup_source(&self) -> Option<Arc<dyn ReplicaSource>> {
        None
    }

    fn usage(&self, range: TimeRange) -> Result<Usage, StorageError> {
        status::usage(&self.store, &self.status(), range)
    }

    fn close(&self) -> Result<(), StorageError> {
        drop(self.upkeep.lock().take());
        Ok(())
    }
}

impl Eraser for ClickHouse {
    fn prepare_erasure(&self, _: Signal) -> Result<Vec<Range<RowId>>, StorageError> {
        match self.store.connection.cluster()? {
            None => Ok(Vec::new()),
            Some(_) => Err(StorageError::new(
                "rows cannot be rewritten on a ClickHouse cluster, only on a single server",
            )),
        }
    }

    fn set_erasures(&self, erasures: &[Arc<Erasure>]) {
        self.store.periods.set_erasures(erasures);
    }

    fn has_erased(&self, erasure: &Erasure) -> bool {
        self.store.periods.has_erased(erasure)
    }
}
