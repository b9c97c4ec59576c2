//! Spans or logs by any labels, and logs by their patterns.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::logs::{SEVERITIES, severity_class};
use super::rules::endpoints::endpoint_name;
use super::rules::levels::severity;
use super::rules::requests::{duration, has_failed, weight};
use super::rules::values::values;
use super::{LogFilter, Model, chart, count_chart, group_by, milliseconds, text};
use crate::harness::{Expect, fields};
use crate::otlp::*;

/// The own parameters of `aggregate`.
pub struct Grouping {
    pub by: Vec<&'static str>,
    pub measure: &'static str,
    pub of: Option<&'static str>,
    pub step_ms: Option<u64>,
}

/// A line of a ranking.
pub struct Ranked {
    pub value: f64,
    /// How far off the server's value may be.
    pub error: f64,
    pub row: Expect,
}

impl Grouping {
    /// The groups of some records, by their labels.
    pub fn of(&self, mut records: Vec<&Record>) -> BTreeMap<Vec<String>, Ranked> {
        records.retain(|record| self.takes(record));
        let ranked = |records: Vec<&Record>| {
            let expect = |records: Vec<&Record>| {
                let (value, error) = self.measure(&records);
                Expect::near(value, error)
            };
            let charted = records.iter().copied().filter(|_| self.step_ms.is_some());
            let points = chart(charted, |it| it.time(), self.step_ms.unwrap_or(1), expect);
            let (value, error) = self.measure(&records);
            Ranked { value, error, row: fields!(value: expect(records), points: points) }
        };
        let labels = |record: &&Record| self.by.iter().map(|key| label(record, key)).collect();
        group_by(records, labels).into_iter().map(|(labels, it)| (labels, ranked(it))).collect()
    }

    fn takes(&self, record: &Record) -> bool {
        let is_kept = match &record.item {
            Item::Span(span) if self.by.contains(&"endpoint") && endpoint_name(span).is_none() => {
                false
            }
            _ if self.measure != "errors" => true,
            Item::Span(span) => has_failed(span),
            _ => severity(record.log()) >= 17,
        };
        is_kept && self.number(record).is_some()
    }

    fn number(&self, record: &Record) -> Option<f64> {
        match (self.of, &record.item) {
            (Some(key), _) => match values(record, key).first()?.value.as_ref()? {
                Any::IntValue(int) => Some(*int as f64),
                Any::DoubleValue(double) => Some(*double),
                Any::StringValue(text) => text.parse().ok(),
                _ => None,
            },
            (None, Item::Span(span)) => Some(milliseconds(duration(span))),
            _ => Some(0.0),
        }
    }

    fn measure(&self, records: &[&Record]) -> (f64, f64) {
        let weight = |it: &Record| if let Item::Span(span) = &it.item { weight(span) } else { 1.0 };
        let numbers = || records.iter().map(|it| (self.number(it).unwrap(), weight(it)));
        let count: f64 = numbers().map(|it| it.1).sum();
        let sum: f64 = numbers().map(|it| it.0 * it.1).sum();
        let rounding = 1e-9 * numbers().map(|it| it.0.abs() * it.1).sum::<f64>();
        match self.measure {
            "count" | "errors" => (count.round(), 0.0),
            "sum" => (sum, rounding),
            "avg" => (sum / count, rounding / count),
            percentile => {
                let mut all =
                    Vec::from_iter(numbers().flat_map(|it| vec![it.0; it.1.round() as usize]));
                all.sort_by(f64::total_cmp);
                let value =
                    all[(all.len() * percentile[1..].parse::<usize>().unwrap()).div_ceil(100) - 1];
                (value, value.abs() * (0.01 + 1e-12))
            }
        }
    }
}

fn label(record: &Record, key: &str) -> String {
    match (key, &record.item) {
        ("service", _) => record.service().into(),
        ("severity", Item::Log(_)) => SEVERITIES[severity_class(record)].into(),
        ("name", Item::Span(span)) => span.name.clone(),
        ("endpoint", Item::Span(span)) => endpoint_name(span).unwrap(),
        _ => match values(record, key).first() {
            // A whole double has the label of its integer.
            Some(AnyValue { value: Some(Any::DoubleValue(double)) }) => double.to_string(),
            other => other.map(text).unwrap_or_default(),
        },
    }
}

impl Model {
    pub fn patterns(&self, filter: &LogFilter, step_ms: u64) -> BTreeMap<Vec<String>, Ranked> {
        const WORD: &str = "[[:alnum:]]*[0-9][[:alnum:]]*";
        static VARIABLES: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("{WORD}([-.:/,]{WORD})*")).unwrap());
        let pattern = |record: &&Record| {
            let body = record.log().body.as_ref().map(text).unwrap_or_default();
            vec![VARIABLES.replace_all(&body, "<_>").into_owned()]
        };
        let ranked = |logs: Vec<&Record>| {
            let points = count_chart(logs.iter().map(|it| it.time()), step_ms);
            Ranked {
                value: logs.len() as f64,
                error: 0.0,
                row: fields!(count: logs.len(), points: points),
            }
        };
        let groups = group_by(self.matching_logs(filter), pattern);
        groups.into_iter().map(|(pattern, logs)| (pattern, ranked(logs))).collect()
    }
}
