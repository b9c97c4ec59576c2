//! Keeps the configuration current, and makes people's changes to it.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use super::alert::LabelSet;
use super::builtin::{Builtin, Tunings};
use super::config::{ALL, CHANNELS, Config, MUTES, RULES, Sources, TUNINGS};
use super::mute::Mute;
use super::notify::Channel;
use super::own_rule::{OwnRule, Surroundings};
use super::rule::Rule;
use crate::model::Nanos;
use crate::model::time::{self, Rfc3339};
use crate::storage::{
    ChangeError, Document, RESTORED, SettingsStore, StorageError, Version, check_name, random_name,
};

const RULES_MAX: usize = 2000;
const CHANNELS_MAX: usize = 50;
const MUTES_MAX: usize = 1000;

pub struct Catalog {
    settings: Arc<dyn SettingsStore>,
    pub surroundings: Surroundings,
    /// What the configuration was made from. It is held during a reload, so that those keep their order.
    inputs: Mutex<(Sources, Option<Vec<Document>>)>,
    current: Mutex<Arc<Config>>,
}

impl Catalog {
    pub fn load(settings: Arc<dyn SettingsStore>, sources: Sources) -> Result<Self, StorageError> {
        let surroundings = sources.surroundings.clone();
        let catalog = Self {
            settings,
            surroundings,
            inputs: Mutex::new((sources, None)),
            current: Mutex::default(),
        };
        catalog.reload().map(|()| catalog)
    }

    pub fn config(&self) -> Arc<Config> {
        self.current.lock().clone()
    }

    /// Takes in what has changed in the store or in the files. After a failure, the old stands.
    pub fn reload(&self) -> Result<(), StorageError> {
        let (sources, known) = &mut *self.inputs.lock();
        let documents = self.settings.list(ALL)?;
        if sources.files.refresh(&self.surroundings) || known.as_ref() != Some(&documents) {
            let config = Config::new(sources, known.insert(documents), &self.config());
            *self.current.lock() = config.into();
        }
        Ok(())
    }

    /// Stores a setting. With `expected`, it must still have that version.
    fn put(
        &self,
        key: &str,
        value: &impl Serialize,
        expected: Option<Version>,
    ) -> Result<Version, ChangeError> {
        let conflict = || {
            ChangeError::Conflict(match expected {
                Some(0) => "that name is taken".into(),
                _ => "someone else has changed this meanwhile; load it again".into(),
            })
        };
        let version = match expected {
            Some(expected) => {
                self.settings.write_if_version(key, value, expected)?.ok_or_else(conflict)?
            }
            None => self.settings.write(key, value)?,
        };
        Ok(self.reload().map(|()| version)?)
    }

    fn delete(&self, prefix: &str, name: &str) -> Result<(), ChangeError> {
        match self.settings.delete(&format!("{prefix}{name}"))? {
            true => Ok(self.reload()?),
            false => {
                Err(ChangeError::Missing(format!("nothing is stored under the name {name:?}")))
            }
        }
    }

    pub fn put_rule(
        &self,
        name: &str,
        rule: &Rule,
        expected: Option<Version>,
    ) -> Result<Version, ChangeError> {
        check_name(name)?;
        let rules = &self.config().rules;
        check_room(rules.len() - usize::from(rules.contains_key(name)), RULES_MAX, "rules")?;
        if Builtin::named(name).is_some() {
            return Err(ChangeError::Invalid(format!(
                "{name} is a built-in rule; choose another name"
            )));
        }
        OwnRule::new(name, name, rule.clone(), &self.surroundings).map_err(ChangeError::Invalid)?;
        self.put(&format!("{RULES}{name}"), rule, expected)
    }

    pub fn delete_rule(&self, name: &str) -> Result<(), ChangeError> {
        self.delete(RULES, name)
    }

    pub fn tune(
        &self,
        name: &str,
        tunings: &Tunings,
        expected: Option<Version>,
    ) -> Result<Version, ChangeError> {
        let rule = Builtin::named(name)
            .ok_or_else(|| ChangeError::Missing(format!("there is no built-in rule {name:?}")))?;
        if !rule.is_of_services() && !tunings.services.is_empty() {
            return Err(ChangeError::Invalid(format!(
                "{name} is about the server, and has no services"
            )));
        }
        tunings
            .services
            .values()
            .chain([&tunings.all])
            .try_for_each(|it| it.check(rule))
            .map_err(ChangeError::Invalid)?;
        self.put(&format!("{TUNINGS}{name}"), tunings, expected)
    }

    pub fn put_channel(
        &self,
        name: &str,
        channel: &Channel,
        expected: Option<Version>,
    ) -> Result<Version, ChangeError> {
        check_name(name)?;
        let channels = &self.config().channels;
        check_room(
            channels.len() - usize::from(channels.contains_key(name)),
            CHANNELS_MAX,
            "channels",
        )?;
        channel.check(&self.surroundings.public_url).map_err(ChangeError::Invalid)?;
        self.put(&format!("{CHANNELS}{name}"), channel, expected)
    }

    pub fn delete_channel(&self, name: &str) -> Result<(), ChangeError> {
        self.delete(CHANNELS, name)
    }

    /// Adds a mute, and deletes those that have run out.
    pub fn mute(
        &self,
        labels: LabelSet,
        length: Nanos,
        by: Option<String>,
    ) -> Result<Mute, ChangeError> {
        let (config, now) = (self.config(), time::now());
        let (over, lasting): (Vec<_>, Vec<_>) =
            config.mutes.iter().partition(|mute| mute.until.0 <= now);
        check_room(lasting.len(), MUTES_MAX, "mutes")?;
        over.iter()
            .try_for_each(|mute| self.settings.delete(&format!("{MUTES}{}", mute.id)).map(drop))?;
        let mute = Mute { id: random_name()?, labels, until: Rfc3339(now + length), by };
        self.put(&format!("{MUTES}{}", mute.id), &mute, None).map(|_| mute)
    }

    pub fn unmute(&self, id: &str) -> Result<(), ChangeError> {
        self.delete(MUTES, id)
    }

    /// Lets a restored store send notifications.
    pub fn resume(&self) -> Result<(), ChangeError> {
        self.settings.delete(RESTORED)?;
        Ok(self.reload()?)
    }
}

fn check_room(count: usize, limit: usize, what: &str) -> Result<(), ChangeError> {
    if count < limit {
        Ok(())
    } else {
        Err(ChangeError::Invalid(format!("there may be {limit} {what}; delete some")))
    }
}
