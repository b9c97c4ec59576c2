//! Alert rules and their alerts, in the JSON of Prometheus's API.

use std::collections::BTreeMap;

use axum::Json;
use serde_json::{Value, json};

use crate::alerts::{Alert, BUILTIN_INTERVAL, Builtin, LabelSet, Origin, Snapshot};
use crate::api::extract::{Form, Plain, optional, parameters};
use crate::api::state::ApiState;
use crate::model::Nanos;
use crate::model::time::SECOND;

/// How Go spells a time that was never set.
const NEVER: &str = "0001-01-01T00:00:00Z";

/// The parts of a rule that Prometheus lists.
struct Listed<'a> {
    id: &'a str,
    name: &'a str,
    query: String,
    hold: Nanos,
    keep_firing_for: Nanos,
    labels: LabelSet,
    annotations: LabelSet,
}

fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / SECOND as f64
}

fn state(alert: &Alert) -> &'static str {
    if alert.has_fired() { "firing" } else { "pending" }
}

fn alert(alert: &Alert) -> Value {
    let (Alert { labels, annotations, active_at, .. }, value) =
        (alert, format!("{:e}", alert.value.unwrap_or(f64::NAN)));
    json!({
        "labels": labels,
        "annotations": annotations,
        "state": state(alert),
        "activeAt": active_at,
        "value": value,
    })
}

fn rule(listed: Listed, snapshot: &Snapshot) -> Value {
    let (alerts, last) = (
        snapshot.state.alerts.get(listed.id).map_or(&[][..], Vec::as_slice),
        snapshot.evaluations.get(listed.id),
    );
    json!({
        "type": "alerting",
        "name": listed.name,
        "query": listed.query,
        "duration": seconds(listed.hold),
        "keepFiringFor": seconds(listed.keep_firing_for),
        "labels": listed.labels,
        "annotations": listed.annotations,
        "state": alerts.iter().max_by_key(|it| it.has_fired()).map_or("inactive", state),
        "alerts": Value::from_iter(alerts.iter().map(alert)),
        "health": last.map_or("unknown", |it| if it.error.is_some() { "err" } else { "ok" }),
        "lastError": last.and_then(|it| it.error.as_deref()).unwrap_or_default(),
        "lastEvaluation": last.map_or(NEVER.into(), |it| json!(it.at)),
        "evaluationTime": last.map_or(0.0, |it| it.seconds),
    })
}

pub async fn alerts(api: ApiState) -> Json<Value> {
    let alerts = Value::from_iter(api.alerts.snapshot().state.active().map(alert));
    Json(json!({"status": "success", "data": {"alerts": alerts}}))
}

parameters! { pub struct RulesParams { kind as "type": Option<String> = optional(Plain) } }

/// Lists the files' groups, a group for each stored rule, and one of the built-in rules.
pub async fn rules(api: ApiState, Form(params): Form<RulesParams>) -> Json<Value> {
    let (config, snapshot) = (api.alerts.catalog.config(), api.alerts.snapshot());
    let own =
        config.rules.iter().filter(|(_, (own, _))| own.rule.enabled).map(|(id, (own, origin))| {
            let (file, group) = match origin {
                Origin::File { path, group } => (path.as_str(), group.as_str()),
                Origin::Stored(_) => ("settings", id.as_str()),
            };
            let (rule, name) = (&own.rule, &own.name);
            let (hold, keep_firing_for, labels, annotations) = (
                rule.hold.0,
                rule.keep_firing_for.0,
                rule.labels.clone(),
                rule.annotations.clone(),
            );
            (
                (false, file, group, rule.interval.0),
                Listed {
                    id,
                    name,
                    query: rule.condition(),
                    hold,
                    keep_firing_for,
                    labels,
                    annotations,
                },
            )
        });
    let builtin = Builtin::all()
        .map(|it| (it.definition(), config.tunings(it).0))
        .filter(|(_, it)| it.is_enabled_for_any())
        .map(|(usual, tunings)| {
            let listed = Listed {
                id: usual.name,
                name: usual.name,
                query: String::new(),
                hold: tunings.all.hold.map_or(usual.hold, |hold| hold.0),
                keep_firing_for: usual.keep_firing_for,
                labels: [("severity".into(), usual.severity.into())].into(),
                annotations: [("description".into(), usual.description.into())].into(),
            };
            ((true, "built-in", "built-in", BUILTIN_INTERVAL), listed)
        });
    let mut groups = BTreeMap::<_, Vec<Value>>::new();
    for (group, listed) in own.chain(builtin).filter(|_| params.kind.as_deref() != Some("record")) {
        groups.entry(group).or_default().push(rule(listed, &snapshot));
    }
    let groups = groups.into_iter().map(|((_, file, name, interval), rules)| {
        let last =
            rules.iter().filter_map(|rule| rule["lastEvaluation"].as_str()).max().unwrap_or(NEVER);
        let time: f64 = rules.iter().filter_map(|rule| rule["evaluationTime"].as_f64()).sum();
        json!({
            "name": name,
            "file": file,
            "interval": seconds(interval),
            "limit": 0,
            "lastEvaluation": last,
            "evaluationTime": time,
            "rules": rules,
        })
    });
    Json(json!({"status": "success", "data": {"groups": Value::from_iter(groups)}}))
}
