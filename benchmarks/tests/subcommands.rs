//! A tiny run of each subcommand against real servers. Nothing here depends on how fast they are.
//!
//! The server is the `cliffless` beside the benchmark binary, which `cargo test --workspace` builds.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;
use tempfile::TempDir;

const BENCH: &str = env!("CARGO_BIN_EXE_cliffless-bench");
const SIGNALS: [&str; 3] = ["spans", "points", "logs"];

/// A server for the subcommands that drive a running one.
struct Server {
    child: Child,
    url: String,
    _dir: TempDir,
}

impl Server {
    fn start() -> Self {
        Self::with_variables(&[])
    }

    fn with_variables(variables: &[(&str, String)]) -> Self {
        let dir = TempDir::new().unwrap();
        let mut child = Command::new(Path::new(BENCH).with_file_name("cliffless"))
            .args(["serve", "--http-addr=127.0.0.1:0", "--grpc-addr=127.0.0.1:0", "--data-dir"])
            .arg(dir.path())
            .envs(variables.iter().cloned())
            .stdout(Stdio::piped())
            .spawn()
            .expect("`cargo test --workspace` builds the server");
        let mut banner = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let url = banner.find_map(|line| Some(line.ok()?.strip_prefix("HTTP:")?.trim().to_owned()));
        Self { child, url: url.expect("the server starts"), _dir: dir }
    }

    fn get(&self, route: &str) -> Value {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let mut reply = agent.get(format!("{}/api/v1/{route}", self.url)).call().unwrap();
        serde_json::from_reader(reply.body_mut().as_reader()).unwrap()
    }

    fn rows(&self) -> [u64; 3] {
        let status = self.get("status");
        SIGNALS.map(|signal| number(&status["rows"][signal]))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

fn errors(counts: &Value) -> [u64; 3] {
    ["overloaded", "timed_out", "failed"].map(|kind| number(&counts[kind]))
}

fn stdout(output: &Output) -> &str {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    str::from_utf8(&output.stdout).unwrap()
}

fn send(server: &Server, flags: &str) -> Output {
    Command::new(BENCH)
        .args(["send", "--url", &server.url])
        .args(flags.split(' '))
        .output()
        .unwrap()
}

/// Runs a measuring subcommand, checks that it leaves no data behind, and gives its runs.
fn measure(line: &str) -> (Output, Vec<Value>) {
    let (work_dir, out) = (TempDir::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    // PostgreSQL may run as another user.
    fs::set_permissions(&work_dir, Permissions::from_mode(0o755)).unwrap();
    let (subcommand, flags) = line.split_once(' ').unwrap();
    let output = Command::new(BENCH)
        .arg(subcommand)
        .args([Path::new("--work-dir"), work_dir.path(), Path::new("--out"), out.path()])
        .args(flags.split_whitespace())
        .output()
        .unwrap();
    assert_eq!(fs::read_dir(&work_dir).unwrap().count(), 0, "data was left behind");
    let results: Value = serde_json::from_slice(&fs::read(&out).unwrap())
        .unwrap_or_else(|_| panic!("no results: {}", String::from_utf8_lossy(&output.stderr)));
    assert!(results["setting"]["command"].as_str().unwrap().contains(subcommand));
    (output, list(&results["runs"]).to_vec())
}

/// A proxy for `server` that passes each reply through `alter`, with its request's first line.
fn proxy(server: &Server, alter: fn(&str, &mut u16, &mut Vec<u8>)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let address = server.url.trim_start_matches("http://").to_owned();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (request, body) = read_message(&client);
            let mut server = TcpStream::connect(&address).unwrap();
            server.write_all(&[request.as_bytes(), &body].concat()).unwrap();
            let (reply, mut body) = read_message(&server);
            let mut status = reply.split(' ').nth(1).unwrap().parse().unwrap();
            alter(request.lines().next().unwrap(), &mut status, &mut body);
            let head = format!(
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            drop(client.write_all(&[head.as_bytes(), &body].concat()));
        }
    });
    url
}

/// An HTTP message's head and body.
fn read_message(stream: &TcpStream) -> (String, Vec<u8>) {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).unwrap(), 0);
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).unwrap();
    (head, body)
}

#[test]
fn explore_checks_every_question_on_each_engine() {
    let (output, mut runs) = measure("explore --rows 300k --seed 2 --repeat 1");
    assert!(stdout(&output).contains("Geometric mean"));
    runs.extend(measure("explore --rows 300k --varied --repeat 1 --engine sqlite").1);
    assert_eq!(runs.len(), 3);
    for questions in runs.iter().map(|run| list(&run["questions"])) {
        assert_eq!(questions.len(), 57);
        assert!(questions.iter().all(|question| question["error"].is_null()), "{questions:?}");
    }
}

