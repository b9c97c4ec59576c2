//! Replaces one signal's sealed partitions: to merge them, rebuild them, or take rows out.

use std::slice;
use std::sync::Arc;

use parking_lot::Mutex;

use super::edit::{self, Cause};
use super::{bloom, merge, seal};
use crate::failpoint::{failpoint, is_armed};
use crate::model::time::{self, MINUTE};
use crate::model::{Nanos, RowId, Signal};
use crate::storage::embedded::catalog::Catalog;
use crate::storage::embedded::catalog::snapshot::Snapshot;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::reservation::Reservation;
use crate::storage::embedded::partition::Partition;
use crate::storage::{Edit, Erasure, ErrorKind, StorageError, WriteError};

/// How long a failed rewrite waits for a retry. Its cause may pass, as a full disk does.
const RETRY: Nanos = 10 * MINUTE;

type Result<T> = std::result::Result<T, StorageError>;

/// Reserves that many bytes of disk.
pub type Reserve<'a> = &'a dyn Fn(u64) -> std::result::Result<Reservation<'a>, WriteError>;
/// Writes a partition, given the members of its Bloom filter, unless there is nothing to change.
type Write<'a> = &'a dyn Fn(&[Partition]) -> Result<Option<Partition>>;

pub struct Rewriter {
    signal: Signal,
    catalog: Arc<Catalog>,
    /// Held while a partition is written, and taken after any reservation of disk space.
    turn: Mutex<()>,
    merge_backoff: Backoff,
    rebuild_backoff: Backoff,
}

/// When the last merge, or the last rebuild, failed, and the end of its rows.
#[derive(Default)]
struct Backoff(Mutex<Option<(Nanos, RowId)>>);

impl Backoff {
    /// The partitions that may be rewritten now: all those after any recent failure.
    fn allowed<'a>(&self, snapshot: &'a Snapshot) -> Vec<&'a Partition> {
        let is_recent = |(when, _): &(Nanos, _)| time::now().abs_diff(*when) < RETRY as u64;
        snapshot.since(self.0.lock().filter(is_recent).map_or(0, |(_, end)| end)).collect()
    }
}

impl Rewriter {
    pub fn new(signal: Signal, catalog: Arc<Catalog>) -> Self {
        let (turn, merge_backoff, rebuild_backoff) = Default::default();
        Self { signal, catalog, turn, merge_backoff, rebuild_backoff }
    }

    /// The next partitions to merge, or none. An erasure is made in whole partitions, so those that
    /// it names must not be joined to later ones.
    pub fn mergeable(&self, context: &Context) -> Vec<Partition> {
        let snapshot = self.catalog.snapshot();
        let mut all = self.merge_backoff.allowed(&snapshot);
        all.retain(|it| !context.erasures.may_name(self.signal, &it.manifest.row_ids()));
        let span_max = context.policy.retention().span_max(self.signal);
        merge::candidates(&all, context.partition_bytes(self.signal), span_max)
    }

    pub fn merge(&self, context: &Context, parts: &[Partition], reserve: Reserve) -> Result<()> {
        let write = |members: &_| seal::merge(context, parts, members).map(Some);
        self.rewrite(parts, Some(reserve), ("merged", &[]), &write)
            .inspect_err(|_| self.back_off(&self.merge_backoff, parts))
    }

    /// The oldest partition with stale derived data. In that order, a Bloom filter is rebuilt after
    /// its members.
    pub fn next_to_rebuild(&self) -> Option<Partition> {
        let snapshot = self.catalog.snapshot();
        let allowed = self.rebuild_backoff.allowed(&snapshot);
        allowed.into_iter().find(|it| it.is_stale() && it.is_sealed()).cloned()
    }

    /// Rebuilds the derived data of one partition, if any is stale.
    pub fn rebuild_one(&self, context: &Context, reserve: Reserve) -> Result<()> {
        let Some(old) = self.next_to_rebuild() else { return Ok(()) };
        let (parts, write) =
            (slice::from_ref(&old), |members: &_| seal::rebuild(context, &old, members).map(Some));
        self.rewrite(parts, Some(reserve), ("rebuilt", &[]), &write)
            .inspect_err(|_| self.back_off(&self.rebuild_backoff, parts))
    }

    /// The newest partition that waits for an erasure, as that is the one that most queries read.
    pub fn next_to_erase(&self) -> Option<Partition> {
        if is_armed("erasure-held") {
            return None;
        }
        self.catalog
            .snapshot()
            .iter()
            .rfind(|it| it.is_sealed() && !it.erasures.is_empty())
            .cloned()
    }

    /// Makes the erasures that one partition waits for. That may use the disk's reserve, as
    /// deleting rows is how a full disk is freed.
    pub fn erase_one(&self, context: &Context) -> Result<()> {
        let Some(old) = self.next_to_erase() else { return Ok(()) };
        let edits = Vec::from_iter(old.erasures.iter().map(|erasure| &erasure.edit));
        let write = |members: &_| edit::rewrite(context, &old, (&edits, Cause::Erasure), members);
        self.rewrite(slice::from_ref(&old), None, ("erased", &old.erasures), &write)
            .inspect_err(|_| _ = self.catalog.quarantine_suspects(&self.catalog.snapshot()))
    }

    /// Deletes some of a partition's rows for a cap.
    pub fn thin(&self, context: &Context, old: &Partition, delete: &Edit) -> Result<()> {
        let write = |members: &_| {
            let new = edit::rewrite(context, old, (&[delete], Cause::Cap), members)?;
            new.map(Some).ok_or_else(|| StorageError::new("it has no rows of those services"))
        };
        self.rewrite(slice::from_ref(old), None, ("thinned", &[]), &write)
    }

    /// Puts off the next try after a failure, unless that was damage, which is now in quarantine.
    fn back_off(&self, backoff: &Backoff, parts: &[Partition]) {
        if !self.catalog.quarantine_suspects(&self.catalog.snapshot()) {
            *backoff.0.lock() = parts.last().map(|it| (time::now(), it.manifest.row_ids().end));
        }
    }

    /// Replaces `parts` with what `write` makes, in which the erasures `made` are done. It does
    /// nothing if one of them has been replaced meanwhile.
    fn rewrite(
        &self,
        parts: &[Partition],
        reserve: Option<Reserve>,
        (moment, made): (&str, &[Arc<Erasure>]),
        write: Write,
    ) -> Result<()> {
        StorageError::catch_panic(|| {
            let bytes = parts.iter().map(|part| part.dir.bytes()).sum();
            let no_room = |error| StorageError::new(error).of_kind(ErrorKind::DiskFull);
            let _reservation =
                reserve.map(|reserve| reserve(bytes)).transpose().map_err(no_room)?;
            let _turn = self.turn.lock();
            if parts.iter().any(|part| part.dir.is_retired()) {
                return Ok(());
            }
            // The snapshot must not outlive this line, or it would keep expired files on the disk.
            let members = bloom::due(&self.catalog.snapshot(), parts[0].manifest.first_row);
            let written = write(&members)?;
            failpoint(moment);
            match written {
                Some(written) => self.catalog.replace(parts, written, made),
                None => self.catalog.mark_erased(&parts[0], made),
            }
            Ok(())
        })
    }
}
