//! `receivers`: the CPU time that remote write and Loki's push cost, for the same requests.

mod requests;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::requests::{Protocol, Requests};
use crate::client::Client;
use crate::profile::Signal;
use crate::results::{Measurement, Recorder};
use crate::target::TargetArgs;
use crate::victoria::Victoria;
use crate::{interrupt, show};

/// How many requests are in flight, as with a few of Prometheus's shards.
const SENDERS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// How many samples, or lines, to send by each protocol. All requests are made first, in memory
    #[arg(long, default_value = "10M", value_parser = show::parse_count)]
    rows: u64,

    /// The protocols to measure
    #[arg(long, value_delimiter = ',', default_value = "remote-write,loki-protobuf,loki-json")]
    protocol: Vec<Protocol>,

    /// Also send remote write to this binary of VictoriaMetrics
    #[arg(long, value_name = "PATH")]
    metrics_peer: Option<PathBuf>,

    /// Also send Loki's push to this binary of VictoriaLogs
    #[arg(long, value_name = "PATH")]
    logs_peer: Option<PathBuf>,

    /// Write the results here as JSON, after each system
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    target: TargetArgs,
}

/// One system's figures for one protocol.
#[derive(Clone, Serialize, Deserialize)]
pub struct PushCost {
    name: String,
    is_peer: bool,
    protocol: Protocol,
    rows: u64,
    /// User and system time, from the first request until no background work is left.
    cpu_seconds: f64,
}

impl Measurement for PushCost {
    const KIND: &str = "receivers";
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.target.url.is_none(), "receivers starts its own servers, so it takes no --url");
    let mut recorder = Recorder::new(args.out.as_deref())?;
    for &protocol in &args.protocol {
        let requests = Requests::of(protocol, args.rows)?;
        let cost = |name, is_peer, cpu_seconds| PushCost {
            name,
            is_peer,
            protocol,
            rows: requests.rows,
            cpu_seconds,
        };
        for engine in args.target.engines() {
            let target = args.target.start(engine, &[])?;
            let seconds = spent(
                || target.cpu_seconds(),
                || send(&target.client, "", &requests).and(target.settle()),
            )?;
            let stored = target.size_of(protocol.signal())?.0;
            ensure!(stored == requests.rows, "{stored} of {} rows are stored", requests.rows);
            recorder.add(cost(target.server.name(), false, seconds))?;
        }
        let peer =
            if protocol.signal() == Signal::Points { &args.metrics_peer } else { &args.logs_peer };
        if let Some(binary) = peer {
            let (name, seconds) = measure_peer(binary, &args.target.work_dir, &requests)?;
            recorder.add(cost(name.into(), true, seconds))?;
        }
    }
    print!("{}", table(&recorder.runs::<PushCost>()));
    Ok(())
}

fn measure_peer(
    binary: &Path,
    work_dir: &Path,
    requests: &Requests,
) -> Result<(&'static str, f64)> {
    let signal = requests.protocol.signal();
    let (peer, prefix) = (
        Victoria::start(signal, binary, work_dir)?,
        if signal == Signal::Logs { "/insert" } else { "" },
    );
    let work = || send(&peer.client, prefix, requests).and(peer.settle());
    Ok((peer.name(), spent(|| peer.child.cpu_seconds(), work)?))
}

fn spent<T>(
    cpu_seconds: impl Fn() -> Option<f64>,
    work: impl FnOnce() -> Result<T>,
) -> Result<f64> {
    let cpu = || cpu_seconds().context("this system does not tell a process's CPU time");
    let before = cpu()?;
    work().and_then(|_| Ok(cpu()? - before))
}

fn send(client: &Client, prefix: &str, Requests { protocol, bodies, .. }: &Requests) -> Result<()> {
    let (next, route) = (AtomicUsize::new(0), format!("{prefix}{}", protocol.route()));
    let send_some = || {
        while let Some(body) = bodies.get(next.fetch_add(1, Ordering::Relaxed)) {
            interrupt::check().and_then(|()| client.push(&route, protocol.headers(), body))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let senders = Vec::from_iter((0..SENDERS).map(|_| scope.spawn(send_some)));
        senders
            .into_iter()
            .try_for_each(|sender| sender.join().ok().context("a sender panicked")?)
    })
}

pub fn table(runs: &[&PushCost]) -> String {
    let row = |run: &&PushCost| {
        let peer =
            runs.iter().find(|peer| peer.is_peer && !run.is_peer && peer.protocol == run.protocol);
        vec![
            run.protocol.name().into(),
            run.name.clone(),
            show::count(run.rows as f64),
            format!("{:.0} ns", run.cpu_seconds * 1e9 / run.rows as f64),
            show::or_dash(peer, |peer| format!("{:.2}", run.cpu_seconds / peer.cpu_seconds)),
        ]
    };
    let header = ["Protocol", "System", "Rows", "CPU a row", "Of the peer's"];
    show::table(&header, &Vec::from_iter(runs.iter().map(row)))
}
