//! Packs a column of numbers into few bits, and unpacks it at about a nanosecond a number.
//!
//! Integers, or their differences, are stored as small multiples of a factor above a base, all at
//! one width. The few that do not fit, such as a counter's resets, follow as exceptions. Doubles
//! become integers first: by a power of ten where that is exact, and else as their bits.

use std::ops::Range;

use crate::model::{ABSENT, is_absent};
use crate::storage::embedded::disk::varint::{read_varint, write_varint};

/// An integer column's first byte is its width, with this bit set if it holds differences.
const DIFFERENCES: u8 = 0x80;
/// The first and only byte of a column of zeros.
const ZEROS: u8 = 0x7f;
/// A double column's first byte is its number of decimal places, or one of these.
const BITS: u8 = 0xfe;
const ALL_ABSENT: u8 = 0xff;
const POWERS_OF_TEN: [f64; 10] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
/// The most values that a frame is fitted to. A longer column gives a sample of them.
const SAMPLE_MAX: usize = 1024;
/// The share of a column, as one in so many, below which values are read one by one.
const SPARSE_BELOW: usize = 4;

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

pub fn bit_length(value: u64) -> usize {
    (u64::BITS - value.leading_zeros()) as usize
}

/// One way to store some integers, and its size in bits.
#[derive(Clone, Copy)]
struct Frame {
    base: i64,
    factor: i64,
    width: usize,
    bits: usize,
}

impl Frame {
    /// The smallest frame whose base is the least value, or else the least but for a few.
    fn best(values: &[i64]) -> Self {
        let stride =
            if values.len() > SAMPLE_MAX { (values.len() / (SAMPLE_MAX / 4)) | 1 } else { 1 };
        let mut sample = Vec::from_iter(values.iter().step_by(stride).copied());
        let rank = sample.len() / 32;
        let (lower, low, _) = sample.select_nth_unstable(rank);
        let (low, least) = (*low, if stride == 1 { &*lower } else { values }.iter().copied().min());
        let mut factor = 0;
        for value in values {
            factor = gcd(factor, value.wrapping_sub(low).unsigned_abs());
            if factor == 1 {
                break;
            }
        }
        // Differences that wrap around share a factor with only one base.
        let is_exact = |least: &i64| {
            *least != low
                && (factor == 1 || values.iter().all(|it| it.checked_sub(*least).is_some()))
        };
        let frame = |base| Self::fitted(&sample, base, factor.max(1) as i64);
        least.filter(is_exact).map(frame).into_iter().fold(frame(low), Self::smaller)
    }

    /// The frame that all `values` fit in.
    fn spanning(values: &[i64]) -> Self {
        let [base, most] = [values.iter().min(), values.iter().max()].map(|it| *it.unwrap_or(&0));
        let width = bit_length(most.wrapping_sub(base) as u64);
        Self { base, factor: 1, width, bits: width * values.len() }
    }

    fn smaller(self, other: Self) -> Self {
        if other.bits < self.bits { other } else { self }
    }

    fn fitted(values: &[i64], base: i64, factor: i64) -> Self {
        let mut best = Self { base, factor, width: 64, bits: 64 * values.len() };
        // How many values have each length, and the bits that they would take as exceptions.
        let mut exceptions = [0; 65];
        for value in values {
            let step = best.step(*value);
            exceptions[bit_length(step as u64)] += 8 + 8 * bit_length(zigzag(step)).div_ceil(7);
        }
        let mut beyond = 0;
        for width in (0..64).rev() {
            beyond += exceptions[width + 1];
            best = best.smaller(Self { width, bits: width * values.len() + beyond, ..best });
        }
        Self { bits: best.bits + bit_length(zigzag(base)), ..best }
    }

    /// How many times the factor a value is above the base.
    #[inline]
    fn step(self, value: i64) -> i64 {
        let distance = value.wrapping_sub(self.base);
        if self.factor == 1 { distance } else { distance.wrapping_div(self.factor) }
    }

