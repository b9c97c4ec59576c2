//! The probes' time ranges, and tallies cut to fit them.
//!
//! The plan decides every range before the first row is made. So time can be cut at each range's
//! edges and each chart bucket's, and any answer is then a sum of whole cells.

use super::draw::mix;
use crate::probe::Question;
use crate::profile::Plan;
use crate::time::{DAY, HOUR, MILLISECOND, MINUTE, Nanos, SECOND};

#[derive(Clone, Copy)]
pub struct Range {
    pub name: &'static str,
    pub from: Nanos,
    pub to: Nanos,
}

impl Range {
    pub fn contains(self, time: Nanos) -> bool {
        (self.from..self.to).contains(&time)
    }

    pub fn ask(self, route: &str) -> Question {
        Question::new(route).during(self.from, self.to)
    }

    pub fn chart(self, route: &str, step: Nanos) -> Question {
        self.ask(route).with("step", format_args!("{}m", step / MINUTE))
    }

    /// The name of a probe that is asked over several ranges.
    pub fn label(self, probe: &str) -> String {
        format!("{probe}, {}", self.name)
    }
}

/// The ranges of one round of probes.
#[derive(Clone, Copy)]
pub struct Ranges {
    pub level: u64,
    pub repeat: usize,
    /// The widest range. It leaves out only the newest seconds and the instance whose clock is
    /// wrong.
    pub all: Range,
}

impl Ranges {
    pub fn new(plan: &Plan, level: u64, repeat: usize) -> Self {
        let (start, end) = (plan.clock.after(0), plan.clock.after(level));
        // Shift by arbitrary nanoseconds, so that no edge lies on a boundary of the server's.
        let shift = |most: Nanos| 1 + mix(mix(plan.seed ^ level) ^ repeat as u64) % most.max(1);
        let from = start - shift(MINUTE);
        let to = end - shift((20 * SECOND).min((end - start) / 20));
        Self { level, repeat, all: Range { name: "all", from, to } }
    }

    pub fn each(&self) -> [Range; 3] {
        let last = |name, length| Range { name, from: self.all.to - length, to: self.all.to };
        [last("hour", HOUR), last("day", DAY), self.all]
    }
}

/// The ranges of each round of probes: every level with every repeat.
pub fn rounds(plan: &Plan) -> impl Iterator<Item = (u64, usize)> {
    plan.levels.iter().flat_map(|level| (0..plan.repeats).map(|repeat| (*level, repeat)))
}

/// The edges of every range that will be asked for.
pub fn edges(plan: &Plan) -> impl Iterator<Item = Nanos> {
    let ranges = rounds(plan).flat_map(|(level, repeat)| Ranges::new(plan, level, repeat).each());
    ranges.flat_map(|range| [range.from, range.to])
}

/// A `T` for each stretch of time between two cuts.
#[derive(Clone)]
pub struct Cells<T> {
    step: Nanos,
    cuts: Vec<Nanos>,
    cells: Vec<T>,
    /// The cell used last, which is nearly always the next one wanted.
    cursor: usize,
}

impl<T> Cells<T> {
    /// Makes cells that are cut only at the ranges' edges.
    pub fn segments(plan: &Plan, new: impl FnMut(Nanos) -> T) -> Self {
        Self::buckets(plan, Nanos::MAX, new)
    }

    /// Makes cells that are also cut at each multiple of `step`. `new` gets its bucket's start.
    pub fn buckets(plan: &Plan, step: Nanos, new: impl FnMut(Nanos) -> T) -> Self {
        Self::cut_at(edges(plan).collect(), step, new)
    }

    /// Makes [buckets](Self::buckets) for ranges with other edges than the plan's.
    pub fn cut_at(mut cuts: Vec<Nanos>, step: Nanos, mut new: impl FnMut(Nanos) -> T) -> Self {
        let (first, last) = (*cuts.iter().min().unwrap_or(&0), *cuts.iter().max().unwrap_or(&0));
        cuts.extend((first / step + 1..=last / step).map(|bucket| bucket * step));
        cuts.sort_unstable();
        cuts.dedup();
        let cells = cuts.windows(2).map(|cell| new(cell[0] - cell[0] % step)).collect();
        Self { step, cuts, cells, cursor: 0 }
    }

    /// The cell that holds `time`, or `None` if that is before or after every range.
    pub fn at(&mut self, time: Nanos) -> Option<&mut T> {
        let cell = self.cuts.get(self.cursor..self.cursor + 2);
        if !cell.is_some_and(|cell| (cell[0]..cell[1]).contains(&time)) {
            self.cursor = self.cuts.partition_point(|cut| *cut <= time).checked_sub(1)?;
        }
        self.cells.get_mut(self.cursor)
    }

    pub fn share_a_cell(&self, a: Nanos, b: Nanos) -> bool {
        let cell = |time| self.cuts.partition_point(|cut| *cut <= time);
        cell(a) == cell(b)
    }

    fn index(&self, edge: Nanos) -> usize {
        self.cuts.binary_search(&edge).expect("probes are asked for only at the plan's levels")
    }

    pub fn within(&self, range: Range) -> &[T] {
        &self.cells[self.index(range.from)..self.index(range.to)]
    }

    /// Each bucket of a chart: its start in Unix milliseconds, and its cells in the range.
    pub fn chart(&self, range: Range) -> impl Iterator<Item = (u64, &[T])> {
        let step = self.step;
        (range.from / step..range.to.div_ceil(step)).map(move |bucket| {
            let (from, to) =
                (range.from.max(bucket * step), range.to.min((bucket + 1).saturating_mul(step)));
            (bucket * step / MILLISECOND, self.within(Range { from, to, ..range }))
        })
    }

    /// A chart of counts, without its empty buckets.
    pub fn counts(&self, range: Range, count: impl Fn(&T) -> u64) -> Vec<(u64, f64)> {
        let sum = |(time, cells): (u64, &[T])| (time, cells.iter().map(&count).sum::<u64>() as f64);
        self.chart(range).map(sum).filter(|(_, count)| *count > 0.0).collect()
    }
}
