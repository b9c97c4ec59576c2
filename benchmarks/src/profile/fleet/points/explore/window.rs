//! What one series has in one window of time, and PromQL's functions of that.

use super::super::Point;
use super::super::catalog::{BUCKETS, METRICS};
use super::questions::Function;
use crate::time::{MILLISECOND, Nanos};

/// A value or a histogram's sum, and then the count up to each of its bounds.
pub type Columns = [f64; 1 + BUCKETS];

/// The milliseconds after `from`, up to and with `to`.
#[derive(Clone, Copy)]
pub struct Window {
    pub from: u64,
    pub to: u64,
}

/// A summary of a series' points. They may be added in any order.
pub struct Samples {
    /// The first and the last point of each life of the process, in order.
    lives: Vec<[Point; 2]>,
    pub count: u32,
    /// The sum of the values, and of a histogram's counts.
    pub sum: f64,
    counts: [u64; BUCKETS],
    min: f64,
    pub max: f64,
}

impl Window {
    pub fn contains(self, time: Nanos) -> bool {
        (self.from + 1..=self.to).contains(&(time / MILLISECOND))
    }
}

fn columns(value: f64, counts: [u64; BUCKETS]) -> Columns {
    let up_to = |column: usize| counts[..column].iter().sum::<u64>() as f64;
    std::array::from_fn(|column| if column == 0 { value } else { up_to(column) })
}

fn columns_of(point: &Point) -> Columns {
    columns(point.value, point.counts.map(u64::from))
}

impl Samples {
    pub fn new(point: &Point) -> Self {
        let (lives, counts) = (vec![[*point; 2]], [0; BUCKETS]);
        Self { lives, count: 0, sum: 0.0, counts, min: f64::MAX, max: f64::MIN }
    }

    pub fn add(&mut self, point: &Point) {
        // Only a cumulative point's start tells its process's life.
        let kind = METRICS[point.series().metric].kind;
        let life = |point: &Point| if kind.is_gauge() || kind.is_delta() { 0 } else { point.start };
        match self.lives.binary_search_by_key(&life(point), |[first, _]| life(first)) {
            Err(place) => self.lives.insert(place, [*point; 2]),
            Ok(place) if point.time < self.lives[place][0].time => self.lives[place][0] = *point,
            Ok(place) if point.time > self.lives[place][1].time => self.lives[place][1] = *point,
            Ok(_) => {}
        }
        (self.count, self.sum) = (self.count + 1, self.sum + point.value);
        (self.min, self.max) = (self.min.min(point.value), self.max.max(point.value));
        self.counts.iter_mut().zip(point.counts).for_each(|(sum, count)| *sum += u64::from(count));
    }

    pub fn last(&self) -> &Point {
        &self.lives[self.lives.len() - 1][1]
    }

    pub fn value(&self, function: Function, window: Window) -> Option<Columns> {
        let increase = || match METRICS[self.last().series().metric].kind.is_delta() {
            true => Some(columns(self.sum, self.counts)),
            false => self.extrapolated_increase(window),
        };
        let plain = |value| Some(columns(value, [0; BUCKETS]));
        match function {
            Function::Last => plain(self.last().value),
            Function::Average => plain(self.sum / f64::from(self.count)),
            Function::Max => plain(self.max),
            Function::Min => plain(self.min),
            Function::Increase => increase(),
            Function::Rate => {
                Some(increase()?.map(|it| it * 1e3 / (window.to - window.from) as f64))
            }
        }
    }

    /// All that a counter's or a histogram's points in the window add, as the dashboard counts it. The
    /// first adds nothing if its process started before the window.
    pub fn added(&self, window: Window) -> Columns {
        let first = &self.lives[0][0];
        if METRICS[first.series().metric].kind.is_delta() {
            return columns(self.sum, self.counts);
        }
        let before =
            if window.contains(first.start) { [0.0; 1 + BUCKETS] } else { columns_of(first) };
        std::array::from_fn(|at| {
            self.lives.iter().map(|[_, last]| columns_of(last)[at]).sum::<f64>() - before[at]
        })
    }

    /// Prometheus's `increase`: that between the samples, stretched towards the window's edges. Each
    /// start time in the window is a sample of zero.
    fn extrapolated_increase(&self, window: Window) -> Option<Columns> {
        let (first, starts_within) = (&self.lives[0][0], window.contains(self.lives[0][0].start));
        let (start, first) = match starts_within {
            true => (first.start / MILLISECOND, [0.0; 1 + BUCKETS]),
            false => (first.time / MILLISECOND, columns_of(first)),
        };
        let intervals = self.count as usize + self.lives.len() + usize::from(starts_within) - 2;
        let end = self.last().time / MILLISECOND;
        let sampled = (end - start) as f64;
        let interval = sampled / intervals as f64;
        let stretch =
            |gap: u64| if gap as f64 >= 1.1 * interval { interval / 2.0 } else { gap as f64 };
        let totals = Vec::from_iter(self.lives.iter().map(|[_, last]| columns_of(last)));
        (intervals > 0).then(|| {
            std::array::from_fn(|column| {
                let increase =
                    totals.iter().map(|total| total[column]).sum::<f64>() - first[column];
                // A counter is never taken to have been below zero.
                let to_zero =
                    if increase > 0.0 { sampled * first[column] / increase } else { f64::MAX };
                let edges = stretch(start - window.from).min(to_zero) + stretch(window.to - end);
                increase * (sampled + edges) / sampled
            })
        })
    }
}
