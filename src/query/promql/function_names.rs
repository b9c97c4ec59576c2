//! The functions that an expression can call, and their names.

use chrono::{Datelike, NaiveDateTime, Timelike};
use regex::Regex;

use crate::query::Result;
use crate::query::languages::{Anchor, Labels, compile, malformed};
use crate::query::series::native::{self, Native};
use crate::query::series::statistics::Fold;

/// A function of each float, given the call's other arguments.
type Numeric = fn(f64, &[f64]) -> Option<f64>;

pub enum Function {
    Time,
    Scalar,
    Vector,
    Timestamp,
    /// `absent`, with the labels of its result.
    Absent(Labels),
    Numeric(Numeric),
    Calendar(fn(NaiveDateTime) -> i64),
    OfHistogram(fn(&Native) -> f64),
    HistogramQuantile,
    HistogramFraction,
    /// Sorts by the values times this: 1 ascends, and -1 descends.
    Sort(f64),
    Replace {
        target: String,
        template: String,
        source: String,
        pattern: Regex,
    },
    Join {
        target: String,
        separator: String,
        sources: Vec<String>,
    },
}

impl Function {
    /// The labels that the function reads.
    pub fn labels_read(&self) -> &[String] {
        match self {
            Self::Replace { source, .. } => std::slice::from_ref(source),
            Self::Join { sources, .. } => sources,
            _ => &[],
        }
    }

    /// Looks a function up by name. `texts` are the call's string arguments.
    pub fn named(name: &str, texts: &[&str]) -> Result<Option<Self>> {
        Ok(Some(match (name, texts) {
            (_, ["", ..]) => return Err(malformed(format!("{name} needs a label's name"))),
            ("time", _) => Self::Time,
            ("scalar", _) => Self::Scalar,
            ("vector", _) => Self::Vector,
            ("timestamp", _) => Self::Timestamp,
            ("sort", _) => Self::Sort(1.0),
            ("sort_desc", _) => Self::Sort(-1.0),
            ("histogram_quantile", _) => Self::HistogramQuantile,
            ("histogram_fraction", _) => Self::HistogramFraction,
            ("histogram_count", _) => Self::OfHistogram(|it| it.count),
            ("histogram_sum", _) => Self::OfHistogram(|it| it.sum),
            ("histogram_avg", _) => Self::OfHistogram(|it| it.sum / it.count),
            ("histogram_stdvar", _) => Self::OfHistogram(native::variance),
            ("histogram_stddev", _) => Self::OfHistogram(|it| native::variance(it).sqrt()),
            ("label_replace", &[target, template, source, pattern]) => Self::Replace {
                target: target.into(),
                template: template.into(),
                source: source.into(),
                pattern: compile(pattern, Anchor::Whole)?,
            },
            ("label_join", [target, separator, sources @ ..]) => Self::Join {
                target: target.to_string(),
                separator: separator.to_string(),
                sources: sources.iter().map(ToString::to_string).collect(),
            },
            _ => {
                return Ok(numeric(name).map(Self::Numeric).or(calendar(name).map(Self::Calendar)));
            }
        }))
    }
}

fn numeric(name: &str) -> Option<Numeric> {
    macro_rules! methods {
        ($($name:literal => $method:ident,)*) => {
            match name {
                $($name => return Some(|value, _| Some(value.$method())),)*
                _ => {}
            }
        };
    }
    methods! {
        "abs" => abs, "ceil" => ceil, "floor" => floor, "sqrt" => sqrt, "exp" => exp, "ln" => ln,
        "log2" => log2, "log10" => log10, "deg" => to_degrees, "rad" => to_radians,
        "sin" => sin, "cos" => cos, "tan" => tan, "asin" => asin, "acos" => acos, "atan" => atan,
        "sinh" => sinh, "cosh" => cosh, "tanh" => tanh,
        "asinh" => asinh, "acosh" => acosh, "atanh" => atanh,
    }
    Some(match name {
        "sgn" => |value, _| Some(if value == 0.0 { value } else { value.signum() }),
        "round" => |value, nearest| {
            let inverse = 1.0 / nearest.first().unwrap_or(&1.0);
            Some((value * inverse + 0.5).floor() / inverse)
        },
        "clamp" => |value, bounds| clamp(value, *bounds.first()?, *bounds.get(1)?),
        "clamp_min" => |value, bounds| clamp(value, *bounds.first()?, f64::INFINITY),
        "clamp_max" => |value, bounds| clamp(value, f64::NEG_INFINITY, *bounds.first()?),
        _ => return None,
    })
}

fn clamp(value: f64, min: f64, max: f64) -> Option<f64> {
    if min.is_nan() || max.is_nan() {
        Some(f64::NAN)
    } else {
        (min <= max).then(|| value.clamp(min, max))
    }
}

fn calendar(name: &str) -> Option<fn(NaiveDateTime) -> i64> {
    Some(match name {
        "minute" => |time| time.minute().into(),
        "hour" => |time| time.hour().into(),
        "day_of_week" => |time| time.weekday().num_days_from_sunday().into(),
        "day_of_month" => |time| time.day().into(),
        "day_of_year" => |time| time.ordinal().into(),
        "days_in_month" => |time| time.num_days_in_month().into(),
        "month" => |time| time.month().into(),
        "year" => |time| time.year().into(),
        _ => return None,
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum WindowFunction {
    Rate,
    Increase,
    Delta,
    InstantRate,
    InstantDelta,
    Derivative,
    Prediction,
    Changes,
    Resets,
    First,
    Last,
    Quantile,
    Fold(Fold),
}

impl WindowFunction {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "rate" => Self::Rate,
            "increase" => Self::Increase,
            "delta" => Self::Delta,
            "irate" => Self::InstantRate,
            "idelta" => Self::InstantDelta,
            "deriv" => Self::Derivative,
            "predict_linear" => Self::Prediction,
            "changes" => Self::Changes,
            "resets" => Self::Resets,
            "first_over_time" => Self::First,
            "last_over_time" => Self::Last,
            "quantile_over_time" => Self::Quantile,
            "present_over_time" => Self::Fold(Fold::Group),
            _ => Self::Fold(Fold::named(name.strip_suffix("_over_time")?)?),
        })
    }
}
