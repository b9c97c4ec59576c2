//! What each released format stored still opens, whole, and gives the same answers.
//!
//! `tests/format/README.md` describes the samples. They are never written again: if a change fails
//! these cases, it is the change that must give way, or bring a migration. Only an answer that a
//! corrected rule changes is pinned anew.

mod make;
mod migration;
mod rules;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use tempfile::TempDir;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(embedded:
    an_old_store_opens_and_goes_on,
    an_old_backup_and_replica_restore,
    an_old_store_continues_its_backup,
    an_old_store_converts_and_repairs,
);

const FORMATS: [u32; 1] = [1];
/// At the size that the samples were made with, their partitions are read as they are, not merged.
const AS_MADE: &str = "--retention none --partition-size 16KiB";

fn directory_of(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/format/{format}"))
}

fn inflated(path: &Path) -> impl Read + use<> {
    zstd::Decoder::new(File::open(path).unwrap()).unwrap()
}

/// The requests that a sample's stores hold.
fn requests_in(dir: &Path) -> Vec<Request> {
    let documents = serde_json::Deserializer::from_reader(inflated(&dir.join("sent.jsonl.zst")));
    documents.into_iter().map(|it| Request::from_json(&it.unwrap())).collect()
}

struct Sample {
    /// Holds `store`, `backup` and `replica`.
    unpacked: TempDir,
    sent: Vec<Record>,
    answers: Map<String, Value>,
}

impl Sample {
    fn all_of(engine: Engine) -> impl Iterator<Item = Self> {
        FORMATS.into_iter().map(move |format| {
            let dir = directory_of(format);
            let answers = File::open(dir.join("answers.json")).unwrap();
            Self { answers: serde_json::from_reader(answers).unwrap(), ..Self::at(&dir, engine) }
        })
    }

    /// With no pinned answers.
    fn at(dir: &Path, engine: Engine) -> Self {
        let unpacked = tempfile::tempdir().unwrap();
        let mut files = tar::Archive::new(inflated(&dir.join(format!("{}.tar.zst", engine.0))));
        files.unpack(&unpacked).unwrap();
        let sent = requests_in(dir).into_iter().flat_map(|request| request.records());
        Self { unpacked, sent: sent.collect(), answers: Map::new() }
    }

    fn path(&self, name: &str) -> String {
        self.unpacked.path().join(name).display().to_string()
    }

    fn serve(&self, flags: &str) -> Server {
        Server::on_directory(&self.unpacked.path().join("store"), flags)
    }

    #[track_caller]
    fn assert_held_by(&self, server: &Server) {
        assert_same_records(&server.export_all(), &self.sent);
        for (query, answer) in &self.answers {
            let _context = Context(format!("query: /api/v1/{query}"));
            assert_includes(&server.get(query), answer);
        }
        assert!(items(&server.get("status")["damaged"]).is_empty());
    }
}

/// An answer may gain fields, and its sums may be added up in another order.
fn assert_includes(actual: &Value, pinned: &Value) {
    match pinned {
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(name, field)| assert_includes(actual.get(name).expect(name), field));
        }
        Value::Array(all) => {
            assert_eq!(items(actual).len(), all.len(), "{actual} is not {pinned}");
            items(actual).iter().zip(all).for_each(|(actual, one)| assert_includes(actual, one));
        }
        Value::Number(number) if number.is_f64() => {
            Expect::float(number.as_f64().unwrap()).assert(actual);
        }
        _ => assert_eq!(actual, pinned),
    }
}

fn an_old_store_opens_and_goes_on(engine: Engine) {
    for mut sample in Sample::all_of(engine) {
        let mut server = sample.serve(AS_MADE);
        sample.assert_held_by(&server);

        // Old partitions are merged with new ones. These rows lie before any pinned range.
        server.stop();
        let before = server.sealed_partitions(Signal::Logs).len();
        server.set_flags("--retention none");
        server.resume();
        for signal in Signal::ALL {
            let new = build::sample(signal, 0);
            server.store(&new);
            sample.sent.extend(new);
        }
        server.restart();
        server.settle();
        assert!(server.sealed_partitions(Signal::Logs).len() < before);
        sample.assert_held_by(&server);
    }
}

fn an_old_backup_and_replica_restore(engine: Engine) {
    for sample in Sample::all_of(engine) {
        for copy in ["backup", "replica"].map(|name| sample.path(name)) {
            succeeds(&format!("check --data-dir {copy}"));
            let restored = Server::on_result_of(&format!("restore {copy} --data-dir"), AS_MADE);
            sample.assert_held_by(&restored);
        }
    }
}

fn an_old_store_continues_its_backup(engine: Engine) {
    for mut sample in Sample::all_of(engine) {
        let (server, backup, new) =
            (sample.serve(AS_MADE), sample.path("backup"), records([log("new")]));
        server.store(&new);
        sample.sent.extend(new);
        succeeds(&format!("backup {backup} --url {}", server.http_url));
        sample.assert_held_by(&Server::on_result_of(
            &format!("restore {backup} --data-dir"),
            AS_MADE,
        ));
    }
}

/// Both derive everything anew, from the rows alone.
fn an_old_store_converts_and_repairs(engine: Engine) {
    for sample in Sample::all_of(engine) {
        let store = sample.path("store");
        succeeds(&format!("check --data-dir {store}"));
        let other =
            if cfg!(feature = "duckdb") && engine.0 == "sqlite" { "duckdb" } else { "sqlite" };
        if other != engine.0 {
            let convert = format!("convert --data-dir {store} --to-engine {other} --to-dir");
            sample.assert_held_by(&Server::on_result_of(&convert, AS_MADE));
        }

        let files = files_under(Path::new(&store)).into_iter().map(|(path, ..)| path);
        files.filter(|path| path.ends_with("derived.bin")).try_for_each(fs::remove_file).unwrap();
        fails(&format!("check --data-dir {store}"));
        succeeds(&format!("check --data-dir {store} --repair"));
        sample.assert_held_by(&sample.serve(AS_MADE));
    }
}
