//! The requests that the query languages are asked about.

use std::rc::Rc;

use rand::prelude::*;
use serde_json::json;

use crate::otlp::build::*;
use crate::otlp::*;
use crate::property::meters::Pace;
use crate::property::workload::{Choices, Workload};

/// The time of the first points. They go on for 20 minutes, and so cross an hour.
pub const POINTS_START: u64 = T0 + 50 * MINUTE;
pub const DURATIONS: [&str; 5] = ["20ms", "1.5s", "1500ms", "2m", "soon"];
pub const SIZES: [&str; 5] = ["512B", "2KB", "2KiB", "2000B", "huge"];

const REQUESTS: usize = 8;
const COLLECTIONS: u64 = 40;

/// The usual workload, with each record changed by `adapt`.
fn adapted(
    rng: &mut SmallRng,
    signal: Signal,
    adapt: fn(&mut SmallRng, &mut Record),
) -> Vec<Vec<Record>> {
    let mut workload = Workload::new(SmallRng::from_rng(rng), Pace::Erratic);
    let mut requests = Vec::from_iter((0..REQUESTS).map(|_| workload.next(signal)));
    requests.iter_mut().flatten().for_each(|record| adapt(rng, record));
    requests
}

/// Spans, of which some have links and a status message.
pub fn spans(rng: &mut SmallRng) -> Vec<Vec<Record>> {
    adapted(rng, Signal::Traces, |_, record| {
        let Item::Span(span) = &mut record.item else { panic!("not a span") };
        // A span that is sent again must be the same, so its id decides.
        let serial = span.span_id[7];
        let link = |number: u8| Link {
            trace_id: vec![1 + serial % 3 + number; 16],
            span_id: vec![1 + number; 8],
            attributes: vec![attr("retries", i64::from(number))],
            ..Default::default()
        };
        span.links = (0..(serial % 5).saturating_sub(2)).map(link).collect();
        for event in &mut span.events {
            event.time_unix_nano = event.time_unix_nano.max(span.start_time_unix_nano);
        }
        if let Some(status) = &mut span.status {
            status.message = ["", "timed out", "refused"][usize::from(serial % 3)].into();
        }
    })
}

/// Logs, of which many have more labels on their stream, and a line in JSON or logfmt.
pub fn logs(rng: &mut SmallRng) -> Vec<Vec<Record>> {
    adapted(rng, Signal::Logs, |rng, record| {
        if let Some(resource) = &mut Rc::make_mut(&mut record.origin).resource {
            let pod = rng.maybe(2, &["web-1", "web-2"]).map(|pod| attr("k8s.pod.name", pod));
            resource.attributes.extend(pod);
            resource.attributes.extend(rng.one_in(4).then(|| attr("cloud.region", "eu")));
        }
        let Item::Log(log) = &mut record.item else { panic!("not a log") };
        // These have the names of labels that also come from elsewhere.
        let namesakes =
            [attr("level", "debug"), attr("level", "info"), attr("k8s.pod.name", "web-1")];
        if let Some(namesake) = rng.maybe(4, &namesakes) {
            // The manual does not say which of two level fields counts.
            log.attributes.retain(|it| !["log", "log.level", "levelName"].contains(&&*it.key));
            log.attributes.push(namesake);
        }
        let (took, size) = (rng.pick(&DURATIONS), rng.pick(&SIZES));
        let (code, region) = (rng.pick(&[200, 404, 500]), rng.pick(&["eu", "asia", ""]));
        let line = match rng.random_range(0..4) {
            0 => json!({
                "code": code, "took": took, "region": region, "level": "warn",
                "reply": {"size": size, "parts": [1]}, "msg": "Payment declined",
            })
            .to_string(),
            1 => format!(
                r#"code={code} msg="no payment" took={took} reply.size={size} region={region}"#
            ),
            _ => return,
        };
        log.body = Some(any(line));
    })
}

/// Points of gauges, counters and histograms, which pause, end, restart and arrive out of order.
pub fn points(rng: &mut SmallRng) -> Vec<Vec<Record>> {
    let service = |name: &str| attr("service.name", name);
    let origins = [
        vec![service("cart"), attr("service.instance.id", "a")],
        vec![service("cart"), attr("service.instance.id", "b")],
        vec![service("checkout"), attr("service.namespace", "shop")],
        vec![service("Поиск")],
    ];
    let attribute_sets = [
        vec![],
        vec![attr("region", "eu"), attr("http.status", 200)],
        vec![attr("region", "us"), attr("http.status", 500)],
        vec![attr("region", "a \"quoted\" \\ région")],
    ];
    let mut requests = vec![Vec::new(); REQUESTS];
    for origin in origins.map(origin) {
        for (kind, attributes) in
            (0..4).flat_map(|kind| attribute_sets.iter().map(move |it| (kind, it)))
        {
            if rng.one_in(if kind == 3 { 5 } else { 2 }) {
                for (collection, metric) in series(rng, kind, attributes) {
                    let due = collection as usize * REQUESTS / COLLECTIONS as usize;
                    let request = if rng.one_in(10) { rng.random_range(0..REQUESTS) } else { due };
                    requests[request].push(Record { origin: origin.clone(), item: metric.into() });
                }
            }
        }
    }
    requests.shuffle(rng);
    requests
}

/// One series' points, each with the number of its collection. Values are multiples of a quarter, so
/// that their sums are exact in any order.
fn series(rng: &mut SmallRng, kind: u8, attributes: &[KeyValue]) -> Vec<(u64, Metric)> {
    let pause = rng.random_range(0..COLLECTIONS);
    let pause = pause..pause + rng.pick(&[0, 1, 3, 12]);
    let (mut counts, mut points) = (vec![0_u64; 2], Vec::new());
    for collection in (0..COLLECTIONS).filter(|collection| !pause.contains(collection)) {
        if rng.one_in(15) {
            counts.fill(0);
        }
        counts.iter_mut().for_each(|count| *count += rng.random_range(0..3));
        let total = counts.iter().sum::<u64>();
        let jitter = rng.pick(&[0, 0, 0, 1, MILLISECOND, 7 * SECOND]);
        let time_unix_nano = POINTS_START + collection * 30 * SECOND + jitter;
        let attributes = attributes.to_vec();
        let point = |value| NumberDataPoint {
            time_unix_nano,
            attributes: attributes.clone(),
            ..number(0, value)
        };
        let metric = match kind {
            0 if rng.one_in(12) => gauge(
                "cpu.load",
                NumberDataPoint { flags: NO_RECORDED_VALUE, value: None, ..point(0.0) },
            ),
            0 => gauge("cpu.load", point(f64::from(rng.random_range(-4..12)) / 4.0)),
            1 => counter("requests", CUMULATIVE, point(total as f64)),
            2 => Metric {
                unit: "By".into(),
                ..counter("sent", DELTA, point(rng.random_range(0..5).into()))
            },
            _ => {
                let point = HistogramDataPoint {
                    time_unix_nano,
                    attributes,
                    count: total,
                    sum: Some(counts[0] as f64 / 4.0 + counts[1] as f64),
                    explicit_bounds: vec![0.5],
                    bucket_counts: counts.clone(),
                    ..Default::default()
                };
                Metric { unit: "s".into(), ..histogram("latency", CUMULATIVE, point) }
            }
        };
        points.push((collection, metric));
    }
    points
}
