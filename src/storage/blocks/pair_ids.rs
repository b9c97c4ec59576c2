//! A map from pairs of small numbers, which is an array where that is small enough.

use foldhash::HashMap;

/// The most slots of an array for each lookup that will be made. Filling one is far cheaper than a
/// hash.
const SLOTS_PER_LOOKUP: usize = 8;
const UNKNOWN: u32 = u32::MAX;

pub enum PairIds {
    Dense { width: usize, ids: Vec<u32> },
    Sparse(HashMap<(u32, u32), u32>),
}

impl PairIds {
    /// A map for about so many `lookups` of pairs below these bounds.
    pub fn new((height, width): (usize, usize), lookups: usize) -> Self {
        match height.saturating_mul(width) {
            slots if slots <= SLOTS_PER_LOOKUP * lookups => {
                Self::Dense { width, ids: vec![UNKNOWN; slots] }
            }
            _ => Self::Sparse(HashMap::default()),
        }
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, pair: (u32, u32), new: impl FnOnce() -> u32) -> u32 {
        let id = match self {
            Self::Dense { width, ids } => &mut ids[pair.0 as usize * *width + pair.1 as usize],
            Self::Sparse(ids) => ids.entry(pair).or_insert(UNKNOWN),
        };
        if *id == UNKNOWN {
            *id = new();
        }
        *id
    }
}
