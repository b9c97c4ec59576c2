//! A block's times in outline: runs of rows whose times lie close together.
//!
//! Most queries need only know whether a row is in their range and in which bucket. Nearly every run
//! tells that for all its rows, even in a block that has late rows, or some from a wrong clock.

use std::ops::Range;

use crate::model::time::MINUTE;
use crate::model::{Nanos, TimeRange};

/// The most runs in a block. One with more is outlined as a single run.
const RUNS_MAX: usize = 32;

pub struct Run {
    pub rows: Range<u32>,
    pub times: TimeRange,
}

pub fn pack(times: &[Nanos]) -> Vec<u8> {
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

pub fn unpack(bytes: &[u8], length: u32) -> Option<Vec<Run>> {
    let mut end = 0_u32;
    let run = |(rows, times): (u32, TimeRange)| {
        let start = end;
        end = end.checked_add(rows)?;
        TimeRange::ALL.overlap(times).map(|times| Run { rows: start..end, times })
    };
    let runs = postcard::from_bytes::<Vec<_>>(bytes).ok()?.into_iter().map(run).collect();
    if end == length { runs } else { None }
}
