//! The rules that need no set-up: for every service, and for the server itself.

mod exceptions;
mod kind;
mod requests;
mod server;
mod silence;
mod tuning;

use std::sync::Arc;
use std::time::Duration;

use self::exceptions::NewExceptions;
pub use self::kind::Builtin;
use self::requests::Baselines;
pub use self::server::Refusals;
use self::silence::Silences;
pub use self::tuning::{Round, Tunings};
use super::alert::Alert;
use crate::archive::Replica;
use crate::ingest::Ingest;
use crate::model::Nanos;
use crate::model::time::SECOND;
use crate::query::{AnswerLimits, Queries, QueryError};
use crate::storage::{SettingsStore, StorageEngine};

/// The time between two evaluations of a built-in rule.
pub const INTERVAL: Nanos = 30 * SECOND;
/// How long one evaluation may spend on services' pasts. The rest have their turn in the next.
const LOOKUP_TIME_MAX: Duration = Duration::from_secs(5);

/// The parts of the server that rules look at.
#[derive(Clone)]
pub struct Watched {
    pub engine: Arc<dyn StorageEngine>,
    pub settings: Arc<dyn SettingsStore>,
    pub ingest: Arc<Ingest>,
    pub replica: Option<Arc<Replica>>,
    pub answer_limits: AnswerLimits,
    pub query_timeout: Duration,
    /// Whether other copies of the server may share the store.
    pub is_shared: bool,
    /// Whether queries may use rollups. Without them, the rules for services would read every row.
    pub has_rollups: bool,
}

/// What the built-in rules remember between evaluations. All of it can be worked out again.
#[derive(Default)]
pub struct Watchers {
    baselines: Baselines,
    exceptions: NewExceptions,
    silences: Silences,
    refusals: Refusals,
}

impl Watchers {
    pub fn evaluate(
        &mut self,
        watched: &Watched,
        queries: &Queries,
        round: &Round,
    ) -> Result<Vec<Alert>, QueryError> {
        Ok(match round.rule {
            Builtin::ServiceErrors => requests::failing(queries, round)?,
            Builtin::ServiceSlow => self.baselines.slow(queries, round)?,
            Builtin::NewException => self.exceptions.find(queries, round)?,
            Builtin::ServiceSilent => {
                self.silences.find(queries, round, watched.engine.write_health().is_none())?
            }
            Builtin::IngestStopped => Vec::from_iter(server::stopped(&*watched.engine, round)),
            Builtin::DiskFilling => {
                Vec::from_iter(server::filling(&watched.engine.status(), round))
            }
            Builtin::DataDamaged => {
                Vec::from_iter(server::damaged(&watched.engine.status(), round))
            }
            Builtin::ReplicaBehind => Vec::from_iter(
                watched.replica.as_ref().and_then(|it| server::behind(&it.status(), round)),
            ),
            Builtin::TelemetryRefused => {
                let shared = watched.is_shared.then_some(&*watched.settings);
                Vec::from_iter(self.refusals.find(&watched.ingest, shared, round))
            }
            // The scheduler knows these failures, and so it raises them.
            Builtin::RuleFailing | Builtin::ChannelFailing => Vec::new(),
        })
    }
}
