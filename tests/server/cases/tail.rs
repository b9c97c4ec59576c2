//! `logs/tail`.

use std::io::{BufRead, BufReader, Lines};

use serde_json::Value;
use ureq::BodyReader;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    a_tail_sends_each_new_match_once_whatever_its_time,
    a_tail_takes_a_search_and_an_inferred_level,
    a_tail_goes_on_from_a_list_or_an_event_even_after_a_restart,
    a_tail_that_leaves_logs_out_says_so,
    tails_that_are_not_read_hold_up_neither_ingest_nor_queries,
);

struct Tail {
    lines: Lines<BufReader<BodyReader<'static>>>,
    last_id: String,
}

impl Tail {
    fn open(server: &Server, query: &str, last_id: Option<&str>) -> Self {
        let request = server.agent.get(format!("{}/api/v1/logs/tail?{query}", server.http_url));
        let request = last_id.into_iter().fold(request, |it, id| it.header("last-event-id", id));
        let response = request.call().unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self {
            lines: BufReader::new(response.into_body().into_reader()).lines(),
            last_id: "".into(),
        }
    }

    /// An event's name and data, or `None` at the stream's end.
    fn event(&mut self) -> Option<(String, Value)> {
        let (mut name, mut data) = ("message".to_owned(), None);
        loop {
            match self.lines.next()?.unwrap().split_once(": ") {
                Some(("event", value)) => name = value.into(),
                Some(("data", value)) => data = Some(serde_json::from_str(value).unwrap()),
                Some(("id", value)) => self.last_id = value.into(),
                Some(other) => panic!("an unknown field: {other:?}"),
                None if data.is_some() => return Some((name, data?)),
                None => {}
            }
        }
    }

    /// The next logs' bodies, and other events' names.
    fn take<const N: usize>(&mut self) -> [String; N] {
        [(); N].map(|()| match self.event().expect("an event") {
            (name, log) if name == "message" => log["body"].as_str().unwrap().into(),
            (name, _) => name,
        })
    }
}

fn at(second: u64, body: &str) -> LogRecord {
    LogRecord { time_unix_nano: T0 + second * SECOND, ..log(body) }
}

fn a_tail_sends_each_new_match_once_whatever_its_time(engine: Engine) {
    let mut server = Server::with_flags(engine, "--partition-size 64KiB");
    server.store(&records([at(5, "old match")]));
    let mut tail = Tail::open(&server, "q=MATCH&service=shop", None);
    let forged = "match\n\nevent: error\ndata: 1";
    server.store(&records([at(9, "second match"), at(8, "other"), at(7, forged)]));
    assert_eq!(tail.take(), [forged, "second match"]);

    for _ in 0..3 {
        server.send(Transport::Protobuf, &bulk_logs("fills a partition", 400));
    }
    server.store(&records_from(&origin(vec![]), [at(10, "another service's match")]));
    server.store(&records([at(1, "late match")]));
    assert_eq!(
        tail.event().unwrap().1,
        server.get(Query::first_day("logs").with("q", "late"))["logs"][0]
    );
    server.stop();
    assert_eq!(tail.event(), None);
}

fn a_tail_takes_a_search_and_an_inferred_level(engine: Engine) {
    let server = Server::start(engine);
    let mut tail = Tail::open(&server, "search=lost+link+-again&min_severity=error", None);
    let lines = ["INFO link lost", "ERROR link lost again", "ERROR link lost", "ERROR lost"];
    server.store(&records(lines.map(|line| at(1, line))));
    server.store(&records([at(2, "FATAL lost a link")]));
    assert_eq!(tail.take(), ["ERROR link lost", "FATAL lost a link"]);
}

fn a_tail_goes_on_from_a_list_or_an_event_even_after_a_restart(engine: Engine) {
    let mut server = Server::start(engine);
    server.store(&records([log("listed")]));
    let query = format!("cursor={}", server.get("logs")["tail_cursor"].as_str().unwrap());
    server.store(&records([log("in between")]));
    let mut tail = Tail::open(&server, &query, None);
    assert_eq!(tail.take(), ["in between"]);
    server.restart();
    server.store(&records([log("while away")]));
    assert_eq!(Tail::open(&server, &query, Some(&tail.last_id)).take(), ["while away"]);
    assert_eq!(server.try_get("logs/tail?cursor=soon").0, 400);
}

fn a_tail_that_leaves_logs_out_says_so(engine: Engine) {
    let server = Server::start(engine);
    let mut tail = Tail::open(&server, "limit=2", None);
    server.store(&records([at(1, "a"), at(2, "b")]));
    assert_eq!(tail.take(), ["a", "b"]);
    server.store(&records([at(3, "c"), at(4, "d"), at(5, "e")]));
    assert_eq!(tail.take(), ["skipped", "d", "e"]);
}

fn tails_that_are_not_read_hold_up_neither_ingest_nor_queries(engine: Engine) {
    let server = Server::with_flags(engine, "--query-concurrency 2");
    let _unread = [(); 2].map(|()| Tail::open(&server, "limit=10000", None));
    let mut read = Tail::open(&server, "q=last", None);
    // Far more than sockets buffer.
    for _ in 0..4 {
        let bodies = (0..400).map(|_| log("x".repeat(16 << 10)));
        server.store_again(&records(bodies.chain([log("last")])));
        assert_eq!(read.take(), ["last"]);
    }
    assert_eq!(server.get(Query::first_day("logs").with("limit", 1))["total"], 1604);
}

#[test]
fn tails_are_few_and_one_that_is_left_frees_its_place() {
    let server = Server::start(Engine("sqlite"));
    let mut tails = Vec::from_iter((0..32).map(|_| Tail::open(&server, "", None)));
    let (status, refusal) = server.try_get("logs/tail");
    assert_eq!((status, &refusal["error"]["code"]), (503, &"busy".into()));
    tails.pop();
    let ask = || server.agent.get(format!("{}/api/v1/logs/tail", server.http_url)).call().unwrap();
    eventually("a place is free", || (ask().status() == 200).then_some(()));
}
