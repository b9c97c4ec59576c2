use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use duckdb::Connection;
use duckdb::arrow::array::{
    ArrayRef, FixedSizeBinaryArray, Float64Array, Int64Array, LargeStringArray, RecordBatch,
    UInt32Array,
};
use duckdb::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use duckdb::arrow::datatypes::{Field, Schema};
use duckdb::arrow::error::ArrowError;
use parking_lot::RwLock;

use super::{Pool, parquet_file, path_text, quote};
use crate::storage::Fault;
use crate::storage::partitioned::database::{
    Append, CommitError, Kind, Reader, Slice, Table, Writer,
};

/// An attached database, which is detached when its writer and its last reader are gone.
pub struct Attachment {
    pub pool: Arc<Pool>,
    pub name: String,
    attach_sql: String,
    /// Shared by reads. A file cannot be attached again while a query still holds it.
    pub in_use: RwLock<()>,
}

impl Attachment {
    fn detach_sql(&self) -> String {
        format!("DETACH DATABASE IF EXISTS {}", self.name)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let detach = |connection: &Connection| Ok(connection.execute_batch(&self.detach_sql())?);
        if let Err(fault) = self.pool.with(detach) {
            tracing::warn!("cannot detach a partition: {fault}");
        }
    }
}

pub struct AttachedWriter {
    connection: Connection,
    attachment: Arc<Attachment>,
    tables: &'static [Table],
}

fn type_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Index => "UINTEGER",
        Kind::Integer => "BIGINT",
        Kind::Double => "DOUBLE",
        // Sixteen bytes in line, where a BLOB would be a pointer and a length.
        Kind::TraceId => "UUID",
        Kind::Text => "VARCHAR",
    }
}

impl AttachedWriter {
    /// Without `file`, the tables are in memory.
    pub fn open(
        pool: &Arc<Pool>,
        file: Option<&Path>,
        tables: &'static [Table],
    ) -> Result<Self, Fault> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let name = format!("partition_{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        let attach_sql = match file {
            // Pinned, so that a newer library does not write what this one cannot read.
            Some(file) => {
                format!("ATTACH {} AS {name} (STORAGE_VERSION 'v2.0.0')", quote(path_text(file)?))
            }
            None => format!("ATTACH ':memory:' AS {name}"),
        };
        let schema: String = tables.iter().map(|table| table.create_sql(&name, type_of)).collect();
        let attachment =
            Attachment { pool: pool.clone(), name, attach_sql, in_use: RwLock::new(()) };
        let writer = Self { connection: pool.connect()?, attachment: Arc::new(attachment), tables };
        writer.connection.execute_batch(&writer.attachment.attach_sql)?;
        writer.connection.execute_batch(&format!("BEGIN; {schema} COMMIT;"))?;
        Ok(writer)
    }

    fn append(&self, append: &Append) -> Result<(), Fault> {
        let (table, database) = (append.table.name, &self.attachment.name);
        let mut appender = self.connection.appender_to_catalog_and_db(table, database, "main")?;
        appender.append_record_batch(record_batch(append).map_err(Fault::new)?)?;
        // Dropping it would flush too, but lose the error.
        Ok(appender.flush()?)
    }

    fn copy_to_parquet(&self, dir: &Path) -> Result<(), Fault> {
        self.tables.iter().try_for_each(|table| {
            let (database, file) = (&self.attachment.name, quote(&parquet_file(dir, table)?));
            // A read costs 20 µs for each of the file's groups, even those that it passes over.
            let Table { name: table, group_rows, .. } = table;
            Ok(self.connection.execute_batch(&format!(
                "COPY {database}.{table} TO {file} (
                    FORMAT parquet, PARQUET_VERSION v2, COMPRESSION zstd, COMPRESSION_LEVEL 1,
                    ROW_GROUP_SIZE {group_rows}, WRITE_BLOOM_FILTER false)"
            ))?)
        })
    }
}

impl Writer for AttachedWriter {
    fn commit(&mut self, appends: &[Append]) -> Result<(), CommitError> {
        let run = |sql| self.connection.execute_batch(sql).map_err(Fault::from);
        match run("BEGIN").and_then(|()| appends.iter().try_for_each(|a| self.append(a))) {
            Ok(()) => run("COMMIT").map_err(CommitError::InDoubt),
            Err(fault) if run("ROLLBACK").is_ok() => Err(CommitError::RolledBack(fault)),
            Err(fault) => Err(CommitError::InDoubt(fault)),
        }
    }

    fn reopen(&mut self) -> Result<(), Fault> {
        let attachment = &self.attachment;
        let _alone = attachment.in_use.write();
        self.connection = attachment.pool.connect()?;
        self.connection.execute_batch(&attachment.detach_sql())?;
        Ok(self.connection.execute_batch(&attachment.attach_sql)?)
    }

    fn checkpoint(&mut self) -> Result<(), Fault> {
        Ok(self.connection.execute_batch(&format!("CHECKPOINT {}", self.attachment.name))?)
    }

    fn count(&mut self, table: &Table) -> Result<u32, Fault> {
        let sql = format!("SELECT count(*) FROM {}.{}", self.attachment.name, table.name);
        Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.attachment.clone()
    }

    fn seal(&mut self, dir: &Path) -> Result<(), Fault> {
        match self.copy_to_parquet(dir) {
            // A row group of huge rows must be held whole. Failing would stop the signal for good.
            Err(Fault(cause)) if cause.contains("Out of Memory") => {
                let limit = self.attachment.pool.memory_limit;
                let set = |bytes| {
                    self.connection.execute_batch(&format!("SET memory_limit = '{bytes}B'"))
                };
                set(8 * limit)?;
                let copied = self.copy_to_parquet(dir);
                set(limit)?;
                copied
            }
            outcome => outcome,
        }
    }
}

fn record_batch(append: &Append) -> Result<RecordBatch, ArrowError> {
    let arrays = append.columns.iter().map(array).collect::<Result<Vec<_>, _>>()?;
    let fields = append.table.fields.iter().zip(&arrays).map(|(field, array)| {
        let uuid = (field.kind == Kind::TraceId).then_some(("ARROW:extension:name", "arrow.uuid"));
        let metadata = uuid.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Field::new(field.name, array.data_type().clone(), true)
            .with_metadata(HashMap::from_iter(metadata))
    });
    RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), arrays)
}

fn array(column: &Slice) -> Result<ArrayRef, ArrowError> {
    Ok(match column {
        Slice::Indexes(indexes) => Arc::new(UInt32Array::from(indexes.to_vec())),
        Slice::Integers(integers) => Arc::new(Int64Array::from(integers.to_vec())),
        Slice::Doubles(doubles) => Arc::new(Float64Array::from(doubles.to_vec())),
        Slice::TraceIds(ids) => {
            let bytes = Vec::from_iter(ids.iter().map(|id| id.0)).into_flattened();
            let present = NullBuffer::from_iter(ids.iter().map(|id| !id.is_none()));
            Arc::new(FixedSizeBinaryArray::try_new(16, Buffer::from_vec(bytes), Some(present))?)
        }
        Slice::Texts(texts) => {
            let (joined, ends) = texts.parts();
            let offsets = Vec::from_iter([0].into_iter().chain(ends.iter().map(|end| *end as i64)));
            let present = NullBuffer::from_iter(offsets.windows(2).map(|pair| pair[0] < pair[1]));
            let offsets = OffsetBuffer::new(offsets.into());
            Arc::new(LargeStringArray::try_new(offsets, joined.as_bytes().into(), Some(present))?)
        }
    })
}
