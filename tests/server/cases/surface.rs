//! Snapshots of what users program against, so that a change to it is seen and meant.
//!
//! `UPDATE_EXPECT=1` rewrites them. A release may add to them, but must not take away or rename.

#![cfg(all(feature = "clickhouse", feature = "duckdb"))]

use expect_test::expect_file;
use serde_json::Value;

use crate::harness::*;

#[test]
fn the_commands_and_their_flags() {
    let mut help = succeeds("--help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next().map(String::from));
    // The first has the flags of the bare command, and the last is this.
    for name in Vec::from_iter(names.filter(|name| name != "serve" && name != "help")) {
        help += &format!("\n==== {name}\n\n{}", succeeds(&format!("{name} --help")));
    }
    let lines = help.lines().map(|line| line.trim_end().to_owned() + "\n");
    expect_file!["../../surface/help.txt"].assert_eq(&String::from_iter(lines));
}

#[test]
fn the_openapi_document() {
    let text = Server::start(Engine("sqlite")).fetch("/openapi.json").1;
    let mut document: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(document["info"]["version"].take(), env!("CARGO_PKG_VERSION"));
    expect_file!["../../surface/openapi.json"].assert_eq(&format!("{document:#}\n"));
}

#[test]
fn the_servers_own_metrics() {
    let replica = tempfile::tempdir().unwrap();
    let flags = format!("--max-disk 1GiB --replicate-to {}", replica.path().display());
    let server = Server::with_flags(Engine("sqlite"), &flags);
    let page = eventually("the replica has a size", || {
        Some(server.fetch("/metrics").1).filter(|page| page.contains("cliffless_replica_bytes"))
    });
    let types = page.split_inclusive('\n').filter(|line| line.starts_with("# TYPE cliffless_"));
    expect_file!["../../surface/metrics.txt"].assert_eq(&String::from_iter(types));
}

/// A store's views stay as they were made, so any change here needs a new format and a migration.
#[test]
fn the_tables_in_clickhouse() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format/2/clickhouse.sql");
    let stored = std::fs::read_to_string(path).expect(path);
    assert!(succeeds("clickhouse-schema") == stored, "they are no longer those of format 2");
}
