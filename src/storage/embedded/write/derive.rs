//! Computes what a sealed partition derives from its rows: the index, zone maps and rollups.

use std::path::Path;
use std::slice;
use std::sync::Arc;

use foldhash::HashSet;

use super::by_series::SeriesMerge;
use crate::model::{Batch, Signal};
use crate::storage::StorageError;
use crate::storage::embedded::disk::inventory::CHECKSUMS_FILE;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::disk::services::Services;
use crate::storage::embedded::disk::sidecar::{SIDECAR_FILE, SidecarWriter};
use crate::storage::embedded::index::bloom::FILE_NAME as BLOOM_FILE;
use crate::storage::embedded::index::zones::{self, Zone};
use crate::storage::embedded::partition::head_index::HeadIndex;
use crate::storage::embedded::partition::{Partition, segments};

/// A sealed partition's files that can be computed again from its rows, beside the manifest.
pub const DERIVED_FILES: [&str; 3] = [SIDECAR_FILE, BLOOM_FILE, CHECKSUMS_FILE];

/// All that is derived from a partition's rows.
pub struct Derived {
    pub sidecar: SidecarWriter,
    pub zones: Arc<Vec<Zone>>,
    pub services: Services,
}

impl Derived {
    /// Writes the sidecar into `dir`, and puts the rest in `manifest`.
    pub fn write(mut self, dir: &Path, manifest: &mut Manifest) -> Result<(), StorageError> {
        (manifest.reach, manifest.services) = (zones::reach(&self.zones), self.services.trimmed());
        zones::write(&self.zones, &mut self.sidecar);
        self.sidecar.write(dir)
    }
}

/// Computes a sealed partition's derived data again from its rows.
pub fn derive_again(partition: &Partition) -> Result<Derived, StorageError> {
    let Partition { signal, manifest, .. } = partition;
    if partition.points().is_some() {
        let (groups, sorted) = merged_points(slice::from_ref(partition))?;
        return derive(*signal, manifest, groups, sorted, |_| Ok(()));
    }
    derive(*signal, manifest, 1, partition.pieces(partition.streams()?), |_| Ok(()))
}

pub type Rows = Result<Batch, StorageError>;

/// Numbers a partition's rows, passes them to `store`, and computes their index and rollups.
pub fn derive(
    signal: Signal,
    manifest: &Manifest,
    groups: usize,
    batches: impl Iterator<Item = Rows>,
    mut store: impl FnMut(&Batch) -> Result<(), StorageError>,
) -> Result<Derived, StorageError> {
    let (mut zones, mut services, mut position) = (Vec::new(), Services::default(), 0);
    let mut stored = batches.map(|rows| {
        let mut rows = rows?;
        rows.id = manifest.row_ids().skip(position as usize).take(rows.len()).collect();
        store(&rows)?;
        services.add(&rows);
        zones::extend(&mut zones, signal, manifest.block_rows, position, &rows);
        position += rows.len() as u32;
        Ok(rows)
    });
    let sidecar = if signal == Signal::Metrics {
        segments::of_sorted_points(manifest, groups, stored)?
    } else {
        let index = HeadIndex::new(signal, manifest.block_rows);
        stored.try_for_each(|rows: Rows| rows.map(|rows| index.add(&rows)))?;
        index.finish(manifest)?
    };
    Ok(Derived { sidecar, zones: zones.into(), services })
}

/// Sealed neighbours' points in the order that they would have in one partition, and about how many
/// groups of a metric and a service they have.
pub fn merged_points(
    parts: &[Partition],
) -> Result<(usize, impl Iterator<Item = Rows>), StorageError> {
    let mut groups = HashSet::default();
    for (part, points) in parts.iter().filter_map(|part| Some((part, part.points()?))) {
        part.suspect_on_error(points.streams.add_groups(&mut groups))?;
    }
    Ok((groups.len(), SeriesMerge::new(parts.iter().map(Partition::pieces_with_streams))))
}
