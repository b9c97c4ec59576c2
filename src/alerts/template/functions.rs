//! The functions that Prometheus gives to templates.

use std::cell::RefCell;
use std::collections::HashMap;

use gtmpl_ng::{Func, FuncError, Number, Value};
use regex::Regex;

use super::{VALUE_BYTES_MAX, numbers};
use crate::alerts::alert::LabelSet;
use crate::model::time::SECOND;
use crate::query;

/// The most queries that one rendering may ask.
const QUERIES_MAX: usize = 8;

type Outcome = Result<Value, FuncError>;
type Samples = Result<Vec<(LabelSet, f64)>, String>;

pub const ALL: &[(&str, Func)] = &[
    ("humanize", |all| Ok(numbers::metric(number(all)?).into())),
    ("humanize1024", |all| Ok(numbers::binary(number(all)?).into())),
    ("humanizeDuration", |all| Ok(numbers::duration(number(all)?).into())),
    ("humanizePercentage", |all| Ok(numbers::percentage(number(all)?).into())),
    ("humanizeTimestamp", |all| Ok(numbers::timestamp(number(all)?).into())),
    ("parseDuration", parse_duration),
    ("toUpper", |all| texts(all).map(|[text]| text.to_uppercase().into())),
    ("toLower", |all| texts(all).map(|[text]| text.to_lowercase().into())),
    ("title", title),
    ("safeHtml", |all| texts(all).map(|[text]| text.into())),
    ("urlQueryEscape", |all| texts(all).map(|[text]| escape(text).into())),
    ("match", |all| {
        texts(all).and_then(|[pattern, text]| Ok(regex(pattern)?.is_match(text).into()))
    }),
    ("reReplaceAll", replace_all),
    ("stripPort", |all| texts(all).map(|[address]| split_port(address).0.into())),
    ("stripDomain", strip_domain),
    ("graphLink", |all| {
        texts(all).map(|[expr]| format!("/#/alerts/rule?expr={}", escape(expr)).into())
    }),
    ("tableLink", |all| {
        texts(all).map(|[expr]| format!("/#/alerts/rule?expr={}", escape(expr)).into())
    }),
    ("externalURL", |_| Ok(ANSWERS.with_borrow(|answers| answers.external_url.clone()).into())),
    ("args", |all| {
        Ok(Value::Map((0..).map(|index| format!("arg{index}")).zip(all.iter().cloned()).collect()))
    }),
    ("query", ask),
    ("first", |all| {
        list(all)?
            .first()
            .cloned()
            .ok_or_else(|| fault("first() called on vector with no elements"))
    }),
    ("value", |all| Ok(field(all.last(), "Value").cloned().unwrap_or(Value::NoValue))),
    ("label", |all| Ok(label(all.last(), all.first()).into())),
    ("sortByLabel", sort_by_label),
];

/// What a rule's templates can look up beyond their own series.
pub struct Lookup<'a> {
    pub external_url: &'a str,
    /// Runs an instant query at the time of the evaluation.
    pub query: &'a dyn Fn(&str) -> Samples,
}

/// A template's functions cannot borrow, so they find their answers here, or leave their question.
#[derive(Default)]
struct Answers {
    external_url: String,
    known: HashMap<String, Samples>,
    wanted: Option<String>,
}

thread_local! {
    static ANSWERS: RefCell<Answers> = RefCell::default();
}

impl Lookup<'_> {
    /// Calls `render` again after each query that it asks, until it has all its answers.
    pub(super) fn answering(
        &self,
        render: impl Fn() -> Result<String, String>,
    ) -> Result<String, String> {
        ANSWERS.set(Answers { external_url: self.external_url.into(), ..Answers::default() });
        let mut outcome = render();
        for _ in 0..QUERIES_MAX {
            let Some(wanted) = ANSWERS.with_borrow_mut(|answers| answers.wanted.take()) else {
                break;
            };
            let samples = (self.query)(&wanted);
            ANSWERS.with_borrow_mut(|answers| answers.known.insert(wanted, samples));
            outcome = render();
        }
        ANSWERS.take();
        outcome
    }
}

