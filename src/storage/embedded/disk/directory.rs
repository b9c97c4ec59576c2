//! A partition's directory: its size on disk, and its deletion once no query reads it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::files;

pub struct Directory {
    pub path: PathBuf,
    bytes: AtomicU64,
    /// The total size of the signal's directories. This one counts for as long as its files exist.
    signal_bytes: Arc<AtomicU64>,
    retired: AtomicBool,
    expired: AtomicBool,
    suspect: AtomicBool,
}

impl Directory {
    pub fn new(path: PathBuf, signal_bytes: Arc<AtomicU64>) -> Arc<Self> {
        let (bytes, retired, expired, suspect) = Default::default();
        let dir = Self { path, bytes, signal_bytes, retired, expired, suspect };
        dir.measure();
        Arc::new(dir)
    }

    /// The directory's size when it was last measured.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn measure(&self) {
        self.set_bytes(files::size_of(&self.path));
    }

    fn set_bytes(&self, bytes: u64) {
        self.signal_bytes.fetch_add(bytes.wrapping_sub(self.bytes.swap(bytes, Relaxed)), Relaxed);
    }

    /// Marks the directory for deletion when its last reader is done. Its replacement must be on
    /// disk already, so that the next start finishes a deletion that is cut short.
    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    /// Marks the directory for deletion, with no replacement.
    pub fn expire(&self) {
        self.expired.store(true, Relaxed);
        self.retire();
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    pub fn has_expired(&self) -> bool {
        self.expired.load(Relaxed)
    }

    /// Notes that a read of the directory failed.
    pub fn suspect(&self) {
        self.suspect.store(true, Relaxed);
    }

    pub fn is_suspect(&self) -> bool {
        self.suspect.load(Relaxed)
    }

    pub fn clear_suspicion(&self) {
        self.suspect.store(false, Relaxed);
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if *self.retired.get_mut()
            && let Err(error) = files::remove(&self.path)
        {
            // The files are still there, so they still count.
            return tracing::warn!("cannot delete a partition; the next start will: {error}");
        }
        self.set_bytes(0);
    }
}
