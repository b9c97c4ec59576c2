//! Filters spans and logs a block at a time, whatever form the block is stored in.
//!
//! A query first sorts a partition's streams into a few [classes](classes). It then narrows each
//! block's rows check by check, on the typed columns that the block offers. Rows that those cannot
//! decide, and all the rows of a plain batch, are checked one by one, which defines the answer.

mod classes;
mod narrow;
mod pair_ids;
mod plain;

use std::borrow::Cow;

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

/// Some thousands of rows. They are named by their indexes, and lists of those ascend.
pub trait Block {
    /// Each row's index among the query's [`Classes`].
    fn classes(&self) -> Result<&[u32]>;

    fn rows_within(&self, range: TimeRange) -> Result<Vec<u32>>;

    /// Each row's time. Where rows all lie in a range that `is_alike`, its last may stand for theirs.
    fn times(&self, is_alike: &dyn Fn(TimeRange) -> bool) -> Result<Cow<'_, [Nanos]>>;

    fn durations(&self) -> Result<&[Nanos]>;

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
        let stored = |code: u32| match (code.checked_sub(Self::FIRST), &self.entries) {
            (Some(entry), Entries::Integers(all)) => Some(Stored::Integer(all[entry as usize])),
            (Some(entry), Entries::Texts(all)) => Some(Stored::Text(all.get(entry as usize))),
            (None, _) => (code == Self::NOTHING).then_some(Stored::Nothing),
        };
        let result = |(code, is_used): (u32, bool)| {
            is_used.then(|| stored(code).and_then(&mut read)).flatten().unwrap_or(unclear)
        };
        let results = Vec::from_iter((0..).zip(is_used).map(result));
        self.codes.iter().map(|code| results[*code as usize]).collect()
    }
}
