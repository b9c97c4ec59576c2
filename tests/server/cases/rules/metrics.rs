//! Levels, extremes, units and labels of metrics, and the limit on series.

use serde_json::json;

use super::*;

conformance!(
    a_level_is_the_total_of_the_instances_that_are_alive,
    deltas_that_may_be_negative_are_a_level,
    percentiles_and_extremes_are_those_of_the_buckets_own_observations,
    one_name_in_two_units_is_two_metrics,
    a_metric_of_states_opens_grouped_by_them,
    any_resource_attribute_selects_and_groups,
    labels_do_not_depend_on_the_range,
    stored_series_with_the_same_labels_are_one_series,
    new_series_past_the_limit_are_refused_by_name,
);

fn nanos(seconds: i64) -> u64 {
    T0.checked_add_signed(seconds * SECOND as i64).unwrap()
}

/// A point with its start and its time in seconds after [`T0`].
pub fn at(start: i64, time: i64, value: f64) -> NumberDataPoint {
    NumberDataPoint {
        start_time_unix_nano: nanos(start),
        time_unix_nano: nanos(time),
        ..number(0, value)
    }
}

pub fn observed(
    (start, time): (i64, i64),
    bounds: &[f64],
    counts: &[u64],
    extremes: Option<(f64, f64)>,
) -> HistogramDataPoint {
    HistogramDataPoint {
        start_time_unix_nano: nanos(start),
        time_unix_nano: nanos(time),
        count: counts.iter().sum(),
        explicit_bounds: bounds.into(),
        bucket_counts: counts.into(),
        min: extremes.map(|it| it.0),
        max: extremes.map(|it| it.1),
        ..Default::default()
    }
}

pub fn of_instance(id: &str, points: impl IntoIterator<Item = Metric>) -> Vec<Record> {
    records_from(
        &origin(vec![attr("service.name", "shop"), attr("service.instance.id", id)]),
        points,
    )
}

/// A chart of the first hour.
pub fn chart(server: &Server, parameters: &str) -> Value {
    server.get(
        Query::new(&format!("metrics/query?{parameters}"))
            .with("from", rfc3339(T0))
            .with("to", rfc3339(T0 + HOUR)),
    )
}

/// The values of all of a chart's lines, one after another.
pub fn values(server: &Server, parameters: &str) -> Vec<f64> {
    let chart = chart(server, parameters);
    let points = items(&chart["series"]).iter().flat_map(|series| items(&series["points"]));
    points.filter_map(|point| point[1].as_f64()).collect()
}

fn ask(server: &Server, path: impl ToString) -> Value {
    serde_json::from_str(&server.fetch(&path.to_string()).1).unwrap()
}

fn instant(server: &Server, query: &str, seconds: i64) -> Vec<Value> {
    let query = Query::new("/prometheus/api/v1/query")
        .with("query", query)
        .with("time", nanos(seconds) / SECOND);
    items(&ask(server, query)["data"]["result"]).into()
}

/// The values of an instant vector, to three decimals.
pub fn promql(server: &Server, query: &str, seconds: i64) -> Vec<f64> {
    let value = |series: &Value| series["value"][1].as_str().unwrap().parse::<f64>().unwrap();
    instant(server, query, seconds).iter().map(|it| (value(it) * 1e3).round() / 1e3).collect()
}

fn labels(server: &Server, query: &str, seconds: i64) -> Value {
    instant(server, query, seconds).iter().map(|series| series["metric"].clone()).collect()
}

fn up_down(name: &str, aggregation_temporality: i32, point: NumberDataPoint) -> Metric {
    metric(
        name,
        Data::Sum(Sum { data_points: vec![point], aggregation_temporality, is_monotonic: false }),
    )
}

fn a_level_is_the_total_of_the_instances_that_are_alive(engine: Engine) {
    let level = |name, id, start, points: &[(i64, f64)]| {
        of_instance(
            id,
            points.iter().map(|(time, value)| up_down(name, CUMULATIVE, at(start, *time, *value))),
        )
    };
    let all = [
        level("open", "a", 40, &[(50, 5.0), (110, 7.0), (170, 4.0)]),
        level("open", "b", 40, &[(80, 3.0), (140, 3.0), (200, 2.0)]),
        level("pool", "old", 0, &[(60, 40.0), (120, 40.0), (180, 40.0)]),
        level("pool", "new", 185, &[(186, 40.0), (246, 40.0)]),
        level("gone", "a", 0, &[(60, 1.0), (120, 1.0)]),
        level("gone", "b", 0, &[(70, 10.0), (130, 10.0), (190, 10.0), (250, 10.0)]),
    ];
    let startless = records((1..6).map(|n| up_down("anew", CUMULATIVE, at(60 * n, 60 * n, 40.0))));
    stored_then_sealed(engine, &[&all.concat(), &startless], |server| {
        assert_eq!(values(server, "name=anew&agg=last&step=1m"), [40.0; 5]);
        assert_eq!(values(server, "name=open&agg=last&step=10s"), [5.0, 8.0, 10.0, 10.0, 7.0, 6.0]);
        assert_eq!(values(server, "name=pool&agg=last&step=1s"), [40.0; 5]);
        assert_eq!(
            values(server, "name=gone&name=open&name=pool&agg=last&step=1h"),
            [10.0, 6.0, 40.0]
        );
    });
}

