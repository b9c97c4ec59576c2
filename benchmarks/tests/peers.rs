//! Runs `peers` for real, on a few rows.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;

fn peers() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cliffless-bench"));
    command.arg("peers");
    command
}

#[test]
#[ignore = "needs benchmarks/peers/requirements.txt installed for $CLIFFLESS_TEST_PYTHON"]
fn every_system_answers_every_probe_rightly() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("peers.json");
    let mut command = peers();
    command.args(["--rows=20k", "--repeat=1", "--engine=sqlite", "--profile=classic,fleet"]);
    command.arg("--work-dir").arg(dir.path()).arg("--out").arg(&out);
    for (flag, name) in
        [("--python", "CLIFFLESS_TEST_PYTHON"), ("--server", "CLIFFLESS_TEST_BINARY")]
    {
        command.args(env::var(name).map(|path| format!("{flag}={path}")));
    }
    assert!(command.status().unwrap().success());

    let results: Value = serde_json::from_slice(&fs::read(out).unwrap()).unwrap();
    let list = |value: &Value| value.as_array().unwrap().clone();
    assert_eq!(list(&results["runs"]).len(), 6);
    for run in list(&results["runs"]) {
        assert_eq!(list(&run["entries"]).len(), 3);
        for entry in list(&run["entries"]) {
            let probes = list(&entry["probes"]);
            assert!(entry["disk_bytes"].as_u64() > Some(0) && !probes.is_empty(), "{entry}");
            assert!(probes.iter().all(|probe| probe["error"].is_null()), "{entry}");
        }
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1, "data was left behind");
}

#[test]
fn a_missing_package_is_one_line_with_the_remedy() {
    // `false` fails every import.
    let output = peers().args(["--python", "false"]).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert_eq!(error.lines().count(), 1, "{error}");
    assert!(error.contains("-m pip install chdb=="), "{error}");
}
