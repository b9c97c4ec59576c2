//! Replays a rule over past telemetry, to show when it would have fired.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::alert::{Alert, LabelSet, Unit};
use super::own_rule::OwnRule;
use super::tracker;
use crate::model::time::{self, MILLISECOND};
use crate::model::{Nanos, Points, TimeRange};
use crate::query::promql::Grid;
use crate::query::{Queries, QueryError, Readings};

/// The most evaluations in a preview. A longer range takes a multiple of the rule's interval.
const STEPS_MAX: Nanos = 3000;
const LISTED_MAX: usize = 200;
const LINES_MAX: usize = 10;

#[derive(Serialize, ToSchema)]
pub struct Preview {
    /// The time between the evaluations.
    step_ms: i64,
    threshold: Option<f64>,
    unit: Unit,
    /// The values that the rule tests, of the series that met the condition most often.
    lines: Vec<PreviewLine>,
    /// The first alerts, as each was when it fired, and with its end.
    alerts: Vec<Alert>,
    /// How often an alert fired.
    count: usize,
}

#[derive(Serialize, ToSchema)]
struct PreviewLine {
    labels: LabelSet,
    points: Points,
}

pub fn preview(rule: &OwnRule, queries: &Queries, range: TimeRange) -> Result<Preview, QueryError> {
    // It starts early, as an alert that fires at the start of the range was pending before.
    let (from, interval) = ((range.from - rule.rule.hold.0).max(0), rule.rule.interval.0);
    let to = range.to.min(time::now()).max(from);
    let step = interval * (1 + (to - from) / interval / STEPS_MAX);
    let grid =
        Grid::between(time::floor(from, step) / MILLISECOND, to / MILLISECOND, step / MILLISECOND);

    let breaches = rule.breaches(queries, grid)?;
    let (alerts, count) = replay(rule, queries, &breaches, grid)?;
    let counts = BTreeMap::from_iter(breaches.iter().map(|it| (&it.labels, it.values.len())));
    let mut lines = rule.measured(queries, grid)?;
    lines.sort_by_cached_key(|line| std::cmp::Reverse(counts.get(&line.labels).copied()));
    let line =
        |Readings { labels, values }| PreviewLine { labels, points: values.into_iter().collect() };
    let lines = lines.into_iter().take(LINES_MAX).map(line).collect();
    Ok(Preview {
        step_ms: grid.step,
        threshold: rule.threshold,
        unit: rule.unit,
        lines,
        alerts,
        count,
    })
}

/// Steps the rule's alerts through `grid`. Gives the first that fire, and the count of all.
fn replay(
    rule: &OwnRule,
    queries: &Queries,
    breaches: &[Readings],
    grid: Grid,
) -> Result<(Vec<Alert>, usize), QueryError> {
    let mut samples_at = BTreeMap::<Nanos, Vec<_>>::new();
    for Readings { labels, values } in breaches {
        values
            .iter()
            .for_each(|(time, value)| samples_at.entry(*time).or_default().push((labels, *value)));
    }
    let (mut active, mut fired, mut count) = (Vec::new(), Vec::<Alert>::new(), 0);
    for now in grid.times().map(|time| time * MILLISECOND) {
        queries.deadline.check()?;
        let samples = samples_at.remove(&now).unwrap_or_default();
        let seen = rule.alerts(queries, &samples, now)?;
        for ended in tracker::advance(&mut active, seen, now, rule.rule.keep_firing_for.0) {
            let own =
                fired.iter_mut().find(|it| it.id == ended.id && it.fired_at == ended.fired_at);
            own.into_iter().for_each(|alert| alert.ended_at = ended.ended_at);
        }
        // The alerts that have been seen come first, in the order of their samples.
        for (alert, sample) in
            active.iter().zip(samples).filter(|(it, _)| it.fired_at.is_some_and(|at| at.0 == now))
        {
            count += 1;
            if fired.len() < LISTED_MAX {
                let mut alert = alert.clone();
                rule.annotate(queries, &mut alert, sample, now)?;
                fired.push(alert);
            }
        }
    }
    Ok((fired, count))
}
