//! The fields that a query can filter or group by, and how each is read from a record.

use std::borrow::Cow;

use super::attribute::{self, AttributeKey, List};
use super::details::{self, Event, Hex, SpanDetails};
use super::rules::synonyms::SCOPE_KEYS;
use super::text::without_colours;
use super::{
    Attributes, Batch, Computed, GroupKey, Locus, Nanos, SERVICE_KEY, SpanId, Stream, Value,
};
use super::{json, logfmt, searched, template};

/// The values of [`Field::SpanStatus`] and [`Field::SpanKind`], by their numbers in OTLP.
pub const SPAN_STATUSES: [&str; 3] = ["unset", "ok", "error"];
pub const SPAN_KINDS: [&str; 6] =
    ["unspecified", "internal", "server", "client", "producer", "consumer"];

/// An intrinsic or an attribute. A field may be used only with the signals that have it.
///
/// A field of events or links has a value for each of them. Ids are lower-case hexadecimal text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Service,
    /// The endpoint's or the metric's name. Grouping by it also keeps kinds of metric apart, and
    /// endpoints from other spans.
    Name,
    IsEndpoint,
    Severity,
    ScopeName,
    ScopeVersion,
    SpanName,
    SpanStatus,
    SpanKind,
    IsError,
    /// Whether a point has a value, rather than marking the end of its series.
    IsRecorded,
    Duration,
    /// When a span ended.
    End,
    TraceId,
    SpanId,
    ParentId,
    Body,
    /// The bytes of the body.
    BodyLength,
    /// The body's [pattern](template::pattern).
    Pattern,
    /// Each of the texts that a search of logs [looks in](searched).
    Searched,
    /// The values that follow a key and `=` in a body.
    PairInBody(String),
    StatusMessage,
    EventName,
    /// The time from a span's start to its event.
    EventTime,
    LinkTraceId,
    LinkSpanId,
    /// The fingerprint of a group of exceptions. Set only while exceptions are being counted.
    Fingerprint,
    RootName,
    RootService,
    TraceDuration,
    Attribute(Owner, AttributeKey),
    Computed(Computed),
}

/// Whose attributes a [`Field::Attribute`] looks in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Record,
    Resource,
    /// Both the record and its resource, in that order.
    RecordAndResource,
    /// The record, a log's JSON body, the resource, and for its name the scope, in that order.
    Anyone,
    /// All that [`Self::Anyone`] looks in but the body.
    AnyoneButBody,
    /// The record if it has the key, and otherwise its resource, which always names a service.
    RecordElseResource,
    Event,
    Link,
    Scope,
}

/// One value of a field, borrowed so that reading it need not allocate.
#[derive(Clone, Copy)]
pub enum FieldValue<'a> {
    Text(&'a str),
    /// Any other value. Never [`Value::Text`].
    Other(&'a Value),
}

/// As much as is known of a span, log or point. A rollup knows only its group key.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub key: &'a GroupKey,
    pub stream: Option<&'a Stream>,
    pub row: Option<(&'a Batch, usize)>,
    pub trace: Option<&'a TraceOutline<'a>>,
}

/// The trace-level fields, which are derived from all of a trace's spans.
pub struct TraceOutline<'a> {
    pub root: Option<&'a Stream>,
    pub start: Nanos,
    pub duration: Nanos,
}

pub type Visitor<'a> = &'a mut dyn FnMut(FieldValue) -> bool;

impl<'a> Record<'a> {
    pub fn of_key(key: &'a GroupKey) -> Self {
        Self { key, stream: None, row: None, trace: None }
    }

