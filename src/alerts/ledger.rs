//! Saves the state of alerts, and decides which copy of the server evaluates them.
//!
//! The document that holds the state is also the lease. Its holder writes it every few seconds, and
//! another copy takes over once the version has stood still for a while, so no clocks are compared.
//! A message is saved before it is sent. A holder that has been replaced cannot save, so it sends none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::alert::Alert;
use super::state::{Snapshot, State};
use crate::model::Nanos;
use crate::model::time::{self, MINUTE};
use crate::storage::{SettingsStore, StorageError, Version, random_name};

const KEY: &str = "state/alerts";
const RENEWAL: Duration = Duration::from_secs(4);
const LEASE: Duration = Duration::from_secs(20);

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// The copy that evaluates rules, unless it has stopped or the store is not shared.
    holder: Option<String>,
    saved_at: Nanos,
    snapshot: Snapshot,
}

pub struct Ledger {
    settings: Arc<dyn SettingsStore>,
    /// This copy's name, if others may share the store.
    own_name: Option<String>,
    /// The record's version, and since when it has been seen to have that.
    version: (Version, Instant),
    /// The state as it is stored, and when it was.
    saved: (State, Nanos),
}

pub enum Standing {
    /// This copy evaluates rules from now on, from a snapshot that was saved at this time.
    Leads(Snapshot, Nanos),
    Follows(Snapshot),
}

impl Ledger {
    pub fn new(settings: Arc<dyn SettingsStore>, is_shared: bool) -> Result<Self, StorageError> {
        let own_name = is_shared.then(random_name).transpose()?;
        Ok(Self { settings, own_name, version: (0, Instant::now()), saved: Default::default() })
    }

    fn read(&mut self) -> Result<Record, StorageError> {
        let document = self.settings.get(KEY)?;
        let version = document.as_ref().map_or(0, |it| it.version);
        if version != self.version.0 {
            self.version = (version, Instant::now());
        }
        let unreadable = |error: &StorageError| tracing::warn!("{error}; alerts start afresh");
        Ok(document.and_then(|it| it.parse().inspect_err(unreadable).ok()).unwrap_or_default())
    }

    /// Reads the stored state, and takes the lead if no other copy has it.
    pub fn consult(&mut self) -> Result<Standing, StorageError> {
        let Record { holder, saved_at, snapshot } = self.read()?;
        let leads = match &self.own_name {
            None => true,
            Some(_)
                if holder.is_some()
                    && holder != self.own_name
                    && self.version.1.elapsed() < LEASE =>
            {
                false
            }
            Some(_) => self.write(&snapshot, self.own_name.clone())?,
        };
        self.saved = (snapshot.state.clone(), saved_at);
        Ok(if leads { Standing::Leads(snapshot, saved_at) } else { Standing::Follows(snapshot) })
    }

    /// Saves the snapshot if that is due, and gives whether this copy still leads.
    pub fn save(&mut self, snapshot: &Snapshot) -> Result<bool, StorageError> {
        // While anything fires the time is kept fresh, so that a start can tell how long the stop was.
        let is_stale =
            time::now() - self.saved.1 >= MINUTE && snapshot.state.active().any(Alert::has_fired);
        let must_renew = self.own_name.is_some() && self.version.1.elapsed() >= RENEWAL;
        if snapshot.state == self.saved.0 && !is_stale && !must_renew {
            return Ok(true);
        }
        // A write that seemed to fail may have landed, and then the record is still this copy's.
        Ok(self.write(snapshot, self.own_name.clone())?
            || self.read()?.holder == self.own_name
                && self.write(snapshot, self.own_name.clone())?)
    }

    /// Saves the snapshot for the last time, and lets another copy take over at once.
    pub fn release(&mut self, snapshot: &Snapshot) -> Result<(), StorageError> {
        if self.own_name.is_some() { self.write(snapshot, None) } else { self.save(snapshot) }
            .map(drop)
    }

    fn write(&mut self, snapshot: &Snapshot, holder: Option<String>) -> Result<bool, StorageError> {
        let record = Record { holder, saved_at: time::now(), snapshot: snapshot.clone() };
        let version = self.settings.write_if_version(KEY, &record, self.version.0)?;
        if let Some(version) = version {
            (self.version, self.saved) =
                ((version, Instant::now()), (record.snapshot.state, record.saved_at));
        }
        Ok(version.is_some())
    }
}
