//! The four tables of a head, and of sealed spans or logs, and how the model maps to them. `docs/format.md` describes them.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use crate::model::{
    Batch, Column, Columns, Nanos, PerSignal, RequestHash, RowId, Signal, Source, Stream,
    StreamReader, Texts, details,
};
use crate::storage::embedded::backend::database::{
    Append, BLOCK_ROWS_MAX, Condition, FieldType, Read, Reader, Rows, Slice, Table, TableField,
    Values,
};
use crate::storage::embedded::disk::manifest::Commit;
use crate::storage::{StorageError, repeats};

/// The row group size of tables that are read whole.
const BULK_ROWS: u32 = 8 * BLOCK_ROWS_MAX;

/// The row group sizes of `streams` and `sources`, of which a query of points reads only a part.
pub const STREAM_GROUP_ROWS: u32 = 4096;
pub const SOURCE_GROUP_ROWS: u32 = 512;

pub const fn field(name: &'static str, kind: FieldType) -> TableField {
    TableField { name, kind }
}

pub const SOURCES: Table = Table {
    name: "sources",
    group_rows: SOURCE_GROUP_ROWS,
    fields: &[
        field("id", FieldType::Index),
        field("service", FieldType::Text),
        field("resource", FieldType::Text),
        field("scope", FieldType::Text),
    ],
};

pub const STREAMS: Table = Table {
    name: "streams",
    group_rows: STREAM_GROUP_ROWS,
    fields: &[
        field("id", FieldType::Index),
        field("source", FieldType::Index),
        field("descriptor", FieldType::Text),
        field("attributes", FieldType::Text),
    ],
};

pub const COMMITS: Table = Table {
    name: "commits",
    group_rows: BULK_ROWS,
    fields: &[FIRST_ROW, ARRIVAL, REQUESTS, CHECKSUM],
};

const FIRST_ROW: TableField = field("first_row", FieldType::Integer);
const ARRIVAL: TableField = field("arrival", FieldType::Integer);
/// The hashes of the commit's requests, one after another, in hexadecimal.
const REQUESTS: TableField = field("requests", FieldType::AddedText);
/// The [checksum](super::checksum) of a head's tables as of this commit.
pub const CHECKSUM: TableField = field("checksum", FieldType::AddedText);

pub const fn field_of(column: Column) -> TableField {
    match column {
        Column::Time => field("time", FieldType::Integer),
        Column::Stream => field("stream", FieldType::Index),
        Column::Duration => field("duration", FieldType::Integer),
        Column::ObservedAfter => field("observed_after", FieldType::Integer),
        Column::StartTime => field("start_time", FieldType::Integer),
        Column::Value => field("value", FieldType::Double),
        Column::TraceId => field("trace_id", FieldType::TraceId),
        Column::SpanId => field("span_id", FieldType::Integer),
        Column::ParentId => field("parent_id", FieldType::Integer),
        Column::Body => field("body", FieldType::Text),
        Column::Attributes => field("attributes", FieldType::Text),
        Column::Details => field("details", FieldType::Text),
    }
}

/// The signal's own table, then the three small tables that every signal has.
pub fn all(signal: Signal) -> &'static [Table] {
    static TABLES: LazyLock<PerSignal<[Table; 4]>> = LazyLock::new(|| {
        PerSignal::from_fn(|signal| {
            let fields = Vec::from_iter(signal.columns().iter().copied().map(field_of)).leak();
            let rows = Table { name: signal.rows_name(), fields, group_rows: BLOCK_ROWS_MAX };
            [rows, SOURCES, STREAMS, COMMITS]
        })
    });
    &TABLES[signal]
}

pub fn rows(signal: Signal) -> &'static Table {
    &all(signal)[0]
}

/// New rows for the three small tables.
#[derive(Default)]
pub struct MetadataRows {
    source_ids: Vec<u32>,
    source_texts: [Texts; 3],
    stream_ids: Vec<u32>,
    stream_sources: Vec<u32>,
    stream_texts: [Texts; 2],
    commits: [Vec<i64>; 2],
    requests: Texts,
    checksums: Texts,
}

