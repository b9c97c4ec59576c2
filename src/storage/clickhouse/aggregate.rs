//! Aggregates in ClickHouse if the filter's SQL is exact, and from rollups where those suffice.

use std::ops::ControlFlow::{Break, Continue};

use clickhouse::Row;
use foldhash::HashMap;
use serde::Deserialize;

use super::condition::{SqlPlan, within};
use super::rows::KINDS;
use super::store::SqlReader;
use super::views::{Expressions, LEVELS, NO_SKETCH, SKETCH};
use crate::model::time::{self, MINUTE};
use crate::model::{
    Accumulator, Aggregate, Aggregation, Durations, Field, Filter, Group, GroupKey, Locus, Measure,
    MeasureState, Nanos, Predicate, Record, Selection, Sketch, Stream, TimeRange, Values,
};
use crate::storage::ReadError;
use crate::storage::aggregate::{Aggregator, Totals};

const CELLS_AT_ONCE: usize = 1024;

/// The fields that the table of rollups is keyed by.
const ROLLUP_KEY: &[Field] = &[Field::Service, Field::Name, Field::Severity];

type Result<T> = std::result::Result<T, ReadError>;

/// A cell, or a part of one. Its group is that of its stream, if it is by streams.
#[derive(Row, Deserialize)]
struct PartialCell {
    stream: u64,
    service: String,
    name: String,
    endpoint: bool,
    severity: u8,
    kind: u8,
    rows: u64,
    errors: u64,
    total: f64,
    least: f64,
    most: f64,
    dropped: f64,
    dropped_errors: f64,
    first: i64,
    newest: u128,
    sketch: (Vec<u16>, Vec<u64>),
}

/// Holds for the streams that decide a filter and some fields for all their rows.
#[derive(Debug)]
struct Settled {
    filter: Filter,
    by: Vec<Field>,
}

impl Predicate for Settled {
    fn on_stream(&self, stream: &Stream) -> Option<bool> {
        let is_decided = self.filter.for_stream(stream).is_none_or(|left| left.is_trivial());
        Some(is_decided && self.by.iter().all(|field| field.locate(stream) == Locus::Stream))
    }
}

