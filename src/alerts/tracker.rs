//! Moves a rule's alerts from pending to firing to ended, at the same evaluations as Prometheus.

use std::collections::BTreeMap;

use super::alert::Alert;
use crate::model::Nanos;
use crate::model::time::Rfc3339;

/// Replaces `active` by what an evaluation has `seen`, and gives the alerts that have stopped firing.
/// One whose condition no longer holds goes on firing for `keep_firing_for`.
pub fn advance(
    active: &mut Vec<Alert>,
    seen: Vec<Alert>,
    now: Nanos,
    keep_firing_for: Nanos,
) -> Vec<Alert> {
    let mut before = BTreeMap::from_iter(active.drain(..).map(|alert| (alert.id.clone(), alert)));
    for mut alert in seen {
        if let Some(Alert { since, active_at, fired_at, .. }) = before.remove(&alert.id) {
            let fires_at = Rfc3339(active_at.0 + (alert.fires_at.0 - alert.active_at.0));
            alert = Alert { since, active_at, fires_at, fired_at, ..alert };
        }
        alert.fired_at = alert.fired_at.or((alert.fires_at.0 <= now).then_some(Rfc3339(now)));
        active.push(alert);
    }
    let mut ended = Vec::new();
    for mut alert in before.into_values().filter(Alert::has_fired) {
        if now - alert.fading_since.get_or_insert(Rfc3339(now)).0 < keep_firing_for {
            active.push(alert);
        } else {
            ended.push(Alert { fading_since: None, ended_at: Some(Rfc3339(now)), ..alert });
        }
    }
    ended
}

/// Drops the alerts that are no longer `watched`, and gives those of them that were firing.
pub fn withdraw(
    active: &mut Vec<Alert>,
    now: Nanos,
    watched: impl Fn(&Alert) -> bool,
) -> Vec<Alert> {
    let dropped = active.extract_if(.., |alert| !watched(alert)).filter(Alert::has_fired);
    dropped.map(|alert| Alert { ended_at: Some(Rfc3339(now)), withdrawn: true, ..alert }).collect()
}
