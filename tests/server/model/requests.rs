//! Endpoints, and the statistics of requests.

use std::collections::BTreeMap;

use super::rules::endpoints::endpoint_name;
use super::rules::requests::{duration, has_failed, is_request, weight};
use super::{Model, Selection, chart, contains, milliseconds};
use crate::harness::{Expect, fields};
use crate::otlp::*;

/// A service and a name.
pub type Endpoint = (String, String);

/// Some requests, and their statistics.
#[derive(Default)]
pub struct Requests<'a>(pub Vec<&'a Record>);

impl<'a> Requests<'a> {
    pub(super) fn among(spans: impl IntoIterator<Item = &'a Record>) -> Self {
        Self(spans.into_iter().filter(|record| is_request(record.span())).collect())
    }

    /// The sum of something over all the requests that these stand for.
    fn total(&self, of: impl Fn(&Span) -> f64) -> f64 {
        self.0.iter().map(|record| weight(record.span()) * of(record.span())).sum()
    }

    pub(super) fn count(&self) -> f64 {
        self.total(|_| 1.0)
    }

    pub(super) fn errors(&self) -> f64 {
        self.total(|span| has_failed(span).into())
    }

    pub(super) fn is_estimated(&self) -> bool {
        self.0.iter().any(|record| weight(record.span()) != 1.0)
    }

    /// The exact value of a `metric` of `endpoints/chart`, and how far off the server may be.
    pub fn measure(&self, metric: &str) -> (f64, f64) {
        match metric {
            "count" => (self.count().round(), 0.0),
            "errors" => (self.errors().round(), 0.0),
            _ => percentile(self.0.iter().map(|it| it.span()), metric[1..].parse().unwrap()),
        }
    }

    pub fn expect(&self, metric: &str) -> Expect {
        let (value, tolerance) = self.measure(metric);
        Expect::near(value, tolerance)
    }

    pub fn chart(&self, metric: &str, step_ms: u64) -> Expect {
        self.chart_of(step_ms, |bucket| bucket.expect(metric))
    }

    pub(super) fn chart_of(&self, step_ms: u64, value: impl Fn(&Requests) -> Expect) -> Expect {
        chart(self.0.iter().copied(), |it| it.time(), step_ms, |bucket| value(&Requests(bucket)))
    }

    pub fn endpoint_row(&self, (service, name): &Endpoint) -> Expect {
        let total_ms = self.total(|span| milliseconds(duration(span)));
        fields!(
            service: &**service,
            name: &**name,
            count: self.expect("count"),
            errors: self.expect("errors"),
            mean_ms: Expect::float(total_ms / self.count()),
            p50_ms: self.expect("p50"),
            p95_ms: self.expect("p95"),
            p99_ms: self.expect("p99"),
            total_ms: Expect::float(total_ms),
            last_seen: self.0.iter().map(|record| record.time()).max().map(rfc3339),
            estimated: self.is_estimated(),
        )
    }
}

/// The nearest-rank duration in milliseconds, and how far off the server may be.
pub(super) fn percentile<'a>(spans: impl Iterator<Item = &'a Span>, percent: usize) -> (f64, f64) {
    let repeated = |span| vec![duration(span); weight(span).round() as usize];
    let mut durations = Vec::from_iter(spans.flat_map(repeated));
    durations.sort();
    let rank = (durations.len() * percent).div_ceil(100);
    let value = rank.checked_sub(1).map_or(f64::NAN, |index| milliseconds(durations[index]));
    (value, value * (0.01 + 1e-12))
}

impl Model {
    pub fn endpoints(
        &self,
        selection: &Selection,
        q: Option<&str>,
    ) -> BTreeMap<Endpoint, Requests<'_>> {
        let mut endpoints = BTreeMap::<Endpoint, Requests>::new();
        for record in self.select(Signal::Traces, selection) {
            if let Some(name) = endpoint_name(record.span()).filter(|name| contains(name, q)) {
                endpoints.entry((record.service().into(), name)).or_default().0.push(record);
            }
        }
        endpoints
    }
}
