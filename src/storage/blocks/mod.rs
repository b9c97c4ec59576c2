//! Filters spans and logs a block at a time, whatever form the block is stored in.
//!
//! A query first sorts a partition's streams into a few [classes](classes). It then narrows each
//! block's rows check by check, on the typed columns that the block offers. Rows that those cannot
//! decide, and all the rows of a plain batch, are checked one by one, which defines the answer.

mod classes;
mod narrow;
mod pair_ids;
mod plain;

use foldhash::HashSet;

pub use self::classes::{Class, Classes, Classifier};
pub use self::narrow::{keep, select};
pub use self::pair_ids::PairIds;
pub use self::plain::PlainBlock;
use super::StorageError;
use crate::model::{
    Batch, Columns, Field, Locus, Nanos, Stored, TextTest, Texts, TimeRange, TraceId,
};

type Result<T> = std::result::Result<T, StorageError>;

/// Some thousands of rows. They are named by their indexes, and lists of those ascend. What is read of
/// such a list comes in its order, and costs the less the shorter it is.
pub trait Block {
    /// The rows that lie in `range`. Some that the query's classes rule out may be left out.
    fn candidates(&self, range: TimeRange) -> Result<Vec<u32>>;

    /// The stream of each of `rows`, as an id in the table of the query's [`Classes`].
    fn streams(&self, rows: &[u32]) -> Result<Vec<u32>>;

    /// The time of each of `rows`. Where rows lie in a range that `is_alike`, its last may stand for theirs.
    fn times(&self, rows: &[u32], is_alike: &dyn Fn(TimeRange) -> bool) -> Result<Vec<Nanos>>;

    fn durations(&self, rows: &[u32]) -> Result<Vec<Nanos>>;

    /// The id of the row at an index.
    fn id(&self, row: u32) -> u64;

    /// Copies `rows` with these `columns`. They have the partition's stream ids, and no streams.
    fn batch(&self, columns: Columns, rows: &[u32]) -> Result<Batch>;

    /// Visits each of `rows` in a batch that has `columns`, and its class in place of its stream.
    fn each_row(&self, columns: Columns, rows: &[u32], visit: RowVisitor) -> Result<()>;

    /// What each of `rows` has stored at a field's locus, if the block has that as a column.
    fn coded(&self, _field: &Field, _locus: &Locus, _rows: &[u32]) -> Result<Option<Coded>> {
        Ok(None)
    }

    /// Whether a text of each of `rows` passes `test`, as far as that is quick to tell. `field` is
    /// the body, or all that a search looks in.
    fn search(&self, _field: &Field, _test: &TextTest, rows: &[u32]) -> Result<Vec<Verdict>> {
        Ok(vec![Verdict::Unsure; rows.len()])
    }

    /// Whether each of `rows` is in one of these traces, as far as that is quick to tell.
    fn in_traces(&self, _ids: &HashSet<TraceId>, rows: &[u32]) -> Result<Vec<Verdict>> {
        Ok(vec![Verdict::Unsure; rows.len()])
    }
}

pub type RowVisitor<'a> = &'a mut dyn FnMut(&Batch, usize);

/// An answer that may be unknown. The least of several is their `and`, and the greatest their `or`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    Unsure,
    Yes,
}

impl From<bool> for Verdict {
    #[inline]
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

/// A column as codes into a list of entries, so that a value which repeats is looked at once.
pub struct Coded {
    /// A code for each row: [`Self::UNCLEAR`], [`Self::NOTHING`], or an entry's from [`Self::FIRST`].
    pub codes: Vec<u32>,
    pub entries: Entries,
}

pub enum Entries {
    Integers(Vec<i64>),
    Texts(Texts),
}

impl Coded {
    /// The code of a row that must be looked at itself.
    pub const UNCLEAR: u32 = 0;
    pub const NOTHING: u32 = 1;
    pub const FIRST: u32 = 2;

    /// What `read` makes of each row's value, or `unclear`. It is called once for each code in use.
    #[inline]
    pub fn map<T: Copy>(&self, unclear: T, mut read: impl FnMut(Stored) -> Option<T>) -> Vec<T> {
        let entries = match &self.entries {
            Entries::Integers(integers) => integers.len(),
            Entries::Texts(texts) => texts.len(),
        };
        let mut is_used = vec![false; Self::FIRST as usize + entries];
        self.codes.iter().for_each(|code| is_used[*code as usize] = true);
        let (first, is_used) = is_used.split_at(Self::FIRST as usize);
        let mut result =
            |is_used: bool, stored| if is_used { read(stored) } else { None }.unwrap_or(unclear);
        let mut results = vec![unclear, result(first[Self::NOTHING as usize], Stored::Nothing)];
        // Each kind has a loop of its own, in which `read` is compiled for just that kind.
        match &self.entries {
            Entries::Integers(all) => results.extend(
                is_used.iter().zip(all).map(|(is_used, it)| result(*is_used, Stored::Integer(*it))),
            ),
            Entries::Texts(all) => results.extend(
                is_used
                    .iter()
                    .zip(all.iter())
                    .map(|(is_used, it)| result(*is_used, Stored::Text(it))),
            ),
        }
        self.codes.iter().map(|code| results[*code as usize]).collect()
    }
}
