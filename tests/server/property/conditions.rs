//! Random `attr` conditions and `search` terms, made from what a record holds.

use rand::prelude::*;
use regex::Regex;

use super::workload::Choices;
use crate::model::rules::logs::logfmt;
use crate::model::rules::values::{SCOPE_KEYS, elements, fields, other_name};
use crate::model::{Condition, Term, text};
use crate::otlp::build::any;
use crate::otlp::*;

pub fn condition(rng: &mut SmallRng, record: &Record) -> Condition {
    let mut condition = plain_condition(rng, fields(record));
    let Condition { operator, operand, .. } = &mut condition;
    if !operator.is_empty() && !operand.contains(['"', '\\']) && rng.one_in(4) {
        *operand = format!("\"{operand}\"");
    }
    *operator = match *operator {
        // Spaces at the value's own ends could not be told from those around the operator.
        plain if operand.trim() != operand => plain,
        "=" => rng.pick(&["=", "=", "==", " = "]),
        "!=" => rng.pick(&["!=", " != "]),
        ">=" => rng.pick(&[">=", " >= "]),
        other => other,
    };
    condition
}

fn plain_condition(rng: &mut SmallRng, fields: Vec<(String, AnyValue)>) -> Condition {
    let others = [("absent".into(), any(1)), (rng.pick(&SCOPE_KEYS).into(), any("library"))];
    let own = fields.choose(rng).filter(|_| !rng.one_in(10)).cloned();
    let (key, whole) = own.unwrap_or_else(|| rng.pick(&others));
    let key = other_name(&key).filter(|_| rng.random()).map_or(key, String::from);
    let element = rng.pick(&elements(whole.clone()));
    let operand = text(&rng.pick(&[whole, element]));
    let is_number = operand.len() < 17 && operand.parse::<f64>().is_ok();
    let operator = match is_number {
        true => rng.pick(&["=", "!=", "<", "<=", ">", ">="]),
        false => rng.pick(&["", "=", "=", "!="]),
    };
    Condition { key, operator, operand: if operator.is_empty() { String::new() } else { operand } }
}

/// A term that the log is likely to meet, or that it is likely not to.
pub fn term(rng: &mut SmallRng, record: &Record) -> Term {
    const TEXTS: [&str; 12] = [
        "PAYMENT",
        "declined",
        "payment declined",
        "declined red",
        "red payment",
        "100%",
        "a_b",
        "C:\\tmp",
        "été",
        "zoË",
        "région",
        "failed after",
    ];
    const PATTERNS: [&str; 4] = [r"pay\w+\sDECL", "a.b", "жук|Zoë", r"after\s1\d"];
    let term = match rng.random_range(0..10) {
        0..3 => Term::Text(rng.pick(&TEXTS).into()),
        3 => Term::Text(text(lookup(record.attributes(), "request.id").unwrap())[2..].into()),
        4 => Term::Pattern(Regex::new(&format!("(?i){}", rng.pick(&PATTERNS))).unwrap()),
        5 | 6 => whole_words(rng, record),
        _ => condition_term(rng, record),
    };
    if rng.one_in(4) { Term::Not(Box::new(term)) } else { term }
}

/// A pattern of whole words of the body, numbers or addresses, which the index can look up.
fn whole_words(rng: &mut SmallRng, record: &Record) -> Term {
    let body = record.log().body.as_ref().map(text).unwrap_or_default();
    let words = body.split(|sign: char| !sign.is_ascii_alphanumeric() && sign != '.');
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()).chain(["7"]));
    let word = |rng: &mut SmallRng| regex::escape(rng.pick(&words));
    let pattern = if rng.one_in(3) { format!("({}|{})", word(rng), word(rng)) } else { word(rng) };
    Term::Pattern(Regex::new(&format!(r"(?i)(?-u:\b){pattern}(?-u:\b)")).unwrap())
}

fn condition_term(rng: &mut SmallRng, record: &Record) -> Term {
    let is_writable = |it: &Condition| {
        !it.operator.is_empty()
            && !it.key.contains('=')
            && !it.operand.is_empty()
            && !it.operand.contains(['"', '\\', '\n'])
    };
    let fields = [fields(record), logfmt(record.log()), logfmt(record.log())].concat();
    let mut conditions = std::iter::repeat_with(|| plain_condition(rng, fields.clone()));
    let mut condition = conditions.find(is_writable).unwrap();
    if condition.operand.contains(' ') {
        condition.operand = format!("\"{}\"", condition.operand);
    }
    Term::Condition(condition)
}
