//! Reads the series that a selector wants, and hands each over as tracks as soon as it is whole.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::evaluator::Evaluator;
use super::mapping::{Component, Families, Member, Reading, Selectors};
use super::series::{History, Millis, grouped, nanos_within};
use super::track::{Natives, Track, ZERO, has_schema};
use crate::model::details::{self, PointDetails};
use crate::model::time::MILLISECOND;
use crate::model::{
    ABSENT, Accumulation, Depth, Descriptor, Layout, Metric, Nanos, Samples, Selected,
    SeriesSelection, is_absent,
};
use crate::query::Result;
use crate::query::languages::{Labels, Matcher};
use crate::query::series::read::Pool;
use crate::query::series::writers::{Origin, Writer, writers};

/// `target_info` has a sample at the first and the last point of each period of this length.
const TARGET_PERIOD: Millis = 150_000;

/// How a function treats the processes that write one cumulative series at the same time.
#[derive(Clone, Copy, PartialEq)]
pub enum Writers {
    /// It takes their samples as they come, as one track.
    Mixed,
    /// It takes a track for each, and adds up the results.
    Apart,
    /// Likewise, and a counter's start time counts as a sample of zero.
    FromZero,
}

pub struct Fetch<'a> {
    pub matchers: &'a [Matcher],
    /// The samples are those after the first time, and no later than the second.
    pub times: (Millis, Millis),
    pub writers: Writers,
    /// Which labels to give the series.
    pub keeps: &'a (dyn Fn(&str) -> bool + Sync),
}

/// Takes a series' labels and its tracks, with a state of the calling thread's.
pub trait Take<S>: Fn(&mut S, Labels, &[Track]) -> Result<()> + Sync {}

impl<S, F: Fn(&mut S, Labels, &[Track]) -> Result<()> + Sync> Take<S> for F {}

/// One thread's buffers, and what it worked out for the previous series.
#[derive(Default)]
struct Buffers {
    timeline: Timeline,
    known: Option<KnownMembers>,
    column: Column,
}

struct KnownMembers {
    descriptor: Arc<Descriptor>,
    numbers: Vec<f64>,
    families: Families,
    members: Arc<[Member]>,
}

/// A writer's times in milliseconds, with those of its zeros among them.
#[derive(Default)]
struct Timeline {
    id: u64,
    source: Vec<Nanos>,
    /// The row that each zero comes before.
    zero_rows: Vec<usize>,
    zeros: Vec<Millis>,
    times: Vec<Millis>,
    rows: Vec<u32>,
    /// Whether no two samples share a millisecond.
    is_distinct: bool,
}

/// The values of one component.
#[derive(Default)]
struct Column {
    /// A value for each row.
    own: Vec<f64>,
    /// How many of each layout's buckets have been added up in `totals`.
    counted: Vec<usize>,
    totals: Vec<f64>,
    with_zeros: Vec<f64>,
}

