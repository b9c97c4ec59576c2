//! `backup`, `restore`, and `check` of a backup.

use std::fs;

use rand::prelude::*;

use super::copy::*;
use super::ledger::Ledger;
use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    embedded:
    a_backup_under_load_holds_all_that_was_acknowledged_before_it,
    a_backup_under_load_and_retention_is_whole,
    the_next_backup_copies_only_what_is_new,
    any_file_that_is_changed_cut_or_lost_is_detected,
    the_sound_part_of_a_damaged_backup_can_be_restored,
    a_backup_that_is_cut_off_says_so_and_spoils_no_earlier_one,
    nothing_is_written_over_what_is_already_there,
    retention_warns_and_waits_before_it_deletes_restored_rows,
    a_backup_takes_the_admin_token,
    a_backup_takes_back_what_its_server_has_regained,
    a_backup_that_lacks_a_damaged_partition_says_so,
    a_lost_index_has_a_spare,
    a_backup_keeps_what_its_store_has_suddenly_lost_until_told_otherwise,
    a_backup_follows_a_steady_cap_but_not_a_flood,
    a_backup_into_a_data_directory_is_refused,
);

/// With sealed and open partitions of each signal.
fn small_store(engine: Engine) -> Server {
    let mut server = Server::start(engine);
    Signal::ALL.into_iter().for_each(|signal| server.store(&sample(signal, 0)));
    server.restart();
    Signal::ALL.into_iter().for_each(|signal| server.store(&sample(signal, 1)));
    server
}

pub fn back_up_under_load(engine: Engine, copy: &Copy) {
    let (server, ledger) = (Server::with_flags(engine, SMALL), Ledger::default());
    let (client, backup) = (Client::clone(&server), copy.backup(&server));
    for _ in 0..2 {
        ledger.fill(&client, 40);
        let before = ledger.during(&client, || (ledger.fork(), succeeds(&backup)).0);
        assert_says(&succeeds(&copy.check()), "Sound in this backup");
        let mut restored = copy.restored("");
        assert_eq!(restored.get("status")["engine"], engine.0);
        before.resume(&restored);
        before.verify(&restored, None);
        restored.stop();
        assert!(restored.check(&[]).status.success());
    }
}

fn a_backup_under_load_holds_all_that_was_acknowledged_before_it(engine: Engine) {
    back_up_under_load(engine, &Copy::in_directory());
}

fn a_backup_under_load_and_retention_is_whole(engine: Engine) {
    let server = Server::with_flags(engine, &format!("{SMALL} --retention 1s"));
    let (ledger, copy) = (Ledger::default(), Copy::in_directory());
    let (client, backup) = (Client::clone(&server), copy.backup(&server));
    ledger.resume(&client);
    let first = client.export("export/logs")[0].time();
    ledger.during(&client, || {
        eventually("logs expire", || {
            succeeds(&backup);
            (client.export("export/logs").first()?.time() != first).then_some(())
        });
        succeeds(&backup);
    });
    succeeds(&copy.check());
    let mut restored = copy.restored("");
    Ledger::default().verify(&restored, None);
    assert!(restored.export("export/logs").iter().all(|record| record.time() != first));
    restored.stop();
    assert!(restored.check(&[]).status.success());
}

fn the_next_backup_copies_only_what_is_new(engine: Engine) {
    let (server, copy) = (Server::with_flags(engine, SMALL), Copy::in_directory());
    let mut random = SmallRng::seed_from_u64(1);
    let mut fill_a_partition = || {
        server.store(&noise(&mut random, 64 << 10));
        server.settle();
    };
    fill_a_partition();
    server.store(&sample(Signal::Logs, 0));
    succeeds(&copy.backup(&server));
    let (mut first, bundles) = (copy.files(), copy.bundles());
    assert_says(&succeeds(&copy.backup(&server)), "; 0 B was copied");

    fill_a_partition();
    succeeds(&copy.backup(&server));
    first.retain(|path, _| path.parent() != Some(copy.path()) && !bundles.contains(path));
    let second = copy.files();
    assert!(first.len() >= 3 && first.iter().all(|(path, file)| second.get(path) == Some(file)));
    assert_eq!((bundles.len(), copy.bundles().len()), (1, 0));
    assert_same_records(&copy.restored("").export_all(), &server.export_all());
}

