//! A partition, as a query sees it: consecutive rows of one signal. The value never changes, and
//! each commit makes a new one.

pub mod checksum;
pub mod columns;
pub mod dictionary;
pub mod head_index;
pub mod points;
pub mod segments;
pub mod tables;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use self::columns::PackedRows;
use self::head_index::HeadIndex;
use self::points::SealedPoints;
use self::segments::Segment;
use super::backend::database::{Condition, Reader};
use super::context::Context;
use super::disk::directory::Directory;
use super::disk::files::At;
use super::disk::inventory::{Corruption, Depth, Inventory};
use super::disk::listing::ListedPartition;
use super::disk::manifest::Manifest;
use super::disk::marker;
use super::disk::sealed_files::SealedFiles;
use super::disk::sidecar::{SIDECAR_FILE, Sidecar};
use super::index::widths::{self, Widths};
use super::index::zones::{self, Zone};
use crate::model::{Batch, Columns, RowId, Signal, Stream, StreamTable, TimeRange};
use crate::storage::{Edit, Erasure, ErrorKind, StorageError, versions};

#[derive(Clone)]
pub struct Partition {
    pub signal: Signal,
    pub manifest: Manifest,
    pub state: State,
    /// The erasures that its files still wait for. A read must make their edits in each row.
    pub erasures: Vec<Arc<Erasure>>,
    /// Declared before `dir`, so that the files are closed before they are deleted.
    pub reader: Arc<dyn Reader>,
    pub dir: Arc<Directory>,
}

#[derive(Clone)]
pub enum State {
    /// A head, which takes writes or waits to be sealed. Its derived data is in memory.
    Open {
        streams: Arc<Vec<Arc<Stream>>>,
        zones: Arc<Vec<Zone>>,
        /// The segments that had been built when this value was published.
        segments: Arc<Vec<Segment>>,
        index: Arc<HeadIndex>,
    },
    Sealed {
        files: Arc<SealedFiles>,
    },
}

impl Partition {
    /// Opens a sealed partition. Its files' sizes are verified, but not their contents.
    pub fn open_sealed(
        context: &Context,
        signal: Signal,
        dir: PathBuf,
    ) -> Result<Self, StorageError> {
        marker::marked(&dir).map_or(Ok(()), Err)?;
        let (manifest, files) = Manifest::read(&dir)?;
        let corruption =
            files.corruptions(&dir, Depth::Sizes)?.first().map(StorageError::corruption);
        let renamed = || {
            (!dir.ends_with(manifest.name()))
                .then(|| StorageError::corruption("it has been renamed"))
        };
        match corruption.or_else(renamed) {
            Some(cause) => Err(cause),
            None => Ok(Self::sealed(context, signal, dir, manifest, files)),
        }
    }

    /// Opens a sealed partition's rows without its manifest, for a repair.
    pub fn unverified(context: &Context, signal: Signal, entry: &ListedPartition) -> Self {
        let (ListedPartition { path, ids, generation, .. }, block_rows) =
            (entry.clone(), context.block_rows);
        let (first_row, rows) = (ids.start, (ids.end - ids.start) as u32);
        let manifest = Manifest { first_row, rows, block_rows, generation, ..Manifest::default() };
        let mut partition = Self::sealed(context, signal, path, manifest, Inventory::default());
        // Only a packed partition has the tables that these read.
        partition.manifest.packed = true;
        partition.manifest.packed = match signal {
            Signal::Metrics => points::directory::Directory::read(&*partition.reader).is_ok(),
            _ => partition.open_packed().is_some_and(|rows| rows.is_ok()),
        };
        // Only a rewritten partition can have fewer rows than ids.
        let (rows, thinned) = match Manifest::read(&entry.path) {
            Ok((stored, _)) => (stored.rows, stored.thinned),
            Err(_) if generation > 0 => (partition.stored_rows().unwrap_or(rows), true),
            Err(_) => (rows, false),
        };
        let deleted = (entry.ids.end - first_row).saturating_sub(rows.into());
        partition.manifest = Manifest { rows, deleted, thinned, ..partition.manifest };
        partition
    }

