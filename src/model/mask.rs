//! Replaces a text or a pattern wherever a record holds text.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use regex::bytes::{Captures, Regex};

use super::details::{self, PointDetails, SpanDetails};
use super::rules::inference;
use super::{
    Attributes, Batch, BodyKind, Descriptor, Signal, Source, Stream, Template, Texts, json, value,
};

/// What stands in place of each match.
pub const MARKER: &str = "[redacted]";
/// The name of a pattern's group that is replaced in place of the whole match.
const GROUP: &str = "secret";
/// The bounds on a text's length. A shorter one would be found in nearly every record.
const TEXT_BYTES: RangeInclusive<usize> = 4..=16 << 10;
const BYTES_TAG: &str = r#"{"$bytes":"#;
const DOUBLE_TAG: &str = r#"{"$double":"#;

#[derive(Clone, Debug)]
pub struct Mask {
    pattern: Regex,
    /// Whether the pattern tests where a text starts or ends, which its JSON does not show.
    is_anchored: bool,
    /// Whether the pattern has a quote, and so may be meant for a key with its value.
    has_quote: bool,
}

impl Mask {
    /// Masks exactly this text, also where a line of JSON has escaped it.
    pub fn of_text(text: &str) -> Result<Self, String> {
        if !TEXT_BYTES.contains(&text.len()) {
            return Err("the text must have from 4 to 16384 bytes".into());
        } else if MARKER.contains(text) {
            return Err(format!("the text is a part of {MARKER}, which would replace it"));
        }
        Self::of_pattern(&String::from_iter(text.chars().map(spellings)))
    }

    /// Masks each match of a regular expression, or of its group `secret` if it has one.
    pub fn of_pattern(pattern: &str) -> Result<Self, String> {
        let invalid = |cause: &dyn std::fmt::Display| {
            let cause = cause.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the pattern is no regular expression: {cause}")
        };
        // This parser refuses a pattern that could match a part of a character.
        let parsed = regex_syntax::parse(pattern).map_err(|cause| invalid(&cause))?;
        if parsed.properties().minimum_len() == Some(0) {
            return Err("the pattern matches the empty text, and so everywhere".into());
        }
        Ok(Self {
            pattern: Regex::new(pattern).map_err(|cause| invalid(&cause))?,
            is_anchored: parsed.properties().look_set().contains_anchor(),
            has_quote: pattern.contains('"'),
        })
    }

    /// Masks the rows that `is_subject` accepts, which must have all their columns. Gives those
    /// that changed. A changed stream is added to the batch's, and the old one stays listed.
    pub fn apply(
        &self,
        signal: Signal,
        rows: &mut Batch,
        is_subject: impl Fn(usize) -> bool,
    ) -> Vec<u32> {
        let (mut indexes, mut sources) = (vec![None; rows.streams.len()], HashMap::default());
        let (mut changed, mut replacements) = (Vec::new(), [const { Vec::new() }; 3]);
        for row in (0..rows.len()).filter(|row| is_subject(*row)) {
            let texts = self.in_row(signal, rows, row);
            let old = rows.stream[row];
            rows.stream[row] = *indexes[old as usize].get_or_insert_with(|| {
                let Some(new) = self.in_stream(signal, &rows.streams[old as usize], &mut sources)
                else {
                    return old;
                };
                Arc::make_mut(&mut rows.streams).push(new);
                rows.streams.len() as u32 - 1
            });
            if rows.stream[row] != old || texts.iter().any(Option::is_some) {
                changed.push(row as u32);
                for (column, text) in replacements.iter_mut().zip(texts) {
                    column.extend(text.map(|text| (row, text)));
                }
            }
        }
        let columns = [&mut rows.body, &mut rows.attributes, &mut rows.details];
        columns.into_iter().zip(replacements).for_each(|(column, new)| replace(column, new));
        if !changed.is_empty() {
            inference::apply_but_for_times(signal, rows);
        }
        changed
    }

    /// The row's new body, attributes and details, each if it changes.
    fn in_row(&self, signal: Signal, rows: &Batch, row: usize) -> [Option<String>; 3] {
        let body =
            (signal == Signal::Logs).then(|| match rows.stream_of(row).descriptor.log.body {
                BodyKind::Value => self.in_json(rows.body.get(row)),
                _ => self.in_text(rows.body.get(row)),
            });
        let details = self.in_details(signal, rows.details.get(row));
        [body.flatten(), self.in_json(rows.own_attributes(row)), details]
    }

    fn in_details(&self, signal: Signal, stored: &str) -> Option<String> {
        match signal {
            _ if !self.may_be_in(stored) => None,
            Signal::Logs => None,
            Signal::Traces => edit(details::try_parse(stored)?, |span: &mut SpanDetails| {
                self.texts([&mut span.status_message, &mut span.trace_state]);
                for event in &mut span.events {
                    self.texts([&mut event.name]);
                    self.attributes(&mut event.attributes);
                }
                for link in &mut span.links {
                    self.texts([&mut link.trace_state]);
                    self.attributes(&mut link.attributes);
                }
            })
            .map(|span| details::to_stored(&span)),
            Signal::Metrics => edit(details::try_parse(stored)?, |point: &mut PointDetails| {
                point.exemplars.iter_mut().for_each(|it| self.attributes(&mut it.attributes));
            })
            .map(|point| details::to_stored(&point)),
        }
    }

