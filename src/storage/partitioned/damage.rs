//! Partitions that cannot be read. They stay where they are, out of every query, until they are
//! repaired or expire.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::derived::Sidecar;
use super::directory::Directory;
use super::manifest::Manifest;
use super::partition::Partition;
use super::zones::{self, Zone};
use super::{Context, files};
use crate::model::time::{DAY, Rfc3339};
use crate::model::{Nanos, RowId, Signal, TimeRange};
use crate::storage::{Damage, Fault};

/// Holds what is wrong with a partition, as a start compares no more than its files' sizes.
pub const MARKER_FILE: &str = "damaged";

#[derive(Clone)]
pub struct Damaged {
    /// For a head, all that it could have used.
    pub ids: Range<RowId>,
    pub last_arrival: Nanos,
    pub dir: Arc<Directory>,
    pub report: Damage,
}

impl Damaged {
    /// One that did not open. It is described by whatever can still be read of it.
    pub fn unopened(
        context: &Context,
        signal: Signal,
        (ids, path): (Range<RowId>, PathBuf),
        cause: &Fault,
    ) -> Self {
        let (manifest, written) = (Manifest::read(&path).ok().map(|(it, _)| it), written(&path));
        let times = manifest.as_ref().and_then(times_of).or_else(|| times_in_zones(&path));
        // Each try to open it may touch a file, and no head takes rows for longer than this.
        let by_files = written.to.min(written.from.saturating_add(DAY));
        let last_arrival = manifest.map_or(by_files, |manifest| manifest.last_arrival);
        let report = report(signal, &path, times.unwrap_or(written), cause);
        Self { ids, last_arrival, dir: Directory::new(context, signal, path), report }
    }

    pub fn found(Partition { signal, manifest, dir, .. }: &Partition, cause: &Fault) -> Self {
        // Without the marker, it is only found again after the next start.
        let _ = mark(&dir.path, cause);
        let times = times_of(manifest).unwrap_or(TimeRange::ALL);
        let report = report(*signal, &dir.path, times, cause);
        let (ids, last_arrival) = (manifest.row_ids(), manifest.last_arrival);
        Self { ids, last_arrival, dir: dir.clone(), report }
    }
}

pub fn mark(dir: &Path, cause: &Fault) -> std::io::Result<()> {
    fs::write(dir.join(MARKER_FILE), format!("{cause}\n"))
}

/// What an earlier run found to be wrong with the partition in `dir`.
pub fn marked(dir: &Path) -> Option<Fault> {
    // A full disk may have left it empty.
    let cause = fs::read_to_string(dir.join(MARKER_FILE)).ok()?;
    Some(Fault::new(cause.lines().next().unwrap_or("a read of it failed")))
}

fn report(signal: Signal, path: &Path, times: TimeRange, cause: &Fault) -> Damage {
    let partition = super::listing::label(signal, path);
    tracing::error!(
        "{partition} is set aside, and its rows are not served: {cause}; \
         `cliffless check --repair` may mend it"
    );
    let (from, to) = (Rfc3339(times.from), Rfc3339(times.to));
    Damage { signal, partition, from, to, cause: cause.to_string() }
}

fn times_of(manifest: &Manifest) -> Option<TimeRange> {
    manifest.times.hull_within(TimeRange::ALL)
}

fn times_in_zones(dir: &Path) -> Option<TimeRange> {
    let zones: Vec<Zone> = Sidecar::load(dir).ok()?.section(zones::SECTION).ok()??;
    zones.iter().flat_map(|zone| zone.times.within(TimeRange::ALL)).reduce(TimeRange::hull)
}

/// When its files were written, which for a head is when its rows arrived.
fn written(dir: &Path) -> TimeRange {
    let time = |path: &PathBuf| {
        let since = fs::metadata(path).ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(TimeRange::at(since.as_nanos().try_into().ok()?))
    };
    let paths = files::list(dir).unwrap_or_default().into_iter().chain([dir.to_owned()]);
    paths.filter_map(|path| time(&path)).reduce(TimeRange::hull).unwrap_or(TimeRange::ALL)
}
