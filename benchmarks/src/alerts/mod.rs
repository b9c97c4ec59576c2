//! `alerts`: what evaluating alert rules costs a server that has a history and takes a live stream.

mod rules;

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::client::{Client, Ledger};
use crate::probe::Question;
use crate::profile::{Clock, Generator, Plan, Profile, Signal};
use crate::results::{Measurement, Recorder};
use crate::target::{Target, TargetArgs};
use crate::time::{self, SECOND};
use crate::{fill, interrupt, show};

/// The fleet's rows a second, of each signal.
const RATE: u64 = 386;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// How many rows to store, of the three signals together
    #[arg(long, default_value = "10M", value_parser = show::parse_count)]
    rows: u64,

    /// How many rules to add to the built-in ones. Each is evaluated once a minute
    #[arg(long, default_value_t = 200)]
    rules: usize,

    /// How long the CPU time is read for, first without any rule and then with all
    #[arg(long, default_value = "3m", value_name = "DURATION")]
    watch: humantime::Duration,

    /// Write the results here as JSON, after each engine
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    target: TargetArgs,
}

/// One engine's figures. A load is a share of one core.
#[derive(Clone, Serialize, Deserialize)]
pub struct RuleCost {
    name: String,
    rows: u64,
    rules: usize,
    load_without: f64,
    load_with: f64,
    slowest_ms: f64,
    /// The built-in alerts that were pending or firing at the end.
    false_alarms: usize,
}

impl Measurement for RuleCost {
    const KIND: &str = "alerts";
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.target.url.is_none(), "alerts starts its own servers, so it takes no --url");
    let mut recorder = Recorder::new(args.out.as_deref())?;
    for engine in args.target.engines() {
        recorder.add(measure(args, &args.target.start(engine, &[])?)?)?;
    }
    print!("{}", table(&recorder.runs::<RuleCost>()));
    Ok(())
}

fn measure(args: &Args, target: &Target) -> Result<RuleCost> {
    let client = &target.client;
    switch_builtin(client, false)?;
    let mut generators = fill_until_now(client, args.rows / 3)?;
    target.settle()?;
    let (stop, ledger) = (AtomicBool::new(false), Mutex::new(Ledger::new()));
    let loads = thread::scope(|scope| {
        for generator in &mut generators {
            scope.spawn(|| fill::stream(client, &mut **generator, RATE as f64, &stop, &ledger));
        }
        let both = || {
            let without = load(target, *args.watch)?;
            switch_builtin(client, true)?;
            (0..args.rules).try_for_each(|index| {
                client.put(&format!("rules/r{index}"), &rules::rule(index))
            })?;
            anyhow::Ok((without, load(target, *args.watch)?))
        };
        (both(), stop.store(true, Ordering::Relaxed)).0
    });
    let (load_without, load_with) = loads?;

    let listed = get(client, "alerts/rules")?;
    let all = ["rules", "builtin"].into_iter().flat_map(|kind| list(&listed[kind]));
    if let Some(failed) = all.clone().find(|rule| rule["evaluation"]["error"].is_string()) {
        bail!("the rule {} fails: {}", failed["name"], failed["evaluation"]["error"]);
    }
    let is_builtin =
        |alert: &&Value| list(&listed["builtin"]).iter().any(|rule| rule["name"] == alert["rule"]);
    Ok(RuleCost {
        name: target.server.name(),
        rows: target.size()?.0,
        rules: args.rules,
        load_without,
        load_with,
        slowest_ms: 1e3
            * all.filter_map(|rule| rule["evaluation"]["seconds"].as_f64()).fold(0.0, f64::max),
        false_alarms: list(&get(client, "alerts")?["alerts"]).iter().filter(is_builtin).count(),
    })
}

/// Stores about `rows` of each signal, whose times end at the present, and gives their generators.
fn fill_until_now(client: &Client, rows: u64) -> Result<[Box<dyn Generator>; 3]> {
    let start = time::now() - rows / RATE * SECOND;
    let clock = Clock::Simulated { start, rows_per_second: RATE as f64 };
    let mut generators = Signal::ALL.map(|signal| {
        Profile::Fleet.generator(&Plan { signal, seed: 1, clock, levels: Vec::new(), repeats: 0 })
    });
    let (bar, mut stored) = (show::progress("rows", 3 * rows), 0);
    // Each pass makes up for the time that the one before has taken.
    for _ in 0..3 {
        let due = (time::now() - start) / SECOND * RATE;
        for generator in &mut generators {
            fill::store(
                client,
                &mut **generator,
                due - stored,
                &bar,
                &mut |_| Ok(()),
                &|_| Ok(()),
            )?;
        }
        stored = due;
    }
    Ok(generators)
}

fn load(target: &Target, watch: Duration) -> Result<f64> {
    let cpu = || target.cpu_seconds().context("this system does not tell a process's CPU time");
    let (before, start) = (cpu()?, Instant::now());
    interrupt::sleep_until(start + watch)?;
    Ok((cpu()? - before) / start.elapsed().as_secs_f64())
}

fn switch_builtin(client: &Client, enabled: bool) -> Result<()> {
    list(&get(client, "alerts/rules")?["builtin"]).iter().try_for_each(|rule| {
        let name = rule["name"].as_str().unwrap_or_default();
        client.put(&format!("builtin-rules/{name}"), &json!({"all": {"enabled": enabled}}))
    })
}

fn get(client: &Client, route: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&client.fetch(&Question::new(route), TIMEOUT)?)?)
}

fn list(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

pub fn table(runs: &[&RuleCost]) -> String {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let row = |run: &&RuleCost| {
        vec![
            run.name.clone(),
            show::count(run.rows as f64),
            run.rules.to_string(),
            percent(run.load_without),
            percent(run.load_with - run.load_without),
            show::milliseconds(run.slowest_ms),
            run.false_alarms.to_string(),
        ]
    };
    let header = [
        "Engine",
        "Rows",
        "Rules",
        "A core's share, for ingest",
        "For the rules",
        "Slowest rule",
        "False alarms",
    ];
    show::table(&header, &Vec::from_iter(runs.iter().map(row)))
}