impl Evaluator<'_> {
    /// Calls `take` on each series that has a sample in the range, on several threads.
    pub fn fetch<S: Default + Send>(&self, fetch: &Fetch, take: impl Take<S>) -> Result<()> {
        let (range, states) =
            (nanos_within(fetch.times.0, fetch.times.1), Pool::<(S, Buffers)>::default());
        let selection = |reading, depth| {
            let wanted = Selectors::new(vec![fetch.matchers.to_vec()], self.asked, reading);
            (wanted.clone(), SeriesSelection { range, filter: wanted, depth })
        };
        let depth =
            if fetch.writers == Writers::FromZero { Depth::SamplesAndPast } else { Depth::Samples };
        let (wanted, own) =
            selection(Reading::Samples { with_starts: fetch.writers != Writers::Mixed }, depth);
        self.queries.select(&own, |group| {
            states.with(|(state, buffers)| {
                let mut take = |labels, tracks: &[Track]| take(state, labels, tracks);
                self.take_group((fetch, &wanted), group, buffers, &mut take).map(|()| true)
            })
        })?;
        if !Selectors::may_name_targets(fetch.matchers) {
            return Ok(());
        }
        let (wanted, targets) = selection(Reading::Targets, Depth::Samples);
        self.queries.select(&targets, |group| {
            let history = target_history(group);
            let found = wanted
                .series(group[0].series, &[], fetch.keeps)
                .pop()
                .filter(|_| !history.is_empty());
            let take =
                |(_, labels)| states.with(|(state, _)| take(state, labels, &[(&history).into()]));
            found.map_or(Ok(()), take).map(|()| true)
        })
    }

    fn take_group(
        &self,
        (fetch, wanted): (&Fetch, &Selectors),
        group: &[Selected],
        buffers: &mut Buffers,
        take: &mut dyn FnMut(Labels, &[Track]) -> Result<()>,
    ) -> Result<()> {
        // The tracks that cannot be taken as they are stored, each with the index of its series.
        let (mut copies, mut bytes) = (Vec::new(), 0);
        for (index, selected) in group.iter().enumerate() {
            let (series, accumulation) =
                (selected.series, selected.series.descriptor().accumulation());
            let (families, members) = buffers.members(wanted, selected);
            let accepted =
                Vec::from_iter(families.iter().map(|named| wanted.accepts(series, named)));
            let ends = Vec::from_iter(selected.samples.ends.iter().map(|time| time / MILLISECOND));
            let writers = writers(*selected);
            for writer in &writers {
                let has_zeros =
                    fetch.writers == Writers::FromZero && accumulation == Accumulation::Monotonic;
                let Buffers { timeline, column, .. } = buffers;
                timeline.set(writer, has_zeros.then_some(fetch.times.0));
                column.counted.clear();
                for member in members.iter().filter(|member| accepted[member.family]) {
                    let (track, is_whole) =
                        column.track(member.component, &writer.samples, timeline);
                    let track = Track {
                        ends: &ends,
                        is_delta: accumulation == Accumulation::Delta,
                        ..track
                    };
                    let labels = |keeps: &dyn Fn(&str) -> bool| {
                        wanted.labels(series, (&families[member.family], member), keeps)
                    };
                    if is_whole && timeline.is_distinct && group.len() == 1 && writers.len() == 1 {
                        take(labels(fetch.keeps), &[track])?;
                        continue;
                    }
                    let history = History { labels: labels(&|_| true), ..track.to_history() };
                    bytes += history.bytes();
                    self.check_room(bytes)?;
                    let is_summed =
                        fetch.writers != Writers::Mixed && !writer.samples.start.is_empty();
                    copies.push((is_summed.then_some(index), history));
                }
            }
        }
        for (labels, alike) in grouped(copies, |(_, history)| history.labels.clone()) {
            let histories = joined(alike);
            take(labels.only(fetch.keeps), &Vec::from_iter(histories.iter().map(Track::from)))?;
        }
        Ok(())
    }
}

/// Joins the histories that have the same labels, but for cumulative ones that run at the same time.
/// Those come with the index of their stored series, whose writers are already apart.
fn joined(mut alike: Vec<(Option<usize>, History)>) -> Vec<History> {
    alike.iter_mut().for_each(|(_, history)| history.sort());
    alike.sort_by_key(|(_, history)| history.span());
    let mut lanes = Vec::<(Option<usize>, History)>::new();
    for (index, mut history) in alike {
        let follows = |lane: &&mut (Option<usize>, History)| match lane.1.span().zip(history.span())
        {
            Some(((_, end), (start, _))) if index.is_some() => lane.0 != index && end < start,
            _ => true,
        };
        match lanes.iter_mut().find(follows) {
            Some(lane) => {
                lane.0 = index;
                lane.1.append(&mut history);
            }
            None => lanes.push((index, history)),
        }
    }
    lanes.iter_mut().for_each(|(_, history)| history.sort());
    lanes.into_iter().map(|(_, history)| history).collect()
}

