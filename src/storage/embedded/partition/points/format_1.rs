//! Format 1's sealed points, which answer like any others until they have been rewritten.
//!
//! They are plain rows, in the same order as now, with no pages and no chunks. So each run of one
//! stream's rows stands for a chunk, and the directory is worked out from the rows.

use std::ops::Range;
use std::sync::Arc;

use super::directory::{Chunk, Directory, DirectoryBuilder};
use super::streams::SealedStreams;
use crate::model::{Batch, Columns, Signal};
use crate::storage::StorageError;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::partition::tables;

type Result<T> = std::result::Result<T, StorageError>;

/// The rows in one of the Parquet file's groups, which are best read whole.
const GROUP_ROWS: u32 = 65_536;

pub struct Survey {
    pub directory: Arc<Directory>,
    pub chunks: Vec<Chunk>,
}

pub fn survey(sealed: SealedStreams, manifest: &Manifest) -> Result<Arc<Survey>> {
    sealed.files.cached("survey", || {
        let (mut builder, mut chunks) = (DirectoryBuilder::default(), Vec::new());
        let bytes_per_row =
            (manifest.bytes - manifest.stream_bytes).div_ceil(manifest.rows.max(1) as usize);
        for first in (0..manifest.rows).step_by(GROUP_ROWS as usize) {
            let positions = first..manifest.rows.min(first.saturating_add(GROUP_ROWS));
            let batch = rows(sealed, manifest, Columns::NONE, vec![positions])?;
            let ids = batch.stream.clone();
            let (batch, mut row) = (sealed.attach(batch)?, 0);
            for run in ids.chunk_by(u32::eq) {
                let chunk = Chunk {
                    stream: run[0],
                    first_row: first + row as u32,
                    rows: run.len() as u32,
                    times: 0,
                    bytes: (run.len() * bytes_per_row) as u32,
                    first_time: batch.time[row],
                    last_time: batch.time[row + run.len() - 1],
                };
                builder.add(batch.stream_of(row), &chunk);
                chunks.push(chunk);
                row += run.len();
            }
        }
        let bytes = builder.directory.bytes() + size_of_val(&chunks[..]);
        Ok((Survey { directory: builder.directory.into(), chunks }, bytes))
    })
}

/// Reads every row at `positions`, with the partition's stream ids.
pub fn rows(
    sealed: SealedStreams,
    manifest: &Manifest,
    columns: Columns,
    positions: Vec<Range<u32>>,
) -> Result<Batch> {
    let wanted: usize = positions.iter().map(|it| it.len()).sum();
    let batch = tables::read_rows(
        sealed.reader,
        (Signal::Metrics, manifest.first_row),
        columns,
        positions,
        Vec::new(),
    )?;
    if batch.len() == wanted {
        Ok(batch)
    } else {
        Err(StorageError::corruption("rows are missing"))
    }
}
