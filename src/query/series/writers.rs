//! Tells apart the processes that have written one cumulative series, and finds when each was zero.
//! `docs/rules.md` states the rules.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::time::{MINUTE, SECOND};
use crate::model::{Accumulation, Nanos, Samples, Selected};

/// How many intervals after a life's first point show its usual growth.
const USUAL_INTERVALS: usize = 4;
/// How many times the usual growth a first value must be to count as carried over: if the life before
/// it had reached half of that value, and if not.
const CARRIED_ON_RATIO: f64 = 20.0;
const CARRIED_IN_RATIO: f64 = 1000.0;
/// The interval that is assumed of a series with one point, and the longest that is believed.
const INTERVAL_DEFAULT: Nanos = MINUTE;
const INTERVAL_MAX: Nanos = 30 * MINUTE;
/// How much a start time may vary from point to point.
const START_JITTER: Nanos = 2 * SECOND;
/// The most writers of one series. Start times that would give more are ignored.
const WRITERS_MAX: usize = 1024;
/// How close two falls of a counter must be to show that several processes write it.
const CONTEST_WINDOW: Nanos = 10 * MINUTE;

/// The points of processes that followed one another.
pub struct Writer<'a> {
    pub samples: Cow<'a, Samples>,
    pub lives: Vec<Life>,
}

/// Consecutive points with one start time.
pub struct Life {
    pub rows: Range<usize>,
    pub origin: Origin,
}

/// What a life's first value grew from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// From zero, at this time.
    Zero(Nanos),
    /// From the point before it, if there is one.
    Previous,
    Unknown,
}

/// Splits a series by its start times. Without them, it has one writer with one life.
pub fn writers<'a>(selected: Selected<'a>) -> Vec<Writer<'a>> {
    let (samples, accumulation) = (selected.samples, selected.series.descriptor().accumulation());
    let whole = || {
        let lives = vec![Life { rows: 0..samples.len(), origin: Origin::Previous }];
        vec![Writer { samples: Cow::Borrowed(samples), lives }]
    };
    if samples.start.is_empty() || matches!(accumulation, Accumulation::Gauge | Accumulation::Delta)
    {
        return whole();
    }
    let writer = |own: Cow<'a, Samples>, runs| {
        let sender_since = selected.sender_since.filter(|_| own.time[0] == samples.time[0]);
        Writer { lives: lives(&own, runs, accumulation, sender_since), samples: own }
    };
    let runs = samples.runs_by_start();
    if is_one_after_another(samples, &runs) {
        return vec![writer(Cow::Borrowed(samples), runs)];
    }
    let lives = lives_by_start(samples);
    let lanes = lanes(samples, lives.clone());
    // A start time that moves on with most points says nothing.
    let is_moving =
        2 * lives.len() > samples.len() + 1 && is_one_cadence(samples, 0..samples.len() as u32);
    if lanes.len() > WRITERS_MAX || lanes.len() > 1 && is_moving {
        return whole();
    }
    let mut starts = samples.start.clone();
    lives.iter().for_each(|rows| {
        rows.iter().for_each(|row| starts[*row as usize] = samples.start[rows[0] as usize])
    });
    let own = |rows: &Vec<u32>| Samples {
        start: rows.iter().map(|row| starts[*row as usize]).collect(),
        ..samples.take(rows)
    };
    let with_runs = lanes.iter().map(own).map(|own| (own.runs_by_start(), own));
    with_runs.map(|(runs, own)| writer(Cow::Owned(own), runs)).collect()
}

/// The rows of each life. Start times that are close are one, if their points come at one cadence:
/// that is a sender which works its start out anew each time, and not workers that started together.
fn lives_by_start(samples: &Samples) -> Vec<Vec<u32>> {
    let mut by_start = BTreeMap::<Nanos, Vec<u32>>::new();
    (0..)
        .zip(&samples.start)
        .for_each(|(row, start)| by_start.entry(*start).or_default().push(row));
    let mut lives = Vec::new();
    for close in Vec::from_iter(by_start).chunk_by(|a, b| a.0.abs_diff(b.0) <= START_JITTER as u64)
    {
        let mut rows = Vec::from_iter(close.iter().flat_map(|(_, rows)| rows).copied());
        rows.sort_unstable();
        match is_one_cadence(samples, rows.iter().copied()) {
            true => lives.push(rows),
            false => lives.extend(close.iter().map(|(_, rows)| rows.clone())),
        }
    }
    lives
}

/// Whether some rows are spaced as one process's reports are: none follows another far sooner than usual.
fn is_one_cadence(samples: &Samples, rows: impl Iterator<Item = u32>) -> bool {
    let mut points =
        Vec::from_iter(rows.map(|row| (samples.time[row as usize], samples.start[row as usize])));
    points.dedup();
    let ([(first, _), .., (last, _)], count) = (&points[..], points.len() as Nanos) else {
        return true;
    };
    let least = if count == 2 { 10 * SECOND } else { SECOND.max((last - first) / (count - 1) / 3) };
    points.windows(2).all(|pair| pair[1].0 - pair[0].0 >= least)
}

