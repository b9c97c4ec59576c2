//! Small inputs that would grow far beyond their size, in memory or in work.

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    a_record_that_grows_too_large_is_rejected_alone,
    the_largest_records_can_be_sealed,
    a_resource_counts_once_for_each_of_its_scopes,
    a_page_counts_each_rows_resource,
    a_flood_of_names_gets_right_answers,
    a_flood_of_series_counts_what_each_line_takes,
    the_increases_of_several_metrics_share_one_budget,
    a_duration_near_the_limit_is_a_bad_parameter,
);

/// The budgets alone decide, and not what this build happens to have resident.
const SMALL: &str = "--memory-limit 128MiB CLIFFLESS_TEST_FAILPOINT=memory-ample,0";

/// Escaping makes six bytes of each of these, which could leave DuckDB unable to seal.
fn a_record_that_grows_too_large_is_rejected_alone(engine: Engine) {
    let mut server = Server::with_flags(engine, SMALL);
    let controls = |bytes| vec![attr("junk", "\u{1}".repeat(bytes))];
    let logs =
        [1 << 20, 600 << 10].map(|bytes| LogRecord { attributes: controls(bytes), ..log("") });
    let reply = server.send(Transport::Protobuf, &Request::of(&records(logs)));
    assert!(reply.rejected == 1 && reply.message.contains("--memory-limit"), "{reply:?}");
    server.restart();
    assert!(server.has_sealed(Signal::Logs, 1));
    assert_eq!(server.export_all().len(), 1);
}

/// From this limit up, a record may take the largest part of DuckDB's memory.
fn the_largest_records_can_be_sealed(engine: Engine) {
    let mut server = Server::with_flags(engine, "--memory-limit 342MiB");
    for letter in ["a", "b", "c"] {
        server.store(&records([log(letter.repeat((342 << 20) / 32 - 1000))]));
    }
    server.restart();
    assert!(server.has_sealed(Signal::Logs, 1));
    assert_eq!(server.export_all().len(), 3);
}

fn a_resource_counts_once_for_each_of_its_scopes(engine: Engine) {
    use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
    use opentelemetry_proto::tonic::logs::v1::{LogsData, ResourceLogs, ScopeLogs};
    use prost::Message;

    let server = Server::with_flags(engine, SMALL);
    let scope = |number: u32| ScopeLogs {
        scope: Some(InstrumentationScope { name: number.to_string(), ..Default::default() }),
        log_records: vec![log("")],
        ..Default::default()
    };
    let scope_logs = (0..1000).map(scope).collect();
    let resource = ResourceLogs { resource: None, scope_logs, schema_url: "u".repeat(200_000) };
    let body = LogsData { resource_logs: vec![resource] }.encode_to_vec();
    let reply = server.send_bytes(Transport::Protobuf, Signal::Logs, Compression::Plain, &body);
    assert_eq!(reply.status, 413, "{reply:?}");
}

fn a_page_counts_each_rows_resource(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    let wide = origin(vec![attr("wide", "w".repeat(50_000))]);
    server.store(&records_from(&wide, (0..1000).map(|_| log(""))));
    let page = server.get(Query::first_day("logs").with("limit", 1000));
    assert!(page["cut"] == true && items(&page["logs"]).len() < 100);
    assert_eq!(server.get(Query::first_day("logs"))["total"], 1000);
}

fn a_duration_near_the_limit_is_a_bad_parameter(engine: Engine) {
    let query = Query::new("logs/volume").with("step", "18446744073709551615s1000ms");
    assert_eq!(Server::start(engine).try_get(query).0, 400);
}

fn a_flood_of_names_gets_right_answers(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    let unique = |number| {
        let attributes = vec![attr(&format!("key{number}"), "x")];
        // As a word of its own, the number would be masked.
        Span { name: format!("job{number}"), attributes, ..span(number) }
    };
    for request in 0..14 {
        server.store(&records((1..=5000).map(|number| unique(5000 * request + number))));
    }
    server.settle();
    assert!(server.has_sealed(Signal::Traces, 5), "distinct names fill a partition early");
    assert_eq!(server.get(Query::first_day("overview"))["totals"]["requests"], 70_000);
    let one = server.get(Query::first_day("endpoints").with("attr", "key12345"));
    assert_eq!((&one["total"], &one["endpoints"][0]["name"]), (&1.into(), &"job12345".into()));
    let all = server.get(Query::first_day("endpoints"));
    assert_eq!(all["total"].as_u64().unwrap() + all["rest"]["count"].as_u64().unwrap(), 70_000);
}

fn a_flood_of_series_counts_what_each_line_takes(engine: Engine) {
    let server = Server::with_flags(engine, &format!("{SMALL} --query-max-series 100000"));
    let point = |id: i64| NumberDataPoint { attributes: vec![attr("id", id)], ..number(0, 2.0) };
    for first in (0..30_000).step_by(10_000) {
        server.store(&records((first..first + 10_000).map(|id| gauge("load", point(id)))));
    }
    let sum = || Query::first_day("metrics/query").with("name", "load").with("agg", "sum");
    assert_eq!(server.get(sum())["series"][0]["points"][0][1], 60_000.0);
    let (status, answer) = server.try_get(sum().with("by", "id"));
    assert_eq!((status, &answer["error"]["code"]), (422, &"query_too_large".into()));
}

fn the_increases_of_several_metrics_share_one_budget(engine: Engine) {
    let server = Server::with_flags(engine, SMALL);
    let names = Vec::from_iter((0..10).map(|index| format!("load{index}")));
    let of_service = |index: u32| {
        let points = names.iter().flat_map(|name| [0, 60].map(|it| gauge(name, number(it, 2.0))));
        records_from(&origin(vec![attr("service.name", index.to_string())]), points)
    };
    server.store(&Vec::from_iter((0..1000).flat_map(of_service)));
    let status = |names: &[String]| {
        let query = Query::first_day("metrics/query")
            .with("agg", "rate")
            .with("by", "service")
            .with("step", "2m");
        server.try_get(query.with_each("name", names)).0
    };
    assert_eq!([status(&names[..1]), status(&names)], [200, 422]);
}
