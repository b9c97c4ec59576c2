//! Reads the requests of Loki's push API, in protobuf and in JSON.
//!
//! A stream's labels become its resource's attributes, and a line's structured metadata its own.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::labels::{self, LABELS_MAX, Label};
use super::{FormatError, Metered, Reserve, Result, Transcoded, write_verbatim_scope};
use crate::model::time::SECOND;
use crate::model::{SERVICE_KEY, json};
use crate::otlp::output::Output;
use crate::otlp::schema::{
    any_value, export_logs_service_request as request, log_record, resource, resource_logs,
    scope_logs,
};
use crate::otlp::wire::{Fields, LENGTH, Tag, VARINT};

/// The labels that may name a stream's service, in the order in which Loki tries them.
const SERVICE_LABELS: [&str; 13] = [
    "service_name",
    "service",
    "app",
    "application",
    "app_name",
    "name",
    "app_kubernetes_io_name",
    "container",
    "container_name",
    "k8s_container_name",
    "component",
    "workload",
    "job",
];

const STREAMS: Tag = 1 << 3 | LENGTH;
const LABELS: Tag = 1 << 3 | LENGTH;
const ENTRIES: Tag = 2 << 3 | LENGTH;
const TIME: Tag = 1 << 3 | LENGTH;
const LINE: Tag = 2 << 3 | LENGTH;
const METADATA: Tag = 3 << 3 | LENGTH;
const SECONDS: Tag = 1 << 3 | VARINT;
const NANOS: Tag = 2 << 3 | VARINT;
const NAME: Tag = 1 << 3 | LENGTH;
const VALUE: Tag = 2 << 3 | LENGTH;

pub fn protobuf(body: &[u8], reserve: Reserve) -> Result<Transcoded> {
    let (mut output, mut result) = (Metered::new(reserve), Transcoded::default());
    for stream in Fields(body).each(STREAMS) {
        let stream = Fields(stream?);
        let text = stream.each(LABELS).next().transpose()?.unwrap_or_default();
        let (text, mut labels) = (String::from_utf8_lossy(text), Vec::new());
        if labels::parse(text.trim_ascii(), &mut labels) != Some("") {
            let reason = r#"the stream's labels are not like {job="web"}, or are over 256"#;
            *result.rejected.entry(reason).or_default() += stream.each(ENTRIES).count() as u64;
            continue;
        }
        let resource = output.out.open_field(request::RESOURCE_LOGS);
        write_resource(&mut output.out, &labels);
        write_scope(&mut output, |output| {
            stream.each(ENTRIES).try_for_each(|entry| {
                write_entry(&mut output.out, Fields(entry?)).and_then(|()| output.account(0))
            })
        })?;
        output.out.close(resource);
        output.account(0)?;
    }
    Ok(Transcoded { protobuf: output.out.finish(), ..result })
}

#[inline]
fn write_entry(out: &mut Output, mut fields: Fields) -> Result<()> {
    let (record, mut time, mut line) = (out.open_field(scope_logs::LOG_RECORDS), 0, &[][..]);
    while let Some(tag) = fields.tag()? {
        match tag {
            TIME => time = nanos_of(Fields(fields.bytes()?))?,
            LINE => line = fields.bytes()?,
            METADATA => {
                let pair = Fields(fields.bytes()?);
                let [name, value] =
                    [NAME, VALUE].map(|tag| pair.each(tag).next().unwrap_or(Ok(b"")));
                out.text_pair(log_record::ATTRIBUTES, name?, value?);
            }
            _ => fields.skip(tag)?,
        }
    }
    write_line(out, time, line);
    out.close(record);
    Ok(())
}

/// Reads a timestamp. One before 1970, such as Go's zero, counts as none.
#[inline]
fn nanos_of(mut fields: Fields) -> Result<u64> {
    let (mut seconds, mut nanos) = (0, 0);
    while let Some(tag) = fields.tag()? {
        match tag {
            SECONDS => seconds = fields.varint()?.cast_signed(),
            NANOS => nanos = fields.int32()?,
            _ => fields.skip(tag)?,
        }
    }
    Ok(seconds.saturating_mul(SECOND).saturating_add(nanos.into()).max(0).cast_unsigned())
}

#[inline]
fn write_line(record: &mut Output, time: u64, line: &[u8]) {
    record.fixed64_field(log_record::TIME_UNIX_NANO, time);
    record.message(log_record::BODY, |body| body.field(any_value::STRING_VALUE, line));
}

fn write_resource(out: &mut Output, labels: &[Label]) {
    let value_of = |name: &str| {
        labels.iter().rfind(|(own, value)| **own == *name.as_bytes() && !value.is_empty())
    };
    out.message(resource_logs::RESOURCE, |out| {
        if let Some((_, service)) = SERVICE_LABELS.into_iter().find_map(value_of) {
            out.text_pair(resource::ATTRIBUTES, SERVICE_KEY.as_bytes(), service);
        }
        for (name, value) in labels.iter().filter(|(_, value)| !value.is_empty()) {
            out.text_pair(resource::ATTRIBUTES, name, value);
        }
    });
}

