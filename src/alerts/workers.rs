//! The threads that evaluate rules and deliver messages, so that the scheduler waits for neither.
//!
//! Rules take none of the turns of people's queries, and so run under overload. They have three
//! lanes of one thread each, and a slow rule holds up only other slow ones.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use url::Url;

use super::alert::Alert;
use super::builtin::{Round, Watched, Watchers};
use super::notify::{self, Channel, Message, Undelivered};
use super::own_rule::OwnRule;
use crate::model::{Deadline, Nanos};
use crate::pressure;
use crate::query::{Queries, QueryError};
use crate::storage::{ReadError, StorageError};

/// The longest that a rule may run in the quick lane. It then starts again in the slow one.
pub const QUICK_MAX: Duration = Duration::from_secs(2);

pub enum Event {
    Evaluated(Evaluated),
    Delivered {
        channel: String,
        serial: Option<u64>,
        outcome: Result<(), Undelivered>,
    },
    /// A setting has been changed through this copy.
    Changed,
    Stop,
}

pub struct Evaluated {
    pub rule: String,
    pub at: Nanos,
    pub elapsed: Duration,
    pub alerts: Result<Vec<Alert>, String>,
}

type OwnJob = (Arc<OwnRule>, Nanos);

/// The lanes end once this is dropped, and their queries are cancelled.
pub struct Workers {
    builtin: Sender<Round>,
    quick: Sender<OwnJob>,
    slow: Sender<OwnJob>,
    events: Sender<Event>,
    stop: Deadline,
}

/// What a lane needs to run a query.
#[derive(Clone)]
struct Lane {
    watched: Watched,
    events: Sender<Event>,
    stop: Deadline,
}

impl Lane {
    fn spawn<J: Send + 'static>(
        &self,
        name: &str,
        mut run: impl FnMut(&Self, J) + Send + 'static,
    ) -> io::Result<Sender<J>> {
        let ((sender, jobs), lane) = (mpsc::channel(), self.clone());
        let work = move || {
            jobs.iter().take_while(|_| lane.stop.check().is_ok()).for_each(|job| run(&lane, job))
        };
        thread::Builder::new().name(name.into()).spawn(work).map(|_| sender)
    }

    fn query(
        &self,
        timeout: Duration,
        evaluate: impl FnOnce(&Queries) -> Result<Vec<Alert>, QueryError>,
    ) -> (Result<Vec<Alert>, QueryError>, Duration) {
        let Watched { engine, answer_limits, query_timeout, .. } = &self.watched;
        let (start, deadline) = (Instant::now(), &self.stop.within(timeout.min(*query_timeout)));
        let queries = Queries {
            engine: &**engine,
            deadline,
            limits: *answer_limits,
            cut: &AtomicBool::new(false),
        };
        let outcome = StorageError::catch_panic(|| Ok(evaluate(&queries)));
        pressure::relieve();
        (
            outcome.unwrap_or_else(|bug: StorageError| Err(QueryError::Evaluation(bug.message))),
            start.elapsed(),
        )
    }

    fn report(
        &self,
        rule: &str,
        at: Nanos,
        (alerts, elapsed): (Result<Vec<Alert>, QueryError>, Duration),
    ) {
        let alerts = alerts.map_err(|error| error.to_string());
        let _ = self.events.send(Event::Evaluated(Evaluated {
            rule: rule.into(),
            at,
            elapsed,
            alerts,
        }));
    }
}

impl Workers {
    pub fn start(watched: Watched, events: Sender<Event>) -> io::Result<Self> {
        let (lane, mut watchers) =
            (Lane { watched, events, stop: Deadline::never() }, Watchers::default());
        let builtin = lane.spawn("builtin-rules", move |lane, round: Round| {
            let outcome = lane
                .query(Duration::MAX, |queries| watchers.evaluate(&lane.watched, queries, &round));
            lane.report(round.rule.name(), round.now, outcome);
        })?;
        let slow = lane.spawn("slow-rules", |lane, (rule, at): OwnJob| {
            lane.report(
                &rule.id,
                at,
                lane.query(Duration::MAX, |queries| rule.evaluate(queries, at)),
            );
        })?;
        let overflow = slow.clone();
        let quick = lane.spawn("rules", move |lane, (rule, at): OwnJob| {
            match lane.query(QUICK_MAX, |queries| rule.evaluate(queries, at)) {
                (Err(QueryError::Read(ReadError::Stopped(_))), _) => {
                    drop(overflow.send((rule, at)))
                }
                outcome => lane.report(&rule.id, at, outcome),
            }
        })?;
        Ok(Self { builtin, quick, slow, events: lane.events, stop: lane.stop })
    }

    pub fn evaluate_builtin(&self, round: Round) {
        let _ = self.builtin.send(round);
    }

    pub fn evaluate(&self, rule: &Arc<OwnRule>, at: Nanos, is_slow: bool) {
        let _ = if is_slow { &self.slow } else { &self.quick }.send((rule.clone(), at));
    }

    /// Tries a message on a thread of its own. `serial` is its number, if it is from the queue.
    pub fn deliver(
        &self,
        name: &str,
        channel: &Channel,
        (serial, message): (Option<u64>, Message),
        public_url: &Url,
    ) {
        let (events, own_name, channel, public_url) =
            (self.events.clone(), name.to_owned(), channel.clone(), public_url.clone());
        let attempt = move || {
            let outcome = StorageError::catch_panic(|| {
                Ok(notify::deliver(&own_name, &channel, &message, &public_url))
            });
            let outcome = outcome.unwrap_or_else(|bug: StorageError| Err(bug.message.into()));
            let _ = events.send(Event::Delivered { channel: own_name, serial, outcome });
        };
        if let Err(cause) = thread::Builder::new().name("notifier".into()).spawn(attempt) {
            let _ = self.events.send(Event::Delivered {
                channel: name.into(),
                serial,
                outcome: Err(cause.to_string().into()),
            });
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
