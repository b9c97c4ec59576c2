//! All that the embedded engines share.
//!
//! Each signal is a row of partitions, cut by arrival. The newest, the head, takes commits; a full
//! one is sealed in the background and never changes again. A [`Database`] only stores and returns
//! columns. Filtering and aggregation happen here, once, so that the engines cannot disagree.

mod by_series;
mod cache;
mod catalog;
mod data_dir;
pub mod database;
mod derived;
mod dictionary;
mod files;
mod head;
mod interner;
mod intervals;
mod lane;
mod merge;
mod partition;
mod read;
mod seal;
mod sieves;
mod tables;
mod tally;
#[cfg(test)]
mod tests;
mod worker;
mod zones;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;

use self::cache::Cache;
pub use self::data_dir::DataDir;
pub use self::database::Database;
use self::lane::Lane;
use self::read::{Query, Share};
use self::worker::Worker;
use super::{EngineKind, Fault, Options, ReadError, Status, StorageEngine, WriteError};
use crate::model::{
    Aggregate, Aggregation, Batch, Columns, Deadline, Page, PerSignal, Scan, Selection, Signal,
    Stream, TraceId,
};

/// Rows in a block of a full-sized partition: enough to compress well, and few enough to read in a
/// millisecond or two.
const BLOCK_ROWS_MAX: u32 = 8192;

pub struct Partitioned {
    /// Taken when the store closes.
    worker: Mutex<Option<Worker>>,
    store: Arc<Store>,
}

struct Store {
    lanes: PerSignal<Lane>,
    /// Last, so that the directory stays locked until every file is closed.
    context: Context,
}

/// What every part of a store needs.
struct Context {
    kind: EngineKind,
    database: Box<dyn Database>,
    options: Options,
    block_rows: u32,
    cache: Arc<Cache>,
    /// What all running queries hold.
    query_bytes: Arc<AtomicUsize>,
    dir: DataDir,
}

impl Partitioned {
    pub fn open(
        dir: DataDir,
        kind: EngineKind,
        database: Box<dyn Database>,
        options: &Options,
    ) -> Result<Self, Fault> {
        let context = Context {
            kind,
            database,
            options: options.clone(),
            // Even a tiny partition gets several blocks.
            block_rows: (options.partition_bytes / 512).clamp(8, BLOCK_ROWS_MAX as usize) as u32,
            cache: Arc::new(Cache::new(options.cache_bytes)),
            query_bytes: Arc::default(),
            dir,
        };
        let lanes = PerSignal::try_from_fn(|signal| Lane::recover(&context, signal))?;
        let store = Arc::new(Store { lanes, context });
        Ok(Self { worker: Mutex::new(Some(Worker::start(store.clone())?)), store })
    }

    fn query<'a>(&'a self, signal: Signal, deadline: &'a Deadline) -> Query<'a> {
        let Store { lanes, context } = &*self.store;
        let memory = Arc::new(Share::of(context.query_bytes.clone()));
        Query { snapshot: lanes[signal].snapshot(), options: &context.options, deadline, memory }
    }
}

impl StorageEngine for Partitioned {
    fn write(&self, signal: Signal, batches: &[Batch]) -> Result<(), WriteError> {
        if batches.iter().all(Batch::is_empty) {
            return Ok(());
        }
        let lane = &self.store.lanes[signal];
        let outcome = lane.write(&self.store.context, batches);
        if lane.has_full_heads() {
            self.worker.lock().iter().for_each(Worker::wake);
        }
        outcome
    }

    fn scan(&self, scan: &Scan, deadline: &Deadline) -> Result<Page, ReadError> {
        self.query(scan.selection.signal, deadline).scan(scan)
    }

    fn dump(
        &self,
        selection: &Selection,
        deadline: &Deadline,
        sink: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        self.query(selection.signal, deadline).dump(selection, sink)
    }

    fn aggregate(
        &self,
        aggregation: &Aggregation,
        deadline: &Deadline,
    ) -> Result<Aggregate, ReadError> {
        self.query(aggregation.selection.signal, deadline).aggregate(aggregation)
    }

    fn traces(
        &self,
        ids: &[TraceId],
        columns: Columns,
        deadline: &Deadline,
    ) -> Result<Batch, ReadError> {
        self.query(Signal::Traces, deadline).traces(ids, columns)
    }

    fn series(
        &self,
        selection: &Selection,
        deadline: &Deadline,
    ) -> Result<Vec<Arc<Stream>>, ReadError> {
        self.query(Signal::Metrics, deadline).series(selection)
    }

    fn status(&self) -> Status {
        let Store { lanes, context } = &*self.store;
        // First, so that a settled store's sizes are final.
        let settled = !lanes.iter().any(|lane| lane.has_work(context));
        let snapshots = PerSignal::from_fn(|signal| lanes[signal].snapshot());
        let rows = |signal| snapshots[signal].iter().map(|p| u64::from(p.manifest.rows)).sum();
        let disk_bytes = |signal| snapshots[signal].iter().map(|p| p.disk_bytes()).sum();
        Status {
            engine: context.kind.name(),
            engine_version: context.database.version(),
            durability: context.options.durability,
            rows: PerSignal::from_fn(rows),
            disk_bytes: PerSignal::from_fn(disk_bytes),
            settled,
        }
    }

    fn close(&self) -> Result<(), Fault> {
        drop(self.worker.lock().take());
        self.store.lanes.iter().try_for_each(|lane| {
            lane.retire_head()?;
            while lane.has_full_heads() {
                lane.seal_one(&self.store.context)?;
            }
            Ok(())
        })
    }
}
