use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rand::Rng;
use rand::rngs::SmallRng;
use serde_json::Value;

use super::{Records, SERVICE};
use crate::probe::{PERCENTILE_ERROR, Probe, Question, SUM_ERROR, list, near, same, same_points};
use crate::time::{MILLISECOND, MINUTE, Nanos};
use crate::wire::Wire;

const ENDPOINTS: [(&str, &str); 13] = [
    ("GET", "/api/users"),
    ("GET", "/api/users/:id"),
    ("POST", "/api/users"),
    ("PUT", "/api/users/:id"),
    ("GET", "/api/products"),
    ("GET", "/api/products/:id"),
    ("POST", "/api/cart"),
    ("DELETE", "/api/cart/:id"),
    ("GET", "/api/orders"),
    ("POST", "/api/orders"),
    ("GET", "/api/search"),
    ("POST", "/api/login"),
    ("GET", "/health"),
];
const STATUSES: [i64; 4] = [200, 201, 404, 500];
const STEP: Nanos = 5 * MINUTE;
const TOP: usize = 5;

pub struct Spans {
    /// The fields that an endpoint and a status decide.
    fields: [[Vec<u8>; 4]; 13],
    /// The tallies, by the chart's bucket and then by endpoint.
    tallies: BTreeMap<Nanos, [Tally; 13]>,
}

#[derive(Clone)]
struct Tally {
    /// How many spans took each whole number of milliseconds.
    durations: Vec<u64>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { durations: vec![0; 1000] }
    }
}

impl Tally {
    fn of<'a>(tallies: impl Iterator<Item = &'a Self>) -> Self {
        tallies.fold(Self::default(), |mut sum, tally| {
            sum.durations.iter_mut().zip(&tally.durations).for_each(|(sum, count)| *sum += count);
            sum
        })
    }

    fn count(&self) -> u64 {
        self.durations.iter().sum()
    }

    fn percentile(&self, percent: u64) -> f64 {
        let (rank, mut seen) = ((self.count() * percent).div_ceil(100), 0);
        self.durations.iter().take_while(|count| (seen += **count, seen < rank).1).count() as f64
    }
}

fn name(endpoint: usize) -> String {
    format!("{} {}", ENDPOINTS[endpoint].0, ENDPOINTS[endpoint].1)
}

fn endpoint_of(item: &Value) -> Result<usize> {
    same("the service", &item["service"], SERVICE)?;
    (0..13).find(|endpoint| item["name"] == name(*endpoint)).context("an endpoint is unknown")
}

impl Spans {
    pub fn new() -> Self {
        let fields = std::array::from_fn(|endpoint| {
            STATUSES.map(|status| {
                Wire::encode(|span| {
                    span.bytes(5, name(endpoint));
                    span.varint(6, 2);
                    span.text_attribute(9, "http.method", ENDPOINTS[endpoint].0);
                    span.int_attribute(9, "http.status_code", status);
                    span.text_attribute(9, "http.route", ENDPOINTS[endpoint].1);
                    span.message(15, |status| status.varint(3, 1));
                })
            })
        });
        Self { fields, tallies: BTreeMap::new() }
    }
}

impl Records for Spans {
    fn write(&mut self, scope: &mut Wire, random: &mut SmallRng, clock: Nanos, rows: u64) {
        for _ in 0..rows {
            let start = clock - random.random_range(0..500) * MILLISECOND;
            let (endpoint, ms) = (random.random_range(0..13), random.random_range(10..1000));
            let status = match random.random_range(0..100) {
                0..92 => 0,
                92..95 => 1,
                95..98 => 2,
                _ => 3,
            };
            scope.message(2, |span| {
                span.bytes(1, random.random::<u128>().max(1).to_be_bytes());
                span.bytes(2, random.random::<u64>().max(1).to_be_bytes());
                span.fixed64(7, start);
                span.fixed64(8, start + ms * MILLISECOND);
                span.raw(&self.fields[endpoint][status]);
            });
            let tally = &mut self.tallies.entry(start - start % STEP).or_default()[endpoint];
            tally.durations[ms as usize] += 1;
        }
    }

