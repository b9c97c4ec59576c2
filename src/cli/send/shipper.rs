//! Turns text into requests, and posts them.

use std::path::Path;
use std::time::Duration;

use crate::cli::post::{Answer, Poster};
use crate::cli::{Failure, note};
use crate::formats::Transcoded;
use crate::formats::lines::{self, Origin, RECORD_BYTES_MAX};
use crate::model::{Nanos, Signal};

/// How much text makes a request.
pub const CHUNK_BYTES: usize = 512 << 10;
/// The most text that is held back for a record's end. Envelopes make a record several times larger.
pub const HELD_BYTES_MAX: usize = 4 * RECORD_BYTES_MAX;
/// How long a source must be silent before its last record counts as complete.
pub const QUIET: Duration = Duration::from_secs(1);

pub struct Shipper {
    poster: Poster,
    origin: Origin,
    pub stored: u64,
    pub rejected: u64,
}

/// The whole records at the start of some text, as a request.
pub struct Chunk {
    /// How much of the text they are.
    pub length: usize,
    /// When they were read. The same text and time give the same request, which a server knows again.
    pub time: Nanos,
    request: Transcoded,
}

impl Shipper {
    pub fn new(poster: Poster, origin: Origin) -> Self {
        Self { poster, origin, stored: 0, rejected: 0 }
    }

    pub fn url(&self) -> &str {
        self.poster.client.url()
    }

    pub fn set_file(&mut self, path: Option<&Path>) {
        let path = path.map(|path| std::path::absolute(path).unwrap_or(path.into()));
        self.origin.file = path.unwrap_or_default().to_string_lossy().into();
    }

    /// Has every later request wait out a restart of the server.
    pub fn wait_for_the_server(&mut self) {
        self.poster.retries = None;
    }

    /// Takes the records of `text` that can have no more to come: all if it `has_ended`, all whole
    /// lines if its source `is_quiet`, and else all but the last.
    pub fn cut(&self, text: &[u8], (has_ended, is_quiet): (bool, bool), time: Nanos) -> Chunk {
        let take = |text, is_whole| {
            // Only a lack of memory can fail, and this sets no limit.
            let outcome = lines::transcode((text, is_whole), &self.origin, time, &mut |_| true);
            let (request, length) = outcome.unwrap_or_default();
            Chunk { length, time, request }
        };
        let whole_lines = || &text[..memchr::memrchr2(b'\n', b'\r', text).map_or(0, |end| end + 1)];
        match if is_quiet && !has_ended { take(whole_lines(), true) } else { take(text, has_ended) }
        {
            Chunk { length: 0, .. } if text.len() >= HELD_BYTES_MAX => take(text, true),
            chunk => chunk,
        }
    }

    /// Posts a chunk that was cut from `text`, in halves if it is too large for the server.
    pub fn send(
        &mut self,
        Chunk { length, time, request }: Chunk,
        text: &[u8],
    ) -> Result<(), Failure> {
        let warn = |message: &str| note(format_args!("warning: {message}"));
        if request.records == 0 {
            return Ok(());
        }
        let (rejected, message) = match self.poster.post(Signal::Logs, &request.protobuf, warn)? {
            Answer::Stored { rejected, message } => (rejected, message),
            Answer::TooLarge(_) if request.records > 1 => {
                let starts = lines::record_starts(&text[..length]);
                let (first, second) = text[..length].split_at(starts[starts.len() / 2]);
                let mut send = |half| self.send(self.cut(half, (true, true), time), half);
                return send(first).and_then(|()| send(second));
            }
            Answer::TooLarge(message) | Answer::Invalid(message) => (request.records, message),
        };
        if !message.is_empty() {
            warn(&message);
        }
        self.stored += request.records.saturating_sub(rejected);
        self.rejected += rejected;
        Ok(())
    }
}
