//! Packs codes: each row's place in a list of distinct values.

use std::hash::Hash;

use foldhash::HashMap;

use super::numbers::{Unpacker, pack_few_integers};
use super::{compress, inflate, read_part, write_part};

/// The code of a row that has no value.
pub const NONE: u32 = u32::MAX;
/// The fewest codes that are worth a table of their frequencies.
const COMPRESSED_MIN: usize = 256;

const IN_BITS: u8 = 0;
const COMPRESSED: u8 = 1;

/// Numbers values as they first appear.
pub struct Numbering<T> {
    pub distinct: Vec<T>,
    codes: HashMap<T, u32>,
    last: Option<(T, u32)>,
}

impl<T: Copy + Eq + Hash> Numbering<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        let codes = HashMap::with_capacity_and_hasher(capacity, Default::default());
        Self { distinct: Vec::new(), codes, last: None }
    }

    /// Gives `value` the next code, even if it has one.
    pub fn seed(&mut self, value: T) {
        self.codes.insert(value, self.distinct.len() as u32);
        self.distinct.push(value);
    }

    #[inline]
    pub fn code_of(&mut self, value: T) -> u32 {
        if let Some((_, code)) = self.last.filter(|(last, _)| *last == value) {
            return code;
        }
        let code = *self.codes.entry(value).or_insert_with(|| {
            self.distinct.push(value);
            self.distinct.len() as u32 - 1
        });
        self.last = Some((value, code));
        code
    }
}

/// Packs codes below `count`: in equal bits, or by their frequencies if that saves an eighth.
pub fn pack(codes: &[u32], count: usize, into: &mut Vec<u8>) {
    if count <= 1 {
        return;
    }
    let bits = codes.len() * (count - 1).ilog2() as usize + codes.len();
    let is_worth_a_try = codes.len() >= COMPRESSED_MIN && count <= 1 << 16;
    let frames = is_worth_a_try.then(|| {
        let plane = |shift| compress(&Vec::from_iter(codes.iter().map(|it| (it >> shift) as u8)));
        Vec::from_iter(shifts(count).map(plane))
    });
    match frames.filter(|frames| 8 * frames.iter().map(Vec::len).sum::<usize>() < bits / 8 * 7) {
        Some(frames) => {
            into.push(COMPRESSED);
            frames.iter().for_each(|frame| write_part(into, |part| part.extend(frame)));
        }
        None => {
            into.push(IN_BITS);
            pack_indexes(codes, into);
        }
    }
}

/// The place of each byte of a code below `count`.
fn shifts(count: usize) -> impl Iterator<Item = u32> {
    [0, 8].into_iter().take(if count <= 1 << 8 { 1 } else { 2 })
}

pub fn unpack(bytes: &mut &[u8], length: usize, count: usize) -> Option<Vec<u32>> {
    if count <= 1 {
        return (count == 1 || length == 0).then(|| vec![0; length]);
    } else if *bytes.split_off_first()? == IN_BITS {
        return unpack_indexes(bytes, length, count);
    }
    let mut codes = vec![0; length];
    for shift in shifts(count) {
        let plane = inflate(read_part(bytes)?).filter(|plane| plane.len() == length)?;
        codes.iter_mut().zip(plane).for_each(|(code, byte)| *code |= u32::from(byte) << shift);
    }
    below(codes, count)
}

/// Reads the codes of `rows`. A row that is [`NONE`] gives that.
pub fn pick(mut bytes: &[u8], (length, count): (usize, usize), rows: &[u32]) -> Option<Vec<u32>> {
    if let Some((&IN_BITS, mut rest)) = bytes.split_first() {
        return pick_indexes(&mut rest, (length, count), rows);
    }
    let mut all = unpack(&mut bytes, length, count)?;
    all.push(NONE);
    Some(rows.iter().map(|row| all[length.min(*row as usize)]).collect())
}

/// Packs indexes in equal bits, which is the quickest to read.
pub fn pack_indexes(indexes: &[u32], into: &mut Vec<u8>) {
    pack_few_integers(&Vec::from_iter(indexes.iter().copied().map(i64::from)), into);
}

/// Unpacks indexes, unless one is not below `count`.
pub fn unpack_indexes(bytes: &mut &[u8], length: usize, count: usize) -> Option<Vec<u32>> {
    let (mut unpacker, mut indexes) = (Unpacker::whole(bytes, length), Vec::with_capacity(length));
    unpacker.extend(&mut indexes, |index| index as u32)?;
    *bytes = unpacker.rest();
    below(indexes, count)
}

/// Reads the indexes of `rows` in a column of `length`, unless one is not below `count`. A row that is
/// [`NONE`] gives that.
pub fn pick_indexes(
    bytes: &mut &[u8],
    (length, count): (usize, usize),
    rows: &[u32],
) -> Option<Vec<u32>> {
    let mut unpacker = Unpacker::whole(bytes, length);
    // Only a missing row may give `NONE`.
    let indexes = unpacker.pick(rows, NONE, |index| index as u32 & NONE >> 1)?;
    *bytes = unpacker.rest();
    let count = u32::try_from(count).unwrap_or(NONE);
    let is_sound = |all, index: &u32| all & (index.wrapping_add(1) <= count);
    indexes.iter().fold(true, is_sound).then_some(indexes)
}

fn below(codes: Vec<u32>, count: usize) -> Option<Vec<u32>> {
    let count = u32::try_from(count).unwrap_or(u32::MAX);
    codes.iter().fold(true, |all, code| all & (*code < count)).then_some(codes)
}
