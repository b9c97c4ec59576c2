//! Makes the sample of a new format, once, just before its release.

#![cfg(feature = "duckdb")]

use std::fs::{self, File};
use std::path::Path;

use rand::prelude::*;
use serde_json::{Map, Value};

use super::{AS_MADE, FORMATS, directory_of};
use crate::harness::*;
use crate::model::rules::endpoints::endpoint_name;
use crate::model::rules::requests::has_failed;
use crate::otlp::build::*;
use crate::otlp::*;
use crate::property::meters::Pace;
use crate::property::workload::Workload;

const ZSTD_LEVEL: i32 = 19;

#[test]
#[ignore = "it writes to `tests/format`"]
fn the_sample_of_the_newest_format() {
    let dir = directory_of(FORMATS[FORMATS.len() - 1]);
    assert!(!dir.join("answers.json").exists(), "{} has been made", dir.display());
    fs::create_dir_all(&dir).unwrap();
    for engine in [Engine("duckdb"), Engine("sqlite")] {
        let (copies, mut history) = (tempfile::tempdir().unwrap(), History::begin(engine));
        history.live(copies.path());
        let History { mut server, sent, .. } = history;
        server.kill();

        let file = File::create(dir.join(format!("{}.tar.zst", engine.0))).unwrap();
        let mut files = tar::Builder::new(zstd::Encoder::new(file, ZSTD_LEVEL).unwrap());
        files.mode(tar::HeaderMode::Deterministic);
        files.append_dir_all("store", server.data_dir()).unwrap();
        files.append_dir_all("", copies.path()).unwrap();
        files.into_inner().unwrap().finish().unwrap();

        // These two are the same for each engine. The answers come from the rows alone.
        let lines =
            String::from_iter(sent.iter().map(|it| format!("{}\n", Request::of(it).to_json())));
        fs::write(
            dir.join("sent.jsonl.zst"),
            zstd::encode_all(lines.as_bytes(), ZSTD_LEVEL).unwrap(),
        )
        .unwrap();
        server.set_flags(&format!("{AS_MADE} --scan-only"));
        server.resume();
        let answers = queries(&sent.concat()).into_iter().map(|query| {
            format!("{}: {}", Value::from(query.to_string()), Value::from(answer(&server, &query)))
        });
        let answers = Vec::from_iter(answers).join(",\n");
        fs::write(dir.join("answers.json"), format!("{{\n{answers}\n}}\n")).unwrap();
    }
}

/// Takes a store through every state that leaves its mark on the disk.
struct History {
    server: Server,
    workload: Workload,
    sent: Vec<Vec<Record>>,
}

impl History {
    /// With rows that have expired, in a store that has been restored.
    fn begin(engine: Engine) -> Self {
        let mut server = Server::start(engine);
        Signal::ALL.into_iter().for_each(|signal| server.store(&sample(signal, 0)));
        server.set_flags(&format!("--expire-now {}", clock_ahead(31)));
        server.restart();
        eventually("they expire", || server.export_all().is_empty().then_some(()));
        let backup = tempfile::tempdir().unwrap();
        let backup = backup.path().display();
        succeeds(&format!("backup {backup} --url {}", server.http_url));
        let server = Server::on_result_of(&format!("restore {backup} --data-dir"), AS_MADE);
        Self {
            server,
            workload: Workload::new(SmallRng::seed_from_u64(1), Pace::Steady),
            sent: Vec::new(),
        }
    }

    fn send(&mut self, records: Vec<Record>) {
        self.server.store(&records);
        self.server.settle();
        self.sent.push(records);
    }

    fn send_of_each(&mut self, count: usize) {
        for signal in Signal::ALL {
            let records = self.workload.next(signal);
            self.send(records.into_iter().take(count).collect());
        }
    }

    fn count(&self, name: &str) -> usize {
        files_under(&self.server.data_dir())
            .iter()
            .filter(|(path, ..)| path.ends_with(name))
            .count()
    }

    fn live(&mut self, copies: &Path) {
        // Partitions that were sealed at a stop, and merged.
        for _ in 0..2 {
            self.send_of_each(4);
            self.server.restart();
        }
        self.server.settle();
        assert_eq!(self.count("partition.json"), Signal::ALL.len());

        // Full ones: of every field that OTLP has, of a system's telemetry, and enough for a Bloom filter.
        let rng = &mut SmallRng::seed_from_u64(1);
        for _ in 0..3 {
            for signal in Signal::ALL {
                let requests =
                    [0.0, 0.25].map(|sparseness| arbitrary::request(rng, signal, sparseness));
                self.send(
                    requests.iter().flat_map(Request::records).filter(Record::is_valid).collect(),
                );
            }
            self.send_of_each(usize::MAX);
        }
        oddities().into_iter().for_each(|records| self.send(records));
        while self.count("sieve.bin") == 0 {
            let logs = self.workload.next(Signal::Logs);
            self.send(logs);
        }

        // Heads, which the copies have as bundles.
        let (backup, replica) = (copies.join("backup"), copies.join("replica"));
        let replicate = format!(
            "--replicate-to {} --replicate-interval 10ms --replica-retention 200y",
            replica.display()
        );
        self.server.set_flags(&format!("{AS_MADE} {replicate}"));
        self.server.restart();
        for _ in 0..2 {
            self.send_of_each(6);
            let lag = || self.server.get("status")["replica"]["lag_rows"].as_u64();
            eventually("the replica has it all", || (lag() == Some(0)).then_some(()));
        }
        assert_eq!(self.count("ready"), Signal::ALL.len());
        succeeds(&format!("backup {} --url {}", backup.display(), self.server.http_url));
    }
}

