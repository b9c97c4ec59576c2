//! Turns one writer's stored samples into tracks: their times, and the values of each component.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::mapping::Component;
use super::series::Millis;
use super::track::{Natives, Track, ZERO, has_schema};
use crate::model::details::{self, PointDetails};
use crate::model::time::MILLISECOND;
use crate::model::{ABSENT, BucketRun, Layout, Nanos, Samples, is_absent};
use crate::query::series::writers::{Origin, Writer};

/// A writer's times in milliseconds, with those of its zeros among them.
#[derive(Default)]
pub struct Timeline {
    id: u64,
    source: Vec<Nanos>,
    /// The row that each zero comes before.
    zero_rows: Vec<usize>,
    zeros: Vec<Millis>,
    times: Vec<Millis>,
    /// Whether no two samples share a millisecond.
    pub is_distinct: bool,
}

/// The values of one component.
#[derive(Default)]
pub struct Column {
    /// A value for each row.
    own: Vec<f64>,
    /// How many of each layout's buckets have been added up in `totals`.
    counted: Vec<usize>,
    totals: Vec<f64>,
    runs: Vec<BucketRun>,
    with_zeros: Vec<f64>,
    rows: Vec<u32>,
    falls: OnceCell<Vec<bool>>,
}

pub fn quantiles_of(stored: &str) -> impl Iterator<Item = (f64, f64)> + use<> {
    details::parse::<PointDetails>(stored)
        .quantiles
        .into_iter()
        .map(|(quantile, value)| (quantile.0, value.0))
}

pub fn bounds_of(layout: &Layout) -> impl Iterator<Item = f64> {
    let bounds = if let Layout::Explicit(bounds) = layout { &bounds[..] } else { &[] };
    bounds.iter().map(|bound| bound.0)
}

impl Timeline {
    /// Takes a writer's times, with the zeros that lie after `zeros_after`, if that is given.
    pub fn set(&mut self, Writer { samples, lives }: &Writer, zeros_after: Option<Millis>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let millis = |row: usize| samples.time[row] / MILLISECOND;
        let zeros = lives.iter().filter_map(|life| {
            let (Origin::Zero(zero), row) = (life.origin, life.rows.start) else { return None };
            let zero =
                row.checked_sub(1).map_or(0, |before| millis(before) + 1).max(zero / MILLISECOND);
            (zeros_after? < zero && zero < millis(row)).then_some((row, zero))
        });
        let (zero_rows, zeros): (Vec<_>, Vec<_>) = zeros.unzip();
        if self.id != 0
            && (&self.source, &self.zero_rows, &self.zeros) == (&samples.time, &zero_rows, &zeros)
        {
            return;
        }
        (self.id, self.zero_rows, self.zeros) = (NEXT_ID.fetch_add(1, Relaxed), zero_rows, zeros);
        self.source.clone_from(&samples.time);
        let of_rows = |rows: Range<usize>| {
            samples.time[rows].iter().map(|time| (*time as u64 / MILLISECOND as u64) as Millis)
        };
        interleave(
            samples.len(),
            &self.zero_rows,
            of_rows,
            |index| self.zeros[index],
            &mut self.times,
        );
        self.is_distinct = self.times.is_sorted_by(|a, b| a < b);
    }
}

/// Fills `into` with an item for each of `rows` rows, and for each zero before the row that it is given.
fn interleave<I: Iterator>(
    rows: usize,
    zero_rows: &[usize],
    of_rows: impl Fn(Range<usize>) -> I,
    of_zero: impl Fn(usize) -> I::Item,
    into: &mut Vec<I::Item>,
) {
    into.clear();
    let mut done = 0;
    for (index, row) in zero_rows.iter().enumerate() {
        into.extend(of_rows(std::mem::replace(&mut done, *row)..*row));
        into.push(of_zero(index));
    }
    into.extend(of_rows(done..rows));
}

impl Column {
    pub fn start_writer(&mut self) {
        self.counted.clear();
        self.falls.take();
    }

    /// A component's track, and whether it has a sample for every row. Buckets must come in order.
    pub fn track<'a>(
        &'a mut self,
        component: Component,
        samples: &'a Samples,
        timeline: &'a Timeline,
    ) -> (Track<'a>, bool) {
        let Timeline { id, times, zeros, zero_rows, .. } = timeline;
        let empty = Track {
            float_times: &[],
            floats: &[],
            histogram_times: &[],
            histograms: Natives::Built(&[]),
            zeros,
            ends: &[],
            is_delta: false,
            timeline: *id,
        };
        let (values, is_whole) = match component {
            Component::Native => {
                interleave(
                    samples.len(),
                    zero_rows,
                    |rows| rows.map(|row| row as u32),
                    |_| ZERO,
                    &mut self.rows,
                );
                let histograms = Natives::Stored(samples, &self.rows, &self.falls);
                let track = Track { histogram_times: times, histograms, timeline: !id, ..empty };
                return (track, samples.layouts.iter().all(has_schema));
            }
            Component::Value | Component::Target => (&samples.value, true),
            Component::Sum => (&samples.sum, !samples.sum.iter().copied().any(is_absent)),
            Component::Buckets(bound) if self.add_buckets(samples, bound) => (&self.totals, true),
            Component::Buckets(_) => (&self.own, false),
            Component::Quantile(wanted) => {
                let of_row =
                    |stored| quantiles_of(stored).find(|it| it.0.to_bits() == wanted.to_bits());
                self.own = samples
                    .rest
                    .iter()
                    .map(|stored| of_row(stored).map_or(ABSENT, |it| it.1))
                    .collect();
                (&self.own, false)
            }
        };
        let mut floats = &values[..];
        if !zeros.is_empty() {
            let zero =
                |index: usize| if is_absent(values[zero_rows[index]]) { ABSENT } else { 0.0 };
            interleave(
                values.len(),
                zero_rows,
                |rows| values[rows].iter().copied(),
                zero,
                &mut self.with_zeros,
            );
            floats = &self.with_zeros;
        }
        (Track { float_times: times, floats, ..empty }, is_whole)
    }

    /// Brings `totals` up to `bound`, and gives whether every row has that bound. If not, `own` gets
    /// the totals of those that do.
    fn add_buckets(&mut self, samples: &Samples, bound: f64) -> bool {
        if self.counted.is_empty() {
            self.counted.resize(samples.layouts.len(), 0);
            self.totals.clear();
            self.totals.resize(samples.len(), 0.0);
            self.runs = samples.bucket_runs(0..samples.len()).collect();
        }
        let ends = Vec::from_iter(
            samples
                .layouts
                .iter()
                .map(|it| bounds_of(it).position(|it| it == bound).map(|at| at + 1)),
        );
        let is_whole = ends.iter().all(Option::is_some);
        self.own.clear();
        for run in &self.runs {
            let (layout, totals) = (run.shape.layout as usize, &mut self.totals[run.rows.clone()]);
            for bucket in self.counted[layout]..ends[layout].unwrap_or(0).min(run.shape.width()) {
                let counts = samples.bucket(run, bucket);
                totals.iter_mut().zip(counts).for_each(|(total, count)| *total += *count as f64);
            }
            if !is_whole {
                self.own.extend(totals.iter().map(|total| ends[layout].map_or(ABSENT, |_| *total)));
            }
        }
        self.counted
            .iter_mut()
            .zip(&ends)
            .for_each(|(counted, end)| *counted = end.unwrap_or(*counted));
        is_whole
    }
}
