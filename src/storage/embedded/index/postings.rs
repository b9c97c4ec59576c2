//! The index: which blocks hold which terms, at about three bytes an entry.
//!
//! Entries are sorted by term and cut into buckets by the term's top bits. A table of the buckets'
//! offsets and checksums comes first, so a lookup is two small reads and needs nothing in memory.
//! Within a bucket each entry is a varint: how far `term * blocks + block` is past the one before.

use std::ops::RangeInclusive;

use crate::storage::StorageError;
use crate::storage::embedded::disk::sidecar::{Opened, Postings, SidecarWriter, checksum, damaged};
use crate::storage::embedded::disk::varint::{read_varint, write_varint};

/// A 32-bit hash of something that a block holds. A collision only costs reading a block.
pub type Term = u32;

/// An index entry: a term in the high bits and a block number below, so that entries sort by term.
pub type Posting = u64;

const BUCKET_ENTRIES: usize = 128;
/// The size of a bucket's offset and checksum in the table.
const SLOT_BYTES: usize = 8;

#[inline]
pub fn entry(term: Term, block: u32) -> Posting {
    u64::from(term) << 32 | u64::from(block)
}

impl Postings {
    fn bucket_of(&self, term: Term) -> usize {
        (u64::from(term) >> (32 - self.bucket_bits)) as usize
    }

    /// The base value that a bucket's first varint is relative to.
    fn base_of(&self, bucket: usize) -> u64 {
        ((bucket as u64) << (32 - self.bucket_bits)) * u64::from(self.blocks)
    }

    fn data_offset(&self) -> u64 {
        self.offset + (((1 << self.bucket_bits) + 1) * SLOT_BYTES) as u64
    }

    /// Writes the index. `entries` must be sorted.
    pub fn write(entries: &[Posting], blocks: u32, into: &mut SidecarWriter) {
        let bucket_bits = (entries.len() / BUCKET_ENTRIES).max(1).ilog2();
        let postings = Self { offset: into.bytes.len() as u64, bucket_bits, blocks };
        let mut data = Vec::with_capacity(3 * entries.len());
        let mut entries = entries.iter().peekable();
        // Write one extra slot, whose offset ends the last bucket.
        for bucket in 0..=1 << bucket_bits {
            let (start, mut previous) = (data.len(), postings.base_of(bucket));
            while let Some(entry) =
                entries.next_if(|e| postings.bucket_of((**e >> 32) as Term) == bucket)
            {
                let key = (entry >> 32) * u64::from(blocks) + (entry & u64::from(u32::MAX));
                write_varint(key - std::mem::replace(&mut previous, key), &mut data);
            }
            into.bytes.extend((start as u32).to_le_bytes());
            into.bytes.extend(checksum(&data[start..]).to_le_bytes());
        }
        into.bytes.extend(data);
        into.contents.postings = postings;
    }

    /// Hands each entry of `terms` to `take`, in order, as its term and its block.
    #[inline]
    pub fn visit(
        file: &Opened,
        terms: &RangeInclusive<Term>,
        mut take: impl FnMut(Term, u32),
    ) -> Result<(), StorageError> {
        let postings = file.sidecar.contents.postings;
        let buckets = postings.bucket_of(*terms.start())..postings.bucket_of(*terms.end()) + 1;
        let mut slots = vec![0; (buckets.len() + 1) * SLOT_BYTES];
        file.read(postings.offset + (buckets.start * SLOT_BYTES) as u64, &mut slots)?;
        let word = |index: usize| u32::from_le_bytes(slots.as_chunks().0[index]);
        let length = |from: u32, to: u32| to.checked_sub(from).map(|length| length as usize);
        let mut data =
            vec![0; length(word(0), word(2 * buckets.len())).ok_or_else(|| damaged(()))?];
        file.read(postings.data_offset() + u64::from(word(0)), &mut data)?;

        let (width, mut data) = (u64::from(postings.blocks), &data[..]);
        let keys = u64::from(*terms.start()) * width..(u64::from(*terms.end()) + 1) * width;
        for (index, bucket) in buckets.enumerate() {
            let (start, sum, end) = (word(2 * index), word(2 * index + 1), word(2 * index + 2));
            let own = length(start, end).and_then(|length| data.split_off(..length));
            let mut own = own.filter(|own| checksum(own) == sum).ok_or_else(|| damaged(()))?;
            let mut key = postings.base_of(bucket);
            while let Some(step) = read_varint(&mut own) {
                key += step;
                if key >= keys.end {
                    break;
                } else if key >= keys.start {
                    take((key / width) as Term, (key % width) as u32);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_entry_is_found_and_no_other() {
        let mut random = SmallRng::seed_from_u64(3);
        for count in [0, 1, 5000] {
            let mut entries = vec![entry(0, 0), entry(Term::MAX, 6)];
            entries.extend((0..count).map(|_| entry(random.random(), random.random_range(0..7))));
            entries.sort_unstable();
            let mut writer = SidecarWriter::new();
            Postings::write(&entries, 7, &mut writer);
            let sidecar = writer.into_memory();
            let (file, mut all) = (sidecar.open().unwrap(), Vec::new());
            Postings::visit(&file, &(0..=Term::MAX), |term, at| all.push(entry(term, at))).unwrap();
            assert_eq!(all, entries);

            for term in entries.iter().map(|entry| (entry >> 32) as Term).step_by(9) {
                for terms in [term..=term, term / 2..=term] {
                    let mut found = Vec::new();
                    Postings::visit(&file, &terms, |_, block| found.push(block)).unwrap();
                    let held =
                        entries.iter().filter(|entry| terms.contains(&((**entry >> 32) as Term)));
                    assert_eq!(found, Vec::from_iter(held.map(|entry| *entry as u32)));
                }
            }
        }
    }
}
