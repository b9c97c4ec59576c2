//! The rules by which telemetry is read, as `docs/rules.md` states them. Each stands here once.
//!
//! Their results are stored, in streams and in derived data. So a change to one must raise the
//! version of `inference` or of a section, in `storage/versions.rs`.

pub mod fingerprint;
pub mod inference;
pub mod log_fields;
pub mod log_time;
mod masks;
pub mod requests;
pub mod sampling;
pub mod series_labels;
pub mod severity;
mod stack;
pub mod synonyms;
pub mod verbatim;
