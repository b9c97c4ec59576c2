//! Copies of a store that are kept elsewhere: backups and replicas.
//!
//! Both are an *archive*: an index, sealed partitions as they are, and bundles of the commits that
//! are not yet sealed. `docs/format.md` gives the layout.

mod backup;
mod bundle;
mod erasing;
mod index;
mod leftovers;
mod lifetime;
mod location;
mod reader;
mod replicator;
mod uploader;

pub use self::backup::{Backup, back_up};
pub use self::index::ArchiveKind;
pub use self::location::{Address, Location};
pub use self::reader::{Archive, ReadStep};
pub use self::replicator::{Replica, ReplicaStatus, Replication, Replicator};
use crate::storage::{Corruption, OpenError, StorageError};

/// A failure of a backup, a replica or a restore. Except for `Store`, each message continues a
/// sentence that begins with the archive's address.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be used: {0}")]
    Unusable(String),
    #[error("holds no backup or replica; give the directory or prefix that has `archive.json`")]
    NoArchive,
    #[error("holds other files, and no backup or replica; choose an empty or new place")]
    Foreign,
    #[error("holds a {0}, which this would change; choose another place")]
    OtherKind(ArchiveKind),
    #[error(
        "belongs to another store, and is left as it is; restore from it, or choose another place"
    )]
    OtherStore,
    #[error(
        "holds rows that this store never had, and is left as it is; restore from it, or choose \
         another place"
    )]
    Diverged,
    #[error("was changed by another process meanwhile; try again")]
    Changed,
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Format(OpenError),
    /// An error of the store that is being copied or filled.
    #[error(transparent)]
    Store(#[from] StorageError),
}

impl Error {
    /// Spells the error as a whole sentence.
    pub fn at(&self, address: &Address) -> String {
        match self {
            Self::Store(error) => error.to_string(),
            _ => format!("{address} {self}"),
        }
    }

    fn missing(key: &str) -> Self {
        Self::Damaged(format!("{key} is missing"))
    }
}

impl From<Corruption> for Error {
    fn from(corruption: Corruption) -> Self {
        Self::Damaged(corruption.to_string())
    }
}
