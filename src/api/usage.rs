//! What each service sends and stores, and how many days of that will fit.

use std::sync::Arc;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::error::Result;
use super::extract::Query;
use super::params::Times;
use super::state::ApiState;
use crate::model::time::{self, DAY, HOUR};
use crate::model::{Signal, TimeRange};
use crate::storage::{ReadError, Status};

const SERVICES_MAX: usize = 1000;

#[derive(Serialize, ToSchema)]
pub struct Usage {
    /// The services and signals with the most bytes first.
    services: Vec<ServiceUsage>,
    /// The bytes a day of all services.
    bytes_per_day: u64,
    /// The room for telemetry: the cap, or what the disk has down to its reserve if that is less.
    capacity_bytes: Option<u64>,
    /// How many days at this rate fit in that room.
    days_that_fit: Option<f64>,
}

#[derive(Serialize, ToSchema)]
struct ServiceUsage {
    /// The service. It is empty for the smallest of hundreds together.
    name: Arc<str>,
    signal: Signal,
    /// The stored rows that arrived in the range.
    rows: u64,
    /// An estimate of their size on disk.
    bytes: u64,
    rows_per_day: u64,
    bytes_per_day: u64,
}

/// The rows and bytes of each service and signal by arrival, by default in the last day
#[utoipa::path(get, path = "/api/v1/usage", params(Times), responses((status = OK, body = Usage)))]
pub async fn usage(api: ApiState, Query(times): Query<Times>) -> Result<Json<Usage>> {
    let range = times.ending_now_by_default(DAY)?;
    api.blocking(move |api| {
        let (usage, status) =
            (api.engine.usage(range).map_err(ReadError::Storage)?, api.engine.status());
        let services = usage.0.into_iter().map(|((name, signal), amount)| {
            let days = days_of_history(&status, signal, range);
            let [rows, bytes, rows_per_day, bytes_per_day] =
                [amount.rows, amount.bytes, amount.rows / days, amount.bytes / days]
                    .map(|it| it.round() as u64);
            ServiceUsage { name, signal, rows, bytes, rows_per_day, bytes_per_day }
        });
        let mut services = Vec::from_iter(services.filter(|service| service.rows > 0));
        services.sort_by_key(|service| std::cmp::Reverse(service.bytes));
        let bytes_per_day = services.iter().map(|service| service.bytes_per_day).sum();
        services.truncate(SERVICES_MAX);
        let capacity_bytes = capacity(&status);
        let days_that_fit = capacity_bytes
            .filter(|_| bytes_per_day > 0)
            .map(|room| room as f64 / bytes_per_day as f64);
        Ok(Json(Usage { services, bytes_per_day, capacity_bytes, days_that_fit }))
    })
    .await
}

/// The days of `range` for which a signal has history. It counts an hour at least, so that a first
/// burst does not pass for a rate.
fn days_of_history(status: &Status, signal: Signal, range: TimeRange) -> f64 {
    let from = status.history[signal].oldest_arrival.map_or(0, |oldest| oldest.0);
    let kept = range.overlap(TimeRange { from, to: time::now() }).map_or(0, TimeRange::length);
    kept.max(HOUR.min(range.length())).max(1) as f64 / DAY as f64
}

fn capacity(status: &Status) -> Option<u64> {
    let reserve = status.disk_reserve_bytes.unwrap_or(0);
    let on_disk =
        status.free_disk_bytes.map(|free| (status.disk_bytes + free).saturating_sub(reserve));
    let of_signals = status.history.iter().map(|history| history.max_bytes).sum();
    [on_disk, status.max_disk_bytes, of_signals].into_iter().flatten().min()
}
