//! Packs spans or logs, a group at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::pieces::{
    self, FILE_NAME, OVERFLOW, Piece, Pieces, RUNS, SHAPES, SOURCE_RUNS, STREAMS, TABLES, TEMPLATES,
};
use crate::model::{Batch, Column, Signal, StreamPairs, StreamTable, Texts, details};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{
    Append, BlobFile, CreateBlobFile, Database, Loader, Slice,
};
use crate::storage::embedded::packed::numbers::pack_for_picking;
use crate::storage::embedded::packed::templates::TemplatesBuilder;
use crate::storage::embedded::packed::texts::{self, PackedTexts};
use crate::storage::embedded::packed::{attributes, codes, ids, runs};
use crate::storage::embedded::partition::tables::{self, MetadataRows};

type Result<T> = std::result::Result<T, StorageError>;

/// The text at which a group is closed before its block ends. It bounds the memory of a read.
const GROUP_TEXT_BYTES: usize = 2 << 20;
/// The packed bytes that are gathered, and then written column by column. A scan of one column then
/// reads long stretches of the file, and nothing between them.
const STRIPE_BYTES: usize = 8 << 20;

pub struct ColumnsWriter {
    signal: Signal,
    block_rows: usize,
    loader: Box<dyn Loader>,
    file: Box<dyn BlobFile>,
    streams: Arc<StreamPairs>,
    templates: TemplatesBuilder,
    pieces: Pieces,
    /// The rows of the next group, and the position of the first.
    group: Batch,
    position: u32,
    /// The pieces that wait to be written, by name.
    stripe: BTreeMap<String, Vec<(Piece, Bytes)>>,
    stripe_bytes: usize,
}

impl ColumnsWriter {
    /// Creates the files in `dir`. `commits` has the partition's commits.
    pub fn create(
        (database, create_file): (&dyn Database, CreateBlobFile),
        dir: &Path,
        (streams, mut commits): (&StreamTable, MetadataRows),
        block_rows: u32,
    ) -> Result<Self> {
        let mut loader = database.create_sealed(dir, TABLES)?;
        (0..)
            .zip(&streams.factors.sources)
            .for_each(|(id, source)| commits.push_source(id, source));
        let shapes = &streams.factors.shapes;
        let descriptors =
            Texts::from_iter(shapes.iter().map(|it| details::to_stored(&*it.descriptor)));
        let attributes = Texts::from_iter(shapes.iter().map(|it| &it.attributes.0));
        let columns = vec![Slice::Texts(&descriptors), Slice::Texts(&attributes)];
        let shapes = Append { table: &SHAPES, rows: shapes.len(), columns };
        let mut appends = commits.appends().into_iter().chain([shapes]).filter(|it| it.rows > 0);
        appends.try_for_each(|append| loader.append(&append))?;

        let (templates, pieces, group, position, stripe, stripe_bytes) = Default::default();
        let (signal, block_rows, file) =
            (streams.signal, block_rows as usize, create_file(&dir.join(FILE_NAME))?);
        let mut writer = Self {
            signal,
            block_rows,
            loader,
            file,
            streams: streams.pairs.clone(),
            templates,
            pieces,
            group,
            position,
            stripe,
            stripe_bytes,
        };
        let mut pairs = Vec::new();
        [&streams.pairs.sources, &streams.pairs.shapes]
            .iter()
            .for_each(|it| codes::pack_indexes(it, &mut pairs));
        writer.put(STREAMS, (0, streams.len() as u32), pairs);
        Ok(writer)
    }

    /// Adds the next rows, which have the ids of the partition's streams.
    pub fn add(&mut self, rows: &Batch) -> Result<()> {
        let text_before = |batch: &Batch, row: usize| -> usize {
            let columns = [&batch.body, &batch.attributes, &batch.details];
            columns.iter().filter(|it| !it.is_empty()).map(|it| it.start_of(row)).sum()
        };
        let mut start = 0;
        while start < rows.len() {
            let block_left =
                self.block_rows - (self.position as usize + self.group.len()) % self.block_rows;
            let text_max = text_before(rows, start) + GROUP_TEXT_BYTES
                - text_before(&self.group, self.group.len());
            let mut end = rows.len().min(start + block_left);
            if text_before(rows, end) >= text_max {
                end =
                    (start + 1..end).find(|end| text_before(rows, *end) >= text_max).unwrap_or(end);
            }
            self.group.append_rows(rows, start..end, |stream| stream);
            if end - start == block_left || text_before(rows, end) >= text_max {
                self.pack_group()?;
            }
            start = end;
        }
        Ok(())
    }

