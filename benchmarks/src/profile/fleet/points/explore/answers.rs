//! A question's right answer at one time, and the checks of what a server gives.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::super::catalog::{BOUNDS, BUCKETS, Behaviour, METRICS};
use super::questions::{Ask, Shape};
use super::window::{Columns, Samples, Window};
use crate::probe::{SUM_ERROR, list, same};

/// How far the total of a peer's values may be off. MetricsQL does not extrapolate, reads a sample
/// before each window, and interpolates an exponential bucket linearly.
const PEER_ERROR: f64 = 0.25;

/// The values of each group, in rising order. A group has several if the question keeps each series.
pub type Answer = BTreeMap<Vec<String>, Vec<f64>>;

impl Ask {
    pub fn group_of(&self, samples: &Samples) -> Vec<String> {
        self.by.iter().map(|label| label.of(samples.last()).into()).collect()
    }

    pub fn label_values<'a>(&self, series: impl Iterator<Item = &'a Samples>) -> BTreeSet<String> {
        series.flat_map(|samples| self.group_of(samples)).collect()
    }

    pub fn answer<'a>(&self, series: impl Iterator<Item = &'a Samples>, window: Window) -> Answer {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for samples in series {
            if let Some(value) = samples.value(self.function, window) {
                groups.entry(self.group_of(samples)).or_default().push((samples, value));
            }
        }
        tidy(groups.into_iter().map(|(group, members)| (group, self.combine(&members))).collect())
    }

    fn combine(&self, members: &[(&Samples, Columns)]) -> Vec<f64> {
        let values = || members.iter().map(|(_, columns)| columns[0]);
        let total: Columns = std::array::from_fn(|at| members.iter().map(|it| it.1[at]).sum());
        vec![match &self.shape {
            Shape::Each | Shape::LabelValues => return values().collect(),
            Shape::Sum => total[0],
            Shape::Average => total[0] / members.len() as f64,
            Shape::Max => values().fold(f64::MIN, f64::max),
            Shape::Share(condition) => {
                let part = members.iter().filter(|(samples, _)| condition.holds(samples.last()));
                part.map(|it| it.1[0]).reduce(|a, b| a + b).unwrap_or(f64::NAN) / total[0]
            }
            Shape::Mean => total[0] / total[BUCKETS],
            Shape::UnderBound(index) => total[1 + index] / total[BUCKETS],
            Shape::Quantile(share) => quantile(*share, &total[1..], METRICS[self.metric].kind),
        }]
    }

    /// Reads the values that an answer of Prometheus's API has at `milliseconds`.
    pub fn read(&self, body: &Value, milliseconds: u64) -> Result<Answer> {
        let mut answer = Answer::new();
        for series in list(&body["data"], "result")? {
            let samples = list(series, "values").unwrap_or(std::slice::from_ref(&series["value"]));
            let is_then = |sample: &&Value| sample[0].as_f64() == Some(milliseconds as f64 / 1e3);
            let Some(sample) = samples.iter().find(is_then) else { continue };
            let text = |label| series["metric"][self.name_of(label)].as_str().map(String::from);
            let group = self.by.iter().copied().map(text).collect::<Option<_>>();
            let value = sample[1].as_str().and_then(|text| text.parse().ok());
            let (group, value) = group.zip(value).context("a series lacks a label or a value")?;
            answer.entry(group).or_default().push(value);
        }
        Ok(tidy(answer))
    }
}

/// Sorts each group's values, and drops those that come of dividing by zero.
fn tidy(mut answer: Answer) -> Answer {
    answer.retain(|_, values| {
        values.retain(|value| value.is_finite());
        values.sort_by(f64::total_cmp);
        !values.is_empty()
    });
    answer
}

/// `histogram_quantile`, of the counts up to each bound.
pub fn quantile(share: f64, counts: &[f64], kind: Behaviour) -> f64 {
    // Rates that were stretched apart may fall from one bound to the next.
    let counts = Vec::from_iter(counts.iter().scan(0.0, |most: &mut f64, count| {
        *most = most.max(*count);
        Some(*most)
    }));
    let rank = share * counts[BUCKETS - 1];
    let bucket = counts.partition_point(|count| *count < rank);
    let before = |all: &[f64]| bucket.checked_sub(1).map_or(0.0, |at| all[at]);
    let within = (rank - before(&counts)) / (counts[bucket] - before(&counts));
    match (kind, BOUNDS.get(bucket)) {
        (Behaviour::Exponential, _) => (bucket as f64 + within).exp2(),
        (_, Some(upper)) => before(&BOUNDS) + within * (upper - before(&BOUNDS)),
        (_, None) => before(&BOUNDS),
    }
}

pub fn check_exactly(got: &Answer, expected: &Answer) -> Result<()> {
    same("the groups", Vec::from_iter(got.keys()), Vec::from_iter(expected.keys()))?;
    for ((group, got), expected) in got.iter().zip(expected.values()) {
        same(format_args!("the number of series in {group:?}"), got.len(), expected.len())?;
        for (got, expected) in got.iter().zip(expected) {
            let is_near = (got - expected).abs() <= SUM_ERROR * expected.abs();
            ensure!(is_near, "{group:?} has {got}, not {expected}");
        }
    }
    Ok(())
}

/// Checks that a peer has answered the same question, by its own rules.
pub fn check_roughly(got: &Answer, expected: &Answer) -> Result<()> {
    let [got, expected] = [got, expected].map(|answer| answer.values().flatten().sum::<f64>());
    let is_near = (got - expected).abs() <= PEER_ERROR * expected;
    ensure!(is_near, "the values add up to {got}, not about {expected}");
    Ok(())
}
