//! The planner. It works out what a filter needs: how much of a record and which columns, whether a
//! rollup knows enough, and what an index can look up. Every engine and query language uses it.

use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashSet;

use super::attribute::{WALKED_PATH_BYTES_MAX, key_term};
use super::comparison::Number;
use super::rules::synonyms::SCOPE_KEYS;
use super::text::Needle;
use super::{
    Aggregation, Column, Columns, Comparison, Field, Filter, Owner, Relation, SERVICE_KEY,
};
use super::{Computed, FieldValue, Locus, Phrase, Probe, RowCheck, RowFilter, TextTest};
use super::{ExceptionFilter, Measure, Nanos, Signal, TraceId, Value, value};

/// The most alternatives in a hint. Looking up more takes longer than it is likely to save.
const ALTERNATIVES_MAX: usize = 64;

/// How much of a record is needed to read a field. Each level knows the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Source,
    Stream,
    Row,
    /// The whole trace. Engines see single rows, so give them [`Filter::relaxed_to`] a lower level.
    Trace,
}

/// A condition that an index can look up, and that every match of some filter meets.
pub enum IndexHint<'a> {
    Service(&'a str),
    Metrics(Vec<&'a str>),
    MinSeverity(u8),
    /// The span's own name, or its endpoint's.
    SpanName(&'a str),
    Error,
    MinDuration(i64),
    TraceIds(&'a HashSet<TraceId>),
    /// The span ended at this time or later.
    MinEnd(Nanos),
    /// The log's body contains this.
    Contains(Phrase),
    /// One of the log's [searched](super::searched) texts contains this.
    Mentions(Phrase),
    /// The record, its fields or its resource have one of these terms: a `"key":value` in the stored
    /// form, or a `"key":` alone.
    Attribute(Vec<String>),
    /// One of these keys has a number within the bounds, or with `or_text` a value that is no number.
    Numbers {
        keys: Vec<String>,
        bounds: RangeInclusive<f64>,
        or_text: bool,
    },
    Exception(&'a ExceptionFilter),
    /// The row meets all the hints of one of these lists.
    AnyOf(Vec<Vec<IndexHint<'a>>>),
}

impl Field {
    /// The highest level that the field may need. A row's attribute is often in its stream.
    pub fn level(&self, signal: Signal) -> Level {
        use Field::*;
        match self {
            Service | ScopeName | ScopeVersion | Attribute(Owner::Resource | Owner::Scope, _) => {
                Level::Source
            }
            RootName | RootService | TraceDuration => Level::Trace,
            Attribute(..) if signal == Signal::Metrics => Level::Stream,
            _ if self.columns() == Columns::NONE => Level::Stream,
            _ => Level::Row,
        }
    }

    /// Whether `fields` tell this one's value. A name tells whether it is an endpoint's.
    pub fn is_among(&self, fields: &[Self]) -> bool {
        fields.contains(self) || *self == Self::IsEndpoint && fields.contains(&Self::Name)
    }

    /// The columns that the field is read from, beside the time and the stream.
    pub fn columns(&self) -> Columns {
        use Field::*;
        Columns::of(match self {
            Field::Computed(self::Computed(own)) => return own.columns(),
            Duration | End => &[Column::Duration],
            TraceId => &[Column::TraceId],
            SpanId => &[Column::SpanId],
            ParentId => &[Column::ParentId],
            Body | BodyLength | Pattern | PairInBody(_) => &[Column::Body],
            Searched | Attribute(Owner::Anyone, _) => &[Column::Body, Column::Attributes],
            Fingerprint => &[Column::Attributes, Column::Details],
            StatusMessage | EventName | EventTime | LinkTraceId | LinkSpanId => &[Column::Details],
            Attribute(Owner::Event | Owner::Link, _) => &[Column::Details],
            _ if self.row_attribute().is_some() => &[Column::Attributes],
            _ => &[],
        })
    }

    /// This field as it is for logs whose bodies are known to lack it.
    pub fn ignoring_bodies(&self) -> Self {
        match self {
            Self::Attribute(Owner::Anyone, key) => {
                Self::Attribute(Owner::AnyoneButBody, key.clone())
            }
            other => other.clone(),
        }
    }
}

impl Filter {
    /// The conditions that must each hold.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match self {
            Self::And(filters) => filters.iter().flat_map(Self::conjuncts).collect(),
            filter => vec![filter],
        }
    }

    /// The filter's comparisons and opaque predicates.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::And(filters) | Self::Or(filters) => {
                filters.iter().flat_map(Self::leaves).collect()
            }
            Self::Not(filter) => filter.leaves(),
            leaf => vec![leaf],
        }
    }

    /// The columns that the filter may read, beside the time and the stream.
    pub fn columns(&self) -> Columns {
        match self {
            Self::And(all) | Self::Or(all) => {
                all.iter().fold(Columns::NONE, |sum, it| sum | it.columns())
            }
            Self::Not(filter) => filter.columns(),
            Self::Compare(field, _) => field.columns(),
            Self::Opaque(predicate) => predicate.columns(),
        }
    }

    /// A filter that needs no field above `level`, and lets through all that this one may match.
    pub fn relaxed_to(&self, level: Level, signal: Signal) -> Self {
        self.replacing(&|field| field.level(signal) > level, true)
    }

    /// This filter as it is for logs whose bodies are known to lack its attributes.
    pub fn ignoring_bodies(&self) -> Self {
        match self {
            Self::And(filters) => Self::And(filters.iter().map(Self::ignoring_bodies).collect()),
            Self::Or(filters) => Self::Or(filters.iter().map(Self::ignoring_bodies).collect()),
            Self::Not(filter) => filter.ignoring_bodies().negated(),
            Self::Compare(field, it) => Self::Compare(field.ignoring_bodies(), it.clone()),
            Self::Opaque(_) => self.clone(),
        }
    }

    /// Replaces the comparisons of unknown fields with `assumed`, or under a negation its opposite.
    fn replacing(&self, is_unknown: &dyn Fn(&Field) -> bool, assumed: bool) -> Self {
        let each = |all: &[Self]| all.iter().map(|it| it.replacing(is_unknown, assumed)).collect();
        match self {
            Self::And(filters) => Self::And(each(filters)),
            Self::Or(filters) => Self::Or(each(filters)),
            Self::Not(filter) => filter.replacing(is_unknown, !assumed).negated(),
            Self::Compare(field, _) if is_unknown(field) && assumed => Self::ANYTHING,
            Self::Compare(field, _) if is_unknown(field) => Self::NOTHING,
            leaf => leaf.clone(),
        }
    }

    /// Whether the values of `fields` are enough to evaluate the filter.
    pub fn is_decided_by(&self, fields: &[Field]) -> bool {
        self.leaves().into_iter().all(|leaf| match leaf {
            Self::Compare(field, _) => field.is_among(fields) && *field != Field::Fingerprint,
            _ => false,
        })
    }

    /// Whether a rollup or the index of trace ids can count the matching logs without a search.
    pub fn is_cheap_to_count(&self) -> bool {
        self.is_decided_by(&[Field::Service, Field::Severity, Field::TraceId])
    }

    /// The metrics that a filter on points is limited to, if it names them.
    pub fn metric_names(&self) -> Option<Vec<&str>> {
        self.conjuncts().into_iter().find_map(|filter| match filter {
            Self::Compare(Field::Name, comparison) => comparison.strings(),
            _ => None,
        })
    }

    /// The traces that the filter is limited to, if it names them.
    pub fn named_traces(&self) -> Option<&HashSet<TraceId>> {
        self.conjuncts().into_iter().find_map(|filter| match filter {
            Self::Compare(Field::TraceId, Comparison::AmongTraceIds(ids)) => Some(&**ids),
            _ => None,
        })
    }

    /// What an index can look up to rule rows out. The filter must still be applied to the others.
    pub fn index_hints(&self, signal: Signal) -> Vec<IndexHint<'_>> {
        self.conjuncts().into_iter().flat_map(|filter| filter.own_hints(signal)).collect()
    }

    fn own_hints(&self, signal: Signal) -> Vec<IndexHint<'_>> {
        match (self, signal) {
            (Self::Compare(Field::Body, Comparison::Text(test)), Signal::Logs) => {
                phrase_hints(test, IndexHint::Contains)
            }
            (Self::Compare(Field::Searched, Comparison::Text(test)), Signal::Logs) => {
                phrase_hints(test, IndexHint::Mentions)
            }
            (Self::Compare(Field::Attribute(owner, key), it), Signal::Traces | Signal::Logs) => {
                match owner {
                    Owner::Event | Owner::Link | Owner::Scope => Vec::new(),
                    Owner::RecordElseResource if key.name() == SERVICE_KEY => Vec::new(),
                    Owner::Anyone | Owner::AnyoneButBody if SCOPE_KEYS.contains(&key.name()) => {
                        Vec::new()
                    }
                    _ => attribute_hints(&Vec::from_iter(key.names()), it),
                }
            }
            _ => Vec::from_iter(self.index_hint(signal)),
        }
    }

    fn index_hint(&self, signal: Signal) -> Option<IndexHint<'_>> {
        let name = self.implied_span_name().filter(|_| signal == Signal::Traces);
        let (field, comparison) = match (self, name) {
            (_, Some(name)) => return Some(IndexHint::SpanName(name)),
            (Self::Compare(field, comparison), _) => (field, comparison),
            (Self::Or(filters), _) => {
                return IndexHint::any_of(filters.iter().map(|it| it.index_hints(signal)));
            }
            (Self::Opaque(predicate), _) => return predicate.index_hint(),
            (Self::And(_) | Self::Not(_), _) => return None,
        };
        Some(match (field, signal) {
            (Field::Service, _) => IndexHint::Service(comparison.sole_string()?),
            (Field::Name, Signal::Metrics) => IndexHint::Metrics(comparison.strings()?),
            (Field::Severity, Signal::Logs) => {
                IndexHint::MinSeverity(comparison.lower_bound()?.try_into().ok()?)
            }
            (Field::IsError, Signal::Traces)
                if !comparison.accepts((&Value::Bool(false)).into()) =>
            {
                IndexHint::Error
            }
            (Field::Duration, Signal::Traces) => IndexHint::MinDuration(comparison.lower_bound()?),
            (Field::TraceId, _) => IndexHint::TraceIds(self.named_traces()?),
            (Field::End, Signal::Traces) => IndexHint::MinEnd(comparison.lower_bound()?),
            (Field::PairInBody(key), Signal::Logs) => {
                let value = comparison.sole_string().filter(|it| !it.contains('"'));
                let longer = value.filter(|value| value.len() > key.len()).unwrap_or(key);
                IndexHint::Contains(Phrase::in_any_case(&Needle::new(longer)))
            }
            _ => return None,
        })
    }

    /// The name that every matching span has, either as its own or as its endpoint's.
    fn implied_span_name(&self) -> Option<&str> {
        match self {
            Self::Compare(Field::SpanName, comparison) => comparison.sole_string(),
            // Spans that are no endpoints have the empty name, and are not indexed by it.
            Self::Compare(Field::Name, comparison) => {
                comparison.sole_string().filter(|it| !it.is_empty())
            }
            Self::And(filters) => filters.iter().find_map(Self::implied_span_name),
            Self::Or(filters) => {
                let name = filters.first()?.implied_span_name()?;
                filters[1..].iter().all(|it| it.implied_span_name() == Some(name)).then_some(name)
            }
            _ => None,
        }
    }
}

