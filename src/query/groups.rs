//! Spans or logs by any labels, as a ranking with a chart; and logs by their patterns.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::chart::{self, Buckets};
use super::{Queries, QueryError, Result, Subject};
use crate::model::rules::severity;
use crate::model::time::MILLISECOND;
use crate::model::{
    Accumulator, Aggregation, Field, Filter, Group, GroupKey, Measure, MeasureState, Nanos,
    Outputs, Owner, Points, Rank, Selection, Signal,
};
use crate::storage::ReadError;

/// The most cells of a chart that is ranked from its own buckets. A larger one is ranked first, so
/// that only the top groups need buckets.
const CHARTED_CELLS_MAX: usize = 1 << 15;
const SEVERITY_ERROR: u8 = 17;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GroupMeasure {
    #[default]
    Count,
    Errors,
    P50,
    P95,
    P99,
    Sum,
    Avg,
}

pub struct GroupRequest {
    pub by: Vec<String>,
    pub measure: GroupMeasure,
    /// The key of the attribute that is measured in place of the duration.
    pub of: Option<String>,
    pub top: usize,
    /// The width of a bucket, if the groups are charted.
    pub step: Option<Nanos>,
}

#[derive(Serialize, ToSchema)]
pub struct Groups {
    step_ms: Option<i64>,
    groups: Vec<RankedGroup>,
    /// There are groups beyond these.
    more: bool,
    /// Fewer than `top` groups are listed, as their labels are too long.
    cut: bool,
}

#[derive(Serialize, ToSchema)]
struct RankedGroup {
    labels: BTreeMap<String, String>,
    value: f64,
    points: Points,
}

#[derive(Serialize, ToSchema)]
pub struct Patterns {
    step_ms: Option<i64>,
    patterns: Vec<Pattern>,
    /// There are patterns beyond these.
    more: bool,
    /// Fewer than `top` patterns are listed, as they are too long.
    cut: bool,
}

#[derive(Serialize, ToSchema)]
struct Pattern {
    pattern: String,
    count: u64,
    points: Points,
}

/// One line of the answer. The engine has a group for each severity of its range.
#[derive(Default)]
struct Line {
    groups: Vec<Group>,
    total: Accumulator,
    buckets: Buckets,
}

type Lines = Vec<(Vec<String>, Line)>;

/// The field that a key of `by` names.
pub fn field_named(key: &str, signal: Signal) -> Field {
    match (key, signal) {
        ("service", _) => Field::Service,
        ("severity", Signal::Logs) => Field::Severity,
        ("name", Signal::Traces) => Field::SpanName,
        ("endpoint", Signal::Traces) => Field::Name,
        _ => Field::attribute(Owner::Anyone, key),
    }
}

impl GroupMeasure {
    pub fn counts(self) -> bool {
        matches!(self, Self::Count | Self::Errors)
    }

    fn outputs(self) -> Outputs {
        let sum = matches!(self, Self::Sum | Self::Avg);
        Outputs { times: false, sum, percentiles: !sum && !self.counts() }
    }

    pub(super) fn of(self, cell: &Accumulator) -> f64 {
        let numbers = matches!(cell.state, MeasureState::Numbers(_)).then(|| cell.numbers());
        let percentile = |percent| match numbers {
            Some(numbers) => numbers.percentile(percent),
            None => chart::percentile_ms(cell, percent),
        };
        let of_durations = || (chart::milliseconds(cell.durations().sum), cell.weighted_count());
        let (sum, count) = numbers.map_or_else(of_durations, |it| (it.sum, it.weight));
        match self {
            Self::Count | Self::Errors => count.round(),
            Self::P50 => percentile(50),
            Self::P95 => percentile(95),
            Self::P99 => percentile(99),
            Self::Sum => sum,
            Self::Avg => sum / count,
        }
    }

    fn rank(self) -> Rank {
        /// Maps doubles to integers of the same order.
        fn bits(value: f64) -> u64 {
            if value.is_sign_negative() { !value.to_bits() } else { value.to_bits() | 1 << 63 }
        }
        match self {
            Self::Count | Self::Errors => |cell| bits(Self::Count.of(cell)),
            Self::P50 => |cell| bits(Self::P50.of(cell)),
            Self::P95 => |cell| bits(Self::P95.of(cell)),
            Self::P99 => |cell| bits(Self::P99.of(cell)),
            Self::Sum => |cell| bits(Self::Sum.of(cell)),
            Self::Avg => |cell| bits(Self::Avg.of(cell)),
        }
    }
}

