//! Walks an expression, within the request's time and memory.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::answer::{Answer, Data};
use super::evaluator::{Evaluator, Request};
use super::expression::{At, Expr, PromQuery, Range, RangeSource, Shift};
use super::fetch::{Fetch, Writers};
use super::leaves::Sink;
use super::series::{Grid, History, Millis, Sample, Series, distinct};
use super::track::Track;
use super::windows::UNCHECKED_SAMPLES_MAX;
use crate::model::time;
use crate::query::languages::{Labels, malformed};
use crate::query::series::read::despite_damage;
use crate::query::{Queries, QueryError, Result};
use crate::storage::ReadError;

impl Queries<'_> {
    pub fn evaluate(&self, query: &PromQuery, request: Request) -> Result<Answer> {
        despite_damage(|| self.evaluate_once(query, request))
    }

    fn evaluate_once(&self, query: &PromQuery, request: Request) -> Result<Answer> {
        let (notes, asked, time) = (Mutex::default(), query.label_names(), request.grid.start);
        let evaluator = Evaluator::new(self, (&notes, &asked), request);
        let data = match (query, request.is_range) {
            (PromQuery::Value(expr), true) => Data::Matrix(evaluator.in_parts(expr)?),
            (PromQuery::Value(expr), false) if expr.is_scalar() => {
                Data::Scalar(time, evaluator.scalar(expr, request.grid)?[0])
            }
            (PromQuery::Value(expr), false) => {
                Data::Vector(time, evaluator.vector(expr, request.grid)?)
            }
            (PromQuery::Range(range), false) => {
                Data::Matrix(evaluator.histories(range, request.grid)?)
            }
            (PromQuery::Text(text), false) => Data::Text(time, text.clone()),
            (_, true) => return Err(malformed("only a scalar or an instant vector has a graph")),
        };
        Ok(Answer { data, notes: std::mem::take(&mut notes.lock()) })
    }
}

