//! Rows of one signal, as columns.

use std::borrow::Cow;
use std::ops::{BitOr, Range};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::value::Pairs;
use super::{BodyKind, Nanos, Signal, Stream, Texts, TraceId, Value};

/// Numbers a signal's rows in their order of arrival.
pub type RowId = u64;

/// A row's place in the order of time, then arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub time: Nanos,
    pub id: RowId,
}

/// The 128-bit XXH3 of a request's protobuf, by which a sender's retry is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestHash(pub [u8; 16]);

impl RequestHash {
    pub fn of(protobuf: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(protobuf).to_be_bytes())
    }
}

/// One of [`Batch`]'s stored columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Time,
    Stream,
    Duration,
    ObservedAfter,
    StartTime,
    Value,
    TraceId,
    SpanId,
    ParentId,
    Body,
    Attributes,
    Details,
}

/// A set of columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Columns(u16);

impl Columns {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u16::MAX);

    pub fn of(columns: &[Column]) -> Self {
        Self(columns.iter().fold(0, |set, column| set | 1 << *column as u16))
    }

    pub fn contains(self, column: Column) -> bool {
        self.0 & 1 << column as u16 != 0
    }
}

impl BitOr for Columns {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Signal {
    /// The columns that this signal's rows have.
    pub fn columns(self) -> &'static [Column] {
        use Column::*;
        match self {
            Self::Traces => {
                &[Time, Stream, Duration, TraceId, SpanId, ParentId, Attributes, Details]
            }
            Self::Logs => {
                &[Time, Stream, ObservedAfter, TraceId, SpanId, Body, Attributes, Details]
            }
            Self::Metrics => &[Time, Stream, StartTime, Value, Details],
        }
    }
}

