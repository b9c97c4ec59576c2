//! `cliffless serve`: wires the parts together, and takes them down in order.

mod access;
mod alerts;
mod engine;
mod idle;
mod limits;
mod people;
mod replication;
mod retention;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use self::access::{AccessArgs, Ports};
use self::alerts::AlertArgs;
use self::engine::Opened;
use self::limits::LimitArgs;
use self::replication::ReplicationArgs;
use self::retention::RetentionArgs;
use super::clickhouse::UrlArgs;
use super::store::{StoreArgs, size};
use super::{Failure, say};
use crate::alerts::{Alerts, Watched};
use crate::api::{Api, BasePath, QueryLimits};
use crate::ingest::{Ingest, Limits};
use crate::model::Signal;
use crate::net::Connections;
use crate::net::client::web_url;
use crate::storage::{self, Durability, EngineKind, Options, StorageEngine};
use crate::{allocator, pressure};

/// How long requests in progress get to finish at a stop.
const DRAIN_MAX: Duration = Duration::from_secs(30);
/// Connections that may wait to be accepted. Past the usual 128, a burst of senders is reset, or
/// loses a second, before the gate ever sees it.
const BACKLOG: i32 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The database [default: the data directory's, else duckdb]
    #[arg(long, env = "CLIFFLESS_ENGINE")]
    engine: Option<EngineKind>,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    clickhouse: UrlArgs,

    /// Where to serve OTLP/HTTP, the query API and the dashboard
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

    /// The path under which a proxy shows this server, such as `/otel`
    #[arg(long, env = "CLIFFLESS_BASE_PATH", value_name = "PATH", default_value = "/")]
    base_path: BasePath,

    /// Where people reach the dashboard, for the links in notifications and for sign-in [default:
    /// --http-addr]
    #[arg(long, env = "CLIFFLESS_PUBLIC_URL", value_name = "URL", value_parser = web_url)]
    public_url: Option<Url>,

    /// What an acknowledged write survives
    #[arg(long, env = "CLIFFLESS_DURABILITY", default_value = "full")]
    durability: Durability,

    /// The uncompressed size at which a partition is sealed. Larger ones mean fewer files, but more
    /// memory and a longer replay after a kill [default: 1/32 of the memory limit, at most 128MiB]
    #[arg(long, env = "CLIFFLESS_PARTITION_SIZE", value_name = "SIZE")]
    #[arg(value_parser = size::<1024, { 512 << 20 }>)]
    partition_size: Option<usize>,

    /// Answer from rows alone, without rollups, indexes or pruning: to check answers, or to compare
    /// the bare engines
    #[arg(long, env = "CLIFFLESS_SCAN_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    scan_only: bool,

    #[command(flatten)]
    retention: RetentionArgs,

    #[command(flatten)]
    replication: ReplicationArgs,

    #[command(flatten)]
    access: AccessArgs,

    #[command(flatten)]
    alerts: AlertArgs,

    #[command(flatten)]
    limits: LimitArgs,
}

pub fn run(args: &Args, given: &clap::ArgMatches) -> Result<(), Failure> {
    let url = args.clickhouse.url(args.engine, "--engine")?;
    url.map_or(Ok(()), |_| engine::refuse_local_flags(given))?;
    // By default the logger would panic on a full disk, while reporting that it cannot log.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).with_target(false).init();
    allocator::refuse_huge_pages();
    // Bind before the store opens, so that a wrong address leaves no directory behind.
    let (http, http_addr) = bind(&args.http_addr, "--http-addr")?;
    let (grpc, grpc_addr) = bind(&args.grpc_addr, "--grpc-addr")?;
    let (addresses, tls) = (Ports { http: http_addr, grpc: grpc_addr }, args.access.tls()?);
    args.access.check_early(addresses, url.is_some() || storage::is_store(&args.store.data_dir))?;
    let (budget, options) = (args.store.budget(), args.options());
    let replication = args.replication.replication(&options)?;
    let limits = (args.limits.ingest(&budget, &options), args.limits.queries(&budget, &options));
    let scheme = if tls.is_some() { "https" } else { "http" };
    let public_url = args.public_url(scheme, http_addr)?;
    let sources = args.alerts.sources(&public_url)?;
    // Connections get half the descriptors, so that no flood leaves the store without files.
    let connections_max = budget.connections.min(raise_file_limit() / 2);
    let connections = Connections::new(connections_max, args.limits.client_timeout, tls);

    let Opened { engine, settings, place } = engine::open(url, &args.store, &options)?;
    let access = args.access.access(addresses, &settings, &public_url)?;
    let tokens = access.callers.named_tokens.clone();
    let urls = [http_addr, grpc_addr].map(|addr| format!("{scheme}://{addr}"));
    let copies = replication.as_ref().map(replication::banner_line);
    let banner =
        banner(&urls, &args.base_path, (&*engine, &place), &options, copies, budget.limit, &limits);
    let cannot_start = |cause| Failure::new(format!("cannot start the server's threads: {cause}"));
    pressure::watch(budget.limit).map_err(cannot_start)?;
    let ingest = Arc::new(Ingest::start(&engine, limits.0).map_err(cannot_start)?);
    let replicator = replication.map(|it| replication::start(it, &*engine)).transpose()?;
    let replica = replicator.as_ref().map(|replicator| replicator.replica.clone());
    let watched = Watched {
        engine: engine.clone(),
        settings,
        ingest: ingest.clone(),
        replica: replica.clone(),
        answer_limits: limits.1.answer,
        query_timeout: limits.1.timeout,
        is_shared: url.is_some(),
        has_rollups: !args.scan_only,
    };
    let (alerts, scheduler) = Alerts::start(sources, watched)
        .map_err(|cause| Failure::new(format!("cannot start the alerts: {cause}")))?;
    let api =
        Api::new(engine.clone(), ingest.clone(), replica, alerts, access, public_url, limits.1);

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().on_thread_park(pressure::relieve).build();
    let runtime = runtime.map_err(cannot_start)?;
    let ports = [(http, api.http_router(&args.base_path)), (grpc, api.grpc_router())];
    runtime.spawn(idle::trim_when_idle(api, ingest.clone(), engine.clone()));
    runtime.spawn(tokens.clone().keep_current());
    let served = runtime.block_on(serve(&connections, ports, &ingest, &banner));
    // Dropping what is left of the requests cancels their queries.
    runtime.shutdown_timeout(Duration::from_secs(5));
    scheduler.stop();
    // A token's last use is not worth a failed stop.
    let _ = tokens.save_uses();
    ingest.stop_writers();
    replicator.into_iter().for_each(replication::finish);
    if let Err(fault) = engine.close() {
        tracing::warn!("cannot seal the open partitions; the next start will: {fault}");
    }
    served.map_err(|cause| Failure::new(format!("cannot serve: {cause}")))
}

