//! Opens a data directory: to serve it, fill it, convert it or check it.

use std::path::Path;
use std::sync::Arc;

use super::backend::database::Database;
use super::backend::sqlite::Sqlite;
use super::backup::new_store::NewStore;
use super::context::Context;
use super::disk::data_dir::DataDir;
use super::disk::settings::SettingsFile;
use super::engine::Embedded;
use super::tools::convert::Conversion;
use crate::storage::{
    EngineKind, Finding, Identity, OpenError, Options, SettingsStore, StorageEngine, StorageError,
};

/// Opens or creates the store, and recovers from any crash.
pub fn open(options: &Options) -> Result<Arc<dyn StorageEngine>, OpenError> {
    let dir = DataDir::lock(&options.data_dir)?;
    let identity = match (dir.identity.clone(), options.engine) {
        (Some(Identity { engine: stored, .. }), Some(asked)) if stored != asked => {
            return Err(OpenError::WrongEngine { stored, asked });
        }
        (Some(identity), _) => identity.upgraded(),
        (None, asked) => Identity::new(asked.unwrap_or(EngineKind::DEFAULT), Vec::new())?,
    };
    dir.settings().verify().map_err(OpenError::DamagedSettings)?;
    let database = database(identity.engine, options, &dir)?;
    dir.write_identity(&identity)?;
    Ok(Arc::new(Embedded::open(Context::new(dir, identity, database, options))?))
}

/// Opens a store's settings, which a server may have open too.
pub fn open_settings(dir: &Path) -> Result<Arc<dyn SettingsStore>, OpenError> {
    DataDir::identity_of(dir)?.ok_or(OpenError::NoStore)?;
    Ok(Arc::new(SettingsFile::in_dir(dir)))
}

/// Whether `dir` is a data directory.
pub fn is_store(dir: &Path) -> bool {
    matches!(DataDir::identity_of(dir), Ok(Some(_)))
}

/// Starts a store in an empty directory, to be filled with another's rows.
pub fn create(options: &Options, identity: Identity) -> Result<NewStore, OpenError> {
    let dir = match DataDir::lock(&options.data_dir) {
        Ok(DataDir { identity: Some(_), .. }) | Err(OpenError::Foreign | OpenError::Locked) => {
            return Err(OpenError::NotEmpty);
        }
        dir => dir?,
    };
    let database = database(identity.engine, options, &dir)?;
    Ok(NewStore::create(Context::new(dir, identity, database, options))?)
}

pub fn open_to_convert(options: &Options) -> Result<Conversion, OpenError> {
    Ok(Conversion::open(existing(options, false)?)?)
}

/// Verifies a store that is not open. With `repair`, it rebuilds what it can and quarantines the
/// rest.
pub fn check(
    options: &Options,
    repair: bool,
    report: &mut dyn FnMut(Finding),
) -> Result<(), OpenError> {
    Ok(super::tools::check::check(&existing(options, repair)?, repair, report)?)
}

/// Opens a store for a tool. One that `will_write` partitions raises the store's format.
fn existing(options: &Options, will_write: bool) -> Result<Context, OpenError> {
    let identity = DataDir::identity_of(&options.data_dir)?.ok_or(OpenError::NoStore)?;
    let dir = DataDir::lock(&options.data_dir)?;
    let (database, identity) = (database(identity.engine, options, &dir)?, identity.upgraded());
    if will_write {
        dir.write_identity(&identity)?;
    }
    Ok(Context::new(dir, identity, database, options))
}

#[cfg_attr(not(feature = "duckdb"), expect(unused_variables))]
pub fn database(
    kind: EngineKind,
    options: &Options,
    dir: &DataDir,
) -> Result<Box<dyn Database>, OpenError> {
    match kind {
        EngineKind::Sqlite => Ok(Box::new(Sqlite::new(options))),
        #[cfg(feature = "duckdb")]
        EngineKind::Duckdb => {
            Ok(Box::new(super::backend::duckdb::DuckDb::new(options, &dir.spill())?))
        }
        #[cfg(not(feature = "duckdb"))]
        EngineKind::Duckdb => Err(OpenError::NotBuilt),
        EngineKind::Clickhouse => {
            Err(StorageError::new("ClickHouse keeps no data directory").into())
        }
    }
}
