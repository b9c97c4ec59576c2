//! What evaluation has found so far, as it is stored and shown.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::alert::Alert;
use super::notify::Outbox;
use crate::model::time::Rfc3339;

/// The alerts, with what each channel knows of them. It is saved as one document, so after a kill
/// the two agree, and no message is lost or made twice.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The alerts that are pending or firing, by their rule's id.
    pub alerts: BTreeMap<String, Vec<Alert>>,
    pub outboxes: BTreeMap<String, Outbox>,
}

/// How a rule's last evaluation went.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Evaluation {
    pub at: Rfc3339,
    pub seconds: f64,
    pub error: Option<String>,
    /// How many evaluations in a row have failed.
    pub failures: u32,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub state: State,
    /// The last evaluation of each rule, by its id.
    pub evaluations: BTreeMap<String, Evaluation>,
}

impl State {
    pub fn active(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.values().flatten()
    }
}
