//! Finds the first rows in time order, reading only the blocks that could hold them.
//!
//! Partitions and blocks wait in one queue, by the best position that each could hold. A row is
//! settled once nothing in the queue could come before it. Positions here are ranks: they ascend in
//! the scan's direction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;

use parking_lot::Mutex;

use super::partition_scan::PartitionScan;
use super::plan::ScanPlan;
use super::{Result, SnapshotReader};
use crate::model::{
    Batch, ByteBudget, Direction, Page, Position, RowId, Scan, Selection, Stopped, TimeRange,
};
use crate::storage::ReadError;
use crate::storage::blocks::Block;
use crate::storage::embedded::partition::Partition;

/// The most queue entries in one wave of reads. Waves start at one entry and double, so that a
/// common match reads little and a rare one gets long reads on every core.
const WAVE_MAX: usize = 64;
/// The indexes probed for each entry of a wave. A probe costs far less than reading an entry.
const PROBES_PER_ENTRY: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    best: Position,
    partition: usize,
    /// The block, or `None` for a whole partition that is yet to be planned.
    block: Option<u32>,
}

struct Search<'a> {
    scan: &'a Scan,
    plan: &'a ScanPlan,
    horizon: RowId,
    partitions: Vec<&'a Partition>,
    /// The scans of recent waves, by partition. One that was dropped is planned again.
    scans: BTreeMap<usize, PartitionScan<'a>>,
    scans_max: usize,
    /// Partitions whose index is yet to be probed, best last. Those that may match join the queue.
    unprobed: Vec<Candidate>,
    queue: BinaryHeap<Reverse<Candidate>>,
    page_bytes: usize,
    best: Best,
}

/// The best of some rows, in order: a page, and one more to tell whether another follows.
#[derive(Default)]
struct Best {
    rows: Batch,
    /// How many of the rows fit in the page.
    fitting: usize,
    bytes: usize,
}

impl SnapshotReader<'_> {
    pub fn scan(&self, scan: &Scan) -> Result<Page> {
        let range = match (scan.after, scan.direction) {
            (None, _) => TimeRange::ALL,
            (Some(after), Direction::Forward) => TimeRange { from: after.time, ..TimeRange::ALL },
            (Some(after), Direction::Backward) => {
                TimeRange { from: 0, ..TimeRange::at(after.time) }
            }
        };
        let range = range.overlap(scan.selection.range).unwrap_or(TimeRange { from: 0, to: 0 });
        let plan = self.plan(Selection { range, ..scan.selection.clone() });
        let mut search = Search::new(self, scan, &plan);

        // The waves run to a later deadline, so that the timeout itself falls between two of them.
        let grace = self.deadline.with_grace();
        let (snapshot, memory) = (self.snapshot.clone(), self.memory.clone());
        let patient = SnapshotReader { deadline: &grace, snapshot, memory, ..*self };
        let start = search.frontier();
        let mut size = 1;
        while !search.is_done() {
            let outcome = match self.deadline.check() {
                Err(stopped) if search.has_passed(start) => Err(stopped.into()),
                _ => search.wave(&patient, size),
            };
            match outcome {
                Err(ReadError::Stopped(Stopped::TimedOut)) if search.has_passed(start) => {
                    return Ok(search.into_page(true));
                }
                outcome => outcome?,
            }
            size = WAVE_MAX.min(2 * size);
        }
        Ok(search.into_page(false))
    }
}

impl<'a> Search<'a> {
    fn new(query: &'a SnapshotReader, scan: &'a Scan, plan: &'a ScanPlan) -> Self {
        let selection = &plan.selection;
        let horizon = query.snapshot.end().min(scan.horizon.unwrap_or(RowId::MAX));
        let mut partitions = query.partitions_of(plan);
        partitions.retain(|partition| {
            let ids = partition.manifest.row_ids();
            ids.start < horizon && scan.floor < ids.end
        });
        let entry = |(partition, whole): (usize, &Partition)| {
            let times = query.times_of(whole, selection.range)?;
            let best = best_rank(scan.direction, times, whole.manifest.row_ids());
            Some(Candidate { best, partition, block: None })
        };
        let mut unprobed = Vec::from_iter(partitions.iter().copied().enumerate().filter_map(entry));
        unprobed.sort_unstable_by_key(|entry| Reverse(*entry));
        let (scans, queue, best) = Default::default();
        let page_bytes = query.memory.answer_bytes();
        let scans_max = query.scans_max(&partitions);
        Self {
            scan,
            plan,
            horizon,
            partitions,
            scans,
            scans_max,
            unprobed,
            queue,
            page_bytes,
            best,
        }
    }

