//! Writes sorted points as a sealed partition's tables, in memory that does not grow with them.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::directory::{self, Chunk, DirectoryBuilder, SAMPLES, TIMES};
use crate::model::{Batch, Parts, Samples, Signal, Stream};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{Append, Database, Loader, Slice};
use crate::storage::embedded::chunk;
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::tables::{self, MetadataRows};

type Result<T> = std::result::Result<T, StorageError>;

pub struct PointsWriter {
    loader: Box<dyn Loader>,
    has_plain_rows: bool,
    /// Numbers the streams. It remembers only those of the series at hand.
    dictionary: Dictionary,
    series: u64,
    directory: DirectoryBuilder,
    /// The position of each distinct blob of times, by the hash of its contents.
    times: HashMap<u128, u32>,
    /// The points of the chunk at hand.
    samples: Samples,
    waiting: Waiting,
}

/// The rows that the batch at hand adds to each table.
#[derive(Default)]
struct Waiting {
    entries: MetadataRows,
    chunks: Vec<Chunk>,
    times: Vec<Bytes>,
    samples: Vec<Bytes>,
}

impl PointsWriter {
    /// Creates the tables in `dir`. `entries` has the partition's commits.
    pub fn create(database: &dyn Database, dir: &Path, entries: MetadataRows) -> Result<Self> {
        let has_plain_rows = database.blob_files().is_none();
        let loader = database.create_sealed(dir, directory::tables(has_plain_rows))?;
        let (dictionary, series, directory, times, samples) = Default::default();
        let waiting = Waiting { entries, ..Waiting::default() };
        Ok(Self { loader, has_plain_rows, dictionary, series, directory, times, samples, waiting })
    }

    /// Adds the next rows, which are whole series in their sealed order.
    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        let mut ids = Vec::with_capacity(batch.len());
        for run in batch.stream.chunk_by(u32::eq) {
            let stream = batch.stream_of(ids.len());
            if std::mem::replace(&mut self.series, stream.series) != stream.series {
                self.dictionary.forget_streams();
            }
            let id = self.dictionary.id_of(stream, &mut self.waiting.entries);
            self.add_run(batch, ids.len()..ids.len() + run.len(), (stream, id));
            ids.extend(run.iter().map(|_| id));
        }
        let Waiting { entries, chunks, times, samples } = std::mem::take(&mut self.waiting);
        let mut appends = entries.appends();
        for (table, blobs) in [(&TIMES, &times), (&SAMPLES, &samples)] {
            appends.push(Append { table, rows: blobs.len(), columns: vec![Slice::Blobs(blobs)] });
        }
        let plain = self.has_plain_rows.then(|| Batch { stream: ids, ..batch.clone() });
        appends.extend(plain.iter().map(|plain| tables::append_of(Signal::Metrics, plain)));
        appends.iter().try_for_each(|append| self.loader.append(append))?;
        directory::write_chunks(&chunks, &mut *self.loader)
    }

    fn add_run(&mut self, batch: &Batch, rows: Range<usize>, (stream, id): (&Arc<Stream>, u32)) {
        let (descriptor, mut width) = (&stream.descriptor, 0);
        let has_buckets = Parts::BUCKETS.of_kind(descriptor.metric.kind) != Parts::NONE;
        for row in rows {
            // Each count takes at least two bytes of text.
            let own_width = if has_buckets { batch.details.get(row).len() / 2 } else { 0 };
            width = own_width.max(width);
            if !self.samples.is_empty() && !chunk::has_room(&self.samples, width) {
                self.close_chunk(stream, id);
                width = own_width;
            }
            self.samples.push(batch, row, descriptor, Parts::ALL);
        }
        self.close_chunk(stream, id);
    }

    fn close_chunk(&mut self, stream: &Arc<Stream>, id: u32) {
        let Self { samples, waiting, .. } = self;
        let [time, start] = [&samples.time, &samples.start].map(|it| bytemuck::cast_slice(it));
        let next = self.times.len() as u32;
        let times =
            *self.times.entry(xxh3_128_with_seed(time, xxh3_64(start))).or_insert_with(|| {
                waiting.times.push(chunk::pack_times(samples).into());
                next
            });
        let packed = chunk::pack(samples, stream.descriptor.metric.kind);
        let (rows, bytes) = (samples.len() as u32, packed.len() as u32);
        let (first_time, last_time) = (samples.time[0], samples.time[samples.len() - 1]);
        let chunk =
            Chunk { stream: id, rows, times, bytes, first_time, last_time, ..Chunk::default() };
        self.directory.add(stream, &chunk);
        waiting.chunks.push(chunk);
        waiting.samples.push(packed.into());
        samples.clear();
    }

    /// Completes the files, and gives the size that the streams would have in memory.
    pub fn finish(mut self) -> Result<usize> {
        self.directory.directory.write(&mut *self.loader)?;
        self.loader.finish().map(|()| self.dictionary.bytes)
    }
}
