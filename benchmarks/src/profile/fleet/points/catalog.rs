//! The metrics that every instance reports.

use std::sync::LazyLock;

use crate::wire::Wire;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Behaviour {
    /// A gauge of full-precision doubles that wander between 0 and 1.
    Ratio,
    /// A gauge of integers that wander around this size.
    Level(u32),
    /// A gauge that never changes.
    Constant,
    /// A cumulative sum of integers, whose busiest series gains up to this much a report.
    Counter(u32),
    /// A cumulative sum of doubles.
    Seconds,
    /// A delta sum of integers, up to this size.
    Delta(u32),
    /// A cumulative histogram over [`BOUNDS`].
    Histogram,
    /// A delta exponential histogram, with a bucket for each doubling.
    Exponential,
}

impl Behaviour {
    pub fn is_gauge(self) -> bool {
        matches!(self, Self::Ratio | Self::Level(_) | Self::Constant)
    }

    pub fn is_delta(self) -> bool {
        matches!(self, Self::Delta(_) | Self::Exponential)
    }
}

/// The bucket bounds, in seconds, that the semantic conventions advise for HTTP.
pub const BOUNDS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];
pub const BUCKETS: usize = BOUNDS.len() + 1;

/// An attribute's key, and its values separated by spaces.
type Label = (&'static str, &'static str);

pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub kind: Behaviour,
    /// The metric's labels. There is a series for each combination of their values.
    pub labels: &'static [Label],
}

impl Metric {
    /// The name that Prometheus's translation of OTLP gives the metric.
    pub fn prometheus_name(&self) -> String {
        let units = [("1", "_ratio"), ("By", "_bytes"), ("s", "_seconds"), ("ms", "_milliseconds")];
        let unit = units.into_iter().find(|(unit, _)| *unit == self.unit).map_or("", |it| it.1);
        let is_sum =
            matches!(self.kind, Behaviour::Counter(_) | Behaviour::Seconds | Behaviour::Delta(_));
        self.name.replace('.', "_") + unit + if is_sum { "_total" } else { "" }
    }
}

const ROUTE: Label = (
    "http.route",
    "/{id} / /search /{id}/history /{id}/validate /summary /export /health /ready /version",
);
const STATUS: Label = ("http.response.status_code", "200 404 401 500");
const METHOD: Label = ("http.request.method", "GET POST");
const POOL: Label = ("jvm.memory.pool.name", "eden survivor old metaspace code classes stubs nio");
const TOPIC: Label = ("messaging.destination.name", "orders payments stock emails audit clicks");
const TABLE: Label = ("db.collection.name", "items customers events settings locks jobs outbox");
const CACHE: Label = ("cache.name", "sessions prices items rules tokens pages geo rates");
const PEER: Label = ("peer.service", "auth catalog pricing fraud inventory media search email");
const OUTCOME: Label = ("outcome", "ok rejected failed");
const SHARD: Label = ("shard", "0 1");
const CPU: Label = ("cpu.logical_number", "0 1 2 3");

/// The first this many metrics are the gauges that probes average, in the order of their names.
pub const AVERAGED: usize = 7;
/// The metrics whose increases are probed.
pub const COUNTER: usize = 7;
pub const HISTOGRAM: usize = 8;

const fn metric(
    name: &'static str,
    unit: &'static str,
    kind: Behaviour,
    labels: &'static [Label],
) -> Metric {
    Metric { name, unit, kind, labels }
}

#[rustfmt::skip]
pub const METRICS: [Metric; 21] = [
    metric("container.cpu.utilization", "1", Behaviour::Ratio, &[CPU]),
    metric("db.client.connection.count", "{connection}", Behaviour::Level(20), &[SHARD, ("state", "idle used")]),
    metric("jvm.memory.used", "By", Behaviour::Level(200_000_000), &[POOL]),
    metric("jvm.thread.count", "{thread}", Behaviour::Level(60), &[("state", "runnable waiting timed blocked")]),
    metric("messaging.queue.depth", "{message}", Behaviour::Level(500), &[TOPIC, SHARD]),
    metric("system.filesystem.utilization", "1", Behaviour::Ratio, &[("mountpoint", "/ /data /tmp")]),
    metric("system.memory.utilization", "1", Behaviour::Ratio, &[("state", "used free cached buffered")]),
    metric("http.server.requests", "{request}", Behaviour::Counter(2_000), &[ROUTE, STATUS]),
    metric("http.server.request.duration", "s", Behaviour::Histogram, &[ROUTE, METHOD]),
    metric("cache.entries", "{entry}", Behaviour::Level(40_000), &[CACHE, SHARD]),
    metric("jvm.memory.limit", "By", Behaviour::Constant, &[POOL]),
    metric("cache.capacity", "{entry}", Behaviour::Constant, &[CACHE, SHARD]),
    metric("db.client.operations", "{operation}", Behaviour::Counter(5_000), &[TABLE, OUTCOME, SHARD]),
    metric("cache.lookups", "{lookup}", Behaviour::Counter(20_000), &[CACHE, ("result", "hit miss stale")]),
    metric("messaging.client.consumed.messages", "{message}", Behaviour::Counter(300), &[TOPIC, OUTCOME, SHARD]),
    metric("system.network.io", "By", Behaviour::Counter(50_000_000), &[("device", "eth0 eth1 lo"), ("direction", "receive transmit")]),
    metric("process.cpu.time", "s", Behaviour::Seconds, &[CPU, ("cpu.mode", "user system wait")]),
    metric("shop.events", "{event}", Behaviour::Delta(200), &[TOPIC, OUTCOME]),
    metric("rpc.client.retries", "{retry}", Behaviour::Delta(10), &[PEER, OUTCOME]),
    metric("db.client.operation.duration", "s", Behaviour::Histogram, &[TABLE, SHARD]),
    metric("rpc.client.duration", "ms", Behaviour::Exponential, &[PEER, OUTCOME]),
];

pub struct Series {
    pub metric: usize,
    /// The series' rank within its metric, from 1. Later ones are quieter.
    pub rank: u32,
    /// The value of each of the metric's labels.
    pub labels: Vec<&'static str>,
    /// The attributes, encoded as fields of the metric's kind of point.
    pub attributes: Vec<u8>,
}

/// All series, by metric. An instance leaves out the last few, to make the total a round number.
pub static SERIES: LazyLock<Vec<Series>> =
    LazyLock::new(|| (0..METRICS.len()).flat_map(series_of).collect());

fn series_of(metric: usize) -> impl Iterator<Item = Series> {
    let field = match METRICS[metric].kind {
        Behaviour::Histogram => 9,
        Behaviour::Exponential => 1,
        _ => 7,
    };
    let mut combinations = vec![Vec::new()];
    for (_, values) in METRICS[metric].labels {
        let extend =
            |value| Vec::from_iter(combinations.iter().map(|it| [&it[..], &[value]].concat()));
        combinations = values.split(' ').flat_map(extend).collect();
    }
    (1..).zip(combinations).map(move |(rank, labels)| {
        let pairs = METRICS[metric].labels.iter().zip(&labels);
        let attributes = Wire::encode(|point| {
            pairs.for_each(|((key, _), value)| point.text_attribute(field, key, value))
        });
        Series { metric, rank, labels, attributes }
    })
}
