//! Generates the OTLP schema tables and points the linker at DuckDB.

mod duckdb;
mod schema;

fn main() {
    if let Err(cause) = schema::generate() {
        println!("cargo::error=cannot compile the OTLP schema: {cause}");
    }
    let prebuilt = cfg!(feature = "duckdb") && !cfg!(feature = "duckdb-bundled");
    if prebuilt && let Err(cause) = duckdb::link() {
        println!(
            "cargo::error=cannot get the DuckDB library: {cause}. Install npm, or set \
             DUCKDB_LIB_DIR to a directory that holds libduckdb, or build for SQLite alone with \
             --no-default-features"
        );
    }
}
