//! The profile `explore` for spans and logs: drawn questions, with their right answers.
//!
//! The plan decides every question and its ranges before the first row is made, so each question has
//! a tally of its own.

mod answers;
pub mod ask;
pub mod draw;
mod languages;
mod logsql;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use self::answers::Expected;
use self::ask::{Ask, Measure, Output, Row, Value};
use self::languages::Language;
use super::Tally;
use super::ranges::{Cells, Range, Ranges, rounds};
use super::spans::durations::{Bin, Durations};
use crate::probe::Probe;
use crate::profile::Plan;
use crate::time::{HOUR, MINUTE, Nanos, SECOND};

/// How many steps a chart has at most, about as many as a panel's.
const STEPS_MAX: u64 = 360;
/// How many of a list's newest rows are kept: those of far more traces than a list shows.
const NEWEST: usize = 1024;

pub struct Tallies<R> {
    all: Vec<Tallied<R>>,
    body: Vec<u8>,
}

struct Tallied<R> {
    ask: Ask<R>,
    /// The index of its range among [`Ranges::each`].
    range: usize,
    step: Nanos,
    /// The times that any round asks about.
    hull: std::ops::Range<Nanos>,
    cells: Cells<HashMap<[Option<Value>; 2], Cell>>,
}

#[derive(Default)]
struct Cell {
    count: u64,
    sum: u64,
    durations: Durations,
    newest: Vec<(Reverse<Nanos>, u128)>,
}

impl Cell {
    fn prune(&mut self) {
        self.newest.sort_unstable();
        self.newest.truncate(NEWEST);
    }

    fn merge(&mut self, other: &Self) {
        (self.count, self.sum) = (self.count + other.count, self.sum + other.sum);
        self.durations.merge(&other.durations);
        self.newest.extend(&other.newest);
    }
}

/// A question's range in one round: of whole seconds, or for a chart of whole steps.
fn range_of(ranges: &Ranges, index: usize, step: Nanos) -> Range {
    let Range { name, from, to } = ranges.each()[index];
    let shift = ranges.repeat as u64 * step;
    let to = to / step * step - shift;
    Range { name, from: (from / step * step - shift).min(to - step), to }
}

impl<R: Row> Tallies<R> {
    /// Asks each of two draws of the questions over another range: an hour, a day or everything.
    pub fn new(plan: &Plan, mut draw: impl FnMut() -> Vec<Ask<R>>) -> Self {
        let rounds = Vec::from_iter(rounds(plan).map(|it| Ranges::new(plan, it.0, it.1)));
        let tallied = |(range, ask): (usize, Ask<R>)| {
            let lengths = rounds.iter().map(|it| it.each()[range]).map(|it| it.to - it.from);
            let least = lengths.max().unwrap_or(0).div_ceil(STEPS_MAX);
            let unit = [MINUTE, 5 * MINUTE, HOUR].into_iter().find(|it| least <= 3 * it);
            let is_chart = ask.output == Output::Chart;
            let step = if is_chart { least.next_multiple_of(unit.unwrap_or(HOUR)) } else { SECOND };
            let ranges = rounds.iter().map(|it| range_of(it, range, step));
            let edges = Vec::from_iter(ranges.flat_map(|it| [it.from, it.to]));
            let hull = *edges.iter().min().unwrap_or(&0)..*edges.iter().max().unwrap_or(&0);
            let cells = Cells::cut_at(edges, if is_chart { step } else { Nanos::MAX }, |_| {
                HashMap::default()
            });
            Tallied { ask, range, step, hull, cells }
        };
        let pairs = draw().into_iter().zip(draw()).enumerate();
        let asks = pairs.flat_map(|(index, (a, b))| [(index % 3, a), ((index + 1) % 3, b)]);
        Self { all: asks.map(tallied).collect(), body: Vec::new() }
    }
}

impl<R: Row> Tally<R> for Tallies<R> {
    fn add(&mut self, row: &R) {
        self.body.clear();
        let time = row.time();
        for Tallied { ask, hull, cells, .. } in &mut self.all {
            if hull.contains(&time)
                && ask.tests.iter().all(|test| test.passes(row, &mut self.body))
                && let Some(groups) = cells.at(time)
            {
                let label =
                    |index| ask.by.get(index).and_then(|key: &ask::Key<R>| (key.value)(row));
                let cell = groups.entry([label(0), label(1)]).or_default();
                cell.count += 1;
                match (ask.output, ask.measure) {
                    (Output::List, _) => cell.newest.push((Reverse(time), row.listed())),
                    (_, Measure::Count) => {}
                    (_, Measure::P95) => cell.durations.add(Bin::of(row.duration())),
                    (_, Measure::Mean(key)) => {
                        cell.sum += (key.value)(row).and_then(Value::number).unwrap_or(0);
                    }
                }
                if cell.newest.len() == 8 * NEWEST {
                    cell.prune();
                }
            }
        }
    }

    fn probes(&self, ranges: &Ranges) -> Vec<Probe> {
        self.all.iter().flat_map(|tallied| tallied.probes(ranges)).collect()
    }
}

impl<R: Row> Tallied<R> {
    fn expected(&self, range: Range) -> Expected {
        let (ask, mut merged) = (&self.ask, BTreeMap::<_, Cell>::new());
        for (start, cells) in self.cells.chart(range) {
            for (labels, cell) in cells.iter().flatten() {
                let text = |it: &Option<Value>| it.map(|it| it.to_string()).unwrap_or_default();
                let labels = Vec::from_iter(labels[..ask.by.len()].iter().map(text));
                merged.entry((labels, start)).or_default().merge(cell);
            }
        }
        if ask.output == Output::List {
            let mut all = merged.into_values().next().unwrap_or_default();
            all.prune();
            return Expected::Newest(all.newest.into_iter().map(|(_, id)| id).collect());
        }
        let value = |cell: Cell| match ask.measure {
            Measure::Count => cell.count as f64,
            Measure::P95 => cell.durations.percentile(95),
            Measure::Mean(_) => cell.sum as f64 / cell.count as f64,
        };
        Expected::Values(merged.into_iter().map(|(key, cell)| (key, value(cell))).collect())
    }

    /// The question in each language that can express it. The peer is asked it as often.
    fn probes(&self, ranges: &Ranges) -> Vec<Probe> {
        let range = range_of(ranges, self.range, self.step);
        let expected = std::sync::Arc::new(self.expected(range));
        let probe =
            |language: Language| {
                let (question, text) = match language {
                    Language::Api => languages::api(&self.ask, range, self.step)?,
                    Language::LogQl => languages::logql(&self.ask, range, self.step)?,
                    Language::TraceQl => languages::traceql(&self.ask, range, self.step)?,
                    Language::LogsQl => logsql::write(&self.ask, range, self.step),
                };
                let name = range.label(&format!("`{}`", text.replace('|', "\\|")));
                let (ask, expected, step) = (self.ask.clone(), expected.clone(), self.step);
                Some(question.probe(name, move |body| {
                    answers::check((&ask, step), language, body, &expected)
                }))
            };
        let own = [Language::Api, if R::IS_SPAN { Language::TraceQl } else { Language::LogQl }];
        own.into_iter()
            .filter_map(|it| Some(probe(it)?.with_peer(probe(Language::LogsQl)?)))
            .collect()
    }
}
