//! A channel: a place that notifications go to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::alerts::alert::LabelSet;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChannelKind {
    Webhook,
    Ntfy,
    Slack,
    Discord,
    Telegram,
    Email,
    Alertmanager,
    /// It gets no alerts, but a request each minute for as long as alerting works.
    Heartbeat,
}

/// A channel's settings. Its URL and headers are secrets, which only admins are shown.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Channel {
    pub kind: ChannelKind,
    pub url: String,
    /// More headers for each request, such as `Authorization`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A Go template for a webhook's body, in place of Alertmanager's JSON.
    #[serde(default)]
    pub body: Option<String>,
    /// The sender of an e-mail.
    #[serde(default)]
    pub from: Option<String>,
    /// The recipients of an e-mail.
    #[serde(default)]
    pub to: Vec<String>,
    /// The labels that an alert must have to be sent here.
    #[serde(default)]
    pub only: LabelSet,
}

impl Channel {
    pub fn new(kind: ChannelKind, url: &str) -> Self {
        let (headers, body, from, to, only) = Default::default();
        Self { kind, url: url.into(), headers, body, from, to, only }
    }
}
