//! The work of the copy that evaluates rules: which rule is due, and what its result changes.

use std::collections::{BTreeMap, BTreeSet};

use super::alert::{self, ALERTS_MAX, Alert};
use super::builtin::{self, Builtin, Round};
use super::config::Config;
use super::rule::Rule;
use super::state::{Evaluation, Snapshot};
use super::tracker;
use super::workers::{Evaluated, QUICK_MAX, Workers};
use crate::model::Nanos;
use crate::model::time::{self, MILLISECOND, MINUTE, Rfc3339, SECOND};

/// After a start, senders need time to come back. No alert ends meanwhile, or it would fire again.
const SHORT_GRACE: Nanos = 15 * SECOND;
const LONG_GRACE: Nanos = 5 * MINUTE;
/// A stop that may have been longer than this gets the long grace, and forgets pending alerts.
const SHORT_STOP_MAX: Nanos = 2 * MINUTE;
/// How many of a rule's evaluations in a row must fail before that is an alert.
const FAILURES_MIN: u32 = 2;

pub struct Leader {
    pub snapshot: Snapshot,
    /// The alerts that have ended since this was last emptied.
    pub ended: Vec<Alert>,
    started_at: Nanos,
    grace: Nanos,
    /// The time of each rule's last evaluation. For a rule of one's own, also what it then was.
    begun: BTreeMap<String, (Nanos, Option<Rule>)>,
    running: BTreeSet<String>,
}

impl Leader {
    /// Goes on from a snapshot that was saved at `saved_at`.
    pub fn new(mut snapshot: Snapshot, saved_at: Nanos) -> Self {
        let now = time::now();
        let was_short = now - saved_at <= SHORT_STOP_MAX;
        // A pending alert is not saved again while it stays as it is.
        let is_current = |alert: &Alert| {
            alert.has_fired() || was_short || now - alert.fires_at.0 <= SHORT_STOP_MAX
        };
        snapshot.state.alerts.values_mut().for_each(|alerts| alerts.retain(is_current));
        let (ended, begun, running) = Default::default();
        let grace = if was_short { SHORT_GRACE } else { LONG_GRACE };
        Self { snapshot, ended, started_at: now, grace, begun, running }
    }

    /// Starts the evaluations that are due. A rule that is still running skips its turn.
    pub fn start_due(&mut self, config: &Config, workers: &Workers, has_rollups: bool, now: Nanos) {
        let tick = time::floor(now, builtin::INTERVAL);
        for rule in Builtin::all()
            .filter(|rule| !rule.is_of_alerts() && (has_rollups || !rule.is_of_services()))
        {
            let is_due = tick > self.started_at
                && self.begun.get(rule.name()).is_none_or(|(at, _)| *at != tick);
            if is_due
                && config.tunings(rule).0.is_enabled_for_any()
                && self.running.insert(rule.name().into())
            {
                self.begun.insert(rule.name().into(), (tick, None));
                workers.evaluate_builtin(self.round(config, rule, tick));
            }
        }
        for (id, (own, _)) in config.rules.iter().filter(|(_, (own, _))| own.rule.enabled) {
            let tick = time::floor(now, own.rule.interval.0);
            let at = match self.begun.get(id) {
                Some((last, Some(same))) if *same == own.rule => {
                    (tick > *last || *last > now).then_some(tick)
                }
                // A new or changed rule is evaluated at once.
                _ => Some(time::floor(now, MILLISECOND)),
            };
            if let Some(at) = at.filter(|_| self.running.insert(id.clone())) {
                self.begun.insert(id.clone(), (at, Some(own.rule.clone())));
                let last = self.snapshot.evaluations.get(id);
                workers.evaluate(
                    own,
                    at,
                    last.is_some_and(|it| it.seconds > QUICK_MAX.as_secs_f64() / 2.0),
                );
            }
        }
    }

    fn round(&self, config: &Config, rule: Builtin, now: Nanos) -> Round {
        let active = self.snapshot.state.alerts.get(rule.name()).cloned().unwrap_or_default();
        Round { rule, tunings: config.tunings(rule).0, now, active }
    }

