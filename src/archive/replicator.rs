//! The thread that keeps a replica up to date, and what it says of its lag.
//!
//! It only reads the store, and queues nothing: what is owed after an outage is still on the disk.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::bundle::Run;
use super::ids::{self, Ids};
use super::index::{self, Index, Kind};
use super::lifetime::Lifetime;
use super::shipper::Shipper;
use super::{Error, Location, Place};
use crate::model::time::{self, Rfc3339, SECOND};
use crate::model::{Nanos, PerSignal, RowId, Signal};
use crate::storage::{Contents, Original, SignalContents};

/// After a round that the store overtook.
const RETRY_SOON: Duration = Duration::from_millis(100);
/// After a refusal, which only a person can mend, and which costs requests each time.
const RETRY_REFUSED: Duration = Duration::from_secs(60);

pub struct Replication {
    pub place: Place,
    pub interval: Duration,
    /// How long the replica keeps rows after they arrive.
    pub retention: PerSignal<Option<Nanos>>,
}

pub struct Replicator {
    pub replica: Arc<Replica>,
    stop: Sender<()>,
    stopped: Receiver<()>,
}

/// What is known of the replica.
pub struct Replica {
    location: Location,
    original: Arc<dyn Original>,
    known: Mutex<Known>,
}

#[derive(Clone, Default)]
struct Known {
    settled: PerSignal<Ids>,
    /// The store's earlier rows have been accounted for.
    expired: PerSignal<RowId>,
    bytes: Option<u64>,
    /// It has all that was acknowledged before then.
    caught_up_at: Nanos,
    error: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ReplicaStatus {
    pub place: String,
    /// How long the oldest row that is not known to be there has waited, at most.
    pub lag_seconds: f64,
    /// What would be lost with the disk.
    pub lag_rows: u64,
    pub bytes: Option<u64>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

impl Replicator {
    pub fn start(replication: Replication, original: Arc<dyn Original>) -> io::Result<Self> {
        let location = replication.place.location.clone();
        let replica = Arc::new(Replica { location, original, known: Mutex::default() });
        let ((stop, stopping), (done, stopped)) = (mpsc::channel(), mpsc::channel::<()>());
        let shared = replica.clone();
        thread::Builder::new().name("replicator".into()).spawn(move || {
            let _done = done;
            shared.run(&replication, &stopping);
        })?;
        Ok(Self { replica, stop, stopped })
    }

    /// Sends what is owed, for as long as `patience` lasts. No write may follow.
    pub fn finish(self, patience: Duration) -> ReplicaStatus {
        drop(self.stop);
        let _ = self.stopped.recv_timeout(patience);
        self.replica.status()
    }
}

impl Replica {
    pub fn status(&self) -> ReplicaStatus {
        let Known { settled, bytes, caught_up_at, error, .. } = self.known.lock().clone();
        let (now, mut lag_rows) = (time::now(), 0);
        let mut oldest = now;
        if let Ok(Contents { signals, .. }) = self.original.contents() {
            for signal in Signal::ALL {
                for (ids, arrival) in index::owed(&signals[signal], &settled[signal]) {
                    lag_rows += ids::count(&ids);
                    oldest = oldest.min(arrival.max(caught_up_at));
                }
            }
        }
        let lag_seconds = (now - oldest) as f64 / SECOND as f64;
        ReplicaStatus { place: self.location.to_string(), lag_seconds, lag_rows, bytes, error }
    }

    fn run(&self, replication: &Replication, stopping: &Receiver<()>) {
        let (mut shipper, mut due) = (None, Instant::now());
        loop {
            let wait = due.saturating_duration_since(Instant::now());
            let is_last = stopping.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
            let (began, was_open) = (Instant::now(), shipper.is_some());
            let outcome = self.round(replication, &mut shipper, is_last);
            let pause = match &outcome {
                Ok(true) if is_last => return self.report(None),
                Ok(true) => replication.interval,
                Ok(false) => RETRY_SOON,
                // At once, as a connection that has gone stale is the likeliest cause.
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

    /// Says whether it caught up. An error leaves no shipper.
    fn round<'a>(
        &'a self,
        replication: &'a Replication,
        slot: &mut Option<Shipper<'a>>,
        is_last: bool,
    ) -> Result<bool, Error> {
        let (open, now) = (slot.take(), time::now());
        let contents = self.original.contents()?;
        let is_first = open.is_none();
        let mut shipper = match open {
            Some(shipper) => shipper,
            None => Shipper::open(&replication.place, Kind::Replica, &*self.original, &contents)?,
        };
        for signal in Signal::ALL {
            let (stored, old) = (&contents.signals[signal], shipper.index.signals[signal].lifetime);
            let lifetime = Lifetime::after(old, replication.retention[signal], now);
            if (shipper.set_lifetime(signal, lifetime) || is_first)
                && let Some(until) = lifetime.until
            {
                tracing::warn!(
                    "{} keeps {} for longer than --replica-retention now says, and will until {}; \
                     raise that to keep them",
                    self.location,
                    signal.name(),
                    Rfc3339(until)
                );
            }
            let age = lifetime.age.filter(|_| !stored.held);
            let start = age.map_or(0, |age| expired(shipper.index.runs(signal), stored, age, now));
            if is_first {
                shipper.recall(signal, start.max(stored.start));
            }
            shipper.expire(signal, start);
            self.tell_of_losses(signal, &shipper.index, stored);
        }
        self.learn(&shipper.index);
        shipper.round(&contents, &mut |shipper| {
            // Until then, a partition that has been sent would still be lost with the disk.
            if shipper.is_saved() {
                self.learn(&shipper.index);
            }
        })?;
        if is_last {
            // So that the loss of its last bundles would show.
            shipper.save()?;
        }
        self.learn(&shipper.index);
        *slot = Some(shipper);

        let known = &mut *self.known.lock();
        let mut signals = contents.signals.iter().zip(known.settled.iter());
        let caught_up =
            signals.all(|(stored, settled)| index::owed(stored, settled).next().is_none());
        if caught_up {
            known.caught_up_at = now;
        }
        Ok(caught_up)
    }

    fn tell_of_losses(&self, signal: Signal, index: &Index, stored: &SignalContents) {
        let told = std::mem::replace(&mut self.known.lock().expired[signal], stored.start);
        let settled = index.settled(signal);
        let lost: u64 = settled.lacks(&(told..stored.start)).map(|ids| ids::count(&ids)).sum();
        // A new replica owes nothing that went before it.
        if lost > 0 && index.runs(signal).next().is_some() {
            let (rows, location) = (signal.rows_name(), &self.location);
            tracing::warn!("{lost} {rows} expired here before they could be sent to {location}");
        }
    }

    fn learn(&self, index: &Index) {
        let settled = PerSignal::from_fn(|signal| index.settled(signal));
        let known = &mut *self.known.lock();
        (known.settled, known.bytes) = (settled, Some(index.bytes()));
    }

    fn report(&self, error: Option<&Error>) {
        let error = error.map(|error| error.at(&self.location));
        let before = std::mem::replace(&mut self.known.lock().error, error.clone());
        match error {
            _ if error == before => {}
            Some(error) => tracing::warn!("cannot replicate, and will try again: {error}"),
            None => tracing::info!("replicating to {} again", self.location),
        }
    }
}

/// The id after the rows that are older than `age`, here or there. It stops at the first that is
/// not, so a clock that once said 1970 takes nothing with it; one that ran ahead holds nothing up.
fn expired<'a>(
    runs: impl Iterator<Item = &'a Run>,
    stored: &SignalContents,
    age: Nanos,
    now: Nanos,
) -> RowId {
    let here = stored.parts.iter().filter(|part| part.sealed);
    let here = here.map(|part| (part.ids.end, part.last_arrival));
    let mut ends = Vec::from_iter(runs.map(|run| (run.ids.end, run.last_arrival)).chain(here));
    ends.sort_unstable();
    let past = ends.into_iter().filter(|(_, arrival)| *arrival <= now);
    past.take_while(|(_, arrival)| *arrival < now - age).last().map_or(0, |(end, _)| end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_neither_takes_young_rows_nor_keeps_old_ones() {
        let stored =
            SignalContents { start: 0, held: false, parts: Vec::new(), damaged: Vec::new() };
        let expired_of = |arrivals: &[Nanos]| {
            let run = |(id, at): (RowId, &Nanos)| Run { ids: id..id + 1, last_arrival: *at };
            expired(Vec::from_iter((0..).zip(arrivals).map(run)).iter(), &stored, 10, 100)
        };
        assert_eq!(expired_of(&[70, 80, 95]), 2);
        assert_eq!(expired_of(&[70, 95, 0]), 1);
        assert_eq!(expired_of(&[5000, 80, 95]), 2);
        assert_eq!(expired_of(&[70, 5000, 95]), 1);
    }
}
