//! The flags that bound what clients can ask of the server.

use std::time::Duration;

use crate::api::QueryLimits;
use crate::cli::memory::Budget;
use crate::cli::store::size;
use crate::ingest::Limits;
use crate::model::time::parse_duration;
use crate::query::AnswerLimits;
use crate::storage::{EngineKind, Options};

/// The default ingest concurrency per core. Requests mostly wait for a sync, which many can share.
const REQUESTS_PER_CORE: usize = 128;
const QUERIES_PER_CORE: usize = 4;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Ingest requests in progress at once [default: 128 per core]
    #[arg(long, env = "CLIFFLESS_INGEST_CONCURRENCY", value_name = "N", value_parser = count)]
    ingest_concurrency: Option<usize>,

    /// How long a request may wait for its turn before it gets 503; 0s refuses at once
    #[arg(long, env = "CLIFFLESS_INGEST_WAIT", value_name = "DURATION", default_value = "5s")]
    #[arg(value_parser = duration)]
    ingest_wait: Duration,

    /// The largest request, after decompression, on either transport
    #[arg(long, env = "CLIFFLESS_MAX_REQUEST_SIZE", value_name = "SIZE", default_value = "64MiB")]
    #[arg(value_parser = size::<1, { 1 << 30 }>)]
    max_request_size: usize,

    /// The most series with a point in the last hour; new ones past it are rejected [default: one per KiB of memory]
    #[arg(long, env = "CLIFFLESS_MAX_SERIES", value_name = "N", value_parser = count)]
    max_series: Option<usize>,

    /// How long a query may run. Then it fails or, if it is a search, returns what it has found
    #[arg(long, env = "CLIFFLESS_QUERY_TIMEOUT", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = duration)]
    query_timeout: Duration,

    /// Queries that run at once [default: 4 per core, at most one per 128MiB of memory, at least 2]
    #[arg(long, env = "CLIFFLESS_QUERY_CONCURRENCY", value_name = "N", value_parser = count)]
    query_concurrency: Option<usize>,

    /// The most series in one answer
    #[arg(long, env = "CLIFFLESS_QUERY_MAX_SERIES", value_name = "N", value_parser = count)]
    #[arg(default_value = "10000")]
    query_max_series: usize,

    /// The most points in one answer, over all its series
    #[arg(long, env = "CLIFFLESS_QUERY_MAX_POINTS", value_name = "N", value_parser = count)]
    #[arg(default_value = "1000000")]
    query_max_points: usize,

    /// How long a client may take to send a request or its body, or to read a part of an answer
    #[arg(long, env = "CLIFFLESS_CLIENT_TIMEOUT", value_name = "DURATION", default_value = "75s")]
    #[arg(value_parser = patience)]
    pub client_timeout: Duration,
}

fn count(text: &str) -> Result<usize, &'static str> {
    let count = text.parse().ok().filter(|count| (1..=100_000_000).contains(count));
    count.ok_or("expected a whole number from 1 to 100000000")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a duration with its unit, such as 500ms or 30s")
}

fn patience(text: &str) -> Result<Duration, &'static str> {
    let is_sane = |time: &Duration| (100..=86_400_000).contains(&time.as_millis());
    parse_duration(text).filter(is_sane).ok_or("expected from 100ms to 24h")
}

impl LimitArgs {
    pub fn ingest(&self, budget: &Budget, options: &Options) -> Limits {
        let threads = options.threads;
        Limits {
            concurrency: self.ingest_concurrency.unwrap_or(REQUESTS_PER_CORE * threads),
            wait: self.ingest_wait,
            body_timeout: self.client_timeout,
            gate_bytes: budget.gate,
            request_bytes: self.max_request_size,
            record_bytes: budget.record,
            group_bytes: match options.engine {
                // ClickHouse prefers large commits: each insert makes parts, which must then be
                // merged.
                Some(EngineKind::Clickhouse) => budget.gate / 16,
                _ => options.partition_bytes / 32,
            },
            decoder_cache_bytes: budget.decoders / threads,
            threads,
            series: self.max_series.unwrap_or(budget.series),
        }
    }

    pub fn queries(&self, budget: &Budget, options: &Options) -> QueryLimits {
        let concurrency = budget.queries.min(QUERIES_PER_CORE * options.threads);
        QueryLimits {
            concurrency: self.query_concurrency.unwrap_or(concurrency),
            waiting: budget.waiting_queries,
            timeout: self.query_timeout,
            answer: AnswerLimits { series: self.query_max_series, points: self.query_max_points },
            unsent_bytes: budget.answers,
            client_timeout: self.client_timeout,
        }
    }
}
