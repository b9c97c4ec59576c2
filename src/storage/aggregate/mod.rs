//! Adds rows up into an aggregation's cells.

mod examples;
mod exceptions;
mod grouping;
mod leaders;
mod totals;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;

pub use self::examples::Examples;
use self::exceptions::Thinning;
use self::grouping::Drafts;
pub use self::totals::Totals;
use crate::model::{
    Accumulator, Aggregate, Aggregation, Batch, Exception, Group, GroupKey, Measure, Nanos, Record,
    Stream, TimeRange,
};
use crate::storage::blocks::Classifier;

pub struct Aggregator<'a> {
    pub aggregation: Cow<'a, Aggregation>,
    group_ids: HashMap<Group, u32>,
    /// The group of each stored rollup key, which spares parsing it again for each partition.
    stored_groups: HashMap<Box<[u8]>, Option<u32>>,
    /// Indexes into `cells`, by group and bucket.
    cell_ids: HashMap<(u32, Nanos), u32>,
    cells: Vec<Accumulator>,
    /// The last lookup in `cell_ids`. Consecutive rollup entries often map to the same cell.
    last_cell: Option<((u32, Nanos), u32)>,
    /// The streams that `slots` is for.
    streams: Arc<Vec<Arc<Stream>>>,
    slots: Vec<Slot>,
    drafts: Drafts,
    /// Classifies the streams of batches, where the rows tell their groups.
    classifier: Option<Classifier>,
    thinning: Thinning,
    measured_bytes: usize,
    added_since_measured: usize,
}

/// The cell of a stream's last row, which is nearly always that of its next row too.
#[derive(Clone, Copy)]
struct Slot {
    facts: Option<StreamFacts>,
    bucket: TimeRange,
    cell: u32,
}

const NO_BUCKET: TimeRange = TimeRange { from: 0, to: 0 };

/// The stream data that the row loop needs. Streams are scattered in memory, so each is read once.
#[derive(Clone, Copy, Default)]
struct StreamFacts {
    group: u32,
    recorded: bool,
    error: bool,
    weight: f64,
}

impl StreamFacts {
    fn of(stream: &Stream, group: u32) -> Self {
        Self {
            group,
            recorded: stream.descriptor.is_recorded(),
            error: stream.error,
            weight: stream.weight,
        }
    }
}

impl<'a> Aggregator<'a> {
    pub fn new(aggregation: &'a Aggregation) -> Self {
        Self::of(Cow::Borrowed(aggregation))
    }

    pub fn owning(aggregation: Aggregation) -> Self {
        Self::of(Cow::Owned(aggregation))
    }

    fn of(aggregation: Cow<'a, Aggregation>) -> Self {
        Self {
            aggregation,
            group_ids: HashMap::default(),
            stored_groups: HashMap::default(),
            cell_ids: HashMap::default(),
            cells: Vec::new(),
            last_cell: None,
            streams: Arc::default(),
            slots: Vec::new(),
            drafts: Drafts::default(),
            classifier: None,
            thinning: Thinning::default(),
            measured_bytes: 0,
            added_since_measured: 0,
        }
    }

    /// Adds the measurable rows of `batch`, which count exceptions or are grouped by their streams.
    pub fn add(&mut self, batch: &Batch) {
        match self.aggregation.measure {
            Measure::Count | Measure::Numbers => self.add_each(batch, |_, _, _| {}),
            Measure::Durations => self.add_each(batch, |cell, facts, row| {
                cell.add_duration(batch.elapsed(row), facts.error, facts.weight);
            }),
            Measure::Values => {
                self.add_each(batch, |cell, _, row| cell.add_value(batch.value[row]))
            }
            Measure::Exceptions => self.add_thrown(batch, self.aggregation.selection.range),
        }
    }

    /// The cells of `batch` alone, which has these `exceptions`, at `step`. Each stream's group is
    /// remembered for the next call.
    pub fn roll_up(
        &mut self,
        batch: &Batch,
        exceptions: &[(usize, Exception)],
        step: Nanos,
    ) -> Aggregate {
        self.aggregation.to_mut().step = Some(step);
        match self.aggregation.measure {
            Measure::Exceptions => self.add_exceptions(batch, exceptions),
            _ => self.add(batch),
        }
        let mut aggregate = Aggregate::new();
        self.merge_into(&mut aggregate);
        aggregate
    }

    #[inline]
    fn add_each(&mut self, batch: &Batch, measure: impl Fn(&mut Accumulator, StreamFacts, usize)) {
        self.look_at(batch);
        self.added_since_measured += batch.len();
        for (row, (&time, &stream)) in batch.time.iter().zip(&batch.stream).enumerate() {
            if self.slots[stream as usize].bucket.contains(time) || self.move_slot(stream, time) {
                let slot = &self.slots[stream as usize];
                let cell = &mut self.cells[slot.cell as usize];
                measure(cell, slot.facts.unwrap_or_default(), row);
                cell.count_at(time);
            }
        }
    }

    /// Sizes `slots` for `batch`. A head's streams only grow, so the earlier slots stay valid.
    fn look_at(&mut self, batch: &Batch) {
        if !Arc::ptr_eq(&self.streams, &batch.streams) {
            let pairs = self.streams.iter().zip(batch.streams.iter());
            self.slots.truncate(pairs.take_while(|(old, new)| Arc::ptr_eq(old, new)).count());
            self.streams = batch.streams.clone();
            let unused = Slot { facts: None, bucket: NO_BUCKET, cell: 0 };
            self.slots.resize(self.streams.len(), unused);
        }
    }

