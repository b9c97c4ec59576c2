//! `/prometheus`: how OTLP becomes series, and each request that Grafana sends.

use serde_json::json;

use super::brief;
use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    grafanas_requests_get_answers_of_their_shape,
    names_and_labels_are_those_that_prometheus_gives,
    each_kind_of_point_has_its_series,
    rates_of_deltas_are_exact,
    processes_with_no_instance_id_are_series_of_their_own,
    what_is_not_supported_is_refused_by_name,
    tokens_and_limits_apply,
    a_graph_that_does_not_fit_in_memory_is_taken_in_parts,
);

const START: u64 = T0 / SECOND;

fn route(route: &str) -> Query {
    Query::new(&format!("/prometheus/api/v1/{route}"))
}

fn instant(query: &str, minute: u64) -> Query {
    route("query").with("query", query).with("time", START + 60 * minute)
}

fn graph(query: &str, minutes: u64, step: &str) -> Query {
    let range = route("query_range").with("start", START).with("end", START + 60 * minutes);
    range.with("query", query).with("step", step)
}

fn latency(minute: u64, temporality: i32, bucket_counts: Vec<u64>) -> Metric {
    let exemplar = Exemplar {
        time_unix_nano: T0 + minute * MINUTE,
        value: Some(exemplar::Value::AsDouble(0.25)),
        trace_id: vec![1; 16],
        span_id: vec![2; 8],
        ..Default::default()
    };
    let point = HistogramDataPoint {
        time_unix_nano: T0 + minute * MINUTE,
        count: bucket_counts.iter().sum(),
        sum: Some(1.5),
        bucket_counts,
        explicit_bounds: vec![0.005, 1.0],
        exemplars: vec![exemplar],
        ..Default::default()
    };
    Metric {
        unit: "s".into(),
        description: "Waits".into(),
        ..histogram("rpc.wait", temporality, point)
    }
}

fn grafanas_requests_get_answers_of_their_shape(engine: Engine) {
    let server = Server::start(engine);
    server.store(&records([gauge("load", number(0, 0.5)), latency(1, CUMULATIVE, vec![1, 2, 3])]));
    let data = |query: Query| {
        let (by_get, by_post) = (server.ask(&query), server.submit(&query));
        assert_eq!((&by_get["status"], by_post), (&json!("success"), (200, by_get.clone())));
        by_get["data"].clone()
    };
    let health = route("query").with("query", "1+1").with("time", 4).with("timeout", "30s");
    assert_eq!(data(health), json!({"resultType": "scalar", "result": [4, "2"]}));
    let load = json!({"__name__": "load", "job": "shop", "service_name": "shop"});
    let vector = json!([{"metric": load, "value": [START as f64 + 0.5, "0.5"]}]);
    let later = route("query").with("query", "load").with("time", "2024-03-09T00:00:00.5Z");
    assert_eq!(data(later), json!({"resultType": "vector", "result": vector}));
    let matrix = json!([{"metric": {}, "values": [[START, "+Inf"], [START + 60, "+Inf"]]}]);
    assert_eq!(
        data(graph("sum(load) / 0", 1, "60")),
        json!({"resultType": "matrix", "result": matrix})
    );

    let ranged =
        |path| route(path).with("start", START).with("end", START + 60).with("limit", 40_000);
    let names =
        ["load", "rpc_wait_seconds_bucket", "rpc_wait_seconds_count", "rpc_wait_seconds_sum"];
    assert_eq!(data(ranged("label/__name__/values")), json!(names));
    assert_eq!(data(ranged("label/U__service__name/values")), json!(["shop"]));
    assert_eq!(
        data(ranged("label/le/values").with("match[]", "{le!=\"1\",job=\"shop\"}")),
        json!(["+Inf", "0.005"])
    );
    assert_eq!(data(ranged("labels")), json!(["__name__", "job", "le", "service_name"]));
    assert_eq!(
        data(ranged("series").with_each("match[]", ["load", "{__name__=~\"l.*\"}"])),
        json!([load])
    );
    assert_eq!(data(route("series").with("match[]", "load").with("start", START + 1)), json!([]));
    assert!(server.ask(route("labels").with("limit", 1))["warnings"].is_array());

    let metadata = json!([{"type": "histogram", "help": "Waits", "unit": "seconds"}]);
    assert_eq!(data(ranged("metadata"))["rpc_wait_seconds"], metadata);
    assert_eq!(server.fetch("/prometheus/api/v1/metadata?end=1000").0, 200);
    let build = data(route("status/buildinfo"));
    assert!(build["version"].is_string() && build.get("features").is_none());
    assert_eq!(data(route("rules?type=record")), json!({"groups": []}));
    let probe = route("query_exemplars").with("start", START * 1000).with("end", START * 1000 + 1);
    assert_eq!(data(probe.with("query", "test")), json!([]));
    let exemplars =
        data(ranged("query_exemplars").with("query", "sum(rate(rpc_wait_seconds_bucket[5m]))"));
    let ids = json!({"trace_id": "01".repeat(16), "span_id": "02".repeat(8)});
    assert_eq!(
        exemplars[0]["exemplars"],
        json!([{"labels": ids, "value": "0.25", "timestamp": START + 60}])
    );
    assert_eq!((items(&exemplars).len(), &exemplars[0]["seriesLabels"]["le"]), (1, &json!("1")));

    for wrong in [graph("load", 1, "0"), graph("load", 200, "1s"), route("series"), route("query")]
    {
        let (status, body) = server.submit(&wrong);
        assert_eq!((status, &body["errorType"]), (400, &json!("bad_data")), "{wrong}");
    }
}

