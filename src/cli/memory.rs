//! Finds how much memory the process may use, and shares it out.

use std::fs;
use std::path::Path;

const LIMIT_DEFAULT_MAX: usize = 2 << 30;
/// The lowest memory limit. Below it, the binary and one request of a usual size do not fit.
pub const LIMIT_MIN: usize = 128 << 20;
/// The lowest limit for DuckDB, whose library and open tables take most of [`LIMIT_MIN`].
pub const LIMIT_FOR_DUCKDB: usize = 256 << 20;
/// The least memory for the database. DuckDB keeps a block of each column of each open table.
const DATABASE_MIN: usize = 64 << 20;

/// Shares of `--memory-limit`. They come to more than the whole, so that a usual load can use it
/// all.
pub struct Budget {
    pub limit: usize,
    pub gate: usize,
    /// The size of an open partition. Up to two per signal are open.
    pub partition: usize,
    /// The largest record. The decoder names this share when it rejects one.
    pub record: usize,
    pub database: usize,
    /// The memory for sealed partitions' dictionaries. Those of a billion spans fit at the default limit.
    pub cache: usize,
    pub query: usize,
    /// How many queries may run, as each also uses memory that it does not count.
    pub queries: usize,
    /// How many queries may wait, each with its connection and its parameters.
    pub waiting_queries: usize,
    /// The memory for answers that their clients have not read yet.
    pub answers: usize,
    /// How many connections may be open.
    pub connections: usize,
    /// The memory for the caches of all of one signal's decoders.
    pub decoders: usize,
    /// How many series may be active.
    pub series: usize,
}

impl Budget {
    pub fn of(limit: usize) -> Self {
        Self {
            limit,
            gate: limit / 4,
            partition: limit / 32,
            record: limit / 32,
            database: (limit / 16 * 3).max(DATABASE_MIN),
            cache: (limit / 16).max(limit.saturating_sub(1 << 30) / 4),
            query: limit / 4,
            queries: (limit / (128 << 20)).max(2),
            waiting_queries: limit / (4 << 20),
            answers: limit / 16,
            connections: limit / (512 << 10),
            decoders: limit / 32,
            series: limit >> 10,
        }
    }
}

/// The default limit: half of what the cgroup or the host has, within bounds.
pub fn default_limit() -> usize {
    let available = cgroup_limits().chain(host_memory()).min();
    available.map_or(LIMIT_DEFAULT_MAX, |bytes| (bytes / 2).clamp(LIMIT_MIN, LIMIT_DEFAULT_MAX))
}

/// The limits of this process's cgroup and of those above it, in either version's layout.
fn cgroup_limits() -> impl Iterator<Item = usize> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut files = Vec::new();
    for line in memberships.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        files.extend(groups.map(|group| Path::new(root).join(group).join(file)));
    }
    files.into_iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
}

fn host_memory() -> Option<usize> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let total = info.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.trim().strip_suffix(" kB")?.parse::<usize>().ok()?.checked_mul(1024)
}
