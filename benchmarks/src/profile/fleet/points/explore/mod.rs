//! The profile `explore` for points: questions that nobody could precompute, with their right answers.
//!
//! The plan decides every question and its times before the first point is made. So only the
//! windows of the steps that will be checked are tallied, and a billion points need little memory.

mod answers;
mod charts;
mod languages;
mod questions;
mod window;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use foldhash::HashMap;

use self::answers::{Answer, check_exactly, check_roughly};
use self::languages::Language;
use self::questions::{Ask, Function, Shape, Span};
use self::window::{Samples, Window};
use super::Point;
use super::catalog::METRICS;
use crate::probe::{Probe, Question, list, same};
use crate::profile::Plan;
use crate::profile::fleet::Tally;
use crate::profile::fleet::draw::mix;
use crate::profile::fleet::ranges::{Ranges, rounds};
use crate::time::{HOUR, MINUTE, Nanos, SECOND};

/// How far back a bare selector looks, and the shortest window of a function, in seconds.
const LOOK_BACK: u64 = 300;
/// How many steps a graph has at most, about as many as a panel's.
const STEPS_MAX: u64 = 360;

pub struct Tallies {
    asks: Vec<Ask>,
    /// When the history starts.
    start: Nanos,
    /// The checked steps of every question in every round, by the question's metric.
    steps: [Vec<CheckedStep>; METRICS.len()],
}

struct CheckedStep {
    ask: usize,
    /// The level and the repeat.
    round: (u64, usize),
    window: Window,
    /// The start of the chart's bucket that the window serves. PromQL's windows have none.
    bucket: Option<u64>,
    /// The series by instance, pod and number.
    series: HashMap<(usize, u32, u16), Samples>,
}

/// When a question is asked in one round, in seconds.
struct Times {
    start: u64,
    end: u64,
    step: u64,
    window: u64,
}

impl Times {
    fn new(ask: &Ask, Ranges { all, .. }: &Ranges, start: Nanos) -> Self {
        let (Span::Graph(length) | Span::Instant(length)) = ask.span;
        // An instant's window lies within the history, as a peer's rate is of the time that has points.
        let history = (all.to - start).max(MINUTE);
        let whole = history - history % if history < HOUR { MINUTE } else { HOUR };
        let (end, length) = (all.to / SECOND, length.unwrap_or(whole) / SECOND);
        let step = length.div_ceil(STEPS_MAX).next_multiple_of(15);
        let (start, window) = match (ask.span, &ask.shape) {
            (_, Shape::LabelValues) => (end, length),
            (Span::Instant(_), _) => (end, length),
            (Span::Graph(_), _) => (end - length / step * step, step.max(LOOK_BACK)),
        };
        let window = if ask.function == Function::Last { LOOK_BACK } else { window };
        let times = Self { start, end, step, window };
        if ask.is_chart { times.of_chart() } else { times }
    }

    /// Turns a graph's times into the ends of a chart's buckets, which are as long as its windows.
    fn of_chart(self) -> Self {
        let (step, end) = (self.window, self.end / self.window * self.window);
        Self {
            start: end - (self.end - self.start).max(step) / step * step + step,
            end,
            step,
            window: step,
        }
    }

    /// The windows of the last step, and of two others that `salt` picks.
    fn checked(&self, salt: u64) -> impl Iterator<Item = Window> {
        let steps = (self.end - self.start) / self.step + 1;
        let picked = BTreeSet::from([0, mix(salt) % steps, mix(!salt) % steps.div_ceil(8)]);
        let ends = picked.into_iter().map(|back| self.end - back * self.step);
        ends.map(|end| Window { from: (end - self.window) * 1000, to: end * 1000 })
    }
}

impl Tallies {
    pub fn new(plan: &Plan) -> Self {
        let (asks, start) = (questions::draw(plan.seed), plan.clock.after(0));
        let mut steps = std::array::from_fn(|_| Vec::new());
        for round in rounds(plan) {
            let ranges = Ranges::new(plan, round.0, round.1);
            for (index, ask) in asks.iter().enumerate() {
                let times = Times::new(ask, &ranges, start);
                let step = |window, bucket| CheckedStep {
                    ask: index,
                    round,
                    window,
                    bucket,
                    series: HashMap::default(),
                };
                for window in times.checked(ranges.all.to ^ index as u64) {
                    let of_chart = ask.chart_windows(window).into_iter().filter(|_| ask.is_chart);
                    steps[ask.metric].extend(of_chart.map(|own| step(own, Some(window.from))));
                    steps[ask.metric].push(step(window, None));
                }
            }
        }
        Self { asks, start, steps }
    }
}

