//! Tests that rollups and the index give the same answers as the rows, and spare reading them.

use std::sync::atomic::{AtomicUsize, Ordering};

use rand::prelude::*;

use super::*;
use crate::model::text::Needle;
use crate::model::time::{DAY, HOUR, MINUTE};
use crate::model::{Aggregation, Field, Measure, MetricKind};
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{Loader, Read, Reader, Rows, Table, Writer};
use crate::storage::embedded::disk::manifest::{Manifest, partition_name};
use crate::storage::embedded::disk::sealed_files::SealedFiles;
use crate::storage::embedded::disk::sidecar::SIDECAR_FILE;
use crate::storage::embedded::jobs::job::{Job, JobRunner};
use crate::storage::embedded::read::SnapshotReader;

/// Counts the reads of sealed partitions' tables.
struct Counting<T>(T, Arc<AtomicUsize>);

impl Database for Counting<Box<dyn Database>> {
    fn version(&self) -> String {
        self.0.version()
    }

    fn head_file(&self) -> &'static str {
        self.0.head_file()
    }

    fn log_file(&self) -> &'static str {
        self.0.log_file()
    }

    fn open_head(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Writer>, StorageError> {
        self.0.open_head(dir, tables)
    }

    fn create_sealed(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Loader>, StorageError> {
        self.0.create_sealed(dir, tables)
    }

    fn open_sealed(&self, files: Arc<SealedFiles>) -> Arc<dyn Reader> {
        Arc::new(Counting(self.0.open_sealed(files), self.1.clone()))
    }
}

impl Reader for Counting<Arc<dyn Reader>> {
    fn read(&self, read: &Read) -> Result<Rows, StorageError> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.read(read)
    }
}

/// A sealed store of `writes`, and a count of the reads from it since.
fn sealed(
    path: &Path,
    signal: Signal,
    writes: &[[Batch; 1]],
) -> (Embedded, impl Fn() -> usize + use<>) {
    let reads = Arc::new(AtomicUsize::new(0));
    let engine = open_with(EngineKind::Sqlite, path, 16 << 10, |real| {
        Box::new(Counting(real, reads.clone()))
    });
    writes.iter().for_each(|batch| _ = engine.write(signal, batch).unwrap());
    engine.close().unwrap();
    reads.store(0, Ordering::Relaxed);
    (engine, move || reads.swap(0, Ordering::Relaxed))
}

