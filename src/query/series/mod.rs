//! What PromQL and the dashboard's charts share: reading series on all cores, telling their writers
//! apart, and arithmetic on floats and histograms.

pub mod native;
pub mod read;
pub mod statistics;
pub mod writers;
