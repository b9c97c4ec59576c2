//! Reads sealed points' streams a part at a time, as a partition may have millions.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use crate::model::{
    Batch, Descriptor, SeriesTable, SeriesTableBuilder, Signal, Source, Stream, details,
};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::Reader;
use crate::storage::embedded::disk::sealed_files::SealedFiles;
use crate::storage::embedded::partition::dictionary;
use crate::storage::embedded::partition::tables::{
    self, SOURCE_GROUP_ROWS, STREAM_GROUP_ROWS, STREAMS, StreamRows, damaged,
};

type Result<T> = std::result::Result<T, StorageError>;

#[derive(Clone, Copy)]
pub struct SealedStreams<'a> {
    pub reader: &'a dyn Reader,
    pub files: &'a SealedFiles,
}

/// The streams with consecutive ids, from `first` on.
pub struct StreamRun {
    pub first: u32,
    pub streams: Arc<Vec<Arc<Stream>>>,
}

/// Some groups of sources, by their numbers.
struct Sources(HashMap<u32, Arc<Vec<Arc<Source>>>>);

impl Sources {
    fn get(&self, id: u32) -> Option<&Arc<Source>> {
        self.0.get(&(id / SOURCE_GROUP_ROWS))?.get((id % SOURCE_GROUP_ROWS) as usize)
    }
}

impl SealedStreams<'_> {
    /// The sources that some streams name.
    fn sources(self, rows: &StreamRows) -> Result<Sources> {
        let mut groups = HashMap::default();
        for number in rows.sources.iter().map(|id| id / SOURCE_GROUP_ROWS) {
            let Entry::Vacant(slot) = groups.entry(number) else { continue };
            slot.insert(self.files.cached_nth("parsed sources", number, || {
                let first = number * SOURCE_GROUP_ROWS;
                let sources = tables::read_sources(
                    self.reader,
                    first..first.saturating_add(SOURCE_GROUP_ROWS),
                )?;
                let bytes = sources.iter().map(Source::shared_bytes).sum();
                Ok((sources, bytes))
            })?);
        }
        Ok(Sources(groups))
    }

    /// Builds the table whose rows are the streams with `ids`.
    pub fn table(self, ids: Range<u32>) -> Result<SeriesTable> {
        let rows = StreamRows::read(self.reader, ids.clone())?;
        let sources = self.sources(&rows)?;
        let (mut builder, mut descriptors) = (SeriesTableBuilder::default(), HashMap::default());
        let mut push = |(row, source): (usize, &u32)| {
            let descriptor = match descriptors.entry(rows.descriptors.get(row)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let descriptor: Descriptor = details::try_parse(new.key())?;
                    new.insert(Arc::new(descriptor))
                }
            };
            builder.push(sources.get(*source)?, descriptor, rows.attributes.get(row));
            Some(())
        };
        let pushed = rows.sources.iter().enumerate().try_for_each(&mut push);
        pushed.filter(|()| rows.sources.len() == ids.len()).ok_or_else(|| damaged(&STREAMS))?;
        Ok(builder.finish())
    }

    /// The streams with `ids`, and perhaps their neighbours.
    pub fn run(self, ids: Range<u32>) -> Result<StreamRun> {
        let numbers = ids.start / STREAM_GROUP_ROWS..ids.end.div_ceil(STREAM_GROUP_ROWS);
        let first = numbers.start * STREAM_GROUP_ROWS;
        let groups = numbers.map(|number| self.group(number)).collect::<Result<Vec<_>>>()?;
        let streams = match &groups[..] {
            [only] => only.clone(),
            _ => Arc::new(groups.iter().flat_map(|group| group.iter().cloned()).collect()),
        };
        let is_whole = ids.end - first <= streams.len() as u32;
        is_whole.then_some(StreamRun { first, streams }).ok_or_else(|| damaged(&STREAMS))
    }

    fn group(self, number: u32) -> Result<Arc<Vec<Arc<Stream>>>> {
        self.files.cached_nth("parsed streams", number, || {
            let rows = self.group_rows(number)?;
            let sources = self.sources(&rows)?;
            let streams = rows.parse(Signal::Metrics, |id| sources.get(id))?;
            let bytes = streams.iter().map(dictionary::shared_bytes).sum();
            Ok((streams, bytes))
        })
    }

    fn group_rows(self, number: u32) -> Result<StreamRows> {
        let first = number * STREAM_GROUP_ROWS;
        StreamRows::read(self.reader, first..first.saturating_add(STREAM_GROUP_ROWS))
    }

    /// Gives a batch whose rows have the partition's stream ids just the streams that it needs.
    pub fn attach(self, mut batch: Batch) -> Result<Batch> {
        let runs = batch.stream.chunk_by(|a, b| a.abs_diff(*b) < STREAM_GROUP_ROWS);
        let (mut parts, mut indexes) = (Vec::new(), Vec::with_capacity(batch.len()));
        for ids in runs {
            let (least, most) =
                ids.iter().fold((u32::MAX, 0), |(a, b), id| (a.min(*id), b.max(*id)));
            let run = self.run(least..most.saturating_add(1))?;
            let offset = parts.len() as u32;
            parts.extend_from_slice(
                &run.streams[(least - run.first) as usize..=(most - run.first) as usize],
            );
            indexes.extend(ids.iter().map(|id| id - least + offset));
        }
        (batch.streams, batch.stream) = (Arc::new(parts), indexes);
        Ok(batch)
    }

    /// Adds a hash of each pair of a service and a descriptor, without parsing any stream.
    pub fn add_groups(self, into: &mut HashSet<u64>) -> Result<()> {
        for number in 0.. {
            let rows = self.group_rows(number)?;
            let sources = self.sources(&rows)?;
            let pairs = rows
                .descriptors
                .iter()
                .zip(rows.sources.iter().map(|id| sources.get(*id).map(|it| &it.service)));
            into.extend(pairs.map(|pair| FixedState::default().hash_one(pair)));
            if rows.sources.len() < STREAM_GROUP_ROWS as usize {
                break;
            }
        }
        Ok(())
    }
}