    pub fn of_stream(stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..Self::of_key(&stream.key) }
    }

    pub fn of_row(batch: &'a Batch, row: usize) -> Self {
        Self { row: Some((batch, row)), ..Self::of_stream(batch.stream_of(row)) }
    }

    /// The keys of `owner`'s attributes, with any repeats, as far as the record is known. The members
    /// of a map are listed by their paths.
    pub fn attribute_keys(self, owner: Owner) -> Vec<String> {
        let Some(stream) = self.stream else { return Vec::new() };
        let mut keys = Vec::new();
        let mut add = |list: &str| {
            attribute::walk_object(list, &mut |path, _| {
                keys.extend(keys.last().is_none_or(|last| last != path).then(|| path.to_owned()));
            });
        };
        let details = || self.span_details().unwrap_or_default();
        let own = || [&stream.attributes.0, self.own_attributes().unwrap_or_default()];
        let resource = &*stream.source.resource.0;
        match owner {
            Owner::Record => own().into_iter().for_each(add),
            Owner::Resource => add(resource),
            Owner::RecordAndResource | Owner::RecordElseResource | Owner::AnyoneButBody => {
                own().into_iter().chain([resource]).for_each(add);
            }
            Owner::Anyone => own().into_iter().chain(self.fields()).chain([resource]).for_each(add),
            Owner::Event => details().events.iter().for_each(|it| add(&it.attributes.0)),
            Owner::Link => details().links.iter().for_each(|it| add(&it.attributes.0)),
            Owner::Scope => add(&stream.source.scope.attributes.0),
        }
        keys
    }

    fn own_attributes(self) -> Option<&'a str> {
        self.row.map(|(batch, row)| batch.own_attributes(row))
    }

    /// A log's body if it has fields, or else the empty text. `None` means that the row is needed.
    fn fields(self) -> Option<&'a str> {
        match self.stream?.descriptor.inferred.fields {
            true => self.row.map(|(batch, row)| batch.body.get(row)),
            false => Some(""),
        }
    }

    fn span_details(self) -> Option<SpanDetails> {
        self.row.map(|(batch, row)| details::parse(batch.details.get(row)))
    }
}

impl Field {
    pub fn attribute(owner: Owner, key: &str) -> Self {
        Self::Attribute(owner, AttributeKey::new(key))
    }

    /// The key of an attribute whose value a stream may leave to its rows.
    pub(super) fn row_attribute(&self) -> Option<&AttributeKey> {
        use Owner::*;
        match self {
            Self::Attribute(
                Record | RecordAndResource | RecordElseResource | Anyone | AnyoneButBody,
                key,
            ) => Some(key),
            _ => None,
        }
    }

    /// The field's values, as far as `record` is known.
    pub fn values(&self, record: Record) -> Vec<Value> {
        let mut values = Vec::new();
        self.any(record, &mut |value| {
            values.push(match value {
                FieldValue::Text(text) => Value::Text(text.into()),
                FieldValue::Other(value) => value.clone(),
            });
            false
        });
        values
    }

