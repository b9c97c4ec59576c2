//! One signal's way from the writer to sealed partitions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::catalog::{self, Snapshot};
use super::head::Head;
use super::partition::Partition;
use super::{Context, merge, seal, sieves};
use crate::model::time::{self, HOUR, SECOND};
use crate::model::{Batch, Nanos, RowId, Signal};
use crate::storage::{Fault, WriteError};

/// Bounds memory, and the replay after a kill. Writes wait at this many, which pushes back through
/// the gate.
const FULL_HEADS_MAX: usize = 2;
/// The cause of a failed merge may last, as damage does, or pass, as a full disk does.
const MERGE_RETRY: Duration = Duration::from_secs(3600);
/// A quiet signal's head is sealed at this age, so that it too ends up compressed.
const HEAD_AGE_MAX: Nanos = HOUR;
/// A head that holds much memory is sealed once no write has come for this long.
const HEAD_QUIET_MAX: Nanos = 15 * SECOND;

pub struct Lane {
    signal: Signal,
    /// Made by the first write that needs it. Held for the whole of a write.
    head: Mutex<Option<Head>>,
    /// Heads that take no more writes, oldest first. Each stays until it is sealed.
    full: Mutex<VecDeque<Arc<Mutex<Head>>>>,
    sealed_one: Condvar,
    snapshot: Mutex<Snapshot>,
    /// When the last merge failed, and the end of its rows. Only later ones merge until the retry.
    failed_merge: Mutex<Option<(Instant, RowId)>>,
}

impl Lane {
    pub fn recover(context: &Context, signal: Signal) -> Result<Self, Fault> {
        let (snapshot, heads) = catalog::recover(context, signal)?;
        Ok(Self {
            signal,
            head: Mutex::new(None),
            full: Mutex::new(heads.into_iter().map(Mutex::new).map(Arc::new).collect()),
            sealed_one: Condvar::new(),
            snapshot: Mutex::new(snapshot),
            failed_merge: Mutex::new(None),
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.lock().clone()
    }

    fn publish(&self, partition: Partition) {
        // The old snapshot outlives the lock, as letting go of a partition may delete its files.
        let mut snapshot = self.snapshot.lock();
        let old = snapshot.clone();
        snapshot.put(partition);
        drop((snapshot, old));
    }

    pub fn write(&self, context: &Context, batches: &[Batch]) -> Result<(), WriteError> {
        let mut slot = self.head.lock();
        let head = match &mut *slot {
            Some(head) => head,
            None => {
                self.wait_for_sealing(context.options.sealing_wait)?;
                slot.insert(Head::create(context, self.signal, self.snapshot().end())?)
            }
        };
        let outcome = head.append(batches, time::now());
        // Even after a failure: it may have brought an earlier commit to light.
        if head.partition.manifest.rows > 0 {
            self.publish(head.partition.clone());
        }
        if head.partition.manifest.bytes >= context.options.partition_bytes {
            self.retire(&mut slot)?;
        }
        outcome
    }

    fn wait_for_sealing(&self, patience: Duration) -> Result<(), Fault> {
        let give_up = Instant::now() + patience;
        let mut full = self.full.lock();
        while full.len() >= FULL_HEADS_MAX {
            if self.sealed_one.wait_until(&mut full, give_up).timed_out() {
                return Err(Fault::new(
                    "sealing has fallen behind; send less, or if this lasts see the server's log",
                ));
            }
        }
        Ok(())
    }

    /// Queues the head for sealing. The next head starts where it ends, so that must be certain.
    fn retire(&self, slot: &mut Option<Head>) -> Result<(), Fault> {
        slot.as_mut().map_or(Ok(()), Head::refresh)?;
        match slot.take() {
            Some(head) if head.partition.manifest.rows > 0 => {
                self.publish(head.partition.clone());
                self.full.lock().push_back(Arc::new(Mutex::new(head)));
            }
            Some(empty) => empty.partition.dir.retire(),
            None => {}
        }
        Ok(())
    }

    pub fn retire_head(&self) -> Result<(), Fault> {
        self.retire(&mut self.head.lock())
    }

    pub fn retire_head_if_due(&self, context: &Context, now: Nanos) -> Result<(), Fault> {
        // A writer that holds the lock may be waiting for this very thread.
        let Some(mut slot) = self.head.try_lock() else { return Ok(()) };
        let due = slot.as_ref().map(|head| &head.partition.manifest).is_some_and(|manifest| {
            // Not by its streams, or each report of many series would become a partition.
            let large =
                manifest.bytes - manifest.stream_bytes > context.options.partition_bytes / 8;
            now - manifest.first_arrival > HEAD_AGE_MAX
                || large && now - manifest.last_arrival > HEAD_QUIET_MAX
        });
        if due { self.retire(&mut slot) } else { Ok(()) }
    }

    pub fn has_full_heads(&self) -> bool {
        !self.full.lock().is_empty()
    }

    fn mergeable(&self, context: &Context) -> Vec<Partition> {
        let failed = self.failed_merge.lock().filter(|(when, _)| when.elapsed() < MERGE_RETRY);
        let (snapshot, from) = (self.snapshot(), failed.map_or(0, |(_, end)| end));
        merge::candidates(&Vec::from_iter(snapshot.since(from)), context.options.partition_bytes)
    }

    pub fn has_work(&self, context: &Context) -> bool {
        self.has_full_heads() || !self.mergeable(context).is_empty()
    }

    /// Does one job. One thread at a time may call this.
    ///
    /// Merging comes first, so a backlog of it holds up sealing, and through that the writers.
    pub fn work(&self, context: &Context) -> Result<(), Fault> {
        let parts = self.mergeable(context);
        let Some(last) = parts.last() else { return self.seal_one(context) };
        // Its partitions are sound as they are, so a merge that fails must hold up nothing.
        let put_off = |_: &Fault| {
            *self.failed_merge.lock() = Some((Instant::now(), last.manifest.row_ids().end));
        };
        let sieved = sieves::due(&self.snapshot(), parts[0].manifest.first_row);
        self.publish(seal::merge(context, &parts, &sieved).inspect_err(put_off)?);
        parts.iter().for_each(|part| part.dir.retire());
        Ok(())
    }

    /// Seals the oldest full head.
    pub fn seal_one(&self, context: &Context) -> Result<(), Fault> {
        let Some(head) = self.full.lock().front().cloned() else { return Ok(()) };
        let sieved = sieves::due(&self.snapshot(), head.lock().partition.manifest.first_row);
        self.publish(seal::seal(context, &mut head.lock(), &sieved)?);
        head.lock().partition.dir.retire();
        drop(head);
        let sealed = self.full.lock().pop_front();
        self.sealed_one.notify_all();
        drop(sealed);
        Ok(())
    }
}
