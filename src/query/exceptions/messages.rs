//! The commonest messages of some groups, from a sample of their newest exceptions.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Found, SIGNALS};
use crate::model::{Direction, Exception, ExceptionFilter, Fingerprint, Group, Scan};
use crate::query::{Queries, Result, Subject};

/// How many spans, and how many logs, are read.
const SAMPLE_ROWS: usize = 500;
const MESSAGES_MAX: usize = 5;

#[derive(Serialize, ToSchema)]
pub struct MessageCount {
    message: String,
    /// How many throws in the sample have it.
    count: u64,
}

impl Queries<'_> {
    /// The messages of each of `groups`, by its fingerprint. They include the one in `found`.
    pub(super) fn messages(
        &self,
        subject: &Subject,
        groups: &[Group],
        mut found: Found,
    ) -> Result<HashMap<u64, Vec<MessageCount>>> {
        let wanted = Arc::new(HashSet::from_iter(groups.iter().map(|it| Fingerprint(it.id))));
        let (mut counts, mut seen) =
            (HashMap::<u64, HashMap<String, u64>>::default(), HashSet::default());
        for signal in SIGNALS.into_iter().filter(|_| !groups.is_empty()) {
            let filter = ExceptionFilter {
                groups: Some(wanted.clone()),
                ..ExceptionFilter::within(signal, subject.range)
            };
            let selection = subject.of(signal).of_exceptions(filter.clone());
            // A page that is partial or cut is a smaller sample.
            let scan = Scan::new(selection, Exception::columns(), Direction::Backward, SAMPLE_ROWS);
            let rows = self.engine.scan(&scan, self.deadline)?.rows;
            for (row, exception) in Exception::in_batch(signal, &rows) {
                let (group, throw) =
                    (exception.fingerprint.0, exception.fingerprint.throw_in(rows.trace_id[row]));
                if filter.accepts(&exception) && (throw.is_none() || seen.insert((group, throw))) {
                    *counts.entry(group).or_default().entry(exception.message).or_default() += 1;
                }
            }
        }
        let commonest = |group: &Group| {
            let mut own = counts.remove(&group.id).unwrap_or_default();
            let matching = found.remove(group).flatten();
            matching.iter().for_each(|message| _ = own.entry(message.clone()).or_insert(1));
            let mut all =
                Vec::from_iter(own.into_iter().map(|(message, count)| (Reverse(count), message)));
            all.sort_unstable();
            let kept = all.into_iter().enumerate().filter(|(rank, (_, message))| {
                *rank < MESSAGES_MAX || Some(message) == matching.as_ref()
            });
            (
                group.id,
                kept.map(|(_, (Reverse(count), message))| MessageCount { message, count })
                    .collect(),
            )
        };
        Ok(groups.iter().map(commonest).collect())
    }
}
