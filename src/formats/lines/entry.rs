//! A log record that has been read from text, and how it is written as OTLP.

use crate::formats::{Metered, Reserve, Result, Transcoded};
use crate::model::rules::severity;
use crate::model::{Nanos, SERVICE_KEY, json};
use crate::otlp::output::{Open, Output};
use crate::otlp::schema::{
    any_value, array_value, export_logs_service_request as request, key_value, key_value_list,
    log_record, resource, resource_logs, scope_logs,
};
use crate::otlp::wire::Tag;

/// Syslog's and journald's names for their priorities, from 0 on.
const PRIORITIES: [&str; 8] =
    ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
/// The most attributes of a record. A line of JSON with more stays text.
pub const ATTRIBUTES_MAX: usize = 1000;

/// What the sender says of where its lines come from. Each may be empty.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The service of all the lines, whatever they say themselves.
    pub service: String,
    /// The host of the lines that name none.
    pub host: String,
    pub file: String,
}

#[derive(Default)]
pub struct Entry {
    pub time: Option<Nanos>,
    pub severity: u8,
    pub level: String,
    pub body: String,
    pub attributes: Vec<(String, Attribute)>,
    pub service: String,
    pub host: String,
}

pub enum Attribute {
    Text(String),
    /// A value in valid JSON.
    Json(String),
}

impl Entry {
    pub fn set_level(&mut self, name: &str) {
        (self.severity, self.level) = (severity::from_name(name).unwrap_or(0), name.into());
    }

    pub fn set_priority(&mut self, priority: usize) {
        PRIORITIES.get(priority).into_iter().for_each(|name| self.set_level(name));
    }

    /// Adds an attribute, unless it is empty or the dash that stands for that.
    pub fn add_text(&mut self, key: &str, text: &str) {
        if !["", "-"].contains(&text) {
            self.attributes.push((key.into(), Attribute::Text(text.into())));
        }
    }

    /// Adds an attribute as a whole number if it is one, and else as [`Self::add_text`] does.
    pub fn add_number(&mut self, key: &str, text: &str) {
        match text.parse::<i64>() {
            Ok(number) => self.attributes.push((key.into(), Attribute::Json(number.to_string()))),
            Err(_) => self.add_text(key, text),
        }
    }
}

pub struct EntryWriter<'a> {
    output: Metered<'a>,
    origin: &'a Origin,
    now: Nanos,
    records: u64,
    /// The service and host of the last entry, and the messages of its scope and its resource.
    open: Option<([String; 2], [Open; 2])>,
}

impl<'a> EntryWriter<'a> {
    pub fn new<'r: 'a>(origin: &'a Origin, now: Nanos, reserve: Reserve<'r>) -> Self {
        Self { output: Metered::new(reserve), origin, now, records: 0, open: None }
    }

    pub fn write(&mut self, entry: &Entry) -> Result<()> {
        let Origin { service, host, file } = self.origin;
        let service = if service.is_empty() { &entry.service } else { service };
        self.enter([service, if entry.host.is_empty() { host } else { &entry.host }]);
        self.output.out.message(scope_logs::LOG_RECORDS, |record| {
            record.fixed64_field(log_record::TIME_UNIX_NANO, entry.time.unwrap_or(0) as u64);
            // This also tells a line that is logged again from a request that is sent again.
            record.fixed64_field(log_record::OBSERVED_TIME_UNIX_NANO, self.now as u64);
            record.varint_field(log_record::SEVERITY_NUMBER, entry.severity.into());
            record.field(log_record::SEVERITY_TEXT, entry.level.as_bytes());
            record.message(log_record::BODY, |it| {
                it.field(any_value::STRING_VALUE, entry.body.as_bytes())
            });
            for (key, value) in &entry.attributes {
                match value {
                    Attribute::Text(text) => {
                        record.text_pair(log_record::ATTRIBUTES, key.as_bytes(), text.as_bytes());
                    }
                    Attribute::Json(value) => {
                        write_pair(record, log_record::ATTRIBUTES, (key, value), 0)
                    }
                }
            }
            if !file.is_empty() {
                record.text_pair(log_record::ATTRIBUTES, b"log.file.path", file.as_bytes());
            }
        });
        self.records += 1;
        self.output.account(0)
    }

    /// Opens the resource with this service and host, unless it is open.
    fn enter(&mut self, values: [&str; 2]) {
        if self.open.as_ref().is_some_and(|(open, _)| *open == values) {
            return;
        }
        self.close();
        let out = &mut self.output.out;
        let outer = out.open_field(request::RESOURCE_LOGS);
        out.message(resource_logs::RESOURCE, |out| {
            let pairs = [SERVICE_KEY, "host.name"].into_iter().zip(values);
            for (key, value) in pairs.filter(|(_, value)| !value.is_empty()) {
                out.text_pair(resource::ATTRIBUTES, key.as_bytes(), value.as_bytes());
            }
        });
        let inner = out.open_field(resource_logs::SCOPE_LOGS);
        self.open = Some((values.map(String::from), [inner, outer]));
    }

    fn close(&mut self) {
        self.open.take().into_iter().flat_map(|it| it.1).for_each(|it| self.output.out.close(it));
    }

    pub fn finish(mut self) -> Transcoded {
        self.close();
        Transcoded {
            protobuf: self.output.out.finish(),
            records: self.records,
            ..Transcoded::default()
        }
    }
}

fn write_pair(out: &mut Output, tag: Tag, (key, value): (&str, &str), depth: usize) {
    out.message(tag, |pair| {
        pair.field(key_value::KEY, key.as_bytes());
        pair.message(key_value::VALUE, |out| write_json(out, value, depth));
    });
}

/// Writes valid JSON as an `AnyValue`. What lies too deep, and a whole number that is too large,
/// stay as they were written.
fn write_json(out: &mut Output, value: &str, depth: usize) {
    let as_double = || value.contains(['.', 'e', 'E']).then(|| value.parse::<f64>().ok())?;
    match value.as_bytes().first() {
        Some(b'n') => {}
        Some(b't' | b'f') => out.varint_field(any_value::BOOL_VALUE, (value == "true").into()),
        Some(b'"') => out.field(any_value::STRING_VALUE, json::unquoted(value).as_bytes()),
        Some(b'[') if depth < json::DEPTH_MAX => out.message(any_value::ARRAY_VALUE, |list| {
            for item in json::items(value) {
                list.message(array_value::VALUES, |out| write_json(out, item, depth + 1));
            }
        }),
        Some(b'{') if depth < json::DEPTH_MAX => out.message(any_value::KVLIST_VALUE, |map| {
            for (key, value) in json::members(value) {
                write_pair(map, key_value_list::VALUES, (&key, value), depth + 1);
            }
        }),
        _ => match (value.parse::<i64>(), as_double()) {
            (Ok(int), _) => out.varint_field(any_value::INT_VALUE, int.cast_unsigned()),
            (_, Some(double)) => out.fixed64_field(any_value::DOUBLE_VALUE, double.to_bits()),
            _ => out.field(any_value::STRING_VALUE, value.as_bytes()),
        },
    }
}
