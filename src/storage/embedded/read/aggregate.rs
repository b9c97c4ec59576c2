//! Aggregates from rollups where they serve, and from rows for the rest.

use std::ops::Range;

use super::partition_scan::PartitionScan;
use super::plan::ScanPlan;
use super::{Result, SnapshotReader};
use crate::model::{
    Aggregate, Aggregation, Columns, Filter, Measure, Outputs, RowId, Selection, Signal, TimeRange,
};
use crate::storage::ReadError;
use crate::storage::aggregate::{Aggregator, Examples, Totals};
use crate::storage::blocks::Classes;
use crate::storage::embedded::disk::reach::WantedReach;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::rollup::by_stream;
use crate::storage::embedded::rollup::levels::Rollup;

/// A part of an aggregation that one section of a rollup may answer.
struct MetricPlan {
    /// The metric's name. Empty unless the rollup has a section for each metric.
    metric: String,
    plan: ScanPlan,
}

impl SnapshotReader<'_> {
    pub fn aggregate(&self, aggregation: &Aggregation) -> Result<Aggregate> {
        let rollup = Rollup::serving(aggregation).filter(|_| !self.options.scan_only);
        let selection = aggregation.measured_rows();
        let part = |metric: &str| {
            let filter = selection.filter.clone().and(Filter::metrics([metric.to_owned()]));
            MetricPlan { metric: metric.into(), plan: self.plan(Selection { filter, ..selection }) }
        };
        let fields = aggregation.fields().filter(|_| aggregation.measure != Measure::Exceptions);
        let plan = self.plan_reading(selection.clone(), fields.cloned().collect());
        let whole = MetricPlan { metric: String::new(), plan };
        let metrics = rollup.and(selection.filter.metric_names());
        let by_metric: Option<Vec<_>> = metrics.map(|names| names.into_iter().map(part).collect());
        let parts = by_metric.as_deref().unwrap_or(std::slice::from_ref(&whole));

        let (partitions, range) = (self.partitions_of(&whole.plan), aggregation.selection.range);
        if let (Some(rows_max), None) = (aggregation.rows_max, rollup) {
            self.check_rows_to_read(&whole.plan, &partitions, rows_max)?;
        }
        let mut aggregate = Totals::of(aggregation, &self.memory, |totals| {
            let new = || Aggregator::new(aggregation);
            self.fold(&partitions, new, |aggregator, partition| {
                let (indexed, sink) = (0..partition.first_unindexed(), (&mut *aggregator, totals));
                match rollup.filter(|_| partition.is_current()) {
                    Some(rollup) => self.add_segments(rollup, parts, partition, sink)?,
                    None => self.add_rows(partition, &whole.plan, range, indexed.clone(), sink)?,
                }
                let rest = indexed.end..partition.manifest.blocks();
                self.add_rows(partition, &whole.plan, range, rest, (aggregator, totals))
            })
        })?;
        self.find_examples(&whole.plan, Examples::new(aggregation, &mut aggregate, &self.memory))?;
        Ok(aggregate)
    }

    fn check_rows_to_read(
        &self,
        plan: &ScanPlan,
        partitions: &[&Partition],
        rows_max: usize,
    ) -> Result<()> {
        let mut rows = 0;
        for partition in partitions.iter().rev() {
            let manifest = &partition.manifest;
            let blocks =
                plan.blocks(partition, (plan.selection.range, plan.reach), 0..manifest.blocks())?;
            rows += blocks
                .iter()
                .map(|it| manifest.positions_of(it.index..it.index + 1).len())
                .sum::<usize>();
            if rows > rows_max {
                return Err(ReadError::TooLarge { limit: self.memory.limit() });
            }
            self.deadline.check()?;
        }
        Ok(())
    }

    /// Adds a partition's indexed blocks: from their rollups, and from rows at the range's edges.
    fn add_segments<'t>(
        &self,
        rollup: &Rollup,
        parts: &[MetricPlan],
        partition: &Partition,
        (aggregator, totals): (&mut Aggregator<'t>, &Totals<'t>),
    ) -> Result<()> {
        let segments = partition.segments()?;
        for (segment, part) in segments.iter().flat_map(|s| parts.iter().map(move |part| (s, part)))
        {
            let mut leftovers = vec![aggregator.aggregation.selection.range];
            let section = rollup.section(&part.metric);
            let cover = rollup.resolve(&segment.sidecar, &section, &aggregator.aggregation);
            if let Some(cover) = partition.suspect_on_error(cover)? {
                partition.suspect_on_error(cover.add_to(aggregator))?;
                leftovers = cover.leftovers;
            }
            for range in leftovers {
                let blocks = segment.blocks.clone();
                self.add_rows(partition, &part.plan, range, blocks, (aggregator, totals))?;
            }
        }
        totals.account(aggregator)
    }

    /// Adds what lies in `range`: rows, or exceptions, whose spans may have started at any time.
    fn add_rows<'t>(
        &self,
        partition: &Partition,
        plan: &ScanPlan,
        range: TimeRange,
        blocks: Range<u32>,
        (aggregator, totals): (&mut Aggregator<'t>, &Totals<'t>),
    ) -> Result<()> {
        let is_thrown = aggregator.aggregation.measure == Measure::Exceptions;
        let (times, thrown) = match is_thrown {
            true if partition.signal == Signal::Traces => {
                (TimeRange::ALL, plan.reach.thrown.and(Some(range)))
            }
            _ => (range, None),
        };
        let blocks =
            plan.blocks(partition, (times, WantedReach { thrown, ..plan.reach }), blocks)?;
        let Some(scan) = PartitionScan::of_blocks(partition, plan, times, blocks)? else {
            return Ok(());
        };
        if let Some(classes) = scan.classes.as_deref().filter(|_| !is_thrown) {
            return self.add_blocks(&scan, (classes, range), (aggregator, totals));
        }
        scan.batches(aggregator.aggregation.columns(), self.deadline).try_for_each(|batch| {
            match is_thrown {
                true => aggregator.add_thrown(&batch?, range),
                false => aggregator.add_rows(batch?)?,
            }
            totals.account(aggregator)
        })
    }

    /// Adds a scan's rows in `range`. Where their streams decide all, the rollup by stream adds most.
    fn add_blocks<'t>(
        &self,
        scan: &PartitionScan,
        (classes, range): (&Classes, TimeRange),
        (aggregator, totals): (&mut Aggregator<'t>, &Totals<'t>),
    ) -> Result<()> {
        let (partition, aggregation) = (scan.partition, &aggregator.aggregation);
        let Outputs { sum, percentiles, .. } = aggregation.outputs;
        let columns =
            if sum || percentiles { aggregation.measure.columns() } else { Columns::NONE };
        // A part of the range is what another rollup has left over, so this one would add no slice.
        let leftovers = match partition.is_sealed()
            && classes.are_settled()
            && range == aggregation.selection.range
        {
            true => partition.suspect_on_error(by_stream::add_to(
                aggregator,
                &*partition.sidecar()?,
                classes,
            ))?,
            false => vec![range],
        };
        for range in leftovers {
            scan.narrowed_to(range)?.for_each_block(
                (columns, aggregator),
                |aggregator, block, rows| aggregator.add_block(block, classes, rows),
                |aggregator| {
                    totals.account(aggregator).and(self.deadline.check().map_err(ReadError::from))
                },
            )?;
        }
        totals.account(aggregator)
    }

    fn find_examples(&self, plan: &ScanPlan, mut examples: Examples) -> Result<()> {
        if examples.wanted.is_empty() {
            return Ok(());
        }
        for partition in self.snapshot.iter() {
            let manifest = &partition.manifest;
            let block_of = |id: &RowId| (id - manifest.first_row) as u32 / manifest.block_rows;
            let mut blocks = Vec::from_iter(
                examples.wanted.range(manifest.row_ids()).map(|(id, _)| block_of(id)),
            );
            blocks.dedup();
            let Some(span) = blocks.first().zip(blocks.last()).map(|(a, b)| *a..b + 1) else {
                continue;
            };
            let scan = PartitionScan::of_part(partition, plan, plan.selection.range, span)?;
            let Some(mut scan) = scan else { continue };
            scan.blocks.retain(|block| blocks.binary_search(&block.index).is_ok());
            for batch in scan.batches(Measure::Exceptions.columns(), self.deadline) {
                examples.take_from(&batch?)?;
            }
        }
        Ok(())
    }
}
