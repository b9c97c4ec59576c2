//! Starting and stopping.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustix::process::Signal as UnixSignal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    a_new_server_says_where_it_is_and_holds_nothing,
    sigterm_drains_and_exits_with_success;
    embedded:
    a_locked_unwritable_or_foreign_directory_is_named,
    a_directory_keeps_its_engine_and_format,
    a_port_in_use_is_named,
);

const LOGS_PER_REQUEST: usize = 50;

fn a_new_server_says_where_it_is_and_holds_nothing(engine: Engine) {
    let server = Server::start(engine);
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(server.banner[0], format!("cliffless {version} is ready"));
    let banner = server.banner.join("\n");
    let place = server
        .database
        .as_ref()
        .map_or(server.data_dir().display().to_string(), |it| it.name.clone());
    assert!(banner.contains(engine.0) && banner.contains(&place));

    assert_eq!([server.fetch("/healthz").0, server.fetch("/readyz").0], [200, 200]);
    let rows = json!({"spans": 0, "logs": 0, "points": 0});
    fields!(version: version, engine: engine.0, durability: "full", rows: rows, settled: true)
        .assert(&server.get("status"));
    for route in RANGED_ROUTES {
        let answer = server.get(route);
        let mut lists = answer.as_object().unwrap().values().filter_map(Value::as_array);
        assert!(lists.all(Vec::is_empty), "{route}: {answer}");
    }
}

fn sigterm_drains_and_exits_with_success(engine: Engine) {
    let mut server = Server::start(engine);
    let acknowledged = stop_under_load(&server);
    assert!(server.wait().success());
    assert!(server.has_sealed(Signal::Logs, 1), "a clean stop seals");

    // Every request that was taken in was also answered.
    server.resume();
    assert_eq!(stored_requests(&server), acknowledged);
}

/// Sends SIGTERM amid requests from several senders. Returns the labels of those it
/// acknowledged, in order.
fn stop_under_load(server: &Server) -> Vec<String> {
    let (client, pid, successes) = (Client::clone(server), server.pid(), AtomicUsize::new(0));
    let sender = |sender: usize| {
        let mut acknowledged = Vec::new();
        for label in (0..).map(|request| format!("{sender}-{request}")) {
            let body = bulk_logs(&label, LOGS_PER_REQUEST).to_protobuf();
            match client.post("/v1/logs", &[("content-type", "application/x-protobuf")], &body) {
                Ok(Reply { status: 200, .. }) => acknowledged.push(label),
                Ok(Reply { status: 503, .. }) | Err(_) => break,
                Ok(reply) => panic!("{reply:?}"),
            }
            if successes.fetch_add(1, Ordering::Relaxed) == 15 {
                rustix::process::kill_process(pid, UnixSignal::TERM).unwrap();
            }
        }
        acknowledged
    };
    let mut acknowledged = thread::scope(|scope| {
        let senders = [0, 1, 2, 3].map(|number| scope.spawn(move || sender(number)));
        senders.map(|sender| sender.join().unwrap()).concat()
    });
    assert!(acknowledged.len() > 15, "the senders failed before the signal");
    acknowledged.sort();
    acknowledged
}

/// The labels of the stored requests, in order. Each must be there whole, and once.
fn stored_requests(server: &Server) -> Vec<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    let bodies = server.column(Query::first_day("logs").with("limit", 10_000), "logs", "body");
    for body in items(&bodies) {
        *counts.entry(body.as_str().unwrap().split(':').next().unwrap().into()).or_default() += 1;
    }
    assert!(counts.values().all(|&count| count == LOGS_PER_REQUEST), "{counts:?}");
    assert_eq!(server.rows(Signal::Logs), items(&bodies).len());
    counts.into_keys().collect()
}

fn a_port_in_use_is_named(engine: Engine) {
    let directory = tempfile::tempdir().unwrap();
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupant.local_addr().unwrap().to_string();
    for flag in ["--http-addr", "--grpc-addr"] {
        let error = refusal_to_start(directory.path(), &["--engine", engine.0, flag, &address]);
        assert!(error.contains(&address) && error.contains(flag), "{error}");
    }
}

fn a_locked_unwritable_or_foreign_directory_is_named(engine: Engine) {
    let server = Server::start(engine);
    // Permissions would not stop root, but nobody can make a directory inside a file.
    let file = tempfile::NamedTempFile::new().unwrap();
    let foreign = tempfile::tempdir().unwrap();
    std::fs::write(foreign.path().join("notes.txt"), "not telemetry").unwrap();
    for directory in [&server.data_dir(), file.path(), &file.path().join("data"), foreign.path()] {
        let error = refusal_to_start(directory, &["--engine", engine.0]);
        assert!(error.contains(directory.to_str().unwrap()), "{error}");
    }

    // The owner of the lock is none the worse.
    let records = sample(Signal::Logs, 0);
    server.store(&records);
    assert_same_records(&server.export_all(), &records);
}

fn a_directory_keeps_its_engine_and_format(engine: Engine) {
    let mut server = Server::start(engine);
    let records = sample(Signal::Logs, 0);
    server.store(&records);
    server.stop();

    let path = server.data_dir().join("format.json");
    let original = std::fs::read(&path).unwrap();
    fields!(format: 2, engine: engine.0).assert(&serde_json::from_slice(&original).unwrap());
    let refusal = |format: u32, made_by: &str| {
        let marker = json!({"format": format, "engine": made_by, "id": "0123456789abcdef"});
        std::fs::write(&path, marker.to_string()).unwrap();
        refusal_to_start(&server.data_dir(), &["--engine", engine.0])
    };
    let error = refusal(1, if engine.0 == "sqlite" { "duckdb" } else { "sqlite" });
    assert!(error.contains("sqlite") && error.contains("duckdb"), "{error}");
    std::fs::remove_file(server.data_dir().join("lock")).unwrap();
    let error = refusal(9001, engine.0);
    assert!(error.contains("format") && error.contains("9001"), "{error}");
    let before = files_under(&server.data_dir());
    refusal_to_start(&server.data_dir(), &[]);
    assert!(!server.check(&["--repair"]).status.success());
    assert!(files_under(&server.data_dir()) == before, "a newer format was touched");
    assert!(!server.data_dir().join("lock").exists());

    // With no `--engine`, the directory's own is used.
    std::fs::write(&path, original).unwrap();
    server.resume();
    assert_eq!(server.get("status")["engine"], engine.0);
    assert_same_records(&server.export_all(), &records);
}

/// A sum of 2^64 seconds makes the library that reads them panic.
#[test]
fn a_duration_that_overflows_is_named() {
    for flag in ["retention", "ingest-wait", "query-timeout", "client-timeout"] {
        for duration in ["18446744073709551615s1000ms", "307445734561825860m15s1000ms"] {
            let refusal = outcome(&format!("serve --{flag} {duration}"));
            assert_eq!(refusal.status.code(), Some(2), "{refusal:?}");
            assert!(String::from_utf8_lossy(&refusal.stderr).contains(flag));
        }
    }
}
