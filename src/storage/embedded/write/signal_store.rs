//! Takes one signal's writes, and seals its heads.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::head::Head;
use super::rewriter::{Reserve, Rewriter};
use super::{bloom, recovery, seal};
use crate::failpoint::{failpoint, is_armed};
use crate::model::time::{self, HOUR, SECOND};
use crate::model::{Batch, Nanos, Signal};
use crate::pressure;
use crate::storage::embedded::catalog::Catalog;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::partition::{Partition, tables};
use crate::storage::repeats::{self, RecentRequests};
use crate::storage::{StorageError, WriteError};

/// A quiet signal's head is sealed at this age, so that it too ends up compressed.
const HEAD_AGE_MAX: Nanos = HOUR;
/// A head that holds much memory is sealed once no write has come for this long.
const HEAD_QUIET_MAX: Nanos = 15 * SECOND;

pub struct SignalStore {
    signal: Signal,
    /// The head, which the first write creates. The lock is held for the whole of a write.
    head: Mutex<Option<Head>>,
    /// Heads that take no more writes, oldest first. Each stays until it is sealed.
    full: Mutex<VecDeque<Arc<Mutex<Head>>>>,
    sealed_one: Condvar,
    pub catalog: Arc<Catalog>,
    pub rewriter: Rewriter,
    recent: Mutex<RecentRequests>,
    /// Why the last write failed, until there is reason to think that the next will not.
    failure: Mutex<Option<StorageError>>,
    /// Why the last seal failed, if it did.
    failed_seal: Mutex<Option<StorageError>>,
}

/// The number of unsealed full heads at which writes wait. That bounds memory and the replay after
/// a kill, and makes admission control push back.
fn full_heads_max() -> usize {
    if pressure::is_high() { 1 } else { 2 }
}

impl SignalStore {
    pub fn recover(context: &Context, signal: Signal) -> Result<Self, StorageError> {
        let (catalog, heads) = recovery::recover_signal(context, signal)?;
        let (mut recent, now) = (RecentRequests::new(context.options.cache_bytes), time::now());
        let (snapshot, catalog) = (catalog.snapshot(), Arc::new(catalog));
        for partition in
            snapshot.iter().filter(|it| repeats::is_recent(it.manifest.last_arrival, now))
        {
            // If a partition cannot be read, a retry of its requests is better stored again.
            let requests =
                tables::read_recent_requests(&*partition.reader, now).unwrap_or_default();
            requests.into_iter().for_each(|(arrival, request)| recent.insert(arrival, request));
        }
        Ok(Self {
            signal,
            recent: Mutex::new(recent),
            head: Mutex::new(None),
            full: Mutex::new(heads.into_iter().map(Mutex::new).map(Arc::new).collect()),
            sealed_one: Condvar::new(),
            rewriter: Rewriter::new(signal, catalog.clone()),
            catalog,
            failure: Mutex::new(None),
            failed_seal: Mutex::new(None),
        })
    }

    pub fn write(&self, context: &Context, batches: &[Batch]) -> Result<usize, WriteError> {
        let mut slot = self.head.lock();
        let outcome = self.append(context, &mut slot, batches);
        *self.failure.lock() = match &outcome {
            Err(WriteError::Unavailable(error) | WriteError::Refused(error)) => Some(error.clone()),
            _ => None,
        };
        outcome
    }

    fn append(
        &self,
        context: &Context,
        slot: &mut Option<Head>,
        batches: &[Batch],
    ) -> Result<usize, WriteError> {
        // Recover before looking for repeats, as the commit in doubt may be the one that is now
        // retried.
        if let Some(head) = slot.as_mut().filter(|head| head.is_in_doubt()) {
            let recovered = head.recover();
            self.publish(head);
            recovered?;
        }
        let batches = self.recent.lock().new_among(batches, time::now());
        if batches.is_empty() {
            return Ok(0);
        }
        let head = match slot {
            Some(head) => head,
            None => {
                self.wait_for_sealing(context.options.sealing_wait)?;
                slot.insert(Head::create(context, self.signal, self.catalog.snapshot().end())?)
            }
        };
        let outcome = head.append(&batches, time::now());
        // Publish even after a failure, which may have revealed an earlier commit.
        self.publish(head);
        let (Partition { manifest, dir, .. }, full) =
            (&head.partition, context.partition_bytes(self.signal));
        // Many tiny commits take far more in a log than their rows do.
        if manifest.bytes >= full || dir.bytes() >= 2 * full as u64 + (1 << 20) {
            self.retire(slot)?;
        }
        outcome.map(|()| batches.iter().map(|batch| batch.len()).sum())
    }

    fn publish(&self, head: &mut Head) {
        head.partition.dir.measure();
        if head.partition.manifest.rows > 0 {
            self.catalog.publish(&head.partition);
        }
        if !head.is_in_doubt() {
            self.remember_requests(head);
        }
    }

