//! Tallies of the points that have been sent, and the probes about them.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use serde_json::Value;

use super::Point;
use super::catalog::{AVERAGED, BOUNDS, BUCKETS, COUNTER, HISTOGRAM, METRICS};
use crate::probe::{Probe, Question, SUM_ERROR, list, same, same_points};
use crate::profile::fleet::checks::{self, ByService, Seen};
use crate::profile::fleet::ranges::{Cells, Range, Ranges};
use crate::profile::fleet::system::SERVICES;
use crate::profile::fleet::{LATENESS_MAX, Tally};
use crate::profile::{Plan, Signal};
use crate::time::{HOUR, MILLISECOND, MINUTE, Nanos, SECOND};

const AVERAGE_STEP: Nanos = 15 * MINUTE;

pub struct Tallies<const HISTOGRAMS: bool = true> {
    quarters: Cells<Quarter>,
    /// The increases of the points that no late point can change any more.
    increases: Increases,
    /// The open end of each cumulative series, by instance and series.
    tails: HashMap<(usize, u16), Tail>,
}

#[derive(Default)]
struct Quarter {
    services: ByService<Seen>,
    /// Each averaged gauge's sum and count.
    gauges: [ByService<(f64, u64)>; AVERAGED],
}

#[derive(Clone)]
struct Increases {
    /// The histogram's new observations, at the times of their points.
    histogram: Cells<[u64; BUCKETS]>,
    /// The counter's increases, by service, spread over the times that they cover.
    counter: ByService<Spread>,
    /// When the history starts. Only the instance whose clock is wrong has earlier points.
    start: Nanos,
}

#[derive(Clone, Default)]
struct Spread {
    by_hour: BTreeMap<Nanos, f64>,
    covered: Option<(Nanos, Nanos)>,
    /// The start and the pace of each process that began before the history. A range cuts those.
    early: Vec<(Nanos, f64)>,
}

/// A point, with the time that it covers and its increase per nanosecond.
#[derive(Clone, Copy)]
struct Paced {
    point: Point,
    length: Nanos,
    rate: f64,
}

/// The end of a cumulative series. A late point changes its successor's increase, so a point is
/// counted for good only once nothing can arrive before it.
#[derive(Default)]
struct Tail {
    settled: Option<Paced>,
    /// The points that are not counted yet, in time order.
    open: VecDeque<Point>,
}

impl Spread {
    fn add(&mut self, from: Nanos, to: Nanos, rate: f64) {
        for hour in from / HOUR..to.div_ceil(HOUR) {
            let length = to.min((hour + 1) * HOUR) - from.max(hour * HOUR);
            *self.by_hour.entry(hour * HOUR).or_default() += rate * length as f64;
        }
        self.covered =
            Some(self.covered.map_or((from, to), |(first, last)| (first.min(from), last.max(to))));
    }
}

impl Increases {
    fn add(&mut self, previous: Option<Paced>, point: Point) -> Paced {
        let before = previous.map(|it| it.point).filter(|it| it.start == point.start);
        let (since, value, counts) =
            before.map_or((point.start, 0.0, [0; BUCKETS]), |it| (it.time, it.value, it.counts));
        let length = point.time - since;
        let rate = (point.value - value) / length as f64;
        if point.series().metric == HISTOGRAM {
            let sums = self.histogram.at(point.time).into_iter().flatten();
            sums.zip(point.counts)
                .zip(counts)
                .for_each(|((sum, now), before)| *sum += u64::from(now - before));
        } else if point.time >= self.start {
            let spread = &mut self.counter[point.instance.service()];
            // A process is taken to have kept its pace until it restarted.
            if let Some(ended) = previous.filter(|it| since - it.point.time <= it.length) {
                spread.add(ended.point.time, since, ended.rate);
            }
            spread.early.extend((since < self.start).then_some((since, rate)));
            spread.add(since.max(self.start), point.time, rate);
        }
        Paced { point, length, rate }
    }
}

impl<const HISTOGRAMS: bool> Tallies<HISTOGRAMS> {
    pub fn new(plan: &Plan) -> Self {
        Self {
            quarters: Cells::buckets(plan, AVERAGE_STEP, |_| Quarter::default()),
            increases: Increases {
                histogram: Cells::buckets(plan, HOUR, |_| [0; BUCKETS]),
                counter: Default::default(),
                start: plan.clock.after(0),
            },
            tails: HashMap::default(),
        }
    }
}

impl<const HISTOGRAMS: bool> Tally<Point> for Tallies<HISTOGRAMS> {
    fn add(&mut self, point: &Point) {
        let Some(quarter) = self.quarters.at(point.time) else { return };
        let (metric, service) = (point.series().metric, point.instance.service());
        quarter.services[service].add(point.time);
        if let Some(gauge) = quarter.gauges.get_mut(metric) {
            let (sum, count) = &mut gauge[service];
            (*sum, *count) = (*sum + point.value, *count + 1);
        } else if metric == COUNTER || metric == HISTOGRAM {
            let tail = self.tails.entry((point.instance.index(), point.series)).or_default();
            let before = tail.open.iter().rposition(|other| other.time < point.time);
            tail.open.insert(before.map_or(0, |before| before + 1), *point);
            while tail.open[0].time + 2 * LATENESS_MAX < point.time {
                let oldest = tail.open.pop_front();
                tail.settled = oldest.map(|point| self.increases.add(tail.settled, point));
            }
        }
    }

