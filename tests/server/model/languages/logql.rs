//! Logs as Loki's lines, and the pipelines that select, label and count them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::vectors::{Leaf, Refused, Vector};
use super::{Labels, Matcher, compare, joined, label_name, quoted};
use crate::model::rules::levels::severity;
use crate::model::rules::logs::ids;
use crate::model::rules::values::RENAMED;
use crate::model::{Model, text};
use crate::otlp::*;

pub const ERROR: &str = "__error__";

/// The labels of a stream, as far as the workload has them.
pub const STREAM_LABELS: [&str; 3] = ["service_name", "k8s_pod_name", "cloud_region"];
const LEVELS: [&str; 7] = ["unknown", "trace", "debug", "info", "warn", "error", "fatal"];

#[derive(Clone)]
pub struct Line {
    pub time: u64,
    pub text: String,
    pub stream: Labels,
    /// The stream's labels and the structured metadata.
    own: Labels,
    parsed: Labels,
}

pub struct Pipeline {
    pub matchers: Vec<Matcher>,
    pub stages: Vec<Stage>,
}

pub enum Stage {
    /// `|=` or `!=`, with `or` between the texts.
    Contains(&'static str, Vec<String>),
    /// `|~` or `!~`.
    Matches(&'static str, Regex),
    Json,
    Logfmt,
    Filter(Filter),
    Drop(Vec<&'static str>),
    Keep(Vec<&'static str>),
}

pub enum Filter {
    Text(Matcher),
    /// A label, a comparison, and a number, a duration or a size.
    Number(&'static str, &'static str, &'static str),
    /// Two filters, and the `and` or the comma between them.
    Both(Box<Filter>, &'static str, Box<Filter>),
    Either(Box<Filter>, Box<Filter>),
}

/// A range function, such as `rate`, of a pipeline's lines.
pub struct Count {
    pub function: &'static str,
    pub pipeline: Pipeline,
    pub range_ms: i64,
    pub offset_ms: i64,
}

impl Model {
    /// Every log as a line, oldest first.
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::from_iter(self.all(Signal::Logs).map(Line::of));
        lines.sort_by_key(|line| line.time);
        lines
    }
}

impl Line {
    fn of(record: &Record) -> Self {
        let log = record.log();
        let (of_stream, others): (Vec<_>, Vec<_>) = (record.resource_attributes().iter().cloned())
            .partition(|it| STREAM_LABELS.contains(&&*label_name(&it.key)));
        let mut stream = attribute_labels(&of_stream);
        stream.insert("service_name".into(), record.service().into());

        let mut own = stream.clone();
        for (name, value) in attribute_labels(&[&others, record.attributes()].concat()) {
            let is_taken = stream.contains_key(&name) || name == "trace_id" || name == "span_id";
            own.insert(if is_taken { name + "_extracted" } else { name }, value);
        }
        let unless_zero =
            |number: u64| if number == 0 { String::new() } else { number.to_string() };
        let observed = if log.time_unix_nano == 0 { 0 } else { log.observed_time_unix_nano };
        let fields = [
            ("trace_id", hex::encode(ids(log).0)),
            ("span_id", hex::encode(ids(log).1)),
            ("severity_text", log.severity_text.clone()),
            ("severity_number", unless_zero(log.severity_number as u64)),
            ("observed_timestamp", unless_zero(observed)),
            ("scope_name", record.origin.scope.clone().unwrap_or_default().name),
            ("detected_level", LEVELS[(severity(log) as usize).div_ceil(4)].into()),
        ];
        own.extend(fields.map(|(name, value)| (name.into(), value)));
        own.retain(|_, value| !value.is_empty());
        let text = log.body.as_ref().map(text).unwrap_or_default();
        Self { time: record.time(), text, stream, own, parsed: Labels::new() }
    }

    pub fn labels(&self) -> Labels {
        self.own.clone().into_iter().chain(self.parsed.clone()).collect()
    }

    /// What a filter reads for a label: if that is missing, its old or new name.
    fn get(&self, name: &str) -> &str {
        let find = |name: &str| self.parsed.get(name).or(self.own.get(name));
        let mut pairs = RENAMED.into_iter().flat_map(|(new, old)| [(new, old), (old, new)]);
        let other = || find(&label_name(pairs.find(|pair| label_name(pair.0) == name)?.1));
        find(name).or_else(other).map_or("", String::as_str)
    }

    fn add_parsed(&mut self, key: &str, value: &str) {
        let name = label_name(key);
        let name = if self.own.contains_key(&name) { name + "_extracted" } else { name };
        self.parsed.extend((!value.is_empty()).then(|| (name, value.into())));
    }

    fn add_json(&mut self, key: &str, value: &Value) {
        match value {
            Value::Object(members) => {
                members.iter().for_each(|(inner, it)| self.add_json(&format!("{key}_{inner}"), it));
            }
            Value::Array(_) | Value::Null => {}
            Value::String(text) => self.add_parsed(key, text),
            other => self.add_parsed(key, &other.to_string()),
        }
    }

    fn fail(&mut self, error: &str) {
        self.parsed.entry(ERROR.into()).or_insert(error.into());
    }

    fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.own.retain(|name, _| keeps(name));
        self.parsed.retain(|name, _| keeps(name));
    }

    /// Gives `None` if the stage drops the line.
    fn after(mut self, stage: &Stage) -> Option<Self> {
        static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"([^ "]|"[^"]*")+"#).unwrap());
        match stage {
            Stage::Contains(sign, texts) => {
                let is_found = texts.iter().any(|text| self.text.contains(text));
                (is_found == (*sign == "|=")).then_some(())?;
            }
            Stage::Matches(sign, regex) => {
                (regex.is_match(&self.text) == (*sign == "|~")).then_some(())?;
            }
            Stage::Json => match serde_json::from_str(&self.text) {
                Ok(Value::Object(all)) => all.iter().for_each(|(key, it)| self.add_json(key, it)),
                _ => self.fail("JSONParserErr"),
            },
            Stage::Logfmt if !self.text.contains('=') => {}
            Stage::Logfmt => {
                let text = self.text.clone();
                let pairs = WORD.find_iter(&text).filter_map(|word| word.as_str().split_once('='));
                pairs.for_each(|(key, value)| self.add_parsed(key, value.trim_matches('"')));
            }
            Stage::Filter(filter) => filter.holds(&mut self).then_some(())?,
            Stage::Drop(names) => self.retain(|name| !names.contains(&name)),
            Stage::Keep(names) => self.retain(|name| names.contains(&name) || name == ERROR),
        }
        Some(self)
    }
}

/// Attributes as labels. Maps are flattened, and keys that come to one name join their values.
fn attribute_labels(attributes: &[KeyValue]) -> Labels {
    let mut flat = BTreeMap::new();
    for key in attributes.iter().map(|attribute| &attribute.key) {
        match lookup(attributes, key).unwrap() {
            AnyValue { value: Some(Any::KvlistValue(map)) } => {
                let inner = attribute_labels(&map.values).into_iter();
                flat.extend(inner.map(|(name, value)| (format!("{key}_{name}"), value)));
            }
            AnyValue { value: Some(Any::DoubleValue(number)) } => {
                flat.insert(key.clone(), number.to_string());
            }
            value => drop(flat.insert(key.clone(), text(value))),
        }
    }
    let names = crate::model::group_by(flat, |(key, _)| label_name(key)).into_iter();
    names.map(|(name, all)| (name, joined(all.iter().map(|it| &it.1), ";"))).collect()
}

impl Filter {
    /// A value that is no number of the operand's kind passes, and marks its line with an error.
    fn holds(&self, line: &mut Line) -> bool {
        match self {
            Self::Text(matcher) => matcher.accepts(line.get(&matcher.name)),
            Self::Number(name, ..) if line.get(name).is_empty() => false,
            Self::Number(name, sign, operand) => {
                let (operand, kind) = quantity(operand).unwrap();
                let value = quantity(line.get(name)).filter(|(_, own)| *own == kind);
                if value.is_none() {
                    line.fail("LabelFilterErr");
                }
                value.is_none_or(|(value, _)| compare(value, sign, operand))
            }
            Self::Both(left, _, right) => left.holds(line) && right.holds(line),
            Self::Either(left, right) => left.holds(line) || right.holds(line),
        }
    }
}

/// The amount that a text such as `20ms` stands for, and its kind.
fn quantity(text: &str) -> Option<(f64, &'static str)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (factor, kind) = match unit {
        "" => (1.0, "number"),
        "ms" => (1.0, "duration"),
        "s" => (1e3, "duration"),
        "m" => (60e3, "duration"),
        "B" => (1.0, "size"),
        "KB" => (1e3, "size"),
        "KiB" => (1024.0, "size"),
        _ => return None,
    };
    Some((number.parse::<f64>().ok()? * factor, kind))
}

impl Pipeline {
    pub fn run(&self, lines: &[Line], range: Range<u64>) -> Vec<Line> {
        let selected = lines.iter().filter(|line| {
            range.contains(&line.time) && self.matchers.iter().all(|it| it.holds(&line.stream))
        });
        selected.filter_map(|line| self.stages.iter().try_fold(line.clone(), Line::after)).collect()
    }
}

impl Leaf for Count {
    type Data = [Line];

