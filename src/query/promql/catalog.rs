//! Lists series, labels, metadata and exemplars.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::answer::{Seconds, number};
use super::expression::PromQuery;
use super::mapping::{BOUND, Component, Reading, Selectors};
use super::{names, parser};
use crate::model::details::{self, Exemplar, PointDetails};
use crate::model::time::MILLISECOND;
use crate::model::{
    Column, Columns, Direction, Filter, Metric, MetricKind, Selection, Series, SeriesTable, Signal,
    Stream, TimeRange,
};
use crate::query::languages::Labels;
use crate::query::series::read::despite_damage;
use crate::query::{Queries, Result};

/// How many points are read to find a summary metric's quantiles, which only its points name.
const SUMMARY_POINTS: usize = 10_000;

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metadata {
    r#type: &'static str,
    help: String,
    unit: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exemplars {
    series_labels: Labels,
    exemplars: Vec<Example>,
}

#[derive(Serialize)]
struct Example {
    labels: Labels,
    value: String,
    timestamp: Seconds,
}

impl Queries<'_> {
    /// Calls `see` on each series that has a sample in `range`, and that one of `selectors` wants,
    /// if there are any. It may visit one several times. `see` gives the bytes that it has kept,
    /// and the visit ends when those fill an answer. With `only`, it gets just that label.
    fn visit_series(
        &self,
        selectors: &[String],
        range: TimeRange,
        only: Option<&str>,
        mut see: impl FnMut(Labels) -> usize + Send,
    ) -> Result<()> {
        let selectors = parser::selectors(selectors)?;
        let asked = BTreeSet::from_iter(selectors.iter().flatten().map(|it| &*it.name).chain(only));
        let asked = Vec::from_iter(asked.into_iter().map(String::from));
        let selectors = if selectors.is_empty() { vec![Vec::new()] } else { selectors };
        let wanted = Selectors::new(selectors, &asked, Reading::Labels);
        let (mut budget, mut summaries) = (self.answer_budget(), BTreeSet::new());
        let mut visit = |series: Series, quantiles: &[f64]| {
            let all = wanted.series(series, quantiles, |name| only.is_none_or(|only| name == only));
            self.fits(&mut budget, all.into_iter().map(|(_, labels)| see(labels)).sum())
        };
        self.list_series(range, wanted.clone(), |series| {
            if series.descriptor().metric.kind == MetricKind::Summary {
                summaries.insert(series.descriptor().name.clone());
            }
            Ok(visit(series, &[]))
        })?;
        if !summaries.is_empty() && !self.is_cut() {
            let filter = Filter::metrics(summaries).and(Filter::Opaque(wanted.clone()));
            let (selection, columns) = (
                Selection { signal: Signal::Metrics, range, filter },
                Columns::of(&[Column::Details]),
            );
            let points =
                self.first_rows(selection, columns, Direction::Backward, SUMMARY_POINTS)?;
            let table = SeriesTable::of(points.streams.iter().map(|stream| &**stream));
            for row in 0..points.len() {
                self.deadline.check()?;
                let quantiles = details::parse::<PointDetails>(points.details.get(row)).quantiles;
                if !visit(
                    table.get(points.stream[row]),
                    &Vec::from_iter(quantiles.iter().map(|(it, _)| it.0)),
                ) {
                    break;
                }
            }
        }
        Ok(())
    }

    pub fn metric_series(
        &self,
        selectors: &[String],
        range: TimeRange,
    ) -> Result<BTreeSet<Labels>> {
        despite_damage(|| {
            let mut all = BTreeSet::new();
            self.visit_series(selectors, range, None, |labels| {
                labels.bytes() * usize::from(all.insert(labels))
            })?;
            Ok(all)
        })
    }

    /// Lists the values of the label `name`, or without one the label names.
    pub fn metric_labels(
        &self,
        name: Option<&str>,
        selectors: &[String],
        range: TimeRange,
    ) -> Result<BTreeSet<String>> {
        despite_damage(|| {
            let mut all = BTreeSet::new();
            self.visit_series(selectors, range, name, |labels| labels.list_in(name, &mut all))?;
            Ok(all)
        })
    }

    pub fn metric_metadata(
        &self,
        range: TimeRange,
    ) -> Result<BTreeMap<String, BTreeSet<Metadata>>> {
        despite_damage(|| self.metadata_once(range))
    }

    fn metadata_once(&self, range: TimeRange) -> Result<BTreeMap<String, BTreeSet<Metadata>>> {
        let (mut all, mut budget) = (BTreeMap::<_, BTreeSet<_>>::new(), self.answer_budget());
        let (everything, mut previous) =
            (Selectors::new(vec![Vec::new()], &[], Reading::Labels), None);
        self.list_series(range, everything, |series| {
            let descriptor = series.descriptor();
            if previous.replace(descriptor.clone()).is_some_and(|it| Arc::ptr_eq(&it, descriptor)) {
                return Ok(true);
            }
            let metric = &descriptor.metric;
            let r#type = match metric.kind {
                MetricKind::Sum if metric.monotonic => "counter",
                MetricKind::Gauge | MetricKind::Sum => "gauge",
                MetricKind::Histogram | MetricKind::ExponentialHistogram => "histogram",
                MetricKind::Summary => "summary",
            };
            let unit = if metric.unit.contains('{') { "" } else { names::unit_name(&metric.unit) };
            let metadata = Metadata { r#type, help: metric.description.clone(), unit: unit.into() };
            let name = names::metric_name(&Metric::from(&**descriptor));
            let bytes = 4 * size_of::<Metadata>() + name.len() + metadata.help.len() + unit.len();
            Ok(!all.entry(name).or_default().insert(metadata) || self.fits(&mut budget, bytes))
        })?;
        Ok(all)
    }

    /// The exemplars of the series that a query's selectors want.
    pub fn exemplars(&self, query: &PromQuery, range: TimeRange) -> Result<Vec<Exemplars>> {
        let wanted = Selectors::new(query.selectors(), &query.label_names(), Reading::Labels);
        let selection =
            Selection { signal: Signal::Metrics, range, filter: Filter::Opaque(wanted.clone()) };
        let (mut all, mut budget) = (BTreeMap::<_, Vec<_>>::new(), self.answer_budget());
        self.for_each_batch(&selection, Columns::of(&[Column::Details]), |batch| {
            for row in (0..batch.len()).filter(|row| batch.details.get(*row).contains("exemplars"))
            {
                let (stream, point) =
                    (batch.stream_of(row), details::parse::<PointDetails>(batch.details.get(row)));
                let series = wanted.series(SeriesTable::of([&**stream]).get(0), &[], |_| true);
                for exemplar in &point.exemplars {
                    let value = exemplar.double.map_or(exemplar.int.unwrap_or(0) as f64, |it| it.0);
                    if let Some((_, labels)) =
                        series.iter().find(|(part, it)| holds(stream, *part, it, value))
                    {
                        let example = example(exemplar, value, batch.time[row]);
                        let series_bytes =
                            if all.contains_key(labels) { 0 } else { labels.bytes() };
                        if self.fits(
                            &mut budget,
                            size_of::<Example>() + example.labels.bytes() + series_bytes,
                        ) {
                            all.entry(labels.clone()).or_default().push(example);
                        }
                    }
                }
            }
            Ok(self.limits.check_lengths(all.values().map(Vec::len))?)
        })?;
        let sorted = |(series_labels, mut exemplars): (Labels, Vec<Example>)| {
            // A cumulative point may repeat the previous point's exemplars.
            exemplars.sort_by(|a, b| (a.timestamp.0, &a.labels).cmp(&(b.timestamp.0, &b.labels)));
            exemplars.dedup_by(|a, b| {
                (a.timestamp.0, &a.labels, &a.value) == (b.timestamp.0, &b.labels, &b.value)
            });
            Exemplars { series_labels, exemplars }
        };
        Ok(all.into_iter().map(sorted).collect())
    }
}

/// Whether an exemplar of this value belongs to a series. An explicit histogram's go to its bucket.
fn holds(stream: &Stream, part: Component, labels: &Labels, value: f64) -> bool {
    let metric = &stream.descriptor.metric;
    match (metric.kind, part) {
        (_, Component::Target) => false,
        (MetricKind::Histogram, Component::Value | Component::Sum | Component::Buckets(_)) => {
            let bound = metric.bounds.iter().map(|bound| bound.0).find(|bound| value <= *bound);
            labels.get(BOUND) == names::decimal(bound.unwrap_or(f64::INFINITY))
        }
        _ => true,
    }
}

fn example(exemplar: &Exemplar, value: f64, point_time: i64) -> Example {
    let labels = Labels::of_pairs(&exemplar.attributes.parse(), |_| true);
    let [trace, span] = [&exemplar.trace_id, &exemplar.span_id].map(|id| hex::encode(&id.0));
    let time = i64::try_from(exemplar.time).ok().filter(|time| *time > 0).unwrap_or(point_time);
    Example {
        labels: labels.with("trace_id", &trace).with("span_id", &span),
        value: number(value),
        timestamp: Seconds(time / MILLISECOND),
    }
}