    /// Moves a stream's slot to `time`'s cell. Gives `false` if its rows are not measurable.
    fn move_slot(&mut self, stream: u32, time: Nanos) -> bool {
        let facts = self.facts_of(stream);
        if self.aggregation.measure == Measure::Values && !facts.recorded {
            return false;
        }
        let bucket = self.bucket_around(time);
        let cell = self.cell_id(facts.group, bucket.from);
        self.slots[stream as usize] = Slot { facts: Some(facts), bucket, cell };
        true
    }

    fn bucket_around(&self, time: Nanos) -> TimeRange {
        let from = self.aggregation.bucket_of(time);
        TimeRange { from, to: from.saturating_add(self.aggregation.step.unwrap_or(Nanos::MAX)) }
    }

    fn facts_of(&mut self, id: u32) -> StreamFacts {
        if let Some(facts) = self.slots[id as usize].facts {
            return facts;
        }
        let group = self.group_id(self.aggregation.group_of(&self.streams[id as usize]));
        *self.slots[id as usize].facts.insert(StreamFacts::of(&self.streams[id as usize], group))
    }

    /// The group of a rollup's cells, unless the filter leaves them out.
    pub fn group_of_key(&mut self, key: &GroupKey, id: u64) -> Option<u32> {
        let selected = self.aggregation.selection.filter.evaluate(Record::of_key(key))?;
        selected.then(|| self.group_id(self.aggregation.group_of_record(Record::of_key(key), id)))
    }

    /// Like [`Self::group_of_key`], for a key and an id that `parse` reads from `stored`.
    pub fn group_of_stored<'s, E>(
        &mut self,
        stored: &'s [u8],
        parse: impl FnOnce(&'s [u8]) -> Result<(GroupKey, u64), E>,
    ) -> Result<Option<u32>, E> {
        const REMEMBERED_MAX: usize = 4096;
        if let Some(group) = self.stored_groups.get(stored) {
            return Ok(*group);
        }
        let (key, id) = parse(stored)?;
        let group = self.group_of_key(&key, id);
        if self.stored_groups.len() < REMEMBERED_MAX {
            self.stored_groups.insert(stored.into(), group);
        }
        Ok(group)
    }

    pub fn group_id(&mut self, group: Group) -> u32 {
        let next = self.group_ids.len() as u32;
        *self.group_ids.entry(group).or_insert(next)
    }

    fn cell_id(&mut self, group: u32, bucket: Nanos) -> u32 {
        let key = (group, bucket);
        if let Some((_, id)) = self.last_cell.filter(|last| last.0 == key) {
            return id;
        }
        let id = *self.cell_ids.entry(key).or_insert_with(|| {
            self.cells.push(Accumulator::default());
            self.cells.len() as u32 - 1
        });
        self.last_cell = Some((key, id));
        id
    }

    /// The group's cell for `time`, which the caller must not leave empty.
    pub fn cell(&mut self, group: u32, time: Nanos) -> &mut Accumulator {
        self.added_since_measured += 1;
        let id = self.cell_id(group, self.aggregation.bucket_of(time));
        &mut self.cells[id as usize]
    }

    /// The approximate memory in use, with the aggregate and the page that it becomes. Measuring
    /// visits every cell, so it is done only once there has been as much other work.
    pub fn bytes(&mut self) -> usize {
        if self.added_since_measured >= self.cells.len() / 4 {
            self.thin_throws();
            let groups = self.group_ids.keys().map(|group| 2 * group_bytes(group));
            let cells = self.cells.iter().map(|cell| cell.bytes() + 2 * Accumulator::BYTES);
            (self.measured_bytes, self.added_since_measured) =
                (groups.chain(cells).sum::<usize>() + self.drafts.bytes, 0);
        }
        self.measured_bytes
    }

    /// Adds this aggregator's growth to a memory total that several share, and gives the total.
    pub fn add_growth_to(&mut self, total: &AtomicUsize) -> usize {
        let before = self.measured_bytes;
        let growth = self.bytes().wrapping_sub(before);
        total.fetch_add(growth, Ordering::Relaxed).wrapping_add(growth)
    }

    pub fn into_aggregate(mut self) -> Aggregate {
        let mut aggregate = Aggregate::new();
        self.merge_into(&mut aggregate);
        aggregate
    }

    /// Moves the cells into `aggregate`.
    pub fn merge_into(&mut self, aggregate: &mut Aggregate) {
        self.slots.iter_mut().for_each(|slot| slot.bucket = NO_BUCKET);
        (self.last_cell, self.drafts) = Default::default();
        let mut by_group = vec![Vec::new(); self.group_ids.len()];
        let mut cells = std::mem::take(&mut self.cells);
        for ((group, bucket), id) in std::mem::take(&mut self.cell_ids) {
            by_group[group as usize].push((bucket, id));
        }
        for (group, id) in &self.group_ids {
            let buckets = &mut by_group[*id as usize];
            if buckets.is_empty() {
                continue;
            }
            let merged = aggregate.entry(group.clone()).or_default();
            // Cells are large, and a tree that is built in order does not shift them about.
            buckets.sort_unstable();
            let new = buckets.iter().filter_map(|(bucket, id)| {
                let cell = &mut cells[*id as usize];
                let Some(known) = merged.get_mut(bucket) else {
                    return Some((*bucket, std::mem::take(cell)));
                };
                known.merge(cell);
                None
            });
            let mut new = new.collect();
            merged.append(&mut new);
        }
    }
}

/// A group's approximate size in an aggregate, where its B-tree has room for 11 cells however few
/// it holds.
fn group_bytes(group: &Group) -> usize {
    let Group { key, labels, .. } = group;
    let labels: usize = labels.iter().map(|label| label.len() + 32).sum();
    let texts = key.service.len() + key.name.len() + labels * 3 / 2;
    2 * size_of::<Group>() + 11 * Accumulator::BYTES + texts
}
