//! Every way in which a valid request may arrive.

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use serde_json::json;
use tonic::codec::CompressionEncoding;
use tonic::codegen::http::uri::PathAndQuery;
use ureq::SendBody;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    every_signal_arrives_by_every_transport_and_compression,
    a_body_that_is_cut_short_is_refused_in_every_compression,
    a_stock_grpc_client_is_served,
    headers_and_framing_may_vary,
    empty_requests_succeed,
    one_size_limit_serves_both_transports,
    a_span_in_two_requests_is_stored_twice,
);

fn every_signal_arrives_by_every_transport_and_compression(engine: Engine) {
    let server = Server::start(engine);
    let mut sent = Vec::new();
    for transport in Transport::ALL {
        for compression in transport.compressions() {
            for signal in Signal::ALL {
                let records = sample(signal, sent.len() as u64);
                let body = compression.apply(&transport.encode(&Request::of(&records)));
                let reply = server.send_bytes(transport, signal, compression, &body);
                assert_eq!(reply, Reply::STORED, "{transport:?} {compression:?} {signal:?}");
                sent.extend(records);
            }
        }
    }
    assert_same_records(&server.export_all(), &sent);
    let counts = |count: usize| fields!(spans: count, logs: count, points: count);
    let each = sent.len() / Signal::ALL.len();
    let ingest = fields!(accepted: counts(each), rejected: counts(0), repaired_strings: 0);
    fields!(engine: engine.0, rows: counts(each), ingest: ingest, refusals: json!([]))
        .assert(&server.get("status"));
}

fn a_body_that_is_cut_short_is_refused_in_every_compression(engine: Engine) {
    let server = Server::start(engine);
    for transport in Transport::ALL {
        for compression in transport.compressions() {
            let body = compression.apply(&transport.encode(&bulk_logs("cut", 20)));
            let reply =
                server.send_bytes(transport, Signal::Logs, compression, &body[..body.len() - 9]);
            assert_eq!(reply.status, 400, "{transport:?} {compression:?}");
        }
    }
    assert!(server.export_all().is_empty());
}

/// The other cases frame their calls by hand, and could share a misreading with the server.
fn a_stock_grpc_client_is_served(engine: Engine) {
    let server = Server::start(engine);
    let records = sample(Signal::Traces, 0);
    let Request::Traces(TracesData { resource_spans }) = Request::of(&records) else { panic!() };
    let request = tonic::Request::new(ExportTraceServiceRequest { resource_spans });
    let reply: ExportTraceServiceResponse = server.with_channel(async |channel| {
        let mut client = tonic::client::Grpc::new(channel)
            .send_compressed(CompressionEncoding::Gzip)
            .accept_compressed(CompressionEncoding::Gzip);
        let path = PathAndQuery::from_static(Signal::Traces.grpc_path());
        client.ready().await.unwrap();
        client.unary(request, path, tonic_prost::ProstCodec::default()).await.unwrap().into_inner()
    });
    assert_eq!(reply.partial_success, None);
    assert_same_records(&server.export_all(), &records);
}

fn headers_and_framing_may_vary(engine: Engine) {
    let server = Server::start(engine);
    let records = sample(Signal::Logs, 0);
    let json = Transport::Json.encode(&Request::of(&records));
    let protobuf = Transport::Protobuf.encode(&Request::of(&records));
    let in_two_members = |compression: Compression| {
        let (first, second) = protobuf.split_at(protobuf.len() / 2);
        [compression.apply(first), compression.apply(second)].concat()
    };
    let variants = [
        ("application/json; charset=utf-8", "identity", json.clone()),
        ("Application/JSON", "GZIP", Compression::Gzip.apply(&json)),
        ("APPLICATION/X-PROTOBUF;charset=UTF-8", "identity", protobuf.clone()),
        ("application/x-protobuf", "gzip", in_two_members(Compression::Gzip)),
        ("application/x-protobuf", "zstd", in_two_members(Compression::Zstd)),
    ];
    for (content_type, encoding, body) in variants {
        let headers = [("content-type", content_type), ("content-encoding", encoding)];
        let sized = server.post("/v1/logs", &headers, &body);
        let chunked = server.post("/v1/logs", &headers, SendBody::from_reader(&mut &*body));
        for reply in [sized, chunked] {
            assert_eq!(reply.unwrap(), Reply::STORED, "{headers:?}");
        }
    }
    assert_same_records(&server.export_all(), &[&records[..]; 2].concat());
    // All but the first in JSON and the first in protobuf.
    assert_eq!(server.get("status")["ingest"]["repeated"]["logs"], 24);
}

fn empty_requests_succeed(engine: Engine) {
    let server = Server::start(engine);
    let hollow = [
        json!({"resourceSpans": [{"resource": {"droppedAttributesCount": 1}}]}),
        json!({"resourceLogs": [{"scopeLogs": [{"scope": {"name": "idle"}}]}]}),
        json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "m", "sum": {}}]}]}]}),
    ];
    for transport in Transport::ALL {
        for (signal, json) in Signal::ALL.into_iter().zip(&hollow) {
            let no_bytes = server.send_bytes(transport, signal, Compression::Plain, b"");
            assert_eq!(no_bytes, Reply::STORED, "{transport:?} {signal:?}");
            let no_records = server.send(transport, &Request::from_json(json));
            assert_eq!((no_records.status, no_records.rejected), (200, 0), "{transport:?} {json}");
        }
    }
    assert!(server.export_all().is_empty());
}

/// gRPC libraries stop at 4 MiB unless told otherwise.
fn one_size_limit_serves_both_transports(engine: Engine) {
    let server = Server::start(engine);
    let lines = (0..7).map(|line| log(line.to_string().repeat(1_000_000)));
    let request = Request::of(&records(lines));
    for transport in [Transport::Grpc, Transport::Protobuf] {
        let body = unique(&request.to_protobuf());
        assert_eq!(
            server.send_bytes(transport, Signal::Logs, Compression::Plain, &body),
            Reply::STORED
        );
    }
    let bodies = server.column(Query::first_day("logs").with("limit", 1), "logs", "body");
    assert!(bodies == json!(["6".repeat(1_000_000)]));
    assert_eq!(server.rows(Signal::Logs), 14);
}

fn a_span_in_two_requests_is_stored_twice(engine: Engine) {
    let server = Server::start(engine);
    let spans = records([span(1)]);
    server.store(&spans);
    server.store_again(&spans);
    assert_eq!(server.column(Query::first_day("endpoints"), "endpoints", "count"), json!([2]));
    assert_eq!(server.export_all().len(), 2);

    // Only the views of a trace drop the repeat.
    assert_eq!(server.column(Query::first_day("traces"), "traces", "spans"), json!([1]));
    let trace = server.get(format!("traces/{:032x}", 1));
    assert_same_records(&Request::from_json(&trace).records(), &spans);
}
