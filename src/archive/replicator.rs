//! The thread that keeps a replica up to date, and reports its lag.
//!
//! It only reads the store, and queues nothing: the rows to send after an outage are still on the
//! disk.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::erasing::{self, Erased};
use super::index::{self, ArchiveKind, Index};
use super::lifetime::Lifetime;
use super::uploader::Uploader;
use super::{Address, Error, Location};
use crate::model::time::{self, Rfc3339, SECOND};
use crate::model::{Nanos, PerSignal, RowId, Signal};
use crate::storage::ids::{self, Ids};
use crate::storage::{Contents, Erasure, ReplicaSource, SignalContents, StorageError};

/// The pause after a round in which the store sealed, merged or deleted what was being sent.
const RETRY_SOON: Duration = Duration::from_millis(100);
/// The pause after the service refuses access, which only a person can mend. Each try costs
/// requests.
const RETRY_REFUSED: Duration = Duration::from_secs(60);

pub struct Replication {
    pub location: Location,
    pub interval: Duration,
    /// How long the replica keeps rows after they arrive.
    pub retention: PerSignal<Option<Nanos>>,
    /// Puts a shorter retention in force at once.
    pub expire_now: bool,
}

pub struct Replicator {
    pub replica: Arc<Replica>,
    stop: Sender<()>,
    stopped: Receiver<()>,
}

/// The replica's progress, as the status reads it.
pub struct Replica {
    address: Address,
    interval: Duration,
    source: Arc<dyn ReplicaSource>,
    known: Mutex<Progress>,
    erased_copies: Mutex<Erased>,
}

#[derive(Clone, Default)]
struct Progress {
    settled: PerSignal<Ids>,
    /// The row id before which the store's expired rows have been accounted for.
    expired: PerSignal<RowId>,
    bytes: Option<u64>,
    /// The replica has every row that was acknowledged before this time.
    caught_up_at: Nanos,
    error: Option<String>,
    /// The ids of the unfinished erasures that the replica has followed.
    erased: Vec<Nanos>,
}

#[derive(Serialize, ToSchema)]
pub struct ReplicaStatus {
    pub place: String,
    /// The time between two uploads.
    pub interval_seconds: f64,
    /// The longest that any row may have waited to be replicated.
    pub lag_seconds: f64,
    /// The rows that would be lost with the disk.
    pub lag_rows: u64,
    pub bytes: Option<u64>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

impl Replicator {
    pub fn start(replication: Replication, source: Arc<dyn ReplicaSource>) -> io::Result<Self> {
        let (address, interval) = (replication.location.address.clone(), replication.interval);
        let (known, erased_copies) = Default::default();
        let replica = Arc::new(Replica { address, interval, source, known, erased_copies });
        let ((stop, stopping), (done, stopped)) = (mpsc::channel(), mpsc::channel::<()>());
        let shared = replica.clone();
        thread::Builder::new().name("replicator".into()).spawn(move || {
            let _done = done;
            shared.run(&replication, &stopping);
        })?;
        Ok(Self { replica, stop, stopped })
    }

    /// Sends the remaining rows, for at most `patience`. No write may follow.
    pub fn finish(self, patience: Duration) -> ReplicaStatus {
        drop(self.stop);
        let _ = self.stopped.recv_timeout(patience);
        self.replica.status()
    }
}

impl Replica {
    pub fn status(&self) -> ReplicaStatus {
        let Progress { settled, bytes, caught_up_at, error, .. } = self.known.lock().clone();
        let (now, mut lag_rows) = (time::now(), 0);
        let mut oldest = now;
        if let Ok(Contents { signals, .. }) = self.source.contents() {
            for signal in Signal::ALL {
                for (ids, arrival) in index::owed(&signals[signal], &settled[signal]) {
                    lag_rows += ids::count(&ids);
                    oldest = oldest.min(arrival.max(caught_up_at));
                }
            }
        }
        let lag_seconds = (now - oldest) as f64 / SECOND as f64;
        let (place, interval_seconds) = (self.address.to_string(), self.interval.as_secs_f64());
        ReplicaStatus { place, interval_seconds, lag_seconds, lag_rows, bytes, error }
    }

    /// Whether the replica holds nothing more that an erasure changes.
    pub fn has_erased(&self, erasure: &Erasure) -> bool {
        self.known.lock().erased.contains(&erasure.id)
    }

    fn run(&self, replication: &Replication, stopping: &Receiver<()>) {
        let (mut uploader, mut due) = (None, Instant::now());
        loop {
            let wait = due.saturating_duration_since(Instant::now());
            let is_last = stopping.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
            let (began, was_open) = (Instant::now(), uploader.is_some());
            let outcome =
                StorageError::catch_panic(|| self.round(replication, &mut uploader, is_last));
            let pause = match &outcome {
                Ok(true) if is_last => return self.report(None),
                Ok(true) => replication.interval,
                Ok(false) => RETRY_SOON,
                // Retry at once, as a stale connection is the likeliest cause.
                Err(_) if was_open => Duration::ZERO,
                Err(error) if is_last => return self.report(Some(error)),
                Err(Error::Unusable(_) | Error::Store(_) | Error::Changed) => replication.interval,
                Err(_) => replication.interval.max(RETRY_REFUSED),
            };
            self.report(outcome.as_ref().err());
            if is_last {
                thread::sleep(pause);
            }
            due = began + pause;
        }
    }

