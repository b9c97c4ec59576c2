//! Zone maps: each block's ranges of time and of streams, so that reads can skip blocks.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{Batch, Signal};
use crate::storage::StorageError;
use crate::storage::embedded::disk::intervals::Intervals;
use crate::storage::embedded::disk::reach::Reach;
use crate::storage::embedded::disk::sidecar::{Sidecar, SidecarWriter};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Zone {
    pub times: Intervals,
    /// The least and the greatest stream id. Sealed points are found by their pages instead.
    pub streams: (u32, u32),
    /// How far a block of spans reaches, if that is known. It has a section of its own.
    #[serde(skip)]
    pub reach: Option<Reach>,
}

pub const SECTION: &str = "zones";
const REACHES_SECTION: &str = "reaches";

pub fn write(zones: &[Zone], sidecar: &mut SidecarWriter) {
    sidecar.add(SECTION.to_owned(), &zones);
    if let Some(reaches) = zones.iter().map(|zone| zone.reach).collect::<Option<Vec<_>>>() {
        sidecar.add(REACHES_SECTION.to_owned(), &reaches);
    }
}

/// Reads a partition's zones. There are none if their section is stale.
pub fn read(sidecar: &Sidecar) -> Result<Vec<Zone>, StorageError> {
    let mut zones: Vec<Zone> = sidecar.section(SECTION)?.unwrap_or_default();
    let reaches: Vec<Reach> = sidecar.section(REACHES_SECTION)?.unwrap_or_default();
    zones.iter_mut().zip(reaches).for_each(|(zone, reach)| zone.reach = Some(reach));
    Ok(zones)
}

/// The reach of all these blocks together.
pub fn reach(zones: &[Zone]) -> Option<Reach> {
    zones.iter().filter_map(|zone| zone.reach).reduce(Reach::join)
}

/// Cuts `rows` rows, of which the first is at `position` in its partition, at the ends of blocks.
/// Gives each part with its block.
pub fn blocks(
    block_rows: usize,
    position: usize,
    rows: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let row_at = move |block: usize| (block * block_rows).saturating_sub(position).min(rows);
    let parts =
        (position / block_rows..).map(move |block| (block, row_at(block)..row_at(block + 1)));
    parts.take_while(|(_, rows)| !rows.is_empty())
}

/// Adds `batch` to the zones. Its first row is at `position`, and blocks have `block_rows` rows.
pub fn extend(
    zones: &mut Vec<Zone>,
    signal: Signal,
    block_rows: u32,
    position: u32,
    batch: &Batch,
) {
    for (block, rows) in blocks(block_rows as usize, position as usize, batch.len()) {
        if block == zones.len() {
            zones.push(Zone { times: Intervals::default(), streams: (u32::MAX, 0), reach: None });
        }
        let zone = &mut zones[block];
        let widen = |(least, most): (u32, u32), id: &u32| (least.min(*id), most.max(*id));
        zone.times.add_times(&batch.time[rows.clone()]);
        if signal == Signal::Traces {
            zone.reach = Some(zone.reach.unwrap_or_default().join(Reach::of(batch, rows.clone())));
        }
        zone.streams = batch.stream[rows].iter().fold(zone.streams, widen);
    }
}
