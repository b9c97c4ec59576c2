//! Counts lines, or their bytes, for metric queries.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::label::{Label, Reading};
use super::line_labels::{self, ERROR, LEVEL, LineLabels, SERVICE, is_error};
use super::pipeline::{self, Pipeline, Stage};
use super::pushdown;
use crate::model::time::MILLISECOND;
use crate::model::{
    Accumulator, Aggregation, Comparison, Field, Filter, Measure, Nanos, Outputs, Owner, Selection,
    TimeRange,
};
use crate::query::languages::Labels;
use crate::query::promql::expression::{Counter, Spend};
use crate::query::promql::series::{Grid, History};
use crate::query::{Queries, QueryError, Result};

/// Grafana groups every graph of volume by this attribute too, which few logs have.
const LEVEL_ATTRIBUTE: &str = "level";

pub struct LineCounter {
    pub pipeline: Pipeline,
    pub counts_bytes: bool,
    /// The only labels that matter, as the series are about to be summed by them.
    pub by: Option<Vec<String>>,
}

/// Counts by labels, and then by the start of the bucket.
type Counts = HashMap<Labels, BTreeMap<Nanos, f64>>;

impl Counter for LineCounter {
    fn histories(&self, queries: &Queries, ends: Grid, spend: Spend) -> Result<Vec<History>> {
        // A period includes its end, and so starts a nanosecond late.
        let [from, to] = [ends.start - ends.step, ends.end()]
            .map(|time| time.saturating_mul(MILLISECOND).saturating_add(1).max(0));
        let all = Aggregation {
            phase: ends.start.rem_euclid(ends.step) * MILLISECOND + 1,
            ..Aggregation::new(self.pipeline.selection(TimeRange { from, to }), Measure::Count)
        };
        let all = all.every(ends.step * MILLISECOND);
        let counts = match self.by.as_deref().filter(|by| !by.iter().any(|name| is_error(name))) {
            Some(by) => self.count_by(queries, spend, &all, by)?,
            None => self.count_rows(queries, spend, &all, &all.selection)?,
        };
        let history = |(labels, counts): (Labels, BTreeMap<Nanos, f64>)| {
            let counts = counts.into_iter().filter(|(_, count)| *count > 0.0 || self.counts_bytes);
            let floats =
                counts.map(|(start, count)| ((start - 1) / MILLISECOND + ends.step, count));
            History { labels, floats: floats.collect(), is_delta: true, ..History::default() }
        };
        let mut histories = Vec::from_iter(counts.into_iter().map(history));
        histories.sort_by(|a, b| a.labels.cmp(&b.labels));
        Ok(histories)
    }

    fn sum_by(&mut self, names: &[String]) {
        self.by = Some(names.to_vec());
    }
}

impl LineCounter {
    fn wants(&self, name: &str) -> bool {
        self.by.as_ref().is_none_or(|by| by.iter().any(|wanted| wanted == name))
    }

    fn field(&self, name: &str) -> Field {
        let stages = &self.pipeline.stages;
        match name {
            _ if stages.iter().any(Stage::removes_labels) => {
                Label::field(name, stages, Reading::Shown)
            }
            SERVICE => Field::Service,
            LEVEL => Field::Severity,
            _ => Label::field(name, stages, Reading::Shown),
        }
    }

    /// Counts by some labels in the engine.
    ///
    /// Grafana's graph of volume is by the service, the level and a `level` that few logs have. So the
    /// rollup of the first two counts all lines, and those that have the third are then moved.
    fn count_by(
        &self,
        queries: &Queries,
        spend: Spend,
        all: &Aggregation,
        by: &[String],
    ) -> Result<Counts> {
        let is_volume = self.wants(LEVEL_ATTRIBUTE)
            && !self.counts_bytes
            && by.iter().all(|name| [SERVICE, LEVEL, LEVEL_ATTRIBUTE].contains(&&**name))
            && all.selection.filter.is_cheap_to_count()
            && self
                .pipeline
                .late_stages()
                .iter()
                .all(|it| matches!(it, Stage::Drop(_)) && !it.removes_labels());
        if !is_volume {
            return self.count_in_engine(queries, spend, all, by);
        }
        let others = Vec::from_iter(by.iter().filter(|name| *name != LEVEL_ATTRIBUTE).cloned());
        let mut counts = self.count_in_engine(queries, spend, all, &others)?;
        let (level, mut levelled) =
            (Field::attribute(Owner::RecordAndResource, LEVEL_ATTRIBUTE), all.clone());
        levelled.selection.filter =
            levelled.selection.filter.and(Filter::Compare(level, Comparison::Exists));
        for (labels, buckets) in self.count_in_engine(queries, spend, &levelled, by)? {
            let plain = labels.clone().with(LEVEL_ATTRIBUTE, "");
            add(&mut counts, plain, buckets.iter().map(|(start, count)| (*start, -count)));
            add(&mut counts, labels, buckets.into_iter());
        }
        Ok(counts)
    }