fn any_file_that_is_changed_cut_or_lost_is_detected(engine: Engine) {
    let (mut server, copy) = (Server::start(engine), Copy::in_directory());
    server.store(&sample(Signal::Logs, 0));
    server.restart();
    server.store(&sample(Signal::Logs, 1));
    succeeds(&copy.backup(&server));
    for path in copy.files().into_keys().filter(|path| !path.ends_with("archive.json.spare")) {
        let _context = Context(path.display().to_string());
        let sound = fs::read(&path).unwrap();
        let harms: [&dyn Fn(); 3] = [
            &|| flip_a_bit(&path),
            &|| fs::write(&path, &sound[..sound.len() - 2]).unwrap(),
            &|| fs::remove_file(&path).unwrap(),
        ];
        for harm in harms {
            harm();
            fails(&copy.check());
            fails(&copy.restore());
            assert_eq!(files_under(&copy.spare()), []);
            fs::write(&path, &sound).unwrap();
        }
    }
    assert_same_records(&copy.restored("").export_all(), &server.export_all());
}

fn the_sound_part_of_a_damaged_backup_can_be_restored(engine: Engine) {
    let (server, copy) = (small_store(engine), Copy::in_directory());
    succeeds(&copy.backup(&server));
    let is_of_logs = |path: &std::path::PathBuf| path.ancestors().any(|it| it.ends_with("logs"));
    let damaged = copy.files().into_keys().find(is_of_logs).unwrap();
    flip_a_bit(&damaged);
    assert_says(&fails(&copy.restore()), "--skip-damaged");
    let rest =
        Server::on_result_of(&format!("restore {} --skip-damaged --data-dir", copy.words), "");
    assert_same_records(&rest.export("export/logs"), &sample(Signal::Logs, 1));
    assert_same_records(&rest.export("export/traces"), &server.export("export/traces"));

    assert_says(&fails(&copy.check()), "delete any files that are named above");
    fs::remove_file(damaged).unwrap();
    succeeds(&copy.backup(&server));
    assert_same_records(&copy.restored("").export_all(), &server.export_all());
}

fn a_backup_that_is_cut_off_says_so_and_spoils_no_earlier_one(engine: Engine) {
    let (mut server, copy) = (small_store(engine), Copy::in_directory());
    let cut_off = |server: &Server, moment: &str| {
        let line = format!("{} CLIFFLESS_TEST_FAILPOINT=archive-{moment}", copy.backup(server));
        assert_eq!(outcome(&line).status.code(), None, "it passed {moment}");
        fails(&copy.check());
    };
    let moments = ["index-written,0", "file-sent,1", "index-written,1", "bundle-sent,0"];
    for moment in moments {
        cut_off(&server, moment);
        assert_says(&fails(&copy.restore()), "never finished");
    }
    succeeds(&copy.backup(&server));

    let first = server.export_all();
    server.restart();
    server.store(&sample(Signal::Logs, 2));
    for moment in &moments[..3] {
        cut_off(&server, moment);
        assert_same_records(&copy.restored("").export_all(), &first);
    }
    outcome(&format!("{} CLIFFLESS_TEST_FAILPOINT=restore-partition-added,0", copy.restore()));
    assert_says(&fails(&copy.restore()), "holds part of a restore");
    fs::remove_dir_all(copy.spare()).unwrap();
    assert_says(&succeeds(&copy.restore()), "the last backup did not finish");
    succeeds(&copy.backup(&server));
    assert_same_records(&copy.restored("").export_all(), &server.export_all());
}

