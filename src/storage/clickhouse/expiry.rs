//! Applies the retention policy to ClickHouse's periods, and keeps the row that records it.
//!
//! That is a row of `sources` in the period 0, which never expires.

use super::connection::Bindings;
use super::erasing;
use super::periods::{self, Period};
use super::schema::SHARED_TABLES;
use super::store::Store;
use super::write::SourceRow;
use crate::model::time::{self, Rfc3339};
use crate::storage::{Options, StorageError, random_name};

/// A node that is down catches up by itself, and must not hold up the others.
const DROP_SETTINGS: &str =
    "max_partition_size_to_drop = 0, distributed_ddl_output_mode = 'none_only_active'";

impl Store {
    /// Compares the limits that are asked for with the recorded ones. It must precede any expiry.
    pub(super) fn resume_policy(&self, options: &Options) -> Result<(), StorageError> {
        let table = self.connection.table("sources");
        let sql = format!("SELECT resource FROM {table} FINAL WHERE period = 0");
        let recorded = self.connection.ask::<String>(&sql, &Bindings::default())?.pop();
        let stored = periods::extents(&self.periods.refresh(&self.connection)?);
        self.policy.resume(recorded.as_ref().map(String::as_bytes), &stored, options);
        Ok(())
    }

    pub(super) fn enforce_retention(&self, periods: &[Period]) -> Result<(), StorageError> {
        let policy = self.policy.at(time::now());
        for period in periods.iter().filter(|period| period.is_due(&policy, 0)) {
            if period.is_rebuilt() {
                erasing::forget(&self.connection, period)?;
            }
            self.drop_period(period)?;
            let (rows, name, end) = (period.rows, period.signal.rows_name(), Rfc3339(period.end()));
            tracing::info!("expired {rows} {name} that arrived by {end}, by --retention");
        }
        self.policy.save(|resource| {
            let row = || SourceRow { signal: 1, period: 0, id: 0, resource, scope: String::new() };
            self.connection
                .insert::<SourceRow, _>("sources", &random_name()?, || [row()].into_iter())
        })
    }

    /// `periods` loses its partition last, so a drop that is cut off is finished by the next.
    pub(super) fn drop_period(
        &self,
        &Period { signal, key, .. }: &Period,
    ) -> Result<(), StorageError> {
        let cluster = self.connection.cluster()?;
        let local = cluster.map_or(String::new(), |name| format!("_local ON CLUSTER {name}"));
        [signal.rows_name()].into_iter().chain(SHARED_TABLES).try_for_each(|table| {
            let (partition, table) =
                (periods::partition(table, signal, key), self.connection.table(table));
            self.connection.execute(&format!(
                "ALTER TABLE {table}{local} DROP PARTITION {partition} SETTINGS {DROP_SETTINGS}"
            ))
        })
    }
}
