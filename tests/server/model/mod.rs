//! The slow, obvious store: every record in a `Vec`, and each answer by filtering and sorting.
//!
//! It is `docs/api.md` and `docs/rules.md` restated, and it is meant to stay that plain. Where they
//! leave a choice open, an answer allows every choice.

mod attributes;
mod exceptions;
mod groups;
pub mod languages;
mod logs;
mod metrics;
mod requests;
pub mod rules;
mod search;
mod services;
mod traces;

use std::collections::BTreeMap;
use std::ops::Range;

pub use attributes::{Condition, text};
pub use exceptions::ExceptionRow;
pub use groups::{Grouping, Ranked};
pub use logs::LogFilter;
pub use requests::{Endpoint, Requests};
pub use search::Term;
pub use traces::TraceFilter;

use crate::harness::{Expect, Query};
use crate::otlp::{MILLISECOND, Record, Signal, rfc3339};

#[derive(Default)]
pub struct Model {
    /// In the order of arrival.
    pub records: Vec<Record>,
}

/// The parameters that routes share.
#[derive(Clone, Default)]
pub struct Selection {
    /// `None` is all time, on the routes that default to it.
    pub range: Option<Range<u64>>,
    pub service: Option<String>,
    pub conditions: Vec<Condition>,
}

impl Selection {
    pub fn query(&self, route: &str) -> Query {
        Query::new(route)
            .with_each("from", self.range.as_ref().map(|range| rfc3339(range.start)))
            .with_each("to", self.range.as_ref().map(|range| rfc3339(range.end)))
            .with_each("service", &self.service)
            .with_each("attr", &self.conditions)
    }

    fn holds(&self, record: &Record) -> bool {
        self.covers(record.time()) && self.holds_at_any_time(record)
    }

    fn covers(&self, time: u64) -> bool {
        self.range.as_ref().is_none_or(|range| range.contains(&time))
    }

    fn holds_at_any_time(&self, record: &Record) -> bool {
        self.service.as_ref().is_none_or(|service| service == record.service())
            && self.conditions.iter().all(|condition| condition.holds(record))
    }
}

impl Model {
    pub fn all(&self, signal: Signal) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| record.signal() == signal)
    }

    pub fn select(&self, signal: Signal, selection: &Selection) -> Vec<&Record> {
        self.all(signal).filter(|record| selection.holds(record)).collect()
    }
}

/// Keeps the order within each group.
fn group_by<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}

/// One point for each bucket that holds an item.
fn chart<T>(
    items: impl IntoIterator<Item = T>,
    time: impl Fn(&T) -> u64,
    step_ms: u64,
    value: impl Fn(Vec<T>) -> Expect,
) -> Expect {
    let buckets = group_by(items, |item| time(item) / MILLISECOND / step_ms * step_ms);
    Expect::Points(buckets.into_iter().map(|(time, items)| (time, value(items))).collect())
}

fn count_chart(times: impl IntoIterator<Item = u64>, step_ms: u64) -> Expect {
    chart(times, |time| *time, step_ms, |times| times.len().into())
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// What every `q` parameter means.
fn contains(haystack: &str, q: Option<&str>) -> bool {
    q.is_none_or(|needle| haystack.to_lowercase().contains(&needle.to_lowercase()))
}

fn id_or_null(id: &[u8], length: usize) -> Expect {
    (id.len() == length && id.iter().any(|&byte| byte != 0)).then(|| hex::encode(id)).into()
}
