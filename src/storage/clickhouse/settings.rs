//! [`SettingsStore`] for ClickHouse: a table that all copies of the server share.
//!
//! ClickHouse has no conditional write, but it stores only the first insert with a given
//! deduplication token. So each version of a key has its own token, and a writer reads the row back
//! to see whether it won. A deletion is a version with no JSON.

use std::sync::Arc;
use std::time::Duration;

use clickhouse::Row;
use serde::{Deserialize, Serialize};

use super::connection::Bindings;
use super::schema::SETTINGS_TABLE;
use super::store::Store;
use crate::storage::{Document, SettingsStore, StorageError, Version, random_name};

/// How often, and how far apart, a write is looked for. A replica may lag behind the one that took it.
const READ_BACKS: u32 = 20;
const READ_BACK_PAUSE: Duration = Duration::from_millis(100);

pub struct SettingsTable(pub(super) Arc<Store>);

#[derive(Clone, Default, Row, Serialize, Deserialize)]
struct SettingRow {
    key: String,
    version: Version,
    /// A random name of the write, by which its writer recognises it.
    write: String,
    json: String,
}

impl SettingRow {
    fn document(self) -> Option<Document> {
        let Self { key, version, json, .. } = self;
        (!json.is_empty()).then_some(Document { key, version, json })
    }
}

impl SettingsTable {
    /// The latest row of each key for which the SQL function `test` of it and `operand` holds.
    fn select(&self, test: &str, operand: &str) -> Result<Vec<SettingRow>, StorageError> {
        let (connection, mut bindings) = (&self.0.connection, Bindings::default());
        let (table, operand) = (connection.table(SETTINGS_TABLE), bindings.bind("String", operand));
        let sql = format!(
            "SELECT key, version, write, json FROM {table} FINAL WHERE {test}(key, {operand}) ORDER BY key"
        );
        connection.ask(&sql, &bindings)
    }

    fn latest(&self, key: &str) -> Result<SettingRow, StorageError> {
        Ok(self.select("equals", key)?.pop().unwrap_or_default())
    }

    /// Inserts a version of a key, and gives whether no other writer had.
    fn claim(&self, key: &str, version: Version, json: &str) -> Result<bool, StorageError> {
        let row = SettingRow { key: key.into(), version, write: random_name()?, json: json.into() };
        let token = format!("{version}/{key}");
        self.0
            .connection
            .insert::<SettingRow, _>(SETTINGS_TABLE, &token, || [row.clone()].into_iter())?;
        for _ in 0..READ_BACKS {
            match self.latest(key)? {
                stored if stored.version >= version => return Ok(stored.write == row.write),
                _ => std::thread::sleep(READ_BACK_PAUSE),
            }
        }
        Err(StorageError::new("ClickHouse has taken the change, but does not show it yet"))
    }
}

impl SettingsStore for SettingsTable {
    fn get(&self, key: &str) -> Result<Option<Document>, StorageError> {
        Ok(self.latest(key)?.document())
    }

    fn list(&self, prefix: &str) -> Result<Vec<Document>, StorageError> {
        Ok(self
            .select("startsWith", prefix)?
            .into_iter()
            .filter_map(SettingRow::document)
            .collect())
    }

    fn put_if_version(
        &self,
        key: &str,
        json: &str,
        expected: Version,
    ) -> Result<Option<Version>, StorageError> {
        let latest = self.latest(key)?;
        let next = latest.version + 1;
        let is_expected = latest.document().map_or(0, |document| document.version) == expected;
        Ok((is_expected && self.claim(key, next, json)?).then_some(next))
    }

    fn delete(&self, key: &str) -> Result<bool, StorageError> {
        while let Some(document) = self.get(key)? {
            if self.claim(key, document.version + 1, "")? {
                // The old version may hold a secret. Without this, a later merge drops it.
                let table = self.0.connection.table(SETTINGS_TABLE);
                let _ = self.0.connection.execute(&format!("OPTIMIZE TABLE {table} FINAL"));
                return Ok(true);
            }
        }
        Ok(false)
    }
}
