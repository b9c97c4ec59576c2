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
const NAME_BYTES_MAX: usize = 12;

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
    has_one_of(&STEMS, text)
}

#[inline]
fn has_one_of(stems: &[Finder; 2], text: &str) -> bool {
    !text.is_empty() && stems.iter().any(|stem| stem.find(text.as_bytes()).is_some())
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
        static STEMS: LazyLock<[Finder; 2]> = LazyLock::new(|| ["pan", "PAN"].map(Finder::new));
        let mut texts = self.objects.into_iter().chain([&*self.line]);
        texts.any(|text| has_one_of(&STEMS, text)).then(|| self.find(SPAN_ID_NAMES, parse))?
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

/// The place among `names` of the one that a path is, or that the letters of its two keys spell.
fn rank(names: &[&str], path: [&str; 2]) -> Option<usize> {
    let (mut letters, mut length) = ([0; NAME_BYTES_MAX], 0);
    for key in path {
        for letter in
            key.bytes().filter(|it| !matches!(it, b'.' | b'_' | b'-' | b'@' | b'[' | b'('))
        {
            *letters.get_mut(length)? = letter.to_ascii_lowercase();
            length += 1;
        }
    }
    names.iter().position(|name| *name.as_bytes() == letters[..length] || path == [name, ""])
}
