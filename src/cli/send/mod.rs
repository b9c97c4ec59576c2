//! `cliffless send`: sends lines to a server, from a pipe, from files, or from files that it follows.

mod follow;
mod place;
mod rotation;
mod shipper;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use self::shipper::{CHUNK_BYTES, QUIET, Shipper};
use super::client::{self, Client};
use super::import::{self, Input};
use super::post::Poster;
use super::progress::counted;
use super::{Failure, note, say};
use crate::collect::host;
use crate::formats::lines::{self, Origin};
use crate::model::time;

#[derive(clap::Args)]
pub struct Args {
    /// The files to send, which may be compressed with gzip or zstd [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The service that the lines are from [default: what journald says, else unknown_service]
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Go on sending what is added to the files, across their rotation. Run again, it resumes where
    /// it stopped
    #[arg(long, short, requires = "files")]
    follow: bool,
    /// Where --follow keeps its place in each file [default: ~/.local/state/cliffless]
    #[arg(long, env = "CLIFFLESS_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// How often to repeat a request that the server is too busy for. With --follow, and on a pipe
    /// once a line is stored, it waits for the server however long that takes
    #[arg(long, env = "CLIFFLESS_RETRIES", default_value_t = 10, value_name = "COUNT")]
    retries: u32,
    #[command(flatten)]
    client: client::Args,
}

pub fn run(
    Args { mut files, service, follow, state_dir, retries, client }: Args,
) -> Result<(), Failure> {
    let poster =
        Poster { client: Client::new(client)?, retries: Some(retries).filter(|_| !follow) };
    let origin =
        Origin { service: service.unwrap_or_default(), host: host::name(), file: String::new() };
    let mut shipper = Shipper::new(poster, origin);
    if follow {
        return follow::run(&files, &state_dir.map_or_else(place::default_dir, Ok)?, &mut shipper);
    } else if files.is_empty() {
        files.push("-".into());
    }
    let mut unread = 0;
    for path in &files {
        if let Err(cause) = send_whole(path, &mut shipper)? {
            note(format_args!("error: cannot read {}: {cause}", path.display()));
            unread += 1;
        }
    }
    say(format_args!("Sent {}", counted(shipper.stored, "logs")));
    match (unread, shipper.rejected) {
        (0, 0) => Ok(()),
        (_, 0) => Err(Failure::new(format!("{} could not be read", counted(unread, "files")))),
        (_, rejected) => {
            Err(Failure::new(format!("{} could not be stored", counted(rejected, "logs"))))
        }
    }
}

/// Sends a file or a pipe to its end. The inner error is the input's, and the outer the server's.
fn send_whole(path: &Path, shipper: &mut Shipper) -> Result<io::Result<()>, Failure> {
    let is_pipe = import::is_stdin(path);
    shipper.set_file(Some(path).filter(|_| !is_pipe));
    let (pieces, mut text) = (read_in_background(path.into()), Vec::new());
    let (mut read_at, mut sent_at, mut is_first) = (Instant::now(), Instant::now(), true);
    loop {
        let end = match pieces.recv_timeout(QUIET / 4) {
            Ok(Ok(piece)) => {
                match std::mem::take(&mut is_first).then(|| lines::check_start(&piece)) {
                    Some(Err(cause)) => return Ok(Err(io::Error::other(cause))),
                    _ => {
                        text.extend(piece);
                        read_at = Instant::now();
                        None
                    }
                }
            }
            Ok(Err(cause)) => Some(Err(cause)),
            Err(RecvTimeoutError::Disconnected) => Some(Ok(())),
            Err(RecvTimeoutError::Timeout) => None,
        };
        if end.is_some() || text.len() >= CHUNK_BYTES || sent_at.elapsed() >= QUIET / 2 {
            let chunk =
                shipper.cut(&text, (end.is_some(), read_at.elapsed() >= QUIET), time::now());
            let length = chunk.length;
            shipper.send(chunk, &text)?;
            text.drain(..length);
            sent_at = Instant::now();
        }
        if let Some(outcome) = end {
            return Ok(outcome);
        } else if is_pipe && shipper.stored > 0 {
            shipper.wait_for_the_server();
        }
    }
}

/// Reads on another thread, so that lines are sent while a pipe is silent.
fn read_in_background(path: PathBuf) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, pieces) = mpsc::sync_channel(16);
    thread::spawn(move || {
        let read_all = || {
            let (mut input, mut piece) = (Input::decoding(import::open(&path)?), vec![0; 64 << 10]);
            while let length @ 1.. = input.read(&mut piece)?
                && sender.send(Ok(piece[..length].into())).is_ok()
            {}
            Ok(())
        };
        read_all().or_else(|cause| sender.send(Err(cause)))
    });
    pieces
}
