//! Random LogQL.

use std::collections::BTreeSet;

use rand::prelude::*;
use regex::{Regex, escape};

use super::matchers::matcher;
use super::telemetry::{DURATIONS, SIZES};
use super::vectors::{Grammar, check};
use super::{assert_same, fetch};
use crate::harness::{Query, items};
use crate::model::languages::logql::{Count, ERROR, Filter, Line, Pipeline, STREAM_LABELS, Stage};
use crate::model::languages::{COMPARISONS, Labels, Matcher, label};
use crate::otlp::build::T0;
use crate::otlp::*;
use crate::property::workload::Choices;
use crate::property::world::World;

/// The model leaves out this label, whose wording is the server's own.
const ERROR_DETAILS: &str = "__error_details__";

/// The labels that summaries can count by.
const SUMMARISED: [&str; 3] = ["service_name", "detected_level", "level"];
const LABELS: [&str; 11] = [
    "service_name",
    "detected_level",
    "level",
    "k8s_pod_name",
    "region",
    "region_extracted",
    "code",
    "host",
    "trace_id",
    "http_status_code",
    "absent",
];

fn route(route: &str) -> Query {
    Query::new(&format!("/loki/loki/api/v1/{route}"))
}

/// A line that the question is built around, so that few answers are empty.
fn anchor<'a>(rng: &mut SmallRng, lines: &'a [Line]) -> &'a Line {
    lines.iter().filter(|line| line.time >= T0).choose(rng).unwrap()
}

pub fn ask_for_lines(world: &mut World, lines: &[Line]) -> bool {
    let rng = &mut world.rng;
    let anchor = anchor(rng, lines);
    let mut reach = || rng.pick(&[0, SECOND, 10 * MINUTE, 2 * HOUR, 9 * DAY, 9 * DAY]);
    let range = anchor.time - reach()..anchor.time + reach().max(1);
    let within = |name| route(name).with("start", range.start).with("end", range.end);
    let mut pipeline = pipeline(rng, anchor, lines);
    if rng.one_in(8) {
        pipeline.stages.clear();
        let (answer, _context) = fetch(world, &within("series").with("match[]", &pipeline));
        let actual: Vec<Labels> = serde_json::from_value(answer.unwrap()["data"].take()).unwrap();
        let streams = pipeline.run(lines, range).into_iter().map(|line| line.stream);
        assert_same(actual.clone(), BTreeSet::from_iter(streams).into_iter().collect());
        return !actual.is_empty();
    }

    let (limit, direction) = (rng.pick(&[3, 20, 1000]), rng.pick(&["forward", "backward"]));
    let query = within("query_range").with("limit", limit).with("direction", direction);
    let (answer, _context) = fetch(world, &query.with("query", &pipeline));
    let mut actual = Vec::new();
    for stream in items(&answer.unwrap()["data"]["result"]) {
        let mut labels: Labels = serde_json::from_value(stream["stream"].clone()).unwrap();
        labels.remove(ERROR_DETAILS);
        let values: Vec<[String; 2]> = serde_json::from_value(stream["values"].clone()).unwrap();
        actual.extend(values.into_iter().map(|[time, text]| (time, text, labels.clone())));
    }
    let mut expected = pipeline.run(lines, range);
    if direction == "backward" {
        expected.reverse();
    }
    let shown = |line: &Line| (line.time.to_string(), line.text.clone(), line.labels());
    assert_same(actual, expected.iter().take(limit).map(shown).collect());
    !expected.is_empty()
}

pub fn ask_for_counts(world: &mut World, lines: &[Line]) -> bool {
    const PERIODS_MS: [i64; 6] = [1_000, 60_000, 90_000, 300_000, 3_600_000, 86_400_000];
    let rng = &mut world.rng;
    let anchor = anchor(rng, lines);
    let (step, is_instant) = (rng.pick(&PERIODS_MS), rng.one_in(3));
    // Grafana's graphs of volume are of this kind, which summaries answer.
    let is_summarised = rng.one_in(3);
    let leaf = |rng: &mut SmallRng, is_exact: bool| {
        let mut pipeline = pipeline(rng, anchor, lines);
        if is_summarised {
            pipeline.matchers.retain(|matcher| matcher.name == "service_name");
            let own = anchor.labels();
            let level = matcher(rng, "detected_level", label(&own, "detected_level"), "info");
            pipeline.stages =
                Vec::from_iter(rng.one_in(2).then_some(Stage::Filter(Filter::Text(level))));
        }
        // A graph may also fail for a line that lies between its ranges.
        match rng.random_range(0..if is_instant { 5 } else { 4 }) {
            0 if !is_summarised => {
                pipeline.stages.push(Stage::Filter(Filter::Text(Matcher::new(ERROR, "=", ""))));
            }
            0..4 => pipeline.stages.push(Stage::Drop(vec![ERROR, ERROR_DETAILS])),
            _ => {}
        }
        let functions =
            ["count_over_time", "count_over_time", "bytes_over_time", "rate", "bytes_rate"];
        let (function, other) =
            (rng.pick(if is_exact { &functions[..3] } else { &functions }), rng.pick(&PERIODS_MS));
        let offset_ms = rng.maybe(6, &[1_000, step, -60_000]).unwrap_or(0);
        Count { function, pipeline, range_ms: rng.pick(&[step, step, other]), offset_ms }
    };
    let labels = if is_summarised { &SUMMARISED[..] } else { &LABELS };
    let expr = Grammar { leaf: &leaf, labels, has_vector_matching: false }.query(rng);

    let time = anchor.time.div_ceil(MILLISECOND) as i64;
    let nanos = |millis: i64| millis as u64 * MILLISECOND;
    if is_instant {
        let time = time + rng.pick(&[0, 0, step / 2, step]);
        return check(
            world,
            route("query").with("time", nanos(time)),
            (&expr, lines),
            [time].into_iter(),
        );
    }
    let (start, end) = (time - rng.random_range(0..2 * step), time + rng.random_range(0..2 * step));
    let query = route("query_range").with("start", nanos(start)).with("end", nanos(end));
    let whole_steps = (start / step..=(end + step - 1) / step).map(|index| index * step);
    check(world, query.with("step", format!("{step}ms")), (&expr, lines), whole_steps)
}

