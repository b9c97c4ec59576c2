//! Writes a sealed partition's tables as Parquet.
//!
//! DuckDB's own `COPY` needs the rows in a table first, which sorted points are not, and it gives
//! no say in a column's encoding.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parquet::data_type::{
    ByteArray, ByteArrayType, DoubleType, FixedLenByteArrayType, Int32Type, Int64Type,
};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::column::{ColumnEncoder, RowGroupWriter};
use super::schema;
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{Append, Loader, Slice, Table, Values};

/// The most text in a row group. A group is held several times over while it is encoded, so wide
/// rows get shorter groups.
const GROUP_TEXT_BYTES: usize = 8 << 20;

/// The bytes of blobs at which a row group is closed. A read of one blob takes its whole group.
const GROUP_BLOB_BYTES: usize = 64 << 10;

pub struct ParquetFiles(Vec<TableFile>);

struct TableFile {
    table: &'static Table,
    file: SerializedFileWriter<File>,
    columns: Vec<ColumnEncoder>,
    /// The rows of the next group, by field.
    waiting: Vec<Values>,
    waiting_rows: usize,
}

/// Converts a double to an integer if that gives the same bits back, which it does not for -0.
fn whole(double: f64) -> Option<i64> {
    Some(double as i64).filter(|whole| (*whole as f64).to_bits() == double.to_bits())
}

impl ParquetFiles {
    pub fn create(dir: &Path, tables: &'static [Table]) -> Result<Self, StorageError> {
        let files = tables.iter().map(|table| TableFile::create(dir, table));
        Ok(Self(files.collect::<Result<_, _>>()?))
    }
}

impl Loader for ParquetFiles {
    fn append(&mut self, append: &Append) -> Result<(), StorageError> {
        let mut files = self.0.iter_mut().filter(|file| file.table.name == append.table.name);
        files.try_for_each(|file| file.append(append))
    }

    fn finish(self: Box<Self>) -> Result<(), StorageError> {
        self.0.into_iter().try_for_each(|mut table| {
            table.write_group()?;
            Ok(table.file.close().map(drop)?)
        })
    }
}

impl TableFile {
    fn create(dir: &Path, table: &'static Table) -> Result<Self, ParquetError> {
        let schema = parse_message_type(&schema::message(table))?;
        let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        let file = File::create(dir.join(schema::file_name(table)))?;
        let file = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?;
        let columns =
            file.schema_descr().columns().iter().cloned().map(ColumnEncoder::new).collect();
        let waiting = table.fields.iter().map(|field| Values::none_of(field.kind)).collect();
        Ok(Self { table, file, columns, waiting, waiting_rows: 0 })
    }

    fn append(&mut self, append: &Append) -> Result<(), StorageError> {
        let (group_rows, mut taken) = (self.table.group_rows as usize, 0);
        while taken < append.rows {
            let rows = taken..append.rows.min(taken + group_rows - self.waiting_rows);
            let rows = append.columns.iter().zip(&self.waiting).fold(rows, within_limit);
            for (waiting, column) in self.waiting.iter_mut().zip(&append.columns) {
                extend(waiting, column, rows.clone())?;
            }
            (taken, self.waiting_rows) = (rows.end, self.waiting_rows + rows.len());
            if self.waiting_rows == group_rows || self.waiting.iter().any(is_wide) {
                self.write_group()?;
            }
        }
        Ok(())
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.waiting_rows) == 0 {
            return Ok(());
        }
        let mut group = RowGroupWriter::new(self.file.next_row_group()?, &mut self.columns);
        self.waiting.iter_mut().try_for_each(|values| drain(values, &mut group))?;
        group.close()
    }
}

/// Whether a column has so many bytes that its group must be closed.
fn is_wide(values: &Values) -> bool {
    match values {
        Values::Texts(texts) => texts.bytes() > GROUP_TEXT_BYTES,
        Values::Blobs(blobs) => blobs.iter().map(Bytes::len).sum::<usize>() > GROUP_BLOB_BYTES,
        _ => false,
    }
}

/// Cuts `rows` after the one that makes a column wide.
fn within_limit(rows: Range<usize>, (column, waiting): (&Slice, &Values)) -> Range<usize> {
    let fitting = match (column, waiting) {
        (Slice::Texts(texts), _) => {
            let ends = &texts.parts().1[rows.clone()];
            let start = ends[0] - texts.get(rows.start).len();
            ends.partition_point(|end| end - start <= GROUP_TEXT_BYTES)
        }
        (Slice::Blobs(blobs), Values::Blobs(waiting)) => {
            let mut bytes: usize = waiting.iter().map(Bytes::len).sum();
            let fits = |blob: &&Bytes| {
                bytes += blob.len();
                bytes <= GROUP_BLOB_BYTES
            };
            blobs[rows.clone()].iter().take_while(fits).count()
        }
        _ => return rows,
    };
    rows.start..rows.end.min(rows.start + fitting + 1)
}

fn extend(values: &mut Values, more: &Slice, rows: Range<usize>) -> Result<(), StorageError> {
    match (values, more) {
        (Values::Indexes(values), Slice::Indexes(more)) => values.extend(&more[rows]),
        (Values::Integers(values), Slice::Integers(more)) => values.extend(&more[rows]),
        (Values::Doubles(values), Slice::Doubles(more)) => values.extend(&more[rows]),
        (Values::TraceIds(values), Slice::TraceIds(more)) => values.extend(&more[rows]),
        (Values::Texts(values), Slice::Texts(more)) => values.append(more, rows),
        (Values::Blobs(values), Slice::Blobs(more)) => values.extend_from_slice(&more[rows]),
        _ => return Err(StorageError::new("a column to be sealed has the wrong type")),
    }
    Ok(())
}

/// Moves a field's values to the columns that the schema gives it.
fn drain(values: &mut Values, group: &mut RowGroupWriter) -> Result<(), ParquetError> {
    match values {
        Values::Indexes(indexes) => {
            group.required::<Int32Type>(&Vec::from_iter(indexes.drain(..).map(|id| id as i32)))
        }
        Values::Integers(integers) => group.required::<Int64Type>(integers.drain(..).as_slice()),
        Values::Doubles(doubles) => {
            let fraction = |double: &f64| whole(*double).is_none().then_some(*double);
            group.optional::<DoubleType>(doubles.iter().map(fraction))?;
            group.optional::<Int64Type>(doubles.drain(..).map(whole))
        }
        Values::TraceIds(ids) => {
            let mut joined =
                Bytes::from(Vec::from_iter(ids.iter().map(|id| id.0)).into_flattened());
            group.optional::<FixedLenByteArrayType>(ids.drain(..).map(|id| {
                let bytes = joined.split_to(id.0.len());
                (!id.is_none()).then(|| ByteArray::from(bytes).into())
            }))
        }
        Values::Blobs(blobs) => {
            group.optional::<ByteArrayType>(blobs.drain(..).map(|it| Some(it.into())))
        }
        Values::Texts(texts) => {
            let mut joined = Bytes::copy_from_slice(texts.parts().0.as_bytes());
            let value = |text: &str| (!text.is_empty()).then(|| joined.split_to(text.len()).into());
            group.optional::<ByteArrayType>(texts.iter().map(value))?;
            texts.clear();
            Ok(())
        }
    }
}
