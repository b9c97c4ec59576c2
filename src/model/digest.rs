//! Hashes what a query reads of a source and of a shape. Streams that agree in both hashes give it
//! the same answers, so it need look at only one of them.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use memchr::memmem::Finder;
use xxhash_rust::xxh3::xxh3_64;

use super::attribute::GAP;
use super::{
    Attributes, Computed, Descriptor, Field, FieldValue, Filter, Level, Record, Signal, Source,
    Stream, Template, Value, details, json,
};

/// Collects bytes, and hashes them at the end.
pub struct Digest(Vec<u8>);

impl Default for Digest {
    fn default() -> Self {
        Self(Vec::with_capacity(256))
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxh3_64(&self.0)
    }
}

/// What a query reads of its streams.
pub struct Dependencies {
    signal: Signal,
    fields: Vec<Field>,
    /// A quote and the first word of each attribute that a field names.
    starts: Vec<Finder<'static>>,
    /// Whether the filter has an opaque predicate, and whether one reads the whole source.
    is_opaque: bool,
    reads_sources: bool,
}

impl Dependencies {
    pub fn of(signal: Signal, filter: &Filter, fields: &[Field]) -> Self {
        let mut all = Self {
            signal,
            fields: fields.into(),
            starts: Vec::new(),
            is_opaque: false,
            reads_sources: false,
        };
        for leaf in filter.leaves() {
            match leaf {
                Filter::Compare(field, _) if !all.fields.contains(field) => {
                    all.fields.push(field.clone());
                }
                Filter::Opaque(predicate) => {
                    all.is_opaque = true;
                    all.reads_sources |= predicate.reads_sources();
                }
                _ => {}
            }
        }
        let names = all.fields.iter().filter_map(Field::row_attribute).flat_map(|key| key.names());
        let words = BTreeSet::from_iter(names.filter_map(|name| name.split('.').next()));
        all.starts = words.iter().map(|it| Finder::new(&format!("\"{it}")).into_owned()).collect();
        all
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn of_source(&self, source: &Arc<Source>) -> u64 {
        static BLANK: LazyLock<Template> = LazyLock::new(|| Descriptor::default().into());
        let blank = Stream::new(Signal::Logs, source.clone(), &BLANK, Attributes::default());
        let digest = &mut Digest::default();
        self.is_opaque.then_some(&source.service).hash(digest);
        self.reads_sources.then_some(source.identity).hash(digest);
        for field in &self.fields {
            match field {
                Field::Computed(Computed(own)) if own.reads_intrinsics() => {
                    source.identity.hash(digest);
                }
                Field::Computed(Computed(own)) => {
                    hash_members(&source.resource, |key| own.reads_key(key), digest);
                }
                _ => hash_values(field, &blank, digest),
            }
        }
        digest.finish()
    }

    pub fn of_shape(&self, shape: &Stream) -> u64 {
        let (digest, Stream { descriptor, attributes, .. }) = (&mut Digest::default(), shape);
        let bodies = (descriptor.log.body as u8, descriptor.inferred.fields);
        (shape.error, shape.weight.to_bits(), bodies).hash(digest);
        self.is_opaque.then_some(shape.shape).hash(digest);
        let is_flat = self.hash_flat_members(&attributes.0, digest);
        for field in &self.fields {
            match (field, field.row_attribute()) {
                (_, Some(_)) if is_flat => {}
                (_, Some(key)) => hash_members(attributes, |own| key.may_be_under(own), digest),
                (Field::Computed(Computed(own)), _) => {
                    own.reads_intrinsics().then(|| details::to_stored(&**descriptor)).hash(digest);
                    hash_members(attributes, |key| own.reads_key(key), digest);
                    // A row's pairs fill the gaps in order, so the other gaps matter too.
                    let gaps = || json::members(&attributes.0).filter(|(_, value)| *value == GAP);
                    if gaps().any(|(key, _)| own.reads_key(&key)) {
                        Vec::from_iter(gaps()).hash(digest);
                    }
                }
                (Field::Searched, _) => attributes.0.hash(digest),
                _ if field.level(self.signal) == Level::Stream => hash_values(field, shape, digest),
                _ => {}
            }
        }
        digest.finish()
    }

    /// Hashes the named attributes without walking the list, which takes ten times as long. It gives
    /// `false` for a list with an escape, a map or an array, where a key's text may mean something else.
    fn hash_flat_members(&self, list: &str, digest: &mut Digest) -> bool {
        static NESTINGS: LazyLock<[Finder; 3]> =
            LazyLock::new(|| ["\\", "\":{", "\":["].map(Finder::new));
        if self.starts.is_empty() || NESTINGS.iter().any(|it| it.find(list.as_bytes()).is_some()) {
            return false;
        }
        for start in self.starts.iter().flat_map(|it| it.find_iter(list.as_bytes())) {
            let Some((key, rest)) = list[start + 1..].split_once('"') else { continue };
            let mut named = self.fields.iter().filter_map(Field::row_attribute);
            if let Some(value) =
                rest.strip_prefix(':').filter(|_| named.any(|it| it.may_be_under(key)))
            {
                let end = json::quoted_length(value).filter(|_| value.starts_with('"'));
                (key, &value[..end.or_else(|| value.find([',', '}'])).unwrap_or(0)]).hash(digest);
            }
        }
        true
    }
}

fn hash_members(list: &Attributes, is_read: impl Fn(&str) -> bool, digest: &mut Digest) {
    Vec::from_iter(json::members(&list.0).filter(|(key, _)| is_read(key))).hash(digest);
}

fn hash_values(field: &Field, stream: &Stream, digest: &mut Digest) {
    field.any(Record::of_stream(stream), &mut |value| {
        match value {
            FieldValue::Text(text) => (0_u8, text).hash(digest),
            FieldValue::Other(Value::Int(int)) => (1_u8, int).hash(digest),
            // The debug form shows the value's type too.
            FieldValue::Other(other) => (2_u8, format!("{other:?}")).hash(digest),
        }
        false
    });
    digest.write_u8(u8::MAX);
    // A name is grouped by with whether it is an endpoint's.
    (*field == Field::Name && stream.key.endpoint).hash(digest);
}
