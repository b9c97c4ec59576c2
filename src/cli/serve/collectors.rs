//! The flags for what the server gathers by itself, and the tasks that do so.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::listen::{bind, cannot_listen};
use crate::api::Api;
use crate::cli::Failure;
use crate::collect::scrape::Job;
use crate::collect::syslog::Syslog;
use crate::collect::{Outlet, host};
use crate::ingest::Ingest;
use crate::model::time::parse_duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Other sources")]
pub struct CollectorArgs {
    /// Where to take syslog, over TCP and UDP. It has no token, so an address beyond loopback needs
    /// --allow-unauthenticated [default: off]
    #[arg(long, env = "CLIFFLESS_SYSLOG_ADDR", value_name = "ADDR")]
    syslog_addr: Option<String>,

    /// A page of Prometheus metrics to scrape, such as `node=http://127.0.0.1:9100/metrics`. The
    /// name becomes its `job`
    #[arg(long, env = "CLIFFLESS_SCRAPE", value_name = "NAME=URL", hide_env_values = true)]
    #[arg(value_delimiter = ',')]
    scrape: Vec<String>,

    /// Store this machine's CPU, memory, disks and network, and the server's own metrics
    #[arg(long, env = "CLIFFLESS_HOST_METRICS", value_parser = clap::builder::BoolishValueParser::new())]
    host_metrics: bool,

    /// The time between two scrapes of a page, and between two readings of --host-metrics
    #[arg(long, env = "CLIFFLESS_SCRAPE_INTERVAL", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = interval)]
    scrape_interval: Duration,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let is_sane = |time: &Duration| (100..=3_600_000).contains(&time.as_millis());
    parse_duration(text).filter(is_sane).ok_or("expected from 100ms to 1h")
}

/// The collectors, checked and bound but not yet running.
pub struct Collectors {
    syslog: Option<Syslog>,
    jobs: Vec<Job>,
    host_metrics: bool,
    interval: Duration,
}

pub struct Running {
    stop: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

impl CollectorArgs {
    pub fn prepare(&self) -> Result<Collectors, Failure> {
        // The URL is parsed here, as clap would repeat any password in it.
        let jobs = self.scrape.iter().map(|job| job.parse::<Job>());
        let jobs: Vec<_> =
            jobs.collect::<Result<_, _>>().map_err(|it| Failure::new(format!("--scrape: {it}")))?;
        if BTreeSet::from_iter(jobs.iter().map(Job::labels)).len() < jobs.len() {
            return Err(Failure::new(
                "two --scrape targets have the same name, host and port; rename one",
            ));
        }
        let no_figures =
            |cause| Failure::new(format!("--host-metrics needs Linux's /proc: {cause}"));
        self.host_metrics.then(host::check).transpose().map_err(no_figures)?;
        let listen = |addr: &String| {
            let (tcp, _) = bind(addr, "--syslog-addr")?;
            Syslog::beside(tcp).map_err(|cause| cannot_listen(addr, "--syslog-addr", &cause))
        };
        let syslog = self.syslog_addr.as_ref().map(listen).transpose()?;
        Ok(Collectors {
            syslog,
            jobs,
            host_metrics: self.host_metrics,
            interval: self.scrape_interval,
        })
    }
}

impl Collectors {
    pub fn syslog_address(&self) -> Option<SocketAddr> {
        self.syslog.as_ref().map(|syslog| syslog.address)
    }

    /// Starts each on the current runtime.
    pub fn start(self, ingest: &Arc<Ingest>, api: &Arc<Api>) -> Running {
        let (stop, mut tasks) = (watch::Sender::new(false), JoinSet::new());
        let outlet = Outlet { ingest: ingest.clone(), stop: stop.subscribe() };
        self.syslog.into_iter().for_each(|syslog| _ = tasks.spawn(syslog.serve(outlet.clone())));
        self.jobs
            .into_iter()
            .for_each(|job| _ = tasks.spawn(job.run(self.interval, outlet.clone())));
        if self.host_metrics {
            let api = api.clone();
            let own_page = move || {
                let api = api.clone();
                async move { api.own_metrics().await.map_err(|error| error.to_string()) }
            };
            tasks.spawn(host::run(self.interval, own_page, outlet));
        }
        Running { stop, tasks }
    }
}

impl Running {
    /// Stops collecting, and returns once what has come is stored.
    pub async fn stop(mut self) {
        self.stop.send_replace(true);
        while self.tasks.join_next().await.is_some() {}
    }
}
