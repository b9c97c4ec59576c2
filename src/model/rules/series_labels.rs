//! The labels that a series takes from its resource and its scope.

use crate::model::value::Pairs;
use crate::model::{Labels, Value};

/// The keys that make `job` and `instance`.
const SERVICE_KEYS: [&str; 3] = ["service.namespace", "service.name", "service.instance.id"];

/// The resource's keys that are always labels.
const USUAL_KEYS: [&str; 19] = [
    "cloud.availability_zone",
    "cloud.region",
    "container.name",
    "deployment.environment",
    "deployment.environment.name",
    "host.name",
    "k8s.cluster.name",
    "k8s.container.name",
    "k8s.cronjob.name",
    "k8s.daemonset.name",
    "k8s.deployment.name",
    "k8s.job.name",
    "k8s.namespace.name",
    "k8s.pod.name",
    "k8s.replicaset.name",
    "k8s.statefulset.name",
    "service.name",
    "service.namespace",
    "service.version",
];

/// The prefixes of keys that describe a sender's software, and do not tell two senders apart.
const DESCRIPTIVE_PREFIXES: [&str; 8] = [
    "host.arch",
    "os.",
    "process.command",
    "process.executable.",
    "process.owner",
    "process.runtime.",
    "telemetry.distro.",
    "telemetry.sdk.",
];

/// What to do about processes that write the same series under the same start time.
pub const SHARED_SERIES_REMEDY: &str =
    "give each process its own service.instance.id, and set up the SDK after the fork";

#[derive(Debug)]
pub struct SourceLabels {
    /// The labels that each of the source's series has.
    pub shown: Labels,
    /// Every label that a query can select or group by.
    pub all: Labels,
    /// The labels of `target_info`, if the source has one.
    pub target: Option<Labels>,
}

/// Whether a resource's label replaces a point's attribute of that name. Others give way to it.
pub fn overrides(name: &str) -> bool {
    matches!(name, "job" | "instance")
}

impl SourceLabels {
    /// The labels of a source from Prometheus, which has only its `job` and `instance`.
    pub fn verbatim(resource: &Pairs) -> Self {
        let labels = identifiers(resource);
        Self { shown: labels.clone(), all: labels, target: None }
    }

    pub fn new(resource: &Pairs, scope_name: &str, scope_version: &str) -> Self {
        let identifiers = identifiers(resource);
        let identified = |mut labels: Labels| {
            labels.extend(identifiers.iter());
            labels
        };
        // Without an instance id, any attribute may be the one that tells two senders apart.
        let is_shown = |key: &str| match identifiers.has("instance") {
            true => USUAL_KEYS.contains(&key),
            false => !DESCRIPTIVE_PREFIXES.iter().any(|prefix| key.starts_with(prefix)),
        };
        let all = Labels::of_pairs(resource, |_| true)
            .with("otel_scope_name", scope_name)
            .with("otel_scope_version", scope_version);
        let described = Labels::of_pairs(resource, |key| !SERVICE_KEYS.contains(&key));
        let has_target = !described.is_empty() && !identifiers.is_empty();
        let shown = Labels::of_pairs(resource, is_shown);
        Self {
            shown: identified(all.only(|name| shown.has(name))),
            all: identified(all),
            target: has_target.then(|| identified(described)),
        }
    }
}

fn identifiers(resource: &Pairs) -> Labels {
    let [namespace, name, instance] =
        SERVICE_KEYS.map(|key| resource.get(key).map(Value::to_text).unwrap_or_default());
    let job = match namespace.is_empty() || name.is_empty() {
        true => name,
        false => format!("{namespace}/{name}").into(),
    };
    Labels::default().with("job", &job).with("instance", &instance)
}
