//! Listens for syslog over TCP and UDP.
//!
//! Syslog has no acknowledgement. While a write is under way, a TCP sender is simply not read, and
//! datagrams wait in a bounded queue. What has come meanwhile makes up the next write.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::Outlet;
use crate::formats::lines::Origin;
use crate::formats::syslog::{first_frame, push_frame};
use crate::ingest::{Format, Reason, Sender};
use crate::model::Signal;

/// The most TCP connections. With the next two, it bounds the memory outside the gate.
const CONNECTIONS_MAX: usize = 128;
const READ_BYTES: usize = 256 << 10;
const QUEUE_BYTES_MAX: usize = 8 << 20;
/// What a sender counts for in the queue, beside its messages.
const SENDER_BYTES: usize = 16 << 10;
const DATAGRAM_BYTES_MAX: usize = 64 << 10;
/// How many more reads a connection gets at a stop. They cover what the kernel may hold for it.
const LAST_READS: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The sockets of one address.
pub struct Syslog {
    tcp: std::net::TcpListener,
    udp: std::net::UdpSocket,
    pub address: SocketAddr,
}

/// The datagrams that wait.
#[derive(Default)]
struct Queue {
    /// Each sender's, as streams of frames that are each one write.
    streams: BTreeMap<IpAddr, Vec<Vec<u8>>>,
    bytes: usize,
    /// How many did not fit, and who sent the last of them.
    lost: Option<(u64, IpAddr)>,
    has_ended: bool,
}

impl Syslog {
    /// Adds UDP to a TCP listener, on the same port.
    pub fn beside(tcp: std::net::TcpListener) -> io::Result<Self> {
        let address = tcp.local_addr()?;
        let udp = std::net::UdpSocket::bind(address)?;
        // The kernel grants less if its own limit is lower.
        SockRef::from(&udp).set_recv_buffer_size(QUEUE_BYTES_MAX)?;
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true))?;
        Ok(Self { tcp, udp, address })
    }

    /// Serves both sockets. It returns after a stop, once what had arrived is stored.
    pub async fn serve(self, outlet: Outlet) {
        match (TcpListener::from_std(self.tcp), UdpSocket::from_std(self.udp)) {
            (Ok(tcp), Ok(udp)) => {
                _ = tokio::join!(serve_tcp(tcp, &outlet), serve_udp(udp, &outlet))
            }
            (Err(cause), _) | (_, Err(cause)) => tracing::error!("cannot serve syslog: {cause}"),
        }
    }
}

fn sender(peer: IpAddr) -> Sender {
    Sender::collector("syslog", Some(peer))
}

async fn store(outlet: &Outlet, peer: IpAddr, frames: Vec<u8>) {
    let format = Format::Syslog(Origin { host: peer.to_string(), ..Origin::default() });
    outlet.deliver(&sender(peer), &format, frames.into()).await;
}

async fn serve_tcp(listener: TcpListener, outlet: &Outlet) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! { biased; it = listener.accept() => it, () = outlet.stopping() => break };
        while connections.try_join_next().is_some() {}
        match accepted.map(|(stream, peer)| (stream, peer.ip().to_canonical())) {
            Ok((_, peer)) if connections.len() >= CONNECTIONS_MAX => {
                let why =
                    format!("{CONNECTIONS_MAX} syslog connections are open, and no more may be");
                outlet.ingest.note_loss(&sender(peer), Signal::Logs, (Reason::Overloaded, &why), 1);
            }
            Ok((stream, peer)) => _ = connections.spawn(read_stream(stream, peer, outlet.clone())),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn read_stream(stream: TcpStream, peer: IpAddr, outlet: Outlet) {
    // A sender may be silent for days, so only a probe tells that it has gone.
    let _ = SockRef::from(&stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
    let (mut buffer, mut last_reads) = (Vec::new(), LAST_READS);
    loop {
        let is_stopping = tokio::select! { biased; () = outlet.stopping() => true, _ = stream.readable() => false };
        last_reads -= usize::from(is_stopping);
        buffer.reserve(READ_BYTES);
        let has_ended = match stream.try_read_buf(&mut buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => is_stopping,
            read => read.unwrap_or(0) == 0 || last_reads == 0,
        };
        let mut end = 0;
        while let Some((_, length)) = first_frame(&buffer[end..], has_ended) {
            end += length;
        }
        let rest = buffer.split_off(end);
        match std::mem::replace(&mut buffer, rest) {
            frames if frames.is_empty() => {}
            frames => store(&outlet, peer, frames).await,
        }
        if has_ended {
            return;
        }
    }
}

async fn serve_udp(socket: UdpSocket, outlet: &Outlet) {
    let shared = Arc::new((Mutex::new(Queue::default()), Notify::new()));
    let (queue, filled) = &*shared;
    // Receiving has a task of its own, so that nothing here keeps it from the socket.
    tokio::spawn(receive_datagrams(socket, shared.clone(), outlet.clone()));
    loop {
        filled.notified().await;
        let Queue { streams, lost, has_ended, .. } = std::mem::take(&mut *queue.lock());
        if let Some((count, peer)) = lost {
            let why = "datagrams came faster than they could be stored; send syslog over TCP";
            outlet.ingest.note_loss(&sender(peer), Signal::Logs, (Reason::Overloaded, why), count);
        }
        let store_all = async |(peer, streams): (IpAddr, Vec<_>)| {
            for frames in streams {
                store(outlet, peer, frames).await;
            }
        };
        join_all(streams.into_iter().map(store_all)).await;
        if has_ended {
            return;
        }
    }
}

async fn receive_datagrams(socket: UdpSocket, shared: Arc<(Mutex<Queue>, Notify)>, outlet: Outlet) {
    let ((queue, filled), mut datagram) = (&*shared, vec![0; DATAGRAM_BYTES_MAX]);
    loop {
        let is_stopping = tokio::select! { biased; () = outlet.stopping() => true, _ = socket.readable() => false };
        tokio::task::consume_budget().await;
        let mut queue = queue.lock();
        while let Ok((length, peer)) = socket.try_recv_from(&mut datagram)
            && queue.push(peer.ip().to_canonical(), &datagram[..length])
        {}
        queue.has_ended = is_stopping;
        filled.notify_one();
        if is_stopping {
            return;
        }
    }
}

impl Queue {
    /// Adds a datagram or counts it as lost, and gives whether it was added.
    fn push(&mut self, peer: IpAddr, datagram: &[u8]) -> bool {
        let bytes =
            datagram.len() + if self.streams.contains_key(&peer) { 16 } else { SENDER_BYTES };
        let fits = self.bytes + bytes <= QUEUE_BYTES_MAX;
        if fits {
            self.bytes += bytes;
            let streams = self.streams.entry(peer).or_default();
            if streams.last().is_none_or(|last| last.len() > READ_BYTES) {
                streams.push(Vec::new());
            }
            streams.last_mut().into_iter().for_each(|last| push_frame(datagram, last));
        } else {
            self.lost = Some((self.lost.map_or(0, |(count, _)| count) + 1, peer));
        }
        fits
    }
}
