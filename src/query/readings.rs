//! The values that alert rules test: those of a PromQL or LogQL query, or of groups in a moving
//! window.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::chart::{self, Buckets};
use super::groups::{GroupMeasure, GroupRequest};
use super::languages::malformed;
use super::logql::{self, LogQuery};
use super::promql::expression::{Expr, PromQuery, Side};
use super::promql::{self, Grid, Request};
use super::{Queries, Result};
use crate::model::time::{self, MILLISECOND};
use crate::model::{
    Accumulator, Aggregation, METRIC_NAME, Nanos, Selection, TimeRange, label_name,
};

/// One series' values, at those times of a grid at which it has one.
pub struct Readings {
    pub labels: BTreeMap<String, String>,
    pub values: Vec<(Nanos, f64)>,
}

/// A query in PromQL or LogQL whose result is a vector or a scalar.
pub struct MetricQuery(PromQuery);

impl MetricQuery {
    /// Parses either language. A query that is valid in both is LogQL, unless it names a metric.
    pub fn parse(text: &str) -> Result<Self> {
        static PIPELINE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"\}\s*(\||![=~]\s*["`])"#).expect("a valid pattern"));
        let query = match logql::parse(text) {
            Ok(LogQuery::Metric(query)) if !text.contains(METRIC_NAME) => query,
            Err(error) if PIPELINE.is_match(text) => return Err(error),
            Ok(LogQuery::Lines(_)) if PIPELINE.is_match(text) => {
                return Err(malformed(
                    "a rule must count its lines, as with count_over_time(… [5m])",
                ));
            }
            _ => promql::parse(text)?,
        };
        match query {
            PromQuery::Value(_) => Ok(Self(query)),
            _ => Err(malformed("a rule needs an instant vector or a scalar")),
        }
    }

    /// The metrics that the query selects by name.
    pub fn metric_names(&self) -> Vec<String> {
        let matchers = self.0.selectors().concat();
        let names = matchers.iter().filter(|matcher| matcher.name == METRIC_NAME);
        names.filter_map(|matcher| matcher.required().map(String::from)).collect()
    }

    /// Splits a comparison with a number into what is compared, and that number.
    pub fn split_threshold(self) -> Option<(Self, f64)> {
        let PromQuery::Value(Expr::Binary(binary)) = self.0 else { return None };
        let (_, &Expr::Number(threshold), side) = binary.with_scalar()? else { return None };
        let is_filter = binary.operator.is_comparison() && !binary.gives_bool;
        let compared = if side == Side::Left { binary.left } else { binary.right };
        is_filter.then_some((Self(PromQuery::Value(compared)), threshold))
    }
}

impl Queries<'_> {
    pub fn readings(&self, query: &MetricQuery, grid: Grid) -> Result<Vec<Readings>> {
        let answer = self.evaluate(&query.0, Request { grid, is_range: true, lookback: None })?;
        let readings = answer.into_histories().into_iter().map(|history| Readings {
            labels: history
                .labels
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            values: history
                .floats
                .iter()
                .map(|(time, value)| (time * MILLISECOND, *value))
                .collect(),
        });
        Ok(readings.collect())
    }

    /// Measures each group over the `window` before each time of `grid`. The selection's range, and
    /// the request's top and step, play no part.
    pub fn group_readings(
        &self,
        selection: &Selection,
        request: &GroupRequest,
        window: Nanos,
        grid: Grid,
    ) -> Result<Vec<Readings>> {
        let [start, end, step] = [grid.start, grid.end(), grid.step].map(|it| it * MILLISECOND);
        let range = TimeRange { from: (start - window).max(0), to: end };
        let mut aggregation = request.aggregation(Selection { range, ..selection.clone() });
        if grid.count > 1 {
            let width = time::common_divisor(window, step);
            aggregation =
                Aggregation { phase: start.rem_euclid(width), ..aggregation.every(width) };
        }
        // A count of all rows is zero where there are none, so that a rule can ask for too few.
        let has_zeros = request.by.is_empty()
            && (request.measure.counts() || request.measure == GroupMeasure::Sum);
        let mut lines = BTreeMap::from_iter(has_zeros.then(|| (Vec::new(), Buckets::new())));
        for (group, buckets) in self.aggregate(&aggregation)? {
            chart::absorb(lines.entry(group.texts(&aggregation.by)).or_default(), buckets);
        }
        self.limits.check_lengths(lines.keys().map(|_| grid.count))?;
        let readings = lines.into_iter().map(|(texts, buckets)| {
            self.deadline.check()?;
            let values = grid.times().map(|time| time * MILLISECOND).filter_map(|time| {
                let cell: Accumulator =
                    buckets.range(aggregation.bucket_of(time - window)..time).map(|it| it.1).sum();
                (cell.count > 0 || has_zeros).then(|| (time, request.measure.of(&cell)))
            });
            let labels = request
                .by
                .iter()
                .map(|key| label_name(key))
                .zip(texts)
                .filter(|it| !it.1.is_empty());
            Ok(Readings { labels: labels.collect(), values: values.collect() })
        });
        readings.collect()
    }
}
