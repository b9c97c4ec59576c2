//! Fills an empty directory with another store's rows, under their old ids and times of arrival.

use std::fs;
use std::ops::Range;

use bytes::Bytes;

use super::commits::Commits;
use super::partition_files::PartitionFiles;
use crate::failpoint::failpoint;
use crate::model::rules::inference;
use crate::model::{Nanos, PerSignal, RowId, Signal};
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::files::{self, At};
use crate::storage::embedded::disk::inventory::Corruption;
use crate::storage::embedded::disk::listing;
use crate::storage::embedded::disk::manifest::arrival_of;
use crate::storage::embedded::retention::expiry;
use crate::storage::embedded::write::head::Head;
use crate::storage::embedded::write::seal;
use crate::storage::{Document, ERASURES, Frame, RESTORED, SettingsStore, StorageError};

/// A store that is being filled. `format.json` is written last, so no server opens one that was cut
/// short. Dropping it unfinished empties the directory.
pub struct NewStore {
    heads: PerSignal<Option<Head>>,
    /// When each unfinished erasure began. It edits whole partitions, so later rows need new ones.
    erasures: Vec<Nanos>,
    finished: bool,
    pub context: Context,
}

pub struct VerifiedFrame(Commits);

impl VerifiedFrame {
    pub fn new(signal: Signal, frame: &Frame) -> Result<Self, StorageError> {
        Commits::of_frame(signal, frame).map(Self)
    }

    /// Adds the rows `ids` to a head that ends where they start.
    pub(super) fn append_to(
        &self,
        head: &mut Head,
        ids: &Range<RowId>,
    ) -> Result<(), StorageError> {
        let Commits { signal, list, mut rows } = self.0.slice(ids);
        // A frame does not say by which rules its rows were inferred.
        inference::Reinference::default()
            .apply(signal, &mut rows, |row| arrival_of(&list, ids.start + row as RowId));
        head.append_commits(&[&rows], &list).map_err(StorageError::new)
    }
}

impl NewStore {
    /// Starts a store in a directory, which must be empty.
    pub fn create(context: Context) -> Result<Self, StorageError> {
        let store =
            Self { heads: PerSignal::default(), erasures: Vec::new(), finished: false, context };
        let marker = store.context.dir.filling_marker();
        fs::write(&marker, "").at(&marker)?;
        store.context.dir.prepare().map(|()| store)
    }

    /// Records that the rows before `start` have expired.
    pub fn start_at(&self, signal: Signal, start: RowId) -> Result<(), StorageError> {
        let path = listing::start_path(&self.context.dir, signal, start);
        if start == 0 { Ok(()) } else { fs::write(&path, "").at(&path) }
    }

    /// Adds a sealed partition whose files `fetch` gives, a range at a time. Adds nothing if that
    /// fails, or if they do not match their checksums.
    pub fn add_partition<E: From<StorageError> + From<Corruption>>(
        &self,
        signal: Signal,
        files: &PartitionFiles,
        fetch: impl Fn(&str, Range<u64>) -> Result<Bytes, E>,
    ) -> Result<(), E> {
        let dir = self.context.dir.scratch().join("arriving");
        files.copy_to(&dir, fetch)?;
        files::sync_all_in(&dir)?;
        let path = self.context.dir.of(signal).join(files.manifest.name());
        fs::rename(&dir, &path).at(&path)?;
        failpoint("restore-partition-added");
        Ok(())
    }

    /// Adds the rows `ids` of a frame.
    pub fn add_commits(
        &mut self,
        frame: &VerifiedFrame,
        ids: &Range<RowId>,
    ) -> Result<(), StorageError> {
        let (signal, arrival) = (frame.0.signal, arrival_of(&frame.0.list, ids.end - 1));
        let takes_more = |head: &Head| {
            let manifest = &head.partition.manifest;
            manifest.row_ids().end == ids.start
                && manifest.bytes < self.context.partition_bytes(signal)
                && !self
                    .erasures
                    .iter()
                    .any(|began| (manifest.last_arrival..arrival).contains(began))
        };
        if !self.heads[signal].as_ref().is_some_and(takes_more) {
            self.seal(signal)?;
        }
        let head = match &mut self.heads[signal] {
            Some(head) => head,
            slot => slot.insert(Head::create(&self.context, signal, ids.start)?),
        };
        frame.append_to(head, ids)
    }

    fn seal(&mut self, signal: Signal) -> Result<(), StorageError> {
        if let Some(mut head) = self.heads[signal].take() {
            seal::seal(&self.context, &mut head, &[])?;
            head.partition.dir.retire();
        }
        Ok(())
    }

    pub fn add_settings(&mut self, documents: &[Document]) -> Result<(), StorageError> {
        let began = |setting: &Document| setting.key.strip_prefix(ERASURES)?.parse::<Nanos>().ok();
        self.erasures = documents.iter().filter_map(began).collect();
        <dyn SettingsStore>::fill(&self.context.dir.settings(), documents)
    }

    /// Marks the store as restored, so that retention spares its rows for a while, and its server
    /// sends no notifications. The original may still be running.
    pub fn hold(&self) -> Result<(), StorageError> {
        self.context.dir.settings().put_if_version(RESTORED, "true", 0)?;
        expiry::mark_restored(&self.context)
    }

    pub fn finish(mut self) -> Result<(), StorageError> {
        for signal in Signal::ALL {
            self.seal(signal)?;
            files::sync(&self.context.dir.of(signal))?;
        }
        self.context.dir.prepare()?;
        self.context.dir.write_identity(&self.context.identity)?;
        self.finished = true;
        Ok(())
    }
}

impl Drop for NewStore {
    fn drop(&mut self) {
        if !self.finished {
            self.heads = PerSignal::default();
            // Errors are ignored here, as the one that caused this drop is the one to report.
            let _ = expiry::remove_policy(&self.context);
            let _ = self.context.dir.erase();
        }
        let _ = files::remove_file(&self.context.dir.filling_marker());
    }
}
