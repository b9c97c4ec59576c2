//! Severities: their names, and how one is read from a line of text.

use std::ops::RangeInclusive;

use super::masks::has_digit;
use crate::model::LogDescriptor;
use crate::model::value::Pairs;

pub const MAX: u8 = 24;
const RANGE_NAMES: [&str; 7] = ["UNSPECIFIED", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];

/// The loggers' names for each range of four severities, from 1 on.
const NAMES: [&[&str]; 6] = [
    &["trace", "finest", "verbose", "trc", "trce", "trac", "vrb"],
    &["debug", "fine", "finer", "dbg", "dbug", "debu"],
    &["info", "information", "informational", "notice", "inf"],
    &["warn", "warning", "wrn"],
    &["error", "err", "erro", "fail", "severe"],
    &["fatal", "critical", "crit", "alert", "emerg", "emergency", "panic", "dpanic", "ftl", "fata"],
];

/// How many words of a line may come before its level.
const LEADING_WORDS_MAX: usize = 12;
/// The words that come before a level and have no digit: those of dates, and PHP's own name.
const PREFIX_WORDS: [&str; 24] = [
    "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Jan", "Feb", "Mar", "Apr", "May", "Jun",
    "Jul", "Aug", "Sep", "Oct", "Nov", "Dec", "AM", "PM", "UTC", "GMT", "PHP",
];

/// The severity that a log was sent with, or 0.
pub fn as_sent(log: &LogDescriptor) -> u8 {
    match u8::try_from(log.severity_number) {
        Ok(number @ 1..=MAX) => number,
        _ => from_name(&log.severity_text).unwrap_or(0),
    }
}

/// The severity that the labels of one of Loki's streams name, or 0.
pub fn of_labels(labels: &Pairs) -> u8 {
    let named = ["detected_level", "level", "severity", "lvl"].map(|key| labels.get(key));
    named.into_iter().flatten().find_map(|name| from_name(&name.to_text())).unwrap_or(0)
}

/// The severity for one of OpenTelemetry's names, such as `info2`, or for a common logger's.
pub fn from_name(name: &str) -> Option<u8> {
    let name = name.trim();
    let (name, step) = match name.as_bytes() {
        [.., digit @ b'2'..=b'4'] => (&name[..name.len() - 1], digit - b'1'),
        _ => (name, 0),
    };
    let range = NAMES.iter().position(|all| all.iter().any(|it| it.eq_ignore_ascii_case(name)))?;
    Some(4 * range as u8 + 1 + step)
}

/// The range of four that holds `severity`. Zero, which stands for none, is a range of its own.
pub fn range_of(severity: u8) -> RangeInclusive<u8> {
    let last = severity.min(MAX).next_multiple_of(4);
    last.saturating_sub(3)..=last
}

/// The name of the range of four that holds `severity`.
pub fn range_name(severity: u8) -> &'static str {
    RANGE_NAMES[usize::from(severity.min(MAX).div_ceil(4))]
}

/// The severity in a level field: a name, or one of pino's numbers.
pub fn from_field(value: &str) -> Option<u8> {
    match value.parse::<u8>() {
        Ok(number @ 10..=60) => Some(4 * (number / 10) - 3),
        _ => from_name(value),
    }
}

/// The level that a line begins with, after whatever loggers put before it.
pub fn from_leading_word(text: &str) -> Option<u8> {
    let line = text.lines().next()?;
    let mut words = line.split_whitespace().take(LEADING_WORDS_MAX).peekable();
    let (mut is_first, mut open_brackets) = (true, 0);
    // One word of any kind may come first, such as a host's or a logger's name.
    let mut has_passed_name = false;
    // A logger may have a level's name, as in `- alert - INFO -`.
    let mut doubtful = None;
    while let Some(word) = words.next() {
        let is_separated = words.peek().is_some_and(|next| ["-", "|"].contains(next));
        let level = in_word(word, is_first).or_else(|| of_klog(word).filter(|_| is_first));
        match level {
            Some((severity, true)) if doubtful.is_none() || is_separated => return Some(severity),
            Some((severity, false)) if doubtful.is_none() && !has_passed_name => {
                if !is_separated {
                    return Some(severity);
                }
                doubtful = Some(severity);
            }
            _ => {}
        }
        let count = |signs: [char; 2]| word.matches(signs).count();
        let is_bracketed = open_brackets > 0 || word.starts_with(['[', '(']);
        open_brackets = (open_brackets + count(['[', '('])).saturating_sub(count([']', ')']));
        let is_prefix = is_bracketed
            || is_separated
            || has_digit(word)
            || !word.contains(char::is_alphabetic)
            || PREFIX_WORDS.contains(&word.trim_end_matches(','))
            // Ruby's logger starts with the level's initial.
            || is_first && word.len() == 2 && word.ends_with(',');
        if word.ends_with('%') || !is_prefix && (is_first || has_passed_name || word.contains('='))
        {
            break;
        }
        (is_first, has_passed_name) = (false, has_passed_name || !is_prefix);
    }
    doubtful
}

