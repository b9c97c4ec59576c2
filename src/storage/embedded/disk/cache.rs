//! The cache of what queries have decoded from sealed partitions. It never holds an answer.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync;

use crate::storage::StorageError;

/// A partition's serial number, and the name and the number of one of its parts.
type Key = (u64, &'static str, u32);
/// A decoded part, and its size in bytes.
type Value = (Arc<dyn Any + Send + Sync>, usize);

/// A cache that is bounded by bytes. It has one shard, as a single dictionary may take much of the
/// budget.
pub struct Cache(Mutex<unsync::Cache<Key, Value, BySize>>);

struct BySize;

impl Weighter<Key, Value> for BySize {
    fn weight(&self, _: &Key, (_, bytes): &Value) -> u64 {
        *bytes as u64 + 128
    }
}

impl Cache {
    pub fn new(bytes_max: usize) -> Self {
        Self(Mutex::new(unsync::Cache::with_weighter(bytes_max >> 14, bytes_max as u64, BySize)))
    }

    /// Gives the value for `key`. `load` gives it with its size, and runs unlocked, so two queries
    /// may both run it.
    pub fn get<T: Any + Send + Sync>(
        &self,
        key: Key,
        load: impl FnOnce() -> Result<(T, usize), StorageError>,
    ) -> Result<Arc<T>, StorageError> {
        let cached = self.0.lock().get(&key).map(|(value, _)| value.clone());
        if let Some(Ok(value)) = cached.map(Arc::downcast) {
            return Ok(value);
        }
        let (value, bytes) = load().map(|(value, bytes)| (Arc::new(value), bytes))?;
        self.0.lock().insert(key, (value.clone(), bytes));
        Ok(value)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
