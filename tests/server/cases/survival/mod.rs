//! Kills, failing disks and lost ones: all that is acknowledged is there once, and nothing in part.

mod backup;
mod clickhouse;
mod clickhouse_rebuild;
mod convert;
mod copy;
#[cfg(target_os = "linux")]
mod disk;
mod erasure;
mod flipped_bits;
#[cfg(target_os = "linux")]
mod full_disk;
mod kills;
mod ledger;
#[cfg(target_os = "linux")]
mod power_cuts;
mod rebuild;
#[cfg(target_os = "linux")]
mod recording;
mod replica;
mod s3;
#[cfg(target_os = "linux")]
mod strace;
mod strict_s3;
#[cfg(target_os = "linux")]
mod syncs;

/// How many faults a case brings about: `usual`, or `CLIFFLESS_TEST_FAULTS`.
fn faults(usual: u64) -> u64 {
    crate::harness::variable("CLIFFLESS_TEST_FAULTS").unwrap_or(usual)
}