fn names_and_labels_are_those_that_prometheus_gives(engine: Engine) {
    let server = Server::start(engine);
    let of_gauge = |name, unit: &str| Metric { unit: unit.into(), ..gauge(name, number(0, 1.0)) };
    let of_sum = |name, unit: &str| Metric {
        unit: unit.into(),
        ..counter(name, CUMULATIVE, number(0, 1.0))
    };
    let named = [
        (of_gauge("2xx.share", "1"), "_2xx_share_ratio"),
        (of_gauge("link..speed", "KiBy/s"), "link_speed_kibibytes_per_second"),
        (of_gauge("queue.seconds.old", "s"), "queue_seconds_old"),
        (of_gauge("rows", "{row}/m"), "rows_per_minute"),
        (of_sum("total.sent", "By"), "sent_bytes_total"),
        (of_sum("sold", "{item}"), "sold_total"),
    ];
    server.store(&records(named.iter().map(|(metric, _)| metric.clone())));
    let mut names = named.map(|(_, name)| name);
    names.sort();
    assert_eq!(server.ask(route("label/__name__/values"))["data"], json!(names));

    let resource = ["service.namespace", "service.name", "service.instance.id", "host.name"];
    let resource = origin(
        resource.iter().zip(["eu", "cart", "i1", "box"]).map(|(key, it)| attr(key, it)).collect(),
    );
    let attributes = vec![
        attr("a_b", 2),
        attr("a.b", true),
        attr("1st", "x"),
        attr("job", "mine"),
        attr("no", ""),
    ];
    server.store(&records_from(
        &resource,
        [gauge("up", NumberDataPoint { attributes, ..number(0, 1.0) })],
    ));
    let labels = "a_b=true;2,host_name=box,instance=i1,job=eu/cart,key_1st=x,service_name=cart,service_namespace=eu";
    let joined = instant("up * on(job, instance) group_left(host_name) target_info", 1);
    assert_eq!(brief(&server.ask(joined)), format!("{labels} => 1"));
}

