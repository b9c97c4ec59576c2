//! `cliffless import`: sends OTLP files to a server.
//!
//! A file's bytes ([`input`]) are cut into [`documents`], which become protobuf requests. The
//! [`sender`] joins these into batches and [posts](super::post) them; the [`report`] tells what came of it.

mod documents;
mod input;
mod json_text;
mod report;
mod sender;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use self::documents::Documents;
pub use self::input::Input;
use self::report::Report;
use self::sender::Sender;
use super::Failure;
use super::client::{self, Client};
use super::post::Poster;

/// The largest document, which is read whole. A file may hold any number of them.
const DOCUMENT_BYTES_MAX: usize = if cfg!(test) { 1 << 20 } else { 512 << 20 };

#[derive(clap::Args)]
pub struct Args {
    /// The files to send; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How often to repeat a request that the server is too busy for
    #[arg(long, env = "CLIFFLESS_RETRIES", default_value_t = 10, value_name = "COUNT")]
    retries: u32,
    #[command(flatten)]
    client: client::Args,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let poster = Poster { client: Client::new(args.client)?, retries: Some(args.retries) };
    let mut sender = Sender::new(|signal, body: &[u8], report: &Report| {
        poster.post(signal, body, |warning| report.warn(warning))
    });
    let mut report = Report::new(total_bytes(&args.files));
    let outcome = args.files.iter().try_for_each(|path| {
        report.begin_file(if is_stdin(path) { Path::new("standard input") } else { path });
        match open(path) {
            Ok(file) => {
                let input = Input::decoding(report.track(file));
                sender.send_file(Documents::new(input), &mut report)
            }
            Err(cause) => {
                report.error(format!("cannot be opened: {cause}"));
                Ok(())
            }
        }
    });
    report.finish(outcome)
}

pub(super) fn open(path: &Path) -> io::Result<Box<dyn io::Read>> {
    Ok(if is_stdin(path) { Box::new(io::stdin().lock()) } else { Box::new(File::open(path)?) })
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The files' total size, or `None` if any is a pipe or otherwise of unknown size.
fn total_bytes(files: &[PathBuf]) -> Option<u64> {
    let size = |path: &PathBuf| {
        let metadata = path.metadata().ok()?;
        (metadata.is_file() && !is_stdin(path)).then_some(metadata.len())
    };
    files.iter().map(size).sum()
}
