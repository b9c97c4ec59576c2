//! An alert: one set of labels for which a rule's condition holds, or has held.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::Nanos;
use crate::model::time::Rfc3339;

pub type LabelSet = BTreeMap<String, String>;

pub const NAME_LABEL: &str = "alertname";
pub const SERVICE_LABEL: &str = "service";
/// The most alerts of one rule. Each is stored, and may be in a notification.
pub const ALERTS_MAX: usize = 1000;
/// The length at which a label or an annotation is cut, as telemetry's text can be of any.
const TEXT_CHARS_MAX: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    /// A hash of the labels.
    pub id: String,
    /// The id of its rule.
    pub rule: String,
    pub labels: LabelSet,
    pub annotations: LabelSet,
    /// The value at the last evaluation in which the condition held.
    pub value: Option<f64>,
    pub threshold: Option<f64>,
    /// The usual value, if the threshold is derived from one.
    pub baseline: Option<f64>,
    pub unit: Unit,
    /// The dashboard's page that shows the cause, without a time range.
    pub page: String,
    /// When the trouble began.
    pub since: Rfc3339,
    /// The first evaluation in which the condition held.
    pub active_at: Rfc3339,
    /// When the condition will have held for long enough to fire.
    pub fires_at: Rfc3339,
    pub fired_at: Option<Rfc3339>,
    /// When the condition stopped holding, while `keep_firing_for` keeps the alert.
    pub fading_since: Option<Rfc3339>,
    pub ended_at: Option<Rfc3339>,
    /// It ended because its rule was deleted or switched off, and not by a recovery.
    pub withdrawn: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Number,
    Ratio,
    Milliseconds,
}

impl Alert {
    /// An alert whose condition holds `now`, and must for `hold` before it fires.
    pub fn new(rule: &str, mut labels: LabelSet, now: Nanos, hold: Nanos) -> Self {
        labels.retain(|_, value| !value.is_empty());
        let id = format!("{:016x}", xxh3_64(serde_json::json!(labels).to_string().as_bytes()));
        labels.values_mut().for_each(clip);
        let (since, fires_at) = (Rfc3339(now), Rfc3339(now + hold));
        Self { id, rule: rule.into(), labels, since, active_at: since, fires_at, ..Self::default() }
    }

    pub fn measuring(self, value: f64, threshold: Option<f64>, unit: Unit) -> Self {
        let finite = |number: &f64| number.is_finite();
        Self {
            value: Some(value).filter(finite),
            threshold: threshold.filter(finite),
            unit,
            ..self
        }
    }

    pub fn annotate(&mut self, name: &str, mut text: String) {
        clip(&mut text);
        self.annotations.insert(name.into(), text);
    }

    pub fn name(&self) -> &str {
        self.labels.get(NAME_LABEL).unwrap_or(&self.rule)
    }

    /// The service, under the name that any of the query languages has for it.
    pub fn service(&self) -> Option<&str> {
        [SERVICE_LABEL, "service_name", "job"]
            .iter()
            .find_map(|it| self.labels.get(*it))
            .map(String::as_str)
    }

    pub fn has_fired(&self) -> bool {
        self.fired_at.is_some()
    }

    /// Whether the alert has all of `wanted`. The label `service` also stands for its other names.
    pub fn matches(&self, wanted: &LabelSet) -> bool {
        wanted.iter().all(|(name, value)| match &**name {
            SERVICE_LABEL => self.service() == Some(value),
            _ => self.labels.get(name) == Some(value),
        })
    }
}

fn clip(text: &mut String) {
    if let Some((end, _)) = text.char_indices().nth(TEXT_CHARS_MAX) {
        text.replace_range(end.., "…");
    }
}

/// Spells a page of the dashboard, with its parameters.
pub fn page(path: &str, parameters: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    format!("{path}?{query}")
}

impl Unit {
    /// Spells a value for people, to about three figures.
    pub fn show(self, value: f64) -> String {
        let rounded = |value: f64| match value.abs() {
            100.0.. => value.round(),
            _ => format!("{value:.2e}").parse().unwrap_or(value),
        };
        match self {
            Self::Number => rounded(value).to_string(),
            Self::Ratio => format!("{}%", rounded(100.0 * value)),
            Self::Milliseconds => {
                let units = [(864e5, "d"), (36e5, "h"), (6e4, "min"), (1e3, "s")];
                let (size, name) =
                    units.into_iter().find(|(size, _)| value >= *size).unwrap_or((1.0, "ms"));
                format!("{} {name}", rounded(value / size))
            }
        }
    }
}
