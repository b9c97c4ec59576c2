//! Accepts connections, and sees that no client can keep one by doing nothing.

mod denial;
mod tls;
mod turns;

use std::convert::Infallible;
use std::net::SocketAddr;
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

/// A connection that has carried a large body keeps about twice this. It also bounds a request's head.
const BUFFER_BYTES: usize = 32 << 10;
/// What a request that waits at the gate can make HTTP/2 buffer. One request moves no more than this
/// in a round trip: 5 MB/s at 50 ms.
const WINDOW_BYTES: u32 = 256 << 10;
/// More wait in the client. The Collector sends ten at once.
const STREAMS_MAX: u32 = 32;
/// For a request that crossed the notice that its connection is closing.
const CLOSING: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Who sent a request. Each has it as an extension.
#[derive(Clone, Copy, Debug)]
pub struct Peer(pub SocketAddr);

pub struct Connections {
    /// How long it may be a client's turn: to send a request, or to take a part of an answer.
    patience: Duration,
    tls: Option<Tls>,
    places: Arc<Semaphore>,
    /// Tells the connection that has been idle for longest to give up its place.
    crowded: Notify,
    stop: watch::Sender<bool>,
}

impl Connections {
    pub fn new(max: usize, patience: Duration, tls: Option<Tls>) -> Arc<Self> {
        let (places, crowded) = (Arc::new(Semaphore::new(max)), Notify::new());
        Arc::new(Self { patience, tls, places, crowded, stop: watch::Sender::new(false) })
    }

    /// Closes the listeners, and each connection once its requests are answered.
    pub fn stop(&self) {
        self.stop.send_replace(true);
    }

    async fn stopping(&self) {
        let _ = self.stop.subscribe().wait_for(|stop| *stop).await;
    }

    async fn place(&self) -> impl Send + use<> {
        loop {
            if self.places.available_permits() == 0 {
                self.crowded.notify_one();
            }
            // The other port may take the place that this frees.
            if let Ok(place) = timeout(ACCEPT_RETRY, self.places.clone().acquire_owned()).await {
                return place;
            }
        }
    }

    /// Returns after a stop, when the last connection has ended.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, router: Router) {
        let mut tasks = JoinSet::new();
        let accept_all = async {
            loop {
                let Ok((stream, peer)) = listener.accept().await else {
                    sleep(ACCEPT_RETRY).await;
                    continue;
                };
                let place = self.place().await;
                tasks.spawn(self.clone().open(stream, Peer(peer), router.clone(), place));
                while tasks.try_join_next().is_some() {}
            }
        };
        tokio::select! { () = accept_all => {}, () = self.stopping() => {} }
        drop(listener);
        while tasks.join_next().await.is_some() {}
    }

    async fn open(
        self: Arc<Self>,
        stream: TcpStream,
        peer: Peer,
        router: Router,
        place: impl Send,
    ) {
        let _ = stream.set_nodelay(true);
        let turns = Turns::default();
        let Some(tls) = &self.tls else {
            return self.converse(stream, peer, router, &turns, place).await;
        };
        tokio::select! {
            stream = tls.acceptor().accept(stream) => if let Ok(stream) = stream {
                self.converse(stream, peer, router, &turns, place).await;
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
        place: impl Send,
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
        drop(place);
        connection.as_mut().graceful_shutdown();
        // A stop has a limit of its own.
        if stopping {
            return drop(connection.await);
        }
        tokio::select! {
            _ = timeout(self.patience, connection) => {}
            () = turns.clients_for(CLOSING) => {}
        }
    }

    /// Returns once it has been the client's turn for too long, or its place is needed.
    async fn overstayed(&self, turns: &Turns) {
        let displaced = async {
            // A new one is not idle: its request is on its way.
            sleep(CLOSING).await;
            loop {
                turns.clients_for(Duration::ZERO).await;
                tokio::select! { () = self.crowded.notified() => return, () = turns.ours() => {} }
            }
        };
        tokio::select! { () = turns.clients_for(self.patience) => {}, () = displaced => {} }
    }
}
