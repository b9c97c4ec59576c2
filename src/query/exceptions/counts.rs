//! Counts each throw once: in its first bucket, and in the group that has most of its stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::{Accumulator, Fingerprint, Group, ThrowCounter};
use crate::query::chart::Buckets;

pub struct Counted {
    pub group: Group,
    pub cell: Accumulator,
    pub count: u64,
    /// The group's throws that count in a deeper group instead, if there are any.
    pub deeper: Option<ThrowCounter>,
}

/// Counts the throws of each group, and drops the groups that are only partial views of others.
/// `on_drop` is given such a group, its cell, and the deeper groups of its site.
pub fn count_groups(
    groups: BTreeMap<Group, Accumulator>,
    mut on_drop: impl FnMut(&Group, &Accumulator, &[Counted]),
) -> Vec<Counted> {
    // Within a site, the greater fingerprint has more frames.
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(group, _)| Reverse(group.id));
    let (mut counted, mut site, mut counter) = (Vec::new(), None, ThrowCounter::default());
    let mut site_start = 0;
    for (group, cell) in groups {
        if site.replace(Fingerprint(group.id).site()) != Some(Fingerprint(group.id).site()) {
            (counter, site_start) = (ThrowCounter::default(), counted.len());
        }
        let throws = &cell.exceptions().throws;
        let (deeper, count) = (counter.common_with(throws), counter.count_new(throws));
        if count > 0 {
            counted.push(Counted { group, cell, count, deeper });
        } else {
            on_drop(&group, &cell, &counted[site_start..]);
        }
    }
    counted
}

/// The count of each bucket that has a throw of its own. Those in `counter` are left out.
pub fn throws_by_bucket(buckets: &Buckets, counter: Option<ThrowCounter>) -> Buckets<u64> {
    let mut counter = counter.unwrap_or_default();
    counter.reserve(buckets.values().map(|cell| cell.exceptions().throws.keys.len()).sum());
    let counts =
        buckets.iter().map(|(start, cell)| (*start, counter.count_new(&cell.exceptions().throws)));
    counts.filter(|(_, count)| *count > 0).collect()
}
