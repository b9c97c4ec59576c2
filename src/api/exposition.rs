//! `/metrics`: the server's own figures, in Prometheus's text format.

use std::fmt::{Display, Write};
use std::fs;

use axum::http::header;
use axum::response::IntoResponse;

use super::error::Result;
use super::state::{Api, ApiState};
use super::status::Status;
use crate::archive::ReplicaStatus;
use crate::ingest::Reason;
use crate::model::Signal;
use crate::pressure;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Writes a metric family. Label values are our own names, so they need no escaping.
    fn family<'a>(
        &mut self,
        (name, help): (&str, &str),
        label: &str,
        samples: impl IntoIterator<Item = (&'a str, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "# HELP {name} {help}.\n# TYPE {name} {kind}");
        for (key, value) in samples {
            let _ = match label {
                "" => writeln!(self.0, "{name} {value}"),
                _ => writeln!(self.0, "{name}{{{label}=\"{key}\"}} {value}"),
            };
        }
    }

    fn one(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.family((name, help), "", [("", value)]);
        }
    }

    fn by_signal<T: Display>(&mut self, name: &str, help: &str, value: impl Fn(Signal) -> T) {
        self.family((name, help), "signal", Signal::ALL.map(|it| (it.name(), value(it))));
    }
}

/// The server's own metrics, in Prometheus's text format
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String)))]
pub async fn server_metrics(api: ApiState) -> Result<impl IntoResponse> {
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], api.own_metrics().await?))
}

impl Api {
    /// The page of `/metrics`.
    pub async fn own_metrics(&self) -> Result<String> {
        let status = &Status::of(self).await?;
        let mut page = Exposition::default();
        let info = ("cliffless_build_info", "Always 1");
        page.family(info, "version", [(status.version, 1)]);
        let ready = u8::from(status.not_ready.is_none());
        page.one("cliffless_ready", "Whether telemetry can be stored now", Some(ready));
        storage(&mut page, status);
        status.replica.iter().for_each(|status| replica(&mut page, status));
        requests(&mut page, status);
        process(&mut page);
        Ok(page.0)
    }
}

fn storage(page: &mut Exposition, Status { storage, .. }: &Status) {
    let history = &storage.history;
    page.by_signal("cliffless_rows", "Rows that are served", |it| storage.rows[it]);
    page.by_signal("cliffless_stored_bytes", "Size of the partitions", |it| history[it].bytes);
    page.by_signal("cliffless_partitions", "Partitions in use", |it| history[it].partitions);
    page.by_signal("cliffless_damaged_partitions", "Quarantined partitions", |it| {
        storage.damaged.iter().filter(|damage| damage.signal == it).count()
    });
    page.by_signal("cliffless_history_seconds", "Age of the oldest row, by arrival", |it| {
        (history[it].days * 86_400.0).round()
    });
    page.one("cliffless_disk_bytes", "Size of the data directory", Some(storage.disk_bytes));
    page.one("cliffless_max_disk_bytes", "Cap on the data directory", storage.max_disk_bytes);
    page.one("cliffless_free_disk_bytes", "Free space on the disk", storage.free_disk_bytes);
    let left = storage.disk_days_left.map(|days| (days * 86_400.0).round());
    page.one("cliffless_disk_seconds_left", "Time until the disk is full", left);
    let notices = Some(storage.notices.len());
    page.one("cliffless_notices", "The notices in the status, which need an operator", notices);
}

fn replica(page: &mut Exposition, replica: &ReplicaStatus) {
    let ReplicaStatus { lag_seconds, lag_rows, bytes, error, .. } = replica;
    page.one("cliffless_replica_lag_rows", "Rows that the replica lacks", Some(lag_rows));
    page.one("cliffless_replica_lag_seconds", "Age of uncopied rows", Some(lag_seconds));
    page.one("cliffless_replica_bytes", "Size of the replica", *bytes);
    let failing = u8::from(error.is_some());
    page.one("cliffless_replica_failing", "Whether the last upload failed", Some(failing));
}

fn requests(page: &mut Exposition, Status { gate, queries, activity, .. }: &Status) {
    let ingest = &activity.ingest;
    page.by_signal("cliffless_accepted_rows_total", "Rows stored", |it| ingest.accepted[it]);
    page.by_signal("cliffless_rejected_rows_total", "Invalid rows", |it| ingest.rejected[it]);
    let repeated = "Rows of retries, which were not stored again";
    page.by_signal("cliffless_repeated_rows_total", repeated, |it| ingest.repeated[it]);
    let refused = ("cliffless_refused_requests_total", "Requests of which nothing was stored");
    // Zeros are listed too, or Prometheus would not see the first refusals as an increase.
    let count = |reason| (reason, ingest.refused.get(reason).unwrap_or(&0));
    page.family(refused, "reason", Reason::OF_REQUESTS.map(Reason::name).map(count));
    let states = [("running", gate.running), ("waiting", gate.waiting)];
    page.family(("cliffless_ingest_requests", "Requests in progress"), "state", states);
    page.one("cliffless_ingest_bytes", "Memory of requests in progress", Some(gate.bytes));

    let states = [("running", queries.running), ("waiting", queries.waiting)];
    page.family(("cliffless_queries", "Queries in progress"), "state", states);
    let outcomes = queries.ended.outcomes.iter().map(|(outcome, count)| (*outcome, count));
    page.family(("cliffless_ended_queries_total", "Queries answered"), "outcome", outcomes);
    page.one("cliffless_query_seconds_total", "Time spent on queries", Some(queries.ended.seconds));
}

/// Writes the process's own metrics. Those of memory and files need `/proc`.
fn process(page: &mut Exposition) {
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let cpu = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
    page.one("process_cpu_seconds_total", "User and system time", Some(cpu));
    page.one("process_resident_memory_bytes", "Resident memory", pressure::resident_bytes());
    let files = fs::read_dir("/proc/self/fd").ok().map(Iterator::count);
    page.one("process_open_fds", "Open files and sockets", files);
}
