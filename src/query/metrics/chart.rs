//! A chart of some metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use utoipa::ToSchema;

use super::cell::Steps;
use super::filter::PageFilter;
use super::growth::LOOKBACK;
use super::line::{ChartRequest, Line, Source};
use crate::model::rules::series_labels::SHARED_SERIES_REMEDY;
use crate::model::time::MILLISECOND;
use crate::model::{
    Aggregation, Depth, Field, Filter, Group, Measure, Metric, MetricKind, Owner, Parts, Points,
    Record, Series, SeriesSelection, Signal, TimeRange,
};
use crate::query::series::read::{Pool, despite_damage};
use crate::query::{Queries, QueryError, Result, Subject};

/// The one `by` that is not an attribute's key.
const BY_SERVICE: &str = "service";

#[derive(Serialize, ToSchema)]
pub struct MetricChart {
    step_ms: i64,
    series: Vec<MetricSeries>,
    /// Why some of the lines are wrong, and what to change in their senders.
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct MetricSeries {
    name: String,
    unit: String,
    labels: BTreeMap<String, String>,
    points: Points,
}

/// A line's metric and unit, and its values of `by`.
type LineKey = (String, String, Vec<String>);
type Lines = HashMap<LineKey, Line>;

/// The metrics that have a selected point, by name.
type Metrics = BTreeMap<String, HashSet<Metric>>;

impl Queries<'_> {
    pub fn metric_chart(&self, subject: &Subject, request: &ChartRequest) -> Result<MetricChart> {
        let steps = Steps { range: subject.range, step: request.step };
        let lines = despite_damage(|| self.chart_lines(subject, request))?;
        let (mut series, mut contested) = (Vec::new(), BTreeSet::new());
        for ((name, unit, values), line) in BTreeMap::from_iter(lines) {
            self.deadline.check()?;
            contested.extend(line.is_contested.then(|| name.clone()));
            let labels = request.by.iter().cloned().zip(values).collect();
            let points = Points::from_iter(line.into_points(request.agg, steps));
            series.push(MetricSeries { name, unit, labels, points });
        }
        self.limits.check(series.iter().map(|series| &series.points))?;
        let warning = |name| {
            format!(
                "several processes write one series of {name:?}, so its values are wrong; {SHARED_SERIES_REMEDY}"
            )
        };
        Ok(MetricChart {
            step_ms: request.step / MILLISECOND,
            series,
            warnings: contested.into_iter().map(warning).collect(),
        })
    }

    fn chart_lines(&self, subject: &Subject, request: &ChartRequest) -> Result<Lines> {
        let (names, mut metrics) =
            (HashSet::from_iter(request.names.iter().cloned()), Metrics::new());
        let named = PageFilter::new(&subject.filter, move |it| {
            names.contains(&it.name).then_some(Parts::NONE)
        });
        let mut previous = None;
        self.list_series(subject.range, named, |series| {
            let descriptor = series.descriptor();
            if previous.replace(descriptor.clone()).is_none_or(|it| !Arc::ptr_eq(&it, descriptor)) {
                metrics
                    .entry(descriptor.name.clone())
                    .or_default()
                    .insert(Metric::from(&**descriptor));
            }
            Ok(true)
        })?;

        // Rollups have plain values by service and name, and know no units.
        let is_by_service = request.by.iter().all(|key| key == BY_SERVICE)
            && subject.filter.is_decided_by(&[Field::Service]);
        let (mut plain, mut others) = (BTreeMap::new(), HashSet::default());
        for (name, all) in metrics {
            let mut wanted = Vec::from_iter(
                all.iter().filter(|it| request.unit.as_ref().is_none_or(|unit| *unit == it.unit)),
            );
            if request.agg.quantile().is_some() && !wanted.is_empty() {
                wanted.retain(|it| {
                    matches!(it.kind, MetricKind::Histogram | MetricKind::ExponentialHistogram)
                });
                wanted.first().ok_or(QueryError::NotAHistogram(name.clone()))?;
            }
            let is_plain = |it: &Metric, unit: &str| {
                is_by_service && it.unit == unit && request.agg.source(it) == Source::Values
            };
            match wanted.first().filter(|first| all.iter().all(|it| is_plain(it, &first.unit))) {
                Some(first) => drop(plain.insert(name, first.unit.clone())),
                None => others.extend(wanted.into_iter().cloned()),
            }
        }
        let mut lines = self.lines_of_series(subject, request, others)?;
        if !plain.is_empty() {
            self.add_plain_lines(subject, request, &plain, &mut lines)?;
        }
        Ok(lines)
    }

