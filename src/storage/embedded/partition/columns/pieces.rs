//! The names of pieces, and the table that locates them.

use std::ops::Range;

use foldhash::HashMap;

use crate::model::{Column, Texts};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{
    Append, BLOCK_ROWS_MAX, FieldType, Loader, Reader, Slice, Table, Values,
};
use crate::storage::embedded::partition::tables::{self, COMMITS, SOURCES, field, field_of};

pub const FILE_NAME: &str = "packed.parquet";

/// The pieces that a group has beside those of its columns.
pub const RUNS: &str = "runs";
pub const SOURCE_RUNS: &str = "source_runs";
pub const OVERFLOW: &str = "overflow";
/// The pieces that a partition has once.
pub const TEMPLATES: &str = "templates";
pub const STREAMS: &str = "streams";

pub const SHAPES: Table = Table {
    name: "shapes",
    group_rows: tables::STREAM_GROUP_ROWS,
    fields: &[field("descriptor", FieldType::Text), field("attributes", FieldType::Text)],
};

const PIECES: Table = Table {
    name: "pieces",
    group_rows: 8 * BLOCK_ROWS_MAX,
    fields: &[
        field("name", FieldType::Text),
        field("first_row", FieldType::Index),
        field("rows", FieldType::Index),
        field("start", FieldType::Integer),
        field("bytes", FieldType::Index),
    ],
};

pub const TABLES: &[Table] = &[SOURCES, SHAPES, COMMITS, PIECES];

pub const fn of_column(column: Column) -> &'static str {
    field_of(column).name
}

pub fn of_key(key: &str) -> String {
    format!("attributes/{key}")
}

/// The piece with the variables of the texts whose head is in the piece `name`.
pub fn of_variables(name: &str) -> String {
    format!("variables/{name}")
}

#[derive(Clone, Copy)]
pub struct Piece {
    /// The position of its group. A piece of the whole partition has 0.
    pub first_row: u32,
    /// The rows of its group, or for [`STREAMS`] how many those are.
    pub rows: u32,
    pub start: u64,
    pub bytes: u32,
}

/// A partition's pieces by name, each list in order. A piece with no bytes is left out.
#[derive(Default)]
pub struct Pieces(HashMap<Box<str>, Vec<Piece>>);

impl Pieces {
    pub fn add(&mut self, name: &str, piece: Piece) {
        match self.0.get_mut(name) {
            Some(all) => all.push(piece),
            None => drop(self.0.insert(name.into(), vec![piece])),
        }
    }

    pub fn get(&self, name: &str, first_row: u32) -> Option<Piece> {
        let all = self.0.get(name)?;
        all.binary_search_by_key(&first_row, |piece| piece.first_row).ok().map(|index| all[index])
    }

    /// The positions of each group that has some of `positions`.
    pub fn groups(&self, positions: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let all = self.0.get(RUNS).map_or(&[][..], Vec::as_slice);
        let end = |piece: &Piece| piece.first_row.saturating_add(piece.rows);
        let rest = &all[all.partition_point(|piece| end(piece) <= positions.start)..];
        rest.iter()
            .map(move |it| it.first_row..end(it))
            .take_while(move |it| it.start < positions.end)
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(name, all)| 64 + name.len() + all.capacity() * size_of::<Piece>()).sum()
    }

    pub fn write(&self, loader: &mut dyn Loader) -> Result<(), StorageError> {
        let mut all = Vec::from_iter(
            self.0.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it))),
        );
        all.sort_unstable_by_key(|(_, piece)| piece.start);
        let names = Texts::from_iter(all.iter().map(|(name, _)| name));
        let column = |of: fn(&Piece) -> u32| Vec::from_iter(all.iter().map(|(_, piece)| of(piece)));
        let [first_rows, rows, bytes] =
            [column(|it| it.first_row), column(|it| it.rows), column(|it| it.bytes)];
        let starts = Vec::from_iter(all.iter().map(|(_, piece)| piece.start as i64));
        let columns = vec![
            Slice::Texts(&names),
            Slice::Indexes(&first_rows),
            Slice::Indexes(&rows),
            Slice::Integers(&starts),
            Slice::Indexes(&bytes),
        ];
        loader.append(&Append { table: &PIECES, rows: all.len(), columns })
    }

    pub fn read(reader: &dyn Reader) -> Result<Self, StorageError> {
        use Values::{Indexes, Integers};
        let [
            Values::Texts(names),
            Indexes(first_rows),
            Indexes(rows),
            Integers(starts),
            Indexes(bytes),
        ] = &tables::read_all(reader, &PIECES)?[..]
        else {
            return Err(tables::damaged(&PIECES));
        };
        let mut pieces = Self::default();
        for (index, name) in names.iter().enumerate() {
            let (first_row, rows, bytes) = (first_rows[index], rows[index], bytes[index]);
            if rows > BLOCK_ROWS_MAX && name != STREAMS {
                return Err(tables::damaged(&PIECES));
            }
            pieces.add(name, Piece { first_row, rows, start: starts[index] as u64, bytes });
        }
        pieces.0.values_mut().for_each(Vec::shrink_to_fit);
        Ok(pieces)
    }
}
