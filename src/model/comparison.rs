//! The tests that a filter can apply to one value. The API and the query languages differ in how
//! they treat types, so each of their rules is a variant here.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashSet;
use regex::Regex;

use super::field::FieldValue;
use super::text::Needle;
use super::{TraceId, Value};

#[derive(Clone, Debug)]
pub enum Comparison {
    Exists,
    /// Compares text with text, booleans with booleans and numbers with numbers. Any other pair
    /// fails, whatever the relation.
    Typed(Relation, Value),
    /// Compares with an operand from a URL, which has no type: as numbers if both sides are, and
    /// otherwise as text. Text can be equal to the operand, or be ordered if it spells a number.
    Untyped(Relation, String, Option<Number>),
    /// Tests the value as it is shown, whatever its type.
    Text(TextTest),
    /// Tests a string. A value of another type fails, even if the test is negated.
    String {
        test: TextTest,
        negated: bool,
    },
    AmongTraceIds(Arc<HashSet<TraceId>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Debug)]
pub enum TextTest {
    Equal(String),
    /// Matches any of a set of texts. A dashboard's variables can list thousands of values.
    OneOf(BTreeSet<String>),
    Pattern(Regex),
    Contains(String),
    ContainsInAnyCase(Needle),
    Quantity(Quantity),
}

/// Accepts a text that spells a quantity in some relation to the operand, or that is not empty and
/// spells none.
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    pub relation: Relation,
    pub operand: f64,
    /// Reads a quantity with a unit. Without it, the text is read as a plain number.
    pub read: Option<fn(&str) -> Option<f64>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i64),
    Double(f64),
}

impl Comparison {
    /// Builds a [`Self::Untyped`], unless the relation needs a number and the operand is not one.
    pub fn untyped(relation: Relation, operand: &str) -> Option<Self> {
        let number = Number::parse(operand);
        (number.is_some() || relation == Relation::Equal)
            .then(|| Self::Untyped(relation, operand.into(), number))
    }

    #[inline]
    pub fn accepts(&self, value: FieldValue) -> bool {
        use FieldValue::{Other, Text};
        match (self, value) {
            (Self::Exists, _) => true,
            (Self::Typed(relation, Value::Text(operand)), Text(text)) => {
                relation.holds(text, operand)
            }
            (Self::Typed(relation, operand), Other(value)) => match (value, operand) {
                (Value::Bool(a), Value::Bool(b)) => relation.holds(a, b),
                (Value::Int(a), Value::Int(b)) => relation.holds(a, b),
                (Value::Int(a), Value::Double(b)) => relation.holds(&(*a as f64), b),
                (Value::Double(a), Value::Int(b)) => relation.holds(a, &(*b as f64)),
                (Value::Double(a), Value::Double(b)) => relation.holds(a, b),
                _ => false,
            },
            (Self::Untyped(relation, operand, number), _) => {
                let own = match value {
                    Text(text) if *relation != Relation::Equal => Number::parse(text),
                    _ => Number::of(value),
                };
                match own.zip(*number).and_then(|(a, b)| a.compare(b)) {
                    Some(order) => relation.holds(&order, &Ordering::Equal),
                    None => *relation == Relation::Equal && value.to_text() == *operand,
                }
            }
            (Self::Text(test), _) => test.passes(&value.to_text()),
            (Self::String { test, negated }, Text(text)) => test.passes(text) != *negated,
            (Self::AmongTraceIds(ids), Text(id)) => id.parse().is_ok_and(|id| ids.contains(&id)),
            _ => false,
        }
    }

    /// Every string that the comparison accepts, if they can be listed.
    pub fn strings(&self) -> Option<Vec<&str>> {
        match self {
            Self::Text(TextTest::OneOf(texts))
            | Self::String { test: TextTest::OneOf(texts), negated: false } => {
                Some(texts.iter().map(String::as_str).collect())
            }
            _ => self.sole_string().map(|text| vec![text]),
        }
    }

    /// The only string that the comparison accepts, if that is known.
    pub fn sole_string(&self) -> Option<&str> {
        match self {
            Self::Typed(Relation::Equal, Value::Text(text))
            | Self::Untyped(Relation::Equal, text, _) => Some(text),
            Self::Text(test) | Self::String { test, negated: false } => test.sole_value(),
            _ => None,
        }
    }

    /// A lower bound on the integers that the comparison accepts.
    pub fn lower_bound(&self) -> Option<i64> {
        use Relation::*;
        match self {
            Self::Typed(Equal | Greater | GreaterOrEqual, Value::Int(least)) => Some(*least),
            _ => None,
        }
    }

    /// The least and the greatest number that the comparison may accept, if it orders numbers.
    pub fn bounds(&self) -> Option<RangeInclusive<f64>> {
        let (relation, operand) = match self {
            Self::Typed(relation, Value::Int(int))
            | Self::Untyped(relation, _, Some(Number::Int(int))) => (relation, *int as f64),
            Self::Typed(relation, Value::Double(double))
            | Self::Untyped(relation, _, Some(Number::Double(double)))
            | Self::Text(TextTest::Quantity(Quantity { relation, operand: double, read: None })) => {
                (relation, *double)
            }
            _ => return None,
        };
        match relation {
            Relation::Less | Relation::LessOrEqual => Some(f64::NEG_INFINITY..=operand),
            Relation::Greater | Relation::GreaterOrEqual => Some(operand..=f64::INFINITY),
            Relation::Equal | Relation::NotEqual => None,
        }
    }
}

impl Relation {
    #[inline]
    pub fn holds<T: PartialOrd + ?Sized>(self, left: &T, right: &T) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }
}

impl TextTest {
    #[inline]
    pub fn passes(&self, text: &str) -> bool {
        match self {
            Self::Equal(wanted) => wanted == text,
            // Tests of equality mostly end at the lengths, so a few cost less than a search.
            Self::OneOf(wanted) if wanted.len() <= 8 => wanted.iter().any(|it| it == text),
            Self::OneOf(wanted) => wanted.contains(text),
            Self::Pattern(regex) => regex.is_match(text),
            Self::Contains(part) => text.contains(part),
            Self::ContainsInAnyCase(needle) => needle.is_in(text),
            Self::Quantity(Quantity { relation, operand, read }) => {
                let quantity = read.map_or_else(|| text.parse().ok(), |read| read(text));
                !text.is_empty() && quantity.is_none_or(|own| relation.holds(&own, operand))
            }
        }
    }

    /// The one text that passes, if that is known.
    pub fn sole_value(&self) -> Option<&str> {
        match self {
            Self::Equal(value) => Some(value),
            Self::OneOf(values) if values.len() == 1 => values.first().map(String::as_str),
            _ => None,
        }
    }
}

impl Number {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let double = || text.parse().ok().filter(|double: &f64| !double.is_nan());
        text.parse().ok().map(Self::Int).or_else(|| double().map(Self::Double))
    }

    fn of(value: FieldValue) -> Option<Self> {
        match value {
            FieldValue::Other(Value::Int(int)) => Some(Self::Int(*int)),
            FieldValue::Other(Value::Double(double)) => Some(Self::Double(*double)),
            _ => None,
        }
    }

    /// Compares exactly, even where a double cannot hold the integer.
    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            (Self::Double(a), Self::Double(b)) => a.partial_cmp(&b),
            (Self::Int(a), Self::Double(b)) => {
                Some((a as f64).partial_cmp(&b)?.then(i128::from(a).cmp(&(b as i128))))
            }
            (Self::Double(_), Self::Int(_)) => other.compare(self).map(Ordering::reverse),
        }
    }
}
