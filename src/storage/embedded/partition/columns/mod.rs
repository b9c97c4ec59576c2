//! Sealed spans and logs as packed columns.
//!
//! Rows are cut into *groups*: blocks, or parts of those where rows are wide. Each column of a group
//! is a named *piece* of one file, and a table says where the pieces lie.

mod attributes;
mod group;
mod pieces;
mod read;
mod write;

pub use self::read::PackedRows;
pub use self::write::ColumnsWriter;
