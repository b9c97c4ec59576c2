//! What erasures add to a period's rebuild: the edits, and closing the period to its writers.

use std::sync::Arc;

use super::connection::Connection;
use super::periods::Period;
use crate::model::{Batch, Signal};
use crate::storage::{Erasure, StorageError};

/// Begins the name of the constraint that keeps writers out of a period for good.
const CLOSED: &str = "closed_";

/// Makes the edits of `erasures` in the rows that they name, which must have all their columns.
pub fn apply(erasures: &[Arc<Erasure>], signal: Signal, rows: &mut Batch) {
    for erasure in erasures {
        let is_named = |id: &u64| erasure.rows[signal].overlaps(&(*id..id + 1));
        let named = Vec::from_iter(rows.id.iter().map(is_named));
        if named.contains(&true) && erasure.edit.apply(signal, rows, |row| named[row]) {
            rows.drop_unused_streams();
        }
    }
}

/// Sends a period's writers on to another. They would otherwise wait for its rebuild, and then
/// rely on streams that it has dropped.
pub fn close(
    connection: &Connection,
    Period { signal, key, .. }: &Period,
) -> Result<(), StorageError> {
    let table = connection.table(signal.rows_name());
    connection.execute(&format!(
        "ALTER TABLE {table} ADD CONSTRAINT IF NOT EXISTS {CLOSED}{key} CHECK period != {key}"
    ))
}

/// Whether an insert was refused because its period is closed.
pub fn is_closed(period: u64, error: &StorageError) -> bool {
    error.message.contains(&format!("{CLOSED}{period}"))
}

/// Drops a period's constraint, if it has one. No writer comes to a period that has expired.
pub fn forget(
    connection: &Connection,
    Period { signal, key, .. }: &Period,
) -> Result<(), StorageError> {
    let table = connection.table(signal.rows_name());
    connection.execute(&format!("ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {CLOSED}{key}"))
}
