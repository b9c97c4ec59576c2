//! The terms that the index holds. They reach the disk, so all of this is part of the format.

use std::ops::RangeInclusive;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::postings::Term;
use crate::model::{Fingerprint, Nanos, TraceId};

/// The term of a block that has too much text to index, and so may match any text.
pub const UNINDEXED_TEXT: Term = 1;

/// XORed with a term of text, this gives that of the text in a log's values rather than in its body.
pub const IN_VALUES: Term = 0x5bd1_e995;

/// Every run of this many letters is a term. Digits are left out, as ids would fill the index with
/// runs that every block has.
pub const SHORT_GRAM: usize = 4;
/// In a long word, letters or not, a run of this many bytes at each stride is a term.
pub const LONG_GRAM: usize = 7;
pub const STRIDE: usize = 4;
/// The shortest text that is sure to hold a long gram, wherever in a word it lies.
pub const LONG_WORD: usize = LONG_GRAM + STRIDE - 1;

const GRADE_MAX: Term = 63;

#[derive(Clone, Copy)]
enum TermKind {
    TraceId = 0,
    Attribute = 1,
    Service = 2,
    Metric = 3,
    Severity = 4,
    AnySpan = 5,
    NamedSpan = 6,
    AnyFailedSpan = 7,
    NamedFailedSpan = 8,
    Exception = 9,
}

#[inline]
fn term(kind: TermKind, bytes: &[u8]) -> Term {
    xxh3_64_with_seed(bytes, kind as u64) as Term
}

#[inline]
pub fn trace_id(id: TraceId) -> Term {
    term(TermKind::TraceId, &id.0)
}

/// The term of an attribute's stored `"key":value`, or of its `"key":` alone.
#[inline]
pub fn attribute(pair: &str) -> Term {
    term(TermKind::Attribute, pair.as_bytes())
}

pub fn service(name: &str) -> Term {
    term(TermKind::Service, name.as_bytes())
}

pub fn metric(name: &str) -> Term {
    term(TermKind::Metric, name.as_bytes())
}

/// The term of a group of exceptions, or of any. XORed with a term of text, it gives that of the text
/// in the group's types and messages.
pub fn exception(group: Option<Fingerprint>) -> Term {
    term(TermKind::Exception, group.map(|it| it.0.to_le_bytes()).as_slice().as_flattened())
}

/// Terms that differ only in their low bits, so that one lookup finds all from some grade up.
#[derive(Clone, Copy)]
pub struct Graded(Term);

impl Graded {
    /// The terms of logs, graded by severity.
    pub fn logs() -> Self {
        Self(term(TermKind::Severity, b""))
    }

    /// The terms of spans with this name and outcome, graded by [`duration_grade`].
    pub fn spans(name: Option<&str>, error: bool) -> Self {
        let kind = match (name, error) {
            (None, false) => TermKind::AnySpan,
            (Some(_), false) => TermKind::NamedSpan,
            (None, true) => TermKind::AnyFailedSpan,
            (Some(_), true) => TermKind::NamedFailedSpan,
        };
        Self(term(kind, name.unwrap_or_default().as_bytes()))
    }

    #[inline]
    pub fn at(self, grade: u8) -> Term {
        self.0 & !GRADE_MAX | Term::from(grade).min(GRADE_MAX)
    }

    pub fn from(self, grade: u8) -> RangeInclusive<Term> {
        self.at(grade)..=self.0 | GRADE_MAX
    }
}

#[inline]
pub fn duration_grade(duration: Nanos) -> u8 {
    duration.max(1).ilog2() as u8
}

