//! Verifies a store that no server has open, and rebuilds what can be worked out from its rows.

use std::fs::{self, File};

use crate::model::Signal;
use crate::storage::embedded::catalog::snapshot::Snapshot;
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::files::{self, At};
use crate::storage::embedded::disk::inventory::{CHECKSUMS_FILE, Depth, Inventory};
use crate::storage::embedded::disk::listing::{self, HEAD_IDS, ListedPartition, Listing};
use crate::storage::embedded::disk::manifest::{self, Manifest};
use crate::storage::embedded::disk::marker;
use crate::storage::embedded::disk::settings::{self, SettingsFile};
use crate::storage::embedded::disk::sidecar::SIDECAR_FILE;
use crate::storage::embedded::index::bloom::FILE_NAME as BLOOM_FILE;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::tables::{self, MetadataRows};
use crate::storage::embedded::write::bloom;
use crate::storage::embedded::write::derive::{DERIVED_FILES, derive_again};
use crate::storage::embedded::write::recovery::{self, Recovered};
use crate::storage::versions::Versions;
use crate::storage::{Finding, SettingsStore, StorageError, Verdict};

/// Hands `report` a finding for each partition, and for each gap between two, and for damaged
/// settings.
pub fn check(
    context: &Context,
    repair: bool,
    report: &mut dyn FnMut(Finding),
) -> Result<(), StorageError> {
    if let Err(cause) = context.dir.settings().verify() {
        let verdict = if repair { salvage_settings(context)? } else { Verdict::Lost(cause) };
        report(Finding { partition: settings::FILE_NAME.into(), verdict });
    }
    for signal in Signal::ALL {
        let Listing { start, entries, .. } = Listing::read(&context.dir, signal)?;
        let (mut expected, mut earlier) = (start, Snapshot::starting_at(start));
        for entry in entries {
            let partition = listing::label(signal, &entry.path);
            // Ids jump to a multiple of `HEAD_IDS` after a head that could not be read.
            if entry.ids.start > expected && !entry.ids.start.is_multiple_of(HEAD_IDS) {
                let verdict = Verdict::GapBefore { missing_rows: entry.ids.start - expected };
                report(Finding { partition: partition.clone(), verdict });
            }
            let verdict = match entry.is_head {
                true => check_head(context, signal, &entry),
                false => check_sealed(context, signal, &entry, &earlier, repair)?,
            };
            if let Ok(sealed) = Partition::open_sealed(context, signal, entry.path) {
                earlier.put(sealed);
            }
            expected = match verdict {
                Verdict::Sound { rows } if entry.is_head => entry.ids.start + rows,
                _ => entry.ids.end,
            };
            report(Finding { partition, verdict });
        }
    }
    Ok(())
}

/// Replaces damaged settings by those that are sound, and keeps the old file in `salvage/`.
fn salvage_settings(context: &Context) -> Result<Verdict, StorageError> {
    let (dir, damaged) = (&context.dir, context.dir.settings());
    let (sound, new) = (damaged.sound_documents(), SettingsFile::in_dir(&dir.scratch()));
    dir.prepare()?;
    File::create(new.path()).at(new.path())?;
    <dyn SettingsStore>::fill(&new, &sound)?;
    fs::create_dir_all(dir.salvage()).at(&dir.salvage())?;
    fs::copy(damaged.path(), dir.salvage().join(settings::FILE_NAME)).at(&dir.salvage())?;
    files::commit_rename(new.path(), damaged.path())?;
    Ok(Verdict::Salvaged { documents: sound.len() })
}

/// Checks a head by opening it, which replays its log and reads every row.
fn check_head(context: &Context, signal: Signal, entry: &ListedPartition) -> Verdict {
    match recovery::recover_head(context, signal, entry) {
        Ok(Recovered { head, loss: None }) => {
            Verdict::Sound { rows: head.partition.manifest.rows.into() }
        }
        Ok(Recovered { loss: Some((_, cause)), .. }) | Err(cause) => Verdict::Lost(cause),
    }
}

