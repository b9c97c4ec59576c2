//! What a sealed partition knows of increases, which depend on the order of each series' points.
//!
//! A series' points are cut into runs at its gaps. Within a run, each point's increase is summarised
//! like any sum. A run's first point depends on other runs, perhaps in other partitions, so its ends
//! are stored for the query to join up. A point that arrived late falls into the gap that it left,
//! between two runs, and so spoils neither.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::sidecar::SidecarWriter;
use super::summary::INCREASES;
use crate::model::{Accumulation, Batch, Facets, Nanos, Sample};
use crate::storage::partitioned::tally::Tally;

/// One metric's runs.
#[derive(Default, Serialize, Deserialize)]
pub struct Runs {
    pub facets: Vec<Facets>,
    pub series: Vec<SeriesRuns>,
}

#[derive(Serialize, Deserialize)]
pub struct SeriesRuns {
    pub id: u64,
    /// An index into [`Runs::facets`].
    pub facets: u32,
    pub accumulation: Accumulation,
    /// Each one's first point, and its last if it has more.
    pub runs: Vec<(Sample, Option<Sample>)>,
}

pub fn section(metric: &str) -> String {
    format!("runs/{metric}")
}

/// `points` are sorted by metric, series and time.
pub fn write(points: &Batch, step: Nanos, level_bytes_max: usize, into: &mut SidecarWriter) {
    let aggregation = INCREASES.aggregation(step);
    let mut tally = Tally::new(&aggregation);
    let mut metrics = BTreeMap::<&str, Runs>::new();
    let series = series_rows(points);
    let name = |rows: &Range<usize>| &*points.stream_of(rows.start).facets.name;
    for series in series.chunk_by(|a, b| name(a) == name(b)) {
        // A gauge's increase is seldom asked for, and is left to the rows.
        let is_gauge = |rows: &Range<usize>| {
            points.stream_of(rows.start).accumulation() == Accumulation::Gauge
        };
        if !series.iter().any(is_gauge) {
            let runs = metrics.entry(name(&series[0])).or_default();
            series.iter().for_each(|rows| runs.add(points, rows.clone(), &mut tally));
        }
    }
    let runs = metrics.values().flat_map(|metric| &metric.series).map(|series| series.runs.len());
    let replaces_rows = 2 * runs.sum::<usize>() <= points.len();
    let (cells, names) = (tally.into_aggregate(), metrics.keys().copied());
    if replaces_rows && INCREASES.write((&cells, step), names, level_bytes_max, into) {
        metrics.iter().for_each(|(metric, runs)| into.add(section(metric), runs));
    }
}

fn series_rows(points: &Batch) -> Vec<Range<usize>> {
    let series_of = |stream: &u32| points.streams[*stream as usize].series;
    let mut end = 0;
    let chunks = points.stream.chunk_by(|a, b| a == b || series_of(a) == series_of(b));
    chunks.map(|chunk| end..(end += chunk.len(), end).1).collect()
}

impl Runs {
    fn add(&mut self, points: &Batch, rows: Range<usize>, tally: &mut Tally) {
        let (stream, group) =
            (points.stream_of(rows.start), tally.group_of_row(points, rows.start));
        let (accumulation, gap_min) = (stream.accumulation(), gap_min(&points.time[rows.clone()]));
        let recorded = rows.filter(|row| points.stream_of(*row).is_recorded());
        let mut runs: Vec<(Sample, Option<Sample>)> = Vec::new();
        for sample in recorded.filter_map(|row| Sample::of_row(points, row)) {
            let run = runs.last_mut();
            let previous = run.as_ref().map(|(first, last)| last.as_ref().unwrap_or(first));
            let goes_on = previous.is_some_and(|previous| sample.time - previous.time < gap_min);
            if !goes_on && accumulation != Accumulation::Delta {
                runs.push((sample, None));
                continue;
            }
            let cell = tally.cell(group, sample.time);
            cell.count_at(sample.time);
            cell.increase.merge(&sample.increase(accumulation, previous));
            if let Some((_, last)) = run {
                *last = Some(sample);
            }
        }
        if !runs.is_empty() {
            if self.facets.last() != Some(&stream.facets) {
                self.facets.push(stream.facets.clone());
            }
            let facets = self.facets.len() as u32 - 1;
            self.series.push(SeriesRuns { id: stream.series, facets, accumulation, runs });
        }
    }
}

/// Half as long again as a series' usual interval: room for jitter, but not for a missing point.
fn gap_min(times: &[Nanos]) -> Nanos {
    let mut gaps: Vec<Nanos> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let quartile = gaps.len() / 4;
    let usual = if gaps.is_empty() { 0 } else { *gaps.select_nth_unstable(quartile).1 };
    usual.saturating_add(usual / 2).saturating_add(1)
}