impl MetadataRows {
    pub fn push_source(&mut self, id: u32, source: &Source) {
        let [service, resource, scope] = &mut self.source_texts;
        self.source_ids.push(id);
        service.push(&source.service);
        resource.push(&source.resource.0);
        scope.push(&details::to_stored(&source.scope));
    }

    pub fn push_stream(&mut self, id: u32, source: u32, stream: &Stream) {
        let [descriptor, attributes] = &mut self.stream_texts;
        self.stream_ids.push(id);
        self.stream_sources.push(source);
        descriptor.push(&details::to_stored(&*stream.descriptor));
        attributes.push(&stream.attributes.0);
    }

    pub fn push_commit(&mut self, commit: Commit, requests: &[RequestHash]) {
        self.commits[0].push(commit.first_row as i64);
        self.commits[1].push(commit.arrival);
        self.requests.push(&String::from_iter(requests.iter().map(|hash| hex::encode(hash.0))));
        self.checksums.push("");
    }

    /// Gives the last commit its checksum.
    pub fn set_checksum(&mut self, checksum: &str) {
        let earlier = std::iter::repeat_n("", self.checksums.len().saturating_sub(1));
        self.checksums = earlier.chain([checksum]).collect();
    }

    /// Makes the appends for these entries and `batch`, whose stream indexes are already the
    /// partition's.
    pub fn with_rows<'a>(&'a self, signal: Signal, batch: &'a Batch) -> Vec<Append<'a>> {
        let all = self.appends().into_iter().chain([append_of(signal, batch)]);
        all.filter(|append| append.rows > 0).collect()
    }

    pub fn appends(&self) -> Vec<Append<'_>> {
        let [service, resource, scope] = self.source_texts.each_ref().map(Slice::Texts);
        let [descriptor, attributes] = self.stream_texts.each_ref().map(Slice::Texts);
        let (source_ids, stream_ids) = (&self.source_ids, &self.stream_ids);
        vec![
            Append {
                table: &SOURCES,
                rows: source_ids.len(),
                columns: vec![Slice::Indexes(source_ids), service, resource, scope],
            },
            Append {
                table: &STREAMS,
                rows: stream_ids.len(),
                columns: vec![
                    Slice::Indexes(stream_ids),
                    Slice::Indexes(&self.stream_sources),
                    descriptor,
                    attributes,
                ],
            },
            Append {
                table: &COMMITS,
                rows: self.commits[0].len(),
                columns: vec![
                    Slice::Integers(&self.commits[0]),
                    Slice::Integers(&self.commits[1]),
                    Slice::Texts(&self.requests),
                    Slice::Texts(&self.checksums),
                ],
            },
        ]
    }
}

/// The append of a batch whose stream indexes are the partition's.
pub fn append_of(signal: Signal, batch: &Batch) -> Append<'_> {
    let columns = signal.columns().iter().map(|column| slice(batch, *column)).collect();
    Append { table: rows(signal), rows: batch.len(), columns }
}

pub fn slice(batch: &Batch, column: Column) -> Slice<'_> {
    match column {
        Column::Time => Slice::Integers(&batch.time),
        Column::Stream => Slice::Indexes(&batch.stream),
        Column::Duration => Slice::Integers(&batch.duration),
        Column::ObservedAfter => Slice::Integers(&batch.observed_after),
        Column::StartTime => Slice::Integers(&batch.start_time),
        Column::Value => Slice::Doubles(&batch.value),
        Column::TraceId => Slice::TraceIds(&batch.trace_id),
        Column::SpanId => Slice::Integers(&batch.span_id),
        Column::ParentId => Slice::Integers(&batch.parent_id),
        Column::Body => Slice::Texts(&batch.body),
        Column::Attributes => Slice::Texts(&batch.attributes),
        Column::Details => Slice::Texts(&batch.details),
    }
}

