//! Writes a head's tables through DuckDB's appender.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use duckdb::Connection;
use duckdb::arrow::array::{
    ArrayRef, FixedSizeBinaryArray, Float64Array, Int64Array, LargeBinaryArray, RecordBatch,
    UInt32Array,
};
use duckdb::arrow::buffer::{Buffer, OffsetBuffer};
use duckdb::arrow::datatypes::{Field as ArrowField, Schema};
use duckdb::arrow::error::ArrowError;

use super::attachment::Attachment;
use super::pool::Pool;
use crate::pressure;
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{
    Append, CommitError, FieldType, Reader, Slice, Table, TableField, Writer,
};

pub struct AttachedWriter {
    connection: Connection,
    attachment: Arc<Attachment>,
}

/// The SQL type of a head's column. No other program opens a head, so these are the types that
/// append fastest, with no NULLs.
fn type_of(kind: FieldType) -> &'static str {
    match kind {
        FieldType::Index => "UINTEGER",
        FieldType::Integer => "BIGINT DEFAULT 0",
        FieldType::Double => "DOUBLE",
        // A UUID is sixteen bytes in line, where a BLOB would be a pointer and a length.
        FieldType::TraceId => "UUID",
        // DuckDB would check a VARCHAR's UTF-8 again at each copy.
        FieldType::Text | FieldType::AddedText | FieldType::Blob => "BLOB DEFAULT ''",
    }
}

/// Whether a column holds nothing but its default, and so need not be handed over.
fn is_blank(column: &Slice) -> bool {
    match column {
        Slice::Integers(integers) => integers.iter().all(|integer| *integer == 0),
        Slice::Texts(texts) => texts.parts().0.is_empty(),
        Slice::Indexes(_) | Slice::Doubles(_) | Slice::TraceIds(_) | Slice::Blobs(_) => false,
    }
}

/// Turns off a connection's optimizer. DuckDB plans each append as a query, which it cannot improve.
fn for_appends(connection: Connection) -> Result<Connection, StorageError> {
    connection.execute_batch("SET SESSION enable_optimizer = false")?;
    Ok(connection)
}

impl AttachedWriter {
    pub fn open(
        pool: &Arc<Pool>,
        file: &Path,
        tables: &'static [Table],
    ) -> Result<Self, StorageError> {
        let (attachment, connection) = Attachment::open(pool, file)?;
        let create = |table: &Table| table.create_sql(&attachment.name, type_of);
        let schema: String = tables.iter().map(create).collect();
        connection.execute_batch(&format!("BEGIN; {schema} COMMIT;"))?;
        Ok(Self { connection: for_appends(connection)?, attachment: Arc::new(attachment) })
    }

    fn append(&self, Append { table, columns, .. }: &Append) -> Result<(), StorageError> {
        let mut columns = Vec::from_iter(table.fields.iter().zip(columns));
        // An append needs a column, so the first is always kept.
        columns.retain(|(field, column)| field.name == table.fields[0].name || !is_blank(column));
        let names = Vec::from_iter(columns.iter().map(|(field, _)| field.name));
        let mut appender = self.connection.appender_with_columns_to_catalog_and_db(
            table.name,
            &self.attachment.name,
            "main",
            &names,
        )?;
        appender.append_record_batch(record_batch(&columns).map_err(StorageError::new)?)?;
        // Dropping the appender would flush too, but lose the error.
        Ok(appender.flush()?)
    }
}

impl Drop for AttachedWriter {
    /// Detaches the head. Slow queries keep heads long after they are sealed, and seldom read them
    /// again, so attached ones would fill the instance's memory and then its successor's.
    fn drop(&mut self) {
        if pressure::is_high() {
            self.attachment.detach();
        }
    }
}

impl Writer for AttachedWriter {
    fn commit(&mut self, appends: &[Append]) -> Result<(), CommitError> {
        // The lock keeps a reader from attaching the file to a new instance, which would miss this
        // commit.
        let _attached = self.attachment.pin();
        let run = |sql| self.connection.execute_batch(sql).map_err(StorageError::from);
        match run("BEGIN").and_then(|()| appends.iter().try_for_each(|a| self.append(a))) {
            Ok(()) => run("COMMIT").map_err(CommitError::InDoubt),
            Err(error) if run("ROLLBACK").is_ok() => Err(CommitError::RolledBack(error)),
            Err(error) => Err(CommitError::InDoubt(error)),
        }
    }

    fn reopen(&mut self) -> Result<(), StorageError> {
        // The old connection may be in a transaction, which would keep the file open.
        self.connection = self.attachment.pool.connect()?;
        self.connection = for_appends(self.attachment.attach_again()?)?;
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<(), StorageError> {
        Ok(self.connection.execute_batch(&format!("CHECKPOINT {}", self.attachment.name))?)
    }

    fn count(&mut self, table: &Table) -> Result<u32, StorageError> {
        let sql = format!("SELECT count(*) FROM {}.{}", self.attachment.name, table.name);
        Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.attachment.clone()
    }
}

fn record_batch(columns: &[(&TableField, &Slice)]) -> Result<RecordBatch, ArrowError> {
    let arrays = columns.iter().map(|(_, column)| array(column)).collect::<Result<Vec<_>, _>>()?;
    let fields = columns.iter().zip(&arrays).map(|((field, _), array)| {
        let uuid =
            (field.kind == FieldType::TraceId).then_some(("ARROW:extension:name", "arrow.uuid"));
        let metadata = uuid.map(|(key, value)| (key.to_owned(), value.to_owned()));
        ArrowField::new(field.name, array.data_type().clone(), false)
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
            Arc::new(FixedSizeBinaryArray::try_new(16, Buffer::from_vec(bytes), None)?)
        }
        Slice::Blobs(blobs) => Arc::new(LargeBinaryArray::from_iter_values(*blobs)),
        Slice::Texts(texts) => {
            let (joined, ends) = texts.parts();
            let offsets = Vec::from_iter([0].into_iter().chain(ends.iter().map(|end| *end as i64)));
            let offsets = OffsetBuffer::new(offsets.into());
            Arc::new(LargeBinaryArray::try_new(offsets, joined.as_bytes().into(), None)?)
        }
    })
}
