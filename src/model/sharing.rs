//! Sees that a stream is in memory once, however many decoders, heads and queries use it.

use std::sync::{Arc, LazyLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{PerSignal, Signal, Source, Stream};

const SWEEP_MIN: usize = 1024;

/// Apart, as streams that are stored alike mean different things in different signals.
static KNOWN: LazyLock<PerSignal<Mutex<Known>>> = LazyLock::new(PerSignal::default);

#[derive(Default)]
struct Known {
    by_identity: HashMap<u128, Weak<Stream>>,
    /// How many were in use at the last sweep.
    kept: usize,
}

impl Stream {
    /// The stream that is stored with this descriptor and these attributes. `make` runs only if none
    /// is in use, and unlocked, so two threads may rarely each get their own.
    pub fn shared(
        signal: Signal,
        (source, descriptor, attributes): (&Source, &str, &str),
        make: impl FnOnce() -> Self,
    ) -> Arc<Self> {
        let (known, identity) = (&KNOWN[signal], Self::identity_of(source, descriptor, attributes));
        let in_use = known.lock().by_identity.get(&identity).and_then(Weak::upgrade);
        in_use.unwrap_or_else(|| {
            let stream = Arc::new(make());
            known.lock().add(&stream);
            stream
        })
    }
}

impl Known {
    fn add(&mut self, stream: &Arc<Stream>) {
        if self.by_identity.len() >= SWEEP_MIN + self.kept + self.kept / 2 {
            self.by_identity.retain(|_, stream| stream.strong_count() > 0);
            self.kept = self.by_identity.len();
            self.by_identity.shrink_to(SWEEP_MIN + 2 * self.kept);
        }
        self.by_identity.insert(stream.identity, Arc::downgrade(stream));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attributes, Descriptor, Template};

    fn stream(signal: Signal, id: usize) -> Arc<Stream> {
        let source = Arc::new(Source::new(Attributes::default(), Default::default()));
        let (template, attributes) =
            (Template::from(Descriptor::default()), format!(r#"{{"sharing":{id}}}"#));
        Stream::shared(signal, (&source, &template.stored, &attributes), || {
            Stream::new(signal, source.clone(), &template, Attributes(attributes.clone()))
        })
    }

    #[test]
    fn only_the_same_stream_of_the_same_signal_is_shared() {
        let first = stream(Signal::Logs, 0);
        assert!(Arc::ptr_eq(&first, &stream(Signal::Logs, 0)));
        assert!(!Arc::ptr_eq(&first, &stream(Signal::Logs, 1)));
        assert!(!Arc::ptr_eq(&first, &stream(Signal::Metrics, 0)));
    }

    #[test]
    fn streams_that_are_out_of_use_are_forgotten() {
        let (mut known, kept) = (Known::default(), stream(Signal::Traces, 0));
        known.add(&kept);
        (1..5 * SWEEP_MIN).for_each(|id| known.add(&stream(Signal::Traces, id)));
        assert!(known.by_identity.len() < 2 * SWEEP_MIN);
        assert!(known.by_identity.contains_key(&kept.identity));
    }
}
