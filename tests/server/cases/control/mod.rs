//! The owner's control of the data: ingest rules, usage, fairness at a cap, and erasures.

mod cap;
pub mod erasures;
mod rules;
mod usage;

use crate::otlp::build::*;
use crate::otlp::*;

fn of_service(name: &str, items: impl IntoIterator<Item = impl Into<Item>>) -> Vec<Record> {
    records_from(&origin(vec![attr("service.name", name)]), items)
}
