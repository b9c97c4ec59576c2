//! The terms that the index holds. They reach the disk, so all of this is part of the format.

use std::ops::RangeInclusive;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::postings::Term;
use crate::model::{Fingerprint, Nanos, TraceId};

/// The term of a block that has too much text to index, and so may match any text.
pub const UNINDEXED_TEXT: Term = 1;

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

/// The words of case-folded text. All that is not ASCII counts as a letter.
#[inline]
pub fn words(folded: &[u8]) -> impl Iterator<Item = &[u8]> {
    folded
        .split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
        .filter(|word| word.len() >= SHORT_GRAM)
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
    use super::*;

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
