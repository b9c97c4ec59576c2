//! Aggregates from summaries where they serve, and from rows for the rest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use super::reading::{Plan, Reading};
use super::{Query, Result};
use crate::model::{
    Aggregate, Aggregation, Cell, Exception, Filter, Group, Measure, RowId, Selection, TimeRange,
};
use crate::storage::partitioned::derived::summary::Kind;
use crate::storage::partitioned::partition::Partition;
use crate::storage::tally::Tally;

/// A part of an aggregation that one section of a summary may answer.
pub struct Part {
    /// Empty, unless the summary has a section for each metric.
    pub metric: String,
    pub plan: Plan,
}

impl Query<'_> {
    pub fn aggregate(&self, aggregation: &Aggregation) -> Result<Aggregate> {
        let kind = Kind::serving(aggregation).filter(|_| !self.options.scan_only);
        let filter =
            aggregation.selection.filter.clone().and(Tally::measurable(aggregation.measure));
        let selection = Selection { filter, ..aggregation.selection };
        let part = |metric: &String| {
            let filter = selection.filter.clone().and(Filter::Metrics([metric.clone()].into()));
            Part { metric: metric.clone(), plan: self.plan(Selection { filter, ..selection }) }
        };
        let whole = Part { metric: String::new(), plan: self.plan(selection.clone()) };
        let metrics = kind.and(selection.filter.metrics());
        let by_metric: Option<Vec<_>> = metrics.map(|names| names.into_iter().map(part).collect());
        let parts = by_metric.as_deref().unwrap_or(std::slice::from_ref(&whole));

        if aggregation.measure == Measure::Increase {
            return self.increases(aggregation, parts, kind.is_some());
        }
        let bytes = AtomicUsize::new(0);
        let partitions = self.partitions_in(selection.range);
        let tallies = self.fold(
            &partitions,
            || Tally::new(aggregation),
            |tally, partition| {
                let mut rest = 0..partition.manifest.blocks();
                if let Some(kind) = kind {
                    self.add_segments(kind, parts, partition, (tally, &bytes))?;
                    rest.start = partition.first_undigested();
                }
                self.add_rows(partition, &whole.plan, selection.range, rest, (tally, &bytes))
            },
        )?;
        let mut aggregate = Aggregate::new();
        tallies.into_iter().for_each(|mut tally| tally.merge_into(&mut aggregate));
        if aggregation.measure == Measure::Exceptions && aggregation.step.is_none() {
            self.find_examples(&whole.plan, &mut aggregate)?;
        }
        Ok(aggregate)
    }

    /// Adds all that a partition has digested.
    fn add_segments(
        &self,
        kind: &Kind,
        parts: &[Part],
        partition: &Partition,
        (tally, bytes): (&mut Tally, &AtomicUsize),
    ) -> Result<()> {
        let segments = partition.segments()?;
        for (segment, part) in segments.iter().flat_map(|s| parts.iter().map(move |part| (s, part)))
        {
            let mut leftovers = vec![part.plan.selection.range];
            let resolved =
                kind.resolve(&segment.sidecar, &kind.section(&part.metric), &tally.aggregation);
            if let Some(resolved) = partition.blame(resolved)? {
                partition.blame(resolved.add_to(tally))?;
                leftovers = resolved.leftovers;
            }
            for range in leftovers {
                self.add_rows(
                    partition,
                    &part.plan,
                    range,
                    segment.blocks.clone(),
                    (tally, bytes),
                )?;
            }
        }
        self.share.hold(tally.add_growth_to(bytes))
    }

    fn add_rows(
        &self,
        partition: &Partition,
        plan: &Plan,
        range: TimeRange,
        blocks: Range<u32>,
        (tally, bytes): (&mut Tally, &AtomicUsize),
    ) -> Result<()> {
        let Some(reading) = Reading::of_part(partition, plan, range, blocks)? else {
            return Ok(());
        };
        reading.batches(Tally::columns(tally.aggregation.measure), self.deadline).try_for_each(
            |batch| {
                tally.add(&batch?);
                self.share.hold(tally.add_growth_to(bytes))
            },
        )
    }

    /// Cells only know which row is their newest: a stack trace in each would outweigh the rows.
    fn find_examples(&self, plan: &Plan, aggregate: &mut Aggregate) -> Result<()> {
        let mut wanted = BTreeMap::<RowId, Vec<(&Group, &mut Cell)>>::new();
        for (group, cells) in aggregate.iter_mut() {
            cells
                .values_mut()
                .for_each(|cell| wanted.entry(cell.last.0).or_default().push((group, cell)));
        }
        let mut bytes = 0;
        for partition in self.snapshot.iter() {
            let manifest = &partition.manifest;
            let block_of = |id: &RowId| (id - manifest.first_row) as u32 / manifest.block_rows;
            let mut blocks =
                Vec::from_iter(wanted.range(manifest.row_ids()).map(|(id, _)| block_of(id)));
            blocks.dedup();
            let Some(blocks_spanned) = blocks.first().zip(blocks.last()).map(|(a, b)| *a..b + 1)
            else {
                continue;
            };
            let reading = Reading::of_part(partition, plan, plan.selection.range, blocks_spanned)?;
            let Some(mut reading) = reading else { continue };
            reading.blocks.retain(|block| blocks.binary_search(&block.index).is_ok());
            for batch in reading.batches(Tally::columns(Measure::Exceptions), self.deadline) {
                let batch = batch?;
                for row in 0..batch.len() {
                    for (group, cell) in wanted.get_mut(&batch.id[row]).into_iter().flatten() {
                        cell.exception =
                            Exception::find(plan.selection.signal, &batch, row, group.id);
                        bytes += cell.bytes();
                    }
                }
                self.share.hold(bytes)?;
            }
        }
        Ok(())
    }
}
