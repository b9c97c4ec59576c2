//! [`StorageEngine`] for a data directory.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use parking_lot::Mutex;

use super::context::Context;
use super::disk::manifest::Manifest;
use super::jobs::job::Job;
use super::jobs::pool::JobPool;
use super::read::SnapshotReader;
use super::retention::quota;
use super::store::Store;
use super::write::recovery;
use crate::model::{
    Aggregate, Aggregation, Batch, Columns, Deadline, Page, RowId, Scan, Selection,
    SeriesSelection, SeriesVisitor, Signal, Stream, TimeRange, TraceId, time,
};
use crate::storage::memory::MemoryReservation;
use crate::storage::select::{RowSink, SelectFromRows};
use crate::storage::{
    Edit, Eraser, Erasure, Maintenance, OpenError, ReadError, ReplicaSource, Status, StorageEngine,
    StorageError, Usage, WriteError, traces,
};

pub struct Embedded {
    /// Taken when the store closes.
    pub(super) jobs: Mutex<Option<JobPool>>,
    pub(super) store: Arc<Store>,
}

impl Embedded {
    pub fn open(context: Context) -> Result<Self, OpenError> {
        let mut engine = Self::without_jobs(context)?;
        *engine.jobs.get_mut() = Some(JobPool::start(engine.store.clone())?);
        Ok(engine)
    }

    pub(super) fn without_jobs(context: Context) -> Result<Self, OpenError> {
        let store = Store::recover(context)?;
        store.resume_policy()?;
        // Before any writer, which would pay alone for a cap that has been lowered. After a
        // failure, a background job tries again and logs why.
        let _ = store.enforce_retention(time::now());
        Ok(Self { jobs: Mutex::new(None), store: Arc::new(store) })
    }

    pub(super) fn query<'a>(
        &'a self,
        signal: Signal,
        deadline: &'a Deadline,
    ) -> SnapshotReader<'a> {
        let Store { signals, context, .. } = &*self.store;
        let (snapshot, options) = (signals[signal].catalog.snapshot(), &context.options);
        let memory = Arc::new(self.reserve_memory(deadline));
        SnapshotReader { snapshot, options, deadline, memory }
    }

    fn submit_for_each_signal(&self, kinds: &[fn(Signal) -> Job]) {
        if let Some(jobs) = &*self.jobs.lock() {
            kinds.iter().flat_map(|kind| Signal::ALL.map(kind)).for_each(|job| jobs.submit(job));
        }
    }

    /// What it has handed over cannot be taken back, so only the next read is spared any damage.
    fn read_once(
        &self,
        signal: Signal,
        deadline: &Deadline,
        read: impl FnOnce(SnapshotReader) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let (catalog, outcome) =
            (&self.store.signals[signal].catalog, read(self.query(signal, deadline)));
        outcome.inspect_err(|_| _ = catalog.quarantine_suspects(&catalog.snapshot()))
    }

    /// Runs `read` until it ends in anything but a partition that turns out to be damaged.
    fn read<T>(
        &self,
        signal: Signal,
        deadline: &Deadline,
        read: impl Fn(&SnapshotReader) -> Result<T, ReadError>,
    ) -> Result<T, ReadError> {
        let catalog = &self.store.signals[signal].catalog;
        loop {
            let query = self.query(signal, deadline);
            match read(&query) {
                Err(ReadError::Storage(_)) if catalog.quarantine_suspects(&query.snapshot) => {}
                Err(ReadError::MemoryShort) => {
                    // What it holds could otherwise keep memory short for good.
                    self.store.context.cache.clear();
                    return Err(ReadError::MemoryShort);
                }
                outcome => return outcome,
            }
        }
    }
}

impl StorageEngine for Embedded {
    fn write(&self, signal: Signal, batches: &[Batch]) -> Result<usize, WriteError> {
        if batches.iter().all(Batch::is_empty) {
            return Ok(0);
        }
        let signal_store = &self.store.signals[signal];
        let reservation = self.store.reserve(signal, quota::growth_by(batches))?;
        let outcome = signal_store.write(&self.store.context, batches);
        drop(reservation);
        if let Some(jobs) = &*self.jobs.lock() {
            if signal_store.catalog.has_index_backlog() {
                jobs.submit(Job::Index(signal));
            }
            if signal_store.has_full_heads() {
                jobs.submit(Job::Seal(signal));
            }
        }
        outcome
    }

    fn scan(&self, scan: &Scan, deadline: &Deadline) -> Result<Page, ReadError> {
        self.read(scan.selection.signal, deadline, |query| query.scan(scan))
    }

