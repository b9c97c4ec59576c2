//! Summaries: an aggregation's cells, worked out ahead at several resolutions.
//!
//! Each level cuts time into slices, and a slice knows the first and last time that it really holds.
//! A query takes a slice whole if that lies in its range and in one of its buckets. Otherwise it
//! looks at the next finer level, and past the finest at the rows. So counts are exact for any range.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cells;
use super::postings::{read_varint, write_varint};
use super::sidecar::{Place, Sidecar, SidecarWriter, damaged};
use crate::model::time::{self, DAY, HOUR, MINUTE, SECOND};
use crate::model::{
    Aggregate, Aggregation, Cell, Dimension, Facets, Filter, Group, Measure, Nanos, Selection,
    Signal, TimeRange,
};
use crate::storage::Fault;
use crate::storage::partitioned::intervals::Intervals;
use crate::storage::partitioned::tally::Tally;

/// Coarsest first. Each divides the one before.
const LEVELS: [Nanos; 5] = [DAY, HOUR, 5 * MINUTE, MINUTE, SECOND];

/// One kind of summary.
pub struct Kind {
    name: &'static str,
    pub signal: Signal,
    pub measure: Measure,
    by: &'static [Dimension],
    /// It has a section for each metric, as a query reads few of them.
    per_metric: bool,
}

const BY_SERVICE: &[Dimension] = &[Dimension::Service];
const BY_NAME: &[Dimension] = &[Dimension::Service, Dimension::Name];
const BY_SEVERITY: &[Dimension] = &[Dimension::Service, Dimension::Severity];

pub const INCREASES: Kind = Kind::new("increases", Signal::Metrics, Measure::Increase, BY_NAME);

/// The kinds that rows add up to in any order.
const KINDS: &[Kind] = &[
    Kind::new("durations", Signal::Traces, Measure::Durations, BY_NAME),
    Kind::new("exceptions", Signal::Traces, Measure::Exceptions, BY_SERVICE),
    Kind::new("counts", Signal::Logs, Measure::Count, BY_SEVERITY),
    Kind::new("exceptions", Signal::Logs, Measure::Exceptions, BY_SERVICE),
    Kind::new("counts", Signal::Metrics, Measure::Count, BY_SERVICE),
    Kind::new("values", Signal::Metrics, Measure::Values, BY_NAME),
];

/// A section: the coarsest level, and the way to the others.
#[derive(Serialize, Deserialize)]
struct Root<'a> {
    /// No slice of its finest level spans two buckets of this width.
    finest_step: Nanos,
    /// Each group's facets and id. Cells name their group by its index here.
    groups: Vec<(Facets, u64)>,
    #[serde(borrow)]
    slices: Vec<Slice<'a>>,
    finer: Vec<Place>,
}

#[derive(Serialize, Deserialize)]
struct Slice<'a> {
    times: TimeRange,
    /// For each: its group and its length as varints, then the cell.
    cells: &'a [u8],
}

type Level = Vec<(TimeRange, Vec<u8>)>;

/// What a section can and cannot say about a range.
pub struct Resolved {
    measure: Measure,
    pub finest_step: Nanos,
    groups: Vec<(Facets, u64)>,
    taken: Level,
    /// The times whose rows must be read, in order.
    pub leftovers: Vec<TimeRange>,
}

/// The finest step that is worth having for `rows` rows at `times`.
pub fn finest_step(times: &Intervals, rows: usize, block_rows: usize) -> Nanos {
    let worthwhile = |step: &Nanos| {
        let slices: Nanos = times.within(TimeRange::ALL).map(|range| range.length() / step).sum();
        // Charts ask for minutes. Seconds only serve to keep an edge's rows few.
        let rows_min = if *step < MINUTE { block_rows / 2 } else { block_rows.div_ceil(64) };
        slices as usize <= rows / rows_min
    };
    LEVELS.into_iter().rev().find(worthwhile).unwrap_or(DAY)
}

impl Kind {
    const fn new(
        name: &'static str,
        signal: Signal,
        measure: Measure,
        by: &'static [Dimension],
    ) -> Self {
        let per_metric = matches!(measure, Measure::Values | Measure::Increase);
        Self { name, signal, measure, by, per_metric }
    }

