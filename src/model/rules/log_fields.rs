//! Finds a log's level and ids among its fields.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::severity;
use crate::model::attribute::text_of;
use crate::model::{SpanId, TraceId, json, logfmt};

/// Field names, in lower case and without their signs, or else as they are. The surest come first.
const LEVEL_NAMES: &[&str] =
    &["levelname", "severitytext", "level", "lvl", "loglevel", "@l", "severity"];
const TRACE_ID_NAMES: &[&str] = &["traceid", "oteltraceid"];
const SPAN_ID_NAMES: &[&str] = &["spanid", "otelspanid"];

/// The places where a log may have a field, in the order in which they are tried.
pub struct LogFields<'a> {
    /// The stream's attributes, the row's, and the body if it is an object. Any may be empty.
    pub objects: [&'a str; 3],
    /// The body if it is plain text, without its colour codes.
    pub line: Cow<'a, str>,
}

/// Whether `text` may hold a trace id field. This is the only work that most logs cause.
#[inline]
pub fn may_name_a_trace(text: &str) -> bool {
    static STEMS: LazyLock<[Finder; 2]> = LazyLock::new(|| ["race", "RACE"].map(Finder::new));
    !text.is_empty() && STEMS.iter().any(|stem| stem.find(text.as_bytes()).is_some())
}

impl LogFields<'_> {
    pub fn severity(&self) -> Option<u8> {
        self.in_objects(LEVEL_NAMES, &severity::from_field)
            .or_else(|| severity::from_leading_word(&self.line))
            .or_else(|| self.in_line(LEVEL_NAMES, &severity::from_field))
    }

    pub fn trace_id(&self) -> Option<TraceId> {
        self.find(TRACE_ID_NAMES, |id| id.parse().ok().filter(|_| [16, 32].contains(&id.len())))
    }

    pub fn span_id(&self) -> Option<SpanId> {
        let parse = |id: &str| {
            let mut bytes = [0; 8];
            hex::decode_to_slice(id, &mut bytes).ok()?;
            Some(SpanId::from_bytes(&bytes)).filter(|id| !id.is_none())
        };
        self.find(SPAN_ID_NAMES, parse)
    }

    /// A value that `parse` takes, of a field with the earliest of `names`.
    fn find<T>(&self, names: &[&str], parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        self.in_objects(names, &parse).or_else(|| self.in_line(names, &parse))
    }

    fn in_objects<T>(&self, names: &[&str], parse: &impl Fn(&str) -> Option<T>) -> Option<T> {
        let read =
            |path: [&str; 2], value: &str| Some((rank(names, path)?, parse(&text_of(value))?));
        let in_member = |key: &str, value| match json::is_map(value) {
            true => best(
                json::find_in_members(value, |inner, it| read([key, inner], it)).map(|it| it.1),
            ),
            false => read([key, ""], value),
        };
        let in_object = |object| best(json::find_in_members(object, in_member).map(|it| it.1));
        self.objects.into_iter().find_map(in_object).map(|(_, value)| value)
    }

    fn in_line<T>(&self, names: &[&str], parse: &impl Fn(&str) -> Option<T>) -> Option<T> {
        let read = |(key, value): (_, &str)| {
            Some((rank(names, [key, ""])?, parse(value.trim_matches(['"', ',', ']', ')']))?))
        };
        let pairs = self.line.contains('=').then(|| logfmt::pairs(&self.line))?;
        best(pairs.filter_map(read)).map(|(_, value)| value)
    }
}

fn best<T>(ranked: impl Iterator<Item = (usize, T)>) -> Option<(usize, T)> {
    ranked.min_by_key(|(rank, _)| *rank)
}

/// The place among `names` of the one that a path has.
fn rank(names: &[&str], path: [&str; 2]) -> Option<usize> {
    names.iter().position(|name| path == [name, ""] || spells(path, name))
}

/// Whether the letters of a path's two keys are `name`.
fn spells(path: [&str; 2], name: &str) -> bool {
    let letters = path.into_iter().flat_map(str::bytes).filter(|byte| !b"._-@[(".contains(byte));
    letters.map(|byte| byte.to_ascii_lowercase()).eq(name.bytes())
}
