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

use crate::{allocator, failpoint};

/// Between two looks, while memory is in flux and while it is not.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(200);

static HIGH: AtomicBool = AtomicBool::new(false);
/// Counts the times that the watcher has wanted free memory back.
static CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HEEDED: Cell<usize> = const { Cell::new(0) };
}

/// Whether the limit is so near that nothing large should begin, or grow.
pub fn is_high() -> bool {
    HIGH.load(Relaxed)
}

/// Gives back what the calling thread has free, if memory is wanted. No other thread can, so each that
/// works with much calls this between two jobs.
pub fn relieve() {
    let calls = CALLS.load(Relaxed);
    if HEEDED.replace(calls) != calls {
        allocator::release_free_memory();
    }
}

/// Watches for as long as the process lives. Without `/proc`, the budgets stand alone.
pub fn watch(limit: usize) -> io::Result<()> {
    if failpoint::is_armed("memory-short") {
        HIGH.store(true, Relaxed);
        return Ok(());
    }
    let Ok(statm) = File::open("/proc/self/statm") else { return Ok(()) };
    let (mut before, mut pause) = (0, PAUSE_MIN);
    let watch = move || {
        while let Some(mut now) = resident(&statm) {
            // Not always, as pages that are given back are dear to get again.
            if now > limit / 16 * 9 && now != before {
                CALLS.fetch_add(1, Relaxed);
                relieve();
                now = resident(&statm).unwrap_or(now);
            }
            // The last quarter is for the work that has begun.
            HIGH.store(now > limit / 4 * 3, Relaxed);
            pause = if now == before { PAUSE_MAX.min(2 * pause) } else { PAUSE_MIN };
            before = now;
            thread::sleep(pause);
        }
        HIGH.store(false, Relaxed);
    };
    thread::Builder::new().name("memory".into()).spawn(watch).map(drop)
}

fn resident(statm: &File) -> Option<usize> {
    let mut line = [0; 128];
    let length = statm.read_at(&mut line, 0).ok()?;
    let pages: usize = str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
