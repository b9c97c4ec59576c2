//! Tallies of the logs that have been sent, and the probes about them.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Log;
use super::explore::Explored;
use super::templates::{ERROR, WORDS, order_id};
use crate::probe::{Probe, Question, list, rfc3339, same};
use crate::profile::fleet::Tally;
use crate::profile::fleet::checks::{self, ByService, PAGE, Seen, same_counts};
use crate::profile::fleet::draw::mix;
use crate::profile::fleet::ranges::{Cells, Range, Ranges};
use crate::profile::fleet::system::{SERVICES, user_condition};
use crate::profile::fleet::traces::{Landmark, Needles};
use crate::profile::{Plan, Signal};
use crate::time::HOUR;

pub struct Tallies {
    hours: Cells<Hour>,
    explored: Explored,
    needles: Needles,
    /// Every log of the needles' user, and so of every landmark.
    of_user: Vec<Log>,
}

#[derive(Default)]
struct Hour {
    services: ByService<Seen>,
    errors: Matches,
    /// The matches of each of [`WORDS`].
    words: [Matches; 2],
    /// The log whose order id is searched for: the one with the least seed, which is a fair pick.
    order: Option<Log>,
}

/// How many logs matched, and at least a page of the newest.
#[derive(Default)]
struct Matches {
    total: u64,
    newest: Vec<Log>,
}

impl Matches {
    fn add(&mut self, log: &Log) {
        self.total += 1;
        self.newest.push(*log);
        // Pruning now and then is cheaper than keeping a heap.
        if self.newest.len() == 4 * PAGE {
            self.newest.select_nth_unstable_by_key(PAGE, |log| Reverse(log.time));
            self.newest.truncate(PAGE);
        }
    }

    fn of<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Self {
        let mut matches = Self::default();
        logs.into_iter().for_each(|log| matches.add(log));
        matches
    }

    fn probe(mut self, question: Question, name: impl Into<String>) -> Probe {
        self.newest.sort_unstable_by_key(|log| Reverse(log.time));
        self.newest.truncate(PAGE);
        let is_search = question.params.iter().any(|(name, _)| name == "q" || name == "attr");
        let may_stop = is_search && self.newest.len() == PAGE;
        question.probe(name, move |answer| {
            if may_stop && answer["total_exact"] == false {
                let total = answer["total"].as_u64().unwrap_or(0);
                let bounds = PAGE as u64..=self.total;
                ensure!(bounds.contains(&total), "total is {total}, not in {bounds:?}");
            } else {
                same("total", &answer["total"], self.total)?;
                same("total_exact", &answer["total_exact"], true)?;
            }
            let rows = list(answer, "logs")?;
            same("the number of logs", rows.len(), self.newest.len())?;
            rows.iter().zip(&self.newest).try_for_each(|(row, log)| check_row(row, log))
        })
    }
}

fn check_row(row: &Value, log: &Log) -> Result<()> {
    let trace_id = log.context.map(|context| format!("{:032x}", context.trace_id));
    same("a log's time", &row["time"], &rfc3339(log.time))?;
    same("a log's service", &row["service"], SERVICES[log.instance.service()])?;
    same("a log's severity", &row["severity_number"], log.template.severity)?;
    same("a log's trace id", &row["trace_id"], &Value::from(trace_id))?;
    same("a log's body", &row["body"], &log.template.json(log.seed))
}

impl Tallies {
    pub fn new(plan: &Plan) -> Self {
        let hours = Cells::buckets(plan, HOUR, |_| Hour::default());
        Self {
            hours,
            explored: Explored::new(plan),
            needles: Needles::new(plan),
            of_user: Vec::new(),
        }
    }
}

