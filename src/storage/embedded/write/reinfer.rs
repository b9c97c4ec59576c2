//! Applies the current rules of inference to a sealed partition's rows.

use crate::model::Batch;
use crate::model::rules::inference::Reinference;
use crate::storage::StorageError;
use crate::storage::embedded::disk::manifest::arrival_of;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::tables;

type Result<T> = std::result::Result<T, StorageError>;

pub struct Piece {
    /// The rows, with streams of their own.
    pub rows: Batch,
    pub is_changed: bool,
}

/// Reads all of a partition's rows, as the current rules would have stored them.
pub fn pieces(partition: &Partition) -> Result<impl Iterator<Item = Result<Piece>>> {
    let commits = tables::read_commits(&*partition.reader)?;
    let mut inference = Reinference::default();
    Ok(partition.pieces_with_streams().map(move |piece| {
        let mut rows = piece?;
        let first = rows.id.first().copied().unwrap_or(0);
        let arrival = |row: usize| arrival_of(&commits, first + row as u64);
        let is_changed =
            !partition.is_inferred() && inference.apply(partition.signal, &mut rows, arrival);
        Ok(Piece { rows, is_changed })
    }))
}
