//! Which partitions share a sieve, and how a query asks them.
//!
//! A sieve is written with the partition that follows its members, and lies in that one's directory.
//! So it needs no commit of its own, and is deleted after them. A partition in none is simply asked.

use std::path::Path;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Context;
use super::derived::sieve::{MEMBERS, Members, Sieve};
use super::derived::{Lookup, Term};
use super::partition::Partition;
use super::snapshot::Snapshot;
use crate::model::{RowId, Signal};
use crate::storage::Fault;

/// The members of the sieve that a partition which starts at `first_row` should hold, if any.
pub fn due(snapshot: &Snapshot, first_row: RowId) -> Vec<Partition> {
    let before = snapshot.iter().rev().skip_while(|other| other.manifest.first_row >= first_row);
    let mut members = Vec::from_iter(before.take(MEMBERS));
    members.reverse();
    // The terms of points are names, which nearly every partition has.
    let fit = |member: &&Partition| member.signal != Signal::Metrics && member.is_sealed();
    let due = members.len() == MEMBERS
        && members.iter().all(fit)
        && members[1..].iter().all(|member| member.manifest.sieve.is_none());
    if due { members.into_iter().cloned().collect() } else { Vec::new() }
}

/// A failure only makes lookups slower, and a damaged member must not keep new rows from being sealed.
pub fn write(context: &Context, dir: &Path, members: &[Partition]) -> Option<Sieve> {
    // No room is claimed for it, so it must fit in the margin that a cap keeps.
    let bytes_max = context.partition_bytes(members.first()?.signal);
    let write = || {
        let sidecars = members.iter().map(Partition::sidecar).collect::<Result<Vec<_>, _>>()?;
        let indexes = sidecars.iter().map(|one| one.open()).collect::<Result<Vec<_>, _>>()?;
        let names = members.iter().map(|one| one.sidecar_checksum().unwrap_or_default().into());
        Sieve::write(dir, names.collect(), &indexes, bytes_max)
    };
    let warn = |fault: &Fault| tracing::warn!("cannot write a sieve, and will retry: {fault}");
    write().inspect_err(warn).ok()
}

/// One query's askings of a snapshot's sieves.
pub struct Sifter {
    snapshot: Snapshot,
    /// By the first row of the sieve's partition, and the term.
    answers: Mutex<HashMap<(RowId, Term), Members>>,
}

impl Sifter {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, answers: Mutex::default() }
    }

    /// What is left of `lookup` to ask `partition`, unless it can have no match.
    pub fn narrow(&self, lookup: &Lookup, partition: &Partition) -> Option<Lookup> {
        let (end, name) = (partition.manifest.row_ids().end, partition.sidecar_checksum());
        let found = self.snapshot.since(end).take(MEMBERS).find_map(|holder| {
            let sieve = holder.manifest.sieve.as_ref()?;
            Some((holder, sieve, sieve.members.iter().take(MEMBERS).position(|m| name == Some(m))?))
        });
        let Some((holder, sieve, member)) = found else { return Some(lookup.clone()) };
        lookup.narrow(&|term| {
            let key = (holder.manifest.first_row, term);
            let known = self.answers.lock().get(&key).copied();
            // The indexes can answer without it, so a damaged sieve only rules nothing out.
            let sift = || sieve.sift(&holder.dir.path, term).unwrap_or(Members::MAX);
            let members = known.unwrap_or_else(sift);
            self.answers.lock().insert(key, members);
            members & 1 << member != 0
        })
    }
}
