//! A level of durations that is stored group by group, so that a query can read a few groups alone.
//!
//! Each group has a rollup of its own: its cells, keyed by slice. The level holds those, keyed by
//! group. A section beside it locates each, and has one more: that of all endpoints together. So a
//! chart of five endpoints and "the others" reads five groups, and subtracts them from that total.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::cells::{self, entries, write_entry};
use crate::model::{
    Accumulator, Comparison, Field, Filter, Group, Measure, Relation, TimeRange, Value,
};
use crate::storage::StorageError;
use crate::storage::aggregate::Aggregator;
use crate::storage::embedded::disk::sidecar::{BlockHandle, Opened, SidecarWriter, damaged};

/// The section that locates each group's rollup within a level.
#[derive(Serialize, Deserialize)]
struct Directory<'a> {
    /// Where each group's rollup is.
    rollups: Vec<BlockHandle>,
    endpoints: &'a [u8],
}

/// The name of the section that a level has if it is stored this way. The coarsest is 0.
pub fn section(level: usize) -> String {
    format!("tracks/{level}")
}

/// Stores `slices`, whose cells are keyed by their index in `groups`. Gives their location.
pub fn write<'a>(
    level: usize,
    slices: impl Iterator<Item = (TimeRange, &'a [u8])>,
    groups: &[&Group],
    into: &mut SidecarWriter,
) -> BlockHandle {
    let (mut rollups, mut endpoints) = (vec![Vec::new(); groups.len()], Vec::new());
    for (slice, (times, cells)) in slices.enumerate() {
        let mut total = Accumulator::default();
        for (group, cell) in entries(cells).flatten() {
            write_entry(slice, cell, &mut rollups[group]);
            if groups[group].key.endpoint {
                cells::merge(Measure::Durations, cell, times, &mut total);
            }
        }
        if total.count > 0 {
            let mut cell = Vec::new();
            cells::write(Measure::Durations, &total, times, &mut cell);
            write_entry(slice, &cell, &mut endpoints);
        }
    }
    let (mut piece, mut parts) = (Vec::new(), Vec::new());
    for (group, rollup) in rollups.iter().enumerate() {
        write_entry(group, rollup, &mut piece);
        parts.push(piece.len() - rollup.len()..piece.len());
    }
    let (place, rollups) = into.put_parts(&piece, parts);
    into.add(section(level), &Directory { rollups, endpoints: &endpoints });
    place
}

/// The slices that a query takes from a level that is stored by group.
pub struct PerGroupLevel {
    pub directory: BlockHandle,
    pub piece: BlockHandle,
    /// The times of each taken slice, by its index.
    pub taken: HashMap<usize, TimeRange>,
}

impl PerGroupLevel {
    /// Adds the taken cells. `groups` maps each selected stored group to the aggregator's group.
    pub fn add_to(
        &self,
        aggregator: &mut Aggregator,
        groups: &[Option<u32>],
        file: &Opened,
    ) -> Result<(), StorageError> {
        let pool = pool_of_endpoints(aggregator);
        let apart = groups.iter().enumerate().filter(|(_, group)| **group != pool);
        let apart = Vec::from_iter(apart.filter_map(|(stored, group)| Some((stored, (*group)?))));
        // Beyond a quarter of the groups, one long read is faster than a short one for each.
        if apart.len() > groups.len() / 4 {
            let piece = file.unpack(self.piece)?;
            return self.add_all(aggregator, groups, &piece).ok_or_else(|| damaged(()));
        }
        let directory = file.unpack(self.directory)?;
        let Directory { rollups, endpoints } = postcard::from_bytes(&directory).map_err(damaged)?;
        let read = |(stored, group): (usize, u32)| {
            Ok((group, file.unpack(*rollups.get(stored).ok_or_else(|| damaged(()))?)?))
        };
        let apart = apart.into_iter().map(read).collect::<Result<Vec<_>, StorageError>>()?;
        let added = match pool {
            Some(pool) => self.add_with_rest(aggregator, &apart, (pool, endpoints)),
            None => {
                apart.iter().try_for_each(|(group, rollup)| self.add(aggregator, *group, rollup))
            }
        };
        added.ok_or_else(|| damaged(()))
    }

