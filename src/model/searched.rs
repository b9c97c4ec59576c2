//! The texts of a log that a search looks in: its body, and its attributes' values.

use super::attribute::text_of;
use super::json::{self, DEPTH_MAX};
use super::text::without_colours;
use super::{Batch, BodyKind};

/// Takes a text, and gives `true` to end the walk.
pub type Visitor<'a> = &'a mut dyn FnMut(&str) -> bool;

/// Visits the texts that are in a row rather than in its stream.
pub fn any_in_row(batch: &Batch, row: usize, visit: Visitor) -> bool {
    visit(&without_colours(&batch.body_text(row))) || any_beside_body(batch, row, visit)
}

/// Visits a row's attribute values, and the strings that escapes hide in a JSON body.
pub fn any_beside_body(batch: &Batch, row: usize, visit: Visitor) -> bool {
    let (descriptor, body) = (&batch.stream_of(row).descriptor, batch.body.get(row));
    let is_json = descriptor.inferred.fields || descriptor.log.body == BodyKind::Value;
    any_value(batch.own_attributes(row), visit)
        || is_json && body.contains('\\') && any_value(body.trim_ascii(), visit)
}

/// Visits each scalar within some JSON, such as a list of attributes.
pub fn any_value(json: &str, visit: Visitor) -> bool {
    fn any_within(value: &str, depth: usize, visit: Visitor) -> bool {
        let mut descend = |inner| depth <= DEPTH_MAX && any_within(inner, depth + 1, visit);
        if json::is_array(value) {
            json::items(value).any(descend)
        } else if json::is_map(value) || depth == 0 && value.starts_with('{') {
            json::find_in_members(value, |_, member| descend(member).then_some(())).next().is_some()
        } else {
            !["", "null"].contains(&value) && visit(&without_colours(&text_of(value)))
        }
    }
    any_within(json, 0, visit)
}
