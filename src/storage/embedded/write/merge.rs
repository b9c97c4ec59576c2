//! Chooses which neighbouring partitions to merge.

use crate::model::{Nanos, Signal};
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::partition::Partition;

/// How many full partitions of short series are merged into one.
const POINTS_FAN_IN: usize = 4;

/// Picks a run of sealed neighbours that is worth merging, or none. A head is full at `full_bytes`.
///
/// Their rows must have arrived within `span_max`, so that old rows can still expire on time.
pub fn candidates(all: &[&Partition], full_bytes: usize, span_max: Nanos) -> Vec<Partition> {
    for start in 0..all.len() {
        let (mut run, mut end) = (MergeRun::default(), start);
        for (index, partition) in all.iter().enumerate().skip(start) {
            let Partition { signal, manifest, .. } = partition;
            run.add(manifest);
            let age = manifest.last_arrival.abs_diff(all[start].manifest.first_arrival);
            let adjoins =
                index == start || all[index - 1].manifest.row_ids().end == manifest.first_row;
            if run.bytes > (POINTS_FAN_IN + 1) * full_bytes
                || age > span_max as u64
                || !adjoins
                || !partition.is_sealed()
                || !partition.is_inferred()
            {
                break;
            } else if run.pays(*signal, full_bytes) {
                end = index + 1;
            }
        }
        if end > start {
            return all[start..end].iter().copied().cloned().collect();
        }
    }
    Vec::new()
}

#[derive(Default)]
struct MergeRun {
    bytes: usize,
    stream_bytes: usize,
    largest: usize,
}

impl MergeRun {
    fn add(&mut self, manifest: &Manifest) {
        self.bytes += manifest.bytes;
        self.stream_bytes += manifest.stream_bytes;
        self.largest = self.largest.max(manifest.bytes);
    }

    fn pays(&self, signal: Signal, full_bytes: usize) -> bool {
        // Only partitions of like size are merged, so that a row is rewritten only a few times.
        let balanced = 3 * self.largest <= 2 * self.bytes;
        // Small partitions come from heads that were sealed by age, or at a stop.
        let small = self.bytes <= full_bytes;
        // Every partition stores its own copy of each series' labels and run ends, so merging saves
        // space and query time. But series of about one point are new each time, and share nothing.
        let short_series = signal == Signal::Metrics
            && (self.bytes / 32..self.bytes / 8 * 7).contains(&self.stream_bytes)
            && self.bytes > POINTS_FAN_IN * full_bytes;
        balanced && (small || short_series)
    }
}
