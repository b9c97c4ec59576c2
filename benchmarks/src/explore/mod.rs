//! `explore`: questions that nobody could precompute, on each engine and on a peer.

mod table;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::table::table;
use crate::client::Client;
use crate::probe::Probe;
use crate::profile::{Generator, Plan, Profile, Signal};
use crate::results::{Measurement, Recorder};
use crate::staircase::{ProbeTimes, asker, time_probes};
use crate::target::TargetArgs;
use crate::victoria::Victoria;
use crate::{fill, show};

/// When to give up on a question, which is when both servers do by default.
const TIMEOUT: Duration = Duration::from_secs(30);
/// A question that takes this long is not asked again.
const ENOUGH_MS: f64 = 8000.0;

#[derive(clap::Args)]
pub struct Args {
    /// What to store and ask about
    #[arg(long, default_value = "points")]
    signal: Signal,

    /// How many rows to store
    #[arg(long, default_value = "10M", value_parser = show::parse_count)]
    rows: u64,

    /// Draws the data and the questions. Tune on some seeds, and publish others
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Use harder data: points whose pods are replaced every hour or two, or logs with thousands of
    /// templates, long lines and JSON bodies
    #[arg(long)]
    varied: bool,

    /// How many times to ask each question
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=20))]
    repeat: u8,

    /// Also run this binary, with the same rows and questions: VictoriaMetrics for points,
    /// VictoriaLogs for logs, or VictoriaTraces for spans
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,

    /// Write the results here as JSON, after each system
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    fn profile(&self) -> Profile {
        if self.varied { Profile::Varied } else { Profile::Explore }
    }
}

/// One system's figures.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exploration {
    name: String,
    is_peer: bool,
    signal: Signal,
    rows: u64,
    bytes_per_row: f64,
    cpu_ns_per_row: Option<f64>,
    /// The peak while it answered.
    peak_resident_bytes: Option<u64>,
    questions: Vec<ProbeTimes>,
}

impl Measurement for Exploration {
    const KIND: &str = "explore";
}

pub fn run(args: &Args) -> Result<()> {
    let mut recorder = Recorder::new(args.out.as_deref())?;
    let plan = Plan {
        signal: args.signal,
        seed: args.seed,
        clock: args.profile().history(args.rows),
        levels: vec![args.rows],
        repeats: args.repeat.into(),
    };
    // The peer starts first, so that a wrong path fails before the work and not after.
    let start = |binary| Victoria::start(args.signal, binary, &args.target.work_dir);
    let peer = args.peer.as_deref().map(start).transpose()?;
    for engine in args.target.engines() {
        recorder.add(of_engine(args, engine, &plan)?)?;
    }
    if let Some(peer) = peer {
        recorder.add(of_peer(args, peer, &plan)?)?;
    }
    let runs = recorder.runs::<Exploration>();
    print!("{}", table(&runs));
    let own = runs.iter().filter(|run| !run.is_peer);
    ensure!(!own.flat_map(|run| &run.questions).any(|it| it.wrong), "an answer was wrong");
    Ok(())
}

fn of_engine(args: &Args, engine: &str, plan: &Plan) -> Result<Exploration> {
    let mut target = args.target.start(engine, &[])?;
    target.require_none_of(plan.signal)?;
    let (name, mut generator) = (target.server.name(), args.profile().generator(plan));
    let bar = show::progress(&name, args.rows);
    let fill = fill::measure(&target, &mut *generator, args.rows, &bar, &mut |_| Ok(()))?;
    drop(bar);
    if args.target.url.is_none() {
        target.restart(&[]).and_then(|()| target.settle())?;
    }
    Ok(Exploration {
        name,
        is_peer: false,
        signal: plan.signal,
        rows: args.rows,
        bytes_per_row: target.size_of(plan.signal)?.1 as f64 / args.rows as f64,
        cpu_ns_per_row: fill.server_cpu_ns_per_row,
        questions: ask(&target.client, &*generator, plan, Some)?,
        peak_resident_bytes: target.peak_resident_bytes(),
    })
}

fn of_peer(args: &Args, mut peer: Victoria, plan: &Plan) -> Result<Exploration> {
    let (name, mut generator) = (peer.name(), args.profile().generator(plan));
    let bar = show::progress(name, args.rows);
    fill::store(&peer.sender(), &mut *generator, args.rows, &bar, &mut |_| Ok(()), &|_| Ok(()))?;
    drop(bar);
    peer.settle()?;
    let cpu_seconds = peer.child.cpu_seconds();
    peer.restart()?;
    Ok(Exploration {
        name: name.into(),
        is_peer: true,
        signal: plan.signal,
        rows: args.rows,
        bytes_per_row: peer.bytes_on_disk() as f64 / args.rows as f64,
        cpu_ns_per_row: cpu_seconds.map(|seconds| seconds * 1e9 / args.rows as f64),
        questions: ask(&peer.client, &*generator, plan, Probe::into_peers)?,
        peak_resident_bytes: peer.child.memory("VmHWM"),
    })
}

/// Times each round of questions, in the form that `form` gives them.
fn ask(
    client: &Client,
    generator: &dyn Generator,
    plan: &Plan,
    form: fn(Probe) -> Option<Probe>,
) -> Result<Vec<ProbeTimes>> {
    let round = |repeat| Vec::from_iter(generator.probes(repeat).into_iter().filter_map(form));
    let rounds = Vec::from_iter((0..plan.repeats).map(round));
    let bar = show::progress("questions", rounds.iter().map(|round| round.len() as u64).sum());
    let ask = asker(client, TIMEOUT);
    time_probes(rounds.iter(), ENOUGH_MS, |question| (ask(question), bar.inc(1)).0)
}
