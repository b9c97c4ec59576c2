//! The routes that show alerts and their rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::http::request::Parts;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::error::{ApiError, Result};
use super::extract::{Plain, Query, optional, parameters, required};
use super::params::{DefaultRange, NoParams, Times};
use super::state::{Api, ApiState, JSON, to_json};
use crate::alerts::{
    self, Alert, Builtin, ChannelKind, Evaluation, Mute, Origin, OwnRule, Preview, Rule, Tunings,
};
use crate::model::time::{self, HumanDuration, Rfc3339};
use crate::storage::Version;

pub fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(active_alerts))
        .routes(routes!(alert_history))
        .routes(routes!(alert_rules))
        .routes(routes!(alert_preview))
}

#[derive(Serialize, ToSchema)]
struct ActiveAlerts {
    /// The alerts that are firing, and then those that are pending.
    alerts: Vec<ActiveAlert>,
    mutes: Vec<Mute>,
    channels: Vec<ChannelSummary>,
    /// The store has been restored, and sends no notifications until an admin resumes them.
    paused: bool,
}

#[derive(Serialize, ToSchema)]
struct ActiveAlert {
    #[serde(flatten)]
    alert: Alert,
    muted_until: Option<Rfc3339>,
}

/// What readers may know of a channel.
#[derive(Serialize, ToSchema)]
struct ChannelSummary {
    name: String,
    kind: ChannelKind,
    failing_since: Option<Rfc3339>,
    /// How many of its messages have yet to be delivered.
    waiting: usize,
}

/// The alerts that are pending or firing, and what becomes of their notifications
#[utoipa::path(get, path = "/api/v1/alerts", responses((status = OK, body = ActiveAlerts)))]
async fn active_alerts(api: ApiState, _: Query<NoParams>) -> Json<ActiveAlerts> {
    let (config, snapshot, now) = (api.alerts.catalog.config(), api.alerts.snapshot(), time::now());
    let watched = snapshot.state.active().filter(|alert| config.watches(alert));
    let mut alerts = Vec::from_iter(watched.map(|it| ActiveAlert {
        alert: it.clone(),
        muted_until: config.mute_of(it, now).map(|mute| mute.until),
    }));
    alerts.sort_by_key(|it| (!it.alert.has_fired(), std::cmp::Reverse(it.alert.active_at)));
    let channels = config.channels.iter().map(|(name, (channel, _))| {
        let outbox = snapshot.state.outboxes.get(name);
        let failing_since = outbox.and_then(|it| Some(it.failure.as_ref()?.since));
        ChannelSummary {
            name: name.clone(),
            kind: channel.kind,
            failing_since,
            waiting: outbox.map_or(0, |it| it.len()),
        }
    });
    let mutes = config.mutes.iter().filter(|mute| mute.until.0 > now).cloned().collect();
    Json(ActiveAlerts { alerts, mutes, channels: channels.collect(), paused: config.is_paused })
}

#[derive(Serialize, ToSchema)]
struct AlertHistory {
    alerts: Vec<Alert>,
}

parameters! {
    struct HistoryParams {
        times: Times,
        /// Only this service's alerts
        service: Option<String> = optional(Plain),
    }
}

/// The alerts that fired during the range and have ended, the last first
#[utoipa::path(get, path = "/api/v1/alerts/history", params(HistoryParams),
    responses((status = OK, body = AlertHistory)))]
async fn alert_history(api: ApiState, Query(params): Query<HistoryParams>) -> Result<Response> {
    let (range, service, this) =
        (params.times.range(DefaultRange::AllTime)?, params.service, api.0.clone());
    api.bytes(JSON, move |_| {
        let mut alerts = this.alerts.history()?;
        alerts.retain(|it| it.since.0 < range.to && it.ended_at >= Some(Rfc3339(range.from)));
        alerts.retain(|it| service.is_none() || it.service() == service.as_deref());
        to_json(AlertHistory { alerts })
    })
    .await
}

