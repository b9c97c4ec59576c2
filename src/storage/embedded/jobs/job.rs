//! The kinds of background job, and what each does. One run of a job is one short step.

use std::fmt::{self, Display};
use std::sync::Arc;

use parking_lot::Mutex;

use super::scrub::Scrubber;
use crate::model::{Signal, time};
use crate::storage::embedded::store::Store;
use crate::storage::embedded::write::recovery;
use crate::storage::notice::NoticeLog;
use crate::storage::{ErrorKind, StorageError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// Applies retention, and logs the notices.
    Expire,
    /// Builds a segment of a head's index and rollups.
    Index(Signal),
    /// Seals a head, or merges partitions.
    Seal(Signal),
    /// Makes the erasures that a partition waits for.
    Erase(Signal),
    /// Rebuilds a partition's stale derived data.
    Rebuild(Signal),
    /// Verifies some sealed files.
    Scrub,
}

impl Job {
    pub fn all() -> impl Iterator<Item = Self> {
        let by_signal =
            [Self::Index, Self::Seal, Self::Erase, Self::Rebuild].map(|job| Signal::ALL.map(job));
        by_signal.into_iter().flatten().chain([Self::Expire, Self::Scrub])
    }

    /// The job's priority, lowest first: what frees the disk, then what queries and writers wait
    /// for.
    pub fn priority(self) -> u8 {
        match self {
            Self::Expire => 0,
            Self::Index(_) => 1,
            Self::Seal(_) => 2,
            Self::Erase(_) => 3,
            Self::Rebuild(_) => 4,
            Self::Scrub => 5,
        }
    }

    /// Whether this job may start while `other` runs.
    pub fn can_run_beside(self, other: Self) -> bool {
        use Job::*;
        match (self, other) {
            // Long jobs run one at a time, so that they never take all the threads.
            (Erase(_) | Rebuild(_) | Scrub, Erase(_) | Rebuild(_) | Scrub) => false,
            // The memory budget has room for one of these, which each hold a partition's rows.
            (Seal(_) | Erase(_) | Rebuild(_), Seal(_) | Erase(_) | Rebuild(_)) => false,
            _ => self != other,
        }
    }
}

impl Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Expire => write!(out, "apply retention"),
            Self::Index(signal) => write!(out, "index {}", signal.name()),
            Self::Seal(signal) => write!(out, "seal or merge {}", signal.name()),
            Self::Erase(signal) => write!(out, "erase {}", signal.rows_name()),
            Self::Rebuild(signal) => write!(out, "rebuild the derived data of {}", signal.name()),
            Self::Scrub => write!(out, "scrub"),
        }
    }
}

/// A store, with what its jobs remember from one run to the next.
pub struct JobRunner {
    store: Arc<Store>,
    scrubber: Mutex<Scrubber>,
    notices: Mutex<NoticeLog>,
}

impl JobRunner {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, scrubber: Mutex::new(Scrubber::new()), notices: Mutex::default() }
    }

    /// Runs one step of `job`, and gives whether another is due at once. A failure is logged once,
    /// and stays in the status until the job succeeds.
    pub fn run(&self, job: Job) -> bool {
        let outcome = StorageError::catch_panic(|| self.step(job));
        let mut failures = self.store.job_failures.lock();
        let before = failures.remove(&job.to_string());
        outcome.unwrap_or_else(|error: StorageError| {
            let advice = match error.kind {
                ErrorKind::Corruption => "; `cliffless check --repair` may mend it",
                ErrorKind::DiskFull => "; free some space",
                ErrorKind::OutOfMemory => "; raise --memory-limit",
                ErrorKind::Other => "",
            };
            let message = format!("cannot {job}, and will retry: {error}{advice}");
            if before.as_ref() != Some(&message) {
                tracing::error!("{message}");
            }
            failures.insert(job.to_string(), message);
            false
        })
    }

    fn step(&self, job: Job) -> Result<bool, StorageError> {
        let store @ Store { signals, context, .. } = &*self.store;
        match job {
            Job::Expire => {
                let enforced = store.enforce_retention(time::now());
                self.notices.lock().tell(&store.notices());
                enforced.and(recovery::remove_old_salvage(context)).map(|()| false)
            }
            Job::Index(signal) => {
                signals[signal].catalog.build_segment();
                Ok(signals[signal].catalog.has_index_backlog())
            }
            Job::Seal(signal) => {
                let retired = signals[signal].retire_head_if_due(context, time::now());
                let sealed = store.seal_or_merge(signal);
                signals[signal].retry_after_failure(context);
                sealed.and(retired).map(|()| signals[signal].has_work(context))
            }
            Job::Erase(signal) => {
                let rewriter = &signals[signal].rewriter;
                rewriter.erase_one(context).map(|()| rewriter.next_to_erase().is_some())
            }
            Job::Rebuild(signal) => {
                let rewriter = &signals[signal].rewriter;
                rewriter.rebuild_one(context, &|bytes| store.reserve_spare(signal, bytes))?;
                Ok(rewriter.next_to_rebuild().is_some())
            }
            Job::Scrub => self.scrubber.lock().step(store).map(|()| false),
        }
    }
}

impl Store {
    pub fn seal_or_merge(&self, signal: Signal) -> Result<(), StorageError> {
        self.signals[signal]
            .seal_or_merge(&self.context, &|bytes| self.reserve_spare(signal, bytes))
    }
}