impl RowFilter<'_> {
    /// The hints for computed fields, which can be given only once a stream has told where they lie.
    pub fn index_hints(&self) -> Vec<IndexHint<'static>> {
        let hints = |check: &RowCheck| match check {
            RowCheck::Or(filters) => {
                Vec::from_iter(IndexHint::any_of(filters.iter().map(RowFilter::index_hints)))
            }
            RowCheck::At(Probe {
                field: Field::Computed(Computed(own)),
                locus: Locus::Attribute(key),
                comparison,
                ..
            }) if own.shows_attributes() && !comparison.accepts(FieldValue::Text("")) => {
                attribute_hints(&[key], comparison)
            }
            _ => Vec::new(),
        };
        self.0.iter().flat_map(hints).collect()
    }
}

impl IndexHint<'_> {
    /// The hint for alternatives, which needs some for each of them.
    pub fn any_of(each: impl ExactSizeIterator<Item = Vec<Self>>) -> Option<Self> {
        let each = Some(each).filter(|each| (1..=ALTERNATIVES_MAX).contains(&each.len()))?;
        each.map(|all| (!all.is_empty()).then_some(all)).collect::<Option<_>>().map(Self::AnyOf)
    }
}

impl Aggregation {
    /// Whether a rollup of the same measure, keyed by `fields`, can answer the aggregation.
    pub fn is_answerable_by(&self, fields: &[Field]) -> bool {
        self.by.iter().all(|field| field.is_among(fields))
            && self.of.is_none()
            && (self.measure != Measure::Exceptions || self.search.is_none())
            && self.selection.filter.is_decided_by(fields)
    }

