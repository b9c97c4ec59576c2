//! The alerts that have fired and ended.

use super::alert::Alert;
use crate::storage::{SettingsStore, StorageError};

const KEY: &str = "state/alert-history";
const ALERTS_MAX: usize = 1000;
/// The most of one rule's alerts that are kept, so that one which flaps does not push out all others.
const OF_ONE_RULE_MAX: usize = 200;

/// Reads the history, the last to end first.
pub fn read(settings: &dyn SettingsStore) -> Result<Vec<Alert>, StorageError> {
    Ok(settings.read(KEY)?.unwrap_or_default())
}

/// Adds alerts. One that was added just before a kill, and so has ended twice, is kept once.
pub fn append(settings: &dyn SettingsStore, ended: &[Alert]) -> Result<(), StorageError> {
    let add = |all: &mut Vec<Alert>| {
        all.retain(|old| !ended.iter().any(|new| new.id == old.id && new.fired_at == old.fired_at));
        all.splice(..0, ended.iter().rev().cloned());
        let mut counts = foldhash::HashMap::<String, usize>::default();
        all.retain(|alert| {
            *counts.entry(alert.rule.clone()).and_modify(|it| *it += 1).or_insert(1)
                <= OF_ONE_RULE_MAX
        });
        all.truncate(ALERTS_MAX);
    };
    settings.update(KEY, add).map(drop)
}
