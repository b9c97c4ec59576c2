//! Named moments at which a test can have the process killed, and states that it can bring about.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Signal, getpid, kill_process};

/// From `CLIFFLESS_TEST_FAILPOINT=<name>[,<times to pass it first>]`.
static ARMED: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
    let setting = std::env::var("CLIFFLESS_TEST_FAILPOINT").ok()?;
    let (name, passes) = setting.split_once(',').unwrap_or((&setting, "0"));
    Some((name.to_owned(), AtomicU64::new(passes.parse().ok()?)))
});

pub fn is_armed(name: &str) -> bool {
    ARMED.as_ref().is_some_and(|(armed, _)| armed == name)
}

pub fn failpoint(name: &str) {
    if let Some((armed, passes)) = &*ARMED
        && armed == name
        && passes.fetch_sub(1, Ordering::Relaxed) == 0
    {
        let _ = kill_process(getpid(), Signal::KILL);
    }
}
