//! Sealed points as rows, for exports, merges and whatever else reads all signals alike.

use std::ops::Range;

use super::directory::Chunk;
use super::read::SealedPoints;
use crate::model::{
    Batch, Column, Columns, Descriptor, Parts, RowId, Samples, Signal, TimeRange, details,
};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::Condition;
use crate::storage::embedded::partition::tables::{self, field_of};

type Result<T> = std::result::Result<T, StorageError>;

impl SealedPoints<'_> {
    /// Reads the rows at `positions` that lie in `range`, with the partition's stream ids.
    pub fn rows(
        self,
        columns: Columns,
        positions: Vec<Range<u32>>,
        range: TimeRange,
    ) -> Result<Batch> {
        let first_row = self.manifest.first_row;
        if !self.manifest.packed {
            let conditions = vec![Condition::Within(field_of(Column::Time), range)];
            return tables::read_rows(
                self.streams.reader,
                (Signal::Metrics, first_row),
                columns,
                positions,
                conditions,
            );
        }
        let of = |column, part| if columns.contains(column) { part } else { Parts::NONE };
        let parts = of(Column::StartTime, Parts::START)
            | of(Column::Value, Parts::VALUE)
            | of(Column::Details, Parts::ALL);
        let (mut batch, mut samples, plain) =
            (Batch::default(), Samples::default(), Descriptor::default());
        for positions in positions {
            let chunks = self.chunks_at(&positions, range)?;
            let mut reader = self.read_chunks(&chunks, parts)?;
            let ids = chunks.iter().map(|(_, chunk)| chunk.stream);
            let ids = ids.clone().min().zip(ids.max()).filter(|_| parts == Parts::ALL);
            // Only details are stored in a way that depends on the kind of metric.
            let run = ids.map(|(least, most)| self.streams.run(least..most + 1)).transpose()?;
            for (position, chunk) in &chunks {
                let descriptor = run.as_ref().map_or(&plain, |run| {
                    &run.streams[(chunk.stream - run.first) as usize].descriptor
                });
                samples.clear();
                let unpacked =
                    reader.unpack((*position, chunk), range, (descriptor, parts), &mut samples)?;
                let first = chunk.first_row + unpacked.start as u32;
                let index = |edge: u32| (edge.saturating_sub(first) as usize).min(samples.len());
                let rows = index(positions.start)..index(positions.end);
                batch
                    .id
                    .extend(rows.clone().map(|row| first_row + RowId::from(first) + row as RowId));
                batch.stream.extend(rows.clone().map(|_| chunk.stream));
                append(&mut batch, &samples, rows, (descriptor, columns));
            }
        }
        Ok(batch)
    }

    /// The chunks that may have a row at `positions` in `range`, each with its own position.
    fn chunks_at(self, positions: &Range<u32>, range: TimeRange) -> Result<Vec<(u32, Chunk)>> {
        let (directory, mut found) = (self.directory()?, Vec::new());
        let first = directory.pages.partition_point(|page| page.rows.end <= positions.start);
        for page in
            directory.pages[first..].iter().take_while(|page| page.rows.start < positions.end)
        {
            let chunks = self.chunks(page)?;
            let first = chunks.partition_point(|chunk| chunk.positions().end <= positions.start);
            let rest = page.chunks.clone().zip(chunks.iter().copied()).skip(first);
            let within = rest.take_while(|(_, chunk)| chunk.first_row < positions.end);
            found.extend(within.filter(|(_, chunk)| chunk.meets(range)));
        }
        Ok(found)
    }
}

fn append(
    batch: &mut Batch,
    samples: &Samples,
    rows: Range<usize>,
    (descriptor, columns): (&Descriptor, Columns),
) {
    batch.time.extend_from_slice(&samples.time[rows.clone()]);
    if columns.contains(Column::StartTime) {
        batch.start_time.extend_from_slice(&samples.start[rows.clone()]);
    }
    if columns.contains(Column::Value) {
        batch.value.extend_from_slice(&samples.value[rows.clone()]);
    }
    let kind = descriptor.metric.kind;
    for row in rows.filter(|_| columns.contains(Column::Details)) {
        match kind.is_distribution() || samples.excess[row] != 0 {
            true => batch.details.push(&details::to_stored(&samples.details(row, kind))),
            false => batch.details.push(samples.rest.get(row)),
        }
    }
}
