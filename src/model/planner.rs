//! The planner. It works out what a filter needs: how much of a record and which columns, whether a
//! rollup knows enough, and what an index can look up. Every engine and query language uses it.

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashSet;

use super::attribute::{AttributeKey, WALKED_PATH_BYTES_MAX, key_term};
use super::comparison::Number;
use super::rules::synonyms::SCOPE_KEYS;
use super::text::Needle;
use super::{
    Aggregation, Column, Columns, Comparison, Field, Filter, Owner, Relation, SERVICE_KEY,
};
use super::{ExceptionFilter, Measure, Nanos, Signal, TraceId, Value, value};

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
    Contains(Needle),
    /// One of the log's [searched](super::searched) texts contains this.
    Mentions(Needle),
    /// The record, its fields or its resource have one of these terms: a `"key":value` in the stored
    /// form, or a `"key":` alone.
    Attribute(Vec<String>),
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
            Duration | End => &[Column::Duration],
            TraceId => &[Column::TraceId],
            SpanId => &[Column::SpanId],
            ParentId => &[Column::ParentId],
            Body | PairInBody(_) => &[Column::Body],
            Searched | Attribute(Owner::Anyone, _) => &[Column::Body, Column::Attributes],
            Fingerprint => &[Column::Attributes, Column::Details],
            StatusMessage | EventName | EventTime | LinkTraceId | LinkSpanId => &[Column::Details],
            Attribute(Owner::Event | Owner::Link, _) => &[Column::Details],
            _ if self.row_attribute().is_some() => &[Column::Attributes],
            _ => &[],
        })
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
        self.conjuncts().into_iter().filter_map(|filter| filter.index_hint(signal)).collect()
    }

    fn index_hint(&self, signal: Signal) -> Option<IndexHint<'_>> {
        let name = self.implied_span_name().filter(|_| signal == Signal::Traces);
        let (field, comparison) = match (self, name) {
            (_, Some(name)) => return Some(IndexHint::SpanName(name)),
            (Self::Compare(field, comparison), _) => (field, comparison),
            (Self::Or(filters), _) => return Self::hint_for_any(filters, signal),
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
            (Field::Body, Signal::Logs) => IndexHint::Contains(comparison.substring()?),
            (Field::Searched, Signal::Logs) => IndexHint::Mentions(comparison.substring()?),
            (Field::PairInBody(key), Signal::Logs) => {
                let value = comparison.sole_string().filter(|it| !it.contains('"'));
                let longer = value.filter(|value| value.len() > key.len()).unwrap_or(key);
                IndexHint::Contains(Needle::new(longer))
            }
            (Field::Attribute(owner, key), Signal::Traces | Signal::Logs) => match owner {
                Owner::Event | Owner::Link | Owner::Scope => return None,
                Owner::RecordElseResource if key.name() == SERVICE_KEY => return None,
                Owner::Anyone if SCOPE_KEYS.contains(&key.name()) => return None,
                _ if key.name().len() > WALKED_PATH_BYTES_MAX => return None,
                _ => IndexHint::Attribute(attribute_terms(key, comparison)),
            },
            _ => return None,
        })
    }

    /// The hint for alternatives, which needs one for each of them.
    fn hint_for_any(filters: &[Self], signal: Signal) -> Option<IndexHint<'_>> {
        /// Beyond this many, looking each up takes longer than it is likely to save.
        const ALTERNATIVES_MAX: usize = 16;
        let hints = |filter| Some(Self::index_hints(filter, signal)).filter(|all| !all.is_empty());
        let alternatives = (1..=ALTERNATIVES_MAX).contains(&filters.len()).then_some(filters)?;
        Some(IndexHint::AnyOf(alternatives.iter().map(hints).collect::<Option<_>>()?))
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

impl Aggregation {
    /// Whether a rollup of the same measure, keyed by `fields`, can answer the aggregation.
    pub fn is_answerable_by(&self, fields: &[Field]) -> bool {
        self.by.iter().all(|field| field.is_among(fields))
            && (self.measure != Measure::Exceptions || self.search.is_none())
            && self.selection.filter.is_decided_by(fields)
    }

    /// The most that must be known of a record to tell its group.
    pub fn group_level(&self) -> Level {
        let levels = self.by.iter().map(|field| field.level(self.selection.signal));
        levels.max().unwrap_or(Level::Source)
    }
}

/// Terms of which a record has one, if `comparison` accepts a value of `key`.
fn attribute_terms(key: &AttributeKey, comparison: &Comparison) -> Vec<String> {
    let terms = |prefix: String| stored_pairs(&prefix, comparison).unwrap_or_else(|| vec![prefix]);
    key.names().map(key_term).flat_map(terms).collect()
}

/// Every stored pair that starts with `prefix` and that `comparison` may accept, if they can be
/// listed.
fn stored_pairs(prefix: &str, comparison: &Comparison) -> Option<Vec<String>> {
    /// From this magnitude on, several integers round to the same double.
    const EXACT_MAX: u64 = 1 << f64::MANTISSA_DIGITS;
    let operand = match comparison {
        Comparison::Typed(_, Value::Double(double)) if double.abs() >= EXACT_MAX as f64 => None,
        Comparison::Typed(Relation::Equal, value) => Some(value.to_text()),
        _ => comparison.sole_string().map(Into::into),
    };
    let operand = &*operand.filter(|operand| !operand.starts_with(['[', '{']))?;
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
    Some(pairs)
}
