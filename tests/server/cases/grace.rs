//! A wrong flag or a wrong clock deletes nothing at once, and says what it will delete.

use rand::prelude::*;
use serde_json::json;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    a_shorter_retention_waits_for_a_week_or_for_expire_now,
    a_clock_that_jumps_ahead_deletes_nothing,
    rows_from_before_the_clock_was_set_are_kept;
    embedded:
    a_lower_cap_waits_too,
    a_store_that_has_recorded_no_limits_keeps_what_it_holds,
    a_jump_of_the_clock_spares_the_replica,
);

/// Restarts with `flags`, and gives the number of logs and the kinds of the notices.
fn after(server: &mut Server, flags: &str) -> (usize, String) {
    server.set_flags(flags);
    server.restart();
    let kinds = server.column("status", "notices", "kind");
    let kinds = items(&kinds).iter().flat_map(|kind| kind.as_str());
    (server.rows(Signal::Logs), Vec::from_iter(kinds).join(" "))
}

fn a_shorter_retention_waits_for_a_week_or_for_expire_now(engine: Engine) {
    let mut server = Server::with_flags(engine, "--retention 1y");
    server.store(&sample(Signal::Logs, 0));
    let on_day = |day: u64| format!("--retention 30m {}", clock_ahead(day));
    assert_eq!(after(&mut server, &on_day(2)), (3, "shorter_retention".into()));
    let history = &server.get("status")["history"]["logs"];
    assert!(history["held_until"].is_string() && history["retention_days"] == 365.25, "{history}");
    server.stop();
    assert!(server.log().contains("for 30 minutes, but they were kept for 365 days"));
    server.resume();

    // Putting the flag right ends it, and a second mistake gets a whole week again.
    assert_eq!(after(&mut server, &format!("--retention 1y {}", clock_ahead(3))), (3, "".into()));
    assert_eq!(after(&mut server, &on_day(4)).0, 3);
    assert_eq!(after(&mut server, &on_day(14)).0, 3);
    assert_eq!(after(&mut server, &on_day(24)), (0, "".into()));
    server.stop();
    assert!(server.log().contains("expired "));
    server.resume();

    server.store(&sample(Signal::Logs, 1));
    assert_eq!(after(&mut server, &format!("--retention 1y {}", clock_ahead(26))).0, 3);
    assert_eq!(after(&mut server, &format!("--expire-now {}", on_day(26))), (0, "".into()));
}

fn a_clock_that_jumps_ahead_deletes_nothing(engine: Engine) {
    let mut server = Server::start(engine);
    server.store(&sample(Signal::Logs, 0));
    for _life in 0..2 {
        assert_eq!(after(&mut server, &clock_ahead(400)), (3, "clock_jump".into()));
    }
    assert_eq!(after(&mut server, ""), (3, "".into()));
    // A jump that stands does count in the end.
    assert_eq!(after(&mut server, &clock_ahead(400)).0, 3);
    assert_eq!(after(&mut server, &clock_ahead(432)).0, 0);
}

fn rows_from_before_the_clock_was_set_are_kept(engine: Engine) {
    let in_fifty_years =
        std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64 + 50 * 365 * DAY;
    let mut server =
        Server::with_flags(engine, &format!("CLIFFLESS_TEST_CLOCK={in_fifty_years},2"));
    server.store(&sample(Signal::Logs, 0));
    assert_eq!(after(&mut server, ""), (3, "clock_jump".into()));
    assert_eq!(after(&mut server, &clock_ahead(20)).0, 3);
}

fn with_32_mib_of_logs(engine: Engine) -> Server {
    let (server, mut random) =
        (Server::with_flags(engine, "--partition-size 1MiB"), SmallRng::seed_from_u64(1));
    (0..32).for_each(|_| server.store(&noise(&mut random, 1 << 20)));
    server
}

fn a_lower_cap_waits_too(engine: Engine) {
    let mut server = with_32_mib_of_logs(engine);
    assert_eq!(after(&mut server, "--max-disk 20MB"), (2048, "lower_cap".into()));
    assert_eq!(server.get("status")["max_disk_bytes"], json!(null));
    server.store(&sample(Signal::Logs, 0));
    let (left, notices) = after(&mut server, "--max-disk 20MB --expire-now");
    assert!(left < 2048 && notices == "history_cut_short", "{left} {notices}");
}

fn a_store_that_has_recorded_no_limits_keeps_what_it_holds(engine: Engine) {
    let mut server = with_32_mib_of_logs(engine);
    server.set_flags(&format!("--expire-now --retention 1y {}", clock_ahead(40)));
    server.restart();
    server.store(&sample(Signal::Logs, 0));
    server.stop();
    std::fs::remove_file(server.data_dir().join("retention.json")).unwrap();
    server.set_flags(&format!("--max-disk 20MB {}", clock_ahead(40)));
    server.resume();
    assert_eq!(server.rows(Signal::Logs), 2051);
    assert_eq!(
        server.column("status", "notices", "kind"),
        json!(["shorter_retention", "lower_cap"])
    );
}

fn a_jump_of_the_clock_spares_the_replica(engine: Engine) {
    let place = tempfile::tempdir().unwrap();
    let replicate = format!("--replicate-to {}", place.path().display());
    let mut server = Server::with_flags(engine, &replicate);
    server.store(&sample(Signal::Logs, 0));
    after(&mut server, &format!("{replicate} {}", clock_ahead(400)));
    server.stop();
    let restored =
        Server::on_result_of(&format!("restore {} --data-dir", place.path().display()), "");
    assert_eq!(restored.rows(Signal::Logs), 3);
}
