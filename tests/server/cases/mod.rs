//! Cases with inputs and answers that are written out. Most faults of a store answer 200, so each
//! case reads its data back.

mod amplification;
mod awkward_json;
mod awkward_metrics;
mod awkward_values;
#[cfg(target_os = "linux")]
mod full_disk;
mod import;
mod lifecycle;
mod overload;
mod parameters;
mod refusals;
mod round_trip;
mod stock_tools;
mod transports;
