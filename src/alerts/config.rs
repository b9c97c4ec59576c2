//! The rules, channels and mutes that are in force: those of the flags, with the stored ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::alert::Alert;
use super::builtin::{Builtin, Tunings};
use super::mute::Mute;
use super::notify::Channel;
use super::own_rule::{OwnRule, Surroundings};
use super::rule::Rule;
use super::rule_files::RuleFiles;
use crate::model::Nanos;
use crate::storage::{Document, RESTORED, Version};

/// The prefixes of the documents' keys.
pub const ALL: &str = "alerts/";
pub const RULES: &str = "alerts/rules/";
pub const TUNINGS: &str = "alerts/tunings/";
pub const CHANNELS: &str = "alerts/channels/";
pub const MUTES: &str = "alerts/mutes/";
/// The id under which a fault in the files of `--rules` is reported.
const FILES: &str = "--rules";

/// What the flags give.
pub struct Sources {
    pub files: RuleFiles,
    pub channels: BTreeMap<String, Channel>,
    pub surroundings: Surroundings,
}

#[derive(Clone)]
pub enum Origin {
    Stored(Version),
    File { path: String, group: String },
}

#[derive(Default)]
pub struct Config {
    pub rules: BTreeMap<String, (Arc<OwnRule>, Origin)>,
    tunings: BTreeMap<Builtin, (Tunings, Version)>,
    /// Each channel, with its version unless a flag gives it.
    pub channels: BTreeMap<String, (Channel, Option<Version>)>,
    pub mutes: Vec<Mute>,
    /// The store has been restored, and no one has resumed its notifications.
    pub is_paused: bool,
    /// Why a setting or a file cannot be used, by its name.
    pub faults: BTreeMap<String, String>,
}

impl Config {
    /// Puts the configuration together. Rules that have not changed are taken from `old`.
    pub fn new(sources: &Sources, documents: &[Document], old: &Self) -> Self {
        let of_files = sources.files.rules.iter().map(|it| {
            (
                it.rule.id.clone(),
                (it.rule.clone(), Origin::File { path: it.file.clone(), group: it.group.clone() }),
            )
        });
        let mut config = Self {
            rules: of_files.collect(),
            channels: sources
                .channels
                .iter()
                .map(|(name, it)| (name.clone(), (it.clone(), None)))
                .collect(),
            faults: sources.files.fault.iter().map(|fault| (FILES.into(), fault.clone())).collect(),
            ..Self::default()
        };
        for document in documents {
            if let Err(fault) = config.add(document, &sources.surroundings, old) {
                config.faults.insert(document.key[ALL.len()..].into(), fault.to_string());
            }
        }
        config
    }

    fn add(
        &mut self,
        document: &Document,
        surroundings: &Surroundings,
        old: &Self,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let Document { key, version, .. } = document;
        if let Some(name) = key.strip_prefix(RULES) {
            let rule: Rule = document.parse()?;
            let own = match old.rules.get(name) {
                Some((same, _)) if same.rule == rule => same.clone(),
                _ => OwnRule::new(name, name, rule, surroundings)?.into(),
            };
            self.rules.insert(name.into(), (own, Origin::Stored(*version)));
        } else if let Some(rule) = key.strip_prefix(TUNINGS).and_then(Builtin::named) {
            self.tunings.insert(rule, (document.parse()?, *version));
        } else if let Some(name) = key.strip_prefix(CHANNELS) {
            // The parser's message could quote a secret, and readers see this one.
            let channel = document.parse().map_err(|_| "this version cannot read it")?;
            self.channels.insert(name.into(), (channel, Some(*version)));
        } else if key.starts_with(MUTES) {
            self.mutes.push(document.parse()?);
        }
        self.is_paused |= key == RESTORED;
        Ok(())
    }

    pub fn tunings(&self, rule: Builtin) -> (Tunings, Version) {
        self.tunings.get(&rule).cloned().unwrap_or_default()
    }

    /// Whether an alert's rule is still there, and switched on for its service.
    pub fn watches(&self, alert: &Alert) -> bool {
        match Builtin::named(&alert.rule) {
            Some(rule) => {
                self.tunings.get(&rule).is_none_or(|(it, _)| it.is_enabled(alert.service()))
            }
            None => self.rules.get(&alert.rule).is_some_and(|(own, _)| own.rule.enabled),
        }
    }

    /// The last of the mutes that cover an alert to end.
    pub fn mute_of(&self, alert: &Alert, now: Nanos) -> Option<&Mute> {
        self.mutes.iter().filter(|mute| mute.covers(alert, now)).max_by_key(|mute| mute.until)
    }
}
