//! The rule on services that have stopped reporting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::LOOKUP_TIME_MAX;
use super::tuning::{Round, Tuned};
use crate::alerts::alert::{Alert, Unit};
use crate::model::time::{self, DAY, HOUR, MILLISECOND, MINUTE, Rfc3339, WEEK};
use crate::model::{Nanos, TimeRange};
use crate::query::{Queries, QueryError};

/// How many of its usual pauses a service may be silent for.
const PAUSES: Nanos = 3;
/// How long a server, and any other service, must have reported before it counts as steady. A batch
/// job's first run looks like a service that has died, so it gets longer.
const SERVER_HISTORY_MIN: Nanos = 10 * MINUTE;
const HISTORY_MIN: Nanos = 30 * MINUTE;
/// A run this long counts as steady, however much the service was absent before.
const LONG_RUN: Nanos = 4 * HOUR;
/// The width of the buckets in which the past week is read.
const COARSE: Nanos = 5 * MINUTE;
/// How far ahead a sender's clock may be.
const AHEAD_MAX: Nanos = 10 * MINUTE;
/// A record that shows up later than this counts from its arrival, as its sender's clock or queue
/// is behind. A longer break between evaluations means that this server was not listening.
const DELAY_MAX: Nanos = 2 * MINUTE;

#[derive(Default)]
pub struct Silences {
    /// Since when this server has been taking telemetry. No silence counts from before that.
    listening_since: Nanos,
    evaluated_at: Nanos,
    heard: BTreeMap<Arc<str>, Heard>,
}

struct Heard {
    /// The time of the service's last record.
    last: Nanos,
    /// When its silence began, by this server's clock.
    at: Nanos,
    /// The service's habit until its last record, once that has been read.
    habit: Option<Habit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    /// It reports all the time, with pauses up to about this long.
    Steady(Nanos),
    Irregular,
}

impl Silences {
    pub fn find(
        &mut self,
        queries: &Queries,
        round: &Round,
        is_listening: bool,
    ) -> Result<Vec<Alert>, QueryError> {
        let now = round.now;
        let seen = queries
            .last_reports(TimeRange { from: time::floor(now - DAY, HOUR), to: now + AHEAD_MAX })?;
        if !is_listening || now.abs_diff(self.evaluated_at) > DELAY_MAX as u64 {
            self.listening_since = now;
        }
        self.evaluated_at = now;
        self.heard.retain(|service, heard| seen.get(service) == Some(&heard.last));

        // An alert that fires lasts until its service reports, however long ago it last did.
        let is_unheard = |alert: &&Alert| {
            alert.service().and_then(|it| seen.get(it)).is_none_or(|last| *last <= alert.since.0)
        };
        let lasting =
            round.active.iter().filter(|it| it.has_fired()).filter(is_unheard).filter_map(|old| {
                let service = old.service()?;
                Some((
                    service,
                    alert(round, service, &round.tuned(Some(service))?, old.since.0, old.threshold),
                ))
            });
        let (mut alerts, started) = (BTreeMap::from_iter(lasting), Instant::now());
        for (service, &last) in &seen {
            let at = if now - last < DELAY_MAX { last } else { now };
            let heard =
                self.heard.entry(service.clone()).or_insert(Heard { last, at, habit: None });
            let Some(tuned) =
                round.tuned(Some(service)).filter(|_| !alerts.contains_key(&**service))
            else {
                continue;
            };
            // The alert is pending for the last part of the silence, so that callers' errors wait for it.
            let is_due = |limit: Nanos| {
                now - heard.at.max(self.listening_since) >= (limit - tuned.hold).max(limit / 2)
            };
            let least = (tuned.threshold * MINUTE as f64) as Nanos;
            if heard.habit.is_none() && is_due(least) && started.elapsed() < LOOKUP_TIME_MAX {
                heard.habit = Some(read_habit(queries, service, last)?);
            }
            if let Some(Habit::Steady(pause)) = heard.habit
                && let limit = least.max(PAUSES * pause)
                && is_due(limit)
            {
                alerts.insert(
                    service,
                    alert(round, service, &tuned, last, Some((limit / MILLISECOND) as f64)),
                );
            }
        }
        Ok(alerts.into_values().collect())
    }
}

fn alert(
    round: &Round,
    service: &str,
    tuned: &Tuned,
    last: Nanos,
    threshold: Option<f64>,
) -> Alert {
    let alert = round.service_alert(
        service,
        tuned,
        "",
        format!("Nothing has arrived since {}", Rfc3339(last)),
    );
    let silence = ((round.now - last) / MILLISECOND) as f64;
    Alert { since: Rfc3339(last), ..alert.measuring(silence, threshold, Unit::Milliseconds) }
}

