//! The inside of the `cliffless` command. `ARCHITECTURE.md` gives the tour.
//!
//! **This library is internal.** It serves the binary and `fuzz/`, and changes without notice.
//! What stays stable is the command line, the HTTP routes and the stored data.

mod alerts;
mod allocator;
mod api;
mod archive;
mod auth;
pub mod cli;
mod collect;
mod control;
mod failpoint;
pub mod formats;
mod ingest;
pub mod model;
mod net;
pub mod otlp;
mod pressure;
pub mod query;
mod storage;
