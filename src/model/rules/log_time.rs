//! Files the logs whose time is not in nanoseconds at a better one.

use crate::model::details::{self, LogDetails};
use crate::model::time::{DAY, SECOND};
use crate::model::{Batch, Nanos, Texts, TimeRange};

/// The start of 2015. Smaller numbers are more likely a clock that was never set.
const EARLIEST: Nanos = 1_420_070_400 * SECOND;
/// Seconds, milliseconds and microseconds.
const WRONG_UNITS: [Nanos; 3] = [SECOND, 1_000_000, 1_000];

fn is_in_a_wrong_unit(time: Nanos, arrival: impl Fn() -> Nanos) -> bool {
    let is_plausible = |nanos| (EARLIEST..arrival().saturating_add(DAY)).contains(&nanos);
    time < EARLIEST && WRONG_UNITS.iter().filter_map(|it| time.checked_mul(*it)).any(is_plausible)
}

/// Moves each log with such a time to its observed time, or else to its arrival. The time that it
/// had goes into its details. Gives whether any was moved.
pub fn refile(logs: &mut Batch, arrival_of: impl Fn(usize) -> Nanos) -> bool {
    let is_wrong = |time: Nanos, row: usize| is_in_a_wrong_unit(time, || arrival_of(row));
    if !logs.time.iter().enumerate().any(|(row, time)| is_wrong(*time, row)) {
        return false;
    }
    let mut all_details = Texts::default();
    for row in 0..logs.len() {
        let (sent, stored) = (logs.time[row], logs.details.get(row));
        if !is_wrong(sent, row) {
            all_details.push(stored);
            continue;
        }
        let log_details = LogDetails { sent_time: sent as u64, ..details::parse(stored) };
        all_details.push(&details::to_stored(&log_details));
        // Without an observed time, this is the time itself.
        let observed = sent.wrapping_add(logs.observed_after[row]);
        let is_usable = TimeRange::ALL.contains(observed) && !is_wrong(observed, row);
        logs.time[row] = if is_usable { observed } else { arrival_of(row) };
        if logs.stream_of(row).descriptor.log.has_observed_time {
            logs.observed_after[row] = observed.wrapping_sub(logs.time[row]);
        }
    }
    logs.details = all_details;
    true
}

/// The time that a log was sent with, if [`refile`] has moved it.
pub fn sent_time(logs: &Batch, row: usize) -> Option<Nanos> {
    let stored = Some(logs.details.get(row)).filter(|it| !it.is_empty())?;
    Some(details::parse::<LogDetails>(stored).sent_time as Nanos).filter(|time| *time != 0)
}
