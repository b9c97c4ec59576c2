//! Binds the server's ports, and serves them until a signal says to stop.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::signal::unix::{SignalKind, signal};

use super::collectors::Running;
use crate::cli::{Failure, say};
use crate::ingest::Ingest;
use crate::net::Connections;

/// How long requests in progress get to finish at a stop.
const DRAIN_MAX: Duration = Duration::from_secs(30);
/// Connections that may wait to be accepted. Past the usual 128, a burst of senders is reset, or
/// loses a second, before the gate ever sees it.
const BACKLOG: i32 = 4096;

/// How long the collectors get to store what they hold at a stop.
const COLLECTORS_DRAIN_MAX: Duration = Duration::from_secs(10);

pub fn bind(addr: &str, flag: &str) -> Result<(TcpListener, SocketAddr), Failure> {
    let widen = |listener: TcpListener| {
        SockRef::from(&listener).listen(BACKLOG)?;
        listener.local_addr().map(|addr| (listener, addr))
    };
    TcpListener::bind(addr).and_then(widen).map_err(|cause| cannot_listen(addr, flag, &cause))
}

pub fn cannot_listen(addr: &str, flag: &str, cause: &io::Error) -> Failure {
    Failure::new(match cause.kind() {
        ErrorKind::AddrInUse => {
            format!("{addr} is already in use; stop what listens there, or choose another {flag}")
        }
        ErrorKind::PermissionDenied => {
            format!("cannot listen on {addr}: {cause}; give {flag} a port above 1023")
        }
        _ => format!("cannot listen on {addr}: {cause}; give {flag} as HOST:PORT of this machine"),
    })
}

/// Raises the limit on open files, which is often only 1,024, and gives the new limit.
pub fn raise_file_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(1 << 16).max(current.unwrap_or(u64::MAX));
    let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    raised.map_or(current.unwrap_or(u64::MAX), |()| wanted) as usize
}

/// Serves until SIGTERM or SIGINT, then until the requests in progress are answered.
pub async fn serve(
    connections: &Arc<Connections>,
    ports: [(TcpListener, Router); 2],
    (ingest, collectors): (&Ingest, Running),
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
    let _ = tokio::time::timeout(COLLECTORS_DRAIN_MAX, collectors.stop()).await;
    ingest.close_gate();
    connections.stop();
    tokio::select! {
        _ = servers.join_all() => {}
        () = tokio::time::sleep(DRAIN_MAX) => tracing::warn!("cutting off the remaining requests"),
        () = stop_signal() => {}
    }
    Ok(())
}
