//! Reads the series that a selector wants, and hands each over as tracks as soon as it is whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::column::{Column, Timeline, bounds_of, quantiles_of};
use super::evaluator::Evaluator;
use super::mapping::{Families, Member, Reading, Selectors};
use super::series::{History, Millis, grouped, nanos_within};
use super::track::Track;
use crate::model::time::MILLISECOND;
use crate::model::{Accumulation, Depth, Descriptor, Metric, Selected, SeriesSelection};
use crate::query::Result;
use crate::query::languages::{Labels, Matcher};
use crate::query::series::read::Pool;
use crate::query::series::writers::writers;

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
            let (writers, kept) = (writers(*selected), wanted.shared_labels(series, fetch.keeps));
            for writer in &writers {
                let has_zeros =
                    fetch.writers == Writers::FromZero && accumulation == Accumulation::Monotonic;
                let Buffers { timeline, column, .. } = buffers;
                timeline.set(writer, has_zeros.then_some(fetch.times.0));
                column.start_writer();
                for member in members.iter().filter(|member| accepted[member.family]) {
                    let (track, is_whole) =
                        column.track(member.component, &writer.samples, timeline);
                    let track = Track {
                        ends: &ends,
                        is_delta: accumulation == Accumulation::Delta,
                        ..track
                    };
                    let named = &families[member.family];
                    if is_whole && timeline.is_distinct && group.len() == 1 && writers.len() == 1 {
                        take(member.labels(named, &kept, fetch.keeps), &[track])?;
                        continue;
                    }
                    let labels =
                        member.labels(named, &wanted.shared_labels(series, |_| true), |_| true);
                    let history = History { labels, ..track.to_history() };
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
