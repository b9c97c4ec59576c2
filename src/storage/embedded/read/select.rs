//! Selects series: finds their chunks in every partition, then unpacks one group at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::new_series::Newcomer;
use super::pages::{PageReader, WantedPage, wanted_pages};
use super::{Result, SnapshotReader};
use crate::model::{
    Accumulation, Depth, Metric, Nanos, Parts, Samples, Selected, Series, SeriesSelection,
    SeriesVisitor,
};

/// The most packed bytes that one task reads. Each task reads every partition once, so fewer would
/// repeat more of those reads.
const TASK_BYTES_MAX: usize = 16 << 20;
/// What a chunk costs beside its bytes: in the plan's memory, and roughly in time.
const CHUNK_BYTES: usize = 64;

/// A chunk: the index of its page, and its own index there.
type ChunkAt = (u32, u32);

/// Where the selected series are.
#[derive(Default)]
struct Plan<'a> {
    pages: Vec<WantedPage<'a>>,
    /// The series as they first appear, which is about the order in which they are stored.
    series: Vec<Planned>,
    indexes: HashMap<u64, u32>,
    bytes: usize,
}

struct Planned {
    /// The chunks that meet the range, in order of arrival.
    chunks: Vec<ChunkAt>,
    /// The series' first time in the partitions that meet the range.
    earliest: Nanos,
    bytes: usize,
    sender_since: Option<Nanos>,
}

impl<'a> Plan<'a> {
    fn add(&mut self, page: WantedPage<'a>, selection: &SeriesSelection) {
        let (number, before) = (self.pages.len() as u32, self.bytes);
        for (index, chunk) in page.wanted_chunks() {
            let planned = *self.indexes.entry(page.series_of(chunk).id()).or_insert_with(|| {
                self.series.push(Planned {
                    chunks: Vec::new(),
                    earliest: Nanos::MAX,
                    bytes: 0,
                    sender_since: None,
                });
                self.series.len() as u32 - 1
            });
            let planned = &mut self.series[planned as usize];
            planned.earliest = planned.earliest.min(chunk.first_time);
            if chunk.meets(selection.range) {
                planned.chunks.push((number, index));
                planned.bytes += chunk.bytes as usize + CHUNK_BYTES;
                self.bytes += 2 * size_of::<ChunkAt>();
            }
        }
        if self.bytes > before {
            self.bytes += page.bytes();
            self.pages.push(page);
        }
    }

    fn bytes(&self) -> usize {
        self.bytes + 3 * size_of_val(&self.series[..])
    }

    /// A planned series, as its newest chunk describes it.
    fn series_of(&self, planned: &Planned) -> Series<'_> {
        let (page, index) = planned.chunks[planned.chunks.len() - 1];
        let page = &self.pages[page as usize];
        page.series_of(&page.chunks[index as usize])
    }
}

/// One thread's buffers.
#[derive(Default)]
struct Worker {
    samples: Vec<Samples>,
    /// What is wanted of each metric, by its descriptor's address.
    parts: HashMap<usize, Parts>,
}

