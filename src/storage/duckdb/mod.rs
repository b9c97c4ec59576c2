//! DuckDB as a partition's database: the head is an attached file, and a sealed table is Parquet.

mod parquet;
mod pool;
mod read;
mod succession;
mod write;

use std::path::Path;
use std::sync::Arc;

use self::parquet::ParquetFiles;
use self::pool::Pool;
use self::read::SealedReader;
use self::succession::Succession;
use self::write::AttachedWriter;
use super::partitioned::database::{Database, Loader, Reader, Table, Writer};
use super::{Fault, Options};

/// As DuckDB counts them. Fewer take no more memory than a second instance would.
const FOOTER_BYTES_AT_REST: u64 = 2 << 20;

pub struct DuckDb {
    pools: Arc<Succession>,
    version: String,
}

impl DuckDb {
    pub fn new(options: &Options, spill: &Path) -> Result<Self, Fault> {
        let pools = Arc::new(Succession::new(options.database_bytes, spill)?);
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

    fn open_head(&self, dir: &Path, tables: &'static [Table]) -> Result<Box<dyn Writer>, Fault> {
        let (pool, file) = (self.pools.for_a_head()?, dir.join(self.head_file()));
        Ok(Box::new(AttachedWriter::open(&pool, &file, tables)?))
    }

    fn create_sealed(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Loader>, Fault> {
        Ok(Box::new(ParquetFiles::create(dir, tables)?))
    }

    fn open_sealed(&self, dir: &Path) -> Arc<dyn Reader> {
        Arc::new(SealedReader { pools: self.pools.clone(), dir: dir.to_owned() })
    }

    fn start_afresh(&self) -> Result<bool, Fault> {
        self.pools.renew_if_footers_exceed(FOOTER_BYTES_AT_REST)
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
