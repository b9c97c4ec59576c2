//! At a cap, the service that floods loses its own history first.

use rand::prelude::*;

use super::*;
use crate::harness::*;

conformance!(embedded: a_flood_does_not_erase_the_other_services_logs);

fn a_flood_does_not_erase_the_other_services_logs(engine: Engine) {
    let mut server = Server::with_flags(engine, "--max-disk 16MiB");
    let (mut random, mut quiet) = (SmallRng::seed_from_u64(1), Vec::new());
    for round in 0..130 {
        quiet.extend(of_service("quiet", [log(format!("line {round}"))]));
        server.store(&[&noise(&mut random, 256 << 10), &quiet[round..]].concat());
        assert!(server.get("status")["disk_bytes"].as_u64().unwrap() <= 16 << 20);
    }
    let notices = server.get("status")["notices"].to_string();
    assert!(
        notices.contains("history_cut_short") && notices.contains(r#"logs of \"shop\""#),
        "{notices}"
    );
    assert!((100..1500).contains(&(server.rows(Signal::Logs) - quiet.len())));
    server.crash_and_restart();
    server.settle();
    assert_same_records(&server.export("export/logs?service=quiet"), &quiet);
    server.stop();
    assert!(server.check(&[]).status.success());
}
