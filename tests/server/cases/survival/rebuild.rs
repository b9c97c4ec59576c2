//! A change of the rules behind derived data: the rebuild, and the copies that follow it.

use serde_json::{Value, json};

use super::copy::*;
use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(embedded: a_rebuild_changes_no_answer_survives_kills_and_reaches_the_copies);

const NEW_RULES: &str = "CLIFFLESS_TEST_RULES=index,zones,durations,counts,increases,inference";

fn pages(server: &Server) -> Vec<Value> {
    let chart = Query::first_day("metrics/query").with("name", "load");
    let search = Query::first_day("logs").with("q", "line 2");
    let pages = RANGED_ROUTES.map(Query::first_day).into_iter().chain([chart, search]);
    pages.map(|page| server.get(page)).collect()
}

/// The generations of the partitions that have a manifest under `dir`.
fn generations(dir: &std::path::Path) -> Vec<String> {
    let manifests =
        files_under(dir).into_iter().filter(|(path, ..)| path.ends_with("partition.json"));
    let suffix = |path: &std::path::Path| Some(path.parent()?.extension()?.to_str()?.to_owned());
    manifests.map(|(path, ..)| suffix(&path).unwrap_or("0".into())).collect()
}

fn a_rebuild_changes_no_answer_survives_kills_and_reaches_the_copies(engine: Engine) {
    let (backup, replica) = (Copy::in_directory(), Copy::in_directory());
    // With partitions this small, none is merged.
    let flags = format!("--partition-size 1KiB {}", replica.flags());
    let mut server = Server::with_flags(engine, &flags);
    for first in [0, 10] {
        for signal in Signal::ALL {
            server.store(&Vec::from_iter((first..first + 10).flat_map(|it| sample(signal, it))));
        }
        server.restart();
    }
    let (before, records) = (pages(&server), server.export_all());
    succeeds(&backup.backup(&server));

    // With no room on the disk nothing can be rebuilt, so the rows answer.
    server.set_flags(&format!("{flags} {NEW_RULES} --disk-reserve 1PB"));
    server.restart();
    assert_eq!(pages(&server), before);
    assert_eq!(
        server.get("status")["rows_to_rebuild"],
        json!({"spans": 60, "logs": 60, "points": 60})
    );
    server.stop();

    for moment in ["sealing,0", "rebuilt,0", "deleting,0"] {
        server.set_flags(&format!("{flags} {NEW_RULES} CLIFFLESS_TEST_FAILPOINT={moment}"));
        server.try_resume();
        assert_eq!(server.wait().code(), None, "it passed {moment}");
    }
    server.set_flags(&format!("{flags} {NEW_RULES}"));
    server.resume();
    assert_eq!(pages(&server), before);
    server.settle();
    assert_eq!(
        server.get("status")["rows_to_rebuild"],
        json!({"spans": 0, "logs": 0, "points": 0})
    );
    assert_eq!(pages(&server), before);
    succeeds(&backup.backup(&server));
    server.stop();

    assert!(server.check(&[]).status.success());
    for dir in [&server.data_dir(), backup.path(), replica.path()] {
        assert_eq!(generations(dir), ["1"; 6], "in {}", dir.display());
    }
    let restored = replica.restored(NEW_RULES);
    assert_eq!(restored.get("status")["rows_to_rebuild"]["logs"], 0);
    assert_same_records(&restored.export_all(), &records);
}
