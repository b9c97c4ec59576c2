//! Counts distinct throws, however often each was recorded and whichever cells hold the records.
//!
//! Each throw in a trace has a random key. A cell keeps all of its keys while they are few, and so
//! counts exactly. Beyond that it keeps the lowest, which are a fair sample that every cell agrees
//! on. The share of repeats in the sample then corrects the plain count. So a count with no repeats
//! stays exact at any size, which a HyperLogLog's would not.

use foldhash::HashMap;

/// How many keys a cell keeps. Where half of all throws are repeated, the count is then off by 0.3%
/// (one standard deviation).
pub const SAMPLE_KEYS: usize = 16_384;

#[derive(Clone, Debug, PartialEq)]
pub struct Throws {
    /// The exceptions outside any trace, which each count once.
    pub untraced: u64,
    /// How many keys were added, less the repeats that have been found so far.
    pub traced: f64,
    /// The greatest key that is kept.
    pub threshold: u64,
    /// The sample, in no order and perhaps with repeats.
    pub keys: Vec<u64>,
}

impl Throws {
    pub const EMPTY: Self =
        Self { untraced: 0, traced: 0.0, threshold: u64::MAX, keys: Vec::new() };

    pub fn add(&mut self, key: Option<u64>) {
        match key {
            Some(key) => self.add_sample(1.0, u64::MAX, [key]),
            None => self.untraced += 1,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.untraced += other.untraced;
        self.add_sample(other.traced, other.threshold, other.keys.iter().copied());
    }

    /// Adds `count` throws, given their keys up to `threshold`.
    pub fn add_sample(&mut self, count: f64, threshold: u64, keys: impl IntoIterator<Item = u64>) {
        if threshold < self.threshold {
            self.threshold = threshold;
            self.keys.retain(|key| *key <= threshold);
        }
        self.traced += count;
        self.keys.extend(keys.into_iter().filter(|key| *key <= self.threshold));
        if self.keys.len() > 2 * SAMPLE_KEYS {
            self.settle();
        }
    }

    /// Sorts the sample, corrects the count for its repeats, and drops the keys that are too many.
    pub fn settle(&mut self) {
        let before = self.keys.len();
        self.keys.sort_unstable();
        self.keys.dedup();
        if self.keys.len() < before {
            self.traced = self.traced * self.keys.len() as f64 / before as f64;
        }
        self.keep(SAMPLE_KEYS);
    }

    /// Drops the keys above `threshold`, but keeps at least `keys_min`.
    pub fn thin(&mut self, threshold: u64, keys_min: usize) {
        if self.keys.len() > keys_min {
            self.settle();
            self.keep(self.keys.partition_point(|key| *key <= threshold).max(keys_min));
            self.keys.shrink_to_fit();
        }
    }

    fn keep(&mut self, keys: usize) {
        if self.keys.len() > keys {
            self.keys.truncate(keys);
            self.threshold = self.keys[keys - 1];
        }
    }
}

/// Counts several cells in turn, so that each throw counts in the first that has it.
pub struct ThrowCounter {
    /// The turn in which each key was last seen.
    turns: HashMap<u64, u32>,
    turn: u32,
    /// The greatest key that every cell so far would have kept.
    threshold: u64,
}

impl Default for ThrowCounter {
    fn default() -> Self {
        Self { turns: HashMap::default(), turn: 0, threshold: u64::MAX }
    }
}

impl ThrowCounter {
    /// A counter that has seen just those of `throws` that this one has, if there are any.
    pub fn common_with(&self, throws: &Throws) -> Option<Self> {
        let common = throws.keys.iter().filter(|key| self.turns.contains_key(key));
        let turns = HashMap::from_iter(common.map(|key| (*key, 0)));
        let threshold = self.threshold.min(throws.threshold);
        (!turns.is_empty()).then_some(Self { turns, turn: 0, threshold })
    }

    pub fn reserve(&mut self, keys: usize) {
        self.turns.reserve(keys);
    }

    /// How many of `throws` were in no earlier cell.
    pub fn count_new(&mut self, throws: &Throws) -> u64 {
        self.turn += 1;
        self.reserve(throws.keys.len());
        let (mut distinct, mut comparable, mut earlier) = (0_u32, 0_u32, 0_u32);
        for key in &throws.keys {
            let last_seen = self.turns.insert(*key, self.turn);
            if last_seen != Some(self.turn) {
                distinct += 1;
                comparable += u32::from(*key <= self.threshold);
                earlier += u32::from(*key <= self.threshold && last_seen.is_some());
            }
        }
        self.threshold = self.threshold.min(throws.threshold);
        let share =
            |part: u32, all: u32| if all == 0 { 1.0 } else { f64::from(part) / f64::from(all) };
        let new =
            share(distinct, throws.keys.len() as u32) * share(comparable - earlier, comparable);
        throws.untraced + (throws.traced * new).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Counts `throws` throws, of which each is also in each of two more cells by the chance `again`.
    fn count(seed: u64, throws: usize, again: f64) -> f64 {
        let (mut random, mut cells) = (SmallRng::seed_from_u64(seed), vec![Throws::EMPTY; 5]);
        for _ in 0..throws {
            let key = random.random();
            let copies = 1 + (0..2).filter(|_| random.random_bool(again)).count();
            (0..copies).for_each(|_| cells[random.random_range(0..5)].add(Some(key)));
        }
        let mut all = Throws::EMPTY;
        cells.iter().for_each(|cell| all.merge(cell));
        ThrowCounter::default().count_new(&all) as f64
    }

    #[test]
    fn a_count_is_exact_while_small_or_without_repeats_and_else_within_a_percent() {
        assert_eq!(count(1, SAMPLE_KEYS, 0.5), SAMPLE_KEYS as f64);
        assert_eq!(count(1, 200_000, 0.0), 200_000.0);
        for seed in 0..4 {
            let error = count(seed, 200_000, 0.4) / 200_000.0 - 1.0;
            assert!(error.abs() < 0.01, "seed {seed} is off by {error}");
        }
    }
}
