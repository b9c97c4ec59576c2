//! A checksum of all that a head's tables hold, which each commit stores and recovery verifies.
//!
//! SQLite's main file has no checksums of its own, and sealing would give a changed row a new one.

use xxhash_rust::xxh3::Xxh3;

use super::tables::{self, CHECKSUM};
use crate::model::{Batch, Signal};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{Reader, Slice, Table, TableField, Values};

/// Hashes one column's values. How they are cut into slices makes no difference.
#[derive(Clone, Default)]
pub struct ColumnHasher {
    values: Xxh3,
    text_lengths: Xxh3,
}

#[derive(Clone)]
pub struct HeadChecksum {
    signal: Signal,
    /// A hasher for each table and field, in the order of [`tables::all`].
    columns: Vec<Vec<ColumnHasher>>,
}

impl ColumnHasher {
    pub fn add(&mut self, column: Slice) {
        match column {
            Slice::Indexes(all) => self.values.update(bytemuck::cast_slice(all)),
            Slice::Integers(all) => self.values.update(bytemuck::cast_slice(all)),
            Slice::Doubles(all) => {
                // SQLite keeps no NaN's payload, so all NaNs must hash alike.
                let canonical = |value: &f64| if value.is_nan() { f64::NAN } else { *value };
                self.values
                    .update(bytemuck::cast_slice(&Vec::from_iter(all.iter().map(canonical))));
            }
            Slice::TraceIds(all) => {
                self.values.update(Vec::from_iter(all.iter().map(|id| id.0)).as_flattened());
            }
            Slice::Blobs(all) => all.iter().for_each(|blob| self.values.update(blob)),
            Slice::Texts(all) => {
                let (joined, ends) = all.parts();
                let mut start = 0;
                let lengths =
                    ends.iter().map(|end| (end - std::mem::replace(&mut start, *end)) as u32);
                self.text_lengths.update(bytemuck::cast_slice(&Vec::from_iter(lengths)));
                self.values.update(joined.as_bytes());
            }
        }
    }

    pub fn digest(&self) -> [u64; 2] {
        [self.values.digest(), self.text_lengths.digest()]
    }
}

impl HeadChecksum {
    pub fn new(signal: Signal) -> Self {
        let of_table = |table: &Table| vec![ColumnHasher::default(); table.fields.len()];
        Self { signal, columns: tables::all(signal).iter().map(of_table).collect() }
    }

    pub fn add<'a>(&mut self, table: &Table, columns: impl IntoIterator<Item = Slice<'a>>) {
        let all = tables::all(self.signal).iter().zip(&mut self.columns);
        let hashers =
            all.filter(|(own, _)| own.name == table.name).flat_map(|(_, hashers)| hashers);
        for ((TableField { name, .. }, column), hasher) in
            table.fields.iter().zip(columns).zip(hashers)
        {
            if *name != CHECKSUM.name {
                hasher.add(column);
            }
        }
    }

    pub fn add_rows(&mut self, rows: &Batch) {
        let columns = self.signal.columns().iter().map(|column| tables::slice(rows, *column));
        self.add(tables::rows(self.signal), columns);
    }

    /// Hashes the three small tables too, and fails unless the result matches the last commit's
    /// checksum. A head of an older version has none.
    pub fn add_rest_and_verify(&mut self, reader: &dyn Reader) -> Result<(), StorageError> {
        let mut stored = String::new();
        for table in &tables::all(self.signal)[1..] {
            let columns = tables::read_all(reader, table)?;
            self.add(table, columns.iter().map(Values::as_slice));
            if let (Some(TableField { name, .. }), Some(Values::Texts(texts))) =
                (table.fields.last(), columns.last())
                && *name == CHECKSUM.name
            {
                stored = texts.iter().filter(|it| !it.is_empty()).last().unwrap_or("").into();
            }
        }
        match stored.is_empty() || stored == self.text() {
            true => Ok(()),
            false => Err(StorageError::corruption("its rows do not match their checksum")),
        }
    }

    pub fn text(&self) -> String {
        let digests = Vec::from_iter(self.columns.iter().flatten().flat_map(ColumnHasher::digest));
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&digests)))
    }
}
