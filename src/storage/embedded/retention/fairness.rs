//! Chooses whose rows a cap takes, so that a service that floods loses its own history first.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::time::{self, DAY};
use crate::model::{Filter, Nanos, Selection, Signal, TimeRange};
use crate::storage::embedded::catalog::snapshot::Snapshot;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::store::{Cut, Store};
use crate::storage::notice::{Notice, NoticeKind};
use crate::storage::{Edit, StorageError};

/// The services that hold over a quarter of a signal, and at least three quarters as much as the
/// largest. Taking these together spares a partition a rewrite for each.
fn largest_services(snapshot: &Snapshot) -> Vec<Arc<str>> {
    let mut sizes = HashMap::<&Arc<str>, u64>::default();
    for (service, share) in snapshot.iter().flat_map(|it| it.manifest.services.iter()) {
        *sizes.entry(service).or_default() += share.bytes;
    }
    let (total, most) = (sizes.values().sum::<u64>(), sizes.values().copied().max().unwrap_or(0));
    sizes.retain(|service, bytes| !service.is_empty() && 4 * *bytes > total.max(3 * most));
    let mut largest = Vec::from_iter(sizes.into_keys().cloned());
    largest.sort_unstable();
    largest
}

/// The oldest sealed partition with rows of `services`, unless expiring the signal's oldest would
/// take no others' rows, or it is not known whose it would take.
fn to_thin(snapshot: &Snapshot, services: &[Arc<str>]) -> Option<Partition> {
    let has = |partition: &Partition, is_listed: bool| {
        partition.manifest.services.iter().any(|(name, _)| services.contains(name) == is_listed)
    };
    let mut sealed = snapshot.iter().filter(|partition| partition.is_sealed());
    has(snapshot.iter().next()?, false).then(|| sealed.find(|it| has(it, true)).cloned())?
}

impl Store {
    /// Frees some of a signal's space for a cap. Without `is_fair` it takes the oldest partition
    /// whoever's rows it holds, which is far quicker.
    pub(super) fn cut_history(&self, signal: Signal, is_fair: bool) -> Result<(), StorageError> {
        let (own, snapshot) = (&self.signals[signal], self.signals[signal].catalog.snapshot());
        let mut services = if is_fair { largest_services(&snapshot) } else { Vec::new() };
        let old = to_thin(&snapshot, &services);
        drop(snapshot);
        let filter =
            Filter::Or(services.iter().map(|it| Filter::service(it.to_string())).collect());
        let delete = Edit::Delete(Selection { signal, range: TimeRange::ALL, filter });
        let thinned = old.map(|old| own.rewriter.thin(&self.context, &old, &delete));
        if let Some(Err(error)) = &thinned {
            tracing::warn!("cannot delete only the largest services' rows for --max-disk: {error}");
        }
        if !matches!(thinned, Some(Ok(()))) {
            own.catalog.expire_oldest(&self.context, "for --max-disk", |_| true)?;
            services.clear();
        }
        self.cuts.lock()[signal] = Some(Cut { time: time::now(), services });
        Ok(())
    }

    /// A notice for each signal of which a cap has lately taken rows that retention would keep.
    pub fn notices_of_cuts(&self, now: Nanos) -> Vec<Notice> {
        let (cuts, ages) = (self.cuts.lock(), self.context.policy.retention().age);
        let notice = |signal: Signal| {
            let recent = |cut: &&Cut| now - cut.time < DAY && ages[signal].is_some();
            let Cut { services, .. } = cuts[signal].as_ref().filter(recent)?;
            let names = Vec::from_iter(services.iter().map(|name| format!("{name:.100?}")));
            let whose = match &names[..] {
                [] => String::new(),
                names => format!(" of {}, which sent the most,", names.join(" and ")),
            };
            let message = format!(
                "the oldest {}{whose} are being deleted before their time, to \
                 stay within --max-disk; raise that, or send less with an ingest rule",
                signal.rows_name()
            );
            Some(Notice { kind: NoticeKind::HistoryCutShort, message, until: None })
        };
        Signal::ALL.into_iter().filter_map(notice).collect()
    }
}
