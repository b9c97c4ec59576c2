//! What the catalog knows of a partition without opening it, and the file that records that.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::derived::sieve::Sieve;
use super::files::{self, At};
use super::intervals::Intervals;
use super::tables::Commit;
use crate::model::{Nanos, RowId};
use crate::storage::identity::FORMAT;
use crate::storage::{Fault, Identity, checksummed};

pub const FILE_NAME: &str = "partition.json";
pub const WRONG_SIZE: &str = "has the wrong size";
pub const WRONG_CHECKSUM: &str = "does not match its checksum";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub first_row: RowId,
    pub rows: u32,
    /// Rows are read, and derived data points at them, in blocks of this many.
    pub block_rows: u32,
    /// About the size of its columns and streams in memory. It only guides merges and budgets.
    pub bytes: usize,
    /// The streams' share of that.
    pub stream_bytes: usize,
    pub first_arrival: Nanos,
    pub last_arrival: Nanos,
    pub times: Intervals,
    /// Of some partitions before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sieve: Option<Sieve>,
}

/// A sealed partition's other files as they were written, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory(pub BTreeMap<String, Fingerprint>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub bytes: u64,
    pub xxh3: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Sizes,
    Contents,
}

/// A file that is not as it was written.
#[derive(Debug, thiserror::Error)]
#[error("{file} {problem}")]
pub struct Flaw {
    pub file: String,
    pub problem: &'static str,
}

#[derive(Serialize, Deserialize)]
struct Description {
    /// Its own, as partitions are copied between stores, and outlast upgrades.
    format: u32,
    #[serde(flatten)]
    manifest: Manifest,
    files: Inventory,
}

impl Manifest {
    pub fn row_ids(&self) -> Range<RowId> {
        self.first_row..self.first_row + RowId::from(self.rows)
    }

    pub fn blocks(&self) -> u32 {
        self.rows.div_ceil(self.block_rows)
    }

    pub fn positions_of(&self, blocks: Range<u32>) -> Range<u32> {
        blocks.start * self.block_rows..self.rows.min(blocks.end * self.block_rows)
    }

    pub fn set_arrivals(&mut self, commits: &[Commit]) {
        self.first_arrival = commits.first().map_or(0, |commit| commit.arrival);
        self.last_arrival = commits.iter().map(|commit| commit.arrival).max().unwrap_or(0);
    }

    pub fn write(&self, files: Inventory, dir: &Path) -> Result<(), Fault> {
        let path = dir.join(FILE_NAME);
        let text =
            checksummed::encode(&Description { format: FORMAT, manifest: self.clone(), files });
        fs::write(&path, text.at(&path)?).at(&path)
    }

    pub fn read(dir: &Path) -> Result<(Self, Inventory), Fault> {
        Self::parse(&fs::read(dir.join(FILE_NAME)).at(Path::new(FILE_NAME))?)
    }

    pub fn parse(text: &[u8]) -> Result<(Self, Inventory), Fault> {
        let name = Path::new(FILE_NAME);
        let json = checksummed::decode(text).at(name)?;
        Identity::check_format(json.as_bytes()).map_err(|newer| Fault(format!("it {newer}")))?;
        let Description { manifest, files, .. } = serde_json::from_str(json).at(name)?;
        Ok((manifest, files))
    }
}

impl Inventory {
    /// Of every file in `dir`.
    pub fn take(dir: &Path) -> Result<Self, Fault> {
        let entry = |path: std::path::PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Ok((name, Fingerprint::of(&path).at(&path)?))
        };
        files::list(dir)?.into_iter().map(entry).collect::<Result<_, _>>().map(Self)
    }

    /// Fails only for a cause that says nothing of the files, such as too many being open.
    pub fn flaws(&self, dir: &Path, depth: Depth) -> Result<Vec<Flaw>, Fault> {
        let mut flaws = Vec::new();
        for (file, written) in &self.0 {
            let path = dir.join(file);
            let problem = match written.differs(&path, depth) {
                Ok(problem) => problem,
                Err(cause) if cause.kind() == ErrorKind::NotFound => Some("is missing"),
                Err(cause)
                    if cause.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) =>
                {
                    Some("cannot be read from the disk")
                }
                Err(cause) => return Err(cause).at(&path),
            };
            flaws.extend(problem.map(|problem| Flaw { file: file.clone(), problem }));
        }
        Ok(flaws)
    }
}

impl Fingerprint {
    pub fn new(bytes: u64, hasher: &Xxh3) -> Self {
        Self { bytes, xxh3: format!("{:016x}", hasher.digest()) }
    }

    fn of(path: &Path) -> io::Result<Self> {
        let mut hasher = Xxh3::new();
        let mut file = io::BufReader::with_capacity(256 << 10, File::open(path)?);
        Ok(Self::new(io::copy(&mut file, &mut hasher)?, &hasher))
    }

    fn differs(&self, path: &Path, depth: Depth) -> io::Result<Option<&'static str>> {
        Ok(if fs::metadata(path)?.len() != self.bytes {
            Some(WRONG_SIZE)
        } else if depth == Depth::Contents && Self::of(path)? != *self {
            Some(WRONG_CHECKSUM)
        } else {
            None
        })
    }
}