    /// Whether any stream decides the group of its rows, and no field is measured.
    pub fn is_by_stream(&self) -> bool {
        self.of.is_none() && self.by.iter().all(|it| it.level(self.selection.signal) < Level::Row)
    }
}

fn phrase_hints<'a>(test: &TextTest, hint: fn(Phrase) -> IndexHint<'a>) -> Vec<IndexHint<'a>> {
    let of_clause = |mut clause: Vec<Phrase>| match clause.len() {
        1 => clause.pop().map(hint),
        _ => IndexHint::any_of(clause.into_iter().map(|phrase| vec![hint(phrase)])),
    };
    test.phrases().clauses.into_iter().filter_map(of_clause).collect()
}

/// The hints for a record of which `comparison` accepts a value under one of `names`.
fn attribute_hints(names: &[&str], comparison: &Comparison) -> Vec<IndexHint<'static>> {
    if names.iter().any(|name| name.len() > WALKED_PATH_BYTES_MAX) {
        return Vec::new();
    }
    let keys = Vec::from_iter(names.iter().copied().map(key_term));
    let terms = |key: &String| stored_pairs(key, comparison).unwrap_or_else(|| vec![key.clone()]);
    let present = IndexHint::Attribute(keys.iter().flat_map(terms).collect());
    let or_text = matches!(comparison, Comparison::Text(_));
    let numbers = comparison.bounds().map(|bounds| IndexHint::Numbers { keys, bounds, or_text });
    numbers.into_iter().chain([present]).collect()
}

