//! `convert`, from each engine to the other.

#![cfg(feature = "duckdb")]

use super::copy::*;
use super::ledger::Ledger;
use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    embedded:
    a_converted_store_holds_and_answers_the_same,
    a_store_that_is_in_use_or_damaged_is_not_converted_unawares,
);

fn other(engine: Engine) -> &'static str {
    if engine.0 == "sqlite" { "duckdb" } else { "sqlite" }
}

fn convert(server: &Server, engine: Engine, flags: &str) -> String {
    let (dir, to) = (server.data_dir(), other(engine));
    format!("convert --data-dir {} --to-engine {to} {flags} --to-dir", dir.display())
}

fn a_converted_store_holds_and_answers_the_same(engine: Engine) {
    let (mut server, ledger) = (Server::with_flags(engine, SMALL), Ledger::default());
    ledger.fill(&server, 90);
    let answers = |client: &Client| {
        ["services", "endpoints", "logs/volume", "metrics"].map(|route| {
            let mut answer = client.get(Query::first_day(route));
            answer.as_object_mut().unwrap().remove("stats");
            answer
        })
    };
    let (records, before) = (server.export_all(), answers(&server));
    // So that some partitions are still open.
    server.kill();

    let mut converted = Server::on_result_of(&convert(&server, engine, ""), "");
    assert_eq!(converted.get("status")["engine"], other(engine));
    assert_same_records(&converted.export_all(), &records);
    assert_eq!(answers(&converted), before);
    let going_on = ledger.fork();
    going_on.resume(&converted);
    going_on.verify(&converted, None);
    converted.stop();
    assert!(converted.check(&[]).status.success());

    server.resume();
    assert_same_records(&server.export_all(), &records);
}

fn a_store_that_is_in_use_or_damaged_is_not_converted_unawares(engine: Engine) {
    let (mut server, target) = (Server::start(engine), Copy::in_directory());
    [Signal::Logs, Signal::Traces].into_iter().for_each(|it| server.store(&sample(it, 0)));
    let line = format!("{} {}", convert(&server, engine, ""), target.words);
    assert_says(&fails(&line), "in use");
    server.stop();
    let rows = if engine.0 == "sqlite" { "data.sqlite" } else { "packed.parquet" };
    flip_a_bit(&server.sealed_partitions(Signal::Logs)[0].join(rows));
    assert_says(&fails(&line), "--skip-damaged");
    assert!(target.files().is_empty());
    let rest = Server::on_result_of(&convert(&server, engine, "--skip-damaged"), "");
    assert_same_records(&rest.export_all(), &sample(Signal::Traces, 0));
}
