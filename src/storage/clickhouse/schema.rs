//! The tables, on one server or on a cluster. `docs/format.md` describes them.

use super::connection::Name;
use crate::model::Signal;
use crate::model::time::HOUR;

/// A log's body as searches see it. `folded` is empty where lowering ASCII is all that it takes.
pub const FOLDED_BODY: &str = "if(folded = '', lower(body), folded)";
/// All the texts that a search looks in, and the body as it was sent.
pub const SEARCHED: &str = "concat(if(folded = '', lower(body), folded), searched)";
/// When a span ended.
pub const END: &str = "toUInt64(time) + toUInt64(greatest(duration, 0))";
/// Orders rows by time and then id.
pub const POSITION: &str = "bitOr(bitShiftLeft(toUInt128(time), 64), toUInt128(id))";
/// The tables that all signals share, in an order in which their partitions can be dropped.
pub const SHARED_TABLES: [&str; 7] =
    ["traces", "throws", "summaries", "presence", "streams", "sources", "periods"];
/// The tables that views derive from the rows, and that a rebuild replaces with them.
pub const ROLLUP_TABLES: [&str; 5] = ["summaries", "presence", "traces", "throws", "periods"];

pub const SETTINGS_TABLE: &str = "settings";

pub const MARK: &str = "Cliffless";
/// Views' tables allow more parts, so that the table of rows refuses an insert before any is
/// stored.
const VIEW_TARGET_SETTINGS: &str = ", parts_to_delay_insert = 10000, parts_to_throw_insert = 30000";
const SETTINGS: &str = "fsync_after_insert = 1, fsync_part_directory = 1";

struct Table {
    name: &'static str,
    columns: String,
    /// The engine's name, without the suffix `MergeTree`.
    engine: &'static str,
    order: String,
    /// A table without a shard key is filled by views, on each shard.
    shard_key: Option<&'static str>,
}

fn rows_table(signal: Signal) -> Table {
    const IN_TRACES: &str = "trace_id FixedString(16) CODEC(ZSTD(1)),
    span_id Int64 CODEC(ZSTD(1)),
    attributes String CODEC(ZSTD(1)),
    terms Array(UInt32) CODEC(ZSTD(1)),
    exceptions Array(UInt64) CODEC(ZSTD(1)),
    INDEX by_term terms TYPE bloom_filter(0.01) GRANULARITY 1";
    let own = match signal {
        Signal::Traces => format!(
            "name LowCardinality(String) CODEC(ZSTD(1)),
    endpoint Bool CODEC(ZSTD(1)),
    error Bool CODEC(ZSTD(1)),
    duration Int64 CODEC(T64, ZSTD(1)),
    bucket UInt16 CODEC(ZSTD(1)),
    parent_id Int64 CODEC(ZSTD(1)),
    {IN_TRACES}"
        ),
        Signal::Logs => format!(
            "severity UInt8 CODEC(ZSTD(1)),
    observed_after Int64 CODEC(ZSTD(1)),
    body String CODEC(ZSTD(1)),
    folded String CODEC(ZSTD(1)),
    {IN_TRACES},
    INDEX by_id id TYPE minmax GRANULARITY 1"
        ),
        Signal::Metrics => "name LowCardinality(String) CODEC(ZSTD(1)),
    kind UInt8 CODEC(ZSTD(1)),
    recorded Bool CODEC(ZSTD(1)),
    series UInt64 CODEC(ZSTD(1)),
    start_time Int64 CODEC(Delta, ZSTD(1)),
    value Float64 CODEC(ZSTD(1)),
    low Float64 CODEC(ZSTD(1)),
    high Float64 CODEC(ZSTD(1))"
            .into(),
    };
    let columns = format!(
        "id UInt64 CODEC(Delta, ZSTD(1)),
    time Int64 CODEC(Delta, ZSTD(1)),
    stream UInt64 CODEC(ZSTD(1)),
    service LowCardinality(String) CODEC(ZSTD(1)),
    details String CODEC(ZSTD(1)),
    {own}"
    );
    let (order, shard_key) = match signal {
        Signal::Traces => ("time, id".into(), "cityHash64(trace_id)"),
        Signal::Logs => ("time, id".into(), "cityHash64(trace_id, if(empty(trace_id), id, 0))"),
        Signal::Metrics => (points_order(), "series"),
    };
    Table { name: signal.rows_name(), columns, engine: "", order, shard_key: Some(shard_key) }
}

/// The columns and indexes of a table that format 1 lacks.
pub fn added_in_format_2(table: &str) -> Vec<String> {
    let throws = ["throw_times Array(Int64) CODEC(ZSTD(1))", "throws Array(UInt64) CODEC(ZSTD(1))"];
    let own = match table {
        "spans" => [
            "weight Float64 DEFAULT 1 CODEC(ZSTD(1))".into(),
            format!("INDEX by_end ({END}) TYPE minmax GRANULARITY 1"),
        ],
        "logs" => [
            "searched String CODEC(ZSTD(1))".into(),
            format!("INDEX by_words {SEARCHED} TYPE ngrambf_v1(6, 131072, 1, 0) GRANULARITY 1"),
        ],
        "summaries" => {
            let sum = |name| format!("{name} SimpleAggregateFunction(sum, Float64)");
            return ["dropped", "dropped_errors"].map(sum).into();
        }
        _ => return Vec::new(),
    };
    throws.map(String::from).into_iter().chain(own).collect()
}

/// The sort key of `points`, by which each series' points come in the order of time and id.
fn points_order() -> String {
    format!("name, intDiv(time, {HOUR}), series, time, id")
}

