//! Reads an archive, verifying every byte: to restore it, or only to check it.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use super::bundle::Bundle;
use super::index::{self, ArchiveKind, ArchivedPartition, Index, StoredIndex};
use super::{Error, Location};
use crate::model::{Nanos, PerSignal, Signal};
use crate::storage::ids::{self, Ids};
use crate::storage::{Identity, NewStore, PartitionFiles, StorageError, VerifiedFrame};

const BUNDLES_AT_ONCE: usize = 8;

pub struct Archive<'a> {
    location: &'a Location,
    found: StoredIndex,
    /// The size of each object.
    objects: BTreeMap<String, u64>,
}

/// One partition or bundle that has been read.
pub struct ReadStep {
    pub rows: u64,
    /// Why the partition or bundle had to be left out.
    pub damage: Option<String>,
}

impl<'a> Archive<'a> {
    pub fn open(location: &'a Location) -> Result<Self, Error> {
        match Index::find(location)? {
            Some(found) => Ok(Self { location, found, objects: location.list_all()? }),
            // A listing tells a missing bucket from a missing index.
            None => location.is_empty().and(Err(Error::NoArchive)),
        }
    }

    /// Whether a directory holds an archive, sound or not.
    pub fn is_in(dir: &Path) -> bool {
        [index::KEY, index::SPARE_KEY].iter().any(|key| dir.join(key).exists())
    }

    fn index(&self) -> &Index {
        &self.found.index
    }

    pub fn kind(&self) -> ArchiveKind {
        self.index().kind
    }

    /// When the last backup that finished began.
    pub fn complete_at(&self) -> Option<Nanos> {
        self.index().complete_at
    }

    /// Whether the last backup was cut off, or still runs.
    pub fn is_unfinished(&self) -> bool {
        self.index().unfinished
    }

    /// How many of the store's partitions were damaged when the last backup came to them.
    pub fn left_out(&self) -> usize {
        self.index().left_out
    }

    pub fn last_arrival(&self) -> Option<Nanos> {
        let runs = Signal::ALL.into_iter().flat_map(|signal| self.index().runs(signal));
        runs.map(|run| run.last_arrival).max()
    }

    /// The total rows of all the steps of [`Self::read`].
    pub fn rows_to_read(&self) -> u64 {
        let Index { signals, bundles, .. } = self.index();
        let entries = signals.iter().flat_map(|holdings| &holdings.partitions);
        let rows = entries.map(ArchivedPartition::rows);
        rows.chain(bundles.iter().map(Bundle::rows)).fold(0, u64::saturating_add)
    }

    /// The rows that the store had lost before they could be sent.
    pub fn rows_never_sent(&self) -> PerSignal<u64> {
        PerSignal::from_fn(|signal| {
            let settled = self.index().settled(signal);
            settled.end() - settled.count()
        })
    }

    /// Makes the identity of a store that is restored from this archive.
    pub fn heir(&self) -> Result<Identity, StorageError> {
        let Identity { engine, id, ancestors, .. } = &self.index().owner;
        Identity::new(*engine, ancestors.iter().chain([id]).cloned().collect())
    }

    /// Reads the whole archive, into `target` if there is one, and counts the sound rows. It goes
    /// on after damage if `watch` allows.
    pub fn read(
        &self,
        mut target: Option<&mut NewStore>,
        watch: &mut dyn FnMut(ReadStep) -> Result<(), Error>,
    ) -> Result<PerSignal<u64>, Error> {
        let mut step = |key: &str, rows, outcome: Result<(), Error>| match outcome {
            Ok(()) => watch(ReadStep { rows, damage: None }),
            // A running writer deletes the objects that its newer index does not name.
            Err(_) if self.has_changed()? => Err(Error::Changed),
            Err(Error::Damaged(cause)) => {
                watch(ReadStep { rows, damage: Some(format!("{key}: {cause}")) })
            }
            Err(error) => Err(error),
        };
        if let lost @ 1.. = self.found.bundles_lost {
            let cause = format!("the sequence lacks {lost} of its objects");
            step(&format!("{}/commits", self.index().writer), 0, Err(Error::Damaged(cause)))?;
        }

        target.iter_mut().try_for_each(|target| target.add_settings(&self.index().settings))?;
        // Read the bundles first, as a live replica soon deletes them.
        let mut replay = Replay::new(self.index());
        for next in self.index().bundles.chunks(BUNDLES_AT_ONCE) {
            let keys = Vec::from_iter(next.iter().map(Bundle::key));
            for ((bundle, key), bytes) in next.iter().zip(&keys).zip(self.location.get_each(&keys)?)
            {
                step(key, bundle.rows(), replay.add(bundle, bytes, target.as_deref_mut()))?;
            }
        }

        let mut sound = replay.rows;
        for signal in Signal::ALL {
            if let Some(target) = &target {
                target.start_at(signal, self.index().first_row(signal))?;
            }
            for entry in &self.index().signals[signal].partitions {
                let rows = entry.rows();
                let outcome = self.read_partition(signal, entry, target.as_deref());
                sound[signal] += if outcome.is_ok() { rows } else { 0 };
                step(entry.prefix(signal).trim_end_matches('/'), rows, outcome)?;
            }
        }
        Ok(sound)
    }

    fn has_changed(&self) -> Result<bool, Error> {
        Ok(self.location.get(index::KEY)?.as_ref() != Some(&self.found.text))
    }

    fn read_partition(
        &self,
        signal: Signal,
        entry: &ArchivedPartition,
        target: Option<&NewStore>,
    ) -> Result<(), Error> {
        let key = |name: &str| format!("{}{name}", entry.prefix(signal));
        let text = self.location.get(&key(PartitionFiles::FILE_NAME))?;
        let text = text.ok_or_else(|| Error::missing(PartitionFiles::FILE_NAME))?;
        let files = PartitionFiles::new(text, &entry.run.ids).map_err(damaged)?;
        for file in files.iter() {
            let bytes = self.objects.get(&key(file.name)).ok_or_else(|| Error::missing(file.name));
            file.check_size(*bytes?)?;
        }
        let fetch = |name: &str, bytes| self.location.get_range(&key(name), bytes);
        match target {
            Some(target) => target.add_partition(signal, &files, fetch),
            None => {
                files.iter().try_for_each(|file| file.chunks(fetch).try_for_each(|it| it.map(drop)))
            }
        }
    }
}

/// Takes from bundles the rows that no partition has, each once. A bundle that was sent again may
/// come after bundles with later rows.
struct Replay {
    taken: PerSignal<Ids>,
    rows: PerSignal<u64>,
}

impl Replay {
    fn new(index: &Index) -> Self {
        let taken = PerSignal::from_fn(|signal| index.signals[signal].sealed());
        Self { taken, rows: PerSignal::default() }
    }

    fn add(
        &mut self,
        bundle: &Bundle,
        bytes: Option<Bytes>,
        mut target: Option<&mut NewStore>,
    ) -> Result<(), Error> {
        let bytes = bytes.ok_or_else(|| Error::missing("it"))?;
        for (signal, frame) in bundle.frames(bytes).map_err(damaged)? {
            let verified = VerifiedFrame::new(signal, &frame).map_err(damaged)?;
            for ids in self.taken[signal].lacks(&frame.ids) {
                if let Some(target) = &mut target {
                    target.add_commits(&verified, &ids)?;
                }
                self.rows[signal] += ids::count(&ids);
            }
            self.taken[signal].extend([frame.ids]);
        }
        Ok(())
    }
}

fn damaged(error: StorageError) -> Error {
    Error::Damaged(error.message)
}