impl Tally<Point> for Tallies {
    fn add(&mut self, point: &Point) {
        let steps = self.steps[point.series().metric].iter_mut();
        for step in steps.filter(|step| step.window.contains(point.time)) {
            if self.asks[step.ask].conditions.iter().all(|it| it.holds(point)) {
                let series = step.series.entry((point.instance.index(), point.pod, point.series));
                series.or_insert_with(|| Samples::new(point)).add(point);
            }
        }
    }

    fn probes(&self, ranges: &Ranges) -> Vec<Probe> {
        let probe = |(index, ask): (usize, &Ask)| {
            let is_own =
                |it: &&CheckedStep| (it.ask, it.round) == (index, (ranges.level, ranges.repeat));
            let own = self.steps[ask.metric].iter().filter(is_own);
            let (of_chart, steps): (Vec<_>, Vec<_>) = own.partition(|it| it.bucket.is_some());
            let times = Times::new(ask, ranges, self.start);
            let write = |language| match ask.shape {
                _ if ask.is_chart && language == Language::PromQl => {
                    of_buckets(ask, &times, &of_chart)
                }
                Shape::LabelValues => of_labels(ask, &times, &steps),
                _ => of_values(ask, &times, &steps, language),
            };
            write(Language::PromQl).with_peer(write(Language::MetricsQl))
        };
        self.asks.iter().enumerate().map(probe).collect()
    }
}

fn title(ask: &Ask, what: &str) -> String {
    let span = match ask.span {
        Span::Instant(_) if !matches!(ask.shape, Shape::LabelValues) => "now".into(),
        Span::Graph(Some(length)) | Span::Instant(Some(length)) => {
            humantime::format_duration(std::time::Duration::from_nanos(length)).to_string()
        }
        _ => "all".into(),
    };
    format!("`{}`, {span}", what.replace('|', "\\|"))
}

fn of_values(ask: &Ask, times: &Times, steps: &[&CheckedStep], language: Language) -> Probe {
    let Times { start, end, step, window } = times;
    let question = match ask.span {
        Span::Instant(_) => Question::new("/prometheus/api/v1/query").with("time", end),
        Span::Graph(_) => {
            let range = Question::new("/prometheus/api/v1/query_range");
            range.with("start", start).with("end", end).with("step", step)
        }
    };
    let answer = |it: &&CheckedStep| (it.window.to, ask.answer(it.series.values(), it.window));
    let (expected, query) =
        (Vec::from_iter(steps.iter().map(answer)), ask.query(language, *window));
    let check: fn(&Answer, &Answer) -> Result<()> = match language {
        Language::PromQl => check_exactly,
        Language::MetricsQl => check_roughly,
    };
    let (name, ask) = (title(ask, &query), ask.clone());
    question.with("query", query).probe(name, move |body| {
        expected.iter().try_for_each(|(time, expected)| {
            check(&ask.read(body, *time)?, expected).with_context(|| format!("at {time}"))
        })
    })
}

fn of_buckets(ask: &Ask, Times { start, end, step, .. }: &Times, steps: &[&CheckedStep]) -> Probe {
    let answer = |steps: &[&CheckedStep]| {
        let windows = steps.iter().map(|it| (it.window, it.series.values().collect()));
        (steps[0].bucket.unwrap_or(0), ask.chart_answer(&Vec::from_iter(windows)))
    };
    let expected = Vec::from_iter(steps.chunk_by(|a, b| a.bucket == b.bucket).map(answer));
    let ((question, name), ask) = (ask.chart(start - step, *end, *step), ask.clone());
    question.probe(title(&ask, &name), move |body| {
        expected.iter().try_for_each(|(time, expected)| {
            check_exactly(&ask.read_chart(body, *time)?, expected)
                .with_context(|| format!("at {time}"))
        })
    })
}

fn of_labels(ask: &Ask, times: &Times, steps: &[&CheckedStep]) -> Probe {
    let (label, selector) = (ask.name_of(ask.by[0]), ask.selector("", None));
    let expected = ask.label_values(steps.iter().flat_map(|step| step.series.values()));
    let name = title(ask, &format!("label_values({selector}, {label})"));
    let question = Question::new(format!("/prometheus/api/v1/label/{label}/values"))
        .with("match[]", selector)
        .with("start", times.end - times.window)
        .with("end", times.end);
    question.probe(name, move |body| {
        let got = list(body, "data")?.iter().filter_map(|it| Some(it.as_str()?.to_owned()));
        same("the values", &BTreeSet::from_iter(got), &expected)
    })
}
