//! Folds selected series into a state for each thread.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::model::{Depth, Selected, Series, SeriesFilter, SeriesSelection, TimeRange};
use crate::query::{Queries, QueryError, Result};
use crate::storage::ReadError;

/// States that threads borrow one at a time, so that there are no more than threads. A thread gets the
/// one that it had last if it can, as that is in its core's cache and knows its previous series.
pub struct Pool<T>(Mutex<Vec<(ThreadId, Box<T>)>>);

impl<T: Default> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> Pool<T> {
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let (thread, mut idle) = (thread::current().id(), self.0.lock());
        let own = idle.iter().position(|(user, _)| *user == thread).or(idle.len().checked_sub(1));
        let mut state = own.map(|index| idle.swap_remove(index).1).unwrap_or_default();
        drop(idle);
        let outcome = work(&mut state);
        self.0.lock().push((thread, state));
        outcome
    }

    pub fn into_states(self) -> impl Iterator<Item = T> {
        self.0.into_inner().into_iter().map(|(_, state)| *state)
    }
}

impl Queries<'_> {
    /// Calls `visit` on each selected group of series, on several threads, until it gives `false`.
    pub(in crate::query) fn select(
        &self,
        selection: &SeriesSelection,
        visit: impl Fn(&[Selected]) -> Result<bool> + Sync,
    ) -> Result<()> {
        let failure = Mutex::new(None);
        self.engine.select(selection, self.deadline, &|group| match visit(group) {
            Ok(true) => Continue(()),
            outcome => Break(_ = outcome.map_err(|error| failure.lock().replace(error))),
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Calls `see` on each wanted series that has a point in `range`, until it gives `false`.
    pub(in crate::query) fn list_series(
        &self,
        range: TimeRange,
        filter: Arc<dyn SeriesFilter>,
        see: impl FnMut(Series) -> Result<bool> + Send,
    ) -> Result<()> {
        let see = Mutex::new(see);
        self.select(&SeriesSelection { range, filter, depth: Depth::Presence }, |one| {
            see.lock()(one[0].series)
        })
    }
}

/// Runs a query of series again for each damaged partition that it meets.
pub fn despite_damage<T>(query: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        match query() {
            Err(QueryError::Read(ReadError::Quarantined)) => {}
            outcome => return outcome,
        }
    }
}
