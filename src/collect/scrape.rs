//! Scrapes a page of metrics at intervals, as Prometheus does.

use std::io::Read;
use std::str::FromStr;
use std::time::{Duration, Instant};

use flate2::read::MultiGzDecoder;
use ureq::Agent;
use ureq::http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING};
use url::Url;

use super::{METRICS, Outlet};
use crate::formats::exposition::Target;
use crate::ingest::{Reason, Sender};
use crate::model::Signal;
use crate::model::time::{self, MILLISECOND};
use crate::net::client;

const PAGE_BYTES_MAX: usize = 16 << 20;
const TIMEOUT_MAX: Duration = Duration::from_secs(10);
const TEXT_FORMAT: &str = "text/plain;version=0.0.4,*/*;q=0.1";

/// A target, as `--scrape NAME=URL` gives it.
#[derive(Clone)]
pub struct Job {
    name: String,
    url: Url,
}

impl FromStr for Job {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected NAME=URL, such as node=http://127.0.0.1:9100/metrics";
        let is_name = |name: &str| !name.is_empty() && !name.contains('/');
        let (name, url) = text.trim().split_once('=').filter(|it| is_name(it.0)).ok_or(expected)?;
        let mut url = client::web_url(url)?;
        if url.path() == "/" {
            url.set_path("/metrics");
        }
        Ok(Self { name: name.into(), url })
    }
}

impl Job {
    /// The labels `job` and `instance`, which tell its series from another target's.
    pub fn labels(&self) -> [String; 2] {
        let (host, port) =
            (self.url.host_str().unwrap_or_default(), self.url.port_or_known_default());
        [self.name.clone(), format!("{host}:{}", port.unwrap_or_default())]
    }

    pub async fn run(self, interval: Duration, outlet: Outlet) {
        let (agent, mut ticks) = (
            client::agent_for(&self.url, interval.min(TIMEOUT_MAX)),
            tokio::time::interval(interval),
        );
        let mut scraper = Scraper::new(self.labels());
        while outlet.tick(&mut ticks).await {
            let (agent, url, outlet_too) = (agent.clone(), self.url.clone(), outlet.clone());
            let scrape = tokio::task::spawn_blocking(move || {
                (scraper.scrape(|| fetch(&agent, &url), &outlet_too), scraper)
            });
            let done = tokio::select! { done = scrape => done, () = outlet.stopping() => return };
            let Ok((protobuf, returned)) = done else { return };
            scraper = returned;
            outlet.deliver(&sender(), &METRICS, protobuf.into()).await;
        }
    }
}

fn sender() -> Sender {
    Sender::collector("scrape", None)
}

/// Gets a page. An error never repeats the URL, which may hold a password.
fn fetch(agent: &Agent, url: &Url) -> Result<String, String> {
    let request =
        agent.get(url.as_str()).header(ACCEPT, TEXT_FORMAT).header(ACCEPT_ENCODING, "gzip");
    let response = request.call().map_err(|cause| cause.to_string())?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()));
    }
    let is_gzip = response.headers().get(CONTENT_ENCODING).is_some_and(|name| name == "gzip");
    let (body, mut page) = (response.into_body().into_reader(), Vec::new());
    let body: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) };
    match body.take(PAGE_BYTES_MAX as u64 + 1).read_to_end(&mut page) {
        Ok(..=PAGE_BYTES_MAX) => Ok(String::from_utf8_lossy(&page).into_owned()),
        Ok(_) => Err("its page is over 16 MiB".into()),
        Err(cause) => Err(cause.to_string()),
    }
}

pub(super) struct Scraper {
    target: Target,
    /// The target, for messages.
    name: String,
}

impl Scraper {
    pub fn new([job, instance]: [String; 2]) -> Self {
        Self { name: format!("{job} at {instance}"), target: Target::new(job, instance) }
    }

    /// Transcodes the page that `get` gives, or the report that the target is down.
    pub fn scrape(
        &mut self,
        get: impl FnOnce() -> Result<String, String>,
        outlet: &Outlet,
    ) -> Vec<u8> {
        let (millis, started, page) = (time::now() / MILLISECOND, Instant::now(), get());
        let when = (millis, started.elapsed().as_secs_f64());
        let mut read = |page| {
            let outcome = self.target.read(page, when, &mut |bytes| bytes <= 4 * PAGE_BYTES_MAX);
            outcome.map_err(|cause| cause.to_string())
        };
        let note = |reason, why: &str, count| {
            outlet.ingest.note_loss(&sender(), Signal::Metrics, (reason, why), count);
        };
        let outcome = page.as_ref().map_err(String::clone).and_then(|page| read(Some(page)));
        let outcome = outcome.or_else(|cause| {
            note(Reason::ScrapeFailed, &format!("cannot scrape {}: {cause}", self.name), 1);
            read(None)
        });
        let transcoded = outcome.unwrap_or_default();
        transcoded
            .rejected
            .into_iter()
            .for_each(|(why, count)| note(Reason::InvalidRecord, why, count));
        transcoded.protobuf
    }
}