impl SnapshotReader<'_> {
    pub fn select(&self, selection: &SeriesSelection, visit: SeriesVisitor) -> Result<()> {
        if selection.depth == Depth::Presence {
            return self.list(selection, visit);
        }
        let mut plan = self.find_chunks(selection)?;
        if selection.depth == Depth::SamplesAndPast {
            self.find_senders(selection, &mut plan)?;
        }
        let (mut numbers, mut members) = (HashMap::default(), Vec::new());
        for planned in &plan.series {
            let next = numbers.len();
            members.push((
                *numbers.entry(selection.filter.group(plan.series_of(planned))).or_insert(next),
                planned,
            ));
        }
        members.sort_by_key(|(group, _)| *group);
        let groups = Vec::from_iter(members.chunk_by(|a, b| a.0 == b.0));

        let total: usize = plan.series.iter().map(|planned| planned.bytes).sum();
        let (threads, bytes_max) =
            (self.options.threads, TASK_BYTES_MAX.min(self.options.query_bytes / 16));
        // Smaller tasks even out the threads' work, but each has a cost for each partition.
        let shares = if total > 1 << 20 { 3 * threads } else { threads };
        let (task_bytes, mut bytes) = (total.div_ceil(shares).min(bytes_max), 0);
        let ends_task = |group: &&[(usize, &Planned)]| {
            bytes += group.iter().map(|(_, planned)| planned.bytes).sum::<usize>();
            bytes >= task_bytes && std::mem::take(&mut bytes) > 0
        };
        let (tasks, is_done) =
            (Vec::from_iter(groups.split_inclusive(ends_task)), AtomicBool::new(false));
        let held = plan.bytes() + threads * task_bytes;
        self.fold(&tasks, Worker::default, |worker, groups| {
            if !is_done.load(Relaxed)
                && !self.run_task((&plan, held), groups, (selection, visit), worker)?
            {
                is_done.store(true, Relaxed);
            }
            Ok(())
        })
        .map(drop)
    }

    fn find_chunks(&self, selection: &SeriesSelection) -> Result<Plan<'_>> {
        let (partitions, mut plan) = (self.partitions_in(selection.range), Plan::default());
        let numbered = Vec::from_iter(partitions.iter().enumerate());
        for some in numbered.chunks(self.scans_max(&partitions)) {
            let found = self.fold(some, Vec::new, |found, (number, partition)| {
                wanted_pages(
                    partition,
                    (&*selection.filter, selection.range, self.deadline),
                    |_| true,
                    |page, _| {
                        found.push((*number, page));
                        Ok(true)
                    },
                )
            })?;
            let mut found = Vec::from_iter(found.into_iter().flatten());
            found.sort_by_key(|(number, _)| *number);
            for (_, page) in found {
                plan.add(page, selection);
                self.memory.hold(plan.bytes())?;
            }
        }
        plan.series.retain(|planned| !planned.chunks.is_empty());
        Ok(plan)
    }

    fn find_senders(&self, selection: &SeriesSelection, plan: &mut Plan) -> Result<()> {
        let newcomer = |planned: &Planned| {
            let series = plan.series_of(planned);
            let is_counter = series.descriptor().accumulation() == Accumulation::Monotonic;
            is_counter.then(|| {
                (
                    series.id(),
                    Newcomer { sender: series.source().sender, first_time: planned.earliest },
                )
            })
        };
        let unseen = plan.series.iter().filter(|planned| planned.earliest >= selection.range.from);
        let found = self.senders_of_new_series(selection, unseen.filter_map(newcomer).collect())?;
        for index in (0..plan.series.len()).filter(|_| !found.is_empty()) {
            plan.series[index].sender_since =
                found.get(&plan.series_of(&plan.series[index]).id()).copied();
        }
        Ok(())
    }

    /// Reads and visits some groups, while the query holds so many bytes. Gives whether to go on.
    fn run_task(
        &self,
        (plan, held): (&Plan, usize),
        groups: &[&[(usize, &Planned)]],
        (selection, visit): (&SeriesSelection, SeriesVisitor),
        Worker { samples: buffers, parts }: &mut Worker,
    ) -> Result<bool> {
        let mut by_page = vec![Vec::new(); plan.pages.len()];
        let chunks = groups.iter().copied().flatten().flat_map(|(_, planned)| &planned.chunks);
        chunks.for_each(|(page, index)| by_page[*page as usize].push(*index));
        let mut readers = BTreeMap::<u32, PageReader>::new();
        for (page, mut indexes) in (0..).zip(by_page).filter(|(_, indexes)| !indexes.is_empty()) {
            self.deadline.check()?;
            indexes.sort_unstable();
            readers.insert(page, plan.pages[page as usize].read(&indexes)?);
        }
        // The series of one sender share their times, which are then unpacked once.
        let mut groups = groups.to_vec();
        groups.sort_by_cached_key(|group| plan.series_of(group[0].1).source().sender);
        let mut most_bytes = 0;
        for group in groups {
            self.deadline.check()?;
            buffers.resize_with(group.len(), Samples::default);
            let mut bytes = 0;
            for ((_, planned), samples) in group.iter().zip(&mut *buffers) {
                let descriptor = plan.series_of(planned).descriptor();
                let wanted =
                    || selection.filter.parts(&Metric::from(&**descriptor)).unwrap_or_default();
                let parts = *parts.entry(Arc::as_ptr(descriptor) as usize).or_insert_with(wanted);
                samples.clear();
                for (page, index) in &planned.chunks {
                    let Some(reader) = readers.get_mut(page) else { continue };
                    reader.unpack(*index, selection.range, parts, samples)?;
                    if bytes + samples.bytes() > most_bytes {
                        // Whoever is visited works on a copy of about the same size.
                        most_bytes = (bytes + samples.bytes()) / 8 * 9;
                        self.memory.hold(held + 2 * self.options.threads * most_bytes)?;
                        self.deadline.check()?;
                    }
                }
                samples.sort();
                bytes += samples.bytes();
            }
            let found =
                group.iter().zip(&*buffers).filter(|(_, it)| !it.is_empty() || !it.ends.is_empty());
            let found = Vec::from_iter(found.map(|((_, planned), samples)| Selected {
                series: plan.series_of(planned),
                samples,
                sender_since: planned.sender_since,
            }));
            if !found.is_empty() && visit(&found).is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
