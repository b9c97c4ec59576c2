//! A condition on one attribute.

use std::cmp::Ordering;

use super::value::{self, Pairs};
use super::{Stream, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Exists,
    Equal,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
}

/// Holds for a row if it holds for the row's attribute or for its resource's.
#[derive(Clone, Debug)]
pub struct AttributeFilter {
    pub key: String,
    pub comparison: Comparison,
    pub operand: String,
    /// The operand, if it can be read as a number.
    pub number: Option<Number>,
    /// What the stored form of every matching value contains, if there is such a text.
    trace_in_stored: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i64),
    Double(f64),
}

impl AttributeFilter {
    /// Gives `None` if the comparison needs a number and the operand is not one.
    pub fn new(key: &str, comparison: Comparison, operand: &str) -> Option<Self> {
        let double = || operand.parse().ok().filter(|double: &f64| !double.is_nan());
        let number = operand.parse().ok().map(Number::Int).or_else(|| double().map(Number::Double));
        let ordering = !matches!(comparison, Comparison::Exists | Comparison::Equal);
        if ordering && number.is_none() {
            return None;
        }
        let literal = number.is_none() && !operand.starts_with(['[', '{']);
        let trace_in_stored = (comparison == Comparison::Equal && literal).then(|| {
            let mut quoted = String::new();
            value::write_text(operand, &mut quoted);
            quoted[1..quoted.len() - 1].to_owned()
        });
        let (key, operand) = (key.to_owned(), operand.to_owned());
        Some(Self { key, comparison, operand, number, trace_in_stored })
    }

    /// The answer for all of a stream's rows, or `None` if it depends on their own attributes.
    pub fn on_stream(&self, stream: &Stream) -> Option<bool> {
        if self.on_value(stream.source.resource_pairs.get(&self.key)) {
            return Some(true);
        }
        match stream.attributes.parse().get(&self.key) {
            Some(Value::Empty) if self.comparison != Comparison::Exists => None,
            value => Some(self.on_value(value)),
        }
    }

    /// The answer for a row of a stream that left it open.
    pub fn on_own(&self, own: &str) -> bool {
        if self.trace_in_stored.as_ref().is_some_and(|trace| !own.contains(trace)) {
            return false;
        }
        // A point has no attributes of its own: there, the stream's `null` is the empty value.
        self.on_value(Pairs::parse(own).get(&self.key).or(Some(&Value::Empty)))
    }

    fn on_value(&self, value: Option<&Value>) -> bool {
        let Some(value) = value else { return false };
        let order = Number::of(value).zip(self.number).and_then(|(a, b)| a.compare(b));
        match self.comparison {
            Comparison::Exists => true,
            Comparison::Equal => {
                order.map_or_else(|| value.to_text() == self.operand, Ordering::is_eq)
            }
            Comparison::Greater => order.is_some_and(Ordering::is_gt),
            Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
            Comparison::Less => order.is_some_and(Ordering::is_lt),
            Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        }
    }
}

impl Number {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Int(int) => Some(Self::Int(*int)),
            Value::Double(double) => Some(Self::Double(*double)),
            _ => None,
        }
    }

    /// Exact, even where a double cannot hold the integer.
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
