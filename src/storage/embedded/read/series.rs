//! Lists the series or the sources in a range, reading only the partitions that could add one.

use std::sync::Arc;

use foldhash::HashMap;

use super::partition_scan::PartitionScan;
use super::{Result, SnapshotReader};
use crate::model::{ByteBudget, Columns, Selection, Signal, Stream, TimeRange};

impl SnapshotReader<'_> {
    pub fn series(&self, selection: &Selection) -> Result<Vec<Arc<Stream>>> {
        let plan = self.plan(selection.clone());
        let (mut found, mut size) =
            (HashMap::<u64, Arc<Stream>>::default(), ByteBudget::new(usize::MAX));
        // Partitions inside the range go first: their dictionaries suffice, and spare others' rows.
        let mut partitions = self.partitions_in(selection.range);
        let within =
            |times: Option<TimeRange>| times.is_some_and(|times| selection.range.covers(times));
        partitions
            .sort_by_key(|partition| !within(partition.manifest.times.hull_within(TimeRange::ALL)));

        for partition in partitions {
            self.deadline.check()?;
            let whole = !self.options.scan_only
                && within(partition.manifest.times.hull_within(TimeRange::ALL));
            let mut unsettled = !partition.erasures.is_empty();
            let streams = match partition.signal {
                _ if unsettled => Arc::default(),
                Signal::Metrics => partition.streams()?,
                _ => partition.stream_table()?.one_for_each_source().into(),
            };
            for stream in streams.iter() {
                match selection.filter.for_stream(stream) {
                    None => {}
                    Some(_) if found.contains_key(&stream.lineage()) => {}
                    Some(rest) if whole && rest.is_trivial() => {
                        size.admits_stream(stream);
                        found.insert(stream.lineage(), stream.clone());
                    }
                    Some(_) => unsettled = true,
                }
            }
            let scan = if unsettled { PartitionScan::of(partition, &plan)? } else { None };
            for batch in scan.iter().flat_map(|scan| scan.batches(Columns::NONE, self.deadline)) {
                let batch = batch?;
                for stream in
                    batch.stream.chunk_by(u32::eq).map(|ids| &batch.streams[ids[0] as usize])
                {
                    found.entry(stream.lineage()).or_insert_with(|| {
                        size.admits_stream(stream);
                        stream.clone()
                    });
                }
            }
            self.memory.hold(size.offered())?;
        }
        Ok(found.into_values().collect())
    }
}
