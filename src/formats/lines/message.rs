//! Reads the time, level and fields of what a program has logged.

use super::entry::{ATTRIBUTES_MAX, Attribute, Entry};
use super::{access_log, times};
use crate::model::attribute::text_of;
use crate::model::rules::severity;
use crate::model::text::without_colours;
use crate::model::{Nanos, json};

/// The keys that JSON loggers use, the surest first.
const MESSAGE_KEYS: [&str; 8] =
    ["msg", "message", "Message", "@message", "@m", "@mt", "short_message", "event"];
const LEVEL_KEYS: [&str; 10] = [
    "level_name",
    "levelname",
    "level",
    "Level",
    "log.level",
    "LogLevel",
    "lvl",
    "@level",
    "@l",
    "severity",
];
const TIME_KEYS: [&str; 9] = [
    "@timestamp",
    "timestamp",
    "Timestamp",
    "time",
    "ts",
    "@t",
    "datetime",
    "timeMillis",
    "asctime",
];

/// Fills in an entry from its body. What the message says of itself outranks its envelope, which
/// gives all of a program's output one priority.
pub fn read(entry: &mut Entry, now: Nanos) {
    if json::is_object(&entry.body) {
        read_json(entry, now);
    } else if !access_log::read(entry) {
        entry.time = times::leading(&entry.body).or(entry.time);
        // Inference finds the level of a line that has none so far.
        let own = || severity::from_leading_word(&without_colours(&entry.body));
        if let Some(severity) = ["info", "notice"].contains(&&*entry.level).then(own).flatten() {
            entry.set_level(&severity::range_name(severity).to_lowercase());
        }
    }
}

fn read_json(entry: &mut Entry, now: Nanos) {
    let object = std::mem::take(&mut entry.body);
    let mut fields = Vec::from_iter(json::members(&object).take(ATTRIBUTES_MAX + 1));
    let is_complete = fields.len() <= ATTRIBUTES_MAX;
    // Rust's `tracing` puts the message among an event's fields.
    if let Some(at) = fields.iter().position(|(key, value)| key == "fields" && json::is_map(value))
        && json::member(fields[at].1, "message").is_some()
        && json::items(fields[at].1).count() <= ATTRIBUTES_MAX
    {
        let (_, inner) = fields.remove(at);
        fields.extend(json::members(inner));
    }
    // Serilog leaves out the level Information.
    if fields.iter().any(|(key, _)| key == "@t") && entry.level.is_empty() {
        entry.set_level("info");
    }
    let time = take(&mut fields, &TIME_KEYS, |value| times::of_field(&text_of(value), now));
    entry.time = time.or(entry.time);
    // Go's `slog` writes a level between two names as `WARN+2`.
    let level = |value: &str| {
        let name = text_of(value);
        Some((severity::from_field(name.split('+').next()?)?, name.into()))
    };
    if let Some((severity, name)) = take(&mut fields, &LEVEL_KEYS, level) {
        let name: String = name;
        let is_number = name.parse::<u8>().is_ok();
        entry.level = if is_number { severity::range_name(severity).to_lowercase() } else { name };
        entry.severity = severity;
    }
    let message = |value: &str| value.starts_with('"').then(|| json::unquoted(value).into_owned());
    match take(&mut fields, &MESSAGE_KEYS, message).filter(|_| is_complete) {
        Some(message) => {
            let rest = fields.into_iter().map(|(key, it)| (key.into(), Attribute::Json(it.into())));
            entry.attributes.extend(rest);
            entry.body = message;
        }
        None => entry.body = object,
    }
}

/// Removes the field with the earliest of `keys` whose value `parse` takes.
fn take<T>(
    fields: &mut Vec<(std::borrow::Cow<str>, &str)>,
    keys: &[&str],
    parse: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    keys.iter().find_map(|key| {
        let at = fields.iter().rposition(|(own, _)| own == key)?;
        parse(fields[at].1).inspect(|_| drop(fields.remove(at)))
    })
}
