//! A server and a model that are told the same things, and the random parts of a query.

use rand::prelude::*;
use serde_json::Value;

use super::conditions::condition;
use super::meters::Pace;
use super::workload::{Choices, SERVICES, Workload};
use crate::harness::{Context, Engine, Query, Reply, Server, Transport, items};
use crate::model::{Model, Selection};
use crate::otlp::*;

pub struct World {
    pub server: Server,
    pub model: Model,
    pub rng: SmallRng,
    pub signals: &'static [Signal],
    workload: Workload,
    last_query: Context,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub signals: &'static [Signal],
    pub flags: &'static str,
    /// One is picked.
    pub partition_sizes: &'static [&'static str],
    pub pace: Pace,
}

impl Setup {
    pub fn of(signals: &'static [Signal]) -> Self {
        Self { signals, flags: "", partition_sizes: &["16KiB", "32KiB"], pace: Pace::Erratic }
    }
}

impl World {
    pub fn new(engine: Engine, setup: Setup, mut rng: SmallRng) -> Self {
        let Setup { signals, flags, partition_sizes, pace } = setup;
        let mut flags = std::env::var("CLIFFLESS_TEST_FLAGS").unwrap_or_default() + " " + flags;
        if !flags.contains("--partition-size") {
            flags += &format!(" --partition-size {}", rng.pick(partition_sizes));
        }
        let server = Server::with_flags(engine, &flags);
        let workload = Workload::new(SmallRng::from_rng(&mut rng), pace);
        let last_query = Context(String::new());
        Self { server, model: Model::default(), rng, signals, workload, last_query }
    }

    /// Sends one request of each signal.
    pub fn write(&mut self) {
        for &signal in self.signals {
            let records = self.workload.next(signal);
            self.send(records);
        }
    }

    /// Tells the server and the model of one request's records.
    pub fn send(&mut self, records: Vec<Record>) {
        let reply = self.server.send(self.rng.pick(&Transport::ALL), &Request::of(&records));
        assert_eq!(reply, Reply::STORED);
        self.model.records.extend(records);
    }

    /// Names a query in the report of any failure that follows.
    pub fn announce(&mut self, query: &Query) {
        self.last_query.0 = format!("query: /api/v1/{query}");
    }

    pub fn get(&mut self, query: &Query) -> Value {
        self.announce(query);
        self.server.get(query)
    }

    /// Adds a step, or leaves it to the server. Returns the query and the step in milliseconds.
    pub fn stepped(&mut self, query: Query, selection: &Selection) -> (Query, u64) {
        const STEPS_MS: [u64; 12] = [
            1,
            250,
            1_000,
            7_000,
            30_000,
            60_000,
            90_000,
            300_000,
            3_600_000,
            25_200_000,
            86_400_000,
            604_800_000,
        ];
        let range = selection.range.as_ref().unwrap();
        let width_ms = (range.end - range.start) / MILLISECOND;
        let allowed: Vec<_> =
            STEPS_MS.into_iter().filter(|step| width_ms / step < 10_000).collect();
        if allowed.is_empty() || self.rng.one_in(6) {
            let step_ms = self.get(&query)["step_ms"].as_u64().expect("a step");
            assert!(width_ms / step_ms < 1_000, "the default step is {step_ms} ms");
            return (query, step_ms);
        }
        let step_ms = self.rng.pick(&allowed);
        (query.with("step", format!("{step_ms}ms")), step_ms)
    }

    /// Every page of a list that should have `length` items, with a limit that makes a few.
    /// `between` runs before each page but the first.
    pub fn pages(
        &mut self,
        query: Query,
        length: usize,
        between: impl Fn(&mut Self),
    ) -> (usize, Vec<Value>) {
        let limit = (length / self.rng.random_range(1..=3) + self.rng.random_range(0..2)).max(1);
        let query = query.with("limit", limit);
        let mut pages = vec![self.get(&query)];
        while let Some(cursor) = pages.last().unwrap()["next_cursor"].as_str() {
            assert!(pages.len() * limit <= length, "a cursor that leads past the last item");
            let next = query.clone().with("cursor", cursor);
            between(self);
            pages.push(self.get(&next));
        }
        assert!(pages.iter().all(|page| page["partial"] != true));
        (limit, pages)
    }

    /// The items of a list that must report its `total`.
    pub fn ranking(&mut self, query: Query, list: &str, length: usize) -> Vec<Value> {
        let (limit, pages) = self.pages(query, length, |_| {});
        pages.iter().for_each(|page| assert_eq!(page["total"], length));
        concatenate(&pages, list, limit)
    }

    pub fn record(&mut self, signal: Signal) -> Record {
        self.model.all(signal).choose(&mut self.rng).unwrap().clone()
    }

    /// Filters that `anchor` is likely to pass, so that few answers are empty.
    pub fn selection(&mut self, anchor: &Record) -> Selection {
        let other = self.record(anchor.signal());
        let rng = &mut self.rng;
        // A span may also be asked for at its end, or at an event, long after its start.
        let mut times = vec![anchor.time()];
        if let Item::Span(span) = &anchor.item {
            times.extend(span.events.iter().map(|it| it.time_unix_nano).filter(|&it| it != 0));
            times.extend(rng.one_in(2).then_some(span.end_time_unix_nano));
        }
        let time = rng.pick(&times);
        let mut reach = || {
            let shortest = rng.pick(&[SECOND, MINUTE, HOUR]);
            rng.magnitude(shortest, 5 * DAY)
        };
        let (from, to) = (time.saturating_sub(reach()), time + reach());
        let range = match rng.random_range(0..12) {
            0 => 0..80_000 * DAY,
            // Ends that records lie on.
            1 | 2 if time != other.time() => time.min(other.time())..time.max(other.time()),
            3 => time..time + 1,
            _ => rng.round(from)..rng.round(to).max(time + 1),
        };
        let service = rng.maybe(4, &[anchor.service(), anchor.service(), SERVICES[0], "absent"]);
        let conditions = [anchor, &other].into_iter().take(rng.pick(&[0, 0, 0, 1, 1, 2]));
        Selection {
            range: Some(range),
            service: service.map(String::from),
            conditions: conditions.map(|record| condition(rng, record)).collect(),
        }
    }

    pub fn selection_of(&mut self, signal: Signal) -> Selection {
        let anchor = self.record(signal);
        self.selection(&anchor)
    }
}

/// Joins the items of pages, of which all but the last must be full.
pub fn concatenate(pages: &[Value], list: &str, limit: usize) -> Vec<Value> {
    let lists: Vec<_> = pages.iter().map(|page| items(&page[list])).collect();
    let (last, full) = lists.split_last().unwrap();
    assert!(last.len() <= limit && full.iter().all(|page| page.len() == limit));
    lists.concat()
}
