//! Log lists and volumes.

use serde_json::{Map, Value};

use super::attributes::{plain, plain_map, text};
use super::languages::joined;
use super::rules::levels::{named, severity};
use super::rules::logs::ids;
use super::rules::values::{scope_name, values};
use super::{Model, Selection, Term, contains, count_chart, group_by, id_or_null};
use crate::harness::{Expect, Query, fields};
use crate::otlp::{Record, Signal, rfc3339};

/// After the first, each name covers four numbers.
pub(super) const SEVERITIES: [&str; 7] =
    ["UNSPECIFIED", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];

pub(super) fn severity_class(record: &Record) -> usize {
    (severity(record.log()) as usize).div_ceil(4)
}

/// The parameters that `logs` and `logs/volume` share.
pub struct LogFilter {
    pub selection: Selection,
    pub q: Option<String>,
    pub search: Vec<Term>,
    /// A number or a name.
    pub min_severity: Option<&'static str>,
    pub trace_id: Option<Vec<u8>>,
}

impl LogFilter {
    pub fn query(&self, route: &str) -> Query {
        (self.selection.query(route))
            .with_each("q", &self.q)
            .with_each("search", Some(joined(&self.search, " ")).filter(|it| !it.is_empty()))
            .with_each("min_severity", self.min_severity)
            .with_each("trace_id", self.trace_id.as_ref().map(hex::encode))
    }

    fn holds(&self, record: &Record) -> bool {
        let log = record.log();
        let min = self.min_severity.map(|min| named(min).unwrap_or_else(|| min.parse().unwrap()));
        min.is_none_or(|min| severity(log) >= min)
            && self.trace_id.as_ref().is_none_or(|id| *id == ids(log).0)
            && contains(&log.body.as_ref().map(text).unwrap_or_default(), self.q.as_deref())
            && self.search.iter().all(|term| term.holds(record))
    }
}

impl Model {
    /// Oldest first.
    pub fn logs(&self, filter: &LogFilter) -> Vec<Expect> {
        let row = |record: &Record| {
            let log = record.log();
            let (trace_id, span_id) = ids(log);
            fields!(
                time: rfc3339(record.time()),
                body: log.body.as_ref().map_or(Value::Null, plain),
                service: record.service(),
                scope: scope_name(record),
                severity_number: severity(log),
                severity_text: &*log.severity_text,
                attributes: plain_map(&log.attributes),
                resource: plain_map(record.resource_attributes()),
                trace_id: id_or_null(&trace_id, 16),
                span_id: id_or_null(&span_id, 8),
            )
        };
        self.matching_logs(filter).into_iter().map(row).collect()
    }

    pub fn log_volume(&self, filter: &LogFilter, by: &[&str], step_ms: u64) -> Expect {
        let by = if by.is_empty() { &["severity"] } else { by };
        let label = |record: &Record, key: &str| match key {
            "severity" => SEVERITIES[severity_class(record)].into(),
            "service" => record.service().into(),
            _ => values(record, key).first().map(text).unwrap_or_default(),
        };
        let groups = group_by(self.matching_logs(filter), |record| {
            let labels = Vec::from_iter(by.iter().map(|key| label(record, key)));
            (by.contains(&"severity").then(|| severity_class(record)), labels)
        });
        let series = groups.into_iter().map(|((class, labels), logs)| {
            let labels = by.iter().zip(labels).map(|(key, it)| (key.to_string(), it.into()));
            fields!(
                severity: class.map(|class| SEVERITIES[class]),
                labels: Map::from_iter(labels),
                points: count_chart(logs.into_iter().map(Record::time), step_ms),
            )
        });
        fields!(series: Expect::from_iter(series))
    }

    pub fn matching_logs(&self, filter: &LogFilter) -> Vec<&Record> {
        let mut logs = self.select(Signal::Logs, &filter.selection);
        logs.retain(|record| filter.holds(record));
        logs.sort_by_cached_key(|record| record.time());
        logs
    }
}
