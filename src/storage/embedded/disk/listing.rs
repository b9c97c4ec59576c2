//! Reads the names in a signal's directory, which are its catalog on disk.
//!
//! A partition exists once it has its final name, and replaces any whose rows it covers, or
//! that has the same rows and a lower generation. An empty
//! file names the first row that has not expired. So one rename commits any change, and nothing can
//! disagree.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::data_dir::DataDir;
use super::files::{self, At};
use crate::model::{RowId, Signal};
use crate::storage::StorageError;

/// The row ids that are reserved for a head, which is more than any can use. After an unreadable
/// head, ids resume at a multiple of this.
pub const HEAD_IDS: RowId = 1 << 32;
/// A marker that is written once a head's empty tables are on disk. A head without it never took a
/// row. It holds the versions of the rules that wrote the head.
pub const READY_FILE: &str = "ready";
const HEAD: &str = "head-";
const START: &str = "start-";

#[derive(Default)]
pub struct Listing {
    pub start: RowId,
    /// The partitions, in order of row id.
    pub entries: Vec<ListedPartition>,
    /// What a crash left of partitions that were replaced, had expired or were not yet made.
    pub leftovers: Vec<ListedPartition>,
}

#[derive(Clone)]
pub struct ListedPartition {
    pub path: PathBuf,
    /// The partition's row ids. A head's are all that it could have used.
    pub ids: Range<RowId>,
    pub generation: u32,
    pub is_head: bool,
}

pub fn head_path(dir: &DataDir, signal: Signal, first_row: RowId) -> PathBuf {
    dir.of(signal).join(format!("{HEAD}{first_row:020}"))
}

pub fn start_path(dir: &DataDir, signal: Signal, start: RowId) -> PathBuf {
    dir.of(signal).join(format!("{START}{start:020}"))
}

/// A partition's path within the data directory.
pub fn label(signal: Signal, path: &Path) -> String {
    format!("{}/{}", signal.name(), name_of(path))
}

fn id(digits: &str) -> Option<RowId> {
    digits.parse().ok().filter(|id| digits.len() == 20 && *id < RowId::MAX / 2)
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl ListedPartition {
    fn of(path: PathBuf) -> Option<Self> {
        if let Some(first_row) = name_of(&path).strip_prefix(HEAD).and_then(id) {
            let ids = first_row..(first_row + HEAD_IDS).next_multiple_of(HEAD_IDS);
            return Some(Self { path, ids, generation: 0, is_head: true });
        }
        let (name, generation) = name_of(&path).split_once('.').unwrap_or((name_of(&path), "0"));
        let ((start, end), generation) = (name.split_once('-')?, generation.parse().ok()?);
        let ids = Some(id(start)?..id(end)?).filter(|ids| !ids.is_empty())?;
        Some(Self { path, ids, generation, is_head: false })
    }
}

impl Listing {
    pub fn read(dir: &DataDir, signal: Signal) -> Result<Self, StorageError> {
        let paths = files::list(&dir.of(signal))?;
        let starts = paths.iter().filter_map(|path| id(name_of(path).strip_prefix(START)?));
        let mut listing = Self { start: starts.max().unwrap_or(0), ..Self::default() };
        let mut found = Vec::from_iter(paths.into_iter().filter_map(ListedPartition::of));
        found.sort_by_key(|entry| {
            (entry.ids.start, entry.is_head, Reverse((entry.ids.end, entry.generation)))
        });

        let mut covered = 0;
        for entry in found {
            let gone = match entry.is_head {
                true => {
                    entry.ids.start < listing.start
                        || !entry.path.join(READY_FILE).try_exists().at(&entry.path)?
                }
                false => entry.ids.end <= listing.start,
            };
            let end = if entry.is_head { entry.ids.start + 1 } else { entry.ids.end };
            if gone || end <= covered {
                listing.leftovers.push(entry);
                continue;
            }
            covered = if entry.is_head { covered } else { end };
            if let Some(head) = listing.entries.last_mut().filter(|previous| previous.is_head) {
                head.ids.end = head.ids.end.min(entry.ids.start);
            }
            listing.entries.push(entry);
        }
        Ok(listing)
    }
}
