//! Picks the slices of a rollup's levels that answer for a range, from the coarsest level down.

use crate::model::{Aggregation, Nanos, TimeRange};

pub struct Cover<'a> {
    aggregation: &'a Aggregation,
    /// The slices of the last level that meet the range, and could not be taken.
    open: Vec<TimeRange>,
    /// The start of each slice that has been taken.
    taken: Vec<Nanos>,
}

impl<'a> Cover<'a> {
    pub fn new(aggregation: &'a Aggregation) -> Self {
        Self { aggregation, open: vec![TimeRange::ALL], taken: Vec::new() }
    }

    /// Takes those of the next level's `slices` that are parts of open ones, and that lie in the range
    /// and in one bucket. The other parts become the open ones. Each comes with its index.
    pub fn descend<S>(
        &mut self,
        slices: Vec<S>,
        times_of: impl Fn(&S) -> TimeRange,
    ) -> Vec<(usize, S)> {
        let (aggregation, parents) = (self.aggregation, std::mem::take(&mut self.open));
        let range = aggregation.selection.range;
        let is_taken = |(_, slice): &(usize, S)| {
            let times = times_of(slice);
            let parent = parents.get(parents.partition_point(|parent| parent.to <= times.from));
            let wanted = parent.is_some_and(|p| p.covers(times)) && range.overlap(times).is_some();
            let fits = wanted
                && range.covers(times)
                && aggregation.bucket_of(times.from) == aggregation.bucket_of(times.to - 1);
            self.open.extend((wanted && !fits).then_some(times));
            self.taken.extend(fits.then_some(times.from));
            fits
        };
        slices.into_iter().enumerate().filter(is_taken).collect()
    }

    /// The times whose rows must be read, in order. Neighbours with nothing taken between them are
    /// joined, so that they are read in one go.
    pub fn into_leftovers(mut self) -> Vec<TimeRange> {
        self.taken.sort_unstable();
        let taken_before = |times: &TimeRange| self.taken.partition_point(|it| *it < times.from);
        let runs = self.open.chunk_by(|a, b| taken_before(a) == taken_before(b));
        let range = self.aggregation.selection.range;
        runs.filter_map(|run| run[0].hull(run[run.len() - 1]).overlap(range)).collect()
    }
}
