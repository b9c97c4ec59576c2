//! Rates and increases of counters that restart, share a resource, or are older than their process.

use serde_json::json;

use super::metrics::*;
use super::*;

conformance!(
    a_steady_rate_is_steady_at_any_interval_and_step,
    start_times_tell_workers_apart,
    workers_with_one_start_time_are_reported,
    a_start_time_is_a_sample_of_zero,
    a_start_time_that_wavers_is_one_writers,
    an_old_processs_new_series_counts_from_zero,
    a_counter_that_is_older_than_its_process_makes_no_spike,
    histograms_and_their_buckets_count_from_a_start_time_too,
);

/// A counter's points, each with its start and its time in seconds after [`T0`].
fn counted(name: &str, points: impl IntoIterator<Item = (i64, i64, f64)>) -> Vec<Metric> {
    points
        .into_iter()
        .map(|(start, time, value)| counter(name, CUMULATIVE, at(start, time, value)))
        .collect()
}

/// The points of a process that counts 10 a second from `start`, and reports until `end`.
fn steady(name: &str, (start, end): (i64, i64), interval: usize) -> Vec<Metric> {
    counted(
        name,
        (start..=end)
            .step_by(interval)
            .skip(1)
            .map(|time| (start, time, 10.0 * (time - start) as f64)),
    )
}

fn a_steady_rate_is_steady_at_any_interval_and_step(engine: Engine) {
    let mut all = Vec::new();
    for interval in [45, 60, 170] {
        let [plain, restarted, replaced, pair] =
            ["plain", "restarted", "replaced", "pair"].map(|it| format!("{it}{interval}"));
        let mut missed = steady(&plain, (3, 3000), interval);
        missed.remove(4);
        all.extend(of_instance("a", missed));
        all.extend(of_instance(
            "a",
            [(3, 1400), (1410, 3000)].into_iter().flat_map(|it| steady(&restarted, it, interval)),
        ));
        all.extend(
            [("b", (3, 1400)), ("c", (1410, 3000))]
                .into_iter()
                .flat_map(|(id, life)| of_instance(id, steady(&replaced, life, interval))),
        );
        let staggered = [("d", -4000), ("e", -4017)]
            .map(|(id, start)| of_instance(id, steady(&pair, (start, 3000), interval)));
        all.extend(staggered.concat());
        let deltas = (3..3000)
            .step_by(interval)
            .map(|start| at(start, start + interval as i64, 10.0 * interval as f64));
        all.extend(of_instance(
            "a",
            deltas.map(|point| counter(&format!("delta{interval}"), DELTA, point)),
        ));
    }
    stored_then_sealed(engine, &[&all], |server| {
        for (name, rate) in [
            ("plain", 10.0),
            ("restarted", 10.0),
            ("replaced", 10.0),
            ("pair", 20.0),
            ("delta", 10.0),
        ] {
            for (interval, step) in [45, 60, 170]
                .into_iter()
                .flat_map(|it| ["", "10s", "1m", "7m", "1h"].map(|step| (it, step)))
            {
                let step = Some(step)
                    .filter(|step| !step.is_empty())
                    .map(|it| format!("&step={it}"))
                    .unwrap_or_default();
                let values = values(server, &format!("name={name}{interval}&agg=rate{step}"));
                let is_steady =
                    !values.is_empty() && values.iter().all(|it| (it - rate).abs() < 1e-9);
                assert!(is_steady, "{name}{interval}{step}: {values:?}");
            }
        }
    });
}

fn workers(second_start: i64) -> Vec<Record> {
    let first = counted("hits", (1..=5).map(|n| (40, 40 + 60 * n, 10.0 * n as f64)));
    let second = counted("hits", (1..=5).map(|n| (second_start, 45 + 60 * n, n as f64)));
    records([first, second].concat())
}

fn start_times_tell_workers_apart(engine: Engine) {
    stored_then_sealed(engine, &[&workers(41)], |server| {
        assert_eq!(values(server, "name=hits&agg=increase&step=1h"), [55.0]);
        assert_eq!(values(server, "name=hits&agg=last&step=1h"), [55.0]);
        assert_eq!(promql(server, "increase(hits_total[4m])", 346), [44.0]);
        assert_eq!(promql(server, "hits_total", 346), [55.0]);
        assert_eq!(chart(server, "name=hits&agg=rate")["warnings"], json!([]));
        assert_eq!(server.get("status")["series"]["shared"], json!([]));
    });
}

fn workers_with_one_start_time_are_reported(engine: Engine) {
    let server = Server::start(engine);
    server.store(&workers(40));
    let warning = chart(&server, "name=hits&agg=rate")["warnings"][0].to_string();
    assert!(warning.contains("hits") && warning.contains("service.instance.id"), "{warning}");
    let shared = server.get("status")["series"]["shared"].take();
    Expect::List(vec![fields!(service: "shop", metric: "hits")]).assert(&shared);
    assert!(shared[0]["remedy"].to_string().contains("service.instance.id"));
}