    fn in_stream(
        &self,
        signal: Signal,
        stream: &Stream,
        sources: &mut HashMap<u128, Option<Arc<Source>>>,
    ) -> Option<Arc<Stream>> {
        let source = sources.entry(stream.source.identity);
        let source = source.or_insert_with(|| self.in_source(&stream.source));
        let descriptor = edit(Descriptor::clone(&stream.descriptor), |it| {
            let (name, path, metric) = (&mut it.name, &mut it.inferred.path, &mut it.metric);
            let level = &mut it.log.severity_text;
            self.texts([name, path, level, &mut metric.unit, &mut metric.description]);
            self.attributes(&mut metric.metadata);
        });
        let attributes = self.in_json(&stream.attributes.0).map(Attributes);
        (source.is_some() || descriptor.is_some() || attributes.is_some()).then(|| {
            let source = source.as_ref().unwrap_or(&stream.source).clone();
            let descriptor = descriptor.unwrap_or_else(|| Descriptor::clone(&stream.descriptor));
            let attributes = attributes.unwrap_or_else(|| stream.attributes.clone());
            Arc::new(Stream::new(signal, source, &Template::from(descriptor), attributes))
        })
    }

    fn in_source(&self, source: &Source) -> Option<Arc<Source>> {
        let new = edit((source.resource.clone(), source.scope.clone()), |(resource, scope)| {
            self.attributes(resource);
            self.attributes(&mut scope.attributes);
            self.texts([&mut scope.name, &mut scope.version, &mut scope.schema_url]);
            self.texts([&mut scope.resource.schema_url]);
            for entity in &mut scope.resource.entities {
                self.texts([&mut entity.kind, &mut entity.schema_url]);
                self.texts(entity.id_keys.iter_mut().chain(&mut entity.description_keys));
            }
        });
        new.map(|(resource, scope)| Arc::new(Source::new(resource, scope)))
    }

    fn texts<'a>(&self, all: impl IntoIterator<Item = &'a mut String>) {
        for text in all {
            if let Some(masked) = self.in_text(text) {
                *text = masked;
            }
        }
    }

    fn attributes(&self, attributes: &mut Attributes) {
        if let Some(masked) = self.in_json(&attributes.0) {
            attributes.0 = masked;
        }
    }

    /// Rules out most stored JSON with one search, and no parsing.
    fn may_be_in(&self, stored: &str) -> bool {
        !stored.is_empty()
            && (self.is_anchored
                || memchr::memchr2(b'\\', b'$', stored.as_bytes()).is_some()
                || self.pattern.is_match(stored.as_bytes()))
    }

    /// Masks the keys and values of a stored value. A number that holds a match becomes a text.
    fn in_json(&self, stored: &str) -> Option<String> {
        if !self.may_be_in(stored) {
            return None;
        }
        let (mut masked, mut at, mut last_text) = (String::with_capacity(stored.len()), 0, 0);
        while let Some(first) = stored[at..].chars().next() {
            let (before, rest) = stored.split_at(at);
            let length = match first {
                '"' => json::quoted_length(rest).unwrap_or(rest.len()),
                '-' | '0'..='9' => rest.find([',', ']', '}']).unwrap_or(rest.len()),
                _ => first.len_utf8(),
            };
            let token = &rest[..length];
            let is_tag = ["\"$bytes\"", "\"$double\""].contains(&token);
            let key = before.ends_with(':').then(|| &before[last_text..]);
            let new = match first {
                '"' if is_tag || before.ends_with(DOUBLE_TAG) => None,
                '"' if before.ends_with(BYTES_TAG) => self.in_base64(&json::unquoted(token)),
                '"' => self.in_value(key, "\"", &json::unquoted(token)),
                '-' | '0'..='9' => self.in_value(key, "", token),
                _ => None,
            };
            match new {
                Some(text) => value::write_text(&text, &mut masked),
                None => masked.push_str(token),
            }
            last_text = if first == '"' { at } else { last_text };
            at += length;
        }
        (masked != stored).then_some(masked)
    }

    /// Masks a value. A match may start in its `key`, which has its quotes and colon, as it would in
    /// the line of JSON that the attribute came from.
    fn in_value(&self, key: Option<&str>, quote: &str, text: &str) -> Option<String> {
        let with_key = |key: &str| {
            let (member, start) = ([key, quote, text, quote].concat(), key.len() + quote.len());
            let found = self.pattern.captures_iter(member.as_bytes());
            let mut parts =
                found.take_while(|it| it.get_match().start() < key.len()).map(|it| part_of(&it));
            let part = parts.find(|part| part.end > start)?;
            let [from, to] =
                [part.start, part.end].map(|at| at.saturating_sub(start).min(text.len()));
            Some([text.get(..from)?, MARKER, text.get(to..)?].concat())
        };
        let masked = key.filter(|_| self.has_quote).and_then(with_key);
        self.in_text(masked.as_deref().unwrap_or(text)).or(masked)
    }

    fn in_base64(&self, encoded: &str) -> Option<String> {
        let bytes = self.in_bytes(&BASE64_STANDARD.decode(encoded).ok()?)?;
        Some(BASE64_STANDARD.encode(bytes))
    }

    fn in_text(&self, text: &str) -> Option<String> {
        self.in_bytes(text.as_bytes()).map(|masked| String::from_utf8_lossy(&masked).into_owned())
    }

    fn in_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        if !self.pattern.is_match(bytes) {
            return None;
        }
        let masked = self.pattern.replace_all(bytes, |found: &Captures| {
            let (whole, part) = (found.get_match().range(), part_of(found));
            [&bytes[whole.start..part.start], MARKER.as_bytes(), &bytes[part.end..whole.end]]
                .concat()
        });
        (masked != bytes).then(|| Cow::into_owned(masked))
    }
}

