//! SQLite as a partition's database: one file, in WAL mode while it is the head.

mod read;
mod vfs;
mod write;

use std::path::Path;
use std::sync::Arc;

use self::read::{FILE_NAME, SealedReader};
use self::write::{FileLoader, FileWriter, Settings};
use super::database::{Database, Loader, Reader, Table, Writer};
use crate::model::Signal;
use crate::storage::embedded::disk::sealed_files::SealedFiles;
use crate::storage::{ErrorKind, Options, StorageError};

pub struct Sqlite {
    settings: Settings,
}

impl Sqlite {
    pub fn new(options: &Options) -> Self {
        let caps = Signal::ALL.map(|signal| options.retention.partition_bytes_max(signal));
        let partition_bytes = caps.into_iter().fold(options.partition_bytes as u64, u64::min);
        let log_bytes = (partition_bytes / 4).clamp(256 << 10, 16 << 20);
        Self { settings: Settings { durability: options.durability, log_bytes } }
    }
}

impl Database for Sqlite {
    fn version(&self) -> String {
        rusqlite::version().to_owned()
    }

    fn head_file(&self) -> &'static str {
        FILE_NAME
    }

    fn log_file(&self) -> &'static str {
        "data.sqlite-wal"
    }

    fn open_head(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Writer>, StorageError> {
        Ok(Box::new(FileWriter::open(dir.join(FILE_NAME), tables, self.settings)?))
    }

    fn create_sealed(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Loader>, StorageError> {
        Ok(Box::new(FileLoader::create(&dir.join(FILE_NAME), tables)?))
    }

    fn open_sealed(&self, files: Arc<SealedFiles>) -> Arc<dyn Reader> {
        Arc::new(SealedReader(files))
    }
}

impl From<rusqlite::Error> for StorageError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::*;
        Self::new(&error).of_kind(match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => ErrorKind::Corruption,
            Some(DiskFull) => ErrorKind::DiskFull,
            Some(OutOfMemory) => ErrorKind::OutOfMemory,
            _ => ErrorKind::Other,
        })
    }
}
