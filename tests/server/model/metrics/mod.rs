//! The list of metrics, and their charts.

mod histogram;
mod lines;
mod point;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::{Map, json};

use self::lines::Run;
use self::point::{Kind, Point, canonical, kind, series_identity};
use self::writers::{LOOKBACK, Step};
use super::attributes::text;
use super::rules::values::values;
use super::{Model, Selection, contains, group_by};
use crate::harness::{Expect, fields};
use crate::otlp::*;

impl Model {
    pub fn metrics(&self, selection: &Selection, q: Option<&str>) -> Vec<Expect> {
        let mut points = self.select(Signal::Metrics, selection);
        points.retain(|record| contains(&record.metric().name, q));
        let metrics = group_by(points, |record| {
            (record.metric().name.clone(), kind(record).name, record.metric().unit.clone())
        });
        let row = |((name, kind, unit), points): ((String, &str, String), Vec<&Record>)| {
            let series: BTreeSet<_> = points.iter().copied().map(series_identity).collect();
            let descriptions = points.iter().map(|record| record.metric().description.clone());
            let descriptions = BTreeSet::from_iter(descriptions).into_iter().map(Expect::from);
            fields!(
                counter: kind == "sum" && points.iter().copied().map(self::kind).any(|it| it.is_monotonic),
                name: name,
                type: kind,
                unit: unit,
                description: Expect::OneOf(descriptions.collect()),
                series: series.len(),
            )
        };
        metrics.into_iter().map(row).collect()
    }

    /// The series of one metric, by labels.
    pub fn metric_chart(
        &self,
        selection: &Selection,
        name: &str,
        agg: &str,
        by: &[&str],
        step_ms: u64,
    ) -> Vec<Expect> {
        let label = |record: &Record, key: &str| match key {
            "service" => record.service().into(),
            _ => values(record, key).first().map(text).unwrap_or_default(),
        };
        let range = selection.range.clone().map(|it| it.start as i64..it.end as i64).unwrap();
        let chart = Chart { model: self, agg, range, step: (step_ms * MILLISECOND) as i64 };
        let records = self
            .all(Signal::Metrics)
            .filter(|it| it.metric().name == name && selection.holds_at_any_time(it));
        let groups =
            group_by(records, |record| Vec::from_iter(by.iter().map(|key| label(record, key))));
        let series = |(labels, records): (Vec<String>, Vec<&Record>)| {
            let labels =
                Map::from_iter(by.iter().zip(labels).map(|(k, v)| (k.to_string(), json!(v))));
            let points = chart.line(records)?.into_iter().map(|(time, value)| {
                let is_gap = value.is_nan() && agg != "last";
                (time as u64 / MILLISECOND, if is_gap { Expect::Gap } else { Expect::float(value) })
            });
            Some(fields!(name: name, labels: labels, points: Expect::Points(points.collect())))
        };
        groups.into_iter().filter_map(series).collect()
    }
}

struct Chart<'a> {
    model: &'a Model,
    agg: &'a str,
    range: Range<i64>,
    step: i64,
}

