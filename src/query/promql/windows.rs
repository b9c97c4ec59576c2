//! Functions of the samples that a series has in a range.

use std::ops::Range;
use std::sync::Arc;

use super::evaluator::Evaluator;
use super::function_names::WindowFunction;
use super::series::{Grid, Millis, Sample};
use super::track::Track;
use crate::query::Result;
use crate::query::series::statistics::{self, Fold};

/// The most samples that are processed between two checks of the deadline.
pub const UNCHECKED_SAMPLES_MAX: usize = 1 << 16;

/// Which samples a track has at each step. The next track often has the same times.
#[derive(Default)]
pub struct Windows {
    timeline: u64,
    steps: Vec<Bounds>,
}

struct Bounds {
    floats: Range<usize>,
    histograms: Range<usize>,
    after: Millis,
    until: Millis,
    /// How a change over two or more samples of one kind is stretched.
    stretch: Stretch,
}

/// The time between a window's first and last samples, and how far that is stretched at each end.
#[derive(Clone, Copy, Default)]
struct Stretch {
    sampled: f64,
    lead: f64,
    trail: f64,
    /// What a change is multiplied by for `increase`, and for `rate`.
    factors: [f64; 2],
}

/// A window's two edges among some times, and how far each moved last.
#[derive(Clone, Copy, Default)]
struct Slider {
    edges: [usize; 2],
    strides: [usize; 2],
}

/// A track's samples after one time, and up to another.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    track: &'a Track<'a>,
    bounds: &'a Bounds,
}

impl Windows {
    /// Finds a track's windows of `length` that end at `ends`, none of which is before the previous.
    pub fn find(&mut self, track: &Track, ends: impl Iterator<Item = Millis>, length: Millis) {
        if std::mem::replace(&mut self.timeline, track.timeline) == track.timeline
            && track.timeline != 0
        {
            return;
        }
        let [mut at_floats, mut at_histograms] = [Slider::default(); 2];
        self.steps.clear();
        self.steps.extend(ends.map(|until| {
            let after = until - length;
            let floats = at_floats.slide(track.float_times, [after, until], track.zeros);
            let histograms =
                at_histograms.slide(track.histogram_times, [after, until], track.zeros);
            let times = if floats.is_empty() {
                &track.histogram_times[histograms.clone()]
            } else {
                &track.float_times[floats.clone()]
            };
            Bounds { stretch: Stretch::of(times, after, until), floats, histograms, after, until }
        }));
    }

    pub fn of<'a>(&'a self, track: &'a Track) -> impl Iterator<Item = Window<'a>> {
        self.steps.iter().map(move |bounds| Window { track, bounds })
    }
}

impl Slider {
    /// Moves on to the window after one time and up to another, and gives its samples.
    #[inline]
    fn slide(&mut self, times: &[Millis], window: [Millis; 2], zeros: &[Millis]) -> Range<usize> {
        if times.is_empty() {
            return 0..0;
        }
        for ((index, stride), edge) in self.edges.iter_mut().zip(&mut self.strides).zip(window) {
            // Steps and samples are both regular, so an edge moves about as far as it did before.
            let (rest, is_past) = (&times[*index..], |time: &Millis| *time <= edge);
            let least = stride.saturating_sub(1);
            *stride = match rest.get(least.saturating_sub(1)..).and_then(<[_]>::first_chunk::<4>) {
                Some(near) if (least <= 1 || is_past(&near[0])) && !is_past(&near[3]) => {
                    least.saturating_sub(1) + near.iter().filter(|it| is_past(it)).count()
                }
                _ => rest.partition_point(is_past),
            };
            *index += *stride;
        }
        // A zero is not known until the sample after it has come.
        let [start, end] = self.edges;
        start..end - usize::from(start < end && zeros.binary_search(&times[end - 1]).is_ok())
    }
}

