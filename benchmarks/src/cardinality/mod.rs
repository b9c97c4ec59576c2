//! `cardinality`: what a panel of 1,000 series costs among more and more others.

mod series;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use self::series::{POD_SERIES, Pods, SERIES_MIN};
use crate::client::Client;
use crate::profile::{Generator, Signal};
use crate::results::{Measurement, Recorder};
use crate::staircase::{ProbeTimes, asker, time_probes};
use crate::target::TargetArgs;
use crate::{fill, show};

const TIMEOUT: Duration = Duration::from_secs(30);
const REPEATS: usize = 5;
const PANELS_AT_ONCE: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// The numbers of active series, each in a store of its own
    #[arg(long, default_value = "20k,1M", value_delimiter = ',', value_parser = show::parse_count)]
    series: Vec<u64>,

    /// How many minutes each series reports for
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(6..=1000))]
    reports: u64,

    /// Write the results here as JSON, after each store
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    target: TargetArgs,
}

/// One store's figures.
#[derive(Clone, Serialize, Deserialize)]
pub struct Crowd {
    name: String,
    series: u64,
    bytes_per_row: f64,
    cpu_ns_per_row: Option<f64>,
    /// The peak during the fill, and the panels that follow it.
    peak_resident_bytes: Option<u64>,
    /// The panels right after the fill, and after a restart has sealed every point.
    live: Vec<ProbeTimes>,
    restarted: Vec<ProbeTimes>,
    at_once_ms: f64,
}

impl Measurement for Crowd {
    const KIND: &str = "cardinality";
}

pub fn run(args: &Args) -> Result<()> {
    let fits = |series: &u64| *series >= SERIES_MIN && series.is_multiple_of(POD_SERIES);
    ensure!(
        args.series.iter().all(fits),
        "--series takes multiples of {POD_SERIES}, from {SERIES_MIN}"
    );
    ensure!(args.target.url.is_none(), "cardinality starts its own servers, so it takes no --url");
    let mut recorder = Recorder::new(args.out.as_deref())?;
    for engine in args.target.engines() {
        for series in &args.series {
            recorder.add(measure(args, engine, *series)?)?;
        }
    }
    let runs = recorder.runs::<Crowd>();
    print!("{}", table(&runs));
    let mut panels = runs.iter().flat_map(|run| run.live.iter().chain(&run.restarted));
    panels.try_for_each(|it| {
        it.error.as_ref().map_or(Ok(()), |error| Err(anyhow::anyhow!("{}: {error}", it.name)))
    })
}

fn measure(args: &Args, engine: &str, series: u64) -> Result<Crowd> {
    let (mut target, mut pods) = (args.target.start(engine, &[])?, Pods::new(series, args.reports));
    let (name, rows) = (target.server.name(), pods.rows());
    let fill =
        fill::measure(&target, &mut pods, rows, &show::progress(&name, rows), &mut |_| Ok(()))?;
    let rounds = Vec::from_iter((0..REPEATS).map(|repeat| pods.probes(repeat)));
    let live = time_probes(rounds.iter(), f64::INFINITY, asker(&target.client, TIMEOUT))?;
    let (at_once_ms, peak_resident_bytes) =
        (at_once(&target.client, &pods)?, target.peak_resident_bytes());
    target.restart(&[]).and_then(|()| target.settle())?;
    Ok(Crowd {
        restarted: time_probes(rounds.iter(), f64::INFINITY, asker(&target.client, TIMEOUT))?,
        bytes_per_row: target.size_of(Signal::Points)?.1 as f64 / rows as f64,
        cpu_ns_per_row: fill.server_cpu_ns_per_row,
        name,
        series,
        peak_resident_bytes,
        live,
        at_once_ms,
    })
}

/// The milliseconds until a whole dashboard has loaded.
fn at_once(client: &Client, pods: &Pods) -> Result<f64> {
    let (probes, start) = (pods.probes(0), Instant::now());
    thread::scope(|scope| {
        let ask = |index: usize| {
            let (probe, client) = (&probes[index % probes.len()], client.separate());
            scope.spawn(move || {
                probe.check(&probe.question.read(&client.fetch(&probe.question, TIMEOUT)?)?)
            })
        };
        Vec::from_iter((0..PANELS_AT_ONCE).map(ask))
            .into_iter()
            .try_for_each(|it| it.join().expect("no panel panics"))
    })?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

pub fn table(runs: &[&Crowd]) -> String {
    let row = |title: &str, cell: &dyn Fn(&Crowd) -> String| {
        Vec::from_iter([title.to_owned()].into_iter().chain(runs.iter().map(|run| cell(run))))
    };
    let panel = |(index, panel): (usize, &ProbeTimes)| {
        row(&panel.name, &|run| {
            [&run.live, &run.restarted]
                .map(|it| show::milliseconds(it[index].median_ms()))
                .join("; ")
        })
    };
    let mut rows =
        Vec::from_iter(runs.iter().take(1).flat_map(|run| run.live.iter().enumerate()).map(panel));
    rows.extend([
        row(&format!("{PANELS_AT_ONCE} panels at once"), &|run| show::milliseconds(run.at_once_ms)),
        row("Bytes a point", &|run| show::figure(run.bytes_per_row)),
        row("Ingest CPU a point", &|run| {
            show::or_dash(run.cpu_ns_per_row, |it| show::figure(it) + " ns")
        }),
        row("Peak memory", &|run| {
            show::or_dash(run.peak_resident_bytes, |it| ByteSize(it).to_string())
        }),
    ]);
    let header = row("Live; after a restart", &|run| {
        format!("{}, {} series", run.name, show::count(run.series as f64))
    });
    show::table(&Vec::from_iter(header.iter().map(String::as_str)), &rows)
}