fn nothing_is_written_over_what_is_already_there(engine: Engine) {
    let (server, copy) = (small_store(engine), Copy::in_directory());
    for dir in [copy.path(), &copy.spare()] {
        fs::create_dir(dir).unwrap();
        fs::write(dir.join("notes.txt"), "mine").unwrap();
    }
    assert_says(&fails(&copy.backup(&server)), "holds other files");
    fs::create_dir(copy.path().join("lost+found")).unwrap();
    fs::rename(copy.path().join("notes.txt"), copy.path().join("lost+found/1")).unwrap();
    succeeds(&copy.backup(&server));
    let files = copy.files();

    assert_says(&fails(&copy.restore()), "is not empty");
    assert_eq!(fs::read_dir(copy.spare()).unwrap().count(), 1);
    fails(&format!("restore {} --data-dir {}", copy.words, server.data_dir().display()));
    assert_eq!(server.export_all().len(), 18);

    let other = Server::with_flags(engine, &copy.flags());
    assert_says(&fails(&copy.backup(&other)), "belongs to another store");
    assert_says(&replica_error(&copy.restored(&copy.flags())), "holds a backup");
    assert_says(&refusal_to_start(copy.path(), &[]), "cliffless restore");
    assert_eq!(copy.files(), files);
}

fn retention_warns_and_waits_before_it_deletes_restored_rows(engine: Engine) {
    let (server, copy) = (small_store(engine), Copy::in_directory());
    succeeds(&copy.backup(&server));
    let after = |days| format!("--retention logs=3d,metrics=none,1y {}", clock_ahead(days));
    assert!(copy.restored(&after(2)).get("status")["history"]["logs"]["held_until"].is_string());
    let mut restored = copy.restored(&after(100));
    let history = &restored.get("status")["history"];
    assert!(history["logs"]["held_until"].is_string() && history["spans"]["held_until"].is_null());
    restored.stop();
    assert_says(&restored.log(), "restored logs are at or near the end of --retention");
    for (days, logs) in [(102, 6), (104, 0)] {
        restored.set_flags(&after(days));
        restored.resume();
        assert_eq!(Signal::ALL.map(|signal| restored.rows(signal)), [6, logs, 6], "day {days}");
        restored.stop();
    }
}

fn a_backup_takes_the_admin_token(engine: Engine) {
    let tokens = "--ingest-token for-ingest --read-token for-reading --admin-token for-admins";
    let (server, copy) = (Server::with_flags(engine, tokens), Copy::in_directory());
    server.authorized("Bearer for-ingest").store(&sample(Signal::Logs, 0));
    for token in ["", "--token for-ingest", "--token for-reading"] {
        assert_says(&fails(&format!("{} {token}", copy.backup(&server))), "token");
        assert!(!copy.path().exists());
    }
    succeeds(&format!("{} --token for-admins", copy.backup(&server)));
    assert_same_records(&copy.restored("").export_all(), &sample(Signal::Logs, 0));
}

fn a_backup_takes_back_what_its_server_has_regained(engine: Engine) {
    let (backup, replica) = (Copy::in_directory(), Copy::in_directory());
    let flags = format!("--retention 1d --replica-retention none {}", replica.flags());
    let mut server = Server::with_flags(engine, &flags);
    server.store(&sample(Signal::Logs, 0));
    server.set_flags(&format!("{flags} --expire-now {}", clock_ahead(3)));
    server.restart();
    server.store(&sample(Signal::Logs, 1));
    assert_says(&succeeds(&backup.backup(&server)), "3 logs");
    server.stop();

    let heir = replica.restored("");
    assert_says(&succeeds(&backup.backup(&heir)), "6 logs");
    assert_same_records(&backup.restored("").export_all(), &heir.export_all());
}

