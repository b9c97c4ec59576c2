//! Writes a question for the API, in LogQL or in TraceQL. Each gives the question and its short form,
//! unless the language cannot express it.

use super::ask::{Ask, Key, Match, Measure, Output, Place, Row, Test, Value};
use crate::probe::Question;
use crate::profile::fleet::ranges::Range;
use crate::time::{MILLISECOND, Nanos, SECOND};

/// How many groups a table has, and the most that a chart has.
pub const TABLE_GROUPS: usize = 10;
const CHART_GROUPS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Api,
    LogQl,
    TraceQl,
    /// The peers' language.
    LogsQl,
}

/// How many traces or logs a list has.
pub fn limit<R: Row>() -> usize {
    if R::IS_SPAN { 20 } else { 100 }
}

impl Language {
    pub fn name_of<R: Row>(self, key: &Key<R>) -> String {
        match (self, key.place, key.name) {
            (Self::Api, _, "service.name") => "service".into(),
            (Self::LogQl, Place::Intrinsic, _) => "detected_level".into(),
            (Self::LogQl, _, name) => name.replace('.', "_"),
            (Self::TraceQl, Place::Resource, name) => format!("resource.{name}"),
            (Self::TraceQl, Place::Record, name) => format!("span.{name}"),
            (Self::LogsQl, Place::Resource, name) if R::IS_SPAN => format!("resource_attr:{name}"),
            (Self::LogsQl, Place::Record, name) if R::IS_SPAN => format!("span_attr:{name}"),
            (.., name) => name.into(),
        }
    }

    pub fn names_of<R: Row>(self, keys: &[Key<R>]) -> Vec<String> {
        keys.iter().map(|key| self.name_of(key)).collect()
    }
}

pub fn api<R: Row>(ask: &Ask<R>, range: Range, step: Nanos) -> Option<(Question, String)> {
    let mut question = Question::new(match ask.output {
        Output::List if R::IS_SPAN => "traces",
        Output::List => "logs",
        Output::Patterns => "logs/patterns",
        Output::Table | Output::Chart => "aggregate",
    });
    for test in &ask.tests {
        let (name, value) = match test {
            Test::Has(key) => ("attr", key.name.into()),
            Test::Equal(key, value) if key.place == Place::Intrinsic => ("name", value.to_string()),
            Test::Equal(Key { name: "service.name", .. }, value) => ("service", value.to_string()),
            Test::Equal(key, value) => ("attr", format!("{}={value}", key.name)),
            // In a list of traces, `!=` is about the whole trace.
            Test::NotEqual(..) if question.route == "traces" => return None,
            Test::NotEqual(key, value) => ("attr", format!("{}!={value}", key.name)),
            Test::Either(..) => return None,
            Test::AtLeast(key, least) => ("attr", format!("{}>={least}", key.name)),
            Test::Failed if R::IS_SPAN => ("status", "error".into()),
            Test::Failed => ("min_severity", "error".into()),
            Test::Slow(least) => ("min_duration", format!("{}ms", least / MILLISECOND)),
            Test::Body(Match::Substring, text, _) => ("q", text.clone()),
            Test::Body(.., regex) => ("search", format!("/{}/", pattern_of(regex))),
        };
        question = question.with(name, value);
    }
    if question.route == "aggregate" {
        question = question.with("signal", if R::IS_SPAN { "traces" } else { "logs" });
        question.params.extend(ask.by.iter().map(|key| ("by".into(), Language::Api.name_of(key))));
    }
    question = match ask.measure {
        Measure::Count => question,
        Measure::P95 => question.with("measure", "p95"),
        Measure::Mean(key) => question.with("measure", "avg").with("of", key.name),
    };
    if ask.output == Output::Chart {
        question = question.with("step", format_args!("{}s", step / SECOND));
    }
    let shown = question.params.iter().filter(|(name, _)| name != "signal");
    let shown = Vec::from_iter(shown.map(|(name, value)| format!("{name}={value}")));
    let shown = format!("{}?{}", question.route, shown.join("&"));
    question = match ask.output {
        Output::List => question.with("limit", limit::<R>()),
        Output::Chart => question.with("top", CHART_GROUPS),
        Output::Table | Output::Patterns => {
            question.with("top", TABLE_GROUPS).with("points", false)
        }
    };
    Some((question.during(range.from, range.to), shown))
}

/// A test's pattern, as a user would type it.
fn pattern_of(regex: &regex::bytes::Regex) -> &str {
    regex.as_str().trim_start_matches("(?-u)")
}