    fn lines_of_series(
        &self,
        subject: &Subject,
        request: &ChartRequest,
        metrics: HashSet<Metric>,
    ) -> Result<Lines> {
        let (&ChartRequest { agg, step, .. }, range) = (request, subject.range);
        if metrics.is_empty() {
            return Ok(Lines::default());
        }
        let has_growth = metrics.iter().any(|metric| agg.source(metric) == Source::Growth);
        let selection = SeriesSelection {
            range: TimeRange { from: (range.from - LOOKBACK).max(0), ..range },
            filter: PageFilter::new(&subject.filter, move |it| {
                metrics.contains(it).then(|| agg.parts(it))
            }),
            depth: if has_growth { Depth::SamplesAndPast } else { Depth::Samples },
        };
        let (by_thread, fields) = (Pool::<Lines>::default(), fields(&request.by));
        let (memory, bytes) = (self.engine.reserve_memory(self.deadline), AtomicUsize::new(0));
        self.select(&selection, |group| {
            for selected in group {
                let key = key_of(selected.series, &fields);
                let growth = by_thread.with(|lines| {
                    let key_bytes =
                        3 * (key.0.len() + key.2.iter().map(|it| 32 + it.len()).sum::<usize>());
                    let before = lines.get(&key).map_or(0, |line| key_bytes + line.bytes());
                    let line = lines.entry(key).or_default();
                    line.add(*selected, agg, Steps { range, step });
                    (key_bytes + line.bytes()).saturating_sub(before)
                });
                memory.hold(bytes.fetch_add(growth, Relaxed) + growth)?;
            }
            Ok(true)
        })?;
        let mut lines = Lines::default();
        for (key, line) in by_thread.into_states().flatten() {
            lines.entry(key).or_default().merge(line);
        }
        lines.retain(|_, line| line.has_point);
        Ok(lines)
    }

    /// Adds the lines of metrics, given with their units, whose values are taken as they were sent.
    fn add_plain_lines(
        &self,
        subject: &Subject,
        request: &ChartRequest,
        units: &BTreeMap<String, String>,
        lines: &mut Lines,
    ) -> Result<()> {
        let selection =
            subject.clone().and(Filter::metrics(units.keys().cloned())).of(Signal::Metrics);
        let by = Vec::from_iter([Field::Name].into_iter().chain(fields(&request.by)));
        for (Group { key, .. }, cells) in self
            .aggregate(&Aggregation::new(selection, Measure::Values).by(by).every(request.step))?
        {
            let values = request.by.iter().map(|_| key.service.to_string());
            let unit = units.get(&*key.name).cloned().unwrap_or_default();
            let line = lines.entry((key.name.to_string(), unit, values.collect())).or_default();
            for (bucket, total) in cells {
                let (cell, values) = (line.cells.entry(bucket).or_default(), total.values());
                (cell.sum, cell.count) = (cell.sum + values.sum, cell.count + total.count as f64);
                cell.extend_to(values.min, values.max);
            }
        }
        Ok(())
    }
}

fn fields(by: &[String]) -> Vec<Field> {
    let field = |key: &String| match key.as_str() {
        BY_SERVICE => Field::Service,
        _ => Field::attribute(Owner::RecordAndResource, key),
    };
    by.iter().map(field).collect()
}

fn key_of(series: Series, by: &[Field]) -> LineKey {
    let mut stream = None;
    let value = |field: &Field| match field {
        Field::Service => series.source().service.to_string(),
        _ => {
            let values =
                field.values(Record::of_stream(stream.get_or_insert_with(|| series.to_stream())));
            values.first().map(|it| it.to_text().into_owned()).unwrap_or_default()
        }
    };
    (
        series.descriptor().name.clone(),
        series.descriptor().metric.unit.clone(),
        by.iter().map(value).collect(),
    )
}
