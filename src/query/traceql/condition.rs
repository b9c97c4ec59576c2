//! Conditions on a span, and the storage filter that they come to.

use super::field::{Field, Intrinsic, SERVICE_KEY, Scope, Span};
use crate::model::{
    Batch, Columns, Filter, Nanos, Predicate, Selection, Signal, Stream, TimeRange, Value,
};
use crate::query::languages::{Operator, Test};

#[derive(Clone, Debug)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// One of the field's values passes.
    Of(Field, Check),
}

#[derive(Clone, Debug)]
pub enum Check {
    Exists,
    /// A value of another type never passes.
    Compare(Operator, Value),
    Pattern {
        test: Test,
        negated: bool,
    },
}

impl Condition {
    pub const ANYTHING: Self = Self::All(Vec::new());

    /// Gives `None` if more must be known of the span.
    pub(super) fn holds(&self, span: Span) -> Option<bool> {
        // One answer that is `decisive` settles it, whatever is unknown.
        let join = |all: &[Self], decisive: bool| {
            let mut answer = Some(!decisive);
            for condition in all {
                match condition.holds(span) {
                    Some(holds) if holds == decisive => return Some(decisive),
                    Some(_) => {}
                    None => answer = None,
                }
            }
            answer
        };
        match self {
            Self::All(all) => join(all, false),
            Self::Any(any) => join(any, true),
            Self::Not(condition) => condition.holds(span).map(|holds| !holds),
            Self::Of(field, check) => {
                Some(field.values(span)?.iter().any(|value| check.passes(value)))
            }
        }
    }

    pub(super) fn fields(&self) -> Vec<&Field> {
        match self {
            Self::All(all) | Self::Any(all) => all.iter().flat_map(Self::fields).collect(),
            Self::Not(condition) => condition.fields(),
            Self::Of(field, _) => vec![field],
        }
    }

    /// The spans for which it holds, or may hold once their whole traces are known.
    pub(super) fn selection(&self, range: TimeRange) -> Selection {
        Selection { signal: Signal::Traces, range, filter: self.filter() }
    }

    fn filter(&self) -> Filter {
        match self {
            Self::All(all) => Filter::All(all.iter().map(Self::filter).collect()),
            Self::Of(field, Check::Compare(Operator::Equal, Value::Text(name)))
                if field.is_service() =>
            {
                Filter::Service(name.clone())
            }
            _ => Filter::ANYTHING.and(self.hint()).and(Filter::custom(self.clone())),
        }
    }

    /// What it implies that an index can serve.
    fn hint(&self) -> Option<Filter> {
        use Operator::*;
        let Self::Of(field, Check::Compare(operator, value)) = self else { return None };
        match (field, operator, value) {
            // Several integers equal it here, and only one in the index.
            (.., Value::Double(double))
                if double.abs() >= f64::from(f64::MANTISSA_DIGITS).exp2() =>
            {
                None
            }
            (Field::Intrinsic(intrinsic), ..) => match (intrinsic, operator, value) {
                (Intrinsic::Name, Equal, Value::Text(name)) => Some(Filter::SpanName(name.clone())),
                (Intrinsic::Status, Equal, Value::Text(word)) if word == "error" => {
                    Some(Filter::Error)
                }
                (Intrinsic::TraceId, Equal, Value::Text(id)) => {
                    Some(Filter::trace_ids(&[id.parse().ok()?]))
                }
                (Intrinsic::Duration, Equal | Greater | GreaterOrEqual, Value::Int(least)) => {
                    Some(Filter::Duration(*least..=Nanos::MAX))
                }
                _ => None,
            },
            (
                Field::Attribute {
                    scope: Scope::Span | Scope::Resource | Scope::SpanOrResource,
                    key,
                    ..
                },
                Equal,
                _,
            ) if key != SERVICE_KEY => Filter::attribute_is(key, &value.to_text()),
            _ => None,
        }
    }
}

impl Check {
    fn passes(&self, value: &Value) -> bool {
        use Value::*;
        let passes = match (self, value) {
            (Self::Exists, _) => Some(true),
            (Self::Pattern { test, negated }, Text(text)) => Some(test.passes(text) != *negated),
            (Self::Compare(operator, operand), _) => match (value, operand) {
                (Text(a), Text(b)) => operator.compare(a, b),
                (Bool(a), Bool(b)) => operator.compare(a, b),
                (Int(a), Int(b)) => operator.compare(a, b),
                (Int(a), Double(b)) => operator.compare(&(*a as f64), b),
                (Double(a), Int(b)) => operator.compare(a, &(*b as f64)),
                (Double(a), Double(b)) => operator.compare(a, b),
                _ => None,
            },
            _ => None,
        };
        passes == Some(true)
    }
}

impl Predicate for Condition {
    fn on_stream(&self, stream: &Stream) -> Option<bool> {
        self.holds(Span { stream, row: None, trace: None })
    }

    fn columns(&self) -> Columns {
        self.fields().into_iter().fold(Columns::NONE, |all, field| all | field.columns())
    }

    fn on_row(&self, batch: &Batch, row: usize) -> bool {
        self.holds(Span::of_row(batch, row)) != Some(false)
    }
}
