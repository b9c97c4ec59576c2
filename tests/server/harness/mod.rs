//! Starts servers and talks to them. It knows the protocols, and nothing of what is stored.

mod bucket;
mod command;
mod database;
mod expect;
mod grpc;
mod inbox;
mod query;
mod relay;
mod seed;
mod send;
mod server;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use bucket::Bucket;
pub use command::{cliffless, fails, outcome, succeeds};
pub use database::Database;
pub use expect::Expect;
pub(crate) use expect::fields;
pub use inbox::{Inbox, Received};
pub use query::{Query, RANGED_ROUTES, items};
pub use relay::{Line, Relay};
pub use seed::{Context, for_each_seed, variable};
pub use send::{Client, Compression, Reply, Transport, unique};
pub use server::{CLICKHOUSE, Engine, Server, clock_ahead, files_under, refusal_to_start};

/// How long anything may take before the suite calls it a hang. No case passes by waiting it out.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The folder of other projects' sample files, for the cases that are listed with `needs corpus`.
pub fn corpus() -> PathBuf {
    std::env::var_os("CLIFFLESS_TEST_CORPUS").expect("CLIFFLESS_TEST_CORPUS names a folder").into()
}

/// Repeats `attempt` until it gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        // Leaves the cores to the server. No outcome depends on the length of the pause.
        std::thread::sleep(Duration::from_millis(5));
    }
}