/// Visits the words of case-folded text that are long enough to have a gram. All that is not ASCII
/// counts as a letter.
///
/// It finds their edges in a mask of 64 bytes at a time, as a branch on each byte is mispredicted at
/// every edge.
#[inline]
pub fn for_each_word<'a>(folded: &'a [u8], mut visit: impl FnMut(&'a [u8])) {
    let (chunks, rest) = folded.as_chunks::<64>();
    let mut last = [b' '; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut start, mut carry) = (0, 0);
    for (offset, chunk) in (0..).step_by(64).zip(chunks.iter().chain([&last])) {
        let letters = mask_of(chunk.map(|byte| !byte.is_ascii() | byte.is_ascii_alphanumeric()));
        let after_letters = letters << 1 | std::mem::replace(&mut carry, letters >> 63);
        let (starts, mut ends) = (letters & !after_letters, !letters & after_letters);
        let last_start = |starts: u64| starts.checked_ilog2().map(|bit| offset + bit as usize);
        while ends != 0 {
            let bit = ends.trailing_zeros();
            ends &= ends - 1;
            let word = &folded
                [last_start(starts & !(u64::MAX << bit)).unwrap_or(start)..offset + bit as usize];
            if word.len() >= SHORT_GRAM {
                visit(word);
            }
        }
        start = last_start(starts).unwrap_or(start);
    }
}

/// One bit for each flag, the first in the lowest.
#[inline]
fn mask_of(flags: [bool; 64]) -> u64 {
    /// Multiplying by this gathers the lowest bits of eight bytes in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let (bytes, of_eight) =
        (flags.map(u8::from), |it: &[u8; 8]| u64::from_le_bytes(*it).wrapping_mul(GATHER) >> 56);
    bytes.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | of_eight(eight))
}

#[inline]
fn gram<const N: usize>(bytes: &[u8; N]) -> Term {
    let mut packed = [0; 8];
    packed[..N].copy_from_slice(bytes);
    let mixed = u64::from_le_bytes(packed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as Term
}

/// The terms under which a word is indexed.
#[inline]
pub fn grams(word: &[u8]) -> impl Iterator<Item = Term> {
    short_grams(word).chain(long_grams(word, 0))
}

#[inline]
pub fn short_grams(word: &[u8]) -> impl Iterator<Item = Term> {
    let windows = word.split(u8::is_ascii_digit).flat_map(|letters| letters.windows(SHORT_GRAM));
    windows.filter_map(<[u8]>::first_chunk::<SHORT_GRAM>).map(gram)
}

/// The long grams at `phase`, and each stride after it. Only phase 0 is indexed.
#[inline]
pub fn long_grams(word: &[u8], phase: usize) -> impl Iterator<Item = Term> {
    let word = if word.len() >= LONG_WORD { &word[phase..] } else { &[] };
    word.windows(LONG_GRAM).step_by(STRIDE).filter_map(<[u8]>::first_chunk::<LONG_GRAM>).map(gram)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn words_are_found_across_chunks() {
        let mut random = SmallRng::seed_from_u64(1);
        for length in 0..400 {
            let spaces = random.random_range(0.0..0.4_f64).powi(2);
            let byte = |_| if random.random_bool(spaces) { b'-' } else { b"a7\xc3"[length % 3] };
            let (text, mut words) = (Vec::from_iter((0..length).map(byte)), Vec::new());
            for_each_word(&text, |word| words.push(word));
            let expected = text.split(|byte| *byte == b'-').filter(|it| it.len() >= SHORT_GRAM);
            assert_eq!(words, Vec::from_iter(expected));
        }
    }

    #[test]
    fn terms_are_pinned() {
        let named = [trace_id(TraceId([7; 16])), attribute(r#""a":1"#), service("a"), metric("a")];
        let graded =
            [Graded::logs().at(17), Graded::spans(Some("a"), true).at(duration_grade(1024))];
        let grams = short_grams(b"abcd1ef").chain(long_grams(b"0123456789a", 0));
        let all = Vec::from_iter(named.into_iter().chain(graded).chain(grams));
        assert_eq!(all[..4], [2105592435, 152928563, 2866796327, 416881564]);
        assert_eq!(all[4..], [1323565521, 358255370, 4236129314, 3174681087, 13659788]);
    }
}
