//! A log's labels: its stream's, its structured metadata, and those parsed from its line.

use std::borrow::Cow;

use serde::Serialize;

use super::formats::{self, Fields};
use crate::model::rules::synonyms;
use crate::model::value::Pairs;
use crate::model::{Batch, Column, Columns, SERVICE_KEY, Source, SpanId, Stream, Value};
use crate::query::languages::{Labels, label_name};

pub const SERVICE: &str = "service_name";
pub const LEVEL: &str = "detected_level";
pub const ERROR: &str = "__error__";
pub const ERROR_DETAILS: &str = "__error_details__";
/// The end of the name that a label gets if its own is taken.
pub const EXTRACTED: &str = "_extracted";

/// The attributes of a resource that are labels of its stream.
pub const LABEL_KEYS: [&str; 17] = [
    "cloud.availability_zone",
    "cloud.region",
    "container.name",
    "deployment.environment.name",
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
    "service.instance.id",
    "service.name",
    "service.namespace",
];

/// Loki's levels, each with the least of its severities.
pub const LEVELS: [(&str, u8); 7] = [
    ("unknown", 0),
    ("trace", 1),
    ("debug", 5),
    ("info", 9),
    ("warn", 13),
    ("error", 17),
    ("fatal", 21),
];

/// The metadata that comes from a row's own columns.
pub const ROW_FIELDS: [&str; 3] = ["trace_id", "span_id", "observed_timestamp"];

/// The metadata that comes from a stream's descriptor and scope, in the order in which it is read.
pub const STREAM_FIELDS: [&str; 7] = [
    "severity_text",
    "severity_number",
    "flags",
    "event_name",
    "scope_name",
    "scope_version",
    LEVEL,
];

/// One line's labels. They serialize as the third element of a line.
#[derive(Default, Serialize)]
pub struct LineLabels {
    #[serde(skip)]
    pub stream: Labels,
    #[serde(rename = "structuredMetadata", skip_serializing_if = "Labels::is_empty")]
    pub metadata: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub parsed: Labels,
}

impl LineLabels {
    pub fn columns() -> Columns {
        use Column::*;
        Columns::of(&[TraceId, SpanId, ObservedAfter, Attributes, Body])
    }

    pub fn of_row(batch: &Batch, row: usize) -> Self {
        let stream = batch.stream_of(row);
        let (log, mut entry) =
            (&stream.descriptor.log, Self::of(stream, &batch.attributes_of(row)));
        let observed = batch.time[row].wrapping_add(batch.observed_after[row]) as u64;
        let fields = [
            batch.trace_id[row].to_hex(),
            SpanId(batch.span_id[row]).to_hex(),
            (log.has_time && log.has_observed_time).then(|| observed.to_string()),
        ];
        let fields = fields.map(Option::unwrap_or_default);
        entry.metadata.extend(ROW_FIELDS.into_iter().zip(fields.iter().map(String::as_str)));
        entry
    }

    pub fn of(stream: &Stream, attributes: &Pairs) -> Self {
        let Stream { source, descriptor, key, .. } = stream;
        let is_label = |key: &str| source.is_verbatim || LABEL_KEYS.contains(&key);
        let of_resource = source.resource_pairs.0.iter().filter(|(key, _)| !is_label(key));
        let mut flat = Vec::new();
        of_resource
            .chain(&attributes.0)
            .for_each(|(key, value)| flatten(key.into(), value, &mut flat));
        let mut metadata =
            Labels::of_attributes(flat.iter().map(|(key, value)| (&**key, value.to_text())));

        let number = |number: i64| if number == 0 { String::new() } else { number.to_string() };
        let fields: [&str; 7] = [
            &descriptor.log.severity_text,
            &number(descriptor.log.severity_number.into()),
            &number(descriptor.flags.into()),
            &descriptor.name,
            &source.scope.name,
            &source.scope.version,
            level(key.severity),
        ];
        metadata
            .extend(STREAM_FIELDS.into_iter().zip(fields).filter(|(_, value)| !value.is_empty()));
        let stream = stream_labels(source);
        if stream.has(LEVEL) {
            metadata.set(LEVEL, "");
        }
        // Rename metadata that clashes, so that a filter on these names has one indexed source.
        for name in stream.iter().map(|(name, _)| name).chain(ROW_FIELDS) {
            if metadata.has(name) {
                let value = metadata.get(name).to_owned();
                metadata.extend([(name, ""), (&format!("{name}{EXTRACTED}"), &value)]);
            }
        }
        Self { stream, metadata, parsed: Labels::default() }
    }

    pub fn get(&self, name: &str) -> &str {
        let values = [&self.parsed, &self.metadata, &self.stream].map(|labels| labels.get(name));
        values.into_iter().find(|value| !value.is_empty()).unwrap_or_default()
    }

    /// The value that a filter on `name` tests: the label's, or else that under its other name.
    pub fn tested(&self, name: &str) -> &str {
        match self.get(name) {
            "" => other_names(name).map(|it| self.get(&it)).find(|it| !it.is_empty()).unwrap_or(""),
            value => value,
        }
    }

    /// Adds the labels parsed from the line. They replace none that the log came with, and no error.
    pub fn add_parsed(&mut self, fields: Fields) {
        for (name, value) in fields {
            let is_taken = self.stream.has(&name) || self.metadata.has(&name) || is_error(&name);
            self.parsed
                .set(&if is_taken { name + EXTRACTED } else { name }, &formats::text_of(value));
        }
    }

    /// Marks the line with an error, unless it has one already.
    pub fn fail(&mut self, error: &str, details: &str) {
        if !self.parsed.has(ERROR) {
            self.parsed.extend([(ERROR, error), (ERROR_DETAILS, details)]);
        }
    }

    pub fn into_labels(mut self) -> Labels {
        self.stream.extend(self.metadata.iter().chain(self.parsed.iter()));
        self.stream
    }
}

/// The labels of an attribute's old or new names, given the label of its own.
pub fn other_names(label: &str) -> impl Iterator<Item = String> {
    let is_labelled = move |key: &str| {
        key.len() == label.len()
            && key.bytes().map(|it| if it == b'.' { b'_' } else { it }).eq(label.bytes())
    };
    synonyms::by(is_labelled).map(label_name)
}

pub fn is_error(name: &str) -> bool {
    [ERROR, ERROR_DETAILS].contains(&name)
}

pub fn stream_labels(source: &Source) -> Labels {
    if source.is_verbatim {
        let labels = Labels::verbatim(&source.resource_pairs).with(SERVICE_KEY, "");
        return labels.with(SERVICE, &source.service);
    }
    let values =
        LABEL_KEYS.iter().filter_map(|key| Some((*key, source.resource_pairs.get(key)?.to_text())));
    Labels::of_attributes(values).with(SERVICE, &source.service)
}

/// The attribute that a stream's label comes from.
pub fn stream_key(name: &str) -> Option<&'static str> {
    LABEL_KEYS.into_iter().find(|key| label_name(key) == name)
}

pub fn level(severity: u8) -> &'static str {
    LEVELS.iter().rfind(|(_, least)| *least <= severity).map_or("", |(name, _)| name)
}

fn flatten<'a>(key: Cow<'a, str>, value: &'a Value, flat: &mut Vec<(Cow<'a, str>, &'a Value)>) {
    match value {
        Value::Map(pairs) => {
            pairs
                .0
                .iter()
                .for_each(|(inner, value)| flatten(format!("{key}_{inner}").into(), value, flat));
        }
        _ => flat.push((key, value)),
    }
}
