//! Opens the engine that the flags ask for.

use std::sync::Arc;

use bytesize::ByteSize;
use clap::ArgMatches;
use clap::parser::ValueSource;

use crate::cli::store::StoreArgs;
use crate::cli::{Failure, clickhouse, memory};
use crate::storage::{self, EngineKind, Options, SettingsStore, StorageEngine};

const OWN_DISKS: &str = "ClickHouse manages its disks; limit what it keeps with --retention";
const OWN_REPLICAS: &str = "ClickHouse has its own replication and backups";

/// The flags of the embedded engines, each with why it cannot apply to ClickHouse.
const LOCAL_FLAGS: [(&str, &str); 8] = [
    ("data_dir", "nothing is kept on this machine"),
    ("durability", "its tables sync every insert"),
    ("partition_size", "ClickHouse sizes its own parts"),
    ("max_disk", OWN_DISKS),
    ("disk_reserve", OWN_DISKS),
    ("replicate_to", OWN_REPLICAS),
    ("replicate_interval", OWN_REPLICAS),
    ("replica_retention", OWN_REPLICAS),
];

pub fn refuse_local_flags(given: &ArgMatches) -> Result<(), Failure> {
    let is_given = |(id, _): &(&str, _)| match given.value_source(id) {
        Some(ValueSource::CommandLine) => true,
        // The image and the service set the directory for whichever engine.
        Some(ValueSource::EnvVariable) => *id != "data_dir",
        _ => false,
    };
    LOCAL_FLAGS.into_iter().find(is_given).map_or(Ok(()), |(id, reason)| {
        let flag = id.replace('_', "-");
        Err(Failure::new(format!("--{flag} does not apply to --engine clickhouse: {reason}")))
    })
}

pub struct Opened {
    pub engine: Arc<dyn StorageEngine>,
    pub settings: Arc<dyn SettingsStore>,
    /// Where the data is, in words.
    pub place: String,
}

pub fn open(
    clickhouse_url: Option<&str>,
    store: &StoreArgs,
    options: &Options,
) -> Result<Opened, Failure> {
    match clickhouse_url {
        #[cfg(feature = "clickhouse")]
        Some(url) => {
            let (engine, address) = clickhouse::open(url, options)?;
            let failure = |fault| Failure::new(format!("cannot use {address}: {fault}"));
            engine.start_upkeep(options).map_err(failure)?;
            Ok(Opened { settings: engine.settings(), engine: Arc::new(engine), place: address })
        }
        #[cfg(not(feature = "clickhouse"))]
        Some(_) => Err(clickhouse::left_out()),
        None => embedded(store, options),
    }
}

fn embedded(store: &StoreArgs, options: &Options) -> Result<Opened, Failure> {
    let engine = storage::open(options).map_err(|error| store.failure(&error))?;
    if engine.status().engine == EngineKind::Duckdb.name()
        && store.budget().limit < memory::LIMIT_FOR_DUCKDB
    {
        tracing::warn!(
            "DuckDB may exceed a --memory-limit under {}, and refuse queries; raise it, or use \
             --engine sqlite",
            ByteSize(memory::LIMIT_FOR_DUCKDB as u64)
        );
    }
    let dir = store.data_dir.canonicalize().unwrap_or_else(|_| store.data_dir.clone());
    let settings = storage::open_settings(&dir).map_err(|error| store.failure(&error))?;
    Ok(Opened { engine, settings, place: dir.display().to_string() })
}
