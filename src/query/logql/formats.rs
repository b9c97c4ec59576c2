//! The fields of a line that is JSON or logfmt.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::model::{json, logfmt};

/// Limits on nested objects and on the name that their keys add up to. The rest is left out.
const DEPTH_MAX: usize = 16;
const NAME_BYTES_MAX: usize = 1024;

/// The values in a line as they are written, by label name.
pub type Fields<'a> = BTreeMap<String, &'a str>;

/// Flattens a JSON object's fields, and leaves out arrays. Gives `None` for any other line.
pub fn json(line: &str) -> Option<Fields<'_>> {
    json::is_object(line).then(|| of_object(line))
}

/// The fields of a line that is known to be a JSON object.
pub fn of_object(object: &str) -> Fields<'_> {
    fn add<'a>(prefix: &str, object: &'a str, depth: usize, fields: &mut Fields<'a>) {
        for (key, value) in BTreeMap::from_iter(json::members(object)) {
            let name = format!("{prefix}{}", key.trim());
            match value.as_bytes() {
                [b'{', ..] if depth < DEPTH_MAX && name.len() < NAME_BYTES_MAX => {
                    add(&(name + "_"), value, depth + 1, fields);
                }
                [b'{' | b'[' | b'n', ..] => {}
                _ => insert(fields, &name, value),
            }
        }
    }
    let mut fields = Fields::new();
    add("", object, 0, &mut fields);
    fields
}

/// Parses a logfmt line, skipping whatever is not `key=value`.
pub fn logfmt(line: &str) -> Fields<'_> {
    let mut fields = Fields::new();
    logfmt::pairs(line).for_each(|(key, value)| insert(&mut fields, key, value));
    fields
}

/// A field's value as a label has it.
pub fn text_of(written: &str) -> Cow<'_, str> {
    if written.starts_with('"') { json::unquoted(written) } else { written.into() }
}

fn insert<'a>(fields: &mut Fields<'a>, key: &str, value: &'a str) {
    let name = key.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let name = if name.starts_with(|letter: char| letter.is_ascii_digit()) {
        format!("_{name}")
    } else {
        name
    };
    if !name.is_empty() {
        fields.entry(name).or_insert(value);
    }
}
