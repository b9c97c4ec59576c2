//! The files of a sealed partition that is being copied, which are verified as they pass.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3;

use crate::model::RowId;
use crate::storage::StorageError;
use crate::storage::embedded::disk::files::{self, At};
use crate::storage::embedded::disk::inventory::{Corruption, Fingerprint, Inventory};
use crate::storage::embedded::disk::manifest::{self, Manifest};

/// Files travel in pieces of this size. S3 takes no part of an upload under 5 MiB but the last.
pub const CHUNK_BYTES: u64 = 8 << 20;

/// A sealed partition's manifest, as text and parsed.
pub struct PartitionFiles {
    text: Bytes,
    pub(super) manifest: Manifest,
    files: Inventory,
}

pub struct PartitionFile<'a> {
    pub name: &'a str,
    fingerprint: &'a Fingerprint,
}

impl PartitionFiles {
    pub const FILE_NAME: &str = manifest::FILE_NAME;

    /// Parses a manifest. Fails unless it matches its checksum, and describes the rows `ids`.
    pub fn new(text: Bytes, ids: &Range<RowId>) -> Result<Self, StorageError> {
        let (manifest, files) = Manifest::parse(&text)?;
        // The names are joined to a path, so none may leave the directory.
        let is_plain = |name: &String| {
            name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let described = manifest.first_row == ids.start
            && ids.end.checked_sub(ids.start) == manifest.deleted.checked_add(manifest.rows.into());
        match described && files.0.keys().all(is_plain) {
            true => Ok(Self { text, manifest, files }),
            false => {
                Err(StorageError::new(format!("{} describes another partition", Self::FILE_NAME)))
            }
        }
    }

    pub fn text(&self) -> &Bytes {
        &self.text
    }

    /// How many of the partition's ids have no row.
    pub fn deleted(&self) -> u64 {
        self.manifest.deleted
    }

    /// Writes the files into a new directory, if they match their checksums.
    pub(super) fn copy_to<E: From<StorageError> + From<Corruption>>(
        &self,
        dir: &Path,
        fetch: impl Fn(&str, Range<u64>) -> Result<Bytes, E>,
    ) -> Result<(), E> {
        files::create_empty(dir)?;
        for file in self.iter() {
            let path = dir.join(file.name);
            let mut copy = File::create(&path).at(&path)?;
            for chunk in file.chunks(&fetch) {
                copy.write_all(&chunk?).at(&path)?;
            }
        }
        Ok(fs::write(dir.join(Self::FILE_NAME), self.text()).at(dir)?)
    }

    pub fn generation(&self) -> u32 {
        self.manifest.generation
    }

    /// The partition's files, without the manifest.
    pub fn iter(&self) -> impl Iterator<Item = PartitionFile<'_>> {
        self.files.0.iter().map(|(name, fingerprint)| PartitionFile { name, fingerprint })
    }
}

impl PartitionFile<'_> {
    pub fn bytes(&self) -> u64 {
        self.fingerprint.bytes
    }

    pub fn check_size(&self, bytes: u64) -> Result<(), Corruption> {
        if bytes == self.bytes() { Ok(()) } else { Err(Corruption::wrong_size(self.name)) }
    }

    /// Fetches the file in one or more chunks. The last is given only if the whole file matches its
    /// checksum.
    pub fn chunks<E: From<Corruption>>(
        &self,
        fetch: impl Fn(&str, Range<u64>) -> Result<Bytes, E>,
    ) -> impl Iterator<Item = Result<Bytes, E>> {
        let (size, mut hasher) = (self.bytes(), Xxh3::new());
        (0..size.max(1)).step_by(CHUNK_BYTES as usize).map(move |start| {
            let end = size.min(start.saturating_add(CHUNK_BYTES));
            let chunk = if size == 0 { Bytes::new() } else { fetch(self.name, start..end)? };
            hasher.update(&chunk);
            if chunk.len() as u64 != end - start {
                Err(Corruption::wrong_size(self.name).into())
            } else if end == size && Fingerprint::new(size, &hasher) != *self.fingerprint {
                Err(Corruption::wrong_checksum(self.name).into())
            } else {
                Ok(chunk)
            }
        })
    }
}
