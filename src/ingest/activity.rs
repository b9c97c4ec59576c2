//! What ingest has seen since the start, so that `status` can say why data is missing.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::HeaderValue;
use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::rates::{IngestRates, Rates};
use super::{Reason, Refusal};
use crate::model::rules::log_time;
use crate::model::time::{self, DAY, MINUTE, Rfc3339, SECOND};
use crate::model::{Batch, Nanos, PerSignal, Signal, TimeRange};
use crate::net::Peer;

const REFUSALS_MAX: usize = 50;
const SKEWED_SERVICES_MAX: usize = 100;
const MESSAGE_CHARS_MAX: usize = 500;
/// How far ahead of or behind the clock a row may be before its service is flagged as skewed.
const AHEAD_MAX: Nanos = 10 * MINUTE;
const BEHIND_MAX: Nanos = 365 * DAY;
/// The least time between log lines, so that a flood of bad requests does not flood the log.
const LOG_INTERVAL: Nanos = SECOND;

#[derive(Default)]
pub struct Activity(Mutex<State>);

#[derive(Default)]
struct State {
    report: IngestActivity,
    rates: Rates,
    last_logged: Nanos,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct IngestActivity {
    pub ingest: Counts,
    /// The latest refusals, newest first.
    #[schema(value_type = Vec<Note>)]
    refusals: VecDeque<Note>,
    #[schema(value_type = Vec<Skew>)]
    skewed_services: VecDeque<Skew>,
}

#[derive(Clone, Default, Serialize, ToSchema)]
#[schema(as = IngestCounts)]
pub struct Counts {
    #[schema(inline)]
    pub accepted: PerSignal<u64>,
    #[schema(inline)]
    pub rejected: PerSignal<u64>,
    /// The rows of retries, which were acknowledged and not stored again.
    #[schema(inline)]
    pub repeated: PerSignal<u64>,
    /// How many requests were refused, by reason.
    pub refused: BTreeMap<&'static str, u64>,
    repaired_strings: u64,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = Refusal)]
struct Note {
    time: Rfc3339,
    signal: Option<Signal>,
    #[schema(value_type = Option<String>)]
    sender: Option<IpAddr>,
    user_agent: Option<String>,
    reason: &'static str,
    message: String,
    remedy: &'static str,
    count: u64,
}

#[derive(Clone, Serialize, ToSchema)]
struct Skew {
    service: Arc<str>,
    skew_seconds: i64,
    /// The sender's log times are not in nanoseconds, so its logs are filed at another time.
    wrong_unit: bool,
    last_seen: Rfc3339,
}

/// Who sent a request, for the list of refusals.
#[derive(Clone)]
pub struct Sender {
    pub address: Option<IpAddr>,
    pub user_agent: Option<HeaderValue>,
}

impl Sender {
    pub fn of(request: &Parts) -> Self {
        let address = request.extensions.get().map(|Peer(peer)| *peer);
        Self { address, user_agent: request.headers.get(USER_AGENT).cloned() }
    }

    /// One of the server's own collectors, which has the data from `address` if that is known.
    pub fn collector(name: &'static str, address: Option<IpAddr>) -> Self {
        Self { address, user_agent: Some(HeaderValue::from_static(name)) }
    }
}

impl Activity {
    pub fn report(&self) -> IngestActivity {
        self.0.lock().report.clone()
    }

    pub fn rates(&self, range: TimeRange, step: Nanos) -> IngestRates {
        self.0.lock().rates.chart(range, step)
    }

    pub fn forget_texts(&self) {
        let report = &mut self.0.lock().report;
        (report.refusals, report.skewed_services) = Default::default();
    }

    pub fn count_stored(&self, signal: Signal, rows: u64, repeated_rows: u64) {
        let mut state = self.0.lock();
        state.rates.add(time::now(), signal, rows);
        state.report.ingest.accepted[signal] += rows;
        state.report.ingest.repeated[signal] += repeated_rows;
    }

    pub fn count_flaws(&self, signal: Signal, rejected_rows: u64, repaired_strings: u64) {
        let counts = &mut self.0.lock().report.ingest;
        counts.rejected[signal] += rejected_rows;
        counts.repaired_strings += repaired_strings;
    }

    pub fn refuse(&self, sender: &Sender, signal: Option<Signal>, refusal: &Refusal) {
        *self.0.lock().report.ingest.refused.entry(refusal.reason().name()).or_default() += 1;
        self.note(sender, signal, refusal.reason(), &refusal.to_string(), 1);
    }

    pub fn note(
        &self,
        Sender { address, user_agent }: &Sender,
        signal: Option<Signal>,
        reason: Reason,
        message: &str,
        count: u64,
    ) {
        let short = |text: &str| String::from_iter(text.chars().take(MESSAGE_CHARS_MAX));
        let (now, message, remedy, reason) =
            (time::now(), short(message), reason.remedy(), reason.name());
        let sender = *address;
        let user_agent =
            user_agent.as_ref().map(|it| short(&String::from_utf8_lossy(it.as_bytes())));
        let mut state = self.0.lock();
        let notes = &mut state.report.refusals;
        let is_same =
            |note: &Note| (note.signal, note.sender, &note.message) == (signal, sender, &message);
        let earlier = notes.iter().position(is_same).and_then(|index| notes.remove(index));
        let count = count + earlier.as_ref().map_or(0, |note| note.count);
        notes.push_front(Note {
            time: Rfc3339(now),
            signal,
            sender,
            user_agent,
            reason,
            message: message.clone(),
            remedy,
            count,
        });
        notes.truncate(REFUSALS_MAX);
        if earlier.is_none() && now.abs_diff(state.last_logged) >= LOG_INTERVAL as u64 {
            state.last_logged = now;
            drop(state);
            tracing::warn!(
                reason,
                sender = sender.map(tracing::field::display),
                "telemetry was not stored: {}",
                message.replace(char::is_control, " ")
            );
        }
    }

    /// Flags the services whose rows' times are implausible.
    pub fn check_clocks(&self, signal: Signal, batch: &Batch) {
        let now = time::now();
        let plausible = TimeRange { from: now - BEHIND_MAX, to: now.saturating_add(AHEAD_MAX) };
        let skew = |row: usize| {
            let sent = (signal == Signal::Logs).then(|| log_time::sent_time(batch, row)).flatten();
            let time =
                Some(sent.unwrap_or(batch.time[row])).filter(|it| !plausible.contains(*it))?;
            Some((&batch.stream_of(row).key.service, (time - now, sent.is_some())))
        };
        let skews = BTreeMap::from_iter((0..batch.len()).filter_map(skew));
        for (service, (skew, wrong_unit)) in skews.into_iter().take(SKEWED_SERVICES_MAX) {
            let skewed = &mut self.0.lock().report.skewed_services;
            skewed.retain(|skew| skew.service != *service);
            let (service, last_seen) = (service.clone(), Rfc3339(now));
            skewed.push_front(Skew { service, skew_seconds: skew / SECOND, wrong_unit, last_seen });
            skewed.truncate(SKEWED_SERVICES_MAX);
        }
    }
}
