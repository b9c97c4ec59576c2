//! Where the bytes of an erased text are: in the store, the replica and the next backup.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use memchr::memmem;
use rand::prelude::*;
use serde_json::json;

use super::copy::*;
use crate::cases::control::erasures::{HELD, MARKER, SECRET, everywhere, store_all};
use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    no_table_of_clickhouse_or_file_of_a_store_keeps_a_redacted_text;
    embedded: after_kills_at_each_step_no_copy_decodes_to_the_secret,
    a_restore_finishes_the_erasure_that_its_backup_caught,
    a_replica_keeps_the_rows_that_a_cap_took_but_not_the_secret_in_them,
    a_partition_with_deleted_rows_can_be_repaired_and_converted,
    a_restore_keeps_what_came_after_an_unfinished_deletion,
    what_only_a_replica_has_cannot_hold_up_a_redaction,
);

/// The files under `dir` that hold a part of the secret, as they are or in a zstd frame.
fn files_with_the_secret(dir: &Path) -> Vec<PathBuf> {
    let has_it = |bytes: &[u8]| memmem::find(&bytes.to_ascii_lowercase(), b"zebrafinch").is_some();
    let inflated = |frame: &[u8]| {
        let mut plain = Vec::new();
        let _ = zstd::Decoder::new(frame).unwrap().single_frame().read_to_end(&mut plain);
        plain
    };
    let holds = |path: &PathBuf| {
        let bytes = fs::read(path).unwrap_or_default();
        let mut frames = memmem::find_iter(&bytes, b"\x28\xb5\x2f\xfd");
        has_it(&bytes) || frames.any(|start| has_it(&inflated(&bytes[start..])))
    };
    files_under(dir).into_iter().map(|(path, ..)| path).filter(holds).collect()
}

fn redact(server: &Server) {
    server.admin("POST", "redact", json!({"text": SECRET, "confirm": true}));
}

fn no_table_of_clickhouse_or_file_of_a_store_keeps_a_redacted_text(engine: Engine) {
    let mut server = Server::start(engine);
    store_all(&server, &everywhere(SECRET, 0));
    let places = |server: &Server| {
        let Some(database) = &server.database else {
            return Vec::from_iter(
                files_with_the_secret(&server.data_dir()).iter().map(|it| it.display().to_string()),
            );
        };
        let name = &database.name;
        let tables = database.run(&format!(
            "SELECT name FROM system.tables WHERE database = '{name}' AND engine LIKE '%MergeTree'"
        ));
        let holds = |table: &&str| {
            database
                .run(&format!("SELECT * FROM {name}.{table}"))
                .to_lowercase()
                .contains("zebrafinch")
        };
        tables.lines().filter(holds).map(String::from).collect()
    };
    assert!(places(&server).len() >= 3, "{:?}", places(&server));
    let (status, answer) =
        server.try_admin("POST", "redact", &json!({"text": SECRET, "confirm": true}));
    if engine == CLICKHOUSE && std::env::var_os("CLIFFLESS_TEST_CLUSTER").is_some() {
        return assert!(status == 409 && answer.to_string().contains("cluster"), "{answer}");
    }
    server.settle();
    assert_eq!(places(&server), [""; 0]);
    // The period that it has rewritten was still being written to.
    store_all(&server, &everywhere(MARKER, 1));
    server.restart();
    assert_same_records(
        &server.export_all(),
        &[everywhere(MARKER, 0), everywhere(MARKER, 1)].concat(),
    );
}

