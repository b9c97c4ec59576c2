//! Decides when a channel is told of which alerts, so that one outage is one message.
//!
//! An alert that fires waits a little for related ones that are about to. A built-in alert for a
//! service that has just had a message of equal or greater urgency is folded into that. Recoveries
//! wait for each other in the same way.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::message::Message;
use crate::alerts::alert::Alert;
use crate::alerts::builtin::Builtin;
use crate::model::Nanos;
use crate::model::time::{MINUTE, SECOND};

/// How long every alert waits, for the other rules of the same moment to be evaluated.
const WAIT: Nanos = 10 * SECOND;
/// The longest that an alert waits for related ones: of a rule of one's own, and of a service.
const OWN_WAIT_MAX: Nanos = 30 * SECOND;
const SERVICE_WAIT_MAX: Nanos = 2 * MINUTE;
/// The longest that a service's recovery waits. Its callers' errors take minutes to leave their window.
const RECOVERY_WAIT_MAX: Nanos = 7 * MINUTE;
/// How long after a message about a service its lesser alerts get none of their own.
const FOLD: Nanos = 30 * MINUTE;

/// The alerts at one moment.
pub struct Situation<'a> {
    pub now: Nanos,
    /// The alerts that are pending or firing.
    pub active: &'a [&'a Alert],
    /// The alerts that have ended since the last moment.
    pub ended: &'a [Alert],
}

/// The alerts that a channel has been told of, or is about to be, by id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grouping(BTreeMap<String, Tracked>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tracked {
    alert: Alert,
    stage: Stage,
    /// When it reached that stage.
    at: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Waiting,
    Folded,
    Told,
}

/// The built-in rule of an alert about a service. Those rules are ordered by urgency.
fn service_rule(alert: &Alert) -> Option<Builtin> {
    Builtin::named(&alert.rule).filter(|rule| rule.is_of_services())
}

pub fn is_event(alert: &Alert) -> bool {
    Builtin::named(&alert.rule).is_some_and(Builtin::is_event)
}

impl Grouping {
    /// Follows the alerts that the channel `wants`, and gives the messages that are now due.
    pub fn advance(
        &mut self,
        situation: &Situation,
        wants: impl Fn(&Alert) -> bool,
    ) -> Vec<Message> {
        let now = situation.now;
        self.follow(situation, &wants);
        let fired = self.take_fired(situation, &wants);
        let ended = self.take_ended(situation);
        let groups = [fired, ended].into_iter().filter(|alerts| !alerts.is_empty());
        let message = |mut alerts: Vec<Alert>| {
            alerts
                .sort_by_cached_key(|it| (std::cmp::Reverse(service_rule(it)), it.labels.clone()));
            Message::new(now, alerts)
        };
        groups.map(message).collect()
    }

    /// The alerts that the channel believes to be firing.
    pub fn told(&self) -> impl Iterator<Item = Alert> {
        self.in_stage(Stage::Told)
            .filter(|it| !is_event(&it.alert) || it.alert.ended_at.is_none())
            .map(|it| as_firing(&it.alert))
    }

    fn in_stage(&self, stage: Stage) -> impl Iterator<Item = &Tracked> + Clone {
        self.0.values().filter(move |tracked| tracked.stage == stage)
    }

    fn follow(
        &mut self,
        Situation { now, active, ended }: &Situation,
        wants: impl Fn(&Alert) -> bool,
    ) {
        for alert in ended.iter().chain(active.iter().copied()).filter(|alert| alert.has_fired()) {
            match self.0.get_mut(&alert.id) {
                // One that fires again before its recovery was told has, for the channel, never ended.
                Some(known) => {
                    known.alert = Alert {
                        since: known.alert.since,
                        fired_at: known.alert.fired_at,
                        ..alert.clone()
                    }
                }
                None if wants(alert) => {
                    self.0.insert(
                        alert.id.clone(),
                        Tracked { alert: alert.clone(), stage: Stage::Waiting, at: *now },
                    );
                }
                None => {}
            }
        }
        self.0.retain(|_, Tracked { alert, stage, at }| match stage {
            Stage::Told => true,
            _ if !wants(alert) || alert.withdrawn => false,
            Stage::Waiting => true,
            Stage::Folded => {
                if now - *at >= FOLD {
                    (*stage, *at) = (Stage::Waiting, *now);
                }
                alert.ended_at.is_none()
            }
        });
    }