#[test]
fn explore_checks_every_question_of_spans_and_logs() {
    for data in ["spans", "logs --engine duckdb", "logs --varied --engine duckdb"] {
        let (_, runs) = measure(&format!("explore --rows 60k --repeat 1 --signal {data}"));
        assert!(!runs.is_empty());
        for questions in runs.iter().map(|run| list(&run["questions"])) {
            assert!(questions.len() > 50);
            assert!(questions.iter().all(|question| question["error"].is_null()), "{questions:?}");
        }
    }
}

#[test]
fn alerts_evaluates_each_kind_of_rule() {
    let (_, runs) = measure("alerts --rows 30k --rules 10 --watch 2s --engine sqlite");
    assert!(number(&runs[0]["rows"]) > 25_000 && runs[0]["slowest_ms"].as_f64() > Some(0.0));
}

#[test]
fn receivers_stores_every_row_of_each_protocol() {
    let (_, runs) = measure("receivers --rows 6k --engine sqlite");
    assert!(runs.len() == 3 && runs.iter().all(|run| number(&run["rows"]) >= 6000));
}

#[test]
fn cardinality_checks_its_panels_at_each_level() {
    let (output, runs) = measure("cardinality --series 20k,30k --reports 6 --engine sqlite");
    assert!(stdout(&output).contains("30 panels at once"));
    assert_eq!(runs.len(), 2);
    let panels = runs.iter().flat_map(|run| [&run["live"], &run["restarted"]]).flat_map(list);
    assert_eq!(panels.filter(|panel| panel["error"].is_null()).count(), 16);
}