fn read_habit(queries: &Queries, service: &str, last: Nanos) -> Result<Habit, QueryError> {
    let past = |length| TimeRange {
        from: time::floor(last - length, COARSE),
        to: time::floor(last, COARSE) + COARSE,
    };
    let (hour, week) = (
        queries.reports(service, past(HOUR), MINUTE)?,
        queries.reports(service, past(WEEK + DAY), COARSE)?,
    );
    let is_young = week.first().is_some_and(|first| last - first < HISTORY_MIN);
    let is_server = is_young && queries.has_served(service, past(HOUR))?;
    Ok(habit(&hour, &week, if is_server { SERVER_HISTORY_MIN } else { HISTORY_MIN }))
}

/// Judges a service by its last report in each minute of the past `hour`, and in each coarse bucket
/// of the past `week`.
fn habit(hour: &[Nanos], week: &[Nanos], history_min: Nanos) -> Habit {
    let (Some(&first), Some(&last)) = (week.first(), week.last()) else { return Habit::Irregular };
    let gaps = |times: &[Nanos]| {
        Vec::from_iter(times.windows(2).map(|pair| TimeRange { from: pair[0], to: pair[1] }))
    };
    let mut long_gaps = gaps(week);
    long_gaps.retain(|gap| gap.length() > 2 * COARSE);
    // The longest gaps may have been outages, and must not hide the next one.
    let longest_but = |outages: usize, gaps: &[TimeRange]| {
        let mut lengths =
            Vec::from_iter(gaps.iter().filter(|gap| gap.to > last - DAY).map(|gap| gap.length()));
        lengths.sort_unstable();
        lengths.into_iter().nth_back(outages).unwrap_or(0)
    };
    // A break that began at about this time on an earlier day is a schedule.
    let is_scheduled = |gap: &&TimeRange| {
        gap.length() >= HOUR
            && last - gap.from > DAY / 2
            && (last - gap.from + HOUR) % DAY <= 2 * HOUR
    };
    let scheduled = long_gaps.iter().filter(is_scheduled).map(|gap| gap.length() / 2);
    let pause = longest_but(1, &gaps(hour)).max(longest_but(3, &long_gaps)).max(MINUTE);

    let day = TimeRange {
        from: first.min(hour.first().copied().unwrap_or(first)).max(last - DAY),
        to: last,
    };
    let absences = long_gaps
        .iter()
        .filter(|gap| gap.length() > PAUSES * pause)
        .filter_map(|gap| gap.overlap(day));
    let (absent, resumed) =
        absences.fold((0, day.from), |(sum, _), gap| (sum + gap.length(), gap.to));
    match day.length() + MINUTE >= history_min
        && (absent <= day.length() / 4 || last - resumed >= LONG_RUN)
    {
        true => Habit::Steady(scheduled.fold(pause, Nanos::max)),
        false => Habit::Irregular,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The habit of a service that reported in those of the past `minutes` that `runs` accepts.
    fn habit_of(minutes: Nanos, runs: impl Fn(Nanos) -> bool) -> Habit {
        let times = Vec::from_iter(
            (0..minutes).rev().filter(|ago| runs(*ago)).map(|ago| 30 * DAY - ago * MINUTE),
        );
        let hour = Vec::from_iter(times.iter().copied().filter(|time| *time >= 30 * DAY - HOUR));
        let week =
            times.chunk_by(|a, b| a / COARSE == b / COARSE).map(|bucket| bucket[bucket.len() - 1]);
        habit(&hour, &Vec::from_iter(week), HISTORY_MIN)
    }

    #[test]
    fn earlier_outages_do_not_hide_the_next() {
        assert_eq!(habit_of(40, |_| true), Habit::Steady(MINUTE));
        let outages = [15..30, 200..260, 600..640];
        assert_eq!(
            habit_of(3000, |ago| !outages.iter().any(|it| it.contains(&ago))),
            Habit::Steady(MINUTE)
        );
        assert_eq!(habit_of(3000, |ago| !(300..900).contains(&ago)), Habit::Steady(MINUTE));
    }

    #[test]
    fn jobs_and_schedules_may_pause() {
        assert_eq!(habit_of(20, |_| true), Habit::Irregular);
        assert_eq!(habit_of(3000, |ago| ago % 1440 < 120), Habit::Irregular);
        assert_eq!(habit_of(10_200, |ago| ago % 10_080 < 60), Habit::Irregular);
        assert_eq!(habit_of(130, |ago| ago % 60 == 0), Habit::Irregular);
        assert_eq!(habit_of(3000, |ago| ago % 60 == 0), Habit::Steady(HOUR));
        assert_eq!(habit_of(3000, |ago| ago % 4 == 0), Habit::Steady(4 * MINUTE));
        let Habit::Steady(pause) = habit_of(5000, |ago| ago % 1440 < 540) else {
            panic!("office hours")
        };
        assert!(PAUSES * pause > 15 * HOUR);
    }
}
