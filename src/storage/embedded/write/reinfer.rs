//! Applies the current rules of inference to a sealed partition's rows.

use crate::model::Batch;
use crate::model::rules::inference::Reinference;
use crate::storage::StorageError;
use crate::storage::embedded::disk::intervals::Intervals;
use crate::storage::embedded::disk::manifest::arrival_of;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::tables::{self, MetadataRows};

type Result<T> = std::result::Result<T, StorageError>;

pub struct Piece {
    /// The rows, with streams of their own.
    pub rows: Batch,
    pub is_changed: bool,
}

/// What a partition's rows come to under the current rules.
#[derive(Default)]
pub struct Survey {
    pub dictionary: Dictionary,
    pub times: Intervals,
    pub is_changed: bool,
}

/// Reads all of a partition's rows, as the current rules would have stored them.
pub fn pieces(partition: &Partition) -> Result<impl Iterator<Item = Result<Piece>>> {
    let commits = tables::read_commits(&*partition.reader)?;
    let mut inference = Reinference::default();
    Ok(partition.pieces(partition.streams()?).map(move |piece| {
        let mut rows = piece?;
        let first = rows.id.first().copied().unwrap_or(0);
        let arrival = |row: usize| arrival_of(&commits, first + row as u64);
        let is_changed =
            !partition.is_inferred() && inference.apply(partition.signal, &mut rows, arrival);
        Ok(Piece { rows, is_changed })
    }))
}

impl Survey {
    pub fn of(partition: &Partition) -> Result<Self> {
        let mut survey = Self::default();
        for piece in pieces(partition)? {
            let Piece { rows, is_changed } = piece?;
            survey.is_changed |= is_changed;
            survey.times.add_times(&rows.time);
            survey.dictionary.number(rows, &mut MetadataRows::default());
        }
        Ok(survey)
    }
}
