//! A channel's messages that have yet to be delivered, and when each is tried.

use std::collections::VecDeque;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::delivery::Undelivered;
use super::grouping::{Grouping, Situation};
use super::message::Message;
use crate::alerts::alert::Alert;
use crate::model::Nanos;
use crate::model::time::{MINUTE, Rfc3339, SECOND};

/// The most alerts in a channel's waiting messages. Past that the oldest messages are dropped.
const QUEUED_ALERTS_MAX: usize = 2000;
const RETRY_MIN: Nanos = 5 * SECOND;
const RETRY_MAX: Nanos = MINUTE;
/// The longest `Retry-After` that is heeded.
const RETRY_AFTER_MAX: Nanos = 15 * MINUTE;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    grouping: Grouping,
    queue: VecDeque<Queued>,
    /// The number of the last message that was queued.
    serial: u64,
    pub failure: Option<ChannelFailure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Queued {
    serial: u64,
    message: Message,
    /// How long it is left alone after its last attempt, which was at `tried_at`.
    pause: Nanos,
    tried_at: Nanos,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ChannelFailure {
    /// When the first of the failures in a row was.
    pub since: Rfc3339,
    pub cause: String,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// The alerts that fire, and of which the channel has already heard.
    pub fn delivered(&self) -> Vec<Alert> {
        let queued = HashSet::from_iter(
            self.queue.iter().flat_map(|it| &it.message.alerts).map(|it| &it.id),
        );
        self.grouping.told().filter(|alert| !queued.contains(&alert.id)).collect()
    }

    /// Queues the messages that are due about the alerts that the channel `wants`.
    pub fn advance(&mut self, situation: &Situation, wants: impl Fn(&Alert) -> bool) {
        for mut message in self.grouping.advance(situation, wants) {
            while self.queue.iter().map(|it| it.message.alerts.len()).sum::<usize>()
                > QUEUED_ALERTS_MAX
                && let Some(oldest) = self.queue.pop_front()
            {
                message.dropped += oldest.message.dropped + oldest.message.alerts.len();
            }
            self.serial += 1;
            self.queue.push_back(Queued { serial: self.serial, message, pause: 0, tried_at: 0 });
        }
    }

    /// The next message to try, with its number. A message overtakes only those that share no alert
    /// with it. So one that the channel keeps refusing stops no others, and a recovery comes second.
    pub fn next(&self, now: Nanos) -> Option<(u64, &Message)> {
        let mut held = HashSet::default();
        let is_ready = |queued: &&Queued| {
            let overtakes =
                queued.message.alerts.iter().filter(|it| !held.insert(it.id.clone())).count() > 0;
            !overtakes && now.abs_diff(queued.tried_at) >= queued.pause as u64
        };
        let next = self.queue.iter().filter(is_ready).min_by_key(|queued| queued.tried_at)?;
        Some((next.serial, &next.message))
    }

    /// Records how an attempt ended: at the message `serial`, or at one that was not queued.
    pub fn record(&mut self, serial: Option<u64>, outcome: Result<(), Undelivered>, now: Nanos) {
        let Err(Undelivered { cause, retry_after }) = outcome else {
            self.queue.retain(|queued| Some(queued.serial) != serial);
            self.failure.take_if(|_| self.queue.iter().all(|queued| queued.pause == 0));
            return;
        };
        for queued in
            self.queue.iter_mut().filter(|it| Some(it.serial) == serial || retry_after.is_some())
        {
            let asked = retry_after.unwrap_or(0).min(RETRY_AFTER_MAX);
            (queued.pause, queued.tried_at) =
                ((2 * queued.pause).clamp(RETRY_MIN, RETRY_MAX).max(asked), now);
        }
        let since = self.failure.as_ref().map_or(Rfc3339(now), |failure| failure.since);
        self.failure = Some(ChannelFailure { since, cause });
    }
}
