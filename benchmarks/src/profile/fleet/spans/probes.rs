//! The questions about spans.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Shape;
use super::durations::{Durations, ERROR};
use super::exceptions::{EXCEPTIONS, Exception};
use super::tally::{CHART_STEP, ChartCell, Group, Tallies};
use super::throws::Thrown;
use crate::probe::{Probe, Question, SUM_ERROR, list, near, rfc3339, same, same_points};
use crate::profile::Signal;
use crate::profile::fleet::checks::{self, PAGE, same_counts};
use crate::profile::fleet::draw::ZIPF_RANKS;
use crate::profile::fleet::ranges::{Range, Ranges};
use crate::profile::fleet::system::{ENDPOINTS, SERVICES, user_condition};
use crate::profile::fleet::traces::{Landmark, Needles, Span};
use crate::time::{HOUR, MILLISECOND, Nanos};

const TOP: usize = 5;
const PERCENTILES: [(&str, u64); 3] = [("p50_ms", 50), ("p95_ms", 95), ("p99_ms", 99)];

pub fn all(tallies: &Tallies, ranges: &Ranges) -> Vec<Probe> {
    let (Ranges { level, repeat, all }, needles) = (*ranges, &tallies.needles);
    let mut probes = Vec::new();
    for range in ranges.each() {
        let rows = endpoint_rows(tallies, range);
        let chart = endpoint_chart(tallies, range, rows.clone());
        probes.extend([endpoints(range, rows), chart, exceptions(tallies, range)]);
    }
    let slow_failures = (all.ask("traces"))
        .with("name", &ENDPOINTS[usize::from(Needles::ENDPOINT)].name)
        .with("status", "error")
        .with("min_duration", format_args!("{}ms", Needles::slow() / MILLISECOND));
    let of_user = all.ask("traces").with("attr", user_condition(needles.user));
    probes.extend([
        services(tallies, all),
        overview(tallies, all),
        trace(tallies, "old trace", "traces", needles.landmark(Landmark::Old, level, repeat)),
        trace(tallies, "recent trace", "traces", needles.landmark(Landmark::Recent, level, repeat)),
        trace(tallies, "absent trace", "traces", needles.absent(level, repeat)),
        trace(
            tallies,
            "Explore's trace",
            "/tempo/api/v2/traces",
            needles.landmark(Landmark::Old, level, repeat),
        ),
        search(slow_failures, "slow failures", trace_page(tallies, all, Needles::is_slow_failure)),
        search(of_user, "one user", trace_page(tallies, all, |span| span.user == needles.user)),
    ]);
    probes
}

fn ms(duration: Nanos) -> f64 {
    duration as f64 / MILLISECOND as f64
}

/// A [`Group`] without its histogram.
#[derive(Clone, Copy)]
struct Summary {
    count: u64,
    errors: u64,
    last: Nanos,
    total_ms: f64,
    /// The value of each of [`PERCENTILES`].
    percentiles: [f64; 3],
}

impl Summary {
    fn of<'a>(groups: impl Iterator<Item = &'a Group>) -> Self {
        let Group { seen, errors, total, durations } = Group::sum(groups);
        let percentiles = PERCENTILES.map(|(_, percent)| durations.percentile(percent));
        Self { count: seen.count, errors, last: seen.last, total_ms: ms(total), percentiles }
    }

    fn p95(&self) -> f64 {
        self.percentiles[1]
    }

    fn check(&self, row: &Value, count: &str) -> Result<()> {
        same(count, &row[count], self.count)?;
        same("a count of errors", &row["errors"], self.errors)?;
        let mut percentiles = PERCENTILES.iter().zip(self.percentiles).filter(|_| self.count > 0);
        percentiles.try_for_each(|((field, _), value)| near(field, &row[field], value, ERROR))
    }
}

