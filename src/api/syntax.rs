//! How parameters spell times, durations, severities and fingerprints.

use chrono::DateTime;

use crate::model::rules::severity;
use crate::model::time::{SECOND, parse_duration};
use crate::model::{Fingerprint, Nanos};

type Result<T> = std::result::Result<T, &'static str>;

/// A time as a request spells it. Relative times are resolved together, against one `now`.
#[derive(Clone, Copy)]
pub enum Time {
    Unix(i128),
    FromNow(i128),
}

impl Time {
    /// Gives Unix nanoseconds, clamped to the times that a record can have.
    pub fn resolve(self, now: Nanos) -> Nanos {
        let nanos = match self {
            Self::Unix(nanos) => nanos,
            Self::FromNow(shift) => i128::from(now) + shift,
        };
        nanos.clamp(0, Nanos::MAX.into()) as Nanos
    }
}

pub fn time(text: &str) -> Result<Time> {
    let time = match text.strip_prefix("now").map(|shift| (shift, shift.split_at_checked(1))) {
        Some(("", _)) => Some(Time::FromNow(0)),
        Some((_, Some(("-", by)))) => duration(by).ok().map(|by| Time::FromNow(-i128::from(by))),
        // A `+` that was not escaped arrives as a space.
        Some((_, Some(("+" | " ", by)))) => duration(by).ok().map(|by| Time::FromNow(by.into())),
        Some(_) => None,
        None => seconds(text)
            .or_else(|| rfc3339(text))
            .or_else(|| rfc3339(&text.replace(' ', "+")))
            .or_else(|| rfc3339(&format!("{text}T00:00:00Z")))
            .map(Time::Unix),
    };
    time.ok_or("expected RFC 3339, Unix seconds, `now` or the like of `now-15m`")
}

fn rfc3339(text: &str) -> Option<i128> {
    let time = DateTime::parse_from_rfc3339(text).ok()?;
    Some(
        i128::from(time.timestamp()) * i128::from(SECOND)
            + i128::from(time.timestamp_subsec_nanos()),
    )
}

/// Parses decimal seconds into nanoseconds, exactly. A double would lose the nanoseconds.
fn seconds(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !digits(whole) || !digits(fraction) {
        return None;
    }
    let nanos: i128 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(i128::from(whole.parse::<u64>().ok()?) * i128::from(SECOND) + nanos)
}

pub fn duration(text: &str) -> Result<Nanos> {
    let nanos = parse_duration(text).map(|duration| duration.as_nanos() as Nanos);
    nanos.ok_or("expected a duration with its unit, such as 250ms, 5m or 1h")
}

pub fn severity(text: &str) -> Result<u8> {
    let number = text.parse().ok().filter(|number| *number <= severity::MAX);
    number.or_else(|| severity::from_name(text)).ok_or("expected 0 to 24, or a name such as warn")
}

pub fn fingerprint(text: &str) -> Result<Fingerprint> {
    u64::from_str_radix(text, 16)
        .map(Fingerprint)
        .map_err(|_| "expected a group's 16 hexadecimal digits")
}
