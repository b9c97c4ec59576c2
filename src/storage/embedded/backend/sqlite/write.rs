//! Writes SQLite files: commits to a head, and bulk loads.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::{Connection, Statement};

use super::read::{FILE_NAME, HeadReader};
use crate::storage::embedded::backend::database::{
    Append, CommitError, FieldType, Loader, Reader, Slice, Table, Writer,
};
use crate::storage::embedded::disk::files;
use crate::storage::{Durability, StorageError};

/// The rows in one `INSERT`, which share its fixed cost. More gain nothing that can be measured.
const STATEMENT_ROWS: usize = 32;

const PAGE_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub struct Settings {
    pub durability: Durability,
    /// The size at which a head's log is folded into its file.
    pub log_bytes: u64,
}

pub struct FileWriter {
    path: PathBuf,
    settings: Settings,
    connection: Connection,
    reader: Arc<HeadReader>,
}

/// Fills a new file in one transaction, with no journal.
pub struct FileLoader(Connection);

fn type_of(kind: FieldType) -> &'static str {
    match kind {
        FieldType::Index | FieldType::Integer => "INTEGER",
        // A REAL column would store -0.0 as the integer 0. NaN is stored as NULL.
        FieldType::Double => "",
        FieldType::TraceId | FieldType::Blob => "BLOB",
        FieldType::Text | FieldType::AddedText => "TEXT",
    }
}

fn connect(path: &Path, journal: &str, synchronous: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES};
         PRAGMA journal_mode = {journal};
         PRAGMA synchronous = {synchronous};
         PRAGMA fullfsync = ON;"
    ))?;
    Ok(connection)
}

fn connect_to_head(path: &Path, settings: Settings) -> rusqlite::Result<Connection> {
    let Settings { durability, log_bytes } = settings;
    let synchronous = if durability == Durability::Full { "FULL" } else { "NORMAL" };
    let connection = connect(path, "WAL", synchronous)?;
    connection.execute_batch(&format!("PRAGMA wal_autocheckpoint = {}", log_bytes / PAGE_BYTES))?;
    Ok(connection)
}

fn schema(tables: &[Table]) -> String {
    tables.iter().map(|table| table.create_sql("main", type_of)).collect()
}

impl FileWriter {
    pub fn open(path: PathBuf, tables: &[Table], settings: Settings) -> Result<Self, StorageError> {
        let connection = connect_to_head(&path, settings)?;
        connection.execute_batch(&format!("BEGIN; {} COMMIT;", schema(tables)))?;
        Ok(Self { reader: Arc::new(HeadReader::new(path.clone())), path, settings, connection })
    }

    fn fold_log(&self, mode: &str) -> Result<(), StorageError> {
        let sql = format!("PRAGMA wal_checkpoint({mode})");
        let busy = self.connection.query_row(&sql, [], |row| row.get(0))?;
        if busy { Err(StorageError::new("a reader holds up the checkpoint")) } else { Ok(()) }
    }

    fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }
}

impl FileLoader {
    pub fn create(path: &Path, tables: &[Table]) -> Result<Self, StorageError> {
        let connection = connect(path, "OFF", "OFF")?;
        connection.execute_batch(&format!("BEGIN; {}", schema(tables)))?;
        Ok(Self(connection))
    }
}

impl Loader for FileLoader {
    fn append(&mut self, append: &Append) -> Result<(), StorageError> {
        Ok(insert(&self.0, append)?)
    }

    fn finish(self: Box<Self>) -> Result<(), StorageError> {
        Ok(self.0.execute_batch("COMMIT")?)
    }
}

fn insert(connection: &Connection, append: &Append) -> rusqlite::Result<()> {
    let whole = append.rows - append.rows % STATEMENT_ROWS;
    let parts = [(0..whole, STATEMENT_ROWS), (whole..append.rows, 1)];
    for (rows, at_once) in parts.into_iter().filter(|(rows, _)| !rows.is_empty()) {
        let row = format!("({})", vec!["?"; append.columns.len()].join(","));
        // OR FAIL spares SQLite the journal with which it could undo half a statement.
        let values = vec![row; at_once].join(",");
        let sql = format!("INSERT OR FAIL INTO {} VALUES {values}", append.table.name);
        let mut statement = connection.prepare_cached(&sql)?;
        for start in rows.step_by(at_once) {
            bind(&mut statement, &append.columns, start..start + at_once)?;
            statement.raw_execute()?;
        }
    }
    Ok(())
}

fn bind(statement: &mut Statement, columns: &[Slice], rows: Range<usize>) -> rusqlite::Result<()> {
    let mut parameter = 0;
    for row in rows {
        for column in columns {
            parameter += 1;
            match column {
                Slice::Indexes(indexes) => statement.raw_bind_parameter(parameter, indexes[row]),
                Slice::Integers(integers) => statement.raw_bind_parameter(parameter, integers[row]),
                Slice::Doubles(doubles) => statement.raw_bind_parameter(parameter, doubles[row]),
                Slice::TraceIds(ids) => {
                    let id = Some(&ids[row]).filter(|id| !id.is_none());
                    statement.raw_bind_parameter(parameter, id.map(|id| &id.0[..]))
                }
                Slice::Blobs(blobs) => statement.raw_bind_parameter(parameter, &blobs[row][..]),
                Slice::Texts(texts) => {
                    let text = Some(texts.get(row)).filter(|text| !text.is_empty());
                    statement.raw_bind_parameter(parameter, text)
                }
            }?;
        }
    }
    Ok(())
}

impl Writer for FileWriter {
    fn commit(&mut self, appends: &[Append]) -> Result<(), CommitError> {
        let insert_all = |()| appends.iter().try_for_each(|one| insert(&self.connection, one));
        match self.run("BEGIN IMMEDIATE").and_then(insert_all) {
            Ok(()) => self.run("COMMIT").map_err(|error| CommitError::InDoubt(error.into())),
            // After some errors SQLite has rolled back by itself.
            Err(error) if self.connection.is_autocommit() || self.run("ROLLBACK").is_ok() => {
                Err(CommitError::RolledBack(error.into()))
            }
            Err(error) => Err(CommitError::InDoubt(error.into())),
        }
    }

    fn reopen(&mut self) -> Result<(), StorageError> {
        self.connection = connect_to_head(&self.path, self.settings)?;
        // A commit whose sync failed is hidden, but still whole in the log. A restart would bring
        // it back, with ids that the next head may have used.
        self.fold_log("TRUNCATE")
    }

    fn checkpoint(&mut self) -> Result<(), StorageError> {
        self.fold_log("FULL")
    }

    fn count(&mut self, table: &Table) -> Result<u32, StorageError> {
        let sql = format!("SELECT coalesce(max(rowid), 0) FROM {}", table.name);
        Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.reader.clone()
    }

    /// Checkpoints the log, and hard-links the main file into `dir`.
    fn link(&mut self, dir: &Path) -> Result<bool, StorageError> {
        self.checkpoint()?;
        files::link_or_copy(&self.path, &dir.join(FILE_NAME)).map(|()| true)
    }
}
