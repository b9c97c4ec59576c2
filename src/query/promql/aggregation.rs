//! Aggregations over series.

use std::collections::BTreeMap;

use super::answer::number;
use super::evaluator::Evaluator;
use super::expression::{Aggregation, Expr, Reducer};
use super::series::{Grid, Sample, Series, grouped};
use crate::query::languages::Labels;
use crate::query::series::native::Native;
use crate::query::series::statistics::{self, Fold};
use crate::query::{QueryError, Result};

impl Evaluator<'_> {
    pub fn aggregate(&self, aggregation: &Aggregation, grid: Grid) -> Result<Vec<Series>> {
        let Aggregation { reducer, grouping, operand } = aggregation;
        if let Reducer::Fold(fold) = reducer
            && !matches!(fold, Fold::Deviation | Fold::Variance)
        {
            return self.totals(*fold, grouping, operand, grid);
        }
        let vector = self.vector(operand, grid)?;
        let groups = grouped(&vector, |series| grouping.key(&series.labels));
        match reducer {
            Reducer::Fold(fold) => self.each_group(groups, grid, |_, floats, natives| {
                natives.first().into_iter().for_each(|_| self.inform_of_ignored_histograms());
                (!floats.is_empty()).then(|| fold.of(floats.iter().copied()).into())
            }),
            Reducer::Quantile(parameter) => {
                let quantiles = self.scalar(parameter, grid)?;
                quantiles.iter().for_each(|quantile| self.check_quantile(*quantile));
                self.each_group(groups, grid, |step, floats, natives| {
                    natives.first().into_iter().for_each(|_| self.inform_of_ignored_histograms());
                    (!floats.is_empty())
                        .then(|| statistics::quantile(quantiles[step], floats).into())
                })
            }
            Reducer::Top(count) => self.extremes(groups, count, -1.0, grid),
            Reducer::Bottom(count) => self.extremes(groups, count, 1.0, grid),
            Reducer::CountValues(label) => self.count_values(groups, label, grid),
        }
    }

    /// Calls `reduce` for each group and step that has samples, with the step and those samples.
    fn each_group(
        &self,
        groups: Vec<(Labels, Vec<&Series>)>,
        grid: Grid,
        reduce: impl Fn(usize, &mut [f64], &[&Native]) -> Option<Sample>,
    ) -> Result<Vec<Series>> {
        let series_of = |(labels, members): (Labels, Vec<&Series>)| {
            let (mut floats, mut natives) = (Vec::new(), Vec::new());
            self.series_over(members.len(), labels, grid, |step| {
                floats.clear();
                natives.clear();
                for sample in members.iter().filter_map(|series| series.samples[step].as_ref()) {
                    floats.extend(sample.float());
                    natives.extend(sample.histogram());
                }
                (floats.len() + natives.len() > 0).then(|| reduce(step, &mut floats, &natives))?
            })
        };
        groups.into_iter().map(series_of).collect()
    }

    /// Folds one or more samples over time. `natives` is the number of histograms, and their sum.
    #[inline]
    pub fn fold(
        &self,
        fold: Fold,
        floats: &[f64],
        natives: (usize, impl FnOnce() -> Option<Native>),
    ) -> Option<Sample> {
        self.finish_fold(fold, (floats.len(), || fold.of(floats.iter().copied())), natives)
    }

    /// Chooses the result of a fold, given the number of floats and of histograms, and what each come to.
    #[inline]
    pub fn finish_fold(
        &self,
        fold: Fold,
        (floats, of_floats): (usize, impl FnOnce() -> f64),
        (natives, total): (usize, impl FnOnce() -> Option<Native>),
    ) -> Option<Sample> {
        match (fold, floats, natives) {
            (_, 0, 0) => None,
            (Fold::Count, ..) => Some(((floats + natives) as f64).into()),
            (Fold::Group, ..) => Some(1.0.into()),
            (_, _, 0) => Some(of_floats().into()),
            (Fold::Sum, 0, _) => self.compatible(total()),
            (Fold::Mean, 0, _) => {
                self.compatible(total().map(|total| total.divided(natives as f64)))
            }
            (Fold::Sum | Fold::Mean, ..) => self.warn_of_mix(),
            (_, 0, _) => None,
            _ => {
                self.inform_of_ignored_histograms();
                Some(of_floats().into())
            }
        }
    }

    /// At each step, each group's series whose values times `sign` are least.
    fn extremes(
        &self,
        groups: Vec<(Labels, Vec<&Series>)>,
        count: &Expr,
        sign: f64,
        grid: Grid,
    ) -> Result<Vec<Series>> {
        let counts = self.scalar(count, grid)?;
        if let Some(count) = counts.iter().find(|it| it.is_nan() || it.abs() >= i64::MAX as f64) {
            return Err(QueryError::Evaluation(format!(
                "{} is no count of series",
                number(*count)
            )));
        }
        let mut all = Vec::<Series>::new();
        for (_, members) in groups {
            let mut places = vec![None; members.len()];
            for (step, count) in counts.iter().enumerate() {
                self.spend(0)?;
                let samples = members.iter().map(|series| series.samples[step].as_ref());
                if samples.clone().flatten().any(|sample| sample.float().is_none()) {
                    self.inform_of_ignored_histograms();
                }
                let ranked = samples.enumerate().filter_map(|(at, it)| Some((at, it?.float()?)));
                let mut ranked = Vec::from_iter(ranked);
                ranked.sort_by(|(_, a), (_, b)| ascending(sign * a, sign * b));
                for (member, value) in ranked.into_iter().take(*count as usize) {
                    let place = *places[member].get_or_insert(all.len());
                    if place == all.len() {
                        all.push(self.blank(members[member].labels.clone(), grid)?);
                    }
                    all[place].samples[step] = Some(value.into());
                }
            }
        }
        Ok(all)
    }

    fn count_values(
        &self,
        groups: Vec<(Labels, Vec<&Series>)>,
        label: &str,
        grid: Grid,
    ) -> Result<Vec<Series>> {
        let mut all = BTreeMap::<Labels, Series>::new();
        for (key, series) in
            groups.iter().flat_map(|(key, all)| all.iter().map(move |it| (key, it)))
        {
            for step in (0..grid.count).filter(|step| series.samples[*step].is_some()) {
                let Some(value) = series.float(step) else {
                    self.inform_of_ignored_histograms();
                    continue;
                };
                let labels = key.clone().with(label, &super::names::decimal(value));
                let mut counts =
                    all.remove(&labels).map_or_else(|| self.blank(labels.clone(), grid), Ok)?;
                counts.samples[step] = Some((counts.float(step).unwrap_or(0.0) + 1.0).into());
                all.insert(labels, counts);
            }
            self.spend(0)?;
        }
        Ok(all.into_values().collect())
    }

    pub fn check_quantile(&self, quantile: f64) {
        if statistics::out_of_range(quantile).is_some() {
            self.warn(format_args!("a quantile is from 0 to 1, not {}", number(quantile)));
        }
    }

    /// Turns a sum of histograms into a sample. `None` means that they were incompatible.
    pub fn compatible(&self, total: Option<Native>) -> Option<Sample> {
        if total.is_none() {
            self.warn("exponential and explicit histograms cannot be added, and were left out");
        }
        total.map(Sample::from)
    }

    pub fn warn_of_mix(&self) -> Option<Sample> {
        self.warn("floats and histograms cannot be added, and were left out");
        None
    }

    pub fn inform_of_ignored_histograms(&self) {
        self.inform("histograms were left out where only floats make sense");
    }
}

/// Orders values from the least up, with NaN last.
pub fn ascending(a: f64, b: f64) -> std::cmp::Ordering {
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}