impl SqlReader<'_> {
    pub fn aggregate(&self, aggregation: &Aggregation) -> Result<Aggregate> {
        let (measure, selection) = (aggregation.measure, aggregation.measured_rows());
        if measure == Measure::Exceptions {
            return self.exceptions(aggregation);
        } else if let Some(rows_max) = aggregation.rows_max {
            self.check_rows_to_read(&selection, rows_max)?;
        }
        Totals::of(aggregation, &self.memory, |totals| {
            let mut aggregator = Aggregator::new(aggregation);
            self.add_selected(&selection, (&mut aggregator, totals)).map(|()| vec![aggregator])
        })
    }

    fn add_selected<'t>(
        &self,
        selection: &Selection,
        (aggregator, totals): (&mut Aggregator<'t>, &Totals<'t>),
    ) -> Result<()> {
        let (aggregation, mut plans) = (totals.aggregation, vec![self.plan(selection)?]);
        let is_exact = plans[0].is_exact;
        let mut is_settled = aggregation.is_by_stream();
        if !(is_exact && is_settled) && aggregation.of.is_none() && !plans[0].is_stale {
            // ClickHouse adds up the streams that decide all, and returns only the others' rows.
            let filter = if is_exact { Filter::ANYTHING } else { selection.filter.clone() };
            let settled = Filter::opaque(Settled { filter, by: aggregation.by.clone() });
            let part = |own| {
                self.plan(&Selection { filter: selection.filter.clone().and(own), ..*selection })
            };
            let settled_part = part(settled.clone())?;
            if settled_part.is_exact {
                (plans, is_settled) = (vec![settled_part, part(settled.negated())?], true);
            }
        }
        for (index, mut plan) in plans.into_iter().enumerate() {
            if index == 0 && is_settled && plan.is_exact {
                let sql = self.statement(aggregation, &mut plan);
                self.add_parts(&sql, &plan, (aggregator, totals))?;
            } else {
                self.add_rows(&plan, (aggregator, totals))?;
            }
        }
        Ok(())
    }

    pub fn add_rows<'t>(
        &self,
        plan: &SqlPlan,
        (aggregator, totals): (&mut Aggregator<'t>, &Totals<'t>),
    ) -> Result<()> {
        self.each_batch(plan, aggregator.aggregation.columns(), "", &mut |batch| {
            aggregator.add_rows(batch)?;
            totals.account(aggregator).map(Continue)
        })
    }

    /// Fails if the minutes that a selection touches hold over `rows_max` rows.
    fn check_rows_to_read(
        &self,
        Selection { signal, range, .. }: &Selection,
        rows_max: usize,
    ) -> Result<()> {
        let connection = &self.store.connection;
        let sql = format!(
            "SELECT toUInt64(sum(rows)) FROM {} WHERE signal = '{}' AND level = {MINUTE} AND start >= {} AND start < {}",
            connection.table("summaries"),
            signal.rows_name(),
            time::floor(range.from, MINUTE),
            range.to,
        );
        let rows: u64 =
            connection.all::<u64>(&sql, &Default::default(), &self.deadline)?.into_iter().sum();
        if rows > rows_max as u64 {
            Err(ReadError::TooLarge { limit: self.memory.limit() })
        } else {
            Ok(())
        }
    }

    fn statement(&self, aggregation: &Aggregation, plan: &mut SqlPlan) -> String {
        let (Selection { signal, range, .. }, measure) =
            (&aggregation.selection, aggregation.measure);
        let keys = keys(aggregation, plan);
        let bucket = |time| bucket(aggregation, time);
        let serves = aggregation.is_answerable_by(ROLLUP_KEY)
            && !plan.names_streams
            && !self.store.scan_only;
        let fits = |level: &Nanos| {
            aggregation.step.is_none_or(|step| step % level == 0 && aggregation.phase <= 1)
        };
        let (slices, edges) =
            split(*range, LEVELS.into_iter().filter(|level| serves && fits(level)));

        let derived = Expressions::of(*signal);
        let sketches =
            if measure == Measure::Durations { [SKETCH, "sumMap(sketch)"] } else { [NO_SKETCH; 2] };
        let (connection, rows) = (&self.store.connection, signal.rows_name());
        let mut parts = Vec::new();
        if !slices.is_empty() {
            let slices = slices.iter().map(|(level, TimeRange { from, to })| {
                format!("level = {level} AND start >= {from} AND start < {to}")
            });
            let slices = Vec::from_iter(slices).join(" OR ");
            parts.push(format!(
                "SELECT {keys}, toUInt64(sum(rows)), toUInt64(sum(errors)), toFloat64(sum(total)), \
                 toFloat64(min(least)), toFloat64(max(most)), toFloat64(sum(dropped)), toFloat64(sum(dropped_errors)), \
                 toInt64(min(first)), toUInt128(max(newest)), {} \
                 FROM {} WHERE {} GROUP BY {KEY_NAMES}{}",
                sketches[1],
                connection.table("summaries"),
                plan.sql_with(format!("signal = '{rows}' AND ({slices})")),
                bucket("first"),
            ));
        }
        let edges =
            Vec::from_iter(edges.into_iter().map(within).chain(["false".into()])).join(" OR ");
        let by_bucket = format!(
            "SELECT {keys}, {} FROM {} WHERE {} \
             GROUP BY {KEY_NAMES}, b{}",
            derived.measures(),
            connection.table(rows),
            plan.sql_with(format!("({edges})")),
            bucket("time"),
        );
        parts.push(format!(
            "SELECT {KEY_NAMES}, sum(n), sum(e), sum(t), min(l), max(h), sum(d), sum(de), min(f), max(p), {} \
             FROM ({by_bucket}) GROUP BY {KEY_NAMES}{}",
            sketches[0],
            bucket("f"),
        ));
        parts.join(" UNION ALL ")
    }

    fn add_parts<'t>(
        &self,
        sql: &str,
        plan: &SqlPlan,
        (aggregator, totals): (&mut Aggregator<'t>, &Totals<'t>),
    ) -> Result<()> {
        let (mut cursor, mut groups) = (
            self.store.connection.select::<PartialCell>(sql, &plan.bindings, &self.deadline)?,
            HashMap::default(),
        );
        loop {
            let mut parts = Vec::new();
            let has_more = cursor.read(&self.deadline, |part| {
                parts.push(part);
                if parts.len() < CELLS_AT_ONCE { Continue(()) } else { Break(()) }
            })?;
            let mut new = Vec::from_iter(
                parts.iter().map(|it| it.stream).filter(|id| *id != 0 && !groups.contains_key(id)),
            );
            new.sort_unstable();
            new.dedup();
            for (id, stream) in new.iter().zip(self.streams(plan.selection.signal, &new)?) {
                groups.insert(*id, aggregator.group_id(aggregator.aggregation.group_of(&stream)));
            }
            for part in parts.into_iter().filter(|part| part.rows > 0) {
                let group = groups
                    .get(&part.stream)
                    .copied()
                    .unwrap_or_else(|| aggregator.group_id(part.group(&aggregator.aggregation)));
                let measure = aggregator.aggregation.measure;
                aggregator.cell(group, part.first).merge(&part.into_cell(measure));
            }
            totals.account(aggregator)?;
            if aggregator.aggregation.is_ranked() {
                groups.clear();
            }
            if !has_more {
                return Ok(());
            }
        }
    }
}