/// The endpoints that had requests, each by its rank.
fn endpoint_rows(tallies: &Tallies, range: Range) -> Vec<(usize, Summary)> {
    let segments = tallies.segments.within(range);
    let row = |rank| (rank, Summary::of(segments.iter().map(|segment| &segment.endpoints[rank])));
    (0..ZIPF_RANKS).map(row).filter(|(_, summary)| summary.count > 0).collect()
}

fn rank_of(item: &Value) -> Result<usize> {
    let rank = ENDPOINTS.iter().position(|endpoint| item["name"] == endpoint.name);
    let rank = rank.with_context(|| format!("the endpoint {} is unknown", item["name"]))?;
    same("an endpoint's service", &item["service"], SERVICES[ENDPOINTS[rank].service])?;
    Ok(rank)
}

fn endpoints(range: Range, mut expected: Vec<(usize, Summary)>) -> Probe {
    expected.sort_by_key(|(rank, summary)| {
        (Reverse(summary.count), ENDPOINTS[*rank].service, &ENDPOINTS[*rank].name)
    });
    range.ask("endpoints").with("order", "count").probe(range.label("endpoints"), move |answer| {
        let rows = list(answer, "endpoints")?;
        same("total", &answer["total"], expected.len())?;
        same("the number of endpoints", rows.len(), expected.len().min(PAGE))?;
        rows.iter().zip(&expected).try_for_each(|(row, (rank, summary))| {
            same("an endpoint", rank_of(row)?, *rank)?;
            near("total_ms", &row["total_ms"], summary.total_ms, SUM_ERROR)?;
            same("last_seen", &row["last_seen"], &rfc3339(summary.last))?;
            summary.check(row, "count")
        })
    })
}

/// Probes the endpoints' chart. Any endpoint within the percentiles' error of the top ones may be
/// charted, so which lines to expect is known only from the answer.
fn endpoint_chart(tallies: &Tallies, range: Range, rows: Vec<(usize, Summary)>) -> Probe {
    let buckets = tallies.chart.chart(range).map(|(time, cells)| (time, cells.to_vec()));
    let buckets = Vec::from_iter(buckets);
    let question = range.chart("endpoints/chart", CHART_STEP).with("metric", "p95");
    question.with("top", TOP).probe(range.label("endpoint chart"), move |answer| {
        let series = list(answer, "series")?;
        same("the number of series", series.len(), rows.len().min(TOP + 1))?;
        let ranks = series.iter().take(TOP).map(rank_of).collect::<Result<Vec<_>>>()?;
        let (top, rest): (Vec<_>, Vec<_>) = rows.iter().partition(|(rank, _)| ranks.contains(rank));
        same("the number of distinct endpoints", top.len(), ranks.len())?;
        let least = top.iter().map(|(_, summary)| summary.p95()).fold(f64::INFINITY, f64::min);
        let outranks = |summary: &Summary| summary.p95() * (1.0 - ERROR) > least * (1.0 + ERROR);
        ensure!(!rest.iter().any(|(_, summary)| outranks(summary)), "a top endpoint is missing");
        series.iter().enumerate().try_for_each(|(index, line)| {
            let pooled = std::array::from_fn(|rank| match ranks.get(index) {
                Some(own) => rank == *own,
                None => !ranks.contains(&rank),
            });
            check_line(line, &buckets, &pooled)
        })
    })
}

fn check_line(
    line: &Value,
    buckets: &[(u64, Vec<ChartCell>)],
    pooled: &[bool; ZIPF_RANKS],
) -> Result<()> {
    let (name, points) = (&line["name"], list(line, "points")?);
    let has_any = |cell: &ChartCell| cell.present.iter().zip(pooled).any(|(a, b)| *a && *b);
    let filled = Vec::from_iter(buckets.iter().filter(|(_, cells)| cells.iter().any(has_any)));
    same(format_args!("the number of points of {name}"), points.len(), filled.len())?;
    for (point, (time, cells)) in points.iter().zip(filled) {
        same(format_args!("a time of {name}"), &point[0], time)?;
        if cells[0].sample.is_some() {
            let mut durations = Durations::default();
            let requests = cells.iter().flat_map(|cell| cell.sample.iter().flatten());
            let own = requests.filter(|(rank, _)| pooled[usize::from(*rank)]);
            own.for_each(|(_, bin)| durations.add(*bin));
            near(format_args!("{name} at {time}"), &point[1], durations.percentile(95), ERROR)?;
        }
    }
    Ok(())
}

