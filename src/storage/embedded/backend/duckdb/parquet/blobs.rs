//! Writes blobs as a Parquet file in which each can also be read by its offset alone.
//!
//! A row group is one plain page with no compression, so it ends with its blobs, each after its
//! length in four bytes.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::storage::StorageError;
use crate::storage::embedded::backend::database::BlobFile;

const LENGTH_BYTES: usize = 4;

pub struct ParquetBlobs(SerializedFileWriter<File>);

impl ParquetBlobs {
    pub fn create(path: &Path) -> Result<Self, ParquetError> {
        let schema = parse_message_type("message packed { required binary packed; }")?;
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_encoding(Encoding::PLAIN)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_data_page_size_limit(usize::MAX)
            .set_data_page_row_count_limit(usize::MAX);
        let properties = Arc::new(properties.build());
        SerializedFileWriter::new(File::create(path)?, Arc::new(schema), properties).map(Self)
    }
}

impl BlobFile for ParquetBlobs {
    fn append(&mut self, blobs: &[Bytes]) -> Result<Vec<u64>, StorageError> {
        let mut group = self.0.next_row_group()?;
        while let Some(mut column) = group.next_column()? {
            let values = Vec::from_iter(blobs.iter().cloned().map(ByteArray::from));
            column.typed::<ByteArrayType>().write_batch(&values, None, None)?;
            column.close()?;
        }
        group.close()?;
        let size: usize = blobs.iter().map(|blob| LENGTH_BYTES + blob.len()).sum();
        let mut end = self.0.bytes_written() - size;
        let offset = |blob: &Bytes| {
            end += LENGTH_BYTES + blob.len();
            (end - blob.len()) as u64
        };
        Ok(blobs.iter().map(offset).collect())
    }

    fn finish(self: Box<Self>) -> Result<(), StorageError> {
        Ok(self.0.close().map(drop)?)
    }
}
