//! Makes a store's tables and views, or brings those of an older format up to date.

use super::connection::{Bindings, Connection, Name};
use super::schema::{self, MARK, SETTINGS_TABLE, SHARED_TABLES, local};
use super::views::views;
use crate::model::Signal;
use crate::storage::StorageError;

const FORMAT: u32 = 2;
const ONE_SERVERS: &str = "has the tables of one server, not of a cluster; drop it first";
/// The views of format 1 that others have replaced.
const REPLACED_VIEWS: [&str; 3] =
    ["spans_to_summaries", "spans_to_exceptions", "logs_to_exceptions"];

/// The statements that make a store, or upgrade one. Any number of processes may run them at once,
/// or again. The last makes the view `format`, which shows that all have run.
pub fn statements(database: &Name, cluster: Option<&Name>) -> Vec<String> {
    all_statements(database, cluster, true)
}

fn all_statements(database: &Name, cluster: Option<&Name>, may_be_old: bool) -> Vec<String> {
    let on = schema::on_cluster(cluster);
    let mut all = vec![format!("CREATE DATABASE IF NOT EXISTS {database}{on}")];
    // Or the Distributed tables would be passed over, as being there already.
    all.extend(cluster.map(|_| {
        format!(
            "SELECT throwIf(count() > 0, 'the database {ONE_SERVERS}') FROM system.tables\n\
         WHERE database = '{}' AND name = 'spans' AND engine != 'Distributed'",
            database.as_str()
        )
    }));
    all.extend(schema::create_tables(database, cluster));
    if may_be_old {
        all.extend(alterations(database, cluster));
    }
    for signal in Signal::ALL {
        let rows = signal.rows_name();
        for (name, target, query) in views(signal, &format!("{database}.{}", local(rows, cluster)))
        {
            let (view, target) = (format!("{database}.{rows}_to_{name}"), local(target, cluster));
            all.push(format!("CREATE MATERIALIZED VIEW IF NOT EXISTS {view}{on} TO {database}.{target} AS\n{query}"));
        }
    }
    if may_be_old {
        all.extend(REPLACED_VIEWS.map(|view| format!("DROP VIEW IF EXISTS {database}.{view}{on}")));
    }
    all.push(format!(
        "CREATE OR REPLACE VIEW {database}.format{on} AS SELECT toUInt32({FORMAT}) AS version"
    ));
    all
}

/// Adds what the tables of format 1 lack. Their rows keep the defaults until they are rebuilt.
fn alterations(database: &Name, cluster: Option<&Name>) -> Vec<String> {
    let (on, mut all) = (schema::on_cluster(cluster), Vec::new());
    for table in ["spans", "logs", "summaries"] {
        for definition in schema::added_in_format_2(table) {
            let own = local(table, cluster);
            if let Some(index) = definition.strip_prefix("INDEX ") {
                all.push(format!(
                    "ALTER TABLE {database}.{own}{on} ADD INDEX IF NOT EXISTS {index}"
                ));
                continue;
            }
            let tables = [&*own].into_iter().chain(cluster.map(|_| table));
            all.extend(tables.map(|it| {
                format!("ALTER TABLE {database}.{it}{on} ADD COLUMN IF NOT EXISTS {definition}")
            }));
        }
    }
    all.push(format!(
        "ALTER TABLE {database}.{}{on} DROP INDEX IF EXISTS by_text",
        local("logs", cluster)
    ));
    all
}

/// Uses the tables that it finds. Those of one server are made or upgraded as needed.
pub fn ensure(connection: &Connection) -> Result<(), StorageError> {
    let database = &connection.address.database;
    let found: Vec<(String, String, String)> = connection
        .ask_system("SELECT name, engine, comment FROM system.tables WHERE database = DATABASE")?;
    let is_ours = |name: &str| {
        name == SETTINGS_TABLE
            || SHARED_TABLES.contains(&name)
            || Signal::ALL.iter().any(|it| it.rows_name() == name)
    };
    if let Some((name, ..)) =
        found.iter().find(|(name, _, comment)| is_ours(name) && comment != MARK)
    {
        return Err(StorageError::new(format!(
            "it has another's table `{name}`; choose another database"
        )));
    }
    let engine_of =
        |table: &str| found.iter().find(|(name, ..)| name == table).map(|it| it.1.as_str());
    let is_of_cluster = engine_of("spans_local").is_some();
    if is_of_cluster && engine_of("spans").is_some_and(|engine| engine != "Distributed") {
        return Err(StorageError::new(format!("it also {ONE_SERVERS}")));
    }
    let sql = format!("SELECT version FROM {database}.format");
    let stored = engine_of("format").map(|_| connection.ask::<u32>(&sql, &Bindings::default()));
    match stored.transpose()?.as_deref() {
        Some([FORMAT]) => Ok(()),
        Some([stored]) if *stored > FORMAT => Err(StorageError::new(format!(
            "it has format {stored}, and this version reads format {FORMAT}; upgrade Cliffless"
        ))),
        None if is_of_cluster => Err(StorageError::new(
            "it has a part of a cluster's schema; run all that `cliffless clickhouse-schema` prints",
        )),
        Some([1]) if is_of_cluster => Err(StorageError::new(
            "it has a cluster's schema of format 1; run all that `cliffless clickhouse-schema` prints",
        )),
        None | Some([1]) => {
            // A user may have the right to make tables, and not databases.
            let exists = "SELECT count() FROM system.databases WHERE name = DATABASE";
            let made = usize::from(connection.ask_system::<u64>(exists)? == [1]);
            all_statements(database, None, engine_of("spans").is_some())[made..]
                .iter()
                .try_for_each(|statement| connection.execute(statement))
        }
        _ => Err(StorageError::new("its view `format` is not as Cliffless made it")),
    }
}