fn target_history(group: &[Selected]) -> History {
    let mut periods = BTreeMap::<Millis, (Millis, Millis)>::new();
    for time in group.iter().flat_map(|it| &it.samples.time).map(|time| time / MILLISECOND) {
        let period = periods.entry(time / TARGET_PERIOD).or_insert((time, time));
        *period = (period.0.min(time), period.1.max(time));
    }
    let floats = periods.into_values().flat_map(|(first, last)| [(first, 1.0), (last, 1.0)]);
    let mut history = History { floats: floats.collect(), ..History::default() };
    history.sort();
    history
}

fn quantiles_of(stored: &str) -> impl Iterator<Item = (f64, f64)> + use<> {
    details::parse::<PointDetails>(stored)
        .quantiles
        .into_iter()
        .map(|(quantile, value)| (quantile.0, value.0))
}

fn bounds_of(layout: &Layout) -> impl Iterator<Item = f64> {
    let bounds = if let Layout::Explicit(bounds) = layout { &bounds[..] } else { &[] };
    bounds.iter().map(|bound| bound.0)
}

impl Buffers {
    /// The PromQL series that a stored one may have. Most are like the previous one's.
    fn members(
        &mut self,
        wanted: &Selectors,
        Selected { series, samples, .. }: &Selected,
    ) -> (Families, Arc<[Member]>) {
        let descriptor = series.descriptor();
        let quantiles = samples.rest.iter().flat_map(quantiles_of).map(|(quantile, _)| quantile);
        let mut numbers =
            Vec::from_iter(samples.layouts.iter().flat_map(bounds_of).chain(quantiles));
        numbers.sort_unstable_by(f64::total_cmp);
        numbers.dedup_by_key(|number| number.to_bits());
        self.known.take_if(|known| {
            !Arc::ptr_eq(&known.descriptor, descriptor) || known.numbers != numbers
        });
        let known = self.known.get_or_insert_with(|| {
            let families = wanted.families(&Metric::from(&**descriptor));
            let members = wanted.members(&families, &numbers).into();
            KnownMembers { descriptor: descriptor.clone(), numbers, families, members }
        });
        (known.families.clone(), known.members.clone())
    }
}

impl Timeline {
    /// Takes a writer's times, with the zeros that lie after `zeros_after`, if that is given.
    fn set(&mut self, Writer { samples, lives }: &Writer, zeros_after: Option<Millis>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let millis = |row: usize| samples.time[row] / MILLISECOND;
        let zeros = lives.iter().filter_map(|life| {
            let (Origin::Zero(zero), row) = (life.origin, life.rows.start) else { return None };
            let zero =
                row.checked_sub(1).map_or(0, |before| millis(before) + 1).max(zero / MILLISECOND);
            (zeros_after? < zero && zero < millis(row)).then_some((row, zero))
        });
        let (zero_rows, zeros): (Vec<_>, Vec<_>) = zeros.unzip();
        if self.id != 0
            && (&self.source, &self.zero_rows, &self.zeros) == (&samples.time, &zero_rows, &zeros)
        {
            return;
        }
        (self.id, self.zero_rows, self.zeros) = (NEXT_ID.fetch_add(1, Relaxed), zero_rows, zeros);
        self.source.clone_from(&samples.time);
        interleave(
            0..samples.len(),
            &self.zero_rows,
            millis,
            |index| self.zeros[index],
            &mut self.times,
        );
        interleave(0..samples.len(), &self.zero_rows, |row| row as u32, |_| ZERO, &mut self.rows);
        self.is_distinct = self.times.is_sorted_by(|a, b| a < b);
    }
}

/// Fills `into` with an item for each of `rows`, and for each zero before the row that it is given.
fn interleave<T>(
    mut rows: std::ops::Range<usize>,
    zero_rows: &[usize],
    of_row: impl Fn(usize) -> T,
    of_zero: impl Fn(usize) -> T,
    into: &mut Vec<T>,
) {
    into.clear();
    for (index, row) in zero_rows.iter().enumerate() {
        into.extend((std::mem::replace(&mut rows.start, *row)..*row).map(&of_row));
        into.push(of_zero(index));
    }
    into.extend(rows.map(of_row));
}