impl Stretch {
    /// A change is stretched to the window's edges, unless the series starts or ends within it.
    fn of(times: &[Millis], after: Millis, until: Millis) -> Self {
        let [first, .., last] = times else { return Self::default() };
        let sampled = (last - first) as f64;
        let interval = sampled / (times.len() - 1) as f64;
        let [lead, trail] = [first - after, until - last]
            .map(|gap| if gap as f64 >= 1.1 * interval { interval / 2.0 } else { gap as f64 });
        Self::new(sampled, [lead, trail], until - after)
    }

    #[inline]
    fn new(sampled: f64, [lead, trail]: [f64; 2], length: Millis) -> Self {
        let factor = (lead + sampled + trail) / sampled;
        Self { sampled, lead, trail, factors: [factor, factor / (length as f64 / 1e3)] }
    }
}

impl Bounds {
    /// What `function` multiplies a change by. A counter is not stretched to below zero.
    #[inline]
    fn factor(&self, function: WindowFunction, start: f64, growth: f64) -> f64 {
        let Stretch { sampled, lead, trail, mut factors } = self.stretch;
        if sampled * start < lead * growth
            && growth > 0.0
            && start >= 0.0
            && function != WindowFunction::Delta
        {
            factors =
                Stretch::new(sampled, [sampled * (start / growth), trail], self.until - self.after)
                    .factors;
        }
        factors[usize::from(function == WindowFunction::Rate)]
    }

    /// Applies `rate`, `increase` or `delta` to floats. `falls` are the indexes of those that are less
    /// than the one before, of which this drops the ones that are before the window.
    #[inline]
    fn extrapolate(
        &self,
        function: WindowFunction,
        floats: &[f64],
        falls: &mut &[usize],
    ) -> Option<Sample> {
        let [start, .., end] = &floats[self.floats.clone()] else { return None };
        *falls = &falls[falls.iter().take_while(|index| **index <= self.floats.start).count()..];
        let within = falls.iter().take_while(|index| **index < self.floats.end);
        let change = within.fold(end - start, |all, index| all + floats[index - 1]);
        Some(Sample::Float(change * self.factor(function, *start, change)))
    }
}

impl<'a> Window<'a> {
    pub fn until(self) -> Millis {
        self.bounds.until
    }

    fn len(self) -> usize {
        self.bounds.floats.len() + self.bounds.histograms.len()
    }

    fn times(self) -> &'a [Millis] {
        &self.track.float_times[self.bounds.floats.clone()]
    }

    fn values(self) -> &'a [f64] {
        &self.track.floats[self.bounds.floats.clone()]
    }

    /// The window's last `count` floats and its last `count` histograms, together in order of time.
    fn samples(self, count: usize) -> impl Iterator<Item = (Millis, Sample)> + 'a {
        let [mut floats, mut histograms] = [&self.bounds.floats, &self.bounds.histograms]
            .map(|all| (all.end - all.len().min(count)..all.end).peekable());
        let Track { float_times, histogram_times, .. } = self.track;
        std::iter::from_fn(move || {
            let next = histograms.peek().map_or(Millis::MAX, |index| histogram_times[*index]);
            match floats.next_if(|index| float_times[*index] < next) {
                Some(index) => Some((float_times[index], Sample::Float(self.track.floats[index]))),
                None => histograms
                    .next()
                    .map(|index| (next, Sample::Histogram(self.track.histograms.get(index)))),
            }
        })
    }

    #[inline]
    pub fn last_time(self) -> Option<Millis> {
        let histograms = &self.track.histogram_times[self.bounds.histograms.clone()];
        self.times().last().max(histograms.last()).copied()
    }

    #[inline]
    pub fn last(self) -> Option<(Millis, Sample)> {
        match self.bounds.histograms.is_empty() {
            true => Some((*self.times().last()?, Sample::Float(*self.values().last()?))),
            false => self.samples(1).last(),
        }
    }

    fn count_pairs(self, counts: impl Fn(&Sample, &Sample) -> bool) -> Sample {
        let pairs = self.samples(usize::MAX).zip(self.samples(usize::MAX).skip(1));
        Sample::Float(
            pairs.filter(|((_, earlier), (_, later))| counts(earlier, later)).count() as f64
        )
    }
}

