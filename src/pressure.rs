//! Holds the memory that the process really has against its limit.
//!
//! Each part keeps to a budget, but those are estimates, and come to more than the whole so that a
//! usual load can use it. This is for the load that fills them all.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;

use crate::{allocator, failpoint};

const STATM: &str = "/proc/self/statm";
/// Between two looks, while memory is in flux and while it is not.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(200);

static HIGH: AtomicBool = AtomicBool::new(false);
/// Counts the times that free memory has been wanted back.
static CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HEEDED: Cell<usize> = const { Cell::new(0) };
}

/// Whether the limit is so near that nothing large should begin, or grow.
pub fn is_high() -> bool {
    HIGH.load(Relaxed)
}

/// Runs a short job that takes much memory while it lasts: alone, if the limit is near. None may nest.
pub fn in_turn<T>(job: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = is_high().then(|| TURN.lock());
    job()
}

/// All that the process has in memory, where there is a `/proc`.
pub fn resident_bytes() -> Option<usize> {
    Resident::read(&File::open(STATM).ok()?).map(|resident| resident.code + resident.data)
}

/// Gives back what the calling thread has free, if memory is wanted. No other thread can, so each that
/// works with much calls this between two jobs.
pub fn relieve() {
    let calls = CALLS.load(Relaxed);
    if HEEDED.replace(calls) != calls {
        allocator::release_free_memory();
    }
}

/// Asks every thread to give back what it has free, at its next [`relieve`].
pub fn call_for_relief() {
    CALLS.fetch_add(1, Relaxed);
    relieve();
}

/// Watches for as long as the process lives. Without `/proc`, the budgets stand alone.
pub fn watch(limit: usize) -> io::Result<()> {
    HIGH.store(failpoint::is_armed("memory-short"), Relaxed);
    if is_high() || failpoint::is_armed("memory-ample") {
        return Ok(());
    }
    let Ok(statm) = File::open(STATM) else { return Ok(()) };
    let (mut before, mut pause) = (Resident::default(), PAUSE_MIN);
    let watch = move || {
        while let Some(mut now) = Resident::read(&statm) {
            if now.calls_for_relief(limit) && now != before {
                call_for_relief();
                now = Resident::read(&statm).unwrap_or(now);
            }
            HIGH.store(now.is_high(limit), Relaxed);
            pause = if now == before { PAUSE_MAX.min(2 * pause) } else { PAUSE_MIN };
            before = now;
            thread::sleep(pause);
        }
        HIGH.store(false, Relaxed);
    };
    thread::Builder::new().name("memory".into()).spawn(watch).map(drop)
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Resident {
    /// The binary and its libraries, for which no part can give way.
    code: usize,
    data: usize,
}

impl Resident {
    fn read(statm: &File) -> Option<Self> {
        let mut line = [0; 128];
        let length = statm.read_at(&mut line, 0).ok()?;
        Self::parse(str::from_utf8(&line[..length]).ok()?, rustix::param::page_size())
    }

    fn parse(statm: &str, page_bytes: usize) -> Option<Self> {
        let mut pages = statm.split(' ').skip(1).map(|count| count.parse::<usize>().ok());
        let (all, code) = (pages.next()?? * page_bytes, pages.next()?? * page_bytes);
        Some(Self { code, data: all.saturating_sub(code) })
    }

    /// Not always, as pages that are given back are dear to get again.
    fn calls_for_relief(self, limit: usize) -> bool {
        self.data > limit.saturating_sub(self.code) / 2
    }

    /// The last third is for the work that has begun.
    fn is_high(self, limit: usize) -> bool {
        self.data > limit.saturating_sub(self.code) / 3 * 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_is_the_share_that_data_takes_of_what_the_code_leaves() {
        let at = |pages: usize| {
            let resident = Resident::parse(&format!("9999 {pages} 20 5 0 700 0\n"), 10).unwrap();
            (resident.calls_for_relief(1000), resident.is_high(1000))
        };
        assert_eq!([at(60), at(61)], [(false, false), (true, false)]);
        assert_eq!([at(73), at(74)], [(true, false), (true, true)]);
    }
}
