//! Streams: the data that many rows have in common, stored once.
//!
//! A row is its own few columns plus a stream: its resource and scope, its operation, severity or
//! metric, and the attributes that repeat. Most filters and groupings look at the stream alone, so
//! they are worked out once per stream, not once per row.
//!
//! The JSON of these structs is stored. So are group keys, errors and series, in rollups and the
//! index, so changing one of the [rules](super::rules) means deriving those again.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_128;

use super::attribute::{self, List};
use super::details::{self, Double, sparse};
use super::rules::requests::{self, Naming};
use super::rules::series_labels::SourceLabels;
use super::rules::{log_fields, sampling, severity, verbatim};
use super::value::Pairs;
use super::{Attributes, Signal, Value, is_default};

pub const SERVICE_KEY: &str = "service.name";
pub const UNKNOWN_SERVICE: &str = "unknown_service";

/// The flag of a point that marks the end of its series.
pub const NO_RECORDED_VALUE: u32 = 1;

sparse! {
    /// The parts of a source other than its resource's attributes.
    pub struct Scope {
        pub name: String,
        pub version: String,
        pub attributes: Attributes,
        pub dropped_attributes: u32,
        pub schema_url: String,
        pub resource: ResourceDetails,
    }

    pub struct ResourceDetails {
        pub dropped_attributes: u32,
        pub entities: Vec<Entity>,
        pub schema_url: String,
    }

    pub struct Entity {
        pub kind: String,
        pub id_keys: Vec<String>,
        pub description_keys: Vec<String>,
        pub schema_url: String,
    }

    /// A stream without its source and attributes. Only its own signal's part is filled.
    pub struct Descriptor {
        /// The span's, the metric's, or the log's event name.
        pub name: String,
        pub flags: u32,
        pub has_exception: bool,
        pub span: SpanDescriptor,
        pub log: LogDescriptor,
        pub metric: MetricDescriptor,
        pub inferred: Inferred,
    }

    /// What [inference](super::rules::inference) has found in each of a stream's rows.
    #[derive(Eq, Hash)]
    pub struct Inferred {
        /// The masked path that names a request's endpoint.
        pub path: String,
        /// Whether a status code in the row says that the span failed.
        pub failed: bool,
        /// The span's sampling threshold.
        pub threshold: u64,
        /// The severity of a log that was sent with none.
        pub severity: u8,
        /// Whether the log's body is a map or a JSON object.
        pub fields: bool,
        /// Whether each id in the log's columns comes from a field.
        pub trace_id: bool,
        pub span_id: bool,
    }

    pub struct SpanDescriptor {
        pub kind: i32,
        pub status: i32,
        pub root: bool,
    }

    pub struct LogDescriptor {
        pub severity_number: i32,
        pub severity_text: String,
        pub body: BodyKind,
        /// Whether a time was sent. If not, the row has the observed time, or else the arrival.
        pub has_time: bool,
        pub has_observed_time: bool,
    }

    pub struct MetricDescriptor {
        pub kind: MetricKind,
        pub unit: String,
        pub description: String,
        pub metadata: Attributes,
        pub temporality: i32,
        pub monotonic: bool,
        pub number: NumberKind,
        pub bounds: Vec<Double>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BodyKind {
    #[default]
    Text,
    /// Any other value, in the stored form.
    Value,
    Empty,
    Absent,
}

// A metric's type. Its number is in series ids and rollups, and a descriptor omits the default.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum MetricKind {
    ExponentialHistogram = 0,
    #[default]
    Gauge = 1,
    Histogram = 2,
    Sum = 3,
    Summary = 4,
}

impl MetricKind {
    /// Whether a point describes many observations. Its `value` is then their count.
    pub fn is_distribution(self) -> bool {
        !matches!(self, Self::Gauge | Self::Sum)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NumberKind {
    #[default]
    Absent,
    Double,
    Int,
}

/// How a series' points relate to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulation {
    Delta,
    Monotonic,
    UpAndDown,
    Gauge,
}

impl Descriptor {
    /// Whether the points carry values, rather than marking the end of a series.
    pub fn is_recorded(&self) -> bool {
        self.flags & NO_RECORDED_VALUE == 0
    }

    pub fn accumulation(&self) -> Accumulation {
        const DELTA: i32 = 1;
        match self.metric.kind {
            MetricKind::Gauge => Accumulation::Gauge,
            _ if self.metric.temporality == DELTA => Accumulation::Delta,
            MetricKind::Sum if !self.metric.monotonic => Accumulation::UpAndDown,
            _ => Accumulation::Monotonic,
        }
    }
}

/// A resource and a scope.
#[derive(Debug)]
pub struct Source {
    pub resource: Attributes,
    pub resource_pairs: Pairs,
    pub scope: Scope,
    pub service: Arc<str>,
    /// Whether its labels are shown [as they were sent](verbatim).
    pub is_verbatim: bool,
    /// A hash that tells sources apart as they were sent.
    pub identity: u128,
    pub stored_bytes: usize,
    /// The hash of the resource alone, which all the scopes of one process share.
    pub sender: i64,
    /// The hash that the source contributes to the id of a series.
    canonical: u128,
    labels: OnceLock<SourceLabels>,
}

impl Source {
    pub fn new(resource: Attributes, scope: Scope) -> Self {
        let resource_pairs = resource.parse();
        let service = resource_pairs.get(SERVICE_KEY).map(Value::to_text).unwrap_or_default();
        let service = if service.is_empty() { UNKNOWN_SERVICE.into() } else { service.into() };
        let stored_scope = details::to_stored(&scope);
        let identity = Self::identity_of(&resource.0, &stored_scope);
        let stored_bytes = resource.0.len() + stored_scope.len();
        let resource_hash = hash_canonical(&resource_pairs);
        let canonical = hash(&[
            &resource_hash,
            scope.name.as_bytes(),
            scope.version.as_bytes(),
            &hash_canonical(&scope.attributes.parse()),
        ]);
        let (sender, labels) = (i128::from_le_bytes(resource_hash) as i64, OnceLock::new());
        Self {
            is_verbatim: verbatim::is_mark(&scope.attributes),
            resource,
            resource_pairs,
            scope,
            service,
            identity,
            stored_bytes,
            sender,
            canonical,
            labels,
        }
    }

    /// The identity of the source that has this resource and this scope, as they are stored.
    pub(super) fn identity_of(resource: &str, scope: &str) -> u128 {
        hash(&[resource.as_bytes(), scope.as_bytes()])
    }

    /// The labels that the source gives its series.
    pub fn labels(&self) -> &SourceLabels {
        let Self { resource_pairs, scope, .. } = self;
        self.labels.get_or_init(|| match self.is_verbatim {
            true => SourceLabels::verbatim(resource_pairs),
            false => SourceLabels::new(resource_pairs, &scope.name, &scope.version),
        })
    }

    /// The id of this source's series of a metric, given the [hash](hash_canonical) of its attributes.
    pub(super) fn series_id(
        &self,
        Descriptor { name, metric, .. }: &Descriptor,
        attributes: &[u8; 16],
    ) -> u64 {
        hash(&[
            &self.canonical.to_le_bytes(),
            name.as_bytes(),
            metric.unit.as_bytes(),
            &[metric.kind as u8, metric.temporality as u8, metric.monotonic.into()],
            attributes,
        ]) as u64
    }

    /// The source's approximate size in memory.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.stored_bytes + 64 * self.resource_pairs.0.len()
    }
}

/// The derived values that pages filter and group by. Rollups store them in this order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupKey {
    pub service: Arc<str>,
    /// The endpoint's or the metric's name. Empty for other spans, and for logs.
    pub name: Arc<str>,
    pub endpoint: bool,
    pub severity: u8,
    pub metric_kind: MetricKind,
}

