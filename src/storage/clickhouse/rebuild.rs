//! Derives a stale period's columns and rollups again, by this build's rules, and makes the erasures
//! that it waits for.
//!
//! The rows are copied with their ids into a staging table, whose own views fill staging rollups.
//! Each table's partition is then replaced atomically, so a reader finds every row once whenever
//! the job dies. The period counts as stale until a last statement records the rebuild.
//!
//! Two fences make that safe without a lock or a common clock. A constraint keeps writers out of
//! the period while it is copied. And every step reads from staging, so a copy that drops another's
//! staging tables, as each does before it starts, stops that one from changing anything more.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::condition::SqlPlan;
use super::connection::{Bindings, Connection};
use super::periods::{self, Erasures, Period, RECORD_ID, Rebuilt, current_revision};
use super::rows::{self, Placed};
use super::schema::ROLLUP_TABLES;
use super::store::Store;
use super::write::PeriodStreams;
use super::{erasing, ids, views};
use crate::failpoint::{failpoint, is_armed};
use crate::model::rules::inference;
use crate::model::time::{self, MINUTE, Rfc3339};
use crate::model::{Batch, Columns, Deadline, Filter, Nanos, Selection, TimeRange};
use crate::storage::{Erasure, ReadError, StorageError, random_name};

/// Begins the names of staging tables and of the constraints that go with them.
const PREFIX: &str = "rebuild_";
/// A period's writers, or another copy's rebuild, are taken to be gone after this long without an
/// insert. A wrong guess costs them a retry.
const IDLE: Nanos = 5 * MINUTE;
const INSERT_BYTES: usize = 16 << 20;

type Result<T> = std::result::Result<T, StorageError>;

/// One attempt at one period.
struct Rebuild<'a> {
    store: &'a Store,
    period: Period,
    /// The name of the staging table of rows, and of the constraint.
    name: String,
    erasures: Erasures,
}

/// Rebuilds stale periods, newest first, unless another copy is at it.
pub fn rebuild_stale_periods(store: &Store) -> Result<()> {
    let connection = &store.connection;
    // On a cluster, neither fence would reach every node at once.
    while connection.cluster()?.is_none() && !is_under_way(connection)? {
        drop_staging(connection, |_| true)?;
        let periods = store.periods.last_listed().into_iter();
        let Some(period) = periods.filter(|it| is_ready(store, it)).max_by_key(Period::end) else {
            break;
        };
        let name = format!("{PREFIX}{}", random_name()?);
        let erasures = if period.is_erasing { store.periods.erasures() } else { Arc::default() };
        let rebuild = Rebuild { store, period, name, erasures };
        rebuild.run().and(drop_staging(connection, |name| rebuild.owns(name)))?;
        store.periods.refresh(connection)?;
    }
    Ok(())
}

fn is_ready(store: &Store, period: &Period) -> bool {
    period.is_stale()
        && !is_armed("erasure-held")
        && period.revision() <= current_revision(period.signal)
        && (period.is_erasing || (time::now() - period.arrivals.to).abs() > IDLE)
        && !expires_soon(store, period)
}

/// Replacing a partition that expiry is dropping would bring its rows back.
fn expires_soon(store: &Store, period: &Period) -> bool {
    period.is_due(&store.policy.at(time::now()), IDLE)
}

/// Whether some copy has lately made or filled a staging table.
fn is_under_way(connection: &Connection) -> Result<bool> {
    let latest = |column: &str, table: &str, name: &str| {
        let seconds = connection.ask_system::<i64>(&format!(
            "SELECT toInt64(max({column})) FROM system.{table} \
             WHERE database = DATABASE AND startsWith({name}, '{PREFIX}') HAVING count() > 0"
        ));
        seconds.map(|mut seconds| seconds.pop().map(|it| it * time::SECOND))
    };
    let Some(made) = latest("metadata_modification_time", "tables", "name")? else {
        return Ok(false);
    };
    Ok(time::now() - latest("modification_time", "parts", "table")?.unwrap_or(0).max(made) < IDLE)
}

