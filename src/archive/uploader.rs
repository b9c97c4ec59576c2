//! Brings an archive up to date with a store, for both backups and replicas.
//!
//! Objects are put before the index that names them, and deleted after an index that does not. So
//! an archive is whole wherever its writer is cut off.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::bundle::{Bundle, Draft, RowSpan};
use super::index::{self, ArchiveKind, ArchivedPartition, Index, StoredIndex};
use super::lifetime::Lifetime;
use super::{Address, Error, Location, leftovers};
use crate::failpoint::failpoint;
use crate::model::{PerSignal, RowId, Signal};
use crate::storage::ids::{self, Ids};
use crate::storage::{
    BackupSource, Contents, Corruption, PartitionFiles, SignalContents, SourcePartition,
    StorageError,
};

/// A bundle ends with the frame that takes it past this.
const BUNDLE_BYTES: usize = 8 << 20;
/// How often the index is saved in a long run of uploads, which bounds what an interruption
/// repeats.
const CHECKPOINT: Duration = Duration::from_secs(10);
/// How long a writer that has been replaced may go on adding bundles that no one will read.
const OWNERSHIP_TRUSTED: Duration = Duration::from_secs(60);
/// How long garbage is left alone after a delete has failed, as each try delays sending.
const SWEEP_PAUSE: Duration = Duration::from_secs(600);

/// The one writer of an archive. Drop it after an error, as the request that failed may yet arrive.
pub struct Uploader<'a> {
    pub(super) location: &'a Location,
    source: &'a dyn BackupSource,
    pub index: Index,
    /// The index as it is stored in the archive, and when that was last confirmed.
    saved: (Option<Bytes>, Instant),
    /// Whether `index` differs from the stored one by more than new bundles.
    changed: bool,
    objects: Objects,
    /// When the last sweep failed, and a warning that says so.
    failed_sweep: Option<(Instant, String)>,
    pub bytes_sent: u64,
}

/// The size of each object that writers have put.
struct Objects(BTreeMap<String, u64>);

/// Why a partition was not copied.
enum CopyError {
    MovedOn,
    Failed(Error),
}

impl<'a> Uploader<'a> {
    /// Takes over the location, if it is empty or holds an earlier copy of this store.
    pub fn open(
        location: &'a Location,
        kind: ArchiveKind,
        source: &'a dyn BackupSource,
        contents: &Contents,
    ) -> Result<Self, Error> {
        let mut index = Index::new(contents.identity.clone(), kind)?;
        let (mut text, mut objects) = (None, BTreeMap::new());
        match Index::find(location)? {
            None if location.is_empty()? => {
                tracing::info!("starting a new {kind} at {}", location.address);
            }
            None => return Err(Error::Foreign),
            Some(StoredIndex { index: old, text: old_text, .. }) => {
                may_continue(&old, &index, source)?;
                let Index { complete_at, left_out, signals, bundles, settings, .. } = old;
                index = Index { complete_at, left_out, signals, bundles, settings, ..index };
                (text, objects) = (Some(old_text), location.list_all()?);
                objects.retain(|key, _| index::is_own(key));
            }
        }
        location.make_private();
        if let Address::Directory(path) = &location.address {
            leftovers::remove(path).map_err(|cause| Error::Unusable(cause.to_string()))?;
        }
        let (saved, objects) = ((text, Instant::now()), Objects(objects));
        let mut uploader = Self {
            location,
            source,
            index,
            saved,
            changed: true,
            objects,
            failed_sweep: None,
            bytes_sent: 0,
        };
        uploader.forget_broken(contents);
        uploader.save().map(|()| uploader)
    }

    /// Forgets what has lost a file, or a part of one, so that it is sent again. What the store no
    /// longer has stays listed, for a check or a restore to report.
    fn forget_broken(&mut self, contents: &Contents) {
        let held = PerSignal::from_fn(|signal| {
            Ids::from_iter(contents.signals[signal].parts.iter().map(|part| part.ids.clone()))
        });
        let objects = &self.objects;
        for signal in Signal::ALL {
            self.index.signals[signal].partitions.retain(|entry| {
                objects.have_partition(signal, entry) || !held[signal].covers(&entry.run.ids)
            });
        }
        self.index.bundles.retain(|bundle| {
            let mut runs = bundle.runs.iter().zip(held.iter());
            objects.have_bundle(bundle)
                || runs.any(|(run, held)| run.iter().any(|run| !held.covers(&run.ids)))
        });
    }

