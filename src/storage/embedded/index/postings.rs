//! The index: which blocks hold which terms.
//!
//! It has two halves. *Exact* terms keep all their bits, at about three bytes an entry. *Coarse* ones,
//! which are far more, are scaled down until one block in 256 seems to hold a term that it lacks, and
//! take ten bits.
//!
//! A half's entries are sorted by term and cut into buckets. A table of the buckets' offsets and
//! checksums comes first, so a lookup is two small reads and needs nothing in memory. An entry is the
//! step from one `term * (blocks + 1) + block` to the next, in Rice's code. The block past the last
//! stands for a bit for each block, which then follow.

use std::ops::RangeInclusive;

use super::bits::{BitReader, BitWriter, WIDTH_MAX};
use crate::storage::embedded::disk::sidecar::{Opened, Postings, SidecarWriter, checksum, damaged};
use crate::storage::{StorageError, versions};

/// A 32-bit hash of something that a block holds. A collision only costs reading a block.
pub type Term = u32;

/// The bit that is set in coarse terms.
pub const COARSE: Term = 1 << 31;
pub const EXACT_TERMS: RangeInclusive<Term> = 0..=COARSE - 1;

/// An index entry: a term in the high bits and a block number below, so that entries sort by term.
pub type Posting = u64;

const BUCKET_ENTRIES: u64 = 256;
/// The size of a bucket's offset and checksum in the table.
const SLOT_BYTES: usize = 8;
/// How many coarse values there are for each entry of a block, and the fewest that there are.
const VALUES_PER_ENTRY: u64 = 256;
const UNIVERSE_MIN: u64 = 1 << 20;

/// Whether coarse terms are scaled down. A head's segments keep all bits, so that they can be joined.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Full,
    Sealed,
}

#[inline]
pub fn entry(term: Term, block: u32) -> Posting {
    u64::from(term) << 32 | u64::from(block)
}

/// Writes the index. `entries` must be sorted.
pub fn write(entries: &[Posting], blocks: u32, precision: Precision, into: &mut SidecarWriter) {
    let (exact, coarse) = entries.split_at(entries.partition_point(|it| *it < entry(COARSE, 0)));
    let per_block = coarse.len() as u64 / u64::from(blocks.max(1));
    let universe = (per_block * VALUES_PER_ENTRY).clamp(UNIVERSE_MIN, COARSE.into()) as u32;
    let universe = if precision == Precision::Full { COARSE } else { universe };
    let halves = [(exact, COARSE), (coarse, universe)]
        .map(|(half, universe)| Postings::write(half, (blocks, universe), into));
    into.add(versions::POSTINGS.to_owned(), &halves);
}

/// Hands each entry of `terms` to `take`, in order, as its term and its block. A term that has been
/// scaled down comes as its scaled value.
#[inline]
pub fn visit(
    file: &Opened,
    terms: &RangeInclusive<Term>,
    mut take: impl FnMut(Term, u32),
) -> Result<(), StorageError> {
    let halves = match file.sidecar.postings.get() {
        Some(halves) => halves,
        None => {
            let halves: Option<[Postings; 2]> = file.sidecar.section(versions::POSTINGS)?;
            let halves = halves
                .filter(|all| all.iter().all(Postings::is_sound))
                .ok_or_else(|| damaged(()))?;
            file.sidecar.postings.get_or_init(|| halves)
        }
    };
    for (half, bit) in halves.iter().zip([0, COARSE]) {
        let (first, last) = (bit.max(*terms.start()), (bit | !COARSE).min(*terms.end()));
        if first <= last {
            half.visit(file, half.scale(first)..=half.scale(last), |value, block| {
                take(bit | value, block)
            })?;
        }
    }
    Ok(())
}

impl Postings {
    fn is_sound(&self) -> bool {
        self.bucket_width > 0 && u32::from(self.rice_bits) < WIDTH_MAX
    }

    #[inline]
    fn scale(&self, term: Term) -> u32 {
        ((u64::from(term & !COARSE) * u64::from(self.universe)) >> COARSE.ilog2()) as u32
    }

    fn buckets(&self) -> usize {
        self.universe.div_ceil(self.bucket_width) as usize
    }

    #[inline]
    fn key(&self, value: u64, block: u32) -> u64 {
        value * (u64::from(self.blocks) + 1) + u64::from(block)
    }

    fn write(
        entries: &[Posting],
        (blocks, universe): (u32, u32),
        into: &mut SidecarWriter,
    ) -> Self {
        let (offset, count) = (into.bytes.len() as u64, entries.len().max(1) as u64);
        let bucket_width =
            (u64::from(universe) * BUCKET_ENTRIES / count).clamp(1, universe.into()) as u32;
        let mut half = Self { offset, blocks, universe, bucket_width, rice_bits: 0 };
        half.rice_bits =
            (half.key(universe.into(), 0) / count).max(1).ilog2().min(WIDTH_MAX - 8) as u8;

        let value_of = |entry: &Posting| u64::from(half.scale((entry >> 32) as Term));
        let (mut data, mut rest, mut own) =
            (Vec::with_capacity(2 * entries.len()), entries, Vec::new());
        // Write one extra slot, whose offset ends the last bucket.
        for bucket in 0..=half.buckets() as u64 {
            let (start, first) = (data.len(), bucket * u64::from(bucket_width));
            let (mut bits, mut previous) = (BitWriter::new(&mut data), half.key(first, 0));
            while let Some(value) =
                rest.first().map(value_of).filter(|it| *it < first + u64::from(bucket_width))
            {
                own.clear();
                own.extend(rest.iter().take_while(|it| value_of(it) == value).map(|it| *it as u32));
                rest = &rest[own.len()..];
                previous = half.write_term((value, &mut own), previous, &mut bits);
            }
            bits.finish();
            into.bytes.extend((start as u32).to_le_bytes());
            into.bytes.extend(checksum(&data[start..]).to_le_bytes());
        }
        into.bytes.extend(data);
        half
    }

