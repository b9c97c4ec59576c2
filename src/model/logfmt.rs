//! Reads the `key=value` pairs in a line of text.

use std::borrow::Cow;

use super::json;

/// The longest value that is read in prose, which keeps a line of many pairs from taking long.
const VALUE_BYTES_MAX: usize = 1024;

/// The line's pairs, skipping whatever is not one. A quoted value keeps its quotes and escapes.
pub fn pairs(line: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = line;
    std::iter::from_fn(move || {
        loop {
            let text = Some(rest.trim_start()).filter(|text| !text.is_empty())?;
            let word;
            (word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
            let Some((key, bare)) = word.split_once('=').filter(|(key, _)| !key.contains('"'))
            else {
                continue;
            };
            if bare.starts_with('"') {
                let value = &text[key.len() + 1..];
                let length = json::quoted_length(value)?;
                rest = &value[length..];
                return Some((key, &value[..length]));
            } else if !bare.contains(['"', '=']) {
                return Some((key, bare));
            }
        }
    })
}

/// Whether a key may have `sign`.
pub fn is_of_key(sign: char) -> bool {
    sign.is_alphanumeric() || "._-@".contains(sign)
}

/// The values after `key=` anywhere in `text`, as in `Order{id=42, n=3}` or `/orders?id=42&n=3`.
///
/// A value that is not quoted has two readings: up to the next space, and up to the first sign that
/// ends a value in prose. Only quotes are unescaped, so that an index knows every word of a value.
pub fn values_anywhere<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
    let after_key = move |(start, _): (usize, _)| {
        let rest = text[start + key.len()..].strip_prefix('=')?;
        let end = (0..=VALUE_BYTES_MAX.min(rest.len())).rfind(|it| rest.is_char_boundary(*it))?;
        (!text[..start].ends_with(is_of_key)).then_some(&rest[..end])
    };
    let readings = |rest: &'a str| match rest.starts_with('"').then(|| json::quoted_length(rest)) {
        Some(length) => [length.map(|end| rest[1..end - 1].replace("\\\"", "\"").into()), None],
        None => {
            let word = rest.split(char::is_whitespace).next().unwrap_or_default();
            let bare =
                word.trim_start_matches('\'').split(|sign| ",;&)]}\"'\\".contains(sign)).next();
            [Some(word), bare.map(|it| it.trim_end_matches(['.', ':']))].map(|it| it.map(Cow::from))
        }
    };
    text.match_indices(key).filter_map(after_key).flat_map(readings).flatten()
}