    /// How many of the listed partitions and bundles have lost a file, or a part of one.
    pub fn broken(&self) -> usize {
        let partitions = Signal::ALL.into_iter().flat_map(|signal| {
            let entries = self.index.signals[signal].partitions.iter();
            entries.map(move |entry| self.objects.have_partition(signal, entry))
        });
        let bundles = self.index.bundles.iter().map(|bundle| self.objects.have_bundle(bundle));
        partitions.chain(bundles).filter(|is_whole| !is_whole).count()
    }

    /// Whether any of a partition's files was there when this uploader opened, or has been put since.
    pub(super) fn has_files_of(&self, signal: Signal, entry: &ArchivedPartition) -> bool {
        self.objects.bytes_under(&entry.prefix(signal)) > 0
    }

    /// Expires the rows before `start`.
    pub fn expire(&mut self, signal: Signal, start: RowId) {
        self.move_start(signal, start.max(self.index.signals[signal].start));
    }

    /// Asks for the rows from `start` on again, even if they had expired here. The store may since
    /// have been restored from a longer copy, or its retention raised.
    pub fn recall(&mut self, signal: Signal, start: RowId) {
        self.move_start(signal, start.min(self.index.signals[signal].start));
    }

    fn move_start(&mut self, signal: Signal, start: RowId) {
        self.changed |= mem::replace(&mut self.index.signals[signal].start, start) != start;
    }

    /// Sets a signal's lifetime, and gives whether it changed.
    pub fn set_lifetime(&mut self, signal: Signal, lifetime: Lifetime) -> bool {
        let differs = self.index.signals[signal].lifetime.replace(lifetime) != Some(lifetime);
        self.changed |= differs;
        differs
    }

    /// Takes the store's current settings into the index.
    pub fn copy_settings(&mut self) -> Result<(), Error> {
        let settings = self.source.settings()?;
        self.changed |= mem::replace(&mut self.index.settings, settings) != self.index.settings;
        Ok(())
    }

    /// Whether a restore would find all that `index` lists.
    pub fn is_saved(&self) -> bool {
        !self.changed
    }

    /// Sends what the archive lacks of `contents`, oldest first. It skips what the store has
    /// sealed, merged or deleted since, and makes no request if there is nothing to send. `watch`
    /// sees each step.
    pub fn round(
        &mut self,
        contents: &Contents,
        watch: &mut dyn FnMut(&Self),
    ) -> Result<(), Error> {
        let mut parts = Vec::new();
        for signal in Signal::ALL {
            let stored = &contents.signals[signal];
            if self.index.runs(signal).next().is_none() {
                self.expire(signal, stored.start);
            }
            // A merge of partitions that have been sent is not sent, but a newer generation is.
            let sent = self.index.signals[signal].sealed();
            let unsent = stored.parts.iter().filter(|part| {
                part.sealed && (!sent.covers(&part.ids) || self.index.is_outdated(signal, part))
            });
            // Sort by the running maximum of arrivals, so that each signal stays in order even if
            // the clock went back.
            parts.extend(unsent.scan(i64::MIN, |latest, part| {
                *latest = part.last_arrival.max(*latest);
                Some((*latest, signal, part))
            }));
        }
        parts.sort_by_key(|(arrival, ..)| *arrival);
        for (_, signal, part) in parts {
            match self.send_partition(signal, part) {
                Ok(()) => {}
                Err(CopyError::MovedOn) => break,
                Err(CopyError::Failed(error)) => return Err(error),
            }
            if self.saved.1.elapsed() > CHECKPOINT {
                self.write_index()?;
            }
            watch(self);
        }
        let changed = self.changed;
        if changed {
            self.write_index()?;
        }
        while self.send_bundle(contents)? {
            watch(self);
        }
        if self.failed_sweep.as_ref().map_or(changed, |(at, _)| at.elapsed() > SWEEP_PAUSE) {
            self.sweep();
        }
        Ok(())
    }

