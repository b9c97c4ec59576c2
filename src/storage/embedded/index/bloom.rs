//! A Bloom filter that tells, in one read, which of several partitions may hold an exact term.
//!
//! Old indexes are seldom in the page cache, and probing each costs two reads of the disk. A page
//! of traces looks up fifty ids, which at a billion rows would be 100,000 reads.
//!
//! It is a Bloom filter for each member, laid side by side: a word has the same bit of every
//! filter. A term's words all lie in one bucket, which ends with its checksum.

use std::fs::File;
use std::io::Write;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::postings::{self, COARSE, EXACT_TERMS, Term};
use crate::storage::StorageError;
use crate::storage::embedded::disk::files::At;
use crate::storage::embedded::disk::manifest::BloomFilter;
use crate::storage::embedded::disk::sidecar::{Opened, checksum, damaged};

pub const FILE_NAME: &str = "sieve.bin";

/// A set of a filter's member partitions, with one bit for each.
pub type Members = u16;
pub const MEMBERS: usize = Members::BITS as usize;

const BUCKET_WORDS: usize = 254;
const BUCKET_BYTES: usize = BUCKET_WORDS * size_of::<Members>() + size_of::<u32>();
/// The size and the number of probes give about one false positive in 70 partitions.
const BITS_PER_TERM: usize = 10;
const WORDS_PER_TERM: usize = 5;
/// How many buckets are built at once.
const SLICE_BUCKETS: u32 = 4096;

fn words_of(term: Term) -> [usize; WORDS_PER_TERM] {
    let hash = xxh3_64(&term.to_le_bytes());
    std::array::from_fn(|index| ((hash >> (12 * index) & 0xfff) as usize * BUCKET_WORDS) >> 12)
}

/// Estimates how many terms an index has. Terms are hashes, so a few of them are a fair sample.
fn estimate_terms(index: &Opened) -> Result<usize, StorageError> {
    const SHARE: Term = 16;
    let (mut count, mut previous) = (0, None);
    postings::visit(index, &(0..=EXACT_TERMS.end() / SHARE), |term, _| {
        count += usize::from(previous.replace(term) != Some(term));
    })?;
    Ok(count * SHARE as usize)
}

impl BloomFilter {
    /// Writes into `dir` the Bloom filter of `members`, which have those `indexes`.
    pub fn write(
        dir: &Path,
        members: Vec<String>,
        indexes: &[Opened],
        bytes_max: usize,
    ) -> Result<Self, StorageError> {
        let terms: usize = indexes.iter().map(estimate_terms).sum::<Result<_, _>>()?;
        let buckets = (terms / MEMBERS * BITS_PER_TERM / BUCKET_WORDS).min(bytes_max / BUCKET_BYTES)
            as u32
            + 1;
        let (bloom_filter, path) = (Self { members, buckets }, dir.join(FILE_NAME));
        let written = File::create(&path).at(&path).and_then(|mut file| {
            (0..buckets).step_by(SLICE_BUCKETS as usize).try_for_each(|first| {
                let slice =
                    bloom_filter.slice(first..buckets.min(first + SLICE_BUCKETS), indexes)?;
                file.write_all(&slice).at(&path)
            })
        });
        written.inspect_err(|_| drop(std::fs::remove_file(&path))).map(|()| bloom_filter)
    }

    fn slice(&self, buckets: Range<u32>, indexes: &[Opened]) -> Result<Vec<u8>, StorageError> {
        let mut slice = vec![[0 as Members; BUCKET_WORDS]; buckets.len()];
        for (member, index) in indexes.iter().enumerate() {
            postings::visit(index, &self.terms_of(&buckets), |term, _| {
                let bucket = &mut slice[(self.bucket_of(term) - buckets.start) as usize];
                words_of(term).into_iter().for_each(|word| bucket[word] |= 1 << member);
            })?;
        }
        let mut bytes = Vec::with_capacity(slice.len() * BUCKET_BYTES);
        for bucket in slice {
            let words = bucket.map(Members::to_le_bytes);
            bytes.extend(words.as_flattened());
            bytes.extend(checksum(words.as_flattened()).to_le_bytes());
        }
        Ok(bytes)
    }

    /// A term's bucket. It rises with the term, so a slice of buckets is one range of an index.
    fn bucket_of(&self, term: Term) -> u32 {
        ((u64::from(term) * u64::from(self.buckets)) >> COARSE.ilog2()) as u32
    }

    fn terms_of(&self, buckets: &Range<u32>) -> RangeInclusive<Term> {
        let first = |bucket| (u64::from(bucket) << COARSE.ilog2()).div_ceil(self.buckets.into());
        first(buckets.start) as Term..=(first(buckets.end) - 1) as Term
    }

    /// The members that may hold an exact `term`. `dir` is the directory of the filter's file.
    pub fn probe(&self, dir: &Path, term: Term) -> Result<Members, StorageError> {
        let (path, mut bucket) = (dir.join(FILE_NAME), [0; BUCKET_BYTES]);
        let offset = u64::from(self.bucket_of(term)) * BUCKET_BYTES as u64;
        File::open(&path).and_then(|file| file.read_exact_at(&mut bucket, offset)).at(&path)?;
        let (words, sum) = bucket.split_at(BUCKET_BYTES - size_of::<u32>());
        if checksum(words).to_le_bytes() != sum {
            return Err(damaged(())).at(&path);
        }
        let word = |index: usize| Members::from_le_bytes(words.as_chunks().0[index]);
        Ok(words_of(term).into_iter().fold(Members::MAX, |members, index| members & word(index)))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::postings::{Precision, entry};
    use super::*;
    use crate::storage::embedded::disk::sidecar::SidecarWriter;

    #[test]
    fn words_are_pinned() {
        assert_eq!(words_of(7), [20, 40, 17, 67, 121]);
    }

    #[test]
    fn a_member_is_named_for_its_own_terms_and_seldom_for_others() {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(4));
        let terms = Vec::from_iter((0..MEMBERS).map(|_| {
            let mut terms = Vec::from_iter((0..1000).map(|_| random.random_range(EXACT_TERMS)));
            terms.extend([0, *EXACT_TERMS.end()]);
            terms.sort_unstable();
            terms
        }));
        let sidecars = Vec::from_iter(terms.iter().map(|terms| {
            let mut writer = SidecarWriter::new();
            postings::write(
                &Vec::from_iter(terms.iter().map(|t| entry(*t, 0))),
                1,
                Precision::Full,
                &mut writer,
            );
            writer.into_memory()
        }));
        let indexes = Vec::from_iter(sidecars.iter().map(|sidecar| sidecar.open().unwrap()));
        let bloom_filter =
            BloomFilter::write(dir.path(), Vec::new(), &indexes, usize::MAX).unwrap();

        let mut wrongly = 0;
        for (member, terms) in terms.iter().enumerate() {
            for term in terms {
                let named = bloom_filter.probe(dir.path(), *term).unwrap();
                assert_ne!(named & 1 << member, 0);
                wrongly += named.count_ones() - 1;
            }
        }
        assert!(wrongly < 16 * 1000 * 15 / 40, "{wrongly}");

        let halves =
            [0..7, 7..bloom_filter.buckets].map(|half| bloom_filter.slice(half, &indexes).unwrap());
        assert_eq!(halves.concat(), std::fs::read(dir.path().join(FILE_NAME)).unwrap());
    }
}
