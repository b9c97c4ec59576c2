//! Ingest rules as settings: how they are written, checked and counted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ParseFilter;
use crate::ingest::Ingest;
use crate::ingest::rules::{Action, RateLimit, Rule};
use crate::model::{Filter, Mask, PerSignal, Signal, TimeRange};
use crate::storage::{ChangeError, SettingsStore, StorageError, check_name};

const PREFIX: &str = "ingest/rules/";
const COUNTS: &str = "state/ingest/counts";
/// Every request passes through every rule.
const RULES_MAX: usize = 100;
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

type Counts = BTreeMap<String, u64>;

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct IngestRule {
    #[schema(inline)]
    action: Kind,
    /// The signal that it applies to. Without one, it applies to all.
    signal: Option<Signal>,
    /// The records that it applies to, as a query string such as `service=shop&q=healthz`.
    #[serde(default)]
    filter: String,
    /// For `limit`: the most records a second, of each service and signal.
    per_second: Option<f64>,
    /// For `mask`: the exact text to replace.
    text: Option<String>,
    /// For `mask`: a regular expression. If it has a group named `secret`, only that is replaced.
    pattern: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Drop,
    Limit,
    Mask,
}

#[derive(Serialize, ToSchema)]
pub struct CountedRule {
    name: String,
    rule: IngestRule,
    /// How many records it has dropped or masked.
    count: u64,
}

pub struct IngestRules {
    settings: Arc<dyn SettingsStore>,
    ingest: Arc<Ingest>,
    parse: ParseFilter,
    /// The rules that are in force, by name. The lock is held for the whole of a reload.
    loaded: Mutex<BTreeMap<String, (IngestRule, Arc<Rule>)>>,
    /// When the counts were last saved. The lock is held while they are.
    saved_at: Mutex<Instant>,
}

impl IngestRule {
    fn compile(&self, name: &str, parse: ParseFilter) -> Result<Rule, String> {
        let action = match (self.action, self.per_second, &self.text, &self.pattern) {
            (Kind::Drop, None, None, None) if self.filter.is_empty() && self.signal.is_none() => {
                return Err("a rule that drops needs a `signal` or a `filter`".into());
            }
            (Kind::Drop, None, None, None) => Action::Drop,
            (Kind::Limit, Some(rate), None, None) if rate > 0.0 => {
                Action::Limit(RateLimit::new(rate))
            }
            (Kind::Mask, None, Some(text), None) => Action::Mask(Mask::of_text(text)?),
            (Kind::Mask, None, None, Some(pattern)) => Action::Mask(Mask::of_pattern(pattern)?),
            _ => {
                return Err("`limit` takes a `per_second` above 0, `mask` either a `text` or a \
                            `pattern`, and `drop` none of these"
                    .into());
            }
        };
        let filter_of = |signal| -> Result<Option<Filter>, String> {
            if self.signal.is_some_and(|own| own != signal) {
                return Ok(None);
            }
            let selection = parse(signal, &self.filter)?;
            let is_timeless = selection.range == TimeRange::ALL;
            is_timeless
                .then_some(Some(selection.filter))
                .ok_or("a rule's filter takes no `from` or `to`".into())
        };
        Ok(Rule {
            name: name.into(),
            filters: PerSignal::try_from_fn(filter_of)?,
            action,
            count: 0.into(),
        })
    }
}

impl IngestRules {
    pub fn new(settings: Arc<dyn SettingsStore>, ingest: Arc<Ingest>, parse: ParseFilter) -> Self {
        Self { settings, ingest, parse, loaded: Mutex::default(), saved_at: Instant::now().into() }
    }

    /// Puts the stored rules in force. One that has not changed keeps its state.
    pub(super) fn reload(&self) -> Result<(), StorageError> {
        let (mut loaded, mut new) = (self.loaded.lock(), BTreeMap::new());
        for document in self.settings.list(PREFIX)? {
            let (name, rule) = (&document.key[PREFIX.len()..], document.parse::<IngestRule>()?);
            let running = match loaded.get(name) {
                Some((old, running)) if *old == rule => running.clone(),
                old => {
                    let unusable =
                        |cause| StorageError::new(format!("the ingest rule {name:?}: {cause}"));
                    let count = old.map_or(0, |(_, old)| old.count.swap(0, Relaxed)).into();
                    Arc::new(Rule { count, ..rule.compile(name, self.parse).map_err(unusable)? })
                }
            };
            new.insert(name.to_owned(), (rule, running));
        }
        self.ingest.rules.set(new.values().map(|(_, running)| running.clone()).collect());
        *loaded = new;
        Ok(())
    }

    pub fn list(&self) -> Result<Vec<CountedRule>, StorageError> {
        self.reload()?;
        let _not_saving = self.saved_at.lock();
        let saved: Counts = self.settings.read(COUNTS)?.unwrap_or_default();
        let counted = |(name, (rule, running)): (&String, &(IngestRule, Arc<Rule>))| {
            let count = saved.get(name).unwrap_or(&0) + running.count.load(Relaxed);
            CountedRule { name: name.clone(), rule: rule.clone(), count }
        };
        Ok(self.loaded.lock().iter().map(counted).collect())
    }

    /// Adds or replaces a rule. It applies to every request that this process gets afterwards.
    pub fn put(&self, name: &str, rule: &IngestRule) -> Result<(), ChangeError> {
        check_name(name)?;
        rule.compile(name, self.parse).map_err(ChangeError::Invalid)?;
        if self.loaded.lock().keys().filter(|other| *other != name).count() >= RULES_MAX {
            return Err(ChangeError::Invalid(format!(
                "there may be {RULES_MAX} ingest rules at most"
            )));
        }
        self.settings.write(&format!("{PREFIX}{name}"), rule)?;
        Ok(self.reload()?)
    }

    pub fn delete(&self, name: &str) -> Result<(), ChangeError> {
        if !self.settings.delete(&format!("{PREFIX}{name}"))? {
            return Err(ChangeError::Missing(format!("there is no ingest rule {name:.100?}")));
        }
        self.reload()?;
        let _not_saving = self.saved_at.lock();
        Ok(self.settings.update(COUNTS, |counts: &mut Counts| _ = counts.remove(name)).map(drop)?)
    }

    pub(super) fn save_counts_if_due(&self) -> Result<(), StorageError> {
        let is_due = self.saved_at.lock().elapsed() >= SAVE_INTERVAL;
        if is_due { self.save_counts() } else { Ok(()) }
    }

    /// Adds this process's counts to the stored ones.
    pub fn save_counts(&self) -> Result<(), StorageError> {
        let mut saved_at = self.saved_at.lock();
        *saved_at = Instant::now();
        let rules = self.ingest.rules.list();
        let counts = rules.iter().map(|rule| (rule, rule.count.load(Relaxed)));
        let counts = Vec::from_iter(counts.filter(|(_, count)| *count > 0));
        if !counts.is_empty() {
            self.settings.update(COUNTS, |saved: &mut Counts| {
                counts.iter().for_each(|(rule, count)| {
                    *saved.entry(rule.name.clone()).or_default() += count
                });
            })?;
        }
        counts.iter().for_each(|(rule, count)| _ = rule.count.fetch_sub(*count, Relaxed));
        Ok(())
    }
}