/// Every stored pair that starts with `prefix` and that `comparison` may accept, if they can be
/// listed.
fn stored_pairs(prefix: &str, comparison: &Comparison) -> Option<Vec<String>> {
    /// From this magnitude on, several integers round to the same double.
    const EXACT_MAX: u64 = 1 << f64::MANTISSA_DIGITS;
    let operands = match comparison {
        Comparison::Typed(_, Value::Double(double)) if double.abs() >= EXACT_MAX as f64 => None,
        Comparison::Typed(Relation::Equal, value) => Some(vec![value.to_text()]),
        _ => comparison.strings().map(|all| all.into_iter().map(Into::into).collect()),
    };
    let operands = operands.filter(|all| {
        all.len() <= ALTERNATIVES_MAX && !all.iter().any(|it| it.starts_with(['[', '{']))
    });
    Some(operands?.iter().flat_map(|operand| spellings(prefix, operand)).collect())
}

/// Every stored pair that starts with `prefix`, and whose value shows as `operand` or equals it.
fn spellings(prefix: &str, operand: &str) -> Vec<String> {
    let mut pairs = Vec::new();
    let mut add = |write: &dyn Fn(&mut String)| {
        pairs.push(prefix.to_owned());
        pairs.last_mut().map(write);
    };
    add(&|pair| value::write_text(operand, pair));
    if let Ok(bytes) = BASE64_STANDARD.decode(operand) {
        add(&|pair| value::write_bytes(&bytes, pair));
    }
    match operand {
        "" => add(&|pair| pair.push_str("null")),
        "true" | "false" => add(&|pair| pair.push_str(operand)),
        "NaN" => add(&|pair| value::write_double(f64::NAN, pair)),
        _ => {}
    }
    if let Some(number) = Number::parse(operand) {
        let (int, double) = match number {
            Number::Int(int) => (int, int as f64),
            Number::Double(double) => (double as i64, double),
        };
        add(&|pair| pair.push_str(&int.to_string()));
        // Adding zero turns -0.0 into 0.0.
        add(&|pair| value::write_double(double + 0.0, pair));
        if double == 0.0 {
            add(&|pair| value::write_double(-0.0, pair));
        }
    }
    pairs
}