fn ask(arguments: &[Value]) -> Outcome {
    let [text] = texts(arguments)?;
    ANSWERS.with_borrow_mut(|answers| match answers.known.get(text) {
        Some(Ok(all)) => Ok(Value::Array(
            all.iter().map(|(labels, value)| Value::Map(sample(labels, *value))).collect(),
        )),
        Some(Err(cause)) => Err(fault(cause)),
        None => {
            answers.wanted = Some(text.into());
            Err(fault(format!("only a rule's template may ask queries, and at most {QUERIES_MAX}")))
        }
    })
}

fn fault(message: impl ToString) -> FuncError {
    FuncError::Generic(message.to_string())
}

fn text(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => Some(text),
        Value::NoValue => Some(""),
        _ => None,
    }
}

fn texts<const N: usize>(arguments: &[Value]) -> Result<[&str; N], FuncError> {
    let all = arguments.iter().map(text).collect::<Option<Vec<_>>>();
    all.and_then(|all| all.try_into().ok())
        .ok_or_else(|| fault(format!("expected {N} texts as arguments")))
}

fn number(arguments: &[Value]) -> Result<f64, FuncError> {
    let number = match arguments {
        [Value::Number(number)] => number.as_f64().or(number.as_i64().map(|it| it as f64)),
        [Value::String(text)] => text.parse().ok(),
        _ => None,
    };
    number.ok_or_else(|| fault("expected one number as the argument"))
}

fn list(arguments: &[Value]) -> Result<&[Value], FuncError> {
    match arguments.last() {
        Some(Value::Array(items)) => Ok(items),
        _ => Err(fault("expected the result of a query")),
    }
}

fn field<'a>(map: Option<&'a Value>, name: &str) -> Option<&'a Value> {
    if let Value::Map(fields) = map? { fields.get(name) } else { None }
}

fn label<'a>(sample: Option<&'a Value>, name: Option<&Value>) -> &'a str {
    field(field(sample, "Labels"), name.and_then(text).unwrap_or_default())
        .and_then(text)
        .unwrap_or_default()
}

fn sort_by_label(arguments: &[Value]) -> Outcome {
    let mut all = list(arguments)?.to_vec();
    all.sort_by_cached_key(|sample| label(Some(sample), arguments.first()).to_owned());
    Ok(Value::Array(all))
}

fn regex(pattern: &str) -> Result<Regex, FuncError> {
    regex::RegexBuilder::new(pattern).size_limit(1 << 20).build().map_err(fault)
}

fn replace_all(arguments: &[Value]) -> Outcome {
    let [pattern, with, text] = texts(arguments)?;
    let pattern = regex(pattern)?;
    let (matches, groups) = (pattern.find_iter(text).count(), with.matches('$').count());
    if matches * with.len() + groups * text.len() > VALUE_BYTES_MAX {
        return Err(fault("the result of reReplaceAll would be too long"));
    }
    Ok(pattern.replace_all(text, with).into())
}

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn parse_duration(arguments: &[Value]) -> Outcome {
    let [text] = texts(arguments)?;
    let nanos = query::duration(text).ok_or_else(|| fault("expected a duration such as 5m"))?;
    Ok(Value::Number(Number::float(nanos as f64 / SECOND as f64)))
}

fn title(arguments: &[Value]) -> Outcome {
    let [text] = texts(arguments)?;
    let words = text.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let capitalized = words.flat_map(|word| {
        word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1))
    });
    Ok(String::from_iter(capitalized).into())
}

/// Splits an address into its host, and its port if it has one.
fn split_port(address: &str) -> (&str, Option<&str>) {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            (host.trim_matches(['[', ']']), Some(port))
        }
        _ => (address, None),
    }
}

fn strip_domain(arguments: &[Value]) -> Outcome {
    let [address] = texts(arguments)?;
    let (host, port) = split_port(address);
    if host.parse::<std::net::IpAddr>().is_ok() {
        return Ok(address.into());
    }
    Ok(Vec::from_iter(host.split('.').take(1).chain(port)).join(":").into())
}

/// A series' labels and value, as templates see them.
pub fn sample(labels: &LabelSet, value: f64) -> HashMap<String, Value> {
    let labels = labels.iter().map(|(name, value)| (name.clone(), value.into())).collect();
    HashMap::from([
        ("Labels".into(), Value::Map(labels)),
        ("Value".into(), Value::Number(Number::float(value))),
    ])
}