    fn send_partition(&mut self, signal: Signal, part: &SourcePartition) -> Result<(), CopyError> {
        let (source, ids) = (self.source, &part.ids);
        let files =
            PartitionFiles::new(source.manifest(signal, ids)?.ok_or(CopyError::MovedOn)?, ids)?;
        let fetch =
            |name: &str, bytes| source.file(signal, ids, name, bytes)?.ok_or(CopyError::MovedOn);
        // A rebuild keeps the ids, so the files that were fetched may be those of a newer generation.
        let is_replaced =
            || source.manifest(signal, ids).is_ok_and(|now| now.as_ref() != Some(files.text()));
        let run = RowSpan { ids: ids.clone(), last_arrival: part.last_arrival };
        let sent = self.put_partition((signal, run), &files, fetch);
        sent.map_err(|halt| if is_replaced() { CopyError::MovedOn } else { halt })
    }

    /// Adds a partition whose files `fetch` gives, in place of those that it overlaps.
    pub(super) fn put_partition<E: From<Error> + From<Corruption>>(
        &mut self,
        (signal, run): (Signal, RowSpan),
        files: &PartitionFiles,
        fetch: impl Fn(&str, Range<u64>) -> Result<Bytes, E>,
    ) -> Result<(), E> {
        let (writer, generation) = (self.index.writer.clone(), files.generation());
        let mut entry =
            ArchivedPartition { writer, run, generation, deleted: files.deleted(), bytes: 0 };
        let prefix = entry.prefix(signal);
        for file in files.iter() {
            let key = format!("{prefix}{}", file.name);
            self.location.put_chunks(&key, file.chunks(&fetch))?;
            entry.bytes += self.record(key, file.bytes());
            failpoint("archive-file-sent");
        }
        let key = format!("{prefix}{}", PartitionFiles::FILE_NAME);
        self.location.put(&key, files.text().clone())?;
        entry.bytes += self.record(key, files.text().len() as u64);
        self.index.signals[signal].insert(entry);
        self.changed = true;
        Ok(())
    }

    /// Sends one bundle of unsealed commits, and gives whether there were any.
    fn send_bundle(&mut self, contents: &Contents) -> Result<bool, Error> {
        let mut draft = Draft::default();
        for signal in Signal::ALL {
            let settled = self.index.settled(signal);
            let mut from = 0;
            while let Some(next) = first_owed(&contents.signals[signal], &settled, from)
                && draft.bytes.len() < BUNDLE_BYTES
                && let Some(frame) = self.source.frame(signal, next)?
                && frame.ids.contains(&next)
                && draft.push(signal, &frame)
            {
                from = frame.ids.end;
            }
        }
        if draft.bytes.is_empty() {
            return Ok(false);
        }
        if !self.location.charges_for_requests() || self.saved.1.elapsed() > OWNERSHIP_TRUSTED {
            self.check_ownership()?;
        }
        let Index { writer, next_bundle: number, .. } = &self.index;
        let bytes = draft.bytes.len() as u64;
        let bundle = Bundle { writer: writer.clone(), number: *number, runs: draft.runs, bytes };
        self.location.put(&bundle.key(), draft.bytes.into())?;
        self.record(bundle.key(), bytes);
        self.index.next_bundle += 1;
        self.index.bundles.push(bundle);
        failpoint("archive-bundle-sent");
        Ok(true)
    }

    fn record(&mut self, key: String, bytes: u64) -> u64 {
        self.objects.0.insert(key, bytes);
        self.bytes_sent += bytes;
        bytes
    }

    /// Writes the index, and deletes what that does not name.
    pub fn save(&mut self) -> Result<(), Error> {
        self.write_index().map(|()| self.sweep())
    }

    /// A warning, if objects that are no longer needed could not be deleted.
    pub fn undeleted(&self) -> Option<String> {
        self.failed_sweep.as_ref().map(|(_, warning)| warning.clone())
    }

