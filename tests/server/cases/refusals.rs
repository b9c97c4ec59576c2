//! Requests and records that are not stored, and what their senders are told.

use serde_json::json;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    an_invalid_record_is_rejected_alone,
    a_record_of_too_many_parts_is_rejected_alone,
    a_body_with_no_known_record_gets_a_warning,
    undecodable_bodies_are_refused,
    wrong_addresses_and_headers_are_explained,
    the_size_limit_applies_before_and_after_inflating,
    the_memory_limit_bounds_requests_too,
    values_nest_only_so_deep,
    a_body_of_ten_gigabytes_is_refused_at_the_limit,
);

fn an_invalid_record_is_rejected_alone(engine: Engine) {
    let buckets = |explicit_bounds: &[f64], bucket_counts: &[u64]| {
        let (explicit_bounds, bucket_counts) = (explicit_bounds.into(), bucket_counts.into());
        let point = HistogramDataPoint { time_unix_nano: T0, ..Default::default() };
        histogram("h", DELTA, HistogramDataPoint { explicit_bounds, bucket_counts, ..point }).into()
    };
    let point_at =
        |time_unix_nano| gauge("g", NumberDataPoint { time_unix_nano, ..number(0, 1.0) });
    let invalid: [(&str, Item); 15] = [
        ("trace id", Span { trace_id: vec![], ..span(9) }.into()),
        ("trace id", Span { trace_id: vec![1; 15], ..span(9) }.into()),
        ("trace id", Span { trace_id: vec![0; 16], ..span(9) }.into()),
        ("span id", Span { span_id: vec![0; 8], ..span(9) }.into()),
        ("span id", Span { span_id: vec![1; 16], ..span(9) }.into()),
        ("start time", Span { start_time_unix_nano: 0, ..span(9) }.into()),
        ("time", Span { start_time_unix_nano: TIME_LIMIT, ..span(9) }.into()),
        ("time", LogRecord { time_unix_nano: u64::MAX, ..log("") }.into()),
        ("time", point_at(0).into()),
        ("time", point_at(1 << 63).into()),
        ("value", gauge("g", NumberDataPoint { value: None, ..number(0, 1.0) }).into()),
        ("bound", buckets(&[1.0, 2.0], &[1, 1])),
        ("bound", buckets(&[2.0, 1.0], &[1, 1, 1])),
        ("bound", buckets(&[1.0, 1.0], &[1, 1, 1])),
        ("bound", buckets(&[1.0, f64::NAN], &[1, 1, 1])),
    ];
    let server = Server::start(engine);
    let mut stored = Vec::new();
    for (reason, item) in invalid {
        let bad = records([item]).remove(0);
        for transport in Transport::ALL {
            let mut batch = sample(bad.signal(), stored.len() as u64);
            stored.extend(batch.clone());
            batch.insert(1, bad.clone());
            let reply = server.send(transport, &Request::of(&batch));
            assert_eq!((reply.status, reply.rejected), (200, 1), "{transport:?} {:?}", bad.item);
            assert!(reply.message.contains(reason), "{reply:?} should mention the {reason}");
        }
    }
    assert_same_records(&server.export_all(), &stored);
    let rejected = fields!(spans: 21, logs: 3, points: 21);
    fields!(ingest: fields!(rejected: rejected)).assert(&server.get("status"));
}

fn a_record_of_too_many_parts_is_rejected_alone(engine: Engine) {
    let server = Server::start(engine);
    let logs = records([log("before"), log(vec![any(true); 100_001]), log("after")]);
    let reply = server.send(Transport::Protobuf, &Request::of(&logs));
    assert_eq!((reply.status, reply.rejected), (200, 1), "{reply:?}");
    assert_same_records(&server.export_all(), [&logs[0], &logs[2]]);
}

