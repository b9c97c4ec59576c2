//! What the server gathers by itself: syslog, scrapes and its host's metrics. Each hands its data
//! to ingest, as a sender's request would.

pub mod host;
pub mod scrape;
pub mod syslog;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{Interval, MissedTickBehavior};

use crate::ingest::{Encoding, Format, Ingest, Sender};
use crate::model::Signal;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const METRICS: Format = Format::Otlp(Signal::Metrics, Encoding::Protobuf);

/// A collector's way to ingest, and its signal to stop.
#[derive(Clone)]
pub struct Outlet {
    pub ingest: Arc<Ingest>,
    pub stop: watch::Receiver<bool>,
}

impl Outlet {
    async fn stopping(&self) {
        let _ = self.stop.clone().wait_for(|stop| *stop).await;
    }

    /// Stores a body. It tries again while the refusal may pass, as a sender would, until a stop.
    async fn deliver(&self, sender: &Sender, format: &Format, bytes: Bytes) {
        while let Err(refusal) = self.ingest.deliver(sender, format.clone(), bytes.clone()).await
            && refusal.is_retryable()
        {
            tokio::select! { () = self.stopping() => return, () = tokio::time::sleep(RETRY_PAUSE) => {} }
        }
    }

    /// Waits for the next tick, and gives `false` if a stop comes first.
    async fn tick(&self, ticks: &mut Interval) -> bool {
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        tokio::select! { _ = ticks.tick() => true, () = self.stopping() => false }
    }
}
