//! The file of a sealed partition's derived data: named sections, then a table of their places.
//!
//! Each section, and the table, is postcard in a zstd frame with a checksum. The file ends with the
//! table's length, as four little-endian bytes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files::At;
use crate::storage::Fault;

const FILE_NAME: &str = "derived.bin";

/// Each section's offset and length, by name.
type Contents = BTreeMap<String, (u64, u32)>;

#[derive(Default)]
pub struct SidecarWriter {
    bytes: Vec<u8>,
    contents: Contents,
}

impl SidecarWriter {
    pub fn add(&mut self, name: &str, section: &impl Serialize) -> Result<(), Fault> {
        let packed = pack(section)?;
        self.contents.insert(name.to_owned(), (self.bytes.len() as u64, packed.len() as u32));
        self.bytes.extend(packed);
        Ok(())
    }

    pub fn write(mut self, dir: &Path) -> Result<(), Fault> {
        let contents = pack(&self.contents)?;
        self.bytes.extend(&contents);
        self.bytes.extend((contents.len() as u32).to_le_bytes());
        let path = dir.join(FILE_NAME);
        fs::write(&path, self.bytes).at(&path)
    }
}

fn pack(section: &impl Serialize) -> Result<Vec<u8>, Fault> {
    let plain = postcard::to_stdvec(section).map_err(Fault::new)?;
    let mut compressor = zstd::bulk::Compressor::new(1).map_err(Fault::new)?;
    compressor.include_checksum(true).map_err(Fault::new)?;
    compressor.compress(&plain).map_err(Fault::new)
}

/// Holds no file open.
pub struct Sidecar {
    path: PathBuf,
    contents: Contents,
}

impl Sidecar {
    pub fn open(dir: &Path) -> Result<Self, Fault> {
        let mut sidecar = Self { path: dir.join(FILE_NAME), contents: Contents::new() };
        let path = &sidecar.path;
        let file = File::open(path).at(path)?;
        let end = file.metadata().at(path)?.len().saturating_sub(4);
        let mut length = [0; 4];
        file.read_exact_at(&mut length, end).at(path)?;
        let length = u32::from_le_bytes(length);
        let offset = end.checked_sub(length.into()).ok_or("it is cut short").at(path)?;
        sidecar.contents = sidecar.unpack((offset, length))?;
        Ok(sidecar)
    }

    pub fn bytes(&self) -> usize {
        self.contents.keys().map(|name| name.len() + 64).sum()
    }

    pub fn section<T: DeserializeOwned>(&self, name: &str) -> Result<T, Fault> {
        self.unpack(*self.contents.get(name).ok_or("a section is missing").at(&self.path)?)
    }

    fn unpack<T: DeserializeOwned>(&self, (offset, length): (u64, u32)) -> Result<T, Fault> {
        let path = &self.path;
        let mut packed = vec![0; length as usize];
        File::open(path).and_then(|file| file.read_exact_at(&mut packed, offset)).at(path)?;
        postcard::from_bytes(&zstd::decode_all(&packed[..]).at(path)?).at(path)
    }
}
