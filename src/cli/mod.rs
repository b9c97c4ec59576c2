//! The command line: subcommands, their flags and the wiring.

mod backup;
mod check;
mod clickhouse;
mod client;
mod convert;
mod erase;
mod export;
mod filters;
pub mod import;
mod manual;
mod memory;
mod post;
mod progress;
mod remote;
mod restore;
mod send;
mod serve;
mod store;
mod token;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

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
    /// only if every record was stored. A file that is imported again after 15 minutes is stored
    /// twice.
    Import(import::Args),
    /// Send lines of text or JSON to a server as logs, from a pipe or from files
    ///
    /// It reads the time, level and message of Docker's, journald's and the usual JSON loggers'
    /// lines, and of access logs, and joins a stack trace into one record. Any other line is stored
    /// as text.
    Send(send::Args),
    /// Delete the records that filters select, or with none all of a signal's
    Delete(Box<erase::DeleteArgs>),
    /// Replace a text, such as a leaked key, in every stored record
    Redact(erase::RedactArgs),
    /// Write what a server holds to standard output, as OTLP JSON Lines
    Export(export::Args),
    /// Copy a running server's store to a directory or S3
    ///
    /// The backup holds all that was acknowledged before it began. Run again with the same DEST, it
    /// copies only what is new, and drops what the server has dropped in the usual course.
    Backup(backup::Args),
    /// Fill an empty data directory from a backup or a replica, verifying every byte
    Restore(restore::Args),
    /// Copy a store that no server has open to another engine, and verify the copy
    ///
    /// The original is kept.
    Convert(convert::Args),
    /// Verify a backup, a replica, or a store that no server has open
    ///
    /// The exit status is 0 only if every partition is sound, or has been repaired.
    Check(check::Args),
    /// Add, list and revoke named tokens, without a restart
    #[command(subcommand)]
    Token(token::Command),
    /// Write the statements that make a store in ClickHouse to standard output
    ///
    /// A server makes those of a single ClickHouse by itself. A cluster's must be run beforehand.
    #[cfg(feature = "clickhouse")]
    ClickhouseSchema(clickhouse::SchemaArgs),
    /// Write a shell's completions to standard output
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages to a directory
    Man {
        /// The directory, which is made if it is not there
        dir: PathBuf,
    },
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

/// Prints a line. Unlike `println!`, it does not panic if no one is reading.
fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Prints a line on standard error, and does not panic if no one is reading.
fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A database's or a server's words, made safe for a terminal.
fn one_line(message: &impl Display) -> String {
    Vec::from_iter(message.to_string().replace(char::is_control, " ").split_whitespace()).join(" ")
}

pub fn main() -> ExitCode {
    let given = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&given).unwrap_or_else(|error| error.exit());
    // Manual pages are for every user to read.
    if !matches!(cli.command, Some(Command::Man { .. })) {
        crate::storage::permissions::make_new_files_private();
    }
    let outcome = match cli.command.unwrap_or(Command::Serve(cli.serve.into())) {
        Command::Serve(args) => {
            serve::run(&args, given.subcommand().map_or(&given, |(_, own)| own))
        }
        Command::Import(args) => import::run(args),
        Command::Send(args) => send::run(args),
        Command::Delete(args) => erase::delete(*args),
        Command::Redact(args) => erase::redact(args),
        Command::Export(args) => export::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Restore(args) => restore::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Token(command) => token::run(command),
        #[cfg(feature = "clickhouse")]
        Command::ClickhouseSchema(args) => clickhouse::schema(&args),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { dir } => manual::pages(&dir),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            note(format_args!("error: {failure}"));
            ExitCode::FAILURE
        }
    }
}
