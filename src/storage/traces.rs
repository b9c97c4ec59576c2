//! Collects whole traces, on any engine that can gather rows.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{ReadError, Share};
use crate::model::{Batch, Filter, Selection, Signal, TimeRange, TraceId};

type Result<T> = std::result::Result<T, ReadError>;

/// The spans of these traces, of those that `gather` hands to its sink.
pub fn collect(
    ids: &[TraceId],
    share: &Share,
    gather: impl FnOnce(&Selection, &(dyn Fn(Batch) -> Result<()> + Sync)) -> Result<()>,
) -> Result<Batch> {
    let (signal, filter) = (Signal::Traces, Filter::trace_ids(ids));
    let (found, bytes) = (Mutex::new(Vec::new()), AtomicUsize::new(0));
    gather(&Selection { signal, range: TimeRange::ALL, filter }, &|batch| {
        // Without the rest of its partition's streams.
        let batch = Batch::concat([&batch]);
        let more = batch.expanded_bytes();
        found.lock().push(batch);
        share.hold(bytes.fetch_add(more, Ordering::Relaxed) + more)
    })?;
    let mut found = found.into_inner();
    found.sort_by_key(|batch| batch.id.first().copied());
    Ok(Batch::concat(&found))
}