fn shared_table(name: &'static str) -> Table {
    let (columns, engine, order) = match name {
        "sources" => (
            "id UInt64,\n    resource String CODEC(ZSTD(1)),\n    scope String CODEC(ZSTD(1))",
            "Replacing",
            "id",
        ),
        "streams" => (
            "id UInt64,\n    source UInt64,\n    descriptor String CODEC(ZSTD(1)),\n    attributes String CODEC(ZSTD(1))",
            "Replacing",
            "id",
        ),
        "periods" => (
            "rows SimpleAggregateFunction(sum, UInt64),
    first_id SimpleAggregateFunction(min, UInt64),
    last_id SimpleAggregateFunction(max, UInt64)",
            "Aggregating",
            "period",
        ),
        "presence" => (
            "hour Int64,\n    service LowCardinality(String),\n    name LowCardinality(String),\n    stream UInt64",
            "Replacing",
            "hour, name, service, stream",
        ),
        "traces" => ("trace UInt64,\n    second Int64 CODEC(T64, ZSTD(1))", "", "trace"),
        "throws" => (
            "time Int64 CODEC(Delta, ZSTD(1)),
    service LowCardinality(String),
    fingerprint UInt64 CODEC(ZSTD(1)),
    throw UInt64,
    trace_id FixedString(16),
    row_time Int64 CODEC(Delta, ZSTD(1)),
    id UInt64 CODEC(Delta, ZSTD(1))",
            "",
            "time",
        ),
        _ => (
            "level Int64,
    start Int64 CODEC(Delta, ZSTD(1)),
    on_edge Bool,
    service LowCardinality(String),
    name LowCardinality(String),
    endpoint Bool,
    severity UInt8,
    kind UInt8,
    recorded Bool,
    rows SimpleAggregateFunction(sum, UInt64),
    errors SimpleAggregateFunction(sum, UInt64),
    total SimpleAggregateFunction(sum, Float64),
    least SimpleAggregateFunction(min, Float64),
    most SimpleAggregateFunction(max, Float64),
    first SimpleAggregateFunction(min, Int64),
    newest SimpleAggregateFunction(max, UInt128),
    sketch SimpleAggregateFunction(sumMap, Tuple(Array(UInt16), Array(UInt64))) CODEC(ZSTD(1))",
            "Aggregating",
            "level, intDiv(start, 60 * level), name, start, on_edge, service, endpoint, severity, kind, recorded",
        ),
    };
    let columns = format!("signal Enum8('spans' = 1, 'logs' = 2, 'points' = 3),\n    {columns}");
    Table {
        name,
        columns,
        engine,
        order: order.into(),
        shard_key: ["sources", "streams"].contains(&name).then_some("id"),
    }
}

fn settings_table() -> Table {
    Table {
        name: SETTINGS_TABLE,
        columns:
            "key String,\n    version UInt64,\n    write String,\n    json String CODEC(ZSTD(1))"
                .into(),
        engine: "Replacing",
        order: "key".into(),
        shard_key: Some("cityHash64(key)"),
    }
}

/// The statements that make the tables, on one server or on `cluster`.
pub fn create_tables(database: &Name, cluster: Option<&Name>) -> Vec<String> {
    let (on, mut all) = (on_cluster(cluster), Vec::new());
    let tables = Signal::ALL.map(rows_table).into_iter().chain(SHARED_TABLES.map(shared_table));
    for Table { name, columns, engine, order, shard_key } in tables.chain([settings_table()]) {
        let partition = if SHARED_TABLES.contains(&name) { "(signal, period)" } else { "period" };
        // Settings never expire, so they have no period. Their highest version stands.
        let (period, partition, version) = match name {
            SETTINGS_TABLE => (None, "tuple()", Some("version".to_owned())),
            _ => (Some("period UInt64 CODEC(ZSTD(1))".to_owned()), partition, None),
        };
        let columns = period.into_iter().chain([columns]).chain(added_in_format_2(name));
        let columns = Vec::from_iter(columns).join(",\n    ");
        let parts = if shard_key.is_none() { VIEW_TARGET_SETTINGS } else { "" };
        let (own, database_name) = (local(name, cluster), database.as_str());
        let replica = cluster.map(|_| {
            format!("'/clickhouse/tables/{{shard}}/{database_name}/{name}', '{{replica}}'")
        });
        let arguments = match Vec::from_iter(replica.into_iter().chain(version)).join(", ") {
            none if none.is_empty() => none,
            list => format!("({list})"),
        };
        let (family, window) = match cluster {
            Some(_) => ("Replicated", ""),
            None => ("", ", non_replicated_deduplication_window = 1000"),
        };
        all.push(format!(
            "CREATE TABLE IF NOT EXISTS {database}.{own}{on} (\n    {columns}\n) \
             ENGINE = {family}{engine}MergeTree{arguments}\nPARTITION BY {partition}\nORDER BY ({order})\n\
             SETTINGS {SETTINGS}{parts}{window}\nCOMMENT '{MARK}'"
        ));
        all.extend(cluster.map(|cluster| {
            let key = shard_key.map(|key| format!(", {key}")).unwrap_or_default();
            format!(
                "CREATE TABLE IF NOT EXISTS {database}.{name}{on} AS {database}.{own}\n\
                 ENGINE = Distributed('{}', '{database_name}', '{own}'{key})\nCOMMENT '{MARK}'",
                cluster.as_str()
            )
        }));
    }
    all
}

pub fn on_cluster(cluster: Option<&Name>) -> String {
    cluster.map(|cluster| format!(" ON CLUSTER {cluster}")).unwrap_or_default()
}

/// The name of the table that holds a node's share of `table`.
pub fn local(table: &str, cluster: Option<&Name>) -> String {
    format!("{table}{}", if cluster.is_some() { "_local" } else { "" })
}
