//! `report`: results as Markdown tables and SVG charts.

mod chart;
mod timeline;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;

use self::chart::{Axis, Chart, Guide, Line, Point};
use crate::ramp::{Phase, Ramp};
use crate::results::{Results, Setting};
use crate::staircase::{Climb, MEDIAN_MAX_MS};
use crate::target::ServerInfo;
use crate::{
    alerts, cardinality, endurance, explore, peers, prometheus, ramp, receivers, replica, show,
    staircase, writers,
};

#[derive(clap::Args)]
pub struct Args {
    /// Files that `--out` wrote
    #[arg(required = true)]
    files: Vec<PathBuf>,

    /// Where to write `README.md` and the charts
    #[arg(long, value_name = "DIR", default_value = "report")]
    out_dir: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let read =
        |file: &PathBuf| -> Result<Results> { Ok(serde_json::from_slice(&fs::read(file)?)?) };
    let read =
        |file| read(file).with_context(|| format!("{} is not a results file", file.display()));
    let all = args.files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let dir = &args.out_dir;
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;

    let mut blocks =
        vec!["# Benchmark results\n\nWritten by `cliffless-bench report`.\n".to_owned()];
    for (file, results) in args.files.iter().zip(&all) {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let (climbs, ramped) = (results.runs()?, results.runs()?);
        blocks.push(format!("## {name}\n\n{}", describe(&results.setting, &climbs, &ramped)));
        let draw = |suffix: &str, chart: Chart| draw(dir, &format!("{name}-{suffix}.svg"), &chart);
        blocks.extend(staircases(&borrowed(&climbs), draw)?);
        blocks.extend(ramps(&borrowed(&ramped), draw)?);
        let sweeps = results.runs()?;
        blocks.extend((!sweeps.is_empty()).then(|| writers::table(&borrowed(&sweeps))));
        blocks.extend(sweeps.iter().map(|run| folded(&run.name(), &writers::steps_table(run))));
        let comparisons = results.runs()?;
        blocks.extend((!comparisons.is_empty()).then(|| peers::table(&borrowed(&comparisons))));
        let losses = results.runs()?;
        blocks.extend((!losses.is_empty()).then(|| replica::table(&borrowed(&losses))));
        blocks.extend(losses.iter().map(|run| folded(&run.name, &replica::trials_table(run))));
        blocks.extend(results.runs()?.iter().map(prometheus::table));
        let explored = results.runs()?;
        blocks.extend((!explored.is_empty()).then(|| explore::table(&borrowed(&explored))));
        let crowds = results.runs()?;
        blocks.extend((!crowds.is_empty()).then(|| cardinality::table(&borrowed(&crowds))));
        let costs = results.runs()?;
        blocks.extend((!costs.is_empty()).then(|| alerts::table(&borrowed(&costs))));
        let pushes = results.runs()?;
        blocks.extend((!pushes.is_empty()).then(|| receivers::table(&borrowed(&pushes))));
        let long = results.runs()?;
        if !long.is_empty() {
            let file = format!("{name}.svg");
            timeline::write(&borrowed(&long), &dir.join(&file))
                .with_context(|| format!("cannot write {file}"))?;
            blocks.push(format!("![memory, disk, files and times]({file})\n"));
            blocks.push(endurance::tables(&borrowed(&long)));
        }
    }
    let page = dir.join("README.md");
    fs::write(&page, blocks.join("\n"))
        .with_context(|| format!("cannot write {}", page.display()))?;
    println!("wrote {}", page.display());
    Ok(())
}

fn borrowed<T>(runs: &[T]) -> Vec<&T> {
    runs.iter().collect()
}

