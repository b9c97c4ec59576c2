//! Finds the values that a key has in a list of attributes, or in a log's JSON body.
//!
//! Dots in a key reach into maps, and each element of an array counts as a value of the array's key.

use std::borrow::Cow;

use super::json::{self, DEPTH_MAX};
use super::rules::synonyms;
use super::value::{self, Value};

/// Takes a value as it is written in JSON, and gives `true` to end the walk.
pub type Visitor<'a> = &'a mut dyn FnMut(&str) -> bool;

/// The longest path within which [`walk_object`] looks. Each value within it repeats the path.
pub const WALKED_PATH_BYTES_MAX: usize = 256;

/// An attribute's key, with the other names that it has in the semantic conventions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttributeKey {
    name: String,
    synonyms: Vec<&'static str>,
}

/// A list of attributes, as a JSON object or the empty text.
#[derive(Clone, Copy)]
pub enum List<'a> {
    Whole(&'a str),
    /// A stream's attributes, whose gaps a row's fill. The row may not be known yet.
    Split {
        shared: &'a str,
        own: Option<&'a str>,
    },
}

impl AttributeKey {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), synonyms: synonyms::of(name).collect() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key's own name, and then its synonyms.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.name).chain(self.synonyms.iter().copied())
    }

    /// Whether `visit` accepts one of the key's values, or `None` if the row is needed to tell.
    pub fn any(&self, list: List, visit: Visitor) -> Option<bool> {
        list.any(self.names(), visit)
    }

    /// Whether a stream's attributes leave this very key's value to the rows.
    pub fn is_gap_in(&self, shared: &str) -> bool {
        is_gap(shared, &self.name)
    }

    /// Whether an attribute with the key `own` may hold a value of this key.
    pub fn may_be_under(&self, own: &str) -> bool {
        self.names().any(|name| leads_to(own, name))
    }

    /// Which of a row's own attributes hold the key's values, given its stream's.
    pub fn gaps_in(&self, shared: &str) -> Gaps<'_> {
        for name in self.names() {
            let on_path = Vec::from_iter(json::members(shared).filter(|it| leads_to(&it.0, name)));
            let is_present = on_path.iter().any(|(key, _)| key == name);
            match on_path.iter().any(|(_, value)| *value == GAP) {
                true if is_present && on_path.len() == 1 => return Gaps::Sole(name),
                true => return Gaps::Several,
                false if is_present => break,
                false => {}
            }
        }
        Gaps::None
    }
}

/// The attributes of a row that hold the values of some key.
pub enum Gaps<'a> {
    None,
    /// The one with this key, and nothing else.
    Sole(&'a str),
    Several,
}

