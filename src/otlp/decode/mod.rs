//! OTLP protobuf, straight into columns.
//!
//! A record's repeating parts are hashed as they lie on the wire and looked up among the streams
//! seen before. Only a miss decodes them, so a typical record allocates nothing.

mod cardinality;
mod logs;
mod points;
mod source;
mod spans;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use self::cardinality::CardinalityTracker;
use self::source::Envelope;
use self::values::Values;
use super::DecodeError;
use super::schema::{export_trace_service_request, resource_spans, scope_spans};
use super::wire::{Fields, Tag};
use crate::model::rules::inference;
use crate::model::{
    Attributes, Batch, Descriptor, Nanos, RecurringMap, RequestHash, Signal, Source, Stream,
    Template,
};

/// How much decoding may go on between two requests for memory.
const ACCOUNTING_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub struct Decoded {
    pub batch: Batch,
    /// How many records were left out, by reason.
    pub rejected: BTreeMap<&'static str, u64>,
    pub repaired_strings: u64,
    /// The request had fields, outside its records, that OTLP does not define.
    pub unknown_fields: bool,
}

/// Why a record was not decoded.
#[derive(Clone, Debug)]
enum Rejection {
    Request(DecodeError),
    Record(&'static str),
}

impl From<DecodeError> for Rejection {
    fn from(error: DecodeError) -> Self {
        Self::Request(error)
    }
}

type Result<T> = std::result::Result<T, Rejection>;

/// Decodes one signal's requests, and remembers their streams for the next.
pub struct Decoder {
    signal: Signal,
    /// The known sources, by the hash of their bytes on the wire.
    sources: HashMap<u128, Known<Source>>,
    streams: RecurringMap<u128, Known<Stream>>,
    /// The known templates, by the hash of their stored form.
    templates: HashMap<u128, Template>,
    cardinality: CardinalityTracker,
    cache_bytes: usize,
    cache_bytes_max: usize,
    record_bytes_max: usize,
    /// Counts requests.
    generation: u64,
}

struct Known<T> {
    value: Arc<T>,
    repaired_strings: u64,
    /// The last request that used the value, and its index in that request's batch.
    generation: u64,
    index: u32,
}

impl Decoder {
    pub fn new(signal: Signal, cache_bytes_max: usize, record_bytes_max: usize) -> Self {
        Self {
            signal,
            sources: HashMap::default(),
            streams: RecurringMap::default(),
            templates: HashMap::default(),
            cardinality: CardinalityTracker::default(),
            cache_bytes: 0,
            cache_bytes_max,
            record_bytes_max,
            generation: 0,
        }
    }

    /// Decodes an export request. `arrival` dates the logs that carry no time.
    ///
    /// `reserve` is told the result's size as it grows, and stops the work by answering `false`.
    pub fn decode(
        &mut self,
        body: &[u8],
        arrival: Nanos,
        reserve: &mut dyn FnMut(usize) -> bool,
    ) -> std::result::Result<Decoded, DecodeError> {
        self.generation += 1;
        let mut request = Request {
            decoder: self,
            arrival,
            uses_arrival: false,
            reserve,
            decoded: Decoded::default(),
            streams: Vec::new(),
            stream_bytes: 0,
            unaccounted_bytes: 0,
            values: Values::default(),
            key: Vec::new(),
            own: String::new(),
        };
        request.resources(body)?;
        request.infer()?;
        request.account()?;
        let mut decoded = request.decoded;
        decoded.repaired_strings = request.values.repaired_strings;
        // Two logs without a time can be identical yet distinct, so such a request is never a
        // retry.
        decoded.batch.request = (!request.uses_arrival).then(|| RequestHash::of(body));
        Ok(decoded)
    }

    /// Empties the caches if `bytes` more do not fit. For a steady fleet that is as good as
    /// eviction.
    fn make_room(&mut self, bytes: usize) {
        if self.cache_bytes + self.cardinality.bytes() + bytes > self.cache_bytes_max {
            self.forget_streams();
            self.cardinality.forget_evidence();
        }
        self.cache_bytes += bytes;
    }

    /// Empties the caches. Cardinalities are kept, as they take long to learn from a quiet sender.
    pub fn forget_streams(&mut self) {
        (self.sources, self.streams, self.templates, self.cache_bytes) = Default::default();
    }
}

/// One request, while it is decoded.
struct Request<'a> {
    decoder: &'a mut Decoder,
    arrival: Nanos,
    /// A log had no time of its own.
    uses_arrival: bool,
    reserve: &'a mut dyn FnMut(usize) -> bool,
    decoded: Decoded,
    streams: Vec<Arc<Stream>>,
    stream_bytes: usize,
    unaccounted_bytes: usize,
    values: Values,
    /// What decides the current record's stream, as it lies on the wire.
    key: Vec<u8>,
    /// The current record's own attributes.
    own: String,
}

