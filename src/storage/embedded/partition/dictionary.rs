//! Numbers a partition's sources and streams as they first appear.

use std::sync::Arc;

use foldhash::HashMap;

use super::tables::MetadataRows;
use crate::model::{Batch, Factors, RecurringMap, Source, Stream};

#[derive(Default)]
pub struct Dictionary {
    pub streams: Arc<Vec<Arc<Stream>>>,
    /// The rough size of the streams and their sources in memory.
    pub bytes: usize,
    /// How many streams have been forgotten.
    forgotten: u32,
    /// The identities of `streams`, in their order.
    stream_ids: RecurringMap<u128, ()>,
    source_ids: HashMap<u128, u32>,
}

impl Dictionary {
    /// Numbers `streams` in order, which gives a stored partition's numbers back.
    pub fn of(streams: &[Arc<Stream>], entries: &mut MetadataRows) -> Self {
        let mut dictionary = Self::default();
        for stream in streams {
            dictionary.id_of(stream, entries);
        }
        dictionary
    }

    /// Gives `rows` this dictionary's stream ids. Only the streams that they use are added.
    pub fn number(&mut self, mut rows: Batch, entries: &mut MetadataRows) -> Batch {
        let mut ids = vec![None; rows.streams.len()];
        for index in &mut rows.stream {
            let stream = &rows.streams[*index as usize];
            *index = *ids[*index as usize].get_or_insert_with(|| self.id_of(stream, entries));
        }
        Batch { streams: self.streams.clone(), ..rows }
    }

    /// Drops the streams so far, which must not come again. Later ones still get new ids.
    pub fn forget_streams(&mut self) {
        self.forgotten += self.streams.len() as u32;
        Arc::make_mut(&mut self.streams).clear();
        self.stream_ids.clear();
    }

    /// Gives the stream's id. A new stream or source is added to `entries`, which the caller must
    /// store.
    pub fn id_of(&mut self, stream: &Arc<Stream>, entries: &mut MetadataRows) -> u32 {
        if let Some((index, ())) = self.stream_ids.find(&stream.identity) {
            return self.forgotten + index as u32;
        }
        let next_source = self.source_ids.len() as u32;
        let source = *self.source_ids.entry(stream.source.identity).or_insert_with(|| {
            entries.push_source(next_source, &stream.source);
            self.bytes += stream.source.bytes();
            next_source
        });
        let id = self.forgotten + self.streams.len() as u32;
        entries.push_stream(id, source, stream);
        self.bytes += stream.bytes;
        Arc::make_mut(&mut self.streams).push(stream.clone());
        self.stream_ids.insert(stream.identity, ());
        id
    }
}

/// The memory that one holder of a stream is charged. Neighbouring partitions have nearly the same
/// streams, and those are in memory once, so each holder pays an equal share.
pub fn shared_bytes(stream: &Arc<Stream>) -> usize {
    let source = stream.source.bytes() / Arc::strong_count(&stream.source);
    size_of_val(stream) + (stream.bytes + source) / Arc::strong_count(stream)
}

/// The memory that one holder of some sources and shapes is charged.
pub fn bytes_of(Factors { sources, shapes }: &Factors) -> usize {
    sources.iter().map(Source::shared_bytes).chain(shapes.iter().map(shared_bytes)).sum()
}
