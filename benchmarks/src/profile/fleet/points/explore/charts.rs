//! The questions that go to `metrics/query`, and their right answers.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use super::super::catalog::{BUCKETS, METRICS};
use super::answers::{Answer, quantile};
use super::questions::{Ask, Condition, Label, Shape};
use super::window::{Columns, Samples, Window};
use crate::probe::{Question, list};
use crate::time::SECOND;

/// How far back the API looks for a cumulative point's predecessor, in milliseconds.
const LOOK_BACK: u64 = 3_600_000;

impl Ask {
    /// The API's name for a label, in `by`.
    fn key_of(&self, label: Label) -> &'static str {
        match label {
            Label::Service => "service",
            Label::Own(index) => METRICS[self.metric].labels[index].0,
        }
    }

    /// The chart from one second to another, and its parameters but for the times.
    pub fn chart(&self, from: u64, to: u64, step: u64) -> (Question, String) {
        let agg = match self.shape {
            Shape::Average => "avg".into(),
            Shape::Max => "max".into(),
            Shape::Quantile(share) => format!("p{:.0}", 100.0 * share),
            _ => "increase".into(),
        };
        let condition = |Condition { label, values, is_negated }: &Condition| {
            let key = if *label == Label::Service { "service.name" } else { self.key_of(*label) };
            ("attr", format!("{key}{}={}", if *is_negated { "!" } else { "" }, values[0]))
        };
        let by = self.by.iter().map(|label| ("by", self.key_of(*label).to_owned()));
        let own = [("name", METRICS[self.metric].name.to_owned()), ("agg", agg)].into_iter();
        let own = Vec::from_iter(own.chain(self.conditions.iter().map(condition)).chain(by));
        let question = Question::new("metrics/query")
            .during(from * SECOND, to * SECOND)
            .with("step", format_args!("{step}s"));
        let text =
            Vec::from_iter(own.iter().map(|(name, value)| format!("{name}={value}"))).join("&");
        (
            own.iter().fold(question, |all, (name, value)| all.with(name, value)),
            format!("metrics/query?{text}"),
        )
    }

    /// The windows that a bucket's answer comes from: one that ends with it, and for an increase the
    /// part of that one which is before the bucket. Each is without its start, and with its end.
    pub fn chart_windows(&self, bucket: Window) -> Vec<Window> {
        let [from, to] = [bucket.from, bucket.to].map(|edge| edge - 1);
        match METRICS[self.metric].kind.is_gauge() {
            true => vec![Window { from, to }],
            false => [to, from].map(|to| Window { from: from - LOOK_BACK, to }).into(),
        }
    }

    /// A bucket's answer, given the series in each of its [`Self::chart_windows`].
    pub fn chart_answer(&self, windows: &[(Window, Vec<&Samples>)]) -> Answer {
        // Each group's count of points, and the totals of its columns.
        let mut groups = BTreeMap::<_, (f64, Columns)>::new();
        for ((window, series), sign) in windows.iter().zip([1.0, -1.0]) {
            for samples in series {
                let (count, totals) =
                    groups.entry(self.group_of(samples)).or_insert((0.0, [0.0; 1 + BUCKETS]));
                *count += sign * f64::from(samples.count);
                match self.shape {
                    Shape::Average => totals[0] += samples.sum,
                    Shape::Max => totals[0] = totals[0].max(samples.max),
                    _ => totals
                        .iter_mut()
                        .zip(samples.added(*window))
                        .for_each(|(all, own)| *all += sign * own),
                }
            }
        }
        let value = |(count, totals): (f64, Columns)| match self.shape {
            Shape::Average => totals[0] / count,
            Shape::Quantile(share) => quantile(share, &totals[1..], METRICS[self.metric].kind),
            _ => totals[0],
        };
        groups
            .into_iter()
            .filter(|(_, (count, _))| *count > 0.0)
            .map(|(group, all)| (group, vec![value(all)]))
            .collect()
    }

    /// Reads the values that a chart has in the bucket that starts at `milliseconds`.
    pub fn read_chart(&self, body: &Value, milliseconds: u64) -> Result<Answer> {
        let mut answer = Answer::new();
        for series in list(body, "series")? {
            let Some(point) = list(series, "points")?.iter().find(|it| it[0] == milliseconds)
            else {
                continue;
            };
            let text =
                |label: &Label| series["labels"][self.key_of(*label)].as_str().map(String::from);
            let (group, value) = self
                .by
                .iter()
                .map(text)
                .collect::<Option<_>>()
                .zip(point[1].as_f64())
                .context("a line lacks a label or a value")?;
            answer.insert(group, vec![value]);
        }
        Ok(answer)
    }
}