/// What is stored in a way of its own, and what chance does not bring.
fn oddities() -> [Vec<Record>; 3] {
    let (map, far) = (vec![attr("$bytes", "text"), attr("$$", f64::NAN)], u64::MAX - 1);
    let attributes = vec![attr("$key", map.clone()), attr("$key", 1e21)];
    let events = vec![Event { time_unix_nano: far, ..Default::default() }];
    let span =
        Span { parent_span_id: vec![1; 3], end_time_unix_nano: far, events, attributes, ..span(1) };
    let unlinked = LogRecord {
        trace_id: vec![1; 3],
        span_id: vec![0; 8],
        observed_time_unix_nano: far,
        ..log(map)
    };
    let timeless = LogRecord { time_unix_nano: 0, ..log("") };
    let point = NumberDataPoint { start_time_unix_nano: far, ..number(0, -0.0) };
    [records([span]), records([unlinked, timeless]), records([gauge("odd", point)])]
}

/// They reach each kind of summary and of term. Their range cuts through the first partitions.
fn queries(sent: &[Record]) -> Vec<Query> {
    let span = sent.iter().find(|it| it.signal() == Signal::Traces).unwrap().span();
    let of_trace = |it: &&Record| it.signal() == Signal::Logs && it.log().trace_id == span.trace_id;
    let unique = |record: &Record| {
        let id = crate::model::text(lookup(record.attributes(), "request.id").unwrap());
        format!("attr=request.id={id}")
    };
    let mut all = Vec::from_iter(
        [
            "services",
            "overview?step=2d",
            "endpoints?limit=10",
            "endpoints/chart?step=1d&top=2",
            "exceptions?step=7d&limit=10",
            "traces?limit=3&service=cart",
            "traces?limit=3&min_duration=1s",
            "traces?limit=3&status=error",
            "traces?limit=3&name=SELECT",
            "traces?limit=3&attr=ratio=0.25",
            "logs?limit=3&direction=forward",
            "logs/volume?step=2d",
            "logs/volume?step=7d&min_severity=error",
            "logs/volume?step=7d&q=payment",
            "logs/volume?step=7d&q=%D0%B6%D1%83%D0%BA",
            "logs/volume?step=7d&attr=cached=true",
            "logs/volume?step=7d&attr=blob",
            "attributes?signal=logs&limit=5",
            "attributes/region",
        ]
        .map(String::from),
    );
    let in_range = |it: &&Record| (T0 + HOUR..T0 + 60 * DAY).contains(&it.time());
    let spans = sent.iter().filter(|it| it.signal() == Signal::Traces).filter(in_range);
    let failing = spans.map(Record::span).filter(|it| has_failed(it)).find_map(endpoint_name);
    all.push(
        Query::new("traces?limit=3&status=error").with("endpoint", failing.unwrap()).to_string(),
    );
    all.push(format!("logs?limit=3&trace_id={}", hex::encode(&span.trace_id)));
    all.push(format!("logs?{}", unique(sent.iter().find(of_trace).unwrap())));
    // A part of an id, which only the long grams hold.
    let body = |record: &Record| Some(crate::model::text(record.log().body.as_ref()?));
    let mut bodies = sent.iter().filter(|it| it.signal() == Signal::Logs).filter_map(body);
    let line = bodies.find(|it| it.starts_with("declined")).unwrap();
    all.push(format!("logs?q={}", &line[line.len() - 10..]));
    let histograms = "name=latency&name=latency.tuned&name=drift";
    let metrics =
        format!("name=cpu.load&name=requests&name=queue.L%C3%A4nge&name=gc.pause&{histograms}");
    for agg in ["count", "avg", "max", "last", "increase"] {
        all.push(format!("metrics/query?step=20m&agg={agg}&{metrics}"));
    }
    all.push(format!("metrics/query?step=20m&agg=p90&by=service&{histograms}"));
    let (from, to) = (rfc3339(T0 + 100 * SECOND + 1), rfc3339(T0 + 60 * DAY));
    all.iter().map(|query| Query::new(query).with("from", &from).with("to", &to)).collect()
}

/// But for its cursors, which may change.
fn answer(server: &Server, query: &Query) -> Map<String, Value> {
    let Value::Object(mut answer) = server.get(query) else { panic!("{query}") };
    answer.retain(|name, _| !name.ends_with("_cursor"));
    let mut lists = answer.values().filter_map(Value::as_array);
    assert!(lists.all(|list| !list.is_empty()), "{query} finds nothing");
    answer
}