    pub fn all_of(signal: Signal) -> impl Iterator<Item = &'static Self> {
        KINDS.iter().filter(move |kind| kind.signal == signal)
    }

    /// The kind that knows enough about each row to answer `aggregation`.
    pub fn serving(aggregation: &Aggregation) -> Option<&'static Self> {
        let Aggregation { selection, measure, by, .. } = aggregation;
        let mut kinds = KINDS.iter().chain([&INCREASES]);
        let kind =
            kinds.find(|kind| (kind.signal, kind.measure) == (selection.signal, *measure))?;
        let knows = |filter: &&Filter| match filter {
            Filter::Service(_) => true,
            Filter::Endpoint | Filter::Metrics(_) => kind.by.contains(&Dimension::Name),
            Filter::MinSeverity(_) => kind.by.contains(&Dimension::Severity),
            _ => false,
        };
        let groups = by.iter().all(|dimension| kind.by.contains(dimension));
        let named = !kind.per_metric || selection.filter.metrics().is_some();
        (groups && named && selection.filter.conjuncts().iter().all(knows)).then_some(kind)
    }

    /// What it stores at `step`.
    pub fn aggregation(&self, step: Nanos) -> Aggregation {
        let selection =
            Selection { signal: self.signal, range: TimeRange::ALL, filter: Filter::ANYTHING };
        Aggregation::new(selection, self.measure).by(self.by).every(step)
    }

    /// The name of its section: for `metric`, if it has one for each.
    pub fn section(&self, metric: &str) -> String {
        format!("{}/{}", self.name, if self.per_metric { metric } else { "" })
    }

    pub fn sections_in<'a>(&self, sidecar: &'a Sidecar) -> impl Iterator<Item = &'a str> {
        sidecar
            .sections()
            .filter(|name| name.split_once('/').is_some_and(|(kind, _)| kind == self.name))
    }

    /// Writes the levels of `cells`, which are at `step`, that are each within `level_bytes_max`.
    /// The coarsest may be several times that. Gives `false` if not even that one is written.
    ///
    /// `metrics` get a section even if they have no cell.
    pub fn write<'a>(
        &self,
        (cells, step): (&Aggregate, Nanos),
        metrics: impl Iterator<Item = &'a str>,
        level_bytes_max: usize,
        into: &mut SidecarWriter,
    ) -> bool {
        const COARSEST_ALLOWANCE: usize = 16;
        let mut sections = BTreeMap::<String, Vec<_>>::new();
        let empty = metrics.chain((!self.per_metric).then_some(""));
        sections.extend(empty.map(|metric| (self.section(metric), Vec::new())));
        for group in cells {
            sections.entry(self.section(&group.0.facets.name)).or_default().push(group);
        }
        let mut levels: Vec<(Nanos, Vec<Level>)> = Vec::new();
        for step in LEVELS.into_iter().take_while(|level| *level >= step) {
            let level: Vec<_> = sections.values().map(|groups| self.level(groups, step)).collect();
            let bytes: usize = level.iter().flatten().map(|(_, cells)| cells.len() + 16).sum();
            let allowance = if levels.is_empty() { COARSEST_ALLOWANCE } else { 1 };
            // One that cuts nothing finer is not stored, and so is free.
            let count = |level: &[Level]| level.iter().map(Vec::len).sum::<usize>();
            let free = levels.last().is_some_and(|(_, coarser)| count(coarser) == count(&level));
            if !free && bytes / allowance > level_bytes_max {
                break;
            }
            levels.push((step, level));
        }
        let Some((finest_step, _)) = levels.last() else { return false };
        for (index, (name, groups)) in sections.into_iter().enumerate() {
            let mut own: Vec<&Level> = levels.iter().map(|(_, level)| &level[index]).collect();
            own.dedup_by_key(|level| level.len());
            let root = Root {
                finest_step: *finest_step,
                groups: groups.iter().map(|(group, _)| (group.facets.clone(), group.id)).collect(),
                slices: slices(own[0]),
                finer: own[1..].iter().map(|level| into.put(&slices(level))).collect(),
            };
            into.add(name, &root);
        }
        true
    }

    fn level(&self, groups: &[(&Group, &BTreeMap<Nanos, Cell>)], step: Nanos) -> Level {
        let mut by_slice = BTreeMap::<Nanos, Vec<(usize, &Cell)>>::new();
        for (group, (_, cells)) in groups.iter().enumerate() {
            for (start, cell) in *cells {
                by_slice.entry(time::floor(*start, step)).or_default().push((group, cell));
            }
        }
        let slice = |cells: Vec<(usize, &Cell)>| {
            let times = cells
                .iter()
                .map(|(_, cell)| TimeRange { from: cell.first_time, to: cell.last_time + 1 });
            let times = times.reduce(TimeRange::hull)?;
            let (mut bytes, mut one) = (Vec::new(), Vec::new());
            for same in cells.chunk_by(|a, b| a.0 == b.0) {
                one.clear();
                match same {
                    [(_, cell)] => cells::write(self.measure, cell, times, &mut one),
                    _ => {
                        cells::write(self.measure, &same.iter().map(|c| c.1).sum(), times, &mut one)
                    }
                }
                write_varint(same[0].0 as u64, &mut bytes);
                write_varint(one.len() as u64, &mut bytes);
                bytes.extend(&one);
            }
            Some((times, bytes))
        };
        by_slice.into_values().filter_map(slice).collect()
    }

    /// Picks the slices that answer for `aggregation`. Gives `None` if there is no such section.
    pub fn resolve(
        &self,
        sidecar: &Sidecar,
        section: &str,
        aggregation: &Aggregation,
    ) -> Result<Option<Resolved>, Fault> {
        let Some(place) = sidecar.place_of(section) else { return Ok(None) };
        let file = sidecar.open()?;
        let bytes = file.unpack(place)?;
        let Root { finest_step, groups, slices, finer } =
            postcard::from_bytes(&bytes).map_err(damaged)?;
        let (measure, taken, leftovers) = (self.measure, Vec::new(), vec![TimeRange::ALL]);
        let mut resolved = Resolved { measure, finest_step, groups, taken, leftovers };
        resolved.descend(&slices, aggregation);
        for place in finer {
            if !resolved.leftovers.is_empty() {
                let bytes = file.unpack(place)?;
                resolved.descend(
                    &postcard::from_bytes::<Vec<_>>(&bytes).map_err(damaged)?,
                    aggregation,
                );
            }
        }
        resolved.join_leftovers(aggregation.selection.range);
        Ok(Some(resolved))
    }
}