    fn probes(&self, ask: &dyn Fn(&str) -> Question) -> Vec<Probe> {
        let totals: [Tally; 13] = std::array::from_fn(|endpoint| {
            Tally::of(self.tallies.values().map(|all| &all[endpoint]))
        });
        let (tallies, ranks) = (self.tallies.clone(), totals.clone());
        let chart =
            ask("endpoints/chart").with("metric", "p95").with("top", TOP).with("step", "5m");
        vec![
            (ask("endpoints").with("order", "count"))
                .probe("endpoints", move |answer| check_table(answer, &totals)),
            chart.probe("endpoint chart", move |answer| check_chart(answer, &ranks, &tallies)),
            ask("exceptions").probe("exceptions", |answer| {
                same("total", &answer["total"], 0)?;
                same("the number of exceptions", list(answer, "exceptions")?.len(), 0)
            }),
        ]
    }
}

fn check_table(answer: &Value, totals: &[Tally; 13]) -> Result<()> {
    let mut expected = Vec::from_iter((0..13).filter(|endpoint| totals[*endpoint].count() > 0));
    expected
        .sort_by_key(|endpoint| (std::cmp::Reverse(totals[*endpoint].count()), name(*endpoint)));
    let rows = list(answer, "endpoints")?;
    same("total", &answer["total"], expected.len())?;
    same("the order", rows.iter().map(endpoint_of).collect::<Result<Vec<_>>>()?, &expected[..])?;
    for (row, tally) in rows.iter().zip(expected.iter().map(|endpoint| &totals[*endpoint])) {
        same("a count", &row["count"], tally.count())?;
        // Every span has the status Ok, which outweighs a 500.
        same("a count of errors", &row["errors"], 0)?;
        let total: u64 = (0..).zip(&tally.durations).map(|(ms, count)| ms * count).sum();
        near("total_ms", &row["total_ms"], total as f64, SUM_ERROR)?;
        for (field, percent) in [("p50_ms", 50), ("p95_ms", 95), ("p99_ms", 99)] {
            near(field, &row[field], tally.percentile(percent), PERCENTILE_ERROR)?;
        }
    }
    Ok(())
}

/// Checks the endpoints' chart. Any endpoint within the percentiles' error may be a top one.
fn check_chart(
    answer: &Value,
    totals: &[Tally; 13],
    tallies: &BTreeMap<Nanos, [Tally; 13]>,
) -> Result<()> {
    let series = list(answer, "series")?;
    let present = Vec::from_iter((0..13).filter(|endpoint| totals[*endpoint].count() > 0));
    same("the number of series", series.len(), present.len().min(TOP + 1))?;
    let top = series.iter().take(TOP).map(endpoint_of).collect::<Result<Vec<_>>>()?;
    let rest = Vec::from_iter(present.iter().copied().filter(|endpoint| !top.contains(endpoint)));
    same("the number of distinct endpoints", top.len() + rest.len(), present.len())?;
    let p95 = |endpoint: &usize| totals[*endpoint].percentile(95);
    let outranks = |a, b| p95(a) * (1.0 - PERCENTILE_ERROR) > p95(b) * (1.0 + PERCENTILE_ERROR);
    ensure!(!rest.iter().any(|a| top.iter().any(|b| outranks(a, b))), "a top endpoint is missing");

    for (line, endpoints) in series.iter().zip(top.chunks(1).chain([&rest[..]])) {
        let pooled = tallies
            .iter()
            .map(|(start, all)| (start, Tally::of(endpoints.iter().map(|e| &all[*e]))));
        let filled = pooled.filter(|(_, tally)| tally.count() > 0);
        let points = Vec::from_iter(
            filled.map(|(start, tally)| (start / MILLISECOND, tally.percentile(95))),
        );
        same_points(&line["name"], &line["points"], &points, PERCENTILE_ERROR)?;
    }
    Ok(())
}
