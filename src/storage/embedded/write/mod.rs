//! The write path, from a commit to a sealed partition.

pub mod bloom;
pub mod by_series;
pub mod head;
pub mod merge;
pub mod recovery;
pub mod reinfer;
mod rows;
pub mod seal;
pub mod signal_store;
