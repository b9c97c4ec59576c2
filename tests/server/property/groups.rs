//! Random groupings of spans and logs, held against the model's.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::Value;

use super::checks::log_filter;
use super::workload::Choices;
use super::world::World;
use crate::harness::{Context, items};
use crate::model::{Grouping, Ranked};
use crate::otlp::Signal;

const KEYS: [&str; 12] = [
    "service",
    "name",
    "endpoint",
    "severity",
    "host",
    "region",
    "mixed",
    "moving",
    "code",
    "order.id",
    "request.id",
    "http.status_code",
];
const NUMERIC_KEYS: [&str; 6] = ["retries", "ratio", "mixed", "moving", "code", "big"];

pub fn aggregate(world: &mut World) {
    let signal = world
        .rng
        .pick(&Vec::from_iter(world.signals.iter().copied().filter(|it| *it != Signal::Metrics)));
    let filter = (signal == Signal::Logs).then(|| log_filter(world));
    let selection =
        filter.as_ref().map_or_else(|| world.selection_of(signal), |it| it.selection.clone());
    let query =
        filter.as_ref().map_or_else(|| selection.query("aggregate"), |it| it.query("aggregate"));

    let rng = &mut world.rng;
    let measure =
        rng.pick(&["count", "count", "count", "errors", "p50", "p95", "p99", "sum", "avg"]);
    let needs_key =
        !["count", "errors"].contains(&measure) && (signal == Signal::Logs || rng.random());
    let (of, keys) = (needs_key.then(|| rng.pick(&NUMERIC_KEYS)), rng.pick(&[0, 1, 1, 1, 2, 3]));
    let (by, top) =
        (Vec::from_iter(KEYS.choose_multiple(rng, keys).copied()), rng.pick(&[1, 3, 1000]));
    let query = query.with("signal", signal.name()).with("measure", measure).with("top", top);
    let query = query.with_each("of", of).with_each("by", &by);
    let (query, step_ms) = match rng.random() {
        true => (query.with("points", false), None),
        false => {
            let (query, step_ms) = world.stepped(query, &selection);
            (query, Some(step_ms))
        }
    };

    let records = match &filter {
        Some(filter) => world.model.matching_logs(filter),
        None => world.model.select(signal, &selection),
    };
    let expected = Grouping { by: by.clone(), measure, of, step_ms }.of(records);
    let labels =
        |row: &Value| by.iter().map(|key| row["labels"][key].as_str().unwrap().into()).collect();
    assert_top(&world.get(&query), ("groups", top), labels, expected);
}

pub fn patterns(world: &mut World) {
    let (filter, top) = (log_filter(world), world.rng.pick(&[2, 1000]));
    let (query, step_ms) =
        world.stepped(filter.query("logs/patterns").with("top", top), &filter.selection);
    let expected = world.model.patterns(&filter, step_ms);
    let labels = |row: &Value| vec![row["pattern"].as_str().unwrap().into()];
    assert_top(&world.get(&query), ("patterns", top), labels, expected);
}

/// Lines that tie may rank either way, so the server's choice must be one that the figures allow.
fn assert_top(
    answer: &Value,
    (list, top): (&str, usize),
    labels: impl Fn(&Value) -> Vec<String>,
    mut rest: BTreeMap<Vec<String>, Ranked>,
) {
    assert_eq!(items(&answer[list]).len(), top.min(rest.len()));
    assert_eq!(answer["more"], rest.len() > top);
    for row in items(&answer[list]) {
        let _context = Context(format!("row: {row:.600}"));
        let own = rest.remove(&labels(row)).expect("a known group");
        own.row.assert(row);
        let above = rest.iter().find(|(_, it)| it.value - it.error > own.value + own.error);
        assert_eq!(above.map(|(labels, _)| labels), None, "a greater group comes later");
    }
}
