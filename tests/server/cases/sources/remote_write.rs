//! Prometheus's remote write, in both versions.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::*;
use crate::cases::grafana::brief;
use crate::otlp::build::T0;
use crate::otlp::{MILLISECOND, SECOND};

conformance!(
    names_labels_and_values_come_back_as_they_were_sent,
    histograms_and_staleness_mean_what_they_do_in_prometheus,
    a_bad_series_costs_only_itself_and_a_bad_request_is_named,
);

const V2: &str = "application/x-protobuf;proto=io.prometheus.write.v2.Request";
const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

#[derive(Clone, Default)]
struct Series {
    labels: BTreeMap<String, String>,
    /// Seconds after [`T0`], and values.
    samples: Vec<(u64, f64)>,
    histograms: Vec<Vec<u8>>,
}

fn series(labels: &[(&str, &str)], samples: &[(u64, f64)]) -> Series {
    let labels = labels.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Series { labels, samples: samples.into(), histograms: Vec::new() }
}

fn millis(seconds: u64) -> u64 {
    (T0 + seconds * SECOND) / MILLISECOND
}

fn encode(version: u8, all: &[Series]) -> Vec<u8> {
    let (mut symbols, mut request) = (vec![String::new()], Vec::new());
    for Series { labels, samples, histograms } in all {
        let mut fields = Vec::new();
        for (name, value) in labels {
            fields.push(match version {
                1 => nested(1, [nested(1, name), nested(2, value)].concat()),
                _ => [0, 1].map(|it| varint(1, (symbols.len() + it) as u64)).concat(),
            });
            symbols.extend([name.clone(), value.clone()]);
        }
        fields.extend(
            samples
                .iter()
                .map(|(at, it)| nested(2, [double(1, *it), varint(2, millis(*at))].concat())),
        );
        fields.extend(histograms.iter().map(|it| nested(if version == 1 { 4 } else { 3 }, it)));
        request.push(nested(if version == 1 { 1 } else { 5 }, fields.concat()));
    }
    let symbols = symbols.iter().filter(|_| version == 2).map(|symbol| nested(4, symbol));
    Compression::SnappyBlock.apply(&Vec::from_iter(symbols.chain(request)).concat())
}

fn write(server: &Client, version: u8, all: &[Series]) -> (u16, String) {
    let (path, kind) = match version {
        1 => ("/api/v1/write", "application/x-protobuf"),
        _ => ("/prometheus/api/v1/write", V2),
    };
    server.push(
        path,
        &[("content-type", kind), ("content-encoding", "snappy")],
        &encode(version, all),
    )
}

fn instant(server: &Server, query: &str, seconds: u64) -> Value {
    server.ask(
        Query::new("/prometheus/api/v1/query")
            .with("query", query)
            .with("time", T0 / SECOND + seconds),
    )
}

