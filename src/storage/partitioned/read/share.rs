//! What running queries have in common: memory, and the cores.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Commons {
    bytes: AtomicUsize,
    /// Threads beyond each query's first.
    helpers: AtomicUsize,
}

/// One query's part, given back when it ends.
pub struct Share {
    commons: Arc<Commons>,
    bytes: AtomicUsize,
}

pub struct Core<'a>(&'a Commons);

impl Share {
    pub fn of(commons: Arc<Commons>) -> Self {
        Self { commons, bytes: AtomicUsize::new(0) }
    }

    /// Notes that the query has come to hold `bytes`, and gives what all hold.
    pub fn hold(&self, bytes: usize) -> usize {
        let growth = bytes.saturating_sub(self.bytes.fetch_max(bytes, Relaxed));
        self.commons.bytes.fetch_add(growth, Relaxed) + growth
    }

    pub fn spare_core(&self, cores: usize) -> Option<Core<'_>> {
        let one_more = |helpers| Some(helpers + 1).filter(|helpers| *helpers < cores);
        let taken = self.commons.helpers.fetch_update(Relaxed, Relaxed, one_more);
        taken.ok().map(|_| Core(&self.commons))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.commons.bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

impl Drop for Core<'_> {
    fn drop(&mut self) {
        self.0.helpers.fetch_sub(1, Relaxed);
    }
}
