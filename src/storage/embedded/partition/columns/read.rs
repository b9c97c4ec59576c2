//! Reads a partition's packed pieces, for one thread of one query.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::pieces::{FILE_NAME, Pieces, SHAPES, STREAMS, TEMPLATES};
use crate::model::{Factors, RowId, Signal, StreamPairs, StreamReader, StreamTable};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{Reader, Values};
use crate::storage::embedded::disk::sealed_files::{SealedFiles, VerifiedFile};
use crate::storage::embedded::packed::search::TextSearch;
use crate::storage::embedded::packed::templates::Templates;
use crate::storage::embedded::packed::texts::get_or_try;
use crate::storage::embedded::packed::{codes, damaged};
use crate::storage::embedded::partition::{dictionary, tables};

type Result<T> = std::result::Result<T, StorageError>;

/// How many pieces of a column are read at once, when they are asked for in a row.
const READ_AHEAD_PIECES: u64 = 8;
const READ_AHEAD_BYTES_MAX: u64 = 256 << 10;

/// A [`Part`](crate::model::Part) as a place in its template: unclear, absent, or a range.
type PartPlace = Option<Option<Range<usize>>>;

pub struct PackedRows<'a> {
    pub(super) signal: Signal,
    pub(super) first_row: RowId,
    reader: &'a dyn Reader,
    files: &'a SealedFiles,
    pub(super) pieces: Arc<Pieces>,
    file: VerifiedFile,
    templates: OnceCell<Arc<Templates>>,
    /// The pages that each column was last read from, and their offset.
    windows: RefCell<HashMap<String, (u64, Bytes)>>,
    /// The searches so far, by their test's address and by whether they are of bodies.
    pub(super) searches: RefCell<HashMap<(usize, bool), TextSearch>>,
    /// Where each field lies in each template, by the field's address and the template's id.
    pub(super) parts: RefCell<HashMap<(usize, u32), PartPlace>>,
}

impl<'a> PackedRows<'a> {
    pub fn open(
        reader: &'a dyn Reader,
        files: &'a SealedFiles,
        (signal, first_row): (Signal, RowId),
    ) -> Result<Self> {
        let pieces = files.cached("pieces", || {
            let pieces = Pieces::read(reader)?;
            let bytes = pieces.bytes();
            Ok((pieces, bytes))
        })?;
        let (file, (templates, windows, searches, parts)) =
            (files.open(FILE_NAME)?, Default::default());
        Ok(Self {
            signal,
            first_row,
            reader,
            files,
            pieces,
            file,
            templates,
            windows,
            searches,
            parts,
        })
    }

    /// Reads a piece. One that is not stored has no bytes.
    pub(super) fn fetch(&self, name: &str, first_row: u32) -> Result<Bytes> {
        let Some(piece) = self.pieces.get(name, first_row) else { return Ok(Bytes::new()) };
        let (start, length) = (piece.start, u64::from(piece.bytes));
        let mut windows = self.windows.borrow_mut();
        let (offset, pages) = windows.entry(name.into()).or_default();
        let held = *offset..*offset + pages.len() as u64;
        if !held.contains(&start) || start + length > held.end {
            let ahead = if held.contains(&start) {
                READ_AHEAD_BYTES_MAX.min(READ_AHEAD_PIECES * length)
            } else {
                0
            };
            let length = length.max(ahead.min(self.file.bytes().saturating_sub(start)));
            (*offset, *pages) = self.file.read_around(start, length)?;
        }
        Ok(pages.slice((start - *offset) as usize..(start - *offset + length) as usize))
    }

    pub(super) fn templates(&self) -> Result<&Templates> {
        let load = || {
            let templates = Templates::unpack(&self.fetch(TEMPLATES, 0)?).ok_or_else(damaged)?;
            let bytes = templates.bytes();
            Ok((templates, bytes))
        };
        get_or_try(&self.templates, || self.files.cached(TEMPLATES, load)).map(|it| &**it)
    }

    /// The partition's streams. Their pairs are not cached, as they unpack faster than they are used.
    pub fn stream_table(&self) -> Result<StreamTable> {
        let factors = self.files.cached("factors", || {
            let factors = self.read_factors()?;
            let bytes = dictionary::bytes_of(&factors);
            Ok((factors, bytes))
        })?;
        let count = self.pieces.get(STREAMS, 0).map_or(0, |piece| piece.rows as usize);
        let packed = self.fetch(STREAMS, 0)?;
        let mut bytes = &packed[..];
        let mut column =
            |bound| codes::unpack_indexes(&mut bytes, count, bound).ok_or_else(damaged);
        let pairs = StreamPairs {
            sources: column(factors.sources.len())?,
            shapes: column(factors.shapes.len())?,
        };
        Ok(StreamTable { signal: self.signal, factors, pairs: pairs.into() })
    }

    fn read_factors(&self) -> Result<Factors> {
        let columns = tables::read_all(self.reader, &SHAPES)?;
        let [Values::Texts(descriptors), Values::Texts(attributes)] = &columns[..] else {
            return Err(tables::damaged(&SHAPES));
        };
        // All partitions give their shapes the same empty source, and so share them.
        let (mut reader, blank) = (StreamReader::new(self.signal), StreamReader::source("", ""));
        let shape =
            |(descriptor, attributes)| reader.stream(blank.as_ref()?, descriptor, attributes);
        let shapes = descriptors.iter().zip(attributes.iter()).map(shape).collect::<Option<_>>();
        let sources = tables::read_sources(self.reader, tables::WHOLE)?;
        Ok(Factors { sources, shapes: shapes.ok_or_else(|| tables::damaged(&SHAPES))? })
    }
}
