//! TraceQL's metrics: the rate, the count or quantiles of the duration of spans, by any fields.

use serde_json::{Value, json};

use crate::model::time::{MILLISECOND, SECOND};
use crate::model::{
    Accumulator, Aggregation, Field, Filter, Measure, Nanos, Outputs, Selection, Signal, TimeRange,
};
use crate::query::{Queries, Result, chart};

pub struct MetricQuery {
    pub filter: Filter,
    pub function: Function,
    /// The fields to group by, each with its name in the query.
    pub by: Vec<(String, Field)>,
}

pub enum Function {
    Rate,
    Count,
    Quantiles(Vec<f64>),
}

impl Queries<'_> {
    /// The series of a query, in the form that Tempo gives them. A sample is at its bucket's start.
    pub fn span_metrics(
        &self,
        query: MetricQuery,
        range: TimeRange,
        step: Nanos,
    ) -> Result<Vec<Value>> {
        let MetricQuery { filter, function, by } = query;
        let (names, fields): (Vec<_>, Vec<_>) = by.into_iter().unzip();
        let shares = match &function {
            Function::Quantiles(shares) => Vec::from_iter(shares.iter().copied().map(Some)),
            _ => vec![None],
        };
        let outputs =
            Outputs { percentiles: matches!(function, Function::Quantiles(_)), ..Outputs::COUNTS };
        let all = Aggregation::new(
            Selection { signal: Signal::Traces, range, filter },
            Measure::Durations,
        );
        let groups = self.aggregate(&all.by(fields.clone()).every(step).for_outputs(outputs))?;
        self.limits
            .check_lengths(groups.values().flat_map(|it| shares.iter().map(|_| it.len())))?;

        let value = |cell: &Accumulator, share: Option<f64>| match (share, &function) {
            (Some(share), _) => cell.durations().sketch.quantile(share) / SECOND as f64,
            (_, Function::Rate) => chart::per_second(cell.weighted_count(), step),
            _ => cell.weighted_count().round(),
        };
        let mut series = Vec::new();
        for ((group, cells), share) in
            groups.iter().flat_map(|it| shares.iter().map(move |share| (it, *share)))
        {
            let texts = group.texts(&fields).into_iter();
            let texts = texts
                .map(|text| json!({"stringValue": if text.is_empty() { "nil" } else { &text }}));
            let labels = names
                .iter()
                .map(String::as_str)
                .zip(texts)
                .chain(share.map(|it| ("p", json!({"doubleValue": it}))));
            let sample = |(start, cell): (&Nanos, _)| json!({"timestampMs": (start / MILLISECOND).to_string(), "value": value(cell, share)});
            series.push(json!({
                "labels": Value::from_iter(labels.map(|(key, value)| json!({"key": key, "value": value}))),
                "samples": Value::from_iter(cells.iter().map(sample)),
            }));
        }
        Ok(series)
    }
}
