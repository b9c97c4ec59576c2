//! Reports the metrics of the machine that the server runs on, and the server's own.

mod readings;
mod report;

use std::time::Duration;

use self::readings::Host;
use super::scrape::Scraper;
use super::{METRICS, Outlet};
use crate::ingest::Sender;

/// The service of the host's metrics.
const SERVICE: &str = "host";

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Fails on a system that has no figures to read.
pub fn check() -> std::io::Result<()> {
    std::fs::read(readings::CPU_FILE).map(drop)
}

/// Reports at each interval until a stop. `own_page` gives the server's metrics as text.
pub async fn run<F: Future<Output = Result<String, String>>>(
    interval: Duration,
    own_page: impl Fn() -> F,
    outlet: Outlet,
) {
    let (sender, mut ticks) =
        (Sender::collector("host metrics", None), tokio::time::interval(interval));
    let (mut host, mut own) = (Host::default(), Scraper::new(["cliffless".into(), name()]));
    while outlet.tick(&mut ticks).await {
        // A file system that hangs must not hold up a stop.
        let read = tokio::task::spawn_blocking(move || (host.read(), host));
        let done = tokio::select! { done = read => done, () = outlet.stopping() => return };
        let Ok((report, returned)) = done else { return };
        host = returned;
        let page = own_page().await;
        // Two requests in protobuf, one after the other, are one.
        let both = [report.encode(SERVICE, &name()), own.scrape(|| page, &outlet)].concat();
        outlet.deliver(&sender, &METRICS, both.into()).await;
    }
}
