//! Reads a head's tables with SQL.

use std::sync::Arc;

use duckdb::Connection;
use duckdb::arrow::array::{Array, AsArray};
use duckdb::arrow::datatypes::{Float64Type, Int64Type, UInt32Type};

use super::attachment::Attachment;
use crate::model::TraceId;
use crate::storage::StorageError;
use crate::storage::embedded::backend::database::{
    Dialect, FieldType, Read, Reader, Rows, Table, TableField, Values, in_list,
};

/// The longest `IN` list. Planning takes tens of microseconds for each literal, and returning rows
/// takes little.
const LIST_MAX: usize = 4;

impl Reader for Attachment {
    fn read(&self, read: &Read) -> Result<Rows, StorageError> {
        let _attached = self.hold()?;
        let from = format!("{}.{}", self.name, read.table.name);
        self.pool.with(|connection| {
            select(connection, &from, &missing(connection, &from, &read.fields)?, read)
        })
    }
}

/// The names of those `fields` that the table lacks, as an older version made it.
fn missing(
    connection: &Connection,
    from: &str,
    fields: &[TableField],
) -> Result<Vec<&'static str>, StorageError> {
    let added = fields.iter().filter(|field| field.kind == FieldType::AddedText);
    let mut added = Vec::from_iter(added.map(|field| field.name));
    if !added.is_empty() {
        let mut describe = connection.prepare(&format!("DESCRIBE {from}"))?;
        let names = describe.query_map([], |row| row.get::<_, String>(0))?;
        let names = names.collect::<Result<Vec<_>, _>>()?;
        added.retain(|field| !names.iter().any(|name| name == field));
    }
    Ok(added)
}

/// Spells a set of indexes as a range and a bit mask: one literal, however many there are.
fn among_indexes(field: &str, indexes: &[u32]) -> Option<String> {
    let (first, last) = (*indexes.first()?, *indexes.last()?);
    let range = format!("{field} >= {first} AND {field} <= {last}");
    if indexes.len() > (last - first) as usize / 2 {
        return Some(range);
    }
    let mut mask = vec![b'0'; (last - first) as usize + 1];
    indexes.iter().for_each(|index| mask[(index - first) as usize] = b'1');
    let mask = String::from_utf8(mask).ok()?;
    // Conditions run in any order, and a bit outside the mask is an error.
    let bit = format!("get_bit('{mask}'::BIT, {field}::INTEGER - {first})");
    Some(format!("{range} AND CASE WHEN {range} THEN {bit} = 1 END"))
}

fn select(
    connection: &Connection,
    from: &str,
    missing: &[&str],
    read: &Read,
) -> Result<Rows, StorageError> {
    let dialect = Dialect {
        from,
        position: "rowid",
        first_position: 0,
        missing,
        needs_outer_range: true,
        among_indexes,
        among_trace_ids: |field, ids| {
            in_list(field, ids.iter().map(|id| format!("'{}'::UUID", hex::encode(id.0))), LIST_MAX)
        },
    };
    let mut rows = read.no_rows();
    each_chunk(connection, &read.sql(&dialect), |arrays| {
        let positions =
            arrays[0].as_primitive_opt::<Int64Type>().ok_or_else(|| unfit(read.table))?;
        rows.positions.extend(positions.values().iter().map(|position| *position as u32));
        extend(&mut rows.columns, &arrays[1..]).ok_or_else(|| unfit(read.table))
    })?;
    Ok(rows)
}

fn each_chunk(
    connection: &Connection,
    sql: &str,
    mut take: impl FnMut(&[Arc<dyn Array>]) -> Result<(), StorageError>,
) -> Result<(), StorageError> {
    let mut statement = connection.prepare(sql)?;
    // The iterator panics on an error, so the statement is stepped directly.
    drop(statement.stream_arrow([])?);
    while let Some(chunk) = statement.step()? {
        take(chunk.columns())?;
    }
    Ok(())
}

fn unfit(table: &Table) -> StorageError {
    StorageError::new(format!("a column of `{}` has the wrong type", table.name))
}

fn extend(columns: &mut [Values], arrays: &[Arc<dyn Array>]) -> Option<()> {
    for (column, array) in columns.iter_mut().zip(arrays) {
        match column {
            Values::Indexes(indexes) => {
                indexes.extend_from_slice(array.as_primitive_opt::<UInt32Type>()?.values());
            }
            Values::Integers(integers) => {
                integers.extend_from_slice(array.as_primitive_opt::<Int64Type>()?.values());
            }
            Values::Doubles(doubles) => {
                doubles.extend_from_slice(array.as_primitive_opt::<Float64Type>()?.values());
            }
            Values::TraceIds(ids) => {
                let bytes = array.as_fixed_size_binary_opt()?.iter();
                ids.extend(bytes.map(|bytes| TraceId::from_bytes(bytes.unwrap_or_default())));
            }
            Values::Blobs(_) => return None,
            // A NULL has no length, and so reads as empty.
            Values::Texts(texts) => match array.as_string_opt::<i32>() {
                Some(sealed) => texts.append_arrow(sealed.value_data(), sealed.value_offsets())?,
                None => {
                    let open = array.as_binary_opt::<i32>()?;
                    texts.append_arrow(open.value_data(), open.value_offsets())?;
                }
            },
        }
    }
    Some(())
}