fn slices(level: &Level) -> Vec<Slice<'_>> {
    level.iter().map(|(times, cells)| Slice { times: *times, cells }).collect()
}

impl Resolved {
    /// Replaces the leftovers with those of their parts, in `slices`, that cannot be taken.
    fn descend(&mut self, slices: &[Slice], aggregation: &Aggregation) {
        let (range, open) = (aggregation.selection.range, std::mem::take(&mut self.leftovers));
        for &Slice { times, cells } in slices {
            let parent = open.get(open.partition_point(|open| open.to <= times.from));
            if !parent.is_some_and(|parent| parent.covers(times)) || range.overlap(times).is_none()
            {
                continue;
            }
            if range.covers(times)
                && aggregation.bucket_of(times.from) == aggregation.bucket_of(times.to - 1)
            {
                self.taken.push((times, cells.to_vec()));
            } else {
                self.leftovers.push(times);
            }
        }
    }

    /// Joins neighbours with nothing taken between them, so that their rows are read in one go.
    fn join_leftovers(&mut self, range: TimeRange) {
        self.taken.sort_by_key(|(times, _)| times.from);
        let taken_before =
            |times: &TimeRange| self.taken.partition_point(|t| t.0.from < times.from);
        let runs = self.leftovers.chunk_by(|a, b| taken_before(a) == taken_before(b));
        self.leftovers =
            runs.filter_map(|run| run[0].hull(run[run.len() - 1]).overlap(range)).collect();
    }

    /// Adds the slices that were taken.
    pub fn add_to(&self, tally: &mut Tally) -> Result<(), Fault> {
        let groups: Vec<_> =
            self.groups.iter().map(|(facets, id)| tally.group_of_facets(facets, *id)).collect();
        let mut add = |times: TimeRange, mut bytes: &[u8]| {
            while let Some(group) = read_varint(&mut bytes) {
                let length = read_varint(&mut bytes)? as usize;
                let cell = bytes.split_off(..length)?;
                if let Some(group) = groups.get(group as usize)? {
                    cells::merge(self.measure, cell, times, tally.cell(*group, times.from))?;
                }
            }
            Some(())
        };
        self.taken
            .iter()
            .try_for_each(|(times, bytes)| add(*times, bytes).ok_or_else(|| damaged(())))
    }
}
