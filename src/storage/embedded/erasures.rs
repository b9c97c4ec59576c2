//! The erasures that a store has been told of and that are not yet finished.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::{RowId, Signal};
use crate::storage::{ERASURES, Erasure, SettingsStore};

/// The list is unknown from the start of a store whose settings record erasures, until it is set.
pub struct Erasures(Mutex<Option<Vec<Arc<Erasure>>>>);

impl Erasures {
    pub fn of(settings: &dyn SettingsStore) -> Self {
        Self(Mutex::new(settings.list(ERASURES).is_ok_and(|all| all.is_empty()).then(Vec::new)))
    }

    pub fn list(&self) -> Vec<Arc<Erasure>> {
        self.0.lock().clone().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().as_ref().is_some_and(Vec::is_empty)
    }

    /// Replaces the list. `add` gets each erasure that is new, before any other call sees it.
    pub fn set(&self, erasures: &[Arc<Erasure>], add: impl FnMut(&Arc<Erasure>)) {
        let mut known = self.0.lock();
        let is_new = |new: &&Arc<Erasure>| known.iter().flatten().all(|old| old.id != new.id);
        erasures.iter().filter(is_new).for_each(add);
        *known = Some(erasures.into());
    }

    pub fn may_name(&self, signal: Signal, ids: &Range<RowId>) -> bool {
        self.0.lock().as_ref().is_none_or(|all| all.iter().any(|it| it.rows[signal].overlaps(ids)))
    }
}