    /// Writes a column that holds the values themselves, and not their differences.
    fn write_plain(self, values: &[i64], into: &mut Vec<u8>) {
        into.push(self.width as u8);
        self.write(values, into);
    }

    fn write(self, values: &[i64], into: &mut Vec<u8>) {
        let fits = |step: i64| bit_length(step as u64) <= self.width;
        let steps = values.iter().map(|value| self.step(*value));
        let exceptions = Vec::from_iter(steps.clone().enumerate().filter(|(_, step)| !fits(*step)));
        write_varint(zigzag(self.base), into);
        write_varint((exceptions.len() as u64) << 1 | u64::from(self.factor != 1), into);
        if self.factor != 1 {
            write_varint(self.factor as u64, into);
        }
        pack_bits(steps.map(|step| if fits(step) { step as u64 } else { 0 }), self.width, into);
        let mut previous = 0;
        for (index, step) in exceptions {
            write_varint((index - std::mem::replace(&mut previous, index)) as u64, into);
            write_varint(zigzag(step), into);
        }
    }
}

/// Appends numbers of `width` bits, lowest bit first and padded to a byte.
#[inline]
pub fn pack_bits(numbers: impl Iterator<Item = u64>, width: usize, into: &mut Vec<u8>) {
    let (mut pending, mut bits) = (0_u128, 0);
    for number in numbers {
        pending |= u128::from(number) << bits;
        bits += width;
        if bits >= 64 {
            into.extend((pending as u64).to_le_bytes());
            (pending, bits) = (pending >> 64, bits - 64);
        }
    }
    into.extend(&pending.to_le_bytes()[..bits.div_ceil(8)]);
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while a != 0 {
        (a, b) = (b % a, a);
    }
    b
}

pub fn pack_integers(values: &[i64], into: &mut Vec<u8>) {
    if values.iter().all(|value| *value == 0) {
        return into.push(ZEROS);
    }
    let differences = Vec::from_iter(values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
    let plain = Frame::best(values);
    let relative = (plain.width > 0 && values.len() > 1).then(|| Frame::best(&differences));
    match relative.filter(|it| it.bits + bit_length(zigzag(values[0])) < plain.bits) {
        Some(frame) => {
            into.push(frame.width as u8 | DIFFERENCES);
            write_varint(zigzag(values[0]), into);
            frame.write(&differences, into);
        }
        None => plain.write_plain(values, into),
    }
}

/// Packs integers like [`pack_integers`], but spends no time on the few that a search could not help.
pub fn pack_few_integers(values: &[i64], into: &mut Vec<u8>) {
    const FEW: usize = 64;
    if values.len() < FEW && !values.is_sorted() {
        Frame::spanning(values).write_plain(values, into)
    } else {
        pack_integers(values, into)
    }
}

/// Packs integers of which queries [pick](Unpacker::pick) a few. That is quickest with neither
/// differences nor exceptions, so those are used only where they save an eighth.
pub fn pack_for_picking(values: &[i64], into: &mut Vec<u8>) {
    let (start, frame) = (into.len(), Frame::spanning(values));
    pack_integers(values, into);
    if frame.width > 0 && 8 * (into.len() - start) >= frame.bits / 8 * 7 {
        into.truncate(start);
        frame.write_plain(values, into);
    }
}

pub fn pack_doubles(values: &[f64], into: &mut Vec<u8>) {
    if values.iter().copied().all(is_absent) {
        return into.push(ALL_ABSENT);
    }
    let scaled = |(places, power): (u8, f64)| {
        let exact = |value: &f64| {
            let integer = if places == 0 { *value } else { (value * power).round() } as i64;
            ((integer as f64 / power).to_bits() == value.to_bits()).then_some(integer)
        };
        Some((places, values.iter().map(exact).collect::<Option<Vec<_>>>()?))
    };
    let bits = || (BITS, values.iter().map(|value| value.to_bits() as i64).collect());
    let (form, integers) = (0..).zip(POWERS_OF_TEN).find_map(scaled).unwrap_or_else(bits);
    into.push(form);
    pack_integers(&integers, into);
}

/// Reads columns of one length, one after another. Each method gives `None` for bytes that no
/// column was packed into.
pub struct Unpacker<'a> {
    bytes: &'a [u8],
    length: usize,
    wanted: Range<usize>,
    /// Whether to pass over the columns, and give none of their values.
    pub skips: bool,
    steps: Vec<i64>,
}

