//! `staircase`: fills a store level by level, until its pages no longer load.

mod level;
mod table;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

pub use self::level::{Level, ProbeTimes, time_probes};
pub use self::table::{cliffs, levels_table, probes_table};
use crate::profile::{Plan, Profile, Signal};
use crate::results::{Recorder, Run};
use crate::target::{ServerInfo, Target, TargetArgs};
use crate::{fill, show};

/// A level passes if its median probe takes no longer than this, and none reaches [`SLOWEST_MS`].
pub const MEDIAN_MAX_MS: f64 = 5000.0;
pub const SLOWEST_MS: f64 = 6000.0;
/// Left free beyond a level's estimate: the disk has other users.
const DISK_RESERVE: u64 = 1 << 30;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// The signals to climb, each in a store of its own
    #[arg(long, value_delimiter = ',', default_value = "spans,points,logs")]
    pub signal: Vec<Signal>,

    #[arg(long, value_delimiter = ',', default_value = "classic")]
    pub profile: Vec<Profile>,

    /// The row counts at which to probe
    #[arg(long, value_delimiter = ',', default_value = "1M,10M,100M,1B", value_parser = show::parse_count)]
    pub levels: Vec<u64>,

    /// How many times to probe each level
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=20))]
    pub repeat: u8,

    /// Also probe while all three signals arrive, together at a quarter of the fill's rate
    #[arg(long)]
    pub under_load: bool,

    /// When to give up on a probe. Raise it to see how long pages take past the cliff
    #[arg(long, default_value = "6s", value_name = "DURATION")]
    pub probe_timeout: humantime::Duration,

    #[arg(long, default_value_t = 1)]
    pub seed: u64,

    /// Write the results here as JSON, after each level
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,

    #[command(flatten)]
    pub target: TargetArgs,
}

/// One signal's staircase on one server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Climb {
    pub server: ServerInfo,
    pub profile: Profile,
    pub signal: Signal,
    pub levels: Vec<Level>,
    /// Why the next level was not tried, if that was not the cliff.
    pub stopped: Option<String>,
}

impl Climb {
    /// The last level passed.
    pub fn cliff(&self) -> Option<u64> {
        self.levels
            .iter()
            .take_while(|level| level.failure.is_none())
            .last()
            .map(|level| level.rows)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut recorder = Recorder::new(args.out.as_deref())?;
    let outcome = climb_all(args, &mut recorder);
    conclude(&recorder.results.runs).and(outcome)
}

/// Prints the table and the cliffs. A cliff is a finding, but a wrong answer is an error.
pub fn conclude(runs: &[Run]) -> Result<()> {
    let climbs: Vec<&Climb> = runs.iter().filter_map(Run::as_climb).collect();
    println!("{}\n{}", levels_table(&climbs), cliffs(&climbs));
    let wrong = |level: &Level| level.probes().any(|probe| probe.wrong);
    ensure!(!climbs.iter().flat_map(|climb| &climb.levels).any(wrong), "an answer was wrong");
    Ok(())
}

pub fn climb_all(args: &Args, recorder: &mut Recorder) -> Result<()> {
    ensure!(args.levels.is_sorted_by(|a, b| a < b), "--levels must ascend");
    let alone = args.profile.len() == 1 && (args.signal.len() == 1 || !args.under_load);
    ensure!(
        args.target.url.is_none() || alone,
        "each climb needs a signal with no rows yet; with --url, give one --profile, \
         and with --under-load one --signal"
    );
    // Past the cliff it is the probe that should give up, not the server.
    let patience = format!("--query-timeout={}s", args.probe_timeout.as_secs() + 1);
    let mut flags = vec![patience.as_str()];
    let is_set = args.target.server_flags.iter().any(|flag| flag.starts_with("--query-timeout"));
    flags.retain(|_| *args.probe_timeout > Duration::from_secs(29) && !is_set);
    for &profile in &args.profile {
        for engine in args.target.engines() {
            for &signal in &args.signal {
                climb(args, &args.target.start(engine, &flags)?, profile, signal, recorder)?;
            }
        }
    }
    Ok(())
}

fn climb(
    args: &Args,
    target: &Target,
    profile: Profile,
    signal: Signal,
    recorder: &mut Recorder,
) -> Result<()> {
    target.require_none_of(signal)?;
    let clock = profile.history(args.levels.last().copied().unwrap_or(0));
    let (levels, repeats) = (args.levels.clone(), args.repeat.into());
    let mut generator =
        profile.generator(&Plan { signal, seed: args.seed, clock, levels, repeats });
    let server = target.server.clone();
    let mut climb = Climb { server, profile, signal, levels: Vec::new(), stopped: None };
    let index = recorder.add(Run::Staircase(climb.clone()))?;

    for &rows in &args.levels {
        let previous = climb.levels.last();
        climb.stopped = lack_of_disk(previous, rows, target.free_disk_bytes());
        if climb.stopped.is_some() {
            break;
        }
        let label = format!("{} to {}", climb.name(), show::count(rows as f64));
        let more = rows - previous.map_or(0, |level| level.rows);
        let bar = show::progress(&label, more);
        let filled = fill::measure(target, &mut *generator, more, &bar, &mut |_| Ok(()));
        drop(bar);
        let level =
            filled.and_then(|fill| Level::probe(args, target, &*generator, profile, rows, fill));
        match level {
            Ok(level) => {
                eprintln!("{label}: {}", level.summary());
                climb.levels.push(level);
            }
            Err(error) => {
                climb.stopped = Some(format!("{error:#}"));
                return recorder.update(index, Run::Staircase(climb)).and(Err(error));
            }
        }
        recorder.update(index, Run::Staircase(climb.clone()))?;
        if climb.cliff() != Some(rows) {
            break;
        }
    }
    recorder.update(index, Run::Staircase(climb))
}

/// Says why `rows` rows will not fit, going by what a row took at the previous level.
fn lack_of_disk(previous: Option<&Level>, rows: u64, free: Option<u64>) -> Option<String> {
    const BYTES_PER_ROW_GUESS: f64 = 300.0;
    let per_row = previous.map_or(BYTES_PER_ROW_GUESS, |level| level.bytes_per_row);
    let more = rows - previous.map_or(0, |level| level.rows);
    let needed = (1.1 * per_row * more as f64) as u64 + DISK_RESERVE;
    free.filter(|free| *free < needed).map(|free| {
        let (rows, needed, free) = (show::count(rows as f64), ByteSize(needed), ByteSize(free));
        format!(
            "{rows} rows need about {needed} more, and {free} is free; choose another --work-dir"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_that_would_not_fit_is_not_begun() {
        assert_eq!(lack_of_disk(None, 1_000_000, Some(2 << 30)), None);
        assert!(lack_of_disk(None, 10_000_000, Some(2 << 30)).unwrap().contains("10M rows need"));
    }
}
