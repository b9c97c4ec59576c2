//! A sealed partition's tables as Parquet files, which DuckDB and other tools can open.

mod blobs;
mod column;
mod read;
mod schema;
mod write;

use parquet::errors::ParquetError;

pub use self::blobs::ParquetBlobs;
pub use self::read::ParquetReader;
pub use self::write::ParquetFiles;
use crate::storage::StorageError;

impl From<ParquetError> for StorageError {
    fn from(error: ParquetError) -> Self {
        Self::new(error)
    }
}
