//! One signal's way from the writer to sealed partitions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::catalog::{self, Snapshot};
use super::head::Head;
use super::partition::Partition;
use super::{Context, merge, seal};
use crate::model::time::{self, HOUR};
use crate::model::{Batch, Nanos, Signal};
use crate::storage::{Fault, WriteError};

/// Bounds memory, and the replay after a kill. Writes wait at this many, which pushes back through
/// the gate.
const FULL_HEADS_MAX: usize = 2;
const SEALING_WAIT: Duration = Duration::from_secs(10);
/// A quiet signal's head is sealed at this age, so that it too ends up compressed.
const HEAD_AGE_MAX: Nanos = HOUR;

pub struct Lane {
    signal: Signal,
    /// Made by the first write that needs it. Held for the whole of a write.
    head: Mutex<Option<Head>>,
    /// Heads that take no more writes, oldest first. Each stays until it is sealed.
    full: Mutex<VecDeque<Arc<Mutex<Head>>>>,
    sealed_one: Condvar,
    snapshot: Mutex<Snapshot>,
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
                self.wait_for_sealing()?;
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

    fn wait_for_sealing(&self) -> Result<(), Fault> {
        let give_up = Instant::now() + SEALING_WAIT;
        let mut full = self.full.lock();
        while full.len() >= FULL_HEADS_MAX {
            if self.sealed_one.wait_until(&mut full, give_up).timed_out() {
                return Err(Fault::new("sealing has fallen behind; see the server's log"));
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

    pub fn retire_head_if_old(&self) -> Result<(), Fault> {
        // A writer that holds the lock may be waiting for this very thread.
        let Some(mut slot) = self.head.try_lock() else { return Ok(()) };
        let old = |head: &Head| time::now() - head.partition.manifest.first_arrival > HEAD_AGE_MAX;
        if slot.as_ref().is_some_and(old) { self.retire(&mut slot) } else { Ok(()) }
    }

    pub fn has_full_heads(&self) -> bool {
        !self.full.lock().is_empty()
    }

    fn mergeable(&self, context: &Context) -> Vec<Partition> {
        merge::candidates(&self.snapshot(), context.options.partition_bytes)
    }

    pub fn has_work(&self, context: &Context) -> bool {
        self.has_full_heads() || !self.mergeable(context).is_empty()
    }

    /// Does one job. One thread at a time may call this.
    ///
    /// Merging comes first, so a backlog of it holds up sealing, and through that the writers. But a
    /// merge that fails must not: its partitions are sound as they are.
    pub fn work(&self, context: &Context) -> Result<(), Fault> {
        let parts = self.mergeable(context);
        if parts.is_empty() {
            return self.seal_one(context);
        }
        let merged = seal::rewrite(context, &parts).map(|merged| {
            self.publish(merged);
            parts.iter().for_each(|part| part.dir.retire());
        });
        merged.or_else(|fault| self.seal_one(context).and(Err(fault)))
    }

    /// Seals the oldest full head.
    pub fn seal_one(&self, context: &Context) -> Result<(), Fault> {
        let Some(head) = self.full.lock().front().cloned() else { return Ok(()) };
        self.publish(seal::seal(context, &mut head.lock())?);
        head.lock().partition.dir.retire();
        drop(head);
        let sealed = self.full.lock().pop_front();
        self.sealed_one.notify_all();
        drop(sealed);
        Ok(())
    }
}