fn deltas_that_may_be_negative_are_a_level(engine: Engine) {
    let deltas = [(-100, 9.0), (100, 5.0), (160, 2.0), (220, -3.0)];
    let points =
        records(deltas.map(|(time, delta)| up_down("depth", DELTA, at(time - 60, time, delta))));
    stored_then_sealed(engine, &[&points], |server| {
        assert_eq!(
            server.column(Query::first_day("metrics"), "metrics", "counter"),
            json!([false])
        );
        for agg in ["last", "avg", "max"] {
            assert_eq!(values(server, &format!("name=depth&agg={agg}&step=1m")), [5.0, 7.0, 4.0]);
        }
        assert_eq!(values(server, "name=depth&agg=increase&step=1m"), [5.0, 2.0, -3.0]);
    });
}

fn percentiles_and_extremes_are_those_of_the_buckets_own_observations(engine: Engine) {
    let bounds = [1.0, 2.5, 5.0];
    let slow =
        histogram("slow", DELTA, observed((40, 100), &bounds, &[0, 0, 0, 10], Some((30.0, 50.0))));
    let spiked = [
        (60, [1, 0, 0, 1], 90.0),
        (120, [1, 3, 0, 1], 90.0),
        (180, [1, 3, 0, 1], 90.0),
        (240, [1, 3, 1, 2], 95.0),
    ];
    let spiked = spiked.map(|(time, counts, max)| {
        histogram("spiked", CUMULATIVE, observed((1, time), &bounds, &counts, Some((0.5, max))))
    });
    stored_then_sealed(engine, &[&records([slow]), &records(spiked)], |server| {
        assert_eq!(values(server, "name=slow&agg=p95"), [49.0]);
        assert_eq!(promql(server, "histogram_quantile(0.95, slow_bucket)", 100), [5.0]);
        assert_eq!(values(server, "name=spiked&agg=max&step=1m"), [90.0, 2.5, 95.0]);
        assert_eq!(values(server, "name=spiked&agg=min&step=1m"), [0.5, 1.0, 2.5]);
    });
}

fn one_name_in_two_units_is_two_metrics(engine: Engine) {
    let points = [("ms", 2000.0), ("s", 3.0)]
        .map(|(unit, value)| Metric { unit: unit.into(), ..gauge("lag", number(1, value)) });
    stored_then_sealed(engine, &[&records(points)], |server| {
        let lines = ["ms", "s"].map(|unit| fields!(name: "lag", unit: unit));
        Expect::List(lines.into()).assert(&chart(server, "name=lag")["series"]);
        assert_eq!(values(server, "name=lag"), [2000.0, 3.0]);
        assert_eq!(values(server, "name=lag&unit=s"), [3.0]);
    });
}

fn a_metric_of_states_opens_grouped_by_them(engine: Engine) {
    let keys = [("a", "system.memory.state"), ("b", "state"), ("c", "cpu.mode"), ("d", "estate")];
    let server = Server::start(engine);
    server.store(&records(keys.map(|(name, key)| {
        gauge(
            name,
            NumberDataPoint {
                attributes: vec![attr("host", "x"), attr(key, "used")],
                ..number(0, 1.0)
            },
        )
    })));
    let keys = server.column(Query::first_day("metrics"), "metrics", "default_by");
    assert_eq!(keys, json!(["system.memory.state", "state", "cpu.mode", null]));
}