/// Rows of one signal. `time` and `stream` are always filled; a column that the signal lacks, or
/// that a read did not ask for, is empty.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub streams: Arc<Vec<Arc<Stream>>>,
    /// The row ids. Empty until the rows are stored.
    pub id: Vec<RowId>,
    pub time: Vec<Nanos>,
    /// Indexes into `streams`.
    pub stream: Vec<u32>,
    /// A span's end minus its start. It wraps, so that any end can be recovered.
    pub duration: Vec<Nanos>,
    /// A log's observed time less its time, wrapping.
    pub observed_after: Vec<Nanos>,
    pub start_time: Vec<Nanos>,
    /// A point's value, or its count of observations.
    pub value: Vec<f64>,
    pub trace_id: Vec<TraceId>,
    pub span_id: Vec<i64>,
    pub parent_id: Vec<i64>,
    pub body: Texts,
    /// The attributes that vary too much to be in the stream.
    pub attributes: Texts,
    pub details: Texts,
    /// The hash of the request that these rows make up, if a second copy could only be a retry.
    pub request: Option<RequestHash>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.time.len()
    }

    pub fn is_empty(&self) -> bool {
        self.time.is_empty()
    }

    /// The columns' size, without the streams.
    pub fn bytes(&self) -> usize {
        let integers = [
            &self.time,
            &self.duration,
            &self.observed_after,
            &self.start_time,
            &self.span_id,
            &self.parent_id,
        ];
        let texts = [&self.body, &self.attributes, &self.details];
        integers.iter().map(|column| size_of_val(&column[..])).sum::<usize>()
            + texts.iter().map(|column| column.bytes()).sum::<usize>()
            + size_of_val(&self.id[..])
            + size_of_val(&self.stream[..])
            + size_of_val(&self.value[..])
            + size_of_val(&self.trace_id[..])
    }

    #[inline]
    pub fn stream_of(&self, row: usize) -> &Arc<Stream> {
        &self.streams[self.stream[row] as usize]
    }

    #[inline]
    pub fn position(&self, row: usize) -> Position {
        Position { time: self.time[row], id: self.id[row] }
    }

    /// How long a span lasted, for statistics.
    #[inline]
    pub fn elapsed(&self, row: usize) -> Nanos {
        self.duration[row].max(0)
    }

    /// The stored form of the attributes that are not in the row's stream. Points have none.
    #[inline]
    pub fn own_attributes(&self, row: usize) -> &str {
        if self.attributes.is_empty() { "" } else { self.attributes.get(row) }
    }

    /// The first row and the count of each set of rows that agree in their stream and in `columns`.
    /// Only attributes and details are compared, so with any other column each row stands alone. A
    /// body counts only if it has fields, or is asked for with more.
    pub fn distinct_rows(&self, columns: Columns) -> Vec<(usize, u64)> {
        let compared = Columns::of(&[Column::Attributes, Column::Details, Column::Body]);
        let (mut distinct, mut indexes) = (Vec::new(), HashMap::default());
        for row in 0..self.len() {
            let attributes = columns.contains(Column::Attributes).then(|| self.own_attributes(row));
            let details = columns.contains(Column::Details).then(|| self.details.get(row));
            let has_fields =
                columns.contains(Column::Body) && self.stream_of(row).descriptor.inferred.fields;
            let alone = (has_fields || columns | compared != compared).then_some(row);
            let index = *indexes
                .entry((self.stream[row], attributes, details, alone))
                .or_insert_with(|| {
                    distinct.push((row, 0));
                    distinct.len() - 1
                });
            distinct[index].1 += 1;
        }
        distinct
    }

    pub fn attributes_of(&self, row: usize) -> Pairs {
        self.stream_of(row).attributes_with(self.own_attributes(row))
    }

    pub fn body_of(&self, row: usize) -> Value {
        match self.stream_of(row).descriptor.log.body {
            BodyKind::Text => Value::Text(self.body.get(row).to_owned()),
            BodyKind::Value => Value::parse(self.body.get(row)),
            BodyKind::Empty | BodyKind::Absent => Value::Empty,
        }
    }

    /// A log's body as searches see it.
    #[inline]
    pub fn body_text(&self, row: usize) -> Cow<'_, str> {
        let stored = self.body.get(row);
        // The stored form is plain JSON, but for its tags.
        if self.stream_of(row).descriptor.log.body == BodyKind::Value && stored.contains("\"$") {
            return Value::parse(stored).to_plain_json().into();
        }
        stored.into()
    }

    /// Replaces the streams with those that `stream_at` gives for the rows' indexes. Any that no row
    /// uses is dropped.
    pub fn set_streams(&mut self, stream_at: impl Fn(usize) -> Arc<Stream>) {
        let (mut streams, mut indexes) = (Vec::new(), HashMap::default());
        for index in &mut self.stream {
            *index = *indexes.entry(*index).or_insert_with(|| {
                streams.push(stream_at(*index as usize));
                streams.len() as u32 - 1
            });
        }
        self.streams = Arc::new(streams);
    }

    /// Drops the streams that no row uses.
    pub fn drop_unused_streams(&mut self) {
        let streams = self.streams.clone();
        self.set_streams(|index| streams[index].clone());
    }

    /// Drops the rows that `is_kept` refuses, and gives their number. Their streams stay listed.
    pub fn retain(&mut self, mut is_kept: impl FnMut(&Self, usize) -> bool) -> usize {
        let kept =
            Vec::from_iter((0..self.len() as u32).filter(|row| is_kept(self, *row as usize)));
        let dropped = self.len() - kept.len();
        if dropped > 0 {
            *self = Self { request: self.request, ..self.take(&kept) };
        }
        dropped
    }

    /// When a span ended.
    #[inline]
    pub fn end(&self, row: usize) -> Nanos {
        self.time[row].saturating_add(self.elapsed(row))
    }

    /// Empties every column but these, so that batches that were read with others can be joined.
    pub fn keep_columns(&mut self, columns: Columns) {
        fn keep<T: Default>(column: &mut T, is_kept: bool) {
            if !is_kept {
                *column = T::default();
            }
        }
        keep(&mut self.duration, columns.contains(Column::Duration));
        keep(&mut self.observed_after, columns.contains(Column::ObservedAfter));
        keep(&mut self.start_time, columns.contains(Column::StartTime));
        keep(&mut self.value, columns.contains(Column::Value));
        keep(&mut self.trace_id, columns.contains(Column::TraceId));
        keep(&mut self.span_id, columns.contains(Column::SpanId));
        keep(&mut self.parent_id, columns.contains(Column::ParentId));
        keep(&mut self.body, columns.contains(Column::Body));
        keep(&mut self.attributes, columns.contains(Column::Attributes));
        keep(&mut self.details, columns.contains(Column::Details));
    }

    /// The given rows, in the given order.
    pub fn take(&self, rows: &[u32]) -> Self {
        fn take<T: Copy>(column: &[T], rows: &[u32]) -> Vec<T> {
            let rows = if column.is_empty() { &[] } else { rows };
            rows.iter().map(|row| column[*row as usize]).collect()
        }
        Self {
            streams: self.streams.clone(),
            id: take(&self.id, rows),
            time: take(&self.time, rows),
            stream: take(&self.stream, rows),
            duration: take(&self.duration, rows),
            observed_after: take(&self.observed_after, rows),
            start_time: take(&self.start_time, rows),
            value: take(&self.value, rows),
            trace_id: take(&self.trace_id, rows),
            span_id: take(&self.span_id, rows),
            parent_id: take(&self.parent_id, rows),
            body: self.body.take(rows),
            attributes: self.attributes.take(rows),
            details: self.details.take(rows),
            request: None,
        }
    }

    /// Adds the rows of `other`, with `index_of` mapping its stream indexes to this batch's.
    pub fn append(&mut self, other: &Self, index_of: impl FnMut(u32) -> u32) {
        self.append_rows(other, 0..other.len(), index_of);
    }

    /// Adds some rows of `other`, as [`Self::append`] does.
    pub fn append_rows(
        &mut self,
        other: &Self,
        rows: Range<usize>,
        index_of: impl FnMut(u32) -> u32,
    ) {
        self.append_columns(other, rows, Columns::ALL, index_of);
    }

    /// Adds some rows of `other`, with their ids, times and streams and only these `columns`.
    pub fn append_columns(
        &mut self,
        other: &Self,
        rows: Range<usize>,
        columns: Columns,
        index_of: impl FnMut(u32) -> u32,
    ) {
        fn append<T: Copy>(column: &mut Vec<T>, other: &[T], rows: Range<usize>) {
            column.extend_from_slice(other.get(rows).unwrap_or_default());
        }
        let of = |column| if columns.contains(column) { rows.clone() } else { 0..0 };
        self.stream.extend(other.stream[rows.clone()].iter().copied().map(index_of));
        append(&mut self.id, &other.id, rows.clone());
        append(&mut self.time, &other.time, rows.clone());
        append(&mut self.duration, &other.duration, of(Column::Duration));
        append(&mut self.observed_after, &other.observed_after, of(Column::ObservedAfter));
        append(&mut self.start_time, &other.start_time, of(Column::StartTime));
        append(&mut self.value, &other.value, of(Column::Value));
        append(&mut self.trace_id, &other.trace_id, of(Column::TraceId));
        append(&mut self.span_id, &other.span_id, of(Column::SpanId));
        append(&mut self.parent_id, &other.parent_id, of(Column::ParentId));
        self.body.append(&other.body, of(Column::Body));
        self.attributes.append(&other.attributes, of(Column::Attributes));
        self.details.append(&other.details, of(Column::Details));
    }

    /// Drops the rows, and keeps their memory for the next ones.
    pub fn clear(&mut self) {
        let Self { time, duration, observed_after, start_time, span_id, parent_id, .. } = self;
        for column in [time, duration, observed_after, start_time, span_id, parent_id] {
            column.clear();
        }
        for column in [&mut self.body, &mut self.attributes, &mut self.details] {
            column.clear();
        }
        self.id.clear();
        self.stream.clear();
        self.value.clear();
        self.trace_id.clear();
    }

    /// Joins batches that have the same columns, keeping only the streams that their rows use.
    pub fn concat<'a>(batches: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut joined = Self::default();
        let mut streams = Vec::new();
        let mut indexes = HashMap::<u128, u32>::default();
        for batch in batches {
            joined.append(batch, |stream| {
                let stream = &batch.streams[stream as usize];
                *indexes.entry(stream.identity).or_insert_with(|| {
                    streams.push(stream.clone());
                    streams.len() as u32 - 1
                })
            });
        }
        Self { streams: Arc::new(streams), ..joined }
    }
}
