//! Gives groups of exceptions their examples.
//!
//! Cells only know which row is their newest: a stack trace in each would outweigh the rows. So an
//! engine reads those rows once it has the aggregate.

use std::collections::BTreeMap;

use crate::model::{
    Accumulator, Aggregate, Aggregation, Batch, ByteBudget, Exception, Group, RowId,
};
use crate::storage::{MemoryReservation, ReadError};

pub struct Examples<'a> {
    aggregation: &'a Aggregation,
    memory: &'a MemoryReservation,
    /// The cells that want an example from a row, each with its fingerprint.
    pub wanted: BTreeMap<RowId, Vec<(u64, &'a mut Accumulator)>>,
    /// Half of an answer's bytes, for whole examples. Later examples share the other half.
    whole: ByteBudget,
    part_bytes: usize,
}

impl<'a> Examples<'a> {
    pub fn new(
        aggregation: &'a Aggregation,
        aggregate: &'a mut Aggregate,
        memory: &'a MemoryReservation,
    ) -> Self {
        let (rest, half) = (Group::default(), memory.answer_bytes() / 2);
        // A pruned top is computed again, so its examples can wait for that.
        let is_final = aggregation.apart.is_some() || !aggregate.contains_key(&rest);
        let (part_bytes, mut wanted) =
            (half / aggregate.len().max(1), BTreeMap::<_, Vec<_>>::new());
        if aggregation.examples && is_final {
            for (group, cells) in aggregate.iter_mut().filter(|(group, _)| **group != rest) {
                if let Some(newest) = cells.values_mut().next_back() {
                    wanted
                        .entry(newest.exceptions().newest.id)
                        .or_default()
                        .push((group.id, newest));
                }
            }
        }
        Self { aggregation, memory, wanted, whole: ByteBudget::new(half), part_bytes }
    }

    /// Takes the examples from those rows of `batch` that are wanted.
    pub fn take_from(&mut self, batch: &Batch) -> Result<(), ReadError> {
        let filter = self.aggregation.exceptions();
        for row in 0..batch.len() {
            for (fingerprint, cell) in self.wanted.get_mut(&batch.id[row]).into_iter().flatten() {
                let is_wanted = |it: &Exception| {
                    (it.fingerprint.0, it.time) == (*fingerprint, cell.last_time)
                        && filter.accepts(it)
                };
                let found = Exception::in_row(filter.signal, batch, row).filter(is_wanted).last();
                let example = &mut cell.exceptions_mut().example;
                *example = found;
                if let Some(found) = example
                    && !self.whole.admits(found.text_bytes())
                {
                    found.shorten(self.part_bytes);
                }
            }
        }
        self.memory.hold_page(self.whole.offered())
    }
}
