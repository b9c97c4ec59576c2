//! Exceptions, from span events and from logs.

use super::attributes::text;
use super::{Model, Selection, contains, count_chart, group_by, id_or_null};
use crate::harness::{Expect, fields};
use crate::otlp::{Item, KeyValue, Record, lookup, rfc3339};

pub(super) struct Exception<'a> {
    pub record: &'a Record,
    trace_id: &'a [u8],
    attributes: &'a [KeyValue],
}

impl Exception<'_> {
    fn field(&self, name: &str) -> String {
        lookup(self.attributes, &format!("exception.{name}")).map(text).unwrap_or_default()
    }

    fn group(&self) -> [String; 3] {
        let stack = Some(self.field("stacktrace")).filter(|stack| !stack.is_empty());
        let cause = mask(&stack.unwrap_or_else(|| self.field("message")));
        [self.record.service().into(), self.field("type"), cause]
    }
}

impl Model {
    pub(super) fn thrown(&self, selection: &Selection) -> Vec<Exception<'_>> {
        let mut exceptions = Vec::new();
        for record in self.records.iter().filter(|record| selection.holds(record)) {
            let mut add = |trace_id, attributes| {
                if lookup(attributes, "exception.type")
                    .or(lookup(attributes, "exception.message"))
                    .is_some()
                {
                    exceptions.push(Exception { record, trace_id, attributes });
                }
            };
            match &record.item {
                Item::Span(span) => (span.events.iter())
                    .filter(|event| event.name == "exception")
                    .for_each(|event| add(&span.trace_id, &event.attributes)),
                Item::Log(log) => add(&log.trace_id, &log.attributes),
                Item::Point(_) => {}
            }
        }
        exceptions
    }

    /// The rows in no particular order, each with the text of its service, type, message and stack
    /// trace. Fingerprints are the server's to choose, and the order depends on them.
    pub fn exceptions(
        &self,
        selection: &Selection,
        q: Option<&str>,
        step_ms: u64,
    ) -> Vec<([String; 4], Expect)> {
        let row = |mut group: Vec<Exception>| {
            group.sort_by_key(|exception| exception.record.time());
            let newest = group.last().unwrap();
            let [kind, message, stack] = ["type", "message", "stacktrace"].map(|f| newest.field(f));
            let row = fields!(
                count: group.len(),
                first_seen: rfc3339(group[0].record.time()),
                last_seen: rfc3339(newest.record.time()),
                trace_id: id_or_null(newest.trace_id, 16),
                points: count_chart(group.iter().map(|exception| exception.record), step_ms),
            );
            (contains(&kind, q) || contains(&message, q))
                .then(|| ([newest.record.service().into(), kind, message, stack], row))
        };
        group_by(self.thrown(selection), Exception::group).into_values().filter_map(row).collect()
    }
}

/// Drops the words that start with a digit, which covers `42` and `0x7f3a`.
fn mask(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.starts_with(|c: char| c.is_ascii_digit())).collect()
}
