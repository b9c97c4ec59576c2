//! [`SettingsStore`] for a data directory: one SQLite file, on either engine.
//!
//! The file is made by the first write. Each call opens it anew, so `cliffless token` can change it
//! beside a running server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, TransactionBehavior, params};
use xxhash_rust::xxh3::xxh3_64;

use super::files::At;
use crate::storage::{Document, SettingsStore, StorageError, Version};

pub const FILE_NAME: &str = "settings.sqlite";

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS settings (
    key TEXT PRIMARY KEY, version INTEGER NOT NULL, json TEXT NOT NULL, checksum INTEGER NOT NULL)";
/// `EXTRA` also syncs the journal's deletion. `secure_delete` leaves no trace of a removed secret.
const PRAGMAS: &str = "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON";
const COLUMNS: &str = "SELECT key, version, json, checksum FROM settings";
const LOCK_WAIT: Duration = Duration::from_secs(10);

pub struct SettingsFile(PathBuf);

fn checksum(key: &str, json: &str) -> i64 {
    xxh3_64(format!("{key}\n{json}").as_bytes()) as i64
}

fn document(row: &Row) -> Result<Document, StorageError> {
    let (key, version, json, stored): (String, i64, String, i64) = row.try_into()?;
    match checksum(&key, &json) == stored {
        true => Ok(Document { key, version: version as Version, json }),
        false => Err(StorageError::corruption(format!("{key:.80?} does not match its checksum"))),
    }
}

impl SettingsFile {
    pub fn in_dir(dir: &Path) -> Self {
        Self(dir.join(FILE_NAME))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn connect(&self, flags: OpenFlags) -> Result<Connection, StorageError> {
        let connection =
            Connection::open_with_flags(&self.0, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(LOCK_WAIT)?;
        connection.execute_batch(PRAGMAS)?;
        Ok(connection)
    }

    /// Runs `job`, or gives the default if nothing has ever been committed.
    fn if_written<T: Default>(
        &self,
        job: impl FnOnce(&Connection) -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        let run = || {
            let connection = self.connect(OpenFlags::empty())?;
            match connection.pragma_query_value(None, "page_count", |row| row.get(0))? {
                0_i64 => Ok(T::default()),
                _ => job(&connection),
            }
        };
        if self.0.try_exists().at(&self.0)? { run().at(&self.0) } else { Ok(T::default()) }
    }

    /// Verifies the whole file. A lost token could leave routes open, so no server starts otherwise.
    pub fn verify(&self) -> Result<(), StorageError> {
        self.if_written(|connection| {
            let verdict: String =
                connection.pragma_query_value(None, "integrity_check", |row| row.get(0))?;
            if verdict == "ok" { Ok(()) } else { Err(StorageError::corruption(verdict)) }
        })?;
        self.list("").map(drop)
    }

    /// The documents of a damaged file that can still be read and verified.
    pub fn sound_documents(&self) -> Vec<Document> {
        let read = |connection: &Connection| {
            let (mut statement, mut sound) = (connection.prepare(COLUMNS)?, Vec::new());
            let mut rows = statement.query([])?;
            while let Ok(Some(row)) = rows.next() {
                sound.extend(document(row));
            }
            Ok(sound)
        };
        self.if_written(read).unwrap_or_default()
    }

    fn select(&self, condition: &str, operand: &str) -> Result<Vec<Document>, StorageError> {
        self.if_written(|connection| {
            let mut statement =
                connection.prepare(&format!("{COLUMNS} WHERE {condition} ORDER BY key"))?;
            statement.query_and_then([operand], document)?.collect()
        })
    }
}

impl SettingsStore for SettingsFile {
    fn get(&self, key: &str) -> Result<Option<Document>, StorageError> {
        Ok(self.select("key = ?1", key)?.pop())
    }

    fn list(&self, prefix: &str) -> Result<Vec<Document>, StorageError> {
        self.select("key >= ?1 AND key < ?1 || char(0x10ffff)", prefix)
    }

    fn put_if_version(
        &self,
        key: &str,
        json: &str,
        expected: Version,
    ) -> Result<Option<Version>, StorageError> {
        let put = || -> Result<_, StorageError> {
            let mut connection = self.connect(OpenFlags::SQLITE_OPEN_CREATE)?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute_batch(SCHEMA)?;
            let sql = "SELECT version FROM settings WHERE key = ?1";
            let stored: i64 =
                transaction.query_row(sql, [key], |row| row.get(0)).optional()?.unwrap_or(0);
            if stored as Version != expected {
                return Ok(None);
            }
            let row = params![key, stored + 1, json, checksum(key, json)];
            transaction.execute("INSERT OR REPLACE INTO settings VALUES (?1, ?2, ?3, ?4)", row)?;
            transaction.commit()?;
            Ok(Some(expected + 1))
        };
        put().at(&self.0)
    }

    fn delete(&self, key: &str) -> Result<bool, StorageError> {
        self.if_written(|connection| {
            Ok(connection.execute("DELETE FROM settings WHERE key = ?1", [key])? > 0)
        })
    }
}
