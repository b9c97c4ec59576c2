//! A block's rows in outline: runs of rows whose times lie close together, and runs of one source.
//!
//! Most queries need only know whether a row is in their range and in which bucket. Nearly every run
//! of times tells that for all its rows, even in a block that has late rows, or some from a wrong clock.
//! A request holds its rows source by source, so a filter on a service or a host skips whole runs.

use std::ops::Range;

use super::codes::{pack_indexes, unpack_indexes};
use super::read_count;
use crate::model::time::MINUTE;
use crate::model::{Nanos, TimeRange};
use crate::storage::embedded::disk::varint::write_varint;

/// The most runs of times in a block. One with more is outlined as a single run.
const RUNS_MAX: usize = 32;
/// The fewest rows that a block's runs of sources must have on average to be stored.
const SOURCE_RUN_ROWS_MIN: usize = 4;

pub struct Run {
    pub rows: Range<u32>,
    pub times: TimeRange,
}

pub fn pack_times(times: &[Nanos]) -> Vec<u8> {
    let mut runs = Vec::<(u32, TimeRange)>::new();
    for time in times.iter().copied().map(TimeRange::at) {
        let is_near =
            |run: &TimeRange| time.from >= run.from - MINUTE && time.from - MINUTE <= run.to;
        match runs.last_mut().filter(|(_, run)| is_near(run)) {
            Some((rows, run)) => (*rows, *run) = (*rows + 1, run.hull(time)),
            None => runs.push((1, time)),
        }
    }
    if runs.len() > RUNS_MAX {
        let hull = runs.iter().map(|(_, times)| *times).reduce(TimeRange::hull);
        runs = Vec::from_iter(hull.map(|hull| (times.len() as u32, hull)));
    }
    postcard::to_stdvec(&runs).expect("postcard writes any numbers")
}

pub fn unpack_times(bytes: &[u8], length: u32) -> Option<Vec<Run>> {
    let mut end = 0_u32;
    let run = |(rows, times): (u32, TimeRange)| {
        let start = end;
        end = end.checked_add(rows)?;
        TimeRange::ALL.overlap(times).map(|times| Run { rows: start..end, times })
    };
    let runs = postcard::from_bytes::<Vec<_>>(bytes).ok()?.into_iter().map(run).collect();
    if end == length { runs } else { None }
}

/// Packs the runs of each row's source. It gives no bytes if they are too short to help.
pub fn pack_sources(sources: &[u32]) -> Vec<u8> {
    let runs = sources.chunk_by(u32::eq).map(|run| (run[0], run.len() as u32));
    let ((ids, lengths), mut packed): ((Vec<_>, Vec<_>), _) = (runs.unzip(), Vec::new());
    if ids.len() * SOURCE_RUN_ROWS_MIN <= sources.len() {
        write_varint(ids.len() as u64, &mut packed);
        [ids, lengths].iter().for_each(|column| pack_indexes(column, &mut packed));
    }
    packed
}

/// The runs of rows whose sources are wanted. `is_wanted` has a flag for each of the partition's sources.
pub fn of_sources(mut bytes: &[u8], length: u32, is_wanted: &[bool]) -> Option<Vec<Range<u32>>> {
    if bytes.is_empty() {
        return Some(Vec::from_iter(std::iter::once(0..length)));
    }
    let count = read_count(&mut bytes, length as usize)?;
    let ids = unpack_indexes(&mut bytes, count, is_wanted.len())?;
    let (mut runs, mut end) = (Vec::new(), 0);
    for (id, rows) in ids.iter().zip(unpack_indexes(&mut bytes, count, length as usize + 1)?) {
        runs.extend(is_wanted[*id as usize].then_some(end..end + rows));
        end += rows;
    }
    (end == length).then_some(runs)
}
