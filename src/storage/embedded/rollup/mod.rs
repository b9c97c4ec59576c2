//! Aggregates that are computed ahead, so that a chart or a table need not read rows.

pub mod by_stream;
pub mod cells;
mod cover;
pub mod levels;
pub mod per_group;
