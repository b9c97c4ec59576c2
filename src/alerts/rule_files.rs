//! The files of `--rules`, in Prometheus's format.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::Deserialize;

use super::alert::LabelSet;
use super::own_rule::{OwnRule, Surroundings};
use super::rule::Rule;
use crate::model::time::HumanDuration;
use crate::query::MetricQuery;

/// The series that Prometheus writes about its own alerts.
const ALERT_SERIES: [&str; 2] = ["ALERTS", "ALERTS_FOR_STATE"];

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    groups: Option<Vec<RuleGroup>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleGroup {
    name: String,
    interval: Option<HumanDuration>,
    query_offset: Option<HumanDuration>,
    limit: Option<usize>,
    labels: Option<LabelSet>,
    rules: Option<Vec<RuleEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleEntry {
    alert: Option<String>,
    record: Option<String>,
    expr: String,
    r#for: Option<HumanDuration>,
    keep_firing_for: Option<HumanDuration>,
    labels: Option<LabelSet>,
    annotations: Option<LabelSet>,
}

#[derive(Clone)]
pub struct FileRule {
    pub file: String,
    pub group: String,
    pub rule: Arc<OwnRule>,
}

pub struct RuleFiles {
    /// Each file, with its size and time when it was last read.
    files: Vec<(PathBuf, Option<(u64, SystemTime)>)>,
    pub rules: Vec<FileRule>,
    /// Why the files' present contents cannot be used. The rules are then those from before.
    pub fault: Option<String>,
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

impl RuleFiles {
    pub fn load(paths: &[PathBuf], surroundings: &Surroundings) -> Result<Self, String> {
        let files = paths.iter().map(|path| (path.clone(), stamp(path))).collect();
        Ok(Self { files, rules: read_all(paths, surroundings)?, fault: None })
    }

    /// Reads the files again if one has changed, and gives whether it had.
    pub fn refresh(&mut self, surroundings: &Surroundings) -> bool {
        let mut has_changed = false;
        for (path, known) in &mut self.files {
            has_changed |= std::mem::replace(known, stamp(path)) != *known;
        }
        if has_changed {
            let paths = Vec::from_iter(self.files.iter().map(|(path, _)| path.clone()));
            self.fault = read_all(&paths, surroundings).map(|rules| self.rules = rules).err();
            match &self.fault {
                Some(fault) => tracing::warn!("{fault:?}; the earlier rules stay in force"),
                None => tracing::info!("--rules now has {} alert rules", self.rules.len()),
            }
        }
        has_changed
    }
}

fn read(path: &Path) -> Result<Vec<RuleGroup>, String> {
    let file = File::open(path).map_err(|cause| cause.to_string())?;
    let options = serde_saphyr::options! { with_snippet: false };
    let parsed: Option<RuleFile> =
        serde_saphyr::from_reader_with_options(file, options).map_err(|cause| cause.to_string())?;
    Ok(parsed.unwrap_or_default().groups.unwrap_or_default())
}

fn read_all(paths: &[PathBuf], surroundings: &Surroundings) -> Result<Vec<FileRule>, String> {
    let mut groups = Vec::new();
    for path in paths {
        let file = path.display().to_string();
        let own = read(path).map_err(|cause| format!("--rules {file}: {cause}"))?;
        groups.extend(own.into_iter().map(|group| (file.clone(), group)));
    }
    let entries = groups
        .iter()
        .flat_map(|(file, group)| group.rules.iter().flatten().map(move |it| (file, group, it)));
    let recorded =
        Vec::from_iter(entries.clone().filter_map(|(.., entry)| entry.record.as_deref()));
    let (mut rules, mut repeats) = (Vec::new(), BTreeMap::<String, usize>::new());
    for (file, group, entry) in entries {
        let name = match (&entry.alert, &entry.record) {
            (Some(name), None) if !name.is_empty() => name,
            (None, Some(_)) => continue,
            _ => {
                return Err(format!(
                    "--rules {file}: a rule of the group {:?} needs either `alert` or `record`",
                    group.name
                ));
            }
        };
        // The id leaves out the file, so that moving that does not end the rule's alerts.
        let id = format!("{}/{name}", group.name);
        let count = repeats.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1);
        let id = if *count == 1 { id } else { format!("{id}/{count}") };
        let rule = OwnRule::new(&id, name, group.rule_of(entry), surroundings)
            .and_then(|rule| refuse_unrecorded(&entry.expr, &recorded).map(|()| rule))
            .map_err(|cause| format!("--rules {file}: in the alert {name:?}, {cause}"))?;
        rules.push(FileRule { file: file.clone(), group: group.name.clone(), rule: rule.into() });
    }
    if !recorded.is_empty() {
        tracing::warn!("--rules has {} recording rules, which are not run", recorded.len());
    }
    Ok(rules)
}

/// Refuses a query on a series that nothing here writes, as its alert could never fire.
fn refuse_unrecorded(expr: &str, recorded: &[&str]) -> Result<(), String> {
    let names = MetricQuery::parse(expr).map_err(|cause| cause.to_string())?.metric_names();
    match names
        .iter()
        .find(|name| recorded.contains(&name.as_str()) || ALERT_SERIES.contains(&name.as_str()))
    {
        Some(name) => Err(format!(
            "`{name}` is a series that only Prometheus records; put its expression in its place"
        )),
        None => Ok(()),
    }
}

impl RuleGroup {
    fn rule_of(&self, entry: &RuleEntry) -> Rule {
        let usual = Rule::default();
        Rule {
            expr: Some(entry.expr.clone()),
            hold: entry.r#for.unwrap_or_default(),
            keep_firing_for: entry.keep_firing_for.unwrap_or_default(),
            interval: self.interval.filter(|interval| interval.0 > 0).unwrap_or(usual.interval),
            query_offset: self.query_offset.unwrap_or_default(),
            limit: self.limit.unwrap_or_default(),
            labels: self.labels.iter().chain(&entry.labels).flat_map(LabelSet::clone).collect(),
            annotations: entry.annotations.clone().unwrap_or_default(),
            ..usual
        }
    }
}
