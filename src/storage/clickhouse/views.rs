//! The materialized views that fill the rollups, and the SQL that they share with queries.

use super::connection::Name;
use super::schema::{POSITION, ROLLUP_TABLES};
use crate::model::time::{HOUR, MINUTE, SECOND};
use crate::model::{Nanos, Signal};

/// The lengths of the rollups' time slices, longest first.
pub const LEVELS: [Nanos; 2] = [HOUR, MINUTE];

/// The SQL for each column that filters and rollups use. It is a constant where a signal has none.
pub struct Expressions {
    pub name: &'static str,
    pub endpoint: &'static str,
    pub severity: &'static str,
    pub kind: &'static str,
    pub recorded: &'static str,
    pub error: &'static str,
    pub weight: &'static str,
    pub amount: &'static str,
    pub low: &'static str,
    pub high: &'static str,
    pub bucket: &'static str,
}

impl Expressions {
    pub fn of(signal: Signal) -> Self {
        let none = Self {
            name: "''",
            endpoint: "false",
            severity: "toUInt8(0)",
            kind: "toUInt8(0)",
            recorded: "true",
            error: "false",
            weight: "toFloat64(1)",
            amount: "toFloat64(0)",
            low: "inf",
            high: "-inf",
            bucket: "toUInt16(0)",
        };
        match signal {
            Signal::Traces => Self {
                name: "name",
                endpoint: "endpoint",
                error: "error",
                weight: "weight",
                amount: "weight * greatest(duration, 0)",
                bucket: "bucket",
                ..none
            },
            Signal::Logs => Self { severity: "severity", ..none },
            Signal::Metrics => Self {
                name: "name",
                kind: "kind",
                recorded: "recorded",
                amount: "value",
                low: "if(kind >= 2, low, if(isNaN(value), inf, value))",
                high: "if(kind >= 2, high, if(isNaN(value), -inf, value))",
                ..none
            },
        }
    }

    /// The select list that aggregates rows which are also grouped by their duration's bucket, `b`.
    /// A sketch is built many times faster from such groups than from rows.
    pub fn measures(&self) -> String {
        let Self { error, weight, amount, low, high, bucket, .. } = self;
        format!(
            "count() AS n, countIf({error}) AS e, sum({amount}) AS t, min({low}) AS l, max({high}) AS h, \
             sum({weight} - 1) AS d, sumIf({weight} - 1, {error}) AS de, sum(toUInt64({weight} + 0.5)) AS w, \
             min(time) AS f, max({POSITION}) AS p, {bucket} AS b"
        )
    }
}

/// A sketch of durations, from groups of [`Expressions::measures`].
pub const SKETCH: &str = "sumMap([b], [w])";
pub const NO_SKETCH: &str = "(emptyArrayUInt16(), emptyArrayUInt64())";

/// The materialized views over the table `rows`: each one's name, target table and query.
pub fn views(signal: Signal, rows: &str) -> Vec<(&'static str, &'static str, String)> {
    let derived @ Expressions { name, endpoint, severity, kind, recorded, .. } =
        Expressions::of(signal);
    let select = |columns: &str, from: &str| {
        format!(
            "SELECT '{}' AS signal, period, {columns}\nFROM {from}\nGROUP BY ALL",
            signal.rows_name()
        )
    };
    let minutes = format!(
        "(\n    SELECT period, time - time % {MINUTE} AS minute, time = minute AS on_minute, service,\n    \
         {name} AS name, {endpoint} AS endpoint, {severity} AS severity, {kind} AS kind, {recorded} AS recorded,\n    \
         {}\n    FROM {rows} GROUP BY ALL\n)",
        derived.measures()
    );
    let (summaries, sketch) =
        if signal == Signal::Traces { ("durations", SKETCH) } else { ("summaries", NO_SKETCH) };
    let rollup = format!(
        "arrayJoin({LEVELS:?}::Array(Int64)) AS level, minute - minute % level AS start,\n    \
         on_minute AND minute = start AS on_edge, service, name, endpoint, severity, kind, recorded,\n    \
         sum(n) AS rows, sum(e) AS errors, sum(t) AS total, min(l) AS least, max(h) AS most, \
         sum(d) AS dropped, sum(de) AS dropped_errors, min(f) AS first, max(p) AS newest, {sketch} AS sketch"
    );
    let mut views = vec![
        (
            "periods",
            "periods",
            select("count() AS rows, min(id) AS first_id, max(id) AS last_id", rows),
        ),
        (
            "presence",
            "presence",
            select(&format!("intDiv(time, {HOUR}) AS hour, service, {name} AS name, stream"), rows),
        ),
        (summaries, "summaries", select(&rollup, &minutes)),
    ];
    if signal != Signal::Metrics {
        let throws = format!(
            "SELECT '{}' AS signal, period, thrown_at AS time, service, fingerprint, throw, trace_id, row_time, id\n\
             FROM (SELECT period, service, trace_id, time AS row_time, id, exceptions, throw_times, throws FROM {rows} WHERE notEmpty(throws))\n\
             ARRAY JOIN exceptions AS fingerprint, throw_times AS thrown_at, throws AS throw",
            signal.rows_name()
        );
        let traces = format!("cityHash64(trace_id) AS trace, intDiv(time, {SECOND}) AS second");
        let traces = select(&traces, &format!("{rows} WHERE notEmpty(trace_id)"));
        views.extend([("throws", "throws", throws), ("traces", "traces", traces)]);
    }
    views
}

/// The statements that make an empty table `name` like that of a signal's rows, with views and
/// rollups of its own, whose names begin with `name`.
pub fn staging_statements(database: &Name, signal: Signal, name: &str) -> Vec<String> {
    let staged = format!("{database}.{name}");
    let rows = format!("CREATE TABLE {staged} AS {database}.{}", signal.rows_name());
    let rollups = ROLLUP_TABLES.map(|it| format!("CREATE TABLE {staged}_{it} AS {database}.{it}"));
    let views = views(signal, &staged).into_iter().filter(|(_, to, _)| ROLLUP_TABLES.contains(to));
    let views = views.map(|(view, to, query)| {
        format!("CREATE MATERIALIZED VIEW {staged}_to_{view} TO {staged}_{to} AS\n{query}")
    });
    [rows].into_iter().chain(rollups).chain(views).collect()
}
