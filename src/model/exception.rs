//! Finds the exceptions in spans and logs.

use std::sync::Arc;

use foldhash::HashSet;

use super::attribute::{List, text_of};
use super::rules::fingerprint::Fingerprint;
use super::text::{Needle, without_colours};
use super::{Batch, Column, Columns, IndexHint, Nanos, Predicate, Signal, Stream, TimeRange, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exception {
    pub time: Nanos,
    pub kind: String,
    pub message: String,
    pub stacktrace: String,
    pub fingerprint: Fingerprint,
    /// Whether one of the exception's texts has been shortened.
    pub cut: bool,
}

impl Exception {
    pub const EVENT_NAME: &str = "exception";
    /// The attributes of an exception. Either of the first two makes an event or a log one.
    const KEYS: [&str; 3] = ["exception.type", "exception.message", "exception.stacktrace"];

    /// The columns that exceptions are read and counted from.
    pub fn columns() -> Columns {
        Columns::of(&[Column::TraceId, Column::Attributes, Column::Details])
    }

    #[inline]
    pub fn is_key(key: &[u8]) -> bool {
        Self::KEYS[..2].iter().any(|known| known.as_bytes() == key)
    }

    /// Every exception of a batch, each with its row.
    pub fn in_batch(signal: Signal, batch: &Batch) -> Vec<(usize, Self)> {
        let rows = (0..batch.len()).filter(|row| batch.stream_of(*row).descriptor.has_exception);
        rows.flat_map(|row| Self::in_row(signal, batch, row).map(move |it| (row, it))).collect()
    }

    pub fn in_row(signal: Signal, batch: &Batch, row: usize) -> impl Iterator<Item = Self> {
        let stream = batch.stream_of(row);
        occurrences(signal, batch, row).filter_map(|(time, attributes)| {
            let [kind, message, stacktrace] = attributes.values(Self::KEYS);
            kind.or(message)?;
            let text = |value: Option<&str>| value.map(text_of).unwrap_or_default().into_owned();
            let (kind, message, stacktrace) = (text(kind), text(message), text(stacktrace));
            let mut exception = Self { time, kind, message, stacktrace, ..Self::default() };
            exception.fingerprint = Fingerprint::of(&stream.key.service, &exception);
            Some(exception)
        })
    }

    /// The times of a row's exceptions, and perhaps a few more. This does not read their texts.
    pub fn times(signal: Signal, batch: &Batch, row: usize) -> impl Iterator<Item = Nanos> {
        occurrences(signal, batch, row).map(|(time, _)| time)
    }

    /// Whether the exception's type or message contains `text`.
    pub fn mentions(&self, text: &Needle) -> bool {
        text.is_in(&self.kind) || text.is_in(&without_colours(&self.message))
    }

    pub fn text_bytes(&self) -> usize {
        self.kind.len() + self.message.len() + self.stacktrace.len()
    }

    /// Shortens the exception's texts to at most `bytes_max` together.
    pub fn shorten(&mut self, bytes_max: usize) {
        for text in [&mut self.kind, &mut self.message, &mut self.stacktrace] {
            let end = (0..=text.len().min(bytes_max / 3)).rfind(|end| text.is_char_boundary(*end));
            self.cut |= end != Some(text.len());
            text.truncate(end.unwrap_or(0));
            text.shrink_to_fit();
        }
    }
}

/// The time and the attributes of a log, or of each of a span's events that is named as an exception.
fn occurrences(
    signal: Signal,
    batch: &Batch,
    row: usize,
) -> impl Iterator<Item = (Nanos, List<'_>)> {
    let (stream, start) = (batch.stream_of(row), batch.time[row]);
    let is = |wanted| stream.descriptor.has_exception && signal == wanted;
    let of_log = is(Signal::Logs).then(|| (start, stream.list(Some(batch.own_attributes(row)))));
    let events =
        is(Signal::Traces).then(|| json::member(batch.details.get(row), "events")).flatten();
    let of_event = move |event| {
        let [time, name, attributes] = List::Whole(event).values(["time", "name", "attributes"]);
        let time =
            time.and_then(|time| time.parse().ok()).filter(|it| TimeRange::ALL.contains(*it));
        (json::unquoted(name?) == Exception::EVENT_NAME)
            .then_some((time.unwrap_or(start), List::Whole(attributes?)))
    };
    of_log.into_iter().chain(events.into_iter().flat_map(json::items).filter_map(of_event))
}

/// A condition on exceptions. As a [`Predicate`], it holds for the rows with one that meets it.
#[derive(Clone, Debug)]
pub struct ExceptionFilter {
    pub signal: Signal,
    pub range: TimeRange,
    /// A part of the type or the message.
    pub text: Option<Needle>,
    pub groups: Option<Arc<HashSet<Fingerprint>>>,
}

impl ExceptionFilter {
    pub fn within(signal: Signal, range: TimeRange) -> Self {
        Self { signal, range, text: None, groups: None }
    }

    pub fn accepts(&self, exception: &Exception) -> bool {
        self.range.contains(exception.time)
            && self.groups.as_ref().is_none_or(|all| all.contains(&exception.fingerprint))
            && self.text.as_ref().is_none_or(|text| exception.mentions(text))
    }

    /// The times that the rows with such exceptions may have. A span starts before it throws.
    pub fn row_times(&self) -> TimeRange {
        if self.signal == Signal::Traces { TimeRange::ALL } else { self.range }
    }
}

impl Predicate for ExceptionFilter {
    fn on_stream(&self, stream: &Stream) -> Option<bool> {
        (!stream.descriptor.has_exception).then_some(false)
    }

    fn columns(&self) -> Columns {
        Exception::columns()
    }

    fn on_row(&self, batch: &Batch, row: usize) -> bool {
        if self.text.is_none() && self.groups.is_none() {
            return Exception::times(self.signal, batch, row).any(|time| self.range.contains(time));
        }
        Exception::in_row(self.signal, batch, row).any(|exception| self.accepts(&exception))
    }

    fn reads_sources(&self) -> bool {
        false
    }

    fn index_hint(&self) -> Option<IndexHint<'_>> {
        Some(IndexHint::Exception(self))
    }
}
