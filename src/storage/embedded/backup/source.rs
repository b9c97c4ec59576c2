//! [`BackupSource`] for a running embedded store.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::commits::Commits;
use super::new_store::VerifiedFrame;
use super::partition_files::{CHUNK_BYTES, PartitionFiles};
use crate::model::{Nanos, PerSignal, RowId, Signal, time};
use crate::storage::embedded::disk::files::{self, At};
use crate::storage::embedded::partition::{Partition, State, tables};
use crate::storage::embedded::store::Store;
use crate::storage::embedded::write::edit::{self, Cause};
use crate::storage::embedded::write::head::Head;
use crate::storage::embedded::write::seal;
use crate::storage::{
    BackupSource, Contents, CopySink, Document, Erasure, Fetch, Frame, ReplicaSource,
    SettingsStore, SignalContents, SourcePartition, StorageError,
};

impl Store {
    fn find(&self, signal: Signal, wanted: impl Fn(&Range<RowId>) -> bool) -> Option<Partition> {
        let snapshot = self.signals[signal].catalog.snapshot();
        snapshot.iter().find(|partition| wanted(&partition.manifest.row_ids())).cloned()
    }

    fn sealed(&self, signal: Signal, ids: &Range<RowId>) -> Option<Partition> {
        self.find(signal, |own| own == ids).filter(Partition::is_sealed)
    }

    fn stored(&self, signal: Signal) -> SignalContents {
        let snapshot = self.signals[signal].catalog.snapshot();
        let part = |partition: &Partition| SourcePartition {
            ids: partition.manifest.row_ids(),
            generation: partition.manifest.generation,
            thinned: partition.manifest.thinned,
            sealed: partition.is_sealed(),
            first_arrival: partition.manifest.first_arrival,
            last_arrival: partition.manifest.last_arrival,
            bytes: partition.dir.bytes(),
        };
        SignalContents {
            start: snapshot.start(),
            parts: snapshot.iter().map(part).collect(),
            damaged: snapshot.damaged().iter().map(|damaged| damaged.ids.clone()).collect(),
        }
    }
}

impl BackupSource for Store {
    fn contents(&self) -> Result<Contents, StorageError> {
        let signals = PerSignal::from_fn(|signal| self.stored(signal));
        let policy = self.context.policy.at(time::now());
        Ok(Contents { identity: self.context.identity.clone(), signals, policy })
    }

    fn settings(&self) -> Result<Vec<Document>, StorageError> {
        <dyn SettingsStore>::list_lasting(&self.context.dir.settings())
    }

    fn manifest(&self, signal: Signal, ids: &Range<RowId>) -> Result<Option<Bytes>, StorageError> {
        let Some(partition) = self.sealed(signal, ids) else { return Ok(None) };
        // A damaged partition is quarantined here, or it would stop every later copy.
        let catalog = &self.signals[signal].catalog;
        if !catalog.verify(&partition)? {
            return Ok(None);
        }
        let path = partition.dir.path.join(PartitionFiles::FILE_NAME);
        let text = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            text => text.at(&path)?,
        };
        let files = PartitionFiles::new(text.into(), ids);
        Ok(files
            .inspect_err(|cause| catalog.quarantine(&partition, cause))
            .ok()
            .map(|it| it.text().clone()))
    }

    fn file(
        &self,
        signal: Signal,
        ids: &Range<RowId>,
        name: &str,
        bytes: Range<u64>,
    ) -> Result<Option<Bytes>, StorageError> {
        self.sealed(signal, ids).map_or(Ok(None), |partition| read_file(&partition, name, bytes))
    }

    fn frame(&self, signal: Signal, from: RowId) -> Result<Option<Frame>, StorageError> {
        let head = self.find(signal, |ids| ids.end > from).filter(|next| !next.is_sealed());
        head.map(|head| Commits::of_head(&head, from)?.to_frame()).transpose()
    }

    fn holds(
        &self,
        signal: Signal,
        end: RowId,
        arrival: Nanos,
    ) -> Result<Option<bool>, StorageError> {
        let Some(partition) = self.find(signal, |ids| ids.start < end && end <= ids.end) else {
            return Ok((end > self.signals[signal].catalog.snapshot().end()).then_some(false));
        };
        let commits = partition.suspect_on_error(tables::read_commits(&*partition.reader))?;
        Ok(Some(commits.iter().any(|commit| commit.arrival == arrival)))
    }
}

impl ReplicaSource for Store {
    fn erasures(&self) -> Vec<(Arc<Erasure>, bool)> {
        let erasures = self.context.erasures.list().into_iter();
        erasures.map(|erasure| (erasure.clone(), self.has_erased(&erasure))).collect()
    }

    fn seal_frame(
        &self,
        signal: Signal,
        frame: &Frame,
        ids: &Range<RowId>,
        sink: CopySink,
    ) -> Result<(), StorageError> {
        // What a kill leaves of these two lies before the signal's start, so the next start deletes it.
        let mut head = Head::create(&self.context, signal, ids.start)?;
        head.partition.dir.retire();
        VerifiedFrame::new(signal, frame)?.append_to(&mut head, ids)?;
        let sealed = seal::seal(&self.context, &mut head, &[])?;
        sealed.dir.retire();
        hand_over(&sealed, sink)
    }

    fn erase_in_copy(
        &self,
        (signal, ids): (Signal, &Range<RowId>),
        (manifest, fetch): (Bytes, Fetch),
        erasures: &[Arc<Erasure>],
        sink: CopySink,
    ) -> Result<(), StorageError> {
        let (context, files) = (&self.context, PartitionFiles::new(manifest, ids)?);
        let scratch = context.dir.scratch().join("copy");
        let mut erase = || {
            let dir = scratch.join(files.manifest.name());
            files::create_empty(&scratch).and_then(|()| files.copy_to(&dir, fetch))?;
            let old = Partition::open_sealed(context, signal, dir)?;
            let edits = Vec::from_iter(erasures.iter().map(|erasure| &erasure.edit));
            let new = edit::rewrite(context, &old, (&edits, Cause::Erasure), &[])?;
            new.map_or(Ok(()), |new| hand_over(&new, sink))
        };
        erase().and(files::remove(&scratch))
    }
}

fn hand_over(sealed: &Partition, sink: CopySink) -> Result<(), StorageError> {
    let path = sealed.dir.path.join(PartitionFiles::FILE_NAME);
    sink(fs::read(&path).at(&path)?.into(), &|name, bytes| {
        read_file(sealed, name, bytes).map(Option::unwrap_or_default)
    });
    Ok(())
}

/// Reads a range of one of the files that a sealed partition's manifest lists.
fn read_file(
    partition: &Partition,
    name: &str,
    bytes: Range<u64>,
) -> Result<Option<Bytes>, StorageError> {
    let State::Sealed { files } = &partition.state else { return Ok(None) };
    let Some(file) = files.inventory.0.get(name) else { return Ok(None) };
    let length = bytes.end.min(file.bytes).saturating_sub(bytes.start).min(CHUNK_BYTES);
    let (path, mut chunk) = (partition.dir.path.join(name), vec![0; length as usize]);
    File::open(&path).and_then(|file| file.read_exact_at(&mut chunk, bytes.start)).at(&path)?;
    Ok(Some(chunk.into()))
}