impl<'a> Unpacker<'a> {
    pub fn new(bytes: &'a [u8], length: usize, wanted: Range<usize>) -> Self {
        Self { bytes, length, wanted, skips: false, steps: Vec::new() }
    }

    /// Reads whole columns of `length` values.
    pub fn whole(bytes: &'a [u8], length: usize) -> Self {
        Self::new(bytes, length, 0..length)
    }

    /// The bytes that follow the columns read so far.
    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        read_varint(&mut self.bytes)
    }

    #[inline]
    fn signed(&mut self) -> Option<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// The wanted values of the next column.
    pub fn integers(&mut self) -> Option<Vec<i64>> {
        let mut all = Vec::new();
        self.extend(&mut all, |it| it).map(|()| all)
    }

    /// Appends the wanted values of the next column of integers to `into`, each converted.
    #[inline]
    pub fn extend<T>(&mut self, into: &mut Vec<T>, convert: impl Fn(i64) -> T) -> Option<()> {
        let wanted = if self.skips { 0..0 } else { self.wanted.clone() };
        let first_byte = self.byte()?;
        if first_byte == ZEROS {
            into.extend(wanted.map(|_| convert(0)));
            return Some(());
        }
        let first = if first_byte & DIFFERENCES == 0 { None } else { Some(self.signed()?) };
        let base = self.signed()?;
        let factor =
            self.read_steps((first_byte & !DIFFERENCES).into(), first.is_some(), wanted.end)?;
        let (before, steps) = self.steps.split_at_checked(wanted.start)?;
        let value = move |step: &i64| step.wrapping_mul(factor).wrapping_add(base);
        match first {
            None => into.extend(steps.iter().map(|step| convert(value(step)))),
            Some(first) => {
                let mut total =
                    before.iter().map(value).fold(first.wrapping_sub(base), i64::wrapping_add);
                into.extend(steps.iter().map(move |step| {
                    total = total.wrapping_add(value(step));
                    convert(total)
                }));
            }
        }
        Some(())
    }

    /// The values of the next column at `indexes`, each converted. An index past the end gives `absent`.
    #[inline]
    pub fn pick<T: Copy>(
        &mut self,
        indexes: &[u32],
        absent: T,
        convert: impl Fn(i64) -> T,
    ) -> Option<Vec<T>> {
        let (width, length) = (usize::from(*self.bytes.first()?), self.length);
        if width > 64 || indexes.len() * SPARSE_BELOW >= length {
            let mut all = Vec::with_capacity(length + 1);
            self.extend(&mut all, convert)?;
            let is_in_place = |all, (place, index): (u32, &u32)| all & (place == *index);
            if indexes.len() == length && (0..).zip(indexes).fold(true, is_in_place) {
                return Some(all);
            }
            all.push(absent);
            return Some(indexes.iter().map(|index| all[length.min(*index as usize)]).collect());
        }
        let base = self.byte().and_then(|_| self.signed())?;
        let (factor, packed, count) = self.read_frame(width, length)?;
        let mut exceptions = Vec::new();
        self.read_exceptions(count, |index, step| exceptions.push((index, step)))?;
        let value = |index: usize| {
            let step = match bits_at(packed, width, index) {
                // An exception's own bits are zeros.
                0 => exceptions
                    .binary_search_by_key(&index, |it| it.0)
                    .map_or(0, |at| exceptions[at].1),
                step => step,
            };
            convert(step.wrapping_mul(factor).wrapping_add(base))
        };
        let indexes = indexes.iter().map(|index| *index as usize);
        Some(indexes.map(|index| if index < length { value(index) } else { absent }).collect())
    }

    /// Passes a column's `length` packed steps. Gives their factor, the bytes that they start, and the
    /// number of exceptions.
    fn read_frame(&mut self, width: usize, length: usize) -> Option<(i64, &'a [u8], u64)> {
        let flags = self.varint()?;
        let factor = if flags & 1 == 1 { self.varint()? as i64 } else { 1 };
        let packed = self.bytes;
        self.bytes = packed.get((length * width).div_ceil(8)..)?;
        Some((factor, packed, flags >> 1))
    }

    #[inline]
    fn read_exceptions(&mut self, count: u64, mut take: impl FnMut(usize, i64)) -> Option<()> {
        let mut index = 0_usize;
        (0..count).try_for_each(|_| {
            index = index.checked_add(self.varint()? as usize)?;
            self.signed().map(|step| take(index, step))
        })
    }

    /// Unpacks the first `count` of a column's steps, and gives their factor. A first value that is
    /// stored apart has the step 0.
    fn read_steps(&mut self, width: usize, has_first: bool, count: usize) -> Option<i64> {
        let (apart, mut steps) = (usize::from(has_first), std::mem::take(&mut self.steps));
        let (factor, packed, exceptions) =
            self.read_frame(width, self.length.checked_sub(apart)?)?;
        steps.resize(count, 0);
        steps.first_mut().into_iter().for_each(|first| *first = 0);
        let own = steps.get_mut(apart..).unwrap_or_default();
        unpack_bits(packed, width, own)?;
        self.read_exceptions(exceptions, |index, step| {
            own.get_mut(index).into_iter().for_each(|slot| *slot = step)
        })?;
        self.steps = steps;
        Some(factor)
    }

    /// Appends the wanted values of the next column of doubles to `into`.
    pub fn doubles(&mut self, into: &mut Vec<f64>) -> Option<()> {
        match self.byte()? {
            ALL_ABSENT if self.skips => {}
            ALL_ABSENT => into.extend(self.wanted.clone().map(|_| ABSENT)),
            BITS => self.extend(into, |bits| f64::from_bits(bits as u64))?,
            0 => self.extend(into, |integer| integer as f64)?,
            places => {
                let (power, start) = (POWERS_OF_TEN.get(usize::from(places))?, into.len());
                self.extend(into, |integer| integer as f64)?;
                into[start..].iter_mut().for_each(|value| *value /= power);
            }
        }
        Some(())
    }
}

