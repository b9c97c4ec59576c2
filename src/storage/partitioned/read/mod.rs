//! Answers queries from one snapshot of one signal.
//!
//! No single read from a database is long, and the deadline is checked before each. That is how a
//! query is interrupted, the same way on every engine.

mod aggregate;
mod increases;
mod reading;
mod scan;
mod tally;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use foldhash::HashMap;

use self::reading::Reading;
use super::catalog::Snapshot;
use super::partition::Partition;
use crate::model::{
    Batch, Columns, Deadline, Filter, Selection, Signal, Stream, TimeRange, TraceId,
};
use crate::storage::{Options, ReadError};

type Result<T> = std::result::Result<T, ReadError>;

pub struct Query<'a> {
    pub snapshot: Snapshot,
    pub options: &'a Options,
    pub deadline: &'a Deadline,
}

impl Query<'_> {
    pub fn dump(
        &self,
        selection: &Selection,
        sink: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<()> {
        for partition in self.partitions_in(selection.range) {
            let Some(reading) = Reading::plan(partition, selection)? else { continue };
            for batch in reading.batches(Columns::ALL, self.deadline) {
                if sink(batch?).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub fn traces(&self, ids: &[TraceId]) -> Result<Batch> {
        let filter = Filter::trace_ids(ids);
        let selection = Selection { signal: Signal::Traces, range: TimeRange::ALL, filter };
        let bytes = AtomicUsize::new(0);
        let found = self.fold_rows(&selection, Columns::ALL, Vec::new, |found, batch| {
            // Without the rest of its partition's streams.
            found.push(Batch::concat([&batch]));
            let more = batch.expanded_bytes();
            self.check_size(bytes.fetch_add(more, Ordering::Relaxed) + more)
        })?;
        let mut found = found.concat();
        found.sort_by_key(|batch| batch.id.first().copied());
        Ok(Batch::concat(&found))
    }

    pub fn series(&self, selection: &Selection) -> Result<Vec<Arc<Stream>>> {
        let found =
            self.fold_rows(selection, Columns::NONE, HashMap::default, |found, batch| {
                for ids in batch.stream.chunk_by(u32::eq) {
                    let stream = &batch.streams[ids[0] as usize];
                    found.entry(stream.series).or_insert_with(|| stream.clone());
                }
                self.check_size(found.len() * 2 * size_of::<Stream>())
            })?;
        Ok(found.into_iter().flatten().collect::<HashMap<_, _>>().into_values().collect())
    }

    fn partitions_in(&self, range: TimeRange) -> Vec<&Partition> {
        let touches =
            |partition: &&Partition| partition.manifest.times.hull_within(range).is_some();
        self.snapshot.iter().filter(touches).collect()
    }

    fn check_size(&self, bytes: usize) -> Result<()> {
        let limit = self.options.query_bytes;
        if bytes > limit { Err(ReadError::TooLarge { limit }) } else { Ok(()) }
    }

    /// Folds every selected row into one of a few states.
    fn fold_rows<S: Send>(
        &self,
        selection: &Selection,
        columns: Columns,
        start: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, Batch) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        self.fold(&self.partitions_in(selection.range), start, |state, partition| {
            let Some(reading) = Reading::plan(partition, selection)? else { return Ok(()) };
            reading.batches(columns, self.deadline).try_for_each(|batch| add(state, batch?))
        })
    }

    /// Shares `items` among a few threads, each with a state of its own, up to the first error.
    ///
    /// The threads are the query's own. In a shared pool, one long scan would starve quick pages.
    fn fold<T: Sync, S: Send>(
        &self,
        items: &[T],
        start: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, &T) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let next = AtomicUsize::new(0);
        let run = || {
            let mut state = start();
            while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                let outcome = self.deadline.check().map_err(ReadError::from);
                let outcome = outcome.and_then(|()| work(&mut state, item));
                outcome.inspect_err(|_| next.store(items.len(), Ordering::Relaxed))?;
            }
            Ok(state)
        };
        thread::scope(|scope| {
            // A thread that cannot be had only leaves more for the others.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, run).ok();
            let others: Vec<_> =
                (1..self.options.threads.min(items.len())).flat_map(spawn).collect();
            let join = |other: thread::ScopedJoinHandle<_>| {
                other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            std::iter::once(run()).chain(others.into_iter().map(join)).collect()
        })
    }
}
