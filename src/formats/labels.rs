//! Parses a set of labels as Prometheus and Loki write it: `{name="value", …}`.

use std::borrow::Cow;

use crate::model::json::quoted_length;

/// The most labels of one series or stream.
pub const LABELS_MAX: usize = 256;

pub type Label<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

/// Adds the labels that `text` starts with, and gives the text after them. A quoted name without a
/// value is the metric's.
pub fn parse<'a>(text: &'a str, labels: &mut Vec<Label<'a>>) -> Option<&'a str> {
    let mut rest = text.strip_prefix('{')?.trim_ascii_start();
    while !rest.starts_with('}') {
        let (name, after) = match rest.starts_with('"') {
            true => quoted(rest)?,
            false => {
                let (name, after) = rest.split_at(rest.find(['=', ' ', ',', '"', '}'])?);
                (Some(name).filter(|name| !name.is_empty())?.as_bytes().into(), after)
            }
        };
        let (label, after) = match after.trim_ascii_start().strip_prefix('=') {
            Some(value) => {
                quoted(value.trim_ascii_start()).map(|(it, after)| ((name, it), after))?
            }
            None if rest.starts_with('"') => ((b"__name__".into(), name), after),
            None => return None,
        };
        labels.push(label);
        rest = after.trim_ascii_start();
        if labels.len() > LABELS_MAX {
            return None;
        } else if !rest.starts_with('}') {
            rest = rest.strip_prefix(',')?.trim_ascii_start();
        }
    }
    Some(&rest[1..])
}

/// The quoted text that `text` starts with, and the text after it.
fn quoted(text: &str) -> Option<(Cow<'_, [u8]>, &str)> {
    let length = text.starts_with('"').then(|| quoted_length(text))??;
    Some((unescaped(&text[1..length - 1]), &text[length..]))
}

/// Resolves Go's escapes. Any other backslash stands for itself.
pub fn unescaped(text: &str) -> Cow<'_, [u8]> {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend_from_slice(before.as_bytes());
        rest = &after[write_escape(after, &mut bytes).unwrap_or_else(|| {
            bytes.push(b'\\');
            0
        })..];
    }
    if bytes.is_empty() {
        text.as_bytes().into()
    } else {
        [&bytes, rest.as_bytes()].concat().into()
    }
}

/// Writes what the text after a backslash starts with, and gives its length.
fn write_escape(text: &str, bytes: &mut Vec<u8>) -> Option<usize> {
    let (letter, mut buffer) = (*text.as_bytes().first()?, [0; 4]);
    let Some((_, digits)) = [(b'x', 2), (b'u', 4), (b'U', 8)].into_iter().find(|it| it.0 == letter)
    else {
        bytes.push(
            b"\\\"\n\t\r\x07\x08\x0c\x0b"[b"\\\"ntrabfv".iter().position(|it| *it == letter)?],
        );
        return Some(1);
    };
    let number = u32::from_str_radix(text.get(1..=digits)?, 16).ok()?;
    match letter {
        b'x' => bytes.push(number as u8),
        _ => bytes.extend(char::from_u32(number)?.encode_utf8(&mut buffer).bytes()),
    }
    Some(1 + digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_are_read_with_their_escapes() {
        let mut labels = Vec::new();
        let rest = parse(r#"{ "a.b", c = "\"\u00e9\x41\d}" ,"é"="",} 1"#, &mut labels);
        let expected = [("__name__", "a.b"), ("c", "\"éA\\d}"), ("é", "")];
        assert_eq!(labels, expected.map(|(a, b)| (a.as_bytes().into(), b.as_bytes().into())));
        assert_eq!(rest, Some(" 1"));
        for text in ["", "{", "{a}", "{a=1}", r#"{a="1" b="2"}"#, r#"{="1"}"#, r#"{a="\"}"#] {
            assert_eq!(parse(text, &mut Vec::new()), None, "{text}");
        }
    }
}
