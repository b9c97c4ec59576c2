//! Selects series from rows alone, for ClickHouse and for `--scan-only`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{MemoryReservation, ReadError, StorageEngine};
use crate::model::time::HOUR;
use crate::model::{
    Accumulation, Batch, Columns, Deadline, Depth, Direction, Filter, Metric, Nanos, Parts,
    Predicate, Samples, Scan, Selected, Selection, Series, SeriesFilter, SeriesSelection,
    SeriesTable, SeriesVisitor, Signal, Stream, TimeRange,
};

type Result<T> = std::result::Result<T, ReadError>;

pub type RowSink<'a> = &'a mut dyn FnMut(Batch) -> ControlFlow<()>;

pub struct SelectFromRows<'a> {
    pub engine: &'a dyn StorageEngine,
    pub selection: &'a SeriesSelection,
    pub deadline: &'a Deadline,
    pub visit: SeriesVisitor<'a>,
}

/// Selects streams by what identifies their series.
#[derive(Debug)]
enum Streams {
    WantedMetrics(Arc<dyn SeriesFilter>),
    Series(HashSet<u64>),
    Sender(i64),
}

impl Predicate for Streams {
    fn on_stream(&self, stream: &Stream) -> Option<bool> {
        Some(match self {
            Self::WantedMetrics(filter) => {
                filter.parts(&Metric::from(&*stream.descriptor)).is_some()
            }
            Self::Series(ids) => ids.contains(&stream.series),
            Self::Sender(sender) => stream.source.sender == *sender,
        })
    }
}

/// The wanted series, while their rows come in.
struct Collector<'a> {
    members: Vec<Member<'a>>,
    /// The index of each member by its id.
    indexes: HashMap<u64, usize>,
    /// Each group's members, and how many of them may still get rows.
    groups: HashMap<u64, (Vec<usize>, usize)>,
    /// The series that are known to have a point before the range.
    older: HashSet<u64>,
    /// The first time of each sender that has been looked up.
    senders: HashMap<i64, Option<Nanos>>,
    bytes: usize,
}

struct Member<'a> {
    series: Series<'a>,
    group: u64,
    parts: Parts,
    samples: Samples,
}

fn points(range: TimeRange, filter: Filter) -> Selection {
    Selection { signal: Signal::Metrics, range, filter }
}

/// The filter for exactly these series, with their names for an index to look up.
fn among<'a>(series: impl Iterator<Item = Series<'a>> + Clone) -> Filter {
    let names = HashSet::from_iter(series.clone().map(|it| &it.descriptor().name));
    Filter::metrics(names.into_iter().cloned())
        .and(Filter::opaque(Streams::Series(series.map(Series::id).collect())))
}

