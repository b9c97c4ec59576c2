//! Builds a store's status report.

use std::sync::atomic::Ordering::Relaxed;

use super::disk::files;
use super::retention::forecast;
use super::store::Store;
use crate::model::time::{self, Rfc3339};
use crate::model::{PerSignal, Signal};
use crate::storage::notice::{Notice, NoticeKind};
use crate::storage::{History, Status, WriteError};

impl Store {
    pub fn status(&self) -> Status {
        let Self { signals, context, .. } = self;
        // Check for pending work before measuring, so that a settled store's sizes are final.
        let settled = !signals.iter().any(|own| {
            own.has_work(context)
                || own.catalog.has_index_backlog()
                || own.rewriter.next_to_rebuild().is_some()
        }) && context.erasures.is_empty();
        let snapshots = PerSignal::from_fn(|signal| signals[signal].catalog.snapshot());
        let rows = |signal| snapshots[signal].iter().map(|p| u64::from(p.manifest.rows)).sum();
        let (now, extents) = (time::now(), self.extents());
        let policy = context.policy.at(now);
        let history = |signal: Signal| {
            let oldest = snapshots[signal].iter().next().map(|first| first.manifest.first_arrival);
            let partitions = snapshots[signal].iter().count();
            History { partitions, ..History::new(signal, oldest, extents[signal], &policy) }
        };
        let failure = |message: &String| Notice {
            kind: NoticeKind::BackgroundFailure,
            message: message.clone(),
            until: None,
        };
        let failures = Vec::from_iter(self.job_failures.lock().values().map(failure));
        let stale_rows = |signal| {
            let stale = snapshots[signal].iter().filter(|partition| partition.is_stale());
            stale.map(|partition| u64::from(partition.manifest.rows)).sum()
        };
        let damaged = snapshots.iter().flat_map(|snapshot| snapshot.damaged());
        let in_partitions = context.disk_bytes.iter().map(|bytes| bytes.load(Relaxed));
        let others = [context.dir.scratch(), context.dir.salvage()];
        Status {
            engine: context.identity.engine.name(),
            engine_version: context.database.version(),
            durability: context.options.durability,
            rows: PerSignal::from_fn(rows),
            disk_bytes: in_partitions.chain(others.iter().map(|dir| files::size_of(dir))).sum(),
            max_disk_bytes: policy.retention().total_bytes,
            free_disk_bytes: context.dir.free_bytes(),
            disk_reserve_bytes: Some(context.disk_reserve),
            disk_days_left: self.days_left(now),
            notices: [self.notices(), failures].concat(),
            history: PerSignal::from_fn(history),
            damaged: damaged.map(|damaged| damaged.report.clone()).collect(),
            scrubbed_at: self.scrubbed_at.lock().map(Rfc3339),
            rows_to_rebuild: PerSignal::from_fn(stale_rows),
            settled,
        }
    }

    /// The notices about retention and the disk.
    pub fn notices(&self) -> Vec<Notice> {
        let now = time::now();
        let mut notices = self.context.policy.at(now).notices(&self.extents());
        notices.extend(forecast::notice(self.days_left(now)));
        notices.extend(self.notices_of_cuts(now));
        notices
    }

    pub fn write_health(&self) -> Option<WriteError> {
        let failed = || {
            self.signals
                .iter()
                .find_map(|signal_store| signal_store.failure())
                .map(WriteError::from)
        };
        self.has_room().err().or_else(failed)
    }
}
