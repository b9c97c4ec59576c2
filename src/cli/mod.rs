//! The command line: subcommands, their flags and the wiring.

mod check;
mod client;
mod export;
pub mod import;
mod memory;
mod serve;
mod store;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server (the default)
    Serve(Box<serve::Args>),
    /// Send OTLP files to a server
    ///
    /// A file may hold JSON documents of any signals, one per line or pretty-printed; a protobuf
    /// request; or the length-prefixed messages of the Collector's file exporter. It may be
    /// compressed with gzip or zstd. Its content decides, never its name.
    ///
    /// What cannot be stored is named on standard error and the rest is sent. The exit status is 0
    /// only if every record was stored. A file that is imported twice is stored twice.
    Import(import::Args),
    /// Write what a server holds to standard output, as OTLP JSON Lines
    Export(export::Args),
    /// Verify the checksums and row counts of a store that no server has open
    ///
    /// The exit status is 0 only if every partition is sound, or has been repaired.
    Check(check::Args),
}

/// Why a command failed: one line that gives the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or(Command::Serve(cli.serve.into())) {
        Command::Serve(args) => serve::run(&args),
        Command::Import(args) => import::run(args),
        Command::Export(args) => export::run(args),
        Command::Check(args) => check::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // Unlike `eprintln!`, this does not panic if standard error is closed.
            let _ = writeln!(io::stderr(), "error: {failure}");
            ExitCode::FAILURE
        }
    }
}
