//! Sealed points: their series by metric, and their samples in chunks.
//!
//! Streams, chunks and rows are all in the order of metric, service and series. A *page* is up to
//! 8,192 series of one metric, and is the unit that a query loads and caches.

pub mod directory;
mod format_1;
mod read;
mod rows;
mod streams;
pub mod write;

pub use self::read::{ChunkReader, SealedPoints};