/// The level in a word such as `[warn]`, `ERROR:root:oops`, `[core:error]`, `ERROR/Worker-1]` or
/// `production.ERROR:`, and whether it is in capitals.
fn in_word(word: &str, is_first: bool) -> Option<(u8, bool)> {
    let is_capitals = |name: &str| !name.contains(char::is_lowercase);
    let is_bracketed = word.contains(['[', ']', '(', '<']);
    let mut parts =
        word.split(['[', ']', '(', ')', '<', '>', '|', ':']).filter(|it| !it.is_empty());
    let first = parts.next()?;
    let is_marked = !is_first || is_bracketed || word.contains(':') || is_capitals(first);
    let beside_channel =
        [first.rsplit_once('.').map(|it| it.1), first.split_once('/').map(|it| it.0)];
    let is_joined = word.starts_with('[') || has_digit(first);
    (is_marked.then_some(first).into_iter())
        .chain(beside_channel.into_iter().flatten().filter(|it| is_capitals(it)))
        .chain(parts.take(LEADING_WORDS_MAX).filter(|_| is_joined))
        .find_map(|name| Some((from_name(name)?, is_capitals(name))))
}

/// The level in klog's first word, which is its initial and the date: `E1114`.
fn of_klog(word: &str) -> Option<(u8, bool)> {
    let (initial, date) = word.split_at_checked(1)?;
    let is_date = date.len() == 4 && date.parse().is_ok_and(|it: u16| (101..=1231).contains(&it));
    let levels = [("I", 9), ("W", 13), ("E", 17), ("F", 21)];
    levels
        .into_iter()
        .find(|(own, _)| is_date && *own == initial)
        .map(|(_, severity)| (severity, true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_is_read_only_where_loggers_put_one() {
        for (line, range) in [
            ("ERROR:root:disk gone", "ERROR"),
            ("2023-11-14 22:14:00,123 - shop.cart - WARNING - low", "WARN"),
            ("22:14:00.123 [pool 1 thread] DEBUG c.s.Cart - error budget", "DEBUG"),
            ("[Tue Nov 14 22:14:00 2023] [core:error] [pid 1] denied", "ERROR"),
            ("[2023-11-14 22:14:00] production.CRITICAL: down", "FATAL"),
            ("2023-11-14T22:14:00Z\tinfo\tcart/main.go:7\tup", "INFO"),
            ("[22:14:00 WRN] slow", "WARN"),
            ("2023-11-14 22:14:00|ERROR|Cart|gone", "ERROR"),
            ("E, [2023-11-14T22:14:00 #7] ERROR -- : gone", "ERROR"),
            ("W1114 22:14:00.000 7 main.go:7] slow", "WARN"),
            ("panic: nil map", "FATAL"),
            ("fail: Microsoft.AspNetCore.Server.Kestrel[13]", "ERROR"),
            ("FATA[0003] gone", "FATAL"),
            ("[2023-11-14 22:14:00,123: ERROR/ForkPoolWorker-1] gone", "ERROR"),
            ("2023-11-14 22:14:00,123 shop.cart ERROR db gone", "ERROR"),
            ("Nov 14 22:14:00 web app[12]: WARN low", "WARN"),
            ("2023-11-14 22:14:00.123 CET [12] ERROR:  no such table", "ERROR"),
            ("[14-Nov-2023 22:14:00 UTC] PHP Fatal error:  gone", "FATAL"),
            ("2023-11-14 22:14:00 - alert - INFO - sent", "INFO"),
            ("2023-11-14 22:14:00 - info - ERROR rates are fine", "INFO"),
            ("100% Error free", "UNSPECIFIED"),
            ("Error rates are fine", "UNSPECIFIED"),
            ("2023-11-14 22:14:00 user saw ERROR page", "UNSPECIFIED"),
            (
                "10.0.0.7 - - [14/Nov/2023:22:14:00 +0000] \"GET /error HTTP/1.1\" 200",
                "UNSPECIFIED",
            ),
        ] {
            assert_eq!(range_name(from_leading_word(line).unwrap_or(0)), range, "{line}");
        }
    }
}
