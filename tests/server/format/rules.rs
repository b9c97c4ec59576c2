//! A store of format 1 follows the present rules, before its rebuild and after it.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{AS_MADE, Sample, assert_includes};
use crate::harness::*;
use crate::otlp::build::T0;
use crate::otlp::*;

conformance!(embedded:
    the_first_sample_answers_as_a_fresh_store_does,
    old_records_that_the_rules_now_read_otherwise_are_corrected,
);

/// With no room on the disk, nothing can be rebuilt.
const NO_REBUILD: &str = "--disk-reserve 1PB";

/// Between them, these use each rollup and index that the rules bear on.
const QUERIES: [&str; 24] = [
    "services",
    "services?attr=user.id=1",
    "overview?step=1h",
    "endpoints?limit=1000",
    "endpoints/chart?step=1d&metric=errors",
    "exceptions?step=1h&limit=1000",
    "exceptions?step=1d&q=after+1",
    "traces?limit=1000&status=error",
    "traces?limit=1000&status=ok",
    "traces?limit=1000&endpoint=(unmatched)",
    "traces?limit=1000&name=GET+/items/%7Bid%7D",
    "traces?limit=1000&attr=tags=a",
    "traces?limit=1000&attr=http.response.status_code=503",
    "logs?limit=1000&min_severity=error",
    "logs?limit=1000&trace_id=07070707070707070707070707070707",
    "logs?limit=1000&attr=code=3",
    "logs?limit=1000&attr=user.id=1",
    "logs?limit=1000&attr=scope.name=library",
    "logs?limit=1000&search=ZO%C3%8B",
    "logs?limit=1000&search=%22declined+red%22",
    "logs/volume?step=1h",
    "logs/volume?step=1d&by=service&min_severity=warn",
    "attributes?signal=logs",
    "attributes/tags",
];

/// But for cursors, and with traces by id, as those that start together may come in any order.
pub(super) fn answers(server: &Server) -> Vec<Value> {
    let (from, to) = (rfc3339(T0 - HOUR), rfc3339(T0 + 60 * DAY));
    let answer = |query| {
        let mut answer = server.get(Query::new(query).with("from", &from).with("to", &to));
        answer.as_object_mut().unwrap().retain(|name, _| !name.ends_with("_cursor"));
        if let Some(Value::Array(traces)) = answer.get_mut("traces") {
            traces.sort_by_key(|trace| trace["trace_id"].to_string());
        }
        answer
    };
    QUERIES.map(answer).into()
}

pub(super) fn assert_answers(server: &Server, expected: &[Value]) {
    for ((query, actual), expected) in QUERIES.iter().zip(answers(server)).zip(expected) {
        let _context = Context(format!("query: /api/v1/{query}"));
        assert_includes(&actual, expected);
    }
}

pub(super) fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1")
}

pub(super) fn left_to_rebuild(server: &Server) -> [u64; 3] {
    let rows = server.get("status")["rows_to_rebuild"].take();
    Signal::ALL.map(|signal| rows[signal.records()].as_u64().unwrap())
}

/// Holds the sample's store to a fresh one's answers, and runs `also` before and after the rebuild.
fn assert_as_fresh(engine: Engine, sample: &Sample, also: impl Fn(&Server, bool)) {
    let fresh = Server::start(engine);
    let runs = sample.sent.chunk_by(|a, b| a.signal() == b.signal());
    runs.for_each(|records| fresh.store_again(records));
    sample.assert_held_by(&fresh);
    let expected = answers(&fresh);

    let mut old = sample.serve(&format!("{AS_MADE} {NO_REBUILD}"));
    for is_rebuilt in [false, true] {
        let _context = Context(format!("rebuilt: {is_rebuilt}"));
        if is_rebuilt {
            old.set_flags(AS_MADE);
            old.restart();
            old.settle();
        }
        let is_stale = left_to_rebuild(&old).map(|rows| rows > 0);
        assert_eq!(is_stale, Signal::ALL.map(|it| !is_rebuilt && old.rows(it) > 0));
        assert_answers(&old, &expected);
        sample.assert_held_by(&old);
        also(&old, is_rebuilt);
    }
    old.stop();
    assert!(old.check(&[]).status.success());
}

fn the_first_sample_answers_as_a_fresh_store_does(engine: Engine) {
    assert_as_fresh(engine, &Sample::all_of(engine).next().unwrap(), |_, _| {});
}

/// A second store of format 1, full of what the rules read. The pinned sample has little of that.
fn old_records_that_the_rules_now_read_otherwise_are_corrected(engine: Engine) {
    assert_as_fresh(engine, &Sample::at(&fixture(), engine), |server, is_rebuilt| {
        // Its time is in milliseconds.
        let times = server.column("logs?service=hasty&from=0", "logs", "time");
        let time = if is_rebuilt { T0 - DAY } else { (T0 - DAY) / MILLISECOND };
        assert_eq!(times, json!([rfc3339(time)]));
    });
}
