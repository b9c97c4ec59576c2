//! Packs columns into few bytes, in forms that can be searched without being rebuilt.
//!
//! Nothing here reads a file. Each reader gives `None`, or an error, for bytes that no writer made.
//! `docs/format.md` has the layouts.

pub mod attributes;
mod bitmap;
pub mod codes;
pub mod ids;
pub mod numbers;
mod references;
pub mod runs;
pub mod search;
mod slot;
pub mod templates;
#[cfg(test)]
mod tests;
pub mod texts;

use std::cell::RefCell;

use zstd::bulk::{Compressor, Decompressor};

use super::disk::varint::{read_varint, write_varint};
use crate::model::Texts;
use crate::storage::StorageError;

/// The most that a frame may inflate to: far above any row, and a guard against a forged size.
const INFLATED_BYTES_MAX: u64 = 1 << 31;

pub fn damaged() -> StorageError {
    StorageError::corruption("a packed column is damaged")
}

/// Appends a part that `write` appends, after its length.
fn write_part(into: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let mut part = Vec::new();
    write(&mut part);
    write_varint(part.len() as u64, into);
    into.extend(part);
}

fn read_part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = read_varint(bytes)?;
    bytes.split_off(..length as usize)
}

/// Reads a count that may not exceed `most`.
fn read_count(bytes: &mut &[u8], most: usize) -> Option<usize> {
    read_varint(bytes).map(|count| count as usize).filter(|count| *count <= most)
}

fn read_integers(bytes: &mut &[u8], length: usize) -> Option<Vec<i64>> {
    let mut unpacker = numbers::Unpacker::whole(bytes, length);
    let integers = unpacker.integers()?;
    *bytes = unpacker.rest();
    Some(integers)
}

fn compress(plain: &[u8]) -> Vec<u8> {
    // The contexts are reused, as making one takes longer than a small frame.
    thread_local!(static ZSTD: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(1).expect("level 1 is valid")));
    ZSTD.with_borrow_mut(|zstd| zstd.compress(plain).expect("zstd takes any bytes"))
}

fn inflate(frame: &[u8]) -> Option<Vec<u8>> {
    thread_local!(static ZSTD: RefCell<Decompressor<'static>> = RefCell::default());
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    let size = Some(size).filter(|size| *size <= INFLATED_BYTES_MAX)?;
    ZSTD.with_borrow_mut(|zstd| zstd.decompress(frame, size as usize).ok())
}

/// Appends texts that have nothing else in common: their number, their lengths, and a frame of them all.
fn write_texts(texts: &Texts, into: &mut Vec<u8>) {
    write_varint(texts.len() as u64, into);
    if !texts.is_empty() {
        numbers::pack_integers(&Vec::from_iter(texts.iter().map(|it| it.len() as i64)), into);
        into.extend(compress(texts.parts().0.as_bytes()));
    }
}

/// Reads up to `most` texts, which take all of `bytes`.
fn read_texts(mut bytes: &[u8], most: usize) -> Option<Texts> {
    let count = read_count(&mut bytes, most)?;
    if count == 0 {
        return Some(Texts::default());
    }
    let ends = ends_of(&read_integers(&mut bytes, count)?);
    Texts::from_parts(String::from_utf8(inflate(bytes)?).ok()?, ends)
}

/// Where each text ends, given their lengths.
fn ends_of(lengths: &[i64]) -> Vec<usize> {
    let mut end = 0_usize;
    lengths.iter().map(|length| (end = end.saturating_add(*length as usize), end).1).collect()
}