fn after_kills_at_each_step_no_copy_decodes_to_the_secret(engine: Engine) {
    let (backup, replica) = (Copy::in_directory(), Copy::in_directory());
    let flags = format!("--partition-size 64KiB {}", replica.flags());
    let mut server = Server::with_flags(engine, &flags);
    let arm = |server: &mut Server, moment: &str| {
        server.set_flags(&format!("{flags} CLIFFLESS_TEST_FAILPOINT={moment}"));
    };
    store_all(&server, &everywhere(SECRET, 0));
    arm(&mut server, "erasure-recorded");
    server.restart();
    store_all(&server, &everywhere(SECRET, 1));
    catch_up(&server);
    succeeds(&backup.backup(&server));
    let dirs = [&server.data_dir(), replica.path(), backup.path()].map(Path::to_owned);
    dirs.iter().for_each(|dir| assert!(files_with_the_secret(dir).len() >= 4, "in {dir:?}"));

    fails(&format!("redact --text {SECRET} --yes --url {}", server.http_url));
    assert_eq!(server.wait().code(), None);
    let steps = [
        "sealing",
        "sealed",
        "deleting",
        "erased",
        "erased,1",
        "archive-file-sent",
        "archive-index-written",
        "erasure-made",
    ];
    for moment in steps {
        arm(&mut server, moment);
        server.try_resume();
        assert_eq!(server.wait().code(), None, "it passed {moment}");
    }
    // A kill in the middle of an upload leaves such a file.
    fs::write(replica.path().join("archive.json#9"), SECRET).unwrap();
    server.set_flags(&flags);
    server.resume();
    server.settle();
    succeeds(&backup.backup(&server));
    server.stop();

    assert!(server.check(&[]).status.success());
    server.resume();
    let expected = [everywhere(MARKER, 0), everywhere(MARKER, 1)].concat();
    for (dir, copy) in
        dirs.iter().zip([server, replica.restored(""), backup.restored("")].iter_mut())
    {
        // With no erasure left to hide anything, an export decodes all that the files hold.
        assert_eq!(copy.get("status")["erasures"], json!([]));
        assert_same_records(&copy.export_all(), &expected);
        assert_eq!(files_with_the_secret(dir), [""; 0].map(PathBuf::from));
    }
}

fn a_restore_finishes_the_erasure_that_its_backup_caught(engine: Engine) {
    let (server, backup) = (Server::with_flags(engine, HELD), Copy::in_directory());
    store_all(&server, &everywhere(SECRET, 0));
    redact(&server);
    server.admin("PUT", "ingest-rules/calm", json!({"action": "limit", "per_second": 100}));
    succeeds(&backup.backup(&server));
    let restored = backup.restored("");
    assert_same_records(&restored.export_all(), &everywhere(MARKER, 0));
    assert_eq!(restored.admin("GET", "ingest-rules", json!(null))["rules"][0]["name"], "calm");
    restored.settle();
    assert_eq!(files_with_the_secret(&restored.data_dir()), [""; 0].map(PathBuf::from));
}

fn a_replica_keeps_the_rows_that_a_cap_took_but_not_the_secret_in_them(engine: Engine) {
    let replica = Copy::in_directory();
    let server = Server::with_flags(engine, &format!("--max-disk 16MiB {}", replica.flags()));
    let (mut random, quiet) =
        (SmallRng::seed_from_u64(1), origin(vec![attr("service.name", "quiet")]));
    let mut expected = Vec::new();
    for round in 0..90 {
        // The first partitions expire whole, and later ones lose only the flood.
        let others = [
            noise(&mut random, 256 << 10),
            records_from(&quiet, (round > 5).then(|| log(format!("{round}")))),
        ]
        .concat();
        let leak = |text| records((round % 8 == 0).then(|| log(format!("{round} {text}"))));
        server.store(&[others.clone(), leak(SECRET)].concat());
        expected.extend([others, leak(MARKER)].concat());
        catch_up(&server);
    }
    server.settle();
    assert!(server.rows(Signal::Logs) < expected.len() - 100);
    redact(&server);
    server.settle();
    eventually("the replica's settings follow", || {
        files_with_the_secret(replica.path()).is_empty().then_some(())
    });
    assert_same_records(&replica.restored("").export_all(), &expected);
}

