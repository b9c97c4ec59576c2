//! The thread that drives alerting. It follows the settings, and evaluates while this copy leads.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::alert::Alert;
use super::builtin::{self, Refusals, Watched};
use super::catalog::Catalog;
use super::dispatcher::{self, Dispatcher};
use super::history;
use super::leader::Leader;
use super::ledger::{Ledger, Standing};
use super::state::Snapshot;
use super::workers::{Event, Workers};
use crate::model::{Nanos, time};
use crate::storage::StorageError;

const TICK: Duration = Duration::from_millis(500);
/// How often the settings are read, for the changes of other processes.
const POLL: Duration = Duration::from_secs(2);
/// How long the store is left alone after a failure, as each try may take long.
const BACKOFF: Duration = Duration::from_secs(10);
/// How long a stop waits for the messages that are on their way, and then for the last save.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// The most ended alerts that wait for the history while it cannot be written.
const UNRECORDED_MAX: usize = 1000;

/// The handle by which the server stops the scheduler.
pub struct Scheduler {
    pub(super) events: Sender<Event>,
    stopped: Receiver<()>,
}

struct Driver {
    catalog: Arc<Catalog>,
    watched: Watched,
    shown: Arc<Mutex<Arc<Snapshot>>>,
    ledger: Ledger,
    workers: Workers,
    lead: Option<(Leader, Dispatcher)>,
    unrecorded: Vec<Alert>,
    /// A follower's refusals, and the tick at which it last shared them.
    refusals: (Refusals, Nanos),
    polled_at: Option<Instant>,
    failed_at: Option<Instant>,
}

impl Scheduler {
    /// Starts the threads. They keep `shown` up to date.
    pub(super) fn start(
        catalog: Arc<Catalog>,
        watched: Watched,
        shown: Arc<Mutex<Arc<Snapshot>>>,
    ) -> Result<Self, StorageError> {
        let ((events, inbox), (done, stopped)) = (mpsc::channel(), mpsc::channel::<()>());
        let ledger = Ledger::new(watched.settings.clone(), watched.is_shared)?;
        let workers = Workers::start(watched.clone(), events.clone())?;
        let (lead, unrecorded, refusals, polled_at, failed_at) = Default::default();
        let mut driver = Driver {
            catalog,
            watched,
            shown,
            ledger,
            workers,
            lead,
            unrecorded,
            refusals,
            polled_at,
            failed_at,
        };
        // Before the first request, so that no one is shown a restarted server without its alerts.
        driver.consult()?;
        let thread: io::Result<_> = thread::Builder::new().name("alerts".into()).spawn(move || {
            let _done = done;
            driver.run(&inbox);
        });
        Ok(thread.map(|_| Self { events, stopped })?)
    }

    pub fn stop(self) {
        let _ = self.events.send(Event::Stop);
        let _ = self.stopped.recv_timeout(2 * STOP_PATIENCE);
    }
}