pub fn logql<R: Row>(ask: &Ask<R>, range: Range, step: Nanos) -> Option<(Question, String)> {
    const INDEXED: [&str; 3] = ["service.name", "cloud.availability_zone", "k8s.pod.name"];
    let (mut matchers, mut stages) = (Vec::new(), String::new());
    for test in &ask.tests {
        let (key, condition) = match test {
            Test::Has(key) => (key, r#"!="""#.into()),
            Test::Equal(key, value) => (key, format!(r#"="{value}""#)),
            Test::NotEqual(key, value) => (key, format!(r#"!="{value}""#)),
            Test::Either(key, [a, b]) => (key, format!(r#"=~"{a}|{b}""#)),
            Test::AtLeast(key, least) => (key, format!(">={least}")),
            Test::Slow(_) => return None,
            Test::Failed => {
                stages += r#" | detected_level="error""#;
                continue;
            }
            Test::Body(Match::Substring, text, _) => {
                stages += &format!(" |= {text:?}");
                continue;
            }
            Test::Body(.., regex) => {
                stages += &format!(" |~ {:?}", pattern_of(regex));
                continue;
            }
        };
        let condition = Language::LogQl.name_of(key) + &condition;
        match key.place {
            _ if INDEXED.contains(&key.name) => matchers.push(condition),
            Place::Map | Place::Json => stages += &format!(" | json | {condition}"),
            _ => stages += &format!(" | {condition}"),
        }
    }
    if matchers.iter().all(|matcher| matcher.contains("!=")) {
        matchers.push(r#"service_name=~".+""#.into());
    }
    let lines = format!("{{{}}}{stages}", matchers.join(", "));
    let by = Language::LogQl.names_of(&ask.by).join(", ");
    let count = |width: &str| format!("sum by ({by}) (count_over_time({lines} [{width}]))");
    let (seconds, Range { from, to, .. }) = (|length| format!("{}s", length / SECOND), range);
    let during =
        |from| Question::new("/loki/loki/api/v1/query_range").with("start", from).with("end", to);
    let (question, query) = match (ask.output, ask.measure) {
        (Output::List, _) => (during(from).with("limit", limit::<R>()), lines.clone()),
        (Output::Chart, Measure::Count) => {
            (during(from + step).with("step", seconds(step)), count(&seconds(step)))
        }
        (Output::Table, Measure::Count) => {
            let top = |width: &str| format!("topk({TABLE_GROUPS}, {})", count(width));
            let question = Question::new("/loki/loki/api/v1/query").with("time", to);
            return Some((question.with("query", top(&seconds(to - from))), top("…")));
        }
        _ => return None,
    };
    Some((question.with("query", &query), query))
}

pub fn traceql<R: Row>(ask: &Ask<R>, range: Range, step: Nanos) -> Option<(Question, String)> {
    let compare = |key: &Key<R>, operator, value: Value| {
        let value = value.number().map_or_else(|| format!("\"{value}\""), |it| it.to_string());
        format!("{} {operator} {value}", Language::TraceQl.name_of(key))
    };
    let condition = |test: &Test<R>| {
        Some(match test {
            Test::Has(key) => format!("{} != nil", Language::TraceQl.name_of(key)),
            Test::Equal(key, value) => compare(key, "=", *value),
            Test::NotEqual(key, value) => compare(key, "!=", *value),
            Test::Either(key, [a, b]) => {
                format!("({} || {})", compare(key, "=", *a), compare(key, "=", *b))
            }
            Test::AtLeast(key, least) => compare(key, ">=", Value::Number("", *least)),
            Test::Failed => "status = error".into(),
            Test::Slow(least) => format!("duration >= {}ms", least / MILLISECOND),
            Test::Body(..) => return None,
        })
    };
    let spans = ask.tests.iter().map(condition).collect::<Option<Vec<_>>>()?.join(" && ");
    let (spans, by) = (format!("{{ {spans} }}"), Language::TraceQl.names_of(&ask.by).join(", "));
    let by = if by.is_empty() { by } else { format!(" by ({by})") };
    let (from, to) = (range.from / SECOND, range.to / SECOND);
    let chart = Question::new("/tempo/api/metrics/query_range").with("end", to);
    let chart = chart.with("step", format_args!("{}s", step / SECOND));
    let (question, query) = match (ask.output, ask.measure) {
        // A search includes the whole of its last second.
        (Output::List, _) => (
            Question::new("/tempo/api/search").with("end", to - 1).with("limit", limit::<R>()),
            spans,
        ),
        (Output::Chart, Measure::Count) => (chart, format!("{spans} | count_over_time(){by}")),
        (Output::Chart, Measure::P95) => {
            (chart, format!("{spans} | quantile_over_time(duration, .95){by}"))
        }
        _ => return None,
    };
    Some((question.with("start", from).with("q", &query), query))
}
