//! A series' lives and writers, and what each point adds.

use super::histogram::Counts;
use super::point::{Point, kind};
use crate::model::group_by;
use crate::otlp::*;

pub const LOOKBACK: i64 = HOUR as i64;

/// Lives, one after another.
pub type Writer<'a> = Vec<Vec<Point<'a>>>;

/// A point, and what it adds.
pub struct Step<'a> {
    pub point: Point<'a>,
    /// When the time that it covers begins.
    pub since: i64,
    pub growth: Option<Growth>,
}

pub struct Growth {
    pub value: f64,
    pub sum: f64,
    pub buckets: Option<Counts>,
    /// The previous point's extremes, unless the growth is from zero.
    pub earlier: Option<(Option<f64>, Option<f64>)>,
}

/// Splits a series' points, which are by time and then arrival.
pub fn writers(points: Vec<Point>) -> Vec<Writer> {
    if points.first().is_none_or(|it| kind(it.record).temporality == DELTA) {
        return vec![vec![points]];
    }
    let (apart, count) = (
        lanes(
            group_by(points.iter().cloned().enumerate(), |(_, it)| it.start)
                .into_values()
                .collect(),
        ),
        points.len(),
    );
    if apart.len() == 1 {
        return apart;
    }
    let mut numbered = Vec::from_iter(points.iter().cloned().enumerate());
    numbered.sort_by_key(|(_, it)| it.start);
    let mut lives = Vec::new();
    for close in numbered.chunk_by(|a, b| b.1.start - a.1.start <= 2 * SECOND as i64) {
        let mut close = close.to_vec();
        close.sort_by_key(|(index, _)| *index);
        let start = close[0].1.start;
        match is_one_cadence(close.iter().map(|(_, it)| it)) {
            true => lives.push(
                close.into_iter().map(|(index, it)| (index, Point { start, ..it })).collect(),
            ),
            false => lives.extend(group_by(close, |(_, it)| it.start).into_values()),
        }
    }
    let is_moving = 2 * lives.len() > count + 1 && is_one_cadence(points.iter());
    Some(lanes(lives))
        .filter(|writers| writers.len() == 1 || !is_moving)
        .unwrap_or(vec![vec![points]])
}

fn is_one_cadence<'a>(points: impl Iterator<Item = &'a Point<'a>>) -> bool {
    let mut points = Vec::from_iter(points.map(|it| (it.time, it.start)));
    points.dedup();
    let gaps = Vec::from_iter(points.windows(2).map(|pair| pair[1].0 - pair[0].0));
    let least = if gaps.len() == 1 { 10 * SECOND as i64 } else { SECOND as i64 };
    gaps.iter().all(|gap| *gap >= least.max(gaps.iter().sum::<i64>() / gaps.len() as i64 / 3))
}

/// Gives each life, whose points are numbered, to the writer that ended last before it began.
fn lanes(mut lives: Vec<Vec<(usize, Point)>>) -> Vec<Writer> {
    lives.sort_by_key(|life| life[0].0);
    let mut writers = Vec::<Vec<Vec<(usize, Point)>>>::new();
    for life in lives {
        let end = |writer: &Vec<Vec<(usize, Point)>>| {
            writer.concat().pop().map(|(index, it)| (it.time, index)).unwrap()
        };
        let free = writers.iter_mut().filter(|it| end(it).0 <= life[0].1.beginning());
        match free.max_by_key(|it| end(it)) {
            Some(writer) => writer.push(life),
            None => writers.push(vec![life]),
        }
    }
    let bare = |life: Vec<(usize, _)>| life.into_iter().map(|(_, point)| point).collect();
    writers.into_iter().map(|writer| writer.into_iter().map(bare).collect()).collect()
}

enum Origin {
    Zero(i64),
    Previous,
    Unknown,
}

