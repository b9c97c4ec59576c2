//! Evaluates selectors and range functions, and passes each series on as soon as it is done.

use super::evaluator::Evaluator;
use super::expression::{Expr, Grouping, Range, RangeSource, Selector, Shift};
use super::fetch::{Fetch, Writers};
use super::function_names::WindowFunction;
use super::series::{Grid, Millis, Sample, Series};
use super::track::Track;
use super::windows::Windows;
use crate::query::Result;
use crate::query::languages::{Labels, METRIC_NAME, Matcher};

const LOOKBACK: Millis = 5 * 60_000;

/// Where series go.
#[derive(Clone, Copy)]
pub struct Sink<'a> {
    /// The grouping that the series are about to be summed by. They need no other label.
    pub grouping: Option<&'a Grouping>,
    /// Takes each series, on several threads at once.
    pub take: &'a (dyn Fn(Series) -> Result<()> + Sync),
}

/// The windows that a leaf looks at, and how it reads a series.
#[derive(Clone, Copy)]
struct Leaf {
    length: Millis,
    shift: Shift,
    writers: Writers,
    keeps_name: bool,
}

impl Evaluator<'_> {
    /// Gives each series' last sample while that is fresh, or with `shows_time` its time in seconds.
    pub fn latest(
        &self,
        Selector { matchers, shift }: &Selector,
        grid: Grid,
        shows_time: bool,
        sink: Sink,
    ) -> Result<()> {
        let writers = if shows_time { Writers::Mixed } else { Writers::Apart };
        let leaf = Leaf {
            length: self.request.lookback.unwrap_or(LOOKBACK),
            shift: *shift,
            writers,
            keeps_name: true,
        };
        self.each_series(matchers, leaf, (grid, sink), |track, windows| {
            // A histogram that stands at several steps is built once.
            let mut previous = None;
            Ok(Vec::from_iter(windows.of(track).map(|window| {
                let time = window.last_time()?;
                let next_end = track.ends.get(track.ends.partition_point(|at| *at < time));
                if next_end.is_some_and(|at| *at <= window.until()) {
                    return None;
                } else if shows_time {
                    return Some(Sample::Float(time as f64 / 1e3));
                } else if previous.as_ref().is_none_or(|(known, _)| *known != time) {
                    previous = window.last();
                }
                previous.as_ref().map(|(_, sample)| sample.clone())
            })))
        })
    }

    pub fn over_windows(
        &self,
        (function, range, parameter): (WindowFunction, &Range, Option<&Expr>),
        grid: Grid,
        sink: Sink,
    ) -> Result<()> {
        use WindowFunction::*;
        let parameters = parameter.map(|it| self.scalar(it, grid)).transpose()?.unwrap_or_default();
        let writers = match function {
            Rate | Increase | InstantRate | Resets => Writers::FromZero,
            Delta | InstantDelta | Derivative | Prediction | Changes | First | Last => {
                Writers::Apart
            }
            Quantile | Fold(_) => Writers::Mixed,
        };
        let leaf = Leaf {
            length: range.length,
            shift: range.shift,
            writers,
            keeps_name: matches!(function, First | Last),
        };
        let evaluate = |track: &Track, windows: &Windows| {
            self.of_track(function, (track, windows), &parameters, grid)
        };
        let RangeSource::Selector(matchers) = &range.source else {
            let mut windows = Windows::default();
            return self.histories(range, grid)?.into_iter().try_for_each(|history| {
                let samples =
                    self.of_tracks(&[Track::from(&history)], (leaf, grid), &mut windows, evaluate)?;
                let labels =
                    if leaf.keeps_name { history.labels } else { history.labels.without_name() };
                (sink.take)(Series { labels, samples })
            });
        };
        let name = matchers.iter().filter(|it| it.name == METRIC_NAME).find_map(Matcher::required);
        let is_counter = |name: &&str| {
            ["_total", "_sum", "_count", "_bucket"].iter().any(|it| name.ends_with(it))
        };
        let doubted = name.filter(|name| matches!(function, Rate | Increase) && !is_counter(name));
        self.each_series(matchers, leaf, (grid, sink), |track, windows| {
            if let Some(name) = doubted.filter(|_| track.floats.len() > 1 && !track.is_delta) {
                self.inform(format_args!(
                    "{name:?} may be no counter; for a gauge, use deriv or delta"
                ));
            }
            evaluate(track, windows)
        })
    }

    fn each_series(
        &self,
        matchers: &[Matcher],
        leaf: Leaf,
        (grid, Sink { grouping, take }): (Grid, Sink),
        evaluate: impl Fn(&Track, &Windows) -> Result<Vec<Option<Sample>>> + Sync,
    ) -> Result<()> {
        let [first, last] = [grid.start, grid.end()].map(|time| self.shifted(leaf.shift, time));
        let keeps = |name: &str| {
            (leaf.keeps_name || name != METRIC_NAME) && grouping.is_none_or(|it| it.keeps(name))
        };
        let fetch = Fetch {
            matchers,
            times: (first - leaf.length, last),
            writers: leaf.writers,
            keeps: &keeps,
        };
        self.fetch(&fetch, |windows: &mut Windows, labels: Labels, tracks: &[Track]| {
            take(Series {
                labels,
                samples: self.of_tracks(tracks, (leaf, grid), windows, &evaluate)?,
            })
        })
    }

    /// Evaluates each of a series' tracks, and adds up the results.
    fn of_tracks(
        &self,
        tracks: &[Track],
        (leaf, grid): (Leaf, Grid),
        windows: &mut Windows,
        evaluate: impl Fn(&Track, &Windows) -> Result<Vec<Option<Sample>>>,
    ) -> Result<Vec<Option<Sample>>> {
        let mut total = Vec::new();
        for track in tracks {
            windows.find(
                track,
                grid.times().map(|time| self.shifted(leaf.shift, time)),
                leaf.length,
            );
            let own = evaluate(track, windows)?;
            if total.is_empty() {
                total = own;
                continue;
            }
            for (total, own) in total.iter_mut().zip(own) {
                *total = match (total.take(), own) {
                    (Some(Sample::Float(a)), Some(Sample::Float(b))) => Some(Sample::Float(a + b)),
                    (Some(Sample::Histogram(a)), Some(Sample::Histogram(b))) => {
                        self.compatible(a.plus(1.0, &b))
                    }
                    (Some(_), Some(_)) => self.warn_of_mix(),
                    (a, b) => a.or(b),
                };
            }
        }
        Ok(total)
    }
}