#[derive(Serialize, ToSchema)]
struct AlertRules {
    rules: Vec<ListedRule>,
    builtin: Vec<ListedBuiltin>,
    /// Why a stored setting or the files of `--rules` cannot be used, by name.
    faults: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
struct ListedRule {
    /// The name of a stored rule, or the group and name of one from a file.
    id: String,
    name: String,
    rule: Rule,
    /// The version of a stored rule.
    #[schema(value_type = Option<u64>)]
    version: Option<Version>,
    file: Option<String>,
    evaluation: Option<Evaluation>,
}

#[derive(Serialize, ToSchema)]
struct ListedBuiltin {
    name: Builtin,
    description: &'static str,
    /// Whether it can be tuned for single services.
    of_services: bool,
    /// The default threshold, if the rule has one.
    threshold: Option<f64>,
    threshold_unit: Option<&'static str>,
    min_count: Option<u64>,
    min_count_unit: Option<&'static str>,
    #[serde(rename = "for")]
    hold: HumanDuration,
    tunings: Tunings,
    #[schema(value_type = u64)]
    version: Version,
    evaluation: Option<Evaluation>,
}

/// The rules, and how each one's last evaluation went
#[utoipa::path(get, path = "/api/v1/alerts/rules", responses((status = OK, body = AlertRules)))]
async fn alert_rules(api: ApiState, _: Query<NoParams>) -> Json<AlertRules> {
    let (config, snapshot) = (api.alerts.catalog.config(), api.alerts.snapshot());
    let evaluation = |id: &str| snapshot.evaluations.get(id).cloned();
    let rules = config.rules.iter().map(|(id, (own, origin))| {
        let (version, file) = match origin {
            Origin::Stored(version) => (Some(*version), None),
            Origin::File { path, .. } => (None, Some(path.clone())),
        };
        ListedRule {
            id: id.clone(),
            name: own.name.clone(),
            rule: own.rule.clone(),
            version,
            file,
            evaluation: evaluation(id),
        }
    });
    let builtin = Builtin::all().map(|name| {
        let (usual, (tunings, version)) = (name.definition(), config.tunings(name));
        let ((threshold, threshold_unit), (min_count, min_count_unit)) =
            (usual.threshold.unzip(), usual.min_count.unzip());
        ListedBuiltin {
            name,
            description: usual.description,
            of_services: name.is_of_services(),
            threshold,
            threshold_unit,
            min_count,
            min_count_unit,
            hold: HumanDuration(usual.hold),
            tunings,
            version,
            evaluation: evaluation(usual.name),
        }
    });
    Json(AlertRules {
        rules: rules.collect(),
        builtin: builtin.collect(),
        faults: config.faults.clone(),
    })
}

parameters! {
    struct PreviewParams {
        /// The rule, in the JSON that stores one
        rule: Rule = required(|text: &str| serde_json::from_str::<Rule>(text)),
        /// The name that its alerts get. Default: Preview
        name: String = optional(Plain).or("Preview".into()),
        times: Times,
    }
}

/// When a rule would have fired
#[utoipa::path(get, path = "/api/v1/alerts/preview", params(PreviewParams),
    responses((status = OK, body = Preview)))]
async fn alert_preview(
    api: ApiState,
    Query(params): Query<PreviewParams>,
    request: Parts,
) -> Result<Response> {
    let PreviewParams { mut rule, name, times } = params;
    // A template is a program, and its memory is not charged to the query.
    if !api.access.is_owner(&request) {
        rule.labels.retain(|_, text| !text.contains("{{"));
        rule.annotations.retain(|_, text| !text.contains("{{"));
    }
    let (range, surroundings) =
        (times.range(DefaultRange::LastHour)?, api.alerts.catalog.surroundings.clone());
    api.bytes(JSON, move |queries| {
        let rule = OwnRule::new(&name, &name, rule, &surroundings).map_err(ApiError::BadQuery)?;
        to_json(alerts::preview(&rule, queries, range)?)
    })
    .await
}
