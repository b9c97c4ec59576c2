//! Reads the rows of one partition that a selection wants.

use std::ops::Range;
use std::sync::Arc;

use super::Result;
use crate::model::{
    Batch, Column, Columns, Deadline, Filter, RowFilter, Selection, Stream, TimeRange,
};
use crate::storage::partitioned::database::Condition;
use crate::storage::partitioned::partition::Partition;
use crate::storage::partitioned::tables::field_of;
use crate::storage::partitioned::zones::Zone;

/// Bounds one read's memory, and the time between two looks at the deadline.
const READ_ROWS_MAX: u32 = 1 << 16;
/// A longer list costs the database more to parse than it saves.
const CONDITION_VALUES_MAX: usize = 2048;

/// A block that may hold selected rows.
#[derive(Clone, Copy)]
pub struct Block {
    pub index: u32,
    /// The selected times that it may hold.
    pub times: TimeRange,
}

pub struct Reading<'a> {
    pub partition: &'a Partition,
    pub blocks: Vec<Block>,
    selection: &'a Selection,
    streams: Arc<Vec<Arc<Stream>>>,
    /// By stream.
    filters: Vec<Option<RowFilter<'a>>>,
    /// The streams that may match.
    wanted: Vec<u32>,
}

impl<'a> Reading<'a> {
    /// Gives `None` if no row can match.
    pub fn plan(partition: &'a Partition, selection: &'a Selection) -> Result<Option<Self>> {
        let zones = partition.zones()?;
        let block = |(index, zone): (u32, &Zone)| {
            Some(Block { index, times: zone.times.hull_within(selection.range)? })
        };
        let mut blocks: Vec<_> = (0..).zip(zones.iter()).filter_map(block).collect();
        if blocks.is_empty() {
            return Ok(None);
        }
        let streams = partition.streams()?;
        let filters = Vec::from_iter(streams.iter().map(|s| selection.filter.for_stream(s)));
        let wanted: Vec<u32> =
            (0..).zip(&filters).filter_map(|(id, f)| f.as_ref().map(|_| id)).collect();
        blocks.retain(|block| {
            let (least, most) = zones[block.index as usize].streams;
            wanted.get(wanted.partition_point(|id| *id < least)).is_some_and(|id| *id <= most)
        });
        let reading = Self { partition, blocks, selection, streams, filters, wanted };
        Ok((!reading.blocks.is_empty()).then_some(reading))
    }

    /// Joins neighbours among `blocks`, which ascend, into runs that one read may take.
    pub fn runs(&self, blocks: impl IntoIterator<Item = u32>) -> Vec<Range<u32>> {
        let blocks_max = READ_ROWS_MAX / self.partition.manifest.block_rows;
        let mut runs: Vec<Range<u32>> = Vec::new();
        for block in blocks {
            match runs.last_mut() {
                Some(run) if run.end == block && block - run.start < blocks_max => run.end += 1,
                _ => runs.push(block..block + 1),
            }
        }
        runs
    }

    /// All the selected rows, in order of position.
    pub fn batches(
        &self,
        columns: Columns,
        deadline: &Deadline,
    ) -> impl Iterator<Item = Result<Batch>> {
        let runs = self.runs(self.blocks.iter().map(|block| block.index)).into_iter();
        let batches = runs.map(move |run| {
            deadline.check()?;
            self.read(run, columns, self.selection.range)
        });
        batches.filter(|batch| !batch.as_ref().is_ok_and(Batch::is_empty))
    }

    /// The selected rows of `blocks` that lie in `range`, which the selection's must cover.
    pub fn read(&self, blocks: Range<u32>, columns: Columns, range: TimeRange) -> Result<Batch> {
        let per_row = self.filters.iter().flatten().any(|filter| !filter.is_trivial());
        let columns = if per_row { columns | self.selection.filter.columns() } else { columns };
        let positions = self.partition.manifest.positions_of(blocks);
        let batch =
            self.partition.read(&self.streams, columns, positions, self.conditions(range))?;
        let matches = |row: &u32| {
            let row = *row as usize;
            let filter = self.filters[batch.stream[row] as usize].as_ref();
            range.contains(batch.time[row]) && filter.is_some_and(|f| f.matches(&batch, row))
        };
        let rows: Vec<u32> = (0..batch.len() as u32).filter(matches).collect();
        Ok(if rows.len() == batch.len() { batch } else { batch.take(&rows) })
    }

    /// What the database can check more cheaply than it can hand rows over.
    fn conditions(&self, range: TimeRange) -> Vec<Condition<'_>> {
        let mut conditions = Vec::new();
        let times = self.partition.manifest.times.hull_within(TimeRange::ALL);
        if times.is_some_and(|times| !range.covers(times)) {
            conditions.push(Condition::Within(field_of(Column::Time), range));
        }
        if self.wanted.len() <= CONDITION_VALUES_MAX.min(self.streams.len() / 2) {
            conditions.push(Condition::AmongIndexes(field_of(Column::Stream), &self.wanted));
        }
        for filter in self.selection.filter.conjuncts() {
            if let Filter::TraceIds(ids) = filter
                && (1..=CONDITION_VALUES_MAX).contains(&ids.len())
            {
                conditions.push(Condition::AmongTraceIds(field_of(Column::TraceId), ids));
            }
        }
        conditions
    }
}
