//! Reads a sealed partition's Parquet files, one row group at a time.
//!
//! DuckDB would read the files by itself, past their checksums, and takes 2 ms to plan each read.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    ByteArray, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, Int32Type, Int64Type,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::schema;
use crate::model::TraceId;
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{
    Condition, FieldType, Read, Reader, Rows, TableField, Values,
};
use crate::storage::embedded::disk::sealed_files::{SealedFiles, VerifiedFile};

/// A file ends with its footer's length and four letters.
const TAIL_BYTES: u64 = 8;

pub struct ParquetReader(pub Arc<SealedFiles>);

struct RowGroup<'a> {
    file: &'a VerifiedFile,
    metadata: &'a RowGroupMetaData,
}

/// One field's values in consecutive rows of a group.
struct DecodedField {
    first_row: u32,
    values: DecodedValues,
}

enum DecodedValues {
    Indexes(Vec<i32>),
    Integers(Vec<i64>),
    Doubles(Vec<f64>),
    /// Trace ids or texts, which point into their pages. Only the selected ones are copied.
    Bytes(Vec<Option<ByteArray>>),
}

/// One column of one row group, which the page reader addresses by offsets in the whole file.
struct ColumnChunk {
    offset: u64,
    bytes: Bytes,
}

impl Reader for ParquetReader {
    fn read(&self, read: &Read) -> Result<Rows, StorageError> {
        let file = self.0.open(&schema::file_name(read.table))?;
        let footer = self.0.cached(read.table.name, || {
            read_footer(&file).map(|footer| {
                let bytes = footer.memory_size();
                (footer, bytes)
            })
        })?;
        let (mut rows, mut end, mut positions) = (read.no_rows(), 0_u32, &read.positions[..]);
        for metadata in footer.row_groups() {
            let start = end;
            end = end.saturating_add(metadata.num_rows() as u32);
            positions = &positions[positions.iter().take_while(|it| it.end <= start).count()..];
            if positions.first().is_none_or(|next| end <= next.start) {
                continue;
            }
            let within = positions.iter().take_while(|it| it.start < end);
            let within = within.flat_map(|it| it.start.max(start)..it.end.min(end));
            let wanted = Vec::from_iter(within.map(|position| position - start));
            let selected = RowGroup { file: &file, metadata }.select(read, wanted, &mut rows)?;
            rows.positions.extend(selected.into_iter().map(|row| start + row));
        }
        Ok(rows)
    }
}

fn read_footer(file: &VerifiedFile) -> Result<ParquetMetaData, StorageError> {
    let (end, mut length) = (file.bytes().saturating_sub(TAIL_BYTES), [0; 4]);
    file.read_exact_at(&mut length, end)?;
    let length = u32::from_le_bytes(length).into();
    let footer = file.read_at(end.saturating_sub(length), length)?;
    Ok(ParquetMetaDataReader::decode_metadata(&footer)?)
}