fn describe(setting: &Setting, climbs: &[Climb], ramps: &[Ramp]) -> String {
    let Setting { date, commit, command, cpu, cores, memory_bytes, system } = setting;
    let servers = climbs.iter().map(|it| &it.server).chain(ramps.iter().map(|it| &it.server));
    let server = |s: &ServerInfo| {
        format!(" {} {}, durability {}.", s.engine, s.engine_version, s.durability)
    };
    let servers: String =
        std::collections::BTreeSet::from_iter(servers.map(server)).into_iter().collect();
    let [commit, cpu] = [commit, cpu].map(|text| show::or_dash(text.clone(), String::from));
    let memory = show::or_dash(*memory_bytes, |bytes| ByteSize(bytes).to_string());
    format!(
        "`{command}`\n\n{date}, commit {commit}, {cores} cores of {cpu}, {memory}, {system}.{servers}\n"
    )
}

/// Draws a chart, and gives the Markdown that shows it, or none if it has no points.
fn draw(dir: &Path, file: &str, chart: &Chart) -> Result<String> {
    if chart.lines.iter().all(|line| line.points.is_empty()) {
        return Ok(String::new());
    }
    chart.write(&dir.join(file)).with_context(|| format!("cannot write {file}"))?;
    Ok(format!("![{} against {}]({file})\n", chart.y.title, chart.x.title))
}

fn folded(title: &str, table: &str) -> String {
    format!("<details><summary>{title}</summary>\n\n{table}\n</details>\n")
}

fn staircases(
    climbs: &[&Climb],
    draw: impl Fn(&str, Chart) -> Result<String>,
) -> Result<Vec<String>> {
    if climbs.is_empty() {
        return Ok(Vec::new());
    }
    let line = |climb: &&Climb| {
        let points = climb.levels.iter().filter_map(|level| {
            let (x, y) = (level.rows as f64, level.slowest()?.median_ms());
            Some(Point { x, y, failed: level.failure.is_some() })
        });
        let signal = climb.signal.name();
        let name = climb.name().replacen(&format!(" {signal}"), "", 1);
        Line { panel: signal.to_owned(), name, points: points.collect() }
    };
    let chart = Chart {
        x: Axis { title: "rows stored", label: show::count },
        y: Axis { title: "slowest page", label: show::milliseconds },
        guide: Guide::Level(MEDIAN_MAX_MS, "5 s"),
        lines: climbs.iter().map(line).collect(),
    };
    let mut blocks = vec![draw("latency", chart)?, staircase::levels_table(climbs)];
    blocks.extend(staircase::restarts_table(climbs).into_iter().chain([staircase::cliffs(climbs)]));
    let probes = |climb: &&Climb| folded(&climb.name(), &staircase::probes_table(climb));
    blocks.extend(climbs.iter().map(probes));
    Ok(blocks)
}

fn ramps(ramps: &[&Ramp], draw: impl Fn(&str, Chart) -> Result<String>) -> Result<Vec<String>> {
    if ramps.is_empty() {
        return Ok(Vec::new());
    }
    let line = |ramp: &Ramp, (phases, batches): (&[Phase], &str)| {
        let points = ramp.steps_of(phases).map(|step| Point {
            x: step.offered_rows_per_second,
            y: step.acknowledged_rows_per_second,
            failed: step.failure.is_some(),
        });
        let mut points: Vec<_> = points.collect();
        points.sort_by(|a, b| a.x.total_cmp(&b.x));
        let name = format!("{} on {}, {batches}", ramp.profile.name(), ramp.server.name());
        Line { panel: ramp.signal.name().to_owned(), name, points }
    };
    let ladders = [(Phase::LARGE, "large batches"), (Phase::SMALL, "batches of 100")];
    let lines = ramps.iter().flat_map(|ramp| ladders.map(|ladder| line(ramp, ladder)));
    let chart = Chart {
        x: Axis { title: "rows/s offered", label: show::count },
        y: Axis { title: "rows/s acknowledged", label: show::count },
        guide: Guide::Diagonal("all that was offered"),
        lines: lines.filter(|line| !line.points.is_empty()).collect(),
    };
    let mut blocks = vec![draw("throughput", chart)?, ramp::table(ramps)];
    blocks.extend(ramps.iter().map(|ramp| folded(&ramp.name(), &ramp::steps_table(ramp))));
    Ok(blocks)
}
