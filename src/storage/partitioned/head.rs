//! The partition that takes a signal's writes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::database::{Append, CommitError, Writer};
use super::derived::Digester;
use super::dictionary::Dictionary;
use super::files::{self, At};
use super::partition::{Directory, Manifest, Partition, State};
use super::tables::{self, Commit, Entries};
use super::{Context, zones};
use crate::model::{Batch, Nanos, RowId, Signal};
use crate::storage::{Fault, WriteError};

/// Written once a head's empty tables are on disk. A head without it never took a row.
const READY_FILE: &str = "ready";

pub struct Head {
    /// Before `partition`, so that the files are closed before they are deleted.
    pub writer: Box<dyn Writer>,
    /// As of the last commit.
    pub partition: Partition,
    pub digester: Digester,
    /// Every row, if they are points. Sealing sorts those, and reading them back would cost as much again.
    pub points: Option<Batch>,
    dictionary: Dictionary,
    /// A commit failed, so the files may hold more, and `dictionary` other, than `partition`.
    stale: bool,
    /// The next commit may create the database's log, whose name must then be synced too.
    may_create_log: bool,
}

impl Head {
    pub fn create(context: &Context, signal: Signal, first_row: RowId) -> Result<Self, Fault> {
        let dir = context.dir.of(signal).join(format!("head-{first_row:020}"));
        files::create_empty(&dir)?;
        let head = Self::open(context, signal, dir.clone(), first_row)?;
        // The database has synced its own files. Opening one here would release its POSIX locks.
        fs::write(dir.join(READY_FILE), "").at(&dir)?;
        files::sync(&dir)?;
        files::sync_parent(&dir)?;
        Ok(head)
    }

    /// The first row of the head in `dir`, if `dir` is named as one.
    pub fn first_row_of(dir: &Path) -> Option<RowId> {
        dir.file_name()?.to_str()?.strip_prefix("head-")?.parse().ok()
    }

    pub fn is_ready(dir: &Path) -> bool {
        dir.join(READY_FILE).exists()
    }

    pub fn open(
        context: &Context,
        signal: Signal,
        dir: PathBuf,
        first_row: RowId,
    ) -> Result<Self, Fault> {
        let writer = context.database.open_head(&dir, tables::all(signal)).at(&dir)?;
        let partition = Partition {
            signal,
            manifest: Manifest { first_row, block_rows: context.block_rows, ..Manifest::default() },
            state: State::Open {
                streams: Arc::default(),
                zones: Arc::default(),
                segments: Arc::default(),
            },
            reader: writer.reader(),
            dir: Directory::new(dir),
        };
        let mut head = Self {
            writer,
            partition,
            digester: Digester::new(signal, context.block_rows),
            points: None,
            dictionary: Dictionary::default(),
            stale: false,
            may_create_log: true,
        };
        head.load()?;
        Ok(head)
    }

    /// Rebuilds all that is in memory from the tables.
    fn load(&mut self) -> Result<(), Fault> {
        let Partition { signal, reader, manifest, .. } = &self.partition;
        let rows = self.writer.count(tables::rows(*signal))?;
        let mut empty =
            Manifest { rows: 0, bytes: 0, times: Default::default(), ..manifest.clone() };
        let mut streams = Vec::new();
        if rows > 0 {
            streams = tables::read_streams(&**reader, *signal, |all| vec![None; all.len()])?;
            let commits = tables::read_commits(&**reader)?;
            empty.first_arrival = commits.first().map_or(0, |commit| commit.arrival);
            empty.last_arrival = commits.last().map_or(0, |commit| commit.arrival);
        }
        let dictionary = Dictionary::of(&streams, &mut Entries::default());
        let (zones, segments) = Default::default();
        let state = State::Open { streams: dictionary.streams.clone(), zones, segments };
        let mut digester = Digester::new(*signal, manifest.block_rows);
        let mut points = (*signal == Signal::Metrics).then(Batch::default);
        let mut loaded = Partition { manifest: empty, state, ..self.partition.clone() };
        let mut stored = loaded.clone();
        stored.manifest.rows = rows;
        for piece in stored.pieces(&dictionary.streams) {
            absorb(&mut loaded, &mut digester, &mut points, piece?);
        }
        loaded.manifest.bytes += dictionary.bytes;
        loaded.manifest.stream_bytes = dictionary.bytes;
        (self.partition, self.digester, self.points) = (loaded, digester, points);
        self.dictionary = dictionary;
        self.stale = false;
        Ok(())
    }

    /// Finds out what a failed commit left on disk, if that is still unknown.
    pub fn refresh(&mut self) -> Result<(), Fault> {
        if self.stale {
            self.may_create_log = true;
            self.writer.reopen()?;
            self.load()?;
        }
        Ok(())
    }

    pub fn append(&mut self, batches: &[Batch], arrival: Nanos) -> Result<(), WriteError> {
        self.refresh()?;
        let (signal, first_row) = (self.partition.signal, self.partition.manifest.row_ids().end);
        let mut entries = Entries::default();
        entries.push_commit(Commit { first_row, arrival });
        let mut rows = Batch::default();
        for batch in batches {
            let ids =
                batch.streams.iter().map(|stream| self.dictionary.id_of(stream, &mut entries));
            let ids: Vec<u32> = ids.collect();
            rows.append(batch, |stream| ids[stream as usize]);
        }
        rows.streams = self.dictionary.streams.clone();

        match self.commit(&entries.with_rows(signal, &rows)) {
            Ok(()) => {}
            Err(CommitError::RolledBack(fault)) => {
                if let State::Open { streams, .. } = &self.partition.state {
                    self.dictionary = Dictionary::of(streams, &mut Entries::default());
                }
                return Err(WriteError::Refused(fault));
            }
            Err(CommitError::InDoubt(fault)) => {
                self.stale = true;
                self.refresh()?;
                if self.partition.manifest.row_ids().end == first_row {
                    return Err(fault.into());
                }
                // The rows are there, but perhaps only in the system's cache.
                return Ok(self.writer.checkpoint()?);
            }
        }
        let manifest = &mut self.partition.manifest;
        if manifest.rows == 0 {
            manifest.first_arrival = arrival;
        }
        manifest.last_arrival = arrival;
        manifest.bytes += self.dictionary.bytes - manifest.stream_bytes;
        manifest.stream_bytes = self.dictionary.bytes;
        rows.id.extend(first_row..first_row + rows.len() as RowId);
        absorb(&mut self.partition, &mut self.digester, &mut self.points, rows);
        Ok(())
    }

    fn commit(&mut self, appends: &[Append]) -> Result<(), CommitError> {
        self.writer.commit(appends)?;
        if std::mem::take(&mut self.may_create_log) {
            files::sync(&self.partition.dir.path).map_err(CommitError::InDoubt)?;
        }
        Ok(())
    }
}

/// Makes committed rows part of an open partition.
fn absorb(
    partition: &mut Partition,
    digester: &mut Digester,
    points: &mut Option<Batch>,
    mut rows: Batch,
) {
    let Partition { manifest, state, .. } = partition;
    if let State::Open { streams, zones, segments } = state {
        digester.add(&rows);
        (*streams, *segments) = (rows.streams.clone(), digester.segments.clone());
        zones::extend(Arc::make_mut(zones), manifest.block_rows, manifest.rows, &rows);
    }
    rows.id.clear();
    manifest.times.add_times(&rows.time);
    manifest.rows += rows.len() as u32;
    manifest.bytes += rows.bytes();
    points.iter_mut().for_each(|points| points.append(&rows, |stream| stream));
}
