//! Fills an empty store with an embedded one's rows, and reads them back to compare.

use std::ops::ControlFlow;

use xxhash_rust::xxh3::Xxh3;

use super::ClickHouse;
use crate::model::{Batch, Columns, Deadline, Filter, Nanos, Selection, Signal, TimeRange};
use crate::storage::{Conversion, StorageEngine, StorageError};

/// The size of one insert. Each makes parts that must then be merged.
const INSERT_BYTES: usize = 32 << 20;

impl ClickHouse {
    pub fn is_empty(&self) -> Result<bool, StorageError> {
        let has_no_rows = self.store.periods.refresh(&self.store.connection)?.is_empty();
        Ok(has_no_rows && self.settings().list_lasting()?.is_empty())
    }

    /// Copies all of `source`. It tells `advance` of each row twice: when it is written, and when
    /// it is read back.
    pub fn fill_from(
        &self,
        source: &Conversion,
        advance: &mut dyn FnMut(u64),
    ) -> Result<(), StorageError> {
        // A server that has run on the empty database has left its state there.
        let settings = self.settings();
        settings.list("")?.iter().try_for_each(|old| settings.delete(&old.key).map(drop))?;
        settings.fill(&source.settings()?)?;
        for signal in Signal::ALL {
            let (mut written, mut read) = (0_u128, 0_u128);
            let mut waiting: (Vec<Batch>, Nanos) = Default::default();
            source.for_each_batch(signal, |batch, arrival| {
                if arrival != waiting.1
                    || waiting.0.iter().map(Batch::bytes).sum::<usize>() > INSERT_BYTES
                {
                    let (batches, arrival) = std::mem::replace(&mut waiting, (Vec::new(), arrival));
                    self.store.write(signal, &batches, arrival)?;
                }
                written = written.wrapping_add(checksum(&batch));
                advance(batch.len() as u64);
                waiting.0.push(batch);
                Ok(())
            })?;
            self.store.write(signal, &waiting.0, waiting.1)?;

            let all = Selection { signal, range: TimeRange::ALL, filter: Filter::ANYTHING };
            let mut add = |batch: Batch| {
                read = read.wrapping_add(checksum(&batch));
                advance(batch.len() as u64);
                ControlFlow::Continue(())
            };
            self.scan_all(&all, Columns::ALL, &Deadline::never(), &mut add)
                .map_err(StorageError::new)?;
            if read != written {
                return Err(StorageError::new(format!(
                    "the {} read back changed",
                    signal.rows_name()
                )));
            }
        }
        Ok(())
    }
}

/// The sum of a batch's rows' hashes, so that their order makes no difference.
fn checksum(batch: &Batch) -> u128 {
    let Batch { time, duration, observed_after, start_time, span_id, parent_id, .. } = batch;
    let hash = |row: usize| {
        let mut hasher = Xxh3::new();
        hasher.update(&batch.stream_of(row).identity.to_le_bytes());
        let integers = [time, duration, observed_after, start_time, span_id, parent_id];
        integers
            .iter()
            .filter_map(|it| it.get(row))
            .for_each(|it| hasher.update(&it.to_le_bytes()));
        batch.value.get(row).into_iter().for_each(|value| hasher.update(&value.to_le_bytes()));
        batch.trace_id.get(row).into_iter().for_each(|id| hasher.update(&id.0));
        for texts in
            [&batch.body, &batch.attributes, &batch.details].into_iter().filter(|it| !it.is_empty())
        {
            hasher.update(texts.get(row).as_bytes());
            // No text has this byte.
            hasher.update(&[0xff]);
        }
        hasher.digest128()
    };
    (0..batch.len()).map(hash).fold(0, u128::wrapping_add)
}
