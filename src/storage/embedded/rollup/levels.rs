//! Rollups: an aggregation's cells, computed ahead at several resolutions.
//!
//! Each level cuts time into slices, and a slice knows the first and last time that it really
//! holds. A query takes a slice whole if that lies in its range and in one of its buckets.
//! Otherwise it looks at the next finer level, and past the finest at the rows. So counts are exact
//! for any range.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::cells::{self, entries, write_entry};
use super::cover::Cover;
use super::per_group::{self, PerGroupLevel};
use crate::model::time::{self, DAY, HOUR, MINUTE, SECOND};
use crate::model::{
    Accumulator, Aggregate, Aggregation, Field, Filter, Group, Measure, Nanos, Selection, Signal,
    TimeRange,
};
use crate::storage::StorageError;
use crate::storage::aggregate::Aggregator;
use crate::storage::embedded::disk::intervals::Intervals;
use crate::storage::embedded::disk::sidecar::{
    BlockHandle, Opened, Sidecar, SidecarWriter, damaged, encode,
};

/// The slice width of each level, coarsest first. Each divides the one before.
const LEVELS: [Nanos; 5] = [DAY, HOUR, 5 * MINUTE, MINUTE, SECOND];

/// A rollup's definition: one measure of one signal, keyed by some fields.
pub struct Rollup {
    name: &'static str,
    pub signal: Signal,
    pub measure: Measure,
    by: &'static [Field],
    /// Whether the rollup has a section for each metric, as a query reads few of them.
    per_metric: bool,
}

const BY_SERVICE: &[Field] = &[Field::Service];
const BY_NAME: &[Field] = &[Field::Service, Field::Name];
const BY_FINGERPRINT: &[Field] = &[Field::Service, Field::Fingerprint];
const BY_SEVERITY: &[Field] = &[Field::Service, Field::Severity];

const ROLLUPS: &[Rollup] = &[
    Rollup::new("durations", Signal::Traces, Measure::Durations, BY_NAME),
    Rollup::new("exceptions", Signal::Traces, Measure::Exceptions, BY_FINGERPRINT),
    Rollup::new("counts", Signal::Logs, Measure::Count, BY_SEVERITY),
    Rollup::new("exceptions", Signal::Logs, Measure::Exceptions, BY_FINGERPRINT),
    Rollup::new("counts", Signal::Metrics, Measure::Count, BY_SERVICE),
    Rollup::new("values", Signal::Metrics, Measure::Values, BY_NAME),
];

/// The stored header of a rollup's section: its groups and its levels.
#[derive(Serialize, Deserialize)]
struct Root<'a> {
    /// The finest step: no slice of the finest level spans two buckets of this width.
    finest_step: Nanos,
    /// Each group's key and id, in postcard of their own. Cells name a group by its index here.
    #[serde(borrow)]
    groups: Vec<&'a [u8]>,
    /// The levels, coarsest first, each with the location of its slices' cells.
    levels: Vec<(Vec<Slice>, BlockHandle)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Slice {
    times: TimeRange,
    /// The slice's cells within its level's, keyed by group. Empty in a level of [`per_group`].
    cells: Range<usize>,
}

#[derive(Default)]
struct Level {
    slices: Vec<Slice>,
    cells: Vec<u8>,
}

/// The slices of a rollup's section that cover a range, and the times that they leave uncovered.
pub struct RollupCover<'a> {
    file: Opened<'a>,
    measure: Measure,
    pub finest_step: Nanos,
    /// The section's [`Root`], as stored.
    root: Vec<u8>,
    taken: Vec<Taken>,
    /// The times whose rows must be read, in order.
    pub leftovers: Vec<TimeRange>,
}

/// The slices of one level that a query takes.
struct Taken {
    level: usize,
    /// The slices, each with its index in the level.
    slices: Vec<(usize, Slice)>,
    place: BlockHandle,
}

/// The finest step that is worth having for `rows` rows at `times`, which keep at least `groups`
/// groups filled throughout.
pub fn finest_step(times: &Intervals, rows: usize, groups: usize, block_rows: usize) -> Nanos {
    let worthwhile = |step: &Nanos| {
        let slices: Nanos = times.within(TimeRange::ALL).map(|range| range.length() / step).sum();
        // Charts ask for minutes. Seconds only serve to keep an edge's rows few.
        let slice_rows_min = if *step < MINUTE { block_rows / 2 } else { block_rows.div_ceil(64) };
        // While it is built, a cell takes the memory of several rows.
        let cell_rows_min = block_rows.div_ceil(512);
        slices as usize <= rows / slice_rows_min.max(groups * cell_rows_min)
    };
    LEVELS.into_iter().rev().find(worthwhile).unwrap_or(DAY)
}

