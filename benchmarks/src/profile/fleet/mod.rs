//! Data like a real system's: twenty services, with skew, variety and disorder.
//!
//! Each signal has a [`Source`] of rows, which are small plain values, and a [`Tally`] of them.
//! This module is the Collector between the two. It batches rows by instance and holds some
//! batches back, and encodes and tallies a row only when it leaves.

mod checks;
mod draw;
mod explore;
mod logs;
mod points;
mod ranges;
mod spans;
mod system;
#[cfg(test)]
mod tests;
mod traces;

use rand::Rng;
use rand::rngs::SmallRng;

use self::ranges::Ranges;
pub use self::system::SERVICES;
use self::system::{INSTANCES, Instance};
use super::{Clock, Generator, Plan, Request, Signal};
use crate::probe::Probe;
use crate::time::{HOUR, Nanos};
use crate::wire::Wire;

const LATE_SHARE: f64 = 0.01;
const LATENESS_MAX: Nanos = HOUR;

trait Source: Send {
    type Row: Send;

    /// Gives exactly `rows` new rows, each with the instance that sends it.
    fn make(&mut self, rows: u64, give: impl FnMut(Instance, Self::Row));

    /// Writes one instance's rows as the records of a scope.
    fn write(scope: &mut Wire, rows: &[Self::Row]);

    /// How often the instance that sends a row had been replaced by a new pod.
    fn pod(_: &Self::Row) -> u32 {
        0
    }
}

trait Tally<Row>: Send {
    fn add(&mut self, row: &Row);

    fn probes(&self, ranges: &Ranges) -> Vec<Probe>;
}

struct LateBatch<Row> {
    due: Nanos,
    instance: Instance,
    rows: Vec<Row>,
}

struct Fleet<S: Source, T> {
    plan: Plan,
    source: S,
    tally: Option<T>,
    random: SmallRng,
    /// A batch for each instance. They are empty between requests, and kept for their capacity.
    batches: [Vec<S::Row>; INSTANCES],
    late: Vec<LateBatch<S::Row>>,
    given: u64,
}

pub fn generator(plan: &Plan) -> Box<dyn Generator> {
    match plan.signal {
        Signal::Spans => Fleet::boxed(plan, spans::Spans::new(plan), spans::Tallies::new),
        Signal::Points => {
            Fleet::boxed(plan, points::Points::new(plan), points::Tallies::<true>::new)
        }
        Signal::Logs => Fleet::boxed(plan, logs::Logs::new(plan), logs::Tallies::new),
    }
}

pub fn without_histograms(plan: &Plan) -> Box<dyn Generator> {
    match plan.signal {
        Signal::Points => {
            let numbers = points::Points::new(plan).without_histograms();
            Fleet::boxed(plan, numbers, points::Tallies::<false>::new)
        }
        Signal::Spans | Signal::Logs => generator(plan),
    }
}

/// The fleet with drawn questions. With `is_harder` its pods churn, and its logs are varied.
pub fn explored(plan: &Plan, is_harder: bool) -> Box<dyn Generator> {
    match plan.signal {
        Signal::Spans => Fleet::boxed(plan, spans::Spans::new(plan), spans::questions::tallies),
        Signal::Points => Fleet::boxed(
            plan,
            points::Points::new(plan).churning(is_harder),
            points::explore::Tallies::new,
        ),
        Signal::Logs => {
            let tallies = |plan: &Plan| logs::questions::tallies(plan, is_harder);
            Fleet::boxed(plan, logs::Logs::new(plan).varied(is_harder), tallies)
        }
    }
}

/// Only a staircase's history has late batches and a wrong clock. Live rows stay near the present.
fn is_history(plan: &Plan) -> bool {
    !plan.levels.is_empty() && matches!(plan.clock, Clock::Simulated { .. })
}

impl<S: Source + 'static, T: Tally<S::Row> + 'static> Fleet<S, T> {
    fn boxed(plan: &Plan, source: S, tally: impl FnOnce(&Plan) -> T) -> Box<dyn Generator> {
        Box::new(Self {
            plan: plan.clone(),
            source,
            tally: is_history(plan).then(|| tally(plan)),
            random: draw::stream(plan.seed, draw::Stream::Lateness),
            batches: std::array::from_fn(|_| Vec::new()),
            late: Vec::new(),
            given: 0,
        })
    }
}

impl<S: Source, T: Tally<S::Row>> Generator for Fleet<S, T> {
    fn request(&mut self, rows_max: u64) -> Request {
        let mut request = Wire(Vec::with_capacity(400 * rows_max as usize));
        let mut hand_out = |instance: Instance, rows: &[S::Row]| {
            for rows in rows.chunk_by(|a, b| S::pod(a) == S::pod(b)) {
                request.message(1, |resource| {
                    resource.raw(&instance.resource(S::pod(&rows[0])));
                    resource.message(2, |scope| {
                        scope.raw(&system::SCOPE);
                        S::write(scope, rows);
                    });
                });
            }
            if let Some(tally) = &mut self.tally {
                rows.iter().for_each(|row| tally.add(row));
            }
            rows.len() as u64
        };

        let (clock, mut rows) = (self.plan.clock.after(self.given), 0);
        self.late.retain(|batch| {
            let leaves = batch.due <= clock && rows + batch.rows.len() as u64 <= rows_max;
            if leaves {
                rows += hand_out(batch.instance, &batch.rows);
            }
            !leaves
        });
        // A second turn is needed only if every batch of the first was held back.
        loop {
            self.source.make(rows_max - rows, |from, row| self.batches[from.index()].push(row));
            let batches = Instance::all().zip(&mut self.batches);
            for (instance, batch) in batches.filter(|(_, batch)| !batch.is_empty()) {
                if is_history(&self.plan) && self.random.random_bool(LATE_SHARE) {
                    let due = clock + self.random.random_range(0..LATENESS_MAX);
                    self.late.push(LateBatch { due, instance, rows: std::mem::take(batch) });
                } else {
                    rows += hand_out(instance, batch);
                    batch.clear();
                }
            }
            if rows > 0 {
                break;
            }
        }
        self.given += rows;
        Request { signal: self.plan.signal, rows, protobuf: request.0 }
    }

    fn probes(&self, repeat: usize) -> Vec<Probe> {
        let probes = |tally: &T| tally.probes(&Ranges::new(&self.plan, self.given, repeat));
        self.tally.as_ref().map_or_else(Vec::new, probes)
    }
}
