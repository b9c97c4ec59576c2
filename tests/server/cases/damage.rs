//! Files that have changed on the disk: what the server serves, and what `check` says and mends.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    embedded:
    a_damaged_partition_is_set_aside_and_the_rest_is_served,
    damage_under_a_running_server_fails_no_query,
    a_bit_that_flips_after_a_file_was_verified_is_never_served,
    the_scrub_finds_damage_that_no_query_meets,
    a_damaged_head_stops_neither_the_start_nor_ingest,
    repair_rebuilds_all_that_is_derived,
    check_finds_a_flipped_bit_and_a_missing_partition,
    check_needs_a_store_that_is_not_open,
);

/// With partitions this small, none is merged.
const APART: &str = "--partition-size 1KiB";

/// A stopped server with two sealed partitions of each signal. Gives their records too.
fn two_partitions(engine: Engine) -> (Server, [Vec<Record>; 2]) {
    let mut server = Server::with_flags(engine, APART);
    let halves = [0, 10].map(|first| {
        let requests =
            Signal::ALL.map(|it| Vec::from_iter((first..first + 10).flat_map(|n| sample(it, n))));
        requests.iter().for_each(|records| server.store(records));
        server.restart();
        requests.concat()
    });
    server.stop();
    (server, halves)
}

fn first_partition(server: &Server, signal: Signal) -> PathBuf {
    server.sealed_partitions(signal).into_iter().min().unwrap()
}

fn rows_file(engine: Engine, partition: &Path) -> PathBuf {
    partition.join(if engine.0 == "sqlite" { "data.sqlite" } else { "packed.parquet" })
}

