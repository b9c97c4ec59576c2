//! Talks to a server, and keeps honest count of what became of each request.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::Agent;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{self, DefaultConnector, NextTimeout};

use crate::grpc::Channel;
use crate::payload::{Outcome, Payload, RETRY_WAIT, is_whole};
use crate::probe::Question;

/// How long a send may take: as long as OpenTelemetry's exporters wait.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTIONS_MAX: usize = 16;
/// Each connection's buffer, each way. Hundreds are open, so the default would cost much memory.
const BUFFER_BYTES: usize = 32 << 10;

/// The HTTP status of a query that failed.
#[derive(Debug)]
pub struct Status(pub u16);

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "status {}", self.0)
    }
}

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    /// Where payloads go, if not over HTTP.
    grpc: Option<Arc<Channel>>,
    ingest_token: Option<String>,
    read_token: Option<String>,
}

impl Client {
    pub fn new(url: &str, ingest_token: Option<String>, read_token: Option<String>) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .max_idle_connections(CONNECTIONS_MAX)
            .max_idle_connections_per_host(CONNECTIONS_MAX);
        let url = url.trim_end_matches('/').to_owned();
        let agent = Agent::with_parts(config.build(), DefaultConnector::new(), InlineResolver);
        Self { agent, url, grpc: None, ingest_token, read_token }
    }

    pub fn sending_to(self, grpc_url: Option<&str>) -> Self {
        Self { grpc: grpc_url.map(Channel::new).map(Arc::new), ..self }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client of the same server, with connections of its own.
    pub fn separate(&self) -> Self {
        Self::new(&self.url, self.ingest_token.clone(), self.read_token.clone())
            .sending_to(self.grpc.as_ref().map(|channel| channel.url.as_str()))
    }

    pub fn send(&self, payload: &Payload, timeout: Duration) -> Outcome {
        if let Some(channel) = &self.grpc {
            return channel.send(payload, self.ingest_token.as_deref(), timeout);
        }
        let request = self.agent.post(format!("{}{}", self.url, payload.signal.path()));
        let request = authorize(request, self.ingest_token.as_deref(), timeout)
            .content_type("application/x-protobuf")
            .header("content-encoding", "gzip");
        let reply = request.send(&payload.gzip[..]).and_then(|mut response| {
            let body = response.body_mut().read_to_vec()?;
            let wait = response.headers().get("retry-after");
            let wait = wait.and_then(|wait| wait.to_str().ok()?.parse().ok());
            Ok((response.status().as_u16(), wait.map_or(RETRY_WAIT, Duration::from_secs), body))
        });
        match reply {
            Ok((200, _, body)) if is_whole(&body) => Outcome::Acknowledged,
            Ok((503, wait, _)) => Outcome::Overloaded(wait),
            Ok((status, _, body)) => {
                let text = String::from_utf8_lossy(&body).replace(char::is_control, "");
                Outcome::Failed(format!("status {status}: {text:.300}"))
            }
            Err(ureq::Error::Timeout(_)) => Outcome::TimedOut,
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }

    /// The answer's body, which is `null` for a 404. It is left unparsed, to stay out of timings.
    pub fn fetch(&self, question: &Question, timeout: Duration) -> Result<Vec<u8>> {
        let request = match question.is_grafanas() {
            true => (self.agent.get(format!("{}{}", self.url, question.route)))
                .header("accept", "application/protobuf, application/json")
                .header("x-loki-response-encoding-flags", "categorize-labels"),
            false => self.agent.get(format!("{}/api/v1/{}", self.url, question.route)),
        };
        let request =
            request.query_pairs(question.params.iter().map(|(name, value)| (name, value)));
        let mut response = (authorize(request, self.read_token.as_deref(), timeout).call())
            .with_context(|| format!("no answer from {}", self.url))?;
        let body = response.body_mut().with_config().limit(1 << 30).read_to_vec()?;
        match response.status().as_u16() {
            200 => Ok(body),
            404 => Ok(b"null".into()),
            status => {
                Err(anyhow!("{:.300}", String::from_utf8_lossy(&body)).context(Status(status)))
            }
        }
    }

    /// Posts a body to a route that answers 204, and waits out any overload.
    pub fn push(&self, route: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<()> {
        loop {
            let request = self.agent.post(format!("{}{route}", self.url));
            let request =
                headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
            let mut response =
                authorize(request, self.ingest_token.as_deref(), SEND_TIMEOUT).send(body)?;
            match (response.status().as_u16(), response.body_mut().read_to_string()?) {
                (204, _) => return Ok(()),
                (503, _) => crate::interrupt::sleep_until(std::time::Instant::now() + RETRY_WAIT)?,
                (status, text) => return Err(anyhow!("{text:.300}").context(Status(status))),
            }
        }
    }

    /// Stores a setting, on a server that has no tokens.
    pub fn put(&self, route: &str, json: &Value) -> Result<()> {
        let request = self.agent.put(format!("{}/admin/v1/{route}", self.url));
        let mut response = request.content_type("application/json").send(json.to_string())?;
        let answer = response.body_mut().read_to_string()?;
        if response.status().is_success() { Ok(()) } else { Err(anyhow!("{route}: {answer:.300}")) }
    }

    /// Sends a query and reads no answer. It runs until it ends, or the socket is dropped.
    pub fn ask_without_reading(&self, Question { route, params }: &Question) -> Result<TcpStream> {
        let host = self.url.trim_start_matches("http://");
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
        let token = self.read_token.iter().map(|it| format!("authorization: Bearer {it}\r\n"));
        let headers = format!("host: {host}\r\n{}", String::from_iter(token));
        let mut socket = TcpStream::connect(host)?;
        socket.write_all(
            format!("GET /api/v1/{route}?{query} HTTP/1.1\r\n{headers}\r\n").as_bytes(),
        )?;
        Ok(socket)
    }

    pub fn check_health(&self) -> Result<()> {
        let request =
            authorize(self.agent.get(format!("{}/healthz", self.url)), None, SEND_TIMEOUT);
        let status = request.call().context("a health check got no answer")?.status();
        if status == 200 { Ok(()) } else { bail!("a health check got {status}") }
    }

    pub fn status(&self) -> Result<Value> {
        let status: Value =
            serde_json::from_slice(&self.fetch(&Question::new("status"), SEND_TIMEOUT)?)?;
        if status["rows"].is_object() { Ok(status) } else { bail!("{} is not Cliffless", self.url) }
    }
}

/// Resolves with no timeout, because to keep one ureq starts a thread for every request.
#[derive(Debug)]
struct InlineResolver;

impl Resolver for InlineResolver {
    fn resolve(
        &self,
        uri: &ureq::http::Uri,
        config: &ureq::config::Config,
        mut timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        timeout.after = transport::time::Duration::NotHappening;
        DefaultResolver::default().resolve(uri, config, timeout)
    }
}

fn authorize<B>(
    request: ureq::RequestBuilder<B>,
    token: Option<&str>,
    timeout: Duration,
) -> ureq::RequestBuilder<B> {
    let request = request.config().timeout_global(Some(timeout)).build();
    match token {
        Some(token) => request.header("authorization", format!("Bearer {token}")),
        None => request,
    }
}

/// What became of some requests.
pub struct Ledger {
    pub counts: Counts,
    /// The latencies of acknowledged requests.
    pub latencies: Latencies,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub acknowledged_rows: u64,
    pub acknowledged: u64,
    pub overloaded: u64,
    pub timed_out: u64,
    pub failed: u64,
    pub first_failure: Option<String>,
}

impl Counts {
    pub fn errors(&self) -> u64 {
        self.overloaded + self.timed_out + self.failed
    }
}

impl Ledger {
    pub fn new() -> Self {
        Self { counts: Counts::default(), latencies: Latencies::new() }
    }

    pub fn record(&mut self, rows: u64, outcome: &Outcome, latency: Duration) {
        let counts = &mut self.counts;
        match outcome {
            Outcome::Acknowledged => {
                counts.acknowledged_rows += rows;
                counts.acknowledged += 1;
                self.latencies.record(latency);
            }
            Outcome::Overloaded(_) => counts.overloaded += 1,
            Outcome::TimedOut => counts.timed_out += 1,
            Outcome::Failed(cause) => {
                counts.failed += 1;
                counts.first_failure.get_or_insert_with(|| cause.clone());
            }
        }
    }
}

pub struct Latencies(Histogram<u64>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

impl Latencies {
    pub fn new() -> Self {
        const HOUR_MICROS: u64 = 3_600_000_000;
        Self(Histogram::new_with_max(HOUR_MICROS, 3).expect("these bounds are valid"))
    }

    pub fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_micros() as u64);
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50_ms, p95_ms, p99_ms, max_ms] =
            [0.5, 0.95, 0.99, 1.0].map(|quantile| self.0.value_at_quantile(quantile) as f64 / 1e3);
        Percentiles { p50_ms, p95_ms, p99_ms, max_ms }
    }
}
