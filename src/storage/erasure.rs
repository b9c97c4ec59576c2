//! The contract for taking stored rows, or a text in them, out of a store.

use std::ops::Range;
use std::sync::Arc;

use super::StorageError;
use super::ids::Ids;
use crate::model::{Batch, Mask, Nanos, PerSignal, RowId, Selection, Signal};

/// The prefix of the settings that record unfinished erasures.
pub const ERASURES: &str = "erasures/";

#[derive(Clone, Debug)]
pub enum Edit {
    Delete(Selection),
    Redact(Mask),
}

/// An edit of the rows that a store held at one moment. Making it twice is the same as once.
#[derive(Debug)]
pub struct Erasure {
    /// When it began, which also identifies it.
    pub id: Nanos,
    pub edit: Edit,
    /// The ids of the rows that it may change.
    pub rows: PerSignal<Ids>,
}

/// The steps of an erasure that fall to an engine.
pub trait Eraser {
    /// Keeps later writes apart from the rows so far. Gives the ids of the rows that no scan shows
    /// but a copy of the store may hold. It fails if this store cannot erase.
    fn prepare_erasure(&self, signal: Signal) -> Result<Vec<Range<RowId>>, StorageError>;

    /// Replaces the unfinished erasures, oldest first. Each read that starts afterwards sees their
    /// edits, and background work makes those in the files.
    fn set_erasures(&self, erasures: &[Arc<Erasure>]);

    /// Whether the files hold nothing more for an erasure to change.
    fn has_erased(&self, erasure: &Erasure) -> bool;

    /// Gets rid of what else may hold erased rows, once [`Self::has_erased`].
    fn conclude_erasure(&self, _erasure: &Erasure) -> Result<(), StorageError> {
        Ok(())
    }
}

impl Edit {
    /// Edits the rows that `is_subject` accepts, and gives whether any changed. They must have all
    /// their columns. Streams that are no longer used may stay listed.
    pub fn apply(
        &self,
        signal: Signal,
        rows: &mut Batch,
        is_subject: impl Fn(usize) -> bool,
    ) -> bool {
        match self {
            Self::Redact(mask) => !mask.apply(signal, rows, is_subject).is_empty(),
            Self::Delete(selection) if selection.signal != signal => false,
            Self::Delete(Selection { range, filter, .. }) => {
                let matches = filter.matches_in(rows);
                let is_deleted =
                    |time, row| matches[row] && range.contains(time) && is_subject(row);
                rows.retain(|rows, row| !is_deleted(rows.time[row], row)) > 0
            }
        }
    }
}
