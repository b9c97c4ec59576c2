//! The two aggregations in which a line's series bear on one another: `rate` and `last`.

use std::collections::BTreeMap;
use std::ops::Range;

use super::point::{Point, kind};
use super::writers::{LOOKBACK, Step, Writer};
use crate::otlp::{DELTA, MINUTE};

/// A writer's values from a beginning to an end, with no long gap.
pub struct Run {
    /// Its service and attributes.
    pub role: String,
    pub start: i64,
    pub points: Vec<(i64, f64)>,
    pub until: i64,
}

/// Each covered bucket's rate per second, given each writer's steps.
pub fn rates(writers: &[Vec<Step>], range: &Range<i64>, step: i64) -> BTreeMap<i64, f64> {
    // The covered times with their rates, the amounts of no time, and each writer's two ends.
    let (mut covered, mut sudden, mut heads, mut tails) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for steps in writers {
        let mut tail = None;
        for (index, Step { point, since, growth }) in
            steps.iter().enumerate().filter(|(_, it)| range.contains(&it.point.time))
        {
            let (amount, length) = (growth.as_ref().map_or(0.0, |it| it.value), point.time - since);
            let is_delta = kind(point.record).temporality == DELTA;
            if let Some((time, reach, rate)) = tail.take().filter(|_| !is_delta) {
                covered
                    .extend((since - time <= LOOKBACK.min(reach)).then_some((time..*since, rate)));
            }
            if length == 0 {
                sudden.push((point.time - 1, amount));
                continue;
            }
            let (rate, reach) =
                (amount / length as f64, if is_delta { length - length / 20 } else { length });
            covered.push((*since..point.time, rate));
            let is_difference = growth.as_ref().is_some_and(|it| it.earlier.is_some());
            heads.extend(
                (index == 1 && is_difference && steps[0].growth.is_none())
                    .then_some((*since, reach, rate)),
            );
            tail = Some((point.time, reach, rate));
        }
        tails.extend(tail);
    }
    covered.retain(|(times, _)| !times.is_empty());
    let first = covered.iter().map(|(times, _)| times.start).min().unwrap_or(0);
    let last = covered.iter().map(|(times, _)| times.end).max().unwrap_or(0);
    let heads = heads
        .into_iter()
        .filter(|it| it.0 - first < it.1)
        .map(|(time, _, rate)| (first..time, rate));
    let tails =
        tails.into_iter().filter(|it| last - it.0 < it.1).map(|(time, _, rate)| (time..last, rate));

    let parts = |times: &Range<i64>| {
        let (from, to) = (times.start.max(range.start), times.end.min(range.end));
        let buckets = (from / step..=to / step)
            .map(move |it| (it * step, from.max(it * step)..to.min((it + 1) * step)));
        buckets.filter(|(_, part)| !part.is_empty())
    };
    let (mut amounts, mut times) =
        (BTreeMap::<i64, f64>::new(), BTreeMap::<i64, Vec<Range<i64>>>::new());
    for (own, rate) in covered.iter().cloned().chain(heads).chain(tails) {
        parts(&own).for_each(|(bucket, part)| {
            *amounts.entry(bucket).or_default() += rate * (part.end - part.start) as f64
        });
    }
    sudden
        .into_iter()
        .for_each(|(time, amount)| *amounts.entry(time / step * step).or_default() += amount);
    covered
        .iter()
        .flat_map(|(own, _)| parts(own))
        .for_each(|(bucket, part)| times.entry(bucket).or_default().push(part));
    let rate = |(bucket, mut parts): (i64, Vec<Range<i64>>)| {
        parts.sort_by_key(|part| part.start);
        let add = |(length, end): (i64, i64), part: &Range<i64>| {
            (length + (part.end - part.start.max(end)).max(0), end.max(part.end))
        };
        (bucket, amounts[&bucket] / (parts.iter().fold((0, 0), add).0 as f64 / 1e9))
    };
    times.into_iter().map(rate).collect()
}

/// Cuts a writer's lives at long gaps, and at the points that mark an end.
pub fn runs(writer: &Writer, ends: &[i64], role: &str) -> Vec<Run> {
    let mut all = Vec::new();
    for life in writer {
        let goes_on = |a: &Point, b: &Point| {
            b.time - a.time <= LOOKBACK && !ends.iter().any(|end| (a.time..b.time).contains(end))
        };
        for (index, run) in life.chunk_by(goes_on).enumerate() {
            let last = run[run.len() - 1].time;
            let hold = if let [.., before, _] = run {
                (last - before.time) / 2 * 3
            } else {
                5 * MINUTE as i64
            };
            let until = ends
                .iter()
                .copied()
                .filter(|end| *end >= last)
                .fold(last + hold, i64::min)
                .max(last + 1);
            let next = writer
                .iter()
                .flatten()
                .skip_while(|it| !std::ptr::eq(*it, &run[run.len() - 1]))
                .nth(1);
            let until = next.map_or(until, |next| until.min(next.time));
            let start = if index == 0 { run[0].beginning() } else { run[0].time };
            all.push(Run {
                role: role.into(),
                start,
                points: run.iter().map(|it| (it.time, it.value)).collect(),
                until,
            });
        }
    }
    all
}

/// For each bucket with a point, the total of the runs that are alive at its last one.
pub fn levels(mut runs: Vec<Run>, range: &Range<i64>, step: i64) -> BTreeMap<i64, f64> {
    let last = |run: &Run| run.points[run.points.len() - 1];
    runs.sort_by(|a, b| {
        (last(a).0, a.until).cmp(&(last(b).0, b.until)).then(last(a).1.total_cmp(&last(b).1))
    });
    let mut beginnings =
        Vec::from_iter(runs.iter().map(|run| (run.start, run.points[0].0, run.role.clone())));
    beginnings.sort();
    let mut is_replaced = vec![false; runs.len()];
    for (start, first, role) in beginnings.into_iter().filter(|(.., role)| !role.is_empty()) {
        let has_ended = |at: &usize| {
            !is_replaced[*at]
                && runs[*at].role == role
                && last(&runs[*at]).0 <= start.min(first - 1)
        };
        if let Some(at) = (0..runs.len())
            .rfind(has_ended)
            .filter(|at| start < first || runs[*at].points.len() > 1)
        {
            (is_replaced[at], runs[at].until) = (true, runs[at].until.min(first));
        }
    }
    let mut times = Vec::from_iter(
        runs.iter().flat_map(|run| &run.points).map(|it| it.0).filter(|it| range.contains(it)),
    );
    times.sort_unstable();
    let total = |time: i64| {
        let alive = runs.iter().filter(|run| time < run.until);
        alive.filter_map(|run| run.points.iter().rfind(|it| it.0 <= time)).map(|it| it.1).sum()
    };
    let latest = BTreeMap::from_iter(times.into_iter().map(|time| (time / step * step, time)));
    latest.into_iter().map(|(bucket, time)| (bucket, total(time))).collect()
}
