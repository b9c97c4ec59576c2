//! Deletions and redactions, as answers show them. `survival/erasure.rs` follows the bytes.

use std::rc::Rc;

use rand::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::harness::*;

conformance!(
    a_redaction_changes_every_answer_at_once_and_for_good,
    deletions_leave_what_a_store_without_those_records_holds,
    the_commands_show_a_preview_unless_told_yes,
);

pub const SECRET: &str = "sk_live_Zebrafinch/Quartz";
pub const MARKER: &str = "[redacted]";
/// Keeps the files from being rewritten, so that the reads must make the edits.
pub const HELD: &str = "CLIFFLESS_TEST_FAILPOINT=erasure-held";

/// Thirteen records that each have `text` in other places, and some that lack it.
pub fn everywhere(text: &str, round: u64) -> Vec<Record> {
    let (within, first) = (format!("key {text}."), 20 * round);
    let pairs = || vec![attr("key", &*within), attr("plain", 7), attr(&within, true)];
    let thrown = vec![attr("exception.type", "Refused"), attr("exception.message", &*within)];
    let event = Event {
        name: "exception".into(),
        time_unix_nano: T0,
        attributes: thrown,
        ..<_>::default()
    };
    let link =
        Link { trace_id: vec![1; 16], span_id: vec![1; 8], attributes: pairs(), ..<_>::default() };
    let status = Status { message: within.clone(), code: StatusCode::Error as i32 };
    let path = vec![attr("url.path", format!("/reset/{text}")), attr("http.request.method", "GET")];
    let spans = [
        Span { name: within.clone(), ..span(first + 1) },
        Span { events: vec![event], ..span(first + 2) },
        Span { links: vec![link], status: Some(status), ..span(first + 3) },
        Span { name: "GET".into(), attributes: path, ..span(first + 4) },
        span(first + 5),
    ];
    let long = vec![attr("long", format!("{round:0300}{text}"))];
    let logs = [
        log(format!("{round}: {within}\n\"{text}\"")),
        log(vec![attr("nested", vec![any(&*within), any(within.clone().into_bytes())])]),
        LogRecord { attributes: pairs(), ..log("shared") },
        LogRecord { attributes: long, ..log("own") },
        log("clean"),
    ];
    let exemplar = Exemplar { filtered_attributes: pairs(), ..<_>::default() };
    let points = [
        gauge("load", NumberDataPoint { attributes: pairs(), ..number(round, 1.0) }),
        gauge("load", NumberDataPoint { exemplars: vec![exemplar], ..number(round, 2.0) }),
        Metric { description: within.clone(), ..gauge(&within, number(round, 3.0)) },
        gauge("zone", number(round, 4.0)),
    ];
    let scope = InstrumentationScope { name: within.clone(), ..<_>::default() };
    let resource =
        origin(vec![attr("service.name", "mail"), attr("process.command_line", &*within)]);
    let leaky = Rc::new(Origin { scope: Some(scope), ..Rc::unwrap_or_clone(resource) });
    let of_leaky = [
        records_from(&leaky, [log("up")]),
        records_from(&leaky, [gauge("load", number(round, 5.0))]),
    ];
    [records(spans), records(logs), records(points), of_leaky.concat()].concat()
}

pub fn store_all(server: &Server, all: &[Record]) {
    for signal in Signal::ALL {
        let own = Vec::from_iter(all.iter().filter(|it| it.signal() == signal).cloned());
        if !own.is_empty() {
            server.store_again(&own);
        }
    }
}

/// Whether this run's ClickHouse is a cluster, which refuses to erase.
fn is_refused_by_cluster(server: &Server) -> bool {
    let is_cluster =
        server.database.is_some() && std::env::var_os("CLIFFLESS_TEST_CLUSTER").is_some();
    if is_cluster {
        let (status, answer) =
            server.try_admin("POST", "redact", &json!({"text": SECRET, "confirm": true}));
        assert!(status == 409 && answer.to_string().contains("cluster"), "{answer}");
    }
    is_cluster
}

