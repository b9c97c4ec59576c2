//! `archive.json`: which store an archive copies, and which objects make it up.

use std::fmt::{self, Display};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::bundle::{self, Bundle, RowSpan};
use super::lifetime::Lifetime;
use super::{Error, Location};
use crate::model::{Nanos, PerSignal, RowId, Signal};
use crate::storage::ids::{self, Ids};
use crate::storage::{
    Document, Identity, SignalContents, SourcePartition, StorageError, checksummed, partition_name,
    random_name,
};

pub const KEY: &str = "archive.json";
/// The key of a second copy of the index, without which nothing else can be read.
pub const SPARE_KEY: &str = "archive.json.spare";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ArchiveKind {
    Backup,
    Replica,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    #[serde(flatten)]
    pub owner: Identity,
    pub kind: ArchiveKind,
    /// The prefix of new objects. Each process that writes takes its own, so that none overwrites
    /// anything but this index, however late its requests arrive.
    pub writer: String,
    /// The writer's bundles from this number on also belong to the archive, so adding one costs a
    /// single request.
    pub next_bundle: u64,
    /// When the last backup that finished began.
    pub complete_at: Option<Nanos>,
    /// Whether a backup has begun since `complete_at`.
    pub unfinished: bool,
    /// How many of the store's damaged partitions the last backup had no sound copy of.
    pub left_out: usize,
    pub signals: PerSignal<Holdings>,
    pub bundles: Vec<Bundle>,
    #[serde(default)]
    pub settings: Vec<Document>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holdings {
    /// The first row id that has not expired.
    pub start: RowId,
    /// The sealed partitions, in order and without overlap.
    pub partitions: Vec<ArchivedPartition>,
    #[serde(rename = "retention")]
    pub lifetime: Option<Lifetime>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArchivedPartition {
    pub writer: String,
    #[serde(flatten)]
    pub run: RowSpan,
    #[serde(default)]
    pub generation: u32,
    /// How many of its ids have no row.
    #[serde(default)]
    pub deleted: u64,
    /// The size of all the partition's files.
    pub bytes: u64,
}

/// An index as it was read from an archive.
pub struct StoredIndex {
    /// The index, with the bundles that were added since it was written.
    pub index: Index,
    pub text: Bytes,
    /// How many of the added bundles are missing, though a later one is there.
    pub bundles_lost: u64,
}

impl Index {
    pub fn new(owner: Identity, kind: ArchiveKind) -> Result<Self, StorageError> {
        Ok(Self {
            owner,
            kind,
            writer: random_name()?,
            next_bundle: 0,
            complete_at: None,
            unfinished: kind == ArchiveKind::Backup,
            left_out: 0,
            signals: PerSignal::default(),
            bundles: Vec::new(),
            settings: Vec::new(),
        })
    }

    pub fn find(location: &Location) -> Result<Option<StoredIndex>, Error> {
        let damaged = |cause: &dyn Display| {
            Error::Damaged(format!("{KEY}: {cause}; replace it with a copy of {SPARE_KEY}"))
        };
        let Some(text) = location.get(KEY)? else {
            return location.get(SPARE_KEY)?.map_or(Ok(None), |_| Err(damaged(&"it is missing")));
        };
        let json = checksummed::decode(&text).map_err(|cause| damaged(&cause))?;
        Identity::check_format(json.as_bytes()).map_err(Error::Format)?;
        let mut index: Self = serde_json::from_str(json).map_err(|cause| damaged(&cause))?;
        if !Signal::ALL.into_iter().all(|signal| index.signals[signal].is_in_order()) {
            return Err(damaged(&"its partitions overlap"));
        }

        let mut bundles_lost = 0;
        for (key, bytes) in location.list(&format!("{}/{}", index.writer, bundle::DIRECTORY))? {
            let bundle = Bundle::of_key(&key, bytes).filter(|it| it.number >= index.next_bundle);
            if let Some(bundle) = bundle {
                bundles_lost += bundle.number - index.next_bundle;
                index.next_bundle = bundle.number.saturating_add(1);
                index.bundles.push(bundle);
            }
        }
        Ok(Some(StoredIndex { index, text, bundles_lost }))
    }

    pub fn text(&self) -> Result<Bytes, StorageError> {
        Ok(checksummed::encode(self).map_err(StorageError::new)?.into())
    }

    /// The row ranges of a signal's partitions, then of its bundles.
    pub fn runs(&self, signal: Signal) -> impl Iterator<Item = &RowSpan> {
        let bundled = self.bundles.iter().filter_map(move |bundle| bundle.runs[signal].as_ref());
        self.signals[signal].partitions.iter().map(|entry| &entry.run).chain(bundled)
    }

    /// The rows that the archive has, or has let expire.
    pub fn settled(&self, signal: Signal) -> Ids {
        let expired = 0..self.signals[signal].start;
        self.runs(signal).map(|run| run.ids.clone()).chain([expired]).collect()
    }

    /// Whether a partition that the archive has must be sent again. A replica has a retention of
    /// its own, so it keeps the rows that a cap has taken out of one.
    pub fn is_outdated(&self, signal: Signal, part: &SourcePartition) -> bool {
        let is_older = |old: &ArchivedPartition| {
            old.generation < part.generation && ids::overlap(&old.run.ids, &part.ids)
        };
        part.generation > 0
            && !(part.thinned && self.kind == ArchiveKind::Replica)
            && self.signals[signal].partitions.iter().any(is_older)
    }

    /// The first row that the archive has. A partition is kept whole until its last row expires.
    pub fn first_row(&self, signal: Signal) -> RowId {
        let Holdings { start, partitions, .. } = &self.signals[signal];
        partitions.first().map_or(*start, |first| first.run.ids.start.min(*start))
    }

    pub fn rows(&self, signal: Signal) -> u64 {
        let deleted = self.signals[signal].partitions.iter().map(|entry| entry.deleted);
        deleted.fold(self.settled(signal).count() - self.first_row(signal), u64::saturating_sub)
    }

    /// Forgets what has expired, and the bundles whose partitions have all arrived.
    pub fn prune(&mut self) {
        for signal in Signal::ALL {
            let Holdings { start, partitions, .. } = &mut self.signals[signal];
            partitions.retain(|entry| entry.run.ids.end > *start);
        }
        let sealed = PerSignal::from_fn(|signal| self.signals[signal].sealed());
        self.bundles.retain(|bundle| {
            let runs = bundle.runs.iter().zip(sealed.iter());
            runs.into_iter().any(|(run, sealed)| run.iter().any(|run| !sealed.covers(&run.ids)))
        });
    }

    pub fn bytes(&self) -> u64 {
        let partitions = self.signals.iter().flat_map(|holdings| &holdings.partitions);
        let sizes =
            partitions.map(|entry| entry.bytes).chain(self.bundles.iter().map(|it| it.bytes));
        sizes.fold(0, u64::saturating_add)
    }
}

impl Holdings {
    /// The rows that need no bundle.
    pub fn sealed(&self) -> Ids {
        let expired = 0..self.start;
        self.partitions.iter().map(|entry| entry.run.ids.clone()).chain([expired]).collect()
    }

    /// Adds a partition, in place of those that it overlaps.
    pub fn insert(&mut self, entry: ArchivedPartition) {
        self.partitions.retain(|old| !ids::overlap(&old.run.ids, &entry.run.ids));
        let at = self.partitions.partition_point(|old| old.run.ids.start < entry.run.ids.start);
        self.partitions.insert(at, entry);
    }

    fn is_in_order(&self) -> bool {
        self.partitions
            .iter()
            .flat_map(|entry| [entry.run.ids.start, entry.run.ids.end])
            .is_sorted()
    }
}

impl ArchivedPartition {
    pub fn rows(&self) -> u64 {
        ids::count(&self.run.ids).saturating_sub(self.deleted)
    }

    /// The prefix of the partition's keys, with a slash at its end.
    pub fn prefix(&self, signal: Signal) -> String {
        let name = partition_name(&self.run.ids, self.generation);
        format!("{}/{}/{name}/", self.writer, signal.name())
    }
}

impl Display for ArchiveKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Backup => "backup",
            Self::Replica => "replica",
        })
    }
}

pub fn is_writer(name: &str) -> bool {
    name.len() == 16 && name.bytes().all(|it| it.is_ascii_hexdigit())
}

/// Whether a writer could have made this key. No other key is ever deleted.
pub fn is_own(key: &str) -> bool {
    match Vec::from_iter(key.split('/'))[..] {
        [writer, signal, _, _] => is_writer(writer) && signal.parse::<Signal>().is_ok(),
        [writer, bundle::DIRECTORY, _] => is_writer(writer),
        _ => false,
    }
}

/// The rows of `stored` that are not `settled`, in order, each with its partition's first arrival.
pub fn owed<'a>(
    stored: &'a SignalContents,
    settled: &'a Ids,
) -> impl Iterator<Item = (Range<RowId>, Nanos)> + 'a {
    stored
        .parts
        .iter()
        .flat_map(|part| settled.lacks(&part.ids).map(|ids| (ids, part.first_arrival)))
}
