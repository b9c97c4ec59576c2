//! Loki's push, in protobuf and JSON.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::*;
use crate::otlp::SECOND;
use crate::otlp::build::*;

conformance!(streams_come_back_with_their_labels_and_can_be_selected_by_each, a_bad_push_is_named);

const PATH: &str = "/loki/api/v1/push";
const JSON: (&str, &str) = ("content-type", "application/json");

type Labels = BTreeMap<&'static str, &'static str>;

/// Pushes one line with the metadata `user=7`, in the form that `form` picks.
fn push(server: &Server, form: u64, (labels, time, line): (&Labels, u64, &str)) -> (u16, String) {
    let json = json!({"streams": [{"stream": labels, "values": [[time.to_string(), line, {"user": "7"}]]}]});
    let text =
        Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={}", json!(value))));
    let time = [varint(1, time / SECOND), varint(2, time % SECOND)].concat();
    let entry =
        [nested(1, time), nested(2, line), nested(3, [nested(1, "user"), nested(2, "7")].concat())];
    let stream = [nested(1, format!("{{{}}}", text.join(", "))), nested(2, entry.concat())];
    let protobuf = Compression::SnappyBlock.apply(&nested(1, stream.concat()));
    let (kind, gzip) = (("content-type", "application/x-protobuf"), ("content-encoding", "gzip"));
    match form % 5 {
        0 => server.push(PATH, &[JSON], json.to_string().as_bytes()),
        1 => {
            server.push(PATH, &[JSON, gzip], &Compression::Gzip.apply(json.to_string().as_bytes()))
        }
        2 => server.push(PATH, &[kind], &protobuf),
        3 => server.push(PATH, &[kind, ("content-encoding", "snappy")], &protobuf),
        _ => server.push(PATH, &[kind, gzip], &Compression::Gzip.apply(&protobuf)),
    }
}

fn ask(server: &Server, query: Query) -> Value {
    server.ask(query.with("start", T0).with("end", T0 + 1000 * SECOND))["data"].take()
}

fn lines(server: &Server, query: &str) -> Vec<(String, String)> {
    let answer = ask(server, Query::new("/loki/api/v1/query_range").with("query", query));
    let all = items(&answer["result"]).iter().flat_map(|stream| items(&stream["values"]));
    let mut all =
        Vec::from_iter(all.map(|it| [0, 1].map(|at| it[at].as_str().unwrap().to_owned()).into()));
    all.sort();
    all
}

fn streams_come_back_with_their_labels_and_can_be_selected_by_each(engine: Engine) {
    for_each_seed(|mut random| {
        let (mut server, mut sent) = (Server::start(engine), Vec::new());
        let names = ["filename", "_x", "container_name", "Host"];
        server.store(&records_from(
            &origin(vec![attr("filename", "a"), attr("Host", "a")]),
            [log("of OTLP")],
        ));
        for number in 0..25 {
            let mut labels =
                Labels::from([("app", "web"), ("level", ["info", "error"][number % 2])]);
            let chosen = Vec::from_iter(names.choose_multiple(&mut random, 2));
            labels.extend(
                chosen.into_iter().map(|name| (*name, *AWKWARD.choose(&mut random).unwrap())),
            );
            let (time, line) =
                (T0 + number as u64 * SECOND + 123, *AWKWARD.choose(&mut random).unwrap());
            assert_eq!(push(&server, number as u64, (&labels, time, line)), (204, String::new()));
            sent.push((labels, (time.to_string(), line.to_owned())));
        }
        server.restart();
        let those = |is_wanted: &dyn Fn(&Labels) -> bool| {
            Vec::from_iter(sent.iter().filter(|it| is_wanted(&it.0)).map(|it| it.1.clone()))
        };
        for (name, value) in names.into_iter().zip(AWKWARD.choose_multiple(&mut random, 4)) {
            let (has, test) =
                (|it: &Labels| it.get(name) == Some(value), format!("{name}={}", json!(value)));
            assert_eq!(lines(&server, &format!("{{{test}}}")), those(&has));
            assert_eq!(lines(&server, &format!("{{app=\"web\"}} | {test} | user=7")), those(&has));
            let others = format!("{{service_name=\"web\", {name}!={}}}", json!(value));
            assert_eq!(lines(&server, &others), those(&|it| !has(it)));
        }
        let series =
            ask(&server, Query::new("/loki/api/v1/series").with("match[]", r#"{app="web"}"#));
        let expected = sent.iter().map(|(labels, _)| {
            json!(Labels::from_iter(labels.clone().into_iter().chain([("service_name", "web")])))
        });
        let distinct = |all: Vec<Value>| {
            std::collections::BTreeSet::from_iter(all.iter().map(Value::to_string))
        };
        assert_eq!(distinct(items(&series).into()), distinct(expected.collect()));
        let errors = server
            .get(Query::first_day("logs").with("service", "web").with("min_severity", "error"));
        assert_eq!(items(&errors["logs"]).len(), 12);
    });
}

fn a_bad_push_is_named(engine: Engine) {
    let server = Server::start(engine);
    for (body, cause) in [
        (r#"{"resourceLogs": []}"#, "missing field `streams`"),
        (r#"{"streams": [{"stream": {}, "values": [[1, "a"]]}]}"#, "expected a string"),
        (
            r#"{"streams": [{"stream": {}, "values": [["1.5", "a"]]}]}"#,
            "whole number of nanoseconds",
        ),
        (r#"{"streams": [{"stream": "a", "values": []}]}"#, "must be objects"),
    ] {
        let (status, text) = server.push(PATH, &[JSON], body.as_bytes());
        assert!(status == 400 && text.contains(cause), "{text}");
    }
    let stream = |labels| nested(1, [nested(1, labels), nested(2, nested(2, labels))].concat());
    let body =
        Compression::SnappyBlock.apply(&[stream("job=web"), stream(r#"{job="web"}"#)].concat());
    let (status, text) = server.push(PATH, &[("content-type", "application/x-protobuf")], &body);
    assert!(status == 400 && text.starts_with("1 rejected: the stream's labels"), "{text}");
    assert_eq!(server.log_fields(["/service", "/body"]), [json!(["web", r#"{job="web"}"#])]);
}
