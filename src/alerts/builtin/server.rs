//! The rules on the server itself.

use std::collections::{BTreeMap, VecDeque};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::tuning::Round;
use crate::alerts::alert::{self, Alert, Unit};
use crate::archive::ReplicaStatus;
use crate::ingest::{Ingest, Reason, Refusal};
use crate::model::Nanos;
use crate::model::time::MINUTE;
use crate::storage::{SettingsStore, Status, StorageEngine};

const DAY_MS: f64 = 864e5;
/// The window in which refusals are counted. Most senders of metrics try once a minute.
const REFUSAL_WINDOW: Nanos = 2 * MINUTE;
/// The latest refusals of a copy of the server that does not evaluate rules.
const OTHERS_REFUSALS: &str = "state/refusals";

fn alert(round: &Round, summary: String) -> Option<Alert> {
    Some(round.alert(&[], &round.tuned(None)?, alert::page("system", &[]), summary))
}

pub fn stopped(engine: &dyn StorageEngine, round: &Round) -> Option<Alert> {
    let refusal = Refusal::Storage(engine.write_health()?);
    alert(
        round,
        format!("Telemetry is refused, as {refusal}. Remedy: {}", refusal.reason().remedy()),
    )
}

pub fn filling(status: &Status, round: &Round) -> Option<Alert> {
    let (days, threshold) = (status.disk_days_left?, round.tuned(None)?.threshold);
    let room = status.free_disk_bytes?.saturating_sub(status.disk_reserve_bytes?);
    // An import makes a new store's rate look high. A store that small is far from filling the disk.
    if days > threshold || room as f64 > threshold * status.disk_bytes as f64 {
        return None;
    }
    let summary =
        format!("{} are left for telemetry. Free some space, or set --max-disk", ByteSize(room));
    Some(alert(round, summary)?.measuring(
        days * DAY_MS,
        Some(threshold * DAY_MS),
        Unit::Milliseconds,
    ))
}

pub fn damaged(status: &Status, round: &Round) -> Option<Alert> {
    let first = status.damaged.first()?;
    let summary = format!(
        "{} is quarantined: {}. See `cliffless check --help`",
        first.partition, first.cause
    );
    Some(alert(round, summary)?.measuring(status.damaged.len() as f64, Some(0.0), Unit::Number))
}

pub fn behind(replica: &ReplicaStatus, round: &Round) -> Option<Alert> {
    let (lag, threshold) = (
        1e3 * replica.lag_seconds,
        6e4 * round.tuned(None)?.threshold + 1e3 * replica.interval_seconds,
    );
    let cause = replica.error.as_deref().or((lag > threshold).then_some("it cannot keep up"))?;
    let summary = format!("The replica lacks {} rows: {cause}", replica.lag_rows);
    Some(alert(round, summary)?.measuring(lag, Some(threshold), Unit::Milliseconds))
}

/// The counts of refusals by reason, at each recent evaluation.
#[derive(Default)]
pub struct Refusals(VecDeque<(Nanos, BTreeMap<&'static str, u64>)>);

#[derive(Serialize, Deserialize)]
struct Recent {
    at: Nanos,
    count: u64,
    summary: String,
}

impl Refusals {
    pub fn find(
        &mut self,
        ingest: &Ingest,
        shared: Option<&dyn SettingsStore>,
        round: &Round,
    ) -> Option<Alert> {
        let of_others =
            || shared?.read(OTHERS_REFUSALS).ok()?.filter(|it: &Recent| round.now - it.at < MINUTE);
        let Recent { count, summary, .. } = self.recent(ingest, round.now).or_else(of_others)?;
        let least = round.tuned(None)?.min_count;
        Some(alert(round, summary).filter(|_| count >= least)?.measuring(
            count as f64,
            Some(least as f64),
            Unit::Number,
        ))
    }

    /// Leaves this copy's refusals for the one that evaluates rules.
    pub fn share(&mut self, ingest: &Ingest, settings: &dyn SettingsStore, now: Nanos) {
        // If the store is away, that copy has an alert of its own for it.
        let _ = self.recent(ingest, now).map(|recent| settings.write(OTHERS_REFUSALS, &recent));
    }

    fn recent(&mut self, ingest: &Ingest, now: Nanos) -> Option<Recent> {
        let totals = ingest.activity().ingest;
        let mut counts = totals.refused;
        counts.insert(Reason::InvalidRecord.name(), totals.rejected.iter().sum());
        self.0.retain(|(at, _)| now.abs_diff(*at) <= REFUSAL_WINDOW as u64);
        self.0.push_back((now, counts));
        let ((_, before), (_, after)) = self.0.front().zip(self.0.back())?;
        let count_in = |counts: &BTreeMap<&str, u64>, reason: Reason| {
            counts.get(reason.name()).copied().unwrap_or(0)
        };
        // Scanners try every path, and a full disk has a rule of its own.
        let ignored = [
            Reason::WrongPath,
            Reason::WrongMethod,
            Reason::Stopping,
            Reason::DiskFull,
            Reason::Storage,
        ];
        let reasons = Reason::OF_REQUESTS
            .into_iter()
            .chain([Reason::InvalidRecord])
            .filter(|it| !ignored.contains(it));
        let growth =
            reasons.map(|reason| (count_in(after, reason) - count_in(before, reason), reason));
        let (count, reason) =
            growth.max_by_key(|(count, _)| *count).filter(|(count, _)| *count > 0)?;
        let summary = match reason {
            Reason::InvalidRecord => {
                format!("{count} records were rejected in two minutes. The System page says why")
            }
            _ => format!(
                "{count} requests were refused as {} in two minutes. Remedy: {}",
                reason.name(),
                reason.remedy()
            ),
        };
        Some(Recent { at: now, count, summary })
    }
}
