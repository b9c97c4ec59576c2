//! A condition on one attribute.

use std::cmp::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::value::StoredKey;
use super::{Stream, Value, value};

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
    key: String,
    stored_key: StoredKey,
    comparison: Comparison,
    operand: String,
    /// The operand, if it can be read as a number.
    number: Option<Number>,
    /// What the stored form of every matching value contains, if there is such a text.
    required_text: Option<String>,
}

#[derive(Clone, Copy, Debug)]
enum Number {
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
        let required_text = (comparison == Comparison::Equal && literal).then(|| {
            let mut quoted = String::new();
            value::write_text(operand, &mut quoted);
            quoted[1..quoted.len() - 1].to_owned()
        });
        let stored_key = StoredKey::new(key);
        let (key, operand) = (key.to_owned(), operand.to_owned());
        Some(Self { key, stored_key, comparison, operand, number, required_text })
    }

    /// The answer for all of a stream's rows, or `None` if it depends on their own attributes.
    pub fn on_stream(&self, stream: &Stream) -> Option<bool> {
        if self.on_value(stream.source.resource_pairs.get(&self.key)) {
            return Some(true);
        }
        match self.stored_key.value_in(&stream.attributes.0) {
            Some(Value::Empty) if self.comparison != Comparison::Exists => None,
            value => Some(self.on_value(value.as_ref())),
        }
    }

    /// The answer for a row of a stream that left it open.
    pub fn on_own(&self, own: &str) -> bool {
        if self.required_text.as_ref().is_some_and(|trace| !own.contains(trace)) {
            return false;
        }
        // A point has no attributes of its own: there, the stream's `null` is the empty value.
        self.on_value(Some(&self.stored_key.value_in(own).unwrap_or_default()))
    }

    /// How every stored pair that matches starts.
    pub fn stored_key(&self) -> &str {
        self.stored_key.prefix()
    }

    /// Every stored `"key":value` that matches, if they can be listed.
    pub fn stored_forms(&self) -> Option<Vec<String>> {
        let operand = self.operand.as_str();
        if self.comparison != Comparison::Equal || operand.starts_with(['[', '{']) {
            return None;
        }
        let mut forms = Vec::new();
        let mut add = |write: &dyn Fn(&mut String)| {
            forms.push(self.stored_key.prefix().to_owned());
            forms.last_mut().map(write);
        };
        add(&|form| value::write_text(operand, form));
        if let Ok(bytes) = BASE64_STANDARD.decode(operand) {
            add(&|form| value::write_bytes(&bytes, form));
        }
        match operand {
            "" => add(&|form| form.push_str("null")),
            "true" | "false" => add(&|form| form.push_str(operand)),
            "NaN" => add(&|form| value::write_double(f64::NAN, form)),
            _ => {}
        }
        if let Some(number) = self.number {
            let (int, double) = match number {
                Number::Int(int) => (int, int as f64),
                Number::Double(double) => (double as i64, double),
            };
            // Adding zero turns -0.0 into 0.0.
            add(&|form| form.push_str(&int.to_string()));
            add(&|form| value::write_double(double + 0.0, form));
            if double == 0.0 {
                add(&|form| value::write_double(-0.0, form));
            }
        }
        Some(forms)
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
    fn of(value: &Value) -> Option<Self> {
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