/// How far a count of throws may be off, and a chart's points among `all` throws, by the manual.
fn throw_errors(count: u64, all: u64) -> (f64, f64) {
    let of_count = if count > 16_384 { 0.01 } else { 0.0 };
    (of_count, if all > 260_000 { 0.05 } else { of_count })
}

fn exceptions(tallies: &Tallies, range: Range) -> Probe {
    let group = |exception: &'static Exception| {
        let (thrown, points) = tallies.throws.of(exception.index, range)?;
        Some((exception, thrown, points))
    };
    let groups = Vec::from_iter(EXCEPTIONS.iter().filter_map(group));
    let all = groups.iter().map(|(_, thrown, _)| thrown.count).sum();
    range.chart("exceptions", HOUR).probe(range.label("exceptions"), move |answer| {
        let rows = list(answer, "exceptions")?;
        same("total", &answer["total"], groups.len())?;
        same("the number of exceptions", rows.len(), groups.len())?;
        let in_order = rows.is_sorted_by_key(|row| Reverse(row["count"].as_u64()));
        ensure!(in_order, "the commonest exceptions are not first");
        groups.iter().try_for_each(|(exception, Thrown { count, first, newest }, points)| {
            let row = rows.iter().find(|row| row["type"] == exception.name);
            let row = row.with_context(|| format!("{} is missing", exception.name))?;
            let (mut message, mut stack) = (Vec::new(), Vec::new());
            exception.push_message(&mut message, newest);
            exception.push_stack(&mut stack, newest);
            same("an exception's service", &row["service"], SERVICES[exception.service])?;
            let (count_error, point_error) = throw_errors(*count, all);
            near("an exception's count", &row["count"], *count as f64, count_error)?;
            same("first_seen", &row["first_seen"], &rfc3339(*first))?;
            same("last_seen", &row["last_seen"], &rfc3339(newest.end()))?;
            same("a trace id", &row["trace_id"], &format!("{:032x}", newest.trace_id))?;
            same("a message", &row["message"], &String::from_utf8(message)?)?;
            same("a stack", &row["stacktrace"], &String::from_utf8(stack)?)?;
            same_points(&exception.name, &row["points"], points, point_error)
        })
    })
}

fn services(tallies: &Tallies, range: Range) -> Probe {
    let segments = tallies.segments.within(range);
    let seen = checks::by_service(segments, |segment, service| segment.services[service].seen);
    let summary = |service| Summary::of(segments.iter().map(|segment| &segment.services[service]));
    let summaries: checks::ByService<_> = std::array::from_fn(summary);
    checks::services(range, Signal::Spans, seen, move |service, row| {
        same("a service's errors", &row["errors"], summaries[service].errors)?;
        near("a service's p95_ms", &row["p95_ms"], summaries[service].p95(), ERROR)
    })
}

