//! Joins the aggregators of one aggregation, within the query's memory.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::leaders::Leaders;
use super::{Aggregator, group_bytes};
use crate::model::{Accumulator, Aggregate, Aggregation, ByteBudget, Group, Rank};
use crate::storage::{MemoryReservation, ReadError};

pub struct Totals<'a> {
    pub aggregation: &'a Aggregation,
    memory: &'a MemoryReservation,
    aggregator_bytes: AtomicUsize,
    /// Takes over the aggregators' cells, if the aggregation asks for a top.
    ranking: Mutex<Ranking>,
    /// Takes them over if it asks for leaders.
    leaders: Option<Mutex<Leaders<'a>>>,
}

#[derive(Default)]
struct Ranking {
    cells: HashMap<Group, Accumulator>,
    bytes: usize,
    is_pruned: bool,
}

impl<'a> Totals<'a> {
    /// Joins the aggregators that `pass` fills with all the rows. Leaders may take several passes.
    pub fn of(
        aggregation: &'a Aggregation,
        memory: &'a MemoryReservation,
        mut pass: impl FnMut(&Self) -> Result<Vec<Aggregator<'a>>, ReadError>,
    ) -> Result<Aggregate, ReadError> {
        let leaders =
            |wanted| Mutex::new(Leaders::new(aggregation, wanted, memory.limit() / 8 * 5));
        let (aggregator_bytes, ranking) = Default::default();
        let totals = Self {
            aggregation,
            memory,
            aggregator_bytes,
            ranking,
            leaders: aggregation.leaders.map(leaders),
        };
        loop {
            let aggregators = pass(&totals)?;
            let Some(mut leaders) = totals.leaders.as_ref().map(Mutex::lock) else {
                return Ok(totals.finish(aggregators));
            };
            aggregators
                .into_iter()
                .for_each(|it| it.hand_over(|group, cell| leaders.add(group, cell)));
            totals.aggregator_bytes.store(0, Ordering::Relaxed);
            if let Some(aggregate) = leaders.end_pass() {
                return Ok(aggregate);
            }
        }
    }

    /// Counts `aggregator`'s memory. This may empty the aggregator, which voids its group ids.
    pub fn account(&self, aggregator: &mut Aggregator<'a>) -> Result<(), ReadError> {
        if self.aggregation.cells_max.is_some_and(|most| aggregator.cells.len() > most) {
            return Err(ReadError::TooLarge { limit: self.memory.limit() });
        }
        let mut bytes = aggregator.add_growth_to(&self.aggregator_bytes);
        let full =
            (self.aggregation.is_ranked() && bytes > self.memory.small_bytes() / 2).then(|| {
                let full = std::mem::replace(aggregator, Aggregator::new(self.aggregation));
                self.aggregator_bytes.fetch_sub(full.measured_bytes, Ordering::Relaxed);
                bytes -= full.measured_bytes;
                full
            });
        if let Some(mut leaders) = self.leaders.as_ref().map(Mutex::lock) {
            full.into_iter().for_each(|it| it.hand_over(|group, cell| leaders.add(group, cell)));
            return self.memory.hold(bytes + leaders.bytes);
        }
        let ranking = &mut *self.ranking.lock();
        if let Some((full, rank)) = full.zip(self.aggregation.top) {
            self.take_over(full, ranking, rank);
        }
        self.memory.hold(bytes + ranking.bytes)
    }

    fn finish(&self, aggregators: Vec<Aggregator<'a>>) -> Aggregate {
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

    fn take_over(&self, aggregator: Aggregator, ranking: &mut Ranking, rank: Rank) {
        aggregator.hand_over(|group, cell| ranking.add(group, cell));
        if self.aggregation.apart.is_none() && ranking.bytes > self.ranking_bytes_max() {
            ranking.prune(rank, self.ranking_bytes_max() / 2);
        }
    }
}

impl Aggregator<'_> {
    /// Gives each wanted group to `take`, with its one cell.
    fn hand_over(mut self, mut take: impl FnMut(Group, &Accumulator)) {
        self.group_ids.remove(&Group::unwanted());
        for (group, id) in self.group_ids {
            if let Some(cell) = self.cell_ids.get(&(id, 0)) {
                take(group, &self.cells[*cell as usize]);
            }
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
