//! Other programs that open the data directory's files.

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

/// Without the server's locks, a visitor takes itself for the file's last user and deletes its log.
#[test]
fn a_visitor_to_a_sqlite_head_costs_no_rows() {
    let mut server = Server::start(Engine("sqlite"));
    server.store(&records([log("before")]));
    let head = server.data_dir().join(format!("logs/head-{:020}/data.sqlite", 0));
    let visitor = rusqlite::Connection::open(head).unwrap();
    assert_eq!(visitor.query_row("SELECT count(*) FROM logs", [], |row| row.get(0)), Ok(1));
    drop(visitor);

    server.store(&records([log("after")]));
    server.crash_and_restart();
    assert_eq!(server.rows(Signal::Logs), 2);
}

#[test]
fn sealed_points_on_sqlite_are_plain_rows_too() {
    let mut server = Server::start(Engine("sqlite"));
    server.store(&records([
        gauge("b", number(0, 1.0)),
        gauge("a", number(1, 2.5)),
        gauge("b", number(2, 4.0)),
    ]));
    server.stop();
    let visitor = rusqlite::Connection::open(
        server.sealed_partitions(Signal::Metrics)[0].join("data.sqlite"),
    )
    .unwrap();
    let sql =
        "SELECT sum(value) FROM points JOIN streams ON id = stream WHERE descriptor->>'name' = 'b'";
    assert_eq!(visitor.query_row(sql, [], |row| row.get(0)), Ok(5.0));
}
