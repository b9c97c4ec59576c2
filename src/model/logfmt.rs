//! Reads the `key=value` pairs in a line of text.

use super::json;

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
