//! A line's rate: its increase over the time that its points cover.

use super::cell::{Cells, Steps};
use super::growth::{Base, LOOKBACK, growths};
use crate::model::time::SECOND;
use crate::model::{Accumulation, Nanos, TimeRange};
use crate::query::series::writers::{Origin, Writer};

/// The time that a line's points cover, and what is needed to fill in its two ends.
#[derive(Default)]
pub struct Coverage {
    times: Vec<TimeRange>,
    /// How many `times` there were when they were last joined.
    joined: usize,
    /// Each writer's first and last known pace.
    heads: Vec<Pace>,
    tails: Vec<Pace>,
}

/// A writer's growth per second next to `time`, and how far from there its next report may be.
#[derive(Clone, Copy)]
struct Pace {
    time: Nanos,
    rate: f64,
    reach: Nanos,
}

fn seconds(times: TimeRange) -> f64 {
    times.length() as f64 / SECOND as f64
}

fn spread(cells: &mut Cells, steps: Steps, times: TimeRange, rate: f64) {
    steps
        .cut(times)
        .for_each(|(bucket, part)| cells.entry(bucket).or_default().sum += rate * seconds(part));
}

impl Coverage {
    pub fn bytes(&self) -> usize {
        2 * (size_of_val(&self.times[..])
            + size_of_val(&self.heads[..])
            + size_of_val(&self.tails[..]))
    }

    /// Spreads each of a writer's increases evenly over the time that it covers.
    pub fn add(
        &mut self,
        writer: &Writer,
        accumulation: Accumulation,
        steps: Steps,
        cells: &mut Cells,
    ) {
        let (samples, mut tail) = (&*writer.samples, None::<Pace>);
        growths(writer, accumulation, (steps, true), |growth| {
            let (times, amount) = (
                TimeRange { from: growth.since, to: samples.time[growth.last()] },
                growth.amount(samples),
            );
            // A process that restarts takes its last counts with it, so it is taken to have kept its pace.
            let lost = tail.take().filter(|it| {
                accumulation != Accumulation::Delta
                    && times.from - it.time <= it.reach.min(LOOKBACK)
            });
            if let Some(Pace { time, rate, .. }) = lost.filter(|it| it.time < times.from) {
                self.cover(cells, steps, TimeRange { from: time, to: times.from }, rate);
            }
            if times.from < times.to {
                let (rate, length) = (amount / seconds(times), times.length());
                self.cover(cells, steps, times, rate);
                // A delta series that has nothing to add leaves its report out, and must not be filled in.
                let reach =
                    if accumulation == Accumulation::Delta { length - length / 20 } else { length };
                let is_first = growth.rows == (1..2)
                    && growth.base == Base::Previous
                    && !starts_at_zero(writer);
                self.heads.extend(is_first.then_some(Pace { time: times.from, rate, reach }));
                tail = Some(Pace { time: times.to, rate, reach });
            } else if amount != 0.0 {
                cells.entry(steps.bucket_of(times.to - 1).from).or_default().sum += amount;
            }
        });
        self.tails.extend(tail);
        if self.times.len() > 2 * self.joined + 1024 {
            self.join();
        }
    }

    fn cover(&mut self, cells: &mut Cells, steps: Steps, times: TimeRange, rate: f64) {
        spread(cells, steps, times, rate);
        match self.times.last_mut().filter(|last| last.from <= times.from && times.from <= last.to)
        {
            Some(last) => last.to = last.to.max(times.to),
            None => self.times.push(times),
        }
    }

    fn join(&mut self) {
        self.times.sort_unstable_by_key(|times| times.from);
        self.times.dedup_by(|next, kept| {
            let meets = next.from <= kept.to;
            kept.to = if meets { kept.to.max(next.to) } else { kept.to };
            meets
        });
        self.joined = self.times.len();
    }

    pub fn merge(&mut self, other: Self) {
        self.times.extend(other.times);
        self.heads.extend(other.heads);
        self.tails.extend(other.tails);
    }

    /// Each covered bucket's rate per second. Senders report at different moments, so at the line's
    /// ends those whose report is not due keep their pace, or the total would dip there.
    pub fn finish(mut self, mut cells: Cells, steps: Steps) -> Vec<(Nanos, f64)> {
        self.join();
        let Some((first, last)) = self.times.first().zip(self.times.last()) else {
            return Vec::new();
        };
        for Pace { time, rate, .. } in
            self.heads.iter().filter(|it| it.time - first.from < it.reach)
        {
            spread(&mut cells, steps, TimeRange { from: first.from, to: *time }, *rate);
        }
        for Pace { time, rate, .. } in self.tails.iter().filter(|it| last.to - it.time < it.reach) {
            spread(&mut cells, steps, TimeRange { from: *time, to: last.to }, *rate);
        }
        for (bucket, part) in self.times.iter().flat_map(|times| steps.cut(*times)) {
            cells.entry(bucket).or_default().count += seconds(part);
        }
        cells
            .into_iter()
            .filter(|(_, cell)| cell.count > 0.0)
            .map(|(bucket, cell)| (bucket, cell.sum / cell.count))
            .collect()
    }
}

/// Whether a writer's first point has an increase of its own.
fn starts_at_zero(Writer { samples, lives }: &Writer) -> bool {
    matches!(lives[0].origin, Origin::Zero(zero) if samples.time[0] - zero <= LOOKBACK)
}
