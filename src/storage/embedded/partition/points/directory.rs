//! The tables that say where a sealed partition's points are. `docs/format.md` describes them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use crate::model::{Descriptor, Metric, Nanos, Signal, Stream, Texts, TimeRange, details};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::FieldType::{Blob, Index, Integer, Text};
use crate::storage::embedded::backend::database::{Append, Loader, Reader, Slice, Table, Values};
use crate::storage::embedded::partition::tables::{self, STREAM_GROUP_ROWS, damaged, field};

type Result<T> = std::result::Result<T, StorageError>;

/// The streams at which a page takes no further series.
const PAGE_STREAMS: usize = 8192;

const PAGES: Table = Table {
    name: "pages",
    group_rows: u32::MAX,
    fields: &[
        field("metrics", Text),
        field("streams", Index),
        field("chunks", Index),
        field("points", Index),
        field("digest", Integer),
    ],
};

const CHUNKS: Table = Table {
    name: "chunks",
    group_rows: STREAM_GROUP_ROWS,
    fields: &[
        field("stream", Index),
        field("points", Index),
        field("times", Index),
        field("bytes", Index),
        field("first_time", Integer),
        field("last_time", Integer),
    ],
};

const SENDERS: Table = Table {
    name: "senders",
    group_rows: u32::MAX,
    fields: &[field("resource", Integer), field("first_time", Integer)],
};

pub const TIMES: Table =
    Table { name: "times", group_rows: u32::MAX, fields: &[field("packed", Blob)] };
pub const SAMPLES: Table = Table { name: "samples", ..TIMES };

/// The tables of sealed points, with or without the one of plain rows.
pub fn tables(has_plain_rows: bool) -> &'static [Table] {
    static ALL: LazyLock<Vec<Table>> = LazyLock::new(|| {
        [tables::all(Signal::Metrics), &[PAGES, CHUNKS, SENDERS, TIMES, SAMPLES]].concat()
    });
    &ALL[usize::from(!has_plain_rows)..]
}

#[derive(Default)]
pub struct Directory {
    pub pages: Vec<Page>,
    /// The first time of each [sender](crate::model::Source::sender).
    pub senders: BTreeMap<i64, Nanos>,
}

#[derive(Clone, Default)]
pub struct Page {
    /// The page's metrics, which have one name.
    pub metrics: Vec<Metric>,
    pub streams: Range<u32>,
    pub chunks: Range<u32>,
    pub rows: Range<u32>,
    /// The wrapping sum of the series' ids, by which a page with the same series is known.
    pub digest: u64,
}

/// Consecutive rows of one stream.
#[derive(Clone, Copy, Default)]
pub struct Chunk {
    pub stream: u32,
    pub first_row: u32,
    pub rows: u32,
    /// The position of its times in their table.
    pub times: u32,
    /// The size of its samples, as they are read.
    pub bytes: u32,
    pub first_time: Nanos,
    pub last_time: Nanos,
}

impl Chunk {
    pub fn positions(&self) -> Range<u32> {
        self.first_row..self.first_row + self.rows
    }

    pub fn meets(&self, range: TimeRange) -> bool {
        self.first_time < range.to && range.from <= self.last_time
    }
}

/// Cuts a partition's chunks into pages, as they come.
#[derive(Default)]
pub struct DirectoryBuilder {
    pub directory: Directory,
    previous: Option<Arc<Stream>>,
}

impl DirectoryBuilder {
    pub fn add(&mut self, stream: &Arc<Stream>, chunk: &Chunk) {
        let (Directory { pages, senders }, previous) =
            (&mut self.directory, self.previous.replace(stream.clone()));
        let is_new = previous.as_ref().is_none_or(|it| it.series != stream.series);
        let is_full = pages.last().is_some_and(|page| page.streams.len() >= PAGE_STREAMS);
        if is_new && (is_full || previous.is_none_or(|it| it.key.name != stream.key.name)) {
            pages.push(pages.last().map(Page::next).unwrap_or_default());
        }
        let Some(page) = pages.last_mut() else { return };
        page.streams.end = page.streams.end.max(chunk.stream + 1);
        (page.chunks.end, page.rows.end) = (page.chunks.end + 1, page.rows.end + chunk.rows);
        if is_new {
            let metric = Metric::from(&*stream.descriptor);
            page.metrics
                .extend((!page.metrics.iter().rev().any(|it| *it == metric)).then_some(metric));
            page.digest = page.digest.wrapping_add(stream.series);
            let first = senders.entry(stream.source.sender).or_insert(chunk.first_time);
            *first = chunk.first_time.min(*first);
        }
    }
}

impl Page {
    /// The empty page that follows this one.
    fn next(&self) -> Self {
        let [streams, chunks, rows] =
            [&self.streams, &self.chunks, &self.rows].map(|it| it.end..it.end);
        Self { streams, chunks, rows, ..Self::default() }
    }

