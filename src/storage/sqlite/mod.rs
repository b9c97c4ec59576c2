//! SQLite as a partition's database: one file, in WAL mode while it is the head.

mod read;
mod write;

use std::path::Path;
use std::sync::Arc;

use self::read::{HeadReader, SealedReader};
use self::write::{FileLoader, FileWriter};
use super::partitioned::database::{Database, Loader, Reader, Table, Writer};
use super::{Durability, Fault, Options};

const FILE_NAME: &str = "data.sqlite";

pub struct Sqlite {
    durability: Durability,
}

impl Sqlite {
    pub fn new(options: &Options) -> Self {
        Self { durability: options.durability }
    }
}

impl Database for Sqlite {
    fn version(&self) -> String {
        rusqlite::version().to_owned()
    }

    fn open_head(&self, dir: &Path, tables: &'static [Table]) -> Result<Box<dyn Writer>, Fault> {
        Ok(Box::new(FileWriter::open(dir.join(FILE_NAME), tables, self.durability)?))
    }

    fn create_sealed(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Loader>, Fault> {
        Ok(Box::new(FileLoader::create(&dir.join(FILE_NAME), tables)?))
    }

    fn open_sealed(&self, dir: &Path) -> Arc<dyn Reader> {
        Arc::new(SealedReader::new(&dir.join(FILE_NAME)))
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::new(error)
    }
}
