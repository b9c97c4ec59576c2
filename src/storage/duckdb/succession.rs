//! Starts a new instance now and then.
//!
//! An instance keeps something of each file that it has read, such as its footer, long after the
//! file is deleted, and no statement clears that. The old one ends when its last head is sealed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::pool::Pool;
use crate::storage::Fault;

/// A week's, for a server that is seldom busy. They leave about 6 MiB behind.
const HEADS_PER_INSTANCE: u64 = 512;

pub struct Succession {
    memory_bytes: usize,
    spill: PathBuf,
    /// With how many heads were opened in it and before it.
    current: Mutex<(Arc<Pool>, u64)>,
}

/// Each has a directory of its own, which it empties when it ends.
fn start(memory_bytes: usize, spill: &Path, heads: u64) -> Result<Arc<Pool>, Fault> {
    Pool::new(memory_bytes, &spill.join(heads.to_string())).map(Arc::new)
}

impl Succession {
    pub fn new(memory_bytes: usize, spill: &Path) -> Result<Self, Fault> {
        let current = Mutex::new((start(memory_bytes, spill, 0)?, 0));
        Ok(Self { memory_bytes, spill: spill.to_owned(), current })
    }

    pub fn current(&self) -> Arc<Pool> {
        self.current.lock().0.clone()
    }

    pub fn for_a_head(&self) -> Result<Arc<Pool>, Fault> {
        // DuckDB makes only the last part of the path. A full disk must still serve its heads.
        let _ = fs::create_dir(&self.spill);
        let (pool, heads) = &mut *self.current.lock();
        *heads += 1;
        if *heads % HEADS_PER_INSTANCE == 0 {
            *pool = start(self.memory_bytes, &self.spill, *heads)?;
        }
        Ok(pool.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_outlives_its_turn_only_while_a_head_uses_it() {
        let dir = tempfile::tempdir().unwrap();
        let succession = Succession::new(64 << 20, &dir.path().join("spill")).unwrap();
        let first = succession.for_a_head().unwrap();
        (1..HEADS_PER_INSTANCE).for_each(|_| drop(succession.for_a_head().unwrap()));
        assert!(!Arc::ptr_eq(&first, &succession.current()));

        // Twice its memory, so that it spills.
        let large = "CREATE TABLE t AS SELECT hash(range) FROM range(16_000_000)";
        first.connect().unwrap().execute_batch(large).unwrap();
        assert!(dir.path().join("spill/0").exists());
        drop(first);
        assert!(!dir.path().join("spill/0").exists());
    }
}