/// Ends the chosen rebuilds. Each loses its table of rows first, as without that it can record
/// nothing, and its constraint last, when it can replace nothing.
fn drop_staging(connection: &Connection, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    let constraints: Vec<(String, String)> = connection.ask_system(&format!(
        "SELECT name, arrayJoin(extractAll(create_table_query, 'CONSTRAINT ({PREFIX}[0-9a-f]+)')) \
         FROM system.tables WHERE database = DATABASE AND name IN ('spans', 'logs', 'points')"
    ))?;
    let tables: Vec<String> = connection.ask_system(&format!(
        "SELECT name FROM system.tables \
         WHERE database = DATABASE AND match(name, '^{PREFIX}[0-9a-f]{{16}}[a-z_]*$') ORDER BY name"
    ))?;
    for table in tables.iter().filter(|name| is_chosen(name)).map(|name| connection.table(name)) {
        connection.execute(&format!(
            "DROP TABLE IF EXISTS {table} SYNC SETTINGS max_table_size_to_drop = 0"
        ))?;
    }
    constraints.iter().filter(|(_, name)| is_chosen(name)).try_for_each(|(table, name)| {
        connection.execute(&format!(
            "ALTER TABLE {} DROP CONSTRAINT IF EXISTS {name}",
            connection.table(table)
        ))
    })
}