fn check_sealed(
    context: &Context,
    signal: Signal,
    entry: &ListedPartition,
    earlier: &Snapshot,
    repair: bool,
) -> Result<Verdict, StorageError> {
    let dir = &entry.path;
    let corruptions = match Manifest::read(dir) {
        Ok((_, files)) => Ok(files.corruptions(dir, Depth::Contents)?),
        Err(cause) => Err(cause),
    };
    let in_rows = corruptions
        .iter()
        .flatten()
        .find(|corruption| !DERIVED_FILES.contains(&&*corruption.file))
        .map(StorageError::new);
    let in_derived = corruptions
        .map_or_else(Some, |corruptions| corruptions.first().map(StorageError::corruption));
    let unverified = Partition::unverified(context, signal, entry);
    let verdict = match in_rows.map_or_else(|| unverified.count_rows(), Err) {
        Err(cause) => Verdict::Lost(marker::marked(dir).unwrap_or(cause)),
        Ok(()) => match in_derived.or_else(|| marker::marked(dir)) {
            None => Verdict::Sound { rows: unverified.manifest.rows.into() },
            Some(cause) if !repair => Verdict::Repairable(cause),
            Some(cause) => match rebuild(context, unverified, earlier) {
                Ok(()) => Verdict::Repaired(cause),
                // The disk may be full, which is no reason to give the partition up.
                Err(error) => Verdict::Repairable(StorageError::new(format!(
                    "{cause}; repair failed: {error}"
                ))),
            },
        },
    };
    if let (Verdict::Lost(cause), true, None) = (&verdict, repair, marker::marked(dir)) {
        marker::mark(dir, cause).at(dir)?;
    }
    Ok(verdict)
}

/// Writes the derived data and the manifest again. If that is cut short, the partition can be
/// repaired again.
fn rebuild(
    context: &Context,
    mut partition: Partition,
    earlier: &Snapshot,
) -> Result<(), StorageError> {
    let (dir, streams) = (partition.dir.path.clone(), partition.streams()?);
    let stream_bytes = Dictionary::of(&streams, &mut MetadataRows::default()).bytes;
    let mut manifest = Manifest { bytes: stream_bytes, stream_bytes, ..partition.manifest.clone() };
    manifest.set_arrivals(&tables::read_commits(&*partition.reader)?);
    for piece in partition.pieces(streams) {
        let piece = piece?;
        manifest.times.add_times(&piece.time);
        manifest.bytes += piece.bytes() - size_of_val(&piece.id[..]);
    }
    // The rows stay as they are. If it is lost by which rules they were inferred, a server rebuilds.
    let stored = Manifest::read(&dir).map(|(stored, _)| stored.derived).unwrap_or_default();
    let derived = Versions::current(partition.signal).with_inference_of(&stored);
    partition.manifest = Manifest { derived, ..manifest };

    let temporary = context.dir.scratch().join("repair");
    fs::create_dir_all(context.dir.scratch()).at(&temporary)?;
    files::create_empty(&temporary)?;
    derive_again(&partition)?.write(&temporary, &mut partition.manifest)?;
    let members = bloom::due(earlier, partition.manifest.first_row);
    partition.manifest.bloom_filter = bloom::write(context, &temporary, &members);
    let replaced = [&DERIVED_FILES[..], &[manifest::FILE_NAME, marker::FILE_NAME]].concat();
    let mut all = files::list(&dir)?;
    all.retain(|path| !replaced.iter().any(|name| path.ends_with(name)));
    all.extend(files::list(&temporary)?);
    partition.manifest.write(Inventory::record(all, &temporary)?, &temporary)?;
    files::sync_all_in(&temporary)?;
    // The filter goes first, as a manifest would misread any Bloom filter but its own.
    files::remove_file(&dir.join(BLOOM_FILE)).and_then(|()| files::sync(&dir))?;
    let names = [SIDECAR_FILE, CHECKSUMS_FILE, manifest::FILE_NAME].into_iter();
    for name in names.chain(partition.manifest.bloom_filter.as_ref().map(|_| BLOOM_FILE)) {
        files::commit_rename(&temporary.join(name), &dir.join(name))?;
    }
    files::remove_file(&dir.join(marker::FILE_NAME))?;
    files::sync(&dir).and_then(|()| files::remove(&temporary))
}
