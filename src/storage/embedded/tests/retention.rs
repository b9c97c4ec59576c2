//! Expiry beside queries, merges and crashes.

use std::ops::ControlFlow;

use rand::prelude::*;

use super::*;
use crate::model::PerSignal;
use crate::model::time::{self, HOUR};
use crate::storage::WriteError;
use crate::storage::embedded::write::seal;

/// A partition each for `a1`, `b2` and `c3`.
fn three_partitions(kind: EngineKind, path: &Path) -> Embedded {
    let engine = open_idle(kind, path, 1 << 20);
    for (name, time) in [("a", 1), ("b", 2), ("c", 3)] {
        engine.write(Signal::Logs, &logs(name, [time])).unwrap();
        engine.close().unwrap();
    }
    engine
}

fn expire_oldest(engine: &Embedded) {
    let catalog = &engine.store.signals.logs.catalog;
    assert!(catalog.expire_oldest(&engine.store.context, "to test", |_| true).unwrap());
}

fn directories(path: &Path) -> usize {
    std::fs::read_dir(path.join("logs")).unwrap().flatten().filter(|it| it.path().is_dir()).count()
}

#[test]
fn a_running_query_keeps_what_expires_and_that_still_counts() {
    for &kind in ENGINES {
        let (dir, deadline) = (tempfile::tempdir().unwrap(), Deadline::never());
        let engine = three_partitions(kind, dir.path());
        let (query, before) = (engine.query(Signal::Logs, &deadline), engine.status().disk_bytes);
        expire_oldest(&engine);
        assert_eq!(stored(&engine), ["b2", "c3"]);
        assert_eq!(query.scan(&all_logs(Direction::Forward, 10)).unwrap().rows.time, [1, 2, 3]);
        assert_eq!(engine.status().disk_bytes, before);
        drop(query);
        assert_eq!((directories(dir.path()), engine.status().disk_bytes < before), (2, true));
    }
}

#[test]
fn a_dump_lets_go_of_what_expires() {
    let dir = tempfile::tempdir().unwrap();
    let engine = three_partitions(EngineKind::Sqlite, dir.path());
    let mut seen = Vec::new();
    let mut sink = |batch: Batch| {
        if seen.is_empty() {
            (0..2).for_each(|_| expire_oldest(&engine));
        }
        seen.push((batch.time[0], directories(dir.path())));
        ControlFlow::Continue(())
    };
    engine
        .scan_all(
            &all_logs(Direction::Forward, 0).selection,
            Columns::ALL,
            &Deadline::never(),
            &mut sink,
        )
        .unwrap();
    assert_eq!(seen, [(1, 3), (3, 1)]);
}

#[test]
fn ids_go_on_after_everything_has_expired() {
    let dir = tempfile::tempdir().unwrap();
    let engine = three_partitions(EngineKind::Sqlite, dir.path());
    set_retention(&engine, Retention { age: PerSignal::from_fn(|_| Some(HOUR)), ..<_>::default() });
    engine.store.enforce_retention(time::now() + HOUR / 2).unwrap();
    assert_eq!(stored(&engine).len(), 3);
    engine.store.enforce_retention(time::now() + HOUR).unwrap();
    drop(engine);

    let engine = open(EngineKind::Sqlite, dir.path(), 1 << 20);
    engine.write(Signal::Logs, &logs("d", [4])).unwrap();
    assert_eq!(
        engine.scan(&all_logs(Direction::Forward, 9), &Deadline::never()).unwrap().rows.id,
        [3]
    );
}

#[test]
fn a_merge_that_expiry_overtakes_loses_no_later_row() {
    for (expired, left) in [(1, &["a1", "b2", "c3"][..]), (2, &["c3"])] {
        let dir = tempfile::tempdir().unwrap();
        let engine = three_partitions(EngineKind::Sqlite, dir.path());
        let catalog = &engine.store.signals.logs.catalog;
        let parts = Vec::from_iter(catalog.snapshot().iter().take(2).cloned());
        let merged = seal::merge(&engine.store.context, &parts, &[]).unwrap();
        (0..expired).for_each(|_| expire_oldest(&engine));
        catalog.replace(&parts, merged, &[]);
        assert_eq!(stored(&engine), left);
        drop((parts, engine));
        assert_eq!(stored(&open_idle(EngineKind::Sqlite, dir.path(), 1 << 20)), left);
    }
}

#[test]
fn room_that_a_query_holds_is_waited_for_and_costs_no_more_history() {
    let (dir, deadline) = (tempfile::tempdir().unwrap(), Deadline::never());
    let engine = three_partitions(EngineKind::Sqlite, dir.path());
    let all = engine.status().disk_bytes;
    set_retention(&engine, Retention { total_bytes: Some(all + all / 8), ..<_>::default() });
    let query = engine.query(Signal::Logs, &deadline);
    for _ in 0..3 {
        assert!(matches!(engine.store.reserve(Signal::Logs, all / 4), Err(WriteError::AtCap)));
    }
    drop(query);
    assert!(engine.store.reserve(Signal::Logs, all / 4).is_ok());
    assert_eq!(stored(&engine), ["b2", "c3"]);
}

/// Metrics keep half of the cap, even when no other signal has a partition left to give.
#[test]
fn reservations_for_logs_never_cost_the_metrics_their_half() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), 1 << 20);
    let points = &derived::counters(&mut SmallRng::seed_from_u64(1), false)[0];
    engine.write(Signal::Metrics, points).unwrap();
    engine.close().unwrap();
    let cap = 2 * engine.status().disk_bytes + 2;
    set_retention(&engine, Retention { total_bytes: Some(cap), ..<_>::default() });
    let reservations = [(); 3].map(|()| engine.store.reserve(Signal::Logs, cap / 4));
    assert!(matches!(reservations, [Ok(_), Ok(_), Err(WriteError::AtCap)]));
    assert_eq!(engine.status().rows.points, points[0].len() as u64);
}
