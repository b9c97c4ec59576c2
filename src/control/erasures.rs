//! Sees each deletion and redaction through, from its request until no file holds what it erases.
//!
//! An unfinished one is a setting. So it resumes after a kill, and a store that is restored from a
//! copy of that time finishes it too. The setting holds the text or the filter, and goes last.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ParseFilter;
pub use super::survey::Preview;
use super::survey::Survey;
use crate::archive::Replica;
use crate::failpoint::failpoint;
use crate::ingest::Ingest;
use crate::model::time::{self, Rfc3339};
use crate::model::{Deadline, Mask, Nanos, PerSignal, Selection, Signal, TimeRange};
use crate::storage::ids::Ids;
use crate::storage::{
    ChangeError, ERASURES, Edit, Erasure, ReadError, SettingsStore, StorageEngine, StorageError,
};

/// What is to be erased, as it was asked for.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Delete { signal: Signal, filter: String },
    Redact { text: String },
}

/// An unfinished erasure as it is stored.
#[derive(Serialize, Deserialize)]
struct Record {
    id: Nanos,
    #[serde(flatten)]
    order: Order,
    /// A deletion's range, as its filter may say `now`.
    range: TimeRange,
    rows: PerSignal<Ids>,
}

#[derive(Debug, thiserror::Error)]
pub enum ErasureError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Change(#[from] ChangeError),
}

#[derive(Serialize, ToSchema)]
pub struct ErasureStatus {
    /// `delete` or `redact`.
    kind: &'static str,
    started_at: Rfc3339,
    /// What has yet to lose the bytes: `store` or `replica`.
    waits_for: &'static str,
}

pub struct Erasures {
    engine: Arc<dyn StorageEngine>,
    settings: Arc<dyn SettingsStore>,
    ingest: Arc<Ingest>,
    replica: Option<Arc<Replica>>,
    parse: ParseFilter,
    /// Held from reading the settings until the engine has been told, so that no older list follows.
    reloading: Mutex<()>,
    /// The unfinished erasures by id, each with whether the store has concluded it.
    known: Mutex<BTreeMap<Nanos, (Arc<Erasure>, bool)>>,
}

impl Order {
    fn edit(&self, parse: ParseFilter) -> Result<Edit, String> {
        match self {
            Self::Delete { signal, filter } => parse(*signal, filter).map(Edit::Delete),
            Self::Redact { text } => Mask::of_text(text).map(Edit::Redact),
        }
    }
}

impl Erasures {
    pub fn new(
        (engine, settings): (Arc<dyn StorageEngine>, Arc<dyn SettingsStore>),
        ingest: Arc<Ingest>,
        replica: Option<Arc<Replica>>,
        parse: ParseFilter,
    ) -> Self {
        let (reloading, known) = Default::default();
        Self { engine, settings, ingest, replica, parse, reloading, known }
    }

    /// Finds what an order would erase and, if it `is_confirmed`, starts to. No read that this
    /// process begins after that sees what it erases.
    pub fn run(
        &self,
        order: Order,
        is_confirmed: bool,
        deadline: &Deadline,
    ) -> Result<Preview, ErasureError> {
        let edit = order.edit(self.parse).map_err(ChangeError::Invalid)?;
        let (preview, mut rows) = Survey::run(&*self.engine, &edit, deadline)?;
        if !is_confirmed {
            return Ok(preview);
        }
        let (signals, range) = match &edit {
            Edit::Delete(Selection { signal, range, .. }) => (vec![*signal], *range),
            Edit::Redact(_) => (Signal::ALL.into(), TimeRange::ALL),
        };
        for signal in signals {
            let unable = |cause: StorageError| ChangeError::Conflict(cause.to_string());
            rows[signal].extend(self.engine.prepare_erasure(signal).map_err(unable)?);
        }
        let record = Record { id: time::now(), order, range, rows };
        self.settings.write(&key(record.id), &record).map_err(ChangeError::Storage)?;
        failpoint("erasure-recorded");
        self.reload().map_err(ChangeError::Storage)?;
        Ok(preview)
    }

    /// Tells the engine of the erasures that the settings record.
    pub(super) fn reload(&self) -> Result<(), StorageError> {
        let (_alone, mut new) = (self.reloading.lock(), BTreeMap::new());
        for document in self.settings.list(ERASURES)? {
            let Record { id, order, range, rows } = document.parse()?;
            let known = self.known.lock().get(&id).cloned();
            let read = || {
                let mut edit = order.edit(self.parse).map_err(StorageError::new)?;
                match &mut edit {
                    Edit::Delete(selection) => selection.range = range,
                    Edit::Redact(_) => self.ingest.forget_texts(),
                }
                Ok::<_, StorageError>((Arc::new(Erasure { id, edit, rows }), false))
            };
            new.insert(id, known.map_or_else(read, Ok)?);
        }
        self.engine.set_erasures(&Vec::from_iter(new.values().map(|(erasure, _)| erasure.clone())));
        *self.known.lock() = new;
        Ok(())
    }

    /// Forgets each erasure that the store and its replica have made.
    pub(super) fn finish(&self) -> Result<(), StorageError> {
        let known = self.known.lock().clone();
        for (erasure, is_concluded) in known.values().filter(|it| self.engine.has_erased(&it.0)) {
            if !is_concluded {
                self.engine.conclude_erasure(erasure)?;
                self.known.lock().entry(erasure.id).and_modify(|(_, it)| *it = true);
            }
            if self.replica.as_ref().is_none_or(|replica| replica.has_erased(erasure)) {
                failpoint("erasure-made");
                self.settings.delete(&key(erasure.id))?;
                tracing::info!("finished the {} of {}", kind(erasure), Rfc3339(erasure.id));
                self.reload()?;
            }
        }
        Ok(())
    }

    pub fn status(&self) -> Vec<ErasureStatus> {
        let status = |(erasure, is_concluded): &(Arc<Erasure>, bool)| ErasureStatus {
            kind: kind(erasure),
            started_at: Rfc3339(erasure.id),
            waits_for: if *is_concluded && self.replica.is_some() { "replica" } else { "store" },
        };
        self.known.lock().values().map(status).collect()
    }
}

fn key(id: Nanos) -> String {
    format!("{ERASURES}{id}")
}

fn kind(erasure: &Erasure) -> &'static str {
    match erasure.edit {
        Edit::Delete(_) => "delete",
        Edit::Redact(_) => "redact",
    }
}
