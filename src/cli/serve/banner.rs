//! What the server prints once it is ready.

use bytesize::ByteSize;

use super::retention;
use crate::api::{BasePath, QueryLimits};
use crate::ingest::Limits;
use crate::model::Signal;
use crate::storage::{Options, StorageEngine};

/// Writes the banner. The `optional` lines come before the last, which starts with `Limits:`.
pub fn banner(
    [http, grpc]: &[String; 2],
    base_path: &BasePath,
    (engine, place): (&dyn StorageEngine, &str),
    Options { retention, .. }: &Options,
    optional: [Option<String>; 2],
    memory_limit: usize,
    (ingest, queries): &(Limits, QueryLimits),
) -> String {
    let status = engine.status();
    let durability = format!("{:?}", status.durability).to_lowercase();
    let size = |bytes: usize| ByteSize(bytes as u64);
    let within =
        |cap: Option<u64>| cap.map_or(String::new(), |cap| format!(" within {}", ByteSize(cap)));
    let kept = Signal::ALL
        .map(|signal| retention::kept(signal, &retention.age) + &within(retention.bytes[signal]));
    let mut lines = vec![
        format!("cliffless {} is ready", env!("CARGO_PKG_VERSION")),
        format!("HTTP:   {http}"),
        format!("gRPC:   {grpc}"),
        format!("Engine: {} {}, durability {durability}", status.engine, status.engine_version),
        format!("Data:   {place}{}", within(retention.total_bytes)),
        format!("Keeps:  {}", kept.join(", ")),
        format!(
            "Limits: memory {}, request {}, {} requests at once, queries {}",
            size(memory_limit),
            size(ingest.request_bytes),
            ingest.concurrency,
            humantime::format_duration(queries.timeout)
        ),
    ];
    if cfg!(feature = "ui") {
        lines.insert(1, format!("Browse: {http}{base_path}/"));
    }
    lines.splice(lines.len() - 1..lines.len() - 1, optional.into_iter().flatten());
    lines.join("\n")
}
