//! ClickHouse's tables of format 1 are migrated, and their rows are rebuilt.

use std::sync::Arc;

use super::rules::{answers, assert_answers, fixture, left_to_rebuild};
use super::{directory_of, requests_in};
use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

/// What each revision of the rules adds to a period's key.
const REVISION: u64 = 1_000_000_000_000;

/// Format 1's columns, with those that the rules derive set to what no rule would give.
const OLD_COLUMNS: [(&str, &str); 5] = [
    ("sources", ""),
    ("streams", ""),
    ("spans", ", false AS endpoint, true AS error, [] AS terms, [] AS exceptions"),
    ("logs", ", 1 AS severity, [] AS terms, [] AS exceptions"),
    ("points", ""),
];

fn format_of(database: &Database) -> String {
    database.run(&format!("SELECT version FROM {}.format", database.name)).trim().into()
}

fn revisions(database: &Database) -> [String; 3] {
    Signal::ALL.map(|signal| {
        let table = format!("{}.{}", database.name, signal.records());
        database.run(&format!("SELECT max(intDiv(period, {REVISION})) FROM {table}")).trim().into()
    })
}

/// Format 1's tables, with the rows of `source` in periods of the first revision.
fn of_format_1(source: &Database) -> Arc<Database> {
    let old = Database::create();
    let schema = std::fs::read_to_string(directory_of(1).join("clickhouse.sql")).unwrap();
    let schema = schema.replace("`cliffless`", &format!("`{}`", old.name));
    schema.split_terminator(";\n").for_each(|statement| drop(old.run(statement)));
    let (from, to) = (&source.name, &old.name);
    for (table, derived) in OLD_COLUMNS {
        let columns = format!("system.columns WHERE database = '{to}' AND table = '{table}'");
        let columns = old.run(&format!("SELECT name FROM {columns} ORDER BY position"));
        let columns = Vec::from_iter(columns.lines()).join(", ");
        let rows = format!(
            "SELECT * REPLACE (period % {REVISION} AS period{derived}) \
             FROM (SELECT {columns} FROM {from}.{table} WHERE period > 0)"
        );
        old.run(&format!("INSERT INTO {to}.{table} ({columns}) {rows}"));
    }
    old
}

#[test]
#[ignore = "`.ci/clickhouse` runs it"]
fn one_server_migrates_its_tables_and_a_cluster_waits_for_its_schema() {
    let source = Database::create();
    if let Ok(cluster) = std::env::var("CLIFFLESS_TEST_CLUSTER") {
        return a_cluster_waits_for_its_schema(&source, &cluster);
    }
    let (fresh, mut sent) = (Server::on(&source, ""), sample(Signal::Metrics, 0));
    fresh.store(&sent);
    for request in requests_in(&fixture()) {
        fresh.store(&request.records());
        sent.extend(request.records());
    }
    assert_eq!(revisions(&source), ["1", "1", "0"]);
    let expected = answers(&fresh);

    // Nothing is rebuilt until the period has ended.
    let old = of_format_1(&source);
    assert_eq!(format_of(&old), "1");
    let mut server = Server::on(&old, "");
    assert_eq!(format_of(&old), "2");
    assert_eq!(left_to_rebuild(&server).map(|rows| rows > 0), [true, true, false]);
    assert_answers(&server, &expected);

    server.set_flags(&clock_ahead(2));
    server.restart();
    server.settle();
    assert_eq!(left_to_rebuild(&server), [0; 3]);
    assert_answers(&server, &expected);
    assert_same_records(&server.export_all(), &sent);
}

fn a_cluster_waits_for_its_schema(database: &Arc<Database>, cluster: &str) {
    let name = &database.name;
    database.run(&format!(
        "CREATE OR REPLACE VIEW {name}.format ON CLUSTER `{cluster}` AS SELECT toUInt32(1) AS version"
    ));
    let ports = "--http-addr 127.0.0.1:0 --grpc-addr 127.0.0.1:0";
    let refusal = fails(&format!("{ports} --engine clickhouse --clickhouse-url {}", database.url));
    assert!(refusal.contains("clickhouse-schema"), "{refusal}");

    let schema = succeeds(&format!("clickhouse-schema --cluster {cluster} --database {name}"));
    schema.split_terminator(";\n").for_each(|statement| drop(database.run(statement)));
    assert_eq!(format_of(database), "2");
    Server::on(database, "").store(&sample(Signal::Logs, 0));
}
