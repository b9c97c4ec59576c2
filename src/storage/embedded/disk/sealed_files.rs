//! Reads a sealed partition's files, and verifies every page that it hands over.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::cache::Cache;
use super::files::At;
use super::inventory::{
    self, CHECKSUMS_FILE, Corruption, Depth, Inventory, PAGE_BYTES, PageChecksum,
};
use crate::storage::StorageError;

type PageChecksums = BTreeMap<String, Arc<[PageChecksum]>>;

/// A sealed partition's directory, with what its manifest says of the files. It holds none open.
pub struct SealedFiles {
    dir: PathBuf,
    pub inventory: Inventory,
    /// Tells this partition's entries in `cache` from those of others.
    serial: u64,
    cache: Arc<Cache>,
    /// The pages' checksums, which the first read loads. They stay, as they take 1/4,096 of the
    /// files' size.
    checksums: OnceLock<PageChecksums>,
}

/// An open file whose reads fail rather than return a byte that has changed.
pub struct VerifiedFile {
    name: String,
    file: File,
    bytes: u64,
    /// The pages' checksums. `None` only while a partition that has lost its manifest is repaired.
    checksums: Option<Arc<[PageChecksum]>>,
}

impl SealedFiles {
    pub fn new(dir: PathBuf, inventory: Inventory, cache: Arc<Cache>) -> Arc<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { dir, inventory, serial, cache, checksums: OnceLock::new() })
    }

    pub fn open(&self, name: &str) -> Result<VerifiedFile, StorageError> {
        let file = File::open(self.dir.join(name)).at(Path::new(name))?;
        let bytes = match self.inventory.0.get(name) {
            Some(fingerprint) => fingerprint.bytes,
            None => file.metadata().at(Path::new(name))?.len(),
        };
        let checksums = self.checksums()?.get(name).cloned();
        Ok(VerifiedFile { name: name.into(), file, bytes, checksums })
    }

    /// Gives a decoded part of the partition from the cache. `load` gives it with its size.
    pub fn cached<T: Any + Send + Sync>(
        &self,
        part: &'static str,
        load: impl FnOnce() -> Result<(T, usize), StorageError>,
    ) -> Result<Arc<T>, StorageError> {
        self.cached_nth(part, 0, load)
    }

    /// Like [`Self::cached`], for one of several parts of the same name.
    pub fn cached_nth<T: Any + Send + Sync>(
        &self,
        part: &'static str,
        number: u32,
        load: impl FnOnce() -> Result<(T, usize), StorageError>,
    ) -> Result<Arc<T>, StorageError> {
        self.cache.get((self.serial, part, number), load)
    }

    pub fn corruptions(&self, depth: Depth) -> Result<Vec<Corruption>, StorageError> {
        self.inventory.corruptions(&self.dir, depth)
    }

    /// Computes the pages' checksums now if none are stored, so that no query has to wait for that.
    pub fn prepare(&self) -> Result<(), StorageError> {
        let is_stored = self.inventory.0.contains_key(CHECKSUMS_FILE);
        if is_stored { Ok(()) } else { self.checksums().map(drop) }
    }

    fn checksums(&self) -> Result<&PageChecksums, StorageError> {
        if let Some(checksums) = self.checksums.get() {
            return Ok(checksums);
        }
        let checksums = match self.inventory.0.get(CHECKSUMS_FILE) {
            Some(fingerprint) => {
                let path = Path::new(CHECKSUMS_FILE);
                let stored = fs::read(self.dir.join(path)).at(path)?;
                fingerprint.verify(CHECKSUMS_FILE, &stored).map_err(StorageError::new)?;
                postcard::from_bytes(&stored).map_err(StorageError::corruption).at(path)?
            }
            // Early partitions of format 1 have a checksum only for each whole file.
            None => self.inventory.page_checksums(&self.dir)?,
        };
        Ok(self.checksums.get_or_init(|| checksums))
    }
}

impl VerifiedFile {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Fills `buffer` from `offset`. It is quickest for whole pages, which need no second copy.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), StorageError> {
        match self.pages_of(offset, buffer.len() as u64)? {
            pages if pages.end - pages.start == buffer.len() as u64 => {
                self.read_pages(buffer, offset)
            }
            _ => self
                .read_at(offset, buffer.len() as u64)
                .map(|bytes| buffer.copy_from_slice(&bytes)),
        }
    }

    pub fn read_at(&self, offset: u64, length: u64) -> Result<Bytes, StorageError> {
        let (start, pages) = self.read_around(offset, length)?;
        Ok(pages.slice((offset - start) as usize..(offset - start + length) as usize))
    }

    /// Reads the whole pages that hold some bytes, and gives their offset with them.
    pub fn read_around(&self, offset: u64, length: u64) -> Result<(u64, Bytes), StorageError> {
        let pages = self.pages_of(offset, length)?;
        let mut whole = vec![0; (pages.end - pages.start) as usize];
        self.read_pages(&mut whole, pages.start)?;
        Ok((pages.start, whole.into()))
    }

    /// The whole pages that hold some bytes.
    fn pages_of(&self, offset: u64, length: u64) -> Result<Range<u64>, StorageError> {
        let (page, end) = (PAGE_BYTES as u64, offset.saturating_add(length));
        if end > self.bytes {
            return Err(StorageError::new(format!("{} ends before byte {end}", self.name)));
        }
        Ok(offset / page * page..end.next_multiple_of(page).min(self.bytes))
    }

    fn read_pages(&self, pages: &mut [u8], offset: u64) -> Result<(), StorageError> {
        self.file.read_exact_at(pages, offset).at(Path::new(&self.name))?;
        let Some(checksums) = &self.checksums else { return Ok(()) };
        let mut numbered = (offset as usize / PAGE_BYTES..).zip(pages.chunks(PAGE_BYTES));
        let is_sound =
            numbered.all(|(page, bytes)| checksums.get(page) == Some(&inventory::checksum(bytes)));
        is_sound
            .then_some(())
            .ok_or_else(|| StorageError::corruption(Corruption::wrong_checksum(&self.name)))
    }
}
