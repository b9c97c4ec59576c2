//! Sets of row ids.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::RowId;

/// Ranges in order, none of which is empty or touches another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ids(Vec<Range<RowId>>);

impl FromIterator<Range<RowId>> for Ids {
    fn from_iter<I: IntoIterator<Item = Range<RowId>>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges.into_iter().filter(|range| !range.is_empty()));
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl Extend<Range<RowId>> for Ids {
    fn extend<I: IntoIterator<Item = Range<RowId>>>(&mut self, ranges: I) {
        *self = self.0.drain(..).chain(ranges).collect();
    }
}

impl Ids {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(count).sum()
    }

    /// The id after the last one in the set.
    pub fn end(&self) -> RowId {
        self.0.last().map_or(0, |last| last.end)
    }

    /// The parts of `range` that are not in the set, in order.
    pub fn lacks(&self, range: &Range<RowId>) -> impl Iterator<Item = Range<RowId>> + use<'_> {
        let Range { start, end } = *range;
        let near = &self.0[self.0.partition_point(|held| held.end <= start)..];
        let starts = [start].into_iter().chain(near.iter().map(|held| held.end));
        let ends = near.iter().map(move |held| held.start.min(end)).chain([end]);
        let gaps = starts.zip(ends).map(|(start, end)| start..end);
        gaps.take_while(move |gap| gap.start < end).filter(|gap| !gap.is_empty())
    }

    pub fn covers(&self, range: &Range<RowId>) -> bool {
        self.lacks(range).next().is_none()
    }

    pub fn overlaps(&self, range: &Range<RowId>) -> bool {
        let next = self.0.get(self.0.partition_point(|held| held.end <= range.start));
        next.is_some_and(|held| overlap(held, range))
    }

    /// Fills the narrowest gaps, until at most `ranges_max` ranges are left.
    pub fn coarsen(&mut self, ranges_max: usize) {
        let mut gaps = Vec::from_iter(self.0.windows(2).map(|pair| pair[0].end..pair[1].start));
        gaps.sort_unstable_by_key(count);
        gaps.truncate(self.0.len().saturating_sub(ranges_max));
        self.extend(gaps);
    }
}

pub fn count(ids: &Range<RowId>) -> u64 {
    ids.end.saturating_sub(ids.start)
}

pub fn overlap(a: &Range<RowId>, b: &Range<RowId>) -> bool {
    a.start < b.end && b.start < a.end
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_lacks_what_a_plain_set_does() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..2000 {
            let ranges = rng.random_range(1..8);
            let mut ranges = Vec::from_iter((0..ranges).map(|_| {
                let start = rng.random_range(0..30);
                start..start + rng.random_range(0..12)
            }));
            let asked = ranges.pop().unwrap();
            let lacking = asked.clone().filter(|id| !ranges.iter().any(|held| held.contains(id)));
            let ids = Ids::from_iter(ranges.clone());
            assert!(ids.lacks(&asked).flatten().eq(lacking), "{ranges:?} {asked:?}");
            assert!(ids.lacks(&asked).all(|gap| !gap.is_empty()));
            let meets = asked.clone().any(|id| ranges.iter().any(|held| held.contains(&id)));
            assert!(asked.is_empty() || ids.overlaps(&asked) == meets, "{ranges:?} {asked:?}");
            let mut coarse = ids.clone();
            coarse.coarsen(2);
            assert!(coarse.0.len() <= 2 && ranges.iter().all(|held| coarse.covers(held)));
        }
    }
}
