//! What the owner changes about the data while the server runs: ingest rules, deletions and
//! redactions. All are settings, which this keeps in force.

pub mod erasures;
pub mod rules;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use self::erasures::Erasures;
use self::rules::IngestRules;
use crate::archive::Replica;
use crate::ingest::Ingest;
use crate::model::{Selection, Signal};
use crate::storage::{SettingsStore, StorageEngine, StorageError};

/// How soon a change by another process takes effect here.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Parses a filter that is written as a query string of the API.
pub type ParseFilter = fn(Signal, &str) -> Result<Selection, String>;

pub struct Control {
    pub rules: IngestRules,
    pub erasures: Erasures,
}

impl Control {
    /// Puts the stored rules and erasures in force. No request may be served before that.
    pub fn start(
        (engine, settings): (&Arc<dyn StorageEngine>, &Arc<dyn SettingsStore>),
        ingest: &Arc<Ingest>,
        replica: Option<Arc<Replica>>,
        parse: ParseFilter,
    ) -> Result<Arc<Self>, StorageError> {
        let rules = IngestRules::new(settings.clone(), ingest.clone(), parse);
        let erasures =
            Erasures::new((engine.clone(), settings.clone()), ingest.clone(), replica, parse);
        let control = Arc::new(Self { rules, erasures });
        control.refresh().map(|()| control)
    }

    fn refresh(&self) -> Result<(), StorageError> {
        self.rules.reload().and(self.erasures.reload())
    }

    /// Follows the settings, finishes erasures and saves the rules' counts, until it is dropped.
    pub async fn keep_current(self: Arc<Self>) {
        let mut last_failure = None;
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            let this = self.clone();
            let round = move || {
                this.refresh().and(this.erasures.finish()).and(this.rules.save_counts_if_due())
            };
            let failure = tokio::task::spawn_blocking(round).await.ok().and_then(Result::err);
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!(
                    "cannot refresh the ingest rules and erasures, so the last known stand: {error}"
                );
            }
            last_failure = failure;
        }
    }
}