    fn scan_all(
        &self,
        selection: &Selection,
        columns: Columns,
        deadline: &Deadline,
        sink: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        self.read_once(selection.signal, deadline, |query| query.scan_all(selection, columns, sink))
    }

    fn scan_parallel(
        &self,
        selection: &Selection,
        columns: Columns,
        deadline: &Deadline,
        sink: &(dyn Fn(Batch) -> Result<(), ReadError> + Sync),
    ) -> Result<(), ReadError> {
        self.read_once(selection.signal, deadline, |query| {
            query.scan_parallel(selection, columns, sink)
        })
    }

    fn aggregate(
        &self,
        aggregation: &Aggregation,
        deadline: &Deadline,
    ) -> Result<Aggregate, ReadError> {
        self.read(aggregation.selection.signal, deadline, |query| query.aggregate(aggregation))
    }

    fn traces(
        &self,
        ids: &[TraceId],
        columns: Columns,
        deadline: &Deadline,
    ) -> Result<Batch, ReadError> {
        self.read(Signal::Traces, deadline, |query| {
            traces::collect(ids, &query.memory, |spans, sink| {
                query.scan_parallel(spans, columns, sink)
            })
        })
    }

    fn select(
        &self,
        selection: &SeriesSelection,
        deadline: &Deadline,
        visit: SeriesVisitor,
    ) -> Result<(), ReadError> {
        let catalog = &self.store.signals.points.catalog;
        let is_erasing = catalog.snapshot().iter().any(|partition| !partition.erasures.is_empty());
        if self.store.context.options.scan_only || is_erasing {
            let read = |rows: &Selection, columns, sink: RowSink| {
                self.scan_all(rows, columns, deadline, sink)
            };
            return SelectFromRows { engine: self, selection, deadline, visit }.run(read, false);
        }
        let query = self.query(Signal::Metrics, deadline);
        match query.select(selection, visit) {
            Err(ReadError::Storage(_)) if catalog.quarantine_suspects(&query.snapshot) => {
                Err(ReadError::Quarantined)
            }
            outcome => outcome,
        }
    }

    fn series(
        &self,
        selection: &Selection,
        deadline: &Deadline,
    ) -> Result<Vec<Arc<Stream>>, ReadError> {
        self.read(selection.signal, deadline, |query| query.series(selection))
    }

    fn reserve_memory(&self, deadline: &Deadline) -> MemoryReservation {
        self.store.context.queries.reserve_memory(deadline)
    }

    fn status(&self) -> Status {
        self.store.status()
    }
}

impl Maintenance for Embedded {
    fn write_health(&self) -> Option<WriteError> {
        self.store.write_health()
    }

    fn backup_source(&self) -> Option<Arc<dyn ReplicaSource>> {
        Some(self.store.clone())
    }

    fn usage(&self, range: TimeRange) -> Result<Usage, StorageError> {
        Ok(self.store.usage_in(range))
    }

    fn trim_caches(&self) {
        self.store.context.cache.clear();
    }

    fn close(&self) -> Result<(), StorageError> {
        drop(self.jobs.lock().take());
        self.store.seal_all()
    }
}

impl Eraser for Embedded {
    fn prepare_erasure(&self, signal: Signal) -> Result<Vec<Range<RowId>>, StorageError> {
        self.store.signals[signal].retire_head()?;
        let snapshot = self.store.signals[signal].catalog.snapshot();
        let thinned = snapshot.iter().map(|it| &it.manifest).filter(|manifest| manifest.thinned);
        let (expired, damaged) = (0..snapshot.start(), snapshot.damaged().iter());
        let unseen = thinned.map(Manifest::row_ids).chain(damaged.map(|it| it.ids.clone()));
        Ok(unseen.chain([expired]).collect())
    }

    fn set_erasures(&self, erasures: &[Arc<Erasure>]) {
        self.store.context.erasures.set(erasures, |new| {
            self.store.signals.iter().for_each(|own| own.catalog.add_erasure(new));
            self.submit_for_each_signal(&[Job::Seal, Job::Erase]);
        });
    }

    fn has_erased(&self, erasure: &Erasure) -> bool {
        self.store.has_erased(erasure)
    }

    /// Seals every head, as an archive keeps a bundle until all its signals' rows are sealed.
    fn conclude_erasure(&self, erasure: &Erasure) -> Result<(), StorageError> {
        self.store.signals.iter().try_for_each(|own| own.retire_head())?;
        self.submit_for_each_signal(&[Job::Seal]);
        self.store.context.cache.clear();
        let prefix = match &erasure.edit {
            Edit::Delete(selection) => selection.signal.name(),
            Edit::Redact(_) => "",
        };
        recovery::remove_salvage_of(&self.store.context, prefix)
    }
}