/// A descriptor that streams are made from. They share it, as a metric's many series have only a few.
pub struct Template {
    descriptor: Arc<Descriptor>,
    name: Arc<str>,
    pub stored: String,
}

impl From<Descriptor> for Template {
    fn from(descriptor: Descriptor) -> Self {
        Self::sharing(&Arc::new(descriptor))
    }
}

impl Template {
    pub(super) fn sharing(descriptor: &Arc<Descriptor>) -> Self {
        Self { stored: details::to_stored(&**descriptor), ..Self::unstored(descriptor) }
    }

    /// A template for a stream that is only looked at, and whose identity therefore means nothing.
    pub(super) fn unstored(descriptor: &Arc<Descriptor>) -> Self {
        let name = descriptor.name.as_str().into();
        Self { descriptor: descriptor.clone(), name, stored: String::new() }
    }
}

/// What a stream's attributes leave for inference to find in each row.
#[derive(Clone, Copy, Debug, Default)]
pub struct ToInfer {
    pub path: bool,
    pub failure: bool,
    pub severity: bool,
    pub trace_id: bool,
}

#[derive(Debug)]
pub struct Stream {
    pub source: Arc<Source>,
    pub descriptor: Arc<Descriptor>,
    /// Every attribute's key, in order. A `null` stands for the next of the row's own attributes.
    pub attributes: Attributes,
    pub key: GroupKey,
    /// Whether the stream's spans failed.
    pub error: bool,
    /// How many requests each of the stream's spans stands for.
    pub weight: f64,
    pub to_infer: ToInfer,
    /// Whether the key of one of a log's own attributes comes again, so that its value does not count.
    pub repeats_a_gap: bool,
    /// The id of the points' series, or 0. Streams that differ only in metadata have the same one.
    pub series: u64,
    /// A hash that tells streams apart as they were sent.
    pub identity: u128,
    /// A hash of all of the stream but its source. Points have none.
    pub shape: u128,
    /// The stream's approximate size in memory, if it shares nothing but its source.
    pub bytes: usize,
}

