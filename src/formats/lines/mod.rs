//! Reads log files: lines of text or JSON.
//!
//! A line first loses its [envelope](envelope), if Docker or journald has put it in one. It then
//! joins the record before if it [continues a stack trace](stack). Last, the [message](message)
//! is read for its time, level and fields.

mod access_log;
pub(super) mod entry;
mod envelope;
mod message;
mod stack;
pub(super) mod times;

pub use self::entry::Origin;
use self::entry::{Entry, EntryWriter};
use self::envelope::Line;
use self::stack::Trace;
use super::{FormatError, Reserve, Result, Transcoded};
use crate::model::Nanos;
use crate::model::text::without_colours;

pub(super) use self::message::read as read_message;

/// The longest line, and the longest stack trace. What is longer goes on in a record of its own.
pub const RECORD_BYTES_MAX: usize = 1 << 20;

/// A record that the next line may yet continue.
struct Unfinished {
    first: Line,
    /// Where it starts in the text.
    start: usize,
    trace: Trace,
    /// The empty lines since its last, which count only if it goes on.
    blanks: usize,
}

/// Transcodes the records of `text`, which were read at `now`, and gives how many bytes they took.
/// Unless the text `is_whole`, its last record is left, as more of it may follow.
pub fn transcode(
    (text, is_whole): (&[u8], bool),
    origin: &Origin,
    now: Nanos,
    reserve: Reserve,
) -> Result<(Transcoded, usize)> {
    let mut writer = EntryWriter::new(origin, now, reserve);
    let length = for_each_record((text, is_whole), |record| writer.write(&record.finish(now)))?;
    Ok((writer.finish(), length))
}

/// Where each record of a whole text starts.
pub fn record_starts(text: &[u8]) -> Vec<usize> {
    let mut starts = Vec::new();
    let _ = for_each_record((text, true), |record| {
        starts.push(record.start);
        Ok(())
    });
    starts
}

fn for_each_record(
    (text, is_whole): (&[u8], bool),
    mut take: impl FnMut(Unfinished) -> Result<()>,
) -> Result<usize> {
    let (mut open, mut end) = (None::<Unfinished>, 0);
    while let Some((line, length)) = first_line(&text[end..], is_whole) {
        let line = envelope::open(String::from_utf8_lossy(line).trim_start_matches('\u{feff}'));
        if !open.as_mut().is_some_and(|open| open.takes(&line)) && !line.is_blank() {
            let new = Unfinished { trace: Trace::default(), first: line, start: end, blanks: 0 };
            open.replace(new).map_or(Ok(()), &mut take)?;
        }
        end += length;
    }
    match open {
        Some(last) if is_whole => take(last).map(|()| end),
        last => Ok(last.map_or(end, |last| last.start)),
    }
}

/// Refuses a file whose first bytes show that it is not UTF-8, or is compressed.
pub fn check_start(text: &[u8]) -> Result<()> {
    let cause = match text {
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [1..=255, 0, 1..=255, 0, ..]
        | [0, 1..=255, 0, 1..=255, ..] => "it is in UTF-16; save it as UTF-8",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed",
        _ => return Ok(()),
    };
    Err(FormatError::Malformed(cause.into()))
}

/// The first line, and its length with its end. A line ends with LF, CR or both.
fn first_line(text: &[u8], is_whole: bool) -> Option<(&[u8], usize)> {
    let near = &text[..text.len().min(RECORD_BYTES_MAX)];
    match memchr::memchr2(b'\n', b'\r', near) {
        Some(at) => Some((&text[..at], at + 1 + usize::from(text[at..].starts_with(b"\r\n")))),
        None if near.len() < text.len() => {
            let is_inside_a_character = |at: &usize| text[*at] & 0xc0 == 0x80;
            let cut = (near.len() - 3..=near.len()).rfind(|at| !is_inside_a_character(at));
            cut.or(Some(near.len())).map(|cut| (&text[..cut], cut))
        }
        None => (is_whole && !text.is_empty()).then_some((text, text.len())),
    }
}

impl Unfinished {
    /// Adds a line to the record, if it belongs there.
    fn takes(&mut self, line: &Line) -> bool {
        let Self { first, trace, blanks, .. } = self;
        let body = &mut first.entry.body;
        if line.writer != first.writer
            || body.len() + *blanks + line.entry.body.len() > RECORD_BYTES_MAX
        {
            return false;
        } else if line.is_blank() && !first.is_partial {
            *blanks += 1;
            return true;
        } else if !first.is_partial {
            if !trace.continues(body.trim_end(), without_colours(&line.entry.body).trim_end()) {
                return false;
            }
            body.extend(std::iter::repeat_n('\n', 1 + std::mem::take(blanks)));
        }
        body.push_str(&line.entry.body);
        first.is_partial = line.is_partial;
        true
    }

    fn finish(self, now: Nanos) -> Entry {
        let mut entry = self.first.entry;
        read_message(&mut entry, now);
        if self.trace != Trace::None && stack::is_uncaught(&entry.body) {
            entry.set_level("error");
        }
        entry
    }
}
