//! Tests that Bloom filters spare index probes, and never hide a row.

use std::path::PathBuf;

use super::*;
use crate::storage::embedded::index::bloom::MEMBERS;

const PARTITION_BYTES: usize = 8 << 10;

fn trace_id(number: usize) -> TraceId {
    TraceId([number as u8 + 1; 16])
}

/// Leaves a sealed partition for each of `numbers`, whose logs have it as their time and trace.
fn write_partitions(engine: &Embedded, numbers: impl IntoIterator<Item = usize>) {
    for number in numbers {
        let [batch] = logs("a", [number as Nanos; 12]);
        let trace_id = vec![trace_id(number); 12];
        engine.write(Signal::Logs, &[Batch { trace_id, ..batch }]).unwrap();
        engine.close().unwrap();
    }
}

fn finds(engine: &Embedded, number: usize) -> bool {
    let mut scan = all_logs(Direction::Forward, 100);
    scan.selection.filter = Filter::trace_ids(&[trace_id(number)]);
    engine.scan(&scan, &Deadline::never()).is_ok_and(|page| page.rows.time == [number as Nanos; 12])
}

fn files(engine: &Embedded, name: &str) -> Vec<PathBuf> {
    engine.store.signals.logs.catalog.snapshot().iter().map(|one| one.dir.path.join(name)).collect()
}

/// Blanks a file but keeps its size, which a start would check.
fn blank(path: &Path) {
    std::fs::write(path, vec![0; path.metadata().unwrap().len() as usize]).unwrap();
}

fn holders(engine: &Embedded) -> Vec<usize> {
    let files = files(engine, "sieve.bin");
    (0..files.len()).filter(|index| files[*index].exists()).collect()
}

#[test]
fn a_search_asks_only_the_indexes_that_a_bloom_filter_names() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), PARTITION_BYTES);
    write_partitions(&engine, 0..=2 * MEMBERS);
    assert_eq!(holders(&engine), [MEMBERS, 2 * MEMBERS]);
    assert!((0..=2 * MEMBERS).all(|number| finds(&engine, number)));

    let indexes = files(&engine, "derived.bin");
    drop(engine);
    for member in (0..2 * MEMBERS).filter(|member| *member != 5) {
        blank(&indexes[member]);
    }
    let engine = open_idle(EngineKind::Sqlite, dir.path(), PARTITION_BYTES);
    assert!(finds(&engine, 5));
    assert!(engine.status().damaged.is_empty());
    assert!(!finds(&engine, 6));
}

#[test]
fn a_damaged_bloom_filter_hides_no_row_and_a_repair_rebuilds_it() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), PARTITION_BYTES);
    write_partitions(&engine, 0..=MEMBERS);
    let bloom_filter = files(&engine, "sieve.bin").remove(MEMBERS);
    let written = std::fs::read(&bloom_filter).unwrap();
    blank(&bloom_filter);
    assert!((0..=MEMBERS).all(|number| finds(&engine, number)));

    let options = engine.store.context.options.clone();
    drop(engine);
    crate::storage::check(&options, true, &mut drop).unwrap();
    assert_eq!(std::fs::read(&bloom_filter).unwrap(), written);
}

#[test]
fn merging_a_bloom_filters_members_or_its_holder_hides_no_row() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), PARTITION_BYTES);
    let (signal_store, context, count) =
        (&engine.store.signals.logs, &engine.store.context, 2 * MEMBERS + 3);
    write_partitions(&engine, 0..count);
    while signal_store.has_work(context) {
        engine.store.seal_or_merge(Signal::Logs).unwrap();
        assert!((0..count).all(|number| finds(&engine, number)));
    }
    assert!(signal_store.catalog.snapshot().iter().count() < MEMBERS);
}

#[test]
fn a_damaged_member_holds_up_no_sealing() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), PARTITION_BYTES);
    write_partitions(&engine, 0..MEMBERS);
    std::fs::write(&files(&engine, "derived.bin")[0], "damaged").unwrap();
    write_partitions(&engine, MEMBERS..MEMBERS + 2);
    assert_eq!(holders(&engine), [MEMBERS + 1]);
}

/// A repair may index other terms than the old Bloom filter knows.
#[test]
fn a_member_whose_index_is_rebuilt_leaves_its_bloom_filter() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), PARTITION_BYTES);
    // These have too many words for the index of so small a partition.
    let [batch] = logs("a", [0; 12]);
    let letter = |at: usize| char::from(b'a' + (at * at % 1009 % 26) as u8);
    let wordy = |row: usize| String::from_iter((40 * row..40 * row + 40).map(letter));
    let (body, trace_id) = ((0..12).map(wordy).collect(), vec![trace_id(0); 12]);
    engine.write(Signal::Logs, &[Batch { body, trace_id, ..batch }]).unwrap();
    engine.close().unwrap();
    write_partitions(&engine, 1..=MEMBERS);
    let is_member = |engine: &Embedded| {
        let snapshot = engine.store.signals.logs.catalog.snapshot();
        let (first, holder) = (snapshot.iter().next().unwrap(), snapshot.iter().last().unwrap());
        holder.manifest.bloom_filter.as_ref().unwrap().members.first().map(String::as_str)
            == first.sidecar_checksum()
    };
    assert!(is_member(&engine));

    std::fs::remove_file(&files(&engine, "derived.bin")[0]).unwrap();
    let options = Options { partition_bytes: 64 << 20, ..engine.store.context.options.clone() };
    drop(engine);
    crate::storage::check(&options, true, &mut drop).unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), PARTITION_BYTES);
    assert!(!is_member(&engine) && finds(&engine, 0));
}