/// A pattern for a character, as it is or in any of JSON's escapes.
fn spellings(sign: char) -> String {
    let plain = regex::escape(&sign.to_string());
    if sign.is_ascii_alphanumeric() || " _-.".contains(sign) {
        return plain;
    }
    let quoted = serde_json::Value::from(sign.to_string()).to_string().replace('/', r"\/");
    let units = sign.encode_utf16(&mut [0; 2]).to_vec();
    let by_number = String::from_iter(units.iter().map(|unit| format!(r"\\u(?i:{unit:04x})")));
    format!("(?:{}|{by_number}|{plain})", regex::escape(&quoted[1..quoted.len() - 1]))
}

/// The part of a match that is replaced.
fn part_of(found: &Captures) -> Range<usize> {
    found.name(GROUP).unwrap_or_else(|| found.get_match()).range()
}

/// Gives the value as `change` leaves it, if that differs.
fn edit<T: Clone + PartialEq>(old: T, change: impl FnOnce(&mut T)) -> Option<T> {
    let mut new = old.clone();
    change(&mut new);
    (new != old).then_some(new)
}

/// Replaces some of a column's texts, which are given in order of row.
fn replace(column: &mut Texts, replacements: Vec<(usize, String)>) {
    if replacements.is_empty() {
        return;
    }
    let (mut new, mut next) = (Texts::default(), 0);
    for (row, text) in replacements {
        new.append(column, next..row);
        new.push(&text);
        next = row + 1;
    }
    new.append(column, next..column.len());
    *column = new;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_values_stay_well_formed() {
        let mask = Mask::of_pattern(r#"4111\d*|a"b|NaN|bytes|^x$|pw=(?<secret>\w+)"#).unwrap();
        for (stored, masked) in [
            (r#"{"card":41115,"n":7}"#, r#"{"card":"[redacted]","n":7}"#),
            (r#"{"q":["1a\"b2",null]}"#, r#"{"q":["1[redacted]2",null]}"#),
            (r#"{"x":"x","y":"xx"}"#, r#"{"[redacted]":"[redacted]","y":"xx"}"#),
            (r#"{"u":"?pw=abc&d"}"#, r#"{"u":"?pw=[redacted]&d"}"#),
            (r#"{"b":{"$bytes":"NDExMQ=="}}"#, r#"{"b":{"$bytes":"W3JlZGFjdGVkXQ=="}}"#),
        ] {
            assert_eq!(mask.in_json(stored).as_deref(), Some(masked));
        }
        assert_eq!(mask.in_json(r#"{"d":{"$double":"NaN"},"b":{"$bytes":""}}"#), None);
    }

    #[test]
    fn a_pattern_may_name_the_key_of_what_it_masks() {
        let mask = Mask::of_pattern(r#""password":"(?<secret>[^"]+)|"pin":\d+"#).unwrap();
        let masked = mask.in_json(r#"{"a":{"password":"é2"},"pin":1234,"b":["password","x"]}"#);
        let expected = r#"{"a":{"password":"[redacted]"},"pin":"[redacted]","b":["password","x"]}"#;
        assert_eq!(masked.unwrap(), expected);
    }

    #[test]
    fn a_text_is_found_where_a_line_of_json_has_escaped_it() {
        let masked = Mask::of_text("a/b\"c").unwrap().in_text(r#"a/b"c a/b\"c a\/b\"c"#);
        assert_eq!(masked.unwrap(), [MARKER; 3].join(" "));
        let masked = Mask::of_text("a&ä😀").unwrap().in_text(r"a\u0026\u00E4\ud83d\ude00");
        assert_eq!(masked.unwrap(), MARKER);
        assert!(Mask::of_text(&"/".repeat(16 << 10)).is_ok());
    }

    #[test]
    fn what_would_match_everywhere_is_refused() {
        assert!(["abc", "dact"].iter().all(|text| Mask::of_text(text).is_err()));
        assert!(["a*", "(", r"(?-u)\xff"].iter().all(|it| Mask::of_pattern(it).is_err()));
    }
}
