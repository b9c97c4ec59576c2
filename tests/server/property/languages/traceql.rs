//! Random TraceQL.

use rand::prelude::*;

use super::matchers::pattern;
use super::{assert_same, fetch};
use crate::harness::{Query, items};
use crate::model::languages::Matcher;
use crate::model::languages::traceql::{Condition, Field, Scalar, TRACE_FIELDS, TracedSpan};
use crate::model::rules::values::{other_name, paths};
use crate::otlp::*;
use crate::property::workload::Choices;
use crate::property::world::World;

const SPAN_FIELDS: [&str; 13] = [
    "name",
    "span:name",
    "duration",
    "status",
    "statusMessage",
    "kind",
    "trace:id",
    "span:id",
    "span:parentID",
    "event:name",
    "event:timeSinceStart",
    "link:traceID",
    "link:spanID",
];
/// The fields that an index serves.
const INDEXED_FIELDS: [&str; 4] = ["name", "duration", "status", "trace:id"];

pub fn ask(world: &mut World, spans: &[TracedSpan]) -> bool {
    let rng = &mut world.rng;
    let anchor = spans.choose(rng).unwrap();
    let (condition, second) = (condition(rng, anchor, spans, 3), anchor.record.time() / SECOND);
    let mut reach = || rng.pick(&[0, 60, 3_600, 1_000_000, 1_000_000]);
    let (start, end) = (second.saturating_sub(reach()), second + reach());
    let limit = rng.pick(&[2, 10, 1000, 1000]);
    let text = format!("{{ {condition} }}");
    let query = Query::new("/tempo/api/search").with("start", start).with("end", end);
    let query = query.with("limit", limit).with("spss", 1000).with("q", &text);
    let (answer, _context) = fetch(world, &query);
    let answer = answer.unwrap();

    let mut expected = condition.search(spans, start * SECOND..(end + 1) * SECOND);
    let newest = |spans: &Vec<&Record>| spans.iter().map(|span| span.time()).max().unwrap();
    let traces = items(&answer["traces"]);
    assert_eq!(traces.len(), expected.len().min(limit));
    let mut oldest_shown = u64::MAX;
    for trace in traces {
        let id = trace["traceID"].as_str().unwrap();
        let wanted = expected.remove(id).unwrap_or_else(|| panic!("{id} does not match"));
        let set = &trace["spanSets"][0];
        let ids = items(&set["spans"]).iter().map(|span| span["spanID"].as_str().unwrap().into());
        assert_same(
            ids.collect(),
            wanted.iter().map(|it| hex::encode(&it.span().span_id)).collect(),
        );
        assert_eq!(set["matched"], wanted.len());
        oldest_shown = oldest_shown.min(newest(&wanted));
    }
    // Under `||` or `!`, a field of the whole trace may rank it by a span that does not match.
    let is_conjunction = !text.contains("||") && !text.contains("!(");
    if is_conjunction || !TRACE_FIELDS.iter().any(|name| text.contains(name)) {
        assert!(expected.values().all(|left_out| newest(left_out) <= oldest_shown));
    }
    !traces.is_empty()
}

fn condition(rng: &mut SmallRng, anchor: &TracedSpan, all: &[TracedSpan], depth: u32) -> Condition {
    let inner = |rng: &mut SmallRng, anchor| Box::new(condition(rng, anchor, all, depth - 1));
    let other = all.choose(rng).unwrap();
    match rng.random_range(if depth == 0 { 4 } else { 0 }..8) {
        0 | 1 => Condition::Both(inner(rng, anchor), inner(rng, anchor)),
        2 => Condition::Either(inner(rng, anchor), inner(rng, other)),
        3 => Condition::Not(inner(rng, other)),
        _ => comparison(rng, anchor),
    }
}

/// A condition on one field, whose operand is taken from `anchor`.
fn comparison(rng: &mut SmallRng, anchor: &TracedSpan) -> Condition {
    let field = field(rng, &anchor.record);
    let operand = match field.values(anchor).choose(rng).cloned() {
        None | Some(Scalar::Other) if matches!(field, Field::Attribute(..)) && rng.one_in(2) => {
            rng.pick(&[Scalar::Text("eu".into()), Scalar::Int(2)])
        }
        None => return Condition::Missing(field),
        Some(Scalar::Other) => return Condition::Exists(field),
        Some(_) if rng.one_in(12) => return Condition::Exists(field),
        Some(Scalar::Int(number)) if rng.one_in(4) => Scalar::Double(number as f64),
        Some(Scalar::Int(number)) if rng.one_in(8) => Scalar::Text(number.to_string()),
        Some(Scalar::Text(_)) if field.is_http_status() && rng.random() => Scalar::Int(500),
        Some(value) => value,
    };
    let sign = match &operand {
        Scalar::Text(text) if rng.one_in(3) => {
            let matcher = Matcher::new("", rng.pick(&["=~", "!~"]), &pattern(rng, text));
            return Condition::Matches(field, matcher);
        }
        Scalar::Word(_) | Scalar::Bool(_) => rng.pick(&["=", "=", "!="]),
        _ => rng.pick(&["=", "=", "=", "!=", "<", "<=", ">", ">="]),
    };
    Condition::Compare(field, sign, operand)
}

fn field(rng: &mut SmallRng, record: &Record) -> Field {
    let span = record.span();
    let (scope, attributes) = match rng.random_range(0..16) {
        0..3 => return Field::Intrinsic(rng.pick(&SPAN_FIELDS)),
        3..5 => return Field::Intrinsic(rng.pick(&INDEXED_FIELDS)),
        5 => return Field::Intrinsic(rng.pick(&TRACE_FIELDS)),
        6 => return Field::Attribute(rng.pick(&["resource", ""]), "service.name".into()),
        7 if rng.one_in(3) => return Field::Intrinsic("instrumentation:name"),
        7 => ("instrumentation", record.origin.scope.as_ref().map(|it| &it.attributes[..])),
        8 => ("event", span.events.first().map(|event| &event.attributes[..])),
        9 => ("link", span.links.first().map(|link| &link.attributes[..])),
        10 | 11 => (rng.pick(&["resource", "", "span"]), Some(record.resource_attributes())),
        _ => (rng.pick(&["span", "span", ""]), Some(record.attributes())),
    };
    let paths = paths(attributes.unwrap_or_default());
    let key = paths.choose(rng).map_or("region", |it| &it.0);
    Field::Attribute(scope, other_name(key).filter(|_| rng.random()).unwrap_or(key).into())
}
