//! The pages of series that a selection wants from one partition, whether sealed or a head.

use std::sync::Arc;

use foldhash::HashMap;

use super::Result;
use crate::model::{
    Batch, Deadline, Descriptor, Metric, Nanos, Parts, Samples, Series, SeriesFilter, SeriesTable,
    TimeRange,
};
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::points::directory::{Chunk, Page};
use crate::storage::embedded::partition::points::{ChunkReader, SealedPoints};

/// A table of series, with the chunks of those that are wanted.
pub struct WantedPage<'a> {
    partition: &'a Partition,
    table: Arc<SeriesTable>,
    /// Whether each row of `table` is wanted.
    wanted: Vec<bool>,
    pub chunks: Arc<Vec<Chunk>>,
    /// The id of the table's first stream, and the position of the first chunk.
    first: (u32, u32),
    /// The most that is wanted of any of its metrics.
    parts: Parts,
    head: Option<HeadRows>,
}

/// A head's points, and the positions of the wanted ones by series. Its chunks are runs of those.
struct HeadRows {
    batches: Vec<Arc<Batch>>,
    order: Vec<u32>,
}

/// Unpacks some chunks of one page.
pub struct PageReader<'a> {
    page: &'a WantedPage<'a>,
    sealed: Option<ChunkReader<'a>>,
}

/// Loads the pages in which `filter` wants a series, but for the sealed ones that `admits` refuses.
pub fn wanted_pages<'a>(
    partition: &'a Partition,
    (filter, range, deadline): (&dyn SeriesFilter, TimeRange, &Deadline),
    mut admits: impl FnMut(&Page) -> bool,
    mut take: impl FnMut(WantedPage<'a>, Option<u64>) -> Result<bool>,
) -> Result<()> {
    deadline.check()?;
    let Some(points) = partition.points() else {
        return WantedPage::of_head(partition, filter, range)?
            .map_or(Ok(()), |page| take(page, None).map(drop));
    };
    for page in &partition.suspect_on_error(points.directory())?.pages {
        let parts = page.metrics.iter().filter_map(|it| Some(filter.parts(it)?.of_kind(it.kind)));
        let Some(parts) = parts.reduce(|a, b| a | b).filter(|_| admits(page)) else { continue };
        deadline.check()?;
        let table = partition.suspect_on_error(points.table(page))?;
        let Some(wanted) = wanted_rows(filter, &table) else { continue };
        let (chunks, first) = (
            partition.suspect_on_error(points.chunks(page))?,
            (page.streams.start, page.chunks.start),
        );
        if !take(
            WantedPage { partition, table, wanted, chunks, first, parts, head: None },
            Some(page.digest),
        )? {
            break;
        }
    }
    Ok(())
}

fn wanted_rows(filter: &dyn SeriesFilter, table: &SeriesTable) -> Option<Vec<bool>> {
    let (rows, mut wanted) = (filter.rows(table), vec![false; table.rows().len()]);
    rows.iter().for_each(|row| wanted[*row as usize] = true);
    (!rows.is_empty()).then_some(wanted)
}

/// Calls `see` with the position, the stream's id and the time of each point that a head had when
/// `partition` was published.
pub fn for_each_head_point(
    partition: &Partition,
    batches: &[Arc<Batch>],
    mut see: impl FnMut(u32, usize, Nanos),
) {
    let mut first = 0;
    for batch in batches {
        let points = (first..partition.manifest.rows).zip(batch.stream.iter().zip(&batch.time));
        points.for_each(|(position, (id, time))| see(position, *id as usize, *time));
        first += batch.len() as u32;
    }
}

