//! Consecutive commits, apart from any partition, and the frames in which they travel.
//!
//! A frame is a partition's four tables in postcard, so it needs no second mapping of the model.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{Read as _, Write as _};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{Batch, Columns, RowId, Signal, Texts, TimeRange, TraceId};
use crate::storage::embedded::backend::database::{
    Append, FieldType, Read, Reader, Rows, Slice, Values,
};
use crate::storage::embedded::disk::manifest::Commit;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::tables::{self, MetadataRows};
use crate::storage::identity::FORMAT;
use crate::storage::{Frame, StorageError};

/// A frame ends with the commit that takes its columns past this.
const FRAME_BYTES: usize = 8 << 20;
/// The most that a frame may inflate to. It is far above any commit, and keeps a forged frame from
/// taking all memory.
const INFLATED_BYTES_MAX: u64 = 4 << 30;
const ZSTD_LEVEL: i32 = 1;

pub struct Commits {
    pub signal: Signal,
    /// The commits, in order. There is at least one, and the first starts at the first row.
    pub list: Vec<Commit>,
    /// The rows, without their ids.
    pub rows: Batch,
}

/// One column in a frame. The order of the variants is part of the format.
#[derive(Serialize, Deserialize)]
enum FrameColumn<'a> {
    Indexes(Cow<'a, [u32]>),
    Integers(Cow<'a, [i64]>),
    Doubles(Cow<'a, [f64]>),
    TraceIds(Vec<[u8; 16]>),
    Texts(#[serde(borrow)] Vec<&'a str>),
}

/// Columns by their table's name and their own. In a frame, the format's number comes before them.
#[derive(Serialize, Deserialize)]
struct Tables<'a>(#[serde(borrow)] BTreeMap<&'a str, BTreeMap<&'a str, FrameColumn<'a>>>);

impl Commits {
    /// Reads a frame's worth of a head's commits, starting at `from`, which must be before the
    /// head's end.
    pub fn of_head(head: &Partition, from: RowId) -> Result<Self, StorageError> {
        let (held, manifest) = (head.manifest.row_ids(), &head.manifest);
        let from = from.max(held.start);
        let row_bytes = (manifest.bytes - manifest.stream_bytes) / manifest.rows.max(1) as usize;
        let enough = from + (FRAME_BYTES / row_bytes.max(1)).max(1) as RowId;
        // The reader also sees commits that came after the snapshot.
        let list = tables::read_commits(&*head.reader)?;
        let starts = list.iter().map(|commit| commit.first_row);
        let end = starts.filter(|start| *start >= enough).fold(held.end, RowId::min);

        let positions = (from - held.start) as u32..(end - held.start) as u32;
        let mut rows = head.read(&head.streams()?, Columns::ALL, vec![positions])?;
        rows.id.clear();
        let list = within(&list, &(from..end));
        Self { signal: head.signal, list, rows: Batch::concat([&rows]) }.checked(&(from..end))
    }

    pub fn ids(&self) -> Range<RowId> {
        let start = self.list.first().map_or(0, |first| first.first_row);
        start..start.saturating_add(self.rows.len() as RowId)
    }

    /// Copies the rows `ids`, which must all be here, with their commits.
    pub fn slice(&self, ids: &Range<RowId>) -> Self {
        let [start, end] = [ids.start, ids.end].map(|id| (id - self.ids().start) as usize);
        let mut rows = Batch { streams: self.rows.streams.clone(), ..Batch::default() };
        rows.append_rows(&self.rows, start..end, |stream| stream);
        Self { signal: self.signal, list: within(&self.list, ids), rows: Batch::concat([&rows]) }
    }

    pub fn to_frame(&self) -> Result<Frame, StorageError> {
        let mut entries = MetadataRows::default();
        Dictionary::of(&self.rows.streams, &mut entries);
        self.list.iter().for_each(|commit| entries.push_commit(*commit, &[]));
        let appends = entries.with_rows(self.signal, &self.rows);
        let tables = appends.iter().map(|Append { table, columns, .. }| {
            // The added columns come last, and serve only the store that wrote them.
            let fields = table.fields.iter().take_while(|field| field.kind != FieldType::AddedText);
            let names = fields.map(|field| field.name);
            (table.name, names.zip(columns.iter().copied().map(FrameColumn::from)).collect())
        });
        let plain =
            postcard::to_stdvec(&(FORMAT, Tables(tables.collect()))).map_err(StorageError::new)?;
        let compress = || {
            let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.set_pledged_src_size(Some(plain.len() as u64))?;
            encoder.write_all(&plain)?;
            encoder.finish()
        };
        let last_arrival = self.list.last().map_or(0, |last| last.arrival);
        Ok(Frame {
            ids: self.ids(),
            last_arrival,
            bytes: compress().map_err(StorageError::new)?.into(),
        })
    }

    /// Decodes a frame. Fails unless it is sound, and holds the rows that its header names.
    pub fn of_frame(signal: Signal, frame: &Frame) -> Result<Self, StorageError> {
        let mut plain = Vec::new();
        let decoder = zstd::Decoder::new(&frame.bytes[..]).map_err(StorageError::new)?;
        decoder.take(INFLATED_BYTES_MAX).read_to_end(&mut plain).map_err(StorageError::new)?;
        let (format, plain): (u32, _) =
            postcard::take_from_bytes(&plain).map_err(StorageError::new)?;
        if format > FORMAT {
            return Err(StorageError::new(format!(
                "it has format {format}, which this version does not read"
            )));
        }
        let tables: Tables = postcard::from_bytes(plain).map_err(StorageError::new)?;
        let streams = tables::read_streams(&tables, signal)?.into();
        let columns = tables::read_all(&tables, tables::rows(signal))?;
        let rows = Rows { positions: Vec::new(), columns };
        let rows = tables::with_streams(tables::batch(rows, signal.columns(), 0)?, &streams)?;
        Self { signal, list: tables::read_commits(&tables)?, rows }.checked(&frame.ids)
    }

    fn checked(self, ids: &Range<RowId>) -> Result<Self, StorageError> {
        let is_sound = self.ids() == *ids
            && self.list.is_sorted_by(|a, b| a.first_row < b.first_row)
            && self.list.last().is_some_and(|last| last.first_row < ids.end)
            && self.rows.time.iter().all(|time| TimeRange::ALL.contains(*time));
        let wrong =
            || StorageError::new(format!("it does not hold rows {} to {}", ids.start, ids.end));
        is_sound.then_some(self).ok_or_else(wrong)
    }
}

/// The commits of `ids`. The first is cut to start where they do.
fn within(list: &[Commit], ids: &Range<RowId>) -> Vec<Commit> {
    let first = list.partition_point(|commit| commit.first_row <= ids.start).saturating_sub(1);
    let cut = |commit: &Commit| Commit { first_row: commit.first_row.max(ids.start), ..*commit };
    list[first..].iter().take_while(|commit| commit.first_row < ids.end).map(cut).collect()
}

impl<'a> From<Slice<'a>> for FrameColumn<'a> {
    fn from(slice: Slice<'a>) -> Self {
        match slice {
            Slice::Indexes(values) => Self::Indexes(values.into()),
            Slice::Integers(values) => Self::Integers(values.into()),
            Slice::Doubles(values) => Self::Doubles(values.into()),
            Slice::TraceIds(ids) => Self::TraceIds(ids.iter().map(|id| id.0).collect()),
            Slice::Texts(texts) => Self::Texts(texts.iter().collect()),
            Slice::Blobs(_) => unreachable!("a head has no blobs"),
        }
    }
}

impl FrameColumn<'_> {
    /// Converts the column, and gives its length too.
    fn values(&self) -> (Values, usize) {
        match self {
            Self::Indexes(values) => (Values::Indexes(values.to_vec()), values.len()),
            Self::Integers(values) => (Values::Integers(values.to_vec()), values.len()),
            Self::Doubles(values) => (Values::Doubles(values.to_vec()), values.len()),
            Self::TraceIds(ids) => {
                (Values::TraceIds(ids.iter().copied().map(TraceId).collect()), ids.len())
            }
            Self::Texts(values) => {
                let mut texts = Texts::default();
                values.iter().for_each(|text| texts.push(text));
                (Values::Texts(texts), values.len())
            }
        }
    }
}

impl Reader for Tables<'_> {
    /// Gives the whole table, without positions.
    fn read(&self, Read { table, fields, .. }: &Read) -> Result<Rows, StorageError> {
        let stored = fields.iter().filter_map(|field| self.0.get(table.name)?.get(field.name));
        let (columns, lengths): (Vec<_>, Vec<_>) = stored.map(FrameColumn::values).unzip();
        match columns.len() == fields.len() && lengths.is_sorted_by(|a, b| a == b) {
            true => Ok(Rows { positions: Vec::new(), columns }),
            false => Err(tables::damaged(table)),
        }
    }
}
