//! Metric points. The instances take turns to report all their series, each report at one time.

mod catalog;
pub mod explore;
mod tally;
mod write;

use rand::Rng;
use rand::rngs::SmallRng;

use self::catalog::{BOUNDS, BUCKETS, Behaviour, METRICS, SERIES, Series};
pub use self::tally::Tallies;
use super::Source;
use super::draw::{self, mix};
use super::system::{INSTANCES, Instance, Skew};
use crate::profile::{Clock, Plan};
use crate::time::{MILLISECOND, Nanos, SECOND};
use crate::wire::Wire;

const SERIES_TOTAL: usize = 20_000;
/// An instance restarts, and its counters reset, about once in this many reports.
const REPORTS_PER_RESTART: u32 = 1_000;
/// In a fleet that churns, an instance restarts this often, each time as a new pod.
const REPORTS_PER_POD: u32 = 100;

#[derive(Clone, Copy)]
pub struct Point {
    instance: Instance,
    /// How often the instance has been replaced.
    pod: u32,
    /// An index into [`SERIES`].
    series: u16,
    start: Nanos,
    time: Nanos,
    /// The point's value, or a histogram's sum.
    value: f64,
    counts: [u32; BUCKETS],
}

impl Point {
    fn series(&self) -> &'static Series {
        &SERIES[usize::from(self.series)]
    }
}

struct Process {
    instance: Instance,
    started: Nanos,
    /// The times of the process's last two reports.
    previous: Nanos,
    latest: Nanos,
    /// The latest point of each series.
    points: Vec<Point>,
}

pub struct Points {
    random: SmallRng,
    clock: Clock,
    skew: Skew,
    processes: Vec<Process>,
    /// The process and the series that come next.
    next: (usize, usize),
    rows: u64,
    churns: bool,
}

impl Points {
    pub fn new(plan: &Plan) -> Self {
        let process = |instance: Instance| {
            let length = (SERIES_TOTAL + instance.index()) / INSTANCES;
            let (start, time, value, counts) = (0, 0, 0.0, [0; BUCKETS]);
            let point = |series| Point { instance, pod: 0, series, start, time, value, counts };
            let points = (0..length as u16).map(point).collect();
            Process { instance, started: 0, previous: 0, latest: 0, points }
        };
        Self {
            random: draw::stream(plan.seed, draw::Stream::Points),
            clock: plan.clock,
            skew: Skew::new(plan),
            processes: Instance::all().map(process).collect(),
            next: (0, 0),
            rows: 0,
            churns: false,
        }
    }

    pub fn churning(self, churns: bool) -> Self {
        Self { churns, ..self }
    }

    pub fn without_histograms(mut self) -> Self {
        let is_number = |point: &Point| {
            !matches!(
                METRICS[point.series().metric].kind,
                Behaviour::Histogram | Behaviour::Exponential
            )
        };
        self.processes.iter_mut().for_each(|process| process.points.retain(is_number));
        self
    }
}

impl Source for Points {
    type Row = Point;

    fn make(&mut self, rows: u64, mut give: impl FnMut(Instance, Point)) {
        for _ in 0..rows {
            let (turn, series) = self.next;
            let process = &mut self.processes[turn];
            if series == 0 {
                let time = self.skew.apply(process.instance, self.clock.after(self.rows));
                process.begin_report(time, self.churns, &mut self.random);
            }
            give(process.instance, process.report(series, &mut self.random));
            let is_done = series + 1 == process.points.len();
            self.next = if is_done { ((turn + 1) % INSTANCES, 0) } else { (turn, series + 1) };
            self.rows += 1;
        }
    }

    fn write(scope: &mut Wire, points: &[Point]) {
        for points in points.chunk_by(|a, b| a.series().metric == b.series().metric) {
            scope.message(2, |metric| write::metric(metric, points));
        }
    }

    fn pod(point: &Point) -> u32 {
        point.pod
    }
}

impl Process {
    fn begin_report(&mut self, time: Nanos, churns: bool, random: &mut SmallRng) {
        // Timers fire a little late. A wall clock may also stand still, or step back.
        let time = (time + random.random_range(0..2 * MILLISECOND)).max(self.latest + 2);
        (self.previous, self.latest) = (self.latest, time);
        let reports = if churns { REPORTS_PER_POD } else { REPORTS_PER_RESTART };
        if self.started == 0 || random.random_ratio(1, reports) {
            self.started = time - ((time - self.previous) / 2).min(30 * SECOND);
            self.previous = self.started;
            for point in &mut self.points {
                (point.value, point.counts) = (0.0, [0; BUCKETS]);
                point.pod += u32::from(churns);
            }
        }
    }

    fn report(&mut self, series: usize, random: &mut SmallRng) -> Point {
        let point = &mut self.points[series];
        let (kind, rank) = (METRICS[point.series().metric].kind, point.series().rank);
        // A fixed number that makes this series differ from others of its metric.
        let character =
            mix((self.instance.service() * SERIES_TOTAL + usize::from(point.series)) as u64);
        let usual = 0.2 + 0.6 * f64::from(character as u8) / 255.0;
        let chance: f64 = random.random();
        // A gauge is drawn back towards its usual value, and never falls below zero.
        let wander = |last: f64, usual: f64| {
            if last == 0.0 { usual } else { 0.9 * last + 0.2 * usual * chance }
        };
        let gain = |most: u32| (chance * (f64::from(most) / f64::from(rank * rank) + 1.1)).floor();
        (point.start, point.time) = (self.started, self.latest);
        match kind {
            Behaviour::Ratio => point.value = wander(point.value, usual).min(1.0),
            Behaviour::Level(size) => {
                point.value = wander(point.value, usual * f64::from(size)).round()
            }
            Behaviour::Constant => point.value = f64::from(1 << (16 + character % 14)),
            Behaviour::Counter(most) => point.value += gain(most),
            Behaviour::Seconds => point.value += usual * chance,
            Behaviour::Delta(most) => (point.start, point.value) = (self.previous, gain(most)),
            Behaviour::Histogram => observe(point, character, random, |at| {
                BOUNDS.get(at).map_or(15.0, |bound| 0.85 * bound)
            }),
            Behaviour::Exponential => {
                (point.start, point.value, point.counts) = (self.previous, 0.0, [0; BUCKETS]);
                observe(point, character, random, |at| 1.4 * f64::from(1 << at));
            }
        }
        *point
    }
}

/// Adds at least one observation, most of them near the series' usual bucket. `typical` gives a
/// value in a bucket.
fn observe(point: &mut Point, character: u64, random: &mut SmallRng, typical: fn(usize) -> f64) {
    let (mode, load) = (1 + (character >> 8) as usize % 6, 600.0 / f64::from(point.series().rank));
    let spread = 0.9 + 0.2 * random.random::<f64>();
    for (bucket, count) in point.counts.iter_mut().enumerate() {
        let share = 1.0 / f64::from(1 << (3 * bucket.abs_diff(mode) / 2));
        let (size, rounding): (f64, f64) = random.random();
        let added = (load * share * size + rounding) as u32 + u32::from(bucket == mode);
        *count += added;
        point.value += f64::from(added) * typical(bucket) * spread;
    }
}
