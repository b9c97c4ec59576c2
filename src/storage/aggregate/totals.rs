//! Joins the aggregators of one aggregation, within the query's memory.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Aggregator, group_bytes};
use crate::model::{Accumulator, Aggregate, Aggregation, ByteBudget, Group, Rank};
use crate::storage::{MemoryReservation, ReadError};

pub struct Totals<'a> {
    aggregation: &'a Aggregation,
    memory: &'a MemoryReservation,
    aggregator_bytes: AtomicUsize,
    /// Takes over the aggregators' cells, if the aggregation asks for a top.
    ranking: Mutex<Ranking>,
}

#[derive(Default)]
struct Ranking {
    cells: HashMap<Group, Accumulator>,
    bytes: usize,
    is_pruned: bool,
}

impl<'a> Totals<'a> {
    pub fn new(aggregation: &'a Aggregation, memory: &'a MemoryReservation) -> Self {
        Self {
            aggregation,
            memory,
            aggregator_bytes: AtomicUsize::new(0),
            ranking: Mutex::default(),
        }
    }

    /// Counts `aggregator`'s memory. This may empty the aggregator, which voids its group ids.
    pub fn account(&self, aggregator: &mut Aggregator<'a>) -> Result<(), ReadError> {
        if self.aggregation.cells_max.is_some_and(|most| aggregator.cells.len() > most) {
            return Err(ReadError::TooLarge { limit: self.memory.limit() });
        }
        let mut bytes = aggregator.add_growth_to(&self.aggregator_bytes);
        let ranking = &mut *self.ranking.lock();
        if let Some(rank) = self.aggregation.top
            && bytes > self.memory.small_bytes() / 2
        {
            let full = std::mem::replace(aggregator, Aggregator::new(self.aggregation));
            self.aggregator_bytes.fetch_sub(full.measured_bytes, Ordering::Relaxed);
            bytes -= full.measured_bytes;
            self.take_over(full, ranking, rank);
        }
        self.memory.hold(bytes + ranking.bytes)
    }

    pub fn finish(self, aggregators: impl IntoIterator<Item = Aggregator<'a>>) -> Aggregate {
        let (mut aggregate, mut ranking) = (Aggregate::new(), self.ranking.lock());
        if let Some(rank) = self.aggregation.top {
            aggregators
                .into_iter()
                .for_each(|aggregator| self.take_over(aggregator, &mut ranking, rank));
            // Prune again, so that the top's length does not depend on when it was last pruned.
            if ranking.is_pruned {
                ranking.prune(rank, self.ranking_bytes_max() / 2);
            }
            aggregate
                .extend(ranking.cells.drain().map(|(group, cell)| (group, [(0, cell)].into())));
        } else {
            aggregators
                .into_iter()
                .for_each(|mut aggregator| aggregator.merge_into(&mut aggregate));
        }
        aggregate.remove(&Group::unwanted());
        aggregate
    }

    fn ranking_bytes_max(&self) -> usize {
        self.memory.limit() / 8
    }

    fn take_over(&self, mut aggregator: Aggregator, ranking: &mut Ranking, rank: Rank) {
        aggregator.group_ids.remove(&Group::unwanted());
        for (group, id) in aggregator.group_ids {
            let Some(cell) = aggregator.cell_ids.get(&(id, 0)) else { continue };
            ranking.add(group, &aggregator.cells[*cell as usize]);
        }
        if self.aggregation.apart.is_none() && ranking.bytes > self.ranking_bytes_max() {
            ranking.prune(rank, self.ranking_bytes_max() / 2);
        }
    }
}

impl Ranking {
    fn add(&mut self, group: Group, cell: &Accumulator) {
        let known = self.cells.entry(group).or_insert_with_key(|group| {
            self.bytes += group_bytes(group) + Accumulator::BYTES;
            Accumulator::default()
        });
        let before = known.bytes();
        known.merge(cell);
        self.bytes = self.bytes + known.bytes() - before;
    }

    /// Keeps the highest groups that fit in `bytes_max`, and pools the others.
    fn prune(&mut self, rank: Rank, bytes_max: usize) {
        let mut rest = self.cells.remove(&Group::default()).unwrap_or_default();
        let mut all = Vec::from_iter(
            self.cells.drain().map(|(group, cell)| (Reverse(rank(&cell)), group, cell)),
        );
        all.sort_unstable_by(|a, b| (a.0, &a.1.key.name, &a.1).cmp(&(b.0, &b.1.key.name, &b.1)));
        let mut budget = ByteBudget::new(bytes_max);
        (self.bytes, self.is_pruned) = (0, true);
        for (_, group, cell) in all {
            match budget.admits(group_bytes(&group) + cell.bytes()) {
                true => self.add(group, &cell),
                false => rest.merge(&cell),
            }
        }
        if rest.count > 0 {
            self.add(Group::default(), &rest);
        }
    }
}
