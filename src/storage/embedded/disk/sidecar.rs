//! The sidecar, which holds derived data: in a sealed partition's file, or in memory for a head's
//! segment.
//!
//! Pieces come first, then a table of contents, then that table's length as four little-endian
//! bytes. Each piece has a checksum, and most are in zstd.
//!
//! The table and the sections are in postcard, which stores no names. So in every type that is
//! stored here, the order of the members is part of the format.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::{Compressor, Decompressor};

use super::files::At;
use crate::model::Signal;
use crate::storage::StorageError;
use crate::storage::versions::Versions;

pub const SIDECAR_FILE: &str = "derived.bin";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockHandle {
    offset: u64,
    length: u32,
    /// The checksum of an uncompressed piece. A zstd frame has its own.
    checksum: Option<u32>,
}

/// The sections by name. Format 1's table goes on with the place of its index.
#[derive(Default, Serialize, Deserialize)]
struct TableOfContents {
    sections: BTreeMap<String, BlockHandle>,
}

pub struct SidecarWriter {
    pub bytes: Vec<u8>,
    contents: TableOfContents,
    compressor: Compressor<'static>,
}

/// A sidecar's table of contents, and where its bytes are. It holds no file open.
pub struct Sidecar {
    contents: TableOfContents,
    /// The index's section, which every lookup needs.
    pub postings: OnceLock<[Postings; 2]>,
    store: Backing,
}

/// Where one half of the index lies in the file, and how it is coded.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Postings {
    pub offset: u64,
    /// The number of blocks that the index covers.
    pub blocks: u32,
    /// How many values the terms are scaled down to, and how many of those a bucket has.
    pub universe: u32,
    pub bucket_width: u32,
    /// The low bits of a step that are stored as they are.
    pub rice_bits: u8,
}

enum Backing {
    File(PathBuf),
    Memory(Vec<u8>),
}

/// A sidecar that is being read.
pub struct Opened<'a> {
    pub sidecar: &'a Sidecar,
    file: Option<File>,
}

/// Appends `value` in postcard. Encoding our own types into memory cannot fail.
pub fn encode(value: &impl Serialize, into: &mut Vec<u8>) {
    postcard::to_io(value, into).expect("postcard writes any of our values");
}

pub fn checksum(bytes: &[u8]) -> u32 {
    xxh3_64(bytes) as u32
}

pub fn damaged(_: impl Sized) -> StorageError {
    StorageError::corruption("derived data is damaged")
}

impl SidecarWriter {
    pub fn new() -> Self {
        let mut compressor = Compressor::new(1).expect("level 1 is valid");
        compressor.include_checksum(true).expect("a new compressor takes parameters");
        Self { bytes: Vec::new(), contents: TableOfContents::default(), compressor }
    }

    /// Adds a piece that another one points to.
    pub fn put(&mut self, plain: &[u8]) -> BlockHandle {
        let offset = self.bytes.len();
        self.bytes.extend(self.compressor.compress(plain).expect("zstd takes any bytes"));
        BlockHandle {
            offset: offset as u64,
            length: (self.bytes.len() - offset) as u32,
            checksum: None,
        }
    }

    /// Adds an uncompressed piece, so that each of its `parts` can be read alone.
    pub fn put_parts(
        &mut self,
        plain: &[u8],
        parts: Vec<Range<usize>>,
    ) -> (BlockHandle, Vec<BlockHandle>) {
        let start = self.bytes.len();
        self.bytes.extend(plain);
        let place = |part: Range<usize>| BlockHandle {
            offset: (start + part.start) as u64,
            length: part.len() as u32,
            checksum: Some(checksum(&plain[part])),
        };
        (place(0..plain.len()), parts.into_iter().map(place).collect())
    }

    /// Adds an uncompressed piece.
    pub fn put_plain(&mut self, plain: &[u8]) -> BlockHandle {
        self.put_parts(plain, Vec::new()).0
    }

    fn put_postcard(&mut self, value: &impl Serialize) -> BlockHandle {
        let mut plain = Vec::new();
        encode(value, &mut plain);
        self.put(&plain)
    }

