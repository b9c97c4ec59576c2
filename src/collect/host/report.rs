//! One round of a host's metrics, as an OTLP request.

use std::collections::BTreeMap;

use crate::model::{Nanos, SERVICE_KEY};
use crate::otlp::output::Output;
use crate::otlp::schema::{
    export_metrics_service_request as request, metric, number_data_point as number, resource,
    resource_metrics, scope_metrics, sum,
};

const CUMULATIVE: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Gauge,
    /// A total that has grown since the machine started.
    Counter,
    /// An amount whose parts add up, such as memory by its use.
    Amount,
}

/// A metric's name, kind and unit.
pub type Instrument = (&'static str, Kind, &'static str);

type Point = (Vec<(&'static str, String)>, f64);

#[derive(Default)]
pub struct Report {
    pub time: Nanos,
    pub boot_time: Nanos,
    metrics: BTreeMap<Instrument, Vec<Point>>,
}

impl Report {
    /// Adds a point, unless it is a share of nothing.
    pub fn add(&mut self, instrument: Instrument, attributes: &[(&'static str, &str)], value: f64) {
        if value.is_finite() {
            let attributes =
                attributes.iter().map(|(key, value)| (*key, (*value).into())).collect();
            self.metrics.entry(instrument).or_default().push((attributes, value));
        }
    }

    pub fn encode(&self, service: &str, host: &str) -> Vec<u8> {
        let mut out = Output::default();
        out.message(request::RESOURCE_METRICS, |out| {
            out.message(resource_metrics::RESOURCE, |out| {
                for (key, value) in
                    [(SERVICE_KEY, service), ("host.name", host), ("os.type", "linux")]
                {
                    out.text_pair(resource::ATTRIBUTES, key.as_bytes(), value.as_bytes());
                }
            });
            out.message(resource_metrics::SCOPE_METRICS, |out| {
                for (instrument, points) in &self.metrics {
                    out.message(scope_metrics::METRICS, |out| self.write(*instrument, points, out));
                }
            });
        });
        out.finish()
    }

    fn write(&self, (name, kind, unit): Instrument, points: &[Point], out: &mut Output) {
        out.field(metric::NAME, name.as_bytes());
        out.field(metric::UNIT, unit.as_bytes());
        out.message(if kind == Kind::Gauge { metric::GAUGE } else { metric::SUM }, |data| {
            if kind != Kind::Gauge {
                data.varint_field(sum::AGGREGATION_TEMPORALITY, CUMULATIVE);
                data.varint_field(sum::IS_MONOTONIC, (kind == Kind::Counter).into());
            }
            for (attributes, value) in points {
                data.message(sum::DATA_POINTS, |point| {
                    for (key, value) in attributes {
                        point.text_pair(number::ATTRIBUTES, key.as_bytes(), value.as_bytes());
                    }
                    if kind == Kind::Counter {
                        point.fixed64_field(number::START_TIME_UNIX_NANO, self.boot_time as u64);
                    }
                    point.fixed64_field(number::TIME_UNIX_NANO, self.time as u64);
                    point.fixed64_field(number::AS_DOUBLE, value.to_bits());
                });
            }
        });
    }
}
