//! Accepts connections, and sees that no client can keep one by doing nothing.

pub mod client;
mod denial;
mod tls;
mod turns;

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::Service;

pub use self::denial::{CHALLENGE, Denial};
pub use self::tls::Tls;
use self::turns::Turns;

/// The HTTP/1 buffer, which also bounds a request's head. A busy connection keeps about twice this.
const BUFFER_BYTES: usize = 32 << 10;
/// The HTTP/2 window, which bounds what a request buffers while it waits at the gate. It also caps
/// one request's speed: 5 MB/s at a round trip of 50 ms.
const WINDOW_BYTES: u32 = 256 << 10;
/// Concurrent HTTP/2 streams on a connection. More wait in the client. The Collector sends ten.
const STREAMS_MAX: u32 = 32;
/// How long a closing connection stays open for a request that was already on its way.
const CLOSING: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The client's address. Each request has it as an extension.
#[derive(Clone, Copy, Debug)]
pub struct Peer(pub IpAddr);

pub struct Connections {
    /// How long a client may take to send a request, or to read a part of an answer.
    patience: Duration,
    tls: Option<Tls>,
    slots: Arc<Semaphore>,
    /// Tells the connection that has been idle for longest to give up its slot.
    crowded: Notify,
    stop: watch::Sender<bool>,
}

impl Connections {
    pub fn new(max: usize, patience: Duration, tls: Option<Tls>) -> Arc<Self> {
        let (slots, crowded) = (Arc::new(Semaphore::new(max)), Notify::new());
        Arc::new(Self { patience, tls, slots, crowded, stop: watch::Sender::new(false) })
    }

    /// Closes the listeners, and each connection once its requests are answered.
    pub fn stop(&self) {
        self.stop.send_replace(true);
    }

    async fn stopping(&self) {
        let _ = self.stop.subscribe().wait_for(|stop| *stop).await;
    }

    async fn slot(&self) -> impl Send + use<> {
        loop {
            if self.slots.available_permits() == 0 {
                self.crowded.notify_one();
            }
            // Retry, as the other port may take the slot that this frees.
            if let Ok(slot) = timeout(ACCEPT_RETRY, self.slots.clone().acquire_owned()).await {
                return slot;
            }
        }
    }

    /// Serves a port. Returns after a stop, when the last connection has ended.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, router: Router) {
        let mut tasks = JoinSet::new();
        let accept_all = async {
            loop {
                let Ok((stream, peer)) = listener.accept().await else {
                    sleep(ACCEPT_RETRY).await;
                    continue;
                };
                let slot = self.slot().await;
                tasks.spawn(self.clone().open(
                    stream,
                    Peer(peer.ip().to_canonical()),
                    router.clone(),
                    slot,
                ));
                while tasks.try_join_next().is_some() {}
            }
        };
        tokio::select! { () = accept_all => {}, () = self.stopping() => {} }
        drop(listener);
        while tasks.join_next().await.is_some() {}
    }

    async fn open(self: Arc<Self>, stream: TcpStream, peer: Peer, router: Router, slot: impl Send) {
        let _ = stream.set_nodelay(true);
        let turns = Turns::default();
        let Some(tls) = &self.tls else {
            return self.converse(stream, peer, router, &turns, slot).await;
        };
        tokio::select! {
            stream = tls.acceptor().accept(stream) => if let Ok(stream) = stream {
                self.converse(stream, peer, router, &turns, slot).await;
            },
            () = self.overstayed(&turns) => {}
            () = self.stopping() => {}
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: Peer,
        router: Router,
        turns: &Turns,
        slot: impl Send,
    ) {
        let ours = turns.clone();
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(peer);
            let (turn, response) = (ours.take(), router.clone().call(request));
            async move { Ok::<_, Infallible>(response.await?.map(|body| turn.hand_over(body))) }
        });
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(BUFFER_BYTES);
        builder
            .http2()
            .initial_stream_window_size(WINDOW_BYTES)
            .max_concurrent_streams(STREAMS_MAX);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let stopping = tokio::select! {
            _ = &mut connection => return,
            () = self.overstayed(turns) => false,
            () = self.stopping() => true,
        };
        drop(slot);
        connection.as_mut().graceful_shutdown();
        // A server that is stopping has its own deadline.
        if stopping {
            return drop(connection.await);
        }
        tokio::select! {
            _ = timeout(self.patience, connection) => {}
            () = turns.clients_for(CLOSING) => {}
        }
    }

    /// Returns once the client has been idle for too long, or the connection's slot is needed.
    async fn overstayed(&self, turns: &Turns) {
        let displaced = async {
            // A new connection is not idle: its request is on its way.
            sleep(CLOSING).await;
            loop {
                turns.clients_for(Duration::ZERO).await;
                tokio::select! { () = self.crowded.notified() => return, () = turns.ours() => {} }
            }
        };
        tokio::select! { () = turns.clients_for(self.patience) => {}, () = displaced => {} }
    }
}