    /// Whether a recent message about the alert's service has said as much as it would.
    fn is_covered(&self, alert: &Alert, now: Nanos) -> bool {
        let covers = |told: &Tracked| {
            now - told.at < FOLD
                && told.alert.ended_at.is_none()
                && !is_event(&told.alert)
                && told.alert.service() == alert.service()
                && service_rule(&told.alert) >= service_rule(alert)
        };
        service_rule(alert).is_some() && self.in_stage(Stage::Told).any(covers)
    }

    fn take_fired(
        &mut self,
        &Situation { now, active, .. }: &Situation,
        wants: impl Fn(&Alert) -> bool,
    ) -> Vec<Alert> {
        let covered = self.in_stage(Stage::Waiting).filter(|it| self.is_covered(&it.alert, now));
        for id in Vec::from_iter(covered.map(|it| it.alert.id.clone())) {
            self.0.entry(id).and_modify(|tracked| tracked.stage = Stage::Folded);
        }
        let waiting = self.in_stage(Stage::Waiting).map(|it| (&it.alert, it.at));
        let pending =
            active.iter().filter(|it| !it.has_fired() && wants(it)).map(|it| (*it, it.fires_at.0));
        if !is_due(now, waiting, pending, SERVICE_WAIT_MAX) {
            return Vec::new();
        }
        let tell = |tracked: &mut Tracked| {
            (tracked.stage, tracked.at) = (Stage::Told, now);
            as_firing(&tracked.alert)
        };
        self.0.values_mut().filter(|it| it.stage == Stage::Waiting).map(tell).collect()
    }

    fn take_ended(&mut self, &Situation { now, active, .. }: &Situation) -> Vec<Alert> {
        self.0.retain(|_, it| {
            it.stage != Stage::Told || !is_event(&it.alert) || it.alert.ended_at.is_none()
        });
        // A service has not recovered while another built-in rule finds fault with it.
        let lasting =
            self.0.values().filter(|it| it.alert.ended_at.is_none() && !is_event(&it.alert));
        let pending = active.iter().copied().filter(|it| !it.has_fired() && !is_event(it));
        let faults = lasting.clone().map(|it| &it.alert).chain(pending);
        let unwell =
            Vec::from_iter(faults.filter(|it| service_rule(it).is_some()).map(Alert::service));
        let is_ready = |it: &Alert| {
            it.withdrawn || service_rule(it).is_none() || !unwell.contains(&it.service())
        };
        let ended = self
            .in_stage(Stage::Told)
            .filter(|it| it.alert.ended_at.is_some() && is_ready(&it.alert));
        // What was told together is likely to recover together.
        let told_at =
            BTreeSet::from_iter(ended.clone().filter(|it| !it.alert.withdrawn).map(|it| it.at));
        let coming =
            lasting.filter(|it| it.alert.fading_since.is_some() || told_at.contains(&it.at));
        let ended = Vec::from_iter(ended.filter_map(|it| Some((&it.alert, it.alert.ended_at?.0))));
        if !is_due(now, ended.iter().copied(), coming.map(|it| (&it.alert, now)), RECOVERY_WAIT_MAX)
        {
            return Vec::new();
        }
        let ids = Vec::from_iter(ended.into_iter().map(|(alert, _)| alert.id.clone()));
        ids.iter().filter_map(|id| self.0.remove(id)).map(|tracked| tracked.alert).collect()
    }
}

fn as_firing(alert: &Alert) -> Alert {
    Alert { ended_at: None, withdrawn: false, ..alert.clone() }
}

/// Whether alerts that have been `waiting` since their times should be sent, given others that are
/// `coming` at theirs.
fn is_due<'a>(
    now: Nanos,
    waiting: impl Iterator<Item = (&'a Alert, Nanos)> + Clone,
    coming: impl Iterator<Item = (&'a Alert, Nanos)>,
    service_wait_max: Nanos,
) -> bool {
    let wait_max =
        |alert| if service_rule(alert).is_some() { service_wait_max } else { OWN_WAIT_MAX };
    let Some(latest) = waiting.clone().map(|(alert, since)| since + wait_max(alert)).min() else {
        return false;
    };
    // A clock that has been set back must not hold a message up.
    let has_waited = waiting.clone().any(|(_, since)| now.abs_diff(since) >= WAIT as u64);
    // One service's outage shows in its callers, so all built-in alerts of services are related.
    let is_related = |one: &Alert, other: &Alert| {
        one.rule == other.rule
            || one.service().is_some_and(|service| other.service() == Some(service))
            || service_rule(one).and(service_rule(other)).is_some()
    };
    let mut soon = coming.filter(|(_, at)| *at <= latest);
    has_waited
        && (now >= latest
            || !soon.any(|(other, _)| waiting.clone().any(|(one, _)| is_related(one, other))))
}