    /// The position before which every row has been seen.
    fn frontier(&self) -> Option<Position> {
        let queued = self.queue.peek().map(|entry| &entry.0);
        queued.into_iter().chain(self.unprobed.last()).map(|entry| entry.best).min()
    }

    /// The queue's first entry, unless a partition that is yet to be probed comes before it.
    fn next(&self) -> Option<Candidate> {
        let next = self.queue.peek()?.0;
        self.unprobed.last().is_none_or(|unprobed| next < *unprobed).then_some(next)
    }

    /// Probes the next `count` partitions' indexes.
    fn probe(&mut self, query: &SnapshotReader, count: usize) -> Result<()> {
        let rest = self.unprobed.len().saturating_sub(count);
        let partition_of = |entry: &Candidate| self.partitions[entry.partition];
        let left = query.not_ruled_out(self.plan, &self.unprobed[rest..], partition_of)?;
        self.queue.extend(left.into_iter().map(Reverse));
        self.unprobed.truncate(rest);
        Ok(())
    }

    /// Whether a page that ended here would take its reader beyond where this one began.
    fn has_passed(&self, start: Option<Position>) -> bool {
        let after = self.scan.after.map(|after| self.scan.direction.rank(after));
        self.frontier() > start && self.frontier().map(just_before) > after
    }

    /// The position after which no row is needed.
    fn cutoff(&self) -> Option<Position> {
        let Best { rows, fitting, .. } = &self.best;
        (rows.len() > *fitting).then(|| self.scan.direction.rank(rows.position(*fitting)))
    }

    fn is_done(&self) -> bool {
        self.frontier().is_none_or(|frontier| self.cutoff().is_some_and(|cutoff| cutoff < frontier))
    }

    /// Takes up to `size` entries from the queue. Also gives their partitions.
    fn pop(&mut self, size: usize) -> (Vec<Candidate>, BTreeSet<usize>) {
        let (mut entries, mut partitions) = (Vec::<Candidate>::new(), BTreeSet::new());
        while entries.len() < size
            && !self.is_done()
            && let Some(next) = self.next()
        {
            // Planning comes first, as it may queue better blocks than those behind it.
            let planning = entries.first().is_some_and(|first| first.block.is_none());
            let full = partitions.len() == self.scans_max;
            if planning && next.block.is_some() || full && !partitions.contains(&next.partition) {
                break;
            }
            self.queue.pop();
            partitions.insert(next.partition);
            entries.push(next);
        }
        (entries, partitions)
    }

    /// Processes up to `size` entries of the queue. On an error none is lost.
    fn wave(&mut self, query: &SnapshotReader, size: usize) -> Result<()> {
        if self.next().is_none() {
            self.probe(query, PROBES_PER_ENTRY * size)?;
        }
        let (entries, partitions) = self.pop(size);
        let found = self.prepare(query, partitions).and_then(|()| self.read(query, &entries));
        let found =
            found.inspect_err(|_| self.queue.extend(entries.iter().copied().map(Reverse)))?;
        let unplanned = entries.iter().filter(|entry| entry.block.is_none());
        unplanned.for_each(|entry| self.enqueue_blocks(entry.partition));
        if !found.is_empty() {
            self.best = self.best_of(&Batch::concat(found.iter().chain([&self.best.rows])));
        }
        query.memory.hold_page(self.best.bytes)
    }

    /// Plans a scan for each of `partitions` that lacks one, unless no row of it can match.
    fn prepare(&mut self, query: &SnapshotReader, mut partitions: BTreeSet<usize>) -> Result<()> {
        if self.scans.len() > self.scans_max {
            self.scans.retain(|partition, _| partitions.contains(partition));
        }
        partitions.retain(|partition| !self.scans.contains_key(partition));
        let planned =
            query.fold(&Vec::from_iter(partitions), Vec::new, |planned, &partition| {
                let part_scan = PartitionScan::of(self.partitions[partition], self.plan)?;
                planned.extend(part_scan.map(|part_scan| (partition, part_scan)));
                Ok(())
            })?;
        self.scans.extend(planned.into_iter().flatten());
        Ok(())
    }

    fn enqueue_blocks(&mut self, partition: usize) {
        let Some(part_scan) = self.scans.get(&partition) else { return };
        let manifest = &part_scan.partition.manifest;
        self.queue.extend(part_scan.blocks.iter().filter_map(|block| {
            let positions = manifest.positions_of(block.index..block.index + 1);
            let [first, end] =
                [positions.start, positions.end].map(|at| manifest.first_row + RowId::from(at));
            let best = best_rank(self.scan.direction, block.times, first..end);
            let entry = Candidate { best, partition, block: Some(block.index) };
            (self.scan.floor < end).then_some(Reverse(entry))
        }));
    }

