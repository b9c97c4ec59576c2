//! The admin's routes for rules, channels and mutes.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::callers::Caller;
use super::error::{ApiError, Result};
use super::extract::{Payload, Plain, Query, Segment, optional, parameters};
use super::params::NoParams;
use super::state::{Api, ApiState};
use crate::alerts::{Catalog, Channel, ChannelFailure, LabelSet, Mute, Rule, Tunings};
use crate::model::time::HumanDuration;
use crate::storage::ChangeError;

pub fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(put_rule, delete_rule))
        .routes(routes!(tune_builtin))
        .routes(routes!(list_channels))
        .routes(routes!(put_channel, delete_channel))
        .routes(routes!(test_channel))
        .routes(routes!(add_mute))
        .routes(routes!(delete_mute))
        .routes(routes!(resume_notifications))
}

parameters! {
    struct Expected {
        /// Refuses the change unless the setting still has this version, or with 0 unless it is new
        version: Option<u64> = optional(Plain),
    }
}

#[derive(Serialize, ToSchema)]
struct Saved {
    version: u64,
}

async fn change<T: Send + 'static>(
    api: &Arc<Api>,
    change: impl FnOnce(&Catalog) -> Result<T, ChangeError> + Send + 'static,
) -> Result<T> {
    api.blocking(|api| Ok(api.alerts.change(change)?)).await
}

fn saved(version: u64) -> Json<Saved> {
    Json(Saved { version })
}

fn done((): ()) -> StatusCode {
    StatusCode::NO_CONTENT
}

/// Adds or replaces a rule
#[utoipa::path(put, path = "/admin/v1/rules/{name}", params(("name" = String, Path), Expected),
    request_body = Rule, responses((status = OK, body = Saved)))]
async fn put_rule(
    api: ApiState,
    Segment(name): Segment,
    Query(expected): Query<Expected>,
    Payload(rule): Payload<Rule>,
) -> Result<Json<Saved>> {
    change(&api, move |catalog| catalog.put_rule(&name, &rule, expected.version)).await.map(saved)
}

/// Deletes a rule
#[utoipa::path(delete, path = "/admin/v1/rules/{name}", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_rule(api: ApiState, Segment(name): Segment) -> Result<StatusCode> {
    change(&api, move |catalog| catalog.delete_rule(&name)).await.map(done)
}

/// Replaces the tunings of a built-in rule
#[utoipa::path(put, path = "/admin/v1/builtin-rules/{name}",
    params(("name" = String, Path), Expected),
    request_body = Tunings, responses((status = OK, body = Saved)))]
async fn tune_builtin(
    api: ApiState,
    Segment(name): Segment,
    Query(expected): Query<Expected>,
    Payload(tunings): Payload<Tunings>,
) -> Result<Json<Saved>> {
    change(&api, move |catalog| catalog.tune(&name, &tunings, expected.version)).await.map(saved)
}

#[derive(Serialize, ToSchema)]
struct Channels {
    channels: Vec<ListedChannel>,
}

#[derive(Serialize, ToSchema)]
struct ListedChannel {
    name: String,
    channel: Channel,
    /// Null for a channel that a flag gives.
    version: Option<u64>,
    failure: Option<ChannelFailure>,
}

/// The channels, with their secrets
#[utoipa::path(get, path = "/admin/v1/channels", responses((status = OK, body = Channels)))]
async fn list_channels(api: ApiState, _: Query<NoParams>) -> Json<Channels> {
    let (config, snapshot) = (api.alerts.catalog.config(), api.alerts.snapshot());
    let channels = config.channels.clone().into_iter().map(|(name, (channel, version))| {
        let failure = snapshot.state.outboxes.get(&name).and_then(|outbox| outbox.failure.clone());
        ListedChannel { name, channel, version, failure }
    });
    Json(Channels { channels: channels.collect() })
}

/// Adds or replaces a channel
#[utoipa::path(put, path = "/admin/v1/channels/{name}", params(("name" = String, Path), Expected),
    request_body = Channel, responses((status = OK, body = Saved)))]
async fn put_channel(
    api: ApiState,
    Segment(name): Segment,
    Query(expected): Query<Expected>,
    Payload(channel): Payload<Channel>,
) -> Result<Json<Saved>> {
    change(&api, move |catalog| catalog.put_channel(&name, &channel, expected.version))
        .await
        .map(saved)
}

/// Deletes a channel, with the messages that wait for it
#[utoipa::path(delete, path = "/admin/v1/channels/{name}", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_channel(api: ApiState, Segment(name): Segment) -> Result<StatusCode> {
    change(&api, move |catalog| catalog.delete_channel(&name)).await.map(done)
}

/// Sends a test message to a channel, which need not have been saved
#[utoipa::path(post, path = "/admin/v1/notifications/test", request_body = Channel,
    responses((status = NO_CONTENT)))]
async fn test_channel(api: ApiState, Payload(channel): Payload<Channel>) -> Result<StatusCode> {
    api.blocking(move |api| {
        channel.check(&api.public_url).map_err(ApiError::BadSetting)?;
        api.alerts
            .test(&channel)
            .map(done)
            .map_err(|cause| ApiError::Upstream(format!("the test failed: {cause}")))
    })
    .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MuteRequest {
    /// The labels that an alert must have to be muted, such as `alertname` or `service`.
    labels: LabelSet,
    duration: HumanDuration,
}

/// Mutes alerts for a time
#[utoipa::path(post, path = "/admin/v1/mutes", request_body = MuteRequest,
    responses((status = OK, body = Mute)))]
async fn add_mute(
    api: ApiState,
    Extension(caller): Extension<Option<Caller>>,
    Payload(MuteRequest { labels, duration }): Payload<MuteRequest>,
) -> Result<Json<Mute>> {
    change(&api, move |catalog| catalog.mute(labels, duration.0, caller.map(|it| it.name)))
        .await
        .map(Json)
}

/// Ends a mute
#[utoipa::path(delete, path = "/admin/v1/mutes/{id}", params(("id" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_mute(api: ApiState, Segment(id): Segment) -> Result<StatusCode> {
    change(&api, move |catalog| catalog.unmute(&id)).await.map(done)
}

/// Lets a restored store send notifications
#[utoipa::path(post, path = "/admin/v1/notifications/resume", responses((status = NO_CONTENT)))]
async fn resume_notifications(api: ApiState) -> Result<StatusCode> {
    change(&api, Catalog::resume).await.map(done)
}
