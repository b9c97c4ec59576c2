//! Reads syslog: messages by RFC 5424 and RFC 3164, in the two framings of RFC 6587.

use std::sync::LazyLock;

use chrono::{DateTime, Datelike, NaiveDateTime};
use regex::Regex;

use super::lines::entry::{ATTRIBUTES_MAX, Entry, EntryWriter};
use super::lines::{Origin, read_message, times};
use super::{Reserve, Result, Transcoded};
use crate::model::Nanos;
use crate::model::json::quoted_length;
use crate::model::time::DAY;

/// The longest message. A longer one goes on in a record of its own.
pub const MESSAGE_BYTES_MAX: usize = 256 << 10;

const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv",
    "ftp", "ntp", "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4",
    "local5", "local6", "local7",
];

/// The header of RFC 3164, after its priority: a time, a host and a tag, each of which some omit.
static OLD_HEADER: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"([A-Z][a-z]{2} [ 0-9]?[0-9] [0-9:]{8}|[0-9]{4}-[0-9]{2}-[0-9]{2}T[^ ]+)";
    let (host, tag) = (r"([^ \[]*[^ \[:]) ", r"([^ :\[]{1,128})(?:\[([^\] ]*)\])?:(?: |$)");
    Regex::new(&format!("^(?:{time} (?:{host})?)?(?:{tag})?")).expect("the pattern is valid")
});

/// The first message of a stream of them, and its length with its framing, if all of it has come.
///
/// A message either follows its length and a space, or ends with a newline.
pub fn first_frame(stream: &[u8], has_ended: bool) -> Option<(&[u8], usize)> {
    let digits = stream.iter().take(7).take_while(|byte| byte.is_ascii_digit()).count();
    let counted = str::from_utf8(&stream[..digits]).ok().and_then(|it| it.parse::<usize>().ok());
    let counted = counted.filter(|length| *length <= MESSAGE_BYTES_MAX);
    let near = &stream[..stream.len().min(MESSAGE_BYTES_MAX)];
    let (start, end, framing) = match counted.filter(|_| stream[digits..].starts_with(b" <")) {
        Some(length) => (digits + 1, digits + 1 + length, 0),
        None => match memchr::memchr2(b'\n', 0, near) {
            Some(end) => (0, end, 1),
            None => (0, MESSAGE_BYTES_MAX, 0),
        },
    };
    match stream.get(start..end) {
        Some(message) => Some((message, end + framing)),
        None => (has_ended && !stream.is_empty()).then(|| (&stream[start..], stream.len())),
    }
}

/// Adds a datagram to a stream, as one message.
pub fn push_frame(datagram: &[u8], stream: &mut Vec<u8>) {
    // Without a priority, RFC 3164 has a relay add this one.
    let priority = if datagram.starts_with(b"<") { "" } else { "<13>" };
    stream.extend(format!("{} {priority}", priority.len() + datagram.len()).bytes());
    stream.extend_from_slice(datagram);
}

/// Transcodes a stream of messages that were received at `now`.
pub fn transcode(
    mut stream: &[u8],
    origin: &Origin,
    now: Nanos,
    reserve: Reserve,
) -> Result<Transcoded> {
    let mut writer = EntryWriter::new(origin, now, reserve);
    while let Some((message, length)) = first_frame(stream, true) {
        let message = String::from_utf8_lossy(message);
        let message = message.trim_end_matches(['\n', '\r', '\0']);
        if !message.is_empty() {
            writer.write(&read(message, now))?;
        }
        stream = &stream[length..];
    }
    Ok(writer.finish())
}

/// Reads a message. What has no header that can be read is kept as it is.
fn read(message: &str, now: Nanos) -> Entry {
    let (priority, rest) = split_priority(message).unzip();
    let entry = rest.map(|rest| of_rfc_5424(rest).unwrap_or_else(|| of_rfc_3164(rest, now)));
    let mut entry = entry.unwrap_or_else(|| Entry { body: message.into(), ..Entry::default() });
    if let Some(priority) = priority {
        entry.set_priority(priority % 8);
        entry.add_text("syslog.facility", FACILITIES[priority / 8]);
    }
    if entry.service.is_empty() {
        entry.service = "syslog".into();
    }
    read_message(&mut entry, now);
    entry
}

fn split_priority(message: &str) -> Option<(usize, &str)> {
    let (digits, rest) = message.strip_prefix('<')?.split_once('>')?;
    Some((digits.parse().ok().filter(|priority| priority / 8 < FACILITIES.len())?, rest))
}

fn of_rfc_5424(text: &str) -> Option<Entry> {
    let words = Vec::from_iter(text.strip_prefix("1 ")?.splitn(6, ' '));
    let [time, host, application, process, id, rest] = words[..] else { return None };
    let given = |word: &str| if word == "-" { String::new() } else { word.to_owned() };
    // A sender with no clock writes a dash, or the start of 1970.
    let time = (time == "-" || time.contains('T')).then(|| times::zoned(time))?;
    let mut entry =
        Entry { time, host: given(host), service: given(application), ..Entry::default() };
    entry.add_number("process.pid", process);
    entry.add_text("syslog.msgid", id);
    let message = rest.strip_prefix('-').or_else(|| read_structured_data(rest, &mut entry))?;
    let message = if message.is_empty() { message } else { message.strip_prefix(' ')? };
    // rsyslog keeps the space that followed the tag of a message that it relays.
    entry.body = message.strip_prefix([' ', '\u{feff}']).unwrap_or(message).into();
    Some(entry)
}

/// Adds each parameter of the like of `[id name="value"]` as `id.name`. Gives the text after them.
fn read_structured_data<'a>(mut text: &'a str, entry: &mut Entry) -> Option<&'a str> {
    while let Some(element) = text.strip_prefix('[') {
        let (id, mut rest) = element.split_at(element.find([' ', ']']).filter(|it| *it <= 64)?);
        while let Some(parameter) = rest.strip_prefix(' ') {
            let (name, value) = parameter.split_once('=').filter(|it| it.1.starts_with('"'))?;
            let length =
                quoted_length(value).filter(|_| entry.attributes.len() < ATTRIBUTES_MAX)?;
            let pieces = value[1..length - 1].split(r"\\");
            let pieces = pieces.map(|piece| piece.replace(r#"\""#, "\"").replace(r"\]", "]"));
            entry.add_text(&format!("{id}.{name}"), &Vec::from_iter(pieces).join(r"\"));
            rest = &value[length..];
        }
        text = rest.strip_prefix(']')?;
    }
    Some(text)
}

fn of_rfc_3164(text: &str, now: Nanos) -> Entry {
    let Some(header) = OLD_HEADER.captures(text) else { return Entry::default() };
    let [time, host, tag, process] =
        std::array::from_fn(|index| header.get(index + 1).map_or("", |group| group.as_str()));
    // The time has no year, so it is the latest that is not in the future.
    let in_year = |years_ago| {
        let year = DateTime::from_timestamp_nanos(now + DAY).year() - years_ago;
        let time = NaiveDateTime::parse_from_str(&format!("{year} {time}"), "%Y %b %e %H:%M:%S");
        times::local(time.ok()?, now).filter(|time| now - time < 180 * DAY)
    };
    let mut entry = Entry {
        time: times::zoned(time).or_else(|| (0..2).find_map(in_year)),
        body: text[header.get_match().end()..].into(),
        service: tag.into(),
        host: host.into(),
        ..Entry::default()
    };
    entry.add_number("process.pid", process);
    entry
}
