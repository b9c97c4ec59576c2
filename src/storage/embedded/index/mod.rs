//! Indexes, zone maps and Bloom filters, which let a read skip partitions and blocks with no match.

mod bits;
pub mod bloom;
pub mod indexer;
pub mod lookup;
pub mod postings;
pub mod terms;
pub mod widths;
pub mod zones;
