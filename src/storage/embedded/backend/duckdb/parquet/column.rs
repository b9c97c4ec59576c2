//! Encodes a row group's columns, each in the way that has lately made it smallest.
//!
//! No one way suits a column: times may rise steadily, repeat in long runs or take a few values,
//! and ids may be random or shared. So now and then a group is encoded in every way.

use std::fs::File;
use std::slice::IterMut;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ConvertedType, Encoding, Type};
use parquet::column::writer::{ColumnCloseResult, ColumnWriterImpl};
use parquet::data_type::DataType;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

/// How many groups keep an encoding before all are tried again.
const TRIAL_GROUPS: u32 = 16;
/// A slower encoding is chosen only if it saves one byte in this many values.
const SAVING_VALUES: usize = 16;

#[derive(Clone, Copy)]
enum Scheme {
    /// No compression: for random ids and blobs, on which zstd would only spend time.
    Raw,
    Zstd(Encoding),
    Dictionary,
}

/// The encodings that a type may take, fastest first.
fn schemes(of: &ColumnDescPtr) -> &'static [Scheme] {
    use Scheme::*;
    match of.physical_type() {
        Type::BYTE_ARRAY if of.converted_type() == ConvertedType::NONE => &[Raw],
        Type::INT32 => &[Zstd(Encoding::DELTA_BINARY_PACKED), Dictionary],
        Type::INT64 => {
            &[Raw, Zstd(Encoding::DELTA_BINARY_PACKED), Zstd(Encoding::PLAIN), Dictionary]
        }
        Type::DOUBLE => &[Zstd(Encoding::BYTE_STREAM_SPLIT), Dictionary],
        Type::FIXED_LEN_BYTE_ARRAY => &[Raw, Zstd(Encoding::PLAIN), Dictionary],
        _ => &[Zstd(Encoding::DELTA_LENGTH_BYTE_ARRAY), Dictionary],
    }
}

pub struct ColumnEncoder {
    descriptor: ColumnDescPtr,
    scheme: Scheme,
    groups_until_trial: u32,
}

struct Chunk {
    bytes: Bytes,
    description: ColumnCloseResult,
}

/// A row group, which takes its columns in order.
pub struct RowGroupWriter<'a> {
    writer: SerializedRowGroupWriter<'a, File>,
    columns: IterMut<'a, ColumnEncoder>,
}

impl<'a> RowGroupWriter<'a> {
    pub fn new(
        writer: SerializedRowGroupWriter<'a, File>,
        columns: &'a mut [ColumnEncoder],
    ) -> Self {
        Self { writer, columns: columns.iter_mut() }
    }

    pub fn required<T: DataType>(&mut self, values: &[T::T]) -> Result<()> {
        self.add::<T>(values, None)
    }

    pub fn optional<T: DataType>(
        &mut self,
        rows: impl ExactSizeIterator<Item = Option<T::T>>,
    ) -> Result<()> {
        let mut values = Vec::with_capacity(rows.len());
        let present = rows.map(|row| i16::from(row.map(|value| values.push(value)).is_some()));
        let present = Vec::from_iter(present);
        self.add::<T>(&values, Some(&present))
    }

    fn add<T: DataType>(&mut self, values: &[T::T], present: Option<&[i16]>) -> Result<()> {
        // Closing the group fails if the columns do not fit the schema.
        let Some(column) = self.columns.next() else { return Ok(()) };
        let Chunk { bytes, description } = column.encode::<T>(values, present)?;
        self.writer.append_column(&bytes, description)
    }

    pub fn close(self) -> Result<()> {
        self.writer.close().map(drop)
    }
}

impl ColumnEncoder {
    pub fn new(descriptor: ColumnDescPtr) -> Self {
        Self { scheme: schemes(&descriptor)[0], descriptor, groups_until_trial: 0 }
    }

    fn encode<T: DataType>(&mut self, values: &[T::T], present: Option<&[i16]>) -> Result<Chunk> {
        // A column of NULLs would tell nothing about the encodings.
        if self.groups_until_trial > 0 || values.is_empty() {
            self.groups_until_trial = self.groups_until_trial.saturating_sub(1);
            return self.encode_in::<T>(self.scheme, values, present);
        }
        let schemes = schemes(&self.descriptor);
        let mut best = self.encode_in::<T>(schemes[0], values, present)?;
        (self.scheme, self.groups_until_trial) = (schemes[0], TRIAL_GROUPS - 1);
        for &scheme in &schemes[1..] {
            let chunk = self.encode_in::<T>(scheme, values, present)?;
            if chunk.bytes.len() + values.len() / SAVING_VALUES < best.bytes.len() {
                (best, self.scheme) = (chunk, scheme);
            }
        }
        Ok(best)
    }

    fn encode_in<T: DataType>(
        &self,
        scheme: Scheme,
        values: &[T::T],
        present: Option<&[i16]>,
    ) -> Result<Chunk> {
        let (encoding, compression) = match scheme {
            Scheme::Raw => (Encoding::PLAIN, Compression::UNCOMPRESSED),
            Scheme::Zstd(encoding) => (encoding, Compression::ZSTD(Default::default())),
            // Past a mebibyte, a dictionary gives way to this encoding.
            Scheme::Dictionary => (Encoding::PLAIN, Compression::ZSTD(Default::default())),
        };
        // Minimum and maximum are kept only for time and stream, which prune groups and are never
        // NULL.
        let statistics =
            if present.is_none() { EnabledStatistics::Chunk } else { EnabledStatistics::None };
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(matches!(scheme, Scheme::Dictionary))
            .set_encoding(encoding)
            .set_compression(compression)
            .set_statistics_enabled(statistics)
            .set_offset_index_disabled(true)
            .set_data_page_row_count_limit(usize::MAX);
        let mut sink = TrackedWrite::new(Vec::new());
        let pages = Box::new(SerializedPageWriter::new(&mut sink));
        let mut writer = ColumnWriterImpl::<T>::new(
            self.descriptor.clone(),
            Arc::new(properties.build()),
            pages,
        );
        writer.write_batch(values, present, None)?;
        let description = writer.close()?;
        Ok(Chunk { bytes: sink.into_inner()?.into(), description })
    }
}
