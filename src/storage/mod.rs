//! Where telemetry is kept: the [`StorageEngine`] contract, and the engines that meet it.

mod aggregate;
mod backup_source;
mod blocks;
pub mod checksummed;
#[cfg(feature = "clickhouse")]
pub mod clickhouse;
mod embedded;
mod engine;
mod erasure;
mod error;
mod identity;
pub mod ids;
mod memory;
mod notice;
mod options;
pub mod permissions;
mod repeats;
mod retention;
mod select;
mod settings;
mod status;
mod traces;
mod usage;
mod versions;

pub use self::backup_source::{
    BackupSource, Contents, CopySink, Fetch, Frame, ReplicaSource, SignalContents, SourcePartition,
};
pub use self::embedded::{
    Conversion, Corruption, NewStore, PartitionFiles, VerifiedFrame, check, create, hand_back,
    is_store, open, open_settings, open_to_convert, partition_name,
};
pub use self::engine::{Maintenance, StorageEngine};
pub use self::erasure::{ERASURES, Edit, Eraser, Erasure};
pub use self::error::{ErrorKind, OpenError, ReadError, StorageError, WriteError};
pub use self::identity::{Identity, random_name, random_secret};
pub use self::memory::MemoryReservation;
pub use self::options::{Durability, EngineKind, Options};
pub use self::retention::{Limit, Policy, Retention};
pub use self::settings::{ChangeError, Document, RESTORED, SettingsStore, Version, check_name};
pub use self::status::{Damage, Finding, History, Status, Verdict};
pub use self::usage::Usage;
