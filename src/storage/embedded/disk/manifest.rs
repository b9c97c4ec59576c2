//! What the catalog knows of a partition without opening it, and the file that records that.

use std::fs;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::At;
use super::intervals::Intervals;
use super::inventory::Inventory;
use super::reach::Reach;
use super::services::Services;
use crate::model::{Nanos, RowId, TimeRange};
use crate::storage::identity::FORMAT;
use crate::storage::versions::Versions;
use crate::storage::{Identity, StorageError, checksummed};

pub const FILE_NAME: &str = "partition.json";

/// The arrival time of the rows from `first_row` up to the next commit's.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub first_row: RowId,
    pub arrival: Nanos,
}

/// When the row `id` arrived, given its partition's commits.
pub fn arrival_of(commits: &[Commit], id: RowId) -> Nanos {
    let later = commits.partition_point(|commit| commit.first_row <= id);
    commits.get(later.saturating_sub(1)).map_or(0, |commit| commit.arrival)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub first_row: RowId,
    pub rows: u32,
    /// How many rows have been taken out. The others have moved up, so its last ids are unused.
    #[serde(default)]
    pub deleted: u64,
    /// Whether a cap has taken out some services' rows. A replica keeps its fuller copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub thinned: bool,
    #[serde(default)]
    pub services: Services,
    /// The rows in a block, which is the unit that queries read and the index points at.
    pub block_rows: u32,
    /// The rough size of the columns and streams in memory. It only guides merges and budgets.
    pub bytes: usize,
    /// The part of `bytes` that the streams take.
    pub stream_bytes: usize,
    pub first_arrival: Nanos,
    pub last_arrival: Nanos,
    pub times: Intervals,
    /// How far its spans reach. Other signals have none, and neither has format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    /// Whether it holds points as chunks, or spans or logs as packed columns. Heads do not, nor does
    /// format 1, nor SQLite's spans and logs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub packed: bool,
    /// How often the partition has been rewritten under the same ids. A higher generation replaces
    /// a lower one.
    #[serde(default)]
    pub generation: u32,
    /// The versions of the rules by which its derived data was computed.
    #[serde(default)]
    pub derived: Versions,
    /// The Bloom filter of some earlier partitions, if this one holds one.
    #[serde(rename = "sieve", skip_serializing_if = "Option::is_none")]
    pub bloom_filter: Option<BloomFilter>,
}

/// The shape of a Bloom filter file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BloomFilter {
    /// The checksum of each member's derived data, which a repair may write anew with other terms.
    pub members: Vec<String>,
    pub buckets: u32,
}

#[derive(Serialize, Deserialize)]
struct Description {
    /// The manifest's own format version, as partitions are copied between stores and outlast
    /// upgrades.
    format: u32,
    #[serde(flatten)]
    manifest: Manifest,
    files: Inventory,
}

/// The name of a sealed partition's directory, in a store and in an archive.
pub fn partition_name(Range { start, end }: &Range<RowId>, generation: u32) -> String {
    let suffix = if generation == 0 { String::new() } else { format!(".{generation}") };
    format!("{start:020}-{end:020}{suffix}")
}

impl Manifest {
    pub fn name(&self) -> String {
        partition_name(&self.row_ids(), self.generation)
    }

    pub fn row_ids(&self) -> Range<RowId> {
        self.first_row..self.first_row + RowId::from(self.rows) + self.deleted
    }

    pub fn arrivals(&self) -> TimeRange {
        TimeRange::at(self.first_arrival).hull(TimeRange::at(self.last_arrival))
    }

    pub fn blocks(&self) -> u32 {
        self.rows.div_ceil(self.block_rows)
    }

    pub fn positions_of(&self, blocks: Range<u32>) -> Range<u32> {
        blocks.start * self.block_rows..self.rows.min(blocks.end * self.block_rows)
    }

    /// How far its spans may reach. If that was not recorded, they ended before they arrived.
    pub fn reach_bound(&self) -> Reach {
        self.reach.unwrap_or_else(|| {
            let arrival = TimeRange::at(self.last_arrival);
            let times = self.times.within(TimeRange::ALL).fold(arrival, TimeRange::hull);
            Reach { last_end: times.to, thrown: Some(times), delay: times.length() }
        })
    }

    pub fn set_stream_bytes(&mut self, stream_bytes: usize) {
        (self.bytes, self.stream_bytes) =
            (self.bytes - self.stream_bytes + stream_bytes, stream_bytes);
    }

    pub fn set_arrivals(&mut self, commits: &[Commit]) {
        self.first_arrival = commits.first().map_or(0, |commit| commit.arrival);
        self.last_arrival = commits.iter().map(|commit| commit.arrival).max().unwrap_or(0);
    }

    pub fn write(&self, files: Inventory, dir: &Path) -> Result<(), StorageError> {
        let path = dir.join(FILE_NAME);
        let text =
            checksummed::encode(&Description { format: FORMAT, manifest: self.clone(), files });
        fs::write(&path, text.map_err(StorageError::new)?).at(&path)
    }

    pub fn read(dir: &Path) -> Result<(Self, Inventory), StorageError> {
        Self::parse(&fs::read(dir.join(FILE_NAME)).at(Path::new(FILE_NAME))?)
    }

    pub fn parse(text: &[u8]) -> Result<(Self, Inventory), StorageError> {
        let name = Path::new(FILE_NAME);
        let json = checksummed::decode(text).at(name)?;
        Identity::check_format(json.as_bytes())
            .map_err(|newer| StorageError::new(format!("it {newer}")))?;
        let Description { manifest, files, .. } =
            serde_json::from_str(json).map_err(StorageError::corruption).at(name)?;
        Ok((manifest, files))
    }
}
