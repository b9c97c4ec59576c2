//! Reads an answer in any language, and holds it to the tally.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use serde_json::Value;

use super::ask::{Ask, Measure, Output, Place, Row};
use super::languages::{Language, TABLE_GROUPS, limit};
use crate::probe::{SUM_ERROR, list, near, same};
use crate::profile::fleet::spans::durations;
use crate::time::{MILLISECOND, Nanos};

/// How far a peer's total may be off. It files a span under its end, and does not search a map.
const PEER_ERROR: f64 = 0.25;

/// Values by their labels and by the start of their step in milliseconds, which is 0 in a table.
type Values = BTreeMap<(Vec<String>, u64), f64>;

pub enum Expected {
    /// What a list shows of its newest rows, newest first.
    Newest(Vec<u128>),
    Values(Values),
}

pub fn check<R: Row>(
    (ask, step): (&Ask<R>, Nanos),
    language: Language,
    body: &Value,
    expected: &Expected,
) -> Result<()> {
    let expected = match expected {
        Expected::Newest(newest) => return check_list::<R>(language, body, newest),
        Expected::Values(values) => values,
    };
    let got = read(ask, language, body, step)?;
    let (mut own, mut right) = (descending(&got), descending(expected));
    if ask.output != Output::Chart {
        right.truncate(if ask.output == Output::Table { TABLE_GROUPS } else { 1 });
        own.truncate(if ask.output == Output::Table { usize::MAX } else { 1 });
    }
    if language == Language::LogsQl || ask.output == Output::Patterns {
        // An id without a digit is no variable, so a few bodies make patterns of their own.
        let (own, right): (f64, f64) = (own.iter().sum(), right.iter().sum());
        let error = if language == Language::LogsQl { PEER_ERROR } else { 0.01 };
        ensure!((own - right).abs() <= error * right + 1.0, "the total is {own}, not {right}");
        return Ok(());
    }
    let error = if matches!(ask.measure, Measure::P95) { durations::ERROR } else { SUM_ERROR };
    same("the number of values", own.len(), right.len())?;
    for (key, value) in &got {
        near(
            format_args!("{key:?}"),
            &(*value).into(),
            expected.get(key).copied().unwrap_or(0.0),
            error,
        )?;
    }
    own.into_iter()
        .zip(right)
        .try_for_each(|(own, right)| near("a ranked value", &own.into(), right, error))
}

fn descending(values: &Values) -> Vec<f64> {
    let mut all = Vec::from_iter(values.values().copied());
    all.sort_unstable_by(|a, b| b.total_cmp(a));
    all
}

fn check_list<R: Row>(language: Language, body: &Value, newest: &[u128]) -> Result<()> {
    let trace_id = |id: &Value| u128::from_str_radix(id.as_str()?, 16).ok();
    let got: Option<Vec<u128>> = match language {
        Language::LogsQl => {
            let (got, right) = (list(body, "lines")?.len(), newest.len().min(limit::<R>()));
            let is_near = got.abs_diff(right) as f64 <= PEER_ERROR * right as f64 + 1.0;
            ensure!(is_near, "the list has {got} rows, not {right}");
            return Ok(());
        }
        Language::Api if R::IS_SPAN => {
            list(body, "traces")?.iter().map(|it| trace_id(&it["trace_id"])).collect()
        }
        Language::TraceQl => {
            list(body, "traces")?.iter().map(|it| trace_id(&it["traceID"])).collect()
        }
        Language::Api => {
            list(body, "logs")?.iter().map(|it| time(&it["time"]).map(u128::from)).collect()
        }
        Language::LogQl => {
            let streams = list(&body["data"], "result")?.iter();
            let lines = streams.filter_map(|stream| stream["values"].as_array()).flatten();
            lines.map(|line| line[0].as_str()?.parse().ok()).collect()
        }
    };
    let mut got = got.context("a row is malformed")?;
    if R::IS_SPAN {
        // A trace that began before the range may be listed too, if it ran into it.
        let newest = BTreeSet::from_iter(newest);
        let (known, right) = (got.iter().filter(|id| newest.contains(id)).count(), newest.len());
        ensure!(got.len() <= known + 2, "{} traces do not match", got.len() - known);
        return same("the number of traces", known, right.min(limit::<R>()));
    }
    got.sort_unstable_by(|a, b| b.cmp(a));
    same("the logs' times", &got[..], &newest[..newest.len().min(limit::<R>())])
}

fn time(text: &Value) -> Option<Nanos> {
    Some(DateTime::parse_from_rfc3339(text.as_str()?).ok()?.timestamp_nanos_opt()? as Nanos)
}

fn number(value: &Value) -> Result<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    number.with_context(|| format!("{value} is no number"))
}

fn read<R: Row>(ask: &Ask<R>, language: Language, body: &Value, step: Nanos) -> Result<Values> {
    let (names, is_chart) = (language.names_of(&ask.by), ask.output == Output::Chart);
    let labels = |labels: &Value| {
        let text =
            |(key, name): (&super::ask::Key<R>, &String)| match labels[name].as_str().unwrap_or("")
            {
                level if key.place == Place::Intrinsic && !R::IS_SPAN => level.to_uppercase(),
                text => text.into(),
            };
        Vec::from_iter(ask.by.iter().zip(&names).map(text))
    };
    let (mut values, is_duration) = (Values::new(), matches!(ask.measure, Measure::P95));
    let mut add = |labels: &Vec<String>, time: f64, value: f64| {
        values.insert((labels.clone(), if is_chart { time as u64 } else { 0 }), value);
    };
    match language {
        Language::Api if ask.output == Output::Patterns => {
            for it in list(body, "patterns")? {
                add(&vec![it["pattern"].to_string()], 0.0, number(&it["count"])?);
            }
        }
        Language::Api => {
            for group in list(body, "groups")? {
                let (labels, whole) =
                    (labels(&group["labels"]), [serde_json::json!([0, group["value"]])]);
                for point in if is_chart { list(group, "points")? } else { &whole } {
                    add(&labels, number(&point[0])?, number(&point[1])?);
                }
            }
        }
        Language::LogQl => {
            for series in list(&body["data"], "result")? {
                let (labels, only) =
                    (labels(&series["metric"]), std::slice::from_ref(&series["value"]));
                for sample in if is_chart { list(series, "values")? } else { only } {
                    add(
                        &labels,
                        number(&sample[0])? * 1e3 - (step / MILLISECOND) as f64,
                        number(&sample[1])?,
                    );
                }
            }
        }
        Language::TraceQl => {
            for series in list(body, "series")? {
                let pair = |it: &Value| {
                    Some((
                        it["key"].as_str()?.to_owned(),
                        it["value"]["stringValue"].as_str().filter(|it| *it != "nil")?.to_owned(),
                    ))
                };
                let labels = labels(&list(series, "labels")?.iter().filter_map(pair).collect());
                for sample in list(series, "samples")? {
                    let unit = if is_duration { 1e3 } else { 1.0 };
                    add(&labels, number(&sample["timestampMs"])?, unit * number(&sample["value"])?);
                }
            }
        }
        Language::LogsQl => {
            // Only the total is checked, so the lines are merely told apart.
            for (index, line) in list(body, "lines")?.iter().enumerate() {
                let unit = if is_duration { 1e-6 } else { 1.0 };
                add(&vec![index.to_string()], 0.0, unit * number(&line["value"])?);
            }
        }
    }
    Ok(values)
}