fn any_resource_attribute_selects_and_groups(engine: Engine) {
    let resource = |id: &str, team: &str| {
        let pairs = [
            ("service.name", "till"),
            ("service.namespace", "shop"),
            ("service.instance.id", id),
            ("deployment.environment.name", "prod"),
            ("team.name", team),
        ];
        origin(pairs.map(|(key, value)| attr(key, value)).into())
    };
    let points = [("a", "red", 7.0), ("b", "blue", 1.0)].map(|(id, team, value)| {
        records_from(&resource(id, team), [gauge("sales", number(1, value))])
    });
    stored_then_sealed(engine, &[&points.concat()], |server| {
        let usual = json!({
            "__name__": "sales", "job": "shop/till", "instance": "a", "service_name": "till",
            "service_namespace": "shop", "deployment_environment_name": "prod",
        });
        assert_eq!(labels(server, "sales{instance='a'}", 60), json!([usual]));
        for (query, value) in [
            ("sum(sales{deployment_environment_name='prod'})", 8.0),
            ("sales{team_name='red'}", 7.0),
            ("sales{service_instance_id!~'a'}", 1.0),
        ] {
            assert_eq!(promql(server, query, 60), [value], "{query}");
        }
        assert_eq!(
            labels(server, "sum by (team_name) (sales)", 60),
            json!([{"team_name": "blue"}, {"team_name": "red"}])
        );
        assert_eq!(
            ask(server, "/prometheus/api/v1/label/team_name/values?start=0")["data"],
            json!(["blue", "red"])
        );
    });
}

fn labels_do_not_depend_on_the_range(engine: Engine) {
    let of_host = |host: &str, minutes: std::ops::Range<u64>, value| {
        let resource = [
            ("service.name", "node"),
            ("host.name", host),
            ("rack", "r1"),
            ("telemetry.sdk.name", "sdk"),
        ];
        records_from(
            &origin(resource.map(|(key, it)| attr(key, it)).into()),
            minutes.map(|it| gauge("full", number(it, value))),
        )
    };
    stored_then_sealed(
        engine,
        &[&of_host("a", 0..30, 0.1), &of_host("b", 20..30, 0.95)],
        |server| {
            assert_eq!(promql(server, "avg by (host_name) (full)", 1500), [0.1, 0.95]);
            let own = json!({"__name__": "full", "job": "node", "service_name": "node", "host_name": "a", "rack": "r1"});
            assert_eq!(
                [&labels(server, "full", 60)[0], &labels(server, "full", 1500)[0]],
                [&own; 2]
            );
        },
    );
}

/// A process keeps its instance id across a restart, and changes only what is no label.
fn stored_series_with_the_same_labels_are_one_series(engine: Engine) {
    let of_process = |pid: i64, start: i64| {
        let resource = origin(vec![attr("service.instance.id", "a"), attr("process.pid", pid)]);
        let points = [60, 120].map(|age| at(start, start + age, age as f64));
        records_from(
            &resource,
            points
                .into_iter()
                .flat_map(|it| [gauge("age", it.clone()), counter("ticks", CUMULATIVE, it)]),
        )
    };
    stored_then_sealed(engine, &[&of_process(1, 0), &of_process(2, 121)], |server| {
        assert_eq!(promql(server, "sum(age)", 181), [60.0]);
        assert_eq!(promql(server, "ticks_total", 181), [60.0]);
        assert_eq!(promql(server, "increase(ticks_total[5m])", 241), [240.0]);
        assert_eq!(promql(server, "sum by (process_pid) (age)", 181), [120.0, 60.0]);
    });
}

fn new_series_past_the_limit_are_refused_by_name(engine: Engine) {
    let server = Server::with_flags(engine, "--max-series 10");
    let of_user = |minute, user: i64| {
        gauge(
            "cart.size",
            NumberDataPoint { attributes: vec![attr("user.id", user)], ..number(minute, 1.0) },
        )
    };
    server.store(&records([gauge("load", number(0, 1.0))]));
    let points =
        (0..12).map(|user| of_user(1, user)).chain([gauge("load", number(1, 2.0)), of_user(2, 0)]);
    let Reply { rejected, message, .. } =
        server.send(Transport::Protobuf, &Request::of(&records(points)));
    assert!(
        rejected == 3 && message.contains("\"cart.size\"") && message.contains("--max-series"),
        "{message}"
    );
    assert_eq!(server.rows(Signal::Metrics), 12);

    let status = server.get("status");
    let metrics =
        Expect::List(vec![fields!(name: "cart.size", series: 9), fields!(name: "load", series: 1)]);
    let labels = Expect::List(vec![fields!(metric: "cart.size", key: "user.id", values: 9)]);
    fields!(active: 10, limit: 10, metrics: metrics, labels: labels).assert(&status["series"]);
    fields!(reason: "too_many_series", count: 3).assert(&status["refusals"][0]);
}