fn overview(tallies: &Tallies, range: Range) -> Probe {
    let summary = |hours: &[Group]| Summary::of(hours.iter());
    let (totals, mut thrown) = (summary(tallies.hours.within(range)), BTreeMap::new());
    let of_kinds = EXCEPTIONS.iter().filter_map(|it| tallies.throws.of(it.index, range));
    for (time, count) in of_kinds.flat_map(|(_, points)| points) {
        *thrown.entry(time).or_default() += count;
    }
    let (exceptions, thrown): (f64, _) = (thrown.values().sum(), Vec::from_iter(thrown));
    let (count_error, point_error) = throw_errors(exceptions as u64, exceptions as u64);
    let counts = [
        ("requests", tallies.hours.counts(range, |hour| hour.seen.count)),
        ("errors", tallies.hours.counts(range, |hour| hour.errors)),
    ];
    let hours = tallies.hours.chart(range).map(|(time, hours)| (time, summary(hours)));
    let hours = Vec::from_iter(hours.filter(|(_, hour)| hour.count > 0));
    range.chart("overview", HOUR).probe("overview", move |answer| {
        totals.check(&answer["totals"], "requests")?;
        near("the number of exceptions", &answer["totals"]["exceptions"], exceptions, count_error)?;
        same_points("exceptions", &answer["series"]["exceptions"], &thrown, point_error)?;
        for (field, points) in &counts {
            same_counts(field, &answer["series"][field], points)?;
        }
        PERCENTILES.iter().enumerate().try_for_each(|(index, (field, _))| {
            let points = hours.iter().map(|(time, hour)| (*time, hour.percentiles[index]));
            same_points(field, &answer["series"][field], &Vec::from_iter(points), ERROR)
        })
    })
}

fn trace(tallies: &Tallies, name: &str, route: &str, id: u128) -> Probe {
    let spans = tallies.watched.get(&id).cloned().unwrap_or_default();
    Question::new(format!("{route}/{id:032x}")).probe(name, move |answer| {
        if spans.is_empty() {
            return same("an absent trace", answer, &Value::Null);
        }
        let mut got = Vec::new();
        for resource in list(answer, "resourceSpans")? {
            for scope in list(resource, "scopeSpans")? {
                got.extend(list(scope, "spans")?);
            }
        }
        same("the number of spans", got.len(), spans.len())?;
        spans.iter().try_for_each(|span| {
            let id = format!("{:016x}", span.id);
            let got = got.iter().find(|got| got["spanId"] == id).context("a span is missing")?;
            same("a span's name", &got["name"], &Shape::of(span.operation).name)?;
            same("a span's start", &got["startTimeUnixNano"], &span.start.to_string())?;
            same("a span's end", &got["endTimeUnixNano"], &(span.start + span.duration).to_string())
        })
    })
}

/// The first page of a search whose matches are all in watched traces.
fn trace_page(tallies: &Tallies, range: Range, matches: impl Fn(&Span) -> bool) -> Vec<Vec<Span>> {
    let found = tallies.watched.values().filter_map(|spans| {
        let matching = spans
            .iter()
            .filter(|span| span.start < range.to && span.end() >= range.from && matches(span));
        Some((matching.map(|span| span.start).min()?, spans))
    });
    let mut found = Vec::from_iter(found);
    found.sort_unstable_by_key(|(time, _)| Reverse(*time));
    found.into_iter().take(PAGE).map(|(_, spans)| spans.clone()).collect()
}

fn search(question: Question, name: &str, page: Vec<Vec<Span>>) -> Probe {
    question.probe(name, move |answer| {
        let rows = list(answer, "traces")?;
        same("the number of traces", rows.len(), page.len())?;
        rows.iter().zip(&page).try_for_each(|(row, spans)| check_trace_row(row, spans))
    })
}

fn check_trace_row(row: &Value, spans: &[Span]) -> Result<()> {
    let head = spans.iter().min_by_key(|span| (span.parent != 0, span.start));
    let head = head.context("a trace has no spans")?;
    let start = spans.iter().map(|span| span.start).fold(Nanos::MAX, Nanos::min);
    let end = spans.iter().map(Span::end).fold(0, Nanos::max);
    same("a trace id", &row["trace_id"], &format!("{:032x}", head.trace_id))?;
    same("a trace's service", &row["service"], SERVICES[head.instance.service()])?;
    same("a trace's name", &row["name"], &Shape::of(head.operation).name)?;
    same("a trace's time", &row["time"], &rfc3339(start))?;
    same("a trace's spans", &row["spans"], spans.len())?;
    same("a trace's errors", &row["errors"], spans.iter().filter(|span| span.failed).count())?;
    near("a trace's duration", &row["duration_ms"], ms(end - start), SUM_ERROR)
}