impl Rebuild<'_> {
    fn owns(&self, name: &str) -> bool {
        name.starts_with(&self.name)
    }

    fn run(&self) -> Result<()> {
        let (connection, Period { signal, key, .. }) = (&self.store.connection, self.period);
        let (rows, staged_rows) = (signal.rows_name(), connection.table(&self.name));
        let statements =
            views::staging_statements(&connection.address.database, signal, &self.name);
        statements.iter().try_for_each(|statement| connection.execute(statement))?;
        drop_staging(connection, |name| !self.owns(name))?;
        if self.period.is_erasing && self.period.end() > time::now() - IDLE {
            erasing::close(connection, &self.period)?;
        }
        self.fence_writers()?;
        let deleted = self.copy_rows().map_err(StorageError::new)?;
        failpoint("period-copied");

        let count = |table: &str| {
            let sql = format!("SELECT count() FROM {table} WHERE period = {key}");
            connection.ask::<u64>(&sql, &Bindings::default()).map(|it| it.into_iter().sum::<u64>())
        };
        let kept = count(&staged_rows)?;
        if kept + deleted != count(&connection.table(rows))?
            || expires_soon(self.store, &self.period)
        {
            return Err(StorageError::new("the period has changed or is about to expire"));
        } else if kept == 0 {
            return self.store.drop_period(&self.period);
        }
        // No period has 0 rows, so every copy distrusts it while its tables may differ in their
        // rules.
        self.record(0, &[])?;
        let dictionaries = if self.period.is_erasing { self.stage_used_streams()? } else { &[] };
        let others = ROLLUP_TABLES.iter().chain(dictionaries);
        let others = others.map(|table| (*table, format!("{staged_rows}_{table}")));
        for (table, staged) in [(rows, staged_rows.clone())].into_iter().chain(others) {
            let (partition, table) =
                (periods::partition(table, signal, key), connection.table(table));
            connection.execute(&match count(&staged)? {
                0 => format!("ALTER TABLE {table} DROP PARTITION {partition}"),
                _ => format!("ALTER TABLE {table} REPLACE PARTITION {partition} FROM {staged}"),
            })?;
            failpoint("partition-replaced");
        }
        self.record(kept, &self.erasures)?;
        let end = Rfc3339(self.period.end());
        tracing::info!("rebuilt the derived data of {kept} {rows} that arrived by {end}");
        Ok(())
    }

    /// Stages the streams and sources that the staged rows use, and gives their tables' names.
    ///
    /// It reads without `FINAL`, which would let another signal's copy of a source hide this one.
    fn stage_used_streams(&self) -> Result<&'static [&'static str]> {
        let (connection, Period { signal, key, .. }) = (&self.store.connection, self.period);
        let (staged, rows) = (connection.table(&self.name), signal.rows_name());
        let used = [
            ("streams", format!("id IN (SELECT stream FROM {staged})")),
            (
                "sources",
                format!("(id = {RECORD_ID} OR id IN (SELECT source FROM {staged}_streams))"),
            ),
        ];
        for (name, is_used) in used {
            let table = connection.table(name);
            connection.execute(&format!("CREATE TABLE {staged}_{name} AS {table}"))?;
            connection.execute(&format!(
                "INSERT INTO {staged}_{name} SELECT * FROM {table} \
                 WHERE signal = '{rows}' AND period = {key} AND {is_used}"
            ))?;
        }
        Ok(&["streams", "sources"])
    }

    /// Refuses new inserts into the period, and waits out those that began before.
    fn fence_writers(&self) -> Result<()> {
        let (connection, Period { signal, key, .. }) = (&self.store.connection, self.period);
        let (table, name) = (connection.table(signal.rows_name()), &self.name);
        connection
            .execute(&format!("ALTER TABLE {table} ADD CONSTRAINT {name} CHECK period != {key}"))?;
        let fenced = Instant::now();
        let earlier_inserts = || {
            connection.ask_system::<String>(&format!(
                "SELECT query_id FROM system.processes \
                 WHERE query_kind = 'Insert' AND position(query, DATABASE) > 0 AND elapsed >= {}",
                fenced.elapsed().as_secs_f64()
            ))
        };
        while !earlier_inserts()?.is_empty() {
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Copies the rows to staging, and counts those that erasures have deleted.
    fn copy_rows(&self) -> std::result::Result<u64, ReadError> {
        let (reader, Period { signal, key, .. }) =
            (self.store.reader(&Deadline::never()), self.period);
        let mut streams = PeriodStreams::new(key);
        let mut insert = |batches: Vec<Batch>| {
            streams.write_new(
                &self.store.connection,
                signal,
                &Vec::from_iter(&batches),
                &random_name()?,
            )?;
            rows::insert(&self.store.connection, signal, &self.name, &random_name()?, || {
                batches.iter().flat_map(|batch| {
                    (0..batch.len()).map(move |row| Placed {
                        batch,
                        row,
                        period: key,
                        id: batch.id[row],
                    })
                })
            })
        };
        let all = Selection { signal, range: TimeRange::ALL, filter: Filter::ANYTHING };
        let (all, mut deleted) = (SqlPlan::new(all), 0);
        let (mut waiting, mut inference) = (Vec::new(), inference::Reinference::default());
        reader.each_batch(
            &all,
            Columns::ALL,
            &format!("AND period = {key}"),
            &mut |mut batch| {
                let arrivals = Vec::from_iter(batch.id.iter().copied().map(ids::arrival_of));
                inference.apply(signal, &mut batch, |row| arrivals[row]);
                erasing::apply(&self.erasures, signal, &mut batch);
                deleted += (arrivals.len() - batch.len()) as u64;
                if waiting.iter().map(Batch::bytes).sum::<usize>() > INSERT_BYTES {
                    insert(mem::take(&mut waiting))?;
                }
                waiting.push(batch);
                Ok(Continue(()))
            },
        )?;
        Ok(insert(waiting).map(|()| deleted)?)
    }

    /// Writes the period's record. It selects from staging so that it fails once that is dropped.
    fn record(&self, rows: u64, made: &[Arc<Erasure>]) -> Result<()> {
        let (connection, Period { signal, .. }) = (&self.store.connection, self.period);
        let (revision, erased) = (current_revision(signal), made.iter().map(|it| it.id).collect());
        let record = serde_json::json!(Rebuilt { revision, rows, erased });
        connection.execute(&format!(
            "INSERT INTO {} (signal, period, id, resource) SETTINGS insert_deduplication_token = '{}' \
             SELECT '{}', period, {RECORD_ID}, '{record}' FROM {} LIMIT 1",
            connection.table("sources"),
            random_name()?,
            signal.rows_name(),
            connection.table(&self.name),
        ))
    }
}
