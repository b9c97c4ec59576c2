//! Packs a *slot*: the variables that fill one hole of one template. They tend to be alike, such as
//! all counts or all ids, so each slot takes the form that suits it.

use std::borrow::Cow;
use std::ops::Range;

use super::codes::{self, Numbering};
use super::numbers::{bit_length, pack_bits, pack_few_integers, unpack_bits};
use super::{ends_of, read_count, read_integers, read_part, write_part};
use crate::model::Texts;
use crate::storage::embedded::disk::varint::{read_varint, write_varint};

/// The signs of variables, in the order of their bits in an [`Alphabet`].
const SIGNS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const DIGITS_MAX: usize = 18;
/// How many variables are looked at to tell whether a slot repeats its values.
const REPEATS_SAMPLE: usize = 16;

const CONSTANT: u8 = 0;
const NUMBERS: u8 = 1;
const LETTERS: u8 = 2;
const LISTED: u8 = 3;

/// A set of ASCII letters and digits.
#[derive(Clone, Copy, Default)]
pub struct Alphabet(pub u64);

static BITS: [u64; 256] = {
    let (mut bits, mut index) = ([0; 256], 0);
    while index < SIGNS.len() {
        bits[SIGNS[index] as usize] = 1 << index;
        index += 1;
    }
    bits
};

impl Alphabet {
    pub const DIGITS: Self = Self((1 << 10) - 1);

    #[inline]
    pub fn of(text: &str) -> Self {
        Self(text.bytes().fold(0, |set, sign| set | BITS[usize::from(sign)]))
    }

    /// Whether it has each sign of `text`, or with `any_case` each in one of its cases.
    pub fn spells(self, text: &str, any_case: bool) -> bool {
        let bits = |sign: u8| {
            BITS[usize::from(sign)]
                | if any_case { BITS[usize::from(sign.to_ascii_uppercase())] } else { 0 }
        };
        text.bytes().all(|sign| self.0 & bits(sign) != 0)
    }

    fn signs(self) -> impl Iterator<Item = u8> {
        SIGNS.iter().copied().filter(move |sign| self.0 & BITS[usize::from(*sign)] != 0)
    }

    fn width(self) -> usize {
        bit_length(u64::from(self.0.count_ones().saturating_sub(1)))
    }
}

