//! One evaluation's request, notes and memory. Each kind of expression adds its own methods.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::answer::Notes;
use super::series::{Grid, Millis};
use crate::query::{Queries, Result};
use crate::storage::{MemoryReservation, ReadError};

#[derive(Clone, Copy)]
pub struct Request {
    pub grid: Grid,
    /// Whether the request wants a matrix, even if the grid has only one time.
    pub is_range: bool,
    /// How old a sample may be and still stand for its series.
    pub lookback: Option<Millis>,
}

pub struct Evaluator<'a> {
    pub queries: &'a Queries<'a>,
    pub notes: &'a Mutex<Notes>,
    /// The labels that the query names.
    pub asked: &'a [String],
    pub request: Request,
    pub budget: Budget,
}

/// Counts the memory that an evaluation holds.
pub struct Budget {
    pub memory: MemoryReservation,
    /// The limit beyond which the evaluation gives up, so that its grid is taken in parts.
    pub bytes_max: usize,
    pub bytes: AtomicUsize,
}

impl Budget {
    /// Counts `bytes` until the expression at hand has been evaluated.
    pub fn spend(&self, bytes: usize) -> std::result::Result<(), ReadError> {
        self.hold(self.bytes.fetch_add(bytes, Relaxed).saturating_add(bytes))
    }

    pub fn hold(&self, bytes: usize) -> std::result::Result<(), ReadError> {
        match bytes {
            all if all > self.bytes_max => Err(ReadError::TooLarge { limit: self.memory.limit() }),
            all => self.memory.hold(all),
        }
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(
        queries: &'a Queries,
        (notes, asked): (&'a Mutex<Notes>, &'a [String]),
        request: Request,
    ) -> Self {
        let (memory, bytes) =
            (queries.engine.reserve_memory(queries.deadline), AtomicUsize::new(0));
        Self {
            queries,
            notes,
            asked,
            request,
            budget: Budget { bytes_max: memory.limit(), memory, bytes },
        }
    }

    /// Counts `bytes` against the query's memory, and checks the deadline.
    pub fn spend(&self, bytes: usize) -> Result<()> {
        self.queries.deadline.check()?;
        Ok(self.budget.spend(bytes)?)
    }
}
