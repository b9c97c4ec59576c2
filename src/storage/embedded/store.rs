//! An open data directory, as the engine, its background jobs and the tools share it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::context::Context;
use super::disk::reservation::Reservations;
use super::write::signal_store::SignalStore;
use crate::model::{Nanos, PerSignal, Signal};
use crate::storage::{Erasure, StorageError};

/// A deletion for a cap.
pub struct Cut {
    pub time: Nanos,
    /// The services that lost rows, or none if all did.
    pub services: Vec<Arc<str>>,
}

/// The three signals of one data directory.
pub struct Store {
    pub signals: PerSignal<SignalStore>,
    pub reservations: Reservations,
    /// A message for each background job whose last run failed, by the job's name.
    pub job_failures: Mutex<BTreeMap<String, String>>,
    /// When the last scrub ended.
    pub scrubbed_at: Mutex<Option<Nanos>>,
    /// When a cap last took each signal's rows.
    pub cuts: Mutex<PerSignal<Option<Cut>>>,
    /// Declared last, so that the directory stays locked until every file is closed.
    pub context: Context,
}

impl Store {
    pub fn recover(context: Context) -> Result<Self, StorageError> {
        context.dir.prepare()?;
        let signals = PerSignal::try_from_fn(|signal| SignalStore::recover(&context, signal))?;
        let (reservations, job_failures, scrubbed_at, cuts) = Default::default();
        Ok(Self { signals, reservations, job_failures, scrubbed_at, cuts, context })
    }

    /// Whether no partition waits for an erasure. One in quarantine does, as it may be repaired.
    pub fn has_erased(&self, erasure: &Erasure) -> bool {
        Signal::ALL.into_iter().all(|signal| {
            let snapshot = self.signals[signal].catalog.snapshot();
            snapshot.iter().flat_map(|it| &it.erasures).all(|owed| owed.id != erasure.id)
                && !snapshot.damaged().iter().any(|it| erasure.rows[signal].overlaps(&it.ids))
        })
    }

    /// Seals every head. No write may run meanwhile.
    pub fn seal_all(&self) -> Result<(), StorageError> {
        self.signals.iter().try_for_each(|signal_store| {
            signal_store.retire_head()?;
            while signal_store.has_full_heads() {
                signal_store.seal_one(&self.context)?;
            }
            Ok(())
        })
    }
}