fn a_backup_that_lacks_a_damaged_partition_says_so(engine: Engine) {
    let (server, copy, later) = (small_store(engine), Copy::in_directory(), Copy::in_directory());
    succeeds(&copy.backup(&server));
    let rows = if engine.0 == "sqlite" { "data.sqlite" } else { "packed.parquet" };
    flip_a_bit(&server.sealed_partitions(Signal::Logs)[0].join(rows));
    assert_says(&fails(&later.backup(&server)), "lacks 1 damaged partition");
    assert_says(&fails(&later.check()), "lacks 1 partition");

    succeeds(&copy.backup(&server));
    let is_of_logs = |path: &std::path::PathBuf| path.ancestors().any(|it| it.ends_with("logs"));
    fs::remove_file(copy.files().into_keys().find(is_of_logs).unwrap()).unwrap();
    assert_says(&fails(&copy.backup(&server)), "has lost files");
}

fn a_lost_index_has_a_spare(engine: Engine) {
    let (server, copy) = (small_store(engine), Copy::in_directory());
    succeeds(&copy.backup(&server));
    let [index, spare] = ["archive.json", "archive.json.spare"].map(|it| copy.path().join(it));
    fs::remove_file(&index).unwrap();
    assert_says(&fails(&copy.restore()), "archive.json.spare");
    fs::copy(spare, index).unwrap();
    assert_same_records(&copy.restored("").export_all(), &server.export_all());
}

fn a_backup_keeps_what_its_store_has_suddenly_lost_until_told_otherwise(engine: Engine) {
    for mistake in ["--retention 1s".into(), clock_ahead(400)] {
        let (mut server, copy) = (small_store(engine), Copy::in_directory());
        succeeds(&copy.backup(&server));
        let records = server.export_all();
        server.set_flags(&format!("--expire-now {mistake}"));
        server.restart();
        eventually("all rows expire", || server.export_all().is_empty().then_some(()));
        for _ in 0..2 {
            assert_says(
                &succeeds(&copy.backup(&server)),
                "6 logs and 6 points that the server has",
            );
        }
        assert_same_records(&copy.restored("").export_all(), &records);
        succeeds(&format!("{} --expire-now", copy.backup(&server)));
        assert!(copy.restored("").export_all().is_empty());
    }
}

fn a_backup_follows_a_steady_cap_but_not_a_flood(engine: Engine) {
    let (mut server, copy) = (Server::with_flags(engine, "--max-disk 16MiB"), Copy::in_directory());
    let mut random = SmallRng::seed_from_u64(1);
    // On that day, it stores so many MiB and is backed up.
    let mut back_up_after = |day: u64, mebibytes: usize| {
        server.set_flags(&format!("--max-disk 16MiB {}", clock_ahead(day)));
        server.restart();
        for _ in 0..4 * mebibytes {
            let logs = Request::of(&noise(&mut random, 1 << 18));
            eventually("it is stored", || {
                (server.send(Transport::Protobuf, &logs).status == 200).then_some(())
            });
        }
        let said = succeeds(&format!("{} {}", copy.backup(&server), clock_ahead(day)));
        (
            said.contains("suddenly lost"),
            server.get("status")["history"]["logs"]["days"].as_f64().unwrap(),
        )
    };
    let steady = [0, 1, 2, 3].map(|day| back_up_after(day, 6));
    assert!(steady.iter().all(|(is_sudden, days)| !is_sudden && *days < 2.5), "{steady:?}");
    assert!(back_up_after(4, 20).0);
}

fn a_backup_into_a_data_directory_is_refused(engine: Engine) {
    let (server, outside) = (Server::start(engine), tempfile::tempdir().unwrap());
    let link = outside.path().join("link");
    std::os::unix::fs::symlink(server.data_dir(), &link).unwrap();
    for place in [server.data_dir().join("scratch/copy"), link.join("new/../copy"), link] {
        let backup = Copy::at(place.display().to_string()).backup(&server);
        assert_says(&fails(&backup), "within the data directory");
    }
    assert!(
        files_under(&server.data_dir()).iter().all(|(path, ..)| !path.ends_with("archive.json"))
    );
}