/// Three up-down counters that report each minute for a day. Some reports arrive late,
/// and with `repeats` some arrive again.
pub fn counters(random: &mut SmallRng, repeats: bool) -> Vec<[Batch; 1]> {
    let source = Arc::new(Source::new(Attributes::default(), Default::default()));
    let stream = |id| {
        let mut descriptor = Descriptor { name: "requests".into(), ..Descriptor::default() };
        descriptor.metric.kind = MetricKind::Sum;
        let attributes = Attributes(format!(r#"{{"id":{id}}}"#));
        Arc::new(Stream::new(Signal::Metrics, source.clone(), &descriptor.into(), attributes))
    };
    let (streams, mut totals, mut reports) =
        (Arc::new(Vec::from_iter((0..3).map(stream))), [0.0; 3], Vec::new());
    for minute in 0..1440 {
        totals = totals.map(|total| {
            f64::from(random.random_range(0..9))
                + if random.random_ratio(1, 99) { 0.0 } else { total }
        });
        let late = if random.random_ratio(1, 30) { random.random_range(1..200) } else { 0 };
        reports.push((minute + late, DAY + minute * MINUTE, totals));
        if repeats && random.random_ratio(1, 200) {
            reports.push((
                minute + 150,
                DAY + minute * MINUTE + random.random_range(0..2),
                totals.map(|total| total + 1.0),
            ));
        }
    }
    reports.sort_by_key(|(arrival, ..)| *arrival);
    let request = |reports: &[(Nanos, Nanos, [f64; 3])]| {
        let mut batch = Batch { streams: streams.clone(), ..Batch::default() };
        for (_, time, totals) in reports {
            batch.time.extend([*time; 3]);
            batch.stream.extend(0..3);
            batch.start_time.extend([0; 3]);
            batch.value.extend(totals);
            batch.details.extend([""; 3]);
        }
        [batch]
    };
    reports.chunks(40).map(request).collect()
}

fn of_requests(range: TimeRange, step: Nanos) -> Aggregation {
    let filter = Filter::metrics(["requests".to_owned()]);
    let selection = Selection { signal: Signal::Metrics, range, filter };
    Aggregation::new(selection, Measure::Values).by([Field::Service]).every(step)
}

/// Each bucket's start, count, sum and maximum.
fn answer(
    engine: &Embedded,
    aggregation: &Aggregation,
    scan_only: bool,
) -> Vec<(Nanos, u64, f64, f64)> {
    let (options, deadline) =
        (Options { scan_only, ..engine.store.context.options.clone() }, Deadline::never());
    let query = SnapshotReader {
        options: &options,
        ..engine.query(aggregation.selection.signal, &deadline)
    };
    let cells = query.aggregate(aggregation).unwrap().into_values().flatten();
    cells.map(|(start, cell)| (start, cell.count, cell.values().sum, cell.values().max)).collect()
}

#[test]
fn rollups_of_late_and_interleaved_counters_equal_their_rows() {
    for seed in 0..3 {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(seed));
        let (engine, _) = sealed(dir.path(), Signal::Metrics, &counters(&mut random, true));
        for _ in 0..12 {
            let from = DAY - HOUR + random.random_range(0..20 * HOUR);
            let range = TimeRange { from, to: from + random.random_range(0..DAY) };
            let step = *[MINUTE, 7 * MINUTE, 15 * MINUTE, HOUR, DAY].choose(&mut random).unwrap();
            let aggregation = of_requests(range, step);
            let [from_rollups, scanned] =
                [false, true].map(|scan| answer(&engine, &aggregation, scan));
            assert_eq!(from_rollups, scanned, "seed {seed}: {range:?} by {step}");
        }
    }
}

#[test]
fn late_points_leave_values_to_the_rollups() {
    let dir = tempfile::tempdir().unwrap();
    let mut writes = counters(&mut SmallRng::seed_from_u64(1), false);
    // The stragglers at the end would make a partition of their own, too sparse for a rollup.
    writes.truncate(32);
    let (engine, reads) = sealed(dir.path(), Signal::Metrics, &writes);
    let aggregation = of_requests(TimeRange::ALL, HOUR);
    assert!(answer(&engine, &aggregation, false).len() > 20);
    assert_eq!(reads(), 0);
    answer(&engine, &aggregation, true);
    assert!(reads() > 0);
}

#[test]
fn trimming_the_caches_drops_what_was_kept_of_a_partition_and_changes_no_answer() {
    let dir = tempfile::tempdir().unwrap();
    let (engine, reads) = sealed(dir.path(), Signal::Logs, &[logs("a", 0..10)]);
    let ask = || (stored(&engine), reads());
    let (cold, warm) = (ask(), ask());
    assert!(warm.1 < cold.1);
    engine.trim_caches();
    assert_eq!([ask(), ask()], [cold, warm]);
}

#[test]
fn partitions_of_short_series_merge_and_keep_their_answers() {
    for &kind in ENGINES {
        let dir = tempfile::tempdir().unwrap();
        let engine = open_idle(kind, dir.path(), 16 << 10);
        let (signal_store, context) = (&engine.store.signals.points, &engine.store.context);
        for batch in counters(&mut SmallRng::seed_from_u64(2), true) {
            engine.write(Signal::Metrics, &batch).unwrap();
            signal_store.seal_one(context).unwrap();
        }
        let answers = |scan_only| {
            let range = TimeRange { from: DAY + 100 * MINUTE + 1, to: 2 * DAY - 100 * MINUTE };
            answer(&engine, &of_requests(range, HOUR), scan_only)
        };
        let (partitions, before) = (signal_store.catalog.snapshot().iter().count(), answers(true));
        while signal_store.has_work(context) {
            engine.store.seal_or_merge(Signal::Metrics).unwrap();
        }
        assert!(signal_store.catalog.snapshot().iter().count() <= partitions / 2);
        assert_eq!([answers(false), answers(true)], [before.clone(), before]);
    }
}

#[test]
fn a_search_finds_every_part_of_a_body_and_reads_little_else() {
    let (dir, mut random) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(5));
    let mut body = |_| {
        format!(
            "Order {:024x} for Éloïse{} shipped",
            random.random::<u128>() >> 32,
            random.random::<u8>()
        )
    };
    let writes = Vec::from_iter((0..8).map(|write| {
        let [batch] = logs("a", 100 * write..100 * write + 100);
        [Batch { body: (0..100).map(&mut body).collect(), ..batch }]
    }));
    let (engine, reads) = sealed(dir.path(), Signal::Logs, &writes);
    let search = |text: &str| {
        let mut scan = all_logs(Direction::Forward, 1000);
        scan.selection.filter = Filter::body_contains(Needle::new(text));
        engine.scan(&scan, &Deadline::never()).unwrap().rows.time
    };

    let letters = Vec::from_iter(writes[3][0].body.get(42).to_uppercase().chars());
    for length in [4, 9, 10, 11, 17] {
        for part in letters.windows(length).map(String::from_iter) {
            assert!(search(&part).contains(&342), "{part}");
        }
    }
    reads();
    assert_eq!(search(&String::from_iter(&letters[20..30])), [342]);
    assert_eq!(reads(), 1);
    assert!(search("cancelled").is_empty());
    assert_eq!(reads(), 0);
}