    fn at(&self, lines: &[Line], time_ms: i64) -> Result<Vector, Refused> {
        let end = time_ms - self.offset_ms;
        let [after, until] = [end - self.range_ms, end].map(|time| time as u64 * MILLISECOND);
        let mut totals = BTreeMap::<Labels, f64>::new();
        for line in self.pipeline.run(lines, after + 1..until + 1) {
            if line.parsed.contains_key(ERROR) {
                return Err(Refused);
            }
            let amount = if self.function.starts_with("bytes") { line.text.len() } else { 1 };
            *totals.entry(line.labels()).or_default() += amount as f64;
        }
        let per = if self.function.ends_with("rate") { self.range_ms as f64 / 1e3 } else { 1.0 };
        Ok(totals.into_iter().map(|(labels, total)| (labels, total / per)).collect())
    }
}

impl Display for Count {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { function, pipeline, range_ms, offset_ms } = self;
        match offset_ms {
            0 => write!(out, "{function}({pipeline} [{range_ms}ms])"),
            _ => write!(out, "{function}({pipeline} [{range_ms}ms] offset {offset_ms}ms)"),
        }
    }
}

impl Display for Pipeline {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{{{}}} {}", joined(&self.matchers, ", "), joined(&self.stages, " "))
    }
}

impl Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Contains(sign, texts) => {
                write!(out, "{sign} {}", joined(texts.iter().map(|text| quoted(text)), " or "))
            }
            Self::Matches(sign, regex) => write!(out, "{sign} {}", quoted(regex.as_str())),
            Self::Json => write!(out, "| json"),
            Self::Logfmt => write!(out, "| logfmt"),
            Self::Filter(filter) => write!(out, "| {filter}"),
            Self::Drop(names) => write!(out, "| drop {}", joined(names, ", ")),
            Self::Keep(names) => write!(out, "| keep {}", joined(names, ", ")),
        }
    }
}

impl Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(matcher) => write!(out, "{matcher}"),
            Self::Number(name, sign, operand) => write!(out, "{name} {sign} {operand}"),
            Self::Both(left, word, right) => write!(out, "{left} {word} {right}"),
            Self::Either(left, right) => write!(out, "({left} or {right})"),
        }
    }
}
