//! Stores batches: first the streams that are new, so that no row is ever seen without its own.

use std::collections::BTreeMap;
use std::ops::Range;

use clickhouse::Row;
use foldhash::HashSet;
use serde::Serialize;

use super::connection::Connection;
use super::ids::{Ids, STRIDE};
use super::rows::{self, Placed, key};
use super::{erasing, periods};
use crate::failpoint::failpoint;
use crate::model::time::MINUTE;
use crate::model::{Batch, Nanos, RequestHash, Signal, details};
use crate::storage::repeats::RecentRequests;
use crate::storage::{StorageError, random_name};

/// The most ids that a writer remembers. Forgetting them costs only writing some streams again.
const WRITTEN_MAX: usize = 1 << 19;
const TRUSTED_FOR: Nanos = 10 * MINUTE;

pub struct Writer {
    recent: RecentRequests,
    ids: Ids,
    streams: PeriodStreams,
    /// When `streams` is next forgotten, in case ClickHouse has lost them.
    trusted_until: Nanos,
    /// The last run of periods that erasures have closed.
    closed: Range<u64>,
}

/// The sources and streams that a period is known to have.
#[derive(Default)]
pub struct PeriodStreams {
    period: u64,
    written: HashSet<u64>,
}

#[derive(Row, Serialize)]
pub struct SourceRow<'a> {
    pub signal: i8,
    pub period: u64,
    pub id: u64,
    pub resource: &'a str,
    pub scope: String,
}

#[derive(Row, Serialize)]
struct StreamRow<'a> {
    signal: i8,
    period: u64,
    id: u64,
    source: u64,
    descriptor: String,
    attributes: &'a str,
}

impl Writer {
    pub fn new(cache_bytes: usize) -> Self {
        let (ids, streams, trusted_until, closed) = Default::default();
        Self { recent: RecentRequests::new(cache_bytes), ids, streams, trusted_until, closed }
    }

    /// Stores the batches that are not repeats, and counts their rows.
    pub fn write(
        &mut self,
        connection: &Connection,
        signal: Signal,
        batches: &[Batch],
        arrival: Nanos,
        period_length: Nanos,
    ) -> Result<usize, StorageError> {
        let batches = self.recent.new_among(batches, arrival);
        let count = batches.iter().map(|batch| batch.len()).sum();
        if count == 0 {
            return Ok(0);
        }
        let mut period = periods::key_at(signal, arrival, period_length);
        loop {
            // The period after a closed one ends a second later.
            if self.closed.contains(&period) {
                period = self.closed.end;
            }
            match self.insert(connection, (signal, period), &batches, arrival) {
                Err(error) if erasing::is_closed(period, &error) => {
                    let start = if self.closed.end == period { self.closed.start } else { period };
                    self.closed = start..period + 1;
                }
                outcome => return outcome.map(|()| count),
            }
        }
    }

    fn insert(
        &mut self,
        connection: &Connection,
        (signal, period): (Signal, u64),
        batches: &[&Batch],
        arrival: Nanos,
    ) -> Result<(), StorageError> {
        let count = batches.iter().map(|batch| batch.len()).sum();
        if period != self.streams.period || arrival > self.trusted_until {
            self.trusted_until = arrival + TRUSTED_FOR;
            self.streams = PeriodStreams::new(period);
        }
        let token = random_name()?;
        self.streams.write_new(connection, signal, batches, &token)?;
        failpoint("streams-inserted");

        let first = self.ids.take(count, arrival, u8::from_str_radix(&token[..2], 16).unwrap_or(0));
        // So that ClickHouse itself knows a retry that comes after a restart, or to another copy.
        let requests: Option<Vec<_>> = batches.iter().map(|batch| Some(batch.request?.0)).collect();
        let token =
            requests.map_or(token, |all| hex::encode(RequestHash::of(all.as_flattened()).0));
        let placed = || {
            let rows =
                batches.iter().flat_map(|batch| (0..batch.len()).map(move |row| (*batch, row)));
            (0..).zip(rows).map(|(index, (batch, row))| Placed {
                batch,
                row,
                period,
                id: first + index * STRIDE,
            })
        };
        rows::insert(connection, signal, signal.rows_name(), &token, placed)?;
        batches.iter().filter_map(|it| it.request).for_each(|it| self.recent.insert(arrival, it));
        Ok(())
    }
}

impl PeriodStreams {
    pub fn new(period: u64) -> Self {
        Self { period, written: HashSet::default() }
    }

    /// Stores the sources and streams of `batches` that the period may lack.
    pub fn write_new(
        &mut self,
        connection: &Connection,
        signal: Signal,
        batches: &[&Batch],
        token: &str,
    ) -> Result<(), StorageError> {
        if self.written.len() > WRITTEN_MAX {
            self.written = HashSet::default();
        }
        let is_new = |identity: u128| !self.written.contains(&key(identity));
        let streams =
            batches.iter().flat_map(|batch| batch.streams.iter()).filter(|it| is_new(it.identity));
        let streams = BTreeMap::from_iter(streams.map(|stream| (key(stream.identity), stream)));
        let sources =
            streams.values().map(|stream| &stream.source).filter(|it| is_new(it.identity));
        let sources = BTreeMap::from_iter(sources.map(|source| (key(source.identity), source)));
        let (signal, period) = (signal as i8 + 1, self.period);
        if !sources.is_empty() {
            connection.insert::<SourceRow, _>("sources", token, || {
                sources.iter().map(|(id, source)| {
                    let (resource, scope) = (&source.resource.0, details::to_stored(&source.scope));
                    SourceRow { signal, period, id: *id, resource, scope }
                })
            })?;
        }
        if !streams.is_empty() {
            connection.insert::<StreamRow, _>("streams", token, || {
                streams.iter().map(|(id, stream)| {
                    let (source, descriptor) =
                        (key(stream.source.identity), details::to_stored(&*stream.descriptor));
                    StreamRow {
                        signal,
                        period,
                        id: *id,
                        source,
                        descriptor,
                        attributes: &stream.attributes.0,
                    }
                })
            })?;
        }
        self.written.extend(sources.keys().chain(streams.keys()));
        Ok(())
    }
}
