//! The settings and shared resources that every part of a store needs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::backend::database::{BLOCK_ROWS_MAX, Database};
use super::disk::cache::Cache;
use super::disk::data_dir::DataDir;
use super::disk::directory::Directory;
use super::erasures::Erasures;
use crate::model::{PerSignal, Signal};
use crate::storage::memory::MemoryPool;
use crate::storage::retention::PolicyRecord;
use crate::storage::{Identity, Options};

/// The largest default reserve. Other users of a large disk do not need a whole tenth.
const DEFAULT_RESERVE_MAX: u64 = 16 << 30;

/// The reserve of a file system that others may share: a tenth of it, and enough to seal each head.
fn default_reserve(file_system_bytes: u64, partition_bytes: usize) -> u64 {
    (file_system_bytes / 10).min(DEFAULT_RESERVE_MAX).max(4 * partition_bytes as u64)
}

/// The options, database, cache and disk accounts of one open store.
pub struct Context {
    pub identity: Identity,
    pub database: Box<dyn Database>,
    pub options: Options,
    pub policy: PolicyRecord,
    pub erasures: Erasures,
    pub disk_reserve: u64,
    pub block_rows: u32,
    pub cache: Arc<Cache>,
    pub queries: Arc<MemoryPool>,
    /// The disk space that each signal's partitions take, including those that wait to be deleted.
    pub disk_bytes: PerSignal<Arc<AtomicU64>>,
    pub dir: DataDir,
}

impl Context {
    pub fn new(
        dir: DataDir,
        identity: Identity,
        database: Box<dyn Database>,
        options: &Options,
    ) -> Self {
        Self {
            identity,
            database,
            options: options.clone(),
            policy: PolicyRecord::new(&options.retention),
            erasures: Erasures::of(&dir.settings()),
            disk_reserve: options.disk_reserve.unwrap_or_else(|| {
                default_reserve(dir.file_system_bytes(), options.partition_bytes)
            }),
            // Even a tiny partition gets several blocks.
            block_rows: (options.partition_bytes / 512).clamp(8, BLOCK_ROWS_MAX as usize) as u32,
            cache: Arc::new(Cache::new(options.cache_bytes)),
            queries: MemoryPool::new(options.query_bytes),
            disk_bytes: PerSignal::default(),
            dir,
        }
    }

    /// Tracks the size of a partition's directory, and deletes it once it is retired and unread.
    pub fn directory(&self, signal: Signal, path: PathBuf) -> Arc<Directory> {
        Directory::new(path, self.disk_bytes[signal].clone())
    }

    /// The size at which a signal's head is full.
    pub fn partition_bytes(&self, signal: Signal) -> usize {
        let under_caps = self.policy.retention().partition_bytes_max(signal);
        (self.options.partition_bytes as u64).min(under_caps) as usize
    }
}
