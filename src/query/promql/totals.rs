//! `sum`, `avg`, `min`, `max`, `count` and `group`, which fold each series into its group as it comes.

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

/// One group's samples at one step.
#[derive(Clone, Default)]
struct Total {
    floats: u32,
    natives: u32,
    /// The sum of the floats, or of the histograms' sums.
    sum: Sum,
    /// The least or the greatest float, or for a mean their sum times [`SHRINK`].
    other: f64,
    /// The sum of the histograms, until two turn out not to be of one kind.
    native: Option<Box<Native>>,
}

impl Total {
    #[inline]
    fn add_floats(&mut self, fold: Fold, count: u32, other: f64) {
        self.other = match fold {
            _ if self.floats == 0 => other,
            Fold::Min => self.other.min(other),
            Fold::Max => self.other.max(other),
            _ => self.other + other,
        };
        self.floats += count;
    }

    /// Adds the sum of `count` histograms, and gives the growth in bytes.
    fn add_natives(&mut self, count: u32, native: Option<&Native>) -> usize {
        let before = self.native.as_ref().map_or(0, |own| own.bytes());
        self.native = match self.natives {
            0 => native.cloned().map(Box::new),
            _ => self.native.take().and_then(|mut own| own.add(native?).map(|()| own)),
        };
        self.natives += count;
        self.native.as_ref().map_or(0, |own| own.bytes()).saturating_sub(before)
    }

    fn merge(&mut self, fold: Fold, other: &Self) {
        self.sum.merge(other.sum);
        if other.floats > 0 {
            self.add_floats(fold, other.floats, other.other);
        }
        if other.natives > 0 {
            self.add_natives(other.natives, other.native.as_deref());
        }
    }

    fn of_floats(&self, fold: Fold) -> f64 {
        let (sum, count) = (self.sum.value(), f64::from(self.floats));
        match fold {
            Fold::Sum => sum,
            Fold::Mean if sum.is_finite() => sum / count,
            Fold::Mean => self.other / count / SHRINK,
            _ => self.other,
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
        let by_thread = Pool::<HashMap<Labels, Vec<Total>>>::default();
        let is_streamed = operand.is_streamed();
        let take = |Series { labels, samples }| {
            let key = if is_streamed { labels } else { grouping.key(&labels) };
            by_thread.with(|groups| {
                if !groups.contains_key(&key) {
                    self.spend(key.bytes() + grid.count.saturating_mul(size_of::<Total>()))?;
                }
                let totals =
                    groups.entry(key).or_insert_with(|| vec![Total::default(); grid.count]);
                match add(fold, totals, &samples) {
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
                Some(own) => {
                    own.iter_mut().zip(&theirs).for_each(|(own, theirs)| own.merge(fold, theirs))
                }
                None => drop(groups.insert(key, theirs)),
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let series_of = |(labels, totals): (Labels, Vec<Total>)| Series {
            labels,
            samples: totals.into_iter().map(|total| self.of_total(fold, total)).collect(),
        };
        Ok(groups.into_iter().map(series_of).collect())
    }

    fn of_total(&self, fold: Fold, mut total: Total) -> Option<Sample> {
        if total.natives > 0 && matches!(fold, Fold::Min | Fold::Max) {
            self.inform_of_ignored_histograms();
        }
        let mut native = total.native.take();
        native.iter_mut().for_each(|native| native.sum = total.sum.value());
        self.finish_fold(
            fold,
            (total.floats as usize, || total.of_floats(fold)),
            (total.natives as usize, || native.map(|it| *it)),
        )
    }
}

/// Adds a series to its group's totals, and gives their growth in bytes.
fn add(fold: Fold, totals: &mut [Total], samples: &[Option<Sample>]) -> usize {
    let (mut bytes, factor) = (0, if fold == Fold::Mean { SHRINK } else { 1.0 });
    for (total, sample) in totals.iter_mut().zip(samples) {
        match sample {
            None => {}
            Some(Sample::Float(value)) => {
                total.sum.add(*value);
                total.add_floats(fold, 1, value * factor);
            }
            Some(Sample::Histogram(native)) => {
                total.sum.add(native.sum);
                bytes += total.add_natives(
                    1,
                    Some(&**native).filter(|_| matches!(fold, Fold::Sum | Fold::Mean)),
                );
            }
        }
    }
    bytes
}