impl Chart<'_> {
    /// The value in each bucket, unless no record counts.
    fn line(&self, records: Vec<&Record>) -> Option<BTreeMap<i64, f64>> {
        let (agg, read) = (self.agg, self.range.start - LOOKBACK..self.range.end);
        let is_number = matches!(kind(records[0]).name, "gauge" | "sum");
        let is_growth =
            !matches!(agg, "count" | "last") && (!is_number || matches!(agg, "rate" | "increase"));
        let (mut values, mut runs, mut steps, mut has_point) =
            (Vec::new(), Vec::new(), Vec::new(), false);
        for mut series in group_by(records, |it| series_identity(it)).into_values() {
            series.sort_by_key(|record| record.time());
            let (first, Kind { temporality, is_monotonic, .. }) = (series[0], kind(series[0]));
            let is_change = temporality == DELTA
                && !is_monotonic
                && matches!(agg, "avg" | "min" | "max" | "last");
            let (recorded, ends): (Vec<_>, Vec<_>) = series
                .into_iter()
                .filter(|it| read.contains(&(it.time() as i64)))
                .partition(|it| it.has_recorded_value());
            let mut points = Vec::from_iter(recorded.into_iter().map(Point::new));
            points.retain(|it| it.value.is_finite() || !(is_growth || is_change));
            if is_change {
                points.retain(|it| self.range.contains(&it.time));
                (1..points.len()).for_each(|at| points[at].value += points[at - 1].value);
            }
            has_point |= points.iter().any(|it| self.range.contains(&it.time));
            values.extend(points.iter().map(|it| (it.time, it.value)));
            let Some(earliest) = points.first().map(|it| it.time) else { continue };
            if is_change {
                let points = points.iter().map(|it| (it.time, it.value)).collect();
                runs.push(Run { role: String::new(), start: 0, points, until: i64::MAX });
                continue;
            }
            let since = self
                .sender_since(first)
                .filter(|_| is_monotonic && read.contains(&(first.time() as i64)));
            let (ends, role) = (
                Vec::from_iter(ends.iter().map(|it| it.time() as i64)),
                first.service().to_owned() + &canonical(first.attributes()),
            );
            for writer in writers::writers(points) {
                runs.extend(lines::runs(&writer, &ends, &role));
                let since = since.filter(|_| writer[0][0].time == earliest);
                steps.push(writers::steps(&writer, since, self.step, agg.starts_with(['p', 'm'])));
            }
        }
        has_point.then(|| match agg {
            "rate" => lines::rates(&steps, &self.range, self.step),
            "last" => lines::levels(runs, &self.range, self.step),
            _ if is_growth => {
                self.by_bucket(steps.into_iter().flatten().map(|it| (it.point.time, it)), of_steps)
            }
            _ => self.by_bucket(values.into_iter(), of_values),
        })
    }

    /// When the resource of a series' first point first sent any, if that was earlier.
    fn sender_since(&self, first: &Record) -> Option<i64> {
        let (resource, all) =
            (canonical(first.resource_attributes()), self.model.all(Signal::Metrics));
        let earlier = all.filter(|it| {
            it.time() < first.time() && canonical(it.resource_attributes()) == resource
        });
        earlier.map(|it| it.time() as i64).min()
    }

    fn by_bucket<T>(
        &self,
        items: impl Iterator<Item = (i64, T)>,
        value: fn(&str, Vec<T>) -> f64,
    ) -> BTreeMap<i64, f64> {
        let buckets = group_by(items.filter(|it| self.range.contains(&it.0)), |it| {
            it.0 / self.step * self.step
        });
        buckets
            .into_iter()
            .map(|(time, all)| (time, value(self.agg, all.into_iter().map(|it| it.1).collect())))
            .collect()
    }
}

fn of_values(agg: &str, values: Vec<f64>) -> f64 {
    let (sum, count) = (values.iter().sum(), values.len() as f64);
    match agg {
        "count" => count,
        "sum" => sum,
        "avg" => sum / count,
        // These two skip NaN.
        "min" => values.into_iter().fold(f64::NAN, f64::min),
        _ => values.into_iter().fold(f64::NAN, f64::max),
    }
}

fn of_steps(agg: &str, steps: Vec<Step>) -> f64 {
    let growths = || steps.iter().filter_map(|step| step.growth.as_ref());
    let (sum, count) = growths().fold((0.0, 0.0), |all, it| (all.0 + it.sum, all.1 + it.value));
    let extremes =
        || steps.iter().filter_map(Step::extremes).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    match agg {
        "increase" => count,
        "sum" => sum,
        "avg" => sum / count,
        "min" => extremes().map_or(f64::NAN, |it| it.0),
        "max" => extremes().map_or(f64::NAN, |it| it.1),
        _ => {
            let buckets = growths().filter(|it| it.value > 0.0).filter_map(|it| it.buckets.clone());
            let quantile = agg[1..].parse::<f64>().unwrap() / 100.0;
            buckets
                .reduce(|a, b| a.plus(1.0, &b))
                .map_or(f64::NAN, |all| all.quantile(quantile, extremes()))
        }
    }
}
