//! How a table and its fields map to a Parquet file and its columns.

use crate::storage::embedded::backend::database::{FieldType, Table, TableField};

pub fn file_name(table: &Table) -> String {
    format!("{}.parquet", table.name)
}

/// The table's schema in Parquet's own notation.
pub fn message(table: &Table) -> String {
    format!("message {} {{ {} }}", table.name, String::from_iter(table.fields.iter().map(columns)))
}

/// Spells a field's Parquet columns. A double has a second one for whole numbers, where a counter's
/// steps take a few bits each.
fn columns(TableField { name, kind }: &TableField) -> String {
    match kind {
        FieldType::Index => format!("required int32 {name} (INTEGER(32, false));"),
        FieldType::Integer => format!("required int64 {name};"),
        FieldType::Double => {
            format!("optional double {name}; optional int64 {};", whole_column(name))
        }
        FieldType::TraceId => format!("optional fixed_len_byte_array(16) {name} (UUID);"),
        FieldType::Text | FieldType::AddedText => format!("optional binary {name} (STRING);"),
        FieldType::Blob => format!("optional binary {name};"),
    }
}

/// The name of the column that holds a double field's whole numbers.
pub fn whole_column(field: &str) -> String {
    format!("whole_{field}")
}
