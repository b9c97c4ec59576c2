//! `cliffless serve`: wires the parts together, and takes them down in order.

mod access;
mod alerts;
mod banner;
mod collectors;
mod engine;
mod idle;
mod limits;
mod listen;
mod people;
mod replication;
mod retention;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use url::Url;

use self::access::{AccessArgs, Ports};
use self::alerts::AlertArgs;
use self::banner::banner;
use self::collectors::CollectorArgs;
use self::engine::Opened;
use self::limits::LimitArgs;
use self::listen::{bind, raise_file_limit, serve};
use self::replication::ReplicationArgs;
use self::retention::RetentionArgs;
use super::Failure;
use super::clickhouse::UrlArgs;
use super::store::{StoreArgs, size};
use crate::alerts::{Alerts, Watched};
use crate::api::{self, Api, BasePath, Served};
use crate::control::Control;
use crate::ingest::Ingest;
use crate::net::Connections;
use crate::net::client::web_url;
use crate::storage::{self, Durability, EngineKind, Options};
use crate::{allocator, pressure};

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
    collectors: CollectorArgs,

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
    let (collectors, tls) = (args.collectors.prepare()?, args.access.tls()?);
    let addresses = Ports { http: http_addr, grpc: grpc_addr, syslog: collectors.syslog_address() };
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
    let syslog = addresses.syslog.map(|addr| format!("Syslog: {addr}"));
    let optional = [syslog, replication.as_ref().map(replication::banner_line)];
    let banner = banner(
        &urls,
        &args.base_path,
        (&*engine, &place),
        &options,
        optional,
        budget.limit,
        &limits,
    );
    let cannot_start = |cause| Failure::new(format!("cannot start the server's threads: {cause}"));
    pressure::watch(budget.limit).map_err(cannot_start)?;
    let ingest = Arc::new(Ingest::start(&engine, limits.0).map_err(cannot_start)?);
    let replicator = replication.map(|it| replication::start(it, &*engine)).transpose()?;
    let replica = replicator.as_ref().map(|replicator| replicator.replica.clone());
    let control = Control::start((&engine, &settings), &ingest, replica.clone(), api::parse_filter)
        .map_err(|cause| {
            Failure::new(format!("cannot read the ingest rules and erasures: {cause}"))
        })?;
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
    let served = Served {
        engine: engine.clone(),
        ingest: ingest.clone(),
        replica,
        alerts,
        control: control.clone(),
    };
    let api = Api::new(served, access, public_url, limits.1);

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().on_thread_park(pressure::relieve).build();
    let runtime = runtime.map_err(cannot_start)?;
    let ports = [(http, api.http_router(&args.base_path)), (grpc, api.grpc_router())];
    runtime.spawn(idle::trim_when_idle(api.clone(), ingest.clone(), engine.clone()));
    runtime.spawn(tokens.clone().keep_current());
    runtime.spawn(control.clone().keep_current());
    let collectors = runtime.block_on(async { collectors.start(&ingest, &api) });
    let served = runtime.block_on(serve(&connections, ports, (&ingest, collectors), &banner));
    // Dropping what is left of the requests cancels their queries.
    runtime.shutdown_timeout(Duration::from_secs(5));
    scheduler.stop();
    // A token's last use and a rule's count are not worth a failed stop.
    let _ = (tokens.save_uses(), control.rules.save_counts());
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
