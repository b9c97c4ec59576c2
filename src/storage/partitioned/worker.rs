//! The thread that does a store's background work.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Store;
use crate::allocator;
use crate::model::time;
use crate::storage::Fault;

/// How often it looks for heads that are due, and tries again after a failure.
const PATROL: Duration = Duration::from_secs(5);

/// Dropping it ends the thread, after the job in hand.
pub struct Worker {
    wake: Option<SyncSender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(store: Arc<Store>) -> Result<Self, Fault> {
        let (wake, woken) = mpsc::sync_channel(1);
        let thread = thread::Builder::new().name("sealer".into());
        let thread = thread.spawn(move || run(&store, &woken)).map_err(Fault::new)?;
        Ok(Self { wake: Some(wake), thread: Some(thread) })
    }

    pub fn wake(&self) {
        // A full channel means that it is about to look anyway.
        let _ = self.wake.as_ref().map(|wake| wake.try_send(()));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.wake = None;
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the sealer had stopped on a panic");
        }
    }
}

fn run(store: &Store, woken: &Receiver<()>) {
    loop {
        let mut more = false;
        for lane in store.lanes.iter() {
            let retired = lane.retire_head_if_due(&store.context, time::now());
            match retired.and_then(|()| lane.work(&store.context)) {
                Ok(()) => more |= lane.has_work(&store.context),
                Err(fault) => tracing::error!("cannot seal or merge, and will retry: {fault}"),
            }
        }
        let pause = if more { Duration::ZERO } else { PATROL };
        match woken.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) if !more => allocator::release_free_memory(),
            _ => {}
        }
    }
}
