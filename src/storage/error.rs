//! The ways in which opening, writing and reading a store can fail.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytesize::ByteSize;

use super::EngineKind;
use crate::model::Stopped;

/// A failure of the disk or the database, in words for the operator.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct StorageError {
    pub kind: ErrorKind,
    pub message: String,
}

/// The cause of a [`StorageError`], as far as it decides what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Stored bytes are not as they were written.
    Corruption,
    DiskFull,
    OutOfMemory,
    Other,
}

impl StorageError {
    pub fn new(cause: impl ToString) -> Self {
        Self { kind: ErrorKind::Other, message: cause.to_string() }
    }

    pub fn corruption(cause: impl ToString) -> Self {
        Self::new(cause).of_kind(ErrorKind::Corruption)
    }

    pub fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Runs a background job, and turns a panic into an error. It is then reported and retried like
    /// any other, where it would have ended the thread unnoticed.
    pub fn catch_panic<T, E: From<Self>>(job: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| {
            Err(Self::new("it met a bug; report this, with the server's log").into())
        })
    }
}

impl From<io::Error> for StorageError {
    fn from(error: io::Error) -> Self {
        Self::new(&error).of_kind(match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::DiskFull,
            io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Other,
        })
    }
}

impl From<StorageError> for ReadError {
    fn from(error: StorageError) -> Self {
        if error.kind == ErrorKind::OutOfMemory { Self::MemoryShort } else { Self::Storage(error) }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    /// Nothing was stored, and the cause may lie in one of the batches: try them one at a time.
    #[error("the database refused the write: {0}")]
    Refused(StorageError),
    /// The engine cannot write now. The batches may turn out to be stored, but only all together.
    #[error("the database cannot write now: {0}")]
    Unavailable(#[from] StorageError),
    /// The disk is down to its reserve. Nothing was stored, here or in the variants below.
    #[error("the disk is full, but for the {0} that --disk-reserve keeps free")]
    AtReserve(ByteSize),
    #[error("the store is at --max-disk, and what it can remove is still being read or sealed")]
    AtCap,
    /// The write is too large for the cap. Its batches may fit one at a time.
    #[error("the request is too large to store within a --max-disk of {0}")]
    TooLarge(ByteSize),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error(
        "the answer needs more than the {} of memory that a query may take; narrow \
         the range or the filters, lengthen the step, or raise --memory-limit",
        ByteSize(*.limit as u64)
    )]
    TooLarge { limit: usize },
    #[error(
        "the server is near its --memory-limit, and answers only small queries; retry shortly, or \
         narrow the range or the filters"
    )]
    MemoryShort,
    /// A read met a damaged partition after it had handed over some rows. The next one will not.
    #[error("a damaged partition has just been quarantined; retry")]
    Quarantined,
    /// The database is away, or too busy.
    #[error("{0}; retry shortly")]
    Unavailable(StorageError),
    #[error("cannot read the stored data: {0}")]
    Storage(StorageError),
}

/// A reason why a data directory cannot be opened. Each message is printed after the directory's
/// path.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("is in use by another server; stop that one, or choose another --data-dir")]
    Locked,
    #[error("cannot be written ({0}); mend its permissions, or choose another --data-dir")]
    Unwritable(std::io::Error),
    #[error("holds other files and no Cliffless data; choose an empty or new --data-dir")]
    Foreign,
    #[error("is not empty, and nothing in it will be replaced; choose an empty or new one")]
    NotEmpty,
    #[error(
        "holds part of a restore or a conversion; unless that still runs, delete the directory and \
         run it again"
    )]
    Unfinished,
    #[error("holds no Cliffless data; set --data-dir to a server's")]
    NoStore,
    #[error(
        "holds {stored} data, not {asked}; pass --engine {stored}, or see `cliffless convert --help`",
        stored = .stored.name(),
        asked = .asked.name()
    )]
    WrongEngine { stored: EngineKind, asked: EngineKind },
    #[error("has format {stored}, and this version reads format {known}; upgrade Cliffless")]
    NewerFormat { stored: u32, known: u32 },
    #[error(
        "has damaged settings ({0}); `cliffless check --repair` keeps those that are sound, or \
         restore a backup"
    )]
    DamagedSettings(StorageError),
    #[error("needs DuckDB, which this build leaves out; build with default features")]
    NotBuilt,
    #[error("cannot be opened: {0}")]
    Storage(#[from] StorageError),
}