    fn probes(&self, ranges: &Ranges) -> Vec<Probe> {
        let (mut increases, mut lasts) = (self.increases.clone(), Vec::new());
        for tail in self.tails.values() {
            let open = tail.open.iter().filter(|point| point.time < ranges.all.to);
            lasts.extend(
                open.fold(tail.settled, |previous, point| Some(increases.add(previous, *point))),
            );
        }
        // Until the next report is due, a series keeps its pace.
        for Paced { point, length, rate } in
            lasts.into_iter().filter(|it| it.point.series().metric == COUNTER)
        {
            let spread = &mut increases.counter[point.instance.service()];
            if let Some((_, end)) = spread.covered.filter(|(_, end)| end - point.time < length) {
                spread.add(point.time, end, rate);
            }
        }
        for spread in &mut increases.counter {
            for (since, rate) in std::mem::take(&mut spread.early) {
                spread.add(since.max(ranges.all.from), increases.start, rate);
            }
        }
        let averages = |range| [0..3, 3..7, 0..7].map(|metrics| self.averages(range, metrics));
        let mut probes = Vec::from_iter(ranges.each().into_iter().flat_map(averages));
        let all = ranges.all;
        let seen = checks::by_service(self.quarters.within(all), |cell, at| cell.services[at]);
        let services = checks::services(all, Signal::Points, seen, |_, _| Ok(()));
        probes.extend([services, rate(&increases, all)]);
        probes.extend(HISTOGRAMS.then(|| p99(&increases.histogram, all)));
        probes
    }
}

struct Line {
    metric: usize,
    service: Option<usize>,
    points: Vec<(u64, f64)>,
}

fn chart(question: Question, name: impl Into<String>, lines: impl Iterator<Item = Line>) -> Probe {
    let lines = Vec::from_iter(lines.filter(|line| !line.points.is_empty()));
    question.probe(name, move |answer| {
        let series = list(answer, "series")?;
        same("the number of series", series.len(), lines.len())?;
        series.iter().zip(&lines).try_for_each(|(series, line)| {
            let (name, service) = (METRICS[line.metric].name, line.service.map(|at| SERVICES[at]));
            same("a name", &series["name"], name)?;
            same("a service", &series["labels"]["service"], &Value::from(service))?;
            same_points(name, &series["points"], &line.points, SUM_ERROR)
        })
    })
}

impl<const HISTOGRAMS: bool> Tallies<HISTOGRAMS> {
    fn averages(&self, range: Range, metrics: std::ops::Range<usize>) -> Probe {
        let question = range.chart("metrics/query", AVERAGE_STEP).with("agg", "avg");
        let question = (METRICS[metrics.clone()].iter())
            .fold(question.with("by", "service"), |question, one| question.with("name", one.name));
        let buckets = Vec::from_iter(self.quarters.chart(range));
        let line = |(metric, service): (usize, usize)| {
            let average = |(time, cells): &(u64, &[Quarter])| {
                let parts = cells.iter().map(|cell| cell.gauges[metric][service]);
                let (sum, count) = parts.fold((0.0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
                (count > 0).then(|| (*time, sum / count as f64))
            };
            let points = buckets.iter().filter_map(average).collect();
            Line { metric, service: Some(service), points }
        };
        let name = range.label(&format!("{} metrics", metrics.len()));
        let lines = metrics.flat_map(|metric| (0..SERVICES.len()).map(move |at| (metric, at)));
        chart(question, name, lines.map(line))
    }
}

fn rate(increases: &Increases, range: Range) -> Probe {
    let line = |service: usize| {
        let Spread { by_hour, covered, .. } = &increases.counter[service];
        let (first, last) = covered.unwrap_or_default();
        let rate = |(hour, increase): (&Nanos, &f64)| {
            let (from, to) = (first.max(*hour), last.min(hour + HOUR));
            (hour / MILLISECOND, increase / ((to - from) as f64 / SECOND as f64))
        };
        Line { metric: COUNTER, service: Some(service), points: by_hour.iter().map(rate).collect() }
    };
    let question = range.chart("metrics/query", HOUR).with("name", METRICS[COUNTER].name);
    let question = question.with("agg", "rate").with("by", "service");
    chart(question, "counter rate", (0..SERVICES.len()).map(line))
}

fn p99(increases: &Cells<[u64; BUCKETS]>, range: Range) -> Probe {
    let point = |(time, cells): (u64, &[[u64; BUCKETS]])| {
        let counts = std::array::from_fn(|at| cells.iter().map(|cell| cell[at]).sum());
        Some((time, quantile(counts, 0.99)?))
    };
    let points = increases.chart(range).filter_map(point).collect();
    let question = range.chart("metrics/query", HOUR).with("name", METRICS[HISTOGRAM].name);
    let line = Line { metric: HISTOGRAM, service: None, points };
    chart(question.with("agg", "p99"), "histogram p99", [line].into_iter())
}

/// Computes a quantile as Prometheus does: linear within a bucket, and never above the last bound.
fn quantile(counts: [u64; BUCKETS], quantile: f64) -> Option<f64> {
    let mut rank = quantile * counts.iter().sum::<u64>() as f64;
    for (bucket, count) in counts.map(|count| count as f64).into_iter().enumerate() {
        if count > 0.0 && rank <= count {
            let lower = bucket.checked_sub(1).map_or(0.0, |below| BOUNDS[below]);
            let upper = BOUNDS.get(bucket).copied().unwrap_or(lower);
            return Some(lower + (upper - lower) * rank / count);
        }
        rank -= count;
    }
    None
}
