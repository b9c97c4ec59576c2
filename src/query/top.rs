//! Totals by group, where groups may be too many to hold: the top groups, and the sum of the rest.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{Queries, Result};
use crate::model::{
    Accumulator, Aggregation, Field, Group, GroupKey, Measure, Rank, Selection, Signal,
};

pub const BY_COUNT: Rank = |cell| cell.count;

#[derive(Default)]
pub struct Top {
    pub groups: BTreeMap<Group, Accumulator>,
    /// The total of all other groups, if there are any.
    pub rest: Option<Accumulator>,
}

impl Queries<'_> {
    /// Answers aggregations that each have a `top`, with the same groups apart in all of them.
    /// Every cell is exact.
    pub(super) fn top<const N: usize>(&self, aggregations: [Aggregation; N]) -> Result<[Top; N]> {
        let tops = self.totals(aggregations.clone())?;
        if tops.iter().all(|top| top.rest.is_none()) {
            return Ok(tops);
        }
        // A group that was pooled for a while lacks those rows, so the top is counted again.
        let groups = tops.into_iter().flat_map(|top| top.groups.into_keys());
        // A service's requests and its other spans are both kept apart, or neither.
        let with = |group: &Group, endpoint| Group {
            key: GroupKey { endpoint, ..group.key.clone() },
            ..group.clone()
        };
        let by_endpoint = aggregations.iter().any(|it| it.by.contains(&Field::IsEndpoint));
        let both = |group| [by_endpoint.then(|| with(&group, !group.key.endpoint)), Some(group)];
        let apart = HashSet::from_iter(groups.flat_map(both).flatten());
        self.totals(aggregations.map(|one| Aggregation { apart: Some(apart.clone()), ..one }))
    }

    /// Answers each aggregation once. Where one has a rest and no `apart`, its cells may lack rows.
    pub(super) fn totals<const N: usize>(
        &self,
        aggregations: [Aggregation; N],
    ) -> Result<[Top; N]> {
        let mut tops = std::array::from_fn(|_| Top::default());
        for (top, aggregation) in tops.iter_mut().zip(aggregations) {
            let groups = self.aggregate(&aggregation)?.into_iter();
            top.groups =
                groups.filter_map(|(group, mut all)| Some((group, all.pop_first()?.1))).collect();
            top.rest = top.groups.remove(&Group::default());
        }
        Ok(tops)
    }

    /// The names of the services that have selected spans or logs.
    pub(super) fn service_names(&self, selection: Selection) -> Result<Vec<String>> {
        let [top] = self.top([by_service(selection)])?;
        let mut budget = self.answer_budget();
        self.mark_cut_if(top.rest.is_some());
        let names = top.groups.into_keys().map(|group| group.key.service.to_string());
        Ok(names.take_while(|name| self.fits(&mut budget, name.len())).collect())
    }
}

/// Counts by service, with the measure that the signal's rollup has.
pub fn by_service(selection: Selection) -> Aggregation {
    let measure =
        if selection.signal == Signal::Traces { Measure::Durations } else { Measure::Count };
    Aggregation { top: Some(BY_COUNT), ..Aggregation::new(selection, measure).by([Field::Service]) }
}