impl Stream {
    const FIXED_BYTES: usize = size_of::<Self>() + size_of::<Descriptor>();

    pub fn new(
        signal: Signal,
        source: Arc<Source>,
        Template { descriptor, name, stored }: &Template,
        attributes: Attributes,
    ) -> Self {
        let mut stream = Self {
            identity: Self::identity_of(&source, stored, &attributes.0),
            shape: match signal {
                Signal::Metrics => 0,
                _ => hash(&[stored.as_bytes(), attributes.0.as_bytes()]),
            },
            bytes: Self::FIXED_BYTES + stored.len() + attributes.0.len(),
            key: GroupKey { service: source.service.clone(), ..GroupKey::default() },
            error: false,
            weight: 1.0,
            to_infer: ToInfer::default(),
            repeats_a_gap: false,
            series: 0,
            source,
            descriptor: descriptor.clone(),
            attributes,
        };
        match signal {
            Signal::Traces => stream.derive_for_spans(),
            Signal::Logs => stream.derive_for_logs(),
            Signal::Metrics => stream.derive_for_points(name),
        }
        stream
    }

    /// The approximate size of the stream's row in a partition.
    pub fn stored_bytes(&self) -> usize {
        self.bytes - Self::FIXED_BYTES
    }

    /// The identity of the stream that has this descriptor and these attributes, as they are stored.
    pub(super) fn identity_of(source: &Source, descriptor: &str, attributes: &str) -> u128 {
        hash(&[&source.identity.to_le_bytes(), descriptor.as_bytes(), attributes.as_bytes()])
    }

