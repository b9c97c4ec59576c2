//! Reads columns from SQLite heads and sealed files.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use super::vfs;
use crate::model::TraceId;
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{
    Dialect, FieldType, Read, Reader, Rows, Values, in_list,
};
use crate::storage::embedded::disk::sealed_files::SealedFiles;

pub const FILE_NAME: &str = "data.sqlite";

const READ_ONLY: OpenFlags =
    OpenFlags::SQLITE_OPEN_READ_ONLY.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// The longest `IN` list. A longer one costs more to prepare than it saves.
const LIST_MAX: usize = 8192;

/// Reads a head beside its writer, on a pool of connections.
pub struct HeadReader {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl HeadReader {
    pub fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default() }
    }
}

impl Reader for HeadReader {
    fn read(&self, read: &Read) -> Result<Rows, StorageError> {
        let idle = self.idle.lock().pop();
        let connect = || with_small_cache(Connection::open_with_flags(&self.path, READ_ONLY)?);
        let connection = idle.map_or_else(connect, Ok)?;
        let rows = select(&connection, read)?;
        self.idle.lock().push(connection);
        Ok(rows)
    }
}

/// Reads a sealed file. It connects for each read, which costs far less than the read and leaves no
/// file open.
pub struct SealedReader(pub Arc<SealedFiles>);

impl Reader for SealedReader {
    fn read(&self, read: &Read) -> Result<Rows, StorageError> {
        select(&with_small_cache(vfs::connect(self.0.open(FILE_NAME)?, READ_ONLY)?)?, read)
    }
}

fn with_small_cache(connection: Connection) -> Result<Connection, StorageError> {
    // A read visits each page once, so the operating system's cache is enough.
    connection.execute_batch("PRAGMA cache_size = 16")?;
    Ok(connection)
}

fn select(connection: &Connection, read: &Read) -> Result<Rows, StorageError> {
    let (from, mut missing) = (read.table.name, Vec::new());
    for field in read.fields.iter().filter(|field| field.kind == FieldType::AddedText) {
        missing.extend((!connection.column_exists(None, from, field.name)?).then_some(field.name));
    }
    let dialect = Dialect {
        from,
        position: "rowid",
        first_position: 1,
        missing: &missing,
        // SQLite seeks to each inner range, but would walk all of an outer one.
        needs_outer_range: false,
        among_indexes: |field, indexes| {
            in_list(field, indexes.iter().map(u32::to_string), LIST_MAX)
        },
        among_trace_ids: |field, ids| {
            in_list(field, ids.iter().map(|id| format!("x'{}'", hex::encode(id.0))), LIST_MAX)
        },
    };
    let mut statement = connection.prepare(&read.sql(&dialect))?;
    let mut results = statement.raw_query();
    let mut rows = read.no_rows();
    while let Some(result) = results.next()? {
        rows.positions.push(result.get::<_, u32>(0)?.saturating_sub(1));
        for (index, column) in (1..).zip(&mut rows.columns) {
            match (column, result.get_ref(index)?) {
                (Values::Indexes(indexes), ValueRef::Integer(index)) => indexes.push(index as u32),
                (Values::Integers(integers), ValueRef::Integer(integer)) => integers.push(integer),
                (Values::Doubles(doubles), ValueRef::Real(double)) => doubles.push(double),
                (Values::Doubles(doubles), ValueRef::Null) => doubles.push(f64::NAN),
                (Values::TraceIds(ids), ValueRef::Blob(id)) => ids.push(TraceId::from_bytes(id)),
                (Values::TraceIds(ids), ValueRef::Null) => ids.push(TraceId::default()),
                (Values::Texts(texts), ValueRef::Text(text)) => {
                    texts.push(str::from_utf8(text).map_err(StorageError::new)?);
                }
                (Values::Blobs(blobs), ValueRef::Blob(blob)) => blobs.push(blob.to_vec().into()),
                (Values::Texts(texts), ValueRef::Null) => texts.push(""),
                _ => {
                    return Err(StorageError::new(format!(
                        "a value in `{from}` has the wrong type"
                    )));
                }
            }
        }
    }
    Ok(rows)
}
