//! The JSON answers that the documentation allows, where it allows more than one.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Clone, Debug)]
pub enum Expect {
    /// Equal, but for the spelling of a number: `2` is `2.0`.
    Exactly(Value),
    Near {
        value: f64,
        tolerance: f64,
    },
    OneOf(Vec<Expect>),
    /// An object with at least these fields, since the API may gain more.
    Fields(Vec<(&'static str, Expect)>),
    List(Vec<Expect>),
    /// A chart's points by Unix millisecond.
    Points(BTreeMap<u64, Expect>),
    /// A point whose value is undefined, which may be `null` or left out.
    Gap,
}

/// An [`Expect::Fields`] of anything that converts to [`Expect`].
macro_rules! fields {
    ($($name:ident: $value:expr),+ $(,)?) => {
        $crate::harness::Expect::Fields(vec![$((stringify!($name), $value.into())),+])
    };
}
pub(crate) use fields;

impl<T: Into<Value>> From<T> for Expect {
    fn from(value: T) -> Self {
        Self::Exactly(value.into())
    }
}

impl FromIterator<Self> for Expect {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}

impl Expect {
    /// A result of floating-point arithmetic, which is `null` if it is not finite.
    pub fn float(value: f64) -> Self {
        Self::near(value, 1e-9 * value.abs().max(1e-3))
    }

    pub fn near(value: f64, tolerance: f64) -> Self {
        if value.is_finite() { Self::Near { value, tolerance } } else { Value::Null.into() }
    }

    #[track_caller]
    pub fn assert(&self, actual: &Value) {
        if let Err(difference) = self.compare(actual) {
            panic!("answer{difference}");
        }
    }

    /// The error is the path to the first difference, and what the difference is.
    fn compare(&self, actual: &Value) -> Result<(), String> {
        let within = |path: String| move |difference: String| path + &difference;
        let is_allowed = match (self, actual) {
            (Self::Exactly(Value::Number(a)), Value::Number(b)) if a.is_f64() || b.is_f64() => {
                a.as_f64() == b.as_f64()
            }
            (Self::Exactly(value), _) => value == actual,
            (Self::Near { value, tolerance }, _) => {
                actual.as_f64().is_some_and(|actual| (actual - value).abs() <= *tolerance)
            }
            (Self::OneOf(options), _) => options.iter().any(|one| one.compare(actual).is_ok()),
            (Self::Gap, _) => actual.is_null(),
            (Self::Fields(fields), Value::Object(object)) => {
                return fields.iter().try_for_each(|(name, field)| {
                    let actual = object.get(*name).ok_or_else(|| format!(".{name} is missing"))?;
                    field.compare(actual).map_err(within(format!(".{name}")))
                });
            }
            (Self::List(expected), Value::Array(items)) => {
                for (index, (expected, item)) in expected.iter().zip(items).enumerate() {
                    let in_item = |difference| format!("[{index}]{difference}\nin {item:.600}");
                    expected.compare(item).map_err(in_item)?;
                }
                if items.len() != expected.len() {
                    return Err(format!(" has {} items, not {}", items.len(), expected.len()));
                }
                true
            }
            (Self::Points(expected), Value::Array(points)) => {
                return compare_points(expected, points);
            }
            _ => false,
        };
        if is_allowed { Ok(()) } else { Err(format!(" is {actual}, expected {self:?}")) }
    }
}

fn compare_points(expected: &BTreeMap<u64, Expect>, points: &[Value]) -> Result<(), String> {
    let times: Vec<_> = points.iter().map(|point| point[0].as_u64().expect("a time")).collect();
    if !times.is_sorted_by(|a, b| a < b) {
        return Err(format!(" is out of order: {times:?}"));
    }
    for (time, point) in times.iter().zip(points) {
        let value = expected.get(time).ok_or_else(|| format!(" has the extra point {point}"))?;
        value.compare(&point[1]).map_err(|difference| format!(" at {time}{difference}"))?;
    }
    let mut absent = expected.iter().filter(|(time, _)| times.binary_search(time).is_err());
    match absent.find(|(_, value)| !matches!(value, Expect::Gap)) {
        Some((time, value)) => Err(format!(" lacks a point at {time}, expected {value:?}")),
        None => Ok(()),
    }
}
