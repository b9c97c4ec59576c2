//! Packs the codes of a [`Numbering`](super::codes::Numbering) with many values.
//!
//! Most such codes are new, or are that of the row before, and then take three bits at most. Only the
//! others are listed.

use super::bitmap::{self, Bitmap};
use super::codes::{self, NONE};

/// Packs codes, of which the first `seeded` were given out before these rows.
pub fn pack(codes: &[u32], seeded: usize, into: &mut Vec<u8>) {
    let (mut differs, mut is_new, mut listed) = (Vec::new(), Vec::new(), Vec::new());
    let (mut next, mut last) = (seeded as u32, NONE);
    for code in codes.iter().copied().filter(|code| *code != NONE) {
        differs.push(code != last);
        if std::mem::replace(&mut last, code) != code {
            is_new.push(code == next);
            if code == next { next += 1 } else { listed.push(code) }
        }
    }
    let is_present = Vec::from_iter(codes.iter().map(|code| *code != NONE));
    [is_present, differs, is_new].iter().for_each(|bits| bitmap::pack(bits, into));
    codes::pack_indexes(&listed, into);
}

/// The codes of `rows`, which may be [`NONE`]. Also gives the number of values, with the seeded ones.
pub fn pick(
    bytes: &mut &[u8],
    (length, seeded): (usize, usize),
    rows: &[u32],
) -> Option<(Vec<u32>, usize)> {
    let is_present = Bitmap::unpack(bytes, length)?;
    let differs = Bitmap::unpack(bytes, is_present.count())?;
    let is_new = Bitmap::unpack(bytes, differs.count())?;
    let (values, mut codes) = (seeded + is_new.count(), is_present.places(rows));
    // The bits follow no pattern, so these loops have no branch.
    let place_in_list = |code: &mut u32| {
        let (before, differs) = differs.rank(*code);
        let run = (before + u32::from(differs)).wrapping_sub(1);
        let (new, is_new) = is_new.rank(run);
        let missing = u32::from(*code == NONE).wrapping_neg();
        *code = (seeded as u32 + new) | u32::from(!is_new).wrapping_neg() | missing;
        (run - new) | u32::from(is_new).wrapping_neg() | missing
    };
    let places = Vec::from_iter(codes.iter_mut().map(place_in_list));
    let listed = codes::pick_indexes(bytes, (differs.count() - is_new.count(), values), &places)?;
    codes.iter_mut().zip(listed).for_each(|(code, listed)| *code &= listed);
    Some((codes, values))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::storage::embedded::packed::codes::Numbering;

    #[test]
    fn any_rows_codes_come_back() {
        let mut random = SmallRng::seed_from_u64(1);
        for length in 0..400 {
            let (mut numbering, seeded) = (Numbering::with_capacity(0), length % 3);
            (0..seeded).for_each(|value| numbering.seed(value));
            let (spread, gaps) = (random.random_range(1..2 * length + 2), length % 4);
            let code = |_| match random.random_range(0..3) < gaps {
                true => NONE,
                false => numbering.code_of(random.random_range(0..spread)),
            };
            let (codes, mut packed) = (Vec::from_iter((0..length).map(code)), Vec::new());
            pack(&codes, seeded, &mut packed);
            for share in [0.05, 1.0] {
                let rows = (0..length as u32).filter(|_| random.random_bool(share));
                let rows = Vec::from_iter(rows.chain([NONE]));
                let expected = rows.iter().map(|row| *codes.get(*row as usize).unwrap_or(&NONE));
                let expected = (expected.collect(), numbering.distinct.len());
                assert_eq!(pick(&mut &packed[..], (length, seeded), &rows), Some(expected));
            }
        }
    }
}
