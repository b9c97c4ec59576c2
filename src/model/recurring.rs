//! A map for keys that come again in the order in which they first came, as a sender's series do.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

/// A map that first tries the entry after the one that it last found. In a large map that replaces
/// two cache misses with a sequential read.
pub struct RecurringMap<K, V> {
    entries: IndexMap<K, V, RandomState>,
    guess: usize,
}

impl<K: Hash + Eq, V> RecurringMap<K, V> {
    /// A key's place in the order of insertion, and its value.
    #[inline]
    pub fn find(&mut self, key: &K) -> Option<(usize, &mut V)> {
        let is_guessed = self.entries.get_index(self.guess).is_some_and(|(own, _)| own == key);
        let index = if is_guessed { self.guess } else { self.entries.get_index_of(key)? };
        self.guess = index + 1;
        Some((index, &mut self.entries[index]))
    }
}

impl<K, V> Default for RecurringMap<K, V> {
    fn default() -> Self {
        Self { entries: IndexMap::default(), guess: 0 }
    }
}

impl<K, V> Deref for RecurringMap<K, V> {
    type Target = IndexMap<K, V, RandomState>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K, V> DerefMut for RecurringMap<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.entries
    }
}