fn pipeline(rng: &mut SmallRng, anchor: &Line, lines: &[Line]) -> Pipeline {
    let other = lines.choose(rng).unwrap();
    let matchers = Vec::from_iter((0..rng.pick(&[1, 1, 1, 2])).map(|_| {
        // A selector does not see `region`, which is no label of a stream.
        let name = rng.pick(&[&STREAM_LABELS[..], &["service_name"; 4], &["region"]].concat());
        matcher(rng, name, label(&anchor.stream, name), label(&other.stream, name))
    }));
    let mut pipeline = Pipeline { matchers: Vec::new(), stages: Vec::new() };
    for _ in 0..rng.pick(&[0, 1, 1, 2, 2, 3, 4]) {
        // Filters are made from the labels that the lines have by then.
        let [own, other] = [anchor, other].map(|line| {
            let passed = pipeline.run(std::slice::from_ref(line), 0..u64::MAX).pop();
            passed.unwrap_or(line.clone())
        });
        let names = LABELS.choose_multiple(rng, 3).copied().collect();
        pipeline.stages.push(match rng.random_range(0..12) {
            0..3 => line_filter(rng, &own.text, &other.text),
            3 | 4 => Stage::Json,
            5 | 6 => Stage::Logfmt,
            7 if rng.one_in(2) => Stage::Drop(names),
            7 => Stage::Keep(names),
            _ => Stage::Filter(label_filter(rng, &own.labels(), &other.labels(), 2)),
        });
    }
    Pipeline { matchers, ..pipeline }
}

fn line_filter(rng: &mut SmallRng, own: &str, other: &str) -> Stage {
    let sign = rng.pick(&["|=", "!=", "|~", "!~"]);
    let letters = Vec::from_iter(if sign.starts_with('!') { other } else { own }.chars());
    let start = rng.random_range(0..=letters.len());
    let part = String::from_iter(letters[start..].iter().take(rng.random_range(1..12)));
    if sign.ends_with('=') {
        let more = rng.maybe(4, &["Payment", "code=404", ""]).map(String::from);
        // The index ignores case, and the filter must not.
        let part = if rng.one_in(5) { part.to_uppercase() } else { part };
        return Stage::Contains(sign, [part].into_iter().chain(more).collect());
    }
    let pattern = match rng.random_range(0..5) {
        0 => escape(&part),
        1 | 2 => format!("(?i){}", escape(&part.to_uppercase())),
        3 => format!("{}|^code=[45]", escape(&part)),
        _ => format!("{}.*[0-9a-f]$", escape(&part)),
    };
    Stage::Matches(sign, Regex::new(&pattern).unwrap())
}

fn label_filter(rng: &mut SmallRng, own: &Labels, other: &Labels, depth: u32) -> Filter {
    let inner = |rng: &mut SmallRng| Box::new(label_filter(rng, own, other, depth - 1));
    match rng.random_range(if depth == 0 { 3 } else { 0 }..10) {
        0 => Filter::Both(inner(rng), rng.pick(&["and", ","]), inner(rng)),
        1 | 2 => Filter::Either(inner(rng), inner(rng)),
        3 | 4 => {
            let all: [(_, &[_]); 7] = [
                ("code", &["200", "404"]),
                ("took", &DURATIONS[..4]),
                ("reply_size", &SIZES[..4]),
                ("http_response_status_code", &["200", "500"]),
                ("retries", &["-1", "2"]),
                ("mixed", &["2", "2.5"]),
                ("severity_number", &["9", "17"]),
            ];
            let present = all.into_iter().filter(|(name, _)| own.contains_key(*name));
            let (name, operands) = present.choose(rng).unwrap_or(all[0]);
            Filter::Number(name, rng.pick(&COMPARISONS), rng.pick(operands))
        }
        _ => {
            let any = own.keys().choose(rng).map_or("absent", String::as_str);
            let usual = rng.pick(&LABELS);
            let name = rng.pick(&[any, usual]);
            Filter::Text(matcher(rng, name, label(own, name), label(other, name)))
        }
    }
}
