//! Tracks cardinality, to learn which attributes belong in the stream and which in the row.
//!
//! Every attribute of a span or log starts in the stream. When one operation shows too many
//! combinations, its key with the most values moves to the rows, for as long as the decoder lives.
//! An operation is a service's spans or events of one name, or its other logs.
//! The choice affects size and speed, never an answer.

use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Result;
use super::values::{Values, Wire, split_pair};
use crate::model::rules::requests;
use crate::model::{Attributes, Descriptor, Source};
use crate::otlp::DecodeError;

/// The most attribute combinations of one operation. More would let a user id fill the dictionary
/// for longer; fewer would push out keys that repeat.
const COMBINATIONS_MAX: usize = 128;
/// The longest value kept in a stream. Longer ones seldom repeat, and would be hashed on every row.
const SHARED_VALUE_BYTES_MAX: usize = 256;
const OWN_KEYS_BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct CardinalityTracker {
    own_keys: HashSet<Box<[u8]>>,
    own_keys_bytes: usize,
    operations: HashMap<u64, Evidence>,
    evidence_bytes: usize,
}

/// The distinct attribute combinations, and each key's distinct values, of one operation, as
/// hashes.
#[derive(Default)]
struct Evidence {
    combinations: HashSet<u64>,
    values: HashMap<Box<[u8]>, HashSet<u64>>,
}

fn is_stream_key(key: &[u8]) -> bool {
    static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| requests::stream_keys().collect());
    KEYS.iter().any(|pinned| pinned.as_bytes() == key)
}

impl CardinalityTracker {
    /// Whether an attribute goes in the row. An empty value does, as streams mark gaps with it.
    #[inline]
    pub fn is_own(&self, key: &[u8], value: &[u8]) -> bool {
        matches!(Wire::read(value), Ok(Wire::Empty) | Err(_))
            || self.own_keys.contains(key)
            || value.len() > SHARED_VALUE_BYTES_MAX && !is_stream_key(key)
    }

    /// Decodes the attributes of a new stream, and counts them towards its operation's cardinality.
    pub fn shared_attributes<'a>(
        &mut self,
        (source, descriptor): (&Source, &Descriptor),
        pairs: impl Iterator<Item = std::result::Result<&'a [u8], DecodeError>>,
        values: &mut Values,
    ) -> Result<Attributes> {
        let mut shared = Vec::new();
        let attributes = values.attributes_from(pairs.map(|pair| {
            let (key, value) = split_pair(pair?)?;
            if self.is_own(key, value) {
                return Ok((key, &[][..]));
            }
            shared.push((key, value));
            Ok((key, value))
        }))?;
        let service = xxh3_64(source.service.as_bytes());
        self.observe(xxh3_64_with_seed(descriptor.name.as_bytes(), service), &attributes, &shared);
        Ok(attributes)
    }

    fn observe(&mut self, operation: u64, attributes: &Attributes, shared: &[(&[u8], &[u8])]) {
        let evidence = self.operations.entry(operation).or_default();
        if !evidence.combinations.insert(xxh3_64(attributes.0.as_bytes())) {
            return;
        }
        self.evidence_bytes += size_of::<Evidence>();
        for (key, value) in shared.iter().filter(|(key, _)| !is_stream_key(key)) {
            let values = evidence.values.entry((*key).into()).or_default();
            self.evidence_bytes += if values.is_empty() { key.len() + 128 } else { 16 };
            values.insert(xxh3_64(value));
        }
        if evidence.combinations.len() <= COMBINATIONS_MAX {
            return;
        }
        let keys = std::mem::take(evidence).values.into_iter();
        let most_varied = keys.map(|(key, values)| (values.len(), key)).max();
        if let Some((2.., key)) = most_varied {
            self.own_keys_bytes += key.len() + 32;
            self.own_keys.insert(key);
        }
        if self.own_keys_bytes > OWN_KEYS_BYTES_MAX {
            (self.own_keys, self.own_keys_bytes) = Default::default();
        }
    }

    pub fn bytes(&self) -> usize {
        self.evidence_bytes
    }

    pub fn forget_evidence(&mut self) {
        (self.operations, self.evidence_bytes) = Default::default();
    }
}
