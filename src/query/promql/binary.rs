//! Operators, and the matching of two vectors' series.

use foldhash::HashMap;

use super::evaluator::Evaluator;
use super::expression::{Binary, Side};
use super::series::{Grid, Sample, Series, distinct, grouped};
use crate::model::Relation;
use crate::query::languages::{Labels, METRIC_NAME, Operator};
use crate::query::series::native::Native;
use crate::query::{QueryError, Result};

/// A vector's series, by the labels that they are matched on.
type Groups<'a> = HashMap<Labels, Vec<&'a Series>>;

impl Evaluator<'_> {
    pub fn binary(&self, binary: &Binary, grid: Grid) -> Result<Vec<Series>> {
        let (left, right) = (self.vector(&binary.left, grid)?, self.vector(&binary.right, grid)?);
        distinct(match (binary.left.is_scalar(), binary.right.is_scalar()) {
            (_, true) => self.with_scalar(binary, left, &right, Side::Left)?,
            (true, _) => self.with_scalar(binary, right, &left, Side::Right)?,
            _ if binary.operator.is_of_sets() => of_sets(binary, left, right),
            _ if matches!(binary.many, Some((Side::Right, _))) => {
                self.matched(binary, &right, &left, grid)?
            }
            _ => self.matched(binary, &left, &right, grid)?,
        })
    }

    /// Applies an operator to a vector and a scalar. `side` is the vector's.
    fn with_scalar(
        &self,
        binary: &Binary,
        mut vector: Vec<Series>,
        scalar: &[Series],
        side: Side,
    ) -> Result<Vec<Series>> {
        for series in &mut vector {
            self.spend(0)?;
            self.apply_scalar(binary, series, scalar, side);
        }
        Ok(vector)
    }

    /// Applies an operator to one series and a scalar. `side` is the series'.
    pub fn apply_scalar(
        &self,
        binary: &Binary,
        series: &mut Series,
        scalar: &[Series],
        side: Side,
    ) {
        let numbers = scalar.iter().flat_map(|scalar| &scalar.samples);
        for (sample, number) in series.samples.iter_mut().zip(numbers) {
            *sample = sample.take().zip(number.as_ref()).and_then(|(own, number)| match side {
                Side::Left => self.apply(binary, &own, number),
                Side::Right if binary.is_filter() => self.apply(binary, number, &own).map(|_| own),
                Side::Right => self.apply(binary, number, &own),
            });
        }
        if !binary.is_filter() {
            series.labels.set(METRIC_NAME, "");
        }
    }

    /// Pairs each of `many` with the one of `ones` that matches it at each step.
    fn matched(
        &self,
        binary: &Binary,
        many: &[Series],
        ones: &[Series],
        grid: Grid,
    ) -> Result<Vec<Series>> {
        let ones = binary.groups(ones);
        let is_wanted = presence(many.iter(), grid.count);
        if let Some(key) = repeated_key(&ones, |_, step| is_wanted[step]) {
            return Err(QueryError::Evaluation(format!(
                "several series match {key} on the side that may have only one; match on more \
                 labels, or aggregate that side"
            )));
        }
        let is_matched = |key: &Labels, step: usize| {
            ones.get(key).into_iter().flatten().any(|one| one.samples[step].is_some())
        };
        if binary.many.is_none()
            && let Some(key) = repeated_key(&binary.groups(many), is_matched)
        {
            return Err(QueryError::Evaluation(format!(
                "several series on the left match {key}; add group_left, or match on more labels"
            )));
        }
        let mut all = Vec::new();
        for own in many {
            for one in ones.get(&binary.on.key(&own.labels)).into_iter().flatten() {
                all.push(self.series(binary.labels(&own.labels, &one.labels), grid, |step| {
                    let (own, one) = (own.samples[step].as_ref()?, one.samples[step].as_ref()?);
                    match binary.many {
                        Some((Side::Right, _)) => self.apply(binary, one, own),
                        _ => self.apply(binary, own, one),
                    }
                })?);
            }
        }
        Ok(all)
    }

    /// Applies an operator to two samples. A comparison that filters gives `left`, if it holds.
    fn apply(&self, binary: &Binary, left: &Sample, right: &Sample) -> Option<Sample> {
        use {Operator::*, Sample::*};
        let holds = match (binary.operator, left, right) {
            (Add, Float(a), Float(b)) => return Some(Float(a + b)),
            (Subtract, Float(a), Float(b)) => return Some(Float(a - b)),
            (Multiply, Float(a), Float(b)) => return Some(Float(a * b)),
            (Divide, Float(a), Float(b)) => return Some(Float(a / b)),
            (Modulo, Float(a), Float(b)) => return Some(Float(a % b)),
            (Power, Float(a), Float(b)) => return Some(Float(a.powf(*b))),
            (Atan2, Float(a), Float(b)) => return Some(Float(a.atan2(*b))),
            (Add, Histogram(a), Histogram(b)) => return self.compatible(a.plus(1.0, b)),
            (Subtract, Histogram(a), Histogram(b)) => return self.compatible(a.plus(-1.0, b)),
            (Multiply, Histogram(a), Float(b)) | (Multiply, Float(b), Histogram(a)) => {
                return Some(Native::clone(a).map(|count| count * b).into());
            }
            (Divide, Histogram(a), Float(b)) => return Some(a.divided(*b).into()),
            (comparison, Float(a), Float(b)) => comparison.compare(a, b)?,
            (Compare(Relation::Equal), Histogram(a), Histogram(b)) => a == b,
            (Compare(Relation::NotEqual), Histogram(a), Histogram(b)) => a != b,
            _ => {
                self.inform_of_ignored_histograms();
                return None;
            }
        };
        if binary.gives_bool { Some(Float(holds.into())) } else { holds.then(|| left.clone()) }
    }
}