/// The answers of every page, of searches, and of each language.
fn answers(server: &Server) -> Vec<Value> {
    let searches =
        ["zebrafinch", "redacted"].map(|text| Query::first_day("logs").with("search", text));
    let groups = Query::first_day("aggregate").with("signal", "logs").with("by", "key");
    let chart = Query::first_day("metrics/query").with("name", "load");
    let pages =
        RANGED_ROUTES.map(Query::first_day).into_iter().chain(searches).chain([groups, chart]);
    let (start, end) = (T0 / SECOND, (T0 + HOUR) / SECOND);
    let languages = [
        Query::new("/prometheus/api/v1/query_range").with("query", "load").with("step", 60),
        Query::new("/prometheus/api/v1/label/__name__/values"),
        Query::new("/loki/api/v1/series").with("match[]", r#"{service_name=~".+"}"#),
    ];
    let languages = languages.map(|query| server.ask(query.with("start", start).with("end", end)));
    pages.map(|page| without_ids(server.get(page))).chain(languages).collect()
}

/// Drops what holds a row's id, in which two stores differ.
fn without_ids(mut answer: Value) -> Value {
    match &mut answer {
        Value::Object(members) => {
            members.retain(|key, _| !key.ends_with("cursor"));
            members.values_mut().for_each(|it| *it = without_ids(it.take()));
        }
        Value::Array(all) => all.iter_mut().for_each(|it| *it = without_ids(it.take())),
        _ => {}
    }
    answer
}

#[track_caller]
fn assert_answers_as(server: &Server, twin: &Server) {
    assert_same_records(&server.export_all(), &twin.export_all());
    answers(server).iter().zip(answers(twin)).for_each(|(own, other)| assert_eq!(*own, other));
}

fn a_redaction_changes_every_answer_at_once_and_for_good(engine: Engine) {
    let (mut server, twin) = (Server::with_flags(engine, HELD), Server::start(engine));
    if is_refused_by_cluster(&server) {
        return;
    }
    for round in 0..2 {
        server.restart();
        store_all(&server, &everywhere(SECRET, round));
        store_all(&twin, &everywhere(MARKER, round));
    }
    let done = server.admin("POST", "redact", json!({"text": SECRET, "confirm": true}));
    assert_eq!(done["rows"], json!({"spans": 8, "logs": 10, "points": 8}));
    assert!(
        !done.to_string().contains(SECRET) && !server.get("status").to_string().contains(SECRET)
    );
    assert_answers_as(&server, &twin);
    assert_eq!(server.get("status")["erasures"][0]["waits_for"], "store");

    server.set_flags("");
    server.crash_and_restart();
    server.settle();
    assert_eq!(server.get("status")["erasures"], json!([]));
    // The streams that it has dropped may come again.
    [&server, &twin].into_iter().for_each(|it| store_all(it, &everywhere(SECRET, 2)));
    assert_answers_as(&server, &twin);
}

type Selects<'a> = &'a dyn Fn(&Record) -> bool;

fn deletions_leave_what_a_store_without_those_records_holds(engine: Engine) {
    for_each_seed(|mut random| {
        let flags = "--partition-size 4KiB";
        let mut server = Server::with_flags(engine, &format!("{flags} {HELD}"));
        if is_refused_by_cluster(&server) {
            return;
        }
        let mut draw = |n: u64| {
            let (service, attributes) = (
                *["a", "b", "c"].choose(&mut random).unwrap(),
                vec![attr("user", random.random_range(0..3_i64))],
            );
            let time_unix_nano = T0 + n * SECOND;
            [
                of_service(service, [Span { attributes: attributes.clone(), ..span(n) }]),
                of_service(
                    service,
                    [LogRecord {
                        attributes: attributes.clone(),
                        time_unix_nano,
                        ..log(format!("line {n}"))
                    }],
                ),
                of_service(
                    service,
                    [gauge(
                        "load",
                        NumberDataPoint { attributes, time_unix_nano, ..number(0, n as f64) },
                    )],
                ),
            ]
            .concat()
        };
        let mut left = Vec::from_iter((1..=120).flat_map(&mut draw));
        left.chunks(90).for_each(|some| store_all(&server, some));
        let early = |it: &Record| it.time() < T0 + 65 * SECOND;
        let of_user = |it: &Record| lookup(it.attributes(), "user") == Some(&any(1));
        let deletions: [(_, String, Selects); 5] = [
            (Signal::Logs, "service=a".into(), &|it| it.service() == "a"),
            (Signal::Logs, format!("to={}", T0 / SECOND + 65), &early),
            (Signal::Traces, "attr=user%3D1&service=b".into(), &|it| {
                of_user(it) && it.service() == "b"
            }),
            (Signal::Metrics, format!("name=load&to={}", T0 / SECOND + 65), &early),
            (Signal::Metrics, "attr=user%3D1".into(), &of_user),
        ];
        for (signal, filter, is_deleted) in deletions {
            let before = left.len();
            left.retain(|it| it.signal() != signal || !is_deleted(it));
            let done = server.admin(
                "POST",
                "delete",
                json!({"signal": signal.name(), "filter": filter, "confirm": true}),
            );
            assert_eq!(done["rows"][signal.records()], before - left.len(), "{filter}");
        }
        // What comes afterwards is kept, though a filter selects it.
        let later = Vec::from_iter((200..220).flat_map(&mut draw));
        store_all(&server, &later);
        let twin = Server::start(engine);
        store_all(&twin, &[left, later].concat());
        assert_answers_as(&server, &twin);

        server.set_flags("");
        server.crash_and_restart();
        server.settle();
        assert_answers_as(&server, &twin);
        assert_eq!(server.get("status")["rows"], twin.get("status")["rows"]);
        server.stop();
        assert!(engine == CLICKHOUSE || server.check(&[]).status.success());
    });
}

fn the_commands_show_a_preview_unless_told_yes(engine: Engine) {
    let mut server = Server::with_flags(engine, "--read-token r --admin-token a");
    let (admin, reader) = (server.authorized("Bearer a"), server.authorized("Bearer r"));
    let all = records([log(format!("sent {SECRET}")), log("other")]);
    admin.store(&all);
    let run = |line: &str| succeeds(&format!("{line} --token a --url {}", server.http_url));
    let preview = run(&format!("redact --text {SECRET}"));
    assert!(
        preview.starts_with("Would redact 0 spans, 1 log and")
            && preview.contains("shop  sent [redacted]"),
        "{preview}"
    );
    assert!(run("delete logs --q other").starts_with("Would delete 1 log\n"));
    assert_eq!(
        reader
            .try_admin("POST", "delete", &json!({"signal": "logs", "filter": "", "confirm": true}))
            .0,
        403
    );
    let empty = fails(&format!("delete logs --yes --service= --token a --url {}", server.http_url));
    assert!(empty.contains("`service` is empty"), "{empty}");
    assert_same_records(&admin.export_all(), &all);
    if server.database.is_none() || std::env::var_os("CLIFFLESS_TEST_CLUSTER").is_none() {
        assert!(run("delete logs --yes").starts_with("Deleted 2 logs\n"));
        assert_eq!(admin.export_all().len(), 0);
        admin.settle();
        assert_eq!(admin.rows(Signal::Logs), 0);
    }
    server.stop();
    assert!(!server.log().contains(SECRET));
}
