//! A run of one signal's rows, as a query sees it. It never changes: a commit makes a new one.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::database::{Condition, Read, Reader};
use super::derived::sieve::Sieve;
use super::derived::{Segment, Sidecar};
use super::files::{self, At};
use super::intervals::Intervals;
use super::zones::{self, Zone};
use super::{Context, tables};
use crate::model::{Batch, Column, Columns, Nanos, RowId, Signal, Stream};
use crate::storage::Fault;

const MANIFEST_FILE: &str = "partition.json";

/// What the catalog knows of a partition without opening it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub first_row: RowId,
    pub rows: u32,
    /// Rows are read, and derived data points at them, in blocks of this many.
    pub block_rows: u32,
    /// The size of its columns and streams in memory.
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

    pub fn write(&self, dir: &Path) -> Result<(), Fault> {
        let path = dir.join(MANIFEST_FILE);
        fs::write(&path, serde_json::to_string(self).at(&path)? + "\n").at(&path)
    }

    fn read(dir: &Path) -> Result<Self, Fault> {
        let path = dir.join(MANIFEST_FILE);
        serde_json::from_slice(&fs::read(&path).at(&path)?).at(&path)
    }
}

/// A partition's directory. Once retired, it is deleted when its last reader lets go.
pub struct Directory {
    pub path: PathBuf,
    retired: AtomicBool,
}

impl Directory {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, retired: AtomicBool::new(false) })
    }

    pub fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if *self.retired.get_mut()
            && let Err(fault) = files::remove(&self.path)
        {
            tracing::warn!("cannot delete a replaced partition; the next start will: {fault}");
        }
    }
}

#[derive(Clone)]
pub struct Partition {
    pub signal: Signal,
    pub manifest: Manifest,
    pub state: State,
    /// Before `dir`, so that the files are closed before they are deleted.
    pub reader: Arc<dyn Reader>,
    pub dir: Arc<Directory>,
}

#[derive(Clone)]
pub enum State {
    /// It takes writes, or waits to be sealed. What is derived from its rows is in memory.
    Open {
        streams: Arc<Vec<Arc<Stream>>>,
        zones: Arc<Vec<Zone>>,
        segments: Arc<Vec<Segment>>,
    },
    Sealed {
        serial: u64,
        cache: Arc<Cache>,
        disk_bytes: u64,
    },
}

impl Partition {
    pub fn open_sealed(context: &Context, signal: Signal, dir: PathBuf) -> Result<Self, Fault> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            signal,
            manifest: Manifest::read(&dir)?,
            state: State::Sealed {
                serial: SERIAL.fetch_add(1, Ordering::Relaxed),
                cache: context.cache.clone(),
                disk_bytes: files::size_of_all_in(&dir),
            },
            reader: context.database.open_sealed(&dir),
            dir: Directory::new(dir),
        })
    }

    pub fn disk_bytes(&self) -> u64 {
        match self.state {
            State::Open { .. } => files::size_of_all_in(&self.dir.path),
            State::Sealed { disk_bytes, .. } => disk_bytes,
        }
    }

    /// Names this partition in a fault.
    pub fn blame<T>(&self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        outcome.at(&self.dir.path)
    }

    pub fn streams(&self) -> Result<Arc<Vec<Arc<Stream>>>, Fault> {
        match &self.state {
            State::Open { streams, .. } => Ok(streams.clone()),
            State::Sealed { serial, cache, .. } => {
                self.blame(cache.interner.streams_of(*serial, self.signal, &*self.reader))
            }
        }
    }

    pub fn zones(&self) -> Result<Arc<Vec<Zone>>, Fault> {
        match &self.state {
            State::Open { zones, .. } => Ok(zones.clone()),
            State::Sealed { serial, cache, .. } => cache.get((*serial, zones::SECTION), || {
                let zones: Option<Vec<Zone>> =
                    self.blame(self.sidecar()?.section(zones::SECTION))?;
                let whole = zones.filter(|zones| zones.len() == self.manifest.blocks() as usize);
                let zones = self.blame(whole.ok_or(Fault::new("its zones do not fit its rows")))?;
                let bytes = zones.len() * 3 * size_of::<Zone>();
                Ok((zones, bytes))
            }),
        }
    }

    /// A sealed partition's derived data.
    pub fn sidecar(&self) -> Result<Arc<Sidecar>, Fault> {
        let State::Sealed { serial, cache, .. } = &self.state else {
            return self.blame(Err(Fault::new("it is not sealed")));
        };
        cache.get((*serial, "sidecar"), || {
            let sidecar = self.blame(Sidecar::load(&self.dir.path))?;
            let bytes = sidecar.bytes();
            Ok((sidecar, bytes))
        })
    }

    /// In order, from the first block. A head's last blocks are in none.
    pub fn segments(&self) -> Result<Arc<Vec<Segment>>, Fault> {
        Ok(match &self.state {
            State::Open { segments, .. } => segments.clone(),
            State::Sealed { .. } => Arc::new(vec![Segment {
                blocks: 0..self.manifest.blocks(),
                sidecar: self.sidecar()?,
            }]),
        })
    }

    /// The rows at `positions` that meet `conditions`, with `time`, `stream` and `columns`.
    pub fn read(
        &self,
        streams: &Arc<Vec<Arc<Stream>>>,
        columns: Columns,
        positions: Vec<Range<u32>>,
        conditions: Vec<Condition>,
    ) -> Result<Batch, Fault> {
        let wanted = columns | Columns::of(&[Column::Time, Column::Stream]);
        let columns = self.signal.columns().iter().copied();
        let columns: Vec<_> = columns.filter(|column| wanted.contains(*column)).collect();
        let fields = columns.iter().copied().map(tables::field_of).collect();
        let read = Read { table: tables::rows(self.signal), fields, positions, conditions };
        let rows = self.reader.read(&read).at(&self.dir.path)?;
        tables::batch(rows, &columns, self.manifest.first_row, streams).at(&self.dir.path)
    }

    /// Every row, whole, in pieces small enough to hold twice.
    pub fn pieces(
        &self,
        streams: &Arc<Vec<Arc<Stream>>>,
    ) -> impl Iterator<Item = Result<Batch, Fault>> {
        let Manifest { rows, block_rows, .. } = self.manifest;
        // A share of the partition, so that wide rows come in fewer.
        let piece_rows = block_rows * (self.manifest.blocks() / 16).clamp(1, 8);
        (0..rows).step_by(piece_rows as usize).map(move |start| {
            let positions = start..rows.min(start + piece_rows);
            let piece = self.read(streams, Columns::ALL, vec![positions.clone()], Vec::new())?;
            let whole = piece.len() == positions.len();
            if whole { Ok(piece) } else { Err("rows are missing").at(&self.dir.path) }
        })
    }
}