impl Evaluator<'_> {
    /// Takes as much of the grid at a time as fits in memory.
    fn in_parts(&self, expr: &Expr) -> Result<Vec<History>> {
        let (whole, mut all) = (self.request.grid, BTreeMap::<Labels, History>::new());
        let (mut done, mut length) = (0, whole.count);
        while done < whole.count {
            let count = length.min(whole.count - done);
            let grid = Grid { start: whole.time(done), count, ..whole };
            let mut part = Self::new(self.queries, (self.notes, self.asked), self.request);
            part.budget.bytes_max /= count.min(2);
            let vector = match part.vector(expr, grid) {
                Err(QueryError::Read(ReadError::TooLarge { .. })) if count > 1 => {
                    length = count.div_ceil(2);
                    continue;
                }
                vector => vector?,
            };
            for series in vector {
                all.entry(series.labels.clone()).or_default().add_series(series, grid);
            }
            drop(part);
            self.queries.limits.check_lengths(all.values().map(History::len))?;
            self.budget.memory.hold(all.values().map(History::bytes).sum())?;
            done += count;
        }
        Ok(all.into_iter().map(|(labels, history)| History { labels, ..history }).collect())
    }

    /// Checks that the query has room for `bytes` that it holds only briefly, and checks the deadline.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        self.queries.deadline.check()?;
        Ok(self.budget.hold(self.budget.bytes.load(Relaxed).saturating_add(bytes))?)
    }

    /// A series to be filled.
    pub fn blank(&self, labels: Labels, grid: Grid) -> Result<Series> {
        self.spend(labels.bytes() + grid.count.saturating_mul(size_of::<Option<Sample>>()))?;
        Ok(Series { labels, samples: vec![None; grid.count] })
    }

    pub fn series(
        &self,
        labels: Labels,
        grid: Grid,
        sample_at: impl FnMut(usize) -> Option<Sample>,
    ) -> Result<Series> {
        self.series_over(1, labels, grid, sample_at)
    }

    /// Builds a series whose steps may each look at up to `samples`, checking the deadline as it
    /// goes.
    pub fn series_over(
        &self,
        samples: usize,
        labels: Labels,
        grid: Grid,
        mut sample_at: impl FnMut(usize) -> Option<Sample>,
    ) -> Result<Series> {
        let (mut series, mut bytes, mut unchecked) = (self.blank(labels, grid)?, 0, 0);
        for (step, sample) in series.samples.iter_mut().enumerate() {
            *sample = sample_at(step);
            bytes += sample.as_ref().map_or(0, Sample::heap_bytes);
            unchecked += samples;
            if unchecked > UNCHECKED_SAMPLES_MAX {
                unchecked = 0;
                self.queries.deadline.check()?;
            }
        }
        self.spend(bytes).map(|()| series)
    }

    pub fn warn(&self, warning: impl ToString) {
        self.notes.lock().warn(warning.to_string());
    }

    pub fn inform(&self, info: impl ToString) {
        self.notes.lock().inform(info.to_string());
    }

    pub fn vector(&self, expr: &Expr, grid: Grid) -> Result<Vec<Series>> {
        let before = self.budget.bytes.load(Relaxed);
        // This counts the scalars, which are not counted where they are made.
        self.spend(grid.count.saturating_mul(size_of::<Option<Sample>>()))?;
        let mut vector = match expr {
            Expr::Number(number) => vec![Series::scalar(grid.times().map(|_| *number))],
            Expr::Selector(selector) => {
                self.collect(|sink| self.latest(selector, grid, false, sink))?
            }
            Expr::Window(function, range, parameter) => distinct(self.collect(|sink| {
                self.over_windows((*function, range, parameter.as_deref()), grid, sink)
            })?)?,
            Expr::Call(function, arguments) => self.call(function, arguments, grid)?,
            Expr::Binary(binary) => self.binary(binary, grid)?,
            Expr::Aggregation(aggregation) => self.aggregate(aggregation, grid)?,
        };
        vector.retain(|series| !series.is_empty());
        self.budget.bytes.store(before, Relaxed);
        self.spend(vector.iter().map(Series::bytes).sum()).map(|()| vector)
    }

    /// Passes each series of `expr` to `sink`, without holding them all if it [can](Expr::is_streamed).
    /// Otherwise they come with all their labels.
    pub fn stream(&self, expr: &Expr, grid: Grid, sink: Sink) -> Result<()> {
        let with_scalar = if let Expr::Binary(binary) = expr { binary.with_scalar() } else { None };
        match (expr, with_scalar) {
            (Expr::Selector(selector), _) if expr.is_streamed() => {
                self.latest(selector, grid, false, sink)
            }
            (Expr::Window(function, range, parameter), _) if expr.is_streamed() => {
                self.over_windows((*function, range, parameter.as_deref()), grid, sink)
            }
            (Expr::Binary(binary), Some((vector, scalar, side))) if expr.is_streamed() => {
                let scalar = self.vector(scalar, grid)?;
                let take = |mut series| {
                    self.apply_scalar(binary, &mut series, &scalar, side);
                    (sink.take)(series)
                };
                self.stream(vector, grid, Sink { take: &take, ..sink })
            }
            _ => self.vector(expr, grid)?.into_iter().try_for_each(sink.take),
        }
    }

    /// The series that `evaluate` passes to its sink, in the order of their labels.
    pub fn collect(&self, evaluate: impl FnOnce(Sink) -> Result<()>) -> Result<Vec<Series>> {
        let all = Mutex::new(Vec::new());
        let take = |series: Series| match series.is_empty() {
            true => Ok(()),
            false => self.spend(series.bytes()).map(|()| all.lock().push(series)),
        };
        evaluate(Sink { grouping: None, take: &take })?;
        let mut all = all.into_inner();
        all.sort_by(|a, b| a.labels.cmp(&b.labels));
        Ok(all)
    }

    pub fn scalar(&self, expr: &Expr, grid: Grid) -> Result<Vec<f64>> {
        let vector = self.vector(expr, grid)?;
        let at = |step| vector.first().and_then(|series| series.float(step)).unwrap_or(f64::NAN);
        Ok((0..grid.count).map(at).collect())
    }

    /// The time that `shift` puts in place of `time`.
    pub fn shifted(&self, shift: Shift, time: Millis) -> Millis {
        let time = shift.at.map_or(time, |at| match at {
            At::Start => self.request.grid.start,
            At::End => self.request.grid.end(),
            At::Time(time) => time,
        });
        time - shift.offset
    }

    /// All the samples that `range` has at any time of `grid`.
    pub fn histories(&self, range: &Range, grid: Grid) -> Result<Vec<History>> {
        let [first, last] = [grid.start, grid.end()].map(|time| self.shifted(range.shift, time));
        let after = first - range.length;
        match &range.source {
            RangeSource::Selector(matchers) => {
                let (fetch, all) = (
                    Fetch {
                        matchers,
                        times: (after, last),
                        writers: Writers::Mixed,
                        keeps: &|_| true,
                    },
                    Mutex::new(Vec::new()),
                );
                self.fetch(&fetch, |(): &mut (), labels: Labels, tracks: &[Track]| {
                    let mut histories = tracks
                        .iter()
                        .filter(|it| it.len() > 0)
                        .map(|it| History { labels: labels.clone(), ..it.to_history() });
                    histories.try_for_each(|history| {
                        self.spend(history.bytes()).map(|()| all.lock().push(history))
                    })
                })?;
                let mut all = all.into_inner();
                all.sort_by(|a, b| a.labels.cmp(&b.labels));
                Ok(all)
            }
            RangeSource::Counter(counter) => {
                let period =
                    time::common_divisor(range.length, if first == last { 0 } else { grid.step });
                let ends = Grid::between(after + period, last, period);
                counter.histories(self.queries, ends, &|bytes| self.spend(bytes))
            }
            RangeSource::Subquery { inner, step } => {
                let grid = Grid::between((after.div_euclid(*step) + 1) * step, last, *step);
                let history_of = |series: Series| {
                    let mut history = History { labels: series.labels.clone(), ..<_>::default() };
                    history.add_series(series, grid);
                    history
                };
                Ok(self.vector(inner, grid)?.into_iter().map(history_of).collect())
            }
        }
    }
}
