//! Tracks whether a connection waits for the server or for its client.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes};
use hyper::body::{Frame, SizeHint};
use tokio::sync::watch;
use tokio::time::timeout;

/// Counts the requests on which the server is at work.
#[derive(Clone, Default)]
pub struct Turns(watch::Sender<usize>);

pub struct Turn(Turns);

/// An answer's body. It is the server's turn only while the next part is asked for and not ready.
pub struct Watched {
    body: Body,
    turns: Turns,
    turn: Option<Turn>,
}

impl Turns {
    pub fn take(&self) -> Turn {
        self.0.send_modify(|working| *working += 1);
        Turn(self.clone())
    }

    /// Returns once the server is at work.
    pub async fn ours(&self) {
        let _ = self.0.subscribe().wait_for(|working| *working > 0).await;
    }

    /// Returns once the server has had nothing to do for `time` on end.
    pub async fn clients_for(&self, time: Duration) {
        let mut working = self.0.subscribe();
        while working.wait_for(|working| *working == 0).await.is_ok() {
            if time.is_zero() || timeout(time, working.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Turn {
    pub fn hand_over(self, body: Body) -> Watched {
        Watched { body, turns: self.0.clone(), turn: None }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.0.send_modify(|working| *working -= 1);
    }
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        match (frame.is_pending(), self.turn.take()) {
            (true, turn) => self.turn = turn.or_else(|| Some(self.turns.take())),
            // The client has taken a part, and its time starts anew.
            (false, None) => self.turns.0.send_modify(|_| {}),
            (false, Some(_ends)) => {}
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
