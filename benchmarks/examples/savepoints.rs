//! What grouping commits gains on SQLite alone, and what a savepoint for each request would cost.
//!
//! `cargo run --release --example savepoints` writes under the current directory for a few seconds.

use std::time::{Duration, Instant};

use anyhow::Result;
use rand::prelude::*;
use rusqlite::{Connection, params};

const GROUP_REQUESTS: usize = 64;
const TIME: Duration = Duration::from_secs(1);

/// Requests a second, each of `rows` rows shaped like spans.
fn rate(synchronous: &str, rows: usize, group: usize, savepoints: bool) -> Result<f64> {
    let dir = tempfile::tempdir_in(".")?;
    let connection = Connection::open(dir.path().join("data.sqlite"))?;
    connection.execute_batch(&format!(
        "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous};
         CREATE TABLE spans (time INTEGER, stream INTEGER, trace_id BLOB, span_id INTEGER)"
    ))?;
    let run = |sql| connection.prepare_cached(sql)?.execute([]).map(drop);
    let mut insert = connection.prepare("INSERT OR FAIL INTO spans VALUES (?, ?, ?, ?)")?;
    let (mut random, mut requests, start) = (SmallRng::seed_from_u64(1), 0, Instant::now());
    while start.elapsed() < TIME {
        run("BEGIN IMMEDIATE")?;
        for _ in 0..group {
            savepoints.then(|| run("SAVEPOINT request")).transpose()?;
            for _ in 0..rows {
                let (time, stream, trace_id, span_id): (i64, u8, [u8; 16], i64) = random.random();
                insert.execute(params![time, stream, trace_id, span_id])?;
            }
            savepoints.then(|| run("RELEASE request")).transpose()?;
        }
        run("COMMIT")?;
        requests += group;
    }
    Ok(requests as f64 / start.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    println!(
        "| Requests a second | A commit each | Groups of {GROUP_REQUESTS} | With savepoints |"
    );
    println!("|---|---|---|---|");
    for rows in [1, 100] {
        for (durability, synchronous) in [("full", "FULL"), ("process", "NORMAL")] {
            print!("| {rows}-row, `{durability}` |");
            for (group, savepoints) in [(1, false), (GROUP_REQUESTS, false), (GROUP_REQUESTS, true)]
            {
                let rates = (0..3).map(|_| rate(synchronous, rows, group, savepoints));
                let mut rates = rates.collect::<Result<Vec<_>>>()?;
                rates.sort_by(f64::total_cmp);
                print!(" {:.0} |", rates[1]);
            }
            println!();
        }
    }
    Ok(())
}
