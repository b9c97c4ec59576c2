//! Derived data in ClickHouse that follows old rules is not trusted, and is rebuilt.

use serde_json::{Value, json};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

const NEW_RULES: &str = "CLIFFLESS_TEST_RULES=index";

fn fill(server: &Server) {
    let user = |number: u64| attr("user", format!("u{number}"));
    let spans = (1..=300).map(|n| Span { attributes: vec![user(n)], ..span(n) });
    let logs = (1..=300).map(|n| LogRecord {
        severity_number: 17,
        trace_id: span(n).trace_id,
        attributes: vec![user(n), attr("exception.type", "Boom")],
        ..log(format!("Größe {n}"))
    });
    let points = (0..90).map(|minute| counter("sent", 2, number(minute, minute as f64)));
    for records in [records(spans), records(logs), records(points)] {
        records.chunks(50).for_each(|some| server.store(some));
    }
}

/// Between them, these use every rollup and most derived columns.
fn answers(server: &Server) -> Vec<Value> {
    let day = Query::first_day;
    let filtered = [
        day("logs").with("q", "GRÖßE 17"),
        day("logs").with("attr", "user=u290"),
        day("metrics/query").with("name", "sent").with("agg", "increase").with("service", "shop"),
        Query::new(&format!("traces/{:032x}", 7)),
    ];
    let pages = ["services", "overview", "endpoints", "exceptions", "logs/volume", "metrics"];
    let answer = |query: Query| {
        let (status, mut body) = server.try_get(query);
        // It moves with every later write.
        body["tail_cursor"].take();
        json!([status, body])
    };
    pages.map(day).into_iter().chain(filtered).map(answer).collect()
}

/// Checksums of the first day's rows, with their ids and derived columns, and of their rollups.
fn stored(database: &Database) -> [String; 7] {
    let (name, end) = (&database.name, T0 + DAY);
    let rows =
        |table| format!("count(), sum(cityHash64(*)) FROM {name}.{table} WHERE time < {end}");
    [
        rows("spans"),
        rows("logs"),
        rows("points"),
        format!("sum(rows), sum(errors), sum(rows * cityHash64(service)) FROM {name}.summaries WHERE start < {end}"),
        format!("uniqExact(signal, hour, service, name, stream) FROM {name}.presence WHERE hour < {}", end / (60 * MINUTE)),
        format!("uniqExact(signal, trace, second) FROM {name}.traces"),
        format!("count(), sum(throw) FROM {name}.throws"),
    ]
    .map(|query| database.run(&format!("SELECT {query}")))
}

fn alter(database: &Database, table: &str, change: &str) {
    let table = database.stored(table);
    database.run(&format!("ALTER TABLE {table} {change} WHERE 1 SETTINGS mutations_sync = 2"));
}

#[test]
#[ignore = "`.ci/clickhouse` runs it"]
fn rows_answer_until_stale_periods_are_rebuilt() {
    let database = Database::create();
    // Their clocks start at a past noon, so that no period ends during the test.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let old_rules = format!("CLIFFLESS_TEST_CLOCK={},2", now + (now + DAY / 2) % DAY);
    let new_rules = format!("{old_rules} {NEW_RULES}");
    let old = Server::on(&database, &old_rules);
    fill(&old);
    let (right, first_stored) = (answers(&old), stored(&database));
    assert!(right.iter().all(|answer| answer[0] == 200), "{right:?}");
    for (table, change) in [
        ("spans", "UPDATE service = 'x', name = 'x', error = true, bucket = 1, terms = []"),
        ("logs", "UPDATE service = 'x', severity = 1, folded = 'x', terms = [], exceptions = []"),
        ("points", "UPDATE service = 'x', recorded = false"),
        ("summaries", "UPDATE rows = 7, errors = 7"),
        ("presence", "DELETE"),
        ("traces", "DELETE"),
        ("throws", "DELETE"),
    ] {
        alter(&database, table, change);
    }
    answers(&old).iter().zip(&right).for_each(|(wrong, right)| assert_ne!(wrong, right));

    // This copy rebuilds nothing, as the period was written to a moment ago.
    let new = Server::on(&database, &new_rules);
    assert_eq!(answers(&new), right);
    let to_rebuild = fields!(spans: 300, logs: 300, points: 90);
    fields!(rows_to_rebuild: to_rebuild, settled: false).assert(&new.get("status"));
    let later_log =
        |n: u64| records([LogRecord { time_unix_nano: T0 + 9 * DAY + n, ..log("later") }]);
    old.store(&later_log(0));
    new.store(&later_log(1));
    assert_eq!(new.get("status")["rows_to_rebuild"]["logs"], 301);
    if std::env::var_os("CLIFFLESS_TEST_CLUSTER").is_some() {
        return assert_eq!(answers(&new), right);
    }

    let rebuilding = format!("{NEW_RULES} {}", clock_ahead(1));
    let mut killed = Server::on(&database, &new_rules);
    killed.stop();
    for failpoint in ["period-copied", "partition-replaced", "partition-replaced,3"] {
        killed.set_flags(&format!("{rebuilding} CLIFFLESS_TEST_FAILPOINT={failpoint}"));
        killed.try_resume();
        assert_eq!(killed.wait().code(), None);
        assert_eq!(new.get("status")["settled"], false);
        assert_eq!(answers(&new), right);
    }
    // The dead copy's fence still keeps the old rules out of the period that it was copying.
    let send = |signal| old.send(Transport::Protobuf, &Request::of(&sample(signal, 100_000)));
    let fenced = format!(
        "FROM system.tables WHERE database = '{}' AND create_table_query LIKE '%rebuild%'",
        database.name
    );
    let table = database.run(&format!("SELECT name {fenced} AND name NOT LIKE 'rebuild%'"));
    let reply = send(Signal::ALL.into_iter().find(|it| it.records() == table.trim()).unwrap());
    assert!(reply.status == 503 && reply.message.contains("upgrade"), "{reply:?}");

    // Two copies compete for the work, while a third writes.
    let _copies = [(); 2].map(|()| Server::on(&database, &rebuilding));
    let mut later_logs = 2;
    eventually("all is rebuilt", || {
        if later_logs < 30 {
            new.store(&later_log(later_logs));
            later_logs += 1;
        }
        (new.get("status")["settled"] == true).then_some(())
    });
    eventually("staging is gone", || {
        database.run(&format!("SELECT name {fenced}")).is_empty().then_some(())
    });
    new.settle();
    assert_eq!(answers(&new), right);
    assert_eq!(stored(&database), first_stored);
    assert_eq!(new.export("export/logs").len() as u64, 300 + later_logs);

    // Only a copy that uses the rollups can be misled by them.
    alter(&database, "summaries", "UPDATE rows = 7");
    assert_ne!(answers(&new)[0], right[0]);
    assert_eq!(old.get("status")["rows_to_rebuild"]["spans"], 300);
    assert_eq!(answers(&old), right);
}
