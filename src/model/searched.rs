//! The texts of a log that a search looks in: its body, and its attributes' values.
//!
//! Of a repeated key, only the last value counts. The `any` functions keep to that in their answer,
//! but may show the visitor an earlier value too, which spares them a second pass.

use super::attribute::{is_gap, text_of};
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
fn any_beside_body(batch: &Batch, row: usize, visit: Visitor) -> bool {
    any_json(batch, row, &mut |json| any_value(json, visit))
}

/// Visits each scalar within some JSON, such as a list of attributes.
pub fn any_value(json: &str, visit: Visitor) -> bool {
    any_within::<false>(json, 0, visit)
}

/// Visits each scalar within one attribute's value.
pub fn any_in_value(json: &str, visit: Visitor) -> bool {
    any_within::<false>(json, 1, visit)
}

/// Visits exactly the texts that count, of a row and its stream, but for the body itself.
pub fn for_each_beside_body(batch: &Batch, row: usize, mut visit: impl FnMut(&str)) {
    let mut of_json = |json: &str| any_within::<true>(json, 0, &mut |text| (visit(text), false).1);
    of_json(&batch.stream_of(row).attributes.0);
    any_json(batch, row, &mut of_json);
}

/// Visits what [`any_in_row`] does beside the body, and maybe values that do not count. It is fast for
/// plain strings, which most values are.
#[inline]
pub fn at_least_beside_body(batch: &Batch, row: usize, mut visit: impl FnMut(&str)) {
    let own = batch.own_attributes(row);
    if own.contains('\\') || has_hidden_strings(batch, row) {
        any_beside_body(batch, row, &mut |text| (visit(text), false).1);
        return;
    }
    for pair in json::items(own) {
        let value =
            json::quoted_length(pair).and_then(|key| pair.get(key + 1..)).unwrap_or_default();
        match value.strip_prefix('"') {
            Some(text) => visit(text),
            None => _ = any_within::<false>(value, 1, &mut |text| (visit(text), false).1),
        }
    }
}

fn has_hidden_strings(batch: &Batch, row: usize) -> bool {
    let descriptor = &batch.stream_of(row).descriptor;
    let is_json = descriptor.inferred.fields || descriptor.log.body == BodyKind::Value;
    is_json && batch.body.get(row).contains('\\')
}

/// Visits the pieces of JSON in a row whose scalars are searched.
fn any_json(batch: &Batch, row: usize, visit: Visitor) -> bool {
    let (stream, body, own) =
        (batch.stream_of(row), batch.body.get(row), batch.own_attributes(row));
    let counts = |key: &str, value| is_gap(&stream.attributes.0, key).then_some(value);
    let is_in_own = match stream.repeats_a_gap {
        true => json::find_in_members(own, counts).any(|(_, value)| visit(value)),
        false => visit(own),
    };
    is_in_own || has_hidden_strings(batch, row) && visit(body.trim_ascii())
}

fn any_within<const IS_EXACT: bool>(value: &str, depth: usize, visit: Visitor) -> bool {
    let mut descend = |inner| depth <= DEPTH_MAX && any_within::<IS_EXACT>(inner, depth + 1, visit);
    let has_members = json::is_map(value) || depth == 0 && value.starts_with('{');
    if json::is_array(value) {
        json::items(value).any(descend)
    } else if has_members && IS_EXACT {
        json::find_in_members(value, |_, member| Some(member)).any(|(_, member)| descend(member))
    } else if has_members {
        json::find_in_members(value, |_, member| descend(member).then_some(())).next().is_some()
    } else {
        !["", "null"].contains(&value) && visit(&without_colours(&text_of(value)))
    }
}