impl Tally<Log> for Tallies {
    fn add(&mut self, log: &Log) {
        self.explored.add(log);
        let (Some(hour), template) = (self.hours.at(log.time), log.template) else { return };
        hour.services[log.instance.service()].add(log.time);
        if template.severity >= ERROR {
            hour.errors.add(log);
        }
        for (matches, _) in hour.words.iter_mut().zip(template.words).filter(|(_, has)| *has) {
            matches.add(log);
        }
        if template.has_order_id && hour.order.is_none_or(|picked| log.seed < picked.seed) {
            hour.order = Some(*log);
        }
        if log.context.is_some_and(|context| context.user == self.needles.user) {
            self.of_user.push(*log);
        }
    }

    fn probes(&self, ranges: &Ranges) -> Vec<Probe> {
        let Ranges { level, repeat, all } = *ranges;
        let landmark = |landmark| self.needles.landmark(landmark, level, repeat);
        let mut probes = Vec::new();
        for range in ranges.each() {
            let errors = range.ask("logs").with("min_severity", ERROR);
            probes.extend([
                self.sum(range, |hour| &hour.errors).probe(errors, range.label("errors")),
                self.word(range, 0, range.label("text search")),
                self.trace(range, landmark(Landmark::Recent), range.label("recent trace")),
                self.trace(range, self.needles.absent(level, repeat), range.label("absent trace")),
            ]);
        }
        let of_user = all.ask("logs").with("attr", user_condition(self.needles.user));
        let seen = checks::by_service(self.hours.within(all), |hour, at| hour.services[at]);
        probes.extend([
            checks::services(all, Signal::Logs, seen, |_, _| Ok(())),
            self.overview(all),
            self.trace(all, landmark(Landmark::Old), "old trace".to_owned()),
            Matches::of(self.of_user(all)).probe(of_user, "one user"),
            self.word(all, 1, "common word".to_owned()),
        ]);
        probes.extend(self.order(ranges));
        probes.extend(self.explored.probes(ranges));
        probes
    }
}

impl Tallies {
    fn sum(&self, range: Range, matches: impl Fn(&Hour) -> &Matches) -> Matches {
        let hours = || self.hours.within(range).iter().map(&matches);
        let total = hours().map(|hour| hour.total).sum();
        Matches { total, ..Matches::of(hours().flat_map(|hour| &hour.newest)) }
    }

    fn of_user(&self, range: Range) -> impl Iterator<Item = &Log> {
        self.of_user.iter().filter(move |log| range.contains(log.time))
    }

    fn word(&self, range: Range, word: usize, name: String) -> Probe {
        let question = range.ask("logs").with("q", WORDS[word]);
        self.sum(range, |hour| &hour.words[word]).probe(question, name)
    }

    fn trace(&self, range: Range, id: u128, name: String) -> Probe {
        let is_of_it = |log: &&Log| log.context.is_some_and(|context| context.trace_id == id);
        let question = range.ask("logs").with("trace_id", format_args!("{id:032x}"));
        Matches::of(self.of_user(range).filter(is_of_it)).probe(question, name)
    }

    /// Probes a search for one ordinary line's order id, which may be from any hour.
    fn order(&self, ranges: &Ranges) -> [Probe; 2] {
        let hours = self.hours.within(ranges.all).iter();
        let picks = hours.filter_map(|hour| hour.order.as_ref());
        let log = picks.min_by_key(|log| mix(log.seed ^ ranges.repeat as u64));
        let id = order_id(log.map_or(0, |log| log.seed));
        [("order id", &id[..]), ("end of an order id", &id[id.len() - 10..])].map(|(name, text)| {
            let question = ranges.all.ask("logs").with("q", String::from_utf8_lossy(text));
            Matches::of(log).probe(question, name)
        })
    }

    fn overview(&self, range: Range) -> Probe {
        let count = |hour: &Hour| hour.services.iter().map(|seen| seen.count).sum::<u64>();
        let total: u64 = self.hours.within(range).iter().map(count).sum();
        let points = self.hours.counts(range, count);
        range.chart("overview", HOUR).probe("overview", move |answer| {
            same("the number of logs", &answer["totals"]["logs"], total)?;
            same_counts("logs", &answer["series"]["logs"], &points)
        })
    }
}
