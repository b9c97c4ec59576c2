//! A disk that fills up, played by a limit on the size of the server's files.

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::{Request, Signal, assert_same_records};

conformance!(a_full_disk_is_a_retryable_refusal_that_passes);

fn a_full_disk_is_a_retryable_refusal_that_passes(engine: Engine) {
    let mut server = Server::start(engine);
    let mut stored = sample(Signal::Logs, 0);
    server.store(&stored);

    let usual = getrlimit(Resource::Fsize);
    let limit_files = |limit| prlimit(Some(server.pid()), Resource::Fsize, limit).unwrap();
    limit_files(Rlimit { current: Some(0), ..usual });
    let retried = sample(Signal::Logs, 1);
    for transport in Transport::ALL {
        let reply = server.send(transport, &Request::of(&retried));
        assert_eq!(reply.status, 503, "{reply:?}");
    }
    assert_eq!(server.fetch("/healthz").0, 200);
    assert_same_records(&server.export_all(), &stored);

    limit_files(usual);
    eventually("writes resume without a restart", || {
        (server.send(Transport::Protobuf, &Request::of(&retried)) == Reply::STORED).then_some(())
    });
    stored.extend(retried);
    assert_same_records(&server.export_all(), &stored);
    server.crash_and_restart();
    assert_same_records(&server.export_all(), &stored);
}
