//! The mark of names that came from Prometheus or Loki, and so are shown exactly as they were sent.
//!
//! It is an attribute of the scope, for labels, and in a metric's metadata, for its name. So it
//! survives an export and an import.

use crate::model::Attributes;

pub const KEY: &str = "cliffless.names";
pub const VALUE: &str = "verbatim";
const STORED: &str = r#"{"cliffless.names":"verbatim"}"#;

pub fn mark() -> Attributes {
    Attributes(STORED.into())
}

pub fn is_mark(attributes: &Attributes) -> bool {
    attributes.0 == STORED
}
