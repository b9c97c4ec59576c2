//! Keeps the decoded parts of sealed partitions that queries used last. It never holds an answer.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::interner::Interner;
use crate::model::PerSignal;
use crate::storage::Fault;

/// A partition's serial number, and which part of it.
pub type Key = (u64, &'static str);

pub struct Cache {
    bytes_max: usize,
    state: Mutex<State>,
    /// Apart, as streams that are stored alike mean different things in different signals.
    pub streams: PerSignal<Interner>,
}

#[derive(Default)]
struct State {
    entries: HashMap<Key, Entry>,
    bytes: usize,
    clock: u64,
}

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    used: u64,
}

impl Cache {
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, state: Mutex::default(), streams: PerSignal::default() }
    }

    /// `load` gives the value and its size. It runs unlocked, so two queries may both run it.
    pub fn get<T: Any + Send + Sync>(
        &self,
        key: Key,
        load: impl FnOnce() -> Result<(T, usize), Fault>,
    ) -> Result<Arc<T>, Fault> {
        if let Some(Ok(value)) = self.state.lock().touch(key).map(Arc::downcast) {
            return Ok(value);
        }
        let (value, bytes) = load()?;
        let value = Arc::new(value);
        let mut state = self.state.lock();
        let entry = Entry { value: value.clone(), bytes: bytes + 128, used: state.clock };
        state.bytes += entry.bytes;
        state.bytes -= state.entries.insert(key, entry).map_or(0, |replaced| replaced.bytes);
        let evicted =
            (state.bytes > self.bytes_max).then(|| state.shrink_to(self.bytes_max / 4 * 3));
        // Freeing a dictionary takes a while, so it happens unlocked.
        drop((state, evicted));
        Ok(value)
    }
}

impl State {
    fn touch(&mut self, key: Key) -> Option<Arc<dyn Any + Send + Sync>> {
        self.clock += 1;
        let entry = self.entries.get_mut(&key)?;
        entry.used = self.clock;
        Some(entry.value.clone())
    }

    fn shrink_to(&mut self, bytes: usize) -> Vec<Entry> {
        let mut by_age = Vec::from_iter(self.entries.iter().map(|(key, entry)| (entry.used, *key)));
        by_age.sort_unstable();
        let evict = |(_, key)| {
            let entry = (self.bytes > bytes).then(|| self.entries.remove(&key))??;
            self.bytes -= entry.bytes;
            Some(entry)
        };
        by_age.into_iter().map_while(evict).collect()
    }
}
