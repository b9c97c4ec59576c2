//! The engine that keeps a data directory, on SQLite or DuckDB.
//!
//! Each signal is a sequence of partitions, cut by arrival. The newest, the head, takes commits; a
//! full one is sealed in the background and never changes again. A database only stores and returns
//! columns. Filtering and aggregation happen above it, once, so that the two cannot disagree.

mod backend;
mod backup;
mod catalog;
mod chunk;
mod context;
mod disk;
mod engine;
mod erasures;
mod index;
mod jobs;
mod open;
mod packed;
mod partition;
mod read;
mod retention;
mod rollup;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod tools;
mod usage;
mod write;

pub use self::backup::new_store::{NewStore, VerifiedFrame};
pub use self::backup::partition_files::PartitionFiles;
pub use self::disk::data_dir::hand_back;
pub use self::disk::inventory::Corruption;
pub use self::disk::manifest::partition_name;
pub use self::open::{check, create, is_store, open, open_settings, open_to_convert};
pub use self::tools::convert::Conversion;
