//! Brings a signal's directory back into order after a crash, and opens its heads with as much of
//! their logs as is sound.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use super::head::Head;
use crate::failpoint::failpoint;
use crate::model::{RowId, Signal};
use crate::storage::StorageError;
use crate::storage::embedded::catalog::Catalog;
use crate::storage::embedded::catalog::quarantine::Quarantined;
use crate::storage::embedded::catalog::snapshot::Snapshot;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::acknowledged::Acknowledged;
use crate::storage::embedded::disk::files::{self, At};
use crate::storage::embedded::disk::listing::{self, ListedPartition, Listing};
use crate::storage::embedded::disk::manifest::partition_name;
use crate::storage::embedded::disk::marker;
use crate::storage::embedded::partition::Partition;

/// How long the copy of a damaged log is kept.
const SALVAGE_KEPT: Duration = Duration::from_secs(7 * 86_400);

pub struct Recovered {
    pub head: Head,
    /// The acknowledged rows that this recovery found missing, and the cause.
    pub loss: Option<(ListedPartition, StorageError)>,
}

/// Finishes what a crash cut short, and opens the heads. A damaged partition is quarantined, and
/// stops nothing.
pub fn recover_signal(
    context: &Context,
    signal: Signal,
) -> Result<(Catalog, Vec<Head>), StorageError> {
    let Listing { start, entries, leftovers } = Listing::read(&context.dir, signal)?;
    let (mut snapshot, mut heads) = (Snapshot::starting_at(start), Vec::new());
    let unopened = |ListedPartition { path, ids, .. }, cause| {
        Quarantined::unopened(context, signal, (ids, path), &cause)
    };
    for entry in entries {
        failpoint("recovering");
        let opened = match entry.is_head {
            true => recover_head(context, signal, &entry).map(|Recovered { head, loss }| {
                loss.into_iter()
                    .for_each(|(lost, cause)| snapshot.put_quarantined(unopened(lost, cause)));
                let partition = head.partition.clone();
                heads.extend((partition.manifest.rows > 0).then_some(head));
                partition
            }),
            false => Partition::open_sealed(context, signal, entry.path.clone()),
        };
        match opened {
            Ok(empty) if empty.manifest.row_ids().is_empty() => empty.dir.retire(),
            Ok(partition) => snapshot.put(partition),
            Err(cause) => snapshot.put_quarantined(unopened(entry, cause)),
        }
    }
    // Sync before deleting leftovers: after a kill, the name that replaced them may be only in the
    // page cache.
    files::sync(&context.dir.of(signal))?;
    for ListedPartition { path, ids, .. } in leftovers {
        // Keep a leftover whose replacement is damaged, as it is the better copy.
        if !snapshot.damaged().iter().any(|damaged| damaged.ids.contains(&ids.start)) {
            files::remove(&path)?;
        }
    }
    Ok((Catalog::new(signal, snapshot), heads))
}

/// Opens a head that was marked ready. If its log is damaged, a copy of the log stays in the
/// salvage directory.
pub fn recover_head(
    context: &Context,
    signal: Signal,
    entry: &ListedPartition,
) -> Result<Recovered, StorageError> {
    let (dir, name) = (&entry.path, context.database.head_file());
    // Left to itself, a database would make a lost file anew, and discard the log beside it.
    if fs::metadata(dir.join(name)).at(Path::new(name))?.len() == 0 {
        return Err(StorageError::corruption(format!("{name} is empty")));
    }
    let log = dir.join(context.database.log_file());
    let copy = context.dir.salvage().join(format!("{}-{:020}.wal", signal.name(), entry.ids.start));
    // Copy the log before opening it, as both databases cut off what they cannot read. A failed
    // copy is no error, so that a full disk still serves its heads.
    let is_copied = !copy.exists() && copy_log(&log, &copy).is_ok();
    // A kill may have come before the last commit's sync, and a retry of that is now acknowledged.
    let _ = files::sync(&log);

    let open = || Head::open(context, signal, dir.clone(), entry.ids.start);
    let (mut opened, mut is_cut) = (open(), false);
    if let Some(bytes) = opened.as_ref().err().and_then(|it| context.database.sound_log_bytes(it)) {
        File::options().write(true).open(&log).and_then(|log| log.set_len(bytes)).at(&log)?;
        (opened, is_cut) = (open(), true);
    }
    let (head, acknowledged) = (opened?, Acknowledged::read(dir));
    let (rows, label) = (head.partition.manifest.rows, listing::label(signal, dir));
    let kept = if copy.exists() {
        format!("; a copy of the log is in {}", copy.display())
    } else {
        String::new()
    };
    let mut loss = None;
    if rows < acknowledged {
        let cause = StorageError::new(format!(
            "{label} was damaged, and has lost the last {} of its {acknowledged} acknowledged {}{kept}",
            acknowledged - rows,
            signal.rows_name()
        ));
        // A head with no readable row keeps all of its files as they are.
        if rows == 0 {
            return Err(cause);
        }
        let end = entry.ids.start + RowId::from(acknowledged);
        loss = record_loss(context, &head, end, &cause)?.map(|entry| (entry, cause));
    } else if is_cut {
        tracing::warn!("the log of {label} ended in a torn commit, which is dropped{kept}");
    } else if is_copied {
        files::remove_file(&copy)?;
    }
    Ok(Recovered { head, loss })
}

fn copy_log(log: &Path, copy: &Path) -> std::io::Result<()> {
    fs::metadata(log)?;
    copy.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(log, copy).map(drop).inspect_err(|_| drop(fs::remove_file(copy)))
}

/// Records the rows from the head's end to `end` as a quarantined partition, unless an earlier
/// start has. The loss is then reported and expires like any other, and no later row reuses ids
/// that a replica may have.
fn record_loss(
    context: &Context,
    head: &Head,
    end: RowId,
    cause: &StorageError,
) -> Result<Option<ListedPartition>, StorageError> {
    let manifest = &head.partition.manifest;
    let ids = manifest.row_ids().end..end;
    let path = context.dir.of(head.partition.signal).join(partition_name(&ids, 0));
    if path.exists() {
        return Ok(None);
    }
    let temporary = context.dir.scratch().join("loss");
    fs::create_dir_all(&temporary).and_then(|()| marker::mark(&temporary, cause)).at(&temporary)?;
    // The files' modification times tell when the lost rows arrived: after the last sound commit.
    let since = UNIX_EPOCH + Duration::from_nanos(manifest.last_arrival.max(0) as u64);
    let marker = temporary.join(marker::FILE_NAME);
    File::open(&marker).and_then(|file| file.set_modified(since)).at(&marker)?;
    files::sync_all_in(&temporary)?;
    files::commit_rename(&temporary, &path)?;
    Ok(Some(ListedPartition { path, ids, generation: 0, is_head: false }))
}

/// Deletes the copies of damaged files whose names start with `prefix`.
pub fn remove_salvage_of(context: &Context, prefix: &str) -> Result<(), StorageError> {
    let copies = files::list(&context.dir.salvage()).unwrap_or_default();
    let is_meant = |path: &&std::path::PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
    };
    copies.iter().filter(is_meant).try_for_each(|path| files::remove_file(path))
}

/// Deletes the copies of logs that were made over a week ago.
pub fn remove_old_salvage(context: &Context) -> Result<(), StorageError> {
    let is_old = |path: &&std::path::PathBuf| {
        let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > SALVAGE_KEPT))
    };
    let copies = files::list(&context.dir.salvage()).unwrap_or_default();
    copies.iter().filter(is_old).try_for_each(|path| files::remove_file(path))
}
