//! The contract that every engine meets.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::{
    Eraser, MemoryReservation, ReadError, ReplicaSource, Status, StorageError, Usage, WriteError,
};
use crate::model::{
    Aggregate, Aggregation, Batch, Columns, Deadline, Page, Scan, Selection, SeriesSelection,
    SeriesVisitor, Signal, Stream, TimeRange, TraceId,
};

/// A store of spans, logs and points.
///
/// Every method blocks, and may be called from many threads at once. Each read works on one
/// snapshot: it sees every write that returned before it began, and no part of any write without
/// the rest. Reads never wait for writes, and return soon after their deadline stops them. What
/// matches nothing gives an empty answer, not an error. Rows that are found to be damaged are left
/// out, and [`Self::status`] says so. An engine that is shared with other processes may show a read
/// a write that has yet to return in some parts of its answer only.
pub trait StorageEngine: Maintenance + Eraser + Send + Sync {
    /// Stores all of `batches` or none. `Ok` means that they are visible, and as durable as the
    /// engine was opened to be. Rows get ascending ids, in the order given.
    ///
    /// A batch whose request was stored in the last 15 minutes, or comes earlier in `batches`, is
    /// left out. The result counts the rows that were not.
    fn write(&self, signal: Signal, batches: &[Batch]) -> Result<usize, WriteError>;

    /// One page of rows, in order of time and then id.
    ///
    /// A deadline that passes after some progress gives a partial page, from which paging goes on
    /// with nothing lost. The ids of spans and logs change only where rows are deleted; those of
    /// points may at any time.
    fn scan(&self, scan: &Scan, deadline: &Deadline) -> Result<Page, ReadError>;

    /// Hands every selected row to `sink`, in bounded batches and no promised order. Rows that
    /// expire meanwhile may be left out.
    fn scan_all(
        &self,
        selection: &Selection,
        columns: Columns,
        deadline: &Deadline,
        sink: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<(), ReadError>;

    /// Hands every selected row to `sink`, from several threads at once, for a query that someone
    /// waits for.
    fn scan_parallel(
        &self,
        selection: &Selection,
        columns: Columns,
        deadline: &Deadline,
        sink: &(dyn Fn(Batch) -> Result<(), ReadError> + Sync),
    ) -> Result<(), ReadError>;

    /// Groups the selected rows, and gives exact counts and mergeable measures. It fails rather
    /// than give a partial answer.
    fn aggregate(
        &self,
        aggregation: &Aggregation,
        deadline: &Deadline,
    ) -> Result<Aggregate, ReadError>;

    /// Finds every span of these traces at any time, including duplicates.
    fn traces(
        &self,
        ids: &[TraceId],
        columns: Columns,
        deadline: &Deadline,
    ) -> Result<Batch, ReadError>;

    /// Hands `visit` each selected series that has a point in the range, until it breaks. Memory
    /// grows with the longest group of series, not with all of them.
    fn select(
        &self,
        selection: &SeriesSelection,
        deadline: &Deadline,
        visit: SeriesVisitor,
    ) -> Result<(), ReadError>;

    /// Lists one stream for each series that has a selected point, or for each source of selected
    /// spans or logs. The filter may test only the fields that identify those.
    fn series(
        &self,
        selection: &Selection,
        deadline: &Deadline,
    ) -> Result<Vec<Arc<Stream>>, ReadError>;

    /// Opens a reservation in the query memory pool, for results that the caller builds up.
    fn reserve_memory(&self, deadline: &Deadline) -> MemoryReservation;

    fn status(&self) -> Status;
}

impl dyn StorageEngine + '_ {
    /// Runs [`StorageEngine::scan_all`] until `sink` returns an error.
    pub fn try_scan_all<E: From<ReadError>>(
        &self,
        selection: &Selection,
        columns: Columns,
        deadline: &Deadline,
        mut sink: impl FnMut(Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut outcome = Ok(());
        self.scan_all(selection, columns, deadline, &mut |batch| {
            outcome = sink(batch);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome
    }
}

/// The operations on a store other than reads and writes. An engine applies retention by itself.
pub trait Maintenance {
    /// The reason why a write would fail now, if one is known. This call is cheap.
    fn write_health(&self) -> Option<WriteError>;

    /// The store as backups and replicas read it. `None` if the database has its own backups.
    fn backup_source(&self) -> Option<Arc<dyn ReplicaSource>>;

    /// Estimates what each service has in the store, of the rows that arrived in `range`.
    fn usage(&self, range: TimeRange) -> Result<Usage, StorageError>;

    /// Frees cached data. It may run beside any other call.
    fn trim_caches(&self) {}

    /// Finishes background work, so that the next start is quick. No write may follow. Written rows
    /// are safe even if this is never called.
    fn close(&self) -> Result<(), StorageError>;
}
