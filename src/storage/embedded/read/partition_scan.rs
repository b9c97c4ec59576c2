//! Reads the rows of one partition that a selection wants.

use std::ops::Range;
use std::sync::Arc;

use super::bloom::BloomProbes;
use crate::model::rules::inference;
use crate::model::{
    Batch, Column, Columns, Deadline, Filter, IndexHint, RowFilter, Selection, Signal, Stream,
    TimeRange,
};
use crate::pressure;
use crate::storage::Options;
use crate::storage::ReadError;
use crate::storage::embedded::backend::database::Condition;
use crate::storage::embedded::disk::reach::WantedReach;
use crate::storage::embedded::index::lookup::Lookup;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::segments::Segment;
use crate::storage::embedded::partition::tables::field_of;

type Result<T> = std::result::Result<T, ReadError>;

/// Bounds one read's memory, and the time between two checks of the deadline.
const READ_BYTES_MAX: usize = 8 << 20;
/// A row's size without its texts, and the minimum that is counted for it with them.
const ROW_BYTES: usize = 32;
const ROW_BYTES_MIN_WITH_TEXT: usize = 128;
/// The most row ranges in one read. Its fixed cost equals many blocks, so it takes several.
const READ_RANGES_MAX: usize = 16;

/// The positions of the rows that one read takes.
pub type ReadRanges = Vec<Range<u32>>;

/// A block that may hold selected rows.
#[derive(Clone, Copy)]
pub struct Block {
    pub index: u32,
    /// The selected times that it may hold.
    pub times: TimeRange,
    /// The least and the greatest stream id that it may hold.
    streams: (u32, u32),
}

/// A selection, with what is worked out for it once for all partitions.
pub struct ScanPlan {
    pub selection: Selection,
    pub reach: WantedReach,
    lookup: Option<Lookup>,
    probes: BloomProbes,
    scan_only: bool,
    read_bytes: usize,
}

impl ScanPlan {
    pub fn new(selection: Selection, probes: BloomProbes, options: &Options) -> Self {
        let Options { scan_only, query_bytes, .. } = *options;
        let lookup = Lookup::of(&selection).filter(|_| !scan_only);
        // A read is held about three times over, by each thread, and no query counts it.
        let read_bytes = READ_BYTES_MAX.min(query_bytes / 32);
        let mut reach = WantedReach::default();
        for hint in selection.filter.index_hints(selection.signal) {
            match hint {
                _ if scan_only || selection.signal != Signal::Traces => {}
                IndexHint::MinEnd(least) => reach.min_end = reach.min_end.max(least),
                IndexHint::Exception(filter) => reach.thrown = Some(filter.range),
                _ => {}
            }
        }
        Self { selection, reach, lookup, probes, scan_only, read_bytes }
    }

    pub fn uses_index(&self) -> bool {
        self.lookup.is_some()
    }

    /// The `blocks` that the index does not rule out.
    pub fn candidates(&self, partition: &Partition, blocks: Range<u32>) -> Result<Vec<u32>> {
        let Some(lookup) =
            self.lookup.as_ref().filter(|_| !blocks.is_empty() && partition.has_index())
        else {
            return Ok(blocks.collect());
        };
        let Some(lookup) = self.probes.narrow(lookup, partition) else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        for Segment { blocks: own, sidecar } in partition.segments()?.iter() {
            if own.start < blocks.end && blocks.start < own.end {
                found.extend(
                    partition.suspect_on_error(sidecar.open().and_then(|it| lookup.blocks(&it)))?,
                );
            }
        }
        found.extend(partition.first_unindexed()..blocks.end);
        found.retain(|block| blocks.contains(block));
        Ok(found)
    }

    /// The `blocks` that neither the index nor the zone maps rule out, with `range` and `reach` in
    /// place of the plan's.
    pub fn blocks(
        &self,
        partition: &Partition,
        (range, reach): (TimeRange, WantedReach),
        blocks: Range<u32>,
    ) -> Result<Vec<Block>> {
        let candidates = self.candidates(partition, blocks)?;
        let has_zones = !self.scan_only && !candidates.is_empty();
        let zones = if has_zones { partition.zones()? } else { Arc::default() };
        let block = |index: u32| {
            let Some(zone) = zones.get(index as usize) else {
                return Some(Block { index, times: range, streams: (0, u32::MAX) });
            };
            let range = zone.reach.map_or(Some(range), |own| own.narrow(range, reach))?;
            Some(Block { index, times: zone.times.hull_within(range)?, streams: zone.streams })
        };
        Ok(candidates.into_iter().filter_map(block).collect())
    }
}

