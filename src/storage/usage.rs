//! How much of a store each service takes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Signal, TimeRange};

/// Rows and their bytes on disk, by service and signal. The empty name stands for the smallest
/// services of a partition that has hundreds.
#[derive(Default)]
pub struct Usage(pub BTreeMap<(Arc<str>, Signal), Amount>);

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub rows: f64,
    pub bytes: f64,
}

impl Usage {
    /// Adds the part of `amount` that arrived in `range`, if it came evenly over `arrivals`.
    pub fn add(
        &mut self,
        key: (Arc<str>, Signal),
        amount: Amount,
        arrivals: TimeRange,
        range: TimeRange,
    ) {
        if let Some(within) = arrivals.overlap(range) {
            let (share, total) =
                (within.length() as f64 / arrivals.length() as f64, self.0.entry(key).or_default());
            total.rows += share * amount.rows;
            total.bytes += share * amount.bytes;
        }
    }
}