fn origin(before: &[Point], life: &[Point], sender_since: Option<i64>) -> Origin {
    let (first, mut zero) = (&life[0], life[0].beginning());
    let interval = life
        .get(1)
        .map_or(MINUTE as i64, |next| next.time - first.time)
        .clamp(1, 30 * MINUTE as i64);
    if before.is_empty() && sender_since.is_some_and(|since| first.time - since > interval / 2 * 3)
    {
        zero = zero.max(first.time - interval);
    }
    let carries_on =
        before.last().is_some_and(|it| first.value / 2.0 <= it.value && it.value <= first.value);
    let usual = if life.len() == 1 && carries_on {
        &before[before.len().saturating_sub(5)..]
    } else {
        &life[..life.len().min(5)]
    };
    let (a, b) = (&usual[0], &usual[usual.len() - 1]);
    let (growth, span) = (b.value - a.value, (b.time - a.time) as f64);
    let elapsed = ((first.time - zero) as f64).max(span / (usual.len() - 1) as f64);
    let is_over = |times: f64| {
        kind(first.record).is_monotonic
            && growth > 0.0
            && first.value * span > times * growth * elapsed
    };
    match () {
        () if first.start == 0 || life.iter().any(|it| it.start != first.start) => Origin::Previous,
        () if zero == first.time => Origin::Unknown,
        () if carries_on && is_over(20.0) => Origin::Previous,
        () if !carries_on && is_over(1000.0) => Origin::Unknown,
        () => Origin::Zero(zero),
    }
}

/// What each of a writer's points adds. A delta with nothing to say what it covers covers a `step`.
pub fn steps<'a>(
    writer: &Writer<'a>,
    sender_since: Option<i64>,
    step: i64,
    by_buckets: bool,
) -> Vec<Step<'a>> {
    let mut all = Vec::<Step>::new();
    for (number, life) in writer.iter().enumerate() {
        for (index, point) in life.iter().cloned().enumerate() {
            let Point { time, value, sum, .. } = point;
            let whole = Some(Growth { value, sum, buckets: point.buckets.clone(), earlier: None });
            let previous = all.last().map(|it| &it.point).filter(|it| time - it.time <= LOOKBACK);
            let before = number.checked_sub(1).map_or(&[][..], |number| &writer[number]);
            let origin =
                if index == 0 { origin(before, life, sender_since) } else { Origin::Previous };
            let (since, growth) = match (origin, previous) {
                _ if kind(point.record).temporality == DELTA => {
                    let start = Some(point.beginning()).filter(|start| *start < time);
                    (start.or(previous.map(|it| it.time)).unwrap_or(time - step), whole)
                }
                (Origin::Zero(zero), _) if time - zero <= LOOKBACK => (zero, whole),
                (Origin::Previous, Some(previous)) => {
                    let buckets = point
                        .buckets
                        .as_ref()
                        .zip(previous.buckets.as_ref())
                        .filter(|_| by_buckets);
                    let has_fallen = value < previous.value
                        || buckets.is_some_and(|(now, before)| !now.continues(before));
                    let difference = Growth {
                        value: value - previous.value,
                        sum: sum - previous.sum,
                        buckets: buckets
                            .map(|(now, before)| now.plus(-1.0, before).refined_if_empty()),
                        earlier: Some((previous.min, previous.max)),
                    };
                    (
                        previous.time,
                        if has_fallen && kind(point.record).is_monotonic {
                            whole
                        } else {
                            Some(difference)
                        },
                    )
                }
                _ => (time, None),
            };
            all.push(Step { point, since, growth });
        }
    }
    all
}

impl Step<'_> {
    /// The least and the greatest that the new observations can be, if there are any.
    pub fn extremes(&self) -> Option<(f64, f64)> {
        let growth = self.growth.as_ref().filter(|it| it.value > 0.0)?;
        let ((lower, upper), (min, max)) =
            (growth.buckets.as_ref()?.span(), self.point.min.zip(self.point.max)?);
        let (old_min, old_max) = growth.earlier.unwrap_or_default();
        let min = if old_min.is_some_and(|old| old <= min) { min.max(lower) } else { min };
        Some((min, if old_max.is_some_and(|old| old >= max) { max.min(upper) } else { max }))
    }
}
