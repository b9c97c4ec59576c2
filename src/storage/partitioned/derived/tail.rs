//! A head's rows after its last segment.
//!
//! No index or summary covers them yet, so nearly every query reads them. They wait in memory to be
//! digested, and a copy from there takes a fraction of the time of a read from the database.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::model::{Batch, Columns, RowId};

/// Shared by the writer and every snapshot of the head, so it may have moved on from a query's.
#[derive(Clone, Default)]
pub struct Tail(pub(super) Arc<RwLock<Batch>>);

impl Tail {
    /// The rows with `ids`, without their streams, unless one of them is not here.
    pub fn copy(&self, ids: impl Iterator<Item = Range<RowId>>, columns: Columns) -> Option<Batch> {
        let (rows, mut copy) = (self.0.read(), Batch::default());
        let index_of = |id: RowId| {
            let index = id.checked_sub(*rows.id.first()?)? as usize;
            (index <= rows.len()).then_some(index)
        };
        for ids in ids {
            let part = index_of(ids.start)?..index_of(ids.end)?;
            copy.append_columns(&rows, part, columns, |stream| stream);
        }
        Some(copy)
    }
}