#[test]
fn a_heads_last_rows_are_read_from_memory_until_they_are_indexed() {
    for &kind in ENGINES {
        let dir = tempfile::tempdir().unwrap();
        // A segment has 128 rows.
        let (engine, deadline) = (open_idle(kind, dir.path(), 16 << 10), Deadline::never());
        engine.write(Signal::Logs, &logs("a", 0..140)).unwrap();
        let catalog = &engine.store.signals.logs.catalog;
        assert!(catalog.has_index_backlog() && stored(&engine).len() == 140);
        catalog.build_segment();
        let query = engine.query(Signal::Logs, &deadline);
        let head = query.snapshot.iter().next().unwrap();
        let in_memory = |positions| {
            let rows = head.read_unindexed(Columns::NONE, &[positions])?;
            Some((rows.time, rows.span_id.len()))
        };
        assert_eq!(in_memory(130..140), Some((Vec::from_iter(130..140), 0)));
        assert_eq!([in_memory(127..140), in_memory(128..141)], [None, None]);

        for more in [140..150, 150..280] {
            engine.write(Signal::Logs, &logs("b", more)).unwrap();
            catalog.build_segment();
            let page = query.scan(&all_logs(Direction::Backward, 5)).unwrap();
            assert_eq!(page.rows.time, [139, 138, 137, 136, 135]);
        }
        assert_eq!(in_memory(130..140), None);
    }
}

/// The stale data is that of other rows, so any use of it would give a wrong answer.
#[test]
fn stale_derived_data_is_ignored_until_it_is_rebuilt() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let with_body = |times, body: &str| {
        let [batch] = logs("a", times);
        [Batch { body: vec![body; batch.len()].into_iter().collect(), ..batch }]
    };
    drop(sealed(dir.path(), Signal::Logs, &[with_body(0..100, "apples")]));
    drop(sealed(other.path(), Signal::Logs, &[with_body(DAY..DAY + 100, "pears")]));
    let [partition, wrong] =
        [&dir, &other].map(|it| it.path().join("logs").join(partition_name(&(0..100), 0)));
    let (mut manifest, mut inventory) = Manifest::read(&partition).unwrap();
    std::fs::copy(wrong.join(SIDECAR_FILE), partition.join(SIDECAR_FILE)).unwrap();
    inventory
        .0
        .insert(SIDECAR_FILE.into(), Manifest::read(&wrong).unwrap().1.0[SIDECAR_FILE].clone());
    manifest.derived = serde_json::from_str(r#"{"index":0,"zones":0,"counts":0}"#).unwrap();
    manifest.write(inventory, &partition).unwrap();

    let reads = Arc::new(AtomicUsize::new(0));
    let counting = |real| -> Box<dyn Database> { Box::new(Counting(real, reads.clone())) };
    let engine =
        Embedded::without_jobs(context(EngineKind::Sqlite, dir.path(), 16 << 10, counting))
            .unwrap();
    // Gives the rows that each question finds, and whether it read any from the database.
    let ask = || {
        let (mut scan, deadline) = (all_logs(Direction::Forward, 1000), Deadline::never());
        scan.selection.range = TimeRange { from: 0, to: HOUR };
        reads.store(0, Ordering::Relaxed);
        let buckets =
            engine.aggregate(&Aggregation::new(scan.selection.clone(), Measure::Count), &deadline);
        let count = buckets.unwrap().values().flatten().map(|(_, cell)| cell.count as usize).sum();
        let counted = (count, reads.swap(0, Ordering::Relaxed) > 0);
        let found = ["apples", "pears"].map(|text| {
            scan.selection.filter = Filter::body_contains(Needle::new(text));
            let rows = engine.scan(&scan, &deadline).unwrap().rows.len();
            (rows, reads.swap(0, Ordering::Relaxed) > 0)
        });
        (counted, found, engine.status().rows_to_rebuild.logs)
    };
    assert_eq!(ask(), ((100, true), [(100, true), (0, true)], 100));
    JobRunner::new(engine.store.clone()).run(Job::Rebuild(Signal::Logs));
    assert_eq!(ask(), ((100, false), [(100, true), (0, false)], 0));
}
