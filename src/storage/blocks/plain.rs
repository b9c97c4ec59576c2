//! A batch as a block. Its texts are checked row by row.

use std::borrow::Cow;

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
        let of_rows = classes.of_rows(&rows.stream).ok_or_else(unknown)?;
        let streams = std::mem::replace(&mut rows.stream, of_rows);
        Ok(Self { rows: Batch { streams: classes.streams.clone(), ..rows }, streams })
    }
}

impl Block for PlainBlock {
    fn classes(&self) -> Result<&[u32]> {
        Ok(&self.rows.stream)
    }

    fn rows_within(&self, range: TimeRange) -> Result<Vec<u32>> {
        let mut rows = Vec::from_iter(0..self.rows.len() as u32);
        keep(&mut rows, |row, _| range.contains(self.rows.time[row]));
        Ok(rows)
    }

    fn times(&self, _: &dyn Fn(TimeRange) -> bool) -> Result<Cow<'_, [Nanos]>> {
        Ok(Cow::Borrowed(&self.rows.time))
    }

    fn durations(&self) -> Result<&[Nanos]> {
        Ok(&self.rows.duration)
    }

    fn id(&self, row: u32) -> u64 {
        self.rows.id[row as usize]
    }

    fn batch(&self, columns: Columns, rows: &[u32]) -> Result<Batch> {
        let mut batch = self.rows.take(rows);
        batch.keep_columns(columns);
        let stream = rows.iter().map(|row| self.streams[*row as usize]).collect();
        Ok(Batch { stream, streams: Default::default(), ..batch })
    }

    fn each_row(&self, _: Columns, rows: &[u32], visit: RowVisitor) -> Result<()> {
        rows.iter().for_each(|row| visit(&self.rows, *row as usize));
        Ok(())
    }
}
