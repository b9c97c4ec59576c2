//! Writes the spans or logs of a sealed partition, in the form that its database keeps them in.

use std::path::Path;
use std::sync::Arc;

use crate::model::{Batch, Signal, Stream, StreamTable};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::Loader;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::partition::columns::ColumnsWriter;
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::tables::{self, MetadataRows};

pub enum RowsWriter {
    Plain(Signal, Box<dyn Loader>),
    Packed(Box<ColumnsWriter>),
}

impl RowsWriter {
    /// Creates the files in `dir`, with the streams and commits. It notes their form in `manifest`.
    pub fn create(
        context: &Context,
        (signal, dir): (Signal, &Path),
        manifest: &mut Manifest,
        (streams, mut commits): (&[Arc<Stream>], MetadataRows),
    ) -> Result<Self, StorageError> {
        let database = &*context.database;
        manifest.packed = database.blob_files().is_some();
        if let Some(create_file) = database.blob_files() {
            let small = (&StreamTable::of(signal, streams), commits);
            let writer =
                ColumnsWriter::create((database, create_file), dir, small, manifest.block_rows)?;
            return Ok(Self::Packed(writer.into()));
        }
        let mut loader = database.create_sealed(dir, tables::all(signal))?;
        Dictionary::of(streams, &mut commits);
        commits.appends().iter().try_for_each(|append| loader.append(append))?;
        Ok(Self::Plain(signal, loader))
    }

    /// Adds the next rows, which have the ids of the partition's streams.
    pub fn add(&mut self, rows: &Batch) -> Result<(), StorageError> {
        match self {
            Self::Plain(signal, loader) => loader.append(&tables::append_of(*signal, rows)),
            Self::Packed(writer) => writer.add(rows),
        }
    }

    pub fn finish(self) -> Result<(), StorageError> {
        match self {
            Self::Plain(_, loader) => loader.finish(),
            Self::Packed(writer) => writer.finish(),
        }
    }
}
