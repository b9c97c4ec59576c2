//! TraceQL's filters on single spans, its metrics of them, and the tag lists of Tempo's API.

mod metrics;
mod names;
mod parser;
mod search;
mod tags;

pub use self::names::field_named;
pub use self::parser::{parse, parse_metrics};
