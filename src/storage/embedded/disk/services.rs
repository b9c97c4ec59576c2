//! How many of a partition's rows each service has, and their size.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::Batch;

/// The most services that a manifest names. All manifests are in memory.
const NAMED_MAX: usize = 200;
/// What a row counts for, beside its texts.
const ROW_BYTES: usize = 24;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Services(Arc<BTreeMap<Arc<str>, Share>>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    pub rows: u64,
    /// The rows' size before compression.
    pub bytes: u64,
}

impl Services {
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Share)> {
        self.0.iter()
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|share| share.bytes).sum()
    }

    /// Counts rows that have all their columns.
    pub fn add(&mut self, rows: &Batch) {
        let (all, mut start) = (Arc::make_mut(&mut self.0), 0);
        let service = |stream: &u32| &rows.streams[*stream as usize].key.service;
        for run in rows.stream.chunk_by(|a, b| a == b || service(a) == service(b)) {
            let texts = [&rows.body, &rows.attributes, &rows.details].into_iter();
            let texts = texts.filter(|column| !column.is_empty());
            let text_bytes: usize =
                texts.map(|it| it.start_of(start + run.len()) - it.start_of(start)).sum();
            let share = all.entry(service(&run[0]).clone()).or_default();
            share.rows += run.len() as u64;
            share.bytes += (run.len() * ROW_BYTES + text_bytes) as u64;
            start += run.len();
        }
    }

    /// Adds up all but the largest services under the empty name.
    pub fn trimmed(self) -> Self {
        let mut all = Vec::from_iter(Arc::unwrap_or_clone(self.0));
        all.sort_by_key(|(_, share)| Reverse(share.bytes));
        let add = |a: Share, b: Share| Share { rows: a.rows + b.rows, bytes: a.bytes + b.bytes };
        let rest = all.drain(NAMED_MAX.min(all.len())..).map(|(_, share)| share).reduce(add);
        Self(Arc::new(all.into_iter().chain(rest.map(|rest| ("".into(), rest))).collect()))
    }
}
