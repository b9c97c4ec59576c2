//! PromQL, LogQL and TraceQL, as `docs/grafana.md` describes them.
//!
//! A query is a tree that prints as its text and works out its own answer, so nothing is parsed.

pub mod logql;
pub mod promql;
pub mod traceql;
pub mod vectors;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use regex::Regex;

/// A set of labels. None has an empty value.
pub type Labels = BTreeMap<String, String>;

pub const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

/// A test of a label's whole value, by `=`, `!=`, `=~` or `!~`.
#[derive(Clone)]
pub struct Matcher {
    pub name: String,
    sign: &'static str,
    operand: String,
    pattern: Option<Regex>,
}

impl Matcher {
    pub fn new(name: &str, sign: &'static str, operand: &str) -> Self {
        let pattern =
            sign.ends_with('~').then(|| Regex::new(&format!("^(?s:{operand})$")).unwrap());
        Self { name: name.into(), sign, operand: operand.into(), pattern }
    }

    fn accepts(&self, value: &str) -> bool {
        let matches = self.pattern.as_ref().map_or(value == self.operand, |it| it.is_match(value));
        matches != self.sign.starts_with('!')
    }

    fn holds(&self, labels: &Labels) -> bool {
        self.accepts(label(labels, &self.name))
    }
}

impl Display for Matcher {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}{}", self.name, self.sign, quoted(&self.operand))
    }
}

/// The value of a label, which is empty if it is absent.
pub fn label<'a>(labels: &'a Labels, name: &str) -> &'a str {
    labels.get(name).map_or("", String::as_str)
}

fn label_name(key: &str) -> String {
    key.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

fn compare<T: PartialOrd>(left: T, sign: &str, right: T) -> bool {
    match sign {
        "=" | "==" => left == right,
        "!=" => left != right,
        "<" => left < right,
        "<=" => left <= right,
        ">" => left > right,
        ">=" => left >= right,
        _ => panic!("no comparison {sign}"),
    }
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

pub(super) fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}
