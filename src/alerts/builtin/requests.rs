//! The rules on a service's requests: their share of failures, and their latency.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::tuning::Round;
use crate::alerts::alert::{Alert, Unit};
use crate::model::time::{self, DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use crate::model::{Accumulator, Nanos, TimeRange};
use crate::query::{Queries, QueryError};

/// The windows that requests are counted in: a short one to be quick, and a long one for services
/// with few requests, or that fail in bursts.
const WINDOWS: [Nanos; 2] = [MINUTE, 5 * MINUTE];
/// The long window counts only if its first and last bad buckets are this far apart. A blip would
/// otherwise stay in it for longer than any `for`.
const SPREAD_MIN: Nanos = MINUTE;
const BUCKET: Nanos = 30 * SECOND;

/// With this many requests in the short window, latency is judged by that, so a burst soon passes.
const BUSY_REQUESTS_MIN: u64 = 100;
/// How much slower than usual a request must be before anyone would notice.
const SLOWER_MS_MIN: f64 = 100.0;
/// How recent a past is left out of the baseline, so that the slowness itself is.
const BASELINE_GAP: Nanos = 10 * MINUTE;
const BASELINE_LIFETIME: Nanos = 10 * MINUTE;
/// The fewest requests in an hour whose p95 counts, and in all such hours together.
const HOUR_REQUESTS_MIN: u64 = 10;
const BASELINE_REQUESTS_MIN: u64 = 100;
/// The most services whose past is read in one evaluation.
const LOOKUPS_MAX: usize = 200;

pub fn failing(queries: &Queries, round: &Round) -> Result<Vec<Alert>, QueryError> {
    let share = |requests: &Accumulator| requests.weighted_errors() / requests.weighted_count();
    let alerts_in = |window: Nanos| {
        let alert = |(service, requests): (Arc<str>, Accumulator)| {
            let tuned = round.tuned(Some(&service)).filter(|tuned| {
                requests.durations().errors >= tuned.min_count
                    && share(&requests) >= tuned.threshold
            })?;
            let (failed, all) = (requests.weighted_errors(), requests.weighted_count());
            let window = Unit::Milliseconds.show((window / MILLISECOND) as f64);
            let summary = format!("{failed:.0} of {all:.0} requests failed in {window}");
            let alert = round.service_alert(&service, &tuned, "endpoints", summary);
            Some((service, alert.measuring(failed / all, Some(tuned.threshold), Unit::Ratio)))
        };
        let all = queries.requests_by_service(round.last(window))?;
        Ok::<_, QueryError>(BTreeMap::from_iter(all.into_iter().filter_map(alert)))
    };
    let (short, mut long) = (alerts_in(WINDOWS[0])?, alerts_in(WINDOWS[1])?);
    long.retain(|service, _| !short.contains_key(service));
    Ok(short.into_values().chain(without_blips(queries, round, long, share)?).collect())
}

/// Keeps those of the long window's alerts whose `measure` has reached their threshold at times that
/// are well apart.
fn without_blips(
    queries: &Queries,
    round: &Round,
    alerts: BTreeMap<Arc<str>, Alert>,
    measure: impl Fn(&Accumulator) -> f64,
) -> Result<Vec<Alert>, QueryError> {
    if alerts.is_empty() {
        return Ok(Vec::new());
    }
    let history =
        queries.request_history(alerts.keys().cloned(), round.last(WINDOWS[1]), BUCKET)?;
    let spread = |service: &str, alert: &Alert| {
        let mut bad =
            history.get(service)?.iter().filter(|(_, it)| Some(measure(it)) >= alert.threshold);
        let (first, _) = bad.next()?;
        Some(bad.next_back()?.0 - first)
    };
    let lasting =
        alerts.into_iter().filter(|(service, it)| spread(service, it) >= Some(SPREAD_MIN));
    Ok(lasting.map(|(_, alert)| alert).collect())
}

/// Each service's usual p95 in milliseconds, if it has enough of a past, and when that was read.
#[derive(Default)]
pub struct Baselines(BTreeMap<Arc<str>, (Option<f64>, Nanos)>);

fn quantile_ms(requests: &Accumulator, share: f64) -> f64 {
    requests.durations().sketch.quantile(share) / MILLISECOND as f64
}

impl Baselines {
    pub fn slow(&mut self, queries: &Queries, round: &Round) -> Result<Vec<Alert>, QueryError> {
        let mut recent = queries.requests_by_service(round.last(WINDOWS[1]))?;
        let mut busy = queries.requests_by_service(round.last(WINDOWS[0]))?;
        busy.retain(|_, requests| requests.count >= BUSY_REQUESTS_MIN);
        recent.extend(busy.clone());
        recent.retain(|_, requests| quantile_ms(requests, 0.95) >= SLOWER_MS_MIN);
        self.refresh(queries, recent.keys(), round.now)?;
        let alert = |(service, requests): (&Arc<str>, &Accumulator)| {
            let tuned = round.tuned(Some(service)).filter(|it| requests.count >= it.min_count)?;
            // For a day an alert keeps its baseline, or a long slowness would become the usual.
            let held = round.active_for(service).filter(|it| round.now - it.active_at.0 < DAY);
            let usual = held.and_then(|it| it.baseline).or(self.0.get(service)?.0)?;
            let threshold = (usual * tuned.threshold).max(usual + SLOWER_MS_MIN);
            // Among few requests the p95 is one or two of them, so the least count must be slow too.
            let share = (1.0 - (tuned.min_count - 1) as f64 / requests.count as f64).min(0.95);
            (quantile_ms(requests, share) > threshold).then(|| {
                let (p95, unit) = (quantile_ms(requests, 0.95), Unit::Milliseconds);
                let summary = format!(
                    "The p95 of requests is {}, and usually {}",
                    unit.show(p95),
                    unit.show(usual)
                );
                let alert = round.service_alert(service, &tuned, "endpoints", summary);
                let alert = alert.measuring(p95, Some(threshold), unit);
                (service.clone(), Alert { baseline: Some(usual), ..alert })
            })
        };
        let (short, long): (BTreeMap<_, _>, _) =
            recent.iter().filter_map(alert).partition(|(service, _)| busy.contains_key(service));
        let long = without_blips(queries, round, long, |requests| quantile_ms(requests, 0.95))?;
        Ok(short.into_values().chain(long).collect())
    }

    fn refresh<'a>(
        &mut self,
        queries: &Queries,
        services: impl Iterator<Item = &'a Arc<str>>,
        now: Nanos,
    ) -> Result<(), QueryError> {
        self.0.retain(|_, (_, read_at)| {
            time::floor(now, BASELINE_LIFETIME) == time::floor(*read_at, BASELINE_LIFETIME)
        });
        let unknown = Vec::from_iter(
            services.filter(|it| !self.0.contains_key(*it)).take(LOOKUPS_MAX).cloned(),
        );
        if unknown.is_empty() {
            return Ok(());
        }
        let past = TimeRange {
            from: time::floor(now - DAY - HOUR, HOUR),
            to: time::floor(now - BASELINE_GAP, 5 * MINUTE),
        };
        let history = queries.request_history(unknown.iter().cloned(), past, HOUR)?;
        for service in unknown {
            let usual = history.get(&service).and_then(|hours| usual_p95(hours, now));
            self.0.insert(service, (usual, now));
        }
        Ok(())
    }
}

/// The median of the hours' p95s, or that of about this time yesterday if it is higher. So neither
/// an earlier outage nor a nightly job makes the present look slow or fast.
fn usual_p95(hours: &BTreeMap<Nanos, Accumulator>, now: Nanos) -> Option<f64> {
    let busy = hours.iter().filter(|(_, requests)| requests.count >= HOUR_REQUESTS_MIN);
    let mut p95s = Vec::from_iter(busy.clone().map(|(_, requests)| quantile_ms(requests, 0.95)));
    p95s.sort_by(f64::total_cmp);
    let has_enough =
        busy.clone().map(|(_, requests)| requests.count).sum::<u64>() >= BASELINE_REQUESTS_MIN;
    let median = has_enough.then(|| p95s[(p95s.len() - 1) / 2])?;
    let yesterday =
        busy.filter(|(start, _)| (**start + HOUR / 2).abs_diff(now - DAY) <= HOUR as u64);
    Some(yesterday.map(|(_, requests)| quantile_ms(requests, 0.95)).fold(median, f64::max))
}