impl GroupRequest {
    /// The aggregation of all the groups, without a top or a step.
    pub(super) fn aggregation(&self, mut selection: Selection) -> Aggregation {
        let (Self { by, measure, of, .. }, signal) = (self, selection.signal);
        let (kind, failed) = match signal {
            Signal::Traces => (Measure::Durations, Filter::is(Field::IsError)),
            _ => (Measure::Count, Filter::min_severity(SEVERITY_ERROR)),
        };
        selection.filter =
            selection.filter.and((*measure == GroupMeasure::Errors).then_some(failed));
        let fields = Vec::from_iter(by.iter().map(|key| field_named(key, signal)));
        if fields.contains(&Field::Name) {
            selection.filter = selection.filter.and(Filter::is(Field::IsEndpoint));
        }
        let aggregation = Aggregation {
            of: of.as_deref().map(|key| Field::attribute(Owner::Anyone, key)),
            ..Aggregation::new(selection, if of.is_some() { Measure::Numbers } else { kind })
        };
        aggregation.by(fields).for_outputs(measure.outputs())
    }
}

impl Queries<'_> {
    pub fn groups(&self, selection: Selection, request: &GroupRequest) -> Result<Groups> {
        let GroupRequest { by, measure, top, step, .. } = request;
        let (lines, more) = self.ranked(request.aggregation(selection), *measure, (*top, *step))?;
        let group = |(labels, line): (Vec<String>, Line)| RankedGroup {
            labels: by.iter().cloned().zip(labels).collect(),
            value: measure.of(&line.total),
            points: chart::points(&line.buckets, |cell| measure.of(cell)),
        };
        let (groups, step_ms) =
            (lines.into_iter().map(group).collect(), step.map(|it| it / MILLISECOND));
        Ok(Groups { step_ms, groups, more, cut: self.is_cut() })
    }

    pub fn patterns(&self, subject: &Subject, top: usize, step: Option<Nanos>) -> Result<Patterns> {
        let aggregation = Aggregation::new(subject.of(Signal::Logs), Measure::Count);
        let (lines, more) =
            self.ranked(aggregation.by([Field::Pattern]), GroupMeasure::Count, (top, step))?;
        let pattern = |(labels, line): (Vec<String>, Line)| Pattern {
            pattern: labels.concat(),
            count: line.total.count,
            points: chart::counts(&line.buckets),
        };
        let (patterns, step_ms) =
            (lines.into_iter().map(pattern).collect(), step.map(|it| it / MILLISECOND));
        Ok(Patterns { step_ms, patterns, more, cut: self.is_cut() })
    }

    /// The `top` lines by `measure`, with their buckets if there is a step; and whether there are more.
    fn ranked(
        &self,
        all: Aggregation,
        measure: GroupMeasure,
        (top, step): (usize, Option<Nanos>),
    ) -> Result<(Lines, bool)> {
        let (all, rank) = (all.for_outputs(measure.outputs()), measure.rank());
        // Severities are few, and one of their groups is the default one, which `apart` pools others in.
        let cells_max = all.by.iter().any(|it| *it != Field::Severity).then_some(CHARTED_CELLS_MAX);
        let charted = step.map(|_| Aggregation { step, cells_max, ..all.clone() });
        let (groups, is_charted) = match charted.map(|it| self.aggregate(&it)) {
            None | Some(Err(QueryError::Read(ReadError::TooLarge { .. }))) => (
                self.aggregate(&Aggregation { leaders: Some((top + 1, rank)), ..all.clone() })?,
                false,
            ),
            Some(outcome) => (outcome?, true),
        };
        let mut lines = BTreeMap::<_, Line>::new();
        for (group, buckets) in groups {
            let line = lines.entry(group.texts(&all.by)).or_default();
            buckets.values().for_each(|cell| line.total.merge(cell));
            chart::absorb(&mut line.buckets, if is_charted { buckets } else { Buckets::new() });
            let of_severity = |severity| Group {
                key: GroupKey { severity, ..group.key.clone() },
                ..group.clone()
            };
            line.groups = severity::range_of(group.key.severity).map(of_severity).collect();
        }
        let (mut lines, mut budget) = (Vec::from_iter(lines), self.answer_budget());
        lines.sort_by_cached_key(|(_, line)| Reverse(rank(&line.total)));
        let fits = |(labels, _): &&(Vec<String>, Line)| {
            self.fits(&mut budget, labels.iter().map(String::len).sum())
        };
        let listed = lines.iter().take(top).take_while(fits).count();
        let more = lines.len() > listed;
        lines.truncate(listed);

        if step.is_some() && !is_charted {
            let apart = Some(lines.iter().flat_map(|(_, line)| line.groups.clone()).collect());
            let mut charted = self.aggregate(&Aggregation { step, apart, ..all })?;
            for (_, Line { groups, buckets, .. }) in &mut lines {
                groups
                    .iter()
                    .filter_map(|it| charted.remove(it))
                    .for_each(|own| chart::absorb(buckets, own));
            }
        }
        self.limits.check_lengths(lines.iter().map(|(_, line)| line.buckets.len()))?;
        Ok((lines, more))
    }
}