    fn derive_for_spans(&mut self) {
        let (descriptor, shared) = (&*self.descriptor, &*self.attributes.0);
        let Descriptor { name, inferred, .. } = descriptor;
        self.error = inferred.failed || requests::has_failed(descriptor, List::Whole(shared));
        self.to_infer.failure = shared.contains("rpc.")
            && requests::RPC_STATUSES.iter().any(|key| attribute::is_gap(shared, key));
        self.weight = sampling::weight(inferred.threshold);
        self.key.endpoint = requests::is_request(descriptor);
        if self.key.endpoint {
            let naming = requests::naming(name, List::Whole(shared));
            self.to_infer.path = matches!(naming, Naming::ByPath { .. });
            self.key.name = match naming {
                Naming::Named(name) => name.into(),
                Naming::ByPath { .. } if inferred.path.is_empty() => name.as_str().into(),
                Naming::ByPath { method } => format!("{method} {}", inferred.path).into(),
            };
        }
    }

    fn derive_for_logs(&mut self) {
        let sent = match severity::as_sent(&self.descriptor.log) {
            0 if self.source.is_verbatim => severity::of_labels(&self.source.resource_pairs),
            sent => sent,
        };
        self.repeats_a_gap = attribute::repeats_a_gap(&self.attributes.0);
        self.to_infer.severity = sent == 0;
        self.to_infer.trace_id = log_fields::may_name_a_trace(&self.attributes.0);
        self.key.severity = if sent == 0 { self.descriptor.inferred.severity } else { sent };
    }

    fn derive_for_points(&mut self, name: &Arc<str>) {
        self.key.name = name.clone();
        self.key.metric_kind = self.descriptor.metric.kind;
        self.series =
            self.source.series_id(&self.descriptor, &hash_canonical(&self.attributes.parse()));
    }

    /// The id of the stream's series if it has points, or else of its source.
    pub fn lineage(&self) -> u64 {
        if self.series == 0 { self.source.identity as u64 } else { self.series }
    }

    /// The attributes of a row, or with `None` as much of them as the stream knows.
    pub fn list<'a>(&'a self, own: Option<&'a str>) -> List<'a> {
        // A point has no attributes in its row, so there a `null` is the empty value.
        let shared = &self.attributes.0;
        if self.series == 0 { List::Split { shared, own } } else { List::Whole(shared) }
    }

    /// A row's attributes as they were sent, given the row's own.
    pub fn attributes_with(&self, own: &str) -> Pairs {
        let mut pairs = self.attributes.parse();
        let gaps = pairs.0.iter_mut().filter(|(_, value)| *value == Value::Empty);
        gaps.zip(Pairs::parse(own).0).for_each(|(gap, pair)| *gap = pair);
        pairs
    }
}

/// Hashes `parts`. Points are stored in the order of their series' ids, so this is part of the format.
fn hash(parts: &[&[u8]]) -> u128 {
    let mut joined = Vec::with_capacity(parts.iter().map(|part| 8 + part.len()).sum());
    for part in parts {
        joined.extend((part.len() as u64).to_le_bytes());
        joined.extend_from_slice(part);
    }
    xxh3_128(&joined)
}

/// Hashes attributes, whatever their order.
pub(super) fn hash_canonical(pairs: &Pairs) -> [u8; 16] {
    let mut canonical = Vec::new();
    for (key, value) in pairs.canonical() {
        let kind: u8 = match value {
            Value::Text(_) => 0,
            Value::Int(_) => 1,
            Value::Double(_) => 2,
            Value::Bytes(_) => 3,
            _ => 4,
        };
        let pair = hash(&[key.as_bytes(), &[kind], value.to_text().as_bytes()]);
        canonical.extend(pair.to_le_bytes());
    }
    hash(&[&canonical]).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_id_is_pinned_and_ignores_order_and_repeats() {
        let series = |attributes: &str| {
            let source =
                Source::new(Attributes(r#"{"service.name":"a"}"#.into()), Scope::default());
            let descriptor = Descriptor { name: "m".into(), ..Descriptor::default() };
            Stream::new(
                Signal::Metrics,
                source.into(),
                &descriptor.into(),
                Attributes(attributes.into()),
            )
            .series
        };
        assert_eq!(
            [r#"{"a":1,"b":"x"}"#, r#"{"b":2,"a":1,"b":"x"}"#].map(series),
            [8_097_749_447_065_747_736; 2]
        );
    }
}