    fn sealed(
        context: &Context,
        signal: Signal,
        dir: PathBuf,
        manifest: Manifest,
        files: Inventory,
    ) -> Self {
        let files = SealedFiles::new(dir.clone(), files, context.cache.clone());
        let reader = context.database.open_sealed(files.clone());
        let state = State::Sealed { files };
        let (erasures, dir) = (Vec::new(), context.directory(signal, dir));
        Self { signal, manifest, state, erasures, reader, dir }
    }

    /// The builder of a head's derived data. A sealed partition has none.
    pub fn head_index(&self) -> Option<&HeadIndex> {
        let State::Open { index, .. } = &self.state else { return None };
        Some(index)
    }

    /// Copies this partition, with the segments that have been built since it was published.
    pub fn with_latest_segments(&self) -> Self {
        let mut latest = self.clone();
        if let State::Open { segments, index, .. } = &mut latest.state {
            *segments = index.segments_within(self.manifest.rows);
        }
        latest
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self.state, State::Sealed { .. })
    }

    /// Lists the files that differ from the manifest. A head's files have no checksums, so it lists
    /// none.
    pub fn corruptions(&self, depth: Depth) -> Result<Vec<Corruption>, StorageError> {
        match &self.state {
            State::Open { .. } => Ok(Vec::new()),
            State::Sealed { files, .. } => files.corruptions(depth),
        }
    }

    fn stored_rows(&self) -> Result<u32, StorageError> {
        let all = Vec::from_iter(std::iter::once(tables::WHOLE));
        Ok(self.read(&self.streams()?, Columns::NONE, all)?.len() as u32)
    }

    /// Fails unless the database has just the rows that the manifest says, each with its stream.
    pub fn count_rows(&self) -> Result<(), StorageError> {
        let found = self.stored_rows()?;
        let wrong =
            StorageError::corruption(format!("it has {found} rows, not {}", self.manifest.rows));
        if found == self.manifest.rows { Ok(()) } else { Err(wrong) }
    }

    /// Names this partition in any error, and marks it as possibly damaged, unless the machine is
    /// the cause.
    pub fn suspect_on_error<T>(&self, outcome: Result<T, StorageError>) -> Result<T, StorageError> {
        let may_be_damage =
            |error: &StorageError| matches!(error.kind, ErrorKind::Corruption | ErrorKind::Other);
        if outcome.as_ref().is_err_and(may_be_damage) {
            self.dir.suspect();
        }
        outcome.at(&self.dir.path)
    }

    pub fn streams(&self) -> Result<Arc<Vec<Arc<Stream>>>, StorageError> {
        match &self.state {
            State::Open { streams, .. } => Ok(streams.clone()),
            State::Sealed { files } => files.cached("dictionary", || {
                let streams = match self.packed()? {
                    Some(_) => {
                        let table = self.stream_table()?;
                        (0..table.len()).map(|id| table.stream(id)).collect()
                    }
                    None => {
                        self.suspect_on_error(tables::read_streams(&*self.reader, self.signal))?
                    }
                };
                let bytes = streams.iter().map(dictionary::shared_bytes).sum();
                Ok((streams, bytes))
            }),
        }
    }

    /// The streams of spans or logs, in a form that takes far less time and memory than a list.
    pub fn stream_table(&self) -> Result<StreamTable, StorageError> {
        match (&self.state, self.packed()?) {
            (State::Open { streams, .. }, _) => Ok(StreamTable::of(self.signal, streams)),
            (_, Some(packed)) => self.suspect_on_error(packed.stream_table()),
            (State::Sealed { files }, None) => {
                let table = files.cached("stream table", || {
                    let streams =
                        self.suspect_on_error(tables::read_streams(&*self.reader, self.signal))?;
                    let table = StreamTable::of(self.signal, &streams);
                    let bytes = dictionary::bytes_of(&table.factors) + 8 * table.len();
                    Ok((table, bytes))
                });
                table.map(|table| StreamTable::clone(&table))
            }
        }
    }

    /// Opens the rows of spans or logs, if they are packed.
    pub fn packed(&self) -> Result<Option<PackedRows<'_>>, StorageError> {
        self.suspect_on_error(self.open_packed().transpose())
    }

    fn open_packed(&self) -> Option<Result<PackedRows<'_>, StorageError>> {
        let State::Sealed { files } = &self.state else { return None };
        (self.manifest.packed && self.signal != Signal::Metrics)
            .then(|| PackedRows::open(&*self.reader, files, (self.signal, self.manifest.first_row)))
    }

    pub fn zones(&self) -> Result<Arc<Vec<Zone>>, StorageError> {
        match &self.state {
            State::Open { zones, .. } => Ok(zones.clone()),
            State::Sealed { files } => files.cached(zones::SECTION, || {
                // Without zone maps, no block is ruled out.
                let zones = self.suspect_on_error(zones::read(&*self.sidecar()?))?;
                if !zones.is_empty() && zones.len() != self.manifest.blocks() as usize {
                    return self.suspect_on_error(Err(StorageError::corruption(
                        "its zones do not fit its rows",
                    )));
                }
                let bytes = zones.len() * 3 * size_of::<Zone>();
                Ok((zones, bytes))
            }),
        }
    }

    pub fn widths(&self) -> Result<Arc<Widths>, StorageError> {
        match &self.state {
            State::Open { index, .. } => Ok(index.widths()),
            State::Sealed { files } => files.cached(widths::SECTION, || {
                let stored = self.suspect_on_error(self.sidecar()?.section(widths::SECTION))?;
                let widths = stored.unwrap_or_else(|| Widths::even(&self.manifest));
                let bytes = widths.bytes();
                Ok((widths, bytes))
            }),
        }
    }

    /// Whether it must be rebuilt: some derived data follows old rules, or its points are no chunks.
    pub fn is_stale(&self) -> bool {
        !self.manifest.derived.are_all_current(self.signal)
            || self.points().is_some() && !self.manifest.packed
    }

    /// The series and chunks of a sealed partition of points.
    pub fn points(&self) -> Option<SealedPoints<'_>> {
        let State::Sealed { files } = &self.state else { return None };
        (self.signal == Signal::Metrics)
            .then(|| SealedPoints::new(&*self.reader, files, &self.manifest))
    }

    /// Whether the index follows the current rules and the rows' texts, and so may be used.
    pub fn has_index(&self) -> bool {
        let is_current = |kind| self.manifest.derived.is_current(self.signal, kind);
        is_current(versions::INDEX)
            && is_current(versions::POSTINGS)
            && self.erasures.iter().all(|erasure| matches!(erasure.edit, Edit::Delete(_)))
    }

    /// Whether a read may show the rows as they are stored, and so use their streams and rollups.
    pub fn is_current(&self) -> bool {
        self.is_inferred() && self.erasures.is_empty()
    }

    /// Whether the rows hold what the current rules infer. If not, a read must infer it.
    pub fn is_inferred(&self) -> bool {
        self.manifest.derived.is_current(self.signal, versions::INFERENCE)
    }

    /// A sealed partition's derived data, without the sections that are stale.
    pub fn sidecar(&self) -> Result<Arc<Sidecar>, StorageError> {
        let State::Sealed { files } = &self.state else {
            return self.suspect_on_error(Err(StorageError::new("it is not sealed")));
        };
        files.cached("sidecar", || {
            let sidecar = self
                .suspect_on_error(Sidecar::load(&self.dir.path))?
                .without_stale(self.signal, &self.manifest.derived);
            let bytes = sidecar.bytes();
            Ok((sidecar, bytes))
        })
    }

    /// The sidecar's checksum, from the manifest.
    pub fn sidecar_checksum(&self) -> Option<&str> {
        let State::Sealed { files, .. } = &self.state else { return None };
        files.inventory.0.get(SIDECAR_FILE).map(|file| file.xxh3.as_str())
    }

    /// The segments, in order from the first block. A head's last blocks are in none.
    pub fn segments(&self) -> Result<Arc<Vec<Segment>>, StorageError> {
        Ok(match &self.state {
            State::Open { segments, .. } => segments.clone(),
            State::Sealed { .. } => Arc::new(vec![Segment {
                blocks: 0..self.manifest.blocks(),
                sidecar: self.sidecar()?,
            }]),
        })
    }

    /// The first block that is in no segment.
    pub fn first_unindexed(&self) -> u32 {
        match &self.state {
            State::Open { segments, .. } => segments.last().map_or(0, |last| last.blocks.end),
            State::Sealed { .. } => self.manifest.blocks(),
        }
    }

    /// Reads `time`, `stream` and `columns` of the rows at `positions`.
    pub fn read(
        &self,
        streams: &Arc<Vec<Arc<Stream>>>,
        columns: Columns,
        positions: Vec<Range<u32>>,
    ) -> Result<Batch, StorageError> {
        let rows = match (self.points(), self.packed()?) {
            (Some(points), _) => points.rows(columns, positions, TimeRange::ALL),
            (_, Some(packed)) => packed.rows(columns, &positions),
            _ => Ok(self.read_plain(columns, positions, Vec::new())?),
        };
        self.suspect_on_error(rows.and_then(|rows| tables::with_streams(rows, streams)))
    }

    /// Reads plain rows, without their streams. Those that do not meet `conditions` may be left out.
    pub fn read_plain(
        &self,
        columns: Columns,
        positions: Vec<Range<u32>>,
        conditions: Vec<Condition>,
    ) -> Result<Batch, StorageError> {
        let origin = (self.signal, self.manifest.first_row);
        self.suspect_on_error(tables::read_rows(
            &*self.reader,
            origin,
            columns,
            positions,
            conditions,
        ))
    }

    /// Reads the rows at `positions`, of which those outside `range` may be left out. Sealed points
    /// come with only the streams that they need, and others with all of the partition's.
    pub fn read_with_streams(
        &self,
        columns: Columns,
        positions: Vec<Range<u32>>,
        range: TimeRange,
    ) -> Result<Batch, StorageError> {
        let Some(points) = self.points() else {
            let streams = self.streams()?;
            let unindexed =
                self.read_unindexed(columns, &positions).filter(|_| self.signal == Signal::Metrics);
            return match unindexed {
                Some(rows) => Ok(Batch { streams, ..rows }),
                None => self.read(&streams, columns, positions),
            };
        };
        self.suspect_on_error(
            points.rows(columns, positions, range).and_then(|it| points.streams.attach(it)),
        )
    }

    /// Copies the rows at `positions` from a head's memory, if none of them has been indexed yet.
    pub fn read_unindexed(&self, columns: Columns, positions: &[Range<u32>]) -> Option<Batch> {
        let id = |position| self.manifest.first_row + RowId::from(position);
        self.head_index()?.copy(positions.iter().map(|it| id(it.start)..id(it.end)), columns)
    }

    /// Reads every column of every row, in pieces that are small enough to hold twice.
    pub fn pieces(
        &self,
        streams: Arc<Vec<Arc<Stream>>>,
    ) -> impl Iterator<Item = Result<Batch, StorageError>> {
        self.pieces_by(move |positions| self.read(&streams, Columns::ALL, positions))
    }

    /// Like [`Self::pieces`], with the streams that [`Self::read_with_streams`] gives.
    pub fn pieces_with_streams(&self) -> impl Iterator<Item = Result<Batch, StorageError>> {
        self.pieces_by(|positions| self.read_with_streams(Columns::ALL, positions, TimeRange::ALL))
    }

    fn pieces_by(
        &self,
        read: impl Fn(Vec<Range<u32>>) -> Result<Batch, StorageError>,
    ) -> impl Iterator<Item = Result<Batch, StorageError>> {
        let Manifest { rows, block_rows, .. } = self.manifest;
        // A piece is a fixed share of the partition, so that it has fewer rows where they are wide.
        let piece_rows = block_rows * (self.manifest.blocks() / 16).clamp(1, 8);
        (0..rows).step_by(piece_rows as usize).map(move |start| {
            let positions = start..rows.min(start + piece_rows);
            let piece = read(vec![positions.clone()])?;
            let whole = piece.len() == positions.len();
            if whole {
                Ok(piece)
            } else {
                self.suspect_on_error(Err(StorageError::corruption("rows are missing")))
            }
        })
    }
}
