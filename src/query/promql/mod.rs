//! PromQL, over OpenTelemetry's metrics as Prometheus would name them.
//!
//! An expression is evaluated a series at a time, for all the times of a [`Grid`] at once. A sum
//! takes each series as it is read, so its memory grows with its answer alone. LogQL's
//! metric queries are the same expressions with another kind of leaf.

mod aggregation;
mod answer;
mod binary;
mod catalog;
mod column;
mod evaluator;
pub(super) mod expression;
mod fetch;
pub(super) mod function_names;
mod functions;
mod histograms;
mod leaves;
mod mapping;
mod names;
mod parser;
pub(super) mod series;
mod totals;
mod track;
mod walk;
mod windows;

pub use self::answer::Answer;

pub use self::evaluator::Request;
pub use self::parser::parse;
pub use self::series::{Grid, Millis};