    fn read(&self, query: &SnapshotReader, entries: &[Candidate]) -> Result<Vec<Batch>> {
        let mut blocks = Vec::from_iter(entries.iter().flat_map(|e| Some((e.partition, e.block?))));
        blocks.sort_unstable();
        let mut runs = Vec::new();
        for blocks in blocks.chunk_by(|a, b| a.0 == b.0) {
            let part_scan = &self.scans[&blocks[0].0];
            let joined =
                part_scan.runs(blocks.iter().map(|(_, block)| *block), self.scan.columns)?;
            runs.extend(joined.into_iter().map(|run| (part_scan, run)));
        }
        let mut range = self.plan.selection.range;
        match (self.cutoff().map(|rank| self.scan.direction.rank(rank).time), self.scan.direction) {
            (Some(time), Direction::Backward) => range.from = time,
            (Some(time), Direction::Forward) => range.to = time + 1,
            (None, _) => {}
        }
        let found = Mutex::new(Vec::new());
        query.fold(
            &runs,
            || (),
            |(), (part_scan, run)| {
                let pick = |block: &dyn Block, rows: Vec<u32>| {
                    let times = block.times(&rows, &|_| false)?;
                    let mut places = self.first_of((0..rows.len() as u32).collect(), |place| {
                        Position { time: times[place as usize], id: block.id(rows[place as usize]) }
                    });
                    places.sort_unstable();
                    Ok(places.into_iter().map(|place| rows[place as usize]).collect())
                };
                let best = self.best_of(&part_scan.read(run, (self.scan.columns, range), &pick)?);
                let found = &mut *found.lock();
                found.extend(Some(best.rows).filter(|rows| !rows.is_empty()));
                // Each read of wide rows may give a whole page.
                if found.iter().map(Batch::bytes).sum::<usize>() > 2 * self.page_bytes {
                    let all = Batch::concat(&std::mem::take(found));
                    found.push(self.best_of(&all).rows);
                }
                Ok(())
            },
        )?;
        Ok(found.into_inner())
    }

    /// The `rows` that could be in the page or right after it, in the scan's order.
    fn first_of(&self, mut rows: Vec<u32>, position: impl Fn(u32) -> Position) -> Vec<u32> {
        let Scan { direction, after, limit, floor, .. } = *self.scan;
        let (after, rank) =
            (after.map(|after| direction.rank(after)), |row: &u32| direction.rank(position(*row)));
        rows.retain(|row| {
            (floor..self.horizon).contains(&position(*row).id) && Some(rank(row)) > after
        });
        if rows.len() > limit + 1 {
            rows.select_nth_unstable_by_key(limit, rank);
            rows.truncate(limit + 1);
        }
        rows.sort_unstable_by_key(rank);
        rows
    }

    fn best_of(&self, batch: &Batch) -> Best {
        let mut rows =
            self.first_of((0..batch.len() as u32).collect(), |row| batch.position(row as usize));
        let (mut budget, repeats) = (ByteBudget::new(self.page_bytes), self.scan.repeats());
        let fits = |row: &&u32| budget.admits_row(batch, **row as usize, repeats);
        let fitting = rows.iter().take(self.scan.limit).take_while(fits).count();
        rows.truncate(fitting + 1);
        Best { rows: batch.take(&rows), fitting, bytes: budget.offered() }
    }

    fn into_page(self, partial: bool) -> Page {
        let (&Scan { direction, limit, .. }, frontier) = (self.scan, self.frontier());
        let Best { rows: best, fitting, .. } = self.best;
        let settled = |row: &u32| {
            frontier.is_none_or(|frontier| direction.rank(best.position(*row as usize)) < frontier)
        };
        let mut rows: Vec<u32> = (0..best.len() as u32).take_while(settled).collect();
        let cut = rows.len() > fitting && fitting < limit;
        let next = if rows.len() > fitting {
            rows.truncate(fitting);
            fitting.checked_sub(1).map(|last| best.position(last))
        } else {
            frontier.map(|frontier| direction.rank(just_before(frontier)))
        };
        Page { rows: best.take(&rows), next, horizon: self.horizon, partial, cut }
    }
}

/// The least rank of any row with a time in `times` and an id in `ids`.
fn best_rank(direction: Direction, times: TimeRange, ids: Range<RowId>) -> Position {
    direction.rank(match direction {
        Direction::Forward => Position { time: times.from, id: ids.start },
        Direction::Backward => Position { time: times.to - 1, id: ids.end - 1 },
    })
}

fn just_before(rank: Position) -> Position {
    match rank.id.checked_sub(1) {
        Some(id) => Position { id, ..rank },
        None => Position { time: rank.time - 1, id: RowId::MAX },
    }
}