    fn remember_requests(&self, head: &mut Head) {
        let mut recent = self.recent.lock();
        head.take_requests()
            .into_iter()
            .for_each(|(arrival, request)| recent.insert(arrival, request));
    }

    pub fn failure(&self) -> Option<StorageError> {
        self.failure.lock().clone()
    }

    /// Tests whether the cause of a failed write has passed. Senders that heed `/readyz` send
    /// nothing that would test it.
    pub fn retry_after_failure(&self, context: &Context) {
        let Some(mut slot) = self.head.try_lock().filter(|_| self.failure().is_some()) else {
            return;
        };
        let recovered =
            context.dir.probe().and_then(|()| slot.as_mut().map_or(Ok(()), Head::recover));
        slot.iter_mut().for_each(|head| self.publish(head));
        if recovered.is_ok() && self.full.lock().len() < full_heads_max() {
            *self.failure.lock() = None;
        }
    }

    fn wait_for_sealing(&self, patience: Duration) -> Result<(), StorageError> {
        let give_up = Instant::now() + patience;
        let mut full = self.full.lock();
        while full.len() >= full_heads_max() {
            if let Some(cause) = &*self.failed_seal.lock() {
                return Err(StorageError::new(format!(
                    "sealing fails, and will be tried again: {cause}"
                )));
            }
            if Instant::now() >= give_up {
                return Err(StorageError::new("sealing has fallen behind; send less"));
            }
            // Poll, as nothing signals the end of a memory shortage.
            self.sealed_one.wait_for(&mut full, Duration::from_millis(100));
        }
        Ok(())
    }

    /// Queues the head for sealing. The next head starts where it ends, so that must be certain.
    fn retire(&self, slot: &mut Option<Head>) -> Result<(), StorageError> {
        slot.as_mut().map_or(Ok(()), Head::refresh)?;
        match slot.take() {
            Some(mut head) if head.partition.manifest.rows > 0 => {
                self.publish(&mut head);
                self.full.lock().push_back(Arc::new(Mutex::new(head)));
            }
            Some(empty) => empty.partition.dir.retire(),
            None => {}
        }
        Ok(())
    }

    pub fn retire_head(&self) -> Result<(), StorageError> {
        self.retire(&mut self.head.lock())
    }

    pub fn retire_head_if_due(&self, context: &Context, now: Nanos) -> Result<(), StorageError> {
        self.recent.lock().forget_old(now);
        // A writer that holds the lock may be waiting for this very thread.
        let Some(mut slot) = self.head.try_lock() else { return Ok(()) };
        let due = slot.as_ref().map(|head| &head.partition.manifest).is_some_and(|manifest| {
            // Streams do not count here, or each report of many series would become a partition.
            let full = context.partition_bytes(self.signal);
            let large = manifest.bytes - manifest.stream_bytes > full / 8;
            let age_max = HEAD_AGE_MAX.min(context.policy.retention().span_max(self.signal));
            now.abs_diff(manifest.first_arrival) > age_max as u64
                || large && now - manifest.last_arrival > HEAD_QUIET_MAX
        });
        if due { self.retire(&mut slot) } else { Ok(()) }
    }

    pub fn has_full_heads(&self) -> bool {
        !self.full.lock().is_empty()
    }

    /// Whether a head waits to be sealed, or partitions to be merged.
    pub fn has_work(&self, context: &Context) -> bool {
        self.has_full_heads() || !self.rewriter.mergeable(context).is_empty()
    }

    /// Does one merge or one seal. One thread at a time may call this.
    ///
    /// Merging comes first, so a backlog of it holds up sealing, and through that the writers.
    pub fn seal_or_merge(&self, context: &Context, reserve: Reserve) -> Result<(), StorageError> {
        match &self.rewriter.mergeable(context)[..] {
            [] => self.seal_one(context),
            parts => self.rewriter.merge(context, parts, reserve),
        }
    }

    /// Seals the oldest full head.
    pub fn seal_one(&self, context: &Context) -> Result<(), StorageError> {
        let Some(oldest) = self.full.lock().front().cloned() else { return Ok(()) };
        if is_armed("sealing-held") {
            return Err(StorageError::new("it is held at a failpoint"));
        }
        let mut head = oldest.lock();
        let members = bloom::due(&self.catalog.snapshot(), head.partition.manifest.first_row);
        let sealed = StorageError::catch_panic(|| seal::seal(context, &mut head, &members));
        let sealed = sealed.inspect_err(|_| head.mark_dirty());
        *self.failed_seal.lock() = sealed.as_ref().err().cloned();
        let sealed = sealed?;
        failpoint("sealed");
        self.catalog.replace(slice::from_ref(&head.partition), sealed, &[]);
        self.remember_requests(&mut head);
        drop(head);
        drop(oldest);
        let sealed = self.full.lock().pop_front();
        self.sealed_one.notify_all();
        drop(sealed);
        Ok(())
    }
}
