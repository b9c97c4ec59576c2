//! The owner's rules, which drop, limit or mask records before they are stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::{Reason, excerpt};
use crate::model::time::{self, SECOND};
use crate::model::{Batch, Filter, Mask, Nanos, PerSignal, Signal};

/// How many seconds of its rate a service may send at once. Senders batch for about that long.
const BURST_SECONDS: f64 = 10.0;
/// The most services that a limit remembers before it forgets those that are within it.
const SERVICES_MAX: usize = 10_000;
/// The most services that one request's rejections name.
const NAMED_MAX: usize = 5;

#[derive(Default)]
pub struct Rules(RwLock<Arc<[Arc<Rule>]>>);

pub struct Rule {
    pub name: String,
    /// The records that it applies to, for each signal that it applies to.
    pub filters: PerSignal<Option<Filter>>,
    pub action: Action,
    /// How many records it has dropped or masked, since that was last collected.
    pub count: AtomicU64,
}

pub enum Action {
    Drop,
    Limit(RateLimit),
    Mask(Mask),
}

/// A token bucket for each service and signal.
pub struct RateLimit {
    per_second: f64,
    buckets: Mutex<HashMap<(Arc<str>, Signal), Bucket>>,
}

struct Bucket {
    tokens: f64,
    filled_at: Nanos,
}

impl Rules {
    pub fn list(&self) -> Arc<[Arc<Rule>]> {
        self.0.read().clone()
    }

    /// Replaces the rules. Drops come first, so that they use up no limit, and masks last, so that
    /// every filter sees a record as it was sent.
    pub fn set(&self, mut rules: Vec<Arc<Rule>>) {
        rules.sort_by_key(|rule| match rule.action {
            Action::Drop => 0,
            Action::Limit(_) => 1,
            Action::Mask(_) => 2,
        });
        *self.0.write() = rules.into();
    }

    /// Applies the rules to a request's rows. Gives how many each limit has rejected, and why.
    pub(super) fn apply(&self, signal: Signal, batch: &mut Batch) -> Vec<(Reason, String, u64)> {
        let (rules, mut rejected, mut masks) = (self.list(), Vec::new(), Vec::new());
        let mut changed = 0;
        for rule in rules.iter() {
            let Some(filter) = &rule.filters[signal] else { continue };
            let matches = filter.matches_in(batch);
            let count = match &rule.action {
                _ if !matches.contains(&true) => 0,
                Action::Drop => batch.retain(|_, row| !matches[row]),
                Action::Limit(limit) => {
                    let (count, services) = limit.apply(signal, batch, &matches);
                    let why =
                        format!("{services} sent more than the ingest rule {:?} allows", rule.name);
                    rejected.extend((count > 0).then_some((
                        Reason::RateLimited,
                        why,
                        count as u64,
                    )));
                    count
                }
                Action::Mask(mask) => {
                    masks.push((rule, mask, matches));
                    continue;
                }
            };
            changed += rule.add(count);
        }
        for (rule, mask, matches) in masks {
            changed += rule.add(mask.apply(signal, batch, |row| matches[row]).len());
        }
        if changed > 0 {
            batch.drop_unused_streams();
        }
        rejected
    }
}

impl Rule {
    fn add(&self, count: usize) -> usize {
        self.count.fetch_add(count as u64, Relaxed);
        count
    }
}

impl RateLimit {
    pub fn new(per_second: f64) -> Self {
        Self { per_second, buckets: Mutex::default() }
    }

    /// Drops the matching rows that are over the limit. Gives their number, and their services.
    fn apply(&self, signal: Signal, batch: &mut Batch, matches: &[bool]) -> (usize, String) {
        let (now, burst) = (time::now(), (self.per_second * BURST_SECONDS).max(1.0));
        let tokens_of = |Bucket { tokens, filled_at }: &Bucket| {
            (tokens + (now - filled_at).max(0) as f64 / SECOND as f64 * self.per_second).min(burst)
        };
        let (mut buckets, mut over) = (self.buckets.lock(), Vec::new());
        if buckets.len() > SERVICES_MAX {
            buckets.retain(|_, bucket| tokens_of(bucket) < burst / 2.0);
        }
        let dropped = batch.retain(|batch, row| {
            let service = &batch.stream_of(row).key.service;
            if !matches[row] {
                return true;
            }
            let full = Bucket { tokens: burst, filled_at: now };
            let bucket = buckets.entry((service.clone(), signal)).or_insert(full);
            let tokens = tokens_of(bucket);
            let is_kept = tokens >= 1.0;
            *bucket = Bucket { tokens: tokens - f64::from(is_kept), filled_at: now };
            if !is_kept && over.len() < NAMED_MAX && !over.contains(service) {
                over.push(service.clone());
            }
            is_kept
        });
        (dropped, Vec::from_iter(over.iter().map(|name| excerpt(name.as_bytes()))).join(" and "))
    }
}
