//! Probes a snapshot's Bloom filters for the partitions that may hold a term.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::RowId;
use crate::storage::embedded::catalog::snapshot::Snapshot;
use crate::storage::embedded::index::bloom::{MEMBERS, Members};
use crate::storage::embedded::index::lookup::Lookup;
use crate::storage::embedded::index::postings::{EXACT_TERMS, Term};
use crate::storage::embedded::partition::Partition;

/// One query's probes of a snapshot's Bloom filters.
pub struct BloomProbes {
    snapshot: Snapshot,
    /// Earlier results, by the first row of the partition that holds the filter, and the term.
    answers: Mutex<HashMap<(RowId, Term), Members>>,
}

impl BloomProbes {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, answers: Mutex::default() }
    }

    /// Drops the terms of `lookup` that `partition` lacks. Gives `None` if it can have no match.
    pub fn narrow(&self, lookup: &Lookup, partition: &Partition) -> Option<Lookup> {
        let (end, name) = (partition.manifest.row_ids().end, partition.sidecar_checksum());
        let found = self.snapshot.since(end).take(MEMBERS).find_map(|holder| {
            let bloom_filter = holder.manifest.bloom_filter.as_ref()?;
            Some((
                holder,
                bloom_filter,
                bloom_filter.members.iter().take(MEMBERS).position(|m| name == Some(m))?,
            ))
        });
        let Some((holder, bloom_filter, member)) = found else { return Some(lookup.clone()) };
        lookup.narrow(&|term| {
            if !EXACT_TERMS.contains(&term) {
                return true;
            }
            let key = (holder.manifest.first_row, term);
            let known = self.answers.lock().get(&key).copied();
            // The indexes can answer without the filter, so a damaged one just rules nothing out.
            let probe = || bloom_filter.probe(&holder.dir.path, term).unwrap_or(Members::MAX);
            let members = known.unwrap_or_else(probe);
            self.answers.lock().insert(key, members);
            members & 1 << member != 0
        })
    }
}
