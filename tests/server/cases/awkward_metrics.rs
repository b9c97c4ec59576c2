//! Series that have drawn spikes, dips and false zeros, with answers worked out by hand.

use super::awkward_values::stored_then_sealed;
use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    values_that_json_cannot_hold_are_gaps,
    counters_give_no_negative_rate_and_no_spike,
    an_increase_looks_back_exactly_an_hour,
    a_point_with_no_recorded_value_is_a_gap,
    histograms_interpolate_and_merge_across_scales,
    an_absent_sum_is_not_zero,
    a_span_that_is_stored_like_a_point_is_not_taken_for_it,
);

/// Expects one series, with these values at these minutes after [`T0`] and nothing else.
#[track_caller]
fn assert_chart(server: &Server, parameters: &str, points: &[(u64, f64)]) {
    let query = Query::first_day(&format!("metrics/query?step=1m&{parameters}"));
    let _context = Context(query.to_string());
    let points = points.iter().map(|&(minute, value)| {
        let value = if value.is_nan() { Expect::Gap } else { Expect::float(value) };
        ((T0 + minute * MINUTE) / MILLISECOND, value)
    });
    let series = fields!(points: Expect::Points(points.collect()));
    fields!(series: Expect::List(vec![series])).assert(&server.get(query));
}

const GAP: f64 = f64::NAN;

fn since(start_time_unix_nano: u64, point: NumberDataPoint) -> NumberDataPoint {
    NumberDataPoint { start_time_unix_nano, ..point }
}

fn values_that_json_cannot_hold_are_gaps(engine: Engine) {
    let int = |minute, value| NumberDataPoint {
        value: Some(Number::AsInt(value)),
        ..number(minute, 0.0)
    };
    let points = [
        number(0, 1.0),
        number(1, f64::NAN),
        number(2, f64::INFINITY),
        number(3, -0.0),
        number(4, f64::NAN),
        number(4, 5.0),
    ];
    let doubles = records(points.map(|point| gauge("double", point)));
    let ints =
        records([int(0, i64::MAX), int(0, i64::MAX), int(1, i64::MIN)].map(|p| gauge("int", p)));
    stored_then_sealed(engine, &[&doubles, &ints], |server| {
        assert_chart(server, "name=double", &[(0, 1.0), (1, GAP), (2, GAP), (3, 0.0), (4, GAP)]);
        let maxima = [(0, 1.0), (1, GAP), (2, GAP), (3, 0.0), (4, 5.0)];
        assert_chart(server, "name=double&agg=max", &maxima);
        assert_chart(server, "name=int&agg=sum", &[(0, 64_f64.exp2()), (1, -(63_f64.exp2()))]);
    });
}

fn counters_give_no_negative_rate_and_no_spike(engine: Engine) {
    let cumulative = |name, points: [(u64, f64); 4]| {
        let points =
            (1..).zip(points).map(|(minute, (start, value))| since(start, number(minute, value)));
        records(points.map(|point| counter(name, CUMULATIVE, point)))
    };
    // Each sender sees 60 events a minute.
    let restart = T0 + 2 * MINUTE;
    let falls = cumulative("falls", [(T0, 60.0), (T0, 120.0), (T0, 60.0), (T0, 120.0)]);
    let restarts =
        cumulative("restarts", [(T0, 60.0), (T0, 120.0), (restart, 60.0), (restart, 120.0)]);
    let veteran = cumulative("veteran", [0.0, 60.0, 120.0, 180.0].map(|n| (T0 - DAY, 1e12 + n)));
    let both = cumulative("both", [60.0, 120.0, 180.0, 240.0].map(|value| (T0, value)));
    let deltas = records((1..=4).map(|minute| counter("both", DELTA, number(minute, 60.0))));

    stored_then_sealed(engine, &[&falls, &restarts, &veteran, &both, &deltas], |server| {
        let steady = |rate| [0, 1, 2, 3].map(|minute| (minute, rate));
        assert_chart(server, "name=falls&agg=rate", &steady(1.0));
        assert_chart(server, "name=restarts&agg=rate", &steady(1.0));
        assert_chart(server, "name=veteran&agg=rate", &steady(1.0)[1..]);
        assert_chart(server, "name=both&agg=rate", &steady(2.0));
    });
}

