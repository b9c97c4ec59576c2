//! The partition that takes a signal's writes.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use crate::failpoint::failpoint;
use crate::model::{Batch, Nanos, RequestHash, RowId, Signal, time};
use crate::storage::embedded::backend::database::{Append, CommitError, Writer};
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::acknowledged::Acknowledged;
use crate::storage::embedded::disk::files::{self, At};
use crate::storage::embedded::disk::listing;
use crate::storage::embedded::disk::manifest::{Commit, Manifest};
use crate::storage::embedded::index::zones;
use crate::storage::embedded::partition::checksum::HeadChecksum;
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::head_index::HeadIndex;
use crate::storage::embedded::partition::tables::{self, MetadataRows};
use crate::storage::embedded::partition::{Partition, State};
use crate::storage::versions::Versions;
use crate::storage::{StorageError, WriteError};

pub struct Head {
    /// Declared before `partition`, so that the files are closed before they are deleted.
    pub writer: Box<dyn Writer>,
    /// The partition as of the last commit.
    pub partition: Partition,
    dictionary: Dictionary,
    checksum: HeadChecksum,
    acknowledged: Acknowledged,
    /// The arrival and hash of each stored request, until [`Self::take_requests`] collects them.
    requests: Vec<(Nanos, RequestHash)>,
    /// Whether a failed write may have left the files or `dictionary` out of step with `partition`.
    stale: bool,
    /// Whether the log holds a failed commit. It may then have a hole on disk, and no later commit
    /// is safe in it.
    unsynced: bool,
    /// The next commit may create the database's log, whose name must then be synced too.
    may_create_log: bool,
}

impl Head {
    pub fn create(
        context: &Context,
        signal: Signal,
        first_row: RowId,
    ) -> Result<Self, StorageError> {
        let dir = listing::head_path(&context.dir, signal, first_row);
        files::create_empty(&dir)?;
        let acknowledged = Acknowledged::create(&dir)?;
        let mut head =
            Self { acknowledged, ..Self::open(context, signal, dir.clone(), first_row)? };
        head.partition.manifest.derived = Versions::current(signal);
        let versions = serde_json::json!(head.partition.manifest.derived).to_string();
        failpoint("creating");
        // The database has synced its own files. Opening one here would release its POSIX locks.
        // Their names are synced first, or a power cut could keep `ready` and lose them.
        let ready = files::sync(&dir)
            .and_then(|()| fs::write(dir.join(listing::READY_FILE), versions).at(&dir));
        let synced = ready.and_then(|()| files::sync(&dir)).and_then(|()| files::sync_parent(&dir));
        synced.inspect_err(|_| head.partition.dir.retire()).map(|()| head)
    }

    pub fn open(
        context: &Context,
        signal: Signal,
        dir: PathBuf,
        first_row: RowId,
    ) -> Result<Self, StorageError> {
        let writer = context.database.open_head(&dir, tables::all(signal)).at(&dir)?;
        // Versions that are lost to a power cut, or that format 1 did not write, only cost a rebuild.
        let ready = fs::read(dir.join(listing::READY_FILE)).unwrap_or_default();
        let written_by: Versions = serde_json::from_slice(&ready).unwrap_or_default();
        let partition = Partition {
            signal,
            manifest: Manifest {
                first_row,
                block_rows: context.block_rows,
                derived: Versions::current(signal).with_inference_of(&written_by),
                ..Manifest::default()
            },
            state: empty_state(signal, context.block_rows),
            erasures: Vec::new(),
            reader: writer.reader(),
            dir: context.directory(signal, dir),
        };
        let mut head = Self {
            writer,
            partition,
            dictionary: Dictionary::default(),
            checksum: HeadChecksum::new(signal),
            acknowledged: Acknowledged::default(),
            requests: Vec::new(),
            stale: false,
            unsynced: false,
            may_create_log: true,
        };
        head.load()?;
        Ok(head)
    }

    /// Loads the dictionary, the index and the manifest from the head's tables.
    fn load(&mut self) -> Result<(), StorageError> {
        let Partition { signal, reader, manifest, .. } = &self.partition;
        let rows = self.writer.count(tables::rows(*signal))?;
        if rows < manifest.rows {
            return Err(StorageError::new(format!(
                "it has {rows} rows, and had {}",
                manifest.rows
            )));
        }
        let (times, services) = Default::default();
        let mut empty = Manifest { rows: 0, bytes: 0, times, services, ..manifest.clone() };
        let (mut streams, mut requests) = (Vec::new(), Vec::new());
        if rows > 0 {
            streams = tables::read_streams(&**reader, *signal)?;
            empty.set_arrivals(&tables::read_commits(&**reader)?);
            requests = tables::read_recent_requests(&**reader, time::now())?;
        }
        let dictionary = Dictionary::of(&streams, &mut MetadataRows::default());
        let state = empty_state(*signal, manifest.block_rows);
        let mut loaded = Partition { manifest: empty, state, ..self.partition.clone() };
        let mut stored = loaded.clone();
        stored.manifest.rows = rows;
        // Verify the rows before indexing them, as a changed time or duration could be out of any
        // valid range.
        let pieces = stored.pieces(dictionary.streams.clone()).collect::<Result<Vec<_>, _>>()?;
        let mut checksum = HeadChecksum::new(*signal);
        if rows > 0 {
            pieces.iter().for_each(|piece| checksum.add_rows(piece));
            checksum.add_rest_and_verify(&**reader)?;
        }
        pieces.into_iter().for_each(|piece| absorb(&mut loaded, piece));
        loaded.manifest.bytes += dictionary.bytes;
        loaded.manifest.stream_bytes = dictionary.bytes;
        self.partition = loaded;
        (self.dictionary, self.checksum, self.requests) = (dictionary, checksum, requests);
        self.stale = false;
        Ok(())
    }