/// The term that groups by the bucket of `time`, with a comma before it. It is empty without a step.
pub fn bucket(aggregation: &Aggregation, time: &str) -> String {
    let of = |step| format!(", intDiv(toUInt64({time}) + {}, {step})", step - aggregation.phase);
    aggregation.step.map(of).unwrap_or_default()
}

const KEY_NAMES: &str = "by_stream, by_service, by_name, by_endpoint, by_severity, by_kind";

/// Whether a group field has no column, so that ClickHouse must group by stream.
fn is_by_stream(aggregation: &Aggregation) -> bool {
    aggregation.by.iter().any(|it| !it.is_among(ROLLUP_KEY))
}

/// The SQL for a [`PartialCell`]'s first six columns. Those that are not grouped by are constant.
fn keys(aggregation: &Aggregation, plan: &mut SqlPlan) -> String {
    let Expressions { name, endpoint, severity, kind, .. } = Expressions::of(plan.selection.signal);
    let apart = aggregation.apart.iter().flatten().map(|it| vec![&*it.key.service, &*it.key.name]);
    let apart = Vec::from_iter(apart);
    // Pool the groups not kept apart in SQL, as sketches are large. A search needs their names.
    let pools = aggregation.apart.is_some()
        && aggregation.by.contains(&Field::Name)
        && aggregation.search.is_none();
    let is_apart = (pools && SqlPlan::fits(apart.iter().flatten().copied())).then(|| {
        let pairs = plan.bindings.bind("Array(Array(String))", apart);
        format!("(service, {name}) IN (SELECT pair[1], pair[2] FROM (SELECT arrayJoin({pairs}) AS pair))")
    });
    let by = |field: Field, own: &str, none: &str| match &is_apart {
        _ if !field.is_among(&aggregation.by) => none.to_owned(),
        Some(is_apart) => format!("if({is_apart}, {own}, {none})"),
        None => own.to_owned(),
    };
    let keys = [
        if is_by_stream(aggregation) { "stream" } else { "toUInt64(0)" }.into(),
        by(Field::Service, "service", "''"),
        by(Field::Name, name, "''"),
        by(Field::IsEndpoint, endpoint, "false"),
        by(Field::Severity, severity, "toUInt8(0)"),
        by(Field::Name, kind, "toUInt8(0)"),
    ];
    Vec::from_iter(
        keys.iter().zip(KEY_NAMES.split(", ")).map(|(key, name)| format!("{key} AS {name}")),
    )
    .join(", ")
}

/// Splits a range into the whole slices of each rollup level, and the remainder.
fn split(
    range: TimeRange,
    levels: impl Iterator<Item = Nanos>,
) -> (Vec<(Nanos, TimeRange)>, Vec<TimeRange>) {
    let (mut slices, mut edges) = (Vec::new(), vec![range]);
    for level in levels {
        for TimeRange { from, to } in std::mem::take(&mut edges) {
            let whole = TimeRange {
                from: from.saturating_add(level - 1) / level * level,
                to: to / level * level,
            };
            if whole.from < whole.to {
                slices.push((level, whole));
                edges
                    .extend([TimeRange { from, to: whole.from }, TimeRange { from: whole.to, to }]);
            } else {
                edges.push(TimeRange { from, to });
            }
        }
    }
    edges.retain(|edge| edge.from < edge.to);
    (slices, edges)
}

impl PartialCell {
    fn group(&self, aggregation: &Aggregation) -> Group {
        let key = GroupKey {
            service: self.service.as_str().into(),
            name: self.name.as_str().into(),
            endpoint: self.endpoint,
            severity: self.severity,
            metric_kind: KINDS.get(usize::from(self.kind)).copied().unwrap_or_default(),
        };
        aggregation.group_of_record(Record::of_key(&key), 0)
    }

    fn into_cell(self, measure: Measure) -> Accumulator {
        // An extreme that no row has is the other infinity.
        let extreme = |value: f64| {
            if self.least > self.most && value.is_infinite() { f64::NAN } else { value }
        };
        let sum = self.total;
        let state = match measure {
            Measure::Count | Measure::Exceptions | Measure::Numbers => MeasureState::Count,
            Measure::Values => {
                let (min, max) = (extreme(self.least), extreme(self.most));
                MeasureState::Values(Values { sum, min, max })
            }
            Measure::Durations => {
                let mut sketch = Sketch::EMPTY;
                let buckets = self.sketch.0.into_iter().zip(self.sketch.1);
                buckets.for_each(|(bucket, count)| sketch.add_many(bucket, count));
                let Self { errors, dropped, dropped_errors, .. } = self;
                MeasureState::Durations(Durations { errors, sum, sketch, dropped, dropped_errors })
            }
        };
        let last_time = (self.newest >> 64) as Nanos;
        Accumulator { count: self.rows, first_time: self.first, last_time, state }
    }
}