fn each_kind_of_point_has_its_series(engine: Engine) {
    let mut server = Server::start(engine);
    let quantile_values = vec![ValueAtQuantile { quantile: 0.5, value: 7.0 }];
    let point = SummaryDataPoint {
        time_unix_nano: T0,
        count: 2,
        sum: 9.0,
        quantile_values,
        ..Default::default()
    };
    let fine = ExponentialHistogramDataPoint {
        time_unix_nano: T0,
        count: 3,
        sum: Some(2.0),
        scale: 9,
        zero_count: 1,
        positive: Some(Buckets { offset: -2, bucket_counts: vec![1, 1] }),
        ..Default::default()
    };
    let end = HistogramDataPoint {
        time_unix_nano: T0 + 2 * MINUTE,
        flags: NO_RECORDED_VALUE,
        ..Default::default()
    };
    server.store(&records([
        latency(0, CUMULATIVE, vec![1, 2, 3]),
        Metric { unit: "s".into(), ..histogram("rpc.wait", CUMULATIVE, end) },
        metric("pause", Data::Summary(Summary { data_points: vec![point] })),
        exponential("size", CUMULATIVE, fine),
    ]));
    for _ in ["open", "sealed"] {
        let ask = |query, minute| server.ask(instant(query, minute));
        let buckets = "sum by (le) (rpc_wait_seconds_bucket)";
        assert_eq!(brief(&ask(buckets, 1)), "le=+Inf => 6; le=0.005 => 1; le=1 => 3");
        assert_eq!(brief(&ask(buckets, 2)), "");
        assert_eq!(
            brief(&ask("sum(rpc_wait_seconds_sum / rpc_wait_seconds_count)", 1)),
            " => 0.25"
        );
        assert_eq!(
            brief(&ask("sum by (quantile) (pause + ignoring(quantile) group_left pause_sum)", 1)),
            "quantile=0.5 => 16"
        );
        assert_eq!(brief(&ask("count({job=\"shop\"})", 1)), " => 9");
        assert_eq!(server.ask(route("label/quantile/values"))["data"], json!(["0.5"]));
        let buckets =
            json!([[3, "-0", "0", "1"], [0, (-1.0_f64 / 256.0).exp2().to_string(), "1", "2"]]);
        let native = json!([START, {"count": "3", "sum": "2", "buckets": buckets}]);
        assert_eq!(ask("size", 0)["data"]["result"][0]["histogram"], native);
        server.restart();
    }
}

fn rates_of_deltas_are_exact(engine: Engine) {
    let server = Server::start(engine);
    let sums = (1..)
        .zip([60.0, 30.0, 90.0])
        .map(|(minute, sent)| counter("sent", DELTA, number(minute, sent)));
    server.store(&records(sums.chain((1..=3).map(|minute| latency(minute, DELTA, vec![1, 2, 0])))));
    for (query, expected) in [
        ("sum(increase(sent_total[2m]))", " => 60 90 120"),
        ("sum(rate(sent_total[1m]))", " => 1 0.5 1.5"),
        ("sum(irate(sent_total[5m]))", " => 0.5 1.5"),
        ("sum(increase(rpc_wait_seconds_bucket{le=\"1\"}[1h]))", " => 3 6 9"),
        ("histogram_count(sum(increase(rpc_wait_seconds[2m])))", " => 3 6 6"),
    ] {
        assert_eq!(brief(&server.ask(graph(query, 3, "1m"))), expected, "{query}");
    }
}

fn processes_with_no_instance_id_are_series_of_their_own(engine: Engine) {
    let server = Server::start(engine);
    for (pid, minutes, pace) in [(1, 0..=4, 60.0), (2, 5..=20, 60.0), (3, 15..=20, 600.0)] {
        let process = origin(vec![attr("service.name", "shop"), attr("process.pid", pid)]);
        let points =
            minutes.map(|minute| counter("sent", CUMULATIVE, number(minute, pace * minute as f64)));
        server.store(&records_from(&process, points));
    }
    let rates =
        |minute| brief(&server.ask(instant("sum by (process_pid) (rate(sent_total[4m]))", minute)));
    assert_eq!(
        [rates(6), rates(20)],
        [
            "process_pid=1 => 0.625; process_pid=2 => 0.375",
            "process_pid=2 => 1; process_pid=3 => 10"
        ]
    );
    for matcher in ["process_pid='3'", "process_pid!='2'"] {
        let query = format!("sum by (process_pid) (rate(sent_total{{{matcher}}}[4m]))");
        assert_eq!(brief(&server.ask(instant(&query, 20))), "process_pid=3 => 10");
    }
}

