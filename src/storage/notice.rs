//! What a store wants its operator to know. The log, the status and the dashboard show the same words.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::Nanos;
use crate::model::time::{self, DAY, Rfc3339};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Notice {
    pub kind: NoticeKind,
    /// What has happened, and what to do about it.
    pub message: String,
    /// When the rows that the notice is about will be deleted.
    pub until: Option<Rfc3339>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    ShorterRetention,
    LowerCap,
    ClockJump,
    Restored,
    DiskFilling,
    HistoryCutShort,
    BackgroundFailure,
}

/// Logs each kind of notice when it appears, and then once a day.
#[derive(Default)]
pub struct NoticeLog(BTreeMap<NoticeKind, Nanos>);

impl NoticeLog {
    pub fn tell(&mut self, notices: &[Notice]) {
        let now = time::now();
        self.0.retain(|_, told| now.abs_diff(*told) < DAY as u64);
        let untold = Vec::from_iter(notices.iter().filter(|it| !self.0.contains_key(&it.kind)));
        for Notice { kind, message, .. } in untold {
            tracing::warn!("{message}");
            self.0.insert(*kind, now);
        }
    }
}
