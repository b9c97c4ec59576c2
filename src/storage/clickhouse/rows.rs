//! Rows as they travel to ClickHouse and back.

use std::borrow::Cow;

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use crate::model::details::{self, PointDetails};
use crate::model::{
    Batch, Column, Columns, Exception, MetricKind, RowId, Signal, Sketch, TraceId, attribute,
    searched, text,
};
use crate::storage::StorageError;

/// The kinds of metric, in the order of their numbers in the column `kind`. Those from 2 on are
/// distributions.
pub const KINDS: [MetricKind; 5] = [
    MetricKind::Gauge,
    MetricKind::Sum,
    MetricKind::Histogram,
    MetricKind::ExponentialHistogram,
    MetricKind::Summary,
];

/// A row of a batch that is being written.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub batch: &'a Batch,
    pub row: usize,
    pub period: u64,
    pub id: RowId,
}

/// Declares a signal's row, with the columns that all have, and how each of its own is computed.
macro_rules! row {
    ($name:ident($batch:ident, $row:ident, $stream:ident $(, $thrown:ident of $signal:expr)?) { $($field:ident: $type:ty = $value:expr,)* }) => {
        #[derive(Row, Serialize)]
        pub struct $name<'a> {
            period: u64,
            id: u64,
            time: i64,
            stream: u64,
            service: &'a str,
            details: &'a str,
            $($field: $type,)*
        }

        impl<'a> From<Placed<'a>> for $name<'a> {
            fn from(Placed { batch: $batch, row: $row, period, id }: Placed<'a>) -> Self {
                let $stream = $batch.stream_of($row);
                $(let $thrown = Vec::from_iter(Exception::in_row($signal, $batch, $row));)?
                Self {
                    period,
                    id,
                    time: $batch.time[$row],
                    stream: key($stream.identity),
                    service: &$stream.key.service,
                    details: $batch.details.get($row),
                    $($field: $value,)*
                }
            }
        }
    };
}

row!(SpanRow(batch, row, stream, thrown of Signal::Traces) {
    name: &'a str = &stream.key.name,
    endpoint: bool = stream.key.endpoint,
    error: bool = stream.error,
    duration: i64 = batch.duration[row],
    bucket: u16 = Sketch::bucket_of(batch.elapsed(row)),
    parent_id: i64 = batch.parent_id[row],
    trace_id: [u8; 16] = batch.trace_id[row].0,
    span_id: i64 = batch.span_id[row],
    attributes: &'a str = batch.attributes.get(row),
    terms: Vec<u32> = terms(batch, row),
    exceptions: Vec<u64> = thrown.iter().map(|it| it.fingerprint.0).collect(),
    throw_times: Vec<i64> = thrown.iter().map(|it| it.time).collect(),
    throws: Vec<u64> = throws(&thrown, batch.trace_id[row]),
    weight: f64 = stream.weight,
});

row!(LogRow(batch, row, stream, thrown of Signal::Logs) {
    severity: u8 = stream.key.severity,
    observed_after: i64 = batch.observed_after[row],
    body: &'a str = batch.body.get(row),
    folded: String = folded(batch, row),
    trace_id: [u8; 16] = batch.trace_id[row].0,
    span_id: i64 = batch.span_id[row],
    attributes: &'a str = batch.attributes.get(row),
    terms: Vec<u32> = terms(batch, row),
    exceptions: Vec<u64> = thrown.iter().map(|it| it.fingerprint.0).collect(),
    throw_times: Vec<i64> = thrown.iter().map(|it| it.time).collect(),
    throws: Vec<u64> = throws(&thrown, batch.trace_id[row]),
    searched: String = searched(batch, row),
});

row!(PointRow(batch, row, stream) {
    name: &'a str = &stream.key.name,
    kind: u8 = KINDS.iter().position(|kind| *kind == stream.key.metric_kind).unwrap_or(0) as u8,
    recorded: bool = stream.descriptor.is_recorded(),
    series: u64 = stream.series,
    start_time: i64 = batch.start_time[row],
    value: f64 = batch.value[row],
    low: f64 = f64::INFINITY.min(extreme(batch, row, |point| point.min)),
    high: f64 = f64::NEG_INFINITY.max(extreme(batch, row, |point| point.max)),
});

/// Inserts a signal's rows into `table`, with the columns that are derived from them.
pub fn insert<'a, I: Iterator<Item = Placed<'a>>>(
    connection: &Connection,
    signal: Signal,
    table: &str,
    token: &str,
    rows: impl Fn() -> I,
) -> Result<(), StorageError> {
    match signal {
        Signal::Traces => connection.insert::<SpanRow, _>(table, token, || rows().map(Into::into)),
        Signal::Logs => connection.insert::<LogRow, _>(table, token, || rows().map(Into::into)),
        Signal::Metrics => {
            connection.insert::<PointRow, _>(table, token, || rows().map(Into::into))
        }
    }
}

