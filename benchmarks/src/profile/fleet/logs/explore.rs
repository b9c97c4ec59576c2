//! What Grafana's Explore asks about the busiest service's logs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Log;
use super::templates::ERROR;
use crate::probe::{Probe, Question, list, same};
use crate::profile::Plan;
use crate::profile::fleet::checks::Seen;
use crate::profile::fleet::ranges::{Cells, Range, Ranges};
use crate::profile::fleet::system::SERVICES;
use crate::time::{HOUR, MILLISECOND, MINUTE, Nanos, SECOND};

const SERVICE: usize = 0;
const LINES: u64 = 1000;

pub struct Explored(Cells<Minute>);

#[derive(Default)]
struct Minute {
    seen: Seen,
    errors: u64,
}

impl Explored {
    pub fn new(plan: &Plan) -> Self {
        Self(Cells::buckets(plan, MINUTE, |_| Minute::default()))
    }

    pub fn add(&mut self, log: &Log) {
        if log.instance.service() == SERVICE
            && let Some(minute) = self.0.at(log.time)
        {
            minute.seen.add(log.time);
            minute.errors += u64::from(log.template.severity >= ERROR);
        }
    }

    pub fn probes(&self, ranges: &Ranges) -> Vec<Probe> {
        // Each range gets the step that Grafana would choose for it.
        let [hour, day, all] = ranges.each();
        let both = |(range, step)| [self.lines(range), self.volume(range, step)];
        [(hour, MINUTE), (day, MINUTE), (all, HOUR)].into_iter().flat_map(both).collect()
    }

    fn lines(&self, range: Range) -> Probe {
        let seen = self.0.within(range).iter().map(|it| it.seen).fold(Seen::default(), Seen::merge);
        let question = ask(range, &query()).with("limit", LINES).with("direction", "backward");
        question.probe(range.label("Explore's logs"), move |answer| {
            let mut times = Vec::new();
            for stream in list(&answer["data"], "result")? {
                same("a stream's service", &stream["stream"]["service_name"], SERVICES[SERVICE])?;
                times.extend(list(stream, "values")?.iter().filter_map(|line| number(&line[0])));
            }
            same("the number of lines", times.len() as u64, seen.count.min(LINES))?;
            same("the newest line's time", times.into_iter().max().unwrap_or(0), seen.last)
        })
    }

    /// Probes the log volume. The first and last steps reach beyond the range, and are not checked.
    fn volume(&self, range: Range, step: Nanos) -> Probe {
        let inner = range.from.div_ceil(step) + 1..=range.to / step;
        let mut expected = BTreeMap::from_iter(inner.map(|end| (end * step, [0, 0])));
        for (start, cells) in self.0.chart(range) {
            if let Some([all, errors]) =
                expected.get_mut(&((start * MILLISECOND / step + 1) * step))
            {
                *all += cells.iter().map(|it| it.seen.count).sum::<u64>();
                *errors += cells.iter().map(|it| it.errors).sum::<u64>();
            }
        }
        let width = format!("{}ms", step / MILLISECOND);
        let count = format!("count_over_time({} | drop __error__[{width}])", query());
        let question = ask(range, &format!("sum by (level, detected_level) ({count})"));
        question.with("step", width).probe(range.label("Explore's volume"), move |answer| {
            let got = counts(answer)?;
            expected.iter().try_for_each(|(end, counts)| {
                same(
                    format_args!("all and errors at {end}"),
                    got.get(end).unwrap_or(&[0, 0]),
                    counts,
                )
            })
        })
    }
}

/// The query with which Grafana's query builder starts.
fn query() -> String {
    format!("{{service_name=\"{}\"}} |= ``", SERVICES[SERVICE])
}

fn ask(range: Range, query: &str) -> Question {
    let question = Question::new("/loki/loki/api/v1/query_range").with("query", query);
    question.with("start", range.from).with("end", range.to)
}

fn number(text: &Value) -> Option<u64> {
    text.as_str()?.parse().ok()
}

/// Reads the counts of all lines and of errors, by the end of their step.
fn counts(answer: &Value) -> Result<BTreeMap<Nanos, [u64; 2]>> {
    let mut counts = BTreeMap::<_, [u64; 2]>::new();
    for series in list(&answer["data"], "result")? {
        let level = &series["metric"]["detected_level"];
        ensure!(level.is_string(), "a series has no level");
        for sample in list(series, "values")? {
            let (end, count) =
                sample[0].as_u64().zip(number(&sample[1])).context("a sample is malformed")?;
            let [all, errors] = counts.entry(end * SECOND).or_default();
            *all += count;
            *errors += if level == "error" || level == "fatal" { count } else { 0 };
        }
    }
    Ok(counts)
}
