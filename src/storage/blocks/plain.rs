//! A batch as a block. Its texts are checked row by row.

use super::{Block, Classes, Result, RowVisitor, keep};
use crate::model::{Batch, Columns, Nanos, TimeRange};
use crate::storage::StorageError;

pub struct PlainBlock {
    /// The rows, with their classes in place of their streams.
    rows: Batch,
    streams: Vec<u32>,
}

impl PlainBlock {
    /// Takes rows whose stream ids are those of the table of `classes`.
    pub fn new(mut rows: Batch, classes: &Classes) -> Result<Self> {
        let unknown = || StorageError::corruption("a row has a stream that is not stored");
        let of_rows = classes.of_ids(&rows.stream).ok_or_else(unknown)?;
        let streams = std::mem::replace(&mut rows.stream, of_rows);
        Ok(Self { rows: Batch { streams: classes.streams.clone(), ..rows }, streams })
    }
}

impl Block for PlainBlock {
    fn candidates(&self, range: TimeRange) -> Result<Vec<u32>> {
        let mut rows = Vec::from_iter(0..self.rows.len() as u32);
        keep(&mut rows, |row, _| range.contains(self.rows.time[row]));
        Ok(rows)
    }

    fn streams(&self, rows: &[u32]) -> Result<Vec<u32>> {
        Ok(pick(&self.streams, rows))
    }

    fn times(&self, rows: &[u32], _: &dyn Fn(TimeRange) -> bool) -> Result<Vec<Nanos>> {
        Ok(pick(&self.rows.time, rows))
    }

    fn durations(&self, rows: &[u32]) -> Result<Vec<Nanos>> {
        Ok(pick(&self.rows.duration, rows))
    }

    fn id(&self, row: u32) -> u64 {
        self.rows.id[row as usize]
    }

    fn batch(&self, columns: Columns, rows: &[u32]) -> Result<Batch> {
        let mut batch = self.rows.take(rows);
        batch.keep_columns(columns);
        Ok(Batch { stream: pick(&self.streams, rows), streams: Default::default(), ..batch })
    }

    fn each_row(&self, _: Columns, rows: &[u32], visit: RowVisitor) -> Result<()> {
        rows.iter().for_each(|row| visit(&self.rows, *row as usize));
        Ok(())
    }
}

fn pick<T: Copy>(column: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|row| column[*row as usize]).collect()
}
