//! The files of a data directory: their names, checksums and sizes.

pub mod acknowledged;
pub mod cache;
pub mod data_dir;
pub mod directory;
pub mod files;
pub mod intervals;
pub mod inventory;
pub mod listing;
pub mod manifest;
pub mod marker;
pub mod reach;
pub mod reservation;
pub mod sealed_files;
pub mod services;
pub mod settings;
pub mod sidecar;
pub mod varint;
