//! Interns streams and stored sources, so each is in memory once, however many decoders, heads and queries use it.

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Attributes, Descriptor, PerSignal, Signal, Source, Stream, Template, details};

const SWEEP_MIN: usize = 1024;

/// The interned streams, per signal, as the same stored form means different things in each.
static KNOWN: LazyLock<PerSignal<Mutex<Known<Stream>>>> = LazyLock::new(PerSignal::default);
static SOURCES: LazyLock<Mutex<Known<Source>>> = LazyLock::new(Mutex::default);

struct Known<T> {
    by_identity: HashMap<u128, Weak<T>>,
    /// How many were in use at the last sweep.
    kept: usize,
}

impl<T> Default for Known<T> {
    fn default() -> Self {
        Self { by_identity: HashMap::default(), kept: 0 }
    }
}

impl Source {
    /// One holder's share of the source's size in memory. Its labels take as much as the rest.
    pub fn shared_bytes(self: &Arc<Self>) -> usize {
        size_of_val(self) + 2 * self.bytes() / Arc::strong_count(self)
    }
}

impl Stream {
    /// The interned stream with this descriptor and these attributes. `make` runs only if none is
    /// in use, and outside the lock, so two threads may rarely each get their own.
    pub fn shared(
        signal: Signal,
        (source, descriptor, attributes): (&Source, &str, &str),
        make: impl FnOnce() -> Self,
    ) -> Arc<Self> {
        let identity = Self::identity_of(source, descriptor, attributes);
        in_use(signal, identity).unwrap_or_else(|| share(signal, make()))
    }

    /// Frees the entries of unused streams now. Otherwise that waits for many new streams.
    pub fn sweep_unused() {
        KNOWN.iter().for_each(|known| known.lock().sweep());
        SOURCES.lock().sweep();
    }
}

/// Parses one signal's streams from their stored texts.
///
/// A text that cannot be read gives `None`, as a merge would store any stand-in for good.
pub struct StreamReader<'a> {
    signal: Signal,
    templates: HashMap<&'a str, Template>,
}

impl<'a> StreamReader<'a> {
    pub fn new(signal: Signal) -> Self {
        Self { signal, templates: HashMap::default() }
    }

    pub fn source(resource: &str, scope: &str) -> Option<Arc<Source>> {
        let identity = Source::identity_of(resource, scope);
        let known = SOURCES.lock().by_identity.get(&identity).and_then(Weak::upgrade);
        known.or_else(|| {
            let source =
                Arc::new(Source::new(Attributes(resource.into()), details::try_parse(scope)?));
            SOURCES.lock().add(identity, &source);
            Some(source)
        })
    }

    pub fn stream(
        &mut self,
        source: &Arc<Source>,
        descriptor: &'a str,
        attributes: &str,
    ) -> Option<Arc<Stream>> {
        let signal = self.signal;
        in_use(signal, Stream::identity_of(source, descriptor, attributes)).or_else(|| {
            let template = match self.templates.entry(descriptor) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(details::try_parse::<Descriptor>(descriptor)?.into())
                }
            };
            let attributes = Attributes(attributes.into());
            Some(share(signal, Stream::new(signal, source.clone(), template, attributes)))
        })
    }
}

fn in_use(signal: Signal, identity: u128) -> Option<Arc<Stream>> {
    KNOWN[signal].lock().by_identity.get(&identity).and_then(Weak::upgrade)
}

fn share(signal: Signal, stream: Stream) -> Arc<Stream> {
    let stream = Arc::new(stream);
    KNOWN[signal].lock().add(stream.identity, &stream);
    stream
}

impl<T> Known<T> {
    fn add(&mut self, identity: u128, value: &Arc<T>) {
        if self.by_identity.len() >= SWEEP_MIN + self.kept + self.kept / 2 {
            self.sweep();
        }
        self.by_identity.insert(identity, Arc::downgrade(value));
    }

    fn sweep(&mut self) {
        self.by_identity.retain(|_, value| value.strong_count() > 0);
        self.kept = self.by_identity.len();
        self.by_identity.shrink_to(SWEEP_MIN + 2 * self.kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn a_descriptor_that_cannot_be_read_gives_no_stream() {
        let source = StreamReader::source("", "").unwrap();
        let read = |descriptor| StreamReader::new(Signal::Metrics).stream(&source, descriptor, "");
        assert!(read(r#"{"metric":{"kind":"sum"}}"#).is_some());
        assert!(read(r#"{"metric":{"kind":"unheard_of"}}"#).is_none());
    }

    #[test]
    fn streams_that_are_out_of_use_are_forgotten() {
        let (mut known, kept) = (Known::default(), stream(Signal::Traces, 0));
        known.add(kept.identity, &kept);
        (1..5 * SWEEP_MIN)
            .map(|id| stream(Signal::Traces, id))
            .for_each(|it| known.add(it.identity, &it));
        assert!(known.by_identity.len() < 2 * SWEEP_MIN);
        assert!(known.by_identity.contains_key(&kept.identity));
    }
}
