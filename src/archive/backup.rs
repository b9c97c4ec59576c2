//! Makes a backup: uploads until an archive has all that the store had at the start.

use super::bundle::RowSpan;
use super::index::{self, ArchiveKind, Holdings, Index};
use super::lifetime::Lifetime;
use super::uploader::Uploader;
use super::{Error, Location};
use crate::model::{Nanos, PerSignal, RowId, Signal, time};
use crate::storage::ids;
use crate::storage::{BackupSource, Contents, StorageError};

/// The most rounds in a row that may send nothing because the store has changed meanwhile.
const IDLE_ROUNDS_MAX: u32 = 20;

pub struct Backup {
    pub rows: PerSignal<u64>,
    pub bytes: u64,
    pub bytes_sent: u64,
    /// How many of the store's damaged partitions the backup has no sound copy of.
    pub left_out: usize,
    /// How many of the backup's partitions and bundles lack a file, and could not be copied again.
    pub broken: usize,
    /// The rows that the store has suddenly lost, and that the backup keeps.
    pub spared: PerSignal<u64>,
    /// A warning, if objects that the backup no longer needs could not be deleted.
    pub undeleted: Option<String>,
}

/// Brings a backup up to date, and tells `watch` how many rows are left. With `expire_now`, it
/// drops all that the store has dropped.
pub fn back_up(
    location: &Location,
    source: &dyn BackupSource,
    expire_now: bool,
    watch: &mut dyn FnMut(u64),
) -> Result<Backup, Error> {
    let (began, wanted) = (time::now(), source.contents()?);
    let mut uploader = Uploader::open(location, ArchiveKind::Backup, source, &wanted)?;
    uploader.copy_settings()?;
    for signal in Signal::ALL {
        uploader.recall(signal, wanted.signals[signal].start);
        let old = uploader.index.signals[signal].lifetime.or(guess_lifetime(
            &uploader.index,
            signal,
            &wanted,
        ));
        uploader.set_lifetime(
            signal,
            Lifetime::of_backup(old.filter(|_| !expire_now), signal, &wanted.policy),
        );
    }
    let (mut contents, mut idle_rounds) = (wanted.clone(), 0);
    loop {
        let owed_of = |index: &Index| owed(index, &contents, &wanted).iter().sum();
        let before = owed_of(&uploader.index);
        watch(before);
        uploader.round(&contents, &mut |uploader| watch(owed_of(&uploader.index)))?;
        match owed_of(&uploader.index) {
            0 => break,
            after => idle_rounds = if after < before { 0 } else { idle_rounds + 1 },
        }
        contents = source.contents()?;
        // Later partitions wait for the next backup. Retention may have taken the rows before
        // them, and they would then follow a gap.
        for signal in Signal::ALL {
            let end = wanted.signals[signal].end();
            contents.signals[signal].parts.retain(|part| part.ids.start < end);
        }
        if idle_rounds > IDLE_ROUNDS_MAX || contents.identity.id != wanted.identity.id {
            return Err(StorageError::new("the server does not give the rows that it lists").into());
        }
    }

    let (overtaken, mut left_out) = (owed(&uploader.index, &wanted, &wanted), 0);
    let mut spared = PerSignal::default();
    for signal in Signal::ALL {
        // Expire last, so that an interrupted backup leaves the previous one whole. If retention
        // took rows before they were copied, all earlier rows count as dropped too.
        let source = if overtaken[signal] > 0 { &contents } else { &wanted };
        let lost_before = source.signals[signal].start;
        let start = match expire_now {
            true => lost_before,
            false => start_to_keep(&uploader.index, signal, source, time::now()),
        };
        uploader.expire(signal, start);
        let kept = uploader.index.signals[signal].start..lost_before;
        let gaps =
            uploader.index.settled(signal).lacks(&kept).map(|gap| ids::count(&gap)).sum::<u64>();
        spared[signal] = ids::count(&kept) - gaps;
        let settled = uploader.index.settled(signal);
        left_out +=
            contents.signals[signal].damaged.iter().filter(|it| !settled.covers(it)).count();
    }
    (uploader.index.complete_at, uploader.index.unfinished) = (Some(began), false);
    uploader.index.left_out = left_out;
    uploader.save()?;
    let (index, bytes_sent) = (&uploader.index, uploader.bytes_sent);
    let rows = PerSignal::from_fn(|signal| index.rows(signal));
    Ok(Backup {
        rows,
        bytes: index.bytes(),
        bytes_sent,
        spared,
        left_out,
        broken: uploader.broken(),
        undeleted: uploader.undeleted(),
    })
}

/// Guesses the lifetime of a backup that has recorded none: at least the history that it holds.
fn guess_lifetime(index: &Index, signal: Signal, contents: &Contents) -> Option<Lifetime> {
    let history = index.complete_at? - index.runs(signal).map(|run| run.last_arrival).min()?;
    Some(Lifetime { age: Some(history), ..Lifetime::of_backup(None, signal, &contents.policy) })
}

