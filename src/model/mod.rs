//! What telemetry and questions about it look like in memory. Depends on nothing else here.

mod signal;

pub use signal::{PerSignal, Signal};
