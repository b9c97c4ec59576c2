//! Answers queries from one snapshot of one signal.
//!
//! No single read from a database is long, and the deadline is checked before each. That is how a
//! query is interrupted, the same way on every engine.

mod aggregate;
mod bloom;
mod new_series;
mod pages;
mod partition_scan;
mod plan;
mod presence;
mod scan;
mod select;
mod series;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use self::bloom::BloomProbes;
use self::partition_scan::PartitionScan;
use self::plan::ScanPlan;
use super::catalog::snapshot::Snapshot;
use super::partition::Partition;
use crate::model::{Batch, Columns, Deadline, Field, Selection, Signal, TimeRange};
use crate::storage::{MemoryReservation, Options, ReadError};

/// The fewest blocks worth a thread: fewer are read faster than a thread and a statement start.
const SHARE_BLOCKS_MIN: usize = 8;
const SCANS_MAX: usize = 64;
/// The indexes that one task probes. Probing fewer takes less time than starting a thread.
const PROBES_PER_TASK: usize = 16;

type Result<T> = std::result::Result<T, ReadError>;

pub struct SnapshotReader<'a> {
    pub snapshot: Snapshot,
    pub options: &'a Options,
    pub deadline: &'a Deadline,
    pub memory: Arc<MemoryReservation>,
}

impl SnapshotReader<'_> {
    /// Streams all selected rows. It may take hours, so it holds no finished or expired partition.
    pub fn scan_all(
        mut self,
        selection: &Selection,
        columns: Columns,
        sink: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut rest = VecDeque::from_iter(
            self.partitions_of(&self.plan(selection.clone())).into_iter().cloned(),
        );
        // The first plan has borrowed the snapshot, which would hold every partition.
        self.snapshot = Snapshot::default();
        let plan = self.plan(selection.clone());
        while let Some(partition) = rest.pop_front() {
            let Some(scan) = PartitionScan::of(&partition, &plan)? else { continue };
            for batch in scan.batches(columns, self.deadline) {
                if sink(batch?).is_break() {
                    return Ok(());
                }
                rest.retain(|partition| !partition.dir.has_expired());
            }
        }
        Ok(())
    }

    pub fn scan_parallel(
        &self,
        selection: &Selection,
        columns: Columns,
        sink: &(dyn Fn(Batch) -> Result<()> + Sync),
    ) -> Result<()> {
        let (plan, range) = (self.plan(selection.clone()), selection.range);
        let all = self.not_ruled_out(&plan, &self.partitions_of(&plan), |it| it)?;
        for partitions in all.chunks(self.scans_max(&all)) {
            let scans = self.fold(partitions, Vec::new, |all, partition| {
                PartitionScan::of(partition, &plan).map(|scan| all.extend(scan))
            })?;
            let scans = Vec::from_iter(scans.into_iter().flatten());
            // Even a single partition is split among threads.
            let shares = self.options.threads.div_ceil(scans.len().max(1));
            let mut runs = Vec::new();
            for scan in &scans {
                let length = scan.blocks.len().div_ceil(shares).max(SHARE_BLOCKS_MIN);
                for blocks in scan.blocks.chunks(length) {
                    let own = scan.runs(blocks.iter().map(|it| it.index), columns)?;
                    runs.extend(own.into_iter().map(|run| (scan, run)));
                }
            }
            self.fold(
                &runs,
                || (),
                |(), (scan, run)| {
                    let batch = scan.read(run, (columns, range), &|_, rows| Ok(rows))?;
                    if batch.is_empty() { Ok(()) } else { sink(batch) }
                },
            )?;
        }
        Ok(())
    }

    fn plan(&self, selection: Selection) -> ScanPlan {
        self.plan_reading(selection, Vec::new())
    }

    /// Plans a selection, of whose rows `fields` will be read a block at a time.
    fn plan_reading(&self, selection: Selection, fields: Vec<Field>) -> ScanPlan {
        ScanPlan::new(selection, fields, BloomProbes::new(self.snapshot.clone()), self.options)
    }

    fn partitions_in(&self, range: TimeRange) -> Vec<&Partition> {
        self.snapshot.iter().filter(|partition| self.times_of(partition, range).is_some()).collect()
    }

    fn partitions_of(&self, plan: &ScanPlan) -> Vec<&Partition> {
        let mut partitions = self.partitions_in(plan.selection.range);
        if plan.selection.signal == Signal::Traces {
            partitions.retain(|partition| partition.manifest.reach_bound().meets(plan.reach));
        }
        partitions
    }

    /// The `items` whose partition's index leaves a block to read, in no order.
    ///
    /// This loads no dictionary, so unlike planning it can be done for any number at once.
    fn not_ruled_out<'p, T: Copy + Send + Sync>(
        &self,
        plan: &ScanPlan,
        items: &[T],
        partition_of: impl Fn(&T) -> &'p Partition + Sync,
    ) -> Result<Vec<T>> {
        if !plan.uses_index() {
            return Ok(items.to_vec());
        }
        let chunks = Vec::from_iter(items.chunks(PROBES_PER_TASK));
        let left = self.fold(&chunks, Vec::new, |left, chunk| {
            chunk.iter().try_for_each(|item| {
                let partition = partition_of(item);
                let blocks = plan.candidates(partition, 0..partition.manifest.blocks())?;
                left.extend((!blocks.is_empty()).then_some(*item));
                Ok(())
            })
        })?;
        Ok(left.concat())
    }

    /// The times in `range` that a partition may hold.
    fn times_of(&self, partition: &Partition, range: TimeRange) -> Option<TimeRange> {
        match self.options.scan_only {
            true => range.overlap(TimeRange::ALL),
            false => partition.manifest.times.hull_within(range),
        }
    }

    /// How many of `partitions` to plan at once. Each keeps its dictionary from being freed.
    fn scans_max(&self, partitions: &[&Partition]) -> usize {
        let largest = partitions.iter().map(|partition| partition.manifest.stream_bytes).max();
        let fitting = self.options.query_bytes / 4 / largest.unwrap_or(0).max(1);
        fitting.min(SCANS_MAX).max(self.options.threads)
    }

    /// Shares `items` among a few threads, each with a state of its own, up to the first error.
    ///
    /// One thread is the query's own: in a shared pool, a long scan would starve quick pages. All
    /// queries together get one more per core, as further ones would add to nothing but the memory.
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
            // If a thread cannot be started, the others do its work.
            let spawn = |_| {
                let core = self.memory.spare_core(self.options.threads)?;
                thread::Builder::new().spawn_scoped(scope, move || (run(), core).0).ok()
            };
            let others: Vec<_> =
                (1..self.options.threads.min(items.len())).flat_map(spawn).collect();
            let join = |other: thread::ScopedJoinHandle<_>| {
                other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            std::iter::once(run()).chain(others.into_iter().map(join)).collect()
        })
    }
}
