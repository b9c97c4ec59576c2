//! `cliffless serve`: wires the parts together, and takes them down in order.

use std::io::{self, ErrorKind, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use bytesize::ByteSize;
use socket2::SockRef;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::Failure;
use super::memory::{self, Budget};
use crate::allocator;
use crate::api::Api;
use crate::ingest::{Ingest, Limits};
use crate::storage::{self, Durability, EngineKind, StorageEngine};

/// How long requests in progress get to finish at a stop.
const DRAIN_MAX: Duration = Duration::from_secs(30);
const SEALING_WAIT: Duration = Duration::from_secs(10);
/// Most of a request's time goes to waiting for a sync, which many can share.
const REQUESTS_PER_CORE: usize = 128;
const QUERIES_PER_CORE: usize = 4;
/// Connections that may wait to be accepted. Past the usual 128, a burst of senders is reset, or
/// loses a second, before the gate ever sees it.
const BACKLOG: i32 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The database [default: the data directory's, else duckdb]
    #[arg(long, env = "CLIFFLESS_ENGINE")]
    engine: Option<EngineKind>,

    /// Where the data is kept. One server at a time may use it
    #[arg(
        long,
        env = "CLIFFLESS_DATA_DIR",
        value_name = "DIR",
        default_value = "./cliffless-data"
    )]
    data_dir: PathBuf,

    /// Where to serve OTLP/HTTP and the query API
    #[arg(
        long,
        env = "CLIFFLESS_HTTP_ADDR",
        value_name = "ADDR",
        default_value = "127.0.0.1:4318"
    )]
    http_addr: String,

    /// Where to serve OTLP/gRPC
    #[arg(
        long,
        env = "CLIFFLESS_GRPC_ADDR",
        value_name = "ADDR",
        default_value = "127.0.0.1:4317"
    )]
    grpc_addr: String,

    /// The memory from which all budgets derive [default: half the cgroup's or host's, at most 2GiB]
    #[arg(long, env = "CLIFFLESS_MEMORY_LIMIT", value_name = "SIZE")]
    #[arg(value_parser = size::<{ memory::LIMIT_MIN }, { 1 << 40 }>)]
    memory_limit: Option<usize>,

    /// Ingest requests in progress at once [default: 128 per core]
    #[arg(long, env = "CLIFFLESS_INGEST_CONCURRENCY", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    ingest_concurrency: Option<u32>,

    /// How long a request may wait for its turn before it gets 503; 0s refuses at once
    #[arg(long, env = "CLIFFLESS_INGEST_WAIT", value_name = "DURATION", default_value = "5s")]
    ingest_wait: humantime::Duration,

    /// The largest request, after decompression, on either transport
    #[arg(long, env = "CLIFFLESS_MAX_REQUEST_SIZE", value_name = "SIZE", default_value = "64MiB")]
    #[arg(value_parser = size::<1, { 1 << 30 }>)]
    max_request_size: usize,

    /// What an acknowledged write survives
    #[arg(long, env = "CLIFFLESS_DURABILITY", default_value = "full")]
    durability: Durability,

    /// When a query fails, or a search returns what it has found
    #[arg(long, env = "CLIFFLESS_QUERY_TIMEOUT", value_name = "DURATION", default_value = "30s")]
    query_timeout: humantime::Duration,

    /// The uncompressed size at which a partition is sealed. Larger ones mean fewer files, but more
    /// memory and a longer replay after a kill [default: 1/32 of the memory limit, at most 128MiB]
    #[arg(long, env = "CLIFFLESS_PARTITION_SIZE", value_name = "SIZE")]
    #[arg(value_parser = size::<1024, { 512 << 20 }>)]
    partition_size: Option<usize>,

    /// Answer from rows alone, without summaries, indexes or pruning: to check answers, or to compare
    /// the bare engines
    #[arg(long, env = "CLIFFLESS_SCAN_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    scan_only: bool,
}

fn size<const MIN: usize, const MAX: usize>(text: &str) -> Result<usize, String> {
    let size = text.parse::<ByteSize>().ok().and_then(|size| size.0.try_into().ok());
    let [min, max] = [MIN, MAX].map(|bound| ByteSize(bound as u64));
    size.filter(|size| (MIN..=MAX).contains(size))
        .ok_or(format!("expected a size such as 512MiB, from {min} to {max}"))
}