impl Column {
    /// A component's track, and whether it has a sample for every row. Buckets must come in order.
    fn track<'a>(
        &'a mut self,
        component: Component,
        samples: &'a Samples,
        timeline: &'a Timeline,
    ) -> (Track<'a>, bool) {
        let Timeline { id, times, zeros, zero_rows, rows, .. } = timeline;
        let empty = Track {
            float_times: &[],
            floats: &[],
            histogram_times: &[],
            histograms: Natives::Built(&[]),
            zeros,
            ends: &[],
            is_delta: false,
            timeline: *id,
        };
        let (values, is_whole) = match component {
            Component::Native => {
                let histograms = Natives::Stored(samples, rows);
                let track = Track { histogram_times: times, histograms, timeline: 0, ..empty };
                return (track, samples.layouts.iter().all(has_schema));
            }
            Component::Value | Component::Target => (&samples.value, true),
            Component::Sum => (&samples.sum, !samples.sum.iter().copied().any(is_absent)),
            Component::Buckets(bound) if self.add_buckets(samples, bound) => (&self.totals, true),
            Component::Buckets(_) => (&self.own, false),
            Component::Quantile(wanted) => {
                let of_row =
                    |stored| quantiles_of(stored).find(|it| it.0.to_bits() == wanted.to_bits());
                self.own = samples
                    .rest
                    .iter()
                    .map(|stored| of_row(stored).map_or(ABSENT, |it| it.1))
                    .collect();
                (&self.own, false)
            }
        };
        let mut floats = &values[..];
        if !zeros.is_empty() {
            let zero =
                |index: usize| if is_absent(values[zero_rows[index]]) { ABSENT } else { 0.0 };
            interleave(0..values.len(), zero_rows, |row| values[row], zero, &mut self.with_zeros);
            floats = &self.with_zeros;
        }
        (Track { float_times: times, floats, ..empty }, is_whole)
    }

    /// Brings `totals` up to `bound`, and gives whether every row has that bound. If not, `own` gets
    /// the totals of those that do.
    fn add_buckets(&mut self, samples: &Samples, bound: f64) -> bool {
        if self.counted.is_empty() {
            self.counted.resize(samples.layouts.len(), 0);
            self.totals.clear();
            self.totals.resize(samples.len(), 0.0);
        }
        let ends = Vec::from_iter(
            samples
                .layouts
                .iter()
                .map(|it| bounds_of(it).position(|it| it == bound).map(|at| at + 1)),
        );
        let total = |counts: &[u64]| counts.iter().map(|count| *count as f64).sum::<f64>();
        if let ([Some(end)], [counted]) = (&ends[..], &self.counted[..]) {
            let rows = samples
                .counts
                .chunks_exact((samples.counts.len() / samples.len().max(1)).max(*end));
            match end.saturating_sub(*counted) {
                1 => self
                    .totals
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(all, row)| *all += row[end - 1] as f64),
                more => self
                    .totals
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(all, row)| *all += total(&row[end - more..*end])),
            }
        } else {
            self.own.clear();
            for (row, (all, shape)) in self.totals.iter_mut().zip(&samples.shapes).enumerate() {
                let (counted, end) =
                    (self.counted[shape.layout as usize], ends[shape.layout as usize]);
                *all +=
                    end.and_then(|end| samples.counts_of(row).get(counted..end)).map_or(0.0, total);
                self.own.push(end.map_or(ABSENT, |_| *all));
            }
        }
        self.counted
            .iter_mut()
            .zip(&ends)
            .for_each(|(counted, end)| *counted = end.unwrap_or(*counted));
        ends.iter().all(Option::is_some)
    }
}