impl SelectFromRows<'_> {
    /// Runs the selection. `read` gives rows in an order that keeps each series' ties in order of
    /// arrival. If it gives them series by series, each group is visited as soon as it is whole.
    pub fn run(
        self,
        read: impl FnOnce(&Selection, Columns, RowSink) -> Result<()>,
        is_by_series: bool,
    ) -> Result<()> {
        let SeriesSelection { range, filter, depth } = self.selection;
        let memory = self.engine.reserve_memory(self.deadline);
        let of_metrics = points(*range, Filter::opaque(Streams::WantedMetrics(filter.clone())));
        let mut streams = match self.engine.series(&of_metrics, self.deadline) {
            Err(ReadError::TooLarge { .. }) if *depth == Depth::Presence => {
                return self.list_rows(&of_metrics, &memory);
            }
            streams => streams?,
        };
        streams.sort_unstable_by_key(|stream| stream.series);
        if *depth == Depth::Presence {
            return self.list(&streams).map(drop);
        }
        let table = SeriesTable::of(streams.iter().map(|stream| &**stream));
        drop(streams);
        let wanted = Vec::from_iter(filter.rows(&table).into_iter().map(|row| table.get(row)));
        if wanted.is_empty() {
            return Ok(());
        }
        let (mut collector, rows) =
            (Collector::new(&wanted, &**filter), among(wanted.iter().copied()));
        collector.bytes += table.bytes();
        if *depth == Depth::SamplesAndPast {
            let before = TimeRange { from: (range.from - HOUR).max(0), to: range.from };
            let older = self.engine.series(&points(before, rows.clone()), self.deadline)?;
            collector.older = older.iter().map(|stream| stream.series).collect();
        }
        let parts = collector.members.iter().fold(Parts::NONE, |all, it| all | it.parts);
        let (mut outcome, mut current) = (Ok(Continue(())), None);
        read(&points(*range, rows), parts.columns(), &mut |batch| {
            let added = self.add(&batch, &mut collector, is_by_series.then_some(&mut current));
            outcome = memory.hold(collector.bytes).and(added);
            *outcome.as_ref().unwrap_or(&Break(()))
        })?;
        for group in Vec::from_iter(collector.groups.keys().copied()) {
            if outcome?.is_break() {
                return Ok(());
            }
            outcome = self.finish(group, &mut collector);
        }
        outcome.map(drop)
    }

    /// Adds rows. `current` is the member that the previous row belongs to, if they come by series.
    fn add(
        &self,
        batch: &Batch,
        collector: &mut Collector,
        mut current: Option<&mut Option<usize>>,
    ) -> Result<ControlFlow<()>> {
        let mut end = 0;
        for run in batch.stream.chunk_by(u32::eq) {
            let (stream, rows) = (batch.stream_of(end), end..end + run.len());
            end = rows.end;
            let Some(&index) = collector.indexes.get(&stream.series) else { continue };
            let Member { samples, parts, .. } = &mut collector.members[index];
            let before = samples.bytes();
            rows.for_each(|row| samples.push_or_end(batch, row, &stream.descriptor, *parts));
            collector.bytes += samples.bytes() - before;

            let ended = current.as_mut().and_then(|it| it.replace(index)).filter(|it| *it != index);
            let Some(group) = ended.map(|ended| collector.members[ended].group) else { continue };
            let Some((_, unfinished)) = collector.groups.get_mut(&group) else { continue };
            *unfinished -= 1;
            if *unfinished == 0 && self.finish(group, collector)?.is_break() {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Visits a group, and frees its samples.
    fn finish(&self, group: u64, collector: &mut Collector) -> Result<ControlFlow<()>> {
        self.deadline.check()?;
        let mut found = Vec::new();
        for index in collector.groups.remove(&group).map(|(members, _)| members).unwrap_or_default()
        {
            let Member { series, samples, .. } = &mut collector.members[index];
            let (series, mut samples) = (*series, std::mem::take(samples));
            collector.bytes -= samples.bytes();
            samples.sort();
            let first = samples.time.iter().take(1).chain(samples.ends.first()).copied().min();
            if let Some(first) = first {
                found.push((series, self.sender_since(series, first, collector)?, samples));
            }
        }
        let selected = found.iter().map(|(series, since, samples)| Selected {
            series: *series,
            samples,
            sender_since: *since,
        });
        Ok(if found.is_empty() { Continue(()) } else { (self.visit)(&Vec::from_iter(selected)) })
    }

    fn sender_since(
        &self,
        series: Series,
        first: Nanos,
        collector: &mut Collector,
    ) -> Result<Option<Nanos>> {
        let (SeriesSelection { range, depth, .. }, source) = (self.selection, series.source());
        if *depth != Depth::SamplesAndPast
            || series.descriptor().accumulation() != Accumulation::Monotonic
            || collector.older.contains(&series.id())
        {
            return Ok(None);
        }
        let earliest = |to, filter| -> Result<_> {
            let rows = points(TimeRange { from: 0, to }, filter);
            let page = self
                .engine
                .scan(&Scan::new(rows, Columns::NONE, Direction::Forward, 1), self.deadline)?;
            self.deadline.check()?;
            Ok(page.rows.time.first().copied())
        };
        let since = match collector.senders.get(&source.sender) {
            Some(known) => *known,
            None => {
                let sender = Filter::opaque(Streams::Sender(source.sender));
                earliest(range.to, Filter::service(source.service.to_string()).and(sender))?
            }
        };
        collector.senders.insert(source.sender, since);
        let Some(since) = since.filter(|since| *since < first) else { return Ok(None) };
        Ok(earliest(range.from, among([series].into_iter()))?.is_none().then_some(since))
    }

    /// Visits the wanted ones among `streams`, which are each of another series.
    fn list(&self, streams: &[Arc<Stream>]) -> Result<ControlFlow<()>> {
        const STREAMS_AT_ONCE: usize = 4096;
        let samples = &Samples::default();
        for streams in streams.chunks(STREAMS_AT_ONCE) {
            self.deadline.check()?;
            let table = SeriesTable::of(streams.iter().map(|stream| &**stream));
            let visit = |row| {
                (self.visit)(&[Selected { series: table.get(row), samples, sender_since: None }])
            };
            if self.selection.filter.rows(&table).into_iter().try_for_each(visit).is_break() {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Lists series that are too many to hold at once, from their rows.
    fn list_rows(&self, rows: &Selection, memory: &MemoryReservation) -> Result<()> {
        let (mut seen, mut outcome) = (HashSet::default(), Ok(Continue(())));
        self.engine.scan_all(rows, Columns::NONE, self.deadline, &mut |batch| {
            let streams = (0..batch.len()).map(|row| batch.stream_of(row));
            let new = Vec::from_iter(streams.filter(|stream| seen.insert(stream.series)).cloned());
            outcome = memory.hold(16 * seen.len()).and_then(|()| self.list(&new));
            *outcome.as_ref().unwrap_or(&Break(()))
        })?;
        outcome.map(drop)
    }
}

impl<'a> Collector<'a> {
    fn new(wanted: &[Series<'a>], filter: &dyn SeriesFilter) -> Self {
        let member = |&series: &Series<'a>| {
            let parts = filter.parts(&Metric::from(&**series.descriptor())).unwrap_or_default();
            let parts = parts.of_kind(series.descriptor().metric.kind);
            Member { series, group: filter.group(series), parts, samples: Samples::default() }
        };
        let members = Vec::from_iter(wanted.iter().map(member));
        let mut groups = HashMap::<_, (Vec<_>, _)>::default();
        for (index, member) in members.iter().enumerate() {
            let (indexes, unfinished) = groups.entry(member.group).or_default();
            indexes.push(index);
            *unfinished += 1;
        }
        let indexes = wanted.iter().map(|series| series.id()).zip(0..).collect();
        let (bytes, (older, senders)) = (2 * size_of_val(&members[..]), Default::default());
        Self { members, indexes, groups, older, senders, bytes }
    }
}
