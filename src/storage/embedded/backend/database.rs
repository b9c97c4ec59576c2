//! The little that an embedded database must do: append to tables, freeze them, and read them by
//! position. It knows nothing of telemetry.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::model::{Texts, TimeRange, TraceId};
use crate::storage::StorageError;
use crate::storage::embedded::disk::sealed_files::SealedFiles;

pub trait Database: Send + Sync {
    fn version(&self) -> String;

    /// The name of a head's main file.
    fn head_file(&self) -> &'static str;

    /// The name of a head's write-ahead log.
    fn log_file(&self) -> &'static str;

    /// The length of the log's sound prefix, if `error` says that a damaged tail kept the head from
    /// opening. A database that drops such a tail by itself gives `None`.
    fn sound_log_bytes(&self, _error: &StorageError) -> Option<u64> {
        None
    }

    /// How to create a sealed partition's file of packed columns. A database that gives `None` keeps
    /// sealed rows plain, for its own tools to query.
    fn blob_files(&self) -> Option<CreateBlobFile> {
        None
    }

    /// Opens the tables in `dir` for durable commits, creating them if they are not there.
    fn open_head(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Writer>, StorageError>;

    /// Creates tables in `dir` for [`Self::open_sealed`] to read. They need not survive a crash.
    fn create_sealed(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Loader>, StorageError>;

    /// Opens sealed tables, which it must read through `files` alone. This must be cheap, and hold
    /// nothing open: there may be thousands.
    fn open_sealed(&self, files: Arc<SealedFiles>) -> Arc<dyn Reader>;
}

pub trait Writer: Send {
    /// Appends to several tables in one transaction.
    fn commit(&mut self, appends: &[Append]) -> Result<(), CommitError>;

    /// Reopens the files after a commit in doubt. Readers carry on.
    fn reopen(&mut self) -> Result<(), StorageError>;

    /// Writes what the log holds into the main file, and syncs that.
    fn checkpoint(&mut self) -> Result<(), StorageError>;

    fn count(&mut self, table: &Table) -> Result<u32, StorageError>;

    /// Makes a reader that sees every commit that has returned, and may outlive the writer.
    fn reader(&self) -> Arc<dyn Reader>;

    /// Puts the head's own file in `dir`, if [`Database::open_sealed`] can read that, and gives
    /// whether it did. The caller syncs.
    fn link(&mut self, _dir: &Path) -> Result<bool, StorageError> {
        Ok(false)
    }
}

pub type CreateBlobFile = fn(&Path) -> Result<Box<dyn BlobFile>, StorageError>;

/// A table of blobs whose bytes lie in its file as they are, so that each can be read by its offset.
pub trait BlobFile {
    /// Appends some blobs, and gives their offsets.
    fn append(&mut self, blobs: &[Bytes]) -> Result<Vec<u64>, StorageError>;

    /// Completes the file. The caller syncs it.
    fn finish(self: Box<Self>) -> Result<(), StorageError>;
}

pub trait Loader {
    fn append(&mut self, append: &Append) -> Result<(), StorageError>;

    /// Completes the files. The caller syncs them.
    fn finish(self: Box<Self>) -> Result<(), StorageError>;
}

pub trait Reader: Send + Sync {
    fn read(&self, read: &Read) -> Result<Rows, StorageError>;
}

pub enum CommitError {
    RolledBack(StorageError),
    /// The commit may or may not be on disk.
    InDoubt(StorageError),
}

#[derive(Clone, Copy, Debug)]
pub struct Table {
    pub name: &'static str,
    pub fields: &'static [TableField],
    /// How many rows tend to be read together, and so are best compressed together.
    #[cfg_attr(not(feature = "duckdb"), expect(dead_code))]
    pub group_rows: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct TableField {
    pub name: &'static str,
    pub kind: FieldType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldType {
    /// A position in another table.
    Index,
    Integer,
    Double,
    /// A trace id. A missing one is sealed as NULL.
    TraceId,
    /// Text. An empty one is sealed as NULL, which `json` functions skip.
    Text,
    /// Text that older partitions lack, where it reads as empty.
    AddedText,
    /// Bytes that are compressed already. Only sealed tables have them.
    Blob,
}

/// A column to write.
#[derive(Clone, Copy)]
pub enum Slice<'a> {
    Indexes(&'a [u32]),
    Integers(&'a [i64]),
    Doubles(&'a [f64]),
    TraceIds(&'a [TraceId]),
    Texts(&'a Texts),
    Blobs(&'a [Bytes]),
}

/// A column that was read, or waits to be written.
#[derive(Debug)]
pub enum Values {
    Indexes(Vec<u32>),
    Integers(Vec<i64>),
    Doubles(Vec<f64>),
    TraceIds(Vec<TraceId>),
    Texts(Texts),
    Blobs(Vec<Bytes>),
}

pub struct Append<'a> {
    pub table: &'a Table,
    pub rows: usize,
    /// One column for each of the table's fields.
    pub columns: Vec<Slice<'a>>,
}

/// A request for rows by position. A row's position is the number of rows appended before it.
pub struct Read<'a> {
    pub table: &'a Table,
    pub fields: Vec<TableField>,
    /// The ranges to read, in order. There is at least one.
    pub positions: Vec<Range<u32>>,
    pub conditions: Vec<Condition<'a>>,
}

/// A condition that is pushed down, so that the database returns fewer rows.
pub enum Condition<'a> {
    Within(TableField, TimeRange),
    /// The field holds one of these indexes, which are sorted.
    AmongIndexes(TableField, &'a [u32]),
    AmongTraceIds(TableField, Vec<TraceId>),
}

/// The result of a [`Read`], in order of position.
pub struct Rows {
    pub positions: Vec<u32>,
    pub columns: Vec<Values>,
}

/// The differences between the databases' SQL.
pub struct Dialect<'a> {
    pub from: &'a str,
    /// A column that counts the rows from `first_position`.
    pub position: &'a str,
    pub first_position: u32,
    /// The fields that the table lacks, which read as empty text.
    pub missing: &'a [&'a str],
    /// Whether the planner needs one range around several, to skip the rest of the table.
    pub needs_outer_range: bool,
    /// Spells a condition on a field, unless the database would spend more on it than it saves.
    pub among_indexes: fn(&str, &[u32]) -> Option<String>,
    pub among_trace_ids: fn(&str, &[TraceId]) -> Option<String>,
}

/// `field IN (…)`, if there are from one to `max` literals.
pub fn in_list(
    field: &str,
    literals: impl ExactSizeIterator<Item = String>,
    max: usize,
) -> Option<String> {
    let fits = (1..=max).contains(&literals.len());
    fits.then(|| format!("{field} IN ({})", literals.collect::<Vec<_>>().join(",")))
}

/// Spells `fields` for a `SELECT`, with empty text in place of the `missing` ones.
fn select_list(fields: &[TableField], missing: &[&str]) -> String {
    let value = |field: &TableField| if missing.contains(&field.name) { "''" } else { field.name };
    Vec::from_iter(fields.iter().map(value)).join(", ")
}

impl Table {
    pub fn create_sql(&self, schema: &str, type_of: fn(FieldType) -> &'static str) -> String {
        let fields =
            self.fields.iter().map(|field| format!("{} {}", field.name, type_of(field.kind)));
        let fields = fields.collect::<Vec<_>>().join(", ");
        format!("CREATE TABLE IF NOT EXISTS {schema}.{} ({fields});", self.name)
    }
}

impl Read<'_> {
    /// Builds the `SELECT` for the position and the fields. It holds only numbers and ids, never a
    /// user's text.
    pub fn sql(&self, dialect: &Dialect) -> String {
        let Dialect { from, position, first_position, .. } = dialect;
        let within = |range: &Range<u32>| {
            let [start, end] = [range.start, range.end].map(|p| p + first_position);
            format!("{position} >= {start} AND {position} < {end}")
        };
        let ranges = Vec::from_iter(self.positions.iter().map(within));
        let mut conditions = vec![format!("({})", ranges.join(" OR "))];
        if let ([first, .., last], true) = (&self.positions[..], dialect.needs_outer_range) {
            conditions.push(within(&(first.start..last.end)));
        }
        conditions.extend(self.conditions.iter().filter_map(|condition| match condition {
            Condition::Within(TableField { name, .. }, TimeRange { from, to }) => {
                Some(format!("{name} >= {from} AND {name} < {to}"))
            }
            Condition::AmongIndexes(field, indexes) => (dialect.among_indexes)(field.name, indexes),
            Condition::AmongTraceIds(field, ids) => (dialect.among_trace_ids)(field.name, ids),
        }));
        let fields = select_list(&self.fields, dialect.missing);
        format!("SELECT {position}, {fields} FROM {from} WHERE {}", conditions.join(" AND "))
    }

    /// Makes empty columns for the result.
    pub fn no_rows(&self) -> Rows {
        let columns = self.fields.iter().map(|field| Values::none_of(field.kind)).collect();
        Rows { positions: Vec::new(), columns }
    }
}

impl Condition<'_> {
    #[cfg_attr(not(feature = "duckdb"), expect(dead_code))]
    pub fn field(&self) -> &TableField {
        let (Self::Within(field, _) | Self::AmongIndexes(field, _) | Self::AmongTraceIds(field, _)) =
            self;
        field
    }
}

impl Rows {
    /// Fails unless the rows are in order of position. No statement has an `ORDER BY`, which could
    /// cost a sort, so this guards against a database that changes its order.
    pub fn in_order(self) -> Result<Self, StorageError> {
        let is_sorted = self.positions.is_sorted();
        is_sorted
            .then_some(self)
            .ok_or_else(|| StorageError::new("the database gave rows out of order"))
    }
}

impl Values {
    pub fn as_slice(&self) -> Slice<'_> {
        match self {
            Self::Indexes(indexes) => Slice::Indexes(indexes),
            Self::Integers(integers) => Slice::Integers(integers),
            Self::Doubles(doubles) => Slice::Doubles(doubles),
            Self::TraceIds(ids) => Slice::TraceIds(ids),
            Self::Texts(texts) => Slice::Texts(texts),
            Self::Blobs(blobs) => Slice::Blobs(blobs),
        }
    }

    pub fn none_of(kind: FieldType) -> Self {
        match kind {
            FieldType::Index => Self::Indexes(Vec::new()),
            FieldType::Integer => Self::Integers(Vec::new()),
            FieldType::Double => Self::Doubles(Vec::new()),
            FieldType::TraceId => Self::TraceIds(Vec::new()),
            FieldType::Text | FieldType::AddedText => Self::Texts(Texts::default()),
            FieldType::Blob => Self::Blobs(Vec::new()),
        }
    }
}

/// Rows in a block of a full-sized partition: enough to compress well, and few enough to read in a
/// millisecond or two.
pub const BLOCK_ROWS_MAX: u32 = 8192;
