//! Times and durations, in nanoseconds.

use std::fmt::{self, Display, Formatter};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

/// A duration, or a time since the Unix epoch. Records' times lie in [`TimeRange::ALL`].
pub type Nanos = i64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000 * MILLISECOND;
pub const MINUTE: Nanos = 60 * SECOND;
pub const HOUR: Nanos = 60 * MINUTE;
pub const DAY: Nanos = 24 * HOUR;
pub const WEEK: Nanos = 7 * DAY;

/// The test clock of `CLIFFLESS_TEST_CLOCK=<time>,<speed>`: it runs that much faster from then on.
static FAST_CLOCK: LazyLock<Option<(Nanos, u32)>> = LazyLock::new(|| {
    let setting = crate::failpoint::test_variable("CLIFFLESS_TEST_CLOCK")?;
    let (since, speed) = setting.split_once(',')?;
    Some((since.parse().ok()?, speed.parse().ok().filter(|speed| *speed > 0)?))
});

pub fn now() -> Nanos {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let real = elapsed.as_nanos().try_into().unwrap_or(Nanos::MAX);
    FAST_CLOCK.map_or(real, |(since, speed)| {
        real.saturating_sub(since).saturating_mul(speed.into()).saturating_add(since)
    })
}

/// How long to sleep for `duration` to pass on the clock.
pub fn real_duration(duration: Duration) -> Duration {
    FAST_CLOCK.map_or(duration, |(_, speed)| duration / speed)
}

/// Reads the like of `90s` or `1h 30m`, if its nanoseconds fit.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // The library panics on sums near 2^64 seconds, which take more digits than this to write.
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    let duration = (digits < 20).then(|| humantime::parse_duration(text).ok())??;
    Nanos::try_from(duration.as_nanos()).is_ok().then_some(duration)
}

/// The start of the epoch-aligned bucket that holds `time`.
#[inline]
pub fn floor(time: Nanos, step: Nanos) -> Nanos {
    time - time.rem_euclid(step)
}

/// The longest duration that divides both evenly.
pub fn common_divisor(one: i64, other: i64) -> i64 {
    if other == 0 { one } else { common_divisor(other, one % other) }
}

/// A time that serializes as RFC 3339 with nine decimals, and displays with none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(as = Time, value_type = String, format = DateTime)]
pub struct Rfc3339(pub Nanos);

impl Display for Rfc3339 {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let time = DateTime::from_timestamp_nanos(self.0);
        formatter.write_str(&time.to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}

impl Serialize for Rfc3339 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = DateTime::from_timestamp_nanos(self.0);
        serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::Nanos, true))
    }
}

impl<'de> Deserialize<'de> for Rfc3339 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?).ok();
        let nanos = time.and_then(|time| time.timestamp_nanos_opt());
        nanos.map(Self).ok_or_else(|| de::Error::custom("expected a time in RFC 3339"))
    }
}

/// A whole number of milliseconds that serializes as the like of `1h 30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ToSchema)]
#[schema(as = Duration, value_type = String)]
pub struct HumanDuration(pub Nanos);

impl Display for HumanDuration {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        humantime::format_duration(Duration::from_nanos(self.0.max(0) as u64)).fmt(formatter)
    }
}

impl Serialize for HumanDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for HumanDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The bound keeps sums of a few durations and a time from overflowing.
        let nanos =
            parse_duration(&String::deserialize(deserializer)?).map(|it| it.as_nanos() as Nanos);
        let expected =
            || de::Error::custom("expected a duration such as 30s or 5m, up to 10 years");
        let nanos = nanos.filter(|nanos| *nanos <= 3653 * DAY).ok_or_else(expected)?;
        Ok(Self(floor(nanos, MILLISECOND)))
    }
}

/// The times from `from`, included, to `to`, excluded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    pub from: Nanos,
    pub to: Nanos,
}

impl TimeRange {
    pub const ALL: Self = Self { from: 0, to: Nanos::MAX };

    /// The range that holds `time` alone.
    pub fn at(time: Nanos) -> Self {
        Self { from: time, to: time.saturating_add(1) }
    }

    pub fn length(self) -> Nanos {
        self.to.saturating_sub(self.from)
    }

    #[inline]
    pub fn contains(self, time: Nanos) -> bool {
        self.from <= time && time < self.to
    }

    pub fn covers(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    /// The intersection of the two ranges, unless it is empty.
    pub fn overlap(self, other: Self) -> Option<Self> {
        let both = Self { from: self.from.max(other.from), to: self.to.min(other.to) };
        (both.from < both.to).then_some(both)
    }

    /// Splits the range into at most `count` parts of about equal length.
    pub fn slices(self, count: usize) -> impl Iterator<Item = Self> {
        let length = self.length().unsigned_abs().div_ceil(count as u64).max(1);
        let slice =
            move |from: Nanos| Self { from, to: from.saturating_add_unsigned(length).min(self.to) };
        (self.from..self.to).step_by(length as usize).map(slice)
    }

    /// The least range that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }
}
