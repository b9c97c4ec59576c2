//! `staircase`: fills a store level by level, until its pages no longer load.

mod level;
mod restarts;
mod table;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::level::{Level, ProbeTimes, asker, time_probes};
use self::restarts::Restarts;
pub use self::table::{cliffs, levels_table, probes_table, restarts_table};
use crate::profile::{Plan, Profile, Signal};
use crate::results::{Measurement, Recorder};
use crate::target::{ServerInfo, Target, TargetArgs};
use crate::{fill, show};

/// A level passes if its median probe takes no longer than this, and none reaches [`SLOWEST_MS`].
pub const MEDIAN_MAX_MS: f64 = 5000.0;
pub const SLOWEST_MS: f64 = 6000.0;
const SCAN_ONLY: &str = "--scan-only";
/// The size assumed for a row until a level has measured it.
const BYTES_PER_ROW_GUESS: f64 = 300.0;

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

    /// Also probe each level with the server restarted under --scan-only, up to that cliff
    #[arg(long, conflicts_with = "url")]
    pub also_scan_only: bool,

    /// At the top, also measure the server at rest for this long, then its recovery from a kill
    /// and its start after a clean stop
    #[arg(long, conflicts_with_all = ["url", "also_scan_only"], value_name = "DURATION")]
    pub rest: Option<humantime::Duration>,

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
    /// The idle cost and restart times, measured at the last level.
    pub restarts: Option<Restarts>,
    /// Why the next level was not tried, if that was not the cliff.
    pub stopped: Option<String>,
}

impl Measurement for Climb {
    const KIND: &str = "staircase";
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
    conclude(&recorder.runs()).and(outcome)
}

/// Prints the table and the cliffs. A cliff is a finding, but a wrong answer is an error.
pub fn conclude(climbs: &[&Climb]) -> Result<()> {
    let blocks = [Some(levels_table(climbs)), restarts_table(climbs), Some(cliffs(climbs))];
    blocks.into_iter().flatten().for_each(|block| println!("{block}"));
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
                climb(args, &mut args.target.start(engine, &flags)?, profile, signal, recorder)?;
            }
        }
    }
    Ok(())
}

fn climb(
    args: &Args,
    target: &mut Target,
    profile: Profile,
    signal: Signal,
    recorder: &mut Recorder,
) -> Result<()> {
    target.require_none_of(signal)?;
    let clock = profile.history(args.levels.last().copied().unwrap_or(0));
    let (levels, repeats) = (args.levels.clone(), args.repeat.into());
    let mut generator =
        profile.generator(&Plan { signal, seed: args.seed, clock, levels, repeats });
    let mut climb = Recorded::new(target.server.clone(), profile, signal, recorder)?;
    let mut scanning = None;
    if args.also_scan_only {
        let mut server = target.server.clone();
        server.flags.push(SCAN_ONLY.to_owned());
        scanning = Some(Recorded::new(server, profile, signal, recorder)?);
    }

    for &rows in &args.levels {
        let previous = climb.climb.levels.last();
        let more = rows - previous.map_or(0, |level| level.rows);
        let bytes_per_row = previous.map_or(BYTES_PER_ROW_GUESS, |level| level.bytes_per_row);
        if let Some(why) = target.lack_of_room(more, bytes_per_row) {
            climb.stop(why, recorder)?;
            break;
        }
        let bar = show::progress(climb.label(rows), more);
        let filled = fill::measure(target, &mut *generator, more, &bar, &mut |_| Ok(()));
        drop(bar);
        let load = args.under_load.then_some(profile);
        let level = filled
            .and_then(|fill| Level::probe(args, target, (signal, &*generator), load, rows, fill));
        let level = climb.add(level, recorder)?;

        if let Some(scanning) = scanning.as_mut().filter(|scanning| scanning.goes_on()) {
            target.restart(&[SCAN_ONLY]).and_then(|()| target.settle())?;
            scanning.add(
                Level::probe(args, target, (signal, &*generator), None, rows, level.fill),
                recorder,
            )?;
            target.restart(&[])?;
        }
        if !climb.goes_on() {
            return Ok(());
        }
    }
    if let Some(rest) = args.rest.filter(|_| !climb.climb.levels.is_empty()) {
        let restarts = Restarts::measure(target, profile, &generator.probes(0)[0], *rest)?;
        climb.climb.restarts = Some(restarts);
        recorder.update(climb.index, climb.climb)?;
    }
    Ok(())
}

/// A climb that is saved as it grows.
struct Recorded {
    climb: Climb,
    index: usize,
}

impl Recorded {
    fn new(
        server: ServerInfo,
        profile: Profile,
        signal: Signal,
        recorder: &mut Recorder,
    ) -> Result<Self> {
        let climb =
            Climb { server, profile, signal, levels: Vec::new(), restarts: None, stopped: None };
        Ok(Self { index: recorder.add(climb.clone())?, climb })
    }

    fn label(&self, rows: u64) -> String {
        format!("{} to {}", self.climb.name(), show::count(rows as f64))
    }

    fn goes_on(&self) -> bool {
        self.climb.levels.iter().all(|level| level.failure.is_none())
    }

    fn add(&mut self, level: Result<Level>, recorder: &mut Recorder) -> Result<Level> {
        let mut level = match level {
            Ok(level) => level,
            Err(error) => return self.stop(format!("{error:#}"), recorder).and(Err(error)),
        };
        // The server may have been restarted since.
        let earlier = self.climb.levels.last().and_then(|level| level.peak_resident_bytes);
        level.peak_resident_bytes = level.peak_resident_bytes.max(earlier);
        eprintln!("{}: {}", self.label(level.rows), level.summary());
        self.climb.levels.push(level.clone());
        recorder.update(self.index, self.climb.clone()).map(|()| level)
    }

    fn stop(&mut self, why: String, recorder: &mut Recorder) -> Result<()> {
        self.climb.stopped = Some(why);
        recorder.update(self.index, self.climb.clone())
    }
}
