//! Points as Prometheus's series, and the selectors and range functions that read them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::vectors::{Expr, Leaf, NAME, Refused, Vector, fold, without_name};
use super::{Labels, Matcher, joined, label_name};
use crate::model::{Model, text};
use crate::otlp::*;

const LOOKBACK_MS: i64 = 300_000;

#[derive(Default)]
pub struct Series {
    pub labels: Labels,
    is_delta: bool,
    /// The values by Unix millisecond. `None` marks the end of the series.
    samples: BTreeMap<i64, Option<f64>>,
}

pub struct Selector {
    /// The metric's name, where it stands before the braces.
    pub name: Option<String>,
    pub matchers: Vec<Matcher>,
}

pub struct Samples {
    pub read: Read,
    pub offset_ms: i64,
}

pub enum Read {
    Latest(Selector),
    Range { function: &'static str, selector: Selector, range_ms: i64 },
    Subquery { function: &'static str, inner: Box<Expr<Samples>>, range_ms: i64, step_ms: i64 },
}

impl Model {
    /// The series of gauges, sums and explicit histograms, from processes that differ in `job` or
    /// `instance`.
    pub fn series(&self) -> Vec<Series> {
        let mut all = BTreeMap::<Labels, Series>::new();
        for record in self.all(Signal::Metrics) {
            for (suffix, bound, value) in parts(record) {
                let mut labels = point_labels(record);
                labels.insert(NAME.into(), metric_name(record.metric()) + suffix);
                labels.extend(bound.map(|bound| ("le".into(), bound)));
                let series = all.entry(labels).or_default();
                series.is_delta =
                    matches!(record.data(), Data::Sum(sum) if sum.aggregation_temporality == DELTA);
                let value = record.has_recorded_value().then_some(value);
                series.samples.insert((record.time() / MILLISECOND) as i64, value);
            }
        }
        all.into_iter().map(|(labels, series)| Series { labels, ..series }).collect()
    }
}

/// The suffix, the `le` and the value of each series that a point adds to.
fn parts(record: &Record) -> Vec<(&'static str, Option<String>, f64)> {
    let number = |point: &NumberDataPoint| match point.value {
        Some(Number::AsDouble(value)) => value,
        Some(Number::AsInt(value)) => value as f64,
        None => f64::NAN,
    };
    match record.data() {
        Data::Gauge(gauge) => vec![("", None, number(&gauge.data_points[0]))],
        Data::Sum(sum) => vec![("_total", None, number(&sum.data_points[0]))],
        Data::Histogram(Histogram { data_points, .. }) => {
            let point = &data_points[0];
            let bounds = point.explicit_bounds.iter().map(f64::to_string).chain(["+Inf".into()]);
            let buckets = bounds.enumerate().map(|(index, bound)| {
                ("_bucket", Some(bound), point.bucket_counts[..=index].iter().sum::<u64>() as f64)
            });
            let totals = [("_count", None, point.count as f64), ("_sum", None, point.sum.unwrap())];
            buckets.chain(totals).collect()
        }
        _ => panic!("the model has no series for {record:?}"),
    }
}

fn metric_name(metric: &Metric) -> String {
    let unit = match &*metric.unit {
        "" => "",
        "s" => "_seconds",
        "By" => "_bytes",
        unit => panic!("the model has no name for the unit {unit}"),
    };
    label_name(&metric.name) + unit
}

fn point_labels(record: &Record) -> Labels {
    let of_resource = |key| lookup(record.resource_attributes(), key).map(text);
    let job = ["service.namespace", "service.name"].into_iter().filter_map(of_resource);
    let own = record.attributes().iter();
    let mut labels =
        Labels::from_iter(own.map(|it| (label_name(&it.key), text(it.value.as_ref().unwrap()))));
    labels.insert("job".into(), joined(job, "/"));
    labels.insert("instance".into(), of_resource("service.instance.id").unwrap_or_default());
    labels.insert("service_name".into(), record.service().into());
    labels.extend(of_resource("service.namespace").map(|it| ("service_namespace".into(), it)));
    labels.retain(|_, value| !value.is_empty());
    labels
}

impl Selector {
    pub fn select<'a>(&self, all: &'a [Series]) -> impl Iterator<Item = &'a Series> {
        all.iter().filter(|series| {
            self.name.as_ref().is_none_or(|name| *name == series.labels[NAME])
                && self.matchers.iter().all(|matcher| matcher.holds(&series.labels))
        })
    }
}

