//! TraceQL's fields and conditions, and the spans that a search finds.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Range;

use super::{Matcher, compare, quoted};
use crate::model::rules::requests::{duration, ran_during};
use crate::model::rules::values::{elements, paths, under};
use crate::model::{Model, group_by};
use crate::otlp::*;

pub const STATUSES: [&str; 3] = ["unset", "ok", "error"];
pub const KINDS: [&str; 6] =
    ["unspecified", "internal", "server", "client", "producer", "consumer"];
pub const TRACE_FIELDS: [&str; 3] = ["rootName", "rootServiceName", "traceDuration"];

/// A span, with what its whole trace tells of it.
pub struct TracedSpan {
    pub record: Record,
    root: Option<Record>,
    trace_duration: u64,
}

#[derive(Clone)]
pub enum Field {
    Intrinsic(&'static str),
    /// A scope, which is empty for the span's and else the resource's, and a key.
    Attribute(&'static str, String),
}

#[derive(Clone)]
pub enum Scalar {
    Text(String),
    /// A status or a kind.
    Word(&'static str),
    Bool(bool),
    Int(i64),
    Nanos(u64),
    Double(f64),
    /// Bytes or a map, which satisfy no comparison.
    Other,
}

pub enum Condition {
    Compare(Field, &'static str, Scalar),
    /// `=~` or `!~`. The matcher has no name.
    Matches(Field, Matcher),
    Exists(Field),
    Missing(Field),
    Not(Box<Self>),
    Both(Box<Self>, Box<Self>),
    Either(Box<Self>, Box<Self>),
}

impl Model {
    /// Every span once, however often it was sent.
    pub fn traced_spans(&self) -> Vec<TracedSpan> {
        let mut all = Vec::new();
        for mut trace in group_by(self.all(Signal::Traces), |it| &it.span().trace_id).into_values()
        {
            trace.sort_by_key(|it| (it.time(), &it.span().span_id));
            trace.dedup_by_key(|it| &it.span().span_id);
            let root = trace.iter().copied().find(|it| it.span().parent_span_id.is_empty());
            let end = trace.iter().map(|it| it.time() + duration(it.span())).max().unwrap();
            all.extend(trace.iter().map(|&record| TracedSpan {
                record: record.clone(),
                root: root.cloned(),
                trace_duration: end - trace[0].time(),
            }));
        }
        all
    }
}

impl Field {
    /// Those of all events or links together, and each element of an array.
    pub fn values(&self, traced: &TracedSpan) -> Vec<Scalar> {
        let (record, span) = (&traced.record, traced.record.span());
        let (scope, key) = match self {
            Self::Intrinsic(name) => return intrinsic(name, traced),
            Self::Attribute(scope, key) => (*scope, key),
        };
        let find = |attributes: &[KeyValue]| {
            let values = under(&paths(attributes), key).into_iter().flat_map(elements);
            Vec::from_iter(values.map(|it| Scalar::of(&it)))
        };
        let of_resource = match &**key {
            "service.name" => vec![Scalar::Text(record.service().into())],
            _ => find(record.resource_attributes()),
        };
        match scope {
            "span" => find(&span.attributes),
            "resource" => of_resource,
            "" => Some(find(&span.attributes)).filter(|it| !it.is_empty()).unwrap_or(of_resource),
            "event" => span.events.iter().flat_map(|it| find(&it.attributes)).collect(),
            "link" => span.links.iter().flat_map(|it| find(&it.attributes)).collect(),
            "instrumentation" => {
                record.origin.scope.iter().flat_map(|it| find(&it.attributes)).collect()
            }
            _ => panic!("no scope {scope}"),
        }
    }

    /// `test` gives `None` for a value of another type. A negation on a key must hold for all its
    /// other values, and any other comparison for one.
    fn passes(
        &self,
        traced: &TracedSpan,
        sign: &str,
        test: impl Fn(&Scalar) -> Option<bool>,
    ) -> bool {
        let outcomes = Vec::from_iter(self.values(traced).iter().filter_map(test));
        let needs_all = sign.starts_with('!') && matches!(self, Self::Attribute(..));
        outcomes.contains(&true) && !(needs_all && outcomes.contains(&false))
    }

    pub fn is_http_status(&self) -> bool {
        let keys = ["http.response.status_code", "http.status_code"];
        matches!(self, Self::Attribute(_, key) if keys.contains(&&**key))
    }
}

fn intrinsic(name: &str, TracedSpan { record, root, trace_duration }: &TracedSpan) -> Vec<Scalar> {
    let (span, status) = (record.span(), record.span().status.clone().unwrap_or_default());
    let text = |text: &str| Scalar::Text(text.into());
    let id = |id: &[u8]| (!id.is_empty()).then(|| text(&hex::encode(id)));
    match name {
        "name" | "span:name" => vec![text(&span.name)],
        "duration" => vec![Scalar::Nanos(duration(span))],
        "status" => vec![Scalar::Word(STATUSES[status.code as usize])],
        "statusMessage" => vec![text(&status.message)],
        "kind" => vec![Scalar::Word(KINDS[span.kind as usize])],
        "trace:id" => Vec::from_iter(id(&span.trace_id)),
        "span:id" => Vec::from_iter(id(&span.span_id)),
        "span:parentID" => Vec::from_iter(id(&span.parent_span_id)),
        "rootName" => root.iter().map(|root| text(&root.span().name)).collect(),
        "rootServiceName" => root.iter().map(|root| text(root.service())).collect(),
        "traceDuration" => vec![Scalar::Nanos(*trace_duration)],
        "event:name" => span.events.iter().map(|event| text(&event.name)).collect(),
        "event:timeSinceStart" => {
            span.events.iter().map(|it| Scalar::Nanos(it.time_unix_nano - record.time())).collect()
        }
        "link:traceID" => span.links.iter().filter_map(|link| id(&link.trace_id)).collect(),
        "link:spanID" => span.links.iter().filter_map(|link| id(&link.span_id)).collect(),
        "instrumentation:name" => vec![text(&record.origin.scope.clone().unwrap_or_default().name)],
        _ => panic!("no field {name}"),
    }
}

impl Scalar {
    fn of(value: &AnyValue) -> Self {
        match &value.value {
            Some(Any::StringValue(text)) => Self::Text(text.clone()),
            Some(Any::BoolValue(flag)) => Self::Bool(*flag),
            Some(Any::IntValue(number)) => Self::Int(*number),
            Some(Any::DoubleValue(number)) => Self::Double(*number),
            _ => Self::Other,
        }
    }

    fn satisfies(&self, sign: &str, operand: &Self) -> Option<bool> {
        use Scalar::*;
        Some(match (self, operand) {
            (Text(a), Text(b)) => compare(a, sign, b),
            (Word(a), Word(b)) => compare(a, sign, b),
            (Bool(a), Bool(b)) => compare(a, sign, b),
            (Int(a), Int(b)) => compare(a, sign, b),
            (Nanos(a), Nanos(b)) => compare(a, sign, b),
            (Double(a), Double(b)) => compare(a, sign, b),
            (Int(a), Double(b)) => compare(*a as f64, sign, *b),
            (Double(a), Int(b)) => compare(*a, sign, *b as f64),
            _ => return None,
        })
    }
}

impl Condition {
    /// The matching spans that ran during `range`, by their trace's id.
    pub fn search<'a>(
        &self,
        spans: &'a [TracedSpan],
        range: Range<u64>,
    ) -> BTreeMap<String, Vec<&'a Record>> {
        let found =
            spans.iter().filter(|it| ran_during(it.record.span(), &range) && self.holds(it));
        group_by(found.map(|it| &it.record), |record| hex::encode(&record.span().trace_id))
    }

    fn holds(&self, span: &TracedSpan) -> bool {
        match self {
            Self::Compare(field, sign, operand) => field.passes(span, sign, |value| {
                let number = match value {
                    Scalar::Text(text) if field.is_http_status() => text.parse().ok(),
                    _ => None,
                };
                value
                    .satisfies(sign, operand)
                    .or_else(|| Scalar::Int(number?).satisfies(sign, operand))
            }),
            Self::Matches(field, matcher) => {
                field.passes(span, matcher.sign, |value| match value {
                    Scalar::Text(text) => Some(matcher.accepts(text)),
                    _ => None,
                })
            }
            Self::Exists(field) => !field.values(span).is_empty(),
            Self::Missing(field) => field.values(span).is_empty(),
            Self::Not(inner) => !inner.holds(span),
            Self::Both(left, right) => left.holds(span) && right.holds(span),
            Self::Either(left, right) => left.holds(span) || right.holds(span),
        }
    }
}

impl Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Compare(field, sign, operand) => write!(out, "{field} {sign} {operand}"),
            Self::Matches(field, matcher) => write!(out, "{field} {matcher}"),
            Self::Exists(field) => write!(out, "{field} != nil"),
            Self::Missing(field) => write!(out, "{field} = nil"),
            Self::Not(inner) => write!(out, "!({inner})"),
            Self::Both(left, right) => write!(out, "{left} && {right}"),
            Self::Either(left, right) => write!(out, "({left} || {right})"),
        }
    }
}

impl Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Intrinsic(name) => write!(out, "{name}"),
            Self::Attribute(scope, key) if key.contains('=') => {
                write!(out, "{scope}.{}", quoted(key))
            }
            Self::Attribute(scope, key) => write!(out, "{scope}.{key}"),
        }
    }
}

impl Display for Scalar {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => write!(out, "{}", quoted(text)),
            Self::Word(word) => write!(out, "{word}"),
            Self::Bool(flag) => write!(out, "{flag}"),
            Self::Int(number) => write!(out, "{number}"),
            Self::Nanos(nanos) => write!(out, "{nanos}ns"),
            Self::Double(number) => write!(out, "{number:.2}"),
            Self::Other => panic!("TraceQL cannot write such a value"),
        }
    }
}