fn names_labels_and_values_come_back_as_they_were_sent(engine: Engine) {
    for_each_seed(|mut random| {
        let (mut server, mut sent) = (Server::start(engine), BTreeMap::new());
        let names =
            ["up", "a_total", "total_b__c_", "d:e_bucket", "f.g h", "_i_count", "j_ratio_bytes"];
        let keys =
            [&AWKWARD[..], &["job", "instance", "le", "quantile", "service_name", "1st"]].concat();
        for (second, version) in [(10, 1), (20, 2), (30, 1)] {
            let mut all = BTreeMap::new();
            for _ in 0..60 {
                let value =
                    [0.0, -1.5, 1e300, f64::INFINITY, random.random()][random.random_range(0..5)];
                let mut one =
                    series(&[("__name__", names.choose(&mut random).unwrap())], &[(second, value)]);
                for _ in 0..random.random_range(0..4) {
                    one.labels.insert(
                        keys.choose(&mut random).unwrap().to_string(),
                        AWKWARD.choose(&mut random).unwrap().to_string(),
                    );
                }
                all.insert(one.labels.clone(), one);
            }
            all.values().for_each(|it| {
                sent.entry(json!(it.labels).to_string()).or_insert(vec![]).push(it.samples[0].1)
            });
            assert_eq!(write(&server, version, &Vec::from_iter(all.into_values())).0, 204);
        }
        let held = |server: &Server| {
            let answer = instant(server, r#"{__name__=~".+"}[1m]"#, 40);
            let values = |it: &Value| {
                items(&it["values"])
                    .iter()
                    .map(|it| it[1].as_str().unwrap().parse().unwrap())
                    .collect()
            };
            BTreeMap::<_, Vec<f64>>::from_iter(
                items(&answer["data"]["result"])
                    .iter()
                    .map(|it| (it["metric"].to_string(), values(it))),
            )
        };
        assert_eq!(held(&server), sent);
        server.restart();
        assert_eq!(held(&server), sent);

        let (copy, file) = (Server::start(engine), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, server.run(&["export", "metrics"]).stdout).unwrap();
        assert!(copy.run(&["import", file.path().to_str().unwrap()]).status.success());
        assert_eq!(held(&copy), sent);
    });
}

/// A native histogram with four observations for each second, in the buckets 0, 1 and 3.
fn native(schema: i64, seconds: u64, bounds: &[f64]) -> Vec<u8> {
    let signed = |number, value: i64| varint(number, ((value << 1) ^ (value >> 63)) as u64);
    let span = |offset, length| nested(11, [signed(1, offset), varint(2, length)].concat());
    let n = seconds as i64;
    let deltas = [n, n, -n].map(|delta| signed(12, delta)).concat();
    let head = [varint(1, 4 * seconds), double(3, 10.0 * n as f64), signed(4, schema)].concat();
    let bounds = bounds.iter().flat_map(|bound| double(16, *bound)).collect();
    [head, span(0, 2), span(1, 1), deltas, varint(15, millis(seconds)), bounds].concat()
}

fn histograms_and_staleness_mean_what_they_do_in_prometheus(engine: Engine) {
    let server = Server::start(engine);
    for (version, job) in [(1, "one"), (2, "two")] {
        let named = |name| series(&[("__name__", name), ("job", job)], &[]);
        let ended = [double(3, STALE), varint(15, millis(70))].concat();
        let bucket = |le, count| {
            series(&[("__name__", "old_bucket"), ("job", job), ("le", le)], &[(60, count)])
        };
        let all = [
            Series {
                histograms: vec![native(0, 30, &[]), native(0, 60, &[]), ended],
                ..named("new")
            },
            Series { histograms: vec![native(-53, 60, &[1.0, 2.0, 5.0, 9.0])], ..named("custom") },
            Series { samples: vec![(30, 1.0), (60, f64::NAN), (70, STALE)], ..named("level") },
            bucket("1.0", 10.0),
            bucket("2.0", 30.0),
            bucket("+Inf", 40.0),
        ];
        assert_eq!(write(&server, version, &all), (204, String::new()));
        for (query, seconds, value) in [
            ("histogram_quantile(0.25, new{JOB})", 60, Some("1")),
            ("histogram_fraction(4, 8, new{JOB})", 60, Some("0.25")),
            ("histogram_sum(increase(new{JOB}[40s]))", 60, Some("400")),
            ("histogram_quantile(0.875, custom{JOB})", 60, Some("7")),
            ("histogram_quantile(0.5, old_bucket{JOB})", 60, Some("1.5")),
            (r#"sum by (job) (old_bucket{JOB, le=~"1.0|.Inf"})"#, 60, Some("50")),
            (r#"count by (job) ({__name__=~"custom.*", JOB})"#, 60, Some("1")),
            ("level{JOB} + 0", 65, Some("NaN")),
            ("count_over_time(level{JOB}[5m])", 80, Some("2")),
            ("level{JOB} or histogram_count(new{JOB})", 70, None),
        ] {
            let answer =
                instant(&server, &query.replace("JOB", &format!("job=\"{job}\"")), seconds);
            assert_eq!(
                brief(&answer),
                value.map_or(String::new(), |it| format!("job={job} => {it}")),
                "{query}"
            );
        }
    }
}

fn a_bad_series_costs_only_itself_and_a_bad_request_is_named(engine: Engine) {
    let server = Server::with_flags(engine, "--ingest-token i --memory-limit 256MiB");
    let (sender, good) =
        (server.authorized("Bearer i"), series(&[("__name__", "good")], &[(1, 1.0)]));
    assert_eq!(write(&server, 1, std::slice::from_ref(&good)).0, 401);
    let wide = Series {
        labels: (0..300).map(|it| (format!("k{it}"), "v".into())).collect(),
        ..good.clone()
    };
    let fraction = [double(2, 0.5), varint(15, millis(1))].concat();
    let odd = Series { histograms: vec![fraction], ..series(&[("__name__", "odd")], &[]) };
    let (status, text) =
        write(&sender, 2, &[series(&[("a", "b")], &[(1, 1.0)]), wide, odd, good.clone()]);
    assert!(
        status == 400 && ["__name__", "256 labels", "whole"].iter().all(|it| text.contains(it)),
        "{text}"
    );

    let request = sender.authorize(sender.agent.post(format!("{}/api/v1/write", sender.http_url)));
    let again = request
        .content_type(V2)
        .send(encode(2, &[series(&[("__name__", "good")], &[(2, 1.0), (3, 1.0)])]));
    assert_eq!(again.unwrap().headers()["x-prometheus-remote-write-samples-written"], "2");
    // One long label and many samples are small on the wire, and huge as points.
    let bomb = series(&[("__name__", "bomb"), ("a", &"x".repeat(1 << 20))], &[(1, 1.0); 1000]);
    assert_eq!(write(&sender, 1, &[bomb]).0, 413);
    for (kind, body, status, cause) in [
        ("application/x-protobuf", encode(2, std::slice::from_ref(&good)), 400, "version 2.0"),
        (V2, encode(1, &[good]), 400, "version 1.0"),
        ("application/x-protobuf;proto=other", vec![], 415, "not that of remote write"),
        ("application/x-protobuf", b"up 1\n".into(), 400, "cannot be decompressed"),
    ] {
        let answer = sender.push("/api/v1/write", &[("content-type", kind)], &body);
        assert!(answer.0 == status && answer.1.contains(cause), "{answer:?}");
    }
    let status = server.get("status");
    assert_eq!(
        (&status["rows"]["points"], &status["refusals"][0]["signal"]),
        (&json!(3), &json!("metrics"))
    );
}
