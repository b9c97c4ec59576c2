//! The list of built-in rules, with their defaults.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Nanos;
use crate::model::time::{MINUTE, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub enum Builtin {
    // The rules for services come in order of urgency, the least first.
    NewException,
    ServiceSlow,
    ServiceErrors,
    ServiceSilent,
    IngestStopped,
    DiskFilling,
    ReplicaBehind,
    DataDamaged,
    TelemetryRefused,
    RuleFailing,
    ChannelFailing,
}

pub struct Definition {
    pub name: &'static str,
    pub description: &'static str,
    pub severity: &'static str,
    /// The default threshold, and what it counts.
    pub threshold: Option<(f64, &'static str)>,
    /// The default least count, and what it counts.
    pub min_count: Option<(u64, &'static str)>,
    pub hold: Nanos,
    pub keep_firing_for: Nanos,
}

const PLAIN: Definition = Definition {
    name: "",
    description: "",
    severity: "warning",
    threshold: None,
    min_count: None,
    hold: 0,
    keep_firing_for: 0,
};

/// The definitions, indexed by [`Builtin`].
const DEFINITIONS: [(Builtin, Definition); 11] = [
    (
        Builtin::NewException,
        Definition {
            name: "NewException",
            description: "A service throws an exception that it has not in the past week",
            min_count: Some((1, "throws")),
            // As long as for errors, so that a bad deploy's two alerts fire together.
            hold: 2 * MINUTE,
            ..PLAIN
        },
    ),
    (
        Builtin::ServiceSlow,
        Definition {
            name: "ServiceSlow",
            description: "A service's requests take far longer than they have in the past day",
            threshold: Some((3.0, "times the usual p95")),
            min_count: Some((10, "slow requests")),
            hold: 3 * MINUTE,
            keep_firing_for: MINUTE,
            ..PLAIN
        },
    ),
    (
        Builtin::ServiceErrors,
        Definition {
            name: "ServiceErrors",
            description: "A large share of a service's requests fail",
            severity: "critical",
            threshold: Some((0.1, "share of requests")),
            min_count: Some((5, "failed requests")),
            hold: 2 * MINUTE,
            keep_firing_for: MINUTE,
        },
    ),
    (
        Builtin::ServiceSilent,
        Definition {
            name: "ServiceSilent",
            description: "A service that reported steadily has stopped",
            severity: "critical",
            threshold: Some((3.0, "minutes of silence")),
            hold: 90 * SECOND,
            keep_firing_for: 30 * SECOND,
            ..PLAIN
        },
    ),
    (
        Builtin::IngestStopped,
        Definition {
            name: "IngestStopped",
            description: "This server cannot store telemetry, as its disk is full or its database fails",
            severity: "critical",
            hold: MINUTE,
            keep_firing_for: MINUTE,
            ..PLAIN
        },
    ),
    (
        Builtin::DiskFilling,
        Definition {
            name: "DiskFilling",
            description: "This server's disk will soon be full",
            threshold: Some((3.0, "days left")),
            hold: 10 * MINUTE,
            keep_firing_for: 60 * MINUTE,
            ..PLAIN
        },
    ),
    (
        Builtin::ReplicaBehind,
        Definition {
            name: "ReplicaBehind",
            description: "The replica cannot be written, or is far behind",
            threshold: Some((10.0, "minutes behind")),
            hold: 3 * MINUTE,
            keep_firing_for: MINUTE,
            ..PLAIN
        },
    ),
    (
        Builtin::DataDamaged,
        Definition {
            name: "DataDamaged",
            description: "Stored partitions are damaged, and left out of answers",
            ..PLAIN
        },
    ),
    (
        Builtin::TelemetryRefused,
        Definition {
            name: "TelemetryRefused",
            description: "This server keeps refusing or rejecting telemetry",
            min_count: Some((1, "refusals in two minutes")),
            hold: 3 * MINUTE,
            keep_firing_for: 5 * MINUTE,
            ..PLAIN
        },
    ),
    (
        Builtin::RuleFailing,
        Definition {
            name: "RuleFailing",
            description: "A rule cannot be evaluated, and so cannot fire",
            hold: 10 * SECOND,
            ..PLAIN
        },
    ),
    (
        Builtin::ChannelFailing,
        Definition {
            name: "ChannelFailing",
            description: "A channel does not take its notifications",
            hold: 5 * MINUTE,
            ..PLAIN
        },
    ),
];

impl Builtin {
    pub fn all() -> impl Iterator<Item = Self> {
        DEFINITIONS.iter().map(|(rule, _)| *rule)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|rule| rule.name() == name)
    }

    pub fn definition(self) -> &'static Definition {
        &DEFINITIONS[self as usize].1
    }

    pub fn name(self) -> &'static str {
        self.definition().name
    }

    pub fn is_of_services(self) -> bool {
        self <= Self::ServiceSilent
    }

    /// Whether its alerts stand for something that happened, from which there is no recovery.
    pub fn is_event(self) -> bool {
        self == Self::NewException
    }

    /// Whether the rule is about alerting itself.
    pub fn is_of_alerts(self) -> bool {
        self >= Self::RuleFailing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_has_its_own_definition() {
        Builtin::all().for_each(|rule| assert_eq!(rule.name(), format!("{rule:?}")));
    }
}