/// Fills `into` with numbers of `width` bits. `packed` may go on beyond them.
pub fn unpack_bits(packed: &[u8], width: usize, into: &mut [i64]) -> Option<()> {
    /// Eight numbers take whole bytes, so with a constant width every shift is a constant too.
    fn in_eights<const WIDTH: usize>(packed: &[u8], into: &mut [i64]) -> usize {
        let mut done = 0;
        for eight in into.as_chunks_mut::<8>().0 {
            let Some(bytes) = packed.get(done / 8 * WIDTH..done / 8 * WIDTH + WIDTH + 8) else {
                break;
            };
            for (index, number) in eight.iter_mut().enumerate() {
                let word = bytes[index * WIDTH / 8..]
                    .first_chunk()
                    .map_or(0, |it| u64::from_le_bytes(*it));
                *number = (word >> (index * WIDTH % 8) & ((1 << WIDTH) - 1)) as i64;
            }
            done += 8;
        }
        done
    }
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                0 => return Some(into.fill(0)),
                $($width => in_eights::<$width>(packed, into),)*
                ..=64 => 0,
                _ => return None,
            }
        };
    }
    let done = by_width!(
        1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28
        29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56
    );
    let rest = into.iter_mut().enumerate().skip(done);
    rest.for_each(|(index, number)| *number = bits_at(packed, width, index));
    (into.len() * width <= 8 * packed.len()).then_some(())
}

