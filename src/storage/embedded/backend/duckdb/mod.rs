//! DuckDB as a partition's database: the head is an attached file, and a sealed table is Parquet.

mod attachment;
mod parquet;
mod pool;
mod read;
mod succession;
mod write;

use std::path::Path;
use std::sync::Arc;

use self::parquet::{ParquetBlobs, ParquetFiles, ParquetReader};
use self::succession::Succession;
use self::write::AttachedWriter;
use super::database::{CreateBlobFile, Database, Loader, Reader, Table, Writer};
use crate::storage::embedded::disk::sealed_files::SealedFiles;
use crate::storage::{ErrorKind, Options, StorageError};

pub struct DuckDb {
    pools: Succession,
    version: String,
}

impl DuckDb {
    pub fn new(options: &Options, spill: &Path) -> Result<Self, StorageError> {
        let pools = Succession::new(options.database_bytes, spill)?;
        let version = pools.current().connect()?.version()?.trim_start_matches('v').to_owned();
        Ok(Self { pools, version })
    }
}

impl Database for DuckDb {
    fn version(&self) -> String {
        self.version.clone()
    }

    fn head_file(&self) -> &'static str {
        "head.duckdb"
    }

    fn log_file(&self) -> &'static str {
        "head.duckdb.wal"
    }

    /// DuckDB drops a last entry that is cut short, but gives up at one with a wrong checksum. Only
    /// the text of its error says where that is.
    fn sound_log_bytes(&self, error: &StorageError) -> Option<u64> {
        error.message.split_once("entry at byte position ")?.1.split(' ').next()?.parse().ok()
    }

    fn blob_files(&self) -> Option<CreateBlobFile> {
        Some(|path| Ok(Box::new(ParquetBlobs::create(path)?)))
    }

    fn open_head(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Writer>, StorageError> {
        let (pool, file) = (self.pools.for_a_head()?, dir.join(self.head_file()));
        Ok(Box::new(AttachedWriter::open(&pool, &file, tables)?))
    }

    fn create_sealed(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Loader>, StorageError> {
        Ok(Box::new(ParquetFiles::create(dir, tables)?))
    }

    fn open_sealed(&self, files: Arc<SealedFiles>) -> Arc<dyn Reader> {
        Arc::new(ParquetReader(files))
    }
}

/// DuckDB takes a `?` for the start of a URL's query, and would put a file's log somewhere else.
fn path_text(path: &Path) -> Result<&str, StorageError> {
    let text = path.to_str().filter(|text| !text.contains('?'));
    text.ok_or_else(|| {
        StorageError::new("DuckDB needs a path in UTF-8 without a `?`; choose another")
    })
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl From<duckdb::Error> for StorageError {
    fn from(error: duckdb::Error) -> Self {
        // DuckDB's errors can be told apart only by their text.
        let kinds = [
            ("Corrupt", ErrorKind::Corruption),
            ("No space left", ErrorKind::DiskFull),
            ("Out of Memory", ErrorKind::OutOfMemory),
        ];
        let error = Self::new(error);
        let known = kinds.into_iter().find(|(text, _)| error.message.contains(text));
        error.of_kind(known.map_or(ErrorKind::Other, |(_, kind)| kind))
    }
}
