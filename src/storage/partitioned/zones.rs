//! What each block of a partition may hold, so that reads can pass over the rest.

use serde::{Deserialize, Serialize};

use super::intervals::Intervals;
use crate::model::Batch;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Zone {
    pub times: Intervals,
    /// The least and the greatest. They tell most where rows are sorted by series.
    pub streams: (u32, u32),
}

pub const SECTION: &str = "zones";

/// Takes in `batch`, whose first row is at `position` in a partition cut every `block_rows`.
pub fn extend(zones: &mut Vec<Zone>, block_rows: u32, position: u32, batch: &Batch) {
    let block_rows = block_rows as usize;
    let mut start = 0;
    while start < batch.len() {
        let filled = (position as usize + start) % block_rows;
        let end = batch.len().min(start + block_rows - filled);
        let times = &batch.time[start..end];
        let widen = |(least, most): (u32, u32), id: &u32| (least.min(*id), most.max(*id));
        let streams = |so_far| batch.stream[start..end].iter().fold(so_far, widen);
        match zones.last_mut().filter(|_| filled > 0) {
            Some(zone) => {
                zone.times.add_times(times);
                zone.streams = streams(zone.streams);
            }
            None => {
                zones.push(Zone { times: Intervals::of(times), streams: streams((u32::MAX, 0)) })
            }
        }
        start = end;
    }
}
