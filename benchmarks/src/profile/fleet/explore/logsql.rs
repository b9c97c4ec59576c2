//! Writes a question in LogsQL, for VictoriaLogs or VictoriaTraces, in the form that is fastest there.

use super::ask::{Ask, Key, Match, Measure, Output, Place, Row, Test};
use super::languages::{Language, TABLE_GROUPS, limit};
use crate::probe::{Question, rfc3339};
use crate::profile::fleet::ranges::Range;
use crate::time::{Nanos, SECOND};

fn field<R: Row>(key: &Key<R>) -> String {
    format!("{:?}", Language::LogsQl.name_of(key))
}

/// Whether the peer has the key among the labels of its streams.
fn is_of_stream<R: Row>(key: &Key<R>) -> bool {
    if R::IS_SPAN {
        ["service.name", "name"].contains(&key.name)
    } else {
        key.place == Place::Resource
    }
}

fn filter<R: Row>(test: &Test<R>) -> String {
    match test {
        Test::Equal(key, value) if is_of_stream(key) => format!(r#"{{{}="{value}"}}"#, field(key)),
        Test::NotEqual(key, value) if is_of_stream(key) => {
            format!(r#"{{{}!="{value}"}}"#, field(key))
        }
        Test::Either(key, [a, b]) if is_of_stream(key) => {
            format!(r#"{{{}=~"{a}|{b}"}}"#, field(key))
        }
        // The words come first, so that only the lines which have them are parsed.
        Test::Has(Key { place: Place::Json, name, .. }) => format!("{name:?}"),
        Test::Equal(Key { place: Place::Json, .. }, value) => format!(r#""{value}""#),
        Test::Has(key) => format!("{}:*", field(key)),
        Test::Equal(key, value) => format!(r#"{}:="{value}""#, field(key)),
        Test::NotEqual(key, value) => format!(r#"-{}:="{value}""#, field(key)),
        Test::Either(key, [a, b]) => format!(r#"{}:in("{a}","{b}")"#, field(key)),
        Test::AtLeast(key, least) => format!("{}:>={least}", field(key)),
        Test::Failed if R::IS_SPAN => "status_code:=2".into(),
        Test::Failed => "severity:=ERROR".into(),
        Test::Slow(least) => format!("duration:>={least}"),
        Test::Body(Match::Words, text, _) => format!("{text:?}"),
        Test::Body(Match::Substring, text, _) => format!("~{:?}", regex::escape(text)),
        Test::Body(Match::Pattern, text, _) => format!("~{text:?}"),
    }
}

fn parser<R: Row>(test: &Test<R>) -> Option<String> {
    let (name, wanted) = match test {
        Test::Has(Key { place: Place::Json, name, .. }) => (name, "*".into()),
        Test::Equal(Key { place: Place::Json, name, .. }, value) => {
            (name, format!(r#"="{value}""#))
        }
        _ => return None,
    };
    Some(format!("| unpack_json fields ({name}) | filter {name}:{wanted}"))
}

pub fn write<R: Row>(ask: &Ask<R>, range: Range, step: Nanos) -> (Question, String) {
    let mut parts = vec![format!("_time:[{}, {})", rfc3339(range.from), rfc3339(range.to))];
    parts.extend(ask.tests.iter().map(filter).chain(ask.tests.iter().filter_map(parser)));
    let function = match ask.measure {
        Measure::Count => "count()".into(),
        Measure::P95 => "quantile(0.95, duration)".into(),
        Measure::Mean(key) => format!("avg({})", field(&key)),
    };
    let stats = |by: Vec<String>| format!("| stats by ({}) {function} value", by.join(", "));
    let top = |by| format!("{} | sort by (value desc) limit {TABLE_GROUPS}", stats(by));
    let (mut question, by) = (Question::new("/select/logsql/query"), ask.by.iter().map(field));
    match ask.output {
        Output::List => question = question.with("limit", limit::<R>()),
        Output::Table => parts.push(top(by.collect())),
        Output::Chart => {
            parts.push(stats(by.chain([format!("_time:{}s", step / SECOND)]).collect()))
        }
        Output::Patterns => parts.push(format!("| collapse_nums {}", top(vec!["_msg".into()]))),
    }
    (question.with("query", parts.join(" ")), parts[1..].join(" "))
}
