//! The write path, from a commit to a sealed partition.

pub mod bloom;
pub mod by_series;
pub mod derive;
pub mod edit;
pub mod head;
pub mod merge;
mod publish;
pub mod recovery;
pub mod reinfer;
pub mod rewriter;
mod rows;
pub mod seal;
pub mod signal_store;
