//! A head's derived data, and the rows that wait for it.
//!
//! A commit only copies its rows here. A background job turns each full run of blocks into a
//! segment. Until then no index or rollup covers the rows, so nearly every query reads them, and a
//! copy from here takes a fraction of the time of a read from the database.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::segments::{Segment, SegmentBuilder};
use crate::model::{Batch, Columns, RowId, Signal};
use crate::storage::StorageError;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::disk::sidecar::SidecarWriter;
use crate::storage::embedded::index::widths::{self, Widths};
use crate::storage::embedded::index::zones;

/// The blocks in a segment. Fewer would give each query more segments to visit, and more would give
/// it more rows to read.
const SEGMENT_BLOCKS: usize = 4;
/// The most segments that may wait for the background job. Past that, whoever adds rows builds one.
const BACKLOG_MAX: usize = 2;

/// A head's segments and unindexed rows. The writer and all snapshots share it, so it may be ahead
/// of a query's snapshot.
pub struct HeadIndex {
    signal: Signal,
    block_rows: usize,
    /// The segment builder. Neither commits nor queries wait for this lock.
    builder: Mutex<SegmentBuilder>,
    state: RwLock<IndexState>,
}

#[derive(Default)]
struct IndexState {
    segments: Arc<Vec<Segment>>,
    /// The rows of those segments, if they are points. Queries and sealing both take points by
    /// series, and reading them back from the database would cost more than all the rest.
    kept: Vec<Arc<Batch>>,
    /// The rows of the next segments, oldest first.
    backlog: VecDeque<Arc<Batch>>,
    /// The newest rows, which do not yet fill a segment.
    filling: Batch,
    /// An emptied batch, whose memory the next one reuses.
    spare: Batch,
    /// The widths of all the head's rows.
    widths: Arc<Widths>,
}

impl HeadIndex {
    pub fn new(signal: Signal, block_rows: u32) -> Self {
        let builder = Mutex::new(SegmentBuilder::new(signal, block_rows));
        Self { signal, block_rows: block_rows as usize, builder, state: RwLock::default() }
    }

    /// Appends `rows`, which have their ids and the partition's streams. One thread may call this.
    pub fn add(&self, rows: &Batch) {
        let (segment_rows, filled) =
            (SEGMENT_BLOCKS * self.block_rows, self.state.read().filling.len());
        for (_, part) in zones::blocks(segment_rows, filled, rows.len()) {
            let mut state = self.state.write();
            Arc::make_mut(&mut state.widths).add(rows, part.clone());
            state.filling.streams = rows.streams.clone();
            state.filling.append_rows(rows, part, |stream| stream);
            if state.filling.len() == segment_rows {
                state.queue_filling();
            }
            drop(state);
            if self.backlog() > BACKLOG_MAX {
                self.build_segment();
            }
        }
    }

    /// How many segments wait to be built.
    pub fn backlog(&self) -> usize {
        self.state.read().backlog.len()
    }

    /// Builds the next segment, if its rows are all there. Gives whether it did.
    pub fn build_segment(&self) -> bool {
        let mut builder = self.builder.lock();
        let Some(rows) = self.state.read().backlog.front().cloned() else { return false };
        builder.add(&rows);
        let mut state = self.state.write();
        state.backlog.pop_front();
        state.segments = builder.segments.clone();
        state.kept.extend((self.signal == Signal::Metrics).then(|| rows.clone()));
        state.spare = Arc::into_inner(rows).unwrap_or_default();
        state.spare.clear();
        true
    }

    /// The segments that cover no more than the head's first `rows` rows.
    pub fn segments_within(&self, rows: u32) -> Arc<Vec<Segment>> {
        let (mut segments, blocks) =
            (self.state.read().segments.clone(), rows / self.block_rows as u32);
        if segments.last().is_some_and(|last| last.blocks.end > blocks) {
            Arc::make_mut(&mut segments).retain(|segment| segment.blocks.end <= blocks);
        }
        segments
    }

    pub fn widths(&self) -> Arc<Widths> {
        self.state.read().widths.clone()
    }

    /// Copies the rows with `ids`, without their streams, unless one of them is no longer in memory.
    pub fn copy(&self, ids: impl Iterator<Item = Range<RowId>>, columns: Columns) -> Option<Batch> {
        let (state, mut copy, mut wanted) = (self.state.read(), Batch::default(), 0);
        for ids in ids {
            wanted += (ids.end - ids.start) as usize;
            let full = state.kept.iter().chain(&state.backlog);
            for rows in full.map(|rows| &**rows).chain([&state.filling]) {
                let [start, end] =
                    [ids.start, ids.end].map(|id| rows.id.partition_point(|own| *own < id));
                copy.append_columns(rows, start..end, columns, |stream| stream);
            }
        }
        (copy.len() == wanted).then_some(copy)
    }

    /// All of a head's points, in batches of one length but for the last.
    pub fn points(&self) -> Vec<Arc<Batch>> {
        let state = self.state.read();
        state
            .kept
            .iter()
            .chain(&state.backlog)
            .cloned()
            .chain([state.filling.clone().into()])
            .collect()
    }

    /// Joins all the segments into a sealed partition's derived data. No row may follow.
    pub fn finish(&self, manifest: &Manifest) -> Result<SidecarWriter, StorageError> {
        self.state.write().queue_filling();
        while self.build_segment() {}
        // A slow query would otherwise keep this memory.
        self.state.write().spare = Batch::default();
        let mut sidecar = self.builder.lock().join(manifest)?;
        sidecar.add(widths::SECTION.to_owned(), &*self.widths());
        Ok(sidecar)
    }
}

impl IndexState {
    fn queue_filling(&mut self) {
        let rows = mem::replace(&mut self.filling, mem::take(&mut self.spare));
        self.backlog.extend((!rows.is_empty()).then(|| Arc::new(rows)));
    }
}