    /// Makes the database reopen before its next use, as it may be unusable after an error.
    pub fn mark_dirty(&mut self) {
        self.stale = true;
    }

    /// Finds out what a failed write left on disk, if that is still unknown.
    pub fn refresh(&mut self) -> Result<(), StorageError> {
        if self.stale {
            let known_rows = self.partition.manifest.rows;
            self.may_create_log = true;
            self.writer.reopen()?;
            self.load()?;
            self.unsynced |= self.partition.manifest.rows > known_rows;
        }
        Ok(())
    }

    /// Finds out what a failed write left on disk and syncs it, so that the head can take another
    /// commit.
    pub fn recover(&mut self) -> Result<(), StorageError> {
        self.refresh()?;
        if self.unsynced
            && let Err(error) = self.writer.checkpoint()
        {
            // Reopen at once, so that queries go on.
            self.mark_dirty();
            return self.refresh().and(Err(error));
        }
        self.may_create_log |= std::mem::take(&mut self.unsynced);
        Ok(())
    }

    /// Whether a failed write has left the head in need of [`Self::recover`].
    pub fn is_in_doubt(&self) -> bool {
        self.stale || self.unsynced
    }

    /// Gives the requests that were stored since the last call. They are durable only if the head
    /// is sealed or not in doubt.
    pub fn take_requests(&mut self) -> Vec<(Nanos, RequestHash)> {
        std::mem::take(&mut self.requests)
    }

    pub fn append(&mut self, batches: &[&Batch], arrival: Nanos) -> Result<(), WriteError> {
        self.recover()?;
        let first_row = self.partition.manifest.row_ids().end;
        self.append_commits(batches, &[Commit { first_row, arrival }])?;
        self.acknowledged.set(self.partition.manifest.rows);
        Ok(())
    }

    /// Stores `batches` at once, as the rows of `commits`. The first must start at the head's end.
    pub fn append_commits(
        &mut self,
        batches: &[&Batch],
        commits: &[Commit],
    ) -> Result<(), WriteError> {
        let (signal, first_row) = (self.partition.signal, self.partition.manifest.row_ids().end);
        let mut entries = MetadataRows::default();
        let requests = Vec::from_iter(batches.iter().filter_map(|batch| batch.request));
        commits.iter().for_each(|commit| entries.push_commit(*commit, &requests));
        let mut rows = Batch::default();
        for batch in batches {
            let ids =
                batch.streams.iter().map(|stream| self.dictionary.id_of(stream, &mut entries));
            let ids: Vec<u32> = ids.collect();
            rows.append(batch, |stream| ids[stream as usize]);
        }
        rows.streams = self.dictionary.streams.clone();

        let mut checksum = self.checksum.clone();
        entries
            .with_rows(signal, &rows)
            .into_iter()
            .for_each(|it| checksum.add(it.table, it.columns));
        entries.set_checksum(&checksum.text());

        match self.commit(&entries.with_rows(signal, &rows)) {
            Ok(()) => self.checksum = checksum,
            Err(CommitError::RolledBack(error)) => {
                if let State::Open { streams, .. } = &self.partition.state {
                    self.dictionary = Dictionary::of(streams, &mut MetadataRows::default());
                }
                return Err(WriteError::Refused(error));
            }
            Err(CommitError::InDoubt(error)) => {
                self.mark_dirty();
                self.recover()?;
                let landed = self.partition.manifest.row_ids().end > first_row;
                return if landed { Ok(()) } else { Err(error.into()) };
            }
        }
        let manifest = &mut self.partition.manifest;
        if manifest.rows == 0 {
            manifest.first_arrival = commits.first().map_or(0, |first| first.arrival);
        }
        // The clock may have been set back.
        let arrivals = commits.iter().map(|commit| commit.arrival);
        manifest.last_arrival = arrivals.fold(manifest.last_arrival, Nanos::max);
        let arrival = commits.last().map_or(0, |last| last.arrival);
        self.requests.extend(requests.into_iter().map(|request| (arrival, request)));
        manifest.bytes += self.dictionary.bytes - manifest.stream_bytes;
        manifest.stream_bytes = self.dictionary.bytes;
        rows.id.extend(first_row..first_row + rows.len() as RowId);
        absorb(&mut self.partition, rows);
        Ok(())
    }

    fn commit(&mut self, appends: &[Append]) -> Result<(), CommitError> {
        failpoint("committing");
        self.writer.commit(appends)?;
        failpoint("committed");
        if std::mem::take(&mut self.may_create_log) {
            files::sync(&self.partition.dir.path).map_err(CommitError::InDoubt)?;
        }
        Ok(())
    }
}

fn empty_state(signal: Signal, block_rows: u32) -> State {
    let (streams, zones, segments) = Default::default();
    State::Open { streams, zones, segments, index: Arc::new(HeadIndex::new(signal, block_rows)) }
}

/// Makes committed rows part of an open partition.
fn absorb(partition: &mut Partition, mut rows: Batch) {
    let Partition { signal, manifest, state, .. } = partition;
    if let State::Open { streams, zones, index, .. } = state {
        index.add(&rows);
        *streams = rows.streams.clone();
        zones::extend(Arc::make_mut(zones), *signal, manifest.block_rows, manifest.rows, &rows);
        manifest.reach = zones::reach(zones);
    }
    rows.id.clear();
    manifest.services.add(&rows);
    manifest.times.add_times(&rows.time);
    manifest.rows += rows.len() as u32;
    manifest.bytes += rows.bytes();
}