    /// Takes in an evaluation's result. After a failure, the rule's alerts stay as they are.
    pub fn apply(&mut self, config: &Config, Evaluated { rule, at, elapsed, alerts }: Evaluated) {
        if !self.running.remove(&rule) {
            return;
        }
        let before = self.snapshot.evaluations.get(&rule);
        let error = alerts.as_ref().err().cloned();
        let failures =
            error.as_ref().map_or(0, |_| before.map_or(0, |it| it.failures).saturating_add(1));
        if let (Some(error), FAILURES_MIN) = (&error, failures) {
            tracing::warn!("cannot evaluate the rule {rule:?}: {error:?}");
        }
        let evaluation =
            Evaluation { at: Rfc3339(at), seconds: elapsed.as_secs_f64(), error, failures };
        self.snapshot.evaluations.insert(rule.clone(), evaluation);
        let keep_firing_for = match Builtin::named(&rule) {
            Some(builtin) => builtin.definition().keep_firing_for,
            None => config.rules.get(&rule).map_or(0, |(own, _)| own.rule.keep_firing_for.0),
        };
        alerts.into_iter().for_each(|seen| self.advance(&rule, seen, at, keep_firing_for));
    }

    fn advance(&mut self, rule: &str, mut seen: Vec<Alert>, now: Nanos, keep_firing_for: Nanos) {
        seen.truncate(ALERTS_MAX);
        let active = self.snapshot.state.alerts.entry(rule.into()).or_default();
        if now - self.started_at < self.grace {
            let is_held = |old: &&Alert| {
                old.fired_at.is_some_and(|at| at.0 < self.started_at)
                    && seen.iter().all(|new| new.id != old.id)
            };
            seen.extend(Vec::from_iter(active.iter().filter(is_held).cloned()));
        }
        self.ended.extend(tracker::advance(active, seen, now, keep_firing_for));
        for alert in active.iter().filter(|alert| alert.fired_at == Some(Rfc3339(now))) {
            tracing::info!("the alert {:?} is firing", alert.labels);
        }
    }

    /// Raises the alerts about failing rules and channels, and ends those that no rule watches.
    pub fn review(&mut self, config: &Config, now: Nanos) {
        let is_on = |id: &String| match Builtin::named(id) {
            Some(rule) => config.tunings(rule).0.is_enabled_for_any(),
            None => config.rules.get(id).is_some_and(|(own, _)| own.rule.enabled),
        };
        self.snapshot.evaluations.retain(|id, _| is_on(id));
        self.begun.retain(|id, _| is_on(id));
        for rule in Builtin::all().filter(|rule| rule.is_of_alerts()) {
            let seen = self.failures(config, &self.round(config, rule, now));
            self.advance(rule.name(), seen.unwrap_or_default(), now, 0);
        }
        self.snapshot.state.alerts.retain(|_, active| {
            self.ended.extend(tracker::withdraw(active, now, |alert| config.watches(alert)));
            !active.is_empty()
        });
    }

    fn failures(&self, config: &Config, round: &Round) -> Option<Vec<Alert>> {
        let (Snapshot { state, evaluations }, tuned) = (&self.snapshot, round.tuned(None)?);
        if round.rule == Builtin::ChannelFailing {
            let failing = state
                .outboxes
                .iter()
                .filter_map(|(name, outbox)| Some((name, outbox.failure.as_ref()?.since)));
            let alert = |(name, since): (&String, Rfc3339)| {
                let summary = format!(
                    "The channel {name} has failed since {since}. Its notifications are kept"
                );
                round.alert(
                    &[("channel", name)],
                    &tuned,
                    alert::page("alerts/channels", &[]),
                    summary,
                )
            };
            return Some(failing.map(alert).collect());
        }
        let failing =
            evaluations.iter().filter(|(_, evaluation)| evaluation.failures >= FAILURES_MIN);
        let causes =
            failing.filter_map(|(id, it)| Some((id, it.error.as_ref()?))).chain(&config.faults);
        let alert = |(id, cause): (&String, &String)| {
            round.alert(
                &[("rule", id)],
                &tuned,
                alert::page("alerts/rules", &[]),
                format!("{id} cannot be evaluated: {cause}"),
            )
        };
        Some(causes.map(alert).collect())
    }
}