fn a_body_with_no_known_record_gets_a_warning(engine: Engine) {
    let server = Server::start(engine);
    let spans_as_json = Transport::Json.encode(&Request::of(&sample(Signal::Traces, 0)));
    let unknown_field: &[u8] = &[0x7a, 2, b'h', b'i'];
    let bodies = [
        (Transport::Json, &spans_as_json[..]),
        (Transport::Json, br#"{"message": "hello"}"#),
        (Transport::Protobuf, unknown_field),
        (Transport::Grpc, unknown_field),
    ];
    for (transport, body) in bodies {
        let reply = server.send_bytes(transport, Signal::Logs, Compression::Plain, body);
        assert_eq!((reply.status, reply.rejected), (200, 0));
        assert_ne!(reply, Reply::STORED, "{transport:?} got no warning");
        fields!(signal: "logs", message: reply.message)
            .assert(&server.get("status")["refusals"][0]);
    }
    let counts = server.column("status", "refusals", "count");
    assert_eq!(items(&counts).iter().filter_map(|count| count.as_u64()).sum::<u64>(), 4);
    assert!(items(&counts).len() < 4, "repeats are folded");
    assert!(server.export_all().is_empty());
}

fn undecodable_bodies_are_refused(engine: Engine) {
    let server = Server::start(engine);
    for transport in Transport::ALL {
        for signal in Signal::ALL {
            let whole = transport.encode(&Request::of(&sample(signal, 0)));
            let gzip = Compression::Gzip.apply(&whole);
            let bodies = [
                (Compression::Plain, &[0xff; 20][..]),
                // Its first records are sound, and must not be stored.
                (Compression::Plain, &whole[..whole.len() - 1]),
                (Compression::Gzip, &gzip[..gzip.len() - 5]),
                (Compression::Zstd, &[0xff; 20]),
            ];
            for (compression, body) in bodies {
                let reply = server.send_bytes(transport, signal, compression, body);
                assert_eq!(reply.status, 400, "{transport:?} {compression:?} {reply:?}");
            }
        }
    }
    assert!(server.export_all().is_empty());
}

fn wrong_addresses_and_headers_are_explained(engine: Engine) {
    let server = Server::start(engine);
    let request = Request::of(&sample(Signal::Traces, 0));
    let assert_refused = |reply: Reply, status, advice| {
        assert!(reply.status == status && reply.message.contains(advice), "{reply:?}");
    };
    for transport in [Transport::Protobuf, Transport::Json] {
        let (body, content_type) = (transport.encode(&request), transport.content_type());
        let post = |path, encoding| {
            let headers = [("content-type", content_type), ("content-encoding", encoding)];
            server.post(path, &headers, &body).unwrap()
        };
        assert_refused(post("/v1/traces/v1/traces", "identity"), 404, "/v1/traces");
        assert_refused(post("/v1/spans", "identity"), 404, "/v1/traces");
        assert_refused(post("/v1/traces", "br"), 415, "gzip");

        let put = server.agent.put(format!("{}/v1/traces", server.http_url));
        let response = put.content_type(content_type).send(&body).unwrap();
        let reply = Reply::from_http("/v1/traces", transport == Transport::Json, response);
        assert_refused(reply, 405, "POST");
    }

    // This request has no encoding for the reply to follow.
    let post = server.agent.post(format!("{}/v1/traces", server.http_url));
    let response = post.content_type("text/plain").send("hello").unwrap();
    let is_json = response.body().mime_type() == Some("application/json");
    assert_refused(Reply::from_http("/v1/traces", is_json, response), 415, "application/json");

    let body = request.to_protobuf();
    assert_eq!(server.call("/shop.Checkout/Pay", None, &body).status, 404);
    assert_refused(server.call(Signal::Traces.grpc_path(), Some("br"), &body), 404, "gzip");
    assert!(server.export_all().is_empty());
}

fn the_size_limit_applies_before_and_after_inflating(engine: Engine) {
    let server = Server::with_flags(engine, "--max-request-size 16KiB");
    let assert_too_large = |reply: Reply| {
        assert!(reply.status == 413 && reply.message.contains("--max-request-size"), "{reply:?}");
    };
    for transport in Transport::ALL {
        let send = |compression, body: &[u8]| {
            server.send_bytes(transport, Signal::Logs, compression, body)
        };
        let of_length = |length: usize| {
            let body = |text| transport.encode(&Request::of(&records([log("x".repeat(text))])));
            body(16_000 + length - body(16_000).len())
        };
        for compression in transport.compressions() {
            assert_eq!(send(compression, &compression.apply(&of_length(16_384))), Reply::STORED);
            assert_too_large(send(compression, &compression.apply(&of_length(16_385))));
            assert_too_large(send(compression, &compression.apply(&vec![b' '; 300_000])));
        }
        // Small enough to pass the limit as sent, and hundreds of megabytes if inflated in full.
        let frame = Compression::Zstd.apply(&vec![b' '; 4 << 20]);
        assert_too_large(send(Compression::Zstd, &frame.repeat(16_000 / frame.len())));
        let bomb = Compression::Deflate.apply(&vec![b' '; 2 << 20]);
        assert!(bomb.len() < 16_384, "{}", bomb.len());
        assert_too_large(send(Compression::Deflate, &bomb));
    }

    // A block of snappy starts with its length, here 4 GiB.
    let claim = [0xff, 0xff, 0xff, 0xff, 0x0f, 0, b' '];
    assert_too_large(server.send_bytes(
        Transport::Json,
        Signal::Logs,
        Compression::SnappyBlock,
        &claim,
    ));

    let (body, headers) = (vec![b' '; 20_000], [("content-type", "application/json")]);
    let chunked = server.post("/v1/logs", &headers, ureq::SendBody::from_reader(&mut &*body));
    assert_too_large(chunked.unwrap());

    // More than a socket buffers, so the sender is still writing when it is refused.
    assert_too_large(server.post("/v1/logs", &headers, &vec![b' '; 16 << 20]).unwrap());
    let ingest = &server.get("status")["ingest"];
    assert_eq!(
        ["accepted", "repeated"].iter().flat_map(|it| ingest[it]["logs"].as_u64()).sum::<u64>(),
        Transport::ALL.iter().flat_map(|it| it.compressions()).count() as u64
    );
}

fn the_memory_limit_bounds_requests_too(engine: Engine) {
    let server = Server::with_flags(engine, "--memory-limit 256MiB --max-request-size 1GiB");
    let mebibyte = Request::of(&records([log("x".repeat(1 << 20))])).to_protobuf();
    let body = Compression::Zstd.apply(&mebibyte).repeat(300);
    for transport in [Transport::Protobuf, Transport::Grpc] {
        let reply = server.send_bytes(transport, Signal::Logs, Compression::Zstd, &body);
        assert!(reply.status == 413 && reply.message.contains("--memory-limit"), "{reply:?}");
    }
    // What they reserved has been given back.
    server.store(&sample(Signal::Logs, 0));
    assert_eq!(server.rows(Signal::Logs), 3);
}

fn values_nest_only_so_deep(engine: Engine) {
    let server = Server::start(engine);
    let nested = |depth| (1..depth).fold(any("core"), |inner, _| any(vec![inner]));
    let assert_too_deep = |reply: Reply| {
        assert!(reply.status == 400 && reply.message.contains("64"), "{reply:?}");
    };
    for transport in Transport::ALL {
        let send = |depth| server.send(transport, &Request::of(&records([log(nested(depth))])));
        assert_eq!(send(64), Reply::STORED, "{transport:?}");
        assert_too_deep(send(66));
    }
    let expected = (1..64).fold(json!("core"), |inner, _| json!([inner]));
    assert_eq!(server.column(Query::first_day("logs"), "logs", "body"), json!(vec![expected; 2]));
    assert_eq!(server.get("status")["ingest"]["repeated"]["logs"], 1);

    // Deep enough to overflow the stack of a reader that recurses before it counts.
    let (open, close) = (r#"{"arrayValue":{"values":["#.repeat(50_000), "]}}".repeat(50_000));
    let json = format!(
        r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{{"body":{open}{close}}}]}}]}}]}}"#
    );
    assert_too_deep(server.send_bytes(
        Transport::Json,
        Signal::Logs,
        Compression::Plain,
        json.as_bytes(),
    ));

    // The same in protobuf, built from the inside out and so backwards.
    let mut backwards = Vec::new();
    for tag in [0x0a, 0x2a].repeat(10_000).into_iter().chain([0x2a, 0x12, 0x12, 0x0a]) {
        let mut head = vec![tag];
        prost::encode_length_delimiter(backwards.len(), &mut head).unwrap();
        backwards.extend(head.into_iter().rev());
    }
    backwards.reverse();
    for transport in [Transport::Protobuf, Transport::Grpc] {
        assert_too_deep(server.send_bytes(transport, Signal::Logs, Compression::Plain, &backwards));
    }
}

fn a_body_of_ten_gigabytes_is_refused_at_the_limit(engine: Engine) {
    let server = Server::with_flags(engine, "--max-request-size 32MiB");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut gzip, &vec![0; 1_000_000]).unwrap();
    let zstd = Compression::Zstd.apply(&vec![0; 1_000_000]);
    for (compression, part) in
        [(Compression::Gzip, gzip.finish().unwrap()), (Compression::Zstd, zstd)]
    {
        let body = part.repeat(10_000);
        assert!(body.len() < 16 << 20, "it must pass the limit only once it is inflated");
        for transport in [Transport::Protobuf, Transport::Grpc] {
            let reply = server.send_bytes(transport, Signal::Logs, compression, &body);
            assert!(reply.status == 413 && reply.message.contains("32.0 MiB"), "{reply:?}");
        }
    }
    assert_eq!(server.get("status")["gate"]["bytes"], 0);
}
