//! Tests of commits that fail or end in doubt, on a database that injects faults.

use parking_lot::Mutex;

use super::*;
use crate::storage::embedded::backend::database::{
    Append, CommitError, CreateBlobFile, Loader, Reader, Table, Writer,
};
use crate::storage::embedded::disk::sealed_files::SealedFiles;
use crate::storage::{StorageError, WriteError};

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    RolledBack,
    Lost,
    LandedUnnoticed,
    CannotReopen,
    CannotSync,
    CannotSeal,
}

/// The mishaps to come. Each happens once, at its next chance.
type Plan = Arc<Mutex<Vec<Mishap>>>;

struct Faulty<T>(T, Plan);

impl<T> Faulty<T> {
    fn strikes(&self, mishap: Mishap) -> Result<(), StorageError> {
        let mut plan = self.1.lock();
        let Some(index) = plan.iter().position(|planned| *planned == mishap) else { return Ok(()) };
        plan.remove(index);
        Err(StorageError::new("planned"))
    }
}

impl Database for Faulty<Box<dyn Database>> {
    fn version(&self) -> String {
        self.0.version()
    }

    fn head_file(&self) -> &'static str {
        self.0.head_file()
    }

    fn log_file(&self) -> &'static str {
        self.0.log_file()
    }

    fn blob_files(&self) -> Option<CreateBlobFile> {
        self.0.blob_files()
    }

    fn open_head(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Writer>, StorageError> {
        Ok(Box::new(Faulty(self.0.open_head(dir, tables)?, self.1.clone())))
    }

    fn create_sealed(
        &self,
        dir: &Path,
        tables: &'static [Table],
    ) -> Result<Box<dyn Loader>, StorageError> {
        self.0.create_sealed(dir, tables)
    }

    fn open_sealed(&self, files: Arc<SealedFiles>) -> Arc<dyn Reader> {
        self.0.open_sealed(files)
    }
}

impl Writer for Faulty<Box<dyn Writer>> {
    fn commit(&mut self, appends: &[Append]) -> Result<(), CommitError> {
        self.strikes(Mishap::RolledBack).map_err(CommitError::RolledBack)?;
        self.strikes(Mishap::Lost).map_err(CommitError::InDoubt)?;
        self.0.commit(appends)?;
        self.strikes(Mishap::LandedUnnoticed).map_err(CommitError::InDoubt)
    }

    fn reopen(&mut self) -> Result<(), StorageError> {
        self.strikes(Mishap::CannotReopen).and_then(|()| self.0.reopen())
    }

    fn checkpoint(&mut self) -> Result<(), StorageError> {
        self.strikes(Mishap::CannotSync).and_then(|()| self.0.checkpoint())
    }

    fn count(&mut self, table: &Table) -> Result<u32, StorageError> {
        self.0.count(table)
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.0.reader()
    }

    fn link(&mut self, dir: &Path) -> Result<bool, StorageError> {
        self.0.link(dir).and_then(|linked| self.strikes(Mishap::CannotSeal).map(|()| linked))
    }
}

/// Writes a, b and c, with `mishaps` planned from b on. Checks b's outcome, and what is stored then
/// and after a restart.
fn check(mishaps: &[Mishap], outcome: fn(&Result<usize, WriteError>) -> bool, expected: &[&str]) {
    for &kind in ENGINES {
        let (dir, plan) = (tempfile::tempdir().unwrap(), Plan::default());
        let engine =
            open_with(kind, dir.path(), 1 << 20, |real| Box::new(Faulty(real, plan.clone())));
        engine.write(Signal::Logs, &logs("a", [1])).unwrap();
        plan.lock().extend(mishaps);
        assert!(outcome(&engine.write(Signal::Logs, &logs("b", [2]))), "{kind:?}");
        engine.write(Signal::Logs, &logs("c", [3])).unwrap();
        assert_eq!(stored(&engine), expected, "{kind:?}");
        assert_eq!(engine.close().is_err(), mishaps.contains(&Mishap::CannotSeal));
        assert!(plan.lock().is_empty());
        drop(engine);
        assert_eq!(stored(&open(kind, dir.path(), 1 << 20)), expected, "{kind:?}");
    }
}

#[test]
fn a_rolled_back_write_leaves_no_trace_in_the_dictionary() {
    check(&[Mishap::RolledBack], |b| matches!(b, Err(WriteError::Refused(_))), &["a1", "c3"]);
}

#[test]
fn a_commit_in_doubt_that_was_lost_fails() {
    check(&[Mishap::Lost], |b| matches!(b, Err(WriteError::Unavailable(_))), &["a1", "c3"]);
}

#[test]
fn a_commit_in_doubt_that_landed_succeeds() {
    check(&[Mishap::LandedUnnoticed], Result::is_ok, &["a1", "b2", "c3"]);
}

#[test]
fn a_doubt_that_cannot_be_settled_at_once_is_settled_before_the_next_write() {
    let mishaps = [Mishap::LandedUnnoticed, Mishap::CannotReopen];
    check(&mishaps, |b| matches!(b, Err(WriteError::Unavailable(_))), &["a1", "b2", "c3"]);
}

#[test]
fn no_commit_follows_one_in_doubt_until_that_is_synced() {
    let dir = tempfile::tempdir().unwrap();
    let plan = Plan::default();
    let faulty = |real| -> Box<dyn Database> { Box::new(Faulty(real, plan.clone())) };
    let engine = open_with(EngineKind::Sqlite, dir.path(), 1 << 20, faulty);
    drop(engine.jobs.lock().take());
    plan.lock().extend([Mishap::LandedUnnoticed, Mishap::CannotSync, Mishap::CannotSync]);
    let outcomes = ["a", "b", "c"].map(|name| engine.write(Signal::Logs, &logs(name, [1])).is_ok());
    assert_eq!(outcomes, [false, false, true]);
    assert_eq!(stored(&engine), ["a1", "c1"]);
}

#[test]
fn a_failed_seal_loses_nothing() {
    check(&[Mishap::CannotSeal], Result::is_ok, &["a1", "b2", "c3"]);
}

#[test]
fn writes_behind_a_failed_seal_are_told_its_cause() {
    let (dir, plan) = (tempfile::tempdir().unwrap(), Plan::default());
    let faulty = |real| -> Box<dyn Database> { Box::new(Faulty(real, plan.clone())) };
    let context = context(EngineKind::Sqlite, dir.path(), 4 << 10, faulty);
    let engine = Embedded::without_jobs(context).unwrap();
    let fill_a_head = || engine.write(Signal::Logs, &logs("a", 0..300));
    fill_a_head().and(fill_a_head()).unwrap();
    plan.lock().push(Mishap::CannotSeal);
    let seal = || engine.store.seal_or_merge(Signal::Logs);
    seal().unwrap_err();
    assert!(fill_a_head().unwrap_err().to_string().ends_with("planned"));
    seal().unwrap();
    fill_a_head().unwrap();
}
