//! The list of exception groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::rules::throws::{Exception, exceptions_in, throws};
use super::{Model, Selection, contains, count_chart, group_by, id_or_null};
use crate::harness::{Expect, fields};
use crate::otlp::rfc3339;

/// A row of `exceptions`. Fingerprints are the server's to choose, and the order depends on them.
pub struct ExceptionRow {
    /// The service, type, message and stack trace, by which the row is known.
    pub texts: [String; 4],
    pub figures: Expect,
    /// The throws that each message may count. One that was recorded with several counts for any one.
    pub messages: BTreeMap<String, RangeInclusive<usize>>,
}

impl Model {
    pub(super) fn recorded(&self, selection: &Selection) -> Vec<Exception> {
        let records = self.records.iter().filter(|record| selection.holds_at_any_time(record));
        records.flat_map(exceptions_in).filter(|it| selection.covers(it.time)).collect()
    }

    /// In no particular order.
    pub fn exceptions(
        &self,
        selection: &Selection,
        q: Option<&str>,
        step_ms: u64,
    ) -> Vec<ExceptionRow> {
        let mut recorded = self.recorded(selection);
        recorded.sort_by_key(|exception| exception.time);
        let mut rows = Vec::new();
        let listed = group_by(throws(&recorded), |throw| throw.group);
        let mentions = |it: &Exception| contains(&it.kind, q) || contains(&it.message, q);
        // A group whose throws all count elsewhere passes its match on.
        let matching = recorded.iter().filter(|it| mentions(it) && !listed.contains_key(&it.group));
        let hidden = BTreeSet::from_iter(matching.map(|it| &it.group));
        let hidden = Vec::from_iter(recorded.iter().filter(|it| hidden.contains(&it.group)));
        let has_hidden_view = |it: &Exception| {
            hidden.iter().any(|view| {
                (&view.trace_id, view.group.family()) == (&it.trace_id, it.group.family())
                    && view.group.frames.len() < it.group.frames.len()
            })
        };
        for (&group, throws) in &listed {
            let own = Vec::from_iter(recorded.iter().filter(|it| it.group == *group));
            if !own.iter().any(|it| mentions(it) || has_hidden_view(it)) {
                continue;
            }
            let newest = own[own.len() - 1];
            let example = own.iter().rfind(|it| !it.trace_id.is_empty()).unwrap_or(&newest);
            let figures = fields!(
                count: throws.len(),
                first_seen: rfc3339(own[0].time),
                last_seen: rfc3339(newest.time),
                trace_id: id_or_null(&example.trace_id, 16),
                points: count_chart(throws.iter().map(|throw| throw.time_in_group), step_ms),
            );
            rows.push(ExceptionRow {
                texts: [&group.service, &newest.kind, &newest.message, &newest.stack]
                    .map(String::clone),
                figures,
                messages: messages(&own),
            });
        }
        rows
    }
}

fn messages(group: &[&Exception]) -> BTreeMap<String, RangeInclusive<usize>> {
    let throws = group_by(group.iter().enumerate(), |(index, it)| {
        (&it.trace_id, it.trace_id.is_empty().then_some(*index))
    });
    let of_each = Vec::from_iter(
        throws.values().map(|records| BTreeSet::from_iter(records.iter().map(|it| &it.1.message))),
    );
    let counts = |message: &String| {
        let with_it = || of_each.iter().filter(|all| all.contains(message));
        with_it().filter(|all| all.len() == 1).count()..=with_it().count()
    };
    group.iter().map(|it| (it.message.clone(), counts(&it.message))).collect()
}