    /// Runs one round of uploads, and gives whether the replica caught up. An error drops the
    /// uploader.
    fn round<'a>(
        &'a self,
        replication: &'a Replication,
        slot: &mut Option<Uploader<'a>>,
        is_last: bool,
    ) -> Result<bool, Error> {
        let (open, now) = (slot.take(), time::now());
        // The erasures come first, so that the contents show the work of those that are done.
        let (erasures, contents) = (self.source.erasures(), self.source.contents()?);
        let is_first = open.is_none();
        let mut uploader = match open {
            Some(uploader) => uploader,
            None => Uploader::open(
                &replication.location,
                ArchiveKind::Replica,
                &*self.source,
                &contents,
            )?,
        };
        for signal in Signal::ALL {
            let (stored, old) =
                (&contents.signals[signal], uploader.index.signals[signal].lifetime);
            let old = old.filter(|_| !replication.expire_now);
            let lifetime =
                Lifetime::of_replica(old, replication.retention[signal], &contents.policy);
            if (uploader.set_lifetime(signal, lifetime) || is_first)
                && let Some(until) = lifetime.until
            {
                tracing::warn!(
                    "{} keeps {} for longer than --replica-retention now says, and will until {}; \
                     raise that to keep them, or restart with --expire-now to let them go",
                    self.address,
                    signal.name(),
                    Rfc3339(until)
                );
            }
            let start =
                lifetime.replica_start(uploader.index.runs(signal), stored, &contents.policy);
            if is_first {
                uploader.recall(signal, start.max(stored.start));
            }
            uploader.expire(signal, start);
            self.tell_of_losses(signal, &uploader.index, stored);
        }
        // Settings that cannot be read must not keep the rows from being sent.
        let settings = uploader.copy_settings();
        self.learn(&uploader.index);
        uploader.round(&contents, &mut |uploader| {
            // A partition that has been sent is safe only once the index names it.
            if uploader.is_saved() {
                self.learn(&uploader.index);
            }
        })?;
        if is_last {
            // Save the index, so that the loss of the last bundles would show.
            uploader.save()?;
        }
        self.learn(&uploader.index);
        let is_erased = is_last || self.erase(&mut uploader, &contents, erasures)?;
        *slot = settings.is_ok().then_some(uploader);

        let known = &mut *self.known.lock();
        let mut signals = contents.signals.iter().zip(known.settled.iter());
        let caught_up =
            signals.all(|(stored, settled)| index::owed(stored, settled).next().is_none());
        if caught_up {
            known.caught_up_at = now;
        }
        settings.map(|()| caught_up && is_erased)
    }

    /// Takes one step of the erasures, and gives whether no other can be taken now.
    fn erase(
        &self,
        uploader: &mut Uploader,
        contents: &Contents,
        erasures: Vec<(Arc<Erasure>, bool)>,
    ) -> Result<bool, Error> {
        let all = Vec::from_iter(erasures.iter().map(|(erasure, _)| erasure.clone()));
        let is_idle = self.erased_copies.lock().step((uploader, &*self.source), contents, &all)?;
        let is_clean = is_idle && uploader.is_saved() && uploader.undeleted().is_none();
        let followed = erasures.iter().filter(|(erasure, is_stored)| {
            *is_stored && is_clean && erasing::has_followed(&uploader.index, contents, erasure)
        });
        self.known.lock().erased = followed.map(|(erasure, _)| erasure.id).collect();
        Ok(is_idle)
    }

    fn tell_of_losses(&self, signal: Signal, index: &Index, stored: &SignalContents) {
        let told = std::mem::replace(&mut self.known.lock().expired[signal], stored.start);
        let settled = index.settled(signal);
        let lost: u64 = settled.lacks(&(told..stored.start)).map(|ids| ids::count(&ids)).sum();
        // A new replica has not lost the rows that expired before it began.
        if lost > 0 && index.runs(signal).next().is_some() {
            let (rows, address) = (signal.rows_name(), &self.address);
            tracing::warn!("{lost} {rows} expired here before they could be sent to {address}");
        }
    }

    fn learn(&self, index: &Index) {
        let settled = PerSignal::from_fn(|signal| index.settled(signal));
        let known = &mut *self.known.lock();
        (known.settled, known.bytes) = (settled, Some(index.bytes()));
    }

    fn report(&self, error: Option<&Error>) {
        let error = error.map(|error| error.at(&self.address));
        let before = std::mem::replace(&mut self.known.lock().error, error.clone());
        match error {
            _ if error == before => {}
            Some(error) => tracing::warn!("cannot replicate, and will try again: {error}"),
            None => tracing::info!("replicating to {} again", self.address),
        }
    }
}
