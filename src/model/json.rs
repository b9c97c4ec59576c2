//! Walks valid JSON in place. That is many times cheaper than parsing it, as nothing is allocated
//! and strings are skipped at the speed of `memchr`.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::de::IgnoredAny;

/// How many levels a walk descends. Each level is scanned anew, so this bounds the work.
pub const DEPTH_MAX: usize = 16;

/// Whether `text` is one JSON object, so that the other functions here may be given it.
pub fn is_object(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether a value has members. The objects that tag bytes and doubles in the stored form have none.
pub fn is_map(value: &str) -> bool {
    value.starts_with('{')
        && ![r#"{"$bytes":"#, r#"{"$double":"#].iter().any(|it| value.starts_with(it))
}

pub fn is_array(value: &str) -> bool {
    value.starts_with('[')
}

/// An array's elements, or an object's `"key":value` pairs, as they are written.
pub fn items(container: &str) -> impl Iterator<Item = &str> {
    let mut rest = container.trim_ascii_start().get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (bytes, mut index, mut depth) = (rest.as_bytes(), 0, 0);
        loop {
            match *bytes.get(index)? {
                b',' | b'}' | b']' if depth == 0 => break,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                b'"' => index += quoted_length(&rest[index..])? - 1,
                _ => {}
            }
            index += 1;
        }
        let item = rest[..index].trim_ascii();
        rest = &rest[index + 1..];
        Some(item).filter(|item| !item.is_empty())
    })
}

/// An object's keys, each with its value as it is written.
pub fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    items(object).filter_map(|pair| {
        let (key, rest) = pair.split_at_checked(quoted_length(pair)?)?;
        Some((unquoted(key), rest.trim_ascii_start().get(1..)?.trim_ascii_start()))
    })
}

/// What `read` finds in each member, in order, but for those whose key comes again later.
pub fn find_in_members<'a, T>(
    object: &'a str,
    mut read: impl FnMut(&str, &'a str) -> Option<T>,
) -> impl Iterator<Item = (Cow<'a, str>, T)> {
    let (mut found, mut places) = (Vec::new(), HashMap::<Cow<str>, usize>::default());
    for (key, value) in members(object) {
        if let Some(earlier) = (!places.is_empty()).then(|| places.remove(&key)).flatten() {
            found[earlier] = None;
        }
        if let Some(result) = read(&key, value) {
            places.insert(key.clone(), found.len());
            found.push(Some((key, result)));
        }
    }
    found.into_iter().flatten()
}

/// The last value of `key` in an object.
pub fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    members(object).filter(|(own, _)| own == key).last().map(|(_, value)| value)
}

/// The length of the quoted text that `text` starts with, including its quotes.
#[inline]
pub fn quoted_length(text: &str) -> Option<usize> {
    let (bytes, mut index) = (text.as_bytes(), 1);
    loop {
        index += memchr::memchr2(b'"', b'\\', bytes.get(index..)?)?;
        match bytes[index] {
            b'"' => return Some(index + 1),
            _escape => index += 2,
        }
    }
}

/// Removes a string's quotes and resolves its escapes, or keeps those if one of them is not JSON's.
#[inline]
pub fn unquoted(quoted: &str) -> Cow<'_, str> {
    let inner = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default();
    if inner.contains('\\') {
        serde_json::from_str::<String>(quoted).map_or(inner.into(), Cow::Owned)
    } else {
        inner.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_whatever_the_spacing_and_escapes() {
        let object = r#" { "a\"" : [1, "],"] ,"b":{"c":"\\"}, "\u00e9":null } "#;
        let found = Vec::from_iter(members(object).map(|(key, value)| (key.into_owned(), value)));
        let expected = [("a\"", r#"[1, "],"]"#), ("b", r#"{"c":"\\"}"#), ("é", "null")];
        assert_eq!(found, expected.map(|(key, value)| (key.to_owned(), value)));
        assert_eq!(["", "{}", "[ ]"].map(|empty| items(empty).count()), [0; 3]);
    }
}