pub struct PartitionScan<'a> {
    pub partition: &'a Partition,
    pub blocks: Vec<Block>,
    plan: &'a ScanPlan,
    range: TimeRange,
    /// The partition's streams, and what the filter makes of them. Without this, each batch comes
    /// with its own streams, and is filtered once it has been read.
    streams: Option<FilteredStreams<'a>>,
}

struct FilteredStreams<'a> {
    all: Arc<Vec<Arc<Stream>>>,
    /// For each stream, the checks left for its rows, or `None` if none can match.
    filters: Vec<Option<RowFilter<'a>>>,
    /// The streams that may match.
    wanted: Vec<u32>,
    /// The columns that `filters` read.
    columns: Columns,
}

impl<'a> FilteredStreams<'a> {
    fn of(partition: &Partition, filter: &'a Filter) -> Result<Self> {
        let all = pressure::in_turn(|| partition.streams())?;
        let filters = Vec::from_iter(all.iter().map(|stream| filter.for_stream(stream)));
        let columns = filters.iter().flatten().fold(Columns::NONE, |all, it| all | it.columns());
        let wanted = (0..).zip(&filters).filter_map(|(id, it)| it.as_ref().map(|_| id)).collect();
        Ok(Self { all, filters, wanted, columns })
    }
}

impl<'a> PartitionScan<'a> {
    /// Plans a scan of the whole partition. Gives `None` if no row can match.
    pub fn of(partition: &'a Partition, plan: &'a ScanPlan) -> Result<Option<Self>> {
        Self::of_part(partition, plan, plan.selection.range, 0..partition.manifest.blocks())
    }

    /// Plans a scan of some blocks only, with `range` in place of the selection's.
    ///
    /// It probes the index, then checks the zone maps, then the streams: the cheapest comes first.
    pub fn of_part(
        partition: &'a Partition,
        plan: &'a ScanPlan,
        range: TimeRange,
        blocks: Range<u32>,
    ) -> Result<Option<Self>> {
        Self::of_blocks(
            partition,
            plan,
            range,
            plan.blocks(partition, (range, plan.reach), blocks)?,
        )
    }

    /// Plans a scan of what [`ScanPlan::blocks`] has left.
    pub fn of_blocks(
        partition: &'a Partition,
        plan: &'a ScanPlan,
        range: TimeRange,
        mut blocks: Vec<Block>,
    ) -> Result<Option<Self>> {
        let Some(hull) = blocks.iter().map(|block| block.times).reduce(TimeRange::hull) else {
            return Ok(None);
        };
        let range = if plan.reach.thrown.is_some() { hull } else { range };
        // Sealed points may have too many streams to hold, and inference changes stale rows' streams.
        let streams = (partition.is_inferred() && partition.points().is_none())
            .then(|| FilteredStreams::of(partition, &plan.selection.filter))
            .transpose()?;
        if let Some(FilteredStreams { wanted, .. }) = &streams {
            blocks.retain(|Block { streams: (least, most), .. }| {
                wanted.get(wanted.partition_point(|id| id < least)).is_some_and(|id| id <= most)
            });
        }
        Ok((!blocks.is_empty()).then_some(Self { partition, blocks, plan, range, streams }))
    }

    /// The columns that are read to apply the filter.
    fn filter_columns(&self) -> Columns {
        match &self.streams {
            Some(streams) => streams.columns,
            None if self.partition.is_inferred() => self.plan.selection.filter.columns(),
            None => Columns::ALL,
        }
    }