/// A source, or why the records under it are rejected.
type Origin = std::result::Result<Arc<Source>, &'static str>;

impl Request<'_> {
    // Decodes each resource. The three signals number the fields of their envelopes alike.
    fn resources(&mut self, body: &[u8]) -> std::result::Result<(), DecodeError> {
        let mut fields = Fields(body);
        while let Some(tag) = fields.tag()? {
            if tag != export_trace_service_request::RESOURCE_SPANS {
                self.decoded.unknown_fields = true;
                fields.skip(tag)?;
                continue;
            }
            let resource = Envelope::read(fields.bytes()?)?;
            self.decoded.unknown_fields |= resource.unknown_fields;
            for scope in resource.fields.each(resource_spans::SCOPE_SPANS) {
                let scope = Envelope::read(scope?)?;
                self.decoded.unknown_fields |= scope.unknown_fields;
                self.records(&resource, &scope)?;
            }
        }
        Ok(())
    }

    fn records(
        &mut self,
        resource: &Envelope,
        scope: &Envelope,
    ) -> std::result::Result<(), DecodeError> {
        let mut records = scope.fields.each(scope_spans::SPANS).peekable();
        if records.peek().is_none() {
            return Ok(());
        }
        let origin = match self.source(resource, scope) {
            Ok(source) => Ok(source),
            Err(Rejection::Record(reason)) => {
                // Nothing is kept, but charging for the work stops a request that repeats it.
                self.stream_bytes += 16 * resource.header_bytes();
                self.account()?;
                Err(reason)
            }
            Err(Rejection::Request(error)) => return Err(error),
        };
        records.try_for_each(|record| match self.decoder.signal {
            Signal::Traces => self.record(&origin, record?, Self::span),
            Signal::Logs => self.record(&origin, record?, Self::log),
            Signal::Metrics => self.metric(&origin, record?),
        })
    }

    fn source(&mut self, resource: &Envelope, scope: &Envelope) -> Result<Arc<Source>> {
        let key = xxh3_128([resource.hash, scope.hash].map(u128::to_le_bytes).as_flattened());
        let generation = self.decoder.generation;
        if let Some(known) = self.decoder.sources.get_mut(&key) {
            self.values.repaired_strings += known.repaired_strings;
            if std::mem::replace(&mut known.generation, generation) != generation {
                self.stream_bytes += known.value.bytes();
            }
            return Ok(known.value.clone());
        }
        let mut values = Values::default();
        let source = Arc::new(source::decode(&mut values, resource, scope)?);
        self.check_size(source.stored_bytes)?;
        let repaired_strings = values.repaired_strings;
        self.values.repaired_strings += repaired_strings;
        self.stream_bytes += source.bytes();
        self.unaccounted_bytes += source.bytes();
        self.decoder.make_room(source.bytes());
        let known = Known { value: source.clone(), repaired_strings, generation, index: 0 };
        self.decoder.sources.insert(key, known);
        Ok(source)
    }

    /// Runs `decode`, which adds a row or else adds nothing, and notes a rejection.
    #[inline]
    fn record(
        &mut self,
        origin: &Origin,
        record: &[u8],
        decode: impl FnOnce(&mut Self, &Arc<Source>, &[u8]) -> Result<()>,
    ) -> std::result::Result<(), DecodeError> {
        self.key.clear();
        self.own.clear();
        self.values.start_record();
        let outcome = match origin {
            Ok(source) => self.check_size(record.len()).and_then(|()| decode(self, source, record)),
            Err(reason) => Err(Rejection::Record(reason)),
        };
        match outcome {
            Ok(()) => {}
            Err(Rejection::Record(reason)) => {
                *self.decoded.rejected.entry(reason).or_default() += 1
            }
            Err(Rejection::Request(error)) => return Err(error),
        }
        self.unaccounted_bytes += record.len() + 64;
        if self.unaccounted_bytes > ACCOUNTING_BYTES { self.account() } else { Ok(()) }
    }

    /// Rejects an oversized record. A database holds a value several times over to compress it.
    #[inline]
    fn check_size(&self, bytes: usize) -> Result<()> {
        const TOO_LARGE: &str = "it takes over 1/32 of --memory-limit; shorten it, or raise that";
        if bytes > self.decoder.record_bytes_max {
            Err(Rejection::Record(TOO_LARGE))
        } else {
            Ok(())
        }
    }

    /// Completes the batch with its streams, and with what the rules find in its rows.
    fn infer(&mut self) -> std::result::Result<(), DecodeError> {
        let Self { decoded: Decoded { batch, .. }, stream_bytes, reserve, .. } = self;
        batch.streams = Arc::new(std::mem::take(&mut self.streams));
        let column_bytes = batch.bytes();
        let mut admit = |stream: &Stream| {
            *stream_bytes += stream.bytes;
            reserve(column_bytes + *stream_bytes)
        };
        inference::apply(self.decoder.signal, batch, self.arrival, &mut admit)
            .map_err(|inference::NoRoom| DecodeError::NoRoom)
    }

    fn account(&mut self) -> std::result::Result<(), DecodeError> {
        self.unaccounted_bytes = 0;
        let granted = (self.reserve)(self.decoded.batch.bytes() + self.stream_bytes);
        if granted { Ok(()) } else { Err(DecodeError::NoRoom) }
    }

    /// Adds fixed-size fields to the stream's key.
    #[inline]
    fn key_numbers<const N: usize>(&mut self, numbers: [u32; N]) {
        self.key.extend_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
    }

    /// Adds a field to the stream's key. The key is read from its end, so the length follows.
    #[inline]
    fn key_bytes(&mut self, bytes: &[u8]) {
        self.key.extend_from_slice(bytes);
        self.key_numbers([bytes.len() as u32]);
    }

    /// Sends an attribute of a span or a log to the stream's key or to the row, and gives its key.
    #[inline]
    fn attribute<'w>(&mut self, pair: &'w [u8]) -> Result<&'w [u8]> {
        let (key, value) = values::split_pair(pair)?;
        if self.decoder.cardinality.is_own(key, value) {
            self.own.push(if self.own.is_empty() { '{' } else { ',' });
            self.values.write_pair(key, value, &mut self.own)?;
            self.key_bytes(key);
            self.key.push(0);
        } else {
            self.key_bytes(pair);
            self.key.push(1);
        }
        Ok(key)
    }

    #[inline]
    fn push_own_attributes(&mut self) {
        if !self.own.is_empty() {
            self.own.push('}');
        }
        self.decoded.batch.attributes.push(&self.own);
    }

    /// The index of the stream for the current key. `describe` is called only for a new one, whose
    /// attributes are then read from the fields of `record` that have `tag`.
    #[inline]
    fn stream(
        &mut self,
        source: &Arc<Source>,
        (record, tag): (&[u8], Tag),
        describe: impl FnOnce(&mut Values) -> Result<Descriptor>,
    ) -> Result<u32> {
        self.key.extend_from_slice(&source.identity.to_le_bytes());
        let key = xxh3_128(&self.key);
        let generation = self.decoder.generation;
        let Some((_, known)) = self.decoder.streams.find(&key) else {
            let mut values = Values::default();
            let descriptor = describe(&mut values)?;
            return self.new_stream(key, source, descriptor, (record, tag), values);
        };
        self.values.repaired_strings += known.repaired_strings;
        if known.generation != generation {
            (known.generation, known.index) = (generation, self.streams.len() as u32);
            self.stream_bytes += known.value.bytes;
            self.streams.push(known.value.clone());
        }
        Ok(known.index)
    }

    #[cold]
    fn new_stream(
        &mut self,
        key: u128,
        source: &Arc<Source>,
        descriptor: Descriptor,
        (record, tag): (&[u8], Tag),
        mut values: Values,
    ) -> Result<u32> {
        let Decoder { signal, cardinality, templates, generation, .. } = self.decoder;
        let (signal, generation) = (*signal, *generation);
        let pairs = Fields(record).each(tag);
        let attributes: Attributes = match signal {
            // All of a point's attributes identify its series.
            Signal::Metrics => values.attributes(pairs)?,
            _ => cardinality.shared_attributes((source, &descriptor), pairs, &mut values)?,
        };
        let template = Template::from(descriptor);
        let template = templates.entry(xxh3_128(template.stored.as_bytes())).or_insert(template);
        // The copy has no spare capacity.
        let value = Stream::shared(signal, (source, &template.stored, &attributes.0), || {
            Stream::new(signal, source.clone(), template, attributes.clone())
        });
        // Charge the cache first, as the stream's template is kept even if the stream is refused.
        self.decoder.make_room(value.bytes);
        self.check_size(value.bytes)?;
        let (index, repaired_strings) = (self.streams.len() as u32, values.repaired_strings);
        self.values.repaired_strings += repaired_strings;
        self.stream_bytes += value.bytes;
        self.unaccounted_bytes += value.bytes;
        self.streams.push(value.clone());
        self.decoder.streams.insert(key, Known { value, repaired_strings, generation, index });
        Ok(index)
    }
}

/// A record's own time, which must fit the `time` column and lie inside some range.
#[inline]
fn row_time(time: u64) -> Result<Nanos> {
    match Nanos::try_from(time) {
        Ok(time) if time < Nanos::MAX => Ok(time),
        _ => Err(Rejection::Record("the time is after the year 2262; send nanoseconds since 1970")),
    }
}
