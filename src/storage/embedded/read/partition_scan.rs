//! Reads the rows of one partition that a selection wants.

use std::ops::Range;
use std::sync::Arc;

use super::Result;
use super::plan::{Candidate, ScanPlan};
use crate::model::rules::inference;
use crate::model::{Batch, Column, Columns, Deadline, TimeRange};
use crate::pressure;
use crate::storage::StorageError;
use crate::storage::blocks::{self, Block, Classes, PlainBlock};
use crate::storage::embedded::backend::database::Condition;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::columns::PackedRows;
use crate::storage::embedded::partition::tables::field_of;

/// A row's size without its texts, and the minimum that is counted for it with them.
const ROW_BYTES: usize = 32;
const ROW_BYTES_MIN_WITH_TEXT: usize = 128;
/// The most row ranges in one read. Its fixed cost equals many blocks, so it takes several.
const READ_RANGES_MAX: usize = 16;

/// The positions of the rows that one read takes.
pub type ReadRanges = Vec<Range<u32>>;

/// Takes a block, and those of its rows that are selected.
pub type BlockVisitor<'a> =
    &'a mut dyn FnMut(&dyn Block, Vec<u32>) -> std::result::Result<(), StorageError>;

/// Takes a block and its selected rows, and gives those that are needed.
pub type RowPicker<'a> =
    &'a dyn Fn(&dyn Block, Vec<u32>) -> std::result::Result<Vec<u32>, StorageError>;

