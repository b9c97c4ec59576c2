//! Reads a sealed partition's pages and chunks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::directory::{Chunk, Directory, Page, SAMPLES, TIMES};
use super::format_1;
use super::streams::SealedStreams;
use crate::model::{Batch, Descriptor, Parts, RowId, Samples, SeriesTable, TimeRange};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{Read, Reader, Rows, Table, Values};
use crate::storage::embedded::chunk::{self, Times};
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::disk::sealed_files::SealedFiles;
use crate::storage::embedded::partition::tables::{self, damaged};

type Result<T> = std::result::Result<T, StorageError>;

/// The most ranges in one read, as a database may limit the length of a condition.
const READ_RANGES_MAX: usize = 64;
/// How many blobs of times are cached together.
const TIMES_CACHED_TOGETHER: u32 = 256;

#[derive(Clone, Copy)]
pub struct SealedPoints<'a> {
    pub streams: SealedStreams<'a>,
    pub manifest: &'a Manifest,
}

/// Some chunks of one partition, read but not yet unpacked.
pub struct ChunkReader<'a> {
    points: SealedPoints<'a>,
    stored: Stored,
    /// The times that were unpacked last, with their position. The next chunk often shares them.
    times: (Option<(u32, bool)>, Times),
}

enum Stored {
    /// Each chunk's samples by its position, unless only times are wanted.
    Packed(Vec<u32>, Vec<Bytes>),
    Rows(Box<Batch>),
}

impl<'a> SealedPoints<'a> {
    pub fn new(reader: &'a dyn Reader, files: &'a SealedFiles, manifest: &'a Manifest) -> Self {
        Self { streams: SealedStreams { reader, files }, manifest }
    }

    pub fn directory(self) -> Result<Arc<Directory>> {
        if !self.manifest.packed {
            return Ok(format_1::survey(self.streams, self.manifest)?.directory.clone());
        }
        self.streams.files.cached("directory", || {
            let directory = Directory::read(self.streams.reader)?;
            let bytes = directory.bytes();
            Ok((directory, bytes))
        })
    }

    /// A page's series. The row of a stream is its id less the page's first.
    pub fn table(self, page: &Page) -> Result<Arc<SeriesTable>> {
        self.streams.files.cached_nth("series", page.streams.start, || {
            let table = self.streams.table(page.streams.clone())?;
            let bytes = table.bytes();
            Ok((table, bytes))
        })
    }

    pub fn chunks(self, page: &Page) -> Result<Arc<Vec<Chunk>>> {
        self.streams.files.cached_nth("page of chunks", page.chunks.start, || {
            let chunks = match self.manifest.packed {
                true => page.read_chunks(self.streams.reader)?,
                false => {
                    let all = &format_1::survey(self.streams, self.manifest)?.chunks;
                    all[page.chunks.start as usize..page.chunks.end as usize].to_vec()
                }
            };
            let bytes = size_of_val(&chunks[..]);
            Ok((chunks, bytes))
        })
    }

    /// Reads `parts` of some chunks, which are given in order with their positions.
    pub fn read_chunks(self, chunks: &[(u32, Chunk)], parts: Parts) -> Result<ChunkReader<'a>> {
        let stored = if !self.manifest.packed {
            let ranges = joined(chunks.iter().map(|(_, chunk)| chunk.positions()));
            let mut batch = Batch::default();
            for ranges in ranges.chunks(READ_RANGES_MAX) {
                batch.append(
                    &format_1::rows(self.streams, self.manifest, parts.columns(), ranges.into())?,
                    |id| id,
                );
            }
            Stored::Rows(batch.into())
        } else if parts == Parts::NONE {
            Stored::Packed(Vec::new(), Vec::new())
        } else {
            let positions = Vec::from_iter(chunks.iter().map(|(position, _)| *position));
            let ranges = joined(positions.iter().map(|position| *position..position + 1));
            let blobs = ranges.chunks(READ_RANGES_MAX).map(|it| self.blobs(&SAMPLES, it.into()));
            let blobs = blobs.collect::<Result<Vec<_>>>()?.into_iter().flatten();
            Stored::Packed(positions, blobs.collect())
        };
        Ok(ChunkReader { points: self, stored, times: Default::default() })
    }

    fn blobs(self, table: &Table, positions: Vec<Range<u32>>) -> Result<Vec<Bytes>> {
        let read = Read { table, fields: table.fields.into(), positions, conditions: Vec::new() };
        match self.streams.reader.read(&read).and_then(Rows::in_order)?.columns.pop() {
            Some(Values::Blobs(blobs)) => Ok(blobs),
            _ => Err(damaged(table)),
        }
    }

    fn packed_times(self, position: u32) -> Result<Bytes> {
        let first = position - position % TIMES_CACHED_TOGETHER;
        let blobs = self.streams.files.cached_nth("packed times", first, || {
            let positions = first..first.saturating_add(TIMES_CACHED_TOGETHER);
            let blobs = self.blobs(&TIMES, vec![positions])?;
            // Copy them, or they would keep the neighbours that were read with them.
            let blobs = Vec::from_iter(blobs.iter().map(|blob| Bytes::copy_from_slice(blob)));
            let bytes = blobs.iter().map(|blob| 64 + blob.len()).sum();
            Ok((blobs, bytes))
        })?;
        blobs.get((position - first) as usize).cloned().ok_or_else(|| tables::damaged(&TIMES))
    }
}

/// Joins the ranges that adjoin.
fn joined(ranges: impl Iterator<Item = Range<u32>>) -> Vec<Range<u32>> {
    let mut all = Vec::from_iter(ranges);
    all.dedup_by(|next, kept| {
        let adjoins = next.start == kept.end;
        kept.end = if adjoins { next.end } else { kept.end };
        adjoins
    });
    all
}

impl ChunkReader<'_> {
    /// Appends a chunk's points in `range` to `into`. Gives their rows in the chunk.
    pub fn unpack(
        &mut self,
        (position, chunk): (u32, &Chunk),
        range: TimeRange,
        (descriptor, parts): (&Descriptor, Parts),
        into: &mut Samples,
    ) -> Result<Range<usize>> {
        let (positions, blobs) = match &self.stored {
            Stored::Packed(positions, blobs) => (positions, blobs),
            Stored::Rows(batch) => {
                let id = self.points.manifest.first_row + RowId::from(chunk.first_row);
                let first = batch.id.partition_point(|own| *own < id);
                let times = &batch.time[first..][..chunk.rows as usize];
                let [start, end] =
                    [range.from, range.to].map(|edge| times.partition_point(|it| *it < edge));
                (start..end).for_each(|row| into.push(batch, first + row, descriptor, parts));
                return Ok(start..end);
            }
        };
        let ((known, times), wanted) = (&mut self.times, (chunk.times, parts.has(Parts::START)));
        if known.take() != Some(wanted) {
            let packed = self.points.packed_times(chunk.times)?;
            times.unpack(&packed, chunk.rows as usize, parts).ok_or_else(|| damaged(&TIMES))?;
        }
        *known = Some(wanted);
        let blob = positions.binary_search(&position).ok().and_then(|index| blobs.get(index));
        let (blob, rows) = (blob.map_or(&[][..], |blob| blob), times.rows_within(range));
        let unpacked = chunk::unpack((times, blob), rows.clone(), (descriptor, parts), into);
        unpacked.map(|()| rows).ok_or_else(|| damaged(&SAMPLES))
    }
}