pub enum Slot<'a> {
    Constant(&'a str),
    Numbers(Decimals<'a>),
    /// Some of a list of texts, which several slots may share.
    Texts(Cow<'a, Texts>, Range<usize>),
}

/// Numbers between the same letters, such as `250ms`.
pub struct Decimals<'a> {
    pub prefix: &'a str,
    pub suffix: &'a str,
    /// The digits that leading zeros fill a number up to.
    pub digits_min: usize,
    pub values: Vec<i64>,
}

/// Packs a slot, which must not be empty. Gives the signs that it has.
pub fn pack(variables: &[&str], into: &mut Vec<u8>) -> Alphabet {
    if variables.iter().all(|variable| *variable == variables[0]) {
        into.push(CONSTANT);
        into.extend(variables[0].as_bytes());
        return Alphabet::of(variables[0]);
    } else if let Some(Decimals { prefix, suffix, digits_min, values }) = Decimals::of(variables) {
        into.extend([NUMBERS, digits_min as u8]);
        [prefix, suffix].iter().for_each(|it| write_part(into, |part| part.extend(it.as_bytes())));
        pack_few_integers(&values, into);
        return Alphabet(Alphabet::DIGITS.0 | Alphabet::of(prefix).0 | Alphabet::of(suffix).0);
    }
    let sample = &variables[..variables.len().min(REPEATS_SAMPLE)];
    if (1..sample.len()).any(|index| sample[..index].contains(&sample[index])) {
        let mut numbering = Numbering::with_capacity(0);
        let codes = Vec::from_iter(variables.iter().map(|it| numbering.code_of(*it)));
        if 2 * numbering.distinct.len() <= variables.len() {
            into.push(LISTED);
            write_varint(numbering.distinct.len() as u64, into);
            codes::pack(&codes, numbering.distinct.len(), into);
            return pack_letters(&numbering.distinct, into);
        }
    }
    into.push(LETTERS);
    pack_letters(variables, into)
}

/// Packs texts in as few bits a sign as their alphabet allows.
fn pack_letters(variables: &[&str], into: &mut Vec<u8>) -> Alphabet {
    let joined = variables.concat();
    let (alphabet, mut ranks) = (Alphabet::of(&joined), [0; 256]);
    (0..).zip(alphabet.signs()).for_each(|(rank, sign)| ranks[usize::from(sign)] = rank);
    write_varint(alphabet.0, into);
    pack_few_integers(&Vec::from_iter(variables.iter().map(|it| it.len() as i64)), into);
    // Eight signs at a time are one number, so the last may be padded.
    let eight = |signs: &[u8]| {
        signs
            .iter()
            .rev()
            .fold(0, |bits, sign| bits << alphabet.width() | ranks[usize::from(*sign)])
    };
    pack_bits(joined.as_bytes().chunks(8).map(eight), 8 * alphabet.width(), into);
    alphabet
}

fn unpack_letters(mut bytes: &[u8], length: usize) -> Option<Texts> {
    let (alphabet, mut signs) = (Alphabet(read_varint(&mut bytes)?), [b'0'; 64]);
    signs.iter_mut().zip(alphabet.signs()).for_each(|(slot, sign)| *slot = sign);
    let (ends, width) = (ends_of(&read_integers(&mut bytes, length)?), alphabet.width());
    let total = Some(*ends.last()?).filter(|total| width == 0 || *total <= 8 * bytes.len())?;
    let mut eights = vec![0; total.min(1 << 30).div_ceil(8)];
    unpack_bits(bytes, 8 * width, &mut eights)?;
    let spell = |bits: &i64| -> [u8; 8] {
        std::array::from_fn(|at| signs[(bits >> (at * width)) as usize & ((1 << width) - 1) & 63])
    };
    let mut joined = Vec::from_iter(eights.iter().map(spell)).into_flattened();
    joined.truncate(total);
    Texts::from_parts(String::from_utf8(joined).ok()?, ends)
}

impl<'a> Decimals<'a> {
    fn of(variables: &[&'a str]) -> Option<Self> {
        let first = variables[0];
        let prefix = &first[..first.find(|sign: char| sign.is_ascii_digit())?];
        let suffix = &first[first.rfind(|sign: char| sign.is_ascii_digit())? + 1..];
        let (mut values, mut shortest, mut padded) =
            (Vec::with_capacity(variables.len()), DIGITS_MAX, None);
        for variable in variables {
            let digits = match prefix.len() + suffix.len() {
                0 => variable.as_bytes(),
                _ => variable.strip_prefix(prefix)?.strip_suffix(suffix)?.as_bytes(),
            };
            if !(1..=DIGITS_MAX).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
                return None;
            }
            values.push(digits.iter().fold(0, |value, digit| 10 * value + i64::from(digit - b'0')));
            shortest = shortest.min(digits.len());
            padded = padded.max((digits[0] == b'0' && digits.len() > 1).then_some(digits.len()));
        }
        let digits_min =
            padded.map_or(Some(0), |longest| (longest == shortest).then_some(longest))?;
        Some(Self { prefix, suffix, digits_min, values })
    }

    #[inline]
    pub fn push(&self, index: usize, text: &mut String) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.values[index]);
        text.push_str(self.prefix);
        (digits.len()..self.digits_min).for_each(|_| text.push('0'));
        text.push_str(digits);
        text.push_str(self.suffix);
    }
}

impl<'a> Slot<'a> {
    /// Unpacks a slot of `length` variables, unless `may_matter` rules out its alphabet.
    pub fn unpack(
        mut bytes: &'a [u8],
        length: usize,
        may_matter: impl Fn(Alphabet) -> bool,
    ) -> Option<Option<Self>> {
        let whole = |texts| Self::Texts(Cow::Owned(texts), 0..length);
        Some(Some(match *bytes.split_off_first()? {
            CONSTANT => Self::Constant(str::from_utf8(bytes).ok()?),
            NUMBERS => {
                let digits_min = usize::from(*bytes.split_off_first()?);
                let mut affix = || str::from_utf8(read_part(&mut bytes)?).ok();
                let (prefix, suffix) = (affix()?, affix()?);
                if !may_matter(Alphabet(
                    Alphabet::DIGITS.0 | Alphabet::of(prefix).0 | Alphabet::of(suffix).0,
                )) {
                    return Some(None);
                }
                let values = read_integers(&mut bytes, length)?;
                Self::Numbers(Decimals { prefix, suffix, digits_min, values })
            }
            LETTERS if !may_matter(Alphabet(read_varint(&mut { bytes })?)) => return Some(None),
            LETTERS => whole(unpack_letters(bytes, length)?),
            LISTED => {
                let count = read_count(&mut bytes, length)?;
                let codes = codes::unpack(&mut bytes, length, count)?;
                whole(unpack_letters(bytes, count)?.take(&codes))
            }
            _ => return None,
        }))
    }

    /// Appends the variable at `index`.
    #[inline]
    pub fn push(&self, index: usize, text: &mut String) {
        match self {
            Self::Constant(variable) => text.push_str(variable),
            Self::Numbers(decimals) => decimals.push(index, text),
            Self::Texts(texts, own) => text.push_str(texts.get(own.start + index)),
        }
    }
}