    /// Groups `blocks`, which ascend, into reads. A block of wide rows takes several.
    pub fn runs(
        &self,
        blocks: impl IntoIterator<Item = u32>,
        columns: Columns,
    ) -> Result<Vec<ReadRanges>> {
        let (Self { partition, plan, .. }, mut runs) = (self, Vec::<ReadRanges>::new());
        let columns = columns | self.filter_columns();
        let texts = [Column::Body, Column::Attributes, Column::Details];
        let (widths, row_bytes_min) = match texts.into_iter().any(|it| columns.contains(it)) {
            true => (partition.widths()?, ROW_BYTES_MIN_WITH_TEXT),
            false => (Arc::default(), ROW_BYTES),
        };
        let unindexed = partition.first_unindexed().saturating_mul(partition.manifest.block_rows);
        let blocks = blocks.into_iter().map(|it| partition.manifest.positions_of(it..it + 1));
        let mut run_bytes = 0;
        for (piece, text_bytes) in blocks.flat_map(|block| widths.cut(block, plan.read_bytes)) {
            let bytes = (piece.len() * ROW_BYTES + text_bytes).max(piece.len() * row_bytes_min);
            run_bytes += bytes;
            let fits =
                |run: &&mut ReadRanges| run.len() < READ_RANGES_MAX && run_bytes <= plan.read_bytes;
            // Unindexed blocks are read apart, as they come from memory.
            let is_alike =
                |run: &&mut ReadRanges| piece.start < unindexed || unindexed <= run[0].start;
            match runs.last_mut().filter(fits).filter(is_alike) {
                Some(run) => match run.last_mut().filter(|range| range.end == piece.start) {
                    Some(range) => range.end = piece.end,
                    None => run.push(piece),
                },
                None => {
                    runs.push(vec![piece]);
                    run_bytes = bytes;
                }
            }
        }
        Ok(runs)
    }

    /// All the selected rows, in order of position.
    pub fn batches(
        &self,
        columns: Columns,
        deadline: &Deadline,
    ) -> impl Iterator<Item = Result<Batch>> {
        let (runs, error) = match self.runs(self.blocks.iter().map(|block| block.index), columns) {
            Ok(runs) => (runs, None),
            Err(error) => (Vec::new(), Some(Err(error))),
        };
        let batches = runs.into_iter().map(move |run| {
            deadline.check()?;
            self.read(&run, columns, self.range)
        });
        batches.filter(|batch| !batch.as_ref().is_ok_and(Batch::is_empty)).chain(error)
    }

    /// The selected rows of `run` that lie in `range`, with just these `columns`.
    pub fn read(&self, run: &ReadRanges, columns: Columns, range: TimeRange) -> Result<Batch> {
        pressure::in_turn(|| self.select(run.clone(), columns, range))
    }

    fn select(&self, positions: ReadRanges, columns: Columns, range: TimeRange) -> Result<Batch> {
        let (wanted_columns, columns) = (columns, columns | self.filter_columns());
        let Self { partition, plan, .. } = self;
        let mut batch;
        let rows: Vec<u32> = if let Some(streams @ FilteredStreams { all, filters, .. }) =
            &self.streams
        {
            let in_memory =
                (!plan.scan_only).then(|| partition.read_unindexed(all, columns, &positions));
            batch = match in_memory.flatten() {
                Some(batch) => batch,
                None => partition.read(all, columns, positions, self.conditions(streams, range))?,
            };
            let matches = |row: &u32| {
                let row = *row as usize;
                let filter = filters[batch.stream[row] as usize].as_ref();
                range.contains(batch.time[row]) && filter.is_some_and(|f| f.matches(&batch, row))
            };
            (0..batch.len() as u32).filter(matches).collect()
        } else {
            batch = partition.read_with_streams(columns, positions, range)?;
            if !partition.is_inferred() {
                inference::apply_but_for_times(partition.signal, &mut batch);
            }
            let rows = plan.selection.filter.rows_in(&batch);
            rows.filter(|row| range.contains(batch.time[*row])).map(|row| row as u32).collect()
        };
        batch.keep_columns(wanted_columns);
        Ok(if rows.len() == batch.len() { batch } else { batch.take(&rows) })
    }

    /// The conditions to push down: those that cost the database less than returning the rows.
    fn conditions<'s>(&self, streams: &'s FilteredStreams, range: TimeRange) -> Vec<Condition<'s>> {
        let mut conditions = Vec::new();
        let times = self.partition.manifest.times.hull_within(TimeRange::ALL);
        if times.is_some_and(|times| !range.covers(times)) {
            conditions.push(Condition::Within(field_of(Column::Time), range));
        }
        if streams.wanted.len() <= streams.all.len() / 2 {
            conditions.push(Condition::AmongIndexes(field_of(Column::Stream), &streams.wanted));
        }
        if let Some(ids) = self.plan.selection.filter.named_traces() {
            let ids = ids.iter().copied().collect();
            conditions.push(Condition::AmongTraceIds(field_of(Column::TraceId), ids));
        }
        conditions
    }
}