pub fn run(args: &Args) -> Result<(), Failure> {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    allocator::refuse_huge_pages();
    // Before the store opens, so that a port in use leaves no directory behind.
    let listeners = [bind(&args.http_addr, "--http-addr")?, bind(&args.grpc_addr, "--grpc-addr")?];
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let memory_limit = args.memory_limit.unwrap_or_else(memory::default_limit);
    let (options, limits) = args.configure(&Budget::of(memory_limit), threads);

    let dir = args.data_dir.display();
    let engine = storage::open(&options)
        .map_err(|error| Failure::new(format!("the data directory {dir} {}", one_line(&error))))?;
    let cannot_start = |cause| Failure::new(format!("cannot start the server's threads: {cause}"));
    let ingest = Arc::new(Ingest::start(&engine, limits.clone()).map_err(cannot_start)?);
    let timeout = *args.query_timeout;
    let api = Api::new(engine.clone(), ingest.clone(), timeout, QUERIES_PER_CORE * threads);
    let banner = args.banner(&listeners, &*engine, memory_limit, &limits).map_err(Failure::new)?;

    let runtime = tokio::runtime::Runtime::new().map_err(cannot_start)?;
    let routers = [api.http_router(), api.grpc_router()];
    let served = runtime.block_on(serve(listeners, routers, &ingest, &banner));
    // Dropping what is left of the requests cancels their queries.
    runtime.shutdown_timeout(Duration::from_secs(5));
    ingest.stop_writers();
    if let Err(fault) = engine.close() {
        tracing::warn!("cannot seal the open partitions; the next start will: {fault}");
    }
    served.map_err(|cause| Failure::new(format!("cannot serve: {cause}")))
}

fn one_line(error: &impl ToString) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn bind(addr: &str, flag: &str) -> Result<TcpListener, Failure> {
    let widen = |listener| SockRef::from(&listener).listen(BACKLOG).map(|()| listener);
    TcpListener::bind(addr).and_then(widen).map_err(|cause| {
        Failure::new(match cause.kind() {
            ErrorKind::AddrInUse => {
                format!(
                    "{addr} is already in use; stop what listens there, or choose another {flag}"
                )
            }
            _ => format!(
                "cannot listen on {addr}: {cause}; give {flag} as HOST:PORT of this machine"
            ),
        })
    })
}

impl Args {
    fn configure(&self, budget: &Budget, threads: usize) -> (storage::Options, Limits) {
        let partition_bytes = self.partition_size.unwrap_or(budget.partition.min(128 << 20));
        let options = storage::Options {
            data_dir: self.data_dir.clone(),
            engine: self.engine,
            durability: self.durability,
            partition_bytes,
            sealing_wait: SEALING_WAIT,
            database_bytes: budget.database,
            cache_bytes: budget.cache,
            query_bytes: budget.query,
            threads,
            scan_only: self.scan_only,
        };
        let limits = Limits {
            concurrency: self
                .ingest_concurrency
                .map_or(REQUESTS_PER_CORE * threads, |n| n as usize),
            wait: *self.ingest_wait,
            gate_bytes: budget.gate,
            request_bytes: self.max_request_size,
            record_bytes: budget.record,
            group_bytes: partition_bytes / 32,
            decoder_cache_bytes: budget.decoders / threads,
            threads,
        };
        (options, limits)
    }

    fn banner(
        &self,
        [http, grpc]: &[TcpListener; 2],
        engine: &dyn StorageEngine,
        memory_limit: usize,
        limits: &Limits,
    ) -> io::Result<String> {
        let status = engine.status();
        let durability = format!("{:?}", status.durability).to_lowercase();
        let size = |bytes: usize| ByteSize(bytes as u64);
        let lines = [
            format!("cliffless {} is ready", env!("CARGO_PKG_VERSION")),
            format!("HTTP:   http://{}", http.local_addr()?),
            format!("gRPC:   http://{}", grpc.local_addr()?),
            format!("Engine: {} {}, durability {durability}", status.engine, status.engine_version),
            format!("Data:   {}", self.data_dir.canonicalize()?.display()),
            format!(
                "Limits: memory {}, request {}, {} requests at once, queries {}",
                size(memory_limit),
                size(limits.request_bytes),
                limits.concurrency,
                self.query_timeout
            ),
        ];
        Ok(lines.join("\n"))
    }
}

/// Serves until SIGTERM or SIGINT, then until the requests in progress are answered.
async fn serve(
    listeners: [TcpListener; 2],
    routers: [Router; 2],
    ingest: &Ingest,
    banner: &str,
) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop_signal =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let (stop, stopping) = watch::channel(());
    let mut servers = tokio::task::JoinSet::new();
    for (listener, router) in listeners.into_iter().zip(routers) {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let mut stopping = stopping.clone();
        let stopped = async move { drop(stopping.changed().await) };
        servers.spawn(axum::serve(listener, router).with_graceful_shutdown(stopped).into_future());
    }
    // No one need be reading.
    let _ = writeln!(io::stdout(), "{banner}");

    stop_signal().await;
    tracing::info!("stopping: finishing the requests in progress");
    ingest.close_gate();
    drop(stop);
    tokio::select! {
        _ = servers.join_all() => {}
        () = tokio::time::sleep(DRAIN_MAX) => tracing::warn!("cutting off the remaining requests"),
        () = stop_signal() => {}
    }
    Ok(())
}