    /// Whether `visit` accepts one of the field's values, or `None` if more of `record` is needed.
    pub(super) fn any(&self, record: Record, visit: Visitor) -> Option<bool> {
        use FieldValue::{Other, Text};
        let Record { key, stream, row, trace } = record;
        let word =
            |words: &[&'static str], code: i32| *words.get(code as usize).unwrap_or(&words[0]);
        let mut visit_id = |id: Option<String>| id.is_some_and(|id| visit(Text(&id)));
        let (details, hex) = (|| record.span_details(), |id: &Hex| Some(hex::encode(&id.0)));
        Some(match self {
            Self::Service => visit(Text(&key.service)),
            Self::Name => visit(Text(&key.name)),
            Self::IsEndpoint => visit(Other(&Value::Bool(key.endpoint))),
            Self::Severity => visit(Other(&Value::Int(key.severity.into()))),
            Self::ScopeName => visit(Text(&stream?.source.scope.name)),
            Self::ScopeVersion => visit(Text(&stream?.source.scope.version)),
            Self::SpanName => visit(Text(&stream?.descriptor.name)),
            Self::SpanStatus => visit(Text(word(&SPAN_STATUSES, stream?.descriptor.span.status))),
            Self::SpanKind => visit(Text(word(&SPAN_KINDS, stream?.descriptor.span.kind))),
            Self::IsError => visit(Other(&Value::Bool(stream?.error))),
            Self::IsRecorded => visit(Other(&Value::Bool(stream?.descriptor.is_recorded()))),
            Self::Duration => visit(Other(&Value::Int(row?.0.elapsed(row?.1)))),
            Self::End => visit(Other(&Value::Int(row?.0.end(row?.1)))),
            Self::Searched => {
                let visit = &mut |text: &str| visit(Text(text));
                searched::any_value(&stream?.attributes.0, visit)
                    || searched::any_in_row(row?.0, row?.1, visit)
            }
            Self::PairInBody(key) => {
                let body = row?.0.body_text(row?.1);
                logfmt::values_anywhere(&without_colours(&body), key).any(|it| visit(Text(&it)))
            }
            Self::Body => visit(Text(&row?.0.body_text(row?.1))),
            Self::BodyLength => visit(Other(&Value::Int(row?.0.body_text(row?.1).len() as i64))),
            Self::Pattern => visit(Text(&template::pattern(row?.0.body.get(row?.1)))),
            Self::TraceId => visit_id(row?.0.trace_id[row?.1].to_hex()),
            Self::SpanId => visit_id(SpanId(row?.0.span_id[row?.1]).to_hex()),
            Self::ParentId => visit_id(SpanId(row?.0.parent_id[row?.1]).to_hex()),
            Self::StatusMessage => visit(Text(&details()?.status_message)),
            Self::EventName => details()?.events.iter().any(|event| visit(Text(&event.name))),
            Self::EventTime => {
                let start = row?.0.time[row?.1];
                let since = |event: &Event| Value::Int((event.time as i64).wrapping_sub(start));
                details()?.events.iter().any(|event| visit(Other(&since(event))))
            }
            Self::LinkTraceId => details()?.links.iter().any(|link| visit_id(hex(&link.trace_id))),
            Self::LinkSpanId => details()?.links.iter().any(|link| visit_id(hex(&link.span_id))),
            Self::Fingerprint => return None,
            Self::RootName => trace?.root.is_some_and(|root| visit(Text(&root.descriptor.name))),
            Self::RootService => trace?.root.is_some_and(|root| visit(Text(&root.key.service))),
            Self::TraceDuration => visit(Other(&Value::Int(trace?.duration))),
            Self::Attribute(owner, key) => return owner.any(key, record, visit),
            Self::Computed(Computed(own)) => visit(Text(&match row {
                Some((batch, row)) => own.of_row(batch, row),
                None => own.of_stream(stream.filter(|it| own.locate(it) == Locus::Stream)?),
            })),
        })
    }
}

impl Owner {
    fn any(self, key: &AttributeKey, record: Record, visit: Visitor) -> Option<bool> {
        let stream = record.stream?;
        let (source, own) = (&stream.source, Some(stream.list(record.own_attributes())));
        let resource = Some(List::Whole(&source.resource.0));
        // One list that accepts settles it, whatever else is unknown.
        let mut any_of = |lists: &[Option<List>]| {
            let mut answer = Some(false);
            for list in lists {
                match list.and_then(|list| any_in(list, key, visit)) {
                    Some(true) => return Some(true),
                    Some(false) => {}
                    None => answer = None,
                }
            }
            answer
        };
        let mut is_in = |list: &Attributes| any_of(&[Some(List::Whole(&list.0))]) == Some(true);
        match self {
            Self::Record => any_of(&[own]),
            Self::Resource => any_of(&[resource]),
            Self::RecordAndResource => any_of(&[own, resource]),
            Self::Anyone | Self::AnyoneButBody => {
                let fields = if self == Self::Anyone { record.fields() } else { Some("") };
                let answer = any_of(&[own, fields.map(List::Whole), resource]);
                let is_scope = SCOPE_KEYS.contains(&key.name()) && !source.scope.name.is_empty();
                let accepts =
                    answer != Some(true) && is_scope && visit(FieldValue::Text(&source.scope.name));
                if accepts { Some(true) } else { answer }
            }
            Self::RecordElseResource => match key.any(own?, &mut |_| true)? {
                true => any_of(&[own]),
                false if key.name() == SERVICE_KEY => {
                    Some(visit(FieldValue::Text(&source.service)))
                }
                false => any_of(&[resource]),
            },
            Self::Event => {
                Some(record.span_details()?.events.iter().any(|it| is_in(&it.attributes)))
            }
            Self::Link => Some(record.span_details()?.links.iter().any(|it| is_in(&it.attributes))),
            Self::Scope => Some(is_in(&source.scope.attributes)),
        }
    }
}

/// Whether `visit` accepts one of `key`'s values in `list`, or `None` if the row is needed.
pub(super) fn any_in(list: List, key: &AttributeKey, visit: Visitor) -> Option<bool> {
    key.any(list, &mut |json| visit_json(json, visit))
}

pub(super) fn visit_json(json: &str, visit: Visitor) -> bool {
    match json.starts_with('"') {
        true => visit(FieldValue::Text(&json::unquoted(json))),
        false => visit(FieldValue::Other(&Value::parse(json))),
    }
}

impl<'a> FieldValue<'a> {
    /// The finite number that the value is, or spells.
    #[inline]
    pub fn to_number(self) -> Option<f64> {
        let number = match self {
            Self::Text(text) => text.parse().ok()?,
            Self::Other(Value::Int(int)) => *int as f64,
            Self::Other(Value::Double(double)) => *double,
            Self::Other(_) => return None,
        };
        Some(number).filter(|number: &f64| number.is_finite())
    }

    pub fn to_text(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Other(value) => value.to_text(),
        }
    }
}

impl<'a> From<&'a Value> for FieldValue<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Text(text) => Self::Text(text),
            other => Self::Other(other),
        }
    }
}
