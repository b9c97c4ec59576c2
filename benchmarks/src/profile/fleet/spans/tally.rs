//! Tallies of the spans that have been sent.

use foldhash::{HashMap, HashSet};

use super::durations::{Bin, Durations};
use super::throws::Throws;
use crate::profile::Plan;
use crate::profile::fleet::checks::{ByService, Seen};
use crate::profile::fleet::draw::{ZIPF_RANKS, mix};
use crate::profile::fleet::ranges::{Cells, edges};
use crate::profile::fleet::traces::{Needles, Operation, Span};
use crate::time::{HOUR, MINUTE, Nanos};

pub const CHART_STEP: Nanos = 5 * MINUTE;
/// The endpoint chart's values are checked in a seeded one of this many buckets, and in those that
/// a range's edge cuts. Every endpoint's durations in every bucket would take gigabytes.
const SAMPLED_ONE_IN: u64 = 16;

pub struct Tallies {
    pub segments: Cells<Segment>,
    /// The requests of each hour.
    pub hours: Cells<Group>,
    pub throws: Throws,
    pub chart: Cells<ChartCell>,
    pub needles: Needles,
    /// The spans of the watched traces, by trace id.
    pub watched: HashMap<u128, Vec<Span>>,
}

#[derive(Default)]
pub struct Group {
    pub seen: Seen,
    pub errors: u64,
    pub total: Nanos,
    pub durations: Durations,
}

pub struct Segment {
    pub services: ByService<Group>,
    pub endpoints: [Group; ZIPF_RANKS],
}

#[derive(Clone)]
pub struct ChartCell {
    /// Whether each endpoint had a request.
    pub present: [bool; ZIPF_RANKS],
    /// Each request's endpoint and duration, if the bucket is in the sample.
    pub sample: Option<Vec<(u8, Bin)>>,
}

impl Group {
    fn add(&mut self, span: &Span, bin: Bin) {
        self.seen.add(span.start);
        self.errors += u64::from(span.failed);
        self.total += span.duration;
        self.durations.add(bin);
    }

    pub fn sum<'a>(groups: impl Iterator<Item = &'a Self>) -> Self {
        groups.fold(Self::default(), |mut sum, group| {
            sum.seen = sum.seen.merge(group.seen);
            sum.errors += group.errors;
            sum.total += group.total;
            sum.durations.merge(&group.durations);
            sum
        })
    }
}

impl Tallies {
    pub fn new(plan: &Plan) -> Self {
        let cut = HashSet::from_iter(edges(plan).map(|edge| edge - edge % CHART_STEP));
        let sampled = |bucket| {
            cut.contains(&bucket) || mix(plan.seed ^ bucket).is_multiple_of(SAMPLED_ONE_IN)
        };
        Self {
            segments: Cells::segments(plan, |_| Segment {
                services: Default::default(),
                endpoints: std::array::from_fn(|_| Group::default()),
            }),
            hours: Cells::buckets(plan, HOUR, |_| Group::default()),
            throws: Throws::new(plan),
            chart: Cells::buckets(plan, CHART_STEP, |bucket| ChartCell {
                present: [false; ZIPF_RANKS],
                sample: sampled(bucket).then(Vec::new),
            }),
            needles: Needles::new(plan),
            watched: HashMap::default(),
        }
    }

    pub fn add(&mut self, span: &Span) {
        if span.watched {
            self.watched.entry(span.trace_id).or_default().push(*span);
        }
        self.throws.add(span);
        let (time, bin) = (span.start, Bin::of(span.duration));
        let (Some(segment), Some(hour), Some(cell)) =
            (self.segments.at(time), self.hours.at(time), self.chart.at(time))
        else {
            return;
        };
        segment.services[span.instance.service()].add(span, bin);
        if let Operation::Serve(endpoint) = span.operation {
            segment.endpoints[usize::from(endpoint)].add(span, bin);
            hour.add(span, bin);
            cell.present[usize::from(endpoint)] = true;
            if let Some(sample) = &mut cell.sample {
                sample.push((endpoint, bin));
            }
        }
    }
}
