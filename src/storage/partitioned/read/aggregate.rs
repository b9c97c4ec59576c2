use std::sync::atomic::AtomicUsize;

use super::tally::Tally;
use super::{Query, Result};
use crate::model::{Aggregate, Aggregation, Filter, Measure, Selection};

impl Query<'_> {
    pub fn aggregate(&self, aggregation: &Aggregation) -> Result<Aggregate> {
        let measurable = match aggregation.measure {
            Measure::Count | Measure::Durations => None,
            Measure::Exceptions => Some(Filter::HasException),
            Measure::Values | Measure::Increase => Some(Filter::Recorded),
        };
        let filter = aggregation.selection.filter.clone().and(measurable);
        let selection = Selection { filter, ..aggregation.selection };
        let tallies = if aggregation.measure == Measure::Increase {
            vec![self.increases(aggregation, &selection)?]
        } else {
            let columns = Tally::columns(aggregation.measure);
            let bytes = AtomicUsize::new(0);
            let start = || Tally::new(aggregation);
            self.fold_rows(&selection, columns, start, |tally, batch| {
                tally.add(&batch);
                self.check_size(tally.add_growth_to(&bytes))
            })?
        };
        let mut aggregate = Aggregate::new();
        tallies.into_iter().for_each(|tally| tally.merge_into(&mut aggregate));
        Ok(aggregate)
    }
}
