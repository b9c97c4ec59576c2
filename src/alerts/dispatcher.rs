//! Feeds each channel's outbox, and picks what is sent next.

use std::collections::{BTreeMap, BTreeSet};

use super::alert::Alert;
use super::builtin::Builtin;
use super::config::Config;
use super::notify::{Channel, ChannelKind, Message, Outbox, Situation, Undelivered};
use super::state::State;
use crate::model::Nanos;
use crate::model::time::MINUTE;

/// The time between two heartbeats, and between two reminders to an Alertmanager of what fires.
const PULSE: Nanos = MINUTE;

/// A message, with its number if it is from the queue.
pub type Attempt = (Option<u64>, Message);

#[derive(Default)]
pub struct Dispatcher {
    /// The channels to which a message is on its way. Each takes one at a time.
    busy: BTreeSet<String>,
    pulsed_at: BTreeMap<String, Nanos>,
}

/// Queues the messages that are due. The outbox of a channel that is gone is dropped.
pub fn queue_messages(
    State { alerts, outboxes }: &mut State,
    config: &Config,
    ended: &[Alert],
    now: Nanos,
) {
    outboxes.retain(|name, _| config.channels.contains_key(name));
    let situation = Situation { now, active: &Vec::from_iter(alerts.values().flatten()), ended };
    for (name, (channel, _)) in
        config.channels.iter().filter(|(_, (it, _))| it.kind != ChannelKind::Heartbeat)
    {
        let wants = |alert: &Alert| {
            !config.is_paused
                && alert.matches(&channel.only)
                && config.mute_of(alert, now).is_none()
                && !(alert.rule == Builtin::ChannelFailing.name()
                    && alert.labels.get("channel") == Some(name))
        };
        outboxes.entry(name.clone()).or_default().advance(&situation, wants);
    }
    outboxes.retain(|_, outbox| *outbox != Outbox::default());
}

impl Dispatcher {
    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// What to send to a channel now, if anything. [`Self::record`] must follow.
    pub fn next(
        &mut self,
        state: &State,
        name: &str,
        channel: &Channel,
        now: Nanos,
    ) -> Option<Attempt> {
        let outbox = state.outboxes.get(name);
        let queued = outbox.and_then(|it| it.next(now));
        let pulse_is_due =
            self.pulsed_at.get(name).is_none_or(|at| now.abs_diff(*at) >= PULSE as u64);
        let attempt = match (queued, channel.kind) {
            _ if self.busy.contains(name) => return None,
            (Some((serial, message)), _) => (Some(serial), message.clone()),
            (None, ChannelKind::Heartbeat) if pulse_is_due && !is_cut_off(state) => {
                (None, Message::new(now, Vec::new()))
            }
            (None, ChannelKind::Alertmanager) if pulse_is_due => {
                let (outbox, told) = (outbox?, outbox?.delivered());
                // With nothing to tell, a request still finds out whether a failure has passed.
                (!told.is_empty() || outbox.len() == 0 && outbox.failure.is_some())
                    .then(|| (None, Message::new(now, told)))?
            }
            _ => return None,
        };
        self.busy.insert(name.into());
        if attempt.0.is_none() {
            self.pulsed_at.insert(name.into(), now);
        }
        Some(attempt)
    }

    pub fn record(
        &mut self,
        state: &mut State,
        name: &str,
        serial: Option<u64>,
        outcome: Result<(), Undelivered>,
        now: Nanos,
    ) {
        if self.busy.remove(name) {
            let outbox = state.outboxes.entry(name.into()).or_default();
            if let (Err(Undelivered { cause, .. }), None) = (&outcome, &outbox.failure) {
                tracing::warn!("cannot notify the channel {name:?}, and will try again: {cause}");
            }
            outbox.record(serial, outcome, now);
        }
    }
}

/// Whether notifications have long been stuck. The heartbeat then stops, so that someone is told.
fn is_cut_off(state: &State) -> bool {
    let failing = state.alerts.get(Builtin::ChannelFailing.name()).into_iter().flatten();
    let mut outboxes = failing
        .filter(|it| it.has_fired())
        .filter_map(|it| state.outboxes.get(it.labels.get("channel")?));
    outboxes.any(|outbox| outbox.len() > 0)
}
