//! Aggregates that are computed ahead, so that a chart or a table need not read rows.

pub mod cells;
pub mod levels;
pub mod per_group;