fn what_is_not_supported_is_refused_by_name(engine: Engine) {
    let server = Server::start(engine);
    for (query, naming) in [
        ("limitk(1, up)".into(), "limitk"),
        ("sort_by_label(up, 'a')".into(), "sort_by_label"),
        ("up + fill(0) up".into(), "fill"),
        ("rate(up[5m] anchored)".into(), "anchored"),
        ("up[5m * 2]".into(), "arithmetic"),
        ("{a='1' or b='2'}".into(), "`or`"),
        ("{a=~'.*'}".into(), "non-empty"),
        ("up{a=~'('}".into(), "regular expression"),
        ("#\rup[1e300]".into(), "out of range"),
        ("up{a=`\\`} or up[1e300] or up{a=`\\`}".into(), "out of range"),
        ("up[1e300]".into(), "out of range"),
        ("up offset 99999999999999999y".into(), "out of range"),
        ("up @ Inf".into(), "out of range"),
        (format!("{}1{}", "(".repeat(500), ")".repeat(500)), "levels of brackets"),
        (format!("1{}", "+1".repeat(500)), "operators"),
    ] {
        let query: String = query;
        server.assert_refuses(instant(&query, 0), 400, naming);
    }
    let deepest = format!("{}vector(1){}{}", "abs(".repeat(47), "+1".repeat(200), ")".repeat(47));
    assert_eq!(brief(&server.ask(instant(&deepest, 0))), " => 201");
    server.assert_refuses(graph("up[5m]", 1, "1m"), 400, "instant vector");
    server.assert_refuses(instant("sum_over_time(vector(1)[200y:1ms])", 0), 422, "memory");
    let patterns = route("series").with_each("match[]", ["{a=~'b+'}"; 65]);
    server.assert_refuses(patterns, 400, "regular expressions");
    let raw = instant("label_replace(vector(1_000), 'a', `\\\"\t`, 'b', `\\d*`)", 0);
    assert_eq!(brief(&server.ask(raw)), "a=\\\"\t => 1000");
    server.assert_refuses(route("targets"), 404, "not supported");
}

fn tokens_and_limits_apply(engine: Engine) {
    let server = Server::with_flags(engine, "--read-token for-reading --query-max-series 1");
    server.store(&records(["a", "b"].map(|name| gauge(name, number(0, 1.0)))));
    let reader = server.authorized("Bearer for-reading");
    for path in ["/prometheus/api/v1/labels", "/loki/loki/api/v1/labels", "/tempo/api/search"] {
        server.assert_refuses(path, 401, "token");
        reader.ask(path);
    }
    reader.assert_refuses(instant("{job='shop'}", 0), 422, "--query-max-series");
    let slow =
        graph("quantile_over_time(0.5, vector(time())[1d:1s])", 180, "1s").with("timeout", "1ms");
    reader.assert_refuses(slow, 503, "\"timeout\"");
}

fn a_graph_that_does_not_fit_in_memory_is_taken_in_parts(engine: Engine) {
    let server =
        Server::with_flags(engine, "--memory-limit 256MiB CLIFFLESS_TEST_FAILPOINT=memory-ample,0");
    let points =
        (0..500).map(|id| NumberDataPoint { attributes: vec![attr("id", id)], ..number(0, 1.0) });
    server.store(&records(points.map(|point| gauge("up", point))));
    // 500 series of 10,001 steps take 80 MB, and queries have 64 MiB.
    let answer = server.ask(graph("sum(up @ start())", 100, "600ms"));
    let values = items(&answer["data"]["result"][0]["values"]);
    assert!(values.len() == 10_001 && values.iter().all(|sample| sample[1] == "500"));
}