/// Reads `time`, `stream` and `columns` of the rows at `positions` that meet `conditions`, in a
/// partition that starts at `first_row`. The batch still lacks its streams.
pub fn read_rows(
    reader: &dyn Reader,
    (signal, first_row): (Signal, RowId),
    columns: Columns,
    positions: Vec<Range<u32>>,
    conditions: Vec<Condition>,
) -> Result<Batch, StorageError> {
    let wanted = columns | Columns::of(&[Column::Time, Column::Stream]);
    let columns =
        Vec::from_iter(signal.columns().iter().copied().filter(|it| wanted.contains(*it)));
    let fields = columns.iter().copied().map(field_of).collect();
    let read = Read { table: rows(signal), fields, positions, conditions };
    batch(reader.read(&read)?.in_order()?, &columns, first_row)
}

/// Converts `rows` to a batch. They were read as `columns`, from a partition that starts at
/// `first_row`. The batch still lacks its streams.
pub fn batch(rows: Rows, columns: &[Column], first_row: RowId) -> Result<Batch, StorageError> {
    let id = rows.positions.iter().map(|position| first_row + RowId::from(*position)).collect();
    let mut batch = Batch { id, ..Batch::default() };
    for pair in columns.iter().zip(rows.columns) {
        match pair {
            (Column::Time, Values::Integers(values)) => batch.time = values,
            (Column::Stream, Values::Indexes(values)) => batch.stream = values,
            (Column::Duration, Values::Integers(values)) => batch.duration = values,
            (Column::ObservedAfter, Values::Integers(values)) => batch.observed_after = values,
            (Column::StartTime, Values::Integers(values)) => batch.start_time = values,
            (Column::Value, Values::Doubles(values)) => batch.value = values,
            (Column::TraceId, Values::TraceIds(values)) => batch.trace_id = values,
            (Column::SpanId, Values::Integers(values)) => batch.span_id = values,
            (Column::ParentId, Values::Integers(values)) => batch.parent_id = values,
            (Column::Body, Values::Texts(values)) => batch.body = values,
            (Column::Attributes, Values::Texts(values)) => batch.attributes = values,
            (Column::Details, Values::Texts(values)) => batch.details = values,
            (column, _) => {
                return Err(StorageError::new(format!("the column {column:?} has the wrong type")));
            }
        }
    }
    Ok(batch)
}

/// Gives a batch the streams that its rows name.
pub fn with_streams(batch: Batch, streams: &Arc<Vec<Arc<Stream>>>) -> Result<Batch, StorageError> {
    match batch.stream.iter().max() {
        Some(stream) if *stream as usize >= streams.len() => Err(damaged(&STREAMS)),
        _ => Ok(Batch { streams: streams.clone(), ..batch }),
    }
}

pub fn damaged(table: &Table) -> StorageError {
    StorageError::corruption(format!("the table `{}` is damaged", table.name))
}

pub fn read_all(reader: &dyn Reader, table: &Table) -> Result<Vec<Values>, StorageError> {
    read_fields(reader, table, table.fields)
}

fn read_fields(
    reader: &dyn Reader,
    table: &Table,
    fields: &[TableField],
) -> Result<Vec<Values>, StorageError> {
    read_part(reader, table, fields, WHOLE)
}

/// The positions of all of a table's rows.
pub const WHOLE: Range<u32> = 0..u32::MAX - 1;

pub fn read_part(
    reader: &dyn Reader,
    table: &Table,
    fields: &[TableField],
    positions: Range<u32>,
) -> Result<Vec<Values>, StorageError> {
    let (fields, positions) = (fields.to_vec(), vec![positions]);
    Ok(reader.read(&Read { table, fields, positions, conditions: Vec::new() })?.in_order()?.columns)
}