    /// Writes the entries of one value, given the key before them. Gives their last key.
    #[inline]
    fn write_term(
        &self,
        (value, blocks): (u64, &mut Vec<u32>),
        mut previous: u64,
        bits: &mut BitWriter,
    ) -> u64 {
        if blocks.len() > 1 {
            blocks.sort_unstable();
            blocks.dedup();
        }
        let low = u32::from(self.rice_bits);
        let is_dense = (blocks.len() as u64 - 1) * u64::from(low + 1) > u64::from(self.blocks);
        for block in if is_dense { std::slice::from_ref(&self.blocks) } else { &blocks[..] } {
            let key = self.key(value, *block);
            bits.write_rice(key - std::mem::replace(&mut previous, key), low);
        }
        if is_dense {
            let mut rest = blocks.iter().copied().peekable();
            (0..self.blocks)
                .for_each(|block| bits.write(rest.next_if_eq(&block).is_some().into(), 1));
        }
        previous
    }

    #[inline]
    fn visit(
        &self,
        file: &Opened,
        values: RangeInclusive<u32>,
        mut take: impl FnMut(u32, u32),
    ) -> Result<(), StorageError> {
        let bucket_of = |value: &u32| (value / self.bucket_width) as usize;
        let buckets = bucket_of(values.start())..bucket_of(values.end()) + 1;
        let mut slots = vec![0; (buckets.len() + 1) * SLOT_BYTES];
        file.read(self.offset + (buckets.start * SLOT_BYTES) as u64, &mut slots)?;
        let word = |index: usize| u32::from_le_bytes(slots.as_chunks().0[index]);
        let length = |from: u32, to: u32| to.checked_sub(from).map(|length| length as usize);
        let mut data =
            vec![0; length(word(0), word(2 * buckets.len())).ok_or_else(|| damaged(()))?];
        file.read(
            self.offset + ((self.buckets() + 1) * SLOT_BYTES) as u64 + u64::from(word(0)),
            &mut data,
        )?;

        let (width, mut data) = (self.key(1, 0), &data[..]);
        for (index, bucket) in buckets.enumerate() {
            let (start, sum, end) = (word(2 * index), word(2 * index + 1), word(2 * index + 2));
            let own = length(start, end).and_then(|length| data.split_off(..length));
            let own = own.filter(|own| checksum(own) == sum).ok_or_else(|| damaged(()))?;
            let (mut bits, mut key) =
                (BitReader::new(own), self.key(bucket as u64 * u64::from(self.bucket_width), 0));
            while let Some(step) = bits.read_rice(self.rice_bits.into()) {
                key = key.wrapping_add(step);
                let (value, block) = ((key / width) as u32, (key % width) as u32);
                let is_wanted = value >= *values.start();
                if value > *values.end() {
                    break;
                } else if block == self.blocks {
                    (0..block)
                        .filter(|_| bits.read(1) == 1 && is_wanted)
                        .for_each(|block| take(value, block));
                } else if is_wanted {
                    take(value, block);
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

    fn entries(random: &mut SmallRng, count: usize) -> Vec<Posting> {
        let mut entries = vec![entry(0, 0), entry(COARSE - 1, 1), entry(Term::MAX, 6)];
        entries.extend((0..count).map(|_| entry(random.random(), random.random_range(0..70))));
        entries.extend(
            (0..count.min(60) as u32).flat_map(|block| [entry(9, block), entry(COARSE, block)]),
        );
        entries.sort_unstable();
        entries
    }

    #[test]
    fn every_entry_is_found_and_no_other() {
        let mut random = SmallRng::seed_from_u64(3);
        for count in [0, 1, 3000] {
            let (entries, mut writer) = (entries(&mut random, count), SidecarWriter::new());
            write(&entries, 70, Precision::Full, &mut writer);
            let sidecar = writer.into_memory();
            let (file, mut all) = (sidecar.open().unwrap(), Vec::new());
            visit(&file, &(0..=Term::MAX), |term, at| all.push(entry(term, at))).unwrap();
            assert_eq!(all, entries);

            for term in entries.iter().map(|entry| (entry >> 32) as Term).step_by(19) {
                for terms in [term..=term, term / 2..=term] {
                    let mut found = Vec::new();
                    visit(&file, &terms, |_, block| found.push(block)).unwrap();
                    let held =
                        entries.iter().filter(|entry| terms.contains(&((**entry >> 32) as Term)));
                    assert_eq!(found, Vec::from_iter(held.map(|entry| *entry as u32)));
                }
            }
        }
    }

    #[test]
    fn coarse_terms_take_ten_bits_and_are_never_missed() {
        let mut random = SmallRng::seed_from_u64(4);
        let mut entries =
            Vec::from_iter((0..50_000).map(|it| entry(COARSE | random.random::<Term>(), it % 10)));
        entries.sort_unstable();
        let mut writer = SidecarWriter::new();
        write(&entries, 10, Precision::Sealed, &mut writer);
        assert!(writer.bytes.len() * 8 < entries.len() * 101 / 10, "{}", writer.bytes.len());
        let (sidecar, mut wrongly) = (writer.into_memory(), 0);
        let file = sidecar.open().unwrap();
        for entry in entries.iter().step_by(25) {
            let (term, mut found) = ((entry >> 32) as Term, Vec::new());
            visit(&file, &(term..=term), |_, block| found.push(block)).unwrap();
            assert!(found.contains(&(*entry as u32)));
            wrongly += found.len() - 1;
        }
        assert!(wrongly < 2000 * 10 / 200, "{wrongly}");
    }
}