/// The indexes of the values that are less than the one before.
fn falls(values: &[f64]) -> Vec<usize> {
    const BLOCK: usize = 64;
    let (mut found, later) = (Vec::new(), values.get(1..).unwrap_or_default());
    for (block, (earlier, later)) in values.chunks(BLOCK).zip(later.chunks(BLOCK)).enumerate() {
        let fell = || earlier.iter().zip(later).map(|(earlier, later)| later < earlier);
        // Falls are rare, and a test that cannot end early takes several values at once.
        if fell().fold(false, |any, fell| any | fell) {
            found.extend(
                (block * BLOCK + 1..).zip(fell()).filter_map(|(index, fell)| fell.then_some(index)),
            );
        }
    }
    found
}

impl Evaluator<'_> {
    /// Applies a function to each of a track's windows.
    pub fn of_track(
        &self,
        function: WindowFunction,
        (track, windows): (&Track, &Windows),
        parameters: &[f64],
        grid: Grid,
    ) -> Result<Vec<Option<Sample>>> {
        use WindowFunction::*;
        let is_change = matches!(function, Rate | Increase) && !track.is_delta || function == Delta;
        let falls = if is_change && function != Delta { falls(track.floats) } else { Vec::new() };
        let mut falls = &falls[..];
        // Counters are most of what is asked, and take a few nanoseconds a step in a loop of their own.
        if is_change
            && track.histogram_times.is_empty()
            && falls.len() * grid.count < UNCHECKED_SAMPLES_MAX
        {
            return Ok(windows
                .steps
                .iter()
                .map(|it| it.extrapolate(function, track.floats, &mut falls))
                .collect());
        }
        let (mut samples, mut unchecked, mut bytes) = (Vec::with_capacity(grid.count), 0, 0);
        for (step, window) in windows.of(track).enumerate() {
            let sample = match function {
                _ if window.len() == 0 => None,
                _ if is_change && window.bounds.histograms.is_empty() => {
                    window.bounds.extrapolate(function, track.floats, &mut falls)
                }
                Rate | Increase | InstantRate if track.is_delta => self.of_deltas(function, window),
                _ => self.of_window(
                    function,
                    window,
                    parameters.get(step).copied().unwrap_or(f64::NAN),
                    grid.time(step),
                ),
            };
            let own_bytes = sample.as_ref().map_or(0, Sample::heap_bytes);
            (bytes, unchecked) = (bytes + own_bytes, unchecked + window.len() + own_bytes / 16);
            if unchecked > UNCHECKED_SAMPLES_MAX {
                unchecked = 0;
                self.check_room(bytes)?;
            }
            samples.push(sample);
        }
        Ok(samples)
    }

    fn of_window(
        &self,
        function: WindowFunction,
        window: Window,
        parameter: f64,
        now: Millis,
    ) -> Option<Sample> {
        use WindowFunction::*;
        let line = |origin: Millis| {
            let points = self.floats_of(window)?.times().iter().zip(window.values());
            let points = points.map(|(time, value)| ((time - origin) as f64 / 1e3, *value));
            (points.len() > 1).then(|| statistics::regression(points))
        };
        Some(match function {
            Rate | Increase | Delta => self.extrapolate_histograms(function, window)?,
            InstantRate | InstantDelta => self.last_change(function, window)?,
            Derivative => line(*window.times().first()?)?.0.into(),
            Prediction => line(now).map(|(slope, intercept)| slope * parameter + intercept)?.into(),
            Changes => {
                window.count_pairs(|earlier, later| match (earlier.float(), later.float()) {
                    (Some(earlier), Some(later)) => {
                        earlier != later && !(earlier.is_nan() && later.is_nan())
                    }
                    _ => earlier.histogram() != later.histogram(),
                })
            }
            Resets => window.count_pairs(is_reset),
            First => window.samples(usize::MAX).next()?.1,
            Last => window.last()?.1,
            Quantile => {
                let mut values = self.floats_of(window)?.values().to_vec();
                self.check_quantile(parameter);
                statistics::quantile(parameter, &mut values).into()
            }
            Fold(fold) => self.fold_window(fold, window)?,
        })
    }

    #[inline]
    fn fold_window(&self, fold: Fold, window: Window) -> Option<Sample> {
        let histograms = &window.bounds.histograms;
        let total = || window.track.histograms.total(histograms.clone());
        self.fold(fold, window.values(), (histograms.len(), total))
    }

    /// The window, for a function of floats. Gives `None` if it has no floats.
    fn floats_of<'w>(&self, window: Window<'w>) -> Option<Window<'w>> {
        if !window.values().is_empty() && !window.bounds.histograms.is_empty() {
            self.inform_of_ignored_histograms();
        }
        Some(window).filter(|window| !window.values().is_empty())
    }

    /// Applies `function` to deltas. They say exactly what was added, so nothing is extrapolated.
    fn of_deltas(&self, function: WindowFunction, window: Window) -> Option<Sample> {
        let (added, millis) = match function {
            WindowFunction::InstantRate => {
                let [(before, _), (time, added)] = last_two(window)?;
                (added, time - before)
            }
            _ => (self.fold_window(Fold::Sum, window)?, window.bounds.until - window.bounds.after),
        };
        let factor = if function == WindowFunction::Increase { 1.0 } else { 1e3 / millis as f64 };
        Some(scaled(added, factor))
    }

    fn last_change(&self, function: WindowFunction, window: Window) -> Option<Sample> {
        let [(before, earlier), (time, later)] = last_two(window)?;
        let is_rate = function == WindowFunction::InstantRate;
        let change = match (&earlier, &later) {
            _ if earlier.float().is_some() != later.float().is_some() => return self.warn_of_mix(),
            _ if is_rate && is_reset(&earlier, &later) => later,
            (Sample::Histogram(earlier), Sample::Histogram(later)) => {
                self.compatible(later.plus(-1.0, earlier))?
            }
            _ => Sample::Float(later.float()? - earlier.float()?),
        };
        Some(if is_rate { scaled(change, 1e3 / (time - before) as f64) } else { change })
    }

    /// Applies `rate`, `increase` or `delta` to a window that has histograms.
    fn extrapolate_histograms(
        &self,
        function: WindowFunction,
        Window { track, bounds }: Window,
    ) -> Option<Sample> {
        if !bounds.floats.is_empty() {
            return self.warn_of_mix();
        }
        let (all, Range { start, end }) =
            (track.histograms, Some(bounds.histograms.clone()).filter(|it| it.len() > 1)?);
        let is_reset = |index: &usize| function != WindowFunction::Delta && all.is_reset(*index);
        let (first, last) = (all.get(start), all.get(end - 1));
        // After a reset, the first sample is irrelevant, and may even have another layout.
        let change = if is_reset(&(start + 1)) {
            Some(Arc::unwrap_or_clone(last))
        } else {
            last.plus(-1.0, &first)
        };
        let mut lost = (start + 2..end).filter(is_reset).map(|index| all.get(index - 1));
        let change = self.compatible(
            change.and_then(|it| lost.try_fold(it, |all, lost| all.plus(1.0, &lost))),
        )?;
        let factor = bounds.factor(function, first.count, change.histogram()?.count);
        Some(scaled(change, factor))
    }
}

fn last_two(window: Window) -> Option<[(Millis, Sample); 2]> {
    let mut samples = Vec::from_iter(window.samples(2));
    samples.split_off(samples.len().checked_sub(2)?).try_into().ok()
}

fn is_reset(earlier: &Sample, later: &Sample) -> bool {
    match (earlier, later) {
        (Sample::Float(earlier), Sample::Float(later)) => later < earlier,
        (Sample::Histogram(earlier), Sample::Histogram(later)) => later.is_reset_since(earlier),
        _ => true,
    }
}

fn scaled(sample: Sample, factor: f64) -> Sample {
    match sample {
        Sample::Float(value) => (value * factor).into(),
        Sample::Histogram(histogram) => {
            Arc::unwrap_or_clone(histogram).map(|count| count * factor).into()
        }
    }
}
