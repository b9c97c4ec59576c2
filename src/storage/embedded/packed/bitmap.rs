//! A bit for each row, which also tells in constant time how many bits are set before a row.
//!
//! That count is a row's place in a column that only some rows have, so a few rows can be read without
//! unpacking the others.

use super::codes::NONE;

const ZEROS: u8 = 0;
const ONES: u8 = 1;
const MIXED: u8 = 2;

/// How many bits each byte has set. The baseline of x86-64 has no instruction for that.
static COUNTS: [u8; 256] = {
    let (mut counts, mut byte) = ([0; 256], 0);
    while byte < 256 {
        counts[byte] = byte.count_ones() as u8;
        byte += 1;
    }
    counts
};

pub struct Bitmap {
    length: u32,
    /// Each eight bits, with the number that are set before them. The last has the bit past the end.
    bytes: Vec<(u32, u8)>,
}

pub fn pack(bits: &[bool], into: &mut Vec<u8>) {
    if bits.iter().all(|bit| *bit == bits[0]) {
        return into.push(if bits.first() == Some(&true) { ONES } else { ZEROS });
    }
    let byte = |eight: &[bool]| eight.iter().rfold(0, |byte, bit| byte << 1 | u8::from(*bit));
    into.push(MIXED);
    into.extend(bits.chunks(8).map(byte));
}

/// Reads `length` bits, lowest first in each byte.
fn read_bits(bytes: &mut &[u8], length: usize) -> Option<Vec<u8>> {
    match *bytes.split_off_first()? {
        ZEROS => Some(vec![0; length.div_ceil(8)]),
        ONES => Some(vec![u8::MAX; length.div_ceil(8)]),
        _ => bytes.split_off(..length.div_ceil(8)).map(Vec::from),
    }
}

impl Bitmap {
    pub fn unpack(bytes: &mut &[u8], length: usize) -> Option<Self> {
        read_bits(bytes, length).map(|bits| Self::new(bits, length))
    }

    fn new(mut bits: Vec<u8>, length: usize) -> Self {
        bits.resize(length / 8 + 1, 0);
        bits[length / 8] &= (1 << (length % 8)) - 1;
        let mut set = 0;
        let counted = |byte: u8| {
            let before = set;
            set += u32::from(COUNTS[usize::from(byte)]);
            (before, byte)
        };
        Self { length: length as u32, bytes: bits.into_iter().map(counted).collect() }
    }

    /// How many bits are set.
    pub fn count(&self) -> usize {
        self.rank(self.length).0 as usize
    }

    /// How many bits are set before `index`, and whether its own is. None is past the end.
    #[inline]
    pub fn rank(&self, index: u32) -> (u32, bool) {
        let index = index.min(self.length);
        let ((before, byte), bit) = (self.bytes[index as usize / 8], 1 << (index % 8));
        (before + u32::from(COUNTS[usize::from(byte & (bit - 1))]), byte & bit != 0)
    }

    /// The place of each of `rows` among the bits that are set, or [`NONE`].
    pub fn places(&self, rows: &[u32]) -> Vec<u32> {
        if self.count() == self.length as usize {
            return rows.to_vec();
        }
        let place = |(rank, is_set)| if is_set { rank } else { NONE };
        rows.iter().map(|row| place(self.rank(*row))).collect()
    }
}

/// A small code for each row, as a bitmap for each of its bits. The rows that have any of some codes
/// are then found many at a time.
pub struct Planes {
    length: usize,
    /// The lowest bit's first.
    planes: Vec<Vec<u8>>,
}

fn plane_count(count: usize) -> u32 {
    count.next_power_of_two().ilog2()
}

impl Planes {
    /// Packs codes below `count`.
    pub fn pack(codes: &[u32], count: usize, into: &mut Vec<u8>) {
        for bit in 0..plane_count(count) {
            pack(&Vec::from_iter(codes.iter().map(|code| code >> bit & 1 == 1)), into);
        }
    }

    pub fn unpack(bytes: &mut &[u8], length: usize, count: usize) -> Option<Self> {
        let planes = (0..plane_count(count)).map(|_| read_bits(bytes, length));
        Some(Self { length, planes: planes.collect::<Option<_>>()? })
    }

    /// A row's code. Damage can make it exceed the count.
    #[inline]
    pub fn get(&self, row: u32) -> usize {
        let bit = |plane: &Vec<u8>| usize::from(plane[row as usize / 8] >> (row % 8) & 1);
        self.planes.iter().rfold(0, |code, plane| code << 1 | bit(plane))
    }

    /// The rows whose codes are wanted. `is_wanted` has a flag for each code.
    pub fn matching(&self, is_wanted: &[bool]) -> Bitmap {
        Bitmap::new(self.choose(&self.planes, is_wanted), self.length)
    }

    /// Lets the highest plane choose between the results for the lower and the upper codes.
    fn choose(&self, planes: &[Vec<u8>], is_wanted: &[bool]) -> Vec<u8> {
        let is_mixed = is_wanted.contains(&true) && is_wanted.contains(&false);
        let Some((highest, others)) = planes.split_last().filter(|_| is_mixed) else {
            return vec![
                if is_wanted.contains(&true) { u8::MAX } else { 0 };
                self.length.div_ceil(8)
            ];
        };
        let (lower, upper) = is_wanted.split_at(is_wanted.len().min(1 << others.len()));
        let (mut bits, upper) = (self.choose(others, lower), self.choose(others, upper));
        for ((lower, upper), is_upper) in bits.iter_mut().zip(upper).zip(highest) {
            *lower = *lower & !is_upper | upper & is_upper;
        }
        bits
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn planes_give_back_each_code_and_the_places_of_any_codes() {
        let mut random = SmallRng::seed_from_u64(1);
        for length in 0..300 {
            let count = random.random_range(1..20);
            let least = random.random_range(0..count as u32);
            let codes =
                Vec::from_iter((0..length).map(|_| random.random_range(least..count as u32)));
            let (rows, mut packed) = (Vec::from_iter(0..length as u32), Vec::new());
            Planes::pack(&codes, count, &mut packed);
            let planes = Planes::unpack(&mut &packed[..], length, count).unwrap();
            assert!(rows.iter().map(|row| planes.get(*row) as u32).eq(codes.iter().copied()));

            let (is_wanted, mut set) = (Vec::from_iter((0..count).map(|_| random.random())), 0);
            let place = |code: &u32| match is_wanted[*code as usize] {
                true => (set += 1, set - 1).1,
                false => NONE,
            };
            let (places, bitmap) =
                (Vec::from_iter(codes.iter().map(place)), planes.matching(&is_wanted));
            assert_eq!((bitmap.places(&rows), bitmap.count()), (places, set as usize));
        }
    }
}