#[test]
fn explore_finds_a_value_that_is_slightly_wrong() {
    let server = Server::start();
    let url = proxy(&server, |request, _, body| {
        if request.contains("/api/v1/query?") {
            let mut answer: Value = serde_json::from_slice(body).unwrap();
            if let Some(value) = answer.pointer_mut("/data/result/0/value/1") {
                *value =
                    (value.as_str().unwrap().parse::<f64>().unwrap() * 1.000001).to_string().into();
            }
            *body = answer.to_string().into();
        }
    });
    let (output, runs) = measure(&format!("explore --rows 100k --repeat 1 --url {url}"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("an answer was wrong"));
    let mut wrong = list(&runs[0]["questions"]).iter().filter(|question| question["wrong"] == true);
    assert!(wrong.all(|question| question["name"].as_str().unwrap().ends_with("now")));
}

#[test]
fn a_backfill_stores_exactly_its_rows() {
    let server = Server::start();
    assert!(stdout(&send(&server, "--backfill 1m --rate 20")).contains("sent 1200 logs"));
    assert_eq!(server.rows(), [1200; 3]);
}

/// The server's clock starts 70 minutes back, and runs through the last hour of a longer history.
#[test]
#[ignore = "it takes three minutes"]
fn an_hour_of_the_healthy_fleet_raises_no_alert() {
    const SPEED: u32 = 25;
    let (now, behind) = (SystemTime::now(), Duration::from_secs(70 * 60));
    let level_at = (now + behind / (SPEED - 1)).duration_since(UNIX_EPOCH).unwrap().as_nanos();
    let server = Server::with_variables(&[("CLIFFLESS_TEST_CLOCK", format!("{level_at},{SPEED}"))]);
    stdout(&send(&server, "--backfill 150m --rate 20 --seed 7"));
    let end = humantime::format_rfc3339_seconds(now - Duration::from_secs(60)).to_string();
    let is_done = |rule: &Value| {
        assert_eq!(rule["evaluation"]["error"], Value::Null);
        rule["of_services"] == false || rule["evaluation"]["at"].as_str() >= Some(&end)
    };
    while !list(&server.get("alerts/rules")["builtin"]).iter().all(is_done) {
        assert!(now.elapsed().unwrap() < behind / 10, "the rules are not being evaluated");
        thread::sleep(Duration::from_millis(200));
    }
    let [active, ended] =
        ["alerts", "alerts/history"].map(|route| server.get(route)["alerts"].take());
    let fired = list(&active).iter().chain(list(&ended)).filter(|it| it["fired_at"].is_string());
    assert_eq!(Vec::from_iter(fired), [&Value::Null; 0]);
}

#[test]
fn a_live_stream_stops_by_itself_and_counts_what_was_stored() {
    let server = Server::start();
    let output = send(&server, "--duration 2s --rate 50 --profile classic");
    let rows = server.rows();
    assert!(stdout(&output).starts_with(&format!("sent {} rows", rows.iter().sum::<u64>())));
    assert!(!rows.contains(&0));
}

/// Answers must be right. Whether they are timely is up to the machine.
fn assert_climbed(climb: &Value, levels: &[u64]) {
    let mut stored = 0;
    assert!(climb["stopped"].is_null() && !list(&climb["levels"]).is_empty(), "{climb}");
    for (level, rows) in list(&climb["levels"]).iter().zip(levels) {
        stored += number(&level["fill"]["requests"]["acknowledged_rows"]);
        assert_eq!([number(&level["rows"]), stored], [*rows; 2]);
        assert!(list(&level["idle"]).len() >= 3);
        assert!(list(&level["idle"]).iter().all(|probe| probe["error"].is_null()), "{level}");
    }
}

fn climb_every_signal_on_both_engines(profile: &str) {
    let flags = "--levels 500,2k --repeat 1 --probe-timeout 60s";
    let (output, climbs) = measure(&format!("staircase --profile {profile} {flags}"));
    let table = stdout(&output);
    assert_eq!(climbs.len(), 6);
    for (climbs, engine) in climbs.chunks(3).zip(["duckdb", "sqlite"]) {
        for (climb, signal) in climbs.iter().zip(SIGNALS) {
            assert_eq!([&climb["server"]["engine"], &climb["signal"]], [engine, signal]);
            assert!(table.contains(&format!("- {profile} {signal} on {engine}: ")));
            assert_climbed(climb, &[500, 2000]);
        }
    }
}

#[test]
fn the_classic_staircase_checks_out() {
    climb_every_signal_on_both_engines("classic");
}

#[test]
fn the_fleet_staircase_checks_out() {
    climb_every_signal_on_both_engines("fleet");
}

#[test]
fn one_fill_also_serves_a_climb_that_only_scans() {
    let flags = "--engine sqlite --signal spans --levels 500,2k --probe-timeout 60s";
    let (output, climbs) = measure(&format!("staircase {flags} --also-scan-only"));
    assert!(stdout(&output).contains("- classic spans on sqlite --scan-only: "));
    assert_eq!(climbs.len(), 2);
    climbs.iter().for_each(|climb| assert_climbed(climb, &[500, 2000]));
}

#[test]
fn numbers_sent_over_grpc_survive_a_kill_and_a_stop() {
    let flags = "--engine sqlite --signal points --levels 2k --probe-timeout 60s --rest 600ms";
    let (output, climbs) = measure(&format!("staircase --profile fleet-numbers --grpc {flags}"));
    assert!(stdout(&output).contains("- fleet-numbers points on sqlite over gRPC: "));
    assert_climbed(&climbs[0], &[2000]);
    assert!(climbs[0]["restarts"]["recovery_ms"].as_f64() > Some(0.0));
}

#[test]
fn answers_stay_right_under_load() {
    let flags = "--engine sqlite --signal logs --levels 2k --probe-timeout 60s --under-load";
    let (output, climbs) = measure(&format!("staircase {flags}"));
    stdout(&output);
    let load = &climbs[0]["levels"][0]["under_load"];
    assert!(list(&load["probes"]).iter().all(|probe| probe["error"].is_null()), "{load}");
    assert_eq!(load["requests"]["failed"], 0);
}

#[test]
fn a_running_server_is_climbed_only_while_it_is_empty() {
    let server = Server::start();
    let line = format!("staircase --url {} --levels 1k --probe-timeout 60s", server.url);
    let (output, climbs) = measure(&line);
    stdout(&output);
    climbs.iter().for_each(|climb| assert_climbed(climb, &[1000]));
    assert_eq!(server.rows(), [1000; 3]);

    let (again, _) = measure(&line);
    assert!(String::from_utf8_lossy(&again.stderr).contains("already holds spans"));
    assert_eq!((again.status.success(), server.rows()), (false, [1000; 3]));
}

#[test]
fn one_wrong_count_fails_a_level() {
    let server = Server::start();
    let url = proxy(&server, |request, _, body| {
        if request.starts_with("GET /api/v1/endpoints?") {
            let mut answer: Value = serde_json::from_slice(body).unwrap();
            let count = &mut answer["endpoints"][0]["count"];
            *count = (number(count) + 1).into();
            *body = answer.to_string().into();
        }
    });
    let flags = "--signal spans --levels 1k,2k --probe-timeout 60s";
    let (output, climbs) = measure(&format!("staircase --url {url} {flags}"));
    assert!(!output.status.success());
    let [level] = list(&climbs[0]["levels"]) else { panic!("it climbed past a wrong answer") };
    assert!(level["failure"].as_str().unwrap().starts_with("endpoints: a count is"), "{level}");
    let wrong = list(&level["idle"]).iter().filter(|probe| probe["wrong"] == true);
    assert_eq!(Vec::from_iter(wrong.map(|probe| &probe["name"])), ["endpoints"]);
}

#[test]
fn a_ramp_accounts_for_every_request() {
    let flags = "--signal logs,mixed --batch-sizes 50,100 --max-rate 4k --step-time 600ms";
    let (output, ramps) = measure(&format!("ramp {flags}"));
    assert!(stdout(&output).contains("classic mixed on sqlite"));
    assert_eq!(ramps.len(), 4);
    for ramp in &ramps {
        assert_eq!(ramp["step_seconds"], 0.6);
        let (steps, mut stored) = (list(&ramp["steps"]), 0);
        for step in steps {
            let (requests, rate) = (&step["requests"], number(&step["requests_per_second"]));
            let due = number(&requests["acknowledged"]) + number(&step["delays"]["unsent"]);
            assert_eq!((due, errors(requests)), ((rate * 6).div_ceil(10), [0; 3]), "{step}");
            stored += number(&requests["acknowledged_rows"]);
            assert_eq!(step["stored_rows"], stored);
            assert!(step["offered_rows_per_second"].as_f64() <= Some(4000.0));
        }
        let has = |phase: &str| steps.iter().any(|step| step["phase"] == phase);
        assert!(has("size") && has("small"));
        assert_eq!(has("rate"), steps[0]["failure"].is_null());
    }
}

#[test]
fn a_ramp_counts_refusals_apart_and_stops_at_them() {
    let server = Server::start();
    let url = proxy(&server, |request, status, _| match request.split(' ').nth(1) {
        Some("/v1/logs") => *status = 503,
        Some("/v1/metrics") => *status = 500,
        _ => {}
    });
    let flags = "--signal mixed --phase small --max-rate 4k --step-time 900ms";
    let (output, ramps) = measure(&format!("ramp --url {url} {flags}"));
    assert!(stdout(&output).contains("% errors"));
    let [step] = list(&ramps[0]["steps"]) else { panic!("it climbed past a failure") };
    if step["delays"]["unsent"] == 0 {
        assert_eq!(errors(&step["requests"]), [3, 0, 3]);
        assert_eq!(step["requests"]["acknowledged_rows"], 300);
    }
}

#[test]
fn writers_meet_no_error_and_read_their_own_writes() {
    measure_writers("--no-postgres", &["duckdb", "sqlite"]);
}

mod needs_postgresql {
    #[test]
    #[ignore = "needs Debian's postgresql"]
    fn writers_measures_postgresql_too() {
        super::measure_writers("--engine sqlite", &["sqlite", "postgresql"]);
    }
}

/// Runs `writers`, and checks the results of each of `engines`.
fn measure_writers(flags: &str, engines: &[&str]) {
    let (output, runs) =
        measure(&format!("writers --senders 1,8 --mixed-senders 4 --step-time 100ms {flags}"));
    assert!(stdout(&output).contains("Requests/s with 75% reads"));
    assert_eq!(runs.len(), 2 * engines.len(), "{}", String::from_utf8_lossy(&output.stderr));
    for (runs, &engine) in runs.chunks(2).zip(engines) {
        for (run, durability) in runs.iter().zip(["full", "process"]) {
            let server = &run["server"];
            assert_eq!([&server["engine"], &server["durability"]], [engine, durability]);
            assert_eq!(list(&run["steps"]).len(), 6);
            for (index, step) in list(&run["steps"]).iter().enumerate() {
                let (writes, reads) = (&step["writes"]["counts"], &step["reads"]["counts"]);
                assert_eq!(errors(writes), [0; 3], "{step}");
                assert!(number(&writes["acknowledged"]) >= number(&step["senders"]));
                assert_eq!(step["stored_rows"], writes["acknowledged_rows"]);
                if index >= 4 {
                    assert_eq!(errors(reads), [0; 3], "{step}");
                    assert_eq!(reads["acknowledged"], 3 * number(&writes["acknowledged"]));
                }
            }
        }
    }
}

#[test]
fn readers_past_the_servers_line_count_as_503s() {
    let (_, runs) = measure(
        "writers --engine sqlite --durability process --no-postgres --senders 1 --batch-sizes 1 \
         --mixed-senders 128 --step-time 300ms -- --memory-limit 128MiB --query-concurrency 1",
    );
    let [overloaded, timed_out, failed] = errors(&runs[0]["steps"][1]["reads"]["counts"]);
    assert!(overloaded > 0 && timed_out + failed == 0, "{}", runs[0]);
}

#[test]
fn a_quick_run_becomes_tables_and_charts() {
    let dir = TempDir::new().unwrap();
    let run =
        |line: &str| Command::new(BENCH).args(line.split(' ')).current_dir(&dir).output().unwrap();
    assert!(
        stdout(&run("quick --engine sqlite --rows 2k --out q.json"))
            .contains("no read cliff up to 2k")
    );
    stdout(&run("report q.json --out-dir pages"));

    let read = |file: &str| fs::read_to_string(dir.path().join("pages").join(file)).unwrap();
    let page = read("README.md");
    assert!(page.contains("| fleet logs on sqlite") && page.contains("(q-latency.svg)"), "{page}");
    assert!(read("q-latency.svg").contains("classic on sqlite"));
    assert!(read("q-throughput.svg").contains("batches of 100"));
    assert!(!run("report pages/README.md").status.success());
}

#[test]
fn a_soak_runs_on_a_fast_clock_under_which_rows_expire() {
    let (output, runs) =
        measure("soak --engine sqlite --days 4 --time 4s --thinning 100000 -- --retention 1d");
    assert!(stdout(&output).contains("Resident memory"));
    let last = list(&runs[0]["samples"]).last().unwrap();
    assert_eq!(last["at"], 4.0);
    assert!(number(&last["rows"]) < number(&runs[0]["requests"]["acknowledged_rows"]));
}

#[test]
fn an_overload_counts_requests_and_queries_and_checks_a_bomb() {
    // Its time is up before its threads have begun, so it lasts as long as its samples take.
    let (output, runs) = measure("overload --engine sqlite --time 1ms --factor 1 --batch-size 20");
    assert!(stdout(&output).contains("Gzip of 10 GB was refused"));
    let (answers, load) = (&runs[0]["answers"], runs[0]["load"].as_str().unwrap());
    assert!(answers["200"].as_u64().is_some_and(|count| count > 0), "{answers}");
    assert!(answers.as_object().unwrap().values().map(number).sum::<u64>() >= 16, "{answers}");
    assert_eq!(runs[0]["requests"]["failed"], 0);
    // No request is sent before it is due, but the first is due at once.
    let times_capacity: f64 = load.split_once('×').unwrap().0.parse().expect(load);
    assert!(times_capacity > 0.0 && times_capacity <= 2.0, "{load}");
}

#[test]
fn replica_counts_what_a_kill_loses() {
    let directory = TempDir::new().unwrap();
    measure_replicas(&directory.path().display().to_string());
}

/// Runs `replica` and checks its results. Gives how many systems it measured.
fn measure_replicas(place: &str) -> usize {
    let flags = "--engine sqlite --rate 2k --trials 1 --interval 1s --longest 3s";
    let (output, runs) = measure(&format!("replica --to {place} {flags}"));
    assert!(stdout(&output).contains("Cliffless on sqlite"));
    for run in &runs {
        let [kill, _] = list(&run["trials"]) else { panic!("{run}") };
        assert!(number(&kill["acknowledged_rows"]) >= 7000, "{run}");
        assert_eq!(kill["lost_rows"] == 0, kill["lost_seconds"] == 0.0, "{run}");
    }
    assert_eq!(runs[0]["trials"][1]["lost_rows"], 0);
    runs.len()
}

mod needs_litestream {
    #[test]
    #[ignore = "needs Litestream and `.ci/with-s3`"]
    fn replica_measures_litestream_too() {
        let bucket = std::env::var("CLIFFLESS_TEST_S3").expect("CLIFFLESS_TEST_S3 names a bucket");
        assert_eq!(super::measure_replicas(&bucket), 2, "Litestream was left out");
    }
}

mod needs_prometheus {
    use super::*;

    #[test]
    #[ignore = "needs Prometheus and its promtool"]
    fn prometheus_gives_the_same_answers() {
        let (output, runs) = measure("prometheus --engine sqlite --samples 1 --repeat 1");
        assert!(stdout(&output).contains("Every answer was the same"));
        assert_eq!(list(&runs[0]["queries"]).len(), 30);
    }
}
