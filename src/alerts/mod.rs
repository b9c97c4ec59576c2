//! Alerts: rules that are evaluated on a schedule, and the notifications that they cause.
//!
//! The [`Catalog`] has what people have set. A scheduler thread hands due rules to workers, moves
//! their alerts on, fills each channel's outbox, saves all that, and only then sends.

mod alert;
mod builtin;
mod catalog;
mod config;
mod dispatcher;
mod history;
mod leader;
mod ledger;
mod mute;
mod notify;
mod own_rule;
mod preview;
mod rule;
mod rule_files;
mod scheduler;
mod state;
mod template;
mod tracker;
mod workers;

use std::sync::Arc;
use std::sync::mpsc::Sender;

use parking_lot::Mutex;

pub use self::alert::{Alert, LabelSet};
pub use self::builtin::{Builtin, INTERVAL as BUILTIN_INTERVAL, Tunings, Watched};
pub use self::catalog::Catalog;
pub use self::config::{Origin, Sources};
pub use self::mute::Mute;
use self::notify::Message;
pub use self::notify::{Channel, ChannelFailure, ChannelKind};
pub use self::own_rule::{OwnRule, Surroundings};
pub use self::preview::{Preview, preview};
pub use self::rule::Rule;
pub use self::rule_files::RuleFiles;
pub use self::scheduler::Scheduler;
pub use self::state::{Evaluation, Snapshot};
use self::workers::Event;
use crate::storage::{ChangeError, SettingsStore, StorageError};

/// Alerting, as the API sees it.
pub struct Alerts {
    pub catalog: Arc<Catalog>,
    settings: Arc<dyn SettingsStore>,
    shown: Arc<Mutex<Arc<Snapshot>>>,
    events: Sender<Event>,
}

impl Alerts {
    pub fn start(sources: Sources, watched: Watched) -> Result<(Self, Scheduler), StorageError> {
        let (settings, shown) = (watched.settings.clone(), Arc::default());
        let catalog = Arc::new(Catalog::load(settings.clone(), sources)?);
        if catalog.config().is_paused && !catalog.config().channels.is_empty() {
            tracing::warn!(
                "this store was restored, so it sends no notifications until an admin resumes \
                 them on the Alerts page"
            );
        }
        let scheduler = Scheduler::start(catalog.clone(), watched, Arc::clone(&shown))?;
        Ok((Self { catalog, settings, shown, events: scheduler.events.clone() }, scheduler))
    }

    /// The alerts as they are now. On a copy that does not evaluate them, that is a few seconds ago.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.shown.lock().clone()
    }

    /// The alerts that have ended, the last first.
    pub fn history(&self) -> Result<Vec<Alert>, StorageError> {
        history::read(&*self.settings)
    }

    /// Changes a setting, which takes effect at once.
    pub fn change<T>(
        &self,
        change: impl FnOnce(&Catalog) -> Result<T, ChangeError>,
    ) -> Result<T, ChangeError> {
        change(&self.catalog).inspect(|_| drop(self.events.send(Event::Changed)))
    }

    /// Sends a test message, and says why if that fails.
    pub fn test(&self, channel: &Channel) -> Result<(), String> {
        let public_url = &self.catalog.surroundings.public_url;
        notify::deliver("test", channel, &Message::test(), public_url)
            .map_err(|failure| failure.cause)
    }
}