impl Args {
    /// The dashboard's URL, whose path ends with a slash.
    fn public_url(&self, scheme: &str, addr: SocketAddr) -> Result<Url, Failure> {
        let host = if addr.ip().is_unspecified() {
            format!("localhost:{}", addr.port())
        } else {
            addr.to_string()
        };
        let own =
            || web_url(&format!("{scheme}://{host}")).map_err(|_| Failure::new("set --public-url"));
        let mut url = self.public_url.clone().map_or_else(own, Ok)?;
        let path = match url.path().trim_end_matches('/') {
            "" => format!("{}/", self.base_path),
            path => format!("{path}/"),
        };
        url.set_path(&path);
        url.set_query(None);
        url.set_fragment(None);
        Ok(url)
    }

    fn options(&self) -> Options {
        let usual = self.store.options();
        let partition_bytes = self.partition_size.unwrap_or(usual.partition_bytes);
        Options {
            engine: self.engine,
            durability: self.durability,
            retention: self.retention.retention(),
            expire_now: self.retention.expire_now,
            disk_reserve: self.retention.disk_reserve.map(|bytes| bytes as u64),
            partition_bytes,
            scan_only: self.scan_only,
            ..usual
        }
    }
}

fn bind(addr: &str, flag: &str) -> Result<(TcpListener, SocketAddr), Failure> {
    let widen = |listener: TcpListener| {
        SockRef::from(&listener).listen(BACKLOG)?;
        listener.local_addr().map(|addr| (listener, addr))
    };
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

/// Raises the limit on open files, which is often only 1,024, and gives the new limit.
fn raise_file_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(1 << 16).max(current.unwrap_or(u64::MAX));
    let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    raised.map_or(current.unwrap_or(u64::MAX), |()| wanted) as usize
}

fn banner(
    [http, grpc]: &[String; 2],
    base_path: &BasePath,
    (engine, place): (&dyn StorageEngine, &str),
    Options { retention, .. }: &Options,
    copies: Option<String>,
    memory_limit: usize,
    (ingest, queries): &(Limits, QueryLimits),
) -> String {
    let status = engine.status();
    let durability = format!("{:?}", status.durability).to_lowercase();
    let size = |bytes: usize| ByteSize(bytes as u64);
    let within =
        |cap: Option<u64>| cap.map_or(String::new(), |cap| format!(" within {}", ByteSize(cap)));
    let kept = Signal::ALL
        .map(|signal| retention::kept(signal, &retention.age) + &within(retention.bytes[signal]));
    let mut lines = vec![
        format!("cliffless {} is ready", env!("CARGO_PKG_VERSION")),
        format!("HTTP:   {http}"),
        format!("gRPC:   {grpc}"),
        format!("Engine: {} {}, durability {durability}", status.engine, status.engine_version),
        format!("Data:   {place}{}", within(retention.total_bytes)),
        format!("Keeps:  {}", kept.join(", ")),
        format!(
            "Limits: memory {}, request {}, {} requests at once, queries {}",
            size(memory_limit),
            size(ingest.request_bytes),
            ingest.concurrency,
            humantime::format_duration(queries.timeout)
        ),
    ];
    if cfg!(feature = "ui") {
        lines.insert(1, format!("Browse: {http}{base_path}/"));
    }
    lines.splice(lines.len() - 1..lines.len() - 1, copies);
    lines.join("\n")
}

/// Serves until SIGTERM or SIGINT, then until the requests in progress are answered.
async fn serve(
    connections: &Arc<Connections>,
    ports: [(TcpListener, Router); 2],
    ingest: &Ingest,
    banner: &str,
) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop_signal =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let mut servers = tokio::task::JoinSet::new();
    for (listener, router) in ports {
        listener.set_nonblocking(true)?;
        servers
            .spawn(connections.clone().serve(tokio::net::TcpListener::from_std(listener)?, router));
    }
    say(banner);

    stop_signal().await;
    tracing::info!("stopping: finishing the requests in progress");
    ingest.close_gate();
    connections.stop();
    tokio::select! {
        _ = servers.join_all() => {}
        () = tokio::time::sleep(DRAIN_MAX) => tracing::warn!("cutting off the remaining requests"),
        () = stop_signal() => {}
    }
    Ok(())
}