fn write_scope<T>(output: &mut Metered, write_records: impl FnOnce(&mut Metered) -> T) -> T {
    let scope = output.out.open_field(resource_logs::SCOPE_LOGS);
    write_verbatim_scope(&mut output.out);
    let outcome = write_records(output);
    output.out.close(scope);
    outcome
}

pub fn json(body: &[u8], reserve: Reserve) -> Result<Transcoded> {
    let mut has_room = true;
    let mut reserve = |bytes| {
        has_room = reserve(bytes);
        has_room
    };
    // The strict check is several times as fast as the lossy one.
    let text = str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Cow::from);
    let mut output = Metered::new(&mut reserve);
    let mut reader = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let outcome =
        Walk(Level::Request, &mut output).deserialize(&mut reader).and_then(|()| reader.end());
    let out = output.out;
    match outcome {
        Ok(()) => Ok(Transcoded { protobuf: out.finish(), ..Transcoded::default() }),
        Err(_) if !has_room => Err(FormatError::NoRoom),
        Err(cause) => Err(FormatError::Malformed(format!("{:.300}", cause.to_string()))),
    }
}

/// Writes one level of a request in JSON as it is read, so that no tree is built.
struct Walk<'a, 'b>(Level, &'a mut Metered<'b>);

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Request,
    Streams,
    Stream,
    Values,
}

#[derive(Deserialize)]
#[serde(expecting = "a time and a line, both as strings, and perhaps an object of metadata")]
struct JsonEntry<'a>(
    #[serde(borrow)] Cow<'a, str>,
    #[serde(borrow)] Cow<'a, str>,
    #[serde(borrow, default)] Option<&'a RawValue>,
);

impl<'de> DeserializeSeed<'de> for Walk<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> std::result::Result<(), D::Error> {
        match self.0 {
            Level::Request | Level::Stream => reader.deserialize_map(self),
            Level::Streams | Level::Values => reader.deserialize_seq(self),
        }
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.0 {
            Level::Request => "an object with `streams`",
            Level::Stream => "an object with `stream` and `values`",
            Level::Streams | Level::Values => "a list",
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<(), A::Error> {
        let (Self(level, output), mut has_list) = (self, false);
        let resource =
            (level == Level::Stream).then(|| output.out.open_field(request::RESOURCE_LOGS));
        while let Some(key) = map.next_key::<String>()? {
            match (level, key.as_str()) {
                (Level::Request, "streams") => map.next_value_seed(Walk(Level::Streams, output))?,
                (Level::Stream, "stream") => {
                    let labels = Vec::from_iter(pairs_of(map.next_value()?)?.take(LABELS_MAX + 1));
                    if labels.len() > LABELS_MAX {
                        return Err(de::Error::custom("a stream has over 256 labels"));
                    }
                    write_resource(&mut output.out, &labels);
                }
                (Level::Stream, "values") => {
                    write_scope(output, |it| map.next_value_seed(Walk(Level::Values, it)))?;
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
            has_list |= key == "streams" || key == "values";
        }
        resource.into_iter().for_each(|resource| output.out.close(resource));
        let list = if level == Level::Request { "streams" } else { "values" };
        has_list.then_some(()).ok_or_else(|| de::Error::missing_field(list))?;
        output.account(0).map_err(de::Error::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> std::result::Result<(), A::Error> {
        let Self(level, output) = self;
        if level == Level::Streams {
            while list.next_element_seed(Walk(Level::Stream, output))?.is_some() {}
            return Ok(());
        }
        while let Some(JsonEntry(time, line, metadata)) = list.next_element()? {
            let wrong_time = |_| de::Error::custom("a time is not a whole number of nanoseconds");
            let (time, metadata) = (time.parse().map_err(wrong_time)?, metadata.map(pairs_of));
            let metadata = metadata.transpose()?.into_iter().flatten();
            output.out.message(scope_logs::LOG_RECORDS, |record| {
                metadata.for_each(|(name, value)| {
                    record.text_pair(log_record::ATTRIBUTES, &name, &value)
                });
                write_line(record, time, line.as_bytes());
            });
            output.account(0).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// The members of an object. A value that is no string is taken as it is written.
fn pairs_of<E: de::Error>(
    object: &RawValue,
) -> std::result::Result<impl Iterator<Item = Label<'_>>, E> {
    fn bytes(text: Cow<str>) -> Cow<[u8]> {
        match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        }
    }
    if !object.get().starts_with('{') {
        return Err(E::custom("labels and metadata must be objects"));
    }
    Ok(json::members(object.get()).map(|(name, value)| {
        (
            bytes(name),
            bytes(if value.starts_with('"') { json::unquoted(value) } else { value.into() }),
        )
    }))
}
