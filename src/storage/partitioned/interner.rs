//! Keeps the dictionaries of sealed partitions, and shares streams among them.
//!
//! Neighbouring partitions have nearly the same streams. Shared, a dictionary is little more than a
//! pointer for each, and loading one parses only what is new. Evicting one would free next to nothing,
//! so all go together once the budget is spent.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::database::Reader;
use super::tables;
use crate::model::{PerSignal, Signal, Stream};
use crate::storage::Fault;

pub struct Interner {
    bytes_max: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the partition's serial number.
    dictionaries: HashMap<u64, Arc<Vec<Arc<Stream>>>>,
    /// Apart, as streams that are stored alike mean different things in different signals.
    streams: PerSignal<HashMap<u128, Arc<Stream>>>,
    /// The addresses of those streams' sources.
    sources: HashSet<usize>,
    bytes: usize,
}

impl Interner {
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, state: Mutex::default() }
    }

    /// Reading is unlocked, so two queries may both do it.
    pub fn streams_of(
        &self,
        serial: u64,
        signal: Signal,
        reader: &dyn Reader,
    ) -> Result<Arc<Vec<Arc<Stream>>>, Fault> {
        if let Some(streams) = self.state.lock().dictionaries.get(&serial) {
            return Ok(streams.clone());
        }
        let mut streams = tables::read_streams(reader, signal, |identities| {
            let known = &self.state.lock().streams[signal];
            identities.iter().map(|identity| known.get(identity).cloned()).collect()
        })?;
        let mut state = self.state.lock();
        let evicted = (state.bytes > self.bytes_max).then(|| std::mem::take(&mut *state));
        streams.iter_mut().for_each(|stream| state.share(signal, stream));
        state.bytes += size_of_val(&streams[..]);
        let streams = Arc::new(streams);
        state.dictionaries.insert(serial, streams.clone());
        // Freeing takes a while, so it happens unlocked.
        drop((state, evicted));
        Ok(streams)
    }
}

impl State {
    fn share(&mut self, signal: Signal, stream: &mut Arc<Stream>) {
        let known = self.streams[signal].entry(stream.identity).or_insert_with(|| {
            let new_source = self.sources.insert(Arc::as_ptr(&stream.source).addr());
            self.bytes += stream.bytes + 64 + if new_source { stream.source.bytes() } else { 0 };
            stream.clone()
        });
        if !Arc::ptr_eq(known, stream) {
            *stream = known.clone();
        }
    }
}