impl Rollup {
    const fn new(
        name: &'static str,
        signal: Signal,
        measure: Measure,
        by: &'static [Field],
    ) -> Self {
        let per_metric = matches!(measure, Measure::Values);
        Self { name, signal, measure, by, per_metric }
    }

    pub fn all_of(signal: Signal) -> impl Iterator<Item = &'static Self> {
        ROLLUPS.iter().filter(move |rollup| rollup.signal == signal)
    }

    /// The rollup that knows enough about each row to answer `aggregation`.
    pub fn serving(aggregation: &Aggregation) -> Option<&'static Self> {
        let Aggregation { selection, measure, .. } = aggregation;
        let rollup = ROLLUPS
            .iter()
            .find(|rollup| (rollup.signal, rollup.measure) == (selection.signal, *measure))?;
        let named = !rollup.per_metric || selection.filter.metric_names().is_some();
        (named && aggregation.is_answerable_by(rollup.by)).then_some(rollup)
    }

    /// The aggregation that the rollup stores at `step`.
    pub fn aggregation(&self, step: Nanos) -> Aggregation {
        let selection =
            Selection { signal: self.signal, range: TimeRange::ALL, filter: Filter::ANYTHING };
        Aggregation::new(selection, self.measure).by(self.by).every(step)
    }

    /// The name of the rollup's section: that for `metric`, if it has one per metric.
    pub fn section(&self, metric: &str) -> String {
        format!("{}/{}", self.name, if self.per_metric { metric } else { "" })
    }

    pub fn sections_in<'a>(&self, sidecar: &'a Sidecar) -> impl Iterator<Item = &'a str> {
        sidecar
            .sections()
            .filter(|name| name.split_once('/').is_some_and(|(rollup, _)| rollup == self.name))
    }

    /// Writes the levels of `cells`, which are at `step`, that are each within `level_bytes_max`.
    /// The coarsest may be several times that.
    pub fn write(
        &self,
        (cells, step): (&Aggregate, Nanos),
        level_bytes_max: usize,
        into: &mut SidecarWriter,
    ) {
        const COARSEST_ALLOWANCE: usize = 16;
        let mut sections = BTreeMap::<String, Vec<_>>::new();
        sections.extend((!self.per_metric).then(|| (self.section(""), Vec::new())));
        for group in cells {
            sections.entry(self.section(&group.0.key.name)).or_default().push(group);
        }
        let mut levels: Vec<(Nanos, Vec<Level>)> = Vec::new();
        for step in LEVELS.into_iter().take_while(|level| *level >= step) {
            let level: Vec<_> = sections.values().map(|groups| self.level(groups, step)).collect();
            let bytes: usize =
                level.iter().map(|own| own.cells.len() + 16 * own.slices.len()).sum();
            let allowance = if levels.is_empty() { COARSEST_ALLOWANCE } else { 1 };
            // A level that splits no slice further is not stored, and so costs nothing.
            let count = |level: &[Level]| level.iter().map(|own| own.slices.len()).sum::<usize>();
            let free = levels.last().is_some_and(|(_, coarser)| count(coarser) == count(&level));
            if !free && bytes / allowance > level_bytes_max {
                break;
            }
            levels.push((step, level));
        }
        let Some((finest_step, _)) = levels.last() else { return };
        for (index, (name, groups)) in sections.into_iter().enumerate() {
            let mut own = Vec::from_iter(levels.iter().map(|(step, level)| (*step, &level[index])));
            own.dedup_by_key(|(_, level)| level.slices.len());
            let groups = Vec::from_iter(groups.into_iter().map(|(group, _)| group));
            let put = |(number, (step, Level { slices, cells })): (usize, (Nanos, &Level))| {
                // Long ranges read these levels of every partition, and sketches are large.
                if self.measure != Measure::Durations || step <= MINUTE {
                    return (slices.clone(), into.put(cells));
                }
                let by_slice = slices.iter().map(|it| (it.times, &cells[it.cells.clone()]));
                let place = per_group::write(number, by_slice, &groups, into);
                (slices.iter().map(|it| Slice { cells: 0..0, ..*it }).collect(), place)
            };
            let stored = Vec::from_iter(groups.iter().map(|group| {
                let mut stored = Vec::new();
                encode(&(&group.key, group.id), &mut stored);
                stored
            }));
            let root = Root {
                finest_step: *finest_step,
                groups: stored.iter().map(Vec::as_slice).collect(),
                levels: own.into_iter().enumerate().map(put).collect(),
            };
            into.add(name, &root);
        }
    }

    fn level(&self, groups: &[(&Group, &BTreeMap<Nanos, Accumulator>)], step: Nanos) -> Level {
        let mut by_slice = BTreeMap::<Nanos, Vec<(usize, &Accumulator)>>::new();
        for (group, (_, cells)) in groups.iter().enumerate() {
            for (start, cell) in *cells {
                by_slice.entry(time::floor(*start, step)).or_default().push((group, cell));
            }
        }
        let (mut bytes, mut one) = (Vec::new(), Vec::new());
        let slice = |cells: Vec<(usize, &Accumulator)>| {
            let times = cells
                .iter()
                .map(|(_, cell)| TimeRange { from: cell.first_time, to: cell.last_time + 1 });
            let times = times.reduce(TimeRange::hull)?;
            let start = bytes.len();
            for same in cells.chunk_by(|a, b| a.0 == b.0) {
                one.clear();
                match same {
                    [(_, cell)] => cells::write(self.measure, cell, times, &mut one),
                    _ => {
                        cells::write(self.measure, &same.iter().map(|c| c.1).sum(), times, &mut one)
                    }
                }
                write_entry(same[0].0, &one, &mut bytes);
            }
            Some(Slice { times, cells: start..bytes.len() })
        };
        Level { slices: by_slice.into_values().filter_map(slice).collect(), cells: bytes }
    }

    /// Picks the slices that answer for `aggregation`. Gives `None` if there is no such section.
    pub fn resolve<'a>(
        &self,
        sidecar: &'a Sidecar,
        section: &str,
        aggregation: &Aggregation,
    ) -> Result<Option<RollupCover<'a>>, StorageError> {
        let Some(place) = sidecar.handle_of(section) else { return Ok(None) };
        let file = sidecar.open()?;
        let root = file.unpack(place)?;
        let Root { finest_step, levels, .. } = postcard::from_bytes(&root).map_err(damaged)?;
        let (measure, mut cover) = (self.measure, Cover::new(aggregation));
        let taken = levels.into_iter().enumerate().map(|(level, (slices, place))| Taken {
            level,
            slices: cover.descend(slices, |slice| slice.times),
            place,
        });
        let taken = taken.filter(|taken| !taken.slices.is_empty()).collect();
        let leftovers = cover.into_leftovers();
        Ok(Some(RollupCover { file, measure, finest_step, root, taken, leftovers }))
    }
}