fn a_partition_with_deleted_rows_can_be_repaired_and_converted(engine: Engine) {
    let (mut server, backup) =
        (Server::with_flags(engine, "--partition-size 1KiB"), Copy::in_directory());
    let lines = |word: &str| records((0..40).map(|line| log(format!("{word} {line}"))));
    server.store(&[lines("kept"), lines("gone")].concat());
    server.store(&lines("gone too"));
    store_all(&server, &[sample(Signal::Traces, 0), sample(Signal::Metrics, 0)].concat());
    for (signal, filter) in [("logs", "q=gone"), ("traces", ""), ("metrics", "")] {
        server.admin(
            "POST",
            "delete",
            json!({"signal": signal, "filter": filter, "confirm": true}),
        );
    }
    server.settle();
    assert_says(&succeeds(&backup.backup(&server)), "0 spans, 40 logs and 0 points");
    server.stop();
    for partition in Signal::ALL.into_iter().flat_map(|signal| server.sealed_partitions(signal)) {
        fs::remove_file(partition.join("partition.json")).unwrap();
    }
    assert!(server.check(&["--repair"]).status.success());
    let other = if engine.0 == "sqlite" && cfg!(feature = "duckdb") { "duckdb" } else { "sqlite" };
    let convert =
        format!("convert --data-dir {} --to-engine {other} --to-dir", server.data_dir().display());
    for copy in [backup.restored(""), Server::on_result_of(&convert, "--scan-only")] {
        copy.store(&lines("later"));
        assert_same_records(&copy.export_all(), &[lines("kept"), lines("later")].concat());
    }
}

fn a_restore_keeps_what_came_after_an_unfinished_deletion(engine: Engine) {
    let replica = Copy::in_directory();
    // Sealing waits, so the replica has both logs in bundles.
    let flags = format!("{} CLIFFLESS_TEST_FAILPOINT=sealing-held", replica.flags());
    let mut server = Server::with_flags(engine, &flags);
    server.store(&records([log("old")]));
    server.admin("POST", "delete", json!({"signal": "logs", "filter": "", "confirm": true}));
    server.store(&records([log("new")]));
    catch_up(&server);
    server.kill();
    let restored = replica.restored("");
    restored.settle();
    assert_same_records(&restored.export_all(), &records([log("new")]));
}

fn what_only_a_replica_has_cannot_hold_up_a_redaction(engine: Engine) {
    let replica = Copy::in_directory();
    let flags = format!("{} --retention 1d --replica-retention 1y", replica.flags());
    let mut server = Server::with_flags(engine, &flags);
    server.store(&records([log("in a partition that is damaged")]));
    server.restart();
    store_all(&server, &everywhere(SECRET, 0));
    catch_up(&server);
    server.kill();
    // The store lets its rows go while the replica has the last ones only in a bundle.
    let later = format!("--expire-now {}", clock_ahead(3));
    server.set_flags(&format!("--retention 1d {later}"));
    server.resume();
    eventually("the rows expire", || {
        Signal::ALL.iter().all(|it| server.rows(*it) == 0).then_some(())
    });
    let mut files = files_under(replica.path()).into_iter().map(|(path, ..)| path);
    let manifest = files.find(|path| path.ends_with("partition.json")).unwrap();
    fs::remove_file(&manifest).unwrap();

    server.set_flags(&format!("{flags} {later}"));
    server.restart();
    redact(&server);
    let error = || server.get("status")["replica"]["error"].to_string();
    eventually("the damage is named", || error().contains("delete its files").then_some(()));
    fs::remove_dir_all(manifest.parent().unwrap()).unwrap();
    server.settle();
    eventually("the replica follows", || {
        files_with_the_secret(replica.path()).is_empty().then_some(())
    });
    server.stop();
    let restore = format!("restore {} --skip-damaged --data-dir", replica.path().display());
    assert_same_records(&Server::on_result_of(&restore, "").export_all(), &everywhere(MARKER, 0));
}
