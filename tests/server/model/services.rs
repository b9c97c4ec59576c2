//! The two routes that span all signals.

use super::spans::endpoint_name;
use super::{Model, Selection, Spans, chart, count_chart, group_by};
use crate::harness::{Expect, fields};
use crate::otlp::{Record, Signal, rfc3339};

impl Model {
    pub fn services(&self, selection: &Selection) -> Expect {
        let selected = self.records.iter().filter(|record| selection.holds(record));
        let row = |(name, records): (&str, Vec<&Record>)| {
            let of = |signal| records.iter().copied().filter(move |one| one.signal() == signal);
            let spans = Spans(of(Signal::Traces).collect());
            fields!(
                name: name,
                spans: spans.0.len(),
                errors: spans.errors(),
                p95_ms: spans.expect("p95"),
                logs: of(Signal::Logs).count(),
                points: of(Signal::Metrics).count(),
                last_seen: records.iter().map(|record| record.time()).max().map(rfc3339),
            )
        };
        let services = group_by(selected, |record| record.service());
        fields!(services: Expect::from_iter(services.into_iter().map(row)))
    }

    pub fn overview(&self, selection: &Selection, step_ms: u64) -> Expect {
        let mut requests = Spans(self.select(Signal::Traces, selection));
        requests.0.retain(|record| endpoint_name(record.span()).is_some());
        let exceptions: Vec<_> = self.thrown(selection).iter().map(|one| one.record).collect();
        let logs = self.select(Signal::Logs, selection);

        let range = selection.range.as_ref().unwrap();
        let rate = |count: usize, seconds: f64| Expect::float(count as f64 / seconds);
        let error_rate = |spans: &Spans| match spans.0.len() {
            0 => Expect::OneOf(vec![0.into(), Expect::Gap]),
            count => Expect::float(spans.errors() as f64 / count as f64),
        };
        let buckets = || requests.0.iter().copied();
        let totals = fields!(
            requests: requests.0.len(),
            request_rate: rate(requests.0.len(), (range.end - range.start) as f64 / 1e9),
            errors: requests.errors(),
            error_rate: error_rate(&requests),
            p50_ms: requests.expect("p50"),
            p95_ms: requests.expect("p95"),
            p99_ms: requests.expect("p99"),
            exceptions: exceptions.len(),
            logs: logs.len(),
        );
        let series = fields!(
            requests: requests.chart("count", step_ms),
            request_rate: chart(buckets(), step_ms, |all| rate(all.len(), step_ms as f64 / 1e3)),
            errors: requests.chart("errors", step_ms),
            error_rate: chart(buckets(), step_ms, |all| error_rate(&Spans(all))),
            p50_ms: requests.chart("p50", step_ms),
            p95_ms: requests.chart("p95", step_ms),
            p99_ms: requests.chart("p99", step_ms),
            exceptions: count_chart(exceptions, step_ms),
            logs: count_chart(logs, step_ms),
        );
        fields!(totals: totals, series: series)
    }
}