impl RollupCover<'_> {
    /// Adds the cells of the chosen slices to `aggregator`.
    pub fn add_to(&self, aggregator: &mut Aggregator) -> Result<(), StorageError> {
        let Root { groups, .. } = postcard::from_bytes(&self.root).map_err(damaged)?;
        let group =
            |stored| aggregator.group_of_stored(stored, postcard::from_bytes).map_err(damaged);
        let groups = groups.into_iter().map(group).collect::<Result<Vec<_>, _>>()?;
        for Taken { level, slices, place } in &self.taken {
            let directory = self.file.sidecar.handle_of(&per_group::section(*level));
            if let Some(directory) = directory.filter(|_| self.measure == Measure::Durations) {
                let taken = slices.iter().map(|(index, slice)| (*index, slice.times)).collect();
                PerGroupLevel { directory, piece: *place, taken }
                    .add_to(aggregator, &groups, &self.file)?;
                continue;
            }
            let level = self.file.unpack(*place)?;
            let mut add = |Slice { times, cells }: &Slice| {
                entries(level.get(cells.clone())?).try_for_each(|entry| {
                    let (stored, cell) = entry?;
                    let Some(group) = groups.get(stored)? else { return Some(()) };
                    cells::merge(self.measure, cell, *times, aggregator.cell(*group, times.from))
                })
            };
            slices.iter().try_for_each(|(_, slice)| add(slice)).ok_or_else(|| damaged(()))?;
        }
        Ok(())
    }
}