pub fn read_sources(
    reader: &dyn Reader,
    ids: Range<u32>,
) -> Result<Vec<Arc<Source>>, StorageError> {
    let [_, _, Values::Texts(resources), Values::Texts(scopes)] =
        &read_part(reader, &SOURCES, SOURCES.fields, ids)?[..]
    else {
        return Err(damaged(&SOURCES));
    };
    let source = |(resource, scope)| StreamReader::source(resource, scope);
    let sources: Option<Vec<_>> = resources.iter().zip(scopes.iter()).map(source).collect();
    sources.ok_or_else(|| damaged(&SOURCES))
}

/// Some rows of `streams`, unparsed.
pub struct StreamRows {
    pub sources: Vec<u32>,
    pub descriptors: Texts,
    pub attributes: Texts,
}

impl StreamRows {
    pub fn read(reader: &dyn Reader, ids: Range<u32>) -> Result<Self, StorageError> {
        match <[Values; 3]>::try_from(read_part(reader, &STREAMS, &STREAMS.fields[1..], ids)?) {
            Ok(
                [Values::Indexes(sources), Values::Texts(descriptors), Values::Texts(attributes)],
            ) => Ok(Self { sources, descriptors, attributes }),
            _ => Err(damaged(&STREAMS)),
        }
    }

    pub fn parse<'s>(
        &self,
        signal: Signal,
        source_at: impl Fn(u32) -> Option<&'s Arc<Source>>,
    ) -> Result<Vec<Arc<Stream>>, StorageError> {
        let mut reader = StreamReader::new(signal);
        let stream = |(row, source): (usize, &u32)| {
            let source = source_at(*source).ok_or_else(|| damaged(&SOURCES))?;
            let stream = reader.stream(source, self.descriptors.get(row), self.attributes.get(row));
            stream.ok_or_else(|| damaged(&STREAMS))
        };
        self.sources.iter().enumerate().map(stream).collect()
    }
}

pub fn read_streams(reader: &dyn Reader, signal: Signal) -> Result<Vec<Arc<Stream>>, StorageError> {
    let sources = read_sources(reader, WHOLE)?;
    StreamRows::read(reader, WHOLE)?.parse(signal, |id| sources.get(id as usize))
}

pub fn read_commits(reader: &dyn Reader) -> Result<Vec<Commit>, StorageError> {
    let [Values::Integers(first_rows), Values::Integers(arrivals)] =
        &read_fields(reader, &COMMITS, &[FIRST_ROW, ARRIVAL])?[..]
    else {
        return Err(damaged(&COMMITS));
    };
    let commit =
        |(row, arrival): (&i64, &i64)| Commit { first_row: *row as RowId, arrival: *arrival };
    Ok(first_rows.iter().zip(arrivals).map(commit).collect())
}

/// Reads each commit with its requests, or with none if it is too old for them to be repeated.
pub fn read_commits_with_requests(
    reader: &dyn Reader,
    now: Nanos,
) -> Result<Vec<(Commit, Vec<RequestHash>)>, StorageError> {
    let [Values::Texts(requests)] = &read_fields(reader, &COMMITS, &[REQUESTS])?[..] else {
        return Err(damaged(&COMMITS));
    };
    let with_requests = |(commit, text): (Commit, &str)| {
        let text = if repeats::is_recent(commit.arrival, now) { text } else { "" };
        let bytes = hex::decode(text).map_err(|_| damaged(&COMMITS))?;
        Ok((commit, bytes.as_chunks().0.iter().copied().map(RequestHash).collect()))
    };
    read_commits(reader)?.into_iter().zip(requests.iter()).map(with_requests).collect()
}

/// Reads the requests that could still be repeated, each with its arrival.
pub fn read_recent_requests(
    reader: &dyn Reader,
    now: Nanos,
) -> Result<Vec<(Nanos, RequestHash)>, StorageError> {
    let commits = read_commits_with_requests(reader, now)?.into_iter();
    Ok(commits
        .flat_map(|(commit, all)| all.into_iter().map(move |it| (commit.arrival, it)))
        .collect())
}
