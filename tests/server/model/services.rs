//! The two routes that span all signals.

use super::requests::percentile;
use super::rules::requests::has_failed;
use super::rules::throws::throws;
use super::{Model, Requests, Selection, count_chart, group_by};
use crate::harness::{Expect, fields};
use crate::otlp::{Record, Signal, rfc3339};

impl Model {
    pub fn services(&self, selection: &Selection) -> Expect {
        let selected = self.records.iter().filter(|record| selection.holds(record));
        let row = |(name, records): (&str, Vec<&Record>)| {
            let of = |signal| records.iter().copied().filter(move |one| one.signal() == signal);
            let spans = || of(Signal::Traces).map(Record::span);
            let requests = Requests::among(of(Signal::Traces));
            let (p95, tolerance) = percentile(spans(), 95);
            fields!(
                name: name,
                requests: requests.expect("count"),
                failed_requests: requests.expect("errors"),
                request_p95_ms: requests.expect("p95"),
                estimated: requests.is_estimated(),
                spans: spans().count(),
                errors: spans().filter(|span| has_failed(span)).count(),
                p95_ms: Expect::near(p95, tolerance),
                logs: of(Signal::Logs).count(),
                points: of(Signal::Metrics).count(),
                last_seen: records.iter().map(|record| record.time()).max().map(rfc3339),
            )
        };
        let services = group_by(selected, |record| record.service());
        fields!(services: Expect::from_iter(services.into_iter().map(row)))
    }

    pub fn overview(&self, selection: &Selection, step_ms: u64) -> Expect {
        let requests = Requests::among(self.select(Signal::Traces, selection));
        let recorded = self.recorded(selection);
        let throws = throws(&recorded);
        let logs = self.select(Signal::Logs, selection);

        let range = selection.range.as_ref().unwrap();
        let rate = |of: &Requests, seconds: f64| Expect::float(of.count() / seconds);
        let error_rate = |of: &Requests| match of.0.len() {
            0 => Expect::OneOf(vec![0.into(), Expect::Gap]),
            _ => Expect::float(of.errors() / of.count()),
        };
        let totals = fields!(
            requests: requests.expect("count"),
            request_rate: rate(&requests, (range.end - range.start) as f64 / 1e9),
            errors: requests.expect("errors"),
            error_rate: error_rate(&requests),
            p50_ms: requests.expect("p50"),
            p95_ms: requests.expect("p95"),
            p99_ms: requests.expect("p99"),
            exceptions: throws.len(),
            logs: logs.len(),
        );
        let series = fields!(
            requests: requests.chart("count", step_ms),
            request_rate: requests.chart_of(step_ms, |of| rate(of, step_ms as f64 / 1e3)),
            errors: requests.chart("errors", step_ms),
            error_rate: requests.chart_of(step_ms, error_rate),
            p50_ms: requests.chart("p50", step_ms),
            p95_ms: requests.chart("p95", step_ms),
            p99_ms: requests.chart("p99", step_ms),
            exceptions: count_chart(throws.iter().map(|throw| throw.time), step_ms),
            logs: count_chart(logs.into_iter().map(Record::time), step_ms),
        );
        fields!(estimated: requests.is_estimated(), totals: totals, series: series)
    }
}
