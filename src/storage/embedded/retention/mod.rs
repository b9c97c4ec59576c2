//! Keeps a store within its retention, its caps and its disk.

pub mod expiry;
mod fairness;
pub mod forecast;
pub mod quota;
