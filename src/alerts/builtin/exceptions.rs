//! The rule on new kinds of exception.
//!
//! A kind is a fingerprint's site: the service, the type and the top frames. One throw's records may
//! have different fingerprints, but share that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::LOOKUP_TIME_MAX;
use super::tuning::Round;
use crate::alerts::alert::{self, Alert, SERVICE_LABEL, Unit};
use crate::model::time::{self, DAY, HOUR, MINUTE, Rfc3339, WEEK};
use crate::model::{Accumulator, Filter, Fingerprint, Nanos, ThrowCounter, TimeRange};
use crate::query::{Queries, QueryError, Subject};

/// How long a kind counts as new.
const WINDOW: Nanos = 10 * MINUTE;
/// How far back a kind is looked for: a day more than a week, for weekly jobs.
const MEMORY: Nanos = WEEK + DAY;
/// How long a service must have reported, as at first every exception is new.
const LEARNING: Nanos = HOUR;
const KNOWN_MAX: usize = 1 << 18;

#[derive(Default)]
pub struct NewExceptions {
    /// The kinds that are not new, and the day in which that was found.
    known: (HashSet<u32>, Nanos),
    /// The kinds that are new, each with the time of its first throw.
    new: HashMap<u32, Nanos>,
}

impl NewExceptions {
    pub fn find(&mut self, queries: &Queries, round: &Round) -> Result<Vec<Alert>, QueryError> {
        let (recent, today) = (round.last(WINDOW), time::floor(round.now, DAY));
        if self.known.1 != today || self.known.0.len() > KNOWN_MAX {
            self.known = (HashSet::default(), today);
        }
        self.new.retain(|_, first| (recent.from..=round.now).contains(first));
        let of_all = Subject { range: recent, filter: Filter::ANYTHING };
        let mut unknown = BTreeMap::<Arc<str>, HashSet<u32>>::new();
        for group in queries.exception_totals(&of_all, false)?.into_keys() {
            let site = Fingerprint(group.id).site();
            let is_judged = self.known.0.contains(&site) || self.new.contains_key(&site);
            if !is_judged && round.tuned(Some(&group.key.service)).is_some() {
                unknown.entry(group.key.service).or_default().insert(site);
            }
        }
        let started = Instant::now();
        for (service, sites) in unknown.iter().take_while(|_| started.elapsed() < LOOKUP_TIME_MAX) {
            self.judge(queries, round, service, sites)?;
        }
        if self.new.is_empty() {
            return Ok(Vec::new());
        }

        // Of a site's groups the last has the most frames, and is the one that the dashboard lists.
        let mut by_site = BTreeMap::new();
        for (group, cell) in queries.exception_totals(&of_all, true)? {
            let site = Fingerprint(group.id).site();
            if let Some(first) = self.new.get_mut(&site) {
                *first = cell.first_time.min(*first);
                by_site.insert(site, (group, cell));
            }
        }
        let alerts = by_site.values().filter_map(|(group, cell)| {
            alert(round, &group.key.service, Fingerprint(group.id), cell)
        });
        Ok(alerts.collect())
    }

    /// Sorts a service's `sites` into the known and the new, by its past.
    fn judge(
        &mut self,
        queries: &Queries,
        round: &Round,
        service: &str,
        sites: &HashSet<u32>,
    ) -> Result<(), QueryError> {
        let past = |to| TimeRange { from: time::floor(round.now - MEMORY, DAY), to };
        let range = past(round.last(WINDOW).from);
        let subject = Subject { range, filter: Filter::service(service.into()) };
        let (earlier, known) = (queries.exception_totals(&subject, false)?, &mut self.known.0);
        known.extend(earlier.keys().map(|group| Fingerprint(group.id).site()));
        let new = Vec::from_iter(sites.difference(known).copied());
        if new.is_empty() || queries.reports(service, past(round.now - LEARNING), DAY)?.is_empty() {
            known.extend(new);
        } else {
            self.new.extend(new.into_iter().map(|site| (site, round.now)));
        }
        Ok(())
    }
}

fn alert(
    round: &Round,
    service: &str,
    fingerprint: Fingerprint,
    cell: &Accumulator,
) -> Option<Alert> {
    let (example, count) = (
        cell.exceptions().example.as_ref()?,
        ThrowCounter::default().count_new(&cell.exceptions().throws),
    );
    let tuned = round.tuned(Some(service)).filter(|tuned| count >= tuned.min_count)?;
    let (site, id) = (format!("{:08x}", fingerprint.site()), format!("{:016x}", fingerprint.0));
    let page = alert::page("exceptions", &[(SERVICE_LABEL, service), ("open", &id)]);
    let texts = Vec::from_iter(
        [&example.kind, &example.message]
            .into_iter()
            .filter(|it| !it.is_empty())
            .map(|it| format!("{it:.200}")),
    );
    let alert = round.alert(
        &[(SERVICE_LABEL, service), ("exception", &site)],
        &tuned,
        page,
        texts.join(": "),
    );
    Some(Alert {
        since: Rfc3339(cell.first_time),
        ..alert.measuring(count as f64, Some(tuned.min_count as f64), Unit::Number)
    })
}