fn leads_to(key: &str, path: &str) -> bool {
    path.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub fn is_gap(shared: &str, key: &str) -> bool {
    json::member(shared, key) == Some(GAP)
}

/// Whether the key of a gap comes again later.
pub fn repeats_a_gap(shared: &str) -> bool {
    let last_gaps = json::find_in_members(shared, |_, value| (value == GAP).then_some(()));
    last_gaps.count() < json::members(shared).filter(|(_, value)| *value == GAP).count()
}

pub(super) const GAP: &str = "null";

impl<'a> List<'a> {
    /// The last value of each of these very keys.
    pub fn values<const N: usize>(self, keys: [&str; N]) -> [Option<&'a str>; N] {
        let (Self::Whole(object) | Self::Split { shared: object, .. }) = self;
        let mut values = [None; N];
        for (key, value) in json::members(object) {
            if let Some(index) = keys.iter().position(|wanted| *wanted == key) {
                values[index] = self.resolve(&key, value);
            }
        }
        values
    }

    /// A member's value, from the row if it is a gap. Gives `None` if that row is not known.
    fn resolve(self, key: &str, value: &'a str) -> Option<&'a str> {
        match self {
            Self::Split { own, .. } if value == GAP => Some(json::member(own?, key).unwrap_or(GAP)),
            _ => Some(value),
        }
    }

    /// Visits the values under the first of `names` that has any.
    fn any<'n>(self, names: impl Iterator<Item = &'n str>, visit: Visitor) -> Option<bool> {
        let (Self::Whole(object) | Self::Split { shared: object, .. }) = self;
        // Most lists lack the key, and searching their text is many times faster than walking them.
        let may_have = |name: &&str| {
            let first_word = name.split('.').next().unwrap_or_default();
            object.contains(first_word) || object.contains('\\')
        };
        for name in names.filter(may_have) {
            let mut is_present = false;
            let is_accepted = self.any_at(name, 0, &mut |value| {
                is_present = true;
                visit(value)
            })?;
            if is_present {
                return Some(is_accepted);
            }
        }
        Some(false)
    }

    fn any_at(self, path: &str, depth: usize, visit: Visitor) -> Option<bool> {
        let (Self::Whole(object) | Self::Split { shared: object, .. }) = self;
        // The last member for each length of key that leads to `path`. The whole path comes first.
        let (mut exact, mut prefixes) = (None, Vec::new());
        for (key, value) in json::members(object) {
            let key = if depth == 0 { &key } else { value::nested_key(&key) };
            match path.strip_prefix(key) {
                Some("") => exact = Some((key.len(), value)),
                Some(rest) if rest.starts_with('.') => {
                    prefixes.retain(|(length, _)| *length != key.len());
                    prefixes.push((key.len(), value));
                }
                _ => {}
            }
        }
        let mut answer = Some(false);
        for (length, value) in exact.into_iter().chain(prefixes) {
            match self.resolve(&path[..length], value) {
                Some(value) if any_within(value, path.get(length + 1..), depth + 1, visit) => {
                    return Some(true);
                }
                Some(_) => {}
                None => answer = None,
            }
        }
        answer
    }

    /// The first value that is not empty under `key` or a synonym, as text.
    pub fn text(self, key: &'static str) -> Option<String> {
        let mut found = None;
        self.any(std::iter::once(key).chain(synonyms::of(key)), &mut |value| {
            found = Some(text_of(value)).filter(|it| !it.is_empty()).map(Cow::into_owned);
            found.is_some()
        });
        found
    }
}

/// Visits an attribute's value, and its elements.
#[inline]
pub fn any_in_value(value: &str, visit: Visitor) -> bool {
    any_within(value, None, 1, visit)
}

/// Visits what lies at `path` within `value`, or without a path the value and its elements.
fn any_within(value: &str, path: Option<&str>, depth: usize, visit: Visitor) -> bool {
    match path {
        None if visit(value) => true,
        _ if depth > DEPTH_MAX => false,
        _ if json::is_array(value) => {
            json::items(value).any(|element| any_within(element, path, depth + 1, visit))
        }
        Some(path) if json::is_map(value) => {
            List::Whole(value).any_at(path, depth, visit) == Some(true)
        }
        _ => false,
    }
}

/// Visits every path of an object, with each of its values.
pub fn walk_object(object: &str, visit: &mut dyn FnMut(&str, &str)) {
    walk_members(&mut String::new(), object, 0, visit);
}

fn walk_members(path: &mut String, object: &str, depth: usize, visit: &mut dyn FnMut(&str, &str)) {
    let length = path.len();
    let enter = |path: &mut String, key: &str| {
        path.truncate(length);
        path.extend(if depth == 0 { ["", key] } else { [".", value::nested_key(key)] });
    };
    let containers = json::find_in_members(object, |key, value| {
        enter(path, key);
        visit(path, value);
        let is_container = json::is_map(value) || json::is_array(value);
        (is_container && path.len() <= WALKED_PATH_BYTES_MAX).then_some(value)
    });
    for (key, container) in Vec::from_iter(containers) {
        enter(path, &key);
        walk_within(path, container, depth + 1, visit);
    }
    path.truncate(length);
}

/// Visits all that lies within `value`, which lies at `path`.
fn walk_within(path: &mut String, value: &str, depth: usize, visit: &mut dyn FnMut(&str, &str)) {
    if depth <= DEPTH_MAX && json::is_array(value) {
        for element in json::items(value) {
            visit(path, element);
            walk_within(path, element, depth + 1, visit);
        }
    } else if depth <= DEPTH_MAX && json::is_map(value) {
        walk_members(path, value, depth, visit);
    }
}

/// A JSON value as a label shows it.
pub fn text_of(value: &str) -> Cow<'_, str> {
    if value.starts_with('"') {
        json::unquoted(value)
    } else if is_spelled_as_stored(value) && value != GAP {
        value.into()
    } else {
        Value::parse(value).to_text().into_owned().into()
    }
}

/// Whether a scalar surely has the spelling that the stored form would give it.
fn is_spelled_as_stored(value: &str) -> bool {
    match value.as_bytes() {
        [b'"', ..] => !value.contains('\\'),
        [b't' | b'f' | b'n', ..] => true,
        digits => digits.len() < 19 && digits.iter().all(u8::is_ascii_digit),
    }
}

/// The `"key":` that starts each of a key's pairs, as an index holds them.
pub fn key_term(key: &str) -> String {
    let mut term = String::new();
    value::write_text(key, &mut term);
    term + ":"
}

/// Visits the `"path":` and the `"path":value` of all that an object holds, as an index does.
pub fn terms_of_object(object: &str, visit: &mut dyn FnMut(&str)) {
    let mut term = String::new();
    walk_object(object, &mut |path, value| {
        term.clear();
        value::write_text(path, &mut term);
        term.push(':');
        visit(&term);
        if json::is_map(value) || json::is_array(value) {
            return;
        } else if is_spelled_as_stored(value) {
            term.push_str(value);
        } else {
            value::write_scalar(&Value::parse(value), &mut term);
        }
        visit(&term);
    });
}

/// Visits the terms of a row's own attributes. The row's stream has their keys, so a flat list needs
/// only its pairs, which stand ready.
#[inline]
pub fn terms_of_row(own: &str, visit: &mut dyn FnMut(&str)) {
    let mut is_nested = false;
    for pair in json::items(own) {
        is_nested |= pair.ends_with(['}', ']']);
        visit(pair);
    }
    if is_nested {
        terms_of_object(own, visit);
    }
}