impl Binary {
    fn is_filter(&self) -> bool {
        self.operator.is_comparison() && !self.gives_bool
    }

    fn groups<'a>(&self, vector: &'a [Series]) -> Groups<'a> {
        grouped(vector, |series| self.on.key(&series.labels)).into_iter().collect()
    }

    /// The labels of the result for a pair of matched series.
    fn labels(&self, own: &Labels, one: &Labels) -> Labels {
        use super::expression::Grouping::Without;
        let mut labels = own.only(|name| match (name, &self.on) {
            (METRIC_NAME, _) if !self.is_filter() => false,
            _ if self.many.is_some() => true,
            (_, Without(names)) => names.iter().all(|ignored| ignored != name),
            _ => self.on.keeps(name),
        });
        let taken = self.many.iter().flat_map(|(_, taken)| taken);
        labels.extend(taken.map(|name| (name.as_str(), one.get(name))));
        labels
    }
}

/// Whether any of the series has a sample, at each step.
fn presence<'a>(all: impl Iterator<Item = &'a Series>, steps: usize) -> Vec<bool> {
    let mut present = vec![false; steps];
    for series in all {
        present.iter_mut().zip(&series.samples).for_each(|(any, it)| *any |= it.is_some());
    }
    present
}

/// The labels of a group that has two samples at a step for which `matters` holds.
fn repeated_key(groups: &Groups, matters: impl Fn(&Labels, usize) -> bool) -> Option<Labels> {
    let has_repeat = |(key, members): &(&Labels, &Vec<&Series>)| {
        let count_at = |step: usize| members.iter().filter(|it| it.samples[step].is_some()).count();
        let steps = if members.len() > 1 { members[0].samples.len() } else { 0 };
        (0..steps).any(|step| count_at(step) > 1 && matters(key, step))
    };
    groups.iter().filter(has_repeat).map(|(key, _)| key).min().cloned()
}

fn of_sets(binary: &Binary, left: Vec<Series>, right: Vec<Series>) -> Vec<Series> {
    // Keeps the samples of `own` that have a match among `others`, or those that have none.
    let sift = |mut own: Vec<Series>, others: &[Series], keeps_matched: bool| {
        let steps = own.first().map_or(0, |series| series.samples.len());
        let groups = binary.groups(others).into_iter();
        let present: HashMap<_, _> =
            groups.map(|(key, members)| (key, presence(members.into_iter(), steps))).collect();
        for series in &mut own {
            let present = present.get(&binary.on.key(&series.labels));
            for (step, sample) in series.samples.iter_mut().enumerate() {
                sample.take_if(|_| present.is_some_and(|at| at[step]) != keeps_matched);
            }
        }
        own
    };
    match binary.operator {
        Operator::Or => {
            let rest = sift(right, &left, false);
            left.into_iter().chain(rest).collect()
        }
        operator => sift(left, &right, operator == Operator::And),
    }
}