    pub fn read_chunks(&self, reader: &dyn Reader) -> Result<Vec<Chunk>> {
        use Values::{Indexes, Integers};
        let [
            Indexes(streams),
            Indexes(rows),
            Indexes(times),
            Indexes(bytes),
            Integers(first),
            Integers(last),
        ] = &tables::read_part(reader, &CHUNKS, CHUNKS.fields, self.chunks.clone())?[..]
        else {
            return Err(damaged(&CHUNKS));
        };
        let mut end = self.rows.start;
        let chunk = |at: usize| {
            let (stream, rows, first_row) = (streams[at], rows[at], end);
            end = end.checked_add(rows).filter(|_| rows > 0 && self.streams.contains(&stream))?;
            let (first_time, last_time) = (first[at], last[at]);
            Some(Chunk {
                stream,
                first_row,
                rows,
                times: times[at],
                bytes: bytes[at],
                first_time,
                last_time,
            })
        };
        let chunks: Option<Vec<_>> = (0..streams.len()).map(chunk).collect();
        chunks.filter(|_| end == self.rows.end).ok_or_else(|| damaged(&CHUNKS))
    }
}

pub fn write_chunks(chunks: &[Chunk], loader: &mut dyn Loader) -> Result<()> {
    let indexes: [fn(&Chunk) -> u32; 4] =
        [|it| it.stream, |it| it.rows, |it| it.times, |it| it.bytes];
    let indexes = indexes.map(|of| Vec::from_iter(chunks.iter().map(of)));
    let (first, last): (Vec<_>, Vec<_>) =
        chunks.iter().map(|it| (it.first_time, it.last_time)).unzip();
    let columns = indexes
        .iter()
        .map(|it| Slice::Indexes(it))
        .chain([Slice::Integers(&first), Slice::Integers(&last)]);
    loader.append(&Append { table: &CHUNKS, rows: chunks.len(), columns: columns.collect() })
}

impl Directory {
    pub fn write(&self, loader: &mut dyn Loader) -> Result<()> {
        let lines = |page: &Page| {
            let stored =
                page.metrics.iter().map(|it| details::to_stored(&Descriptor::from(it.clone())));
            Vec::from_iter(stored).join("\n")
        };
        let metrics = Texts::from_iter(self.pages.iter().map(lines));
        let ranges: [fn(&Page) -> &Range<u32>; 3] =
            [|it| &it.streams, |it| &it.chunks, |it| &it.rows];
        let counts =
            ranges.map(|of| Vec::from_iter(self.pages.iter().map(|it| of(it).len() as u32)));
        let digests = Vec::from_iter(self.pages.iter().map(|page| page.digest as i64));
        let [streams, chunks, rows] = counts.each_ref().map(|it| Slice::Indexes(it));
        let columns =
            vec![Slice::Texts(&metrics), streams, chunks, rows, Slice::Integers(&digests)];
        loader.append(&Append { table: &PAGES, rows: self.pages.len(), columns })?;

        let (senders, times): (Vec<_>, Vec<_>) = self.senders.iter().unzip();
        let columns = vec![Slice::Integers(&senders), Slice::Integers(&times)];
        loader.append(&Append { table: &SENDERS, rows: senders.len(), columns })
    }

    pub fn read(reader: &dyn Reader) -> Result<Self> {
        use Values::{Indexes, Integers, Texts};
        let [Texts(metrics), Indexes(streams), Indexes(chunks), Indexes(rows), Integers(digests)] =
            &tables::read_all(reader, &PAGES)?[..]
        else {
            return Err(damaged(&PAGES));
        };
        let mut previous = Page::default();
        let page = |at: usize| {
            let after = |range: &Range<u32>, count| Some(range.end..range.end.checked_add(count)?);
            let metric = |line| details::try_parse::<Descriptor>(line).as_ref().map(Metric::from);
            previous = Page {
                metrics: metrics.get(at).split('\n').map(metric).collect::<Option<_>>()?,
                streams: after(&previous.streams, streams[at])?,
                chunks: after(&previous.chunks, chunks[at])?,
                rows: after(&previous.rows, rows[at])?,
                digest: digests[at] as u64,
            };
            Some(previous.clone())
        };
        let pages =
            (0..metrics.len()).map(page).collect::<Option<_>>().ok_or_else(|| damaged(&PAGES))?;
        let [Integers(senders), Integers(times)] = &tables::read_all(reader, &SENDERS)?[..] else {
            return Err(damaged(&SENDERS));
        };
        Ok(Self { pages, senders: senders.iter().copied().zip(times.iter().copied()).collect() })
    }

    pub fn bytes(&self) -> usize {
        let metrics = self.pages.iter().flat_map(|page| &page.metrics);
        let metrics = metrics.map(|it| size_of::<Metric>() + it.name.len() + it.unit.len());
        size_of_val(&self.pages[..]) + metrics.sum::<usize>() + 32 * self.senders.len()
    }
}
