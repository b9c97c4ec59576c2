//! DuckDB as a partition's database: the head is an attached file, and a sealed table is Parquet.
//!
//! The main database is in memory and holds nothing, because a failed write invalidates only an
//! attached file, where it would take down a main one.

mod parquet;
mod read;
mod write;

use std::path::Path;
use std::sync::Arc;

use duckdb::{Config, Connection};
use parking_lot::Mutex;

use self::parquet::ParquetFiles;
use self::read::SealedReader;
use self::write::AttachedWriter;
use super::partitioned::database::{Database, Loader, Reader, Table, Writer};
use super::{Fault, Options};

pub struct DuckDb {
    pool: Arc<Pool>,
    version: String,
}

/// The one instance, and the connections to it that readers share.
struct Pool {
    root: Mutex<Connection>,
    idle: Mutex<Vec<Connection>>,
}

impl DuckDb {
    pub fn new(options: &Options, scratch: &Path) -> Result<Self, Fault> {
        let settings = [
            // Each call runs on its caller's thread. Queries and sealing bring their own.
            ("threads", "1"),
            ("async_threads", "0"),
            // Its buffers have an allocator of their own, which otherwise keeps them when idle.
            ("allocator_background_threads", "true"),
            ("memory_limit", &format!("{}B", options.database_bytes)),
            ("temp_directory", path_text(&scratch.join("spill"))?),
            ("autoinstall_known_extensions", "false"),
            ("autoload_known_extensions", "false"),
            ("allow_community_extensions", "false"),
            // A checkpoint stalls a commit for up to a second, and sealing makes it pointless.
            ("checkpoint_threshold", "1TB"),
            ("enable_external_file_cache", "false"),
            // Trace ids come back as 16 bytes, not as text.
            ("arrow_lossless_conversion", "true"),
        ]
        .into_iter()
        .try_fold(Config::default(), |config, (key, value)| config.with(key, value))?;
        let root = Connection::open_in_memory_with_flags(settings)?;
        root.execute_batch("PRAGMA disable_checkpoint_on_shutdown")?;
        // Parsing a file's footer takes longer than reading a block. The cache is within the limit.
        root.execute_batch("SET GLOBAL parquet_metadata_cache = true")?;
        let version = root.version()?.trim_start_matches('v').to_owned();
        let pool = Pool { root: Mutex::new(root), idle: Mutex::default() };
        Ok(Self { pool: Arc::new(pool), version })
    }
}

impl Pool {
    fn connect(&self) -> Result<Connection, Fault> {
        Ok(self.root.lock().try_clone()?)
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, Fault> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| self.connect(), Ok)?;
        let result = work(&connection)?;
        self.idle.lock().push(connection);
        Ok(result)
    }
}

impl Database for DuckDb {
    fn version(&self) -> String {
        self.version.clone()
    }

    fn open_head(&self, dir: &Path, tables: &'static [Table]) -> Result<Box<dyn Writer>, Fault> {
        Ok(Box::new(AttachedWriter::open(&self.pool, &dir.join("head.duckdb"), tables)?))
    }

    fn create_sealed(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Loader>, Fault> {
        Ok(Box::new(ParquetFiles::create(dir, tables)?))
    }

    fn open_sealed(&self, dir: &Path) -> Arc<dyn Reader> {
        Arc::new(SealedReader { pool: self.pool.clone(), dir: dir.to_owned() })
    }
}

/// DuckDB takes a `?` for the start of a URL's query, and would put a file's log somewhere else.
fn path_text(path: &Path) -> Result<&str, Fault> {
    let text = path.to_str().filter(|text| !text.contains('?'));
    text.ok_or_else(|| Fault::new("DuckDB needs a path in UTF-8 without a `?`; choose another"))
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl From<duckdb::Error> for Fault {
    fn from(error: duckdb::Error) -> Self {
        Self::new(error)
    }
}
