//! A DuckDB instance, and the connections to it that readers share.
//!
//! Its main database is in memory and holds nothing, because a failed write invalidates only an
//! attached file, where it would take down a main one. A failed sync can still take down the whole
//! instance, which is then replaced.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use duckdb::{Config, Connection};
use parking_lot::Mutex;

use super::path_text;
use crate::storage::StorageError;

pub struct Pool {
    memory_bytes: usize,
    spill: String,
    instance: Mutex<Instance>,
    /// Declared last, so that it is dropped after the instance has ended.
    successor: Successor,
}

/// Restarts DuckDB's allocator thread when dropped. The end of any instance stops that thread for
/// the whole process.
#[derive(Default)]
struct Successor(OnceLock<Arc<Pool>>);

impl Drop for Successor {
    fn drop(&mut self) {
        let Some(pool) = self.0.get() else { return };
        let sql = "SET allocator_background_threads = true";
        if let Err(error) = pool.with(|connection| Ok(connection.execute_batch(sql)?)) {
            tracing::warn!("DuckDB may keep memory that it has freed: {error}");
        }
    }
}

struct Instance {
    root: Connection,
    idle: Vec<Connection>,
    generation: u64,
}

fn open(memory_bytes: usize, spill: &str) -> Result<Connection, StorageError> {
    let settings = [
        // Each call runs on its caller's thread. Queries and sealing bring their own.
        ("threads", "1"),
        ("async_threads", "0"),
        // DuckDB's buffers have their own allocator, which would otherwise keep them when idle.
        ("allocator_background_threads", "true"),
        ("memory_limit", &format!("{memory_bytes}B")),
        ("temp_directory", spill),
        ("autoinstall_known_extensions", "false"),
        ("autoload_known_extensions", "false"),
        ("allow_community_extensions", "false"),
        // No extension can be installed from a local file either.
        ("extension_directory", "/dev/null"),
        // A checkpoint stalls a commit for up to a second, and sealing makes it pointless.
        ("checkpoint_threshold", "1TB"),
        ("enable_external_file_cache", "false"),
        // Trace ids come back as 16 bytes, not as text.
        ("arrow_lossless_conversion", "true"),
    ]
    .into_iter()
    .try_fold(Config::default(), |config, (key, value)| config.with(key, value))?;
    let root = Connection::open_in_memory_with_flags(settings)?;
    root.execute_batch("PRAGMA disable_checkpoint_on_shutdown")?;
    // Local files only, and no extension even if a statement should ask for one.
    root.execute_batch(
        "SET allowed_directories = ['/']; SET enable_external_access = false;
         SET allowed_configs = ['allocator_background_threads', 'enable_optimizer'];
         SET lock_configuration = true",
    )?;
    Ok(root)
}

impl Pool {
    pub fn new(memory_bytes: usize, spill: &Path) -> Result<Self, StorageError> {
        let spill = path_text(spill)?.to_owned();
        let root = open(memory_bytes, &spill)?;
        let instance = Mutex::new(Instance { root, idle: Vec::new(), generation: 0 });
        Ok(Self { memory_bytes, spill, instance, successor: Successor::default() })
    }

    pub fn hand_over_to(&self, successor: &Arc<Self>) {
        self.successor.0.get_or_init(|| successor.clone());
    }

    /// Counts the instances that were replaced. A new one has nothing attached.
    pub fn generation(&self) -> u64 {
        self.instance.lock().generation
    }

    /// Opens a new connection, and first replaces the instance if it has been invalidated.
    pub fn connect(&self) -> Result<Connection, StorageError> {
        self.revive()?;
        Ok(self.instance.lock().root.try_clone()?)
    }

    fn revive(&self) -> Result<(), StorageError> {
        let mut instance = self.instance.lock();
        let probe = instance.root.execute_batch("SELECT 1");
        // DuckDB's errors can be told apart only by their text.
        if probe.is_err_and(|error| error.to_string().contains("invalidated")) {
            tracing::warn!("DuckDB stopped after an error, and is started again");
            let root = open(self.memory_bytes, &self.spill)?;
            *instance = Instance { root, idle: Vec::new(), generation: instance.generation + 1 };
        }
        Ok(())
    }

    pub fn with<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        let (idle, generation) = {
            let mut instance = self.instance.lock();
            (instance.idle.pop(), instance.generation)
        };
        let connection = idle.map_or_else(|| self.connect(), Ok)?;
        let result = work(&connection).inspect_err(|_| drop(self.revive()))?;
        let mut instance = self.instance.lock();
        if instance.generation == generation {
            instance.idle.push(connection);
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_statement_can_install_or_load_an_extension() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("local.duckdb_extension");
        std::fs::write(&file, [0; 1024]).unwrap();
        let connection = Pool::new(64 << 20, dir.path()).unwrap().connect().unwrap();
        let refusal = |sql: &str| connection.execute_batch(sql).unwrap_err().to_string();
        for (verb, cause) in [("INSTALL", "/dev/null"), ("LOAD", "disabled")] {
            let refusal = refusal(&format!("{verb} '{}'", file.display()));
            assert!(refusal.contains(cause), "{verb}: {refusal}");
        }
        assert!(refusal("SET autoload_known_extensions = true").contains("locked"));
    }
}