    /// Visits the taken cells of one group's rollup. Like all below, it gives `None` for damage.
    fn visit(
        &self,
        rollup: &[u8],
        mut visit: impl FnMut(TimeRange, &[u8]) -> Option<()>,
    ) -> Option<()> {
        entries(rollup).try_for_each(|entry| {
            let (slice, cell) = entry?;
            self.taken.get(&slice).map_or(Some(()), |times| visit(*times, cell))
        })
    }

    fn add(&self, aggregator: &mut Aggregator, group: u32, rollup: &[u8]) -> Option<()> {
        self.visit(rollup, |times, cell| {
            cells::merge(Measure::Durations, cell, times, aggregator.cell(group, times.from))
        })
    }

    fn add_all(
        &self,
        aggregator: &mut Aggregator,
        groups: &[Option<u32>],
        piece: &[u8],
    ) -> Option<()> {
        entries(piece).try_for_each(|entry| {
            let (stored, rollup) = entry?;
            groups.get(stored)?.map_or(Some(()), |group| self.add(aggregator, group, rollup))
        })
    }

    /// Adds the groups that are `apart`, and adds the remainder of `total` to `pool`.
    fn add_with_rest(
        &self,
        aggregator: &mut Aggregator,
        apart: &[(u32, Vec<u8>)],
        (pool, total): (u32, &[u8]),
    ) -> Option<()> {
        let mut rests = BTreeMap::<_, Accumulator>::new();
        self.visit(total, |times, cell| {
            cells::merge(Measure::Durations, cell, times, rests.entry(times.from).or_default())
        })?;
        for (group, rollup) in apart {
            self.visit(rollup, |times, stored| {
                let mut cell = Accumulator::default();
                cells::merge(Measure::Durations, stored, times, &mut cell)?;
                aggregator.cell(*group, times.from).merge(&cell);
                rests.get_mut(&times.from)?.remove_durations(&cell)
            })?;
        }
        for (time, rest) in rests.iter().filter(|(_, rest)| rest.count > 0) {
            aggregator.cell(pool, *time).merge(rest);
        }
        Some(())
    }
}

/// The group that takes every endpoint but those kept apart, if the aggregator has one.
fn pool_of_endpoints(aggregator: &mut Aggregator) -> Option<u32> {
    let of_all = matches!(
        aggregator.aggregation.selection.filter.conjuncts()[..],
        [Filter::Compare(Field::IsEndpoint, Comparison::Typed(Relation::Equal, Value::Bool(true)))]
    );
    (of_all && aggregator.aggregation.apart.is_some())
        .then(|| aggregator.group_id(Group::default()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GroupKey;

    #[test]
    fn a_level_is_pinned() {
        let group = |endpoint| Group {
            key: GroupKey { endpoint, ..GroupKey::default() },
            ..Group::default()
        };
        // A stored cell of `count` spans of 3 ns: count, last time, errors, sum and sketch.
        let cell = |count: u8| {
            let sum = (3.0 * f64::from(count)).to_le_bytes();
            [&[count, 0, 0][..], &sum, &[3, 0, 3, 0, 0, count]].concat()
        };
        let entry = |key: u8, bytes: Vec<u8>| [vec![key, bytes.len() as u8], bytes].concat();
        let cells = |all: &[(u8, u8)]| -> Vec<u8> {
            all.iter().flat_map(|(key, count)| entry(*key, cell(*count))).collect()
        };
        let slices = [cells(&[(0, 1), (1, 2), (2, 4)]), cells(&[(2, 8)])];
        let slices = (0..).map(TimeRange::at).zip(slices.iter().map(Vec::as_slice));
        let mut sidecar = SidecarWriter::new();
        let piece = write(2, slices, &[&group(true), &group(false), &group(true)], &mut sidecar);

        let sidecar = sidecar.into_memory();
        let read = |place| sidecar.open().unwrap().unpack(place).unwrap();
        let tracks = [cells(&[(0, 1)]), cells(&[(0, 2)]), cells(&[(0, 4), (1, 8)])];
        let whole = (0..).zip(tracks.clone()).flat_map(|(group, rollup)| entry(group, rollup));
        assert_eq!(read(piece), Vec::from_iter(whole));
        let (places, endpoints): (Vec<BlockHandle>, Vec<u8>) =
            sidecar.section("tracks/2").unwrap().unwrap();
        assert_eq!(Vec::from_iter(places.into_iter().map(read)), tracks);
        assert_eq!(endpoints, cells(&[(0, 5), (1, 8)]));
    }
}