impl RowGroup<'_> {
    /// Appends those of `rows` that meet the read's conditions to `into`, and gives them. The other
    /// columns are decoded only if a row is left.
    fn select(
        &self,
        read: &Read,
        mut rows: Vec<u32>,
        into: &mut Rows,
    ) -> Result<Vec<u32>, StorageError> {
        let span = |rows: &[u32]| Some(*rows.first()?..*rows.last()? + 1);
        let mut tested = Vec::new();
        for condition in &read.conditions {
            let Some(span) = span(&rows) else { break };
            let column = self.decode(condition.field(), span)?;
            column.retain(condition, &mut rows);
            tested.push((condition.field().name, column));
        }
        let Some(span) = span(&rows) else { return Ok(rows) };
        for (field, values) in read.fields.iter().zip(&mut into.columns) {
            match tested.iter().find(|(name, _)| *name == field.name) {
                Some((_, column)) => column.copy(&rows, values)?,
                None => self.decode(field, span.clone())?.copy(&rows, values)?,
            }
        }
        Ok(rows)
    }

    fn decode(
        &self,
        &TableField { name, kind }: &TableField,
        rows: Range<u32>,
    ) -> Result<DecodedField, StorageError> {
        let is_missing =
            || !self.metadata.columns().iter().any(|it| it.column_descr().name() == name);
        let values = match kind {
            FieldType::Index => DecodedValues::Indexes(self.column::<Int32Type>(name, &rows)?.0),
            FieldType::Integer => DecodedValues::Integers(self.column::<Int64Type>(name, &rows)?.0),
            FieldType::Double => {
                let fractions = self.optional::<DoubleType>(name, &rows)?;
                let wholes = self.optional::<Int64Type>(&schema::whole_column(name), &rows)?;
                let either = |(fraction, whole): (Option<f64>, Option<i64>)| {
                    fraction.unwrap_or(whole.unwrap_or_default() as f64)
                };
                DecodedValues::Doubles(fractions.zip(wholes).map(either).collect())
            }
            FieldType::TraceId => {
                let ids = self.optional::<FixedLenByteArrayType>(name, &rows)?;
                DecodedValues::Bytes(ids.map(|id| id.map(Into::into)).collect())
            }
            FieldType::AddedText if is_missing() => DecodedValues::Bytes(vec![None; rows.len()]),
            FieldType::Text | FieldType::AddedText | FieldType::Blob => {
                DecodedValues::Bytes(self.optional::<ByteArrayType>(name, &rows)?.collect())
            }
        };
        Ok(DecodedField { first_row: rows.start, values })
    }

    fn optional<T: DataType>(
        &self,
        name: &str,
        rows: &Range<u32>,
    ) -> Result<impl Iterator<Item = Option<T::T>> + use<T>, StorageError> {
        let (values, present) = self.column::<T>(name, rows)?;
        let mut values = values.into_iter();
        Ok(present.into_iter().map(move |present| if present > 0 { values.next() } else { None }))
    }

    /// Decodes a column's values that are not NULL, and for an optional column, which rows have
    /// one.
    fn column<T: DataType>(
        &self,
        name: &str,
        rows: &Range<u32>,
    ) -> Result<(Vec<T::T>, Vec<i16>), StorageError> {
        let unfit =
            || StorageError::new(format!("the column `{name}` is missing, or is cut short"));
        let mut columns = self.metadata.columns().iter();
        let metadata = columns.find(|it| it.column_descr().name() == name).ok_or_else(unfit)?;
        let (offset, length) = metadata.byte_range();
        let chunk = ColumnChunk { offset, bytes: self.file.read_at(offset, length)? };
        let all_rows = self.metadata.num_rows() as usize;
        let pages = SerializedPageReader::new(Arc::new(chunk), metadata, all_rows, None)?;
        let mut reader = ColumnReaderImpl::<T>::new(metadata.column_descr_ptr(), Box::new(pages));
        let (mut values, mut present) = (Vec::with_capacity(rows.len()), Vec::new());
        reader.skip_records(rows.start as usize)?;
        let (read, ..) = reader.read_records(rows.len(), Some(&mut present), None, &mut values)?;
        if read == rows.len() { Ok((values, present)) } else { Err(unfit()) }
    }
}

impl DecodedField {
    fn retain(&self, condition: &Condition, rows: &mut Vec<u32>) {
        let at = |row: &u32| (row - self.first_row) as usize;
        match (condition, &self.values) {
            (Condition::Within(_, range), DecodedValues::Integers(times)) => {
                rows.retain(|row| range.contains(times[at(row)]));
            }
            (Condition::AmongIndexes(_, wanted), DecodedValues::Indexes(indexes)) => {
                let mut is_wanted = vec![false; wanted.last().map_or(0, |last| *last as usize + 1)];
                wanted.iter().for_each(|index| is_wanted[*index as usize] = true);
                rows.retain(|row| is_wanted.get(indexes[at(row)] as usize) == Some(&true));
            }
            (Condition::AmongTraceIds(_, wanted), DecodedValues::Bytes(ids)) => {
                let wanted = foldhash::HashSet::from_iter(wanted);
                rows.retain(|row| wanted.contains(&TraceId::from_bytes(bytes_of(&ids[at(row)]))));
            }
            _ => {}
        }
    }

    fn copy(&self, rows: &[u32], into: &mut Values) -> Result<(), StorageError> {
        let rows = rows.iter().map(|row| (row - self.first_row) as usize);
        match (&self.values, into) {
            (DecodedValues::Indexes(all), Values::Indexes(into)) => {
                into.extend(rows.map(|at| all[at] as u32))
            }
            (DecodedValues::Integers(all), Values::Integers(into)) => {
                into.extend(rows.map(|at| all[at]))
            }
            (DecodedValues::Doubles(all), Values::Doubles(into)) => {
                into.extend(rows.map(|at| all[at]))
            }
            (DecodedValues::Bytes(all), Values::TraceIds(into)) => {
                into.extend(rows.map(|at| TraceId::from_bytes(bytes_of(&all[at]))));
            }
            (DecodedValues::Bytes(all), Values::Texts(into)) => {
                for at in rows {
                    into.push(str::from_utf8(bytes_of(&all[at])).map_err(StorageError::new)?);
                }
            }
            (DecodedValues::Bytes(all), Values::Blobs(into)) => {
                let blob = |at: usize| all[at].clone().map_or_else(Bytes::new, Bytes::from_owner);
                into.extend(rows.map(blob));
            }
            _ => return Err(StorageError::new("a sealed column has the wrong type")),
        }
        Ok(())
    }
}

fn bytes_of(value: &Option<ByteArray>) -> &[u8] {
    value.as_ref().map_or(&[], ByteArray::data)
}

impl Length for ColumnChunk {
    fn len(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl ChunkReader for ColumnChunk {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let within = || self.bytes.get(start.checked_sub(self.offset)? as usize..)?.get(..length);
        let outside = || ParquetError::EOF("a page lies outside its column".into());
        Ok(self.bytes.slice_ref(within().ok_or_else(outside)?))
    }
}
