use std::path::PathBuf;
use std::sync::Arc;

use duckdb::Connection;
use duckdb::arrow::array::{Array, AsArray};
use duckdb::arrow::datatypes::{Float64Type, Int64Type, UInt32Type};

use super::write::Attachment;
use super::{Pool, parquet_file, quote};
use crate::model::TraceId;
use crate::storage::Fault;
use crate::storage::partitioned::database::{Dialect, Read, Reader, Rows, Values, in_list};

/// Planning takes tens of microseconds for each literal, and handing rows over takes little.
const LIST_MAX: usize = 4;

impl Reader for Attachment {
    fn read(&self, read: &Read) -> Result<Rows, Fault> {
        let _shared = self.in_use.read();
        let from = format!("{}.{}", self.name, read.table.name);
        self.pool.with(|connection| select(connection, &from, "rowid", read))
    }
}

pub struct SealedReader {
    pub pool: Arc<Pool>,
    pub dir: PathBuf,
}

impl Reader for SealedReader {
    fn read(&self, read: &Read) -> Result<Rows, Fault> {
        // The path is taken as a pattern, in which brackets make a character plain.
        let file = parquet_file(&self.dir, read.table)?.replace('[', "[[]");
        let file = quote(&file.replace('*', "[*]"));
        let from = format!("read_parquet({file}, hive_partitioning = false)");
        self.pool.with(|connection| select(connection, &from, "file_row_number", read))
    }
}

/// A range, and within it a mask: one literal, however many indexes there are.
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

fn select(connection: &Connection, from: &str, position: &str, read: &Read) -> Result<Rows, Fault> {
    let dialect = Dialect {
        from,
        position,
        first_position: 0,
        needs_outer_range: true,
        among_indexes,
        among_trace_ids: |field, ids| {
            in_list(field, ids.iter().map(|id| format!("'{}'::UUID", hex::encode(id.0))), LIST_MAX)
        },
    };
    let mut statement = connection.prepare(&read.sql(&dialect))?;
    // The iterator panics on an error, so the statement is stepped directly.
    drop(statement.stream_arrow([])?);
    let mut rows = read.no_rows();
    while let Some(chunk) = statement.step()? {
        extend(&mut rows, chunk.columns()).ok_or_else(|| {
            Fault(format!("a column of `{}` has the wrong type", read.table.name))
        })?;
    }
    Ok(rows)
}

fn extend(rows: &mut Rows, arrays: &[Arc<dyn Array>]) -> Option<()> {
    let (positions, arrays) = arrays.split_first()?;
    let positions = positions.as_primitive_opt::<Int64Type>()?.values();
    rows.positions.extend(positions.iter().map(|position| *position as u32));
    for (column, array) in rows.columns.iter_mut().zip(arrays) {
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
            Values::Texts(texts) => {
                texts.extend(array.as_string_opt::<i32>()?.iter().map(Option::unwrap_or_default));
            }
        }
    }
    Some(())
}
