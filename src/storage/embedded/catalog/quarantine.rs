//! The quarantine for partitions that cannot be read. Their files stay in place, but no query reads
//! them, until they are repaired or expire.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use crate::model::time::{DAY, Rfc3339};
use crate::model::{Nanos, RowId, Signal, TimeRange};
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::directory::Directory;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::disk::sidecar::Sidecar;
use crate::storage::embedded::disk::{files, listing, marker};
use crate::storage::embedded::index::zones;
use crate::storage::embedded::partition::Partition;
use crate::storage::{Damage, StorageError};

#[derive(Clone)]
pub struct Quarantined {
    /// The partition's row ids. A head's are all that it could have used.
    pub ids: Range<RowId>,
    pub last_arrival: Nanos,
    pub dir: Arc<Directory>,
    pub report: Damage,
}

impl Quarantined {
    /// Describes a partition that failed to open, from whatever can still be read of it.
    pub fn unopened(
        context: &Context,
        signal: Signal,
        (ids, path): (Range<RowId>, PathBuf),
        cause: &StorageError,
    ) -> Self {
        let (manifest, written) = (Manifest::read(&path).ok().map(|(it, _)| it), written(&path));
        let times = manifest.as_ref().and_then(times_of).or_else(|| times_in_zones(&path));
        // Each failed open may touch a file, so the range is capped at a day, which no head
        // outlasts.
        let by_files = written.to.min(written.from.saturating_add(DAY));
        let last_arrival = manifest.map_or(by_files, |manifest| manifest.last_arrival);
        let report = report(signal, &path, times.unwrap_or(written), cause);
        Self { ids, last_arrival, dir: context.directory(signal, path), report }
    }

    pub fn found(
        Partition { signal, manifest, dir, .. }: &Partition,
        cause: &StorageError,
    ) -> Self {
        // If the marker cannot be written, the damage is found again after the next start.
        let _ = marker::mark(&dir.path, cause);
        let times = times_of(manifest).unwrap_or(TimeRange::ALL);
        let report = report(*signal, &dir.path, times, cause);
        let (ids, last_arrival) = (manifest.row_ids(), manifest.last_arrival);
        Self { ids, last_arrival, dir: dir.clone(), report }
    }
}

fn report(signal: Signal, path: &Path, times: TimeRange, cause: &StorageError) -> Damage {
    let partition = listing::label(signal, path);
    tracing::error!(
        "{partition} is quarantined, and its rows are not served: {cause}; \
         `cliffless check --repair` may mend it"
    );
    let (from, to) = (Rfc3339(times.from), Rfc3339(times.to));
    Damage { signal, partition, from, to, cause: cause.to_string() }
}

fn times_of(manifest: &Manifest) -> Option<TimeRange> {
    manifest.times.hull_within(TimeRange::ALL)
}

fn times_in_zones(dir: &Path) -> Option<TimeRange> {
    let zones = zones::read(&Sidecar::load(dir).ok()?).ok()?;
    zones.iter().flat_map(|zone| zone.times.within(TimeRange::ALL)).reduce(TimeRange::hull)
}

/// The range of the modification times in `dir`. For a head, that is when its rows arrived.
fn written(dir: &Path) -> TimeRange {
    let time = |path: &PathBuf| {
        let since = fs::metadata(path).ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(TimeRange::at(since.as_nanos().try_into().ok()?))
    };
    let paths = files::list(dir).unwrap_or_default().into_iter().chain([dir.to_owned()]);
    paths.filter_map(|path| time(&path)).reduce(TimeRange::hull).unwrap_or(TimeRange::ALL)
}