fn change(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// Whether `check` succeeded, and what it printed.
fn check(server: &Server, flags: &[&str]) -> (bool, String) {
    let output = server.check(flags);
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_first_spans_set_aside(server: &Server, later: &[Record], cause: &str) {
    let is_span = |record: &&Record| record.signal() == Signal::Traces;
    assert_eq!(server.get(Query::first_day("overview"))["totals"]["logs"], 60);
    assert_eq!(
        items(&server.get(Query::first_day("traces").with("limit", 99))["traces"]).len(),
        30
    );
    assert_same_records(&server.export("export/traces"), later.iter().filter(is_span));
    let damaged = &server.get("status")["damaged"];
    let times = [T0 + SECOND, T0 + 30 * SECOND + 1].map(rfc3339);
    Expect::List(vec![fields!(signal: "traces", from: &*times[0], to: &*times[1])]).assert(damaged);
    assert!(damaged[0]["cause"].as_str().unwrap().contains(cause), "{damaged}");
}

fn a_damaged_partition_is_set_aside_and_the_rest_is_served(engine: Engine) {
    let (mut server, [_, later]) = two_partitions(engine);
    let partition = first_partition(&server, Signal::Traces);
    for file in [
        partition.join("partition.json"),
        partition.join("derived.bin"),
        rows_file(engine, &partition),
    ] {
        let whole = fs::read(&file).unwrap();
        change(&file, |bytes| bytes.truncate(bytes.len() / 2));
        server.resume();
        assert_first_spans_set_aside(&server, &later, file.file_name().unwrap().to_str().unwrap());
        assert_eq!(server.fetch("/readyz").0, 200);
        server.stop();
        fs::write(&file, whole).unwrap();
    }
    server.resume();
    assert_eq!((server.rows(Signal::Traces), &server.get("status")["damaged"]), (60, &json!([])));
}

fn damage_under_a_running_server_fails_no_query(engine: Engine) {
    let (mut server, [_, later]) = two_partitions(engine);
    server.resume();
    change(&rows_file(engine, &first_partition(&server, Signal::Traces)), |bytes| bytes.fill(0xa5));
    assert_first_spans_set_aside(&server, &later, "checksum");

    // It is remembered, and expires like any other.
    server.restart();
    assert_eq!(server.rows(Signal::Traces), 30);
    server.set_flags(&format!("--expire-now {}", clock_ahead(31)));
    server.restart();
    assert_eq!(server.get("status")["damaged"], json!([]));
    assert!(server.sealed_partitions(Signal::Traces).is_empty());
}

fn scrubbed(server: &Server) -> Value {
    eventually("the scrub ends", || {
        Some(server.get("status")).filter(|it| it["scrubbed_at"].is_string())
    })
}

fn a_bit_that_flips_after_a_file_was_verified_is_never_served(engine: Engine) {
    let (mut server, [_, later]) = two_partitions(engine);
    server.resume();
    scrubbed(&server);
    server.export_all();
    // A bit of a trace id, which both engines store as it is, and would read without complaint.
    change(&rows_file(engine, &first_partition(&server, Signal::Traces)), |bytes| {
        let id = bytes.windows(16).position(|bytes| bytes == 7_u128.to_be_bytes());
        let anywhere = bytes.len() / 8;
        bytes[id.map_or(anywhere, |id| id + 14)] ^= 1;
    });
    assert_first_spans_set_aside(&server, &later, "checksum");
}

fn the_scrub_finds_damage_that_no_query_meets(engine: Engine) {
    let (mut server, _) = two_partitions(engine);
    change(&rows_file(engine, &first_partition(&server, Signal::Traces)), |bytes| bytes[200] ^= 1);
    server.resume();
    Expect::List(vec![fields!(signal: "traces")]).assert(&scrubbed(&server)["damaged"]);
}

fn a_damaged_head_stops_neither_the_start_nor_ingest(engine: Engine) {
    let mut server = Server::start(engine);
    server.store(&sample(Signal::Logs, 0));
    server.kill();
    let files = files_under(&server.data_dir().join("logs"));
    let originals = Vec::from_iter(files.iter().map(|(file, ..)| (file, fs::read(file).unwrap())));
    let is_log = |file: &Path| file.to_str().unwrap().ends_with("wal");
    files.iter().for_each(|(file, ..)| {
        change(file, |bytes| bytes.fill(if is_log(file) { 0 } else { 0xa5 }))
    });

    server.resume();
    server.store(&sample(Signal::Logs, 1));
    server.restart();
    assert_same_records(&server.export_all(), &sample(Signal::Logs, 1));
    assert_eq!(server.column("status", "damaged", "signal"), json!(["logs"]));

    // Its ids were kept free, so it is served again if it comes back.
    server.stop();
    originals.into_iter().for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
    server.resume();
    assert_same_records(
        &server.export_all(),
        &[sample(Signal::Logs, 0), sample(Signal::Logs, 1)].concat(),
    );
    server.stop();
    assert!(check(&server, &[]).0);
}

fn repair_rebuilds_all_that_is_derived(engine: Engine) {
    let (mut server, halves) = two_partitions(engine);
    let pages = |server: &Server| -> Vec<Value> {
        let chart = Query::first_day("metrics/query").with("name", "load");
        let search = Query::first_day("logs").with("q", "line 2");
        let pages = RANGED_ROUTES.map(Query::first_day).into_iter().chain([chart, search]);
        pages.map(|page| server.get(page)).collect()
    };
    server.resume();
    let before = pages(&server);
    server.stop();
    let [spans, logs, points] = Signal::ALL.map(|signal| first_partition(&server, signal));
    fs::remove_file(spans.join("partition.json")).unwrap();
    change(&logs.join("derived.bin"), |bytes| bytes[0] ^= 1);
    fs::remove_file(points.join("derived.bin")).unwrap();

    let untouched = files_under(&server.data_dir());
    let (is_sound, report) = check(&server, &[]);
    assert!(
        !is_sound && report.contains("3 repairable") && report.contains("--repair"),
        "{report}"
    );
    assert!(files_under(&server.data_dir()) == untouched);
    let (is_sound, report) = check(&server, &["--repair"]);
    assert!(is_sound && report.contains("3 repaired"), "{report}");
    assert!(check(&server, &[]).1.contains("6 sound (180 rows)"));
    server.resume();
    assert_eq!(pages(&server), before);
    assert_same_records(&server.export_all(), &halves.concat());
}

fn check_finds_a_flipped_bit_and_a_missing_partition(engine: Engine) {
    let (mut server, [_, later]) = two_partitions(engine);
    let file = rows_file(engine, &first_partition(&server, Signal::Traces));
    change(&file, |bytes| bytes[200] ^= 1);
    fs::remove_dir_all(first_partition(&server, Signal::Metrics)).unwrap();
    let (is_sound, report) = check(&server, &["--repair"]);
    assert!(
        !is_sound && report.contains("checksum") && report.contains("the 30 rows before"),
        "{report}"
    );
    server.resume();
    assert_first_spans_set_aside(&server, &later, "checksum");

    // As from a backup.
    server.stop();
    change(&file, |bytes| bytes[200] ^= 1);
    assert!(check(&server, &["--repair"]).1.contains("1 repaired"));
    server.resume();
    assert_eq!(server.rows(Signal::Traces), 60);
}

fn check_needs_a_store_that_is_not_open(engine: Engine) {
    let mut server = Server::start(engine);
    assert!(check(&server, &[]).1.contains("in use"));
    server.stop();
    fs::remove_dir_all(server.data_dir()).unwrap();
    assert!(check(&server, &[]).1.contains("holds no Cliffless data"));
    assert!(!server.data_dir().exists());
}