/// A row of any signal, with zeros for what was not asked for.
#[derive(Row, Deserialize)]
pub struct Fetched<'a> {
    id: u64,
    time: i64,
    pub stream: u64,
    duration: i64,
    observed_after: i64,
    start_time: i64,
    value: f64,
    trace_id: [u8; 16],
    span_id: i64,
    parent_id: i64,
    body: &'a str,
    attributes: &'a str,
    details: &'a str,
}

/// A stream's or a source's id in the tables.
pub fn key(identity: u128) -> u64 {
    identity as u64
}

/// The hash of a stored `"key":value`, as the column `terms` holds it.
pub fn term(pair: &str) -> u32 {
    xxh3_64(pair.as_bytes()) as u32
}

fn terms(batch: &Batch, row: usize) -> Vec<u32> {
    let mut terms = Vec::new();
    attribute::terms_of_row(batch.attributes.get(row), &mut |it| terms.push(term(it)));
    if batch.stream_of(row).descriptor.inferred.fields {
        attribute::terms_of_object(batch.body.get(row), &mut |it| terms.push(term(it)));
    }
    terms
}

/// The key of each exception's throw, or 0 outside any trace.
fn throws(exceptions: &[Exception], trace: TraceId) -> Vec<u64> {
    exceptions.iter().map(|it| it.fingerprint.throw_in(trace).unwrap_or(0)).collect()
}

/// The texts that a search looks in beside the body as it was sent: folded, each after a zero byte.
fn searched(batch: &Batch, row: usize) -> String {
    let mut all = String::new();
    let mut add = |text: &str| {
        all.push('\0');
        text::push_folded(text, &mut all);
    };
    if let Cow::Owned(plain) = text::without_colours(batch.body.get(row)) {
        add(&plain);
    }
    searched::for_each_beside_body(batch, row, add);
    all
}

fn folded(batch: &Batch, row: usize) -> String {
    let (stored, shown, mut folded) = (batch.body.get(row), batch.body_text(row), String::new());
    if !stored.is_ascii() || shown != stored {
        text::push_folded(&shown, &mut folded);
    }
    if folded == stored.to_ascii_lowercase() { String::new() } else { folded }
}

/// A distribution's minimum or maximum. It is NaN for a plain number, whose value serves as both.
fn extreme(batch: &Batch, row: usize, of: fn(PointDetails) -> Option<details::Double>) -> f64 {
    match batch.stream_of(row).key.metric_kind.is_distribution() {
        true => of(details::totals(batch.details.get(row))).map_or(f64::NAN, |it| it.0),
        false => f64::NAN,
    }
}

/// Narrows `columns` to those that a signal has.
pub fn columns_of(signal: Signal, columns: Columns) -> Columns {
    Columns::of(&Vec::from_iter(
        signal.columns().iter().copied().filter(|it| columns.contains(*it)),
    ))
}

impl Fetched<'_> {
    pub fn select_list(columns: Columns) -> String {
        use Column::*;
        const NO_NUMBER: &str = "toInt64(0)";
        let all = [
            (Duration, "duration", NO_NUMBER),
            (ObservedAfter, "observed_after", NO_NUMBER),
            (StartTime, "start_time", NO_NUMBER),
            (Value, "value", "toFloat64(0)"),
            (TraceId, "trace_id", "toFixedString('', 16)"),
            (SpanId, "span_id", NO_NUMBER),
            (ParentId, "parent_id", NO_NUMBER),
            (Body, "body", "''"),
            (Attributes, "attributes", "''"),
            (Details, "details", "''"),
        ];
        let all =
            all.map(|(column, name, none)| if columns.contains(column) { name } else { none });
        format!("id, time, stream, {}", all.join(", "))
    }

    /// Appends the row to a batch. The caller appends its stream.
    pub fn add_to(self, batch: &mut Batch, columns: Columns) {
        macro_rules! push {
            ($($column:ident: $field:ident = $value:expr,)*) => {
                $(if columns.contains(Column::$column) { batch.$field.push($value) })*
            };
        }
        batch.id.push(self.id);
        batch.time.push(self.time);
        push! {
            Duration: duration = self.duration,
            ObservedAfter: observed_after = self.observed_after,
            StartTime: start_time = self.start_time,
            Value: value = self.value,
            TraceId: trace_id = TraceId(self.trace_id),
            SpanId: span_id = self.span_id,
            ParentId: parent_id = self.parent_id,
            Body: body = self.body,
            Attributes: attributes = self.attributes,
            Details: details = self.details,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::StreamReader;

    #[test]
    fn hashes_are_pinned() {
        let source = StreamReader::source(r#"{"service.name":"a"}"#, r#"{"name":"b"}"#).unwrap();
        let stream = StreamReader::new(Signal::Logs).stream(&source, "", r#"{"c":1}"#).unwrap();
        let hashes = (term(r#""a":1"#), key(source.identity), key(stream.identity));
        assert_eq!(hashes, (1584596404, 5188405137346179073, 14132971025467470889));
    }
}
