//! Counts exceptions: in the table `throws` if that knows enough, and else from the rows.

use std::ops::ControlFlow::{Break, Continue};

use clickhouse::Row;
use serde::Deserialize;

use super::aggregate::bucket;
use super::condition::SqlPlan;
use super::store::SqlReader;
use crate::model::{
    Accumulator, Aggregate, Aggregation, Exception, Field, Filter, GroupKey, Position, Record,
    SAMPLE_KEYS, Selection, TimeRange, TraceId,
};
use crate::storage::ReadError;
use crate::storage::aggregate::{Aggregator, Examples, Totals};

const THROWS_KEY: &[Field] = &[Field::Service, Field::Fingerprint];
/// How many cells are read between two counts of memory. One may hold 128 KiB of keys.
const CELLS_AT_ONCE: usize = 64;
const EXAMPLES_AT_ONCE: usize = 256;

type Result<T> = std::result::Result<T, ReadError>;

#[derive(Row, Deserialize)]
struct ThrowsCell {
    service: String,
    fingerprint: u64,
    records: u64,
    first: i64,
    /// The newest exception's time, and its row's id and time.
    newest: (i64, u64, i64),
    /// Whether any exception has a trace, and the time and the trace of the newest that has.
    traced: (bool, i64, [u8; 16]),
    untraced: u64,
    distinct: u64,
    /// The lowest of the distinct throws' keys.
    keys: Vec<u64>,
}

impl SqlReader<'_> {
    pub fn exceptions(&self, aggregation: &Aggregation) -> Result<Aggregate> {
        let rows = aggregation.measured_rows();
        let may_serve = aggregation.is_answerable_by(THROWS_KEY)
            && !self.store.scan_only
            && (self.store.periods.stale_times(rows.signal).is_none()
                || !self.store.is_stale(rows.signal, self.row_times(&rows)?));
        let plan = may_serve.then(|| self.plan(&aggregation.selection)).transpose()?;
        let plan = plan.filter(|plan| plan.is_exact && !plan.names_streams);
        let mut aggregate = Totals::of(aggregation, &self.memory, |totals| {
            let mut aggregator = Aggregator::new(aggregation);
            match &plan {
                Some(plan) => self.add_throws(plan, (&mut aggregator, totals))?,
                None => self.add_rows(&self.plan(&rows)?, (&mut aggregator, totals))?,
            }
            Ok(vec![aggregator])
        })?;
        self.find_examples(&rows, Examples::new(aggregation, &mut aggregate, &self.memory))?;
        Ok(aggregate)
    }

    fn add_throws<'t>(
        &self,
        plan: &SqlPlan,
        (aggregator, totals): (&mut Aggregator<'t>, &Totals<'t>),
    ) -> Result<()> {
        let (connection, aggregation) = (&self.store.connection, &aggregator.aggregation);
        let by = |field, own, none| if aggregation.by.contains(&field) { own } else { none };
        let sql = format!(
            "WITH groupUniqArrayIf(throw, throw != 0) AS all_keys \
             SELECT {} AS by_service, {} AS by_fingerprint, count(), min(time), max((time, id, row_time)), \
             max((toBool(throw != 0), time, trace_id)), countIf(throw = 0), length(all_keys), \
             arraySlice(arraySort(all_keys), 1, {SAMPLE_KEYS}) \
             FROM {} WHERE signal = '{}' AND {} GROUP BY by_service, by_fingerprint{}",
            by(Field::Service, "toString(service)", "''"),
            by(Field::Fingerprint, "fingerprint", "toUInt64(0)"),
            connection.table("throws"),
            plan.selection.signal.rows_name(),
            plan.sql(),
            bucket(aggregation, "time"),
        );
        let (mut cursor, mut read) =
            (connection.select::<ThrowsCell>(&sql, &plan.bindings, &self.deadline)?, 0);
        loop {
            let has_more = cursor.read(&self.deadline, |cell| {
                cell.add_to(aggregator);
                read += 1;
                if read % CELLS_AT_ONCE == 0 { Break(()) } else { Continue(()) }
            })?;
            totals.account(aggregator)?;
            if !has_more {
                return Ok(());
            }
        }
    }

    fn find_examples(&self, rows: &Selection, mut examples: Examples) -> Result<()> {
        let wanted = Vec::from_iter(examples.wanted.values().map(|it| it[0].1.exceptions().newest));
        for wanted in wanted.chunks(EXAMPLES_AT_ONCE) {
            let (times, ids): (Vec<_>, Vec<_>) = wanted.iter().map(|it| (it.time, it.id)).unzip();
            let range = times.iter().copied().map(TimeRange::at).reduce(TimeRange::hull);
            let range = range.unwrap_or(TimeRange::ALL);
            let plan = self.plan(&Selection { range, filter: Filter::ANYTHING, ..*rows })?;
            let rest = format!("AND time IN {times:?} AND id IN {ids:?}");
            self.each_batch(&plan, Exception::columns(), &rest, &mut |batch| {
                examples.take_from(&batch).map(Continue)
            })?;
        }
        Ok(())
    }
}

impl ThrowsCell {
    fn add_to(self, aggregator: &mut Aggregator) {
        let Self { records: count, first: first_time, newest: (last_time, id, time), keys, .. } =
            self;
        if count == 0 {
            return;
        }
        let key = GroupKey { service: self.service.into(), ..GroupKey::default() };
        let group = aggregator.aggregation.group_of_record(Record::of_key(&key), self.fingerprint);
        let group = aggregator.group_id(group);
        let cell = aggregator.cell(group, first_time);
        let (is_traced, traced_at, trace) = self.traced;
        cell.note_exception(
            last_time,
            Position { time, id },
            is_traced.then_some((traced_at, TraceId(trace))),
        );
        cell.merge(&Accumulator { count, first_time, last_time, ..Accumulator::default() });
        let threshold = keys.last().copied().filter(|_| self.distinct > keys.len() as u64);
        let throws = &mut cell.exceptions_mut().throws;
        throws.untraced += self.untraced;
        throws.add_sample(self.distinct as f64, threshold.unwrap_or(u64::MAX), keys);
    }
}