/// The range starts at the point itself, so all that it looks back to lies outside.
fn an_increase_looks_back_exactly_an_hour(engine: Engine) {
    let before = |age, value| NumberDataPoint { time_unix_nano: T0 - age, ..number(0, value) };
    let points = [
        ("seen", before(HOUR, 3.0)),
        ("seen", number(0, 10.0)),
        ("forgotten", before(HOUR + 1, 3.0)),
        ("forgotten", number(0, 10.0)),
        ("young", since(T0 - HOUR, number(0, 10.0))),
        ("old", since(T0 - HOUR - 1, number(0, 10.0))),
    ];
    let of_own_sender = |(name, point)| {
        records_from(&origin(vec![attr("service.name", name)]), [counter(name, CUMULATIVE, point)])
    };
    let points = points.map(of_own_sender).concat();
    stored_then_sealed(engine, &[&points], |server| {
        for (name, increase) in [("seen", 7.0), ("forgotten", 0.0), ("young", 10.0), ("old", 0.0)] {
            assert_chart(server, &format!("name={name}&agg=increase"), &[(0, increase)]);
        }
    });
}

fn a_point_with_no_recorded_value_is_a_gap(engine: Engine) {
    let flagged = |flags, point| NumberDataPoint { flags, ..point };
    let points = [
        number(1, 10.0),
        flagged(NO_RECORDED_VALUE | 0x10, number(2, 0.0)),
        flagged(NO_RECORDED_VALUE, NumberDataPoint { value: None, ..number(3, 0.0) }),
        flagged(0x10, number(4, 13.0)),
    ];
    let points = records(points.map(|point| counter("jobs", CUMULATIVE, since(T0, point))));
    stored_then_sealed(engine, &[&points], |server| {
        assert_chart(server, "name=jobs&agg=increase", &[(1, 10.0), (4, 3.0)]);
        assert_chart(server, "name=jobs&agg=min", &[(1, 10.0), (4, 13.0)]);
        assert_chart(server, "name=jobs&agg=count", &[(1, 1.0), (4, 1.0)]);
    });
}

fn histograms_interpolate_and_merge_across_scales(engine: Engine) {
    let buckets = |offset, counts: &[u64]| Some(Buckets { offset, bucket_counts: counts.into() });
    let at_t0 =
        ExponentialHistogramDataPoint { time_unix_nano: T0, count: 10, ..Default::default() };
    // Together at scale 0: 2 in [-2, -1), 2 at zero, 12 in (1, 2] and 4 in (2, 4].
    let fine = ExponentialHistogramDataPoint {
        scale: 1,
        positive: buckets(0, &[1, 5, 4]),
        ..at_t0.clone()
    };
    let coarse = ExponentialHistogramDataPoint {
        negative: buckets(0, &[2]),
        zero_count: 2,
        positive: buckets(0, &[6]),
        ..at_t0
    };
    let explicit = HistogramDataPoint {
        time_unix_nano: T0,
        count: 100,
        sum: Some(1500.0),
        explicit_bounds: vec![10.0, 20.0],
        bucket_counts: vec![40, 56, 4],
        ..Default::default()
    };
    let points = records([
        exponential("mixed", DELTA, fine),
        exponential("mixed", DELTA, coarse),
        histogram("explicit", DELTA, explicit),
    ]);
    stored_then_sealed(engine, &[&points], |server| {
        assert_chart(server, "name=mixed&agg=p50", &[(0, 0.5_f64.exp2())]);
        assert_chart(server, "name=mixed&agg=p90", &[(0, 1.5_f64.exp2())]);
        assert_chart(server, "name=explicit&agg=p50", &[(0, 10.0 + 10.0 * 10.0 / 56.0)]);
        assert_chart(server, "name=explicit&agg=p99", &[(0, 20.0)]);
        assert_chart(server, "name=explicit&agg=avg", &[(0, 15.0)]);
    });
}

fn an_absent_sum_is_not_zero(engine: Engine) {
    let point = HistogramDataPoint { time_unix_nano: T0, count: 4, ..Default::default() };
    let server = Server::start(engine);
    server.store(&records([histogram("sizes", DELTA, point)]));
    assert_chart(&server, "name=sizes&agg=avg", &[(0, GAP)]);
}

/// Sealed partitions share their streams, but only within a signal.
fn a_span_that_is_stored_like_a_point_is_not_taken_for_it(engine: Engine) {
    let mut server = Server::start(engine);
    let child = Span { name: "x".into(), kind: 0, flags: 1, parent_span_id: vec![1; 8], ..span(1) };
    let marker = |name| gauge(name, NumberDataPoint { flags: 1, value: None, ..number(0, 0.0) });
    server.store(&records([child.clone(), Span { name: "y".into(), ..child }]));
    server.store(&records(["x", "y"].map(marker)));
    server.restart();
    server.get(Query::first_day("traces"));
    assert_eq!(server.get(Query::first_day("metrics"))["total"], 2);
}