impl Driver {
    fn run(mut self, inbox: &Receiver<Event>) {
        'steps: loop {
            let step = || {
                self.step();
                Ok::<_, StorageError>(())
            };
            if let Err(bug) = StorageError::catch_panic(step) {
                tracing::error!("cannot schedule alerts: {bug}");
            }
            // Results gather until the next tick, but a delivery is saved at once, so that a kill
            // does not repeat it.
            let due = Instant::now() + time::real_duration(TICK);
            while let Ok(event) = inbox.recv_timeout(due.saturating_duration_since(Instant::now()))
            {
                let is_urgent = !matches!(event, Event::Evaluated(_));
                match event {
                    Event::Stop => break 'steps,
                    event => self.take(event),
                }
                if is_urgent {
                    break;
                }
            }
        }
        let due = Instant::now() + STOP_PATIENCE;
        while self.lead.as_ref().is_some_and(|(_, dispatcher)| !dispatcher.is_idle())
            && let Ok(event) = inbox.recv_timeout(due.saturating_duration_since(Instant::now()))
        {
            self.take(event);
        }
        self.settle();
        if let Some((leader, _)) = self.lead.take() {
            self.with_store(|driver| driver.ledger.release(&leader.snapshot));
        }
    }

    fn take(&mut self, event: Event) {
        match (event, &mut self.lead) {
            (Event::Evaluated(result), Some((leader, _))) => {
                leader.apply(&self.catalog.config(), result)
            }
            (Event::Delivered { channel, serial, outcome }, Some((leader, dispatcher))) => {
                dispatcher.record(
                    &mut leader.snapshot.state,
                    &channel,
                    serial,
                    outcome,
                    time::now(),
                );
            }
            _ => {}
        }
    }

    /// Uses the store, unless it has just failed. Alerts go on without it, as a full disk or a lost
    /// database is just what they must tell of.
    fn with_store<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, StorageError>,
    ) -> Option<T> {
        if self.failed_at.is_some_and(|at| at.elapsed() < BACKOFF) {
            return None;
        }
        let outcome = work(self);
        if let Err(error) = &outcome
            && self.failed_at.replace(Instant::now()).is_none_or(|at| at.elapsed() > 6 * BACKOFF)
        {
            tracing::warn!("cannot read or save the state of alerts, and will try again: {error}");
        }
        outcome.ok()
    }

    fn consult(&mut self) -> Result<(), StorageError> {
        match self.ledger.consult()? {
            Standing::Follows(snapshot) => self.show(&snapshot),
            Standing::Leads(snapshot, saved_at) => {
                self.show(&snapshot);
                self.lead = Some((Leader::new(snapshot, saved_at), Dispatcher::default()));
            }
        }
        Ok(())
    }

    fn show(&self, snapshot: &Snapshot) {
        let mut shown = self.shown.lock();
        if **shown != *snapshot {
            *shown = snapshot.clone().into();
        }
    }

    fn step(&mut self) {
        if self.polled_at.is_none_or(|at| at.elapsed() >= POLL) {
            self.polled_at = Some(Instant::now());
            self.with_store(|driver| driver.catalog.reload());
            if self.lead.is_none() {
                self.with_store(Self::follow);
            }
        }
        self.settle();
        // A leader that cannot reach the store goes on, as a message twice is better than none.
        let Some((leader, dispatcher)) = self.lead.take() else { return };
        if self.with_store(|driver| driver.ledger.save(&leader.snapshot)) == Some(false) {
            return tracing::info!("another copy of the server has taken over the alerts");
        }
        self.show(&leader.snapshot);
        let (leader, dispatcher) = self.lead.insert((leader, dispatcher));
        let (config, now) = (self.catalog.config(), time::now());
        leader.start_due(&config, &self.workers, self.watched.has_rollups, now);
        for (name, (channel, _)) in config.channels.iter().filter(|_| !config.is_paused) {
            if let Some(attempt) = dispatcher.next(&leader.snapshot.state, name, channel, now) {
                self.workers.deliver(name, channel, attempt, &self.catalog.surroundings.public_url);
            }
        }
    }

    fn follow(&mut self) -> Result<(), StorageError> {
        let tick = time::floor(time::now(), builtin::INTERVAL);
        if std::mem::replace(&mut self.refusals.1, tick) != tick {
            self.refusals.0.share(&self.watched.ingest, &*self.watched.settings, tick);
        }
        self.consult()
    }

    /// Passes the changes of alerts on to the channels' outboxes and to the history.
    fn settle(&mut self) {
        let Some((leader, _)) = &mut self.lead else { return };
        let (config, now) = (self.catalog.config(), time::now());
        leader.review(&config, now);
        dispatcher::queue_messages(&mut leader.snapshot.state, &config, &leader.ended, now);
        self.unrecorded.append(&mut leader.ended);
        self.unrecorded.drain(..self.unrecorded.len().saturating_sub(UNRECORDED_MAX));
        let append =
            |driver: &mut Self| history::append(&*driver.watched.settings, &driver.unrecorded);
        if !self.unrecorded.is_empty() && self.with_store(append).is_some() {
            self.unrecorded.clear();
        }
    }
}