fn a_start_time_is_a_sample_of_zero(engine: Engine) {
    let fresh = counted("fresh", (0..5).map(|n| (70, 100 + 60 * n, 3.0)));
    let restarted = [(40, 100, 10.0), (40, 160, 20.0), (170, 220, 25.0), (170, 280, 30.0)];
    let startless = restarted
        .map(|(_, time, value)| NumberDataPoint { start_time_unix_nano: 0, ..at(0, time, value) });
    let unsettled = (1..=4).map(|n| (10 * n, 60 * n, 10.0 * n as f64));
    let others = [
        counted("restarted", restarted),
        startless.map(|it| counter("startless", CUMULATIVE, it)).into(),
        counted("unsettled", unsettled),
    ];
    stored_then_sealed(engine, &[&records([fresh, others.concat()].concat())], |server| {
        assert_eq!(promql(server, "increase(fresh_total[5m])", 340), [3.0]);
        assert_eq!(promql(server, "increase(restarted_total[5m])", 280), [50.0]);
        assert_eq!(promql(server, "resets(restarted_total[5m])", 280), [1.0]);
        assert_eq!(promql(server, "irate(restarted_total[5m])", 220), [0.5]);
        assert_eq!(promql(server, "count_over_time(restarted_total[5m])", 280), [4.0]);
        // Prometheus stretches 20 over three minutes by half an interval.
        assert_eq!(promql(server, "increase(startless_total[5m])", 280), [23.333]);
        assert_eq!(promql(server, "increase(unsettled_total[200s])", 240), [33.333]);
    });
}

fn a_start_time_that_wavers_is_one_writers(engine: Engine) {
    let point = |n: u64| NumberDataPoint {
        start_time_unix_nano: T0 + n % 3 * MILLISECOND,
        ..number(n, 60.0 * n as f64)
    };
    let points = records((1..=20).chain([7]).map(|n| counter("hits", CUMULATIVE, point(n))));
    stored_then_sealed(engine, &[&points], |server| {
        assert_eq!(values(server, "name=hits&agg=increase&step=1h"), [1200.0]);
        assert_eq!(
            ["hits_total", "rate(hits_total[2m])"].map(|it| promql(server, it, 1200)),
            [[1200.0], [1.0]]
        );
    });
}

fn an_old_processs_new_series_counts_from_zero(engine: Engine) {
    let old =
        records(counted("served", (0..6).map(|n| (-7160, 40 + 60 * n, 1000.0 + 10.0 * n as f64))));
    let new = records(counted("failed", (3..6).map(|n| (-7160, 40 + 60 * n, 3.0))));
    let returning =
        records(counted("rare", [(-7160, -7000, 5.0), (-7160, 220, 5.0), (-7160, 280, 6.0)]));
    let stranger = of_instance("new", counted("unseen", (3..6).map(|n| (-7160, 40 + 60 * n, 3.0))));
    stored_then_sealed(
        engine,
        &[&returning[..1], &old, &new, &returning[1..], &stranger],
        |server| {
            let increases = ["failed", "rare", "unseen"]
                .map(|it| values(server, &format!("name={it}&agg=increase&step=1h")));
            assert_eq!(increases, [[3.0], [1.0], [0.0]]);
            assert_eq!(promql(server, "increase(failed_total[5m])", 340), [3.0]);
            assert_eq!(promql(server, "increase(unseen_total[5m])", 340), [0.0]);
        },
    );
}

fn a_counter_that_is_older_than_its_process_makes_no_spike(engine: Engine) {
    let since_boot = |name, uptime: i64, start: i64, reports: i64| {
        counted(
            name,
            (1..=reports)
                .map(move |n| (start, start + 60 * n, 1000.0 * (uptime + start + 60 * n) as f64)),
        )
    };
    let same =
        records([since_boot("same", 3600, -3600, 70), since_boot("same", 3600, 610, 1)].concat());
    let renamed = [("a", -3600, 70), ("b", 610, 9)].map(|(id, start, reports)| {
        of_instance(id, since_boot("renamed", 420_000, start, reports))
    });
    stored_then_sealed(engine, &[&same, &renamed.concat()], |server| {
        for name in ["same", "renamed"] {
            let rates = values(server, &format!("name={name}&agg=rate&step=1m"));
            assert!(
                rates.len() > 10 && rates.iter().all(|it| (it - 1000.0).abs() < 1e-6),
                "{name}: {rates:?}"
            );
        }
        assert_eq!(promql(server, "rate(same_total[5m])", 670), [1000.0]);
        assert!(promql(server, "sum(rate(renamed_total[5m]))", 790)[0] <= 1000.0);
    });
}

fn histograms_and_their_buckets_count_from_a_start_time_too(engine: Engine) {
    let lives = [(40, 100, [1, 0]), (40, 160, [2, 1]), (170, 220, [4, 2]), (170, 280, [4, 3])];
    let points = lives.map(|(start, time, counts)| {
        histogram("took", CUMULATIVE, observed((start, time), &[1.0], &counts, None))
    });
    stored_then_sealed(engine, &[&records(points)], |server| {
        assert_eq!(promql(server, "increase(took_bucket[5m])", 280), [10.0, 6.0]);
        assert_eq!(promql(server, "histogram_count(increase(took[5m]))", 280), [10.0]);
        assert_eq!(promql(server, "histogram_fraction(0, 1, sum(rate(took[5m])))", 280), [0.6]);
    });
}
