//! `sum`, `avg`, `min`, `max`, `count` and `group`, which fold each series into its group as it comes.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::evaluator::Evaluator;
use super::expression::{Expr, Grouping};
use super::leaves::Sink;
use super::series::{Grid, Sample, Series};
use crate::query::Result;
use crate::query::languages::Labels;
use crate::query::series::native::Native;
use crate::query::series::read::Pool;
use crate::query::series::statistics::{Fold, Sum};

/// A factor that keeps any sum of doubles from overflowing.
const SHRINK: f64 = 1.0 / (1_u64 << 40) as f64;

/// One group's samples so far, with an item for each step. A list stays empty while it is not needed,
/// as a query may have thousands of groups.
struct Totals {
    /// The sum of the floats, or of the histograms' sums.
    sums: Vec<Sum>,
    floats: Vec<u32>,
    /// The least or the greatest float, or for a mean their sum times [`SHRINK`].
    others: Vec<f64>,
    natives: Vec<NativeTotal>,
}

#[derive(Clone, Default)]
struct NativeTotal {
    count: u32,
    /// The sum of the histograms, until two turn out not to be of one kind.
    sum: Option<Box<Native>>,
}

fn join_others(fold: Fold, own: &mut f64, other: f64) {
    *own = match fold {
        Fold::Min => own.min(other),
        Fold::Max => own.max(other),
        _ => *own + other,
    };
}

impl NativeTotal {
    /// Adds the sum of `count` histograms, and gives the growth in bytes.
    fn add(&mut self, count: u32, native: Option<&Native>) -> usize {
        let before = self.sum.as_ref().map_or(0, |own| own.bytes());
        self.sum = match self.count {
            0 => native.cloned().map(Box::new),
            _ => self.sum.take().and_then(|mut own| own.add(native?).map(|()| own)),
        };
        self.count += count;
        self.sum.as_ref().map_or(0, |own| own.bytes()).saturating_sub(before)
    }
}

impl Totals {
    const STEP_BYTES: usize = size_of::<Sum>() + size_of::<u32>() + size_of::<f64>();

    fn new(fold: Fold, steps: usize) -> Self {
        let others = match fold {
            Fold::Min | Fold::Max => vec![f64::NAN; steps],
            Fold::Mean => vec![0.0; steps],
            _ => Vec::new(),
        };
        Self {
            sums: vec![Sum::default(); steps],
            floats: vec![0; steps],
            others,
            natives: Vec::new(),
        }
    }

    /// Adds a series, and gives the growth in bytes.
    fn add(&mut self, fold: Fold, samples: &[Option<Sample>]) -> usize {
        let (mut bytes, mut has_natives) = (0, false);
        for ((sum, floats), sample) in self.sums.iter_mut().zip(&mut self.floats).zip(samples) {
            if let Some(Sample::Float(value)) = sample {
                sum.add(*value);
                *floats += 1;
            } else {
                has_natives |= sample.is_some();
            }
        }
        let factor = if fold == Fold::Mean { SHRINK } else { 1.0 };
        for (other, sample) in self.others.iter_mut().zip(samples) {
            if let Some(Sample::Float(value)) = sample {
                join_others(fold, other, value * factor);
            }
        }
        if has_natives && self.natives.is_empty() {
            self.natives.resize(samples.len(), NativeTotal::default());
            bytes += size_of_val(&self.natives[..]);
        }
        for ((total, sum), sample) in self.natives.iter_mut().zip(&mut self.sums).zip(samples) {
            if let Some(Sample::Histogram(native)) = sample {
                sum.add(native.sum);
                bytes += total
                    .add(1, Some(&**native).filter(|_| matches!(fold, Fold::Sum | Fold::Mean)));
            }
        }
        bytes
    }

    fn merge(&mut self, fold: Fold, other: Self) {
        self.sums.iter_mut().zip(other.sums).for_each(|(own, other)| own.merge(other));
        self.floats.iter_mut().zip(other.floats).for_each(|(own, other)| *own += other);
        self.others
            .iter_mut()
            .zip(other.others)
            .for_each(|(own, other)| join_others(fold, own, other));
        self.natives.resize(self.natives.len().max(other.natives.len()), NativeTotal::default());
        for (own, other) in
            self.natives.iter_mut().zip(other.natives).filter(|(_, it)| it.count > 0)
        {
            own.add(other.count, other.sum.as_deref());
        }
    }

    #[inline]
    fn of_floats(&self, fold: Fold, step: usize) -> f64 {
        let (sum, count) = (self.sums[step].value(), f64::from(self.floats[step]));
        match fold {
            Fold::Sum => sum,
            Fold::Mean if sum.is_finite() => sum / count,
            Fold::Mean => self.others[step] / count / SHRINK,
            _ => self.others[step],
        }
    }
}

impl Evaluator<'_> {
    pub fn totals(
        &self,
        fold: Fold,
        grouping: &Grouping,
        operand: &Expr,
        grid: Grid,
    ) -> Result<Vec<Series>> {
        let by_thread = Pool::<HashMap<Labels, Totals>>::default();
        let is_streamed = operand.is_streamed();
        let take = |Series { labels, samples }| {
            let key = if is_streamed { labels } else { grouping.key(&labels) };
            by_thread.with(|groups| {
                let totals = match groups.entry(key) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        self.spend(
                            new.key().bytes() + grid.count.saturating_mul(Totals::STEP_BYTES),
                        )?;
                        new.insert(Totals::new(fold, grid.count))
                    }
                };
                match totals.add(fold, &samples) {
                    0 => Ok(()),
                    bytes => self.spend(bytes),
                }
            })
        };
        self.stream(operand, grid, Sink { grouping: Some(grouping), take: &take })?;

        let mut states = by_thread.into_states();
        let mut groups = states.next().unwrap_or_default();
        for (key, theirs) in states.flatten() {
            match groups.get_mut(&key) {
                Some(own) => own.merge(fold, theirs),
                None => drop(groups.insert(key, theirs)),
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let series_of = |(labels, totals)| Series { labels, samples: self.of_totals(fold, totals) };
        Ok(groups.into_iter().map(series_of).collect())
    }

    fn of_totals(&self, fold: Fold, mut totals: Totals) -> Vec<Option<Sample>> {
        if !totals.natives.is_empty() && matches!(fold, Fold::Min | Fold::Max) {
            self.inform_of_ignored_histograms();
        }
        let mut natives = std::mem::take(&mut totals.natives).into_iter();
        let at = |step: usize| {
            let NativeTotal { count, sum: mut native } = natives.next().unwrap_or_default();
            native.iter_mut().for_each(|native| native.sum = totals.sums[step].value());
            let floats = (totals.floats[step] as usize, || totals.of_floats(fold, step));
            self.finish_fold(fold, floats, (count as usize, || native.map(|it| *it)))
        };
        (0..totals.floats.len()).map(at).collect()
    }
}
