//! The terms that the index holds. They reach the disk, so all of this is part of the format.

use std::ops::{Range, RangeInclusive};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::postings::{COARSE, Term};
use crate::model::{Fingerprint, Nanos, TraceId};

/// The term of a block that has too much text to index, and so may match any text.
pub const UNINDEXED_TEXT: Term = 1;

/// XORed with a term of text, this gives that of the text in a log's values rather than in its body.
pub const IN_VALUES: Term = 0x5bd1_e995;

/// Every run of this many letters is a term. Digits are left out, as ids would fill the index with
/// runs that every block has.
pub const SHORT_GRAM: usize = 4;
/// In a long word, letters or not, the least of each [`WINDOW`] neighbouring runs of this many bytes
/// is a term. A part of the word picks the same runs as the whole, wherever it lies.
const LONG_GRAM: usize = 7;
const WINDOW: usize = 4;
/// The shortest text that has a long gram. Shorter words are terms as a whole.
pub const LONG_WORD: usize = LONG_GRAM + WINDOW - 1;

const GRADE_MAX: Term = 63;
/// The grades of a key's numbers: eight for each doubling from 2^-48 to 2^80, on each side of zero.
const NUMBER_GRADE_MAX: Term = (1 << 11) - 1;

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
    Numbers = 10,
    BodyKey = 11,
    Dotted = 12,
}

#[inline]
fn term(kind: TermKind, bytes: &[u8]) -> Term {
    xxh3_64_with_seed(bytes, kind as u64) as Term & !COARSE
}

#[inline]
pub fn trace_id(id: TraceId) -> Term {
    term(TermKind::TraceId, &id.0)
}

/// The term of an attribute's stored `"key":value`, or of its `"key":` alone.
#[inline]
pub fn attribute(pair: &str) -> Term {
    term(TermKind::Attribute, pair.as_bytes()) | if pair.ends_with(':') { 0 } else { COARSE }
}

/// The term of a `"key":` that a log's body has.
pub fn body_key(key: &str) -> Term {
    term(TermKind::BodyKey, key.as_bytes())
}

/// The terms of one key's values, in the order of their numbers.
#[derive(Clone, Copy)]
pub struct Numbers(Term);

impl Numbers {
    /// Takes the `"key":`.
    #[inline]
    pub fn of(key: &str) -> Self {
        Self(term(TermKind::Numbers, key.as_bytes()) & !NUMBER_GRADE_MAX)
    }

    /// The term of the values that are no numbers.
    #[inline]
    pub fn others(self) -> Term {
        self.0
    }

    #[inline]
    pub fn at(self, number: f64) -> Term {
        const SIDE: u64 = NUMBER_GRADE_MAX as u64 / 2;
        let magnitude = (number.abs().to_bits() >> 49).saturating_sub((1023 - 48) << 3).min(SIDE);
        self.0 | if number < 0.0 { SIDE + 1 - magnitude } else { SIDE + 1 + magnitude } as Term
    }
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

/// Visits the places of the words of case-folded text. All that is not ASCII counts as a letter.
///
/// It finds their edges in a mask of 64 bytes at a time, as a branch on each byte is mispredicted at
/// every edge.
#[inline]
pub fn for_each_word(folded: &[u8], mut visit: impl FnMut(Range<usize>)) {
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
            visit(last_start(starts & !(u64::MAX << bit)).unwrap_or(start)..offset + bit as usize);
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
fn mix(bits: u64) -> Term {
    let mixed = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as Term | COARSE
}

#[inline]
fn gram<const N: usize>(bytes: &[u8; N]) -> Term {
    let mut packed = [0; 8];
    packed[..N].copy_from_slice(bytes);
    mix(u64::from_le_bytes(packed))
}

/// The term of a whole run of ASCII letters and digits, unless it is long enough for a long gram.
#[inline]
pub fn token(run: &[u8]) -> Option<Term> {
    let bits = || run.iter().fold(1, |bits, sign| bits << 7 | u64::from(*sign));
    (1..LONG_WORD).contains(&run.len()).then(|| mix(!bits()))
}

/// Visits the terms under which a word is indexed.
#[inline]
pub fn of_word(word: &[u8], mut add: impl FnMut(Term)) {
    match word.is_ascii() {
        true => token(word).into_iter().for_each(&mut add),
        false => word.split(|byte| !byte.is_ascii()).filter_map(token).for_each(&mut add),
    }
    if word.len() >= SHORT_GRAM {
        short_grams(word).for_each(&mut add);
        long_grams(word, add);
    }
}

#[inline]
pub fn short_grams(word: &[u8]) -> impl Iterator<Item = Term> {
    let windows = word.split(u8::is_ascii_digit).flat_map(|letters| letters.windows(SHORT_GRAM));
    windows.filter_map(<[u8]>::first_chunk::<SHORT_GRAM>).map(gram)
}

#[inline]
pub fn long_grams(word: &[u8], mut add: impl FnMut(Term)) {
    let (mut window, mut last) = ([0; WINDOW], 0);
    for (index, run) in
        word.windows(LONG_GRAM).filter_map(<[u8]>::first_chunk::<LONG_GRAM>).enumerate()
    {
        window = [window[1], window[2], window[3], gram(run)];
        let least = window.into_iter().min().unwrap_or(0);
        if index + 1 >= WINDOW && std::mem::replace(&mut last, least) != least {
            // The least of several hashes is no fair hash itself.
            add(mix(least.into()));
        }
    }
}

/// Visits the terms of the addresses in a text: of each four numbers that dots join, the middle two,
/// which any search for the address has whole, and the last three. `is_ended` tells whether a number
/// at the text's end is whole.
#[inline]
pub fn of_addresses(text: &[u8], is_ended: bool, mut add: impl FnMut(Term)) {
    let after_number = |dot: usize| {
        let digits = text.get(dot + 1..)?.iter().take_while(|it| it.is_ascii_digit()).count();
        (text[dot] == b'.' && digits > 0).then_some(dot + 1 + digits)
    };
    for first in memchr::memchr_iter(b'.', text) {
        let Some(third) = after_number(first).and_then(after_number) else { continue };
        if text.get(third) == Some(&b'.') {
            add(term(TermKind::Dotted, &text[first..third]) | COARSE);
            if let Some(end) = after_number(third).filter(|end| is_ended || *end < text.len()) {
                add(term(TermKind::Dotted, &text[first..end]) | COARSE);
            }
        }
    }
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
            for_each_word(&text, |word| words.push(&text[word]));
            let expected = text.split(|byte| *byte == b'-').filter(|it| !it.is_empty());
            assert_eq!(words, Vec::from_iter(expected));
        }
    }

    #[test]
    fn terms_are_pinned() {
        let named = [trace_id(TraceId([7; 16])), attribute(r#""a":1"#), service("a"), metric("a")];
        let graded =
            [Graded::logs().at(17), Graded::spans(Some("a"), true).at(duration_grade(1024))];
        let numbers = [-1.5, 0.0, 503.0].map(|number| Numbers::of(r#""a":"#).at(number));
        let mut all = Vec::from_iter(named.into_iter().chain(graded).chain(numbers));
        for word in ["abcd1ef", "0123456789a"] {
            of_word(word.as_bytes(), |term| all.push(term));
        }
        of_addresses(b"at 10.0.0.7", true, |term| all.push(term));
        #[rustfmt::skip]
        let pinned = [
            2105592435, 2300412211, 719312679, 416881564, 1323565521, 358255370, 990372476, 990372864,
            990373319, 3413508356, 4236129314, 3654942930, 3403170014, 2711381698, 2201039640,
        ];
        assert_eq!(all, pinned);
    }
}