impl<'a> WantedPage<'a> {
    fn of_head(
        partition: &'a Partition,
        filter: &dyn SeriesFilter,
        range: TimeRange,
    ) -> Result<Option<Self>> {
        let (streams, mut by_descriptor) = (partition.streams()?, HashMap::default());
        let mut parts_of = |descriptor: &Arc<Descriptor>| {
            let parts = || {
                Some(filter.parts(&Metric::from(&**descriptor))?.of_kind(descriptor.metric.kind))
            };
            *by_descriptor.entry(Arc::as_ptr(descriptor)).or_insert_with(parts)
        };
        let named = Vec::from_iter(
            (0..streams.len()).filter(|id| parts_of(&streams[*id].descriptor).is_some()),
        );
        let parts = by_descriptor.into_values().flatten().fold(Parts::NONE, |all, it| all | it);
        let table = SeriesTable::of(named.iter().map(|id| &*streams[*id]));
        let Some((wanted, index)) = wanted_rows(filter, &table).zip(partition.head_index()) else {
            return Ok(None);
        };

        // Each wanted stream's row in the table, and the number of its series.
        let (mut slots, mut numbers) = (vec![None; streams.len()], HashMap::default());
        for row in table.rows().filter(|row| wanted[*row as usize]) {
            let next = numbers.len() as u32;
            slots[named[row as usize]] =
                Some((row, *numbers.entry(table.get(row).id()).or_insert(next)));
        }
        let (batches, mut by_series) = (index.points(), vec![Vec::new(); numbers.len()]);
        let mut earlier = vec![None; numbers.len()];
        for_each_head_point(partition, &batches, |position, id, time| match slots[id] {
            Some((row, series)) if time < range.from => {
                earlier[series as usize] = Some((row, time))
            }
            Some((row, series)) if time < range.to => {
                by_series[series as usize].push((time, position, row))
            }
            _ => {}
        });

        // A chunk of no rows says that its series has points before the range.
        let empty = |(stream, time)| Chunk {
            stream,
            first_time: time,
            last_time: time,
            ..Chunk::default()
        };
        let (mut chunks, mut order) =
            (Vec::from_iter(earlier.into_iter().flatten().map(empty)), Vec::new());
        for mut points in by_series {
            points.sort_unstable();
            for run in points.chunk_by(|a, b| a.2 == b.2) {
                let ((first_time, _, stream), (last_time, ..)) = (run[0], run[run.len() - 1]);
                let (first_row, rows) = (order.len() as u32, run.len() as u32);
                chunks.push(Chunk {
                    stream,
                    first_row,
                    rows,
                    times: 0,
                    bytes: 4 * rows,
                    first_time,
                    last_time,
                });
                order.extend(run.iter().map(|(_, position, _)| position));
            }
        }
        let (table, chunks, head) =
            (table.into(), chunks.into(), Some(HeadRows { batches, order }));
        Ok(Some(Self { partition, table, wanted, chunks, first: (0, 0), parts, head }))
    }

    pub fn bytes(&self) -> usize {
        let order = self.head.as_ref().map_or(0, |head| size_of_val(&head.order[..]));
        self.table.bytes() + self.wanted.len() + size_of_val(&self.chunks[..]) + order
    }

    pub fn series_of(&self, chunk: &Chunk) -> Series<'_> {
        self.table.get(chunk.stream - self.first.0)
    }

    /// The chunks of the wanted series, at any time, with their indexes.
    pub fn wanted_chunks(&self) -> impl Iterator<Item = (u32, &Chunk)> {
        (0..)
            .zip(self.chunks.iter())
            .filter(|(_, it)| self.wanted[(it.stream - self.first.0) as usize])
    }

    /// Reads the chunks with `indexes`, which ascend.
    pub fn read(&self, indexes: &[u32]) -> Result<PageReader<'_>> {
        let located = |index: &u32| (self.first.1 + index, self.chunks[*index as usize]);
        let read = |points: SealedPoints<'a>| {
            points.read_chunks(&Vec::from_iter(indexes.iter().map(located)), self.parts)
        };
        let sealed =
            self.partition.suspect_on_error(self.partition.points().map(read).transpose())?;
        Ok(PageReader { page: self, sealed })
    }
}

impl PageReader<'_> {
    /// Appends `parts` of a chunk's points in `range` to `into`.
    pub fn unpack(
        &mut self,
        index: u32,
        range: TimeRange,
        parts: Parts,
        into: &mut Samples,
    ) -> Result<()> {
        let (page, chunk) = (self.page, &self.page.chunks[index as usize]);
        let descriptor = page.series_of(chunk).descriptor();
        if let Some(HeadRows { batches, order }) = &page.head {
            for position in &order[chunk.first_row as usize..][..chunk.rows as usize] {
                let (position, length) = (*position as usize, batches[0].len());
                into.push_or_end(&batches[position / length], position % length, descriptor, parts);
            }
        }
        let Some(reader) = &mut self.sealed else { return Ok(()) };
        let (before, parts) =
            (into.len(), if descriptor.is_recorded() { parts } else { Parts::NONE });
        let unpacked =
            reader.unpack((page.first.1 + index, chunk), range, (descriptor, parts), into);
        if !descriptor.is_recorded() {
            into.ends.extend(into.time.drain(before..));
        }
        Ok(page.partition.suspect_on_error(unpacked.map(drop))?)
    }
}
