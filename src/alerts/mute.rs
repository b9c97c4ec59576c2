//! A mute: a time in which some alerts are shown, but not sent.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::alert::{Alert, LabelSet};
use crate::model::Nanos;
use crate::model::time::Rfc3339;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Mute {
    pub id: String,
    /// The labels that an alert must have to be muted. Without any, all are.
    pub labels: LabelSet,
    pub until: Rfc3339,
    /// Who muted it, if that is known.
    pub by: Option<String>,
}

impl Mute {
    pub fn covers(&self, alert: &Alert, now: Nanos) -> bool {
        now < self.until.0 && alert.matches(&self.labels)
    }
}
