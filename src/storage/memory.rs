//! The memory and the cores that running queries share.
//!
//! Any query may hold a little. Beyond that, queries share a quarter of the pool, and one that needs
//! more waits for its *turn*, in which it may use the whole. So whether a query is too large does not
//! depend on what else runs, and as only one can be waited for, none waits in a circle.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use super::ReadError;
use crate::model::Deadline;
use crate::pressure;

/// The least size limit for an answer. Less would not hold a usual page of the greatest length.
const ANSWER_BYTES_MIN: usize = 4 << 20;

pub struct MemoryPool {
    limit: usize,
    accounts: Mutex<Accounts>,
    released: Condvar,
    /// How many threads the queries run beyond their first ones.
    helpers: AtomicUsize,
}

#[derive(Default)]
struct Accounts {
    /// What each query holds, in all its reservations.
    by_owner: HashMap<ThreadId, usize>,
    /// The query whose turn it is.
    turn: Option<ThreadId>,
}

/// A part of the pool, given back when it is dropped. A query may have several.
pub struct MemoryReservation {
    pool: Arc<MemoryPool>,
    /// The thread that made the reservation, which stands for its query.
    owner: ThreadId,
    deadline: Deadline,
    /// It changes only under the pool's lock.
    bytes: AtomicUsize,
}

pub struct Core<'a>(&'a MemoryPool);

impl MemoryPool {
    pub fn new(limit: usize) -> Arc<Self> {
        let (accounts, released, helpers) = Default::default();
        Arc::new(Self { limit, accounts, released, helpers })
    }

    /// Opens a reservation for the query on this thread, which waits no longer than `deadline`.
    pub fn reserve_memory(self: &Arc<Self>, deadline: &Deadline) -> MemoryReservation {
        let (owner, bytes) = (thread::current().id(), AtomicUsize::new(0));
        MemoryReservation { pool: self.clone(), owner, deadline: deadline.clone(), bytes }
    }
}

impl MemoryReservation {
    /// The most that one query may hold.
    pub fn limit(&self) -> usize {
        self.pool.limit
    }

    /// The memory that each query is guaranteed, so that one huge query cannot fail all others.
    pub fn small_bytes(&self) -> usize {
        self.limit() / 16
    }

    /// The size at which a page or an answer is cut.
    pub fn answer_bytes(&self) -> usize {
        (self.limit() / 32).max(ANSWER_BYTES_MIN)
    }

    /// Notes that the query has a page of `bytes`, which is copied twice on its way to the client.
    pub fn hold_page(&self, bytes: usize) -> Result<(), ReadError> {
        self.hold(3 * bytes.min(self.answer_bytes()))
    }

    /// Notes that the query has come to hold `bytes`.
    pub fn hold(&self, bytes: usize) -> Result<(), ReadError> {
        pressure::relieve();
        if bytes > self.bytes.load(Relaxed) {
            self.grow_to(bytes)?;
        }
        if bytes > self.small_bytes() && pressure::is_high() {
            Err(ReadError::MemoryShort)
        } else {
            Ok(())
        }
    }

    fn grow_to(&self, bytes: usize) -> Result<(), ReadError> {
        /// How often a waiting query looks at its deadline.
        const PAUSE: Duration = Duration::from_millis(20);
        let (limit, mut accounts) = (self.limit(), self.pool.accounts.lock());
        loop {
            let Accounts { by_owner, turn } = &mut *accounts;
            let growth = bytes.saturating_sub(self.bytes.load(Relaxed));
            let own = by_owner.get(&self.owner).unwrap_or(&0).saturating_add(growth);
            let shared =
                by_owner.iter().filter(|(owner, _)| Some(**owner) != *turn).map(|(_, bytes)| bytes);
            if own > limit {
                return Err(ReadError::TooLarge { limit });
            } else if own <= self.small_bytes()
                || shared.sum::<usize>() + growth <= limit / 4
                || *turn.get_or_insert(self.owner) == self.owner
            {
                by_owner.insert(self.owner, own);
                self.bytes.fetch_add(growth, Relaxed);
                return Ok(());
            }
            self.deadline.check()?;
            self.pool.released.wait_for(&mut accounts, PAUSE);
        }
    }

    pub fn spare_core(&self, cores: usize) -> Option<Core<'_>> {
        // Under memory pressure reads take turns, so another thread would only hold more.
        if pressure::is_high() {
            return None;
        }
        let one_more = |helpers| Some(helpers + 1).filter(|helpers| *helpers < cores);
        let taken = self.pool.helpers.fetch_update(Relaxed, Relaxed, one_more);
        taken.ok().map(|_| Core(&self.pool))
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        let (bytes, Accounts { by_owner, turn }) =
            (*self.bytes.get_mut(), &mut *self.pool.accounts.lock());
        match by_owner.get_mut(&self.owner).filter(|own| **own > bytes) {
            Some(own) => *own -= bytes,
            None => {
                by_owner.remove(&self.owner);
                turn.take_if(|owner| *owner == self.owner);
            }
        }
        self.pool.released.notify_all();
    }
}

impl Drop for Core<'_> {
    fn drop(&mut self) {
        self.0.helpers.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stopped;

    #[test]
    fn a_query_that_others_leave_no_room_waits_and_one_that_cannot_fit_does_not() {
        let pool = MemoryPool::new(1600);
        let hold = |bytes, deadline: Deadline| {
            let pool = pool.clone();
            thread::spawn(move || pool.reserve_memory(&deadline).hold(bytes))
        };
        let [first, second] = [(); 2].map(|()| pool.reserve_memory(&Deadline::never()));
        first.hold(1000).and(second.hold(600)).unwrap();
        assert!(matches!(second.hold(601), Err(ReadError::TooLarge { .. })));

        let at_once = |bytes| hold(bytes, Deadline::after(Duration::ZERO)).join().unwrap();
        assert!(at_once(400).is_ok());
        assert!(matches!(at_once(401), Err(ReadError::Stopped(Stopped::TimedOut))));
        assert!(matches!(at_once(1601), Err(ReadError::TooLarge { .. })));

        let patient = [(); 3].map(|()| hold(1600, Deadline::never()));
        drop((first, second));
        assert!(patient.into_iter().all(|query| query.join().unwrap().is_ok()));
    }
}
