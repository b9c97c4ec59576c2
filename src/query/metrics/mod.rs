//! The dashboard's list of metrics, and their charts. `docs/api.md` states the rules.

mod cell;
mod chart;
mod filter;
mod growth;
mod level;
mod line;
mod list;
mod rate;

pub use self::chart::MetricChart;
pub use self::line::{Agg, ChartRequest};
pub use self::list::Metrics;
