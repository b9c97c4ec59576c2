use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement};

use super::{FILE_NAME, HeadReader};
use crate::storage::partitioned::database::{
    Append, CommitError, Kind, Reader, Slice, Table, Writer,
};
use crate::storage::{Durability, Fault};

/// Spreads the cost of running a statement. More gains nothing that can be measured.
const STATEMENT_ROWS: usize = 32;

pub struct FileWriter {
    path: PathBuf,
    /// Without it, the file is scratch.
    durability: Option<Durability>,
    connection: Connection,
    reader: Arc<HeadReader>,
}

fn type_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Index | Kind::Integer => "INTEGER",
        // A REAL column would store -0.0 as the integer 0. NaN is stored as NULL.
        Kind::Double => "",
        Kind::TraceId => "BLOB",
        Kind::Text => "TEXT",
    }
}

fn connect(path: &Path, durability: Option<Durability>) -> Result<Connection, Fault> {
    let (journal, synchronous) = match durability {
        Some(Durability::Full) => ("WAL", "FULL"),
        Some(Durability::Process) => ("WAL", "NORMAL"),
        None => ("OFF", "OFF"),
    };
    let connection = Connection::open(path)?;
    connection.execute_batch(&format!(
        "PRAGMA page_size = 16384;
         PRAGMA journal_mode = {journal};
         PRAGMA synchronous = {synchronous};
         PRAGMA fullfsync = ON;"
    ))?;
    Ok(connection)
}

impl FileWriter {
    pub fn open(
        path: PathBuf,
        tables: &[Table],
        durability: Option<Durability>,
    ) -> Result<Self, Fault> {
        let connection = connect(&path, durability)?;
        let schema: String = tables.iter().map(|table| table.create_sql("main", type_of)).collect();
        connection.execute_batch(&format!("BEGIN; {schema} COMMIT;"))?;
        Ok(Self { reader: Arc::new(HeadReader::new(path.clone())), path, durability, connection })
    }

    fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }

    fn append(&self, append: &Append) -> rusqlite::Result<()> {
        let whole = append.rows - append.rows % STATEMENT_ROWS;
        self.insert(append, 0..whole, STATEMENT_ROWS)?;
        self.insert(append, whole..append.rows, 1)
    }

    fn insert(&self, append: &Append, rows: Range<usize>, at_once: usize) -> rusqlite::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let row = format!("({})", vec!["?"; append.columns.len()].join(","));
        // OR FAIL spares SQLite the journal with which it could undo half a statement.
        let values = vec![row; at_once].join(",");
        let sql = format!("INSERT OR FAIL INTO {} VALUES {values}", append.table.name);
        let mut statement = self.connection.prepare_cached(&sql)?;
        for start in rows.step_by(at_once) {
            bind(&mut statement, &append.columns, start..start + at_once)?;
            statement.raw_execute()?;
        }
        Ok(())
    }
}

fn bind(statement: &mut Statement, columns: &[Slice], rows: Range<usize>) -> rusqlite::Result<()> {
    let mut parameter = 0;
    for row in rows {
        for column in columns {
            let value = match column {
                Slice::Indexes(indexes) => ValueRef::Integer(indexes[row].into()),
                Slice::Integers(integers) => ValueRef::Integer(integers[row]),
                Slice::Doubles(doubles) => ValueRef::Real(doubles[row]),
                Slice::TraceIds(ids) if ids[row].is_none() => ValueRef::Null,
                Slice::TraceIds(ids) => ValueRef::Blob(&ids[row].0),
                Slice::Texts(texts) => match texts.get(row) {
                    "" => ValueRef::Null,
                    text => ValueRef::Text(text.as_bytes()),
                },
            };
            parameter += 1;
            statement.raw_bind_parameter(parameter, value)?;
        }
    }
    Ok(())
}

impl Writer for FileWriter {
    fn commit(&mut self, appends: &[Append]) -> Result<(), CommitError> {
        let appended = self.run("BEGIN IMMEDIATE");
        let appended = appended.and_then(|()| appends.iter().try_for_each(|a| self.append(a)));
        match appended {
            Ok(()) => self.run("COMMIT").map_err(|error| CommitError::InDoubt(error.into())),
            // After some errors SQLite has rolled back by itself.
            Err(error) if self.connection.is_autocommit() || self.run("ROLLBACK").is_ok() => {
                Err(CommitError::RolledBack(error.into()))
            }
            Err(error) => Err(CommitError::InDoubt(error.into())),
        }
    }

    fn reopen(&mut self) -> Result<(), Fault> {
        self.connection = connect(&self.path, self.durability)?;
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<(), Fault> {
        let busy =
            self.connection.query_row("PRAGMA wal_checkpoint(FULL)", [], |row| row.get(0))?;
        if busy { Err(Fault::new("a reader holds up the checkpoint")) } else { Ok(()) }
    }

    fn count(&mut self, table: &Table) -> Result<u32, Fault> {
        let sql = format!("SELECT coalesce(max(rowid), 0) FROM {}", table.name);
        Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.reader.clone()
    }

    /// Once its log is folded in, the file is all there is, and only needs a second name.
    fn seal(&mut self, dir: &Path) -> Result<(), Fault> {
        let sealed = dir.join(FILE_NAME);
        if sealed == self.path {
            return Ok(());
        }
        self.checkpoint()?;
        // Some file systems have no hard links.
        let linked = fs::hard_link(&self.path, &sealed);
        linked.or_else(|_| fs::copy(&self.path, &sealed).map(drop)).map_err(Fault::new)
    }
}