    fn write_index(&mut self) -> Result<(), Error> {
        self.index.prune();
        let text = self.index.text()?;
        if self.saved.0.as_ref() != Some(&text) {
            // Wait before the ownership check, so that the put follows the check closely.
            self.location.wait_to_put(index::KEY);
            self.check_ownership()?;
            self.location.put(index::KEY, text.clone())?;
            failpoint("archive-index-written");
            self.location.put(index::SPARE_KEY, text.clone())?;
        }
        (self.saved.0, self.changed) = (Some(text), false);
        Ok(())
    }

    /// Fails if another writer has taken over. It reads the index, as many S3 services ignore a
    /// conditional put.
    fn check_ownership(&mut self) -> Result<(), Error> {
        if self.location.get(index::KEY)? != self.saved.0 {
            return Err(Error::Changed);
        }
        self.saved.1 = Instant::now();
        Ok(())
    }

    /// Deletes the objects that the index does not name. A failure only wastes space, so it stops
    /// nothing, and a later sweep tries again.
    fn sweep(&mut self) {
        let Index { signals, bundles, .. } = &self.index;
        let prefixes = Signal::ALL.into_iter().flat_map(|signal| {
            signals[signal].partitions.iter().map(move |entry| entry.prefix(signal))
        });
        let named: HashSet<_> = prefixes.chain(bundles.iter().map(Bundle::key)).collect();
        let is_named = |key: &str| {
            named.contains(key) || key.rfind('/').is_some_and(|end| named.contains(&key[..=end]))
        };
        let garbage = Vec::from_iter(self.objects.0.keys().filter(|key| !is_named(key)).cloned());
        let mut left = garbage.len();
        let outcome = self.location.delete(&garbage, |key| {
            self.objects.0.remove(key);
            left -= 1;
        });
        self.failed_sweep = outcome.err().filter(|_| left > 0).map(|error| {
            let cause = if let Error::Unusable(cause) = error { cause } else { error.to_string() };
            let warning = format!(
                "cannot delete {left} of the objects that {} no longer needs: {cause}",
                self.location.address
            );
            tracing::warn!("{warning}");
            (Instant::now(), warning)
        });
    }
}

impl Objects {
    fn bytes_under(&self, prefix: &str) -> u64 {
        let files =
            self.0.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        files.map(|(_, bytes)| bytes).sum()
    }

    fn have_partition(&self, signal: Signal, entry: &ArchivedPartition) -> bool {
        self.bytes_under(&entry.prefix(signal)) == entry.bytes
    }

    fn have_bundle(&self, bundle: &Bundle) -> bool {
        self.0.get(&bundle.key()) == Some(&bundle.bytes)
    }
}

/// Whether a store may continue this archive. It must be the store's own or an ancestor's, and the
/// store must have each signal's last commit in it. Ids alone prove nothing, as both may have given
/// out the same ones.
fn may_continue(old: &Index, new: &Index, source: &dyn BackupSource) -> Result<(), Error> {
    let is_owner = old.owner.id == new.owner.id;
    if !is_owner && !new.owner.ancestors.contains(&old.owner.id) {
        return Err(Error::OtherStore);
    }
    if old.kind != new.kind {
        return Err(Error::OtherKind(old.kind));
    }
    for signal in Signal::ALL {
        if let Some(RowSpan { ids, last_arrival }) = old.runs(signal).max_by_key(|run| run.ids.end)
            && !source.holds(signal, ids.end, *last_arrival)?.unwrap_or(is_owner)
        {
            return Err(Error::Diverged);
        }
    }
    Ok(())
}

fn first_owed(stored: &SignalContents, settled: &Ids, from: RowId) -> Option<RowId> {
    let mut owed = index::owed(stored, settled).map(|(ids, _)| ids.start.max(from)..ids.end);
    owed.find(|ids| ids::count(ids) > 0).map(|ids| ids.start)
}

impl From<Error> for CopyError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<StorageError> for CopyError {
    fn from(error: StorageError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Corruption> for CopyError {
    fn from(corruption: Corruption) -> Self {
        StorageError::new(format!("a partition changed while it was copied: {corruption}")).into()
    }
}
