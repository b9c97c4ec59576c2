//! Finds the highest groups exactly, however many groups there are.
//!
//! A group's rank is known only once all its rows are in, so none can be dropped for a low one. When the
//! groups outgrow their memory, those with the higher hashes are left to a further pass over the rows.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::model::rules::severity;
use crate::model::{Accumulator, Aggregate, Aggregation, Group, Rank};

pub struct Leaders<'a> {
    aggregation: &'a Aggregation,
    count: usize,
    rank: Rank,
    bytes_max: usize,
    hasher: RandomState,
    /// The hashes of the groups that this pass counts.
    hashes: RangeInclusive<u64>,
    cells: HashMap<Group, Accumulator>,
    pub bytes: usize,
    /// The highest groups of the earlier passes.
    best: Vec<(Group, Accumulator)>,
}

/// A group's size in a table that may be half empty.
fn entry_bytes(group: &Group, cell: &Accumulator) -> usize {
    let labels: usize = group.labels.iter().map(|label| size_of::<String>() + label.len()).sum();
    2 * size_of::<(Group, Accumulator)>() + labels + cell.bytes() - Accumulator::BYTES
}

impl<'a> Leaders<'a> {
    pub fn new(
        aggregation: &'a Aggregation,
        (count, rank): (usize, Rank),
        bytes_max: usize,
    ) -> Self {
        let (hasher, cells, bytes, best) = Default::default();
        Self {
            aggregation,
            count,
            rank,
            bytes_max,
            hasher,
            hashes: 0..=u64::MAX,
            cells,
            bytes,
            best,
        }
    }

    pub fn add(&mut self, mut group: Group, cell: &Accumulator) {
        group.key.severity = *severity::range_of(group.key.severity).end();
        if !self.hashes.contains(&self.hasher.hash_one(&group)) {
            return;
        }
        let known = self.cells.entry(group).or_insert_with_key(|group| {
            self.bytes += entry_bytes(group, &Accumulator::default());
            Accumulator::default()
        });
        let before = known.bytes();
        known.merge(cell);
        self.bytes = self.bytes + known.bytes() - before;
        while self.bytes > self.bytes_max && self.cells.len() > 1 {
            self.put_off_half();
        }
    }

    fn put_off_half(&mut self) {
        let (first, last) = self.hashes.clone().into_inner();
        self.hashes = first..=first.midpoint(last);
        self.cells.retain(|group, _| self.hashes.contains(&self.hasher.hash_one(group)));
        self.bytes = self.cells.iter().map(|(group, cell)| entry_bytes(group, cell)).sum();
    }

    /// Ends a pass. Gives the leaders, unless another pass is needed.
    pub fn end_pass(&mut self) -> Option<Aggregate> {
        let Self { aggregation, count, rank, best, cells, .. } = self;
        let mut ranks = Vec::from_iter(cells.values().map(|cell| Reverse(rank(cell))));
        let least = if *count < ranks.len() { ranks.select_nth_unstable(*count).1.0 } else { 0 };
        // Many groups may tie for the last place, so they are taken a few at a time.
        let mut candidates = cells.drain().filter(|(_, cell)| rank(cell) >= least).peekable();
        while candidates.peek().is_some() {
            best.extend(candidates.by_ref().take(4 * *count + 1));
            best.sort_by_cached_key(|(group, cell)| {
                (Reverse(rank(cell)), group.texts(&aggregation.by))
            });
            best.truncate(*count);
        }
        drop(candidates);

        let (first, last) = self.hashes.clone().into_inner();
        let Some(next) = last.checked_add(1) else {
            return Some(best.drain(..).map(|(group, cell)| (group, [(0, cell)].into())).collect());
        };
        (self.hashes, self.bytes) = (next..=next.saturating_add(last - first), 0);
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;
    use crate::model::{Field, Filter, Measure, Owner, Selection, Signal, TimeRange};

    #[test]
    fn leaders_are_exact_however_many_passes_they_take() {
        let selection =
            Selection { signal: Signal::Logs, range: TimeRange::ALL, filter: Filter::ANYTHING };
        let aggregation = Aggregation::new(selection, Measure::Count)
            .by([Field::attribute(Owner::Anyone, "user")]);
        let (mut random, mut one) = (SmallRng::seed_from_u64(1), Accumulator::default());
        let users = Vec::from_iter((0..3000).map(|_| random.random_range(0..1000).to_string()));
        one.count_at(0);
        let mut counts = BTreeMap::<&str, u64>::new();
        users.iter().for_each(|user| *counts.entry(user).or_default() += 1);
        let mut expected = Vec::from_iter(counts);
        expected.sort_by_key(|(_, count)| Reverse(*count));
        expected.truncate(20);
        expected.sort();

        for (bytes_max, is_enough) in [(1 << 20, true), (20_000, false)] {
            let mut leaders = Leaders::new(&aggregation, (20, |cell| cell.count), bytes_max);
            let pass = |pass| {
                for user in &users {
                    leaders.add(Group { labels: vec![user.clone()], ..Group::default() }, &one);
                    assert!(leaders.bytes <= bytes_max);
                }
                leaders.end_pass().zip(Some(pass))
            };
            let (found, passes) = (1..1000).find_map(pass).unwrap();
            let found = found.iter().map(|(group, cells)| (&*group.labels[0], cells[&0].count));
            assert_eq!((Vec::from_iter(found), passes == 1), (expected.clone(), is_enough));
        }
    }
}
