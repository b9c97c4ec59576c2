//! Benchmarks for Cliffless, through its HTTP API alone. `docs/benchmarks.md` gives the method.

mod alerts;
mod cardinality;
mod client;
mod cost;
mod endurance;
mod explore;
mod fill;
mod grpc;
mod interrupt;
mod payload;
mod peers;
mod probe;
mod process;
mod profile;
mod prometheus;
mod quick;
mod ramp;
mod receivers;
mod replica;
mod report;
mod results;
mod send;
mod show;
mod staircase;
mod target;
mod time;
mod victoria;
mod wire;
mod writers;

use std::process::ExitCode;

use clap::Parser;

/// The server's allocator, so that the decoding yardstick is a fair one.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Give the same rows and questions to Cliffless, ClickHouse and plain DuckDB
    Peers(peers::Args),
    /// Send sample telemetry to a running server: a live stream, or history
    Send(send::Args),
    /// Fill a store level by level, and find the read cliff at which its pages stop loading
    Staircase(staircase::Args),
    /// Time questions that nobody could precompute, beside VictoriaMetrics if it is given
    Explore(explore::Args),
    /// Time panels of 1,000 series among 20,000 others, and among a million
    Cardinality(cardinality::Args),
    /// Find what 200 alert rules cost a server with a history and a live stream
    Alerts(alerts::Args),
    /// Find what remote write and Loki's push cost, beside the Victoria stores if they are given
    Receivers(receivers::Args),
    /// Offer more and more rows a second, and find the most that a server takes
    Ramp(ramp::Args),
    /// Write from more and more senders at once, beside PostgreSQL where it is installed
    Writers(writers::Args),
    /// Simulate months of telemetry, and see whether memory, disk and query times level off
    Soak(endurance::soak::Args),
    /// Offer many times what a server can take, with wide queries, and watch its memory and health
    Overload(endurance::overload::Args),
    /// Kill a server that replicates, restore it and count the loss, beside Litestream if installed
    Replica(replica::Args),
    /// Give the same samples and PromQL to Cliffless and Prometheus, and compare answers and times
    Prometheus(prometheus::Args),
    /// Run small staircases and a short ramp on each engine, in about two minutes
    Quick(quick::Args),
    /// Turn results into Markdown tables and SVG charts
    Report(report::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    let outcome = interrupt::install().and_then(|()| match command {
        Command::Peers(args) => peers::run(&args),
        Command::Soak(args) => endurance::soak::run(&args),
        Command::Overload(args) => endurance::overload::run(&args),
        Command::Replica(args) => replica::run(&args),
        Command::Prometheus(args) => prometheus::run(&args),
        Command::Quick(args) => quick::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Send(args) => send::run(&args),
        Command::Staircase(args) => staircase::run(&args),
        Command::Explore(args) => explore::run(&args),
        Command::Cardinality(args) => cardinality::run(&args),
        Command::Alerts(args) => alerts::run(&args),
        Command::Receivers(args) => receivers::run(&args),
        Command::Ramp(args) => ramp::run(&args),
        Command::Writers(args) => writers::run(&args),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
