//! Packs the ids of traces and spans. They are random, so all that can be saved is their repeats.

use std::hash::Hash;

use super::codes::{NONE, Numbering};
use super::references;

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
        references::pack(&Vec::from_iter(ids.iter().map(code)), known.len(), &mut packed);
        packed.extend(numbering.distinct[known.len()..].iter().flat_map(|id| to_bytes(*id)));
    }
    packed
}

/// Some rows' ids, as codes into the known ids and then into the new ones.
pub struct Ids<'a, const N: usize> {
    pub codes: Vec<u32>,
    pub new: &'a [[u8; N]],
}

impl<'a, const N: usize> Ids<'a, N> {
    /// Reads `rows` of a column of `length`, before which so many ids are `known`.
    pub fn pick(
        mut bytes: &'a [u8],
        (length, known): (usize, usize),
        rows: &[u32],
    ) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self { codes: vec![NONE; rows.len()], new: &[] });
        }
        let (codes, values) = references::pick(&mut bytes, (length, known), rows)?;
        Some(Self { codes, new: bytes.as_chunks().0.get(..values - known)? })
    }

    /// The id of each row that has a new one, after so many `known` ids.
    pub fn each_new(&self, known: usize) -> impl Iterator<Item = Option<[u8; N]>> {
        self.codes
            .iter()
            .map(move |code| self.new.get((*code as usize).wrapping_sub(known)).copied())
    }
}