/// The id before which a backup lets its rows go: where its store now starts, unless the store has
/// lost rows suddenly. A loss is sudden unless the rows were due by the backup's own lifetime, or
/// gave way to an unchanged cap that still holds half as long a history as at the last backup.
fn start_to_keep(index: &Index, signal: Signal, contents: &Contents, now: Nanos) -> RowId {
    let (stored, policy) = (&contents.signals[signal], &contents.policy);
    let Holdings { start, lifetime, .. } = index.signals[signal];
    let Lifetime { age, cap, .. } = lifetime.unwrap_or_default();
    let held = || index.runs(signal).filter(|run| run.ids.end > start);

    let oldest = held().min_by_key(|run| run.ids.start).map_or(now, |run| run.last_arrival);
    let history_then = index.complete_at.unwrap_or(now) - oldest;
    let history = stored.parts.first().map_or(0, |first| now - first.first_arrival);
    if cap.is_some() && cap == policy.retention().cap(signal) && history >= history_then / 2 {
        return stored.start;
    }
    // The server's clock may be wrong, so the backup's own must agree.
    let is_due = |run: &RowSpan| {
        policy.is_due(run.last_arrival, age) && age.is_some_and(|age| now - run.last_arrival >= age)
    };
    let lost = held().filter(|run| run.ids.end <= stored.start && !is_due(run));
    lost.map(|run| run.ids.start).min().unwrap_or(stored.start)
}

/// Counts the rows that are in both `wanted` and `contents`, and not yet in the archive.
fn owed(index: &Index, contents: &Contents, wanted: &Contents) -> PerSignal<u64> {
    PerSignal::from_fn(|signal| {
        let (settled, end) = (index.settled(signal), wanted.signals[signal].end());
        let owed = index::owed(&contents.signals[signal], &settled);
        let rewritten =
            contents.signals[signal].parts.iter().filter(|it| index.is_outdated(signal, it));
        let owed = owed.map(|(ids, _)| ids).chain(rewritten.map(|part| part.ids.clone()));
        owed.map(|ids| ids::count(&(ids.start..ids.end.min(end)))).sum()
    })
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use bytes::Bytes;

    use super::*;
    use crate::archive::Address;
    use crate::storage::{Document, EngineKind, Frame, Identity, SignalContents, SourcePartition};

    /// A store that changes under a backup. Its spans can be read only once it is listed again. By
    /// then its first logs have expired, with ten more that the backup never saw.
    struct Changing {
        identity: Identity,
        listings: AtomicUsize,
    }

    impl BackupSource for Changing {
        fn contents(&self) -> Result<Contents, StorageError> {
            let is_first = self.listings.fetch_add(1, Ordering::Relaxed) == 0;
            let signals = PerSignal::from_fn(|signal| {
                let start = if signal == Signal::Logs && !is_first { 20 } else { 0 };
                let head = SourcePartition {
                    ids: start..start + 10,
                    generation: 0,
                    thinned: false,
                    sealed: false,
                    first_arrival: 0,
                    last_arrival: 0,
                    bytes: 0,
                };
                SignalContents { start, parts: vec![head], damaged: Vec::new() }
            });
            Ok(Contents { identity: self.identity.clone(), signals, policy: Default::default() })
        }

        fn settings(&self) -> Result<Vec<Document>, StorageError> {
            Ok(Vec::new())
        }

        fn manifest(&self, _: Signal, _: &Range<RowId>) -> Result<Option<Bytes>, StorageError> {
            Ok(None)
        }

        fn file(
            &self,
            _: Signal,
            _: &Range<RowId>,
            _: &str,
            _: Range<u64>,
        ) -> Result<Option<Bytes>, StorageError> {
            Ok(None)
        }

        fn frame(&self, signal: Signal, from: RowId) -> Result<Option<Frame>, StorageError> {
            let frame = Frame { ids: from..from + 10, last_arrival: 0, bytes: "rows".into() };
            let is_ready = signal != Signal::Traces || self.listings.load(Ordering::Relaxed) > 1;
            Ok(is_ready.then_some(frame))
        }

        fn holds(&self, _: Signal, _: RowId, _: Nanos) -> Result<Option<bool>, StorageError> {
            Ok(None)
        }
    }

    #[test]
    fn rows_that_arrive_during_a_backup_leave_no_gap_in_it() {
        let dir = tempfile::tempdir().unwrap();
        let location = Location::create(&Address::Directory(dir.path().to_owned())).unwrap();
        let identity = Identity::new(EngineKind::Sqlite, Vec::new()).unwrap();
        let source = Changing { identity, listings: AtomicUsize::new(0) };
        let backup = back_up(&location, &source, false, &mut |_| {}).unwrap();
        assert_eq!(backup.rows[Signal::Logs], 10);
    }
}
