//! The exceptions that records hold, and the throws that they stand for.

use super::groups::Group;
use super::logs::ids;
use crate::model::{group_by, text};
use crate::otlp::{Item, KeyValue, Record, lookup};

/// One record of a throw.
pub struct Exception {
    pub time: u64,
    /// Empty outside any trace.
    pub trace_id: Vec<u8>,
    pub kind: String,
    pub message: String,
    pub stack: String,
    pub group: Group,
}

pub struct Throw<'a> {
    /// The group that the throw counts in.
    pub group: &'a Group,
    /// The time of the throw's first record.
    pub time: u64,
    /// The time of the throw's first record in `group`.
    pub time_in_group: u64,
}

pub fn exceptions_in(record: &Record) -> Vec<Exception> {
    let read = |time, trace_id: &[u8], attributes: &[KeyValue]| {
        let field = |name| lookup(attributes, &format!("exception.{name}")).map(text);
        field("type").or(field("message"))?;
        let [kind, message, stack] =
            ["type", "message", "stacktrace"].map(|name| field(name).unwrap_or_default());
        let group = Group::of(record.service(), &kind, &message, &stack);
        Some(Exception { time, trace_id: trace_id.into(), kind, message, stack, group })
    };
    match &record.item {
        Item::Span(span) => (span.events.iter().filter(|event| event.name == "exception"))
            .filter_map(|event| {
                let time = Some(event.time_unix_nano).filter(|&time| time != 0);
                read(time.unwrap_or(record.time()), &span.trace_id, &event.attributes)
            })
            .collect(),
        Item::Log(log) => Vec::from_iter(read(record.time(), &ids(log).0, &log.attributes)),
        Item::Point(_) => Vec::new(),
    }
}

pub fn throws<'a>(exceptions: &'a [Exception]) -> Vec<Throw<'a>> {
    let throw = |&(index, it): &(usize, &Exception)| {
        let alone = it.trace_id.is_empty().then_some(index);
        (it.trace_id.clone(), alone, it.group.family())
    };
    let counted = |records: Vec<(usize, &'a Exception)>| {
        let records = || records.iter().map(|(_, exception)| *exception);
        let group = records().map(|it| &it.group).max_by_key(|it| it.frames.len()).unwrap();
        let time = records().map(|it| it.time).min().unwrap();
        let own = records().filter(|it| it.group == *group);
        Throw { group, time, time_in_group: own.map(|it| it.time).min().unwrap() }
    };
    group_by(exceptions.iter().enumerate(), throw).into_values().map(counted).collect()
}