/// When the life that has this row began, as far as is known.
pub fn beginning(samples: &Samples, row: usize) -> Nanos {
    let time = samples.time[row];
    samples.start.get(row).copied().filter(|start| (1..time).contains(start)).unwrap_or(time)
}

/// Whether each life begins once the one before it has ended.
fn is_one_after_another(samples: &Samples, runs: &[Range<usize>]) -> bool {
    let mut starts = Vec::from_iter(runs.iter().map(|rows| samples.start[rows.start]));
    starts.sort_unstable();
    starts.is_sorted_by(|a, b| a < b)
        && runs[1..].iter().all(|it| beginning(samples, it.start) >= samples.time[it.start - 1])
}

/// Gives each life to the writer that ended last before it began, or else to a new one.
fn lanes(samples: &Samples, mut lives: Vec<Vec<u32>>) -> Vec<Vec<u32>> {
    lives.sort_unstable_by_key(|rows| rows[0]);
    let (mut lanes, mut by_end) = (Vec::<Vec<u32>>::new(), BTreeMap::new());
    for rows in lives {
        let free = by_end.range(..=(beginning(samples, rows[0] as usize), u32::MAX)).next_back();
        let lane =
            free.map(|(end, _)| *end).and_then(|end| by_end.remove(&end)).unwrap_or(lanes.len());
        let last = rows[rows.len() - 1];
        by_end.insert((samples.time[last as usize], last), lane);
        lanes.resize_with(lanes.len().max(lane + 1), Vec::new);
        lanes[lane].extend(rows);
    }
    lanes
}

fn lives(
    samples: &Samples,
    runs: Vec<Range<usize>>,
    accumulation: Accumulation,
    sender_since: Option<Nanos>,
) -> Vec<Life> {
    let mut previous = 0..0;
    let life = |rows: Range<usize>| {
        let (first, before) = (rows.start, std::mem::replace(&mut previous, rows.clone()));
        let (time, mut zero) = (samples.time[first], beginning(samples, first));
        // A series that appears while its sender has been reporting was zero at the report before.
        let interval =
            samples.time[rows.clone()].get(1).map_or(INTERVAL_DEFAULT, |next| next - time);
        let interval = interval.clamp(1, INTERVAL_MAX);
        if first == 0 && sender_since.is_some_and(|since| time - since > interval / 2 * 3) {
            zero = zero.max(time - interval);
        }
        let origin = match accumulation {
            _ if samples.start[first] == 0 => Origin::Previous,
            _ if zero == time => Origin::Unknown,
            Accumulation::Monotonic => {
                carried_over(samples, (&before, &rows), zero).unwrap_or(Origin::Zero(zero))
            }
            _ => Origin::Zero(zero),
        };
        Life { rows, origin }
    };
    runs.into_iter().map(life).collect()
}

/// The origin of a counter that is older than its process, such as the bytes sent since boot. Its
/// first value is far more than it could have gained since `zero`.
fn carried_over(
    samples: &Samples,
    (before, own): (&Range<usize>, &Range<usize>),
    zero: Nanos,
) -> Option<Origin> {
    let Samples { time, value, .. } = samples;
    let first = value[own.start];
    let carries_on =
        before.clone().next_back().is_some_and(|row| (first / 2.0..=first).contains(&value[row]));
    let (from, to) = match own.len() {
        2.. => (own.start, (own.end - 1).min(own.start + USUAL_INTERVALS)),
        _ if carries_on => {
            ((before.end - 1).saturating_sub(USUAL_INTERVALS).max(before.start), before.end - 1)
        }
        _ => return None,
    };
    let (growth, span) = (value[to] - value[from], (time[to] - time[from]) as f64);
    let elapsed = ((time[own.start] - zero) as f64).max(span / (to - from) as f64);
    let (ratio, origin) = if carries_on {
        (CARRIED_ON_RATIO, Origin::Previous)
    } else {
        (CARRIED_IN_RATIO, Origin::Unknown)
    };
    (growth > 0.0 && first * span > ratio * growth * elapsed).then_some(origin)
}

impl Writer<'_> {
    /// Whether a counter keeps falling under one start time, as it does if forked processes share it.
    pub fn is_contested(&self) -> bool {
        let Samples { time, start, value, .. } = &*self.samples;
        self.lives.iter().filter(|life| start.get(life.rows.start).is_some_and(|it| *it != 0)).any(
            |life| {
                let pairs = value[life.rows.clone()].windows(2).zip(&time[life.rows.start + 1..]);
                let mut falls = pairs.filter(|(pair, _)| pair[1] < pair[0]).map(|(_, time)| *time);
                let mut previous = falls.next().unwrap_or(0);
                falls.any(|time| time - std::mem::replace(&mut previous, time) <= CONTEST_WINDOW)
            },
        )
    }
}
