//! People's changes to a built-in rule, and one evaluation under them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::kind::Builtin;
use crate::alerts::alert::{self, Alert, LabelSet, NAME_LABEL, SERVICE_LABEL};
use crate::model::time::HumanDuration;
use crate::model::{Nanos, TimeRange};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tunings {
    pub all: Tuning,
    /// What differs from `all` for single services.
    pub services: BTreeMap<String, Tuning>,
}

/// Each field that is null leaves the rule as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    pub enabled: Option<bool>,
    pub threshold: Option<f64>,
    pub min_count: Option<u64>,
    #[serde(rename = "for")]
    pub hold: Option<HumanDuration>,
}

/// The values that are in force for one service.
pub struct Tuned {
    pub threshold: f64,
    pub min_count: u64,
    pub hold: Nanos,
}

impl Tunings {
    fn pick<T>(&self, service: Option<&str>, field: impl Fn(&Tuning) -> Option<T>) -> Option<T> {
        service.and_then(|service| self.services.get(service)).and_then(&field).or(field(&self.all))
    }

    pub fn is_enabled(&self, service: Option<&str>) -> bool {
        self.pick(service, |it| it.enabled).unwrap_or(true)
    }

    pub fn is_enabled_for_any(&self) -> bool {
        self.is_enabled(None) || self.services.values().any(|it| it.enabled == Some(true))
    }
}

impl Tuning {
    pub fn check(&self, rule: Builtin) -> Result<(), String> {
        let (definition, name) = (rule.definition(), rule.name());
        let most = if rule == Builtin::ServiceErrors { 1.0 } else { 1e6 };
        Err(match *self {
            Self { threshold: Some(_), .. } if definition.threshold.is_none() => {
                format!("{name} has no threshold")
            }
            Self { min_count: Some(_), .. } if definition.min_count.is_none() => {
                format!("{name} has no least count")
            }
            Self { threshold: Some(it), .. } if it <= 0.0 || it > most => {
                format!("the threshold of {name} must be above 0, and at most {most}")
            }
            Self { min_count: Some(0), .. } => "the least count must be at least 1".into(),
            _ => return Ok(()),
        })
    }
}

/// One evaluation of a built-in rule.
pub struct Round {
    pub rule: Builtin,
    pub tunings: Tunings,
    pub now: Nanos,
    /// The rule's alerts that are pending or firing.
    pub active: Vec<Alert>,
}

impl Round {
    /// The rule's values for a service, or for the server. Gives `None` if it is switched off there.
    pub fn tuned(&self, service: Option<&str>) -> Option<Tuned> {
        let (tunings, usual) = (&self.tunings, self.rule.definition());
        tunings.is_enabled(service).then(|| Tuned {
            threshold: tunings
                .pick(service, |it| it.threshold)
                .unwrap_or(usual.threshold.unwrap_or_default().0),
            min_count: tunings
                .pick(service, |it| it.min_count)
                .unwrap_or(usual.min_count.unwrap_or_default().0),
            hold: tunings.pick(service, |it| it.hold).map_or(usual.hold, |hold| hold.0),
        })
    }

    pub fn last(&self, length: Nanos) -> TimeRange {
        TimeRange { from: self.now - length, to: self.now }
    }

    pub fn active_for(&self, service: &str) -> Option<&Alert> {
        self.active.iter().find(|alert| alert.service() == Some(service))
    }

    /// Makes an alert that leads to `page`. `labels` tell it from the rule's others.
    pub fn alert(
        &self,
        labels: &[(&str, &str)],
        tuned: &Tuned,
        page: String,
        summary: String,
    ) -> Alert {
        let own = [(NAME_LABEL, self.rule.name()), ("severity", self.rule.definition().severity)];
        let labels = LabelSet::from_iter(
            own.iter().chain(labels).map(|&(name, value)| (name.into(), value.into())),
        );
        let mut alert =
            Alert { page, ..Alert::new(self.rule.name(), labels, self.now, tuned.hold) };
        alert.annotate("summary", summary);
        alert
    }

    /// Makes an alert about a service, which leads to that service on the page at `path`.
    pub fn service_alert(
        &self,
        service: &str,
        tuned: &Tuned,
        path: &str,
        summary: String,
    ) -> Alert {
        let labels = [(SERVICE_LABEL, service)];
        self.alert(&labels, tuned, alert::page(path, &labels), summary)
    }
}
