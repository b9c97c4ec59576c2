//! The fields of a line that is JSON or logfmt.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::model::{json, logfmt};

/// Limits on nested objects and on the name that their keys add up to. The rest is left out.
const DEPTH_MAX: usize = 16;
const NAME_BYTES_MAX: usize = 1024;

/// The values parsed from a line, by label name.
pub type Fields = BTreeMap<String, String>;

/// Flattens a JSON object's fields, and leaves out arrays. Gives `None` for any other line.
pub fn json(line: &str) -> Option<Fields> {
    fn add(prefix: &str, object: &str, depth: usize, fields: &mut Fields) -> Option<()> {
        for (key, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(object).ok()? {
            let (name, value) = (format!("{prefix}{}", key.trim()), value.get());
            match value.as_bytes() {
                [b'{', ..] if depth < DEPTH_MAX && name.len() < NAME_BYTES_MAX => {
                    add(&(name + "_"), value, depth + 1, fields)?;
                }
                [b'{' | b'[' | b'n', ..] => {}
                [b'"', ..] => insert(fields, &name, json::unquoted(value).into()),
                _ => insert(fields, &name, value.into()),
            }
        }
        Some(())
    }
    let mut fields = Fields::new();
    add("", line, 0, &mut fields).map(|()| fields)
}

/// Parses a logfmt line, skipping whatever is not `key=value`.
pub fn logfmt(line: &str) -> Fields {
    let mut fields = Fields::new();
    for (key, value) in logfmt::pairs(line) {
        let value = if value.starts_with('"') { json::unquoted(value) } else { value.into() };
        insert(&mut fields, key, value.into());
    }
    fields
}

fn insert(fields: &mut Fields, key: &str, value: String) {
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
