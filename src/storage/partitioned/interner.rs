//! Shares streams among the dictionaries of sealed partitions.
//!
//! Neighbouring partitions have nearly the same streams. Shared, a dictionary is little more than a
//! pointer for each, and loading one parses only what is new.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::Stream;

#[derive(Default)]
pub struct Interner(Mutex<State>);

#[derive(Default)]
struct State {
    streams: HashMap<u128, Weak<Stream>>,
    /// The number at which to drop those that no one uses any more.
    sweep_at: usize,
}

impl Interner {
    pub fn get(&self, identities: &[u128]) -> Vec<Option<Arc<Stream>>> {
        let state = self.0.lock();
        identities.iter().map(|identity| state.streams.get(identity)?.upgrade()).collect()
    }

    pub fn add(&self, streams: &[Arc<Stream>]) {
        let mut state = self.0.lock();
        state
            .streams
            .extend(streams.iter().map(|stream| (stream.identity, Arc::downgrade(stream))));
        if state.streams.len() > state.sweep_at {
            state.streams.retain(|_, stream| stream.strong_count() > 0);
            state.sweep_at = state.streams.len() * 3 / 2;
        }
    }
}