    /// Adds a section, which is a piece that is found by name.
    pub fn add(&mut self, name: String, section: &impl Serialize) {
        let place = self.put_postcard(section);
        self.contents.sections.insert(name, place);
    }

    pub fn into_memory(mut self) -> Sidecar {
        self.bytes.shrink_to_fit();
        Sidecar {
            contents: self.contents,
            postings: OnceLock::new(),
            store: Backing::Memory(self.bytes),
        }
    }

    pub fn write(mut self, dir: &Path) -> Result<(), StorageError> {
        let contents = std::mem::take(&mut self.contents);
        let length = self.put_postcard(&contents).length;
        self.bytes.extend(length.to_le_bytes());
        let path = dir.join(SIDECAR_FILE);
        fs::write(&path, self.bytes).at(&path)
    }
}

impl Sidecar {
    pub fn load(dir: &Path) -> Result<Self, StorageError> {
        let path = dir.join(SIDECAR_FILE);
        let end = fs::metadata(&path).at(&path)?.len().saturating_sub(4);
        let mut sidecar = Self {
            contents: TableOfContents::default(),
            postings: OnceLock::new(),
            store: Backing::File(path),
        };
        let (opened, mut length) = (sidecar.open()?, [0; 4]);
        opened.read(end, &mut length)?;
        let length = u32::from_le_bytes(length);
        let offset = end.checked_sub(length.into()).ok_or_else(|| damaged(()))?;
        sidecar.contents =
            postcard::from_bytes(&opened.unpack(BlockHandle { offset, length, checksum: None })?)
                .map_err(damaged)?;
        Ok(sidecar)
    }

    /// Forgets the sections that old rules computed, so that they count as missing.
    pub fn without_stale(mut self, signal: Signal, versions: &Versions) -> Self {
        self.contents.sections.retain(|name, _| versions.is_current(signal, name));
        self
    }

    /// The rough size of the table of contents in memory.
    pub fn bytes(&self) -> usize {
        self.contents.sections.keys().map(|name| name.len() + 64).sum()
    }

    pub fn handle_of(&self, section: &str) -> Option<BlockHandle> {
        self.contents.sections.get(section).copied()
    }

    pub fn sections(&self) -> impl Iterator<Item = &str> {
        self.contents.sections.keys().map(String::as_str)
    }

    pub fn open(&self) -> Result<Opened<'_>, StorageError> {
        let file = match &self.store {
            Backing::File(path) => Some(File::open(path).at(path)?),
            Backing::Memory(_) => None,
        };
        Ok(Opened { sidecar: self, file })
    }

    pub fn section<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StorageError> {
        let Some(place) = self.handle_of(name) else { return Ok(None) };
        postcard::from_bytes(&self.open()?.unpack(place)?).map(Some).map_err(damaged)
    }
}

impl Opened<'_> {
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), StorageError> {
        match (&self.sidecar.store, &self.file) {
            (Backing::File(path), Some(file)) => file.read_exact_at(into, offset).at(path),
            (Backing::Memory(bytes), _) => {
                let bytes = bytes.get(offset as usize..offset as usize + into.len());
                bytes.map(|bytes| into.copy_from_slice(bytes)).ok_or_else(|| damaged(()))
            }
            (Backing::File(_), None) => Err(damaged(())),
        }
    }

    pub fn unpack(&self, place: BlockHandle) -> Result<Vec<u8>, StorageError> {
        // The decompressor is reused, as making one takes longer than unpacking a rollup.
        thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
        let mut packed = vec![0; place.length as usize];
        self.read(place.offset, &mut packed)?;
        if let Some(sum) = place.checksum {
            return if checksum(&packed) == sum { Ok(packed) } else { Err(damaged(())) };
        }
        let size = zstd::zstd_safe::get_frame_content_size(&packed).ok().flatten();
        let size = size.and_then(|size| u32::try_from(size).ok()).ok_or_else(|| damaged(()))?;
        DECOMPRESSOR
            .with_borrow_mut(|zstd| zstd.decompress(&packed, size as usize))
            .map_err(damaged)
    }
}
