//! Packs the ids of traces and spans. They are random, so all that can be saved is their repeats.

use std::hash::Hash;

use super::codes::{self, NONE, Numbering};

/// Packs ids of `N` bytes, where zeros stand for none. Those among `known` are only referred to.
pub fn pack<T: Copy + Eq + Hash + Default, const N: usize>(
    ids: &[T],
    known: &[T],
    to_bytes: impl Fn(T) -> [u8; N],
) -> Vec<u8> {
    let mut packed = Vec::new();
    if ids.iter().any(|id| *id != T::default()) {
        let mut numbering = Numbering::with_capacity(ids.len() + known.len());
        known.iter().for_each(|id| numbering.seed(*id));
        let code = |id: &T| if *id == T::default() { NONE } else { numbering.code_of(*id) };
        codes::pack_references(&Vec::from_iter(ids.iter().map(code)), known.len(), &mut packed);
        packed.extend(numbering.distinct[known.len()..].iter().flat_map(|id| to_bytes(*id)));
    }
    packed
}

/// A column of ids, as codes into the known ids and then into the new ones.
pub struct Ids<'a, const N: usize> {
    pub codes: Vec<u32>,
    pub new: &'a [[u8; N]],
}

impl<'a, const N: usize> Ids<'a, N> {
    pub fn unpack(mut bytes: &'a [u8], length: usize, known: usize) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self { codes: vec![NONE; length], new: &[] });
        }
        let (codes, values) = codes::unpack_references(&mut bytes, length, known)?;
        Some(Self { codes, new: bytes.as_chunks().0.get(..values - known)? })
    }

    /// The id of a row, or zeros.
    #[inline]
    pub fn get(&self, row: u32, known: &[[u8; N]]) -> [u8; N] {
        let code = self.codes[row as usize] as usize;
        known.get(code).or_else(|| self.new.get(code - known.len())).copied().unwrap_or([0; N])
    }
}
