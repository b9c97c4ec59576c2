//! Reads the times that loggers write.

use chrono::{DateTime, Local, NaiveDateTime};

use crate::model::Nanos;
use crate::model::time::{MINUTE, SECOND};

/// The earliest time that a bare number may stand for, in 2001. A lower one is a duration.
const NUMBER_MIN: Nanos = 1_000_000_000 * SECOND;
/// How far ahead a time without a zone may be, before it is taken to be in another zone.
const AHEAD_MAX: Nanos = 10 * MINUTE;
const TEXT_BYTES_MAX: usize = 40;

/// Reads a time that states its zone, in RFC 3339 or nearly so.
pub fn zoned(text: &str) -> Option<Nanos> {
    let text = Some(text).filter(|text| (20..=TEXT_BYTES_MAX).contains(&text.len()))?;
    let time = text.replace(',', ".").parse::<DateTime<chrono::FixedOffset>>().ok()?;
    time.timestamp_nanos_opt().filter(|time| *time > 0)
}

/// Reads the time that a line of text starts with, if that states its zone.
pub fn leading(line: &str) -> Option<Nanos> {
    let openings = ["[", "time=\"", "time=", "ts="];
    let line = openings.iter().find_map(|opening| line.strip_prefix(opening)).unwrap_or(line);
    line.as_bytes().get(4).filter(|sign| **sign == b'-')?;
    let ends =
        line.match_indices([' ', '\t', ']', '"', '\n']).map(|(at, _)| at).chain([line.len()]);
    ends.take(3).find_map(|end| zoned(&line[..end]))
}

/// Reads the time in a field of a line that was read at `now`.
pub fn of_field(text: &str, now: Nanos) -> Option<Nanos> {
    let bare = || text.replace(',', ".").replacen(' ', "T", 1).parse::<NaiveDateTime>().ok();
    (text.len() <= TEXT_BYTES_MAX).then_some(())?;
    of_number(text).or_else(|| zoned(text)).or_else(|| local(bare()?, now))
}

/// Places a time that has no zone in this machine's, unless it would then lie in the future.
pub fn local(time: NaiveDateTime, now: Nanos) -> Option<Nanos> {
    let readings = time.and_local_timezone(Local);
    let mut readings = [readings.latest(), readings.earliest()].into_iter().flatten();
    readings.find_map(|it| it.timestamp_nanos_opt().filter(|it| (1..now + AHEAD_MAX).contains(it)))
}

/// Reads a number of seconds, or of milli-, micro- or nanoseconds, since 1970. Its size tells which.
pub fn of_number(text: &str) -> Option<Nanos> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_number = [10, 13, 16, 19].contains(&whole.len())
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let digits = is_number.then(|| format!("{:0<19.19}", [whole, fraction].concat()))?;
    digits.parse().ok().filter(|time| (NUMBER_MIN..Nanos::MAX).contains(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_time() {
        let time = Some(1_700_000_000_250_000_000);
        for text in [
            "1700000000.25",
            "1700000000250",
            "1700000000250000",
            "2023-11-14T22:13:20.25Z",
            "2023-11-14T23:13:20.250+0100",
            "2023-11-14 17:13:20,250 -05:00",
            "2023-11-14 22:13:20.250 UTC",
        ] {
            assert_eq!(of_field(text, 0), time, "{text}");
        }
        assert_eq!(leading("[2023-11-14 22:13:20.250 +00:00] up"), time);
        assert_eq!([leading("2023-11-14 22:13:20 up"), of_field("250", 0)], [None; 2]);
    }
}
