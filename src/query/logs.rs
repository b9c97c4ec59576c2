//! Log search, and the chart of log volume.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use super::chart::{self, Buckets};
use super::groups;
use super::paging::{Cursor, Paging};
use super::{Queries, QueryError, Result, Subject, TailCursor};
use crate::model::rules::severity;
use crate::model::time::{MILLISECOND, Rfc3339};
use crate::model::value::Pairs;
use crate::model::{
    Aggregation, Batch, Columns, Direction, Field, Measure, Nanos, Outputs, Points, Scan, Signal,
    SpanId, Stopped, TraceId, Value,
};
use crate::storage::ReadError;

/// The most rows that are read to count a search's matches: about 20 ms of work.
const COUNTED_ROWS_MAX: usize = 1 << 18;

#[derive(Serialize, ToSchema)]
pub struct Logs {
    total: u64,
    total_exact: bool,
    #[serde(serialize_with = "one_by_one")]
    #[schema(value_type = Vec<Log>)]
    logs: Batch,
    next_cursor: Option<String>,
    /// The `cursor` with which `logs/tail` sends the logs that this list is too early for.
    tail_cursor: String,
    partial: bool,
    /// The page has fewer than `limit` logs, to bound its bytes.
    cut: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Log {
    time: Rfc3339,
    service: Arc<str>,
    /// The instrumentation scope, which is usually the logger's name.
    scope: String,
    severity_number: u8,
    severity_text: String,
    #[schema(value_type = Value)]
    body: Value,
    #[schema(value_type = BTreeMap<String, Value>)]
    attributes: BTreeMap<String, Value>,
    #[schema(value_type = BTreeMap<String, Value>)]
    resource: BTreeMap<String, Value>,
    #[schema(value_type = Option<String>)]
    trace_id: TraceId,
    span_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct LogVolume {
    step_ms: i64,
    series: Vec<VolumeSeries>,
}

#[derive(Serialize, ToSchema)]
struct VolumeSeries {
    severity: Option<&'static str>,
    labels: BTreeMap<String, String>,
    points: Points,
}

impl Queries<'_> {
    pub fn logs(&self, subject: &Subject, direction: Direction, paging: &Paging) -> Result<Logs> {
        let Paging { limit, cursor } = *paging;
        let (selection, (after, horizon)) = (subject.of(Signal::Logs), cursor.after.unzip());
        let scan = Scan { after, horizon, ..Scan::new(selection, Columns::ALL, direction, limit) };
        let page = self.engine.scan(&scan, self.deadline)?;

        let offset = cursor.offset.saturating_add(page.rows.len() as u64);
        let total = match (page.next, after) {
            (None, _) => Some(offset),
            (Some(next), None) => self.count_if_cheap(scan, &page.rows, next.time)?,
            (Some(_), Some(_)) => cursor.total,
        };
        let next = |after| Cursor { offset, after: Some((after, page.horizon)), total, ..cursor };
        Ok(Logs {
            total: total.unwrap_or(offset),
            total_exact: total.is_some(),
            next_cursor: page.next.map(|after| next(after).encode()),
            tail_cursor: TailCursor(page.horizon).to_string(),
            partial: page.partial,
            cut: page.cut,
            logs: page.rows,
        })
    }

    /// Counts the matches, unless that means reading many rows, as it may for text or attributes.
    ///
    /// `page` has every match that comes before `reached`, so such rows need not be read again.
    fn count_if_cheap(&self, scan: Scan, page: &Batch, reached: Nanos) -> Result<Option<u64>> {
        let Scan { mut selection, direction, .. } = scan;
        let rows_max = (!selection.filter.is_cheap_to_count()).then_some(COUNTED_ROWS_MAX);
        match direction {
            _ if rows_max.is_none() => {}
            Direction::Forward => selection.range.from = selection.range.from.max(reached),
            Direction::Backward => {
                selection.range.to = selection.range.to.min(reached.saturating_add(1))
            }
        }
        let passed =
            page.time.iter().filter(|time| !selection.range.contains(**time)).count() as u64;
        match self.aggregate(&Aggregation {
            rows_max,
            outputs: Outputs::COUNTS,
            ..Aggregation::new(selection, Measure::Count)
        }) {
            Ok(all) => {
                Ok(Some(all.values().flatten().fold(passed, |sum, (_, cell)| sum + cell.count)))
            }
            // The page is still worth having.
            Err(QueryError::Read(
                ReadError::Stopped(Stopped::TimedOut)
                | ReadError::TooLarge { .. }
                | ReadError::MemoryShort,
            )) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Charts the count of logs by `severity`, `service` or attributes. The default is the first.
    pub fn log_volume(&self, subject: &Subject, by: &[String], step: Nanos) -> Result<LogVolume> {
        let by = if by.is_empty() { &["severity".into()] } else { by };
        let fields = Vec::from_iter(by.iter().map(|key| groups::field_named(key, Signal::Logs)));
        let aggregation =
            Aggregation::new(subject.of(Signal::Logs), Measure::Count).for_outputs(Outputs::COUNTS);
        // A series is for a range of four severities.
        let mut lines = BTreeMap::<(u8, Vec<String>), Buckets>::new();
        for (group, buckets) in self.aggregate(&aggregation.by(fields.clone()).every(step))? {
            let key = (group.key.severity.next_multiple_of(4), group.texts(&fields));
            chart::absorb(lines.entry(key).or_default(), buckets);
        }
        let series = lines.into_iter().map(|((highest, labels), buckets)| VolumeSeries {
            severity: fields.contains(&Field::Severity).then(|| severity::range_name(highest)),
            labels: by.iter().cloned().zip(labels).collect(),
            points: chart::counts(&buckets),
        });
        let series = Vec::from_iter(series);
        self.limits.check(series.iter().map(|series| &series.points))?;
        Ok(LogVolume { step_ms: step / MILLISECOND, series })
    }
}

/// Serializes logs one at a time. All at once, they would take several times their JSON's memory.
fn one_by_one<S: Serializer>(rows: &Batch, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq((0..rows.len()).map(|row| log(rows, row)))
}

pub(super) fn log(batch: &Batch, row: usize) -> Log {
    let stream = batch.stream_of(row);
    let map = |pairs: Pairs| pairs.0.into_iter().collect();
    Log {
        time: Rfc3339(batch.time[row]),
        service: stream.key.service.clone(),
        scope: stream.source.scope.name.clone(),
        severity_number: stream.key.severity,
        severity_text: stream.descriptor.log.severity_text.clone(),
        body: batch.body_of(row),
        attributes: map(batch.attributes_of(row)),
        resource: map(stream.source.resource_pairs.clone()),
        trace_id: batch.trace_id[row],
        span_id: SpanId(batch.span_id[row]).to_hex(),
    }
}