/// The number at `index` among those of `width` bits. Bits past the end are zeros.
#[inline]
fn bits_at(packed: &[u8], width: usize, index: usize) -> i64 {
    let bytes = packed.get(index * width / 8..).unwrap_or_default();
    let padded = || bytes.iter().rfold(0, |word, byte| word << 8 | u128::from(*byte));
    let word = bytes.first_chunk().map_or_else(padded, |it| u128::from_le_bytes(*it));
    (word >> (index * width % 8) & ((1 << width) - 1)) as i64
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn integers(random: &mut SmallRng) -> Vec<i64> {
        let (shift, factor) =
            (random.random_range(0..64), *[1, 1, 3, 4096, i64::MIN].choose(random).unwrap());
        let (mut total, rises) = (random.random::<i64>(), random.random());
        let value = |_| {
            let step = match random.random_range(0..40) {
                0 => *[i64::MIN, i64::MAX, 0, -1].choose(random).unwrap(),
                _ => (random.random::<i64>() >> shift).wrapping_mul(factor),
            };
            total = if rises { total.wrapping_add(step) } else { step };
            total
        };
        (0..1 + shift * 3 % 130 + if shift % 16 == 5 { 2 * SAMPLE_MAX } else { 0 })
            .map(value)
            .collect()
    }

    #[test]
    fn any_part_of_any_integers_comes_back() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..5000 {
            let (values, mut packed) = (integers(&mut random), Vec::new());
            pack_integers(&values, &mut packed);
            let end = random.random_range(0..=values.len());
            for wanted in [0..values.len(), random.random_range(0..=end)..end] {
                let mut unpacker = Unpacker::new(&packed, values.len(), wanted.clone());
                assert_eq!(unpacker.integers().as_deref(), Some(&values[wanted]));
                assert!(unpacker.rest().is_empty());
            }
            let count = random.random_range(0..=values.len());
            let indexes = Vec::from_iter((0..count).map(|_| random.random_range(0..=end as u32)));
            let expected = indexes.iter().map(|index| values.get(*index as usize).copied());
            let mut unpacker = Unpacker::whole(&packed, values.len());
            assert_eq!(unpacker.pick(&indexes, None, Some), Some(expected.collect()));
            assert!(unpacker.rest().is_empty());
        }
    }

    #[test]
    fn doubles_keep_their_bits_and_decimals_take_few() {
        let packed = |values: &[f64]| {
            let (mut packed, mut back) = (Vec::new(), Vec::new());
            pack_doubles(values, &mut packed);
            Unpacker::new(&packed, values.len(), 0..values.len()).doubles(&mut back).unwrap();
            assert!(back.iter().map(|it| it.to_bits()).eq(values.iter().map(|it| it.to_bits())));
            packed.len()
        };
        for odd in [-0.0, f64::NAN, ABSENT, f64::INFINITY, 1e300, 5e-324, 2_f64.powi(63), 0.1 + 0.2]
        {
            packed(&[odd]);
            packed(&[1.0, odd, 2.5]);
        }
        assert!(
            packed(&Vec::from_iter((0..800).map(|it| f64::from(it % 16 + 1200) / 100.0))) < 420
        );
    }

    #[test]
    fn a_steady_counter_takes_a_few_bytes_for_each_reset() {
        let mut packed = Vec::new();
        pack_integers(&Vec::from_iter((0..1000).map(|it| it % 400 * 7)), &mut packed);
        assert!(packed.len() < 20, "{packed:?}");
    }

    #[test]
    fn damaged_bytes_cause_no_panic_and_no_extra_values() {
        let mut random = SmallRng::seed_from_u64(2);
        for _ in 0..5000 {
            let (values, mut packed) = (integers(&mut random), Vec::new());
            pack_integers(&values, &mut packed);
            *packed.iter_mut().take(12).choose(&mut random).unwrap() = random.random();
            let mut unpacker = Unpacker::new(&packed, values.len(), 0..values.len());
            assert!(unpacker.integers().is_none_or(|back| back.len() == values.len()));
        }
    }
}
