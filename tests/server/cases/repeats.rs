//! A request that its sender sends again is stored once.

use std::thread;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    a_retry_is_acknowledged_and_not_stored_in_any_packaging,
    retries_that_race_their_original_are_stored_once,
    a_retry_is_known_after_a_kill_a_seal_and_a_merge,
    a_log_without_a_time_is_never_a_repeat;
    embedded:
    a_request_is_new_again_once_the_window_has_passed,
);

fn a_retry_is_acknowledged_and_not_stored_in_any_packaging(engine: Engine) {
    let server = Server::start(engine);
    for signal in Signal::ALL {
        let request = Request::of(&sample(signal, 0));
        for transport in [Transport::Protobuf, Transport::Grpc] {
            for compression in transport.compressions() {
                let body = compression.apply(&transport.encode(&request));
                assert_eq!(server.send_bytes(transport, signal, compression, &body), Reply::STORED);
            }
        }
    }
    assert_same_records(&server.export_all(), &Signal::ALL.map(|it| sample(it, 0)).concat());
    let sent = Transport::Protobuf.compressions().chain(Transport::Grpc.compressions()).count();
    fields!(accepted: fields!(logs: 3), repeated: fields!(logs: 3 * (sent - 1)))
        .assert(&server.get("status")["ingest"]);
}

fn retries_that_race_their_original_are_stored_once(engine: Engine) {
    let server = Server::start(engine);
    let client = Client::clone(&server);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..20).for_each(|batch| client.store(&sample(Signal::Logs, batch))));
        }
    });
    assert_eq!(server.export_all().len(), 60);
}

fn a_retry_is_known_after_a_kill_a_seal_and_a_merge(engine: Engine) {
    let mut server = Server::start(engine);
    for life in 0..4 {
        for signal in Signal::ALL {
            (0..=life).for_each(|batch| server.store(&sample(signal, batch)));
            assert_eq!(server.rows(signal) as u64, 3 * (life + 1));
        }
        if life % 2 == 0 {
            server.crash_and_restart()
        } else {
            server.restart()
        }
        server.settle();
    }
    assert!(engine == CLICKHOUSE || server.has_merged(4));
}

fn a_log_without_a_time_is_never_a_repeat(engine: Engine) {
    let server = Server::start(engine);
    let untimed = records([log("timed"), LogRecord { time_unix_nano: 0, ..log("untimed") }]);
    let observed = LogRecord { time_unix_nano: 0, observed_time_unix_nano: T0, ..log("observed") };
    for request in [untimed, records([observed])] {
        (0..2).for_each(|_| server.store(&request));
    }
    assert_eq!(server.rows(Signal::Logs), 2 * 2 + 1);
}

fn a_request_is_new_again_once_the_window_has_passed(engine: Engine) {
    let mut server = Server::start(engine);
    server.store(&sample(Signal::Logs, 0));
    server.set_flags(&clock_ahead(1));
    server.restart();
    server.store(&sample(Signal::Logs, 0));
    assert_eq!(server.rows(Signal::Logs), 6);
}