    fn count_in_engine(
        &self,
        queries: &Queries,
        spend: Spend,
        all: &Aggregation,
        by: &[String],
    ) -> Result<Counts> {
        let (fields, signs) =
            (Vec::from_iter(by.iter().map(|it| self.field(it))), self.pipeline.signs_of_errors());
        let mut aggregation =
            all.clone().by([&fields[..], &signs].concat()).for_outputs(Outputs::COUNTS);
        if self.counts_bytes {
            (aggregation.measure, aggregation.of) = (Measure::Numbers, Some(Field::BodyLength));
            aggregation.outputs.sum = true;
        }
        let (mut counts, mut may_fail) = (Counts::default(), false);
        for (group, cells) in queries.aggregate(&aggregation)? {
            let (mut labels, mut texts) = (Labels::default(), group.labels.iter());
            for (name, field) in by.iter().zip(&fields) {
                labels.set(
                    name,
                    match field {
                        Field::Service => &group.key.service,
                        Field::Severity => line_labels::level(group.key.severity),
                        _ => texts.next().map_or("", String::as_str),
                    },
                );
            }
            may_fail |= texts.any(|sign| !sign.is_empty());
            spend(labels.bytes() + 64 * cells.len())?;
            let count = |cell: &Accumulator| {
                if self.counts_bytes { cell.numbers().sum } else { cell.count as f64 }
            };
            add(&mut counts, labels, cells.iter().map(|(start, cell)| (*start, count(cell))));
        }
        if may_fail {
            // This fails at the first line that really has an error.
            let filter = all.selection.filter.clone().and(pushdown::any_of(&signs));
            self.count_rows(queries, spend, all, &Selection { filter, ..all.selection })?;
        }
        Ok(counts)
    }

    /// Counts by each line's whole labels.
    fn count_rows(
        &self,
        queries: &Queries,
        spend: Spend,
        all: &Aggregation,
        selection: &Selection,
    ) -> Result<Counts> {
        let (mut counts, stages) = (Counts::default(), self.pipeline.late_stages());
        queries.for_each_batch(selection, LineLabels::columns(), |batch| {
            let mut bytes = 0;
            for row in 0..batch.len() {
                let labels = match pipeline::run(stages, batch, row) {
                    Some(entry) if entry.parsed.has(ERROR) => return Err(failed(&entry)),
                    Some(entry) => entry.into_labels().only(|name| self.wants(name)),
                    None => continue,
                };
                let buckets = counts.entry(labels).or_insert_with_key(|labels| {
                    bytes += labels.bytes() + 256;
                    BTreeMap::new()
                });
                let count = buckets.entry(all.bucket_of(batch.time[row])).or_insert_with(|| {
                    bytes += 48;
                    0.0
                });
                *count += if self.counts_bytes { batch.body_text(row).len() as f64 } else { 1.0 };
            }
            spend(bytes)
        })?;
        Ok(counts)
    }
}

fn add(counts: &mut Counts, labels: Labels, buckets: impl Iterator<Item = (Nanos, f64)>) {
    let own = counts.entry(labels).or_default();
    buckets.for_each(|(start, count)| *own.entry(start).or_default() += count);
}

fn failed(entry: &LineLabels) -> QueryError {
    QueryError::Evaluation(format!(
        "a line has the error {}; add `| __error__=\"\"` to skip such lines, or `| drop __error__` \
         to count them",
        entry.get(ERROR)
    ))
}
