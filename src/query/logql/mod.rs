//! LogQL, over OpenTelemetry's logs as Loki would label them.

mod catalog;
mod counting;
mod formats;
mod label;
mod line_labels;
mod lines;
mod parser;
mod pipeline;
mod pushdown;

pub use self::parser::{LogQuery, parse};
pub use self::pipeline::Pipeline;
