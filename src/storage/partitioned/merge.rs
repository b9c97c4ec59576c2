//! Chooses neighbours to join. Heads that are sealed by age, or at a stop, leave small partitions.

use super::catalog::Snapshot;
use super::partition::{Partition, State};
use crate::model::time::DAY;

/// Sealed neighbours that together fit `bytes_max`, or none.
///
/// No one of them may be over two thirds of the whole, so a row is rewritten only a few times. And
/// they must have arrived within a day, so that old data can still be dropped day by day.
pub fn candidates(snapshot: &Snapshot, bytes_max: usize) -> Vec<Partition> {
    let all: Vec<&Partition> = snapshot.iter().collect();
    for start in 0..all.len() {
        let (mut bytes, mut largest, mut end) = (0, 0, start);
        for (index, Partition { manifest, state, .. }) in
            all.iter().copied().enumerate().skip(start)
        {
            (bytes, largest) = (bytes + manifest.bytes, largest.max(manifest.bytes));
            let age = manifest.last_arrival.abs_diff(all[start].manifest.first_arrival);
            let adjoins =
                index == start || all[index - 1].manifest.row_ids().end == manifest.first_row;
            if bytes > bytes_max
                || age > DAY as u64
                || !adjoins
                || matches!(state, State::Open { .. })
            {
                break;
            } else if 3 * largest <= 2 * bytes {
                end = index + 1;
            }
        }
        if end > start {
            return all[start..end].iter().copied().cloned().collect();
        }
    }
    Vec::new()
}