    fn pack_group(&mut self) -> Result<()> {
        let mut group = std::mem::take(&mut self.group);
        let place = (self.position, group.len() as u32);
        let sources = group.stream.iter().map(|id| self.streams.sources[*id as usize]);
        self.put(SOURCE_RUNS, place, runs::pack_sources(&Vec::from_iter(sources)));
        self.put(RUNS, place, runs::pack_times(&group.time));
        for column in self.signal.columns().iter().copied() {
            let (name, mut packed) = (pieces::of_column(column), Vec::new());
            match (column, tables::slice(&group, column)) {
                (Column::SpanId, _) => packed = ids::pack(&group.span_id, &[], i64::to_be_bytes),
                (Column::ParentId, _) => {
                    packed = ids::pack(&group.parent_id, &group.span_id, i64::to_be_bytes)
                }
                (_, Slice::TraceIds(all)) => packed = ids::pack(all, &[], |id| id.0),
                (_, Slice::Integers(all)) => pack_for_picking(all, &mut packed),
                (_, Slice::Indexes(all)) => pack_for_picking(
                    &Vec::from_iter(all.iter().copied().map(i64::from)),
                    &mut packed,
                ),
                (_, Slice::Texts(all)) if all.parts().0.is_empty() => {}
                (Column::Attributes, Slice::Texts(all)) => {
                    let own = attributes::pack(all, &mut self.templates);
                    own.keys
                        .into_iter()
                        .for_each(|(key, it)| self.put_texts(&pieces::of_key(key), place, it));
                    self.put_texts(OVERFLOW, place, own.overflow);
                    packed = own.layouts;
                }
                (_, Slice::Texts(all)) => {
                    let own = texts::pack(all.iter(), &mut self.templates);
                    self.put_texts(name, place, own);
                }
                (_, Slice::Doubles(_) | Slice::Blobs(_)) => unreachable!("only points have those"),
            }
            self.put(name, place, packed);
        }
        self.position += group.len() as u32;
        group.clear();
        self.group = group;
        if self.stripe_bytes >= STRIPE_BYTES { self.write_stripe() } else { Ok(()) }
    }

    fn put_texts(
        &mut self,
        name: &str,
        place: (u32, u32),
        PackedTexts { head, variables }: PackedTexts,
    ) {
        self.put(name, place, head);
        self.put(&pieces::of_variables(name), place, variables);
    }

    fn put(&mut self, name: &str, (first_row, rows): (u32, u32), packed: Vec<u8>) {
        if !packed.is_empty() {
            self.stripe_bytes += packed.capacity();
            let piece = Piece { first_row, rows, start: 0, bytes: packed.len() as u32 };
            self.stripe.entry(name.into()).or_default().push((piece, packed.into()));
        }
    }

    fn write_stripe(&mut self) -> Result<()> {
        let stripe = std::mem::take(&mut self.stripe);
        let all = || stripe.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it)));
        let starts =
            self.file.append(&Vec::from_iter(all().map(|(_, (_, bytes))| bytes.clone())))?;
        all().zip(starts).for_each(|((name, (piece, _)), start)| {
            self.pieces.add(name, Piece { start, ..*piece })
        });
        self.stripe_bytes = 0;
        Ok(())
    }

    /// Completes the files. The caller syncs them.
    pub fn finish(mut self) -> Result<()> {
        if !self.group.is_empty() {
            self.pack_group()?;
        }
        self.put(TEMPLATES, (0, 0), self.templates.pack());
        self.write_stripe()?;
        self.pieces.write(&mut *self.loader)?;
        self.file.finish().and_then(|()| self.loader.finish())
    }
}
