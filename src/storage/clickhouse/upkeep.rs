//! The background threads. One lists and expires periods, and the other rebuilds stale ones.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::store::Store;
use super::{periods, rebuild};
use crate::model::time;
use crate::storage::StorageError;
use crate::storage::notice::NoticeLog;

/// Also bounds how long a period that another version has begun to write is taken to be current.
const LIST_INTERVAL: Duration = Duration::from_secs(2);
const REBUILD_INTERVAL: Duration = Duration::from_secs(10);

/// The threads end after this is dropped.
pub struct Upkeep {
    _stop: [Sender<()>; 2],
}

impl Upkeep {
    pub fn start(store: Arc<Store>) -> Result<Self, StorageError> {
        let (shared, mut log) = (store.clone(), NoticeLog::default());
        let mut expire = logging("drop expired rows", move || {
            let periods = store.periods.refresh(&store.connection);
            store.health.note_answer(periods.clone().err());
            let Ok(periods) = periods else { return Ok(()) };
            let outcome = store.enforce_retention(&periods);
            log.tell(&store.policy.at(time::now()).notices(&periods::extents(&periods)));
            outcome
        });
        let (mut rebuilt_at, mut last) = (None::<Instant>, Ok(()));
        let rebuild = logging("rebuild derived data", move || {
            let is_urgent =
                last.is_ok() && shared.periods.last_listed().iter().any(|it| it.is_erasing);
            let is_due = is_urgent || rebuilt_at.is_none_or(|it| it.elapsed() > REBUILD_INTERVAL);
            if is_due && !shared.health.is_away() {
                (last, rebuilt_at) =
                    (rebuild::rebuild_stale_periods(&shared), Some(Instant::now()));
            }
            last.clone()
        });
        expire();
        let expiry = repeat("upkeep", LIST_INTERVAL, LIST_INTERVAL, expire)?;
        Ok(Self { _stop: [expiry, repeat("rebuild", Duration::ZERO, LIST_INTERVAL, rebuild)?] })
    }
}

/// Makes a job log each failure that differs from its last.
fn logging(task: &'static str, mut job: impl FnMut() -> Result<(), StorageError>) -> impl FnMut() {
    let mut last = None;
    move || {
        let failure = StorageError::catch_panic(&mut job).err();
        if let Some(error) = failure.as_ref().filter(|_| failure != last) {
            tracing::warn!("cannot {task}, and will try again: {error}");
        }
        last = failure;
    }
}

/// Runs a job after `delay` and then at intervals, until the sender is dropped.
fn repeat(
    name: &str,
    mut delay: Duration,
    interval: Duration,
    mut job: impl FnMut() + Send + 'static,
) -> Result<Sender<()>, StorageError> {
    let (stop, stopping) = mpsc::channel();
    let rounds = move || {
        while stopping.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
            job();
            delay = interval;
        }
    };
    thread::Builder::new().name(name.into()).spawn(rounds).map_err(StorageError::new)?;
    Ok(stop)
}
