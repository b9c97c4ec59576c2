//! What an engine reports of its store.

use serde::Serialize;
use utoipa::ToSchema;

use super::notice::Notice;
use super::retention::Extent;
use super::{Durability, Policy, StorageError};
use crate::model::time::{self, DAY, Rfc3339};
use crate::model::{Nanos, PerSignal, Signal};

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = StoreStatus)]
pub struct Status {
    pub engine: &'static str,
    pub engine_version: String,
    pub durability: Durability,
    #[schema(inline)]
    pub rows: PerSignal<u64>,
    /// The store's size on disk, with files that are being written or wait to be deleted.
    pub disk_bytes: u64,
    pub max_disk_bytes: Option<u64>,
    pub free_disk_bytes: Option<u64>,
    /// Ingest stops when no more than this is free.
    pub disk_reserve_bytes: Option<u64>,
    /// The days until the disk is down to its reserve, at the last day's rate. Null if retention or
    /// a cap stops the growth first.
    pub disk_days_left: Option<f64>,
    #[schema(inline)]
    pub history: PerSignal<History>,
    pub damaged: Vec<Damage>,
    pub notices: Vec<Notice>,
    /// When the last background scrub of all sealed files ended.
    pub scrubbed_at: Option<Rfc3339>,
    /// The rows whose derived data follows old rules. Queries read those rows until it is rebuilt.
    #[schema(inline)]
    pub rows_to_rebuild: PerSignal<u64>,
    /// No background work is waiting.
    pub settled: bool,
}

/// What is kept of a signal, and how much may be.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct History {
    pub bytes: u64,
    pub partitions: usize,
    pub oldest_arrival: Option<Rfc3339>,
    /// The days since the oldest row arrived.
    pub days: f64,
    pub retention_days: Option<f64>,
    /// Until when rows are kept beyond the retention that was asked for. `notices` says why.
    pub held_until: Option<Rfc3339>,
    pub max_bytes: Option<u64>,
}

impl History {
    /// Describes a signal whose first row arrived at `oldest`. The caller counts the partitions.
    pub(super) fn new(
        signal: Signal,
        oldest: Option<Nanos>,
        stored: Extent,
        policy: &Policy,
    ) -> Self {
        let retention = policy.retention();
        let days = |nanos: Nanos| nanos as f64 / DAY as f64;
        Self {
            bytes: stored.bytes,
            partitions: 0,
            oldest_arrival: oldest.map(Rfc3339),
            days: oldest.map_or(0.0, |oldest| days((time::now() - oldest).max(0))),
            retention_days: retention.age[signal].map(days),
            held_until: policy.held_until(signal, stored).map(Rfc3339),
            max_bytes: retention.bytes[signal],
        }
    }
}

/// Rows that are stored, but not served.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Damage {
    pub signal: Signal,
    pub partition: String,
    pub from: Rfc3339,
    pub to: Rfc3339,
    pub cause: String,
}

/// The result of checking one partition, or the settings.
#[derive(Debug)]
pub struct Finding {
    pub partition: String,
    pub verdict: Verdict,
}

#[derive(Debug)]
pub enum Verdict {
    Sound {
        rows: u64,
    },
    /// The rows are sound, and what is damaged can be derived from them.
    Repairable(StorageError),
    Repaired(StorageError),
    /// The rows are damaged.
    Lost(StorageError),
    /// The settings were damaged, and only so many of their documents could be kept.
    Salvaged {
        documents: usize,
    },
    /// Some rows before this partition are missing.
    GapBefore {
        missing_rows: u64,
    },
}