impl Leaf for Samples {
    type Data = [Series];

    fn at(&self, all: &[Series], time_ms: i64) -> Result<Vector, Refused> {
        let end = time_ms - self.offset_ms;
        Ok(match &self.read {
            Read::Latest(selector) => {
                let latest = |series: &Series| {
                    let (_, value) =
                        series.samples.range(end - LOOKBACK_MS + 1..=end).next_back()?;
                    Some((series.labels.clone(), (*value)?))
                };
                selector.select(all).filter_map(latest).collect()
            }
            Read::Range { function, selector, range_ms } => (selector.select(all))
                .filter_map(|series| series.over(function, end - range_ms, end))
                .collect(),
            Read::Subquery { function, inner, range_ms, step_ms } => {
                let mut made = BTreeMap::<Labels, Series>::new();
                for step in (end - range_ms) / step_ms + 1..=end / step_ms {
                    for (labels, value) in inner.at(all, step * step_ms)? {
                        made.entry(labels).or_default().samples.insert(step * step_ms, Some(value));
                    }
                }
                let made = made.into_iter().map(|(labels, series)| Series { labels, ..series });
                made.filter_map(|series| series.over(function, end - range_ms, end)).collect()
            }
        })
    }
}

impl Series {
    /// A range function of the samples after `start`, up to and including `end`.
    fn over(&self, function: &str, start: i64, end: i64) -> Option<(Labels, f64)> {
        let samples = self.samples.range(start + 1..=end);
        let (times, values): (Vec<_>, Vec<_>) =
            samples.filter_map(|(time, value)| Some((*time, (*value)?))).unzip();
        let (last, seconds) = (*values.last()?, (end - start) as f64 / 1e3);
        let pairs = || values.windows(2).map(|pair| (pair[0], pair[1]));
        let last_seconds = || times.last_chunk().map(|[a, b]| (b - a) as f64 / 1e3);
        let growth =
            |(before, after): (f64, f64)| if after < before { after } else { after - before };
        let increase = || match self.is_delta {
            true => Some(fold("sum", &values)),
            false => extrapolate(pairs().map(growth).sum(), Some(values[0]), &times, start, end),
        };
        let value = match function {
            "last_over_time" => return Some((self.labels.clone(), last)),
            "increase" => increase()?,
            "rate" => increase()? / seconds,
            "irate" if self.is_delta => last / last_seconds()?,
            "irate" => growth(pairs().next_back()?) / last_seconds()?,
            "delta" => extrapolate(last - values[0], None, &times, start, end)?,
            "idelta" => last - pairs().next_back()?.0,
            "changes" => pairs().filter(|(before, after)| before != after).count() as f64,
            "resets" => pairs().filter(|(before, after)| after < before).count() as f64,
            _ => fold(function.strip_suffix("_over_time").unwrap(), &values),
        };
        Some((without_name(self.labels.clone()), value))
    }
}

/// Stretches a change from the samples' times to the range's, by Prometheus's rule. A counter gives
/// its first value, as it is not stretched to below zero.
fn extrapolate(
    change: f64,
    counter_start: Option<f64>,
    times: &[i64],
    start: i64,
    end: i64,
) -> Option<f64> {
    let [first, .., last] = times else { return None };
    let sampled = (last - first) as f64;
    let interval = sampled / (times.len() - 1) as f64;
    let reach = |gap: i64| if (gap as f64) < 1.1 * interval { gap as f64 } else { interval / 2.0 };
    let to_zero = counter_start.filter(|value| *value >= 0.0 && change > 0.0);
    let before = reach(first - start).min(to_zero.map_or(f64::MAX, |it| sampled * it / change));
    Some(change * (before + sampled + reach(end - last)) / sampled)
}

impl Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{{{}}}", self.name.as_deref().unwrap_or(""), joined(&self.matchers, ", "))
    }
}

impl Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let offset = match self.offset_ms {
            0 => String::new(),
            millis => format!(" offset {millis}ms"),
        };
        match &self.read {
            Read::Latest(selector) => write!(out, "{selector}{offset}"),
            Read::Range { function, selector, range_ms } => {
                write!(out, "{function}({selector}[{range_ms}ms]{offset})")
            }
            Read::Subquery { function, inner, range_ms, step_ms } => {
                write!(out, "{function}(({inner})[{range_ms}ms:{step_ms}ms]{offset})")
            }
        }
    }
}