#[derive(Clone)]
pub struct PartitionScan<'a> {
    pub partition: &'a Partition,
    pub blocks: Vec<Candidate>,
    /// The [classes](ScanPlan::classify) of the partition's streams. Without them, each batch comes
    /// with its own streams, and is filtered once it has been read.
    pub classes: Option<Arc<Classes<'a>>>,
    plan: &'a ScanPlan,
    range: TimeRange,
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
        mut blocks: Vec<Candidate>,
    ) -> Result<Option<Self>> {
        let classes = plan.classify(partition, &mut blocks)?.map(Arc::new);
        let hull = blocks.iter().map(|block| block.times).reduce(TimeRange::hull);
        let range = hull.map(|hull| if plan.reach.thrown.is_some() { hull } else { range });
        Ok(range.map(|range| Self { partition, blocks, classes, plan, range }))
    }

    /// Narrows the scan to a part of its range.
    pub fn narrowed_to(&self, range: TimeRange) -> Result<Self> {
        let indexes = Vec::from_iter(self.blocks.iter().map(|block| block.index));
        let blocks = self.plan.within(self.partition, (range, self.plan.reach), &indexes)?;
        Ok(Self { blocks, range, ..self.clone() })
    }

    /// The columns that are read to apply the filter.
    fn filter_columns(&self) -> Columns {
        match &self.classes {
            Some(classes) => classes.columns(),
            None if self.partition.is_current() => self.plan.selection.filter.columns(),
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
            self.read(&run, (columns, self.range), &|_, rows| Ok(rows))
        });
        batches.filter(|batch| !batch.as_ref().is_ok_and(Batch::is_empty)).chain(error)
    }

    /// Visits each block that has selected rows, and calls `between` after each read. It needs classes.
    pub fn for_each_block<S>(
        &self,
        (columns, state): (Columns, &mut S),
        visit: impl Fn(&mut S, &dyn Block, Vec<u32>) -> std::result::Result<(), StorageError>,
        between: impl Fn(&mut S) -> Result<()>,
    ) -> Result<()> {
        let Some(classes) = self.classes.as_deref().filter(|_| !self.blocks.is_empty()) else {
            return Ok(());
        };
        let packed = self.partition.packed()?;
        for run in self.runs(self.blocks.iter().map(|block| block.index), columns)? {
            let visit: BlockVisitor = &mut |block, rows| visit(state, block, rows);
            pressure::in_turn(|| {
                self.visit((classes, packed.as_ref()), &run, (columns, self.range), visit)
            })?;
            between(state)?;
        }
        Ok(())
    }

    /// The selected rows of `run` that lie in `range`, with just these `columns`. Of each block's,
    /// those that `pick` leaves out may be left out, and are then never unpacked.
    pub fn read(
        &self,
        run: &ReadRanges,
        (columns, range): (Columns, TimeRange),
        pick: RowPicker,
    ) -> Result<Batch> {
        pressure::in_turn(|| {
            let Some(classes) = &self.classes else {
                return self.read_unclassified(run, columns, range);
            };
            let (packed, mut all) = (self.partition.packed()?, Batch::default());
            self.visit((classes, packed.as_ref()), run, (columns, range), &mut |block, rows| {
                let rows = block.batch(columns, &pick(block, rows)?)?;
                if all.is_empty() {
                    all = rows
                } else {
                    all.append(&rows, |stream| stream)
                }
                Ok(())
            })?;
            classes.table.attach(&mut all);
            Ok(all)
        })
    }

    fn visit(
        &self,
        (classes, packed): (&Classes, Option<&PackedRows>),
        run: &ReadRanges,
        (columns, range): (Columns, TimeRange),
        visit: BlockVisitor,
    ) -> Result<()> {
        let mut select =
            |block: &dyn Block, within| match blocks::select(block, classes, (within, range))? {
                rows if rows.is_empty() => Ok(()),
                rows => visit(block, rows),
            };
        let (partition, columns) = (self.partition, columns | classes.columns());
        let outcome = if let Some(packed) = packed {
            packed.groups(run, Some(classes)).try_for_each(|(group, within)| select(&group, within))
        } else {
            let rows = match partition.read_unindexed(columns, run) {
                Some(rows) => rows,
                None => {
                    let wanted = classes.wanted_streams();
                    partition.read_plain(
                        columns,
                        run.clone(),
                        self.conditions((&wanted, classes.table.len()), range),
                    )?
                }
            };
            PlainBlock::new(rows, classes).and_then(|block| select(&block, 0..u32::MAX))
        };
        Ok(partition.suspect_on_error(outcome)?)
    }

    fn read_unclassified(
        &self,
        run: &ReadRanges,
        columns: Columns,
        range: TimeRange,
    ) -> Result<Batch> {
        let Self { partition, plan, .. } = self;
        let mut batch =
            partition.read_with_streams(columns | self.filter_columns(), run.clone(), range)?;
        if !partition.is_inferred() {
            inference::apply_but_for_times(partition.signal, &mut batch);
        }
        for erasure in &partition.erasures {
            erasure.edit.apply(partition.signal, &mut batch, |_| true);
        }
        let rows =
            plan.selection.filter.rows_in(&batch).filter(|row| range.contains(batch.time[*row]));
        let rows = Vec::from_iter(rows.map(|row| row as u32));
        batch.keep_columns(columns);
        Ok(if rows.len() == batch.len() { batch } else { batch.take(&rows) })
    }

    /// The conditions to push down: those that cost the database less than returning the rows.
    fn conditions<'s>(
        &self,
        (wanted, streams): (&'s [u32], usize),
        range: TimeRange,
    ) -> Vec<Condition<'s>> {
        let mut conditions = Vec::new();
        let times = self.partition.manifest.times.hull_within(TimeRange::ALL);
        if times.is_some_and(|times| !range.covers(times)) {
            conditions.push(Condition::Within(field_of(Column::Time), range));
        }
        if wanted.len() <= streams / 2 {
            conditions.push(Condition::AmongIndexes(field_of(Column::Stream), wanted));
        }
        if let Some(ids) = self.plan.selection.filter.named_traces() {
            let ids = ids.iter().copied().collect();
            conditions.push(Condition::AmongTraceIds(field_of(Column::TraceId), ids));
        }
        conditions
    }
}
