//! Chooses which neighbouring partitions to merge.

use crate::model::{Nanos, Signal};
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::partition::Partition;

/// The fewest partitions of short series that are merged into one.
const POINTS_FAN_IN: usize = 4;
/// The most that one merge takes in, as multiples of a full head: of rows, and of streams. Sealing
/// waits for it. The second admits four partitions that each have a million series.
const ROW_BYTES_MAX: usize = 8;
const STREAM_BYTES_MAX: usize = 48;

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
            if run.is_too_large(*signal, full_bytes)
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
    /// The size of the largest partition's rows, without its streams.
    largest_rows: usize,
    partitions: usize,
}

impl MergeRun {
    fn add(&mut self, manifest: &Manifest) {
        self.bytes += manifest.bytes;
        self.stream_bytes += manifest.stream_bytes;
        self.largest = self.largest.max(manifest.bytes);
        self.largest_rows = self.largest_rows.max(manifest.bytes - manifest.stream_bytes);
        self.partitions += 1;
    }

    fn is_too_large(&self, signal: Signal, full_bytes: usize) -> bool {
        match signal {
            Signal::Traces | Signal::Logs => self.bytes > full_bytes,
            Signal::Metrics => {
                self.bytes - self.stream_bytes > ROW_BYTES_MAX * full_bytes
                    || self.stream_bytes > STREAM_BYTES_MAX * full_bytes
            }
        }
    }

    fn pays(&self, signal: Signal, full_bytes: usize) -> bool {
        // Only partitions of like size are merged, so that a row is rewritten only a few times.
        let balanced = 3 * self.largest <= 2 * self.bytes;
        // Small partitions come from heads that were sealed by age, or at a stop.
        let small = self.bytes <= full_bytes;
        // Every partition stores its own copy of each series' labels, and a chunk or more for each
        // series. So merging saves space and query time, until series have some hundreds of points.
        let short_series = signal == Signal::Metrics
            && self.stream_bytes >= self.bytes / 32
            && self.partitions >= POINTS_FAN_IN
            && self.bytes > POINTS_FAN_IN * full_bytes
            && 2 * self.largest_rows <= self.bytes - self.stream_bytes;
        self.partitions > 1 && balanced && small || short_series
    }
}
