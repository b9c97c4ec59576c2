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
